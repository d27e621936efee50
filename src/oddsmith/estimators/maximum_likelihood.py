"""Maximum likelihood: climb, and where the summit lies at infinity, fit the model that is its limit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.flat_directions import Divergence, find_divergence, find_ridge, unit_information
from oddsmith.estimators.infinite_scale import find_drift, undetermined, vague_scales
from oddsmith.estimators.notes import TOUCHING
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.estimators.ordered_thresholds import climb_within_walls
from oddsmith.estimators.separation import Separation, find_separation
from oddsmith.estimators.starting_values import constant_start, warm_start
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Evaluation, Optimum, newton, quasi_newton
from oddsmith.optimize.subspace import Subspace

# With more coefficients than this, one information matrix costs several gradients.
_WIDE = 40


@dataclass(frozen=True, eq=False)
class MaximumLikelihood(Objective):
    @property
    def kind(self) -> str:
        return "maximum likelihood"

    def __call__(self, parameters: Array, order: int) -> Evaluation:
        return self.likelihood(parameters, order)

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        plain = likelihood = self.likelihood
        asked = space = space or Subspace.whole(plain.model.layout.size)
        if start is None:
            start, guess = warm_start(plain, asked)
            plain.executor.release_pilot()
        elif guess is not None and (found := _by_gradients(plain, asked, start, guess)):
            return found
        separation: Separation | None = None
        patient = False
        while True:
            ascent, held = _climb(likelihood, start, space, guess, patient)
            start, guess = ascent.point, None
            # A scale can run off in steps too small for the proof.
            proved = _is_finite(likelihood, ascent)
            proved = proved and not len(vague_scales(likelihood, held, ascent.evaluation.information))
            if proved or not np.isfinite(ascent.evaluation.value):
                return _estimate(likelihood, ascent, space, held, separation)
            stalled = ascent.status == "stalled"
            wider = find_separation(plain, asked, ascent.step if stalled else None, separation)
            if wider is None and not stalled:
                return _with_divergence(
                    likelihood, ascent, _estimate(likelihood, ascent, space, held, separation)
                )
            patient = wider is None
            if wider is not None:
                separation, start = wider, start - wider.null_directions @ start[wider.pivots]
                space = asked.holding(wider.pivots, np.zeros(len(wider.pivots)))
                likelihood = replace(plain, model=replace(plain.model, direction=wider.direction))


def _by_gradients(likelihood: Likelihood, space: Subspace, start: Array, guess: Array) -> Estimate | None:
    """A wide, concave model's maximum near a known one, which keeps that one's information. None if it is far."""
    distribution = likelihood.model.distribution
    awkward = distribution.restarts or distribution.ordered_sets or any(p.delayed for p in distribution.parts)
    if awkward or len(start) <= _WIDE:
        return None
    ascent = quasi_newton(likelihood, start, space, 1e3 * likelihood.tolerance, guess, iterations=12)
    if not (ascent.status == "converged" and ascent.definite):
        return None
    loglik = ascent.evaluation.value + ascent.step @ ascent.evaluation.gradient / 2 + likelihood.constant
    return Estimate(ascent.point + ascent.step, loglik, loglik, guess, space, converged=True)


def _climb(
    likelihood: Likelihood, start: Array, space: Subspace, guess: Array | None, patient: bool
) -> tuple[Optimum, Subspace]:
    layout = likelihood.model.layout
    costly = likelihood.executor.rows * layout.size > 500_000 and layout.size > 8
    climb = partial(newton, likelihood, tolerance=likelihood.tolerance, costly=costly, patient=patient)
    if likelihood.model.distribution.ordered_sets:
        return climb_within_walls(likelihood, climb, start, space)
    return climb(start, space, guess=guess), space


def _is_finite(likelihood: Likelihood, ascent: Optimum) -> bool:
    """Whether the maximum is proved finite.

    On the way to infinity each Newton step moves some row's predictor by more than 0.02, whatever the link.
    No entry of a column exceeds the root of its sum of squares, so this bounds the move without the rows.
    """
    reach = np.where(likelihood.model.layout.is_indicator, 1.0, 2 * np.sqrt(likelihood.executor.rows))
    return ascent.status == "converged" and ascent.definite and bool(np.abs(ascent.step) @ reach < 5e-3)


def _estimate(
    likelihood: Likelihood, ascent: Optimum, space: Subspace, held: Subspace, separation: Separation | None
) -> Estimate:
    converged, (size,) = ascent.status == "converged", ascent.point.shape
    loglik = ascent.evaluation.value + likelihood.constant
    information = ascent.evaluation.information
    estimate = Estimate(
        ascent.point + ascent.step if _is_finite(likelihood, ascent) else ascent.point,
        loglik,
        loglik,
        np.full((size, size), np.nan) if information is None else information,
        held,
        converged,
        notes=(TOUCHING,) if len(held.rows) > len(space.rows) else (),
    )
    if separation is None:
        return estimate
    return replace(
        estimate,
        direction=separation.direction,
        null_directions=separation.null_directions,
        limits=separation.limits,
    )


def _with_divergence(likelihood: Likelihood, ascent: Optimum, estimate: Estimate) -> Estimate:
    """The estimate with any parameters that have run off held where they are."""
    if not (len(estimate.space.free) and np.isfinite(estimate.information).all()):
        return estimate
    layout = likelihood.model.layout
    drifted = False
    while drift := find_drift(likelihood, estimate):
        estimate, drifted = _held(likelihood, replace(estimate, parameters=drift[0]), drift[1]), True
    if not (estimate.converged or drifted) and (ridge := find_ridge(layout, ascent)) is not None:
        estimate = _held(likelihood, estimate, ridge)
        every = replace(ridge, pivots=np.flatnonzero(ridge.null_directions.any(axis=1)))
        return estimate if estimate.converged else _held(likelihood, estimate, every)
    found = find_divergence(
        lambda point: likelihood(point, 1).value,
        layout,
        estimate.space,
        constant_start(likelihood),
        estimate.parameters,
        estimate.information,
        unit_information(likelihood),
    )
    if found is None:
        return replace(estimate, converged=estimate.converged and _is_summit(estimate))
    if drifted:
        return _held(likelihood, estimate, undetermined(found))
    # A solver that failed may have stopped on a plateau, unless there was nothing left to gain.
    reached = estimate.converged or abs(ascent.step @ ascent.evaluation.gradient) < 1e-6
    return _held(likelihood, estimate, found) if reached else estimate


def _held(likelihood: Likelihood, estimate: Estimate, found: Divergence) -> Estimate:
    space = estimate.space.holding(found.pivots, estimate.parameters[found.pivots])
    rest = newton(likelihood, estimate.parameters, space, likelihood.tolerance, iterations=50)
    earlier = np.zeros(len(found.limits)) if estimate.limits is None else estimate.limits
    settled = replace(
        _estimate(likelihood, rest, space, space, None),
        direction=estimate.direction,
        null_directions=found.null_directions
        if estimate.null_directions is None
        else np.column_stack([estimate.null_directions, found.null_directions]),
        limits=np.where(earlier == 0, found.limits, earlier),
        notes=estimate.notes,
    )
    return replace(settled, converged=settled.converged and _is_summit(settled))


def _is_summit(estimate: Estimate) -> bool:
    return bool(np.isfinite(estimate.space.inverse(estimate.information)).all())
