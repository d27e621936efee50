"""Maximising a marginal likelihood, in three stages.

1. Scoring steps with a rough, cheap information matrix come near the maximum.
2. BFGS, preconditioned by that matrix, reaches it; or Newton's method, where the true information is cheap.
   A maximum on the boundary is set exactly.
3. The true information confirms it and gives one last Newton step, or shows a saddle to be left.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.estimators.flat_directions import SAME_HEIGHT, confirmed, find_flat_directions
from oddsmith.estimators.multilevel.boundary import off_saddle, onto_boundary
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.starting_values import StartingPoint, starting_point
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.estimators.row_constraints import RowConstraints
from oddsmith.estimators.separation import Separation
from oddsmith.optimize.active_set import ActiveSet, maximise_subject_to
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Evaluation, Optimum, Termination
from oddsmith.optimize.subspace import Subspace

# Tolerances are Newton decrements: squared distances from the maximum, in standard errors.
_TIGHTEST = 1e-10
_LOOSEST = 3e-5
# With no working parameter further than this from the maximum, the information is right to four digits.
_PARAMETER_ERROR = 1e-4
# A last Newton step longer than this lies along a flat direction, and is not taken.
_LONGEST_LAST_STEP = 1e-2
# A coefficient whose last step is longer than this is on its way to infinity, and is moved so many steps on.
_ENDLESS_STEP = 0.4
_STEPS_OUT = 8
# A leap is taken back if it loses more log-likelihood than this, the error of a rough evaluation.
_LEAP_LOSS = 1e-6
# How often the search may begin again, after a saddle or a failed confirmation.
_ROUNDS = 6
# A variance of an estimate, times the number of rows, that only a flat direction has.
_FLAT_VARIANCE = 1e8


@dataclass(frozen=True, eq=False)
class IntegratedLikelihood(Objective):
    """What the search needs. The parameters are the working coefficients, then the variance parameters."""

    structure: Structure
    shards: Partitions[Shard]

    @abstractmethod
    def rough(self, parameters: Array, order: int) -> Evaluation:
        """An evaluation whose information is only a guide, but costs little."""

    @property
    def has_cheap_information(self) -> bool:
        """Whether the true information costs little more than the gradient."""
        return False

    @property
    def size(self) -> int:
        return self.likelihood.model.layout.size + self.structure.size

    def towards(self, direction: Array | None) -> Self:
        """The objective of the limit along a separating direction."""
        if direction is None:
            return self
        model = replace(self.likelihood.model, direction=direction)
        return replace(self, likelihood=replace(self.likelihood, model=model))

    def starting_point(self, space: Subspace) -> StartingPoint:
        return starting_point(self.likelihood, self.structure, self.shards, space)

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        """The maximum within `space`. Given a `guess`, an interior one keeps that as its information."""
        space = space or Subspace.whole(self.size)
        origin = self.starting_point(space) if start is None else StartingPoint(start)
        return maximise_from(self, space, origin, guess, keep_guess=guess is not None)


def in_limit(space: Subspace, separation: Separation | None) -> tuple[Array | None, Subspace]:
    """The separating direction, and the space of the parameters' finite part."""
    if separation is None:
        return None, space
    return separation.direction, space.holding(separation.pivots, np.zeros(len(separation.pivots)))


def approach(objective: IntegratedLikelihood, space: Subspace, start: Array) -> Optimum:
    """Scoring steps with the rough information, until that is a good guide for BFGS.

    That takes coming within about a standard error of the maximum: one from a few hundred groups, if there
    are more.
    """
    fewest_groups = min(grouping.count for grouping in objective.structure.groupings)
    scoring = partial(newton, objective.rough, tolerance=max(fewest_groups / 100, 3.0), iterations=25)
    return maximise_subject_to(RowConstraints.of(objective.likelihood), scoring, start, space)[0]


def maximise_from(
    objective: IntegratedLikelihood,
    space: Subspace,
    start: StartingPoint,
    guess: Array | None,
    keep_guess: bool = False,
) -> Estimate:
    """All three stages, or the last two if there is a `guess` at the information."""
    direction, space = in_limit(space, start.separation)
    objective = objective.towards(direction)
    point = start.parameters
    if guess is None:
        near = approach(objective, space, point)
        point = near.point
        guess = near.evaluation.information
    estimate = _confirmed_maximum(objective, space, point, guess, keep_guess)
    if start.separation is not None:
        estimate = start.separation.marked_in(estimate)
    return estimate if estimate.information is guess else _with_flat_directions(objective, estimate)


