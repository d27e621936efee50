"""Turning a count kernel's results into those of its zero-inflated or hurdle form, in place.

The last predictor is the logit of a probability of zero: of an extra zero, or of any zero at all.
"""

import math

from oddsmith.data.columns import Array
from oddsmith.families.counts.special import log_sum
from oddsmith.families.links import logit_tail
from oddsmith.runtime import compiled

PLAIN, INFLATED, HURDLE = range(3)
# A log mean below which a truncated count's log-likelihood is a straight line, of slope y - 1.
LEAST_LOG_MEAN = -300.0


@compiled
def floored(eta: Array) -> Array:
    """The predictors at which to evaluate a count that is to be truncated, so that 1 - f(0) never underflows."""
    held = eta.copy()
    for i in range(eta.shape[1]):
        if held[0, i] < LEAST_LOG_MEAN:
            held[0, i] = LEAST_LOG_MEAN
    return held


@compiled
def inflate(y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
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
def truncate(
    y: Array,
    eta: Array,
    order: int,
    value: Array,
    gradient: Array,
    curvature: Array,
    at_zero: tuple[Array, ...],
) -> None:
    """P(0) = p, and P(y) = (1 - p) f(y) / (1 - f(0)) above. `at_zero` holds the kernel's results for y = 0."""
    zero_value, zero_gradient, zero_curvature = at_zero
    last = len(eta) - 1
    for i in range(len(y)):
        counted = y[i] > 0
        own, slope, spread = logit_tail(-eta[last, i] if counted else eta[last, i])
        positive = -math.expm1(zero_value[i])
        odds = math.exp(zero_value[i]) / positive
        value[i] = own + (value[i] - math.log(positive) if counted else 0.0)
        if y[i] > 1 and eta[0, i] < LEAST_LOG_MEAN:
            value[i] += (y[i] - 1) * (eta[0, i] - LEAST_LOG_MEAN)
        gradient[last, i] = -slope if counted else slope
        for k in range(last):
            pull = odds * zero_gradient[k, i]
            gradient[k, i] = gradient[k, i] + pull if counted else 0.0
            for m in range(last if order > 1 else 0):
                change = odds * zero_curvature[k, m, i] - pull * zero_gradient[m, i] / positive
                curvature[k, m, i] = curvature[k, m, i] + change if counted else 0.0
                curvature[k, last, i] = curvature[last, k, i] = 0.0
        if order > 1:
            curvature[last, last, i] = spread
