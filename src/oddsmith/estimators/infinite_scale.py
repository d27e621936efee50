"""Scales that run to zero or infinity, as that of a group seen only in neighbouring or only in end levels.

The other coefficients follow along a curve, so no straight direction is flat. The test is to trace the
profile likelihood: hold the scale ever further out, fit the rest again, and see whether it ever falls.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.flat_directions import SAME_HEIGHT, FlatDirections
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.starting_values import constant_start
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.line_search import ROUNDING
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Optimum
from oddsmith.optimize.subspace import Subspace

# The variance of a log scale, at one unit of weight a row, above which it may be running off.
_VAGUE_VARIANCE = 16.0
# Each profile costs dozens of fits, so only the largest suspects get one.
_MOST_PROFILES = 10
# The profile's steps in the log scale, and how many it takes at least and at most.
_STRIDE = 0.5
_FEWEST_STRIDES = 6
_MOST_STRIDES = 50
# The Newton steps allowed for each, which starts close to its maximum.
_ITERATIONS = 60
# A profile is level if it changes by less than this, at one unit of weight a row, plus rounding error.
_LEVEL = 1e-7
# A coefficient is running off if its last step exceeds the first of these, on its column's scale, and is at
# least the second times the step before.
_LEAST_STEP = 0.05
_LEAST_STEP_RATIO = 0.8
# In the tangent, smaller singular values and smaller entries than these are the solver's error.
_RANK_TOLERANCE = 1e-12
_NEGLIGIBLE_SLOPE = 1e-6
# Added to a divisor that may be 0. Its square is still a number.
_TINY = 1e-150


def vague_scales(likelihood: Likelihood, space: Subspace, information: Array | None) -> Array:
    """The indices of the free scales that the information does not pin down; with None, of all of them."""
    model = likelihood.model
    scales = model.indices(part.divides for part in model.distribution.parts)
    if not len(scales) or model.distribution.constraints:
        return scales[:0]
    scales = np.intersect1d(scales, space.free)
    if information is None:
        return scales
    mean_weight = likelihood.executor.weight / likelihood.executor.rows
    variances = space.inverse(information).diagonal()[scales] * mean_weight
    return scales[~(variances < _VAGUE_VARIANCE)]


def find_infinite_scale(likelihood: Likelihood, estimate: Estimate) -> tuple[Array, FlatDirections] | None:
    """A point far along the profile of one scale that has no finite estimate, and what has run off there."""
    layout = likelihood.model.layout
    suspects = vague_scales(likelihood, estimate.space, estimate.information if estimate.converged else None)
    for index in sorted(suspects, key=lambda index: -abs(estimate.parameters[index]))[:_MOST_PROFILES]:
        profile = _level_profile(likelihood, estimate, index)
        if profile is None:
            continue
        pivots = np.array([index])
        unit_scale = estimate.space.holding(pivots, np.zeros(1))
        unscaled = newton(likelihood, constant_start(likelihood), unit_scale, likelihood.tolerance)
        if unscaled.evaluation.value < profile[-1].evaluation.value - SAME_HEIGHT:
            tangent = _tangent(profile[-1], unit_scale, index)
            return profile[-1].point, FlatDirections(tangent, pivots, _limits(layout, profile))
        # A scale of 1 fits as well: the data say nothing about it, and it is not running anywhere.
        tangent = _tangent(unscaled, unit_scale, index)
        limits = np.where(layout.reported_directions(tangent)[:, 0], np.nan, 0.0)
        return unscaled.point, FlatDirections(tangent, pivots, limits)
    return None


def _level_profile(likelihood: Likelihood, estimate: Estimate, index: int) -> list[Optimum] | None:
    """The fits with the scale held ever further out, if the likelihood levels off without falling."""
    point = estimate.parameters
    highest = estimate.value - likelihood.constant
    mean_weight = likelihood.executor.weight / likelihood.executor.rows
    noise = _LEVEL * mean_weight + 10 * ROUNDING * abs(highest)
    stride = np.copysign(_STRIDE, point[index])
    last_move = 0 * point
    profile: list[Optimum] = []
    for _ in range(_MOST_STRIDES):
        space = estimate.space.holding(np.array([index]), point[[index]] + stride)
        # What follows a scale grows or shrinks with it.
        growths = (0, np.exp(-_STRIDE), 1, np.exp(_STRIDE))
        starts = [space.entered(point + growth * last_move) for growth in growths]
        start = max(starts, key=lambda start: np.nan_to_num(likelihood(start, 1).value, nan=-np.inf))
        profile.append(newton(likelihood, start, space, likelihood.tolerance, iterations=_ITERATIONS))
        gain = profile[-1].evaluation.value - highest
        if not gain > -noise:
            return None
        if len(profile) >= _FEWEST_STRIDES and gain < noise:
            return profile
        last_move = profile[-1].point - point
        point = profile[-1].point
        highest += max(gain, 0)
    return None


def _limits(layout: Layout, profile: list[Optimum]) -> Array:
    """A coefficient is infinite if its steps along the profile are not small, and do not shrink."""
    first, second, last = (optimum.point for optimum in profile[-3:])
    earlier = layout.reported(second - first)
    later = layout.reported(last - second)
    is_large = np.abs(later) > _LEAST_STEP * np.abs(layout.scales)
    growing = is_large & (later * earlier > _LEAST_STEP_RATIO * earlier**2)
    return np.where(growing, np.copysign(np.inf, later), 0.0)


def _tangent(optimum: Optimum, space: Subspace, index: int) -> Array:
    """As a column, how the maximum within `space` moves with the scale at `index`: -H⁻¹ H[:, index]."""
    information = optimum.evaluation.information
    assert information is not None
    reduced = space.reduced(information)
    roots = np.sqrt(np.abs(reduced.diagonal())) + _TINY
    coupling = space.pulled(information[:, index]) / roots
    scaled_tangent = np.linalg.lstsq(reduced / roots / roots[:, None], coupling, _RANK_TOLERANCE)[0]
    tangent = -space.expanded(scaled_tangent / roots)
    tangent[index] = 1
    return np.where(np.abs(tangent) < _NEGLIGIBLE_SLOPE, 0.0, tangent)[:, None]
