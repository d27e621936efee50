"""Crude and adjusted ratios with their counts, and several models side by side."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula import Variable
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.model.assumptions import Assumption
from oddsmith.present.document import amount
from oddsmith.present.effects import (
    COEFFICIENT,
    MAIN,
    Effect,
    columns_of,
    crude_effects,
    effects_by_model,
    effects_of,
    outline,
)
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Observed, Split, observe
from oddsmith.present.rounding import NO_FIGURE, percent, rate, rounded, short_p_value, with_interval
from oddsmith.present.sets import DISCORDANT_MEANS, discordant_sets
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.sheet import Row, Sheet
from oddsmith.present.terminal import printable

Column = Mapping[tuple[object, ...], Effect]
_ABBREVIATIONS: dict[str, str] = {Ratio.ODDS: "OR", Ratio.RATE: "RR", Ratio.RISK: "RR"}
# What a reader of the estimates alone must still be told.
_FOOTNOTED = (
    "separation",
    "convergence",
    "overdispersion",
    "aliased",
    "boundary",
    "approximation",
    "incidental_parameters",
    "survey_design",
)


def ratio_table(
    view: FitView,
    crude: bool | None,
    ci: str | None,
    level: float,
    per: Mapping[str, float] | None,
    digits: int,
    title: str | None = None,
) -> PublicationTable:
    effects = effects_of(view, ci, level, per)
    if not effects:
        raise OddsmithError("The model has no predictor, so there is no ratio to show. Use table().")
    adjusts = len({columns_of(effect.term) for effect in effects}) > 1
    if crude is None:
        crude = adjusts and view.has_rows and view.refit is not None
    columns = {"Crude": crude_effects(view, ci, level, per)} if crude else {}
    columns["Adjusted" if adjusts else "Model" if crude else ""] = {effect.key: effect for effect in effects}
    counts = _Counts.of(view, effects) if view.has_rows else None
    header = [["Term"], *(counts.header if counts else [])]
    has_sets = view.has_rows and view.problem.sets is not None
    header += [["Discordant", "sets"]] * has_sets
    discordant = cache(partial(discordant_sets, view.problem))
    for name in columns:
        header += _estimate_header(name, view, effects, level, view.has_tests)

    def cells(effect: Effect) -> list[str]:
        # An interaction has no crude estimate to be missing.
        blank = "" if len(effect.term.variables) > 1 else NO_FIGURE
        row = counts.cells(effect) if counts else []
        if has_sets:
            row.append(_discordant_cell(effect, discordant))
        for column in columns.values():
            row += _cells(column.get(effect.key), digits, view.has_tests, blank)
        return row

    notes = [*_model_notes(view, effects), *_reading_notes([view], effects), _interval_note(view, ci)]
    notes += [DISCORDANT_MEANS] * has_sets
    if crude:
        kept = " It keeps the group terms." * view.is_multilevel + " It keeps the sets." * has_sets
        notes.append(f"A crude estimate comes from a model of that predictor alone, on the same rows.{kept}")
    if view.has_rows and not view.assumes(Assumption.EQUAL_SAMPLING):
        notes.append("Counts are unweighted; shares, means and estimates are weighted.")
    sheet = Sheet(
        _title(view, effects, crude, adjusts) if title is None else printable(title),
        header,
        _alignments(header),
        list(_rows([(view, effect) for effect in effects], cells)),
        [*notes, *_footnotes(view)],
    )
    frame = _frame({name.lower() or "model": column for name, column in columns.items()})
    return PublicationTable(sheet, frame, view.problem.inputs)


def _discordant_cell(effect: Effect, discordant: Callable[[Variable], Array]) -> str:
    if len(effect.term.variables) > 1 or effect.is_reference:
        return ""
    by_level = discordant(effect.term.variables[0])
    return amount(by_level[effect.code or 0] if len(by_level) > 1 else by_level[0])


def _title(view: FitView, effects: Sequence[Effect], crude: bool, adjusts: bool) -> str:
    measures = {effect.measure for effect in effects}
    what = f"{measures.pop().lower()}s" if len(measures) == 1 else "estimates"
    if adjusts:
        what = f"crude and adjusted {what}" if crude else f"adjusted {what}"
    return f"{what.capitalize()} for {view.outcome}"


def _alignments(header: Sequence[object]) -> list[bool]:
    """All but the terms' names are aligned to the right."""
    return [False] + [True] * (len(header) - 1)


