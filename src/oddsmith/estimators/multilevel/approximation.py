"""Choosing between Laplace's approximation and quadrature, and the number of points."""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.estimators.multilevel.marginal import Linear, Marginal
from oddsmith.estimators.multilevel.search import approach, in_limit, maximise_from
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.subspace import Subspace

# The most nodes at which each row is evaluated: when they are asked for, and when they are chosen.
MOST_NODES, _MOST_CHOSEN = 200_000, 16_000
_LADDER = (3, 5, 7, 9, 12, 16, 21, 28, 38, 52, 72, 100, 140, 200, 280)
# Errors fall by half or more from rung to rung, so this keeps their sum below 0.001.
_AGREEMENT = 4e-4


def marginal_likelihood(
    likelihood: Likelihood, structure: Structure, shards: Partitions[Shard], points: int = 1
) -> Marginal:
    distribution = likelihood.model.distribution
    if distribution.estimated_scale:
        return Linear(likelihood, structure, shards, 1, distribution.restricted)
    if points > 1 and not allows_quadrature(structure):
        raise OddsmithError(
            "Quadrature is for one grouping factor, or two that are nested. Leave out quadrature, or set it to 1."
        )
    if points**structure.effects > MOST_NODES:
        raise OddsmithError(
            f"{points} points for each of {structure.effects} effects are more than {MOST_NODES:,} nodes. "
            f"Use quadrature={int(MOST_NODES ** (1 / structure.effects))} or less."
        )
    return Marginal(likelihood, structure, shards, points)


def allows_quadrature(structure: Structure) -> bool:
    return structure.nested == len(structure.groupings) <= 2


def prefers_quadrature(objective: Marginal) -> bool:
    """Whether there is one grouping with up to three effects, or two nested ones with one each."""
    structure = objective.structure
    few = structure.effects <= (3 if structure.nested == 1 else 2)
    return few and allows_quadrature(structure) and not isinstance(objective, Linear)


def maximise_accurately(objective: Marginal) -> tuple[Marginal, Estimate]:
    """The maximum with the fewest points at which more would change neither the likelihood nor the estimates."""
    rungs = [points for points in _LADDER if points**objective.structure.effects <= _MOST_CHOSEN]
    whole = Subspace.whole(objective.size)
    start = objective.starting_point(whole)
    direction, space = in_limit(whole, start.separation)
    limit = objective.towards(direction)
    near = approach(limit, space, start.parameters)
    point, guess, rung, gap = near.point, near.evaluation.information, 0, 0.0
    # Errors add up over the groups. The search and the information need only keep each group's small.
    allowed = _AGREEMENT * max(objective.structure.groupings[0].count / 200, 1)
    while guess is not None:
        rung, gap = _enough(limit, rungs, rung, point, space.inverse(guess), allowed)
        if point is near.point and rung > 1 and objective.structure.effects > 2:
            point, guess = _rehearsed(replace(limit, points=rungs[0]), space, point, guess)
        ascent = bfgs(replace(limit, points=rungs[rung]), point, space, 1e-3, guess, iterations=50)
        moved, point = (ascent.point - point) @ guess @ (ascent.point - point), ascent.point
        # Within half a standard error, the rule's error is much the same.
        if not moved > 0.25 or rung == len(rungs) - 1:
            break
        rung_before, (rung, gap) = rung, _enough(limit, rungs, rung, point, space.inverse(guess), allowed)
        if rung == rung_before:
            break
    coarse = rung
    if guess is not None and gap > _AGREEMENT and rung < len(rungs) - 1:
        rung, gap = _enough(limit, rungs, rung, point, space.inverse(guess), _AGREEMENT)
    objective = replace(objective, points=rungs[rung], fewer=rungs[coarse] if coarse < rung else None)
    estimate = maximise_from(objective, whole, replace(start, parameters=point), guess)
    if gap > _AGREEMENT:
        message = (
            f"With {objective.points} quadrature points the log-likelihood is accurate only to about "
            f"{2 * gap:.1g}, because the group effects are very large. om.sample needs no such approximation."
        )
        estimate = replace(estimate, notes=(*estimate.notes, Note("approximation", (), message)))
    return objective, estimate


def _rehearsed(cheap: Marginal, space: Subspace, point: Array, guess: Array) -> tuple[Array, Array]:
    """A cheap rule's maximum and the information there, from which a costly rule needs few steps."""
    ascent = bfgs(cheap, point, space, 1e-5, guess, iterations=50)
    information = cheap(ascent.point, 2).information
    if information is None or not np.isfinite(space.inverse(information)).all():
        return point, guess
    return ascent.point, information


def _enough(
    objective: Marginal, rungs: list[int], rung: int, point: Array, covariance: Array, allowed: float
) -> tuple[int, float]:
    """The first rung from this one that agrees with the next, or else the last, and the last gap seen."""
    here, gap = replace(objective, points=rungs[rung])(point, 1), 0.0
    for rung in range(rung, len(rungs) - 1):  # noqa: B020
        finer = replace(objective, points=rungs[rung + 1])(point, 1)
        change = finer.gradient - here.gradient
        # Values can agree by accident where their errors change sign. Their slopes then differ the most.
        gap = float(np.fmax(abs(finer.value - here.value), np.sqrt(abs(change @ covariance @ change)) / 3))
        if gap <= allowed:
            return rung, gap
        here = finer
    return len(rungs) - 1, gap
