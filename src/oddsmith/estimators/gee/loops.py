"""The compiled loops over clusters. Cluster g has the rows from starts[g] up to starts[g + 1], in order of time.

Whitening multiplies a cluster's `rows` (n, width), in place, by a matrix W with W'W = R⁻¹, where R is its
working correlation. Sums of squares and products of the new rows are then those of generalised least squares.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import compiled, vectorised


@vectorised
def whiten_exchangeable(rows: Array, starts: Array, repeats: Array, correlation: float) -> None:
    """(x - c x̄) / √(1 - α), where 1 - c = √((1 - α) / (1 + (m - 1) α)) in a cluster of m rows with `repeats`."""
    width = rows.shape[1]
    total = np.empty(width)
    scale = 1 / np.sqrt(1 - correlation)
    for cluster in range(len(starts) - 1):
        size = 0.0
        for j in range(width):
            total[j] = 0.0
        for row in range(starts[cluster], starts[cluster + 1]):
            size += repeats[row]
            for j in range(width):
                total[j] += repeats[row] * rows[row, j]
        share = (1 - np.sqrt((1 - correlation) / (1 + (size - 1) * correlation))) / size
        for row in range(starts[cluster], starts[cluster + 1]):
            for j in range(width):
                rows[row, j] = (rows[row, j] - share * total[j]) * scale


@vectorised
def whiten_autoregressive(rows: Array, starts: Array, times: Array, correlation: float) -> None:
    """(x_t - ρ x_s) / √(1 - ρ²), where s is the time before t and ρ = α^(t - s) (Prais and Winsten, 1954)."""
    gap = 1.0
    carried = correlation
    for cluster in range(len(starts) - 1):
        for row in range(starts[cluster + 1] - 1, starts[cluster], -1):
            if times[row] - times[row - 1] != gap:
                gap = times[row] - times[row - 1]
                carried = correlation**gap
            scale = 1 / np.sqrt(1 - carried * carried)
            for j in range(rows.shape[1]):
                rows[row, j] = (rows[row, j] - carried * rows[row - 1, j]) * scale


@compiled
def autoregressive_slope(
    residuals: Array, starts: Array, times: Array, cluster_weights: Array, correlation: float
) -> float:
    """Σ (r_s r_t - α^d) d α^(d - 1) over all pairs within clusters, where d = t - s.

    Since α^d is a product over the gaps from s to t, running sums replace the loop over pairs: `earlier` is
    Σ_s r_s α^d and `squares` is Σ_s α^2d, each with its derivative in α.
    """
    total = 0.0
    gap = 1.0
    carried = correlation
    carried_slope = 1.0
    for cluster in range(len(starts) - 1):
        earlier = earlier_slope = squares = squares_slope = 0.0
        for row in range(starts[cluster] + 1, starts[cluster + 1]):
            if times[row] - times[row - 1] != gap:
                gap = times[row] - times[row - 1]
                power = correlation ** (gap - 1)
                carried = power * correlation
                carried_slope = power * gap
            earlier += residuals[row - 1]
            earlier_slope = carried_slope * earlier + carried * earlier_slope
            earlier *= carried
            squares += 1
            squares_slope = carried * (2 * carried_slope * squares + carried * squares_slope)
            squares *= carried * carried
            total += cluster_weights[cluster] * (residuals[row] * earlier_slope - squares_slope / 2)
    return total


@vectorised
def whiten_unstructured(rows: Array, starts: Array, times: Array, correlations: Array) -> None:
    """L⁻¹ x, where L L' is the part of `correlations` (T, T) at the cluster's times, which count from 0.

    A cluster for which that part is not positive definite becomes NaN.
    """
    factor = np.empty(correlations.shape)
    # Row a of the factor depends only on the first a + 1 times, which the cluster before often shares.
    factored_times = np.full(len(correlations) + 1, -1)
    for cluster in range(len(starts) - 1):
        first = starts[cluster]
        for a in range(starts[cluster + 1] - first):
            time = int(times[first + a])
            if time != factored_times[a]:
                factored_times[a] = time
                factored_times[a + 1] = -1
                for b in range(a + 1):
                    entry = correlations[time, factored_times[b]]
                    for c in range(b):
                        entry -= factor[a, c] * factor[b, c]
                    factor[a, b] = entry / factor[b, b] if b < a else np.sqrt(entry)
            for b in range(a):
                for j in range(rows.shape[1]):
                    rows[first + a, j] -= factor[a, b] * rows[first + b, j]
            for j in range(rows.shape[1]):
                rows[first + a, j] /= factor[a, a]


@compiled
def add_pair_products(
    residuals: Array, starts: Array, times: Array, cluster_weights: Array, products: Array, pairs: Array
) -> None:
    """For each time t, and s up to t, add r_t r_s to products[t, s], and 1 to pairs[t, s]."""
    for cluster in range(len(starts) - 1):
        weight = cluster_weights[cluster]
        for later in range(starts[cluster], starts[cluster + 1]):
            for earlier in range(starts[cluster], later + 1):
                t = int(times[later])
                s = int(times[earlier])
                products[t, s] += weight * residuals[later] * residuals[earlier]
                pairs[t, s] += weight
