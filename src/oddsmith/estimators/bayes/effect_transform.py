"""The compiled map from standard normal coordinates to the effects of one group term, and its gradient.

Near its centre the likelihood of a group's q effects b is exp(h'b - b'Cb / 2), and their prior is
b = F v with v standard normal. Then v is about normal, with precision A = F'CF + I = LL' and mean
A⁻¹F'h, so that z is about standard normal in

    v = L⁻ᵀ (L⁻¹ F'h + z).

C stays fixed while F follows the variances. Groups with little data are thereby non-centred, those with
much are centred, and no variance makes a funnel: the partial non-centring of Papaspiliopoulos, Roberts and
Sköld (2007). The map is exact whatever C and h are, so a poor choice costs only time.

Groups are the last axis of every array, so that the loops use vector instructions.
"""

import math
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.uncounted import uncounted

# A product of this many numbers between 1e-19 and 1 does not underflow.
_FACTORS_PER_LOG = 16


class Workspace(NamedTuple):
    """C, and what the forward pass leaves for the backward one. Each chain has its own."""

    curvature: Array  # C, (q, q, groups)
    loaded: Array  # CF
    root: Array  # L, with the reciprocals of its diagonal on the diagonal
    root_gradient: Array
    linear: Array  # h, (q, groups); after the backward pass, the gradient in h
    mean: Array  # L⁻¹F'h
    spherical: Array  # v
    effects: Array  # b; before the backward pass, the gradient in b
    scratch: Array


def workspace(curvature: Array) -> Workspace:
    matrices = [np.zeros(curvature.shape) for _ in range(3)]
    vectors = [np.zeros(curvature.shape[1:]) for _ in range(5)]
    return Workspace(curvature, *matrices, *vectors)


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
            entries = root[max(i, k), min(i, k)]
            known = vectors[k]
            unknown = vectors[i]
            for g in range(groups):
                unknown[g] -= entries[g] * known[g]
        for g in range(groups):
            vectors[i, g] *= root[i, i, g]


@uncounted
def _subtract_product(left: Array, right: Array, out: Array) -> None:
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
    """The sum of the logarithms, taken of products since a logarithm costs many multiplications."""
    total = 0.0
    for start in range(0, len(values), _FACTORS_PER_LOG):
        product = 1.0
        for g in range(start, min(start + _FACTORS_PER_LOG, len(values))):
            product *= values[g]
        total += math.log(product)
    return total


@uncounted
def _factorise(space: Workspace, factor: Array) -> None:
    """Fill in CF, and the Cholesky factor L of F'CF + I."""
    loaded = space.loaded
    root = space.root
    q, groups = space.linear.shape
    for i in range(q):
        _multiply(factor, True, space.curvature[i], loaded[i])
    for i in range(q):
        for j in range(i + 1):
            entries = root[i, j]
            entries[:] = 1.0 if i == j else 0.0
            for k in range(i, q):
                entry = factor[k, i]
                source = loaded[k, j]
                for g in range(groups):
                    entries[g] += entry * source[g]
            for k in range(j):
                _subtract_product(root[i, k], root[j, k], entries)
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
    mean = space.mean
    spherical = space.spherical
    q, groups = mean.shape
    _factorise(space, factor)
    _multiply(factor, True, space.linear, mean)
    _solve(space.root, False, mean)
    for i in range(q):
        coordinates = z[i * groups :]
        for g in range(groups):
            spherical[i, g] = mean[i, g] + coordinates[g]
    _solve(space.root, True, spherical)
    _multiply(factor, False, spherical, space.effects)
    total = 0.0
    for i in range(q):
        total += _log_product(space.root[i, i]) - _dot(spherical[i], spherical[i]) / 2
    return total


@uncounted
def _reverse_cholesky(root: Array, gradient: Array) -> None:
    """From the gradient in L, that in A's lower triangle, by Cholesky's steps in reverse (Smith, 1995)."""
    q, _, groups = root.shape
    for i in range(q - 1, -1, -1):
        for j in range(i, -1, -1):
            entries = gradient[i, j]
            pivots = root[j, j]
            share = 0.5 if i == j else 1.0
            for g in range(groups):
                entries[g] *= share * pivots[g]
            if i != j:
                _subtract_product(entries, root[i, j], gradient[j, j])
            for k in range(j):
                _subtract_product(entries, root[j, k], gradient[i, k])
                _subtract_product(entries, root[i, k], gradient[j, k])


@uncounted
def backward(space: Workspace, factor: Array, z_gradient: Array, factor_gradient: Array) -> None:
    """From the gradient in b, those in z, F and h, with the gradient of what `forward` returned added."""
    root = space.root
    root_gradient = space.root_gradient
    spherical = space.spherical
    adjoint = space.scratch
    q, groups = adjoint.shape

    # The gradient in v, then in z, then in F'h.
    _multiply(factor, True, space.effects, adjoint)
    for i in range(q):
        for g in range(groups):
            adjoint[i, g] -= spherical[i, g]
    _solve(root, False, adjoint)
    for i in range(q):
        of_effect = z_gradient[i * groups :]
        for g in range(groups):
            of_effect[g] = adjoint[i, g]
    _solve(root, True, adjoint)

    # The gradient in L, from the log determinant and the two solves, and then in A.
    for i in range(q):
        for j in range(i + 1):
            entries = root_gradient[i, j]
            pivots = root[i, i]
            share = -1.0 if i == j else 0.0
            for g in range(groups):
                entries[g] = share * pivots[g]
            _subtract_product(spherical[i], z_gradient[j * groups :], entries)
            _subtract_product(adjoint[i], space.mean[j], entries)
    _reverse_cholesky(root, root_gradient)

    # F enters through b = Fv, F'h and A.
    for i in range(q):
        for j in range(i + 1):
            total = _dot(space.effects[i], spherical[j]) + _dot(space.linear[i], adjoint[j])
            for k in range(q):
                through_precision = _dot(space.loaded[i, k], root_gradient[max(j, k), min(j, k)])
                total += (2.0 if k == j else 1.0) * through_precision
            factor_gradient[i, j] = total
    _multiply(factor, False, adjoint, space.linear)
