"""A separate binary model of y > j for each cut j, as Brant's test needs. The log-likelihoods are added up."""

from typing import Any

import numpy as np

from oddsmith.data.columns import Array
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
        for i in range(len(y)):
            signs[i], t[i] = 1.0 if y[i] < k else -1.0, -(eta[0, i] + eta[k, i])
        tails(settings[0], signs, t, own, slope, curvature[k, k] if order > 1 else bend)
        for i in range(len(y)):
            value[i] += own[i]
            gradient[k, i] = -slope[i]


class Splits(Ordered):
    """Every term belongs to the cuts, so the index holds only the offsets and needs no derivatives."""

    kernel = _kernel
    takes = ("link", "nonparallel")
    joint = False

    @property
    def title(self) -> str:
        return f"Separate binary models at each cut, {self.link.name} link"

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        return [0.0, -self.link.quantile(np.cumsum(self.shares(y, weights))[:-1]) - np.mean(offset)]

    def recession(self, y: Array) -> tuple[Array, Array]:
        signs = np.where(y > np.arange(len(self.levels) - 1)[:, None], 1.0, -1.0)
        return np.eye(len(self.levels))[1:, :, None] * signs[:, None], np.ones(signs.shape, bool)

    def score_covariance(self, eta: Array) -> Array:
        """The covariance of a row's gradient, (K, K, n). Its diagonal is the expected information.

        For cuts j <= k it is f_j f_k / (P(y > j) P(y <= k)), with f the density at the cut.
        """
        lowest, highest = np.zeros(eta.shape[1]), np.full(eta.shape[1], len(eta) - 1.0)
        below, above = -self.derivatives(lowest, eta, 1)[1], self.derivatives(highest, eta, 1)[1]
        # Under separation one of the two slopes is 0, and wins against the other.
        certain = (below == 0) | (above == 0)
        products = np.where(certain, 0.0, above)[:, None] * np.where(certain, 0.0, below)
        return np.where(np.tri(len(eta), dtype=bool)[:, :, None], products.swapaxes(0, 1), products)
