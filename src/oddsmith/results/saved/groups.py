"""The groups of a multilevel model, and what a maximum-likelihood fit knows about each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Factor
from oddsmith.estimators.multilevel.crossed import StoredCovariances
from oddsmith.estimators.multilevel.effects import Effects, GroupEffects
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Grouping, Structure, Varying
from oddsmith.estimators.multilevel.terms import coded_terms
from oddsmith.formula import Term
from oddsmith.model.problem import Problem
from oddsmith.results.saved.entries import Entry, array, labels
from oddsmith.results.saved.variables import record_variable, restore_state

# How many numbers the covariances of crossed groups may add to a file, where they take about 5 MB.
_MOST_CROSSED_NUMBERS = 500_000


def record_structure(structure: Structure, group_labels: Sequence[Labels]) -> dict[str, Any]:
    return {
        "groupings": [record_grouping(*pair) for pair in zip(structure.groupings, group_labels, strict=True)],
        "nested": int(structure.nested),
        "within_outermost": bool(structure.divisible),
        "terms": [
            {"term": block.term.text, "effects": block.names, "basis": array(block.whitening)}
            for block in structure.terms
        ],
    }


def restore_structure(problem: Problem, entry: Entry) -> tuple[Structure, tuple[Labels, ...]]:
    terms = problem.formula.right.groups
    entry.require(problem.model.distribution.traits.joint, "absent for this family")
    unread = {by.text: by for by in dict.fromkeys(Term(term.factors) for term in terms)}
    restored = []
    for grouping in entry["groupings"].items(len(unread)):
        by = grouping["by"]
        by.require(by.text() in unread, "a grouping of the formula, given once")
        restored.append(restore_grouping(unread.pop(by.text()), grouping))
    groupings, group_labels = zip(*restored, strict=True)
    blocks = coded_terms(problem.model, terms, groupings)
    whitened = tuple(map(_restore_term, blocks, entry["terms"].items(len(blocks))))
    nested = entry["nested"].whole(1, len(groupings))
    return Structure(groupings, whitened, nested, entry["within_outermost"].flag()), group_labels


def record_grouping(grouping: Grouping, groups: Labels) -> dict[str, Any]:
    # Levels that no fitted row has, such as the subjects who were dropped, stay out of the file.
    keys = [key.without_unused() for key in groups.keys]
    variables = [
        record_variable(variable, state)
        | {"levels": labels(key.levels)}
        | ({"codes": key.codes.tolist()} if len(keys) > 1 else {})
        for variable, state, key in zip(grouping.variables, grouping.states, keys, strict=True)
    ]
    return {"by": Term(grouping.variables).text, "count": int(grouping.count), "variables": variables}


def restore_grouping(by: Term, entry: Entry, fewest: int = 2) -> tuple[Grouping, Labels]:
    count = entry["count"].whole(fewest)
    variables = entry["variables"].items(len(by.variables))
    keys = []
    for variable in variables:
        levels = variable["levels"].levels()
        codes = (
            variable["codes"].indices(len(levels), count) if len(variables) > 1 else np.arange(len(levels))
        )
        variable["levels"].require(len(codes) == count, "one for each group")
        keys.append(Factor(codes, levels))
    # From each group to the next, the first variable that changes must rise.
    changes = np.diff([key.codes for key in keys])
    first_changes = changes[(changes != 0).argmax(axis=0), np.arange(count - 1)]
    entry.require((first_changes > 0).all(), "distinct groups, in the order of their levels")
    states = tuple(map(restore_state, by.variables, variables))
    return Grouping(by.variables, states, count), Labels(tuple(keys))


def _restore_term(block: Varying, entry: Entry) -> Varying:
    entry["term"].expect(block.term.text)
    entry["effects"].expect(block.names)
    width = len(block.column_names)
    entry["effects"].require(width, "one or more")
    return replace(block, whitening=entry["basis"].array(width, width))


def record_effects(groups: GroupEffects) -> dict[str, Any]:
    groupings = [
        {
            "modes": array(effects.modes),
            "covariances": array(effects.covariances),
            "derivatives": array(effects.slopes),
        }
        for effects in groups.effects
    ]
    factors = groups.crossed and [array(factor) for factor in groups.crossed.within(_MOST_CROSSED_NUMBERS)]
    return {"quadrature_points": int(groups.points), "groupings": groupings, "crossed_factors": factors}


def restore_effects(
    structure: Structure, group_labels: Sequence[Labels], size: int, entry: Entry
) -> GroupEffects:
    """`size` is the number of parameters."""
    groupings = zip(group_labels, structure.widths, entry["groupings"].items(len(group_labels)), strict=True)
    effects = tuple(
        Effects(
            groups,
            modes=grouping["modes"].array(len(groups), width, finite=False),
            slopes=grouping["derivatives"].array(len(groups), width, size, finite=False),
            covariances=grouping["covariances"].array(len(groups), width, structure.effects, finite=False),
        )
        for groups, width, grouping in groupings
    )
    crossed = _restore_crossed(effects, entry["crossed_factors"]) if entry["crossed_factors"] else None
    return GroupEffects(structure, effects, entry["quadrature_points"].whole(1), crossed)


def _restore_crossed(effects: Sequence[Effects], entry: Entry) -> StoredCovariances:
    pairs = zip(effects, entry.items(len(effects)), strict=True)
    factors = tuple(factor.array(*grouping.modes.shape, None, finite=False) for grouping, factor in pairs)
    ranks = {factor.shape[2] for factor in factors}
    entry.require(len(ranks) == 1 and 0 not in ranks, "of one rank for all groupings")
    return StoredCovariances(factors)
