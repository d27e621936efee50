"""The compiled loops over a shard's rows.

`loadings` (M, E, n) say how each of a row's E effects moves its first M predictors. Rows come in runs,
divided at `cells`, that share all their groups. For each run, `index` (E, cells) says which of the
shard's effects those are, and `indices` (E, E, cells) where each pair of them lies in H.
Functions that take `out` add to it.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import vectorised


@vectorised
def _gather(scales: Array, source: Array, index: Array, cells: Array, out: Array) -> None:
    if len(index) == len(out):
        for i in range(len(out)):
            out[i] += scales[i] * source[index[i]]
        return
    for c in range(len(index)):
        value = source[index[c]]
        for i in range(cells[c], cells[c + 1]):
            out[i] += scales[i] * value


@vectorised
def _scatter(scales: Array, source: Array, index: Array, cells: Array, out: Array) -> None:
    if len(index) == len(source):
        for i in range(len(source)):
            out[index[i]] += scales[i] * source[i]
        return
    for c in range(len(index)):
        total = 0.0
        for i in range(cells[c], cells[c + 1]):
            total += scales[i] * source[i]
        out[index[c]] += total


@vectorised
def product(loadings: Array, effects: Array, index: Array, cells: Array, out: Array) -> None:
    """out (K, n) += A u."""
    for k in range(len(loadings)):
        for e in range(len(index)):
            _gather(loadings[k, e], effects, index[e], cells, out[k])


@vectorised
def transposed(loadings: Array, vectors: Array, index: Array, cells: Array, out: Array) -> None:
    """out += A' v, for vectors (K, n)."""
    for k in range(len(loadings)):
        for e in range(len(index)):
            _scatter(loadings[k, e], vectors[k], index[e], cells, out)


@vectorised
def weigh(curvature: Array, k: int, vectors: Array, e: int, out: Array) -> None:
    """out (n,) = row k of W (K, K, n) times column e of vectors (M, E, n)."""
    for m in range(len(vectors)):
        w, x = curvature[k, m], vectors[m, e]
        for i in range(len(out)):
            out[i] = w[i] * x[i] + (out[i] if m else 0.0)


@vectorised
def gram(loadings: Array, curvature: Array, indices: Array, cells: Array, out: Array) -> None:
    """out += the lower triangle of A' W A."""
    weighted = np.empty(loadings.shape[2])
    for k in range(len(loadings)):
        for e in range(len(indices)):
            weigh(curvature, k, loadings, e, weighted)
            for f in range(e + 1):
                _scatter(loadings[k, f], weighted, indices[e, f], cells, out)


@vectorised
def leverages(loadings: Array, halved: Array, indices: Array, cells: Array) -> tuple[Array, Array]:
    """Each row's A Ω (M, E, n) and A Ω A' (M, M, n), from Ω's lower triangle with its diagonal `halved`."""
    loaded, count, n = loadings.shape
    spread, variance = np.zeros((loaded, count, n)), np.zeros((loaded, loaded, n))
    for k in range(loaded):
        for e in range(count):
            for f in range(e + 1):
                _gather(loadings[k, f], halved, indices[e, f], cells, spread[k, e])
                _gather(loadings[k, e], halved, indices[e, f], cells, spread[k, f])
        for m in range(loaded):
            for e in range(count):
                left, right, target = spread[k, e], loadings[m, e], variance[k, m]
                for i in range(n):
                    target[i] += left[i] * right[i]
    return spread, variance


@vectorised
def add_third(above: Array, below: Array, variance: Array, scale: float, out: Array) -> None:
    """out (K, n) += scale (above - below) variance, for curvatures (K, K, n) and a column (M, n) of variances."""
    for k in range(len(out)):
        for m in range(len(variance)):
            high, low, share, target = above[k, m], below[k, m], variance[m], out[k]
            for i in range(len(target)):
                target[i] += scale * (high[i] - low[i]) * share[i]


@vectorised
def root_slopes(
    design: Array,
    curvature: Array,
    spread: Array,
    pulls: tuple[Array, Array],
    effects: tuple[Array, Array],
    index: Array,
    cells: Array,
) -> Array:
    """The sum (E, E) over rows of Z' (p u' + q v' - W spread), for pulls p, q (K, n) and effects u, v."""
    loaded, count, n = design.shape
    out, own = np.zeros((count, count)), np.empty(n)
    for k in range(loaded):
        for f in range(count):
            weigh(curvature, k, spread, f, own)
            for i in range(n):
                own[i] = -own[i]
            _gather(pulls[0][k], effects[0], index[f], cells, own)
            _gather(pulls[1][k], effects[1], index[f], cells, own)
            for e in range(f, count):
                z, total = design[k, e], 0.0
                for i in range(n):
                    total += z[i] * own[i]
                out[e, f] += total
    return out


@vectorised
def heights(values: Array, effects: Array, bounds: Array, owners: Array) -> Array:
    """The log of the joint density in each independent set of rows and effects, up to a constant."""
    out = np.empty(len(bounds) - 1)
    for c in range(len(out)):
        total = 0.0
        for i in range(bounds[c], bounds[c + 1]):
            total += values[i]
        out[c] = total
    for j in range(len(effects)):
        out[owners[j]] -= effects[j] * effects[j] / 2
    return out
