"""The priors' compiled log densities, and the map from free variance parameters to a term's F."""

import math
from functools import partial

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.priors import EXPONENTIAL, GAUSSIAN
from oddsmith.estimators.bayes.standardise import uncounted
from oddsmith.runtime import compiled


@uncounted
def log_prior(priors: Array, row: int, value: float) -> tuple[float, float]:
    """Up to a constant, and its derivative."""
    form, scale, df = priors[row, 0], priors[row, 2], priors[row, 3]
    t = (value - priors[row, 1]) / scale
    if form == GAUSSIAN:
        return -t * t / 2, -t / scale
    if form == EXPONENTIAL:
        return -t, -1 / scale
    return -(df + 1) / 2 * math.log1p(t * t / df), -(df + 1) * t / (df + t * t) / scale


@uncounted
def combination_prior(priors: Array, row: int, combined: float) -> tuple[float, float]:
    """As `log_prior`, where a positive prior is on the exponential."""
    if not priors[row, 4]:
        return log_prior(priors, row, combined)
    value, slope = log_prior(priors, row, math.exp(combined))
    return value + combined, slope * math.exp(combined) + 1


@compiled
def prior_slopes(priors: Array, combined: Array, slopes: Array, weights: Array) -> None:
    """For combinations (points, coefficients): the log priors' slopes, and stand-ins for their curvatures."""
    for i in range(len(combined)):
        for row in range(len(priors)):
            slope = slopes[i, row] = combination_prior(priors, row, combined[i, row])[1]
            away = priors[row, 1] - combined[i, row]
            weights[i, row] = 2 - slope if priors[row, 4] else slope / away if away else priors[row, 2] ** -2


@compiled
def softplus(free: float) -> tuple[float, float]:
    """log(1 + e^free), and its derivative."""
    small = math.exp(-abs(free))
    return max(free, 0.0) + math.log1p(small), (1.0 if free > 0 else small) / (1 + small)


@partial(uncounted, no_cpython_wrapper=False)
def fill_factor(free: Array, priors: Array, shapes: Array, factor: Array) -> float:
    """F from a term's free variance parameters. Returns their log prior.

    A standard deviation is its prior's scale times a softplus. Unlike a logarithm, that leaves a light
    tail as light as it is, where a logarithm would make it a wall. A partial correlation is a tanh.
    """
    q, pair, total = len(factor), 0, 0.0
    for i in range(q):
        size, rise = softplus(free[i])
        left = priors[i, 2] * size
        total += log_prior(priors, i, left)[0] + math.log(rise)
        for j in range(i):
            kept = 1 / math.cosh(free[q + pair])
            factor[i, j], left = left * math.tanh(free[q + pair]), left * kept
            total += 2 * shapes[pair] * math.log(kept)
            pair += 1
        factor[i, i] = left
    return total


@compiled
def describe_factor(factor: Array, out: Array) -> None:
    """The standard deviations of FF', then its correlations (i, j < i)."""
    q, pair = len(factor), 0
    for i in range(q):
        out[i] = 0.0
        for k in range(i + 1):
            out[i] = math.hypot(out[i], factor[i, k])
        for j in range(i):
            out[q + pair] = 0.0
            for k in range(j + 1):
                out[q + pair] += factor[i, k] / out[i] * factor[j, k] / out[j]
            pair += 1
