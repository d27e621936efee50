"""The log-likelihood of independent rows, and its other sums over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.loops import symmetrised
from oddsmith.model.blocks import Block, Model
from oddsmith.optimize.optimum import Evaluation


@dataclass(frozen=True, eq=False)
class Likelihood:
    model: Model
    executor: Executor

    def __call__(self, coefficients: Array, order: int) -> Evaluation:
        """The log-likelihood without `constant`, its gradient and, for order 2, the observed information."""
        model = self.model
        size = model.layout.size

        def of_chunk(chunk: Chunk) -> tuple[float, Array, Array]:
            score, half = np.zeros(size), np.zeros((size, size) if order > 1 else 0)

            def add(block: Block) -> float:
                eta = model.linear(block.predictors, coefficients)
                value, gradient, curvature = model.distribution.derivatives(block.y, eta, order)
                block.predictors.add_transposed(block.weighted(gradient), score)
                if order > 1:
                    block.predictors.add_half_gram(block.weighted(curvature), half)
                return block.weighted(value).sum()

            # Unlike a loop, this frees each block before the next is made, which reuses its memory.
            with np.errstate(all="ignore"):
                return sum(map(add, model.blocks(chunk))), score, half

        with np.errstate(all="ignore"):
            total, score, half = self.executor.sum(of_chunk)
        return Evaluation(float(total), score, symmetrised(half) if order > 1 else None)

    def gram(self, weights: Callable[[Block], Array]) -> Array:
        """The sum of J' W J, for each block's weights (K, K, n)."""
        model = self.model

        def of_chunk(chunk: Chunk) -> list[Array]:
            half = np.zeros((model.layout.size, model.layout.size))
            for block in model.blocks(chunk):
                block.predictors.add_half_gram(np.ascontiguousarray(weights(block)), half)
            return [half]

        (half,) = self.executor.sum(of_chunk)
        return symmetrised(half)

    def expected_information(self, coefficients: Array) -> tuple[float, Array]:
        """The log-likelihood without `constant`, and the expected information."""
        model = self.model

        def of_chunk(chunk: Chunk) -> tuple[float, Array]:
            total, half = 0.0, np.zeros((model.layout.size, model.layout.size))
            with np.errstate(all="ignore"):
                for block in model.blocks(chunk):
                    eta = model.linear(block.predictors, coefficients)
                    total += block.weighted(model.distribution.derivatives(block.y, eta, 1)[0]).sum()
                    for y, predictors in model.scenarios(block):
                        own = (
                            eta if predictors is block.predictors else model.linear(predictors, coefficients)
                        )
                        predictors.add_half_gram(block.weighted(model.distribution.information(y, own)), half)
            return total, half

        total, half = self.executor.sum(of_chunk)
        return float(total), symmetrised(half)

    def deviance(self, coefficients: Array) -> float:
        model = self.model

        def of_chunk(chunk: Chunk) -> list[float]:
            total = 0.0
            for block in model.blocks(chunk):
                eta = model.linear(block.predictors, coefficients)
                total += block.weighted(model.distribution.deviance(block.y, eta)).sum()
            return [total]

        return max(float(self.executor.sum(of_chunk)[0]) + 2 * self._grouped_terms[1], 0.0)

    @property
    def constant(self) -> float:
        """The logarithms of the binomial or multinomial coefficients of grouped counts."""
        return self._grouped_terms[0]

    @cached_property
    def _grouped_terms(self) -> tuple[float, float]:
        """`constant`, and the rest of the log-likelihood of a model that reproduces each row's shares."""
        distribution = self.model.distribution
        if not distribution.outcome.grouped:
            return 0.0, 0.0
        from scipy.special import gammaln, xlogy

        def of_chunk(chunk: Chunk) -> list[float]:
            counts, trials = chunk.response, chunk.response.sum(axis=0)
            if not distribution.joint:
                counts, trials = np.stack([counts, trials - counts]), np.broadcast_to(trials, counts.shape)
            terms = (
                gammaln(trials + 1) - gammaln(counts + 1).sum(axis=0),
                xlogy(counts, counts / trials).sum(axis=0),
            )
            return [(term * (1 if chunk.weights is None else chunk.weights)).sum() for term in terms]

        constant, saturated = self.executor.sum(of_chunk)
        return float(constant), float(saturated)

    @property
    def tolerance(self) -> float:
        """The Newton decrement at which estimates are exact to about eight digits."""
        rows = self.executor.rows
        return (1e-15 + 1e-17 * rows) * min(self.executor.weight / rows, 1.0)