def _confirmed_maximum(
    objective: IntegratedLikelihood, asked: Subspace, point: Array, guess: Array | None, keep_guess: bool
) -> Estimate:
    """Stages 2 and 3, repeated until the third agrees."""
    constant = objective.likelihood.constant
    constraints = RowConstraints.of(objective.likelihood)
    unknown = np.full((len(point), len(point)), np.nan)
    estimate = Estimate(point, -np.inf, -np.inf, unknown, asked, False, termination=Termination.NOT_FINITE)
    for _ in range(_ROUNDS):
        if guess is None or not np.isfinite(guess).all():
            break
        tolerance = _tolerance(asked, guess)
        space = asked
        if constraints is not None:
            solver = partial(newton, objective, tolerance=_TIGHTEST, iterations=60)
            optimum, space = maximise_subject_to(constraints, solver, point, asked)
        elif keep_guess:
            optimum = bfgs(objective, point, asked, _TIGHTEST, guess, iterations=100)
        elif objective.has_cheap_information:
            optimum = newton(objective.rough, point, asked, 2 * tolerance, iterations=60)
        else:
            optimum = _bfgs_with_leap(objective, asked, point, guess, tolerance)
        if not np.isfinite(optimum.evaluation.value):
            break
        point, held = onto_boundary(objective, objective.structure, space, optimum, guess)
        estimate = _at(estimate, point, optimum.evaluation.value + constant, optimum.decrement)
        if keep_guess and held is asked and optimum.converged:
            return replace(estimate, information=guess, converged=True, termination=optimum.termination)

        keep_guess = False
        here = objective(point, 2)
        if here.information is None or not np.isfinite(here.information).all():
            break
        guess = here.information
        step = held.inverse(guess) @ here.gradient
        estimate = replace(
            _at(estimate, point, here.value + constant, step @ here.gradient),
            information=guess,
            space=held,
            active=ActiveSet.at(here.gradient, asked, space),
            notes=(constraints.note,) if constraints and space is not asked else (),
            termination=Termination.ITERATION_LIMIT if optimum.converged else optimum.termination,
        )
        if (higher := off_saddle(objective, space, point, here.value, guess)) is not None:
            point = higher
            guess = objective.rough(higher, 2).information
        elif estimate.decrement < max(10 * tolerance, 1e3 * _TIGHTEST):
            return _finished(_further_out(objective, estimate, step), step)
        elif np.isnan(estimate.decrement) and optimum.converged:
            # The information is singular, which `_with_flat_directions` looks into.
            return _finished(estimate, step)
    return estimate


def _at(estimate: Estimate, point: Array, loglik: float, decrement: float) -> Estimate:
    return replace(estimate, parameters=point, value=loglik, loglik=loglik, decrement=float(decrement))


def _further_out(objective: IntegratedLikelihood, estimate: Estimate, step: Array) -> Estimate:
    """The estimate with any coefficient that is running off, such as theta, moved until it has no information.

    The likelihood nears its limit like exp(-coefficient), so Newton's step stays 1 however little is left to gain.
    """
    is_running = np.abs(step) > _ENDLESS_STEP
    is_running[-objective.structure.size :] = False
    if not is_running.any():
        return estimate
    point = estimate.parameters + _STEPS_OUT * estimate.space.expanded(
        (step * is_running)[estimate.space.free]
    )
    there = objective(point, 2)
    loglik = there.value + objective.likelihood.constant
    if there.information is None or not loglik > estimate.loglik - SAME_HEIGHT:
        return estimate
    return replace(_at(estimate, point, loglik, estimate.decrement), information=there.information)


def _finished(estimate: Estimate, step: Array) -> Estimate:
    """The converged estimate, after Newton's last step."""
    if np.abs(step).max(initial=0) < _LONGEST_LAST_STEP:
        gained = estimate.value + estimate.decrement / 2
        estimate = _at(estimate, estimate.parameters + step, gained, estimate.decrement)
    return replace(estimate, converged=True, termination=Termination.CONVERGED)


def _bfgs_with_leap(
    objective: IntegratedLikelihood, space: Subspace, point: Array, guess: Array, tolerance: float
) -> Optimum:
    """BFGS, stopped early. Its next step gains a digit or two, as the evaluation for stage 3 then confirms."""
    early = bfgs(objective, point, space, 50 * tolerance, guess, iterations=100)
    if not early.converged or early.decrement <= 2 * tolerance:
        return early
    point = early.point + early.step
    if not objective.rough(point, 2).value > early.evaluation.value - _LEAP_LOSS:
        point = early.point
    return bfgs(objective, point, space, 2 * tolerance, guess, iterations=100)


def _tolerance(space: Subspace, guess: Array) -> float:
    """The decrement at which even the least certain parameter is within `_PARAMETER_ERROR`."""
    largest_variance = space.inverse(guess).diagonal().max(initial=1e-300)
    if not largest_variance > 0:
        return _TIGHTEST
    return float(np.clip(_PARAMETER_ERROR**2 / largest_variance, _TIGHTEST, _LOOSEST))


def _with_flat_directions(objective: IntegratedLikelihood, estimate: Estimate) -> Estimate:
    """The estimate with any coefficients that have run off, such as theta, held where they are."""
    if not np.isfinite(estimate.information).all():
        return estimate
    largest_variance = estimate.space.inverse(estimate.information).max()
    if largest_variance * objective.likelihood.executor.weight < _FLAT_VARIANCE:
        return estimate
    flat = find_flat_directions(objective, estimate)
    return confirmed(estimate if flat is None else flat.held_in(estimate))
