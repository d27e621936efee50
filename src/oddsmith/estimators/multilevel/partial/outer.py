"""ψ, the log density of the outer effects with the inner ones integrated out, and its maximum."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.cholesky import Cholesky
from oddsmith.estimators.multilevel.dense import COSTLY, Dense
from oddsmith.estimators.multilevel.modes import SAFE_STEP, Mode, has_converged, has_fallen
from oddsmith.estimators.multilevel.partial.indexing import Division
from oddsmith.estimators.multilevel.partial.nodes import BatchNodes, LevelNodes
from oddsmith.estimators.multilevel.partial.posterior import Posterior
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model

# The rows times the nodes of a batch, so that its arrays stay in a core's cache.
_BATCH = 30_000
# Posteriors are kept for the gradient while their curvatures hold no more numbers than this, and else redone.
_KEPT = 1_000_000
# ψ is nearly quadratic, so a search that needs more than these has met parameters that are far astray.
_ITERATIONS = 40
_BACKTRACKS = 20


@dataclass(frozen=True, eq=False)
class OuterPoint:
    """ψ and its derivatives at some outer `effects`.

    Attributes:
        information: -∇²ψ less the identity, on the outer pattern. Factorising it uses it up.
        mean_curvature: The rows' E[W], (K, K, n).
        couplings: For each level of each batch, what `_substitute` returned.
        posteriors: Those of the batches, unless they are too large to keep.
    """

    effects: Array
    value: float
    score: Array
    information: Array
    mean_curvature: Array
    couplings: list[list[Array]]
    posteriors: list[Posterior]


@dataclass(frozen=True, eq=False)
class _LastMaximum:
    """How far ψ's maximum last lay from the joint mode, and the dense block of its factor."""

    displacement: Array
    dense: Dense | None


class OuterDensity:
    """ψ for one shard, with these numbers of `points` for each effect of the first groupings."""

    def __init__(self, shard: Shard, model: Model, mode: Mode, points: tuple[int, ...]) -> None:
        widths = shard.structure.widths
        nodes = math.prod(count**width for count, width in zip(points, widths, strict=False))
        numbers_per_row = nodes * len(mode.eta) ** 2
        self.shard = shard
        self.model = model
        self.mode = mode
        # A power of two lets rules of a similar size share their division.
        self.division = Division.of(shard, len(points), 1 << (_BATCH // nodes).bit_length())
        self.nodes = [BatchNodes.of(batch, mode, points) for batch in self.division.batches]
        self.fixed = shard.with_effects(mode.eta, mode.loadings, -mode.effects)
        self.keeps_posteriors = len(shard.chunk) * numbers_per_row <= _KEPT

    def maximum(self) -> tuple[OuterPoint, Cholesky] | None:
        """The maximum and the factor of -∇²ψ there, or None if there is none to be found."""
        joint = self.mode.effects[self.division.inner :]
        last = self.shard.cache.get(_LastMaximum)
        if last is not None and len(last.displacement) != len(joint):
            last = None
        result = None
        if last is not None:
            is_near = self.mode.slack and self.shard.pattern.dense > COSTLY
            result = self._newton(joint + last.displacement, last.dense if is_near else None)
        if result is None and (result := self._newton(joint, None)):
            # A search from afar only just meets the tolerance, so a second one settles it.
            result = self._newton(result[0].effects, None)
        # The points of a difference run side by side, and must all start from their centre.
        if result is not None and (last is None or not self.mode.slack):
            point, factor = result
            self.shard.cache[_LastMaximum] = _LastMaximum(point.effects - joint, factor.dense)
        return result

    def posteriors(self, effects: Array) -> Iterable[Posterior]:
        return (Posterior.of(self.shard, self.model, nodes, self.fixed, effects) for nodes in self.nodes)

    def at(self, effects: Array) -> OuterPoint:
        value = -effects @ effects / 2
        score = -effects
        matrix = np.zeros(self.shard.pattern.entries)
        mean_curvature = np.empty(self.mode.curvature.shape)
        kept = []
        for posterior in self.posteriors(effects):
            value += posterior.log_integral
            score += posterior.score
            mean_curvature[:, :, posterior.nodes.batch.rows] = posterior.mean_curvature()
            posterior.subtract_covariances(matrix)
            if self.keeps_posteriors:
                kept.append(posterior)
        matrix += self.shard.gram(self.mode.loadings, mean_curvature)
        couplings = [[_substitute(level, matrix) for level in nodes.levels] for nodes in self.nodes]
        information = matrix[self.division.outer_entries]
        return OuterPoint(effects, value, score, information, mean_curvature, couplings, kept)

    def _newton(self, start: Array, near: Dense | None) -> tuple[OuterPoint, Cholesky] | None:
        point: OuterPoint | None = self.at(start)
        last_length = np.inf
        for _ in range(_ITERATIONS):
            if point is None or not np.isfinite(point.value):
                break
            factor = self.division.outer_pattern.factorised(point.information, near, self.mode.slack)
            # Where ψ is not concave, the joint density's curvature still gives a step uphill.
            metric = factor or self.mode.factor.trailing(self.division.outer_pattern)
            whitened = metric.forward(point.score.copy())
            length = np.abs(whitened).max()
            # One step is always taken, since differences of the gradient would magnify what it gains.
            if factor is not None and np.isfinite(last_length) and has_converged(length, last_length):
                return point, factor
            last_length = length
            point = self._line_search(point, metric.backward(whitened), length)
        return None

    def _line_search(self, point: OuterPoint, step: Array, length: float) -> OuterPoint | None:
        for _ in range(_BACKTRACKS):
            trial = self.at(point.effects + step)
            if length < SAFE_STEP or not has_fallen(trial.value, point.value):
                return trial
            step = step * 0.4
        return None


def _substitute(nodes: LevelNodes, matrix: Array) -> Array:
    """Turn the curvature in a level's local vector into that in its neighbours, along the lines of the nodes.

    With the prior's identity added to the own block, [M m'; m N] becomes N - B'm' - mB + B'MB, in place of N.
    The result is the coupling m - B'M that is left between the two, (S, d).
    """
    level = nodes.level
    own_block = matrix[level.block_index] + np.eye(level.width)
    cross = matrix[level.cross_index]
    coupling = cross - np.einsum("sa,sab->sb", nodes.regression, own_block[level.group_of_neighbour])
    level.subtract_products(
        np.hstack([nodes.regression, coupling]), np.hstack([cross, nodes.regression]), matrix
    )
    return coupling
