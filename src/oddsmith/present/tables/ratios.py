"""Crude and adjusted ratios with their counts, and several models side by side."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby

import numpy as np
import pandas as pd

from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.present.document import amount
from oddsmith.present.effects import COEFFICIENT, Effect, Line, Standardised, columns_of, outline
from oddsmith.present.fit_view import FitView
from oddsmith.present.measures import Column, EffectOptions, crude_effects, effects_by_model, terms_of
from oddsmith.present.rounding import (
    NO_FIGURE,
    column_decimals,
    rounded,
    short_p_value,
    with_interval,
    with_p_value,
)
from oddsmith.present.sets import DISCORDANT_MEANS, discordant_sets
from oddsmith.present.tables.counts import Counter, Group, count_columns
from oddsmith.present.tables.footnotes import (
    caveats,
    interval_note,
    model_notes,
    other_predictors,
    reading_notes,
    weighting_notes,
)
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.sheet import Row, Sheet, TextColumn
from oddsmith.present.terminal import printable

_ABBREVIATIONS: dict[str, str] = {
    Ratio.ODDS: "OR",
    Ratio.RATE: "RR",
    Ratio.RISK: "RR",
    Standardised.DIFFERENCE: "RD",
    Standardised.RATE_DIFFERENCE: "RD",
}


def ratio_table(
    view: FitView,
    options: EffectOptions,
    crude: bool | None,
    digits: int | None = None,
    title: str | None = None,
) -> PublicationTable:
    (effects,) = effects_by_model({"": view}, options).values()
    if not effects:
        raise OddsmithError("The model has no predictor, so there is no ratio to show.")
    adjusts = len({columns_of(term) for term in terms_of(view)}) > 1
    if crude is None:
        crude = adjusts and view.has_rows and view.refit is not None
    models = {"Crude": crude_effects(view, options, effects)} if crude else {}
    models["Adjusted" if adjusts else "Model" if crude else ""] = {effect.key: effect for effect in effects}
    lines = list(outline((view, effect) for effect in effects))
    shown = [line.effect for line in lines]
    notes = [*model_notes(view, effects), *reading_notes([view], effects), interval_note(view, options.ci)]
    columns = []
    if view.has_rows:
        counter = Counter(view)
        has_levels = any(effect.code is not None or effect.within for effect in effects)
        columns += count_columns(counter, [group_of(view, effect) for effect in shown], has_levels)
        notes += [*counter.notes(), *weighting_notes(view)]
    has_sets = view.has_rows and view.problem.sets is not None
    if has_sets:
        columns.append(_discordant_column(view, shown))
        notes.append(DISCORDANT_MEANS)
    if digits is None:
        digits = column_decimals(effect for model in models.values() for effect in model.values())
    for name, model in models.items():
        header = estimate_header(name, view, effects, options.level)
        columns += _model_columns(header, model, shown, digits, view.has_tests, NO_FIGURE)
    if any(models):
        notes += _abbreviation_notes(effects)
    if crude:
        but = ", or with those that it is given within" * any(effect.within for effect in effects)
        kept = " It keeps the group terms." * view.is_multilevel + " It keeps the sets." * has_sets
        notes.append(
            f"A crude estimate comes from a model of that predictor alone{but}, in the same sample.{kept}"
        )
    if options.terms and (others := other_predictors(view, effects)):
        notes.append(f"The model also adjusts for {others}.")
    elif adjusts:
        notes.append("Adjusted estimates come from one model of all the predictors in the table.")
    title = _title(view, effects, crude, adjusts) if title is None else printable(title)
    sheet = sheet_of(title, "Term", lines, columns, [*notes, *caveats(view)])
    frame = _frame({name.lower() or "model": model for name, model in models.items()})
    return PublicationTable(sheet, frame, view.problem.inputs)


def sheet_of(
    title: str, corner: str, lines: Sequence[Line], columns: Sequence[TextColumn], notes: Sequence[str]
) -> Sheet:
    """The lines' labels under the heading `corner`, and beside them the columns, aligned to the right."""
    rows = []
    for index, line in enumerate(lines):
        cells = [column.cells[index] for column in columns]
        rows.append(Row([line.label, *(cells if any(cells) else ())], line.style))
    header = [[corner], *(column.header for column in columns)]
    return Sheet(title, header, [False] + [True] * len(columns), rows, notes)


