"""A correction for the way in which the other coordinates still drift with the variances.

A `Geometry` holds the likelihood's curvature fixed. But a larger variance takes the groups to where their
likelihood is flatter, and in a logit model it also enlarges the coefficients. Left alone, that dependence
makes the variances the slowest parameters to mix. So, with t the variances' coordinates, each other coordinate
z is first replaced by

    z exp(a't) + b't.

This too is an exact change of variable, whatever a and b are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.uncounted import uncounted
from oddsmith.families.elementary import exp

# How many pairs of opposite positions estimate a and b. The gradient is nearly linear, so a few are enough.
_PAIRS = 12
# A trend is not to be trusted far beyond where it was measured, so t levels off at this many posterior SDs.
_REACH = 2.0


class Drift(NamedTuple):
    """Each coordinate's a in `stretches` and b in `shifts`, (variances, coefficients and effects)."""

    stretches: Array
    shifts: Array


def no_drift(variances: int, linear: int) -> Drift:
    return Drift(np.zeros((variances, linear)), np.zeros((variances, linear)))


def estimate_drift(log_density: Callable[[Array], tuple[float, Array]], variances: int, linear: int) -> Drift:
    """Compare each coordinate's distribution at one posterior SD above and below the centre of each variance."""
    normals = np.random.default_rng(0).standard_normal((_PAIRS, linear))
    others = np.concatenate([normals, -normals])
    drift = no_drift(variances, linear)
    for k, step in enumerate(np.eye(variances)):
        above, below = (_normal_fit(log_density, others, side * step) for side in (1, -1))
        # A coordinate that is nothing like normal on either side is left as it is.
        slopes = (above - below) / (2 * _REACH * math.tanh(1 / _REACH))
        drift.shifts[k], drift.stretches[k] = np.where(np.isfinite(slopes).all(axis=0), slopes, 0)
    return drift


def _normal_fit(
    log_density: Callable[[Array], tuple[float, Array]], others: Array, variances: Array
) -> Array:
    """Each coordinate's mean and log SD given the `variances`, or NaN.

    A normal's log density has the gradient (mean - z) / SD², so both come from a regression of that on z.
    """
    values, gradients = zip(*(log_density(np.concatenate([z, variances])) for z in others), strict=True)
    scores = np.array(gradients)[:, : others.shape[1]]
    precisions = -(scores * others).sum(axis=0) / (others**2).sum(axis=0)
    fit = np.array([scores.mean(axis=0) / precisions, -np.log(precisions) / 2])
    return fit if np.isfinite(values).all() else np.full_like(fit, np.nan)


@uncounted
def add_drift(drift: Drift, position: Array, factors: Array, out: Array) -> float:
    """Fill in each coordinate's exp(a't) and its new value. Returns the log Jacobian."""
    variances, linear = drift.shifts.shape
    for j in range(linear):
        factors[j] = out[j] = 0.0
    for k in range(variances):
        t = _REACH * math.tanh(position[linear + k] / _REACH)
        for j in range(linear):
            factors[j] += drift.stretches[k, j] * t
            out[j] += drift.shifts[k, j] * t
    total = 0.0
    for j in range(linear):
        total += factors[j]
        factors[j] = exp(factors[j])
        out[j] += factors[j] * position[j]
    return total


@uncounted
def drift_backward(drift: Drift, position: Array, factors: Array, gradient: Array) -> None:
    """Carry the gradient back through `add_drift`, with that of its log Jacobian added."""
    variances, linear = drift.shifts.shape
    for k in range(variances):
        total = 0.0
        for j in range(linear):
            total += drift.stretches[k, j] * (gradient[j] * factors[j] * position[j] + 1)
            total += drift.shifts[k, j] * gradient[j]
        gradient[linear + k] += total / math.cosh(position[linear + k] / _REACH) ** 2
    for j in range(linear):
        gradient[j] *= factors[j]
