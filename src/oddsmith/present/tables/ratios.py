"""Crude and adjusted ratios with their counts, and several models side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula import Variable
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.model.assumptions import Assumption
from oddsmith.present.document import amount, printable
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
from oddsmith.present.rounding import NO_FIGURE, percent, rounded, short_p_value, with_interval
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.sheet import Row, Sheet

Column = Mapping[tuple[object, ...], Effect]
# What a reader of the estimates alone must still be told.
_FOOTNOTED = (
    "separation",
    "convergence",
    "overdispersion",
    "aliased",
    "boundary",
    "approximation",
    "incidental_parameters",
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
    count_header, counts = _counts(view, effects) if view.has_rows else ([], lambda effect: [])
    tested = view.has_tests
    header = [["Term"], *count_header]
    for name in columns:
        header += _estimate_header(name, view, effects, level, tested)

    def cells(effect: Effect) -> list[str]:
        found = [column.get(effect.key) for column in columns.values()]
        blank = "" if len(effect.term.variables) > 1 else NO_FIGURE
        return [*counts(effect), *(cell for own in found for cell in _cells(own, digits, tested, blank))]

    notes = [
        *_model_notes(view, effects),
        *_reading_notes([view], effects),
        _interval_note(view, ci),
    ]
    if crude:
        kept = " It keeps the group terms." if view.is_multilevel else ""
        notes.append(f"A crude estimate comes from a model of that predictor alone, on the same rows.{kept}")
    if view.has_rows and not view.assumes(Assumption.EQUAL_SAMPLING):
        notes.append("Counts are unweighted; shares, means and estimates are weighted.")
    measures = {effect.measure for effect in effects}
    what = f"{measures.pop().lower()}s" if len(measures) == 1 else "estimates"
    name = (
        f"{'Crude and adjusted ' if crude and adjusts else 'Adjusted ' if adjusts else ''}{what}".capitalize()
    )
    sheet = Sheet(
        f"{name} for {view.outcome}" if title is None else printable(title),
        header,
        [False] + [True] * (len(header) - 1),
        list(_rows([(view, effect) for effect in effects], cells)),
        [*notes, *_footnotes(view)],
    )
    frame = _frame({name.lower() or "model": column for name, column in columns.items()})
    return PublicationTable(sheet, frame, view.problem.inputs)


def model_table(
    subjects: Mapping[str, FitView],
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
    criteria = compared.filter(["aic", "bic", "qaic", "qbic"]).dropna(axis=1).rename(columns=str.upper)
    found = effects_by_model(subjects, ci, level, per)
    columns = {name: {effect.key: effect for effect in effects} for name, effects in found.items()}
    tested = {name: p_values and view.has_tests for name, view in subjects.items()}
    header = [["Term"]]
    for name, view in subjects.items():
        header += _estimate_header(name, view, found[name], level, tested[name])

    def cells(effect: Effect) -> list[str]:
        return [
            cell
            for name, own in columns.items()
            for cell in _cells(own.get(effect.key), digits, tested[name])
        ]

    def total(label: str, values: Sequence[str]) -> Row:
        spread = ([value, ""][: 1 + tested[name]] for name, value in zip(subjects, values, strict=True))
        return Row([label, *(cell for own in spread for cell in own)], "total")

    variation = [_variation(view, digits) for view in subjects.values()]
    rows = [
        *_rows([(subjects[name], effect) for name in subjects for effect in found[name]], cells),
        total("Observations", [amount(view.problem.sample.nobs) for view in subjects.values()]),
        *(
            total(key, [own.get(key, "") for own in variation])
            for key in {k: 0 for own in variation for k in own}
        ),
        *(total(str(name), [rounded([value], 0, 1)[0] for value in own]) for name, own in criteria.items()),
    ]
    described: dict[str, list[str]] = {}
    for name, view in subjects.items():
        for note in (*_model_notes(view, found[name]), _interval_note(view, ci), *_footnotes(view)):
            described.setdefault(note, []).append(name)
    # What holds for all the models comes first, or it would read as part of a note on some of them.
    notes = [note for note, names in described.items() if len(names) == len(subjects)]
    notes += _reading_notes([*subjects.values()], [effect for own in found.values() for effect in own])
    for names, run in groupby((note for note in described if note not in notes), described.get):
        notes.append(f"{listing(names or ())}: {' '.join(run)}")
    notes += [compared.attrs["note"]] if "note" in compared.attrs else []
    outcomes = listing(dict.fromkeys(view.outcome for view in subjects.values()))
    title = f"Models of {outcomes}" if title is None else printable(title)
    sheet = Sheet(title, header, [False] + [True] * (len(header) - 1), rows, notes)
    inputs = tuple(path for view in subjects.values() for path in view.problem.inputs)
    return PublicationTable(sheet, _frame(columns), inputs)


def _rows(effects: Sequence[tuple[FitView, Effect]], cells: Callable[[Effect], list[str]]) -> Iterator[Row]:
    for line in outline(effects):
        yield Row([line.label, *([] if line.effect is None else cells(line.effect))], line.style)


def _estimate_header(
    name: str, view: FitView, effects: Sequence[Effect], level: float, tested: bool
) -> list[list[str]]:
    measures = {effect.measure for effect in effects} or {COEFFICIENT}
    measure = measures.pop() if len(measures) == 1 else "Estimate" if COEFFICIENT in measures else "Ratio"
    short = {"Odds ratio": "OR", "Rate ratio": "RR"}.get(measure, measure)
    lines = [name, f"{short} ({view.interval(level)})"] if name else [measure, f"({view.interval(level)})"]
    return [lines, ["p"]][: 1 + tested]


def _cells(effect: Effect | None, digits: int, tested: bool, blank: str = "") -> list[str]:
    cells = [blank, ""] if effect is None else [with_interval(effect, digits), short_p_value(effect.p_value)]
    return cells[: 1 + tested]


def _counts(
    view: FitView, effects: Sequence[Effect]
) -> tuple[list[list[str]], Callable[[Effect], list[str]]]:
    """The headers of the columns of counts, and an effect's cells in them."""
    distribution, levels = view.distribution, [str(own) for own in view.distribution.outcome.levels]
    by_level = bool(levels) and all(effect.section[1] in levels for effect in effects)

    @cache
    def observed(variable: Variable | None) -> Observed:
        if variable is None:
            return observe(view, [])
        encoding = view.problem.model.layout.schema.encodings[variable]
        focus = FocalVariable.of_factor(encoding) if encoding.levels else view.foci[variable.label]
        return observe(view, [Split.of(view, focus)])

    def cells(effect: Effect) -> list[str]:
        if len(effect.term.variables) > 1:
            return [""] * len(header)
        seen, cell = observed(None if effect.code is None else effect.term.variables[0]), effect.code or 0
        if effect.code is None or len(header) == 1:
            return [amount(seen.counts[cell]), ""][: len(header)]
        if not levels:
            return [amount(seen.counts[cell]), rounded([seen.rates[cell]], 0)[0]]
        own = levels.index(effect.section[1]) if by_level else distribution.outputs[0]
        return [
            amount(seen.counts[cell]),
            f"{amount(seen.tallies[own, cell])} ({percent(seen.means[own, cell])})",
        ]

    header = [["N"]]
    if any(effect.code is not None for effect in effects):
        if not levels:
            header.append(["Rate of" if view.exposure else "Mean of", view.outcome])
        elif by_level or len(distribution.outputs) == 1:
            event = view.worded.outcome.at(view.outcome_levels[distribution.outputs[0]])
            header.append(["In that level" if by_level else event, "n (%)"])
    return header, cells


