"""Which rows can be used, and checks on the numbers in them."""

from collections.abc import Collection

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table, is_missing
from oddsmith.diagnostics import OddsmithError
from oddsmith.runtime import in_threads


def as_numbers(column: Column, name: str, role: str) -> Array:
    """A column that must hold numbers, as floats. True and False count as 1 and 0."""
    if not isinstance(column, Factor):
        return column.astype(float, copy=False)
    if any(isinstance(level, str) for level in column.levels):
        raise OddsmithError(
            column.doubt or f"{name!r} holds labels such as {column.levels[0]!r}, but {role} must be numbers."
        )
    return np.array([*column.levels, np.nan], float)[column.codes]


def refuse_rows(bad: Array, values: Array, table: Table, name: str, remedy: str) -> None:
    """Raise an error that names the first bad row, if there is one."""
    if bad.any():
        first = int(bad.argmax())
        others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
        raise OddsmithError(f"{name!r} is {values[first]:.10g} in {table.row(first)}{others}. {remedy}")


def read_weights(table: Table, name: str) -> Array:
    """A column of weights, with NaN where one is missing."""
    weights = as_numbers(table.columns[name], name, "weights")
    bad = (weights < 0) | np.isinf(weights)
    refuse_rows(
        bad, weights, table, name, "Weights must be finite and not negative: correct or drop the row."
    )
    return weights


def missing_values(table: Table, names: Collection[str]) -> dict[str, Array]:
    """A mask of the missing values of each named column that has any."""
    columns = [table.columns[name] for name in names]
    found = (in_threads if len(table) > 200_000 else map)(_has_missing, columns)
    return {name: is_missing(table.columns[name]) for name, has in zip(names, found, strict=True) if has}


def _has_missing(column: Column) -> bool:
    if isinstance(column, Factor):
        return len(column) > 0 and column.codes.min() < 0
    # A sum of squares is NaN only if a value is, and BLAS finds it faster than any mask.
    with np.errstate(all="ignore"):
        return column.dtype.kind == "f" and bool(np.isnan(np.dot(column, column)))


def require_counts(counts: Array, table: Table, name: str, fractions: bool) -> None:
    refuse_rows(counts < 0, counts, table, name, "A count cannot be negative: correct or drop the row.")
    runs = (counts[start : start + 50_000] for start in range(0, len(counts), 50_000))
    if not fractions and not all((run == np.rint(run)).all() for run in runs):
        remedy = (
            "Counts must be whole numbers. For a rate, model the count with offset(log(exposure)); "
            'vcov="robust" or "quasi" allows fractions.'
        )
        # A share times a total is whole only up to rounding.
        refuse_rows(np.abs(counts - np.rint(counts)) > 1e-9 * counts, counts, table, name, remedy)
