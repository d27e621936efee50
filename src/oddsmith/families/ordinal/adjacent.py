"""log(P(y = j + 1) / P(y = j)) = x'b - threshold_j. The predictors are the index and each cut."""

from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.softmax import against_others, handicaps, softmax
from oddsmith.runtime import compiled


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    count, n = eta.shape
    above, below = np.zeros((count, n)), np.empty((count, n))
    for k in range(1, count):
        for i in range(n):
            above[k, i] = above[k - 1, i] + eta[0, i] + eta[k, i]
    softmax(above, y, value, below)
    # From the levels' probabilities to below[k] = P(y < k) and above[k] = P(y >= k).
    for k in range(count):
        for i in range(n):
            below[k, i] = below[k - 1, i] + above[k - 1, i] if k else 0.0
    for k in range(count - 2, 0, -1):
        for i in range(n):
            above[k, i] += above[k + 1, i]
    gradient.fill(0.0)
    curvature.fill(0.0)
    for k in range(1, count):
        for i in range(n):
            gradient[k, i] = below[k, i] if y[i] >= k else -above[k, i]
            gradient[0, i] += gradient[k, i]
        for m in range(1, count if order > 1 else 0):
            for i in range(n):
                curvature[k, m, i] = bend = below[min(k, m), i] * above[max(k, m), i]
                curvature[0, m, i] += bend
                curvature[k, 0, i] += bend
                curvature[0, 0, i] += bend


class Adjacent(Ordered):
    kernel = _kernel
    takes = ("nonparallel",)

    def meaning(self, part: Part, copy: int) -> str:
        if part.sets:
            return f"odds of {self.outcome.at(self.levels[copy + 1])} rather than {self.levels[copy]}"
        return f"odds of each level of {self.outcome.name} rather than the one just below"

    @property
    def title(self) -> str:
        return "Adjacent-category ordinal logistic regression"

    @property
    def canonical(self) -> bool:
        return True

    @property
    def _loadings(self) -> Array:
        """Each level's utility in terms of the predictors."""
        steps = np.tri(len(self.levels), len(self.levels) - 1, -1)
        return np.column_stack([steps.sum(axis=1), steps])

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        return [0.0, np.diff(np.log(self.shares(y, weights))) - np.mean(offset)]

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """The information is the covariance of the level's loadings t, so the slope is that of t with d'Sd.

        Here d = t - E(t).
        """
        loadings = self._loadings
        utilities = loadings @ eta
        shares = np.exp(utilities - utilities.max(axis=0))
        shares /= shares.sum(axis=0)
        pairs = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
        pulled = np.einsum("kmn,mn->kn", spread, loadings.T @ shares)
        forms = pairs @ spread.reshape(-1, len(y)) - 2 * loadings @ pulled
        return loadings.T @ (shares * (forms - (shares * forms).sum(axis=0)))

    def recession(self, y: Array) -> tuple[Array, Array]:
        return against_others(y, self._loadings)

    def limit(self, drift: Array) -> Array:
        return np.insert(np.diff(handicaps(self._loadings @ drift), axis=0), 0, 0.0, axis=0)
