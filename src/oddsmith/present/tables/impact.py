"""Additive interaction and attributable fractions, as tables for a paper."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from oddsmith.design.parts import Ratio
from oddsmith.formula import Variable
from oddsmith.inference.exposures.attributable import AttributableFraction
from oddsmith.inference.exposures.interaction import AdditiveInteraction
from oddsmith.inference.exposures.study_design import uses_odds_ratios
from oddsmith.present.effects import Line, capitalised, effects_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.tables.counts import Counter, Group, count_columns
from oddsmith.present.tables.exposures import (
    Record,
    at_positions,
    columns_before,
    exposure_name,
    figure_columns,
    notes_around,
    section_of,
    standardisation_note,
    with_sections,
)
from oddsmith.present.tables.footnotes import weighting_notes
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.ratios import group_of, sheet_of
from oddsmith.present.terminal import printable

# What stands for no effect in the three ratios, RERI, the attributable proportion and the synergy index.
_NULLS = (1.0, 1.0, 1.0, 0.0, 0.0, 1.0)
_RATIOS = 3


class _Entry(NamedTuple):
    """A line of the table of interaction. The reference has no `row` in the frame, and a measure no `levels`."""

    section: str
    line: Line
    row: int | None
    levels: tuple[str, str] | None = None


def interaction_table(
    view: FitView,
    asked: AdditiveInteraction,
    frame: pd.DataFrame,
    groups: str,
    digits: int | None,
    title: str | None,
) -> PublicationTable:
    """Each combination against one reference, and then the measures (Knol and VanderWeele, 2012)."""
    first, second = (exposure_name(view, name) for name in asked.names)
    entries = list(_entries(view, frame, first, second))
    lines, positions = with_sections([entry.section for entry in entries], [entry.line for entry in entries])
    ratio = capitalised(frame["measure"].iloc[0])
    header = ["Estimate", f"({view.interval(asked.level)})"]
    figures = figure_columns(header, frame, _NULLS * (len(frame) // len(_NULLS)), digits)
    columns = [at_positions(column, (entry.row for entry in entries)) for column in figures]
    columns[0].cells[:] = [cell or "1 (reference)" for cell in columns[0].cells]
    notes = [f"The estimate for a combination is its {ratio.lower()} for {_cases(view)}."]
    if ratio != Ratio.ODDS:
        notes.append(standardisation_note(view, asked.data is not None, bool(asked.by)))
    notes.append(
        "RERI is the relative excess risk due to interaction. With no additive interaction it and the "
        "attributable proportion are 0, and the synergy index is 1."
    )
    methods = ["RERI and the proportion have Zou's MOVER intervals instead."] * (len(figures) > 1)
    is_of_all_rows = view.has_rows and not (asked.by or asked.at) and asked.data is None
    if is_of_all_rows and (counted := _counted_groups(view, entries, first, second)):
        counter = Counter(view)
        columns = count_columns(counter, counted) + columns
        notes += [*counter.notes(), *weighting_notes(view)]
    sheet = sheet_of(
        f"Additive interaction of {first} and {second} on {view.outcome}"
        if title is None
        else printable(title),
        "Exposure",
        lines,
        [at_positions(column, positions) for column in columns],
        [*notes_around(view, asked.names, notes, methods, None if ratio == Ratio.ODDS else groups)],
    )
    return PublicationTable(sheet, frame, view.problem.inputs)


def _entries(view: FitView, frame: pd.DataFrame, first: str, second: str) -> Iterator[_Entry]:
    """The frame has six rows for a pair of levels: each exposure alone, both, and the three measures."""
    *keys, first_column, second_column = columns_before(frame, "reference")
    records = frame.to_dict("records")
    has_several = len(frame.drop_duplicates([first_column, second_column])) > _RATIOS

    def levels_of(record: Record) -> tuple[str, str]:
        return _level_text(record[first_column]), _level_text(record[second_column])

    def described(levels: tuple[str, str]) -> str:
        return f"{first} = {levels[0]}, {second} = {levels[1]}"

    for start in range(0, len(records), len(_NULLS)):
        first_alone, second_alone, both = map(levels_of, records[start : start + _RATIOS])
        section = section_of(view, records[start], keys)
        if has_several:
            section = "; ".join(filter(None, [section, f"Interaction of {both[0]} and {both[1]}"]))
        neither = second_alone[0], first_alone[1]
        yield _Entry(section, Line(described(neither), "plain"), None, neither)
        for row, levels in enumerate([first_alone, second_alone, both], start):
            yield _Entry(section, Line(described(levels), "plain"), row, levels)
        for row in range(start + _RATIOS, start + len(_NULLS)):
            yield _Entry(section, Line(capitalised(records[row]["measure"]), "level"), row)


def _cases(view: FitView) -> str:
    return view.event() if view.outcome_levels and len(view.distribution.outputs) == 1 else view.outcome


def _level_text(level: object) -> str:
    return printable(f"{level:.10g}" if isinstance(level, float) else level)


def _counted_groups(view: FitView, entries: Sequence[_Entry], first: str, second: str) -> list[Group | None]:
    """The rows of each entry, or nothing unless both exposures are factors of a model with one outcome."""
    if len(view.distribution.outputs) > 1:
        return []
    codes: dict[tuple[str, str | None], tuple[tuple[Variable, int], ...]] = {
        (effect.name, effect.level): group.levels
        for effect in effects_of(view)
        if (group := group_of(view, effect)) is not None
    }
    groups: list[Group | None] = []
    for entry in entries:
        if entry.levels is None:
            groups.append(None)
        elif (first, entry.levels[0]) in codes and (second, entry.levels[1]) in codes:
            groups.append(Group(codes[first, entry.levels[0]] + codes[second, entry.levels[1]]))
        else:
            return []
    return groups


def attributable_table(
    view: FitView,
    asked: AttributableFraction,
    frame: pd.DataFrame,
    groups: str,
    digits: int | None,
    title: str | None,
) -> PublicationTable:
    records = frame.to_dict("records")
    keys = columns_before(frame, "term")
    is_exposed = asked.among == "exposed"
    labels = (
        capitalised(f"{measure} among the exposed" if is_exposed else f"population {measure}")
        for measure in frame["measure"]
    )
    sections = [section_of(view, record, keys) for record in records]
    lines, positions = with_sections(sections, [Line(label, "plain") for label in labels])
    header = ["Percent", f"({view.interval(asked.level)})"]
    columns = figure_columns(header, frame, [0.0] * len(frame), digits, percent=True)
    terms = " and ".join(exposure_name(view, term) for term in asked.terms)
    notes = [
        f"The attributable fraction is the share of the cases of {_cases(view)} that would not occur "
        f"if all had {terms} at {printable(records[0]['reference'])}. It is causal only if the model "
        "removes all confounding."
    ]
    if frame["measure"].nunique() > 1:
        notes.append(
            "The prevented fraction is the share of the cases without the exposure that it prevents."
        )
    if uses_odds_ratios(view.problem, asked.case_control):
        notes.append("Odds ratios stand for risk ratios, and the exposures are those of the cases.")
    elif asked.data is not None:
        notes.append("The cases are those expected in the data given.")
    methods = ["Intervals are found on the scale of log(1 − fraction)."] * (len(columns) > 1)
    sheet = sheet_of(
        f"Fraction of {view.outcome} attributable to {terms}" if title is None else printable(title),
        "Measure",
        lines,
        [at_positions(column, positions) for column in columns],
        [*notes_around(view, asked.terms, notes, methods, groups)],
    )
    return PublicationTable(sheet, frame, view.problem.inputs)
