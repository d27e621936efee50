"""The working model of a fit with group terms.

The component for entry (e, f) of a grouping's Σ has V_i = Z E_i Z', where E_i holds a one at (e, f) and at
(f, e) for each group. So its traces follow from N = Z'V⁻¹Z and s = Z'V⁻¹X, which have a row for each effect.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import loops
from oddsmith.estimators.multilevel.curvature import cross_information
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Model
from oddsmith.optimize.subspace import Subspace
from oddsmith.uncertainty.components.effect_space import EffectSpace, SingleGrouping, each_group
from oddsmith.uncertainty.components.residual import ResidualComponents
from oddsmith.uncertainty.components.working_model import RowSums, WorkingModel

# Exact traces take a solve for each group that shares a cluster. A grouping with more such groups than this
# is taken as if it were alone, which overstates its information where the correction is small in any case.
_MOST_EXACT_GROUPS = 50


@dataclass(frozen=True, eq=False)
class _Entries:
    """One grouping's components: their `indices` among all, and their `rows` and `columns` in its Σ."""

    width: int
    indices: Array
    rows: Array
    columns: Array
    # A half on the diagonal and 1 elsewhere, so that trace(E_i M) / 2 = halves M[e, f] for a symmetric M.
    halves: Array

    @classmethod
    def by_grouping(cls, structure: Structure) -> Iterator["_Entries"]:
        for span in structure.grouping_spans:
            indices = structure.parameters_of(span)
            rows, columns = (index[indices] - span.start for index in structure.entries)
            yield cls(span.stop - span.start, indices, rows, columns, np.where(rows == columns, 0.5, 1.0))

    def half_traces(self, left: Array, right: Array) -> Array:
        """trace(left' E_i right) / 2 for each component, of two arrays with a row for each effect."""
        shape = (-1, self.width, left.shape[1])
        sums = np.einsum("gec,gfc->ef", left.reshape(shape), right.reshape(shape))
        return self.halves * (sums + sums.T)[self.rows, self.columns] / 2

    def combined_product(self, move: Array, right: Array) -> Array:
        """The sum of move_i E_i right."""
        change = np.zeros((self.width, self.width))
        change[self.rows, self.columns] = change[self.columns, self.rows] = move[self.indices]
        return each_group(change, right)

    def products(self, right: Array) -> Iterator[Array]:
        """E_i right for each component."""
        by_group = right.reshape(-1, self.width, right.shape[1])
        for row, column in zip(self.rows, self.columns, strict=True):
            product = np.zeros(by_group.shape)
            product[:, row] = by_group[:, column]
            product[:, column] = by_group[:, row]
            yield product.reshape(right.shape)


@dataclass(frozen=True, eq=False)
class _ShardRemainder:
    """What a shard keeps until Φ is known: s, and Z'V⁻¹ V_j V⁻¹X for each residual component."""

    space: EffectSpace
    effects: list[slice]
    cross: Array
    residual_crosses: list[Array]

    def overlap(self, entries: list[_Entries], covariance: Array) -> Array:
        """The shard's part of `WorkingModel.overlap`, in the columns for the components of Σ."""
        weighted = self.cross @ covariance
        rows = []
        for cross in (*self._group_crosses(entries), *self.residual_crosses):
            pairs = zip(entries, self.effects, strict=True)
            traces = [2 * grouping.half_traces(cross[span], weighted[span]) for grouping, span in pairs]
            rows.append(np.concatenate(traces))
        return np.array(rows)

    def second_order(self, entries: list[_Entries], move: Array) -> Array:
        """The shard's part of `WorkingModel.second_order`, which is (dΣ s)' N (dΣ s)."""
        pairs = zip(entries, self.effects, strict=True)
        moved = np.concatenate(
            [grouping.combined_product(move, self.cross[span]) for grouping, span in pairs]
        )
        return moved.T @ (self.space.gram @ self.space.unexplained(moved))

    def _group_crosses(self, entries: list[_Entries]) -> Iterator[Array]:
        """N E_i s, for each component of Σ."""
        for grouping, span in zip(entries, self.effects, strict=True):
            for product in grouping.products(self.cross[span]):
                right = np.zeros(self.cross.shape)
                right[span] = product
                yield self.space.gram @ self.space.unexplained(right)


