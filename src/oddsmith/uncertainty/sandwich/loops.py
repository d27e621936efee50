"""The compiled loops for sandwiches over many units. No unit's matrix is formed, so factors stay sparse."""

from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.predictors import LinearPredictors
from oddsmith.runtime import vectorised

# The series for an adjusted score stops when the terms still to come are below this share of the score.
_SERIES_ERROR = 1e-10
# Enough for a leverage of 0.95. Units with more are found by their shares, and treated apart.
_MOST_TERMS = 400
# Rows for one matrix product: enough to keep it efficient, few enough to keep its result in the cache.
_TILE_ROWS = 32
# A unit with a greater share of some variance than this leaves it about one degree of freedom.
GREATEST_SHARE = 0.9

# A call for each row would cost more than the row.
_within_loops = partial(vectorised, forceinline=True)


class Design(NamedTuple):
    """The rows' designs J (K, P), as entries.

    Attributes:
        dense: (n, D) The entries of the `dense_columns` (D,). Those of predictor k are bounds[k] to bounds[k + 1].
        sparse: (n, S) Further entries, in the `sparse_columns` (n, S) of the predictors `sparse_owners` (S,).
    """

    dense: Array
    dense_columns: Array
    bounds: Array
    sparse: Array
    sparse_columns: Array
    sparse_owners: Array

    @classmethod
    def of(cls, predictors: LinearPredictors) -> "Design":
        matrices = [matrix for matrix, _ in predictors.matrices]
        widths = [len(matrix.columns) for matrix in matrices]
        dense = [matrix.values[: len(matrix.columns)] for matrix in matrices]
        sparse = [matrix.values[len(matrix.columns) :] for matrix in matrices]
        return cls(
            np.ascontiguousarray(np.concatenate(dense).T),
            np.concatenate(
                [matrix.columns.astype(np.int64) + start for matrix, start in predictors.matrices]
            ),
            np.cumsum([0, *widths]),
            np.ascontiguousarray(np.concatenate(sparse).T),
            np.ascontiguousarray(
                np.concatenate(
                    [matrix.index.astype(np.int64) + start for matrix, start in predictors.matrices]
                ).T
            ),
            np.repeat(np.arange(len(matrices)), [len(entries) for entries in sparse]),
        )


@vectorised
def add_adjusted_scores(
    design: Design,
    gradients: Array,
    information: Array,
    starts: Array,
    repeats: Array,
    inverse: Array,
    power: float,
    dense_scores: Array,
    meat: Array,
) -> None:
    """Each unit's ũ = (1 - I_g V)^power u by the binomial series, where V is the `inverse` information.

    `dense_scores` (G, D) gets ũ's dense columns times the root of the unit's repeats. All the products in
    ũ ũ' that involve another column are added to `meat`.
    """
    dense_count = len(design.dense_columns)
    longest = (starts[1:] - starts[:-1]).max()
    most = min(len(inverse), dense_count + longest * design.sparse.shape[1])
    # A unit works on the columns that it touches. `positions` says where among these a column stands.
    columns = np.empty(most, np.int64)
    positions = np.full(len(inverse), -1)
    local_inverse = np.empty((most if power else 0, most))
    for a in range(dense_count):
        columns[a] = design.dense_columns[a]
        positions[columns[a]] = a
    if power:
        _gather(inverse, columns, 0, dense_count, local_inverse)
    score, term, direction = np.empty(most), np.empty(most), np.empty(most)
    moves, weights = np.empty(len(gradients)), np.empty(len(gradients))
    for unit in range(len(repeats)):
        rows = range(starts[unit], starts[unit + 1])
        size = _number_columns(design, rows, columns, positions)
        for a in range(size):
            score[a] = 0.0
        for row in rows:
            for k in range(len(weights)):
                weights[k] = gradients[k, row]
            _add_transposed(design, row, positions, weights, score)
        if power and repeats[unit]:
            _gather(inverse, columns, dense_count, size, local_inverse)
            first = last = _copy(score, term, size)
            for order in range(1, _MOST_TERMS):
                for a in range(size):
                    total = 0.0
                    for b in range(size):
                        total += local_inverse[a, b] * term[b]
                    direction[a] = total * (order - 1 - power) / order
                for a in range(size):
                    term[a] = 0.0
                for row in rows:
                    _product(design, row, positions, direction, moves)
                    for k in range(len(weights)):
                        weights[k] = 0.0
                        for m in range(len(weights)):
                            weights[k] += information[k, m, row] * moves[m]
                    _add_transposed(design, row, positions, weights, term)
                square = 0.0
                for a in range(size):
                    score[a] += term[a]
                    square += term[a] * term[a]
                # The next term shrinks about as this one did.
                if square * square <= _SERIES_ERROR**2 * first * last:
                    break
                last = square
        root = np.sqrt(repeats[unit])
        for a in range(dense_count):
            dense_scores[unit, a] = root * score[a]
        for a in range(dense_count, size):
            for b in range(size):
                meat[columns[a], columns[b]] += repeats[unit] * score[a] * score[b]
            for b in range(dense_count):
                meat[columns[b], columns[a]] += repeats[unit] * score[a] * score[b]
            positions[columns[a]] = -1


