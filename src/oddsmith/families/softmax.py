"""Probabilities in proportion to exp(utility), which three families share."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import STILL
from oddsmith.families.elementary import exp, log1p
from oddsmith.runtime import compiled


@compiled
def softmax(utilities: Array, y: Array, value: Array, complements: Array) -> None:
    """Turn `utilities` (levels, n) into probabilities p, and fill in log p[y] and an exact 1 - p."""
    levels, n = utilities.shape
    highest, top, rest = np.full(n, -np.inf), np.zeros(n), np.zeros(n)
    for j in range(levels):
        for i in range(n):
            higher = utilities[j, i] > highest[i]
            highest[i], top[i] = utilities[j, i] if higher else highest[i], j if higher else top[i]
    for i in range(n):
        value[i] = utilities[int(y[i]), i] - highest[i]
    for j in range(levels):
        for i in range(n):
            utilities[j, i] = exp(utilities[j, i] - highest[i])
            rest[i] += 0.0 if j == top[i] else utilities[j, i]
    share = highest
    for i in range(n):
        value[i] -= log1p(rest[i])
        share[i] = 1.0 / (1.0 + rest[i])
    for j in range(levels):
        for i in range(n):
            utilities[j, i] *= share[i]
            complements[j, i] = rest[i] * share[i] if j == top[i] else 1.0 - utilities[j, i]


def against_others(y: Array, loadings: Array) -> tuple[Array, Array]:
    """The recession of utilities = loadings (levels, K) @ eta: the own level must not lose to another."""
    own = y.astype(np.intp)
    others = np.arange(len(loadings) - 1)[:, None]
    others = others + (others >= own)
    normals = (loadings[own] - loadings[others]).transpose(0, 2, 1)
    return np.ascontiguousarray(normals), np.ones(others.shape, bool)


def handicaps(drift: Array) -> Array:
    """What to add to utilities (levels, n) that drift for ever: those that fall behind get no probability."""
    return np.where(drift < drift.max(axis=0) - STILL, -2000.0, 0.0)
