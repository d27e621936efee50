"""What the families of levels share.

For single rows, y (1, n) holds each row's position in `outcome.levels`. For grouped counts, y (levels, n)
holds how many of a row's trials fell in each level. Every kernel takes both.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from oddsmith.data.columns import Array, Level, Table
from oddsmith.design.rows import require_counts
from oddsmith.families.base import Distribution, Output, scaled_gradient
from oddsmith.families.level_sums import EVERY_LEVEL, packed_map


@runtime_checkable
class CorrelatedTrials(Protocol):
    """Grouped counts whose trials are not independent, so that a row is one observation and cannot be split."""

    def variance_factor(self, trials: Array, eta: Array) -> Array:
        """How many times the binomial variance each row's count has, (n,)."""


class Categorical(Distribution):
    """What follows from the kernel alone when the outcome has a few levels."""

    bounds = (0.0, 1.0)

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.outcome.levels

    @property
    def outputs(self) -> Sequence[int]:
        return range(len(self.levels))

    @property
    def ranks(self) -> Array:
        """A score from 0 to 1 for each level, by whose expected value rows are sorted to check the fit."""
        codes = np.arange(len(self.levels))
        return codes / codes[-1] if self.ordered else 1.0 * (codes > 0)

    def encode(self, columns: Array, table: Table, fractions: bool) -> Array:
        for level, counts in zip(self.levels, columns, strict=True) if self.outcome.grouped else ():
            require_counts(counts, table, str(level), fractions)
        return columns

    def counts(self, y: Array) -> Array:
        """How often each row has each level, (levels, n)."""
        return y if len(y) > 1 else 1.0 * (np.arange(len(self.levels))[:, None] == y)

    def shares(self, y: Array, weights: Array) -> Array:
        """Each level's share of the trials, kept above zero since the rows may be only a sample."""
        totals = y @ weights if len(y) > 1 else np.bincount(y[0].astype(np.intp), weights, len(self.levels))
        totals[totals == 0] = weights.min() / 2
        return totals / totals.sum()

    def constant(self, y: Array) -> Array:
        """The logarithm of the multinomial coefficient, N! / (y_1! y_2! ...)."""
        return log_coefficient(y) if len(y) > 1 else np.zeros(y.shape[1])

    def saturated(self, y: Array, eta: Array) -> Array:
        """The sum of y_j log(y_j / N), which is 0 for a single trial."""
        return saturated_counts(y) if len(y) > 1 else np.zeros(y.shape[1])

    def at_level(self, level: int, eta: Array, order: int = 2) -> tuple[Array, Array, Array]:
        """The kernel's results for one trial at this level in every row."""
        return self.derivatives(np.full((1, eta.shape[1]), float(level)), eta, order)

    def expected_information(self, y: Array, full: Array) -> Array:
        """N times the sum over the levels of p g g', where g is the gradient of log p."""
        if self.traits.canonical:
            return self.derivatives(y, full)[2]
        total = np.zeros((len(full), *full.shape))
        for level in range(len(self.levels)):
            indices = self.picked(np.arange(len(full)), level)
            term = information_term(*self.at_level(level, full[indices], 1)[:2])
            if len(np.unique(indices)) == len(indices):
                total[indices[:, None], indices] += term
            else:
                np.add.at(total, (indices[:, None], indices), term)
        return total * self.trials(y)

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        terms = (
            information_term_slope(*self.at_level(level, eta), spread) for level in range(len(self.levels))
        )
        return sum(terms, np.zeros(eta.shape)) * self.trials(y)

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        value, gradient, _ = self.at_level(output, eta, 1)
        probability = np.exp(value)
        return probability, scaled_gradient(gradient, probability)

    def picked(self, full: Array, level: int) -> Array:
        """One level's predictors, from those of every set."""
        indices: list[int] = []
        first = 0
        for part in self.parts:
            sets = range(part.copies) if part.picks is None else np.maximum(part.picks[:, level], 0)
            indices += [first + k for k in sets]
            first += part.copies
        return full[indices]

    def responses(self, full: Array) -> Iterator[Output]:
        for level in range(len(self.levels)):
            indices = self.picked(np.arange(len(full)), level)
            yield *self.response(level, full[indices]), indices

    def probabilities(self, full: Array) -> Array:
        """The probability of every level, (levels, n)."""
        return np.array([value for value, _, _ in self.responses(full)])

    def events_cdf(self, events: Array, trials: Array, full: Array) -> Array:
        """For grouped counts of two levels, the probability of at most so many `events`, (n,)."""
        from scipy.special import betainc

        inside = betainc(trials - events, events + 1, self.probabilities(full)[0])
        return np.where(events < 0, 0.0, np.where(events >= trials, 1.0, inside))

    def draw(self, full: Array, random: np.random.Generator, trials: Array | None = None) -> Array:
        probabilities = self.probabilities(full)
        valid = ~np.isnan(probabilities).any(axis=0)
        if trials is None:
            below = np.cumsum(probabilities, axis=0)[:-1]
            drawn = (below < random.random(full.shape[1])).sum(axis=0, keepdims=True)
        else:
            shares = np.where(valid, probabilities, 1.0)
            drawn = random.multinomial(np.rint(trials).astype(np.int64), (shares / shares.sum(axis=0)).T).T
        return np.where(valid, drawn, np.nan)

    def _identity_map(self) -> list[int]:
        """The settings of `sum_over_levels` where every level gets the predictors as they are."""
        size = sum(part.copies for part in self.parts)
        return packed_map(((EVERY_LEVEL, k, k, 1) for k in range(size)), size, len(self.levels))


def log_coefficient(counts: Array) -> Array:
    """The logarithm of the multinomial coefficient of counts along the first axis."""
    from scipy.special import gammaln

    return gammaln(counts.sum(axis=0) + 1) - gammaln(counts + 1).sum(axis=0)


def saturated_counts(counts: Array) -> Array:
    """The log-likelihood, without its coefficient, of counts at their own shares along the first axis."""
    from scipy.special import xlogy

    return xlogy(counts, counts / counts.sum(axis=0)).sum(axis=0)


def information_term(value: Array, gradient: Array) -> Array:
    """p g g' for one value of y, (K, K, n), from log p and its gradient g."""
    root = scaled_gradient(gradient, np.exp(value / 2))
    return root[:, None] * root


def information_term_slope(value: Array, gradient: Array, curvature: Array, spread: Array) -> Array:
    """The gradient of trace(S p g g'), which is p (g g'Sg - 2 W S g) for the kernel's g and W."""
    root_probability = np.exp(value / 2)
    root = scaled_gradient(gradient, root_probability)
    spread_root = np.einsum("kmn,mn->kn", spread, root)
    first = scaled_gradient(gradient, np.einsum("kn,kn->n", root, spread_root))
    second = scaled_gradient(np.einsum("kmn,mn->kn", curvature, spread_root), 2 * root_probability)
    return first - second


def binary_recession(loadings: Array, events: Array, failures: Array) -> tuple[Array, Array]:
    """The directions of recession of C binary comparisons, with predictors `loadings` (C, K) @ eta.

    The masks (C, n) say on which sides a row has trials. With only events the predictor may rise, with only
    failures it may fall, with both it must stay, and with neither it does not matter.
    """
    signs = np.where(events, 1.0, np.where(failures, -1.0, 0.0))
    return loadings[:, :, None] * signs[:, None], events != failures
