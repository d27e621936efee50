"""Choosing the numbers of quadrature points, by adding more until the results stop changing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note
from oddsmith.estimators.multilevel.marginal import Marginal, Points
from oddsmith.estimators.multilevel.search import approach, in_limit, maximise_from
from oddsmith.estimators.multilevel.starting_values import StartingPoint
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.subspace import Subspace

# Errors fall by half or more from rung to rung, so what is left after one is at most twice the next change.
RUNGS = (3, 5, 7, 9, 12, 16, 21, 28, 38, 52, 72, 100, 140, 200, 280)
# Errors add up over the groups. The search and the information need only be as accurate as for this many.
_GROUPS = 200
# A rule's error is much the same within this many standard errors, and working units, of where it was measured.
_SAME_ERROR = 0.5
# Newton decrements: close enough to judge a rule, and to take the information of a cheap one.
_NEAR = 1e-3
_VERY_NEAR = 1e-5
_ITERATIONS = 50


@dataclass(frozen=True)
class Ladder:
    """The points of these `groupings` rise together, up to `most_nodes` for each row.

    They stop when the next rung would change the log-likelihood by less than `value`, and the estimates by
    less than `shift` standard errors. Values can agree by accident, but their slopes then differ the most.
    """

    groupings: range
    value: float
    shift: float
    most_nodes: int

    def next_rung(self, structure: Structure, points: Points) -> Points | None:
        first = self.groupings.start
        current = points[first] if first < len(points) else 1
        if first > len(points) or current >= RUNGS[-1]:
            return None
        rung = next(rung for rung in RUNGS if rung > current)
        finer = points[:first] + (rung,) * len(self.groupings) + points[self.groupings.stop :]
        return finer if node_count(structure, finer) <= self.most_nodes else None

    def loosened(self, factor: float) -> "Ladder":
        return replace(self, value=self.value * factor, shift=self.shift * factor)

    def refine(self, objective: Marginal, point: Array, covariance: Array) -> tuple[Marginal, float]:
        """The objective at the first rung that is enough, or else the last, and the last change over its limit."""
        here = objective(point, 1)
        excess = 0.0
        while points := self.next_rung(objective.structure, objective.points):
            finer = replace(objective, points=points)
            there = finer(point, 1)
            change = there.gradient - here.gradient
            shift = np.sqrt(abs(change @ covariance @ change))
            excess = float(np.fmax(abs(there.value - here.value) / self.value, shift / self.shift))
            if excess <= 1:
                break
            objective = finer
            here = there
        return objective, excess


def node_count(structure: Structure, points: Points) -> int:
    """At how many nodes each row is evaluated."""
    return math.prod(count**width for count, width in zip(points, structure.widths, strict=False))


def maximise_with_enough_points(
    objective: Marginal, start: StartingPoint, ladders: Sequence[Ladder]
) -> tuple[Marginal, Estimate]:
    """The maximum with the fewest points that satisfy the ladders, the innermost grouping's being the first.

    The search begins with the objective's own points.
    """
    structure = objective.structure
    whole = Subspace.whole(objective.size)
    direction, space = in_limit(whole, start.separation)
    rough = objective.towards(direction)
    near = approach(rough, space, start.parameters)
    rough = replace(rough, points=rough.points or (RUNGS[0],) * len(ladders[0].groupings))
    point = near.point
    guess = near.evaluation.information
    accurate = rough
    excess = 0.0
    if guess is not None:
        looseness = max(structure.groupings[0].count / _GROUPS, 1)
        tolerant_ladders = [ladders[0].loosened(looseness), *ladders[1:]]
        rough, point, guess, excess = _search_while_refining(rough, space, point, guess, tolerant_ladders)
        accurate = rough
        excess *= looseness
        if excess > 1 and ladders[0].next_rung(structure, rough.points):
            accurate, excess = ladders[0].refine(rough, point, space.inverse(guess))

    fewer = None if rough.points == accurate.points else rough.points
    objective = replace(objective, points=accurate.points, fewer=fewer)
    estimate = maximise_from(objective, whole, replace(start, parameters=point), guess)
    # Where the likelihood is nearly flat, that last stage can travel far from where the rule was judged.
    while estimate.converged and np.linalg.norm(estimate.parameters - point) > _SAME_ERROR:
        point = estimate.parameters
        finer, new_excess = ladders[0].refine(
            objective.towards(direction), point, estimate.inverse_information()
        )
        excess = new_excess or excess
        if finer.points != objective.points:
            objective = replace(objective, points=finer.points, fewer=None)
            estimate = maximise_from(objective, whole, replace(start, parameters=point), estimate.information)
    if excess > 1:
        estimate = replace(
            estimate, notes=(*estimate.notes, _inaccurate(objective, 2 * excess * ladders[0].value))
        )
    return objective, estimate


def _search_while_refining(
    objective: Marginal, space: Subspace, point: Array, guess: Array, ladders: Sequence[Ladder]
) -> tuple[Marginal, Array, Array, float]:
    """Add points and move to the maximum in turn, until one of them changes little.

    Returns the objective, the point, a guess at the information, and the first ladder's last excess.
    """
    cheapest = objective
    objective, excess = _refine_all(objective, point, space.inverse(guess), ladders)
    if objective.points[0] > RUNGS[1] and objective.structure.effects > 2:
        point, guess = _cheap_maximum(cheapest, space, point, guess)
    while True:
        move = bfgs(objective, point, space, _NEAR, guess, iterations=_ITERATIONS).point - point
        point = point + move
        if not move @ guess @ move > _SAME_ERROR**2:
            break
        points = objective.points
        objective, new_excess = _refine_all(objective, point, space.inverse(guess), ladders)
        # At the top of the ladder there is nothing to compare with, and the earlier excess stands.
        excess = new_excess or excess
        if objective.points == points:
            break
    return objective, point, guess, excess


def _refine_all(
    objective: Marginal, point: Array, covariance: Array, ladders: Sequence[Ladder]
) -> tuple[Marginal, float]:
    objective, excess = ladders[0].refine(objective, point, covariance)
    for ladder in ladders[1:]:
        objective = ladder.refine(objective, point, covariance)[0]
    return objective, excess


def _cheap_maximum(cheap: Marginal, space: Subspace, point: Array, guess: Array) -> tuple[Array, Array]:
    """A cheap rule's maximum and the information there, from which a costly rule needs few steps."""
    maximum = bfgs(cheap, point, space, _VERY_NEAR, guess, iterations=_ITERATIONS).point
    information = cheap(maximum, 2).information
    if information is None or not np.isfinite(space.inverse(information)).all():
        return point, guess
    return maximum, information


def _inaccurate(objective: Marginal, error: float) -> Note:
    return Note.advising(
        "approximation",
        (),
        f"With {objective.points[0]} quadrature points the log-likelihood is accurate only to about "
        f"{error:.1g}, because the group effects are very large or many.",
        f"{mention.function('sample')} needs no such approximation.",
    )
