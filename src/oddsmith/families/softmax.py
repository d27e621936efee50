"""Probabilities in proportion to exp(utility), which three families share."""

import math

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import STILL
from oddsmith.families.links import log1p
from oddsmith.runtime import compiled


@compiled
def softmax(utilities: Array, y: Array, value: Array, complements: Array) -> None:
    """Turn `utilities` (levels, n) into probabilities p, and fill in log p[y] and an exact 1 - p."""
    for i in range(len(y)):
        top = 0
        for j in range(1, len(utilities)):
            top = j if utilities[j, i] > utilities[top, i] else top
        highest, rest = utilities[top, i], 0.0
        own = utilities[int(y[i]), i] - highest
        for j in range(len(utilities)):
            utilities[j, i] = math.exp(utilities[j, i] - highest)
            rest += 0.0 if j == top else utilities[j, i]
        value[i], share = own - log1p(rest), 1.0 / (1.0 + rest)
        for j in range(len(utilities)):
            utilities[j, i] *= share
            complements[j, i] = 1.0 - utilities[j, i]
        complements[top, i] = rest * share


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
