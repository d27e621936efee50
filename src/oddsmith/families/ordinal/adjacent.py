"""Adjacent-category logits (Agresti, 2010): log(P(y = j + 1) / P(y = j)) = x'b - threshold_j.

The predictors are the index and each cut.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.base import Traits
from oddsmith.families.level_sums import sum_over_levels
from oddsmith.families.links import LOGISTIC_VARIANCE
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.softmax import softmax, softmax_limit, softmax_recession
from oddsmith.families.wording import Wording
from oddsmith.runtime import compiled


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    levels, n = eta.shape
    above = np.zeros((levels, n))
    below = np.empty((levels, n))
    for k in range(1, levels):
        for i in range(n):
            above[k, i] = above[k - 1, i] + eta[0, i] + eta[k, i]
    softmax(above, y[0], value, below)
    # From the levels' probabilities to below[k] = P(y < k) and above[k] = P(y >= k).
    for k in range(levels):
        for i in range(n):
            below[k, i] = below[k - 1, i] + above[k - 1, i] if k else 0.0
    for k in range(levels - 2, 0, -1):
        for i in range(n):
            above[k, i] += above[k + 1, i]
    gradient.fill(0.0)
    curvature.fill(0.0)
    for k in range(1, levels):
        for i in range(n):
            gradient[k, i] = below[k, i] if y[0, i] >= k else -above[k, i]
            gradient[0, i] += gradient[k, i]
        for m in range(1, levels if order > 1 else 0):
            for i in range(n):
                curvature[k, m, i] = covariance = below[min(k, m), i] * above[max(k, m), i]
                curvature[0, m, i] += covariance
                curvature[k, 0, i] += covariance
                curvature[0, 0, i] += covariance


@compiled
def _summed_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


class Adjacent(Ordered):
    single_kernel = _single_kernel
    summed_kernel = _summed_kernel
    takes = ("nonparallel", "thresholds")

    @cached_property
    def traits(self) -> Traits:
        return replace(super().traits, canonical=True, latent_variance=LOGISTIC_VARIANCE)

    @property
    def _loadings(self) -> Array:
        """Each level's utility in terms of the predictors, (levels, K)."""
        return np.tri(len(self.levels), len(self.levels) - 1, -1) @ self._cut_loadings

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        return self._start_at(np.diff(np.log(self.shares(y, weights))), offset)

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """The information is the covariance of the level's loadings t, so the slope is that of t with d'Sd.

        Here d = t - E(t).
        """
        loadings = self._loadings
        utilities = loadings @ eta
        shares = np.exp(utilities - utilities.max(axis=0))
        shares /= shares.sum(axis=0)
        pairs = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
        spread_mean = np.einsum("kmn,mn->kn", spread, loadings.T @ shares)
        forms = pairs @ spread.reshape(-1, eta.shape[1]) - 2 * loadings @ spread_mean
        return loadings.T @ (shares * (forms - (shares * forms).sum(axis=0))) * self.trials(y)

    def recession(self, y: Array) -> tuple[Array, Array]:
        return softmax_recession(self.counts(y), self._loadings)

    def limit(self, drift: Array) -> Array:
        if self._is_tied:
            return self._tied_limit(drift)
        return np.insert(np.diff(softmax_limit(self._loadings @ drift), axis=0), 0, 0.0, axis=0)

    @property
    def wording(self) -> Wording:
        def meaning(part: Part, copy: int) -> str:
            if part.sets:
                return f"odds of {self.outcome.at(self.levels[copy + 1])} rather than {self.levels[copy]}"
            return f"odds of each level of {self.outcome.name} rather than the one just below"

        return self._wording("Adjacent-category ordinal logistic regression", meaning)
