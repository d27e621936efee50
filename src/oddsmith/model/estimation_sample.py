"""Which rows a fit uses, and why the others left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import Partitions, Usable, added
from oddsmith.design.rows import missing_values, read_weights
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.formula import Variable
from oddsmith.model.request import Request
from oddsmith.model.response import trials


@dataclass(frozen=True, eq=False)
class EstimationSample:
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


def select_sample(
    tables: Partitions[Table], names: Sequence[str], responses: Sequence[Variable], request: Request
) -> tuple[Partitions[Usable], list[tuple[int, int]], EstimationSample, float]:
    """Each table's usable rows, its numbers of given and usable rows, the census, and the sum of the weights."""
    column, repeats = request.weight_column, request.weights is not None

    def screen(table: Table, _: None) -> tuple[Usable, tuple[int, int, float, dict[tuple[str, str], int]]]:
        used, counts = _leaving(table, names, responses, column)
        part = Usable(table, used)
        weights = None if column is None else read_weights(part.take([column]), column)
        total = len(part) if weights is None else float(weights.sum())
        return Usable(table, used, weights if repeats else None), (len(table), len(part), total, counts)

    parts, tallies = tables.replaced(screen)
    given, rows, total = added(tally[:3] for tally in tallies)
    counts: Counter[tuple[str, str]] = Counter()
    for tally in tallies:
        counts.update(tally[3])
    held = next(parts.map(lambda part: (part.table.row_labels, part.used))) if parts.in_memory else ()
    sample = EstimationSample(
        given, rows, total if repeats else rows, _leaving_notes(counts, names, given, rows), *held
    )
    return parts, [tally[:2] for tally in tallies], sample, total


def _leaving(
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


def _leaving_notes(
    counts: Counter[tuple[str, str]], names: Sequence[str], given: int, rows: int
) -> tuple[Note, ...]:
    """Notes on the rows that left, or an error if none remain."""
    lacking = {name: counts["missing", name] for name in names if ("missing", name) in counts}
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
        for (reason, name), count in sorted(counts.items(), key=lambda item: list(phrases).index(item[0][0]))
        if count and not (reason == "missing" and name)
    )
    if not rows:
        causes = " ".join(note.message for note in notes)
        raise OddsmithError(
            f"No rows are left to fit. {causes} Check those columns." if given else "The data have no rows."
        )
    return notes
