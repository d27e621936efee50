"""The rows as the sampler needs them: in memory, in small blocks, with equal rows merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.design.matrix import Matrix
from oddsmith.estimators.bayes.indices import Places
from oddsmith.estimators.multilevel.grouping import Labels, group_rows
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Block, Model
from oddsmith.model.problem import Problem

# A block's predictors and derivatives then stay in a core's nearest caches.
_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Batch:
    """A block, and the `effects` of each predictor that has any: a matrix whose columns are places in a point."""

    block: Block
    effects: tuple[Matrix, ...]

    @property
    def weights(self) -> Array:
        return np.ones(len(self.block)) if self.block.weights is None else self.block.weights

    def linear(self, point: Array) -> Array:
        eta = self.block.predictors.linear(point)
        for predictor, matrix in enumerate(self.effects):
            matrix.add_product(point, eta[predictor])
        return eta

    def stacked(self, points: Array) -> Array:
        """The predictors at each of the points, (K, points, n)."""
        eta = self.block.predictors.stacked(points)
        for predictor, matrix in enumerate(self.effects):
            matrix.add_products(points, eta[predictor])
        return eta


def whole_rows(problem: Problem) -> tuple[Structure | None, tuple[Labels, ...], Chunk, Sequence[Array]]:
    """Any group structure and its labels, all the rows as one chunk, and each grouping's codes."""
    if problem.formula.right.groups:
        grouped = group_rows(problem)
        return grouped.structure, grouped.labels, grouped.chunk, grouped.codes
    return None, (), Chunk.joined(list(problem.rows().map(lambda chunk: chunk))), ()


def batches(
    model: Model, indices: Places, chunk: Chunk, codes: Sequence[Array], size: int = _BLOCK_ROWS
) -> Iterator[Batch]:
    """`codes` are each grouping's. A batch's `block.rows` are places in `chunk`."""
    for start in range(0, len(chunk), size):
        span = np.arange(start, min(start + size, len(chunk)))
        for block in model.blocks(chunk.take(span)):
            rows = span[block.rows]
            effects = _effects(indices, chunk.take(rows), [own[rows] for own in codes])
            yield Batch(replace(block, rows=rows), effects)


def _effects(indices: Places, chunk: Chunk, codes: Sequence[Array]) -> tuple[Matrix, ...]:
    if indices.structure is None:
        return ()
    loaded = indices.structure.loaded
    values = np.concatenate([own.term.columns(chunk.values) for own in indices.terms])
    index = [
        own.effects.start
        + own.groups * np.arange(own.term.size).reshape(loaded, -1, 1)
        + codes[own.term.grouping]
        for own in indices.terms
    ]
    return tuple(
        Matrix(np.ascontiguousarray(values), np.zeros(0, np.uint32), each, indices.linear)
        for each in np.concatenate(index, axis=1).astype(np.uint32)
    )


def distinct(chunk: Chunk, codes: Sequence[Array]) -> tuple[Array, Array]:
    """The first of each set of equal rows, and each row's place among those."""
    keys = np.zeros(len(chunk), np.intp)
    for column in (*chunk.values.numbers, *chunk.values.codes, *codes, *np.atleast_2d(chunk.outcomes)):
        own, values = pd.factorize(column)
        keys, found = pd.factorize(keys * len(values) + own)
        if len(found) == len(chunk):
            return keys, keys
    return np.unique(keys, return_index=True)[1], keys


def merged(chunk: Chunk, codes: Sequence[Array]) -> tuple[Chunk, list[Array]]:
    """One weighted row for each distinct observation, so that a large table of categories costs little."""
    if chunk.outcomes.ndim > 1:
        chunk, rows = chunk.cells(0, len(chunk))
        codes = [own[rows] for own in codes]
    first, keys = distinct(chunk, codes)
    if len(first) == len(chunk):
        return chunk, list(codes)
    weights = np.bincount(keys, chunk.weights).astype(float)
    return replace(chunk.take(first), weights=weights), [own[first] for own in codes]


def walls_of(section: Section | None, chunk: Chunk) -> Array:
    """If the cuts of this section vary from row to row, the distinct rows of their columns, (width, rows)."""
    if section is None or section.width == 1:
        return np.zeros((0, 0))
    rows = np.unique(section.matrix(chunk.values, 0, len(chunk)).dense(), axis=0)
    # With one column beside the constant, the rows between its extremes say nothing more.
    return np.ascontiguousarray((rows[[0, -1]] if section.width == 2 else rows).T)


def ordered_cuts(layout: Layout) -> Section | None:
    """The section whose predictors must fall from set to set."""
    return next((section for section in layout.sections if section.part.picks is not None), None)
