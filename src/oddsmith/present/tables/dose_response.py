"""Some points of a dose-response curve, as a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.present.dose_response import DoseResponse, values_within
from oddsmith.present.effects import MAIN, Effect, Line, capitalised, with_figures
from oddsmith.present.rounding import column_decimals
from oddsmith.present.tables.footnotes import adjustment_notes, caveats, interval_note, model_notes
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.ratios import estimate_columns, estimate_header, sheet_of
from oddsmith.present.terminal import printable

_CENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# As a share of their range, how far from the reference one must be to be worth a row.
_LEAST_DISTANCE = 0.05


def _centiles(response: DoseResponse) -> list[float]:
    """Those that are not so near the reference as to repeat it."""
    centiles = response.view.rounded_quantiles(response.focus.name, _CENTILES)
    nearest = _LEAST_DISTANCE * np.ptp(centiles)
    return [value for value in centiles if abs(value - response.reference) >= nearest]


def dose_response_table(
    response: DoseResponse, values: Sequence[Any], level: float, digits: int | None, title: str | None
) -> PublicationTable:
    """A row for the reference and for each of the `values`, which are by default five centiles."""
    view = response.view
    name = response.focus.name
    chosen = values_within(view, response.focus, values, "The values") if values else _centiles(response)
    points = np.unique([*chosen, response.reference])
    lines = []
    by_series: list[list[Effect | None]] = [[] for _ in response.series]
    records = []
    for effect, figures in response.curves(points, level, exact=True):
        is_section = effect.section != MAIN
        lines += [Line(capitalised(effect.meaning(view)), "section")] * is_section
        lines += [Line(view.number(name, point), "plain") for point in points]
        for series, column, of_series in zip(response.series, by_series, figures, strict=True):
            column += [None] * is_section
            for point, of_point in zip(points, of_series, strict=True):
                is_reference = point == response.reference
                column.append(
                    replace(effect, code=0, reference="") if is_reference else with_figures(effect, of_point)
                )
                part = effect.section[1] or effect.section[0]
                records.append((part, series.label or None, point, str(effect.measure), *of_point))
    effects = [effect for column in by_series for effect in column if effect]
    digits = column_decimals(effects) if digits is None else digits
    columns = []
    for series, column in zip(response.series, by_series, strict=True):
        heading = "" if response.by is None else f"{view.name(response.by.name)} = {series.label}"
        columns.append(estimate_columns(estimate_header(heading, view, effects, level), column, digits)[0])
    notes = [
        *model_notes(view, effects),
        *(f"{line}." for line in response.shape.lines()),
        *response.remarks(),
        *adjustment_notes(view, effects),
        interval_note(view, None),
        *caveats(view),
    ]
    plain = f"{effects[0].measure}s for {view.outcome} by {response.name}"
    sheet = sheet_of(
        plain if title is None else printable(title), response.name, lines, columns, [*dict.fromkeys(notes)]
    )
    names = ["part", "by", "value", "measure", "estimate", "conf_low", "conf_high", "p_value"]
    flat, straight, _ = response.shape
    frame = pd.DataFrame(records, columns=names).assign(
        p_overall=flat.p_value, p_nonlinear=straight.p_value if straight else np.nan
    )
    return PublicationTable(sheet, frame, view.problem.inputs)
