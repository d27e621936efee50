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
class Dense:
    """`lower` is the Cholesky factor. `pivot` is the least share of a diagonal entry that elimination leaves."""

    lower: Array
    pivot: float

    def solve(self, vector: Array) -> Array:
        return lapack.dpotrs(self.lower, vector, lower=1)[0] if len(vector) else vector

    def inverse(self) -> Array:
        """It takes over the factor's memory, so nothing can be solved afterwards."""
        if not len(self.lower):
            return np.zeros((0, 0))
        inverse = symmetrised(lapack.dpotri(self.lower, lower=1, overwrite_c=1)[0].T)
        inverse.flat[:: len(inverse) + 1] /= 2
        return inverse


@dataclass(frozen=True, eq=False)
class Bordered:
    """[[D, B], [B', C]], with the `diagonal` D at `run` and C at `rest`.

    `slopes` is D⁻¹B, and `complement` is the factorisation of C - B'D⁻¹B.
    """

    run: slice
    rest: Array
    diagonal: Array
    slopes: Array
    complement: Dense

    @property
    def pivot(self) -> float:
        return self.complement.pivot

    def solve(self, vector: Array) -> Array:
        out = np.empty(len(vector))
        out[self.rest] = self.complement.solve(vector[self.rest] - vector[self.run] @ self.slopes)
        out[self.run] = vector[self.run] / self.diagonal - self.slopes @ out[self.rest]
        return out

    def inverse(self) -> Array:
        """D⁻¹ + R R', where R is [-slopes; I] times the inverse of the complement's upper factor."""
        size = len(self.rest) + len(self.diagonal)
        root, own = np.zeros((size, len(self.rest))), np.arange(size)[self.run]
        if len(self.rest):
            root[self.rest] = upper = lapack.dtrtri(self.complement.lower, lower=1)[0].T
            root[self.run] = -self.slopes @ upper
        inverse = root @ root.T
        inverse[own, own] += 1 / self.diagonal
        return inverse


def factorised(matrix: Array) -> Dense | Bordered | None:
    """None if the symmetric matrix is not positive definite."""
    run = diagonal_run(matrix)
    if run is None:
        return _dense(matrix, matrix.diagonal())
    diagonal, rest = matrix.diagonal()[run].copy(), np.delete(np.arange(len(matrix)), run)
    if not (diagonal > 0).all():
        return None
    border = matrix[run][:, rest]
    slopes = border / diagonal[:, None]
    complement = _dense(matrix[np.ix_(rest, rest)] - border.T @ slopes, matrix.diagonal()[rest])
    return complement and Bordered(run, rest, diagonal, slopes, complement)


def _dense(matrix: Array, diagonal: Array) -> Dense | None:
    lower, failed = lapack.dpotrf(matrix, lower=1) if len(matrix) else (matrix, 0)
    return None if failed else Dense(lower, (lower.diagonal() ** 2 / diagonal).min(initial=1.0))


def diagonal_run(matrix: Array) -> slice | None:
    """The run of columns whose block is diagonal, if it has most of those of a wide matrix."""
    if len(matrix) <= _WIDE:
        return None
    # For each row, the place after its last entry to the left of the diagonal.
    clear = [(row[:place] != 0).tobytes().rfind(1) + 1 for place, row in enumerate(matrix)]
    starts = np.maximum.accumulate(clear)
    last = int(np.argmax(np.arange(len(matrix)) - starts))
    return slice(int(starts[last]), last + 1) if 2 * (last - starts[last]) > len(matrix) else None
