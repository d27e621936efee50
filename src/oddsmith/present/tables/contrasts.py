"""Comparisons between the levels of a factor, or their trend, as a table for a paper."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from oddsmith.design.parts import Ratio
from oddsmith.inference.exposures.contrasts import Contrasts
from oddsmith.inference.exposures.groups import exposure_named
from oddsmith.model.assumptions import Assumption
from oddsmith.present.effects import Line, Standardised, capitalised, columns_of, effects_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.measures import terms_of
from oddsmith.present.tables.exposures import (
    at_positions,
    columns_before,
    exposure_name,
    figure_columns,
    notes_around,
    section_of,
    standardisation_note,
    with_sections,
)
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.ratios import sheet_of
from oddsmith.present.terminal import printable


class _Measure(NamedTuple):
    """Such as "Odds ratio", for the "odds of low = 1"."""

    name: str
    meaning: str


def contrast_table(
    view: FitView, asked: Contrasts, frame: pd.DataFrame, groups: str, digits: int | None, title: str | None
) -> PublicationTable:
    records = frame.to_dict("records")
    is_link = asked.scale == "link"
    if is_link:
        by_part = _link_measures(view, asked.exponentiate)
        measures = [by_part[record["part"]] for record in records]
    else:
        measures = [_response_measure(view, asked.exponentiate, record["outcome"]) for record in records]
    has_parts = len(set(measures)) > 1
    keys = columns_before(frame, "term")
    sections = [
        section_of(view, record, keys, capitalised(measure.meaning) * has_parts)
        for record, measure in zip(records, measures, strict=True)
    ]
    is_trend = asked.kind == "trend"
    labels = (printable(capitalised(label) if is_trend else label) for label in frame["contrast"])
    lines, positions = with_sections(sections, [Line(label, "plain") for label in labels])
    names = {measure.name for measure in measures}
    name = names.pop() if len(names) == 1 else "Ratio" if asked.exponentiate else "Difference"
    is_percent = name == Standardised.DIFFERENCE
    header = [name + ", %" * is_percent, f"({view.interval(asked.level)})"]
    columns = figure_columns(header, frame, [float(asked.exponentiate)] * len(frame), digits, is_percent)
    notes = [] if has_parts else [f"Estimates are for the {measures[0].meaning}."]
    if is_link and _has_free_modifier(view, asked):
        notes.append("Interacting predictors are averaged over the sample, on the scale of the link.")
    if not is_link:
        notes.append(standardisation_note(view, asked.data is not None, bool(asked.by)))
    notes += ["Differences are in percentage points."] * is_percent
    notes += ["The trend is per unit of the levels' scores, with each level counting alike."] * is_trend
    methods = _multiplicity_notes(
        asked, frame["contrast"].nunique(), len(columns) > 1, len(set(sections)) > 1
    )
    term = exposure_name(view, asked.term)
    plain = f"Trend in {view.outcome} over {term}" if is_trend else f"Comparisons of {view.outcome} by {term}"
    sheet = sheet_of(
        plain if title is None else printable(title),
        term,
        lines,
        [at_positions(column, positions) for column in columns],
        [*notes_around(view, [asked.term], notes, methods, None if is_link else groups)],
    )
    return PublicationTable(
        sheet, frame.assign(measure=[measure.name for measure in measures]), view.problem.inputs
    )


def _link_measures(view: FitView, exponentiate: bool) -> dict[str, _Measure]:
    """By the name of each part, or of each of its sets."""
    measures = {}
    for effect in effects_of(view):
        ratio = effect.part.ratio
        if ratio is not Ratio.NONE:
            name = ratio.value if exponentiate else f"Log {ratio.lower()}"
        elif exponentiate:
            name = ratio.value
        else:
            name = "Mean difference" if view.distribution.linear_model else "Difference in coefficients"
        part, label = effect.section
        measures[label or part] = _Measure(name, effect.meaning(view))
    return measures


def _has_free_modifier(view: FitView, asked: Contrasts) -> bool:
    """Whether the factor interacts with a column that neither `by` nor `at` holds fixed."""
    columns = set(exposure_named(asked.term, view.problem.model.layout).columns)
    fixed = {*columns, *asked.by, *(asked.at or ())}
    return any(columns & used and used - fixed for used in map(columns_of, terms_of(view)))


def _response_measure(view: FitView, exponentiate: bool, outcome: str) -> _Measure:
    if not view.assumes(Assumption.UNCONDITIONAL):
        return _Measure("Difference in probability", "probability that a row is a case of its set")
    if view.outcome_levels or view.has_binary_counts:
        name = Standardised.RATIO if exponentiate else Standardised.DIFFERENCE
        return _Measure(name.value, f"risk of {view.event(outcome)}")
    return _Measure(Ratio.MEAN.value if exponentiate else "Mean difference", f"mean of {view.outcome}")


def _multiplicity_notes(
    asked: Contrasts, count: int, has_p_values: bool, has_sections: bool
) -> Iterator[str]:
    if count == 1:
        return
    family = f"the {count:,} comparisons{' of each section' * has_sections}"
    if asked.adjust is None:
        yield f"No allowance is made for {family}."
    elif asked.adjust == "holm":
        yield f"The p-values are Holm's and the intervals Bonferroni's, for {family}."
    else:
        yield f"Intervals are simultaneous for {family}{', and p-values are adjusted by max-t' * has_p_values}."