def model_table(
    views: Mapping[str, FitView],
    comparison: pd.DataFrame | str,
    ci: str | None,
    level: float,
    per: Mapping[str, float] | None,
    digits: int,
    p_values: bool,
    title: str | None,
) -> PublicationTable:
    """`comparison` is the table of `om.compare`, or text where the models cannot be compared."""
    compared = pd.DataFrame() if isinstance(comparison, str) else comparison
    by_model = effects_by_model(views, ci, level, per)
    columns = {name: {effect.key: effect for effect in effects} for name, effects in by_model.items()}
    tested = {name: p_values and view.has_tests for name, view in views.items()}
    header = [["Term"]]
    for name, view in views.items():
        header += _estimate_header(name, view, by_model[name], level, tested[name])

    def cells(effect: Effect) -> list[str]:
        return [
            cell for name in views for cell in _cells(columns[name].get(effect.key), digits, tested[name])
        ]

    rows = list(_rows([(views[name], effect) for name in views for effect in by_model[name]], cells))
    for label, values in _totals(views.values(), compared, digits):
        row = [label]
        for name, value in zip(views, values, strict=True):
            row += [value, ""] if tested[name] else [value]
        rows.append(Row(row, "total"))
    notes = _notes_on_models(views, by_model, ci)
    if "note" in compared.attrs:
        notes.append(compared.attrs["note"])
    outcomes = listing(dict.fromkeys(view.outcome for view in views.values()))
    title = f"Models of {outcomes}" if title is None else printable(title)
    inputs = tuple(path for view in views.values() for path in view.problem.inputs)
    return PublicationTable(Sheet(title, header, _alignments(header), rows, notes), _frame(columns), inputs)


def _totals(
    views: Collection[FitView], compared: pd.DataFrame, digits: int
) -> Iterator[tuple[str, list[str]]]:
    """The rows below the estimates: each one's label, and its value in each model."""
    yield "Observations", [amount(view.problem.sample.nobs) for view in views]
    variations = [_set_counts(view) | _variation(view, digits) for view in views]
    for label in dict.fromkeys(label for variation in variations for label in variation):
        yield label, [variation.get(label, "") for variation in variations]
    for name, criterion in compared.filter(["aic", "bic", "qaic", "qbic", "qic"]).dropna(axis=1).items():
        yield str(name).upper(), [rounded([value], 0, 1)[0] for value in criterion]


def _notes_on_models(
    views: Mapping[str, FitView], by_model: Mapping[str, list[Effect]], ci: str | None
) -> list[str]:
    models_of: dict[str, list[str]] = {}
    for name, view in views.items():
        for note in (*_model_notes(view, by_model[name]), _interval_note(view, ci), *_footnotes(view)):
            models_of.setdefault(note, []).append(name)
    # What holds for all the models comes first, or it would read as part of a note on some of them.
    notes = [note for note, names in models_of.items() if len(names) == len(views)]
    notes += _reading_notes(
        [*views.values()], [effect for effects in by_model.values() for effect in effects]
    )
    for names, run in groupby([note for note in models_of if note not in notes], models_of.__getitem__):
        notes.append(f"{listing(names)}: {' '.join(run)}")
    return notes


def _rows(effects: Sequence[tuple[FitView, Effect]], cells: Callable[[Effect], list[str]]) -> Iterator[Row]:
    for line in outline(effects):
        yield Row([line.label, *([] if line.effect is None else cells(line.effect))], line.style)


def _estimate_header(
    name: str, view: FitView, effects: Sequence[Effect], level: float, tested: bool
) -> list[list[str]]:
    measures = {effect.measure for effect in effects} or {COEFFICIENT}
    if_mixed = "Estimate" if COEFFICIENT in measures else "Ratio"
    measure = measures.pop() if len(measures) == 1 else if_mixed
    short = _ABBREVIATIONS.get(measure, measure)
    lines = [name, f"{short} ({view.interval(level)})"] if name else [measure, f"({view.interval(level)})"]
    return [lines, ["p"]] if tested else [lines]


def _cells(effect: Effect | None, digits: int, tested: bool, blank: str = "") -> list[str]:
    cells = [blank, ""] if effect is None else [with_interval(effect, digits), short_p_value(effect.p_value)]
    return cells if tested else cells[:1]


@dataclass(frozen=True, eq=False)
class _Counts:
    """The columns of counts: N, and where they make sense the events or the mean outcome at each level.

    If the effects are `by_level` of the outcome, the event of each is its own level.
    """

    view: FitView
    header: list[list[str]]
    by_level: bool
    _observed: dict[Variable | None, Observed] = field(default_factory=dict)

    @classmethod
    def of(cls, view: FitView, effects: Sequence[Effect]) -> "_Counts":
        distribution = view.distribution
        levels = [str(level) for level in distribution.outcome.levels]
        by_level = bool(levels) and all(effect.section[1] in levels for effect in effects)
        header = [["N"]]
        if any(effect.code is not None for effect in effects):
            if _has_events(view):
                header.append([f"{view.outcome} = 1", "n (%)"])
            elif not levels:
                header.append(["Rate of" if view.exposure else "Mean of", view.outcome])
            elif by_level:
                header.append(["In that level", "n (%)"])
            elif len(distribution.outputs) == 1:
                header.append([view.worded.outcome.at(view.outcome_levels[distribution.outputs[0]]), "n (%)"])
        return cls(view, header, by_level)

    def cells(self, effect: Effect) -> list[str]:
        blanks = [""] * len(self.header)
        if len(effect.term.variables) > 1:
            return blanks
        if effect.code is None:
            return [amount(self._by(None).counts[0]), *blanks[1:]]
        observed = self._by(effect.term.variables[0])
        size = amount(observed.counts[effect.code])
        if len(self.header) == 1:
            return [size]
        distribution = self.view.distribution
        levels = [str(level) for level in distribution.outcome.levels]
        if _has_events(self.view):
            event = 0
        elif not levels:
            return [size, rate(observed.rates[effect.code])]
        else:
            event = levels.index(effect.section[1]) if self.by_level else distribution.outputs[0]
        cell = event, effect.code
        return [size, f"{amount(observed.tallies[cell])} ({percent(observed.means[cell])})"]

    def _by(self, variable: Variable | None) -> Observed:
        """What was observed at each level of a variable, or in all the rows. Each takes one pass over them."""
        if variable not in self._observed:
            splits = []
            if variable is not None:
                encoding = self.view.problem.model.layout.schema.encodings[variable]
                focus = (
                    FocalVariable.of_factor(encoding) if encoding.levels else self.view.foci[variable.label]
                )
                splits.append(Split.of(self.view, focus))
            self._observed[variable] = observe(self.view, splits)
        return self._observed[variable]


