"""A distribution and a layout: all that is needed to turn coefficients and rows into likelihoods."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Values
from oddsmith.families import Distribution
from oddsmith.runtime import stop_if_abandoned


@dataclass(frozen=True, eq=False)
class Block:
    """A few thousand observations: those of `values` from `start` on, with outcomes `y`.

    `rows` says which of the chunk's rows they are. A row of grouped counts gives one observation
    for each level that it has.
    """

    values: Values
    start: int
    y: Array
    weights: Array | None
    predictors: LinearPredictors
    rows: slice | Array

    def __len__(self) -> int:
        return len(self.y)

    def weighted(self, array: Array) -> Array:
        return array if self.weights is None else array * self.weights


@dataclass(frozen=True, eq=False)
class Model:
    """Under separation, `direction` is the working coefficients' path to infinity, and this is the limit."""

    distribution: Distribution
    layout: Layout
    direction: Array | None = None

    def spans(self, rows: int) -> Iterator[tuple[int, int]]:
        """The start and stop of each block of this many rows."""
        count = -(-rows // int(self.layout.stretch * self.layout.block_rows))
        for k in range(count):
            stop_if_abandoned()
            yield rows * k // count, rows * (k + 1) // count

    def blocks(self, chunk: Chunk) -> Iterable[Block]:
        if chunk.cache is None:
            return self._blocks(chunk)
        if self.layout not in chunk.cache:
            chunk.cache[self.layout] = list(self._blocks(chunk))
        return chunk.cache[self.layout]

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        for start, stop in self.spans(len(chunk)):
            source, rows = (
                (chunk, slice(start, stop)) if chunk.outcomes.ndim == 1 else chunk.cells(start, stop)
            )
            own = rows if source is chunk else slice(0, len(source))
            assert isinstance(own, slice)
            y = source.outcomes[own].astype(float, copy=False)
            weights = None if source.weights is None else source.weights[own]
            yield Block(
                source.values, own.start, y, weights, self.predictors(source.values, own.start, y), rows
            )

    def predictors(self, values: Values, start: int, y: Array) -> LinearPredictors:
        """The predictors that the rows from `start` on would have if their outcomes were `y`."""
        return self.layout.predictors(values, start, start + len(y), y)

    def linear(self, predictors: LinearPredictors, coefficients: Array) -> Array:
        """eta, (K, n)."""
        eta = predictors.linear(coefficients)
        if self.direction is not None:
            eta += self.distribution.limit(predictors.product(self.direction))
        return eta

    def scenarios(self, block: Block) -> Iterator[tuple[Array, LinearPredictors]]:
        """The outcomes over which the expected information is summed, each with its predictors."""
        picked = any(section.part.picks is not None for section in self.layout.sections)
        for y in self.distribution.scenarios(block.y):
            yield y, self.predictors(block.values, block.start, y) if picked else block.predictors

    def responses(
        self, values: Values, start: int, stop: int, coefficients: Array
    ) -> Iterator[tuple[Array, Array, LinearPredictors]]:
        """For each of the distribution's outputs: its value (n,), its gradient in eta, and eta's predictors."""
        picked = any(section.part.picks is not None for section in self.layout.sections)
        for place, output in enumerate(self.distribution.outputs):
            if picked or not place:
                predictors = self.predictors(values, start, np.full(stop - start, float(output)))
                eta = self.linear(predictors, coefficients)
            yield *self.distribution.response(output, eta), predictors

    def indices(self, wanted: Iterable[bool]) -> Array:
        """The coefficients of the sections for which `wanted` holds."""
        spans = (
            range(s.start, s.stop) for s, chosen in zip(self.layout.sections, wanted, strict=True) if chosen
        )
        return np.array([place for span in spans for place in span], np.intp)
