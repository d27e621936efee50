"""The rows of a fit in partitions that never cut a cluster, for methods that work on a cluster at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Column, Factor, Table
from oddsmith.data.partitions import Partitions, joined
from oddsmith.data.shuffle import buckets_of, shuffled
from oddsmith.design.chunks import Chunk, Executor, InThreads, chunk_slices

# One or more columns for a chunk's rows, with no missing value. Rows that agree in all of them are one cluster.
KeysOf: TypeAlias = Callable[[Chunk], Sequence[Column]]

# A factor with more levels travels with only those that its rows use. Partitions share no more than these.
_MOST_CARRIED_LEVELS = 1 << 15


@dataclass(frozen=True, eq=False)
class Clusters:
    """Some whole clusters. The rows of each are adjacent, and in the order in which the data have them.

    Attributes:
        chunk: The rows. Its table has the columns that were asked for, and its row labels are the `positions`.
        starts: (G + 1,) Cluster g has the rows from starts[g] up to starts[g + 1].
        keys: Each key column's value for each of the G clusters.
        positions: (n,) Each row's index among all the usable rows of the fit.
    """

    chunk: Chunk
    starts: Array
    keys: tuple[Column, ...]
    positions: Array

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)


def by_cluster(executor: Executor, keys_of: KeysOf, columns: Sequence[str] = ()) -> Partitions[Clusters]:
    """A copy of the rows, kept where they were, with the named raw `columns`. Make it once for all passes.

    Rows on disk or on Dask are shuffled, and each cluster must then fit in one process.
    """
    chunks = executor.chunks
    first_positions = [0, *accumulate(chunks.map(len))][:-1]
    if chunks.in_memory:
        parts, _ = chunks.kept(partial(_keyed, keys_of, columns, 1), first_positions)
        return InThreads(list(_in_memory(_KeyedRows.joined(list(parts.map(lambda part: part))))))
    parts, _ = chunks.kept(partial(_keyed, keys_of, columns, len(chunks)), first_positions)
    parts = shuffled(parts, [range(len(parts))] * len(parts))
    clusters, counts = parts.replaced(_one_partition)
    return clusters.only([count > 0 for count in counts])


@dataclass(frozen=True, eq=False)
class _KeyedRows:
    """A chunk on its way to its clusters' partitions. `columns` are the raw ones of the given `names`."""

    chunk: Chunk
    buckets: Array
    positions: Array
    keys: Sequence[Column]
    names: Sequence[str]
    columns: Sequence[Column]

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            chunk=self.chunk.take(rows),
            buckets=self.buckets[rows],
            positions=self.positions[rows],
            keys=[_lightened(key[rows]) for key in self.keys],
            columns=[_lightened(column[rows]) for column in self.columns],
        )

    def cut(self, wanted: range) -> Self:
        return self.take(np.flatnonzero((wanted.start <= self.buckets) & (self.buckets < wanted.stop)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Chunk.joined([part.chunk for part in parts]),
            np.concatenate([part.buckets for part in parts]),
            np.concatenate([part.positions for part in parts]),
            list(map(joined, zip(*(part.keys for part in parts), strict=True))),
            parts[0].names,
            list(map(joined, zip(*(part.columns for part in parts), strict=True))),
        )

    def sorted_order(self) -> tuple[Array, Array]:
        """The rows sorted by their keys, and where in that order each cluster starts, with the end last."""
        keys = [key.codes if isinstance(key, Factor) else key for key in self.keys]
        order = np.lexsort(keys[::-1])
        is_start = np.zeros(len(order), bool)
        is_start[:1] = True
        for key in keys:
            is_start[1:] |= key[order[1:]] != key[order[:-1]]
        return order, np.append(np.flatnonzero(is_start), len(order))

    def clusters(self, order: Array, starts: Array) -> Clusters:
        """The clusters that lie between consecutive `starts` of the sorted `order`."""
        rows = order[starts[0] : starts[-1]]
        positions = self.positions[rows]
        columns = {name: column[rows] for name, column in zip(self.names, self.columns, strict=True)}
        chunk = replace(self.chunk.take(rows), table=Table(columns, positions))
        first_rows = order[starts[:-1]]
        return Clusters(chunk, starts - starts[0], tuple(key[first_rows] for key in self.keys), positions)


def _keyed(
    keys_of: KeysOf, names: Sequence[str], bucket_count: int, chunk: Chunk, first_position: int
) -> tuple[_KeyedRows, None]:
    keys = keys_of(chunk)
    buckets = np.zeros(len(chunk), np.int32)
    for key in keys if bucket_count > 1 else ():
        # With a plain sum, the clusters (a, b) and (b, a) would always share a bucket.
        buckets = (31 * buckets + _key_buckets(key, bucket_count)) % bucket_count
    columns = [chunk.table.columns[name] for name in names] if chunk.table is not None else []
    positions = first_position + np.arange(len(chunk))
    return _KeyedRows(replace(chunk, table=None, cache=None), buckets, positions, keys, names, columns), None


def _key_buckets(key: Column, count: int) -> Array:
    """Numbers are hashed as floats, since 7 in one partition may be 7.0 in another. Adding 0 makes -0 into 0."""
    if not isinstance(key, Factor):
        return (pd.util.hash_array(key.astype(float) + 0.0) % count).astype(np.int32)
    if any(isinstance(level, str) for level in key.levels):
        return buckets_of(key.levels, count)[key.codes]
    return _key_buckets(np.array(key.levels, float), count)[key.codes]


def _lightened(column: Column) -> Column:
    if isinstance(column, Factor) and len(column.levels) > _MOST_CARRIED_LEVELS:
        return column.without_unused()
    return column


def _one_partition(rows: _KeyedRows, _: None) -> tuple[Clusters, int]:
    clusters = rows.clusters(*rows.sorted_order())
    return clusters, len(clusters)


def _in_memory(rows: _KeyedRows) -> Iterator[Clusters]:
    """The rows divided among threads as a fit's chunks are, with each edge moved to the start of a cluster."""
    order, starts = rows.sorted_order()
    values = rows.chunk.values
    slices = chunk_slices(len(order), len(values.numbers) + len(values.codes))
    edges = np.unique(np.searchsorted(starts, [*(span.start for span in slices), len(order)]))
    for first, last in pairwise(edges):
        yield rows.clusters(order, starts[first : last + 1])