def _has_events(view: FitView) -> bool:
    """Whether the outcome of a count model is 0 or 1, so that its total is a number of events."""
    return view.is_count and view.distribution.main.ratio is Ratio.RISK


def _set_counts(view: FitView) -> dict[str, str]:
    if (sets := view.problem.sets) is None:
        return {}
    return {"Sets": amount(sets.counts.total), "Discordant sets": amount(sets.counts.discordant)}


def _variation(view: FitView, digits: int) -> dict[str, str]:
    """The standard deviations and correlations of any group effects, by label."""
    figures = {}
    for row in view.result.variances().itertuples() if view.is_multilevel else ():
        kind = "SD" if row.kind == "sd" else "Correlation"
        figures[printable(f"{kind} of {row.term} by {view.name(row.group)}")] = rounded(
            [row.estimate], 0, digits
        )[0]
    return figures


def _model_notes(view: FitView, effects: Sequence[Effect]) -> Iterator[str]:
    sample = view.problem.sample
    conditions = ", and ".join(step.criterion for step in sample.conditions)
    subgroup = printable(f" where {conditions}") if conditions else ""
    yield f"{view.distribution.wording.title}, {amount(sample.nobs)} observations{subgroup}."
    if {effect.section for effect in effects} == {MAIN}:
        first = effects[0]
        what = f"{first.measure}s are for the" if first.is_ratio else "A positive coefficient means a higher"
        yield f"{what} {first.meaning(view)}."
    if (sets := view.problem.sets) is not None:
        yield (
            f"Rows are compared within {amount(sets.counts.total)} sets (by {view.name(sets.key.term.label)}), of "
            f"which {amount(sets.counts.discordant)} are discordant in some predictor."
        )
    if view.absorbed:
        yield f"All estimates allow for fixed effects of {listing(view.absorbed)}."
    if view.is_multilevel:
        groups = listing(dict.fromkeys(view.name(group.label) for group in view.problem.formula.right.groups))
        yield f"Estimates are conditional on the effects of {groups}."


def _reading_notes(views: Sequence[FitView], effects: Sequence[Effect]) -> Iterator[str]:
    numbers = [
        effect
        for effect in effects
        if effect.level is None and len(effect.term.variables) == 1 and not effect.is_basis
    ]
    if any(effect.per == 1 for effect in numbers):
        unless = " unless stated" if any(effect.per != 1 for effect in numbers) else ""
        yield f"For a number, the estimate is per unit{unless}."
    if any(effect.is_basis for effect in effects):
        yield "The numbered rows of a spline or polynomial define one curve, and have no meaning one by one."
    if spread := dict.fromkeys(effect.name for effect in effects if effect.is_spread and not effect.is_basis):
        yield f"The rows for {listing(spread)} share a predictor, so none of them is its effect alone."
    if any(len(effect.term.variables) > 1 for effect in effects):
        yield "A term in an interaction (×) is given where the others in it are 0 or at their reference."
    if baselines := dict.fromkeys(
        effect.name for effect in effects if effect.level is not None and effect.reference is None
    ):
        names = listing(baselines)
        yield f"With no intercept, each level of {names} has its own baseline and is not a comparison."
    if len({view.distribution.traits.latent_variance for view in views} - {None}) > 1:
        yield "Estimates under different links are on different scales."


def _interval_note(view: FitView, ci: str | None) -> str:
    return printable(view.conventions.interval_notes[ci])


def _footnotes(view: FitView) -> list[str]:
    return [printable(note.message) for note in view.result.notes if note.kind in _FOOTNOTED]


def _frame(columns: Mapping[str, Column]) -> pd.DataFrame:
    names = ["model", "part", "term", "level", "measure", "estimate", "conf_low", "conf_high", "p_value"]
    rows = []
    for model, column in columns.items():
        for effect in column.values():
            part, label = effect.section
            figures = effect.estimate, effect.low, effect.high, effect.p_value
            if effect.is_reference:
                figures = effect.null, np.nan, np.nan, np.nan
            rows.append((model, label or part, effect.name, effect.level, effect.measure, *figures))
    return pd.DataFrame(rows, columns=names)
