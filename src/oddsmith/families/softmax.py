"""Probabilities in proportion to exp(utility), which three families share."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import STILL
from oddsmith.families.elementary import exp, log1p
from oddsmith.runtime import compiled

# A utility this far below the highest has a probability of exactly 0.
_HOPELESS = -2000.0


@compiled
def softmax(utilities: Array, codes: Array, value: Array, complements: Array) -> None:
    """Turn `utilities` (levels, n) into probabilities p, and fill in log p[code] and an exact 1 - p."""
    levels, n = utilities.shape
    highest = np.full(n, -np.inf)
    likeliest = np.zeros(n)
    for j in range(levels):
        for i in range(n):
            higher = utilities[j, i] > highest[i]
            highest[i] = utilities[j, i] if higher else highest[i]
            likeliest[i] = j if higher else likeliest[i]
    for i in range(n):
        value[i] = utilities[int(codes[i]), i] - highest[i]
    # The odds of all the other levels against the likeliest.
    odds = np.zeros(n)
    for j in range(levels):
        for i in range(n):
            utilities[j, i] = exp(utilities[j, i] - highest[i])
            odds[i] += 0.0 if j == likeliest[i] else utilities[j, i]
    largest = highest
    for i in range(n):
        value[i] -= log1p(odds[i])
        largest[i] = 1.0 / (1.0 + odds[i])
    for j in range(levels):
        for i in range(n):
            utilities[j, i] *= largest[i]
            complements[j, i] = odds[i] * largest[i] if j == likeliest[i] else 1.0 - utilities[j, i]


def softmax_recession(counts: Array, loadings: Array) -> tuple[Array, Array]:
    """The directions of recession of the utilities `loadings` (levels, K) @ eta, for `counts` (levels, n).

    The levels that a row has must keep pace with each other, and must not lose to any that it lacks.
    """
    present = counts.argmax(axis=0)
    others = np.arange(len(loadings) - 1)[:, None]
    others = others + (others >= present)
    normals = (loadings[present] - loadings[others]).transpose(0, 2, 1)
    return np.ascontiguousarray(normals), np.take_along_axis(counts, others, axis=0) == 0


def softmax_limit(drift: Array) -> Array:
    """What to add to utilities (levels, n) that drift for ever: those that fall behind get no probability."""
    return np.where(drift < drift.max(axis=0) - STILL, _HOPELESS, 0.0)
