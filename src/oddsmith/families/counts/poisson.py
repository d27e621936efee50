"""P(y) = mu^y exp(-mu) / y!, with log mu = eta."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.counts.base import CountFamily, Counts
from oddsmith.families.counts.special import log_excess, stirling
from oddsmith.families.counts.zeros import HURDLE, INFLATED, PLAIN, floored, inflate, truncate
from oddsmith.families.elementary import exp
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(256)])


class Poisson(CountFamily):
    """Counts whose variance equals their mean. Write `offset(log(exposure))` in the formula for rates."""

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "PoissonCounts":
        return PoissonCounts(outcome, self.parts(outcome, right, sides), self.form)


@compiled
def _plain(y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
    tabled = True
    for i in range(len(y)):
        count, mean = y[i], exp(eta[0, i])
        place = int(min(max(count, 0.0), len(_LOG_FACTORIALS) - 1.0))
        tabled &= place == count
        value[i], gradient[0, i] = count * eta[0, i] - mean - _LOG_FACTORIALS[place], count - mean
        if order > 1:
            curvature[0, 0, i] = mean
    if tabled:
        return
    for i in range(len(y)):
        count = y[i]
        if count >= len(_LOG_FACTORIALS) or count != int(count):
            # The terms above grow like y log y and cancel; these do not.
            mean = math.exp(eta[0, i])
            shortfall = log_excess((mean - count) / count, mean / count)
            value[i] = count * shortfall - stirling(count)[0] - math.log(2 * math.pi * count) / 2


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    held = floored(eta) if settings[0] == HURDLE else eta
    _plain(y, held, order, value, gradient, curvature)
    if settings[0] == INFLATED:
        inflate(y, eta, order, value, gradient, curvature)
    elif settings[0] == HURDLE:
        at_zero = np.empty_like(value), np.empty_like(gradient), np.empty_like(curvature)
        _plain(np.zeros(len(y)), held, order, *at_zero)
        truncate(y, eta, order, value, gradient, curvature, at_zero)


class PoissonCounts(Counts):
    kernel = _kernel

    @property
    def title(self) -> str:
        return self.titled("Poisson")

    @property
    def canonical(self) -> bool:
        return self.form == PLAIN

    @property
    def has_firth(self) -> bool:
        return self.form == PLAIN

    @property
    def has_fixed_variance(self) -> bool:
        return self.form == PLAIN

    def law(self, eta: Array) -> Any:
        from scipy.stats import poisson

        return poisson(np.exp(eta[0]))

    def plain_variance(self, eta: Array) -> Array:
        return np.exp(eta[0])
