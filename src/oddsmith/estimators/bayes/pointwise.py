"""Each row's log-likelihood at every draw, a few rows at a time, and leave-one-out cross-validation from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, log_softmax, logsumexp

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.estimators.bayes.draws import statistics
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.estimators.bayes.rows import batches, distinct, whole_rows
from oddsmith.progress import tracked
from oddsmith.runtime import in_threads

# How many predictors a piece may hold, over all rows and draws.
_PIECE_VALUES = 500_000
# The fewest draws to which ArviZ fits a tail, which is at most a fifth of all.
_SHORTEST_TAIL = 5


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The distinct rows of a fit, of which `keys` gives each fitted row's. `weights` are the fitted rows'."""

    posterior: Posterior
    chunk: Chunk
    codes: list[Array]
    keys: Array
    weights: Array

    @classmethod
    def of(cls, posterior: Posterior, purpose: str) -> "Pointwise":
        posterior.problem.rows(purpose)
        _, _, chunk, codes = whole_rows(posterior.problem)
        first, keys = distinct(chunk, codes)
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        unweighted = Chunk(chunk.values, chunk.outcomes).take(first)
        return cls(posterior, unweighted, [own[first] for own in codes], keys, weights)

    def spans(self) -> list[Array]:
        parts = self.posterior.problem.model.distribution.parts
        width = sum(part.predictors for part in parts) * len(np.atleast_2d(self.chunk.outcomes))
        size = max(_PIECE_VALUES // (width * len(self.posterior.draws.pooled)), 1)
        return np.split(np.arange(len(self.chunk)), np.arange(size, len(self.chunk), size))

    def logliks(self, rows: Array) -> Array:
        """With every constant, (rows, draws). A row of grouped counts is one observation."""
        model, points = self.posterior.problem.model, self.posterior.draws.pooled
        chunk, out = self.chunk.take(rows), np.zeros((len(rows), len(points)))
        for batch in batches(model, self.posterior.indices, chunk, [own[rows] for own in self.codes]):
            eta, block = batch.stacked(points), batch.block
            values = model.distribution.derivatives(
                np.tile(block.y, len(points)), eta.reshape(len(eta), -1), 1
            )[0]
            for row, own in zip(block.rows, block.weighted(values.reshape(len(points), -1)).T, strict=True):  # type: ignore[arg-type]
                out[row] += own
        if chunk.outcomes.ndim > 1:
            out += (gammaln(chunk.response.sum(axis=0) + 1) - gammaln(chunk.response + 1).sum(axis=0))[
                :, None
            ]
        return out


@dataclass(frozen=True, eq=False)
class LeftOut:
    """For each fitted row: its log predictive density when left out, what leaving it out cost, and Pareto's k.

    A row stands for `weights` observations, of which one is left out. A k above `limit` is unreliable.
    """

    elpd: Array
    parameters: Array
    pareto_k: Array
    weights: Array
    limit: float

    def total(self, values: Array) -> tuple[float, float]:
        """The sum of a value over the observations, and its standard error."""
        total, count = float(self.weights @ values), self.weights.sum()
        squares = self.weights @ (values - total / count) ** 2
        return total, math.sqrt(squares * count / (count - 1)) if count > 1 else math.nan

    @property
    def unreliable(self) -> int:
        return int((self.pareto_k > self.limit).sum())


def _importance(logliks: Array) -> tuple[Array, Array]:
    """The logarithms of the draws' weights without each row, (rows, draws), and each row's Pareto k.

    A tail that is too short, or made of repeated draws, cannot be fitted. It stays as it is, with an infinite k.
    """
    weights = log_softmax(-logliks, axis=1)
    # Where the draws agree on a row's likelihood there is no tail to smooth, and no need to.
    shapes = np.where(np.ptp(logliks, axis=1) > 1e-9, np.inf, 0.0)
    heaviest = np.partition(logliks, _SHORTEST_TAIL - 1, axis=1)[:, :_SHORTEST_TAIL]
    rows = np.flatnonzero((shapes > 0) & (np.ptp(heaviest, axis=1) > 1e-12))
    if len(rows) and logliks.shape[1] >= 5 * _SHORTEST_TAIL:
        smoothed, found = statistics().psislw(logliks[rows])
        fitted = ~np.isnan(smoothed).any(axis=1) & ~np.isnan(found)
        weights[rows[fitted]], shapes[rows[fitted]] = smoothed[fitted], found[fitted]
    return weights, shapes


def leave_one_out(posterior: Posterior) -> LeftOut:
    """By Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""
    pointwise, count = Pointwise.of(posterior, "Cross-validation"), len(posterior.draws.pooled)

    def of_rows(rows: Array) -> Array:
        logliks = pointwise.logliks(rows)
        with np.errstate(all="ignore"):
            weights, shapes = _importance(logliks)
            elpd = logsumexp(weights + logliks, axis=1)
        return np.array([elpd, logsumexp(logliks, axis=1) - math.log(count) - elpd, shapes])

    spans = pointwise.spans()
    pieces: Iterator[Array] = tracked(in_threads(of_rows, spans), len(spans), "Cross-validating")
    elpd, parameters, shapes = np.concatenate(list(pieces), axis=1)[:, pointwise.keys]
    return LeftOut(elpd, parameters, shapes, pointwise.weights, min(1 - 1 / math.log10(count), 0.7))
