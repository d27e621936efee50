"""The compiled loops behind `Matrix`, which explains `values`, `columns` and `index`.

Those that take `out` add to it. Unsigned subscripts spare Numba its test for negative ones.
"""

from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import compiled, vectorised

# A Gram product takes this many rows at a time, so that three weighted columns stay in the nearest cache.
_STRIP_ROWS = 768
# Which pairs of sparse slots `sparse_cross` adds. Half is the lower triangle, with half of the diagonal.
NO_PAIRS, HALF_OF_PAIRS, ALL_PAIRS = range(3)
# The numbers in a line of the processor's cache, which is also the most that a vector instruction loads.
LINE_DOUBLES = 8


def aligned_empty(rows: int, columns: int) -> Array:
    """An empty matrix that begins at a line of the cache, as all its rows do if they are whole lines long.

    NumPy's own arrays need not. Vector loads then straddle two lines, and `dense_cross` takes a tenth longer.
    """
    memory = np.empty(rows * columns + LINE_DOUBLES)
    first = -(memory.ctypes.data // memory.itemsize) % LINE_DOUBLES
    return memory[first : first + rows * columns].reshape(rows, columns)


@compiled
def assemble(
    numbers: Array,
    codes: Array,
    start: int,
    slot_numbers: Array,
    slot_factors: Array,
    slots: Array,
    scales: Array,
    renumbering: Array,
    values: Array,
    index: Array,
) -> None:
    """Fill `values` and the last slots' `index` for the rows from `start` on. See `MatrixBuilder`.

    It is one function of plain loops, since each helper or slice assignment would add to the first run's time.
    """
    slot_count, n = values.shape
    depth = slot_numbers.shape[1]
    dense = slot_count - len(index)
    scratch = np.empty(n, np.uint32)
    for slot in range(slot_count):
        # The product of the scale and the numbers.
        value = values[slot]
        scale = scales[slot]
        if slot_numbers[slot, 0] < 0:
            for i in range(n):
                value[i] = scale
        for operand in range(depth):
            if slot_numbers[slot, operand] >= 0:
                x = numbers[slot_numbers[slot, operand]][start:]
                for i in range(n):
                    value[i] = x[i] * (value[i] if operand else scale)
        if slot_factors[slot, 0, 0] < 0:
            continue

        # Each row's column, and a value of zero at a reference level.
        column = scratch if slot < dense else index[slot - dense]
        for i in range(n):
            column[i] = slots[slot, 0]
        for operand in range(depth):
            row = slot_factors[slot, operand, 0]
            stride = slot_factors[slot, operand, 1]
            first_level = slot_factors[slot, operand, 2]
            if row >= 0:
                code = codes[row][start:]
                for i in range(n):
                    value[i] = value[i] if code[i] >= first_level else 0.0
                    column[i] += stride * max(code[i] - first_level, 0)

        # A value of zero too in the columns that the slot does not hold.
        if slot < dense:
            only_column = slots[slot, 1]
            for i in range(n):
                value[i] = value[i] if column[i] == only_column else 0.0
        else:
            for i in range(n):
                renumbered = renumbering[column[i]]
                value[i] = value[i] if renumbered >= 0 else 0.0
                column[i] = max(renumbered, 0)


@compiled
def spread(values: Array, sets: Array, count: int) -> Array:
    """`count` copies of the slots, each with zeros in the rows that `sets` gives to another."""
    slots, n = values.shape
    copies = np.empty((count * slots, n))
    for row in range(len(copies)):
        x = values[row % slots]
        for i in range(n):
            copies[row, i] = x[i] if sets[i] == row // slots else 0.0
    return copies


@vectorised
def product(values: Array, columns: Array, index: Array, coefficients: Array, out: Array) -> None:
    """out += X b. Four dense columns at a time take a third less time than one."""
    dense = len(columns)
    fours = dense - dense % 4
    for slot in range(0, fours, 4):
        p, q, r, s = values[slot], values[slot + 1], values[slot + 2], values[slot + 3]
        a, b = coefficients[columns[slot]], coefficients[columns[slot + 1]]
        c, d = coefficients[columns[slot + 2]], coefficients[columns[slot + 3]]
        for i in range(len(out)):
            out[i] += a * p[i] + b * q[i] + c * r[i] + d * s[i]
    for slot in range(fours, dense):
        x = values[slot]
        coefficient = coefficients[columns[slot]]
        for i in range(len(out)):
            out[i] += coefficient * x[i]
    for slot in range(len(index)):
        x = values[dense + slot]
        column = index[slot]
        for i in range(len(out)):
            out[i] += coefficients[column[i]] * x[i]


@vectorised
def transposed(values: Array, columns: Array, index: Array, vector: Array, out: Array) -> None:
    """out += X' v, likewise."""
    dense = len(columns)
    fours = dense - dense % 4
    for slot in range(0, fours, 4):
        p, q, r, s = values[slot], values[slot + 1], values[slot + 2], values[slot + 3]
        a = b = c = d = 0.0
        for i in range(len(vector)):
            a, b, c, d = (
                a + vector[i] * p[i],
                b + vector[i] * q[i],
                c + vector[i] * r[i],
                d + vector[i] * s[i],
            )
        out[columns[slot]] += a
        out[columns[slot + 1]] += b
        out[columns[slot + 2]] += c
        out[columns[slot + 3]] += d
    for slot in range(fours, dense):
        x = values[slot]
        total = 0.0
        for i in range(len(vector)):
            total += vector[i] * x[i]
        out[columns[slot]] += total
    for slot in range(len(index)):
        x = values[dense + slot]
        column = index[slot]
        for i in range(len(vector)):
            out[column[i]] += vector[i] * x[i]


@compiled
def by_group(
    values: Array, columns: Array, index: Array, vector: Array, groups: Array, first: int, out: Array
) -> None:
    """out[g, first:] += X' v over the rows of each group g."""
    dense = len(columns)
    for i in range(len(vector)):
        # Unsigned subscripts spare each access a test for a negative one.
        sums = out[groups[i], first:]
        row = np.uintp(i)
        factor = vector[row]
        for slot in range(dense):
            sums[columns[slot]] += factor * values[slot, row]
        for slot in range(len(index)):
            sums[index[slot, row]] += factor * values[dense + slot, row]


def _cross_by_numpy(
    left: Array,
    rows: Array,
    row_start: int,
    right: Array,
    columns: Array,
    column_start: int,
    weights: Array,
    same: bool,
    out: Array,
) -> None:
    """`dense_cross` while nothing is compiled, when its loops would add half to a small fit's time."""
    block = left[: len(rows)] * weights @ right[: len(columns)].T
    if same and row_start == column_start:
        block = np.tril(block) - np.diag(block.diagonal() / 2)
    out[np.ix_(row_start + rows, column_start + columns)] += block


@partial(vectorised, equivalent=_cross_by_numpy)
def dense_cross(
    left: Array,
    rows: Array,
    row_start: int,
    right: Array,
    columns: Array,
    column_start: int,
    weights: Array,
    same: bool,
    out: Array,
) -> None:
    """Add left W right' at (row_start + rows, column_start + columns).

    If the two are the `same`, only the lower triangle is computed. A block on the diagonal of `out` gets that
    alone, with half of its own diagonal. A block elsewhere gets its mirror image too.

    A tile of 4 columns p, q, r, s of `left` by 3 weighted columns u, v, w of `right` keeps twelve sums in
    registers (Goto and van de Geijn, 2008). A tile at the edge repeats the last column. Unlike BLAS's symmetric
    product this needs no packed copy, which dominates for narrow designs, and it takes negative weights.
    """
    last_left = len(rows) - 1
    last_right = len(columns) - 1
    on_diagonal = row_start == column_start
    weighted = np.empty((3, _STRIP_ROWS))
    u, v, w = weighted[0], weighted[1], weighted[2]
    tile = np.empty((4, 3))
    row_strips = (len(weights) + _STRIP_ROWS - 1) // _STRIP_ROWS
    column_strips = (len(columns) + 2) // 3
    for strip in range(row_strips * column_strips):
        start = strip // column_strips * _STRIP_ROWS
        b = strip % column_strips * 3
        n = min(len(weights) - start, _STRIP_ROWS)
        strip_weights = weights[start:]
        for k in range(3):
            source = right[min(b + k, last_right), start:]
            target = weighted[k]
            for i in range(n):
                target[i] = source[i] * strip_weights[i]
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
                        share = 0.5 if same and j == k and on_diagonal else 1.0
                        out[row_start + rows[j], column_start + columns[k]] += share * tile[j - a, k - b]
                    if same and j > k and not on_diagonal:
                        out[row_start + rows[k], column_start + columns[j]] += tile[j - a, k - b]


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
    sparse_pairs: int,
    out: Array,
) -> None:
    """Add left W right' for the sparse slots of `left`, against the dense ones of `right` and `sparse_pairs`."""
    left_dense = len(left) - len(left_index)
    right_dense = len(right_columns)
    row_start = np.uint32(left_start)
    column_start = np.uint32(right_start)
    for a in range(len(left_index)):
        x = left[left_dense + a]
        row = left_index[a]
        if right_dense:
            for i in range(len(weights)):
                weighted = weights[i] * x[i]
                target = row_start + row[i]
                for b in range(right_dense):
                    out[target, column_start + right_columns[b]] += weighted * right[b, i]
        if sparse_pairs == NO_PAIRS:
            continue
        is_half = sparse_pairs == HALF_OF_PAIRS
        for b in range(a + 1 if is_half else len(right_index)):
            z = right[right_dense + b]
            column = right_index[b]
            share = 0.5 if is_half and a == b else 1.0
            for i in range(len(weights)):
                out[row_start + row[i], column_start + column[i]] += share * weights[i] * x[i] * z[i]


@compiled
def sparse_forms(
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
    left_dense = len(left_columns)
    right_dense = len(right_columns)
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
