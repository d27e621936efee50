"""The absorbed effects of a fit. Which levels occur together in a row stays out of the file."""

from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.absorbed.dummies import Dummies, WeightedDummies
from oddsmith.estimators.absorbed.effects import AbsorbedEffects
from oddsmith.estimators.absorbed.rows import AbsorbedFactor
from oddsmith.model.problem import NuisanceEffects, Problem
from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.results.saved.groups import record_grouping, restore_grouping


def record_absorbed(effects: AbsorbedEffects, problem: Problem) -> dict[str, Any]:
    assert problem.nuisance is not None
    has_variances = effects.dummies is not None and len(effects.factors) == 1
    return {
        "count": problem.nuisance.count,
        "finite": problem.nuisance.finite,
        "informative_observations": number(problem.nuisance.informative),
        "factors": [record_grouping(*factor) for factor in effects.factors],
        "effects": array(effects.values),
        "slopes": array(effects.slopes),
        "uninformative_levels": np.flatnonzero(~effects.is_informative).tolist(),
        "infinite_levels": _unless_zero(effects.infinite_levels),
        "directions": _unless_zero(effects.directions),
        "null_parameters": _unless_zero(effects.null_parameters),
        "null_effects": array(effects.null_effects),
        "relation_effects": _unless_zero(effects.relation_effects),
        "information": array(effects.information),
        "variances": array(effects.dummies.reciprocals) if has_variances and effects.dummies else None,
    }


def _unless_zero(values: Array) -> Any:
    return array(values) if values.any() else None


def restore_counts(problem: Problem, entry: Entry) -> Problem:
    counts = entry["count"].whole(1), entry["finite"].whole(1), entry["informative_observations"].positive()
    return replace(problem, nuisance=NuisanceEffects(*counts))


def restore_absorbed(problem: Problem, entry: Entry) -> AbsorbedEffects:
    unread = {term.text: term for term in problem.formula.right.nuisance_factors}
    factors = []
    for saved in entry["factors"].items(len(unread)):
        saved["by"].require(saved["by"].text() in unread, "an absorbed factor of the formula, given once")
        factors.append(AbsorbedFactor(*restore_grouping(unread.pop(saved["by"].text()), saved, fewest=1)))
    levels = sum(len(factor.labels) for factor in factors)
    layout = problem.model.layout

    def or_zeros(name: str, size: int) -> Array:
        return entry[name].array(size) if entry[name] else np.zeros(size)

    is_informative = np.ones(levels, bool)
    is_informative[entry["uninformative_levels"].indices(levels)] = False
    width = layout.size + levels
    entry["variances"].require(len(factors) == 1 or not entry["variances"], "absent with several factors")
    return AbsorbedEffects(
        tuple(factors),
        values=entry["effects"].array(levels, finite=False),
        slopes=entry["slopes"].array(layout.size, levels, finite=False),
        is_informative=is_informative,
        infinite_levels=or_zeros("infinite_levels", levels),
        directions=entry["directions"].array(None, width) if entry["directions"] else np.zeros((0, width)),
        null_parameters=or_zeros("null_parameters", layout.size),
        relation_effects=or_zeros("relation_effects", levels),
        information=entry["information"].array(*[layout.sections[0].width] * 2, finite=False),
        dummies=_by_level(entry["variances"].array(levels, finite=False)) if entry["variances"] else None,
        known_null_effects=entry["null_effects"].array(levels, finite=False),
    )


def _by_level(variances: Array) -> WeightedDummies:
    """A single factor's dummies with one row for each level, which has the level's whole weight."""
    dummies, _ = Dummies.sorting([np.arange(len(variances))], [len(variances)])
    weights = np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)
    return WeightedDummies(dummies, weights, variances)
