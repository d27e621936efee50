"""Products with Z'V⁻¹Z and its kin, among the group effects of one shard and without its rows.

With T = Z'WZ and the effects' conditional covariance F = Λ(I + Λ'TΛ)⁻¹Λ', Woodbury's identity gives
V⁻¹Z = WZ(I - FT). A matrix here is anything that multiplies an array (effects, columns) with `@`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import blas
from oddsmith.estimators.multilevel.cholesky import Cholesky, Pattern
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.shard import Shard


class Matrix(Protocol):
    def __matmul__(self, right: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class BlockDiagonal:
    """One of the `blocks` (groups, width, width) for each group."""

    blocks: Array

    def __matmul__(self, right: Array) -> Array:
        groups, width, _ = self.blocks.shape
        if width == 1:
            return self.blocks[:, 0] * right
        return (self.blocks @ right.reshape(groups, width, -1)).reshape(right.shape)


@dataclass(frozen=True, eq=False)
class _OnPattern:
    """A symmetric matrix, of which `values` is the lower triangle."""

    pattern: Pattern
    values: Array

    @cached_property
    def _sparse_columns(self) -> tuple[Any, Any]:
        from scipy.sparse import csc_array

        pattern = self.pattern
        entries = self.values[: len(pattern.rows)], pattern.rows, pattern.starts
        lower = csc_array(entries, shape=(pattern.sparse + pattern.dense, pattern.sparse))
        return lower, lower.T

    def __matmul__(self, right: Array) -> Array:
        pattern = self.pattern
        lower, upper = self._sparse_columns
        sparse = slice(pattern.sparse)
        product = lower @ right[sparse]
        product[sparse] += upper @ right - self.values[pattern.starts[:-1], None] * right[sparse]
        if pattern.dense:
            dense = slice(pattern.sparse, None)
            product[dense] += blas.symmetric_product(pattern.square(self.values), right[dense])
        return product


@dataclass(frozen=True, eq=False)
class _ConditionalCovariance:
    """F, from the `factor` of I + Λ'TΛ, and each grouping's block of Λ with the effects that it acts on."""

    factor: Cholesky
    roots: list[tuple[slice, Array]]

    def __matmul__(self, right: Array) -> Array:
        loaded = np.concatenate([each_group(root.T, right[effects]) for effects, root in self.roots])
        solved = self.factor.solve(np.ascontiguousarray(loaded))
        return np.concatenate([each_group(root, solved[effects]) for effects, root in self.roots])


def each_group(matrix: Array, right: Array) -> Array:
    """The product of the same `matrix` with each group's rows of `right`."""
    if len(matrix) == 1:
        return matrix * right
    return (matrix @ right.reshape(-1, len(matrix), right.shape[1])).reshape(right.shape)


@dataclass(frozen=True, eq=False)
class EffectSpace:
    """The `gram` T, the `conditional` covariance F, and Z'c_j WZ for each residual component j."""

    gram: Matrix
    conditional: Matrix
    residual_grams: list[Matrix]

    @classmethod
    def of(cls, shard: Shard, mode: Mode, grams: list[Array]) -> "EffectSpace":
        """That of all the groupings, from T and then the residual components' grams, on the shard's pattern."""
        spans = enumerate(shard.structure.grouping_spans)
        roots = [(shard.effect_span(grouping), mode.root[span, span]) for grouping, span in spans]
        gram, *others = (_OnPattern(shard.pattern, values) for values in grams)
        return cls(gram, _ConditionalCovariance(mode.factor, roots), list(others))

    def unexplained(self, right: Array) -> Array:
        """(I - FT) right: what the predicted effects leave of the columns Z right."""
        return right - self.conditional @ (self.gram @ right)


@dataclass(frozen=True, eq=False)
class SingleGrouping(EffectSpace):
    """That of one grouping, as if the model had no others."""

    gram: BlockDiagonal
    conditional: BlockDiagonal

    @classmethod
    def within(cls, shard: Shard, mode: Mode, grams: list[Array], grouping: int) -> "SingleGrouping":
        span = shard.structure.grouping_spans[grouping]
        root = mode.root[span, span]
        index = shard.block_index(grouping)
        gram, *others = (BlockDiagonal(values[index]) for values in grams)
        if len(root) == 1:
            conditional = root**2 / (1 + root**2 * gram.blocks)
        else:
            conditional = root @ np.linalg.inv(np.eye(len(root)) + root.T @ gram.blocks @ root) @ root.T
        return cls(gram, BlockDiagonal(conditional), list(others))
