"""What a fit knows about each group, as plain arrays with no rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.estimators.multilevel.crossed import CrossedCovariances, FactoredCovariances, ShardFactor
from oddsmith.estimators.multilevel.curvature import group_information, median, mode_slopes
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.modes import final_mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.multilevel.variances import components
from oddsmith.estimators.supplement import Supplement
from oddsmith.families.wording import Fact
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Effects:
    """One grouping's effects of the columns as written, given the data and the parameters.

    Attributes:
        modes: The conditional modes, (groups, width).
        slopes: Their derivatives in the parameters, (groups, width, parameters).
        covariances: Those with the group's own effects, and with those of the groups that it is nested in,
            (groups, width, E).
    """

    labels: Labels
    modes: Array
    slopes: Array
    covariances: Array


@dataclass(frozen=True, eq=False)
class GroupEffects(Supplement):
    """The `effects` of each of the structure's groupings, and the innermost one's quadrature `points`.

    `crossed` is None where no groupings are, and in a file that does not hold their covariances.
    """

    structure: Structure
    effects: tuple[Effects, ...]
    points: int
    crossed: CrossedCovariances | None = None

    def sample_facts(self, problem: Problem) -> list[Fact]:
        return [("Groups", self.structure.description)]

    def further_estimates(self, parameters: Array) -> list[tuple[str, float]]:
        """The standard deviations and correlations."""
        root = self.structure.basis @ self.structure.root(parameters)
        return [(component.name, component.of(root)[0]) for component in components(self.structure)]


class _ShardEffects(NamedTuple):
    """The arrays of `Effects` for the groups of one shard, which have these `codes`, and their `information`."""

    codes: Array
    modes: Array
    slopes: Array
    covariances: Array
    information: Array


def conditional_effects(
    structure: Structure,
    shards: Partitions[Shard],
    labels: tuple[Labels, ...],
    model: Model,
    parameters: Array,
) -> tuple[GroupEffects, list[float]]:
    """The effects, with no count of points yet, and the median of each grouping's `group_information`."""
    by_shard, factors = zip(*shards.map(partial(_of_shard, model, parameters)), strict=True)
    by_grouping = zip(*by_shard, strict=True)
    effects = []
    information = []
    for groups, parts in zip(labels, by_grouping, strict=True):
        whole = _ShardEffects(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(whole.codes)
        effects.append(Effects(groups, whole.modes[order], whole.slopes[order], whole.covariances[order]))
        information.append(median(whole.information))
    crossed = None
    if structure.nested < len(structure.groupings):
        crossed = FactoredCovariances(structure, structure.basis @ structure.root(parameters), factors)
    return GroupEffects(structure, tuple(effects), 1, crossed), information


def _of_shard(
    model: Model, parameters: Array, shard: Shard
) -> tuple[list[_ShardEffects], ShardFactor | None]:
    structure = shard.structure
    mode = final_mode(shard, model, parameters)
    root = structure.basis @ mode.root
    inverse = mode.factor.selected_inverse()
    all_slopes = mode_slopes(shard, model, mode)
    gram = shard.gram(shard.design, mode.curvature)

    def of_grouping(grouping: int, span: slice) -> _ShardEffects:
        modes = shard.by_group(mode.effects, grouping)
        # The effects are root @ û, and both factors move with the parameters.
        slopes = np.einsum("ef,gfp->gep", root[span, span], shard.by_group(all_slopes, grouping))
        variances = structure.parameters_of(span)
        rows, columns = (index[variances] for index in structure.entries)
        direct = structure.basis[span, rows] * modes[:, None, columns - span.start]
        slopes[:, :, model.layout.size + variances] += direct

        enclosing = slice(span.start, structure.grouping_spans[max(grouping, structure.nested - 1)].stop)
        blocks = inverse[shard.pair_index[span, enclosing].take(shard.first_runs[grouping], axis=2)]
        return _ShardEffects(
            codes=shard.group_codes[grouping],
            modes=modes @ root[span, span].T,
            slopes=slopes,
            covariances=np.einsum("ae,efg->gaf", root[span, span], blocks) @ root[:, enclosing].T,
            information=group_information(shard, gram, grouping),
        )

    effects = [of_grouping(grouping, span) for grouping, span in enumerate(structure.grouping_spans)]
    spans = tuple(map(shard.effect_span, range(len(effects))))
    return effects, ShardFactor(mode.factor, shard.group_codes, spans) if shard.pattern.dense else None
