"""Newton's method and BFGS, with a line search, for any smooth objective to be maximised.

Both stop on the Newton decrement g' H⁻¹ g: twice the gain still to come, and the squared distance
to the maximum in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.factorisation import factorised
from oddsmith.optimize.subspace import Subspace


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An objective's value, its gradient and, if order 2 was asked for, minus its Hessian."""

    value: float
    gradient: Array
    information: Array | None = None


Function: TypeAlias = Callable[[Array, int], Evaluation]
# For a point and a step, the share of the step that reaches the first wall, and that wall's normal.
Fence: TypeAlias = Callable[[Array, Array], tuple[float, Array | None]]


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a solver stopped, and the `step` that it would take next.

    It has `stalled` when the gains shrink only geometrically, as they do on the way to infinity.
    `definite` says that the information was clearly positive definite.
    """

    status: Literal["converged", "stalled", "blocked", "failed"]
    point: Array
    evaluation: Evaluation
    step: Array
    definite: bool = False
    wall: Array | None = None


class _Curvature:
    """Solves with an information matrix. Where that is not positive definite, its eigenvalues' sizes serve."""

    def __init__(self, information: Array) -> None:
        factor = factorised(information)
        pivot = 0.0 if factor is None else factor.pivot
        self.definite, self.factor = bool(pivot > 1e-11), factor if pivot > 1e-14 else None
        if self.factor is None:
            diagonal = np.abs(information.diagonal())
            self.scales = 1 / np.sqrt(np.maximum(diagonal, 1e-18 * diagonal.max() + 1e-200))
            scaled = np.nan_to_num(information * self.scales * self.scales[:, None])
            sizes, self.vectors = np.linalg.eigh(scaled)
            self.sizes = np.maximum(np.abs(sizes), 1e-12)

    def solve(self, gradient: Array) -> Array:
        if self.factor is not None:
            return self.factor.solve(gradient)
        shares = self.vectors.T @ (self.scales * gradient)
        # Rounding error must not send the step along a direction in which nothing changes.
        shares[np.abs(shares) < 1e-13 * np.abs(shares).max()] = 0
        return self.scales * (self.vectors @ (shares / self.sizes))


def _search(
    function: Function, point: Array, current: Evaluation, step: Array, length: float, order: int
) -> tuple[float, Evaluation]:
    """Shorten the step until the objective rises, or falls by no more than rounding error."""
    slope, noise = step @ current.gradient, 1e-13 * abs(current.value) + 1e-13
    for _ in range(40):
        trial = function(point + length * step, order)
        gain = trial.value - current.value
        # Close to the maximum, the gradient is a better judge than a difference of large values.
        settled = slope < 1e-6 and gain > -1e-6 and abs(step @ trial.gradient) < slope
        if (gain >= 1e-4 * length * slope - noise or settled) and np.isfinite(trial.gradient).all():
            return length, trial
        length *= 0.5 if gain > -4 * length * slope else 0.2
    return 0.0, current


def _longest(point: Array, step: Array) -> float:
    """Working coefficients are of order 1, so a step far beyond that comes from a curvature near zero."""
    return min(1.0, (5 + np.abs(point).max(initial=0)) / (np.abs(step).max(initial=0) + 1e-300))