def group_of(view: FitView, effect: Effect | None) -> Group | None:
    """The rows that an effect's line counts, if it has any of its own."""
    if effect is None or effect.is_product:
        return None
    levels = [(condition.variable, condition.code) for condition in effect.within]
    if effect.code is not None:
        (variable,) = effect.term.variables
        # Bands of a number are no variable of the model.
        is_band = variable.label in view.foci and not view.foci[variable.label].levels
        levels.append((variable, None if is_band else effect.code))
    counted = tuple((variable, code) for variable, code in levels if code is not None)
    return Group(counted, effect.section[1]) if len(counted) == len(levels) else None


def _discordant_column(view: FitView, effects: Sequence[Effect | None]) -> TextColumn:
    discordant = cache(partial(discordant_sets, view.problem))

    def cell(effect: Effect | None) -> str:
        if effect is None or effect.is_product or effect.is_reference or effect.within:
            return ""
        by_level = discordant(effect.term.variables[0])
        return amount(by_level[effect.code or 0] if len(by_level) > 1 else by_level[0])

    return TextColumn(["Discordant", "sets"], [*map(cell, effects)])


def _model_columns(
    header: list[str],
    model: Column,
    shown: Sequence[Effect | None],
    digits: int,
    tested: bool,
    absent: str = "",
) -> list[TextColumn]:
    """One model's estimates and, if it is `tested`, its p-values. `absent` marks a main effect that it lacks."""
    effects = [None if effect is None else model.get(effect.key) for effect in shown]
    estimates, p_values = estimate_columns(header, effects, digits)
    for index, (line, effect) in enumerate(zip(shown, effects, strict=True)):
        if effect is None and line is not None and not line.is_product:
            estimates.cells[index] = absent
        elif effect is not None and not tested:
            estimates.cells[index] += with_p_value(effect)
    return [estimates, p_values] if tested else [estimates]


def estimate_columns(
    header: list[str], effects: Sequence[Effect | None], decimals: int
) -> tuple[TextColumn, TextColumn]:
    """The estimates with their intervals, all with one number of decimals, and the p-values."""
    estimates = [with_interval(effect, decimals) if effect else "" for effect in effects]
    p_values = [short_p_value(effect.p_value) if effect else "" for effect in effects]
    return TextColumn(header, estimates), TextColumn(["p"], p_values)


def _title(view: FitView, effects: Sequence[Effect], crude: bool, adjusts: bool) -> str:
    measures = {effect.measure for effect in effects}
    what = f"{measures.pop().lower()}s" if len(measures) == 1 else "estimates"
    if adjusts:
        what = f"crude and adjusted {what}" if crude else f"adjusted {what}"
    return f"{what.capitalize()} for {view.outcome}"


def model_table(
    views: Mapping[str, FitView],
    comparison: pd.DataFrame | str,
    options: EffectOptions,
    digits: int | None = None,
    p_values: bool = False,
    title: str | None = None,
) -> PublicationTable:
    """`comparison` is the table of `om.compare`, or text where the models cannot be compared."""
    compared = pd.DataFrame() if isinstance(comparison, str) else comparison
    by_model = effects_by_model(views, options)
    models = {name: {effect.key: effect for effect in effects} for name, effects in by_model.items()}
    lines = list(outline((views[name], effect) for name in views for effect in by_model[name]))
    shown = [line.effect for line in lines]
    if digits is None:
        digits = column_decimals(effect for effects in by_model.values() for effect in effects)
    totals = dict(_totals(views.values(), compared))
    columns = []
    for number, (name, view) in enumerate(views.items()):
        header = estimate_header(name, view, by_model[name], options.level)
        estimates, *tests = _model_columns(header, models[name], shown, digits, p_values and view.has_tests)
        estimates.cells.extend(values[number] for values in totals.values())
        columns += [estimates, *(TextColumn(test.header, test.cells + [""] * len(totals)) for test in tests)]
    lines += [Line(label, "total") for label in totals]
    notes = _notes_on_models(views, by_model, options)
    if "note" in compared.attrs:
        notes.append(compared.attrs["note"])
    outcomes = listing(dict.fromkeys(view.outcome for view in views.values()))
    title = f"Models of {outcomes}" if title is None else printable(title)
    inputs = tuple(path for view in views.values() for path in view.problem.inputs)
    return PublicationTable(sheet_of(title, "Term", lines, columns, notes), _frame(models), inputs)


