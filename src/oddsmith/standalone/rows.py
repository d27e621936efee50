"""Which rows can be used, and which are equal."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.loading import load_selection
from oddsmith.data.names import Selection
from oddsmith.design.rows import missing_values
from oddsmith.diagnostics import Note, OddsmithError, listing


def complete_rows(
    data: Any, roles: Mapping[str, object], codes: Collection[str] = ()
) -> tuple[Table, list[Note]]:
    """The rows with a value in every column that `roles` names, and the notes on reading them.

    The columns in `codes` only tell rows apart.
    """
    role_of: dict[str, str] = {}
    for role, name in roles.items():
        if not isinstance(name, str):
            raise OddsmithError(f"Give {role} as the name of a column, not as {type(name).__name__}.")
        if role_of.setdefault(name, role) != role:
            raise OddsmithError(f"{name!r} is both {role_of[name]} and {role}. Name two different columns.")
    table = load_selection(data, Selection(list(role_of), codes=codes))
    notes = list(table.notes)
    if not len(table):
        raise OddsmithError("The data have no rows.")
    if missing := missing_values(table, role_of):
        dropped = np.logical_or.reduce(list(missing.values()))
        where = listing(f"{name} ({mask.sum():,})" for name, mask in missing.items())
        if dropped.all():
            raise OddsmithError(f"Every row has a missing value, in {where}. Use other rows or columns.")
        message = f"Left out {dropped.sum():,} of {len(table):,} rows for missing values in {where}."
        notes.append(Note("missing", tuple(missing), message))
        table = table.take(~dropped)
    return table, notes


def distinct_columns(keys: Array) -> tuple[Array, Array]:
    """For (k, n) keys: one member of each group of equal columns, and the group of each column.

    `np.unique` gives the same along an axis, but sorts the columns as records, which is far slower.
    """
    order = np.lexsort(keys)
    is_first = np.concatenate([[True], np.diff(keys[:, order]).any(axis=0)])
    group = np.empty(len(order), np.intp)
    group[order] = np.cumsum(is_first) - 1
    return order[is_first], group
