"""Linear constraints on parameters: a hypothesis, a profile point, or the finite part of a separated fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from oddsmith.data.columns import Array
from oddsmith.design.factorisation import factorised

# A constraint of length 1 follows from the others if less than this is left of it beyond their span.
_DEPENDENT = 1e-12


def sole_indices(rows: Array) -> Array | None:
    """Each row's one parameter, if each has its own. Thousands do when a factor is dropped, and need no QR."""
    row_numbers, indices = np.nonzero(rows)
    distinct = np.array_equal(row_numbers, np.arange(len(rows))) and len(set(indices.tolist())) == len(
        indices
    )
    return indices if distinct else None


def orthonormalised(rows: Array) -> tuple[Array, Array]:
    """Q and R, with rows' = Q R."""
    if sole_indices(rows) is None:
        return np.linalg.qr(rows.T)
    return np.sign(rows.T), np.diag(np.abs(rows.sum(axis=1)))


@dataclass(frozen=True, eq=False)
class Subspace:
    """The vectors b with rows @ b = values. Some coordinates stay free, and decide the others.

    So b = b0 + B b[free], and a solver works on the free coordinates alone: the null-space method by variable
    reduction (Nocedal and Wright, 2006, section 15.3).
    """

    rows: Array
    values: Array

    @classmethod
    def whole(cls, size: int) -> "Subspace":
        return cls(np.zeros((0, size)), np.zeros(0))

    def constrained(self, rows: Array, values: Array) -> "Subspace":
        """With further constraints. Rows that are too short leave the last parameters alone."""
        padded = np.pad(rows, [(0, 0), (0, self.rows.shape[1] - rows.shape[1])])
        return Subspace(np.concatenate([self.rows, padded]), np.concatenate([self.values, values]))

    def holding(self, indices: Array, values: Array) -> "Subspace":
        """With the parameters at `indices` fixed."""
        return self.constrained(1.0 * (indices[:, None] == np.arange(self.rows.shape[1])), values)

    def without(self, indices: Array) -> "Subspace":
        """With the constraints at `indices` let go."""
        return Subspace(np.delete(self.rows, indices, axis=0), np.delete(self.values, indices))

    @cached_property
    def _solved(self) -> tuple[Array, Array, Array, Array | None]:
        """`free` and `bound`, with b[bound] = origin + slopes @ b[free]. Held parameters have no slopes."""
        if (indices := sole_indices(self.rows)) is not None:
            free = np.delete(np.arange(self.rows.shape[1]), indices)
            return free, indices, self.values / self.rows.sum(axis=1), None
        lengths = np.linalg.norm(self.rows, axis=1)
        lengths[lengths == 0] = 1
        q, r, order = qr(self.rows / lengths[:, None], mode="economic", pivoting=True)
        rank = int((np.abs(r.diagonal()) > _DEPENDENT).sum())
        ascending = rank + np.argsort(order[rank:])
        known = np.column_stack([(q.T @ (self.values / lengths))[:rank], -r[:rank, ascending]])
        solution = np.linalg.solve(r[:rank, :rank], known)
        return order[ascending], order[:rank], solution[:, 0], solution[:, 1:]

    @property
    def free(self) -> Array:
        return self._solved[0] if len(self.rows) else np.arange(self.rows.shape[1])

    def entered(self, point: Array) -> Array:
        """The point of the subspace with the same free coordinates."""
        if not len(self.rows):
            return point
        free, bound, origin, _ = self._solved
        inside = self.expanded(point[free])
        inside[bound] += origin
        return inside

    def expanded(self, moves: Array) -> Array:
        """B moves: changes of the free coordinates, along the first axis, as changes of all."""
        if not len(self.rows):
            return moves
        free, bound, _, slopes = self._solved
        out = np.empty((self.rows.shape[1], *moves.shape[1:]))
        out[free] = moves
        out[bound] = 0.0 if slopes is None else slopes @ moves
        return out

    def pulled(self, gradient: Array) -> Array:
        """B' gradient, along the first axis."""
        if not len(self.rows):
            return gradient
        free, bound, _, slopes = self._solved
        return gradient[free] if slopes is None else gradient[free] + slopes.T @ gradient[bound]

    def reduced(self, information: Array) -> Array:
        """B' information B."""
        return self.pulled(self.pulled(information).T)

    def inverse(self, information: Array) -> Array:
        """B (B' information B)⁻¹ B', the covariance within the subspace; NaN where that is no maximum."""
        reduced = self.reduced(information)
        factor = factorised(reduced)
        reduced = np.full(reduced.shape, np.nan) if factor is None else factor.inverse()
        return self.expanded(self.expanded(reduced).T)
