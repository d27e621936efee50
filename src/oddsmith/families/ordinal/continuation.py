"""Stopping at a level: P(y = j | y >= j) = F(threshold_j - x'b). The predictors are the index and each cut."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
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
    signs, t, log_tail, slope, tail_curvature = work[0], work[1], work[2], work[3], work[4]
    for k in range(1, len(eta)):
        # Only the rows that reach this level count, so they are gathered first.
        reached = 0
        for i in range(len(value)):
            signs[reached] = 1.0 if y[0, i] == k - 1 else -1.0
            t[reached] = -(eta[0, i] + eta[k, i])
            reached += y[0, i] >= k - 1
        tails(settings[0], signs, t[:reached], log_tail, slope, tail_curvature)
        j = 0
        for i in range(len(value)):
            if y[0, i] < k - 1:
                continue
            value[i] += log_tail[j]
            gradient[k, i] = -slope[j]
            gradient[0, i] -= slope[j]
            if order > 1:
                curvature[k, k, i] = curvature[0, k, i] = curvature[k, 0, i] = tail_curvature[j]
                curvature[0, 0, i] += tail_curvature[j]
            j += 1


@compiled
def _summed_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


class Continuation(Ordered):
    single_kernel = _single_kernel
    summed_kernel = _summed_kernel
    takes = ("link", "nonparallel", "thresholds")

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        shares = self.shares(y, weights)
        stopping = (shares / np.cumsum(shares[::-1])[::-1])[:-1]
        return self._start_at(-self.link.quantile(stopping), offset)

    def recession(self, y: Array) -> tuple[Array, Array]:
        counts = self.counts(y)
        beyond = np.cumsum(counts[::-1], axis=0)[-2::-1]
        return binary_recession(self._cut_loadings, beyond > 0, counts[:-1] > 0)

    def limit(self, drift: Array) -> Array:
        if self._is_tied:
            return self._tied_limit(drift)
        return np.insert(super().limit(drift[0] + drift[1:]), 0, 0.0, axis=0)

    @property
    def wording(self) -> Wording:
        def meaning(part: Part, copy: int) -> str:
            cut = self.levels[copy] if part.sets else "any given level"
            return f"{self.link.chance} of {self.outcome.name} going beyond {cut}, having reached it"

        return self._wording(f"Continuation-ratio ordinal regression, {self.link.name} link", meaning)
