"""Which rows a fit uses, and why the others left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.rows import missing_values, read_weights
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimation.response import trials
from oddsmith.formula import Variable


@dataclass(frozen=True, eq=False)
class Census:
    """Of the `given` rows, `rows` are used; with frequency weights they stand for `nobs` observations.

    `labels` names every given row, and `used` holds the positions of those used, or None for all.
    Both are None where the rows are not in memory.
    """

    given: int
    rows: int
    nobs: float
    notes: tuple[Note, ...]
    labels: Any = None
    used: Array | None = None


def leaving(
    table: Table, names: Sequence[str], responses: Sequence[Variable], weights: str | None
) -> tuple[Array | None, dict[tuple[str, str], int]]:
    """The positions of the usable rows (None for all), and how many rows each (reason, column) affects.

    A row counts under its first reason only. ("missing", "") counts the rows that lack any value.
    """
    missing = missing_values(table, names)
    counts = {("missing", name): int(mask.sum()) for name, mask in missing.items()}
    masks = {("missing", ""): np.logical_or.reduce(list(missing.values()))} if missing else {}
    if weights is not None:
        masks["weight", weights] = read_weights(table, weights) == 0
    if len(responses) > 1:
        masks["trials", ""] = trials(responses, table) == 0
    gone = np.zeros(len(table) if masks else 0, bool)
    for reason, mask in masks.items():
        counts[reason] = int((mask & ~gone).sum())
        gone |= mask
    return np.flatnonzero(~gone) if gone.any() else None, counts


def leaving_notes(counts: dict[tuple[str, str], int], given: int, rows: int) -> tuple[Note, ...]:
    """Notes on the rows that left, or an error if none remain."""
    lacking = {name: count for (reason, name), count in counts.items() if reason == "missing" and name}
    phrases = {
        "missing": f"a missing value: {listing(f'{name} {count:,}' for name, count in lacking.items())}",
        "weight": "a weight of zero",
        "trials": "no trials",
    }
    notes = tuple(
        Note(
            "missing" if reason == "missing" else "dropped",
            tuple(lacking) if reason == "missing" else (name,) if name else (),
            f"Dropped {count:,} of {given:,} rows with {phrases[reason]}{f' in {name}' if name else ''}.",
        )
        for (reason, name), count in counts.items()
        if count and not (reason == "missing" and name)
    )
    if not rows:
        causes = " ".join(note.message for note in notes)
        raise OddsmithError(
            f"No rows are left to fit. {causes} Check those columns." if given else "The data have no rows."
        )
    return notes
