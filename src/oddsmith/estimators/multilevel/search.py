"""Maximising a marginal likelihood: from the single-level fit, by BFGS, and onto the boundary if it lies there.

The entries of Λ are unconstrained. The likelihood is even in each column, so a variance of 0 is an
ordinary stationary point: a maximum, which is then set exactly, or a saddle, which is left again.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.estimators.flat_directions import confirmed, find_flat_directions
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import lower_root
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.row_constraints import RowConstraints
from oddsmith.estimators.separation import Separation, find_separation
from oddsmith.estimators.starting_values import constant_start
from oddsmith.model.blocks import Model
from oddsmith.optimize.active_set import maximise_subject_to
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Optimum
from oddsmith.optimize.subspace import Subspace

if TYPE_CHECKING:
    from oddsmith.estimators.multilevel.marginal import Marginal

# The squared distance from the maximum, in standard errors, from which one Newton step finishes the job.
TOLERANCE = 1e-10


def maximise(objective: "Marginal", space: Subspace, start: Array | None, guess: Array | None) -> Estimate:
    """The maximum within `space`. Given a `guess`, an interior one keeps that as its information."""
    separation = None
    if start is None:
        start, separation = cold_start(objective, space)
    return finish(objective, space, start, guess, separation, trusting=guess is not None)


def cold_start(objective: "Marginal", space: Subspace) -> tuple[Array, Separation | None]:
    """The single-level fit with variances by moments, and its separation, which group effects cannot undo."""
    likelihood = objective.likelihood
    size = likelihood.model.layout.size
    fixed = ~space.rows[:, size:].any(axis=1)
    asked = Subspace(space.rows[fixed, :size], space.values[fixed])
    single = LogLikelihood(likelihood).maximise(asked)
    start = single.parameters.copy()
    likelihood.model.distribution.check_estimate(likelihood.model.layout.reported(start))
    if single.limits is not None or not single.converged:
        delayed = likelihood.model.indices(part.delayed for part in likelihood.model.distribution.parts)
        start[delayed] = constant_start(likelihood)[delayed]
    separation = None if single.direction is None else find_separation(likelihood, asked, None, None)
    if separation is not None:
        start -= separation.null_directions @ start[separation.pivots]
    model = objective.towards(single.direction).likelihood.model
    excess, squares, information = objective.shards.sum(partial(_moments, model, start))
    structure = objective.structure
    counts = np.repeat([grouping.count for grouping in structure.groupings], structure.widths)
    with np.errstate(all="ignore"):
        # A start at 0 would be a saddle. The lower bound is a size that a typical group could just show.
        variances = np.fmin(np.fmax(excess / squares, 0.1 * counts / information), 1.5)
    return np.concatenate([start, np.diag(np.sqrt(variances))[structure.entries]]), separation


def _moments(model: Model, coefficients: Array, shard: Shard) -> list[Array]:
    """For each effect, sums over groups whose ratio estimates its variance, and their total information.

    A group's score s has the mean square t + t² variance, where t is its information.
    """
    with np.errstate(all="ignore"):
        _, gradient, curvature = shard.derivatives(model, model.linear(shard.predictors(model), coefficients))
        scores = shard.transposed(shard.design, gradient, np.zeros(shard.size))
        information = np.maximum(shard.gram(shard.design, curvature)[shard.pattern.diagonal], 0)
        weights = (1 + information) ** -2.0
        terms = np.column_stack([weights * (scores**2 - information), weights * information**2, information])
    return list(np.concatenate([shard.by_group(terms, g).sum(axis=0) for g in range(len(shard.groups))]).T)


def in_limit(
    objective: "Marginal", space: Subspace, separation: Separation | None
) -> tuple["Marginal", Subspace]:
    if separation is None:
        return objective, space
    return objective.towards(separation.direction), space.holding(
        separation.pivots, np.zeros(len(separation.pivots))
    )


def approach(objective: "Marginal", space: Subspace, start: Array) -> Optimum:
    """Scoring steps with the rough information, until that is a good guide for BFGS.

    That takes coming within about a standard error of the maximum: one from a few hundred groups, if there
    are more.
    """
    tolerance = max(min(grouping.count for grouping in objective.structure.groupings) / 100, 3.0)
    climb = partial(newton, objective.rough, tolerance=tolerance, iterations=25)
    return maximise_subject_to(RowConstraints.of(objective.likelihood), climb, start, space)[0]


def finish(
    objective: "Marginal",
    space: Subspace,
    start: Array,
    guess: Array | None,
    separation: Separation | None,
    trusting: bool = False,
) -> Estimate:
    objective, space = in_limit(objective, space, separation)
    if guess is None:
        near = approach(objective, space, start)
        start, guess = near.point, near.evaluation.information
    estimate = _summit(objective, space, start, guess, trusting)
    if separation is not None:
        estimate = separation.marked_in(estimate)
    return (
        estimate if trusting and estimate.information is guess else _with_flat_directions(objective, estimate)
    )


def _summit(
    objective: "Marginal", asked: Subspace, point: Array, guess: Array | None, trusting: bool
) -> Estimate:
    constant = objective.likelihood.constant
    constraints = RowConstraints.of(objective.likelihood)
    failure = Estimate(point, -np.inf, -np.inf, np.full((len(point),) * 2, np.nan), asked, converged=False)
    for _ in range(6):
        if guess is None or not np.isfinite(guess).all():
            return failure
        tolerance = _tolerance(asked, guess)
        if constraints is not None:
            ascent, space = maximise_subject_to(
                constraints, partial(newton, objective, tolerance=TOLERANCE, iterations=60), point, asked
            )
        elif trusting:
            ascent, space = bfgs(objective, point, asked, TOLERANCE, guess, iterations=100), asked
        else:
            ascent, space = _climb(objective, asked, point, guess, tolerance), asked
        if not np.isfinite(value := ascent.evaluation.value):
            return failure
        point, held = _onto_boundary(objective, space, ascent.point, value, guess)
        if trusting and held is asked and ascent.converged:
            return Estimate(point, value + constant, value + constant, guess, asked, converged=True)
        here = objective(point, 2)
        if here.information is None or not np.isfinite(here.information).all():
            return replace(failure, parameters=point, value=value + constant, loglik=value + constant)
        value, notes = (
            here.value + constant,
            (constraints.note,) if constraints and space is not asked else (),
        )
        failure = Estimate(point, value, value, here.information, held, converged=False, notes=notes)
        guess, trusting = here.information, False
        if (higher := _off_saddle(objective, space, point, here.value, guess)) is not None:
            point, guess = higher, objective.rough(higher, 2).information
            continue
        step = held.inverse(guess) @ here.gradient
        decrement = step @ here.gradient
        if decrement < max(10 * tolerance, 1e3 * TOLERANCE) or (np.isnan(decrement) and ascent.converged):
            if not np.abs(step).max(initial=0) < 1e-2:
                return replace(failure, converged=True)
            value += decrement / 2
            return replace(failure, parameters=point + step, value=value, loglik=value, converged=True)
    return failure


def _climb(objective: "Marginal", space: Subspace, point: Array, guess: Array, tolerance: float) -> Optimum:
    """BFGS. A last step gains a digit or two, which the evaluation that the Hessian needs anyway confirms."""
    ascent = bfgs(objective, point, space, 50 * tolerance, guess, iterations=100)
    if not ascent.converged:
        return ascent
    point = ascent.point + ascent.step
    if not objective.rough(point, 2).value > ascent.evaluation.value - 1e-6:
        point = ascent.point
    return bfgs(objective, point, space, 2 * tolerance, guess, iterations=100)


def _tolerance(space: Subspace, guess: Array) -> float:
    """The decrement at which no working parameter has more than 0.0001 to go.

    The information there is that of the maximum to four digits, and one Newton step with it finishes the job.
    """
    widest = space.inverse(guess).diagonal().max(initial=1e-300)
    return float(np.clip(1e-8 / widest, TOLERANCE, 3e-5)) if widest > 0 else TOLERANCE


def _onto_boundary(
    objective: "Marginal", space: Subspace, point: Array, value: float, guess: Array
) -> tuple[Array, Subspace]:
    """The point without the columns of Λ that add nothing to the likelihood, and the space that keeps it so."""
    structure = objective.structure
    rows, columns = structure.entries
    first, held = len(point) - structure.size, space
    for span in structure.spans:
        for column in range(span.start, span.stop):
            own = first + np.flatnonzero(columns == column)
            if point[own[0]] ** 2 * abs(guess[own[0], own[0]]) > 1e-2:
                continue
            trial = np.concatenate(
                [point[:first], _without(structure.root(point), column, span.stop)[rows, columns]]
            )
            allowed = np.allclose(space.rows @ trial, space.values, rtol=1e-9, atol=1e-12)
            if allowed and objective(trial, 1).value > value - 1e-8 - 1e-13 * abs(value):
                point, held = trial, held.holding(own, np.zeros(len(own)))
    return point, held


def _without(root: Array, column: int, stop: int) -> Array:
    """Λ with one diagonal entry set to 0, and the rest of its column merged into the later ones."""
    if column + 1 < stop:
        root[column + 1 : stop, column + 1 : stop] = lower_root(root[column + 1 : stop, column:stop])
    root[:, column] = 0
    return root


def _off_saddle(
    objective: "Marginal", space: Subspace, point: Array, value: float, information: Array
) -> Array | None:
    """A higher point along the direction in which the likelihood curves upwards the most, if there is one."""
    reduced = space.reduced(information)
    if not len(reduced) or not scipy.linalg.lapack.dpotrf(reduced)[1]:
        return None
    sizes, vectors = np.linalg.eigh(reduced)
    direction = space.expanded(vectors[:, 0])
    length = min(1.0, 1 / np.sqrt(abs(sizes[0]) + 1e-300))
    while -sizes[0] * length**2 > 1e-7:
        for trial in (point + length * direction, point - length * direction):
            if objective(trial, 1).value > value + 1e-8 + 1e-13 * abs(value):
                return trial
        length /= 3
    return None


def _with_flat_directions(objective: "Marginal", estimate: Estimate) -> Estimate:
    """The estimate with any coefficients that have run off, such as theta, held where they are."""
    if not np.isfinite(estimate.information).all():
        return estimate
    if estimate.space.inverse(estimate.information).max() * objective.likelihood.executor.weight < 1e8:
        return estimate
    flat = find_flat_directions(objective, estimate)
    return confirmed(estimate if flat is None else flat.held_in(estimate))
