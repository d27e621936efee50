"""The distribution of the largest of several |t| statistics, for differences between correlated estimates.

It gives the single-step adjustment of Hothorn, Bretz and Westfall (2008). For independent estimates of equal
variance, all pairs give Tukey's studentised range, and the pairs with one control give Dunnett's distribution.

The normal case G(x) = P(max |Z_j| > x) is integrated once, for every x, at a fixed set of quasi-random points.
Two unbiased estimates are blended. One is the share of the points whose maximum exceeds x. The other adds up, over
j, the chance that |Z_j| exceeds x and is the largest: given what Z_j leaves unexplained of the others, it is the
largest beyond some threshold, so that chance is a normal tail. It stays precise however small G is.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from oddsmith.data.columns import Array
from oddsmith.runtime import compiled
from oddsmith.uncertainty.wald import critical_value, two_sided

# Where G is tabulated. Beyond the end, p-values are below 1e-30, and keep their ratio to the unadjusted ones.
_GRID = np.linspace(0, 12, 2401)
# The points are as many as keep points × differences within the budget, which takes about 0.2 s.
_BUDGET = 100_000_000
_FEWEST_POINTS = 2**12
_MOST_POINTS = 2**16
# Two differences whose correlation is this near ±1 are the same test.
_SAME_TEST = 1e-9
# Nodes for the logarithm of an estimated standard deviation, in its own standard deviations about its mode.
# They spread out, since with few degrees of freedom the left tail is long.
_STEPS = np.linspace(-2.8, 1.6, 161)
_NODES = 4 * np.sinh(_STEPS)
# With more degrees of freedom, t is normal to six digits.
_NORMAL_DF = 1e8
# Critical values are interpolated in log df if there are more different df than this.
_MOST_EXACT_DF = 48
_BISECTIONS = 36


@dataclass(frozen=True, eq=False)
class MaxT:
    """Of `count` differences. `log_inflation` is log G(x) / P(|Z| > x) on the grid: from 0 up to log `count`."""

    count: int
    log_inflation: Array

    @classmethod
    def of_differences(cls, covariance: Array, later: Array, earlier: Array) -> "MaxT":
        """For the differences between the estimates at `later` and at `earlier`, which must all vary."""
        count = len(later)
        used, positions = np.unique([later, earlier], return_inverse=True)
        later, earlier = positions.reshape(2, count)
        root = _root_of_differences(covariance[np.ix_(used, used)])
        size = int(np.clip(2 ** int(math.log2(_BUDGET / count)), _FEWEST_POINTS, _MOST_POINTS))
        uniform, normal = _points(root.shape[1], size)
        covariance = root @ root.T
        variances = covariance[later, later] + covariance[earlier, earlier] - 2 * covariance[later, earlier]
        chosen = (uniform * count).astype(np.intp)
        maxima, thresholds, shares = _maxima_and_thresholds(
            normal @ root.T, covariance, later, earlier, variances**-0.5, chosen
        )
        return cls(count, np.log(_inflation(count, maxima, thresholds, shares)))

    def p_values(self, statistic: Array, df: Array) -> Array:
        """P(max |T| > |statistic|), where each statistic's own `df` stand for those of them all.

        With T = Z / S, that is the unadjusted p-value times the mean inflation at |statistic| S, given that
        |T| exceeds |statistic|.
        """
        size = np.abs(statistic)[:, None]
        nu = np.minimum(df, _NORMAL_DF)[:, None]
        if (nu == _NORMAL_DF).all():
            inflation = self._inflation_at(size[:, 0])
        else:
            log_s = np.log(nu / (nu + size**2)) / 2 + _NODES / np.sqrt(2 * nu)
            x = size * np.exp(log_s)
            log_weights = nu * (log_s - np.expm1(2 * log_s) / 2) + special.log_ndtr(-x)
            weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)) * np.cosh(_STEPS)
            inflation = (weights * self._inflation_at(x)).sum(axis=1) / weights.sum(axis=1)
        return np.minimum(two_sided(statistic, df) * inflation, 1)

    def critical_values(self, level: float, df: Array) -> Array:
        """How many standard errors the simultaneous intervals reach to each side, for each of `df`."""
        distinct, positions = np.unique(df, return_inverse=True)
        if len(distinct) <= _MOST_EXACT_DF:
            return self._solved(level, distinct)[positions]
        finite = np.minimum(df, _NORMAL_DF)
        knots = np.geomspace(finite.min(), finite.max(), _MOST_EXACT_DF)
        widening = self._solved(level, knots) / critical_value(level, knots)
        return np.interp(np.log(finite), np.log(knots), widening) * critical_value(level, df)

    def _solved(self, level: float, df: Array) -> Array:
        """By bisection, between the unadjusted value and Bonferroni's."""
        low = np.broadcast_to(critical_value(level, df), df.shape)
        high = np.broadcast_to(critical_value(1 - (1 - level) / self.count, df), df.shape)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_short = self.p_values(middle, df) > 1 - level
            low = np.where(is_short, middle, low)
            high = np.where(is_short, high, middle)
        return high

    def _inflation_at(self, x: Array) -> Array:
        return np.exp(np.interp(x, _GRID, self.log_inflation))


