"""The Cholesky factor of the group effects' information H, and its reverse derivative (Smith, 1995).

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
        """The pattern that holds these entries, which must include the diagonal, and the position of each."""
        size = sparse + dense
        is_sparse = columns < sparse
        keys, sparse_positions = np.unique(columns[is_sparse] * size + rows[is_sparse], return_inverse=True)
        positions = len(keys) + (columns - sparse) * dense + rows - sparse
        positions[is_sparse] = sparse_positions
        starts = np.searchsorted(keys, np.arange(sparse + 1) * size)
        return cls(starts, (keys % size).astype(np.uint32), dense), positions

    @property
    def sparse(self) -> int:
        """The number of sparse columns."""
        return len(self.starts) - 1

    @property
    def entries(self) -> int:
        return len(self.rows) + self.dense**2

    @cached_property
    def diagonal(self) -> Array:
        """The position of each diagonal entry."""
        return np.concatenate([self.starts[:-1], len(self.rows) + np.arange(self.dense) * (self.dense + 1)])

    @cached_property
    def columns(self) -> Array:
        """The column of each sparse entry."""
        return np.repeat(np.arange(self.sparse), np.diff(self.starts))

    def square(self, values: Array) -> Array:
        """A view of the dense block."""
        return values[len(self.rows) :].reshape(self.dense, self.dense).T

    def trailing(self, first: int) -> "Pattern":
        """The pattern of the rows and columns from `first` on, whose entries end the flat array."""
        start = self.starts[first]
        return Pattern(self.starts[first:] - start, self.rows[start:] - np.uint32(first), self.dense)

    def factorised(self, values: Array, near: Dense | None = None, slack: float = 0.0) -> "Cholesky | None":
        """The factor of I + values, which are overwritten, or None if that is not positive definite.

        The dense block is updated from one that is `near`, if that errs in log det by less than `slack`.
        """
        if not _eliminate(self.starts, self.rows, self.dense, values):
            return None
        if not self.dense:
            return Cholesky(self, values, None)
        square = self.square(values)
        dense = (near and near.updated_to(square, slack)) or Dense.of(square)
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
        self._substitute(_forward, right)
        if self.dense:
            right[self.pattern.sparse :] = self.dense.forward(right[self.pattern.sparse :])
        return right

    def backward(self, right: Array) -> Array:
        """L'⁻¹ right."""
        if self.dense:
            right[self.pattern.sparse :] = self.dense.backward(right[self.pattern.sparse :])
        return self._substitute(_backward, right)

    def solve(self, right: Array) -> Array:
        """H⁻¹ right."""
        self._substitute(_forward, right)
        if self.dense:
            right[self.pattern.sparse :] = self.dense.solve(right[self.pattern.sparse :])
        return self._substitute(_backward, right)

    def reverse(self, seeds: Array | None = None, columns: int | None = None) -> Array:
        """The derivative of Σ log L_jj + Σ seeds * L in each entry of H's lower triangle.

        Seeds are for sparse entries. With `columns`, both sums stop after that many sparse columns.
        """
        pattern = self.pattern
        out = np.zeros(pattern.entries) if seeds is None else seeds
        if self.dense and columns is None:
            self.dense.write_inverse(pattern.square(out))
            out[pattern.diagonal[pattern.sparse :]] /= 2
        _reverse(pattern.starts, pattern.rows, pattern.dense, columns or pattern.sparse, self.values, out)
        return out

    def selected_inverse(self) -> Array:
        """The entries of H⁻¹ that lie on the pattern."""
        inverse = self.reverse()
        inverse[self.pattern.diagonal] *= 2
        return inverse

    def trailing(self, pattern: Pattern) -> "Cholesky":
        """The factor of the Schur complement that has this `Pattern.trailing`."""
        return Cholesky(pattern, self.values[-pattern.entries :], self.dense)

    def _substitute(self, loop: Callable[..., None], right: Array) -> Array:
        loop(self.pattern.starts, self.pattern.rows, self.values, right.reshape(len(right), -1))
        return right