def _totals(views: Collection[FitView], compared: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """The rows below the estimates: each one's label, and its value in each model."""
    yield "Observations", [amount(view.problem.sample.nobs) for view in views]
    variations = [_cluster_counts(view) | _set_counts(view) | _variation(view) for view in views]
    for label in dict.fromkeys(label for variation in variations for label in variation):
        yield label, [variation.get(label, "") for variation in variations]
    for name, criterion in compared.filter(["aic", "bic", "qaic", "qbic", "qic"]).dropna(axis=1).items():
        yield str(name).upper(), [rounded([value], 0, 1)[0] for value in criterion]


def _notes_on_models(
    views: Mapping[str, FitView], by_model: Mapping[str, list[Effect]], options: EffectOptions
) -> list[str]:
    models_of: dict[str, list[str]] = {}
    for name, view in views.items():
        effects = by_model[name]
        of_model = [
            *model_notes(view, effects),
            interval_note(view, options.ci),
            *_abbreviation_notes(effects),
            *caveats(view),
        ]
        if options.terms and (others := other_predictors(view, effects)):
            of_model.append(f"Also adjusted for {others}.")
        for note in of_model:
            models_of.setdefault(note, []).append(name)
    # What holds for all the models comes first, or it would read as part of a note on some of them.
    notes = [note for note, names in models_of.items() if len(names) == len(views)]
    notes += reading_notes([*views.values()], [effect for effects in by_model.values() for effect in effects])
    for names, run in groupby([note for note in models_of if note not in notes], models_of.__getitem__):
        notes.append(f"{listing(names)}: {' '.join(run)}")
    return notes


def estimate_header(name: str, view: FitView, effects: Sequence[Effect], level: float) -> list[str]:
    measures = {effect.shown_measure for effect in effects} or {COEFFICIENT}
    if_mixed = "Estimate" if COEFFICIENT in measures else "Ratio"
    measure = measures.pop() if len(measures) == 1 else if_mixed
    interval = f"({view.interval(level)})"
    return [name, f"{_abbreviated(measure)} {interval}"] if name else [measure, interval]


def _abbreviated(measure: str) -> str:
    """For use after a model's name. Any unit stays, as in "RD per 1,000"."""
    for name, letters in _ABBREVIATIONS.items():
        if name in measure:
            return measure.replace(name, letters)
    return measure[0].lower() + measure[1:]


def _abbreviation_notes(effects: Sequence[Effect]) -> list[str]:
    measure, *others = {effect.measure for effect in effects} or {COEFFICIENT}
    is_abbreviated = measure in _ABBREVIATIONS and not others
    return [f"{_ABBREVIATIONS[measure]} is the {measure.lower()}."] if is_abbreviated else []


def _cluster_counts(view: FitView) -> dict[str, str]:
    if not view.has_rows or (counter := Counter(view)).cluster_name is None:
        return {}
    return {f"No. of {counter.cluster_name}": f"{counter.count(Group()).clusters:,.0f}"}


def _set_counts(view: FitView) -> dict[str, str]:
    if (sets := view.problem.sets) is None:
        return {}
    return {"Sets": amount(sets.counts.total), "Discordant sets": amount(sets.counts.discordant)}


def _variation(view: FitView) -> dict[str, str]:
    """The standard deviations and correlations of any group effects, by label."""
    figures = {}
    for row in view.result.variances().itertuples() if view.is_multilevel else ():
        kind = "SD" if row.kind == "sd" else "Correlation"
        figures[printable(f"{kind} of {row.term} by {view.name(row.group)}")] = rounded([row.estimate], 0)[0]
    return figures


def _frame(columns: Mapping[str, Column]) -> pd.DataFrame:
    names = ["model", "part", "term", "level", "measure", "estimate", "conf_low", "conf_high", "p_value"]
    names += ["within", "df"]
    rows = []
    for model, column in columns.items():
        for effect in column.values():
            part, label = effect.section
            figures = effect.estimate, effect.low, effect.high, effect.p_value
            if effect.is_reference:
                figures = effect.null, np.nan, np.nan, np.nan
            # A term keeps its plain name where the line is its coefficient, or its effect over all the rows.
            is_plain = all(condition.code == 0 for condition in effect.within) and not effect.standardised
            term = effect.name if is_plain else effect.heading
            further = effect.conditions or None, effect.tested_df or np.nan
            rows.append((model, label or part, term, effect.level, effect.measure, *figures, *further))
    return pd.DataFrame(rows, columns=names)
