"""The estimator for models with group terms."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oddsmith.data.partitions import Partitions
from oddsmith.design.partitioned import Partitioned
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.estimator import ExtremumEstimator, Solution
from oddsmith.estimators.multilevel.approximation import (
    allows_quadrature,
    marginal_likelihood,
    maximise_accurately,
    prefers_quadrature,
)
from oddsmith.estimators.multilevel.effects import GroupEffects, conditional_effects
from oddsmith.estimators.multilevel.grouping import Labels, group_rows
from oddsmith.estimators.multilevel.identification import require_identified
from oddsmith.estimators.multilevel.marginal import Linear, Marginal
from oddsmith.estimators.multilevel.shard import Shard, Shards
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.multilevel.variances import boundary_notes
from oddsmith.estimators.notes import estimate_notes
from oddsmith.estimators.objective import Estimate
from oddsmith.model.problem import Problem

# With less information than this in an average group, about that of ten balanced binary rows,
# Laplace's approximation visibly understates a standard deviation.
_SMALL_GROUPS = 2.5


@dataclass(frozen=True)
class MarginalMaximumLikelihood(ExtremumEstimator):
    """Maximises the likelihood with the group effects integrated out, on `points` of quadrature for each.

    With None it takes as many as the data need, or Laplace's approximation where quadrature is not possible.
    """

    points: int | None = None

    def estimate(self, problem: Problem) -> Solution:
        structure, shards, labels = _divided(problem)
        likelihood = problem.likelihood
        objective = marginal_likelihood(likelihood, structure, shards, self.points or 1)
        require_identified(structure, shards, problem.model.distribution)
        if self.points is None and prefers_quadrature(objective):
            objective, estimate = maximise_accurately(objective)
        else:
            estimate = objective.maximise()
        if not np.isfinite(estimate.value):
            raise OddsmithError(
                f"The likelihood of {problem.formula.text} cannot be computed: the data do not identify the "
                "model. Simplify it, or use om.sample."
            )
        model = objective.towards(estimate.direction).likelihood.model
        model.distribution.check_estimate(model.layout.reported(estimate.parameters))
        effects = conditional_effects(shards, labels, model, estimate.parameters)
        groups = GroupEffects(structure, effects, objective.points)
        notes = (
            *estimate_notes(likelihood, estimate),
            *boundary_notes(structure, estimate.parameters),
            *_approximation_notes(objective, groups, estimate),
        )
        return Solution(objective, estimate, notes, groups)


def _divided(problem: Problem) -> tuple[Structure, Partitions[Shard], tuple[Labels, ...]]:
    if isinstance(problem.executor, Partitioned):
        from oddsmith.estimators.multilevel.repartition import dealt_shards

        return dealt_shards(problem, problem.executor)
    rows = group_rows(problem)
    return rows.structure, Shards.of(rows), rows.labels


def _approximation_notes(objective: Marginal, groups: GroupEffects, estimate: Estimate) -> Iterator[Note]:
    if objective.points > 1 or isinstance(objective, Linear):
        return
    structure, root = groups.structure, groups.structure.root(estimate.parameters)
    small = tuple(
        grouping.label
        for grouping, span, own in zip(
            structure.groupings, structure.grouping_spans, groups.effects, strict=True
        )
        if root[span].any() and own.information.max() < _SMALL_GROUPS
    )
    if small:
        remedy = "om.sample needs no approximation."
        if allows_quadrature(structure) and structure.effects <= 6:
            remedy = "Leave out quadrature." if prefers_quadrature(objective) else "Try quadrature=5."
        yield Note(
            "approximation",
            small,
            f"The groups of {listing(small)} tell too little for Laplace's approximation to be accurate. "
            f"It tends to understate their standard deviation. {remedy}",
        )