@compiled
def _eliminate(starts: Array, rows: Array, dense: int, values: Array) -> bool:
    """Add the identity, factor the sparse columns, and leave their Schur complement in the dense block.

    Unsigned indices spare the inner loops a test for negative ones.
    """
    sparse = len(starts) - 1
    for j in range(dense):
        values[len(rows) + j * (dense + 1)] += 1.0
    for j in range(sparse):
        diagonal = starts[j]
        if not values[diagonal] > -1.0:
            return False
        values[diagonal] = pivot = math.sqrt(values[diagonal] + 1.0)
        below = values[diagonal + 1 : starts[j + 1]]
        below_rows = rows[diagonal + 1 : starts[j + 1]]
        for a in range(len(below)):
            below[a] /= pivot
        # Each later column that this one touches loses its share of the outer product.
        for b in range(len(below)):
            column = np.int64(below_rows[b])
            scale = below[b]
            if column < sparse:
                position = starts[column]
                for a in range(b, len(below)):
                    while rows[position] != below_rows[a]:
                        position += 1
                    values[position] -= below[a] * scale
            else:
                offset = np.uint64(len(rows) + (column - sparse) * dense - sparse)
                for a in range(np.uint64(b), np.uint64(len(below))):
                    values[offset + below_rows[a]] -= below[a] * scale
    return True


@vectorised
def _reverse(starts: Array, rows: Array, dense: int, columns: int, values: Array, out: Array) -> None:
    """The steps of `_eliminate` for the first `columns`, differentiated in reverse order."""
    sparse = len(starts) - 1
    for j in range(columns - 1, -1, -1):
        diagonal = starts[j]
        below = values[diagonal + 1 : starts[j + 1]]
        below_rows = rows[diagonal + 1 : starts[j + 1]]
        slopes = out[diagonal + 1 : starts[j + 1]]
        for b in range(len(below)):
            column = np.int64(below_rows[b])
            scale = below[b]
            total = 0.0
            if column < sparse:
                position = starts[column]
                for a in range(b, len(below)):
                    while rows[position] != below_rows[a]:
                        position += 1
                    slopes[a] -= out[position] * scale
                    total += out[position] * below[a]
            else:
                offset = np.uint64(len(rows) + (column - sparse) * dense - sparse)
                for a in range(np.uint64(b), np.uint64(len(below))):
                    entry = out[offset + below_rows[a]]
                    slopes[a] -= entry * scale
                    total += entry * below[a]
            slopes[b] -= total
        reciprocal = 1.0 / values[diagonal]
        # The 1 is from log L_jj.
        total = 1.0
        for a in range(len(below)):
            total -= slopes[a] * below[a]
            slopes[a] *= reciprocal
        out[diagonal] = (out[diagonal] + total * reciprocal) * reciprocal / 2


@compiled
def _forward(starts: Array, rows: Array, values: Array, right: Array) -> None:
    for j in range(len(starts) - 1):
        below = values[starts[j] + 1 : starts[j + 1]]
        below_rows = rows[starts[j] + 1 : starts[j + 1]]
        reciprocal = 1.0 / values[starts[j]]
        for c in range(np.uint64(right.shape[1])):
            right[j, c] = solved = right[j, c] * reciprocal
            for a in range(len(below)):
                right[below_rows[a], c] -= below[a] * solved


@compiled
def _backward(starts: Array, rows: Array, values: Array, right: Array) -> None:
    for j in range(len(starts) - 2, -1, -1):
        below = values[starts[j] + 1 : starts[j + 1]]
        below_rows = rows[starts[j] + 1 : starts[j + 1]]
        reciprocal = 1.0 / values[starts[j]]
        for c in range(np.uint64(right.shape[1])):
            total = right[j, c]
            for a in range(len(below)):
                total -= below[a] * right[below_rows[a], c]
            right[j, c] = total * reciprocal
