"""P(y) = mu^y exp(-mu) / y!, with log mu = eta."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Ratio
from oddsmith.families.base import Kernel, Traits
from oddsmith.families.counts.base import MIXTURE_RESTARTS, CountFamily, CountLaw, Counts, count_wording
from oddsmith.families.counts.zeros import INFLATED, PLAIN, modify_zeros
from oddsmith.families.elementary import exp
from oddsmith.families.outcomes import Outcome
from oddsmith.families.special import log_excess, stirling
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(256)])


class Poisson(CountFamily):
    """Counts whose variance equals their mean. Write `offset(log(exposure))` in the formula for rates."""

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "PoissonCounts":
        main, *others = self.parts(outcome, right, sides)
        if self.form == PLAIN and (outcome.lowest, outcome.highest) == (0, 1) and not right.offsets:
            main = replace(main, ratio=Ratio.RISK)
        return PoissonCounts(outcome, (main, *others), self.form)


@compiled
def _plain_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    counts = y[0]
    tabled = True
    for i in range(len(counts)):
        count = counts[i]
        mean = exp(eta[0, i])
        entry = int(min(max(count, 0.0), len(_LOG_FACTORIALS) - 1.0))
        tabled &= entry == count
        value[i] = count * eta[0, i] - mean - _LOG_FACTORIALS[entry]
        gradient[0, i] = count - mean
        if order > 1:
            curvature[0, 0, i] = mean
    if tabled:
        return
    for i in range(len(counts)):
        count = counts[i]
        if count >= len(_LOG_FACTORIALS) or count != int(count):
            # The terms above grow like y log y and cancel; these do not.
            mean = math.exp(eta[0, i])
            shortfall = log_excess((mean - count) / count, mean / count)
            value[i] = count * shortfall - stirling(count)[0] - math.log(2 * math.pi * count) / 2


@compiled
def _modified_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    modify_zeros(_plain_kernel, settings, y, eta, order, value, gradient, curvature)


class PoissonCounts(Counts):
    @property
    def kernel(self) -> Kernel:
        return _plain_kernel if self.form == PLAIN else _modified_kernel

    @cached_property
    def traits(self) -> Traits:
        plain = self.form == PLAIN
        restarts = MIXTURE_RESTARTS if self.form == INFLATED else 0
        is_risk = self.main.ratio is Ratio.RISK
        return Traits(
            canonical=plain, fixed_variance=plain, working_variance=is_risk, firth=plain, restarts=restarts
        )

    def relative_curvature_slopes(self, eta: Array) -> tuple[float, float] | None:
        return (1.0, 1.0) if self.form == PLAIN else None

    def count_information(self, eta: Array) -> Array:
        """The log link is canonical for a truncated count too, so any count has the expected curvature."""
        if self.form == PLAIN:
            return np.exp(eta)[None]
        return np.maximum(self.derivatives(np.ones(eta.shape), eta)[2], 0.0)

    def law(self, eta: Array) -> CountLaw:
        from scipy.stats import poisson

        return poisson(np.exp(eta[0]))

    def plain_variance(self, eta: Array) -> Array:
        return np.exp(eta[0])

    @property
    def wording(self) -> Wording:
        return count_wording(self, "Poisson")
