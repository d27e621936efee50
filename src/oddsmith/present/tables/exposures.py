"""What the tables of contrasts and of impact share: their sections, their figures and the notes on the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from oddsmith.inference.exposures.groups import exposure_named
from oddsmith.present.effects import Line
from oddsmith.present.fit_view import FitView
from oddsmith.present.rounding import legible_decimals, short_p_value, spelt_interval
from oddsmith.present.standardised import standard_population
from oddsmith.present.tables.footnotes import (
    caveats,
    design_notes,
    interval_note,
    predictors_besides,
    sample_note,
)
from oddsmith.present.tables.sheet import TextColumn
from oddsmith.present.terminal import printable

# A row of a frame, by its columns' names.
Record = Mapping[Any, Any]


def exposure_name(view: FitView, term: str) -> str:
    return view.name(exposure_named(term, view.problem.model.layout).name)


def columns_before(frame: pd.DataFrame, name: str) -> list[str]:
    return list(frame.columns[: list(frame.columns).index(name)])


def section_of(view: FitView, record: Record, keys: Sequence[str], meaning: str = "") -> str:
    """The values of `by` and `at` that a row is for, and its `meaning` or else one of several outcomes."""
    values = (record[key] for key in keys)
    shown = (f"{value:.10g}" if isinstance(value, float) else value for value in values)
    facts = [f"{key} = {value}" for key, value in zip(keys, shown, strict=True)]
    if "outcome" in record and len(view.distribution.outputs) > 1:
        meaning = view.event(record["outcome"])
    return printable("; ".join(filter(None, [*facts, meaning])))


def with_sections(sections: Sequence[str], lines: Sequence[Line]) -> tuple[list[Line], list[int | None]]:
    """The lines with a heading wherever their section changes, and the position that each had, if any."""
    outline = []
    positions: list[int | None] = []
    for position, (section, line) in enumerate(zip(sections, lines, strict=True)):
        if section and (position == 0 or section != sections[position - 1]):
            outline.append(Line(section, "section"))
            positions.append(None)
        outline.append(line)
        positions.append(position)
    return outline, positions


def at_positions(column: TextColumn, positions: Iterable[int | None]) -> TextColumn:
    return TextColumn(column.header, ["" if at is None else column.cells[at] for at in positions])


def figure_columns(
    header: list[str], frame: pd.DataFrame, nulls: Sequence[float], digits: int | None, percent: bool = False
) -> list[TextColumn]:
    """The estimates with their intervals, all with one number of decimals, and any p-values."""
    figures = (
        frame[["estimate", "conf_low", "conf_high"]].to_numpy(float) * (100 if percent else 1)
    ).tolist()
    rows = list(zip(figures, nulls, strict=True))
    if digits is None:
        digits = max(legible_decimals(row, null, 1 if percent else 2) for row, null in rows)
    columns = [TextColumn(header, [spelt_interval(row, digits, null) for row, null in rows])]
    if "p_value" in frame and frame["p_value"].notna().any():
        columns.append(TextColumn(["p"], [*map(short_p_value, frame["p_value"])]))
    return columns


def standardisation_note(view: FitView, has_data: bool, has_strata: bool) -> str:
    whom = "the data given" if has_data else standard_population(view)
    return (
        f"Estimates compare the model's predictions, standardised to {whom}{' in each group' * has_strata}."
    )


def notes_around(
    view: FitView, terms: Sequence[str], notes: Iterable[str], on_intervals: Iterable[str], groups: str | None
) -> Iterator[str]:
    """A table's own notes among those on the model. `groups` is None unless predictions were averaged."""
    yield sample_note(view)
    yield from notes
    yield from design_notes(view, averaged=groups == "population")
    layout = view.problem.model.layout
    columns = {name for term in terms for name in exposure_named(term, layout).columns}
    if others := predictors_besides(view, columns):
        yield f"Adjusted for {others}."
    yield interval_note(view, None)
    yield from on_intervals
    yield from caveats(view)
