"""Stopping at a level: P(y = j | y >= j) = F(threshold_j - x'b). The predictors are the index and each cut."""

from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.links import tails
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.runtime import compiled


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    value.fill(0.0)
    gradient.fill(0.0)
    curvature.fill(0.0)
    work = np.empty((5, len(y)))
    signs, t, own, slope, bend = work[0], work[1], work[2], work[3], work[4]
    for k in range(1, len(eta)):
        # Only the rows that reach this level count, so they are gathered first.
        reached = 0
        for i in range(len(y)):
            signs[reached], t[reached] = 1.0 if y[i] == k - 1 else -1.0, -(eta[0, i] + eta[k, i])
            reached += y[i] >= k - 1
        tails(settings[0], signs, t[:reached], own, slope, bend)
        j = 0
        for i in range(len(y)):
            if y[i] < k - 1:
                continue
            value[i] += own[j]
            gradient[k, i] = -slope[j]
            gradient[0, i] -= slope[j]
            if order > 1:
                curvature[k, k, i] = curvature[0, k, i] = curvature[k, 0, i] = bend[j]
                curvature[0, 0, i] += bend[j]
            j += 1


class Continuation(Ordered):
    kernel = _kernel
    takes = ("link", "nonparallel")

    def meaning(self, part: Part, copy: int) -> str:
        cut = self.levels[copy] if part.sets else "any given level"
        return f"{self.link.chance} of {self.outcome.name} going beyond {cut}, having reached it"

    @property
    def title(self) -> str:
        return f"Continuation-ratio ordinal regression, {self.link.name} link"

    @property
    def latent_variance(self) -> float:
        return self.link.variance

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        shares = self.shares(y, weights)
        stopping = (shares / np.cumsum(shares[::-1])[::-1])[:-1]
        return [0.0, -self.link.quantile(stopping) - np.mean(offset)]

    def recession(self, y: Array) -> tuple[Array, Array]:
        cuts = np.arange(len(self.levels) - 1)[:, None]
        signs = (y > cuts) - 1.0 * (y == cuts)
        loadings = np.column_stack([np.ones(len(cuts)), np.eye(len(cuts))])
        return loadings[:, :, None] * signs[:, None], signs != 0

    def limit(self, drift: Array) -> Array:
        return np.insert(super().limit(drift[0] + drift[1:]), 0, 0.0, axis=0)
