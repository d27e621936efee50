"""A kernel for one trial of one level, extended to grouped counts and to predictors that are tied together.

A row's log-likelihood is the sum over the levels j of count_j × l(j, M_j eta), where l is the kernel for a
single trial and M_j is a sparse matrix of whole numbers. Its derivatives follow by the chain rule.
"""

from collections.abc import Iterable

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.base import Kernel, template
from oddsmith.runtime import compiled

# In place of a level, for an entry of M_j that is the same for all j.
EVERY_LEVEL = -1
# The settings end with the entries of the matrices, four numbers each, and then these three.
_ENTRIES, _INNER, _LEVELS = -3, -2, -1


def packed_map(entries: Iterable[tuple[int, int, int, int]], inner: int, levels: int) -> list[int]:
    """What to append to a kernel's settings. An entry is (level, row, column, value), and M has `inner` rows."""
    numbers = [int(number) for entry in entries for number in entry]
    return [*numbers, len(numbers) // 4, inner, levels]


@template
def sum_over_levels(
    kernel: Kernel,
    settings: Array,
    y: Array,
    eta: Array,
    order: int,
    value: Array,
    gradient: Array,
    curvature: Array,
) -> None:
    """`y` is the counts (levels, n), or the codes (1, n) of single trials."""
    value.fill(0.0)
    gradient.fill(0.0)
    curvature.fill(0.0)
    for level in range(settings[_LEVELS]):
        rows, counts = _rows_with(y, level)
        if len(rows):
            entries = _entries_of(settings, level)
            codes, inner_eta, results = _single_trials(entries, settings[_INNER], level, eta, rows, order)
            kernel(settings, codes, inner_eta, order, results[0], results[1], results[2])
            _add_results(entries, rows, counts, order, results, value, gradient, curvature)


@compiled
def _rows_with(y: Array, level: int) -> tuple[Array, Array]:
    """The rows that have the level, and how often."""
    rows = np.empty(y.shape[1], np.int64)
    counts = np.empty(y.shape[1])
    size = 0
    for i in range(y.shape[1]):
        rows[size] = i
        counts[size] = y[level, i] if len(y) > 1 else 1.0 * (y[0, i] == level)
        size += counts[size] > 0
    return rows[:size], counts[:size]


@compiled
def _entries_of(settings: Array, level: int) -> Array:
    """The (row, column, value) of each entry of this level's matrix."""
    entries = np.empty((settings[_ENTRIES], 3), np.int64)
    size = 0
    end = len(settings) + _ENTRIES
    for start in range(end - 4 * len(entries), end, 4):
        if settings[start] == level or settings[start] == EVERY_LEVEL:
            for field in range(3):
                entries[size, field] = settings[start + 1 + field]
            size += 1
    return entries[:size]


@compiled
def _single_trials(
    entries: Array, inner: int, level: int, eta: Array, rows: Array, order: int
) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """The kernel's y and eta for one trial in each of the rows, and room for its results."""
    n = len(rows)
    inner_eta = np.zeros((inner, n))
    for e in range(len(entries)):
        k, m, weight = entries[e, 0], entries[e, 1], entries[e, 2]
        for i in range(n):
            inner_eta[k, i] += weight * eta[m, rows[i]]
    results = np.empty(n), np.empty((inner, n)), np.empty((inner, inner, n if order > 1 else 0))
    return np.full((1, n), float(level)), inner_eta, results


@compiled
def _add_results(
    entries: Array,
    rows: Array,
    counts: Array,
    order: int,
    results: tuple[Array, Array, Array],
    value: Array,
    gradient: Array,
    curvature: Array,
) -> None:
    """Add count × l to the value, count × M'g to the gradient and count × M'WM to the curvature."""
    inner_value, inner_gradient, inner_curvature = results
    for i in range(len(rows)):
        value[rows[i]] += counts[i] * inner_value[i]
    for e in range(len(entries)):
        k, m, weight = entries[e, 0], entries[e, 1], entries[e, 2]
        for i in range(len(rows)):
            gradient[m, rows[i]] += weight * counts[i] * inner_gradient[k, i]
        for f in range(len(entries) if order > 1 else 0):
            source = inner_curvature[k, entries[f, 0]]
            target = curvature[m, entries[f, 1]]
            for i in range(len(rows)):
                target[rows[i]] += weight * entries[f, 2] * counts[i] * source[i]
