"""A separate binary model of y > j for each cut j, as Brant's test needs. The log-likelihoods are added up."""

from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import Traits
from oddsmith.families.categorical import binary_recession
from oddsmith.families.level_sums import sum_over_levels
from oddsmith.families.links import tails
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.wording import Wording
from oddsmith.runtime import compiled


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    value.fill(0.0)
    gradient.fill(0.0)
    curvature.fill(0.0)
    work = np.empty((5, len(value)))
    signs, t, log_tail, slope, unwanted = work[0], work[1], work[2], work[3], work[4]
    for k in range(1, len(eta)):
        for i in range(len(value)):
            signs[i] = 1.0 if y[0, i] < k else -1.0
            t[i] = -(eta[0, i] + eta[k, i])
        tails(settings[0], signs, t, log_tail, slope, curvature[k, k] if order > 1 else unwanted)
        for i in range(len(value)):
            value[i] += log_tail[i]
            gradient[k, i] = -slope[i]


@compiled
def _summed_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


class Splits(Ordered):
    """Every term belongs to the cuts, so the index holds only the offsets and needs no derivatives."""

    single_kernel = _single_kernel
    summed_kernel = _summed_kernel
    takes = ("link", "nonparallel")

    @cached_property
    def traits(self) -> Traits:
        return Traits(joint=False, restarts=self.link.restarts)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        return [0.0, -self.link.quantile(np.cumsum(self.shares(y, weights))[:-1]) - np.mean(offset)]

    def recession(self, y: Array) -> tuple[Array, Array]:
        counts = self.counts(y)
        above = np.cumsum(counts[::-1], axis=0)[-2::-1]
        return binary_recession(np.eye(len(self.levels))[1:], above > 0, np.cumsum(counts, axis=0)[:-1] > 0)

    def expected_information(self, y: Array, full: Array) -> Array:
        """Each binary model's own, on the diagonal."""
        return self.score_covariance(full) * np.eye(len(full))[:, :, None] * self.trials(y)

    def score_covariance(self, eta: Array) -> Array:
        """The covariance of a row's gradient, (K, K, n). Its diagonal is the expected information.

        For cuts j <= k it is f_j f_k / (P(y > j) P(y <= k)), with f the density at the cut.
        """
        below = -self.at_level(0, eta, 1)[1]
        above = self.at_level(len(eta) - 1, eta, 1)[1]
        # Under separation one of the two slopes is 0, and wins against the other.
        certain = (below == 0) | (above == 0)
        products = np.where(certain, 0.0, above)[:, None] * np.where(certain, 0.0, below)
        return np.where(np.tri(len(eta), dtype=bool)[:, :, None], products.swapaxes(0, 1), products)

    @property
    def wording(self) -> Wording:
        return self._wording(
            f"Separate binary models at each cut, {self.link.name} link",
            lambda part, copy: f"{self.link.chance} of {self.outcome.name} being above {self.levels[copy]}",
        )
