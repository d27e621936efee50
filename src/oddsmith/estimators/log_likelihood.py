"""Maximising the likelihood of independent rows. Where the maximum lies at infinity, the limit is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.flat_directions import FlatDirections, confirmed, find_flat_directions, find_ridge
from oddsmith.estimators.infinite_scale import find_infinite_scale, vague_scales
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.estimators.row_constraints import RowConstraints
from oddsmith.estimators.separation import Separation, find_separation
from oddsmith.estimators.starting_values import pilot_score, warm_start
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.active_set import ActiveSet, maximise_subject_to
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Evaluation, Optimum, Termination
from oddsmith.optimize.subspace import Subspace

# With more coefficients than this, one information matrix costs several gradients.
_WIDE = 40
# With more coefficients and more entries in the design than these, an information matrix is worth reusing.
_REUSE_COEFFICIENTS = 8
_REUSE_ENTRIES = 500_000
# On the way to infinity each Newton step moves some row's predictor by more than 0.02, whatever the link.
# A step that moves none by more than this is therefore near a finite maximum.
_FINITE_MOVE = 5e-3
# A solver that failed with a decrement below this had nothing left to gain.
_NOTHING_LEFT = 1e-6


@dataclass(frozen=True, eq=False)
class LogLikelihood(Objective):
    """The sum of the rows' log-likelihoods."""

    @property
    def kind(self) -> str:
        return "maximum likelihood"

    def __call__(self, parameters: Array, order: int) -> Evaluation:
        return self.likelihood(parameters, order)

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        """By Newton's method. Unless that proves the maximum finite, look for separation, and fit its limit."""
        asked = space or Subspace.whole(self.likelihood.model.layout.size)
        rough_score = None
        if start is None:
            start, guess = warm_start(self.likelihood, asked)
            rough_score = pilot_score(self.likelihood)
            self.likelihood.executor.release_pilot()
        elif guess is not None and (nearby := self._by_gradients(asked, start, guess)):
            return nearby
        limit = self
        space = asked
        separation: Separation | None = None
        stop_if_stalled = True
        while True:
            optimum, estimate = limit._by_newton(start, space, guess, rough_score, stop_if_stalled)
            if separation is not None:
                estimate = separation.marked_in(estimate)
            if limit._is_settled(optimum, estimate):
                return estimate
            stalled = optimum.termination is Termination.STALLED
            wider = find_separation(self.likelihood, asked, optimum.step if stalled else None, separation)
            if wider is None and not stalled:
                return limit._with_infinite_parameters(optimum, estimate)
            start = optimum.point
            guess = rough_score = None
            stop_if_stalled = wider is not None
            if wider is not None:
                separation = wider
                start = start - separation.null_directions @ start[separation.pivots]
                space = asked.holding(separation.pivots, np.zeros(len(separation.pivots)))
                limit = LogLikelihood(in_limit(self.likelihood, separation.direction))

    def _by_gradients(self, space: Subspace, start: Array, guess: Array) -> Estimate | None:
        """A wide, concave model's maximum near a known one, whose information it keeps. None if it is far."""
        distribution = self.likelihood.model.distribution
        is_concave = not (distribution.traits.restarts or any(part.delayed for part in distribution.parts))
        if not is_concave or distribution.constraints or len(start) <= _WIDE:
            return None
        optimum = bfgs(self.likelihood, start, space, 1e3 * self.likelihood.tolerance, guess, iterations=12)
        if not (optimum.converged and optimum.definite):
            return None
        loglik = optimum.evaluation.value + optimum.decrement / 2 + self.likelihood.constant
        point = optimum.point + optimum.step
        return Estimate(point, loglik, loglik, guess, space, converged=True, decrement=optimum.decrement)

    def _by_newton(
        self,
        start: Array,
        space: Subspace,
        guess: Array | None,
        rough_score: Callable[[Array], Array] | None,
        stop_if_stalled: bool,
    ) -> tuple[Optimum, Estimate]:
        likelihood = self.likelihood
        size = likelihood.model.layout.size
        constraints = RowConstraints.of(likelihood)
        if constraints is not None:
            start = constraints.feasible_start(start, space)
        solver = partial(
            newton,
            likelihood,
            tolerance=likelihood.tolerance,
            guess=guess if constraints is None else None,
            reuse_information=size > _REUSE_COEFFICIENTS and likelihood.executor.rows * size > _REUSE_ENTRIES,
            rough_gradient=rough_score,
            stop_if_stalled=stop_if_stalled,
        )
        optimum, active = maximise_subject_to(constraints, solver, start, space)
        estimate = self._estimate(optimum, active)
        if constraints is not None and active is not space:
            met = ActiveSet.at(optimum.evaluation.gradient, space, active)
            estimate = replace(estimate, active=met, notes=(constraints.note,))
        return optimum, estimate

    def _estimate(self, optimum: Optimum, space: Subspace) -> Estimate:
        """At a finite maximum, the last Newton step is taken too, since it costs nothing."""
        point = optimum.point + optimum.step if self._is_finite(optimum) else optimum.point
        loglik = optimum.evaluation.value + self.likelihood.constant
        information = optimum.evaluation.information
        return Estimate(
            point,
            loglik,
            loglik,
            np.full((len(point), len(point)), np.nan) if information is None else information,
            space,
            optimum.converged,
            termination=optimum.termination,
            decrement=optimum.decrement,
        )

    def _is_finite(self, optimum: Optimum) -> bool:
        """Whether the next step would hardly move any row's predictor.

        No entry of a column exceeds the root of its sum of squares, which bounds the move without the rows.
        """
        likelihood = self.likelihood
        largest = np.where(likelihood.model.layout.is_indicator, 1.0, 2 * np.sqrt(likelihood.executor.rows))
        return optimum.converged and optimum.definite and bool(np.abs(optimum.step) @ largest < _FINITE_MOVE)

    def _is_settled(self, optimum: Optimum, estimate: Estimate) -> bool:
        """Whether there is no need, or no way, to look for infinite estimates."""
        if not np.isfinite(optimum.evaluation.value):
            return True
        # A scale can run off in steps too small to show.
        return self._is_finite(optimum) and not len(
            vague_scales(self.likelihood, estimate.space, optimum.evaluation.information)
        )

    def _with_infinite_parameters(self, optimum: Optimum, estimate: Estimate) -> Estimate:
        """The estimate with any parameters that have run off, though no rows are separated, held there."""
        if not (len(estimate.space.free) and np.isfinite(estimate.information).all()):
            return estimate
        has_infinite_scale = False
        while scale := find_infinite_scale(self.likelihood, estimate):
            point, directions = scale
            estimate = self._refitted(directions, replace(estimate, parameters=point))
            has_infinite_scale = True
        is_explained = estimate.converged or has_infinite_scale
        if not is_explained and (ridge := find_ridge(self.likelihood.model.layout, optimum)):
            estimate = self._refitted(ridge, estimate)
            whole_ridge = replace(ridge, pivots=np.flatnonzero(ridge.null_directions.any(axis=1)))
            return estimate if estimate.converged else self._refitted(whole_ridge, estimate)
        flat = find_flat_directions(self, estimate)
        if flat is None:
            return confirmed(estimate)
        if has_infinite_scale:
            return self._refitted(flat.without_signs(), estimate)
        # A solver that failed may have stopped on a plateau, unless there was nothing left to gain.
        is_highest = estimate.converged or abs(optimum.decrement) < _NOTHING_LEFT
        return self._refitted(flat, estimate) if is_highest else estimate

    def _refitted(self, flat: FlatDirections, estimate: Estimate) -> Estimate:
        """The maximum over the other parameters, with the flat directions held."""
        held = flat.held_in(estimate)
        optimum = newton(
            self.likelihood, held.parameters, held.space, self.likelihood.tolerance, iterations=50
        )
        rest = replace(
            self._estimate(optimum, held.space),
            active=held.active,
            direction=held.direction,
            null_directions=held.null_directions,
            limits=held.limits,
            notes=held.notes,
        )
        return confirmed(rest)


def in_limit(likelihood: Likelihood, direction: Array | None) -> Likelihood:
    """The likelihood after an endless move of the coefficients in a separating direction, if there is one."""
    return replace(likelihood, model=replace(likelihood.model, direction=direction))
