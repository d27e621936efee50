"""Fitting a model with group terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oddsmith.data.partitions import Partitions
from oddsmith.design.partitioned import Partitioned
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.multilevel.approximation import (
    allows_quadrature,
    marginal_likelihood,
    maximise_accurately,
    prefers_quadrature,
)
from oddsmith.estimators.multilevel.curvature import linear_information
from oddsmith.estimators.multilevel.effects import GroupEffects, conditional_effects
from oddsmith.estimators.multilevel.grouping import Labels, group_rows
from oddsmith.estimators.multilevel.identification import require_identified
from oddsmith.estimators.multilevel.marginal import Linear, Marginal
from oddsmith.estimators.multilevel.shard import Shard, Shards
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.multilevel.variances import boundary_notes
from oddsmith.estimators.notes import aliasing_notes, estimate_notes
from oddsmith.estimators.objective import Estimate
from oddsmith.inference.covariance import Covariance
from oddsmith.inference.fitted import Fitted
from oddsmith.inference.satterthwaite import Satterthwaite
from oddsmith.model.problem import Problem
from oddsmith.model.request import Request
from oddsmith.optimize.subspace import Subspace

# With less information than this in an average group, about that of ten balanced binary rows,
# Laplace's approximation visibly understates a standard deviation.
_SMALL_GROUPS = 2.5


def fit_multilevel(problem: Problem) -> Fitted:
    _require_plain(problem.request)
    return _fit(problem, *_divided(problem))


def _divided(problem: Problem) -> tuple[Structure, Partitions[Shard], tuple[Labels, ...]]:
    if isinstance(problem.executor, Partitioned):
        from oddsmith.estimators.multilevel.repartition import dealt_shards

        return dealt_shards(problem, problem.executor)
    rows = group_rows(problem)
    return rows.structure, Shards.of(rows), rows.labels


def _fit(
    problem: Problem, structure: Structure, shards: Partitions[Shard], labels: tuple[Labels, ...]
) -> Fitted:
    asked, likelihood = problem.request.quadrature, problem.likelihood
    objective = marginal_likelihood(likelihood, structure, shards, 1 if asked == "auto" else int(asked))
    require_identified(structure, shards, problem.model.distribution)
    if asked == "auto" and prefers_quadrature(objective):
        objective, estimate = maximise_accurately(objective)
    else:
        estimate = objective.maximise()
    if not np.isfinite(estimate.value):
        raise OddsmithError(
            f"The likelihood of {problem.formula.text} cannot be computed: the data do not identify the model. "
            "Simplify it, or use om.sample."
        )
    model = objective.towards(estimate.direction).likelihood.model
    groups = GroupEffects(
        structure, conditional_effects(shards, labels, model, estimate.parameters), objective.points
    )
    notes = (
        *problem.sample.notes,
        *aliasing_notes(model.layout),
        *estimate_notes(likelihood, estimate),
        *boundary_notes(structure, estimate.parameters),
        *_approximation_notes(objective, groups, estimate),
    )
    return Fitted(
        problem, objective.kind, estimate, _covariance(objective, estimate), notes, objective, groups
    )


def on_common_approximation(fits: Sequence[Fitted]) -> tuple[Sequence[Fitted], str | None]:
    """The fits, redone where need be with the roughest approximation among them, and then its name.

    Otherwise the difference between two approximations would count as evidence. Exact likelihoods stay as
    they are, and so do those whose points were all chosen to make them nearly exact.
    """
    objectives = {
        place: fitted.objective
        for place, fitted in enumerate(fits)
        if isinstance(fitted.objective, Marginal) and not isinstance(fitted.objective, Linear)
    }
    rough = [
        own.points
        for place, own in objectives.items()
        if own.points == 1 or fits[place].problem.request.quadrature != "auto"
    ]
    redone, kind = list(fits), None
    for place, objective in objectives.items():
        if rough and objective.points != min(rough):
            common = replace(objective, points=min(rough), fewer=None)
            kind = common.kind
            redone[place] = replace(fits[place], objective=common, estimate=common.maximise())
    return redone, kind


def _require_plain(request: Request) -> None:
    if request.sampling_weights is not None:
        raise OddsmithError(
            "sampling_weights cannot be used with group terms, which would need a weight for each level. "
            "Remove the group terms, and give cluster instead."
        )
    if request.method != "ml":
        raise OddsmithError(
            'method="firth" is for models without group terms. om.sample gives finite estimates here.'
        )
    if request.cluster is not None or request.vcov != "observed":
        option = "cluster" if request.cluster is not None else f'vcov="{request.vcov}"'
        raise OddsmithError(f"{option} is for models without group terms. Leave out one or the other.")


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


def _covariance(objective: Marginal, estimate: Estimate) -> Covariance:
    inverse = estimate.space.inverse(estimate.information) * (1.0 if estimate.converged else np.nan)
    if not isinstance(objective, Linear):
        return Covariance(inverse, "observed information")
    layout, distribution = objective.likelihood.model.layout, objective.likelihood.model.distribution
    distribution.check_estimate(layout.reported(estimate.parameters))
    sums = objective.summed(linear_information, estimate.parameters)
    assert sums is not None
    information, slopes = sums
    count = len(information)
    inverse[:count] = inverse[:, :count] = 0
    inverse[:count, :count] = Subspace.whole(count).inverse(information) * (
        1.0 if estimate.converged else np.nan
    )
    bare = Satterthwaite(inverse, "(X'V⁻¹X)⁻¹, with Satterthwaite's degrees of freedom", slopes=slopes)
    return replace(bare, df=bare.each_df(layout.pulled_back(np.eye(layout.size))))  # type: ignore[arg-type]
