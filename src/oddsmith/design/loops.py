"""The compiled loops behind `Matrix`, which explains `values`, `columns` and `index`.

Those that take `out` add to it. Unsigned subscripts spare Numba its test for negative ones.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import compiled, vectorised

# A Gram product takes this many rows at a time, so that three weighted columns stay in the nearest cache.
_RUN = 768


@compiled
def assemble(
    numbers: Array,
    codes: Array,
    start: int,
    multipliers: Array,
    factors: Array,
    slots: Array,
    scales: Array,
    position: Array,
    values: Array,
    index: Array,
) -> None:
    """Fill `values` and the last slots' `index` for the rows from `start` on. See `Plan`."""
    count, n = values.shape
    dense = count - len(index)
    scratch = np.empty(n, np.uint32)
    for slot in range(count):
        value, scale = values[slot], scales[slot]
        if multipliers[slot, 0] < 0:
            for i in range(n):
                value[i] = scale
        for place in range(multipliers.shape[1]):
            if multipliers[slot, place] >= 0:
                x = numbers[multipliers[slot, place]][start:]
                for i in range(n):
                    value[i] = x[i] * (value[i] if place else scale)
        if factors[slot, 0, 0] < 0:
            continue
        column = scratch if slot < dense else index[slot - dense]
        for i in range(n):
            column[i] = slots[slot, 0]
        for place in range(factors.shape[1]):
            row, stride, first = factors[slot, place, 0], factors[slot, place, 1], factors[slot, place, 2]
            if row >= 0:
                code = codes[row][start:]
                for i in range(n):
                    value[i] = value[i] if code[i] >= first else 0.0
                    column[i] += stride * max(code[i] - first, 0)
        if slot < dense:
            own = slots[slot, 1]
            for i in range(n):
                value[i] = value[i] if column[i] == own else 0.0
        else:
            for i in range(n):
                kept = position[column[i]]
                value[i] = value[i] if kept >= 0 else 0.0
                column[i] = max(kept, 0)


@vectorised
def product(values: Array, columns: Array, index: Array, coefficients: Array, out: Array) -> None:
    dense = len(columns)
    for slot in range(dense):
        x, coefficient = values[slot], coefficients[columns[slot]]
        for i in range(len(out)):
            out[i] += coefficient * x[i]
    for slot in range(len(index)):
        x, column = values[dense + slot], index[slot]
        for i in range(len(out)):
            out[i] += coefficients[column[i]] * x[i]


@vectorised
def transposed(values: Array, columns: Array, index: Array, vector: Array, out: Array) -> None:
    dense = len(columns)
    for slot in range(dense):
        x, total = values[slot], 0.0
        for i in range(len(vector)):
            total += vector[i] * x[i]
        out[columns[slot]] += total
    for slot in range(len(index)):
        x, column = values[dense + slot], index[slot]
        for i in range(len(vector)):
            out[column[i]] += vector[i] * x[i]


@compiled
def by_group(
    values: Array, columns: Array, index: Array, vector: Array, groups: Array, first: int, out: Array
) -> None:
    dense = len(columns)
    for i in range(len(vector)):
        for slot in range(len(values)):
            column = columns[slot] if slot < dense else index[slot - dense, i]
            out[groups[i], first + column] += vector[i] * values[slot, i]


