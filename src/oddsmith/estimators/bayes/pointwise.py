"""Each row's log-likelihood at every draw, a few rows at a time, and leave-one-out cross-validation from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.estimators.bayes.draws import arviz_statistics
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.estimators.bayes.rows import AllRows, distinct_rows, mixed_blocks, row_weights
from oddsmith.progress import tracked
from oddsmith.runtime import in_threads

# How many linear predictors a piece may hold, over all its rows and draws.
_PIECE_VALUES = 500_000
# ArviZ fits a tail to at most a fifth of the draws, and needs five in it.
_SHORTEST_TAIL = 5
_FEWEST_DRAWS = 5 * _SHORTEST_TAIL
# Log-likelihoods that differ by less are the same but for rounding: over all draws, and within the tail.
_CONSTANT = 1e-9
_TIED = 1e-12
# Above this Pareto k, no practical number of draws is enough (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).
_MOST_PARETO_K = 0.7


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The distinct rows of a fit. Each fitted row has its index among them in `keys`, and its `weights`."""

    posterior: Posterior
    chunk: Chunk
    codes: list[Array]
    keys: Array
    weights: Array

    @classmethod
    def of(cls, posterior: Posterior, purpose: str) -> "Pointwise":
        posterior.problem.rows(purpose)
        rows = AllRows.of(posterior.problem)
        first, keys = distinct_rows(rows.chunk, rows.codes)
        unweighted = Chunk(rows.chunk.values, rows.chunk.outcomes).take(first)
        return cls(
            posterior, unweighted, [groups[first] for groups in rows.codes], keys, row_weights(rows.chunk)
        )

    def pieces(self) -> list[Array]:
        """The distinct rows, in runs whose linear predictors at all the draws take little memory."""
        predictors = sum(part.predictors for part in self.posterior.model.distribution.parts)
        per_row = predictors * len(self.posterior.draws.pooled)
        size = max(_PIECE_VALUES // per_row, 1)
        return np.split(np.arange(len(self.chunk)), np.arange(size, len(self.chunk), size))

    def logliks(self, rows: Array) -> Array:
        """With every constant, (rows, draws). A row of grouped counts is one observation."""
        model = self.posterior.model
        points = self.posterior.draws.pooled
        chunk = self.chunk.take(rows)
        logliks = np.zeros((len(rows), len(points)))
        for mixed in mixed_blocks(
            model, self.posterior.indices, chunk, [groups[rows] for groups in self.codes]
        ):
            block = mixed.block
            eta = mixed.stacked(points)
            y = np.tile(block.y, (1, len(points)))
            values = model.distribution.derivatives(y, eta.reshape(len(eta), -1), 1)[0]
            logliks[block.rows] = (values.reshape(len(points), -1) + model.distribution.constant(block.y)).T
        return logliks


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """For each fitted row: its log predictive density when left out, what leaving it out cost, and Pareto's k.

    A row stands for `weights` observations, of which one is left out. A k above `limit` is unreliable.
    """

    elpd: Array
    parameters: Array
    pareto_k: Array
    weights: Array
    limit: float

    def total(self, values: Array) -> tuple[float, float]:
        """The sum of a value over the n observations, and its standard error, sqrt(n Var(value))."""
        count = self.weights.sum()
        total = float(self.weights @ values)
        if count <= 1:
            return total, math.nan
        squares = self.weights @ (values - total / count) ** 2
        return total, math.sqrt(squares * count / (count - 1))

    @property
    def unreliable(self) -> int:
        return int((self.pareto_k > self.limit).sum())


def leave_one_out(posterior: Posterior) -> LeaveOneOut:
    """By Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017).

    elpd_i = log Σ_s w_is p(y_i | θ_s), where the weights are 1 / p(y_i | θ_s), smoothed and normalised.
    """
    pointwise = Pointwise.of(posterior, "Cross-validation")
    draws = len(posterior.draws.pooled)

    def of_rows(rows: Array) -> Array:
        logliks = pointwise.logliks(rows)
        with np.errstate(all="ignore"):
            log_weights, pareto_k = _smoothed_log_weights(logliks)
            elpd = logsumexp(log_weights + logliks, axis=1)
        within_sample = logsumexp(logliks, axis=1) - math.log(draws)
        return np.array([elpd, within_sample - elpd, pareto_k])

    pieces = pointwise.pieces()
    results: Iterator[Array] = tracked(in_threads(of_rows, pieces), len(pieces), "Cross-validating")
    elpd, parameters, pareto_k = np.concatenate(list(results), axis=1)[:, pointwise.keys]
    limit = min(1 - 1 / math.log10(draws), _MOST_PARETO_K)
    return LeaveOneOut(elpd, parameters, pareto_k, pointwise.weights, limit)


def _smoothed_log_weights(logliks: Array) -> tuple[Array, Array]:
    """The logarithms of the draws' weights without each row, (rows, draws), and each row's Pareto k.

    A tail that is too short, or made of repeated draws, cannot be fitted. It stays as it is, with an infinite k.
    """
    log_weights = log_softmax(-logliks, axis=1)
    # Where the draws agree on a row's likelihood there is no tail to smooth, and no need to.
    varies = np.ptp(logliks, axis=1) > _CONSTANT
    pareto_k = np.where(varies, np.inf, 0.0)
    heaviest = np.partition(logliks, _SHORTEST_TAIL - 1, axis=1)[:, :_SHORTEST_TAIL]
    rows = np.flatnonzero(varies & (np.ptp(heaviest, axis=1) > _TIED))
    if len(rows) and logliks.shape[1] >= _FEWEST_DRAWS:
        smoothed, shapes = arviz_statistics().psislw(logliks[rows])
        succeeded = ~np.isnan(smoothed).any(axis=1) & ~np.isnan(shapes)
        log_weights[rows[succeeded]] = smoothed[succeeded]
        pareto_k[rows[succeeded]] = shapes[succeeded]
    return log_weights, pareto_k
