"""The rows as the sampler needs them: in memory, in small blocks, with equal rows merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oddsmith.bayes.places import Places
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.matrix import Matrix
from oddsmith.estimation.model import Block, Model
from oddsmith.estimation.problem import Problem
from oddsmith.multilevel.grouping import Labels, group_rows
from oddsmith.multilevel.structure import Structure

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


def whole_rows(problem: Problem) -> tuple[Structure | None, tuple[Labels, ...], Chunk, Sequence[Array]]:
    """Any group structure and its labels, all the rows as one chunk, and each grouping's codes."""
    if problem.formula.right.groups:
        grouped = group_rows(problem)
        return grouped.structure, grouped.labels, grouped.chunk, grouped.codes
    return None, (), Chunk.joined(list(problem.rows().map(lambda chunk: chunk))), ()


def batches(
    model: Model, places: Places, chunk: Chunk, codes: Sequence[Array], size: int = _BLOCK_ROWS
) -> Iterator[Batch]:
    """`codes` are each grouping's. A batch's `block.rows` are places in `chunk`."""
    for start in range(0, len(chunk), size):
        span = np.arange(start, min(start + size, len(chunk)))
        for block in model.blocks(chunk.take(span)):
            rows = span[block.rows]
            effects = _effects(places, chunk.take(rows), [own[rows] for own in codes])
            yield Batch(replace(block, rows=rows), effects)


def _effects(places: Places, chunk: Chunk, codes: Sequence[Array]) -> tuple[Matrix, ...]:
    if places.structure is None:
        return ()
    loaded = places.structure.loaded
    values = np.concatenate([own.term.columns(chunk.values) for own in places.terms])
    index = [
        own.effects.start
        + own.groups * np.arange(own.term.size).reshape(loaded, -1, 1)
        + codes[own.term.grouping]
        for own in places.terms
    ]
    return tuple(
        Matrix(np.ascontiguousarray(values), np.zeros(0, np.uint32), each, places.linear)
        for each in np.concatenate(index, axis=1).astype(np.uint32)
    )


def merged(chunk: Chunk, codes: Sequence[Array]) -> tuple[Chunk, list[Array]]:
    """One weighted row for each distinct observation, so that a large table of categories costs little."""
    if chunk.response.ndim > 1:
        chunk, rows = chunk.cells(0, len(chunk))
        codes = [own[rows] for own in codes]
    keys = np.zeros(len(chunk), np.intp)
    for column in (*chunk.values.numbers, *chunk.values.codes, *codes, chunk.response):
        own, values = pd.factorize(column)
        keys, distinct = pd.factorize(keys * len(values) + own)
        if len(distinct) == len(chunk):
            return chunk, list(codes)
    first = np.unique(keys, return_index=True)[1]
    weights = np.bincount(keys, chunk.weights).astype(float)
    return replace(chunk.take(first), weights=weights), [own[first] for own in codes]