def newton(
    function: Function,
    start: Array,
    space: Subspace,
    tolerance: float,
    *,
    guess: Array | None = None,
    costly: bool = False,
    patient: bool = True,
    fence: Fence | None = None,
    iterations: int = 200,
) -> Optimum:
    """Climb from `start` within `space`.

    `guess` stands in for the first information. A `costly` information is reused for several
    steps. When the ascent stalls, a `patient` solver leaps ahead, and another returns.
    """
    point = space.entered(start)
    current = function(point, 2 if guess is None else 1)
    if not np.isfinite(current.value):
        return Optimum("failed", point, current, 0 * point)
    curvature = None if guess is None else _Curvature(space.reduced(guess))
    last = last_exact = best = np.inf
    slow, idle, length = 0, 0, 1.0
    for remaining in range(iterations, -1, -1):
        if exact := current.information is not None:
            curvature = _Curvature(space.reduced(current.information))
        assert curvature is not None
        step = space.expanded(curvature.solve(space.pulled(current.gradient)))
        decrement = float(step @ current.gradient)
        if exact:
            # A decrement that is tiny and has stopped falling is rounding error.
            idle = idle + 1 if 0.95 * best < decrement < 1e7 * min(tolerance, 1e-13) else 0
            if decrement <= tolerance or idle > 2:
                return Optimum("converged", point, current, step, curvature.definite)
            slow = slow + 1 if length == 1 and 0.15 < decrement / last_exact < 0.95 else 0
            last_exact, best = decrement, min(best, decrement)
        if not remaining or not np.isfinite(decrement):
            break
        if slow >= 3 and not patient:
            return Optimum("stalled", point, current, step, curvature.definite)
        rate, last = decrement / last, decrement
        # Go on with the old information while it serves well, unless the next point should be the last.
        # A step with old information leaves four times the share of the decrement that Newton's step left.
        serves = rate < 0.05 if exact else 0 < rate < 1e-3
        reuse = costly and serves and decrement * max(4 * rate, 1e-6) > tolerance
        reach, wall = (np.inf, None) if fence is None else fence(point, step)
        if slow >= 3 and reach > 8 and decrement < 1:
            slow, leap = 0, function(point + 8 * step, 2)
            if leap.value >= current.value + 0.7 * decrement - 1e-13 * abs(current.value):
                point, current = point + 8 * step, leap
                continue
        order = 1 if reuse and remaining > 1 and reach > 1 else 2
        # For a wide model these matrices are the bulk of the memory, so they go before the next is made.
        current, curvature = replace(current, information=None), curvature if order == 1 else None
        length, current = _search(function, point, current, step, min(reach, _longest(point, step)), order)
        if not length:
            break
        point = point + length * step
        if length == reach:
            return Optimum("blocked", point, current, step, wall=wall)
    return Optimum("failed", point, function(point, 2), step)


def quasi_newton(
    function: Function, start: Array, space: Subspace, tolerance: float, guess: Array, iterations: int = 500
) -> Optimum:
    """BFGS, from gradients alone. `guess` is roughly the information near the maximum."""
    point = space.entered(start)
    current = function(point, 1)
    if not np.isfinite(current.value):
        return Optimum("failed", point, current, 0 * point)
    curvature = _Curvature(space.reduced(guess))
    history: list[tuple[Array, Array, float]] = []
    best = np.inf
    for _ in range(iterations):
        gradient = space.pulled(current.gradient)
        move = _two_loops(curvature, history, gradient)
        step, decrement = space.expanded(move), float(move @ gradient)
        if decrement <= tolerance or best < decrement < 1e4 * min(tolerance, 1e-12):
            return Optimum("converged", point, current, step, curvature.definite)
        best = min(best, decrement)
        length, trial = _search(function, point, current, step, _longest(point, step), 1)
        if not length:
            break
        change = gradient - space.pulled(trial.gradient)
        if (bend := length * float(move @ change)) > 1e-8 * length**2 * decrement:
            history.append((length * move, change, bend))
        point, current = point + length * step, trial
    return Optimum("failed", point, current, step)


def _two_loops(curvature: _Curvature, history: list[tuple[Array, Array, float]], gradient: Array) -> Array:
    """The BFGS inverse times the gradient, from the first curvature and each (move, change of gradient)."""
    shares = []
    for move, change, bend in reversed(history):
        shares.append(move @ gradient / bend)
        gradient = gradient - shares[-1] * change
    result = curvature.solve(gradient)
    for (move, change, bend), share in zip(history, reversed(shares), strict=True):
        result = result + (share - change @ result / bend) * move
    return result
