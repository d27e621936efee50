"""Sets, or clusters of them, as the independent units of a sandwich."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array, Column, Table
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.clusters import Clusters, by_cluster
from oddsmith.design.sets import SetChunk, rebuilt, table_of
from oddsmith.estimators.conditional.blocks import SetBlock, set_blocks
from oddsmith.estimators.units import IndependentUnits, UnitBlock, WholeUnits
from oddsmith.model.blocks import Model
from oddsmith.runtime import compiled

# The column that marks the first row of each set while the rows are sorted by cluster.
_STARTS_SET = "(starts a set)"
# What is left of a column's information, as a share, once the earlier ones have explained all but rounding.
_EXPLAINED = 1e-12


@dataclass(frozen=True, eq=False)
class SetUnits:
    """Gives the units for each way of clustering. Under separation, `model` is the limit."""

    model: Model
    sets: Executor
    parameters: Array
    has_sampling_weights: bool

    def __call__(self, columns: tuple[str, ...]) -> IndependentUnits:
        parts = self.sets.chunks
        if columns:
            marked = self.sets.through(_with_marked_starts)
            clusters = by_cluster(marked, partial(_cluster_keys, columns), [_STARTS_SET])
            parts = rebuilt(clusters, _clustered_sets)
        blocks_of = partial(_unit_blocks, self.model, self.parameters, self.has_sampling_weights)
        (count,) = parts.sum(_unit_count)
        return WholeUnits(parts, blocks_of, count, len(self.parameters))


def _with_marked_starts(chunk: Chunk) -> Chunk:
    assert isinstance(chunk, SetChunk)
    marks = np.zeros(len(chunk), np.int8)
    marks[chunk.starts[:-1]] = 1
    table = Table({**table_of(chunk).columns, _STARTS_SET: marks}, range(len(chunk)))
    return Chunk(chunk.values, chunk.outcomes, chunk.weights, table)


def _cluster_keys(columns: tuple[str, ...], chunk: Chunk) -> list[Column]:
    return [table_of(chunk).columns[name] for name in columns]


def _clustered_sets(clusters: Clusters) -> Chunk:
    """The rows of a cluster keep their order, so those of each set are still adjacent."""
    chunk = clusters.chunk
    firsts = np.flatnonzero(np.asarray(table_of(chunk).columns[_STARTS_SET]))
    return SetChunk(
        chunk.values,
        chunk.outcomes,
        chunk.weights,
        starts=np.append(firsts, len(chunk)),
        clusters=np.searchsorted(clusters.starts, firsts, side="right") - 1,
    )


def _unit_count(chunk: Chunk) -> list[int]:
    assert isinstance(chunk, SetChunk)
    return [len(chunk.starts) - 1 if chunk.clusters is None else int(chunk.clusters[-1]) + 1]


def _unit_blocks(
    model: Model, parameters: Array, has_sampling_weights: bool, chunk: Chunk
) -> Iterator[UnitBlock]:
    """A set that occurs several times is so many units, unless all its copies lie in one cluster."""
    assert isinstance(chunk, SetChunk)
    for block in set_blocks(model, chunk):
        repeats = None
        if chunk.clusters is None and not has_sampling_weights:
            repeats = block.weights
            block = replace(block, weights=None)
        rows, is_score = _equivalent_rows(block, parameters)
        first_sets = np.flatnonzero(np.diff(block.units, prepend=-1))
        yield UnitBlock.of_design(
            rows.T,
            gradients=block.weighted(is_score),
            information=block.weighted(1 - is_score),
            starts=np.append(block.starts[first_sets], len(rows)),
            repeats=repeats,
        )


def _equivalent_rows(block: SetBlock, parameters: Array) -> tuple[Array, Array]:
    """For each set of n rows, n - 1 whose squares add up to its information, and last its score.

    The second result is 1 for the scores, and 0 for the other rows.
    """
    moments = block.moments(block.linear(parameters), block.design)
    rows = np.zeros(block.design.shape)
    _information_roots(block.design, moments.covariances, block.starts, rows)
    last_rows = block.starts[1:] - 1
    residuals = block.y - moments.probabilities
    rows[last_rows] = np.add.reduceat(residuals[:, None] * block.design, block.starts[:-1])
    is_score = np.zeros(len(rows))
    is_score[last_rows] = 1
    return rows, is_score


@compiled
def _information_roots(design: Array, covariances: Array, starts: Array, roots: Array) -> None:
    """Cholesky's factor, with pivoting, of each set's information X' Cov[y, T], whose rank is below n."""
    width = design.shape[1]
    for g in range(len(starts) - 1):
        first, stop = starts[g], starts[g + 1]
        unexplained = np.zeros(width)
        for i in range(first, stop):
            for p in range(width):
                unexplained[p] += design[i, p] * covariances[i, p]
        floor = _EXPLAINED * unexplained.sum()
        for row in range(first, min(stop - 1, first + width)):
            pivot = unexplained.argmax()
            if not unexplained[pivot] > max(floor, 0.0):
                break
            scale = 1 / np.sqrt(unexplained[pivot])
            for i in range(first, stop):
                for p in range(width):
                    roots[row, p] += design[i, pivot] * covariances[i, p]
            for earlier in range(first, row):
                for p in range(width):
                    roots[row, p] -= roots[earlier, pivot] * roots[earlier, p]
            for p in range(width):
                roots[row, p] *= scale
                unexplained[p] -= roots[row, p] ** 2
