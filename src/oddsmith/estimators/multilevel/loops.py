"""The compiled loops over a shard's rows.

The `loadings` A (M, E, n) say how each of a row's E effects moves its first M predictors. `Shard`
explains `runs` (its `run_bounds`), `effect_index` and `pair_index`. In subscripts, k and m are predictors,
e and f are a row's effects, and i is a row.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import vectorised


@vectorised
def _gather(scales: Array, source: Array, index: Array, runs: Array, out: Array) -> None:
    """out[i] += scales[i] * source[index[run of i]]."""
    if len(index) == len(out):
        for i in range(len(out)):
            out[i] += scales[i] * source[index[i]]
        return
    for run in range(len(index)):
        value = source[index[run]]
        for i in range(runs[run], runs[run + 1]):
            out[i] += scales[i] * value


@vectorised
def _scatter(scales: Array, source: Array, index: Array, runs: Array, out: Array) -> None:
    """out[index[run of i]] += scales[i] * source[i]."""
    if len(index) == len(source):
        for i in range(len(source)):
            out[index[i]] += scales[i] * source[i]
        return
    for run in range(len(index)):
        total = 0.0
        for i in range(runs[run], runs[run + 1]):
            total += scales[i] * source[i]
        out[index[run]] += total


@vectorised
def _weigh(curvature: Array, k: int, vectors: Array, e: int, out: Array) -> None:
    """out (n,) = row k of W (K, K, n) times column e of vectors (M, E, n)."""
    for m in range(len(vectors)):
        weights = curvature[k, m]
        column = vectors[m, e]
        for i in range(len(out)):
            out[i] = weights[i] * column[i] + (out[i] if m else 0.0)


@vectorised
def add_product(loadings: Array, effects: Array, effect_index: Array, runs: Array, out: Array) -> None:
    """out (K, n) += A u."""
    for k in range(len(loadings)):
        for e in range(len(effect_index)):
            _gather(loadings[k, e], effects, effect_index[e], runs, out[k])


@vectorised
def add_transposed(loadings: Array, vectors: Array, effect_index: Array, runs: Array, out: Array) -> None:
    """out += A' v, for vectors (K, n)."""
    for k in range(len(loadings)):
        for e in range(len(effect_index)):
            _scatter(loadings[k, e], vectors[k], effect_index[e], runs, out)


@vectorised
def add_gram(loadings: Array, curvature: Array, pair_index: Array, runs: Array, out: Array) -> None:
    """out += the lower triangle of A' W A."""
    weighted = np.empty(loadings.shape[2])
    for k in range(len(loadings)):
        for e in range(len(pair_index)):
            _weigh(curvature, k, loadings, e, weighted)
            for f in range(e + 1):
                _scatter(loadings[k, f], weighted, pair_index[e, f], runs, out)


@vectorised
def row_covariances(loadings: Array, halved: Array, pair_index: Array, runs: Array) -> tuple[Array, Array]:
    """Each row's A Ω (M, E, n) and A Ω A' (M, M, n), from Ω's lower triangle with its diagonal `halved`.

    If the effects have the covariance Ω, these are the predictors' covariances with them and with each other.
    """
    loaded, count, n = loadings.shape
    with_effects = np.zeros((loaded, count, n))
    variance = np.zeros((loaded, loaded, n))
    for k in range(loaded):
        for e in range(count):
            for f in range(e + 1):
                _gather(loadings[k, f], halved, pair_index[e, f], runs, with_effects[k, e])
                _gather(loadings[k, e], halved, pair_index[e, f], runs, with_effects[k, f])
        for m in range(loaded):
            target = variance[k, m]
            for e in range(count):
                left = with_effects[k, e]
                right = loadings[m, e]
                for i in range(n):
                    target[i] += left[i] * right[i]
    return with_effects, variance


@vectorised
def add_difference(above: Array, below: Array, variance: Array, scale: float, out: Array) -> None:
    """out (K, n) += scale (above - below) variance, for curvatures (K, K, n) and a column (M, n) of variances."""
    for k in range(len(out)):
        target = out[k]
        for m in range(len(variance)):
            high = above[k, m]
            low = below[k, m]
            column = variance[m]
            for i in range(len(target)):
                target[i] += scale * (high[i] - low[i]) * column[i]


@vectorised
def root_gradient(
    design: Array,
    curvature: Array,
    covariances: Array,
    vectors: tuple[Array, Array],
    effects: tuple[Array, Array],
    effect_index: Array,
    runs: Array,
) -> Array:
    """The lower triangle (E, E) of Σ Z' (p u' + q v' - W C) over the rows.

    p and q (K, n) are the `vectors`, u and v the `effects`, and C (M, E, n) the `covariances`.
    """
    loaded, count, n = design.shape
    out = np.zeros((count, count))
    bracket = np.empty(n)
    for k in range(loaded):
        for f in range(count):
            _weigh(curvature, k, covariances, f, bracket)
            for i in range(n):
                bracket[i] = -bracket[i]
            _gather(vectors[0][k], effects[0], effect_index[f], runs, bracket)
            _gather(vectors[1][k], effects[1], effect_index[f], runs, bracket)
            for e in range(f, count):
                column = design[k, e]
                total = 0.0
                for i in range(n):
                    total += column[i] * bracket[i]
                out[e, f] += total
    return out


@vectorised
def log_densities(values: Array, effects: Array, cluster_bounds: Array, cluster_of_effect: Array) -> Array:
    """Each cluster's log p(y | u) - u'u / 2, from its rows' log-likelihoods."""
    out = np.empty(len(cluster_bounds) - 1)
    for cluster in range(len(out)):
        total = 0.0
        for i in range(cluster_bounds[cluster], cluster_bounds[cluster + 1]):
            total += values[i]
        out[cluster] = total
    for j in range(len(effects)):
        out[cluster_of_effect[j]] -= effects[j] * effects[j] / 2
    return out
