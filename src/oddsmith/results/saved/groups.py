"""The groups of a multilevel model, and what a maximum-likelihood fit knows about each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Factor
from oddsmith.estimators.multilevel.effects import Effects, GroupEffects
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Grouping, Structure, Varying
from oddsmith.estimators.multilevel.terms import coded_terms
from oddsmith.formula import Term
from oddsmith.model.problem import Problem
from oddsmith.results.saved.entries import Entry, array, labels
from oddsmith.results.saved.variables import record_variable, restore_state


def record_structure(structure: Structure, named: Sequence[Labels]) -> dict[str, Any]:
    return {
        "groupings": [_record_grouping(*pair) for pair in zip(structure.groupings, named, strict=True)],
        "nested": int(structure.nested),
        "within_outermost": bool(structure.divisible),
        "terms": [
            {"term": own.term.text, "effects": own.names, "basis": array(own.whitening)}
            for own in structure.terms
        ],
    }


def restore_structure(problem: Problem, entry: Entry) -> tuple[Structure, tuple[Labels, ...]]:
    terms = problem.formula.right.groups
    entry.require(problem.model.distribution.traits.joint, "absent for this family")
    unread = {by.text: by for by in dict.fromkeys(Term(term.factors) for term in terms)}
    found = []
    for own in entry["groupings"].items(len(unread)):
        own["by"].require(own["by"].text() in unread, "a grouping of the formula, given once")
        found.append(_restore_grouping(unread.pop(own["by"].text()), own))
    groupings, named = zip(*found, strict=True)
    coded = coded_terms(problem.model, terms, groupings)
    varying = tuple(map(_restore_term, coded, entry["terms"].items(len(coded))))
    nested = entry["nested"].whole(1, len(groupings))
    return Structure(groupings, varying, nested, entry["within_outermost"].flag()), named


def _record_grouping(grouping: Grouping, named: Labels) -> dict[str, Any]:
    # Levels that no fitted row has, such as the subjects who were dropped, stay out of the file.
    keys = [key.without_unused() for key in named.keys]
    variables = [
        record_variable(variable, state)
        | {"levels": labels(key.levels)}
        | ({"codes": key.codes.tolist()} if len(keys) > 1 else {})
        for variable, state, key in zip(grouping.variables, grouping.states, keys, strict=True)
    ]
    return {"by": Term(grouping.variables).text, "count": int(grouping.count), "variables": variables}


def _restore_grouping(by: Term, entry: Entry) -> tuple[Grouping, Labels]:
    count, found = entry["count"].whole(2), entry["variables"].items(len(by.variables))
    keys = []
    for own in found:
        levels = own["levels"].levels()
        codes = own["codes"].indices(len(levels), count) if len(found) > 1 else np.arange(len(levels))
        own["levels"].require(len(codes) == count, "one for each group")
        keys.append(Factor(codes, levels))
    steps = np.diff([key.codes for key in keys])
    rising = steps[(steps != 0).argmax(axis=0), np.arange(count - 1)] > 0
    entry.require(rising.all(), "distinct groups, in the order of their levels")
    states = tuple(map(restore_state, by.variables, found))
    return Grouping(by.variables, states, count), Labels(tuple(keys))


def _restore_term(term: Varying, entry: Entry) -> Varying:
    entry["term"].expect(term.term.text)
    entry["effects"].expect(term.names)
    width = len(term.column_names)
    entry["effects"].require(width, "one or more")
    return replace(term, whitening=entry["basis"].array(width, width))


def record_effects(groups: GroupEffects) -> dict[str, Any]:
    each = [
        {"modes": array(own.modes), "covariances": array(own.covariances), "derivatives": array(own.slopes)}
        for own in groups.effects
    ]
    return {"quadrature_points": int(groups.points), "groupings": each}


def restore_effects(structure: Structure, named: Sequence[Labels], size: int, entry: Entry) -> GroupEffects:
    """`size` is the number of parameters."""
    effects = tuple(
        Effects(
            groups,
            modes=own["modes"].array(len(groups), width, finite=False),
            slopes=own["derivatives"].array(len(groups), width, size, finite=False),
            covariances=own["covariances"].array(len(groups), width, structure.effects, finite=False),
        )
        for groups, width, own in zip(
            named, structure.widths, entry["groupings"].items(len(named)), strict=True
        )
    )
    return GroupEffects(structure, effects, entry["quadrature_points"].whole(1))
