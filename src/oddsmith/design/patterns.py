"""Rows that are alike in some columns, merged into one weighted row for each covariate pattern."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array, Table, is_missing
from oddsmith.data.partitions import joined
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.design.cluster_labels import ClusterCodes

# A pass over fewer rows takes no longer than merging them.
_FEWEST_ROWS = 10_000
# So many of the first rows show whether the rest are worth a look.
_FIRST_ROWS = 2000
# Merging must leave at most this share of the rows, and at most this many, since they are held in memory.
_LARGEST_SHARE = 0.5
_MOST_PATTERNS = 200_000


def by_pattern(executor: Executor, columns: Sequence[str], outcomes: bool) -> Executor | None:
    """One row for each combination of the `columns`, and if asked of the `outcomes`. None if there are many.

    Its weight is the sum of theirs. In any other column it has the value of just one of them.
    """
    if executor.rows < _FEWEST_ROWS:
        return None
    merge = partial(_merged, columns, outcomes)
    heads = executor.map(lambda chunk: _taken(chunk, np.arange(min(len(chunk), _FIRST_ROWS))))
    if merge(next(filter(len, heads))) is None:
        return None
    pieces: list[Chunk] = []
    for piece in executor.map(merge):
        if piece is None or sum(map(len, pieces)) > _MOST_PATTERNS:
            return None
        pieces += [piece] * (len(piece) > 0)
    tables = [_table(piece) for piece in pieces]
    whole = Chunk.joined(pieces)
    merged = {name: joined([table.columns[name] for table in tables]) for name in tables[0].columns}
    whole = replace(whole, table=replace(tables[0], columns=merged, row_labels=np.arange(len(whole))))
    return InMemory([merge(whole) or whole])


def _merged(columns: Sequence[str], outcomes: bool, chunk: Chunk) -> Chunk | None:
    keys = [_table(chunk).columns[name] for name in columns]
    if any(is_missing(key).any() for key in keys):
        return None
    # Grouped counts stay in the key, since a row's trials multiply its weight.
    if outcomes or len(chunk.outcomes) > 1:
        keys += list(chunk.outcomes)
    patterns = ClusterCodes.of(keys, len(chunk))
    if len(chunk) >= _FIRST_ROWS and patterns.size > _LARGEST_SHARE * len(chunk):
        return None
    weights = np.bincount(patterns.codes, chunk.weights, patterns.size).astype(float)
    return replace(_taken(chunk, patterns.some_row), weights=weights)


def _taken(chunk: Chunk, rows: Array) -> Chunk:
    return replace(chunk.take(rows), table=_table(chunk).take(rows))


def _table(chunk: Chunk) -> Table:
    assert chunk.table is not None
    return chunk.table
