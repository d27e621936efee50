"""The posterior weights of a batch's nodes given the outer effects, and the moments that ψ needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.partial.nodes import BatchNodes, LevelNodes
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model
from oddsmith.runtime import stop_if_abandoned

# A row with a lower log-likelihood rules its node out. It is floored, so that no product of its slopes overflows.
_IMPOSSIBLE = -1e12


@dataclass(frozen=True, eq=False)
class Rows:
    """A batch's outcomes and weights, with each row repeated for every node."""

    model: Model
    y: Array
    weights: Array | None

    @classmethod
    def of(cls, shard: Shard, model: Model, rows: slice, nodes: int) -> "Rows":
        y = np.repeat(shard.chunk.y[:, rows], nodes, axis=-1)
        weights = shard.chunk.weights
        return cls(model, y, None if weights is None else np.repeat(weights[rows], nodes))

    def derivatives(self, eta: Array) -> tuple[Array, Array, Array]:
        """As `Shard.derivatives`, for predictors (K, rows × nodes)."""
        stop_if_abandoned()
        values, gradient, curvature = self.model.distribution.derivatives(self.y, eta)
        if not values.min() > _IMPOSSIBLE:
            impossible = ~(values > _IMPOSSIBLE)
            values[impossible] = _IMPOSSIBLE
            gradient[:, impossible] = curvature[:, :, impossible] = 0
        if self.weights is not None:
            for array in (values, gradient, curvature):
                array *= self.weights
        return values, gradient, curvature


@dataclass(frozen=True, eq=False)
class LevelPosterior:
    """One level's integrals, given the nodes of the levels that enclose it.

    Attributes:
        effects: The local vector at every node.
        own_score: The slope of the log integrand in the groups' own effects, (G d, nodes).
        shares: The posterior weights of each group's nodes, (G, enclosing nodes, own nodes).
        log_integrals: (G, enclosing nodes).
        mean_score: E[r], (S, enclosing nodes), and `deviations` r - E[r], (S, nodes).
    """

    nodes: LevelNodes
    effects: Array
    own_score: Array
    shares: Array
    log_integrals: Array
    mean_score: Array
    deviations: Array

    @classmethod
    def of(cls, nodes: LevelNodes, effects: Array, log_likelihoods: Array, score: Array) -> "LevelPosterior":
        """From each group's log-likelihood at every node, and its `score` in the local vector. Both are reused."""
        level = nodes.level
        own_effects = effects[: level.own_size]
        score[: level.own_size] -= own_effects
        by_group = own_effects.reshape(level.groups, level.width, -1)
        log_likelihoods -= np.einsum("gdj,gdj->gj", by_group, by_group) / 2

        shares = nodes.split(log_likelihoods)
        shares += nodes.log_weights
        largest = shares.max(axis=2, keepdims=True)
        np.exp(shares - largest, out=shares)
        totals = shares @ np.ones((nodes.count, 1))
        shares /= totals
        log_integrals = (largest + np.log(totals))[:, :, 0]

        deviations = nodes.reduced(score)
        mean_score = np.einsum("sej,sej->se", nodes.split(deviations), shares[level.group_of_neighbour])
        nodes.split(deviations)[:] -= mean_score[:, :, None]
        return cls(nodes, effects, score[: level.own_size], shares, log_integrals, mean_score, deviations)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A batch given the outer effects. Its `log_integral` and `score` are its terms of ψ and ∇ψ.

    `eta` and `gradient` are (K, n, nodes), and `curvature` is (K, K, n, nodes).
    """

    nodes: BatchNodes
    rows: Rows
    eta: Array
    gradient: Array
    curvature: Array
    levels: tuple[LevelPosterior, ...]
    log_integral: float
    score: Array

    @classmethod
    def of(cls, shard: Shard, model: Model, nodes: BatchNodes, fixed: Array, outer: Array) -> "Posterior":
        """`fixed` is the shard's predictors without group effects."""
        batch = nodes.batch
        loaded = shard.structure.loaded
        effects = nodes.local_effects(outer)
        count = effects[0].shape[1]
        eta = np.repeat(fixed[:, batch.rows, None], count, axis=2)
        eta[:loaded] += nodes.loadings.times(effects[0]).reshape(loaded, -1, count)
        rows = Rows.of(shard, model, batch.rows, count)
        values, gradient, curvature = rows.derivatives(eta.reshape(len(eta), -1))

        log_likelihoods = batch.by_group.times(values.reshape(-1, count))
        score = nodes.loadings.transposed_times(gradient[:loaded].reshape(-1, count))
        levels = []
        for level_nodes, local in zip(nodes.levels, effects, strict=True):
            levels.append(level := LevelPosterior.of(level_nodes, local, log_likelihoods, score))
            log_likelihoods = level_nodes.link.groups.times(level.log_integrals)
            score = level_nodes.link.neighbours.times(level.mean_score)
        return cls(
            nodes=nodes,
            rows=rows,
            eta=eta,
            gradient=gradient.reshape(eta.shape),
            curvature=curvature.reshape(len(eta), *eta.shape),
            levels=tuple(levels),
            log_integral=log_likelihoods.item(),
            score=score[:, 0],
        )

    @cached_property
    def weights(self) -> list[Array]:
        """For each level, the joint posterior weights (G, nodes) of its own nodes and the enclosing ones."""
        weights = [np.ones((1, 1))]
        for level in reversed(self.levels):
            joint = level.shares * weights[-1][level.nodes.link.groups.rows, :, None]
            weights.append(joint.reshape(len(joint), -1))
        return weights[:0:-1]

    @cached_property
    def row_weights(self) -> Array:
        return self.weights[0][self.nodes.batch.by_group.rows]

    def mean_curvature(self) -> Array:
        """E[W], (K, K, n)."""
        return np.einsum("kmij,ij->kmi", self.curvature, self.row_weights)

    def subtract_covariances(self, matrix: Array) -> None:
        """Take Cov(r) of every group from a matrix on the pattern. Over the levels, they add up to the total."""
        for posterior, weights in zip(self.levels, self.weights, strict=True):
            level = posterior.nodes.level
            weighted = posterior.deviations * weights[level.group_of_neighbour]
            level.subtract_products(weighted, posterior.deviations, matrix)
