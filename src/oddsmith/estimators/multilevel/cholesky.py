"""The Cholesky factor of the group effects' information H, and its reverse derivative.

The effects of nested groupings come first, innermost first, so that eliminating them fills nothing
in. They are held as sparse columns. The crossed effects that remain form one dense block.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.dense import Dense
from oddsmith.runtime import compiled, vectorised


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the lower triangle of a matrix lies in a flat array of `entries`.

    Sparse column j has the entries from `starts[j]` to `starts[j + 1]`, in the ascending `rows`. The
    last `dense` columns follow as a square in column order.
    """

    starts: Array
    rows: Array
    dense: int

    @classmethod
    def of(cls, rows: Array, columns: Array, sparse: int, dense: int) -> tuple["Pattern", Array]:
        """The pattern that holds these entries, which must include the diagonal, and the place of each."""
        size, early = sparse + dense, columns < sparse
        keys, found = np.unique(columns[early] * size + rows[early], return_inverse=True)
        indices = len(keys) + (columns - sparse) * dense + rows - sparse
        indices[early] = found
        starts = np.searchsorted(keys, np.arange(sparse + 1) * size)
        return cls(starts, (keys % size).astype(np.uint32), dense), indices

    @property
    def entries(self) -> int:
        return len(self.rows) + self.dense**2

    @cached_property
    def diagonal(self) -> Array:
        return np.concatenate([self.starts[:-1], len(self.rows) + np.arange(self.dense) * (self.dense + 1)])

    @cached_property
    def columns(self) -> Array:
        """The column of each sparse entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def square(self, values: Array) -> Array:
        """A view of the dense block."""
        return values[len(self.rows) :].reshape(self.dense, self.dense).T

    def factorised(self, values: Array, near: Dense | None = None, slack: float = 0.0) -> "Cholesky | None":
        """The factor of I + values, in their place, or None if that is not positive definite.

        The dense block is derived from one that is `near`, if that blurs log det by less than `slack`.
        """
        if not _eliminate(self.starts, self.rows, self.dense, values):
            return None
        if not self.dense:
            return Cholesky(self, values, None)
        square = self.square(values)
        dense = (near and near.moved_to(square, slack)) or Dense.of(square)
        return Cholesky(self, values, dense) if dense else None


@dataclass(frozen=True, eq=False)
class Cholesky:
    """L, where H = L L'. Right-hand sides are (effects,) or (effects, count), and are overwritten."""

    pattern: Pattern
    values: Array
    dense: Dense | None

    @property
    def half_log_determinant(self) -> float:
        sparse = float(np.log(self.values.take(self.pattern.starts[:-1])).sum())
        return sparse + (self.dense.half_log_determinant if self.dense else 0.0)

    def forward(self, right: Array) -> Array:
        """L⁻¹ right."""
        self._sweep(_forward, right)
        if self.dense:
            right[-self.pattern.dense :] = self.dense.triangular(right[-self.pattern.dense :], False)
        return right

    def backward(self, right: Array) -> Array:
        """L'⁻¹ right."""
        if self.dense:
            right[-self.pattern.dense :] = self.dense.triangular(right[-self.pattern.dense :], True)
        return self._sweep(_backward, right)

    def solve(self, right: Array) -> Array:
        """H⁻¹ right."""
        self._sweep(_forward, right)
        if self.dense:
            right[-self.pattern.dense :] = self.dense.solve(right[-self.pattern.dense :])
        return self._sweep(_backward, right)

    def _sweep(self, loop: Callable[..., None], right: Array) -> Array:
        loop(self.pattern.starts, self.pattern.rows, self.values, right.reshape(len(right), -1))
        return right

    def reverse(self, seeds: Array | None = None) -> Array:
        """The derivative of Σ log L_jj + Σ seeds * L in each entry of H's lower triangle.

        With no seeds, that is H⁻¹ on the pattern, with its diagonal halved. Seeds are for sparse entries.
        """
        pattern = self.pattern
        out = np.zeros(pattern.entries) if seeds is None else seeds
        if self.dense:
            self.dense.write_inverse(pattern.square(out))
            out[pattern.diagonal[-pattern.dense :]] /= 2
        _reverse(pattern.starts, pattern.rows, pattern.dense, self.values, out)
        return out


@compiled
def _eliminate(starts: Array, rows: Array, dense: int, values: Array) -> bool:
    """Add the identity, factor the sparse columns, and leave their Schur complement in the dense block."""
    sparse = len(starts) - 1
    for j in range(dense):
        values[len(rows) + j * (dense + 1)] += 1.0
    for j in range(sparse):
        first, stop = starts[j], starts[j + 1]
        if not values[first] > -1.0:
            return False
        values[first] = pivot = math.sqrt(values[first] + 1.0)
        own, below = values[first + 1 : stop], rows[first + 1 : stop]
        for a in range(len(own)):
            own[a] /= pivot
        for b in range(len(own)):
            column, scale = np.int64(below[b]), own[b]
            if column < sparse:
                place = starts[column]
                for a in range(b, len(own)):
                    while rows[place] != below[a]:
                        place += 1
                    values[place] -= own[a] * scale
            else:
                base = np.uint64(len(rows) + (column - sparse) * dense - sparse)
                for a in range(np.uint64(b), np.uint64(len(own))):
                    values[base + below[a]] -= own[a] * scale
    return True


@vectorised
def _reverse(starts: Array, rows: Array, dense: int, values: Array, out: Array) -> None:
    """The steps of `_eliminate`, differentiated in reverse order."""
    sparse = len(starts) - 1
    for j in range(sparse - 1, -1, -1):
        first, stop = starts[j], starts[j + 1]
        own, below, slopes = values[first + 1 : stop], rows[first + 1 : stop], out[first + 1 : stop]
        for b in range(len(own)):
            column, scale, total = np.int64(below[b]), own[b], 0.0
            if column < sparse:
                place = starts[column]
                for a in range(b, len(own)):
                    while rows[place] != below[a]:
                        place += 1
                    slopes[a] -= out[place] * scale
                    total += out[place] * own[a]
            else:
                base = np.uint64(len(rows) + (column - sparse) * dense - sparse)
                for a in range(np.uint64(b), np.uint64(len(own))):
                    entry = out[base + below[a]]
                    slopes[a] -= entry * scale
                    total += entry * own[a]
            slopes[b] -= total
        inverse, total = 1.0 / values[first], 1.0
        for a in range(len(own)):
            total -= slopes[a] * own[a]
            slopes[a] *= inverse
        out[first] = (out[first] + total * inverse) * inverse / 2


@compiled
def _forward(starts: Array, rows: Array, values: Array, right: Array) -> None:
    for j in range(len(starts) - 1):
        for c in range(right.shape[1]):
            right[j, c] = solved = right[j, c] / values[starts[j]]
            for a in range(starts[j] + 1, starts[j + 1]):
                right[rows[a], c] -= values[a] * solved


@compiled
def _backward(starts: Array, rows: Array, values: Array, right: Array) -> None:
    for j in range(len(starts) - 2, -1, -1):
        for c in range(right.shape[1]):
            total = right[j, c]
            for a in range(starts[j] + 1, starts[j + 1]):
                total -= values[a] * right[rows[a], c]
            right[j, c] = total / values[starts[j]]
