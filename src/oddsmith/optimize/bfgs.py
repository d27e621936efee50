"""The BFGS method, preconditioned by an information matrix (Nocedal and Wright, 2006, chapters 6 and 7).

It needs only gradients. Starting from a good guess at the information, it takes a handful of steps.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.optimize.convergence import counted, record_step
from oddsmith.optimize.curvature import Curvature
from oddsmith.optimize.line_search import backtrack, plausible_length
from oddsmith.optimize.optimum import Function, Optimum, Termination
from oddsmith.optimize.subspace import Subspace

# A decrement that rises again within this factor of the tolerance is rounding error, if it is below this size.
_ROUNDING_RANGE = 1e4
_MOST_ROUNDING = 1e-8
# An update needs at least this share of the curvature that was expected, to stay positive definite.
_LEAST_CURVATURE = 1e-8


class _Update(NamedTuple):
    """A move s, the fall y of the gradient over it, and the curvature s'y along it."""

    move: Array
    gradient_fall: Array
    curvature: float


def bfgs(
    function: Function, start: Array, space: Subspace, tolerance: float, guess: Array, iterations: int = 500
) -> Optimum:
    """Maximise `function` within `space`, until the decrement is below `tolerance`.

    `guess` is roughly the information near the maximum.
    """
    function = counted(function)
    point = space.entered(start)
    current = function(point, 1)
    if not np.isfinite(current.value):
        return Optimum(Termination.NOT_FINITE, point, current, 0 * point)
    initial = Curvature(space.reduced(guess))
    updates: list[_Update] = []
    least_decrement = np.inf
    for iteration in range(1, iterations + 1):
        gradient = space.pulled(current.gradient)
        direction = _two_loop_recursion(initial, updates, gradient)
        step = space.expanded(direction)
        decrement = float(direction @ gradient)
        if decrement <= tolerance:
            return Optimum(Termination.CONVERGED, point, current, step, initial.definite)
        if least_decrement < decrement < min(_ROUNDING_RANGE * tolerance, _MOST_ROUNDING):
            return Optimum(Termination.ROUNDING, point, current, step, initial.definite)
        least_decrement = min(least_decrement, decrement)
        length, trial = backtrack(function, point, current, step, plausible_length(point, step), 1)
        record_step("BFGS", iteration, trial.value, decrement, length)
        if not length:
            return Optimum(Termination.NO_ASCENT, point, current, step)
        gradient_fall = gradient - space.pulled(trial.gradient)
        curvature = length * float(direction @ gradient_fall)
        if curvature > _LEAST_CURVATURE * length**2 * decrement:
            updates.append(_Update(length * direction, gradient_fall, curvature))
        point = point + length * step
        current = trial
    return Optimum(Termination.ITERATION_LIMIT, point, current, step)


def _two_loop_recursion(initial: Curvature, updates: list[_Update], gradient: Array) -> Array:
    """The updated inverse information times the gradient, with no matrix formed (Nocedal, 1980)."""
    weights = []
    for move, gradient_fall, curvature in reversed(updates):
        weights.append(move @ gradient / curvature)
        gradient = gradient - weights[-1] * gradient_fall
    direction = initial.solve(gradient)
    for (move, gradient_fall, curvature), weight in zip(updates, reversed(weights), strict=True):
        direction = direction + (weight - gradient_fall @ direction / curvature) * move
    return direction
