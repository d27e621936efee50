"""The figures of one group, with or without weights, and the standardised differences between groups."""

from itertools import combinations

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Listed
from oddsmith.formula.reductions import Sample, Weighted

_QUARTILES = np.array([0.25, 0.5, 0.75])
# Sums of shares are exact but for errors of about this size.
_ROUNDING = 1e-12


def number_figures(x: Array, weights: Array | None, sampled: bool) -> Array:
    """[mean, variance, lower quartile, median, upper quartile] of values of which none is missing.

    The variance is n / (n - 1) × Σ w (x - mean)² / Σ w, where n counts the rows, or sums their frequencies.
    """
    if not len(x):
        return np.full(5, np.nan)
    count = len(x) if weights is None or sampled else weights.sum()
    mean = np.average(x, weights=weights)
    spread = np.average((x - mean) ** 2, weights=weights)
    variance = spread * count / (count - 1) if count > 1 else np.nan
    return np.array([mean, variance, *_quartiles(x, weights, sampled)])


def _quartiles(x: Array, weights: Array | None, sampled: bool) -> Array:
    """Type 7 of Hyndman and Fan (1996) or, with sampling weights, the inverse of the distribution function."""
    if weights is None:
        # NumPy sorts with vector instructions, and so is quicker at that than at selecting three quantiles.
        ordered = np.sort(x)
        positions = _QUARTILES * (len(x) - 1)
        below, above = (ordered[end(positions).astype(np.intp)] for end in (np.floor, np.ceil))
        return below + (positions % 1) * (above - below)
    if not sampled:
        return Sample.of(Listed([Weighted(x, weights)])).quantiles(_QUARTILES)
    values, weight_before = Weighted(x, weights).sorted()
    return values[np.searchsorted(weight_before[1:] / weight_before[-1], _QUARTILES - _ROUNDING)]


def skewness(x: Array) -> float:
    deviations = x - x.mean()
    deviations /= np.abs(deviations).max() or 1.0
    squares = deviations * deviations
    return float(squares @ deviations / len(x) / squares.mean() ** 1.5) if squares.any() else 0.0


def difference_of_means(means: Array, variances: Array) -> float:
    """|m₁ - m₂| / √((v₁ + v₂) / 2) (Austin, 2009), as a mean over all pairs of groups."""

    def of_pair(first: int, second: int) -> float:
        gap = abs(means[first] - means[second])
        with np.errstate(divide="ignore"):
            return gap and gap / np.sqrt((variances[first] + variances[second]) / 2)

    return _mean([of_pair(*pair) for pair in combinations(range(len(means)), 2)])


def difference_of_shares(shares: Array) -> float:
    """√(d' S⁻¹ d) for `shares` (groups, levels), as a mean over all pairs of groups (Yang and Dalton, 2012).

    d is the difference of two groups' shares, and S the mean of their multinomial covariances, diag(p) - p p'.
    With m their mean shares, that comes to √(q / (1 - q / 4)) for q = Σ d² / m. It is infinite for two groups
    that have no level in common, and for two levels it is the difference of the means of an indicator.
    """

    def of_pair(first: Array, second: Array) -> float:
        middle = (first + second) / 2
        occurs = middle != 0
        distance = np.sum((first - second)[occurs] ** 2 / middle[occurs])
        overlap = 1 - distance / 4
        return np.inf if overlap < _ROUNDING else np.sqrt(distance / overlap)

    return _mean([of_pair(*pair) for pair in combinations(shares, 2)])


def _mean(differences: list[float]) -> float:
    return float(np.mean(differences)) if differences else np.nan
