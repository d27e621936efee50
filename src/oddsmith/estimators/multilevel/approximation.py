"""Choosing how the group effects are integrated out: by quadrature, by Laplace's approximation, or by both."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.multilevel.marginal import Linear, Marginal, Points, SingleEffect
from oddsmith.estimators.multilevel.points import RUNGS, Ladder, node_count
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate
from oddsmith.model.likelihood import Likelihood

# The most nodes at which each row is evaluated: when they are asked for, when they are chosen to make the
# likelihood exact, and when they are chosen to mend Laplace's approximation, where each costs several times more.
MOST_NODES = 200_000
_MOST_FOR_EXACTNESS = 16_000
_MOST_FOR_SMALL_GROUPS = 750

# A group that tells less than this about its effects is small. It is about 13 balanced binary rows.
_SMALL = 3.0
# In groups of binary rows that tell t, Laplace's method misses a standard deviation by about this share over t²,
# and in pairs by a quarter.
_LAPLACE_BIAS = 0.1
_LARGEST_BIAS = 0.25
# Biases in standard errors. The first takes a 95% interval's coverage down to 92%, and the second to 94%.
_HARMFUL = 0.5
_NOTICEABLE = 0.25
# Outer groups that tell more than this are large: Laplace's method misses each by under 0.003 in log-likelihood.
_LARGE = 50.0


def marginal_likelihood(
    likelihood: Likelihood, structure: Structure, shards: Partitions[Shard], points: int = 1
) -> Marginal:
    """With this many points for one grouping or two nested ones, and otherwise for the innermost of several."""
    distribution = likelihood.model.distribution
    if distribution.linear_model is not None:
        return Linear(likelihood, structure, shards, restricted=distribution.linear_model.restricted)
    depth = len(structure.groupings) if allows_full_quadrature(structure) else 1
    rule = (points,) * depth if points > 1 else ()
    if node_count(structure, rule) > MOST_NODES:
        effects = sum(structure.widths[:depth])
        raise OddsmithError(
            f"{points} points for each of {effects} effects are more than {MOST_NODES:,} nodes. Use "
            f"{mention.option('quadrature', int(MOST_NODES ** (1 / effects)))} or less."
        )
    kind = SingleEffect if structure.effects == 1 else Marginal
    return kind(likelihood, structure, shards, rule)


def allows_full_quadrature(structure: Structure) -> bool:
    return structure.nested == len(structure.groupings) <= 2


def exact_ladder(structure: Structure, information: Sequence[float]) -> Ladder | None:
    """For one grouping with up to three effects, or two nested ones with one each: a likelihood within 0.001.

    Small groups within large ones are the exception. They put the peak of an outer group's marginal density
    many standard deviations from the joint mode, where no rule about that mode would reach it.
    """
    if not allows_full_quadrature(structure) or structure.effects > (3 if structure.nested == 1 else 2):
        return None
    if information[0] < _SMALL and information[-1] > _LARGE:
        return None
    return Ladder(range(structure.nested), value=4e-4, shift=1.2e-3, most_nodes=_MOST_FOR_EXACTNESS)


def small_group_ladders(structure: Structure, information: Sequence[float]) -> list[Ladder]:
    """For any other model, ladders as far out as the nested groups are small; none if Laplace's method will do.

    They keep the error below what could matter to a test or an interval. The last grouping stays with Laplace's
    method, unless it is the only one.
    """
    eligible = max(min(structure.nested, len(structure.groupings) - 1), 1)
    small = [index for index in small_groupings(structure, information) if index < eligible]
    if not small or node_count(structure, RUNGS[:1]) > _MOST_FOR_SMALL_GROUPS:
        return []
    ladders = [
        Ladder(range(index, index + 1), value=0.1, shift=0.1, most_nodes=_MOST_FOR_SMALL_GROUPS)
        for index in range(small[-1] + 1)
    ]
    # In the first dimension more points cost little, but in each further one they multiply the work.
    if structure.widths[0] == 1:
        ladders[0] = replace(ladders[0], value=0.01, shift=0.02)
    return ladders


def small_groupings(structure: Structure, information: Sequence[float]) -> list[int]:
    """Those whose typical group has too little `information` for Laplace's approximation."""
    is_small = (np.array(information) < _SMALL) | (_laplace_bias(structure, information) > _HARMFUL)
    return np.flatnonzero(is_small).tolist()


def _laplace_bias(structure: Structure, information: Sequence[float]) -> Array:
    """Roughly its bias in each grouping's standard deviation, in standard errors.

    The bias does not shrink with more groups, but the relative standard error does, as 1 / √(2 groups).
    """
    counts = np.array([grouping.count for grouping in structure.groupings])
    share = _LAPLACE_BIAS / np.maximum(np.square(information), _LAPLACE_BIAS / _LARGEST_BIAS)
    return share * np.sqrt(2 * counts)


def approximation_notes(
    objective: Marginal, estimate: Estimate, information: Sequence[float], checked: int
) -> Iterator[Note]:
    """Name the small groups that are left to Laplace's method. The first `checked` groupings were found safe."""
    structure = objective.structure
    root = structure.root(estimate.parameters)
    bias = _laplace_bias(structure, information)
    biased = [
        index
        for index in small_groupings(structure, information)
        if index >= max(len(objective.points), checked)
        and bias[index] > _NOTICEABLE
        and root[structure.grouping_spans[index]].any()
    ]
    if not biased or not estimate.converged or isinstance(objective, Linear):
        return
    labels = tuple(structure.groupings[index].label for index in biased)
    could_choose = not checked and small_group_ladders(structure, information)
    remedy = (
        f"Leave out {mention.option('quadrature')}."
        if could_choose
        else f"{mention.function('sample')} needs no approximation."
    )
    yield Note.advising(
        "approximation",
        labels,
        f"The groups of {listing(labels)} tell too little for Laplace's approximation to be accurate. "
        "It tends to understate their standard deviation.",
        remedy,
    )


def common_points(objectives: Sequence[Marginal], were_chosen: Sequence[bool]) -> list[Points]:
    """For each objective, points by which every grouping is integrated as roughly as in any of the others.

    Points that `were_chosen` by a ladder are as good as exact, and so hold no other objective back.
    """
    fewest: dict[frozenset[str], float] = {}
    keys = [
        [
            frozenset(variable.text for variable in grouping.variables)
            for grouping in objective.structure.groupings
        ]
        for objective in objectives
    ]
    rules = [objective.points for objective in objectives]
    while True:
        for groupings, rule, chosen in zip(keys, rules, were_chosen, strict=True):
            for index, key in enumerate(groupings):
                points = 1 if index >= len(rule) else np.inf if chosen else rule[index]
                fewest[key] = min(fewest.get(key, np.inf), points)
        limited = [
            _limited(rule, [fewest[key] for key in groupings])
            for groupings, rule in zip(keys, rules, strict=True)
        ]
        if limited == rules:
            return rules
        rules = limited


def _limited(points: Points, limits: Sequence[float]) -> Points:
    """The points with these limits. Laplace's method takes over at the first grouping that has only one."""
    counts = [count if np.isinf(limit) else int(limit) for count, limit in zip(points, limits, strict=False)]
    return tuple(takewhile(lambda count: count > 1, counts))
