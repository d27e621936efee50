"""Imputations that were made elsewhere: one long table as mice, Stata and SPSS write it, or a list of tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, Column, Factor, Table, code_of, is_missing
from oddsmith.data.names import STACK_COLUMNS
from oddsmith.data.partitions import joined
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.imputation.imputed_data import ImputedCells, ImputedData, cells_of, with_cells

_STATA_MARK = "_mi_miss"
# A file may hold an observed number in single precision in one copy, and in double in another.
_SAME_NUMBER = 1e-6
# Two imputations never draw the same set of so many different values, so such cells have changed places.
_FEWEST_REORDERED = 20


def from_stack(stack: Table, by: str) -> ImputedData:
    """The imputations that the column `by` numbers, where 0 marks the original rows."""
    by = _numbering_column(stack, by)
    numbers = _imputation_numbers(stack, by)
    order = np.argsort(numbers, kind="stable")
    labels, starts = np.unique(numbers[order], return_index=True)
    copies = dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=True))
    identifier = STACK_COLUMNS.get(by, ".id")
    if identifier is not None and identifier in stack.columns:
        copies = _matched(copies, stack, identifier, may_omit_complete=by == "_mi_m")
    bookkeeping = (by, identifier, _STATA_MARK)
    columns = {
        name: column
        for name, column in stack.columns.items()
        if name not in bookkeeping and not _numbers_the_stack(column)
    }
    return _from_copies(replace(stack, columns=columns), copies)


def from_tables(tables: Sequence[Table]) -> ImputedData:
    """The imputations in a list of completed tables. Rows are matched by their labels where those are shared."""
    _require_several(len(tables))
    first = tables[0]
    for number, table in enumerate(tables, 1):
        if differing := first.columns.keys() ^ table.columns.keys():
            raise OddsmithError(
                f"Imputations 1 and {number} differ in their columns: only one has {listing(sorted(differing))}."
            )
        _require_same_size(1, len(first), number, len(table))
    tables = [_in_order_of(first, table, number) for number, table in enumerate(tables, 1)]
    columns = {name: _end_to_end(name, tables) for name in first.columns}
    positions = np.arange(len(tables) * len(first)).reshape(len(tables), -1)
    stack = replace(first, columns=columns, row_labels=first.row_labels[np.tile(positions[0], len(tables))])
    return _from_copies(stack, dict(enumerate(positions, 1)))


def _numbering_column(stack: Table, by: str) -> str:
    """`by`, or if it is the default and absent, the column that Stata or SPSS writes in its place."""
    candidates = STACK_COLUMNS if by == ".imp" else (by,)
    name = next((name for name in candidates if name in stack.columns), None)
    if name is None and _STATA_MARK in stack.columns and "_mi_m" not in stack.columns:
        raise OddsmithError(
            "These data have Stata's mi settings, but no '_mi_m' that numbers the imputations, as in the wide "
            'style. Run "mi convert flong" in Stata, and save them again.'
        )
    if name is None:
        error = unknown("column", by, stack.columns)
        raise OddsmithError(
            f"{error} Name the one that numbers the imputations with "
            f"{mention.option('by', flag='--imputed-by')}."
        )
    return name


def _imputation_numbers(stack: Table, by: str) -> Array:
    column = stack.columns[by]
    if isinstance(column, Factor):
        codes = [str(code_of(level)) for level in column.levels]
        numerals = [float(code) if code.replace(".", "", 1).isdecimal() else np.nan for code in codes]
        column = np.array([*numerals, np.nan])[column.codes]
    invalid = ~(np.isfinite(column) & (column >= 0) & (column == np.floor(column)))
    if invalid.any():
        raise OddsmithError(
            f"{by!r} must number the imputations from 1, with 0 for the original rows, but it does not in "
            f"{stack.row(int(invalid.argmax()))}."
        )
    _require_several(len(np.unique(column[column > 0])))
    return column.astype(np.int64)


def _require_several(count: int) -> None:
    if count < 2:
        raise OddsmithError(f"Pooling needs at least two imputations, and these data have {count}.")


def _require_same_size(first: int, first_rows: int, other: int, other_rows: int) -> None:
    if first_rows != other_rows:
        raise OddsmithError(
            f"The imputations differ in their rows: number {first} has {first_rows:,}, and number {other} "
            f"has {other_rows:,}. Each must hold the same rows. To analyse some of them, use "
            f"{mention.option('where')} in the fit."
        )


def _matched(
    copies: Mapping[int, Array], stack: Table, identifier: str, may_omit_complete: bool
) -> dict[int, Array]:
    """Each copy's rows in the order of the first's identifiers.

    Stata's "mlong" style repeats only the incomplete rows, so the original's stand in for the others.
    """
    identifiers = cells_of(stack.columns[identifier])
    first, base = next(iter(copies.items()))
    order = np.argsort(identifiers[base])
    known = identifiers[base][order]
    if (known[1:] == known[:-1]).any():
        return dict(copies)
    reference = min(number for number in copies if number or not may_omit_complete)
    matched = {first: base}
    for number, rows in list(copies.items())[1:]:
        _require_same_size(reference, len(copies[reference]), number, len(rows))
        if not np.array_equal(
            np.sort(identifiers[rows]), np.intersect1d(known, identifiers[copies[reference]])
        ):
            raise OddsmithError(
                f"The imputations differ in their rows: numbers {first} and {number} do not have the same "
                f"values of {identifier!r}. Each must hold the same rows, once."
            )
        matched[number] = base.copy()
        matched[number][order[np.searchsorted(known, identifiers[rows])]] = rows
    return matched


def _numbers_the_stack(column: Column) -> bool:
    """Whether it only counts the rows of the whole stack, as the row names that R writes do."""
    return not isinstance(column, Factor) and bool((np.diff(column) == 1).all())


def _in_order_of(first: Table, table: Table, number: int) -> Table:
    labels = table.row_labels
    if labels.equals(first.row_labels) or not labels.isin(first.row_labels).any():
        return table
    if not (labels.is_unique and first.row_labels.is_unique and labels.isin(first.row_labels).all()):
        raise OddsmithError(
            f"The imputations differ in their rows: numbers 1 and {number} have different indexes. "
            "Each must hold the same rows."
        )
    return table.take(labels.get_indexer(first.row_labels))


def _end_to_end(name: str, tables: Sequence[Table]) -> Column:
    columns = [table.columns[name] for table in tables]
    if len({isinstance(column, Factor) for column in columns}) > 1:
        raise OddsmithError(
            f"{name!r} holds numbers in some imputations and labels in others. Give it one type."
        )
    return joined(columns)


def _from_copies(stack: Table, copies: Mapping[int, Array]) -> ImputedData:
    """`copies` has the positions in the stack of each imputation's rows, and at 0 perhaps the original's."""
    first, base = next(iter(copies.items()))
    for number, rows in copies.items():
        _require_same_size(first, len(base), number, len(rows))
    numbers = [number for number in copies if number]
    positions = np.array([copies[number] for number in numbers])
    if first != 0:
        positions = _in_one_order(stack, positions)
    original = stack.take(base)
    columns = dict(original.columns)
    cells = {}
    for name, column in original.columns.items():
        values = cells_of(stack.columns[name])[positions]
        changed = ~np.isclose(values, cells_of(column), _SAME_NUMBER if first == 0 else 0, 0, equal_nan=True)
        if first == 0:
            _require_observed_kept(changed & ~is_missing(column), name, numbers, original)
        if len(rows := np.flatnonzero(changed.any(axis=0))):
            columns[name] = _blanked(column, rows)
            cells[name] = ImputedCells(rows, values[:, rows])
    return ImputedData(replace(original, columns=columns), cells, len(numbers), knows_missing=first == 0)


def _in_one_order(stack: Table, positions: Array) -> Array:
    """The `positions` (m, n) of copies that have no original to be checked against.

    If their rows are in different orders, they are matched by a column that has each of its values once.
    """
    reordered = [name for name, column in stack.columns.items() if _is_reordered(cells_of(column)[positions])]
    if not reordered:
        return positions
    for name in reordered:
        values = cells_of(stack.columns[name])[positions]
        if len(np.unique(values[0])) == values.shape[1]:
            order = np.argsort(values, axis=1)
            return np.take_along_axis(positions, order[:, np.argsort(order[0])], axis=1)
    raise OddsmithError(
        f"The imputations differ in their rows: {reordered[0]!r} has the same values in each, but in another "
        "order. Put the rows of each in the same order, or add a column that identifies them."
    )


def _is_reordered(values: Array) -> bool:
    """Whether the copies (m, n) of a column differ, but only in their order."""
    differs = ~np.isclose(values, values[0], 0, 0, equal_nan=True).all(axis=0)
    ascending = np.sort(values[:, differs], axis=1)
    has_same_values = np.isclose(ascending, ascending[0], 0, 0, equal_nan=True).all()
    return bool(has_same_values) and len(np.unique(ascending[0])) >= _FEWEST_REORDERED


def _require_observed_kept(changed: Array, name: str, numbers: Sequence[int], original: Table) -> None:
    if changed.any():
        copy, row = np.argwhere(changed)[0]
        raise OddsmithError(
            f"The imputations differ in their rows: {name!r} was observed in {original.row(row)}, but has another "
            f"value in imputation {numbers[copy]}. Put the rows of each in the same order or, if the column was "
            "computed afterwards, drop it."
        )


def _blanked(column: Column, rows: Array) -> Column:
    cells = column.codes.copy() if isinstance(column, Factor) else column.astype(float)
    cells[rows] = -1 if isinstance(column, Factor) else np.nan
    return with_cells(column, cells)
