"""A distribution and a layout: all that is needed to turn coefficients and rows into likelihoods."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout
from oddsmith.design.loops import LINE_DOUBLES
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Values
from oddsmith.families import Categorical, Distribution
from oddsmith.runtime import stop_if_abandoned


@dataclass(frozen=True, eq=False)
class Block:
    """A few thousand rows: those of `values` from `start` on, with outcomes `y` (R, n).

    `rows` says which of the chunk's rows they are.
    """

    values: Values
    start: int
    y: Array
    weights: Array | None
    predictors: LinearPredictors
    rows: slice | Array

    def __len__(self) -> int:
        return self.y.shape[1]

    def weighted(self, array: Array) -> Array:
        return array if self.weights is None else array * self.weights


@dataclass(frozen=True, eq=False)
class Model:
    """Under separation, `direction` is the working coefficients' path to infinity, and this is the limit."""

    distribution: Distribution
    layout: Layout
    direction: Array | None = None

    def spans(self, rows: int) -> Iterator[tuple[int, int]]:
        """The start and stop of each block of this many rows. All but the last are whole lines of the cache."""
        count = -(-rows // int(self.layout.block_multiple * self.layout.block_rows))
        size = LINE_DOUBLES * -(-rows // max(LINE_DOUBLES * count, 1))
        for start in range(0, rows, size or 1):
            stop_if_abandoned()
            yield start, min(start + size, rows)

    def blocks(self, chunk: Chunk) -> Iterable[Block]:
        if chunk.cache is None:
            return self._blocks(chunk)
        if self.layout not in chunk.cache:
            chunk.cache[self.layout] = list(self._blocks(chunk))
        return chunk.cache[self.layout]

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        return (self.block(chunk, start, stop) for start, stop in self.spans(len(chunk)))

    def block(self, chunk: Chunk, start: int, stop: int) -> Block:
        rows = slice(start, stop)
        y = np.ascontiguousarray(chunk.outcomes[:, rows], float)
        weights = None if chunk.weights is None else chunk.weights[rows]
        return Block(chunk.values, start, y, weights, self.predictors(chunk.values, start, y), rows)

    @cached_property
    def picks_sets(self) -> bool:
        """Whether a row's predictors depend on its level."""
        return any(part.picks is not None for part in self.distribution.parts)

    @property
    def sigma_index(self) -> int:
        """Which coefficient of a linear model is the logarithm of sigma."""
        linear_model = self.distribution.linear_model
        assert linear_model is not None
        return next(s.start for s in self.layout.sections if s.part.name == linear_model.sigma.name)

    def predictors(self, values: Values, start: int, y: Array) -> LinearPredictors:
        """The predictors that the rows from `start` on would have if their outcomes were `y`."""
        return self.layout.predictors(values, start, start + y.shape[1], y[0])

    def full_predictors(self, block: Block) -> LinearPredictors:
        """The predictors of every set, whatever the rows' levels."""
        if not self.picks_sets:
            return block.predictors
        return self.layout.predictors(block.values, block.start, block.start + len(block), None)

    def linear(self, predictors: LinearPredictors, coefficients: Array) -> Array:
        """eta, (K, n)."""
        eta = predictors.linear(coefficients)
        if self.direction is not None:
            eta += self.distribution.limit(predictors.product(self.direction))
        return eta

    def expected_information(self, block: Block, coefficients: Array) -> tuple[LinearPredictors, Array]:
        """The full predictors, and each row's expected information in them, (K, K, n), unweighted."""
        predictors = self.full_predictors(block)
        with np.errstate(all="ignore"):
            full = self.linear(predictors, coefficients)
            return predictors, self.distribution.expected_information(block.y, full)

    def score(self, block: Block, coefficients: Array) -> tuple[LinearPredictors, Array]:
        """The full predictors, and each row's gradient in them, (K, n), unweighted."""
        distribution = self.distribution
        with np.errstate(all="ignore"):
            _, gradient, _ = distribution.derivatives(block.y, self.linear(block.predictors, coefficients), 1)
        predictors = self.full_predictors(block)
        if not (self.picks_sets and isinstance(distribution, Categorical)):
            return predictors, gradient
        sets = np.arange(len(predictors.matrices))
        by_level = np.array([distribution.picked(sets, level) for level in range(len(distribution.levels))])
        full = np.zeros((len(sets), len(block)))
        for indices, slopes in zip(by_level[block.y[0].astype(np.intp)].T, gradient, strict=True):
            full[indices, np.arange(len(block))] += slopes
        return predictors, full

    def scenarios(self, block: Block) -> Iterator[tuple[Array, LinearPredictors]]:
        """The outcomes over which the distribution's `information` is summed, each with its predictors."""
        if not self.picks_sets:
            yield block.y, block.predictors
            return
        for level in range(len(self.distribution.outcome.levels)):
            y = np.full((1, len(block)), float(level))
            yield y, self.predictors(block.values, block.start, y)

    def responses(
        self, values: Values, start: int, stop: int, coefficients: Array
    ) -> Iterator[tuple[Array, Array, LinearPredictors]]:
        """For each of the distribution's outputs: its value (n,), its gradient in eta, and eta's predictors."""
        for position, output in enumerate(self.distribution.outputs):
            if self.picks_sets or position == 0:
                predictors = self.predictors(values, start, np.full((1, stop - start), float(output)))
                eta = self.linear(predictors, coefficients)
            yield *self.distribution.response(output, eta), predictors

    def indices(self, wanted: Iterable[bool]) -> Array:
        """The coefficients of the sections for which `wanted` holds."""
        sections = compress(self.layout.sections, wanted)
        return np.array(
            [index for section in sections for index in range(section.start, section.stop)], np.intp
        )