def _variation(view: FitView, digits: int) -> dict[str, str]:
    if not view.is_multilevel:
        return {}
    return {
        printable(
            f"{'SD' if own.kind == 'sd' else 'Correlation'} of {own.term} by {view.name(own.group)}"
        ): rounded([own.estimate], 0, digits)[0]
        for own in view.result.variances().itertuples()
    }


def _model_notes(view: FitView, effects: Sequence[Effect]) -> Iterator[str]:
    yield f"{view.distribution.wording.title}, {amount(view.problem.sample.nobs)} observations."
    if {effect.section for effect in effects} == {MAIN}:
        first = effects[0]
        what = f"{first.measure}s are for the" if first.is_ratio else "A positive coefficient means a higher"
        yield f"{what} {first.meaning(view)}."
    if view.is_multilevel:
        groups = listing(dict.fromkeys(view.name(g.label) for g in view.problem.formula.right.groups))
        yield f"Estimates are conditional on the effects of {groups}."


def _reading_notes(subjects: Sequence[FitView], effects: Sequence[Effect]) -> Iterator[str]:
    numbers = [e for e in effects if e.level is None and len(e.term.variables) == 1 and not e.is_basis]
    if any(effect.per == 1 for effect in numbers):
        yield f"For a number, the estimate is per unit{' unless stated' * any(e.per != 1 for e in numbers)}."
    if any(effect.is_basis for effect in effects):
        yield "The numbered rows of a spline or polynomial define one curve, and have no meaning one by one."
    if spread := dict.fromkeys(effect.name for effect in effects if effect.is_spread and not effect.is_basis):
        yield f"The rows for {listing(spread)} share a predictor, so none of them is its effect alone."
    if any(len(effect.term.variables) > 1 for effect in effects):
        yield "A term in an interaction (×) is given where the others in it are 0 or at their reference."
    if bare := dict.fromkeys(e.name for e in effects if e.level is not None and e.reference is None):
        yield f"With no intercept, each level of {listing(bare)} has its own baseline and is not a comparison."
    if len({view.distribution.traits.latent_variance for view in subjects} - {None}) > 1:
        yield "Estimates under different links are on different scales."


def _interval_note(view: FitView, ci: str | None) -> str:
    return printable(view.conventions.interval_notes[ci])


def _footnotes(view: FitView) -> list[str]:
    return [printable(note.message) for note in view.result.notes if note.kind in _FOOTNOTED]


def _frame(columns: Mapping[str, Column]) -> pd.DataFrame:
    names = ["model", "part", "term", "level", "measure", "estimate", "conf_low", "conf_high", "p_value"]
    rows = [
        (model, e.section[1] or e.section[0], e.name, e.level, e.measure)
        + ((e.null, np.nan, np.nan, np.nan) if e.is_reference else (e.estimate, e.low, e.high, e.p_value))
        for model, column in columns.items()
        for e in column.values()
    ]
    return pd.DataFrame(rows, columns=names)
