"""The zero-truncated, zero-inflated (Lambert, 1992) and hurdle (Mullahy, 1986) forms of a count kernel f.

In the last two, the last predictor is the logit of a probability p of zero: of an extra one, or of any at all.
"""

import math

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import Kernel, template
from oddsmith.families.links import logit_tail
from oddsmith.families.special import log_sum
from oddsmith.runtime import compiled

PLAIN, INFLATED, HURDLE, TRUNCATED = range(4)
# A log mean below which a truncated count's log-likelihood is a straight line.
LEAST_LOG_MEAN = -300.0


@template
def modify_zeros(
    kernel: Kernel,
    settings: Array,
    y: Array,
    eta: Array,
    order: int,
    value: Array,
    gradient: Array,
    curvature: Array,
) -> None:
    """The form is the first of the settings."""
    form = settings[0]
    count_eta = eta if form == INFLATED else floored(eta)
    kernel(settings, y, count_eta, order, value, gradient, curvature)
    if form == INFLATED:
        _inflate(y[0], eta, order, value, gradient, curvature)
    else:
        at_zero = np.empty_like(value), np.empty_like(gradient), np.empty_like(curvature)
        kernel(settings, np.zeros_like(y), count_eta, order, at_zero[0], at_zero[1], at_zero[2])
        _truncate(y[0], eta[: len(eta) - (form == HURDLE)], order, value, gradient, curvature, at_zero)
        if form == HURDLE:
            _add_hurdle(y[0], eta, order, value, gradient, curvature)


@compiled
def floored(eta: Array) -> Array:
    """The predictors at which to evaluate a count that is to be truncated, so that 1 - f(0) never underflows."""
    held = eta.copy()
    for i in range(eta.shape[1]):
        if held[0, i] < LEAST_LOG_MEAN:
            held[0, i] = LEAST_LOG_MEAN
    return held


@compiled
def _inflate(y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
    """P(y) = p [y = 0] + (1 - p) f(y)."""
    last = len(eta) - 1
    for i in range(len(y)):
        log_ordinary, p, spread = logit_tail(-eta[last, i])
        # The chances, given y, that the row is an extra zero and that it is an ordinary count.
        extra, ordinary = 0.0, 1.0
        if y[i] == 0:
            odds = eta[last, i] - value[i]
            extra, ordinary = 1 / (1 + math.exp(-odds)), 1 / (1 + math.exp(odds))
            value[i] = log_sum(eta[last, i], value[i])
        value[i] += log_ordinary
        gradient[last, i] = extra - p
        if order > 1:
            curvature[last, last, i] = spread - extra * ordinary
            for k in range(last):
                mixed = extra * ordinary * gradient[k, i] if ordinary else 0.0
                curvature[k, last, i] = curvature[last, k, i] = mixed
                for m in range(last):
                    curvature[k, m, i] = (
                        ordinary * curvature[k, m, i] - mixed * gradient[m, i] if ordinary else 0.0
                    )
        for k in range(last):
            gradient[k, i] = ordinary * gradient[k, i] if ordinary else 0.0


@compiled
def _truncate(
    y: Array,
    eta: Array,
    order: int,
    value: Array,
    gradient: Array,
    curvature: Array,
    at_zero: tuple[Array, ...],
) -> None:
    """P(y) = f(y) / (1 - f(0)) for y > 0, and 1 for a zero. `at_zero` holds the kernel's results for y = 0."""
    zero_value, zero_gradient, zero_curvature = at_zero
    for i in range(len(y)):
        counted = y[i] > 0
        positive = -math.expm1(zero_value[i])
        odds = math.exp(zero_value[i]) / positive
        value[i] = value[i] - math.log(positive) if counted else 0.0
        for k in range(len(eta)):
            slope = odds * zero_gradient[k, i]
            gradient[k, i] = gradient[k, i] + slope if counted else 0.0
            for m in range(len(eta) if order > 1 else 0):
                change = odds * zero_curvature[k, m, i] - slope * zero_gradient[m, i] / positive
                curvature[k, m, i] = curvature[k, m, i] + change if counted else 0.0
        if y[i] > 1 and eta[0, i] < LEAST_LOG_MEAN:
            value[i] += gradient[0, i] * (eta[0, i] - LEAST_LOG_MEAN)


@compiled
def _add_hurdle(y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
    """P(0) = p, and above zero 1 - p times the truncated probability."""
    last = len(eta) - 1
    for i in range(len(y)):
        sign = -1.0 if y[i] > 0 else 1.0
        log_side, slope, spread = logit_tail(sign * eta[last, i])
        value[i] += log_side
        gradient[last, i] = sign * slope
        if order > 1:
            curvature[last, last, i] = spread
            for k in range(last):
                curvature[k, last, i] = curvature[last, k, i] = 0.0