@vectorised
def dense_cross(
    left: Array,
    rows: Array,
    top: int,
    right: Array,
    columns: Array,
    side: int,
    weights: Array,
    same: bool,
    out: Array,
) -> None:
    """Add left W right' at (top + rows, side + columns). If they are the `same`, only a triangle is computed,
    and on the diagonal of `out` only that is added, with half of its own diagonal.

    Tiles of 4 by 3 keep twelve sums in registers. Unlike BLAS's symmetric product this needs no
    packed copy, which dominates for narrow designs, and it takes negative weights.
    """
    last_left, last_right = len(rows) - 1, len(columns) - 1
    weighted = np.empty((3, _RUN))
    u, v, w = weighted[0], weighted[1], weighted[2]
    tile = np.empty((4, 3))
    strips = (len(columns) + 2) // 3
    for task in range((len(weights) + _RUN - 1) // _RUN * strips):
        start, b = task // strips * _RUN, task % strips * 3
        own, n = weights[start:], min(len(weights) - start, _RUN)
        for k in range(3):
            source, target = right[min(b + k, last_right), start:], weighted[k]
            for i in range(n):
                target[i] = source[i] * own[i]
        for a in range(b if same else 0, len(rows), 4):
            p, q = left[a, start:], left[min(a + 1, last_left), start:]
            r, s = left[min(a + 2, last_left), start:], left[min(a + 3, last_left), start:]
            pu = pv = pw = qu = qv = qw = ru = rv = rw = su = sv = sw = 0.0
            for i in range(n):
                pu, pv, pw = pu + p[i] * u[i], pv + p[i] * v[i], pw + p[i] * w[i]
                qu, qv, qw = qu + q[i] * u[i], qv + q[i] * v[i], qw + q[i] * w[i]
                ru, rv, rw = ru + r[i] * u[i], rv + r[i] * v[i], rw + r[i] * w[i]
                su, sv, sw = su + s[i] * u[i], sv + s[i] * v[i], sw + s[i] * w[i]
            tile[0, 0], tile[0, 1], tile[0, 2], tile[1, 0], tile[1, 1], tile[1, 2] = pu, pv, pw, qu, qv, qw
            tile[2, 0], tile[2, 1], tile[2, 2], tile[3, 0], tile[3, 1], tile[3, 2] = ru, rv, rw, su, sv, sw
            for j in range(a, min(a + 4, len(rows))):
                for k in range(b, min(b + 3, len(columns))):
                    if not same or j >= k:
                        share = 0.5 if same and j == k and top == side else 1.0
                        out[top + rows[j], side + columns[k]] += share * tile[j - a, k - b]
                    if same and j > k and top != side:
                        out[top + rows[k], side + columns[j]] += tile[j - a, k - b]


@compiled
def sparse_cross(
    left: Array,
    left_index: Array,
    left_start: int,
    right: Array,
    right_columns: Array,
    right_index: Array,
    right_start: int,
    weights: Array,
    share: float,
    half: bool,
    out: Array,
) -> None:
    """Add the sparse slots of `left` against the dense slots of `right`, and `share` of its sparse ones."""
    dense = len(right_columns)
    top, side = np.uint32(left_start), np.uint32(right_start)
    for a in range(len(left_index)):
        x, row = left[len(left) - len(left_index) + a], left_index[a]
        for i in range(len(weights) if dense else 0):
            weight, target = weights[i] * x[i], top + row[i]
            for b in range(dense):
                out[target, side + right_columns[b]] += weight * right[b, i]
        for b in range(0 if not share else a + 1 if half else len(right_index)):
            z, column = right[dense + b], right_index[b]
            portion = 0.5 if half and a == b else share
            for i in range(len(weights)):
                out[top + row[i], side + column[i]] += portion * weights[i] * x[i] * z[i]


@compiled
def sparse_form(
    left: Array,
    left_columns: Array,
    left_index: Array,
    right: Array,
    right_columns: Array,
    right_index: Array,
    middle: Array,
    out: Array,
) -> None:
    """Add to each row's x' middle z the pairs of slots that are not both dense."""
    left_dense, right_dense = len(left_columns), len(right_columns)
    for a in range(len(left)):
        for b in range(right_dense if a < left_dense else 0, len(right)):
            for i in range(len(out)):
                row = left_columns[a] if a < left_dense else left_index[a - left_dense, i]
                column = right_columns[b] if b < right_dense else right_index[b - right_dense, i]
                out[i] += left[a, i] * middle[row, column] * right[b, i]


@compiled
def symmetrised(half: Array) -> Array:
    """half + half', in place."""
    for j in range(len(half)):
        for k in range(j + 1):
            half[j, k] = half[k, j] = half[j, k] + half[k, j]
    return half
