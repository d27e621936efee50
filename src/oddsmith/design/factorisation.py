"""Solving with a positive definite Gram or information matrix.

No row has two levels of one factor, so the factor's block is diagonal. Eliminating it first leaves a
Cholesky factorisation of only the other columns, which for a factor of thousands of levels is all but free.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from oddsmith.data.columns import Array
from oddsmith.design.loops import symmetrised

# Below this many columns, LAPACK is done before a diagonal block could be found.
_WIDE = 300


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A = L L', with L in `lower`.

    `pivot` is the least L[j, j]² / A[j, j]: the least 1 - R² of a column on those before it.
    """

    lower: Array
    pivot: float

    def solve(self, vector: Array) -> Array:
        return lapack.dpotrs(self.lower, vector, lower=1)[0] if len(vector) else vector

    def inverse(self) -> Array:
        """It takes over the factor's memory, so nothing can be solved afterwards."""
        if not len(self.lower):
            return np.zeros((0, 0))
        triangle, _ = lapack.dpotri(self.lower, lower=1, overwrite_c=1)
        inverse = symmetrised(triangle.T)
        inverse.flat[:: len(inverse) + 1] /= 2
        return inverse


@dataclass(frozen=True, eq=False)
class BlockCholesky:
    """[[D, B], [B', C]], with the `diagonal` D at `block` and C at `rest`.

    `slopes` is D⁻¹B, and `complement` is the factorisation of the Schur complement C - B'D⁻¹B.
    """

    block: slice
    rest: Array
    diagonal: Array
    slopes: Array
    complement: Cholesky

    @property
    def pivot(self) -> float:
        return self.complement.pivot

    def solve(self, vector: Array) -> Array:
        solution = np.empty(len(vector))
        solution[self.rest] = self.complement.solve(vector[self.rest] - vector[self.block] @ self.slopes)
        solution[self.block] = vector[self.block] / self.diagonal - self.slopes @ solution[self.rest]
        return solution

    def inverse(self) -> Array:
        """D⁻¹ + R R', where R is [-slopes; I] times the inverse of the complement's upper factor."""
        size = len(self.rest) + len(self.diagonal)
        root = np.zeros((size, len(self.rest)))
        if len(self.rest):
            inverse_lower, _ = lapack.dtrtri(self.complement.lower, lower=1)
            root[self.rest] = inverse_lower.T
            root[self.block] = -self.slopes @ inverse_lower.T
        inverse = root @ root.T
        in_block = np.arange(size)[self.block]
        inverse[in_block, in_block] += 1 / self.diagonal
        return inverse


def factorised(matrix: Array) -> Cholesky | BlockCholesky | None:
    """None if the symmetric matrix is not positive definite."""
    block = diagonal_block(matrix)
    if block is None:
        return _cholesky(matrix, matrix.diagonal())
    diagonal = matrix.diagonal()[block].copy()
    rest = np.delete(np.arange(len(matrix)), block)
    if not (diagonal > 0).all():
        return None
    border = matrix[block][:, rest]
    slopes = border / diagonal[:, None]
    complement = _cholesky(matrix[np.ix_(rest, rest)] - border.T @ slopes, matrix.diagonal()[rest])
    return None if complement is None else BlockCholesky(block, rest, diagonal, slopes, complement)


def _cholesky(matrix: Array, diagonal: Array) -> Cholesky | None:
    """`diagonal` is that of the whole matrix, before any elimination."""
    lower, failed = lapack.dpotrf(matrix, lower=1) if len(matrix) else (matrix, 0)
    return None if failed else Cholesky(lower, (lower.diagonal() ** 2 / diagonal).min(initial=1.0))


def diagonal_block(matrix: Array) -> slice | None:
    """The adjacent columns whose block is diagonal, if they are most of those of a wide matrix."""
    if len(matrix) <= _WIDE:
        return None
    # For each row, the column after its last entry to the left of the diagonal. Bytes have the quickest search.
    after_last_entry = [(row[:index] != 0).tobytes().rfind(1) + 1 for index, row in enumerate(matrix)]
    # For each row, where the longest diagonal block that ends with it starts.
    starts = np.maximum.accumulate(after_last_entry)
    last = int(np.argmax(np.arange(len(matrix)) - starts))
    first = int(starts[last])
    return slice(first, last + 1) if 2 * (last - first) > len(matrix) else None
