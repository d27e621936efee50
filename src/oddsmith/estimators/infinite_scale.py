"""Scales that run to zero or infinity, as that of a group seen only in neighbouring or only in end levels.

The other coefficients follow along a curve, so no straight direction is flat. The test is to walk on:
hold the scale ever further out, fit the rest again, and see whether the likelihood ever falls.
"""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.flat_directions import Divergence
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.starting_values import constant_start
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Optimum, newton
from oddsmith.optimize.subspace import Subspace

# The variance of a log scale, at one unit of weight a row, above which it may be running off.
_VAGUE = 16.0
_STRIDE, _MOST_STRIDES = 0.5, 50


def vague_scales(likelihood: Likelihood, space: Subspace, information: Array | None) -> Array:
    """The free scales that the information does not pin down; with None, all of them."""
    model, executor = likelihood.model, likelihood.executor
    scales = model.indices(part.divides for part in model.distribution.parts)
    if not len(scales) or model.distribution.ordered_sets:
        return scales[:0]
    scales = np.intersect1d(scales, space.free)
    if information is None:
        return scales
    variances = space.inverse(information).diagonal()[scales] * executor.weight / executor.rows
    return scales[~(variances < _VAGUE)]


def find_drift(likelihood: Likelihood, estimate: Estimate) -> tuple[Array, Divergence] | None:
    """A point far along the way of one scale that has no finite estimate, and what has run off there."""
    space = estimate.space
    suspects = vague_scales(likelihood, space, estimate.information if estimate.converged else None)
    for place in sorted(suspects, key=lambda place: -abs(estimate.parameters[place]))[:10]:
        if path := _walk(likelihood, estimate, place):
            layout, pivots = likelihood.model.layout, np.array([place])
            held = space.holding(pivots, np.zeros(1))
            home = newton(likelihood, constant_start(likelihood), held, likelihood.tolerance)
            if home.evaluation.value < path[-1].evaluation.value - 1e-7:
                return path[-1].point, Divergence(
                    _tangent(path[-1], held, place), pivots, _limits(layout, path)
                )
            # A scale of 1 fits as well: the data say nothing about it, and it is not running anywhere.
            null_directions = _tangent(home, held, place)
            return home.point, Divergence(
                null_directions, pivots, np.where(layout.moved(null_directions)[:, 0], np.nan, 0.0)
            )
    return None


def _walk(likelihood: Likelihood, estimate: Estimate, place: int) -> list[Optimum] | None:
    """The fits with the scale held ever further out, if the likelihood levels off without falling."""
    point, best = estimate.parameters, estimate.value - likelihood.constant
    noise = 1e-8 * likelihood.executor.weight / likelihood.executor.rows + 1e-13 * abs(best)
    stride, move = np.copysign(_STRIDE, point[place]), 0 * point
    path: list[Optimum] = []
    for _ in range(_MOST_STRIDES):
        held = estimate.space.holding(np.array([place]), point[[place]] + stride)
        # What follows a scale grows or shrinks with it.
        starts = [held.entered(point + share * move) for share in (0, np.exp(-_STRIDE), 1, np.exp(_STRIDE))]
        start = max(starts, key=lambda start: np.nan_to_num(likelihood(start, 1).value, nan=-np.inf))
        path.append(newton(likelihood, start, held, likelihood.tolerance, iterations=60))
        gain = path[-1].evaluation.value - best
        if not gain > -10 * noise:
            return None
        point, move, best = path[-1].point, path[-1].point - point, best + max(gain, 0)
        if len(path) > 5 and gain < 10 * noise:
            return path
    return None


def _limits(layout: Layout, path: list[Optimum]) -> Array:
    """A coefficient is infinite if its strides along the path do not shrink."""
    first, second, last = (ascent.point for ascent in path[-3:])
    earlier, later = layout.reported(second - first), layout.reported(last - second)
    growing = (np.abs(later) > 0.05 * np.abs(layout.scales)) & (later * earlier > 0.8 * earlier**2)
    return np.where(growing, np.copysign(np.inf, later), 0.0)


def _tangent(ascent: Optimum, held: Subspace, place: int) -> Array:
    """As a column, how the fit within `held` moves with the scale at `place`."""
    information = ascent.evaluation.information
    assert information is not None
    reduced = held.reduced(information)
    sizes = np.sqrt(np.abs(reduced.diagonal())) + 1e-150
    pull = held.pulled(information[:, place]) / sizes
    tangent = -held.expanded(np.linalg.lstsq(reduced / sizes / sizes[:, None], pull, 1e-12)[0] / sizes)
    tangent[place] = 1
    return np.where(np.abs(tangent) < 1e-6, 0.0, tangent)[:, None]


def undetermined(found: Divergence) -> Divergence:
    """With no signs, as for a location that can lie anywhere between two thresholds at a scale of zero."""
    return replace(found, limits=np.where(found.limits == 0, 0.0, np.nan))
