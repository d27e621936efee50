"""The compiled map from standard normal coordinates to the effects of one group term, and its gradient.

Near its centre the likelihood of a group's q effects b is exp(h'b - b'Cb / 2), and their prior is
b = F v with v standard normal. Then v is about normal, with precision A = F'CF + I = LL' and mean
A⁻¹F'h, so that z is about standard normal in

    v = L⁻ᵀ (L⁻¹ F'h + z).

C stays frozen while F follows the variances. Groups with little data are thereby non-centred, those with
much are centred, and no variance makes a funnel. The map is exact whatever C and h are: a poor choice
costs only time. Groups are the last axis of every array, so that the loops use vector instructions.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.runtime import vectorised

# For functions that make no array. Numba would count references to each one that they are given or take a view
# of, which in a small model costs more than all the arithmetic. Only compiled code may call them: their
# entries from Python and C would take longer to compile than they do themselves.
uncounted = partial(vectorised, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Workspace(NamedTuple):
    """C, and what the forward pass leaves for the backward one. One chain owns it."""

    curvature: Array  # C, (q, q, groups)
    loaded: Array  # CF
    root: Array  # L, with the reciprocals of its diagonal in the diagonal's place
    root_slope: Array
    linear: Array  # h, (q, groups); after the backward pass, its gradient
    mean: Array  # L⁻¹F'h
    spherical: Array  # v
    effects: Array  # b; before the backward pass, its gradient
    scratch: Array


def workspace(curvature: Array) -> Workspace:
    squares = (np.zeros(curvature.shape) for _ in range(3))
    return Workspace(curvature, *squares, *(np.zeros(curvature.shape[1:]) for _ in range(5)))


@uncounted
def _multiply(factor: Array, transpose: bool, vectors: Array, out: Array) -> None:
    """out = F vectors, or F' vectors."""
    q, groups = out.shape
    for i in range(q):
        for g in range(groups):
            out[i, g] = factor[i, i] * vectors[i, g]
        for k in range(i + 1 if transpose else 0, q if transpose else i):
            entry = factor[max(i, k), min(i, k)]
            for g in range(groups):
                out[i, g] += entry * vectors[k, g]


@uncounted
def _solve(root: Array, transpose: bool, vectors: Array) -> None:
    """vectors = L⁻¹ vectors, or L⁻ᵀ vectors."""
    q, groups = vectors.shape
    for step in range(q):
        i = q - 1 - step if transpose else step
        for k in range(i + 1 if transpose else 0, q if transpose else i):
            entries, known, target = root[max(i, k), min(i, k)], vectors[k], vectors[i]
            for g in range(groups):
                target[g] -= entries[g] * known[g]
        for g in range(groups):
            vectors[i, g] *= root[i, i, g]


@uncounted
def _subtract(left: Array, right: Array, out: Array) -> None:
    for g in range(len(out)):
        out[g] -= left[g] * right[g]


@uncounted
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for g in range(len(left)):
        total += left[g] * right[g]
    return total


@uncounted
def _log_product(values: Array) -> float:
    """The sum of the logarithms of numbers between 1e-19 and 1, with one logarithm for every sixteen."""
    total = 0.0
    for start in range(0, len(values), 16):
        product = 1.0
        for g in range(start, min(start + 16, len(values))):
            product *= values[g]
        total += math.log(product)
    return total


@uncounted
def _factorise(space: Workspace, factor: Array) -> None:
    """Fill in CF and L."""
    loaded, root = space.loaded, space.root
    q, groups = space.linear.shape
    for i in range(q):
        _multiply(factor, True, space.curvature[i], loaded[i])
    for i in range(q):
        for j in range(i + 1):
            entries = root[i, j]
            entries[:] = 1.0 if i == j else 0.0
            for k in range(i, q):
                entry, source = factor[k, i], loaded[k, j]
                for g in range(groups):
                    entries[g] += entry * source[g]
            for k in range(j):
                _subtract(root[i, k], root[j, k], entries)
            if i == j:
                for g in range(groups):
                    entries[g] = 1 / math.sqrt(entries[g])
            else:
                pivots = root[j, j]
                for g in range(groups):
                    entries[g] *= pivots[g]


@uncounted
def forward(space: Workspace, factor: Array, z: Array) -> float:
    """Fill in b from h and z (flat). Returns the log prior of v with the log Jacobian: -v'v / 2 - log det L."""
    mean, spherical = space.mean, space.spherical
    q, groups = mean.shape
    _factorise(space, factor)
    _multiply(factor, True, space.linear, mean)
    _solve(space.root, False, mean)
    for i in range(q):
        own = z[i * groups :]
        for g in range(groups):
            spherical[i, g] = mean[i, g] + own[g]
    _solve(space.root, True, spherical)
    _multiply(factor, False, spherical, space.effects)
    total = 0.0
    for i in range(q):
        total += _log_product(space.root[i, i]) - _dot(spherical[i], spherical[i]) / 2
    return total


@uncounted
def _unfactorise(root: Array, slope: Array) -> None:
    """Turn the gradient in L into that in the lower triangle of A, undoing Cholesky's steps in reverse."""
    q, _, groups = root.shape
    for i in range(q - 1, -1, -1):
        for j in range(i, -1, -1):
            entries, pivots, share = slope[i, j], root[j, j], 0.5 if i == j else 1.0
            for g in range(groups):
                entries[g] *= share * pivots[g]
            if i != j:
                _subtract(entries, root[i, j], slope[j, j])
            for k in range(j):
                _subtract(entries, root[j, k], slope[i, k])
                _subtract(entries, root[i, k], slope[j, k])


@uncounted
def backward(space: Workspace, factor: Array, z_slope: Array, factor_slope: Array) -> None:
    """From the gradient in b, those in z, F and h, with the gradient of what `forward` returned added."""
    root, slope, spherical, pulled = space.root, space.root_slope, space.spherical, space.scratch
    q, groups = pulled.shape
    _multiply(factor, True, space.effects, pulled)
    for i in range(q):
        for g in range(groups):
            pulled[i, g] -= spherical[i, g]
    _solve(root, False, pulled)
    for i in range(q):
        own = z_slope[i * groups :]
        for g in range(groups):
            own[g] = pulled[i, g]
    _solve(root, True, pulled)
    for i in range(q):
        for j in range(i + 1):
            entries, pivots, share = slope[i, j], root[i, i], -1.0 if i == j else 0.0
            for g in range(groups):
                entries[g] = share * pivots[g]
            _subtract(spherical[i], z_slope[j * groups :], entries)
            _subtract(pulled[i], space.mean[j], entries)
    _unfactorise(root, slope)
    for i in range(q):
        for j in range(i + 1):
            total = _dot(space.effects[i], spherical[j]) + _dot(space.linear[i], pulled[j])
            for k in range(q):
                total += (2.0 if k == j else 1.0) * _dot(space.loaded[i, k], slope[max(j, k), min(j, k)])
            factor_slope[i, j] = total
    _multiply(factor, False, pulled, space.linear)
