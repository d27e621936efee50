"""The nodes of a batch of groups, placed by the normal approximation at the joint mode.

An array over nodes has a column for every combination of a level's own nodes with those of the levels that
enclose it. Its own run fastest, so the array can be viewed as (..., enclosing nodes, own nodes).
"""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.partial.indexing import Batch, Level, Link
from oddsmith.estimators.multilevel.partial.loops import Sparse
from oddsmith.estimators.multilevel.quadrature import gauss_hermite, node_scales


@dataclass(frozen=True, eq=False)
class LevelNodes:
    """A level's own effects are at c - B x + S z, given its neighbours x.

    Attributes:
        nodes: z, (d, own nodes).
        scales: S = L'⁻¹ for each group's diagonal block of the joint factor, (G, d, d).
        regression: B', (S, d), and `regression_map` B as a matrix over all the groups.
        offsets: c + S z, (G d, own nodes).
    """

    level: Level
    link: Link
    nodes: Array
    log_weights: Array
    scales: Array
    regression: Array
    regression_map: Sparse
    offsets: Array

    @classmethod
    def of(cls, level: Level, link: Link, mode: Mode, points: int) -> "LevelNodes":
        nodes, log_weights = gauss_hermite(points, level.width)
        factor = mode.factor.values
        scales = node_scales(factor[level.block_index])
        regression = np.einsum("sab,sb->sa", scales[level.group_of_neighbour], factor[level.cross_index])
        regression_map = Sparse(
            rows=(level.group_of_neighbour[:, None] * level.width + np.arange(level.width)).ravel(),
            columns=np.repeat(np.arange(len(regression)), level.width),
            values=regression.ravel(),
            shape=(level.own_size, len(regression)),
        )
        intercepts = mode.effects[level.effects, None] + regression_map.times(mode.effects[level.neighbours])
        offsets = intercepts + scales.reshape(-1, level.width) @ nodes
        return cls(level, link, nodes, log_weights, scales, regression, regression_map, offsets)

    @property
    def count(self) -> int:
        return len(self.log_weights)

    def split(self, array: Array) -> Array:
        """A view with the enclosing nodes and the own nodes on separate axes."""
        return array.reshape(len(array), -1, self.count)

    def expanded(self, moves: Array) -> Array:
        """The move (-B x, x) of the local vector that goes with a move x of the neighbours."""
        return np.concatenate([-self.regression_map.times(moves), moves])

    def reduced(self, gradient: Array) -> Array:
        """The transpose of `expanded`: a gradient in the local vector as one in the neighbours."""
        own_size = self.level.own_size
        return gradient[own_size:] - self.regression_map.transposed_times(gradient[:own_size])

    def local_effects(self, enclosing: Array) -> Array:
        """The local vector at every node, given that of the next level at each of its own."""
        local = np.repeat(self.expanded(enclosing[self.link.neighbours.rows]), self.count, axis=1)
        self.split(local)[: self.level.own_size] += self.offsets[:, None]
        return local


@dataclass(frozen=True, eq=False)
class BatchNodes:
    """`loadings` take the innermost local vector to the rows' first M predictors, as a matrix (M n, local)."""

    batch: Batch
    levels: tuple[LevelNodes, ...]
    loadings: Sparse

    @classmethod
    def of(cls, batch: Batch, mode: Mode, points: tuple[int, ...]) -> "BatchNodes":
        per_level = zip(batch.levels, batch.links, points, strict=True)
        levels = tuple(LevelNodes.of(level, link, mode, count) for level, link, count in per_level)
        values = mode.loadings[:, :, batch.rows]
        loaded, effects, n = values.shape
        loadings = Sparse(
            rows=np.repeat(np.arange(loaded * n).reshape(loaded, 1, n), effects, axis=1).ravel(),
            columns=np.tile(batch.slots.ravel(), loaded),
            values=values.ravel(),
            shape=(loaded * n, batch.levels[0].local_size),
        )
        return cls(batch, levels, loadings)

    def local_effects(self, outer: Array) -> list[Array]:
        """Each level's local vector at every node, from the innermost out."""
        vectors = [outer[:, None]]
        for level in reversed(self.levels):
            vectors.append(level.local_effects(vectors[-1]))
        return vectors[:0:-1]
