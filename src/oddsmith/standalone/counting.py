"""Rows to a table of counts by stratum, exposure and outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Factor, Level, Table
from oddsmith.design.rows import read_weights
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.formula import as_factor
from oddsmith.standalone.rows import complete_rows

MAX_LEVELS = 200
MAX_CELLS = 2_000_000
MAX_CELLS_OF_STRATUM = 1_000


@dataclass(frozen=True, eq=False)
class Counts:
    """`cells` is (strata, exposures, outcomes), with one stratum where none was asked for."""

    cells: Array
    strata: tuple[Level, ...]
    exposures: tuple[Level, ...]
    outcomes: tuple[Level, ...]
    notes: tuple[Note, ...]


def count(data: Any, exposure: str, outcome: str, weights: str | None, strata: Sequence[str]) -> Counts:
    roles = {"the exposure": exposure, "the outcome": outcome}
    roles |= {f"stratum {number}": name for number, name in enumerate(strata, 1)}
    table, notes = complete_rows(data, roles if weights is None else {**roles, "the weights": weights})
    frequencies = None
    if weights is not None:
        frequencies = read_weights(table, weights)
        if not frequencies.any():
            raise OddsmithError(f"Every weight in {weights!r} is zero, so there is nothing to count.")
        if not frequencies.all():
            table, frequencies = table.take(frequencies > 0), frequencies[frequencies > 0]
    rows, columns, layers = _margin(table, exposure), _margin(table, outcome), _strata(table, strata)
    shape = len(layers.levels), len(rows.levels), len(columns.levels)
    size = shape[1] * shape[2]
    if strata and (size > MAX_CELLS_OF_STRATUM or shape[0] * size > MAX_CELLS):
        raise OddsmithError(
            f"There are {shape[0]:,} strata of {size:,} cells. The limits are {MAX_CELLS_OF_STRATUM:,} "
            f"cells in a stratum and {MAX_CELLS:,} in all. Merge levels, or adjust with a model."
        )
    position = (layers.codes * shape[1] + rows.codes) * shape[2] + columns.codes
    cells = np.bincount(position, frequencies, shape[0] * size).reshape(shape).astype(float)
    return Counts(cells, layers.levels, rows.levels, columns.levels, tuple(notes))


def _margin(table: Table, name: str) -> Factor:
    factor = as_factor(table.columns[name]).without_unused()
    if len(factor.levels) < 2:
        raise OddsmithError(
            f"{name!r} is {factor.levels[0]!r} in every counted row. A cross table needs two levels."
        )
    if len(factor.levels) > MAX_LEVELS:
        raise OddsmithError(
            f"{name!r} has {len(factor.levels):,} different values, and a cross table takes {MAX_LEVELS}. "
            "Cut it into groups, or fit a model."
        )
    return factor


def _strata(table: Table, names: Sequence[str]) -> Factor:
    """The combinations of the named columns that occur, with codes wide enough to number the cells."""
    codes = np.zeros(1, np.intp)
    levels: tuple[Level, ...] = ("all",)
    for number, name in enumerate(names):
        factor = as_factor(table.columns[name])
        combined = as_factor(codes * len(factor.levels) + factor.codes)
        pairs = [divmod(int(level), len(factor.levels)) for level in combined.levels]
        levels = tuple(
            f"{levels[old]}, {factor.levels[new]}" if number else factor.levels[new] for old, new in pairs
        )
        codes = combined.codes.astype(np.intp)
    return Factor(codes, levels)