@_within_loops
def _number_columns(design: Design, rows: range, columns: Array, positions: Array) -> int:
    """Append the rows' sparse columns to the dense ones, and return how many there are in all."""
    size = len(design.dense_columns)
    for row in rows:
        for slot in range(design.sparse.shape[1]):
            column = design.sparse_columns[row, slot]
            if design.sparse[row, slot] and positions[column] < 0:
                positions[column] = size
                columns[size] = column
                size += 1
    return size


@vectorised
def _gather(matrix: Array, columns: Array, start: int, stop: int, out: Array) -> None:
    """Fill the rows and columns from `start` to `stop` of a symmetric submatrix."""
    for a in range(start, stop):
        for b in range(a + 1):
            out[a, b] = out[b, a] = matrix[columns[a], columns[b]]


@vectorised
def _copy(source: Array, out: Array, size: int) -> float:
    """Copy the first `size` entries, and return their sum of squares."""
    square = 0.0
    for a in range(size):
        out[a] = source[a]
        square += source[a] * source[a]
    return square


@_within_loops
def _product(design: Design, row: int, positions: Array, vector: Array, out: Array) -> None:
    """out = J vector."""
    for k in range(len(out)):
        total = 0.0
        for a in range(np.uint64(design.bounds[k]), np.uint64(design.bounds[k + 1])):
            total += design.dense[row, a] * vector[a]
        out[k] = total
    for slot in range(design.sparse.shape[1]):
        entry = design.sparse[row, slot]
        if entry != 0:
            out[design.sparse_owners[slot]] += entry * vector[positions[design.sparse_columns[row, slot]]]


@_within_loops
def _add_transposed(design: Design, row: int, positions: Array, weights: Array, out: Array) -> None:
    """out += J' weights."""
    for k in range(len(weights)):
        weight = weights[k]
        for a in range(np.uint64(design.bounds[k]), np.uint64(design.bounds[k + 1])):
            out[a] += weight * design.dense[row, a]
    for slot in range(design.sparse.shape[1]):
        entry = design.sparse[row, slot]
        if entry != 0:
            out[positions[design.sparse_columns[row, slot]]] += entry * weights[design.sparse_owners[slot]]


@vectorised
def add_variance_shares(
    design: Design,
    information: Array,
    starts: Array,
    repeats: Array,
    directions: Array,
    inverse_df: Array,
    greatest: Array,
) -> None:
    """Unit g's share of each coefficient's variance is ω = d' I_g d, for the columns d of `directions` (P, q).

    `inverse_df` (q,) gains ω² / (1 - ω). `greatest` (G,) gets its largest ω.
    """
    count, width = len(information), directions.shape[1]
    dense_directions = directions[design.dense_columns]
    moves = np.empty((count, _TILE_ROWS, width))
    shares = np.zeros(width)
    unit = 0
    for first in range(0, starts[-1], _TILE_ROWS):
        last = min(first + _TILE_ROWS, starts[-1])
        for k in range(count):
            entries = np.ascontiguousarray(design.dense[first:last, design.bounds[k] : design.bounds[k + 1]])
            if entries.size:
                np.dot(
                    entries,
                    dense_directions[design.bounds[k] : design.bounds[k + 1]],
                    moves[k, : last - first],
                )
            else:
                moves[k] = 0.0
        for row in range(first, last):
            at = row - first
            for slot in range(design.sparse.shape[1]):
                entry, column, k = (
                    design.sparse[row, slot],
                    design.sparse_columns[row, slot],
                    design.sparse_owners[slot],
                )
                for j in range(width if entry else 0):
                    moves[k, at, j] += entry * directions[column, j]
            for k in range(count):
                for m in range(k + 1):
                    weight = information[k, m, row] * (1 if k == m else 2)
                    for j in range(width if weight else 0):
                        shares[j] += weight * moves[k, at, j] * moves[m, at, j]
            if row + 1 == starts[unit + 1]:
                greatest[unit] = _add_shares(shares, repeats[unit], inverse_df)
                unit += 1


@_within_loops
def _add_shares(shares: Array, repeats: float, inverse_df: Array) -> float:
    """Add one unit's `shares` and clear them. The result is at least the largest: their root sum of squares."""
    square = 0.0
    for j in range(len(shares)):
        share = shares[j]
        inverse_df[j] += repeats * share * share / (1 - (share if share < GREATEST_SHARE else GREATEST_SHARE))
        square += share * share
        shares[j] = 0.0
    return np.sqrt(square)
