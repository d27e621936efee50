"""Rows to a table of counts by stratum, exposure and outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Factor, Level, Table
from oddsmith.design.rows import read_weights, require_frequencies
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.formula import as_factor, factor_of
from oddsmith.standalone.rows import complete_rows

# A column with more values is a measurement or an identifier.
MAX_LEVELS = 200
# Each cell of each stratum gives several rows of ratios.
MAX_CELLS = 2_000_000
# Mantel and Haenszel's test takes the eigenvalues of a matrix with a row for each cell of a stratum.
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
    if weights is not None:
        roles["the weights"] = weights
    table, notes = complete_rows(data, roles, codes=(exposure, outcome, *strata))
    frequencies = None
    if weights is not None:
        table, frequencies = _counted_rows(table, weights)
    exposures = _margin(table, exposure)
    outcomes = _margin(table, outcome)
    stratum = _strata(table, strata)
    shape = len(stratum.levels), len(exposures.levels), len(outcomes.levels)
    if strata:
        _require_few_cells(shape[0], shape[1] * shape[2])
    cell_codes = (stratum.codes * shape[1] + exposures.codes) * shape[2] + outcomes.codes
    cells = np.bincount(cell_codes, frequencies, math.prod(shape)).reshape(shape).astype(float)
    return Counts(cells, stratum.levels, exposures.levels, outcomes.levels, tuple(notes))


def _counted_rows(table: Table, weights: str) -> tuple[Table, Array]:
    """The rows whose frequency is above zero, with those frequencies. The others bring no levels."""
    frequencies = read_weights(table, weights)
    require_frequencies(frequencies, table, weights)
    if not frequencies.any():
        raise OddsmithError(f"Every weight in {weights!r} is zero, so there is nothing to count.")
    if frequencies.all():
        return table, frequencies
    return table.take(frequencies > 0), frequencies[frequencies > 0]


def _require_few_cells(strata: int, cells_of_stratum: int) -> None:
    if cells_of_stratum > MAX_CELLS_OF_STRATUM or strata * cells_of_stratum > MAX_CELLS:
        raise OddsmithError(
            f"There are {strata:,} strata of {cells_of_stratum:,} cells. The limits are {MAX_CELLS_OF_STRATUM:,} "
            f"cells in a stratum and {MAX_CELLS:,} in all. Merge levels, or adjust with a model."
        )


def _margin(table: Table, name: str) -> Factor:
    factor = factor_of(table, name).without_unused()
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
        factor = factor_of(table, name)
        combined = as_factor(codes * len(factor.levels) + factor.codes)
        pairs = [divmod(int(level), len(factor.levels)) for level in combined.levels]
        levels = tuple(
            f"{levels[earlier]}, {factor.levels[code]}" if number else factor.levels[code]
            for earlier, code in pairs
        )
        codes = combined.codes.astype(np.intp)
    return Factor(codes, levels)
