"""The rows as the sampler needs them: in memory, in small blocks, with equal rows merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.design.matrix import Matrix
from oddsmith.estimators.bayes.indices import ParameterIndices
from oddsmith.estimators.multilevel.grouping import group_rows
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Block, Model
from oddsmith.model.problem import Problem

# A block's predictors and derivatives then stay in a core's nearest caches.
_BLOCK_ROWS = 2048
# A processor has about this many additions under way at a time.
_STREAMS = 8


@dataclass(frozen=True, eq=False)
class AllRows:
    """Every row in one `chunk`. With group terms, each grouping has its `labels` and the rows' `codes` in them."""

    chunk: Chunk
    structure: Structure | None = None
    labels: tuple[Labels, ...] = ()
    codes: Sequence[Array] = ()

    @classmethod
    def of(cls, problem: Problem) -> "AllRows":
        if not problem.formula.right.groups:
            return cls(Chunk.joined(list(problem.rows().map(lambda chunk: chunk))))
        grouped = group_rows(problem)
        return cls(grouped.chunk, grouped.structure, grouped.labels, grouped.codes)


@dataclass(frozen=True, eq=False)
class MixedBlock:
    """A block's X, with the Z of each predictor that has group `effects`, whose columns are a point's."""

    block: Block
    effects: tuple[Matrix, ...]

    @property
    def weights(self) -> Array:
        return np.ones(len(self.block)) if self.block.weights is None else self.block.weights

    def linear(self, point: Array) -> Array:
        """The linear predictors Xβ + Zb, (K, n)."""
        eta = self.block.predictors.linear(point)
        for predictor, matrix in enumerate(self.effects):
            matrix.add_product(point, eta[predictor])
        return eta

    def stacked(self, points: Array) -> Array:
        """The linear predictors at each of the points, (K, points, n)."""
        eta = self.block.predictors.stacked(points)
        for predictor, matrix in enumerate(self.effects):
            matrix.add_products(points, eta[predictor])
        return eta


def mixed_blocks(
    model: Model, indices: ParameterIndices, chunk: Chunk, codes: Sequence[Array]
) -> Iterator[MixedBlock]:
    """`codes` are each grouping's. A block's `rows` are indices in `chunk`."""
    for start in range(0, len(chunk), _BLOCK_ROWS):
        span = np.arange(start, min(start + _BLOCK_ROWS, len(chunk)))
        for block in model.blocks(chunk.take(span)):
            rows = span[block.rows]
            effects = _effect_matrices(indices, chunk.take(rows), [groups[rows] for groups in codes])
            yield MixedBlock(replace(block, rows=rows), effects)


def interleaved(rows: int) -> Array:
    """An order that takes rows in turn from several stretches of each block.

    Data are often sorted by group, and each addition to a group's gradient would wait for the one before.
    """
    blocks, within = np.divmod(np.arange(rows), _BLOCK_ROWS)
    return np.lexsort((within % max(min(rows, _BLOCK_ROWS) // _STREAMS, 1), blocks))


def _effect_matrices(indices: ParameterIndices, chunk: Chunk, codes: Sequence[Array]) -> tuple[Matrix, ...]:
    if indices.structure is None:
        return ()
    values = np.concatenate([term.term.columns(chunk.values) for term in indices.terms])
    by_term = []
    for term in indices.terms:
        of_first_group = term.effects.start + term.groups * np.arange(term.term.size)
        by_term.append(of_first_group.reshape(indices.structure.loaded, -1, 1) + codes[term.term.grouping])
    return tuple(
        Matrix(np.ascontiguousarray(values), np.zeros(0, np.uint32), subscripts, indices.linear)
        for subscripts in np.concatenate(by_term, axis=1).astype(np.uint32)
    )


def distinct_rows(chunk: Chunk, codes: Sequence[Array]) -> tuple[Array, Array]:
    """The first of each set of equal rows, and each row's index among those."""
    keys = np.zeros(len(chunk), np.intp)
    for column in (*chunk.values.numbers, *chunk.values.codes, *codes, *chunk.outcomes):
        column_codes, values = pd.factorize(column)
        keys, combinations = pd.factorize(keys * len(values) + column_codes)
        if len(combinations) == len(chunk):
            return keys, keys
    return np.unique(keys, return_index=True)[1], keys


def merge_equal_rows(chunk: Chunk, codes: Sequence[Array]) -> tuple[Chunk, list[Array]]:
    """One weighted row for each distinct observation, so that a large table of categories costs little."""
    first, keys = distinct_rows(chunk, codes)
    if len(first) == len(chunk):
        return chunk, list(codes)
    weights = np.bincount(keys, chunk.weights).astype(float)
    return replace(chunk.take(first), weights=weights), [groups[first] for groups in codes]


def row_weights(chunk: Chunk) -> Array:
    """How many times each row occurs, whatever its trials."""
    return np.ones(len(chunk)) if chunk.weights is None else chunk.weights


def ordered_thresholds(layout: Layout) -> Section | None:
    """The thresholds of a cumulative model, whose linear predictors must fall from one to the next."""
    return next((section for section in layout.sections if section.part.ordered), None)


def nonparallel_rows(thresholds: Section | None, chunk: Chunk) -> Array:
    """If the thresholds vary from row to row, the distinct rows of their columns, (columns, rows)."""
    if thresholds is None or thresholds.width == 1:
        return np.zeros((0, 0))
    rows = np.unique(thresholds.matrix(chunk.values, 0, len(chunk)).dense(), axis=0)
    if thresholds.width == 2:
        # With one column beside the constant, the rows between its extremes say nothing more.
        rows = rows[[0, -1]]
    return np.ascontiguousarray(rows.T)