def of_grouped_rows(
    objective: Marginal, parameters: Array, space: Subspace, components: ResidualComponents
) -> WorkingModel | None:
    """The working model at the conditional modes, or None if they cannot be found."""
    entries = list(_Entries.by_grouping(objective.structure))
    sums = objective.summed(partial(_shard_sums, entries, components), parameters)
    if sums is None:
        return None
    rows, group_losses, information, traces, remainders = sums
    covariance = space.inverse(rows.grams[0])
    count = len(group_losses)
    information[count:, count:] += rows.products / 2
    overlap = np.full(information.shape, np.nan)
    overlap[:, :count] = sum(remainder.overlap(entries, covariance) for remainder in remainders)
    overlap[:count, count:] = overlap[count:, :count].T
    losses = np.concatenate([group_losses, rows.grams[1:]])

    def second_order(move: Array) -> Array:
        return np.sum([remainder.second_order(entries, move) for remainder in remainders], axis=0)

    return WorkingModel(covariance, losses, information, overlap, traces, rows.mean_multipliers, second_order)


def _shard_sums(
    entries: list[_Entries], components: ResidualComponents, shard: Shard, model: Model, mode: Mode
) -> tuple[RowSums, Array, Array, Array, list[_ShardRemainder]]:
    y = shard.chunk.y
    predictors = shard.predictors(model)
    multipliers = components.multipliers(y, mode.eta, predictors)
    affected = components.affected(mode.curvature)
    curvatures = [mode.curvature, *(multiplier * affected for multiplier in multipliers)]
    grams = [shard.gram(shard.design, curvature) for curvature in curvatures]
    innermost = SingleGrouping.within(shard, mode, grams, 0)
    space = innermost if len(entries) == 1 else EffectSpace.of(shard, mode, grams)

    residuals = components.dimensions(y) * (1.0 if shard.chunk.weights is None else shard.chunk.weights)
    if len(multipliers):
        residuals = residuals - 2 * _innermost_leverages(shard, mode, innermost)
    rows = RowSums.of(predictors, curvatures, multipliers, residuals)
    crosses = [cross_information(shard, model, shard.design, curvature) for curvature in curvatures]
    remainder = _without_effects(shard, space, rows.grams, crosses)

    group_losses = [
        remainder.cross[span].T @ product
        for grouping, span in zip(entries, remainder.effects, strict=True)
        for product in grouping.products(remainder.cross[span])
    ]
    information, traces = _information(entries, shard, mode, grams, space)
    if len(multipliers):
        information[len(traces) :, len(traces) :] = _shared_within_groups(innermost) / 2
    return rows, np.array(group_losses), information, traces, [remainder]


def _without_effects(shard: Shard, space: EffectSpace, grams: Array, crosses: list[Array]) -> _ShardRemainder:
    """Turn the `grams` of X, in place, into those of X - Z a, where a = F Z'WX are its predicted effects.

    They are then X'V⁻¹X and each residual component's D. `crosses` are the products of Z with X.
    """
    predicted = space.conditional @ crosses[0]
    grams[0] -= crosses[0].T @ predicted
    residual_crosses = []
    for gram, cross, effect_gram in zip(grams[1:], crosses[1:], space.residual_grams, strict=True):
        remaining = cross - effect_gram @ predicted
        gram -= cross.T @ predicted + predicted.T @ remaining
        residual_crosses.append(remaining - space.gram @ (space.conditional @ remaining))
    effects = [shard.effect_span(grouping) for grouping in range(len(shard.structure.groupings))]
    return _ShardRemainder(space, effects, crosses[0] - space.gram @ predicted, residual_crosses)


