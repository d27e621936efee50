"""Sparse products for arrays that have a column for each quadrature node."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import inlined, vectorised


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix of this `shape`, as triplets. Unlike SciPy's it costs nothing to make, and frees the GIL."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]

    @classmethod
    def summing(cls, targets: Array, count: int) -> "Sparse":
        """The matrix that adds each row of its operand to one of `count` targets."""
        return cls(targets, np.arange(len(targets)), np.ones(len(targets)), (count, len(targets)))

    def times(self, right: Array) -> Array:
        """The product, (rows, nodes). The operand may have any shape with the right first axis."""
        return _product(self.rows, self.columns, self.values, _as_matrix(right), self.shape[0])

    def transposed_times(self, right: Array) -> Array:
        return _product(self.columns, self.rows, self.values, _as_matrix(right), self.shape[1])

    def gradient(self, left: Array, right: Array) -> Array:
        """The derivative of trace(left' matrix right) in each of the `values`."""
        return _dot_products(self.rows, self.columns, left, right)


def _as_matrix(array: Array) -> Array:
    return array.reshape(len(array), -1)


@vectorised
def _product(rows: Array, columns: Array, values: Array, right: Array, count: int) -> Array:
    out = np.zeros((count, right.shape[1]))
    for entry in range(len(values)):
        row = np.uint64(rows[entry])
        column = np.uint64(columns[entry])
        value = values[entry]
        for node in range(right.shape[1]):
            out[row, node] += value * right[column, node]
    return out


@vectorised
def _dot_products(rows: Array, columns: Array, left: Array, right: Array) -> Array:
    out = np.empty(len(rows))
    for entry in range(len(rows)):
        row = np.uint64(rows[entry])
        column = np.uint64(columns[entry])
        total = 0.0
        for node in range(left.shape[1]):
            total += left[row, node] * right[column, node]
        out[entry] = total
    return out


@inlined
def _position(starts: Array, rows: Array, dense: int, row: int, column: int) -> int:
    """Where an entry of the lower triangle lies on a `Pattern`."""
    sparse = len(starts) - 1
    if column >= sparse:
        return len(rows) + (column - sparse) * dense + row - sparse
    low = starts[column]
    high = starts[column + 1] - 1
    while low < high:
        middle = (low + high) // 2
        if rows[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


@vectorised
def subtract_products(
    starts: Array,
    rows: Array,
    dense: int,
    effects: Array,
    bounds: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    """For each group, with ascending `effects` between `bounds`, take left right' from a matrix on a pattern."""
    for group in range(len(bounds) - 1):
        for b in range(bounds[group], bounds[group + 1]):
            for a in range(b, bounds[group + 1]):
                total = 0.0
                for node in range(left.shape[1]):
                    total += left[a, node] * right[b, node]
                out[_position(starts, rows, dense, effects[a], effects[b])] -= total


@vectorised
def block_products(
    starts: Array, rows: Array, dense: int, effects: Array, bounds: Array, symmetric: Array, right: Array
) -> Array:
    """For each group as above, its block of a symmetric matrix on a pattern, times its rows of `right`."""
    out = np.zeros(right.shape)
    for group in range(len(bounds) - 1):
        for b in range(bounds[group], bounds[group + 1]):
            for a in range(bounds[group], bounds[group + 1]):
                entry = symmetric[_position(starts, rows, dense, effects[max(a, b)], effects[min(a, b)])]
                for node in range(right.shape[1]):
                    out[b, node] += entry * right[a, node]
    return out