def _root_of_differences(covariance: Array) -> Array:
    """(K, K - 1), whose product with standard normals has the estimates' differences from the first.

    The symmetric root is the one that changes little when the covariance does, and so then do the results.
    """
    of_differences = covariance[1:, 1:] - covariance[1:, :1] - covariance[:1, 1:] + covariance[0, 0]
    eigenvalues, eigenvectors = np.linalg.eigh(of_differences)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T
    return np.pad(root, [(1, 0), (0, 0)])


@lru_cache(maxsize=1)
def _points(dimensions: int, size: int) -> tuple[Array, Array]:
    """Scrambled Sobol' points: one uniform coordinate (size,), and standard normal ones (size, dimensions)."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions + 1, bits=30, seed=0).random(size) + 2.0**-31
    return points[:, 0], special.ndtri(points[:, 1:])


@compiled
def _maxima_and_thresholds(
    errors: Array, covariance: Array, later: Array, earlier: Array, precisions: Array, chosen: Array
) -> tuple[Array, Array, Array]:
    """For each row of `errors`: max |Z|, the value beyond which its `chosen` Z_j is the largest, and a share.

    Z_k = ρ Z_j + e, so |Z_k| ≤ Z_j from Z_j = |e| / (1 - ρ sign e) on. Identical tests share the credit equally.
    """
    maxima = np.empty(len(errors))
    thresholds = np.empty(len(errors))
    shares = np.empty(len(errors))
    with_j = np.empty(len(covariance))
    for point in range(len(errors)):
        error = errors[point]
        j = chosen[point]
        z_j = (error[later[j]] - error[earlier[j]]) * precisions[j]
        for level in range(len(with_j)):
            with_j[level] = (covariance[later[j], level] - covariance[earlier[j], level]) * precisions[j]
        maximum = 0.0
        threshold = 0.0
        identical = 0
        for k in range(len(later)):
            z = (error[later[k]] - error[earlier[k]]) * precisions[k]
            correlation = (with_j[later[k]] - with_j[earlier[k]]) * precisions[k]
            maximum = max(maximum, abs(z))
            residual = z - correlation * z_j
            room = 1 - correlation * math.copysign(1.0, residual)
            if k == j or abs(correlation) > 1 - _SAME_TEST:
                identical += 1
            elif abs(residual) > threshold * room:
                threshold = abs(residual) / room
        maxima[point] = maximum
        thresholds[point] = threshold
        shares[point] = 1 / identical
    return maxima, thresholds, shares


def _cells(x: Array) -> Array:
    """The index of the first point of the grid that is not below each x, or else the grid's length."""
    return np.minimum(np.ceil(x / _GRID[1]), len(_GRID)).astype(np.intp)


def _inflation(count: int, maxima: Array, thresholds: Array, shares: Array) -> Array:
    """G(x) / P(|Z| > x) on the grid. Each estimate is weighted by the inverse of a bound on its variance."""
    single = 2 * special.ndtr(-_GRID)
    counted = 1 - np.bincount(_cells(maxima), minlength=len(_GRID) + 1).cumsum()[:-1] / len(maxima)

    # The mean over the points of share × P(|Z| > max(x, threshold)).
    cells = _cells(thresholds)
    passed = np.bincount(cells, shares, len(_GRID) + 1).cumsum()[:-1]
    tails = np.bincount(cells, shares * 2 * special.ndtr(-thresholds), len(_GRID) + 1)
    not_passed = tails[::-1].cumsum()[::-1][1:]
    added_up = count * (passed * single + not_passed) / len(maxima)

    # The variances are at most G (count × single - G) for the sum, and G (1 - G) for the count.
    excess = np.maximum(count * single - added_up, 0)
    weight = np.divide(excess, excess + 1 - counted, out=np.ones(len(_GRID)), where=counted < 1)
    blend = np.minimum.accumulate(weight * counted + (1 - weight) * added_up)
    return np.clip(blend / single, 1, count)