def _information(
    entries: list[_Entries], shard: Shard, mode: Mode, grams: list[Array], whole: EffectSpace
) -> tuple[Array, Array]:
    """trace(V⁻¹ V_i V⁻¹ V_j) / 2 where i or j is a component of Σ, and trace(V⁻¹ V_i) / 2 for those.

    Effects in different clusters are unrelated, so one product with N gives a column of it for every cluster.
    """
    count = shard.structure.size
    information = np.zeros((count + len(grams) - 1,) * 2)
    traces = np.zeros(count)
    for grouping, of_columns in enumerate(entries):
        width = of_columns.width
        ranks = _ranks_in_clusters(shard, grouping)
        if ranks.max() < _MOST_EXACT_GROUPS:
            space = whole
            spans = {other: shard.effect_span(other) for other in range(len(entries))}
        else:
            space = SingleGrouping.within(shard, mode, grams, grouping)
            spans = {grouping: slice(0, len(ranks) * width)}
            ranks = np.zeros_like(ranks)
        selector = np.zeros((max(span.stop for span in spans.values()), (ranks.max() + 1) * width))
        effects = np.arange(spans[grouping].start, spans[grouping].stop)
        selector[effects, (ranks[:, None] * width + np.arange(width)).ravel()] = 1

        unexplained = space.unexplained(selector)
        columns = space.gram @ unexplained
        traces[of_columns.indices] = _half_traces_of_columns(of_columns, selector, columns)
        for other, span in spans.items():
            block = _half_traces_of_squares(entries[other], of_columns, columns[span])
            information[entries[other].indices[:, None], of_columns.indices] = block
            information[of_columns.indices[:, None], entries[other].indices] = block.T
        for index, gram in enumerate(space.residual_grams, count):
            mixed = _half_traces_of_columns(of_columns, unexplained, gram @ unexplained)
            information[index, of_columns.indices] = information[of_columns.indices, index] = mixed
    return information, traces


def _ranks_in_clusters(shard: Shard, grouping: int) -> Array:
    """Each group's position among those of its cluster, which are consecutive."""
    clusters = shard.by_group(shard.cluster_of_effect, grouping)[:, 0]
    return np.arange(len(clusters)) - np.searchsorted(clusters, clusters)


def _half_traces_of_columns(entries: _Entries, left: Array, right: Array) -> Array:
    """trace(E_i left' right) / 2, for arrays whose columns are a grouping's effects."""
    return entries.half_traces(left.T, right.T)


def _half_traces_of_squares(of_rows: _Entries, of_columns: _Entries, block: Array) -> Array:
    """trace(E_i N E_j N') / 2, for the `block` N between two groupings."""
    height = of_rows.width
    width = of_columns.width
    by_pair = block.reshape(len(block) // height, height, -1, width).transpose(0, 2, 1, 3)
    pairs = by_pair.reshape(-1, height * width)
    moments = (pairs.T @ pairs).reshape(height, width, height, width)
    e, f = of_rows.rows[:, None], of_rows.columns[:, None]
    g, h = of_columns.rows, of_columns.columns
    return of_rows.halves[:, None] * of_columns.halves * (moments[e, g, f, h] + moments[e, h, f, g])


def leverages(shard: Shard, mode: Mode, design: Array, halved: Array) -> Array:
    """trace(W A C A') of each row, for the `design` A and a covariance C with its diagonal `halved`."""
    variances = loops.row_covariances(design, halved, shard.pair_index, shard.run_bounds)[1]
    loaded = len(variances)
    return np.einsum("kmn,kmn->n", variances, mode.curvature[:loaded, :loaded])


def _innermost_leverages(shard: Shard, mode: Mode, innermost: SingleGrouping) -> Array:
    halved = np.zeros(shard.pattern.entries)
    halved[shard.block_index(0)] = innermost.conditional.blocks
    halved[shard.pattern.diagonal] /= 2
    return leverages(shard, mode, shard.design, halved)


def _shared_within_groups(innermost: SingleGrouping) -> Array:
    """trace(F G_j F G_k), for the grams G of the residual components.

    With the rows' sum of c_j c_k (1 - 2 leverage), this makes trace(V⁻¹ V_j V⁻¹ V_k).
    """
    conditional = innermost.conditional.blocks
    stacked = conditional.reshape(-1, conditional.shape[1])
    products = np.array([gram @ stacked for gram in innermost.residual_grams]).reshape(-1, *conditional.shape)
    return np.einsum("jgef,kgfe->jk", products, products)
