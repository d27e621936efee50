"""Compiled loops over rows that are sorted by their first factor.

Level a of that factor has the rows from starts[a] up to starts[a + 1]. `others` (n, F - 1) holds each row's
levels of the other factors, which are numbered together from 0. With D₁ and D₂ the dummies of the two kinds,
W the weights and M₁ the removal of each level's weighted mean, S = D₂' W M₁ D₂ is the Schur complement.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import compiled, inlined, vectorised

# So many rows of a few columns stay in the fastest cache.
_RUN = 512


@compiled
def counting_sort(codes: Array, count: int) -> tuple[Array, Array]:
    """The stable order of the rows by their codes, and where each of `count` codes starts, with the end last."""
    starts = np.zeros(count + 1, np.intp)
    for code in codes:
        starts[code + 1] += 1
    starts = np.cumsum(starts)
    next_position = starts[:-1].copy()
    order = np.empty(len(codes), np.intp)
    for row in range(len(codes)):
        order[next_position[codes[row]]] = row
        next_position[codes[row]] += 1
    return order, starts


@inlined
def _gathered(others: Array, row: np.uint64, effects: Array) -> float:
    """The usual numbers of factors are written out, since so short a loop costs more than its work."""
    count = others.shape[1]
    if count == 1:
        return effects[others[row, 0]]
    if count == 2:
        return effects[others[row, 0]] + effects[others[row, 1]]
    total = 0.0
    for factor in range(count):
        total += effects[others[row, factor]]
    return total


@inlined
def _scatter(others: Array, row: np.uint64, amount: float, totals: Array) -> None:
    for factor in range(others.shape[1]):
        totals[others[row, factor]] += amount


@compiled
def row_effects(starts: Array, others: Array, first: Array, rest: Array, out: Array) -> None:
    """out = D₁ first + D₂ rest."""
    for level in range(len(first)):
        for row in range(starts[level], starts[level + 1]):
            out[row] = first[level] + _gathered(others, row, rest)


@compiled
def level_totals(starts: Array, others: Array, values: Array, first: Array, rest: Array) -> None:
    """first = D₁' values, and rest += D₂' values."""
    for level in range(len(first)):
        total = 0.0
        for row in range(starts[level], starts[level + 1]):
            total += values[row]
            _scatter(others, row, values[row], rest)
        first[level] = total


@compiled
def within_totals(
    starts: Array, others: Array, weights: Array, reciprocals: Array, column: Array, out: Array
) -> tuple[float, float]:
    """out += D₂' W M₁ x. Returns the weighted sums of squares of M₁ x and of x - M₁ x."""
    within = between = 0.0
    for level in range(len(starts) - 1):
        total = 0.0
        for row in range(starts[level], starts[level + 1]):
            total += weights[row] * column[row]
        mean = total * reciprocals[level]
        between += total * mean
        for row in range(starts[level], starts[level + 1]):
            weighted = weights[row] * (column[row] - mean)
            within += weighted * (column[row] - mean)
            _scatter(others, row, weighted, out)
    return within, between


@compiled
def schur_product(
    starts: Array,
    others: Array,
    weights: Array,
    reciprocals: Array,
    effects: Array,
    scratch: Array,
    out: Array,
) -> None:
    """out += S effects. `scratch` has room for the rows of the largest level."""
    for level in range(len(starts) - 1):
        start = starts[level]
        total = 0.0
        for row in range(start, starts[level + 1]):
            scratch[row - start] = gathered = _gathered(others, row, effects)
            total += weights[row] * gathered
        mean = total * reciprocals[level]
        for row in range(start, starts[level + 1]):
            _scatter(others, row, weights[row] * (scratch[row - start] - mean), out)


@compiled
def subtract_effects(
    starts: Array, others: Array, weights: Array, reciprocals: Array, rest: Array, column: Array, first: Array
) -> None:
    """x = M₁ (x - D₂ rest), with the means that were removed in `first`."""
    for level in range(len(first)):
        total = 0.0
        for row in range(starts[level], starts[level + 1]):
            column[row] = residual = column[row] - _gathered(others, row, rest)
            total += weights[row] * residual
        first[level] = mean = total * reciprocals[level]
        for row in range(starts[level], starts[level + 1]):
            column[row] -= mean


@vectorised
def weighted_products(
    columns: Array, weights: Array, response: Array, start: int, stop: int, out: Array
) -> None:
    """Over the rows from `start` up to `stop`, out[:P, :P] += X'W X and out[P, :P] += X'W response."""
    size = len(columns)
    weighted = np.empty(_RUN)
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        run_weights = weights[first:last]
        for j in range(size):
            left = columns[j, first:last]
            for row in range(len(left)):
                weighted[row] = left[row] * run_weights[row]
            for k in range(j, size + 1):
                right = columns[k, first:last] if k < size else response[first:last]
                total = 0.0
                for row in range(len(right)):
                    total += weighted[row] * right[row]
                out[k, j] += total
                out[j, k] = out[k, j]


@inlined
def _root(parents: Array, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@compiled
def spanning_edges(left: Array, right: Array, count: int, most: int) -> int:
    """The edges in a spanning forest of the graph on `count` levels in which each row joins two, by union-find.

    It stops at `most`, where the graph is known to be connected.
    """
    parents = np.arange(count)
    edges = 0
    for row in range(len(left)):
        one = _root(parents, np.int64(left[row]))
        other = _root(parents, np.int64(right[row]))
        if one != other:
            parents[min(one, other)] = max(one, other)
            edges += 1
            if edges == most:
                break
    return edges


@compiled
def cluster_squares(starts: Array, order: Array, weights: Array, column: Array) -> Array:
    """Σ w x² over each cluster's rows, which are order[starts[g]:starts[g + 1]]."""
    squares = np.zeros(len(starts) - 1)
    for cluster in range(len(squares)):
        total = 0.0
        for row in order[starts[cluster] : starts[cluster + 1]]:
            total += weights[row] * column[row] ** 2
        squares[cluster] = total
    return squares


@compiled
def cluster_projections(
    starts: Array, order: Array, codes: Array, weights: Array, reciprocals: Array, column: Array
) -> Array:
    """Each cluster's Σ (Σ w x)² / (the level's weight), over its rows in each level of one factor."""
    projections = np.zeros(len(starts) - 1)
    cells = np.zeros(len(reciprocals))
    for cluster in range(len(projections)):
        rows = order[starts[cluster] : starts[cluster + 1]]
        for row in rows:
            cells[codes[row]] += weights[row] * column[row]
        total = 0.0
        for row in rows:
            total += cells[codes[row]] ** 2 * reciprocals[codes[row]]
            cells[codes[row]] = 0.0
        projections[cluster] = total
    return projections


@compiled
def within_weights(starts: Array, order: Array, codes: Array, weights: Array, count: int) -> Array:
    """The weighted sum of squares of each level's dummy about its means in groups, which are given as clusters."""
    squares = np.zeros(count)
    cells = np.zeros(count)
    for group in range(len(starts) - 1):
        rows = order[starts[group] : starts[group + 1]]
        total = 0.0
        for row in rows:
            cells[codes[row]] += weights[row]
            total += weights[row]
        for row in rows:
            squares[codes[row]] += cells[codes[row]] * (1 - cells[codes[row]] / total)
            cells[codes[row]] = 0.0
    return squares
