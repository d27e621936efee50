"""Counts with mean mu and variance mu + mu² / theta. The predictors are log mu and log theta."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.counts.base import CountFamily, Counts
from oddsmith.families.counts.special import log_excess, stirling
from oddsmith.families.counts.zeros import HURDLE, INFLATED, PLAIN, floored, inflate, truncate
from oddsmith.families.elementary import exp
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

_THETA = Part(
    "dispersion",
    parameter="theta",
    logged=True,
    delayed=True,
    boundary="The counts are not overdispersed: theta is infinite, and the fit is that of the Poisson model.",
)
_REMEMBERED = 256


class NegativeBinomial(CountFamily):
    """Overdispersed counts, with variance mu + mu² / theta. Theta is estimated with the coefficients."""

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "NegativeBinomialCounts":
        return NegativeBinomialCounts(outcome, self.parts(outcome, right, sides, _THETA), self.form)


@compiled
def _free_of_mean(y: float, theta: float) -> tuple[float, float, float]:
    """The terms of the log-probability that lack mu, and their derivatives in log theta."""
    if y == 0:
        return 0.0, 0.0, 0.0
    both, alone, share = stirling(theta + y), stirling(theta), y / (theta + y)
    value = both[0] - alone[0] - stirling(y)[0] - (math.log(2 * math.pi * y) + math.log1p(y / theta)) / 2
    slope = theta * (both[1] - alone[1])
    return value, slope + share / 2, slope + theta * theta * (both[2] - alone[2]) - share * (1 - share) / 2


@compiled
def _plain(y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
    """Stirling's form of the gamma functions, in which nothing cancels as theta or y grows."""
    remembered, known = np.empty((_REMEMBERED, 3)), np.zeros(_REMEMBERED, np.bool_)
    log_theta = theta = math.nan
    work = np.empty((4, len(y)))
    thetas, bends, shares, ratios = work[0], work[1], work[2], work[3]
    for i in range(len(y)):
        if eta[1, i] != log_theta:
            log_theta, theta = eta[1, i], math.exp(min(eta[1, i], 200.0))
            known.fill(False)
        count, thetas[i] = y[i], theta
        place = int(min(count, _REMEMBERED - 1.0))
        if place != count:
            value[i], gradient[1, i], bends[i] = _free_of_mean(count, theta)
            continue
        if not known[place]:
            remembered[place, 0], remembered[place, 1], remembered[place, 2] = _free_of_mean(count, theta)
            known[place] = True
        value[i], gradient[1, i], bends[i] = remembered[place, 0], remembered[place, 1], remembered[place, 2]
    for i in range(len(y)):
        count, mean, theta = y[i], exp(eta[0, i]), thetas[i]
        inverse = 1 / (theta + mean)
        error, ratio = (count - mean) * inverse, (theta + count) * inverse
        excess, each = theta * log_excess(error, ratio), 1 / count
        counted = count * log_excess(-theta * error * each, mean * ratio * each)
        value[i] += excess + (counted if count > 0 else theta * error)
        gradient[0, i] = theta * error
        gradient[1, i] += excess
        bends[i] += excess + theta * error * error * (theta / (theta + count))
        shares[i], ratios[i] = mean * inverse, ratio
    for i in range(len(y) if order > 1 else 0):
        curvature[0, 0, i], curvature[1, 1, i] = ratios[i] * shares[i] * thetas[i], -bends[i]
        curvature[0, 1, i] = curvature[1, 0, i] = -shares[i] * gradient[0, i]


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


class NegativeBinomialCounts(Counts):
    kernel = _kernel

    @property
    def title(self) -> str:
        return self.titled("negative binomial")

    def facts(self) -> list[tuple[str, str]]:
        return [("Variance", "mean + mean² / theta"), *super().facts()]

    def information(self, y: Array, eta: Array) -> Array:
        """As in R's glm.nb, theta keeps its observed information. It is orthogonal to the mean."""
        if self.form != PLAIN:
            return super().information(y, eta)
        information = self.derivatives(y, eta)[2]
        information[0, 0] = self.derivatives(np.exp(eta[0]), eta)[2][0, 0]
        information[0, 1] = information[1, 0] = 0
        return information

    def law(self, eta: Array) -> Any:
        from scipy.stats import nbinom, poisson

        mean, theta = np.exp(eta[0]), np.exp(np.minimum(eta[1], 200.0))
        # SciPy's parameter theta / (theta + mean) would round to 1.
        return poisson(mean) if np.all(mean < 1e-9 * theta) else nbinom(theta, theta / (theta + mean))

    def plain_variance(self, eta: Array) -> Array:
        return np.exp(eta[0]) + np.exp(2 * eta[0] - eta[1])
