"""The Gaussian approximation that makes a posterior look standard normal to the sampler.

It factors as: the effects of terms with few groups (the *early* terms), then the coefficients given those,
then the other effects (the *late* terms) given both. So a factor with two levels makes no funnel with the
intercept, which simply follows it. Each conditional distribution comes from block Gaussian elimination of the
later ones, at typical variances, in a quadratic approximation of the log density.

The *dense system* has a row for each early effect and coefficient. Its columns are the same, followed by
the quadratic's linear term, so that one elimination gives both the precisions and the means.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import aslinearoperator, cg

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.drift import Drift, no_drift
from oddsmith.estimators.bayes.indices import ParameterIndices, TermIndices

# A term with more groups pins its variances down well enough to come after the coefficients.
_FEW_GROUPS = 50
# Keeps a division by a diagonal entry of zero finite.
_TINY = 1e-100
# In a matrix with a unit diagonal, a smaller eigenvalue is rounding error.
_LEAST_EIGENVALUE = 1e-15
# For conjugate gradients. An inexact solution costs the sampler some time, and no accuracy.
_TOLERANCE = 1e-7
_MOST_ITERATIONS = 300


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-likelihood and the coefficients' prior near `centre`: its gradient, and minus its Hessian.

    That is in three blocks: `fixed` (coefficients, coefficients), `cross` (effects, coefficients) and
    `effects`, which is sparse.
    """

    centre: Array
    gradient: Array
    fixed: Array
    cross: Array
    effects: sparse.csr_array


@dataclass(frozen=True, eq=False)
class TermCurvature:
    """A term's C (q, q, groups) of `effect_transform`, for its effects turned by any `rotation`."""

    indices: TermIndices
    curvature: Array
    rotation: Array

    @classmethod
    def of(cls, indices: TermIndices, blocks: Array, rotation: Array) -> "TermCurvature":
        return cls(indices, np.ascontiguousarray(blocks.transpose(1, 2, 0)), np.ascontiguousarray(rotation))


@dataclass(frozen=True, eq=False)
class Geometry:
    """The map from a position z to a point. `centre` is a typical point, with its variances unconstrained.

    The unconstrained variances are their part of `linear`, plus `scales` * z. Then come the first `early` of
    the `terms`, the coefficients, and the other terms. Each takes its rows of `linear - coupling @ point`: a
    term as its h, and the coefficients as their mean, to which they add `whitening @ z`. Before all that, z
    is corrected for its `drift` with the variances.
    """

    centre: Array
    scales: Array
    terms: tuple[TermCurvature, ...]
    early: int
    linear: Array
    coupling: sparse.csr_array
    whitening: Array
    drift: Drift


@dataclass(frozen=True, eq=False)
class _LateTerms:
    """The late terms, their `coupling` with the dense system's columns, and their `nesting` in each other.

    Eliminating them takes `schur_update` from the dense system.
    """

    terms: list[TermCurvature]
    coupling: Array
    nesting: sparse.csr_array
    schur_update: Array


def geometry_of(
    indices: ParameterIndices, quadratic: Quadratic, precisions: Sequence[Array], scales: Array
) -> Geometry:
    """`precisions` are each term's typical inverse covariance, and `scales` the unconstrained variances' SDs."""
    size = indices.coefficients
    centre = quadratic.centre
    prior_precisions = dict(zip(indices.terms, precisions, strict=True))
    by_size = sorted(indices.terms, key=lambda term: term.groups)
    early_terms = [term for term in by_size if term.groups <= _FEW_GROUPS]
    late_terms = by_size[len(early_terms) :]
    early_rows = _effect_indices(early_terms) - size
    late_rows = _effect_indices(late_terms) - size
    early_count = len(early_rows)
    coefficients = slice(early_count, early_count + size)

    dense, border = _dense_system(indices, quadratic, early_rows)
    late_block = quadratic.effects[late_rows][:, late_rows]
    late = _eliminate_late(late_terms, prior_precisions, late_block, border[late_rows])
    dense -= late.schur_update[:-1]

    whitening = _inverse_root(dense[coefficients, coefficients])
    regression = whitening @ (whitening.T @ dense[coefficients])
    regression[:, coefficients] = 0
    dense = dense[:early_count] - dense[:early_count, coefficients] @ regression
    dense[:, coefficients] = 0

    terms = late.terms
    couplings = [regression, late.coupling]
    for term in reversed(early_terms):
        curvature, term_coupling, dense = _eliminate_early(term, prior_precisions[term], dense)
        terms = [curvature, *terms]
        couplings = [term_coupling, *couplings]

    # Back in the order of a point, and with the coefficients no longer measured from their centre.
    order = np.concatenate([early_rows + size, np.arange(size), late_rows + size])
    stacked = np.vstack(couplings)
    linear = centre.copy()
    linear[order] = stacked[:, -1] + stacked[:, coefficients] @ centre[:size]
    linear[:size] += centre[:size]
    coupling = _reordered_coupling(stacked[:, :-1], late.nesting, order)
    drift = no_drift(len(scales), indices.linear)
    return Geometry(centre, scales, tuple(terms), len(early_terms), linear, coupling, whitening, drift)


def _effect_indices(terms: Sequence[TermIndices]) -> Array:
    return np.concatenate([np.zeros(0, np.intp), *(np.r_[term.effects] for term in terms)])


def _dense_system(indices: ParameterIndices, quadratic: Quadratic, early_rows: Array) -> tuple[Array, Array]:
    """The dense system, and every effect's row in its columns.

    The coefficients are measured from their centre, and the effects from zero, where their prior is.
    """
    size = indices.coefficients
    effects = quadratic.centre[size : indices.linear]
    linear = quadratic.gradient + np.concatenate([quadratic.cross.T @ effects, quadratic.effects @ effects])
    border = np.column_stack([quadratic.effects[:, early_rows].toarray(), quadratic.cross, linear[size:]])
    coefficient_rows = np.column_stack([quadratic.cross[early_rows].T, quadratic.fixed, linear[:size]])
    return np.vstack([border[early_rows], coefficient_rows]), border


def _reordered_coupling(dense: Array, nesting: sparse.csr_array, order: Array) -> sparse.csr_array:
    """The dense columns, then the late terms' among themselves, with row and column k moved to `order[k]`."""
    above = sparse.coo_array((len(order) - nesting.shape[0], nesting.shape[1]))
    late_columns = sparse.vstack([above, nesting], format="coo")
    joined = sparse.hstack([sparse.coo_array(dense), late_columns], format="coo")
    return sparse.csr_array((joined.data, (order[joined.row], order[joined.col])), (len(order), len(order)))


def _eliminate_early(term: TermIndices, precision: Array, dense: Array) -> tuple[TermCurvature, Array, Array]:
    """Eliminate the term in the last rows of `dense`: its curvature, its rows of coupling, and the rows left.

    A rotation of the groups leaves their prior as it is. This one separates the contrasts that the data
    determine from those, such as the mean, that the coefficients absorb.
    """
    q, groups = term.shape
    span = slice(len(dense) - q * groups, len(dense))
    square = dense[span, span]
    border = dense[span].copy()
    border[:, span] = 0
    rotation = np.linalg.eigh(square[:groups, :groups])[1].T
    whole_rotation = np.kron(np.eye(q), rotation)
    blocks = _group_blocks(whole_rotation @ square @ whole_rotation.T, term)
    root = _inverse_root(square + np.kron(precision, np.eye(groups)))
    regression = root @ (root.T @ border)
    remaining = dense[: span.start] - dense[: span.start, span] @ regression
    remaining[:, span] = 0
    coupling = _from_group_blocks(blocks + precision) @ whole_rotation @ regression
    return TermCurvature.of(term, blocks, rotation), coupling, remaining


def _eliminate_late(
    terms: Sequence[TermIndices],
    prior_precisions: Mapping[TermIndices, Array],
    square: sparse.csr_array,
    border: Array,
) -> _LateTerms:
    """Eliminate the terms whose rows are `square` among themselves, and `border` in the dense system."""
    if not terms:
        return _LateTerms([], border, square, np.zeros((border.shape[1], border.shape[1])))
    edges = np.cumsum([0, *(term.term.size * term.groups for term in terms)])
    curvatures = []
    precisions = []
    covariances = []
    links = []
    remaining = square
    for term, start in reversed(list(zip(terms, edges, strict=False))):
        blocks = _group_blocks(remaining[start:, start:], term)
        link = _nested_entries(remaining[start:, :start].tocoo(), term, terms, edges)
        covariance = _from_group_blocks(np.linalg.inv(blocks + prior_precisions[term]))
        remaining = (remaining[:start, :start] - (link.T @ covariance @ link)[:start, :start]).tocsr()
        curvatures.append(TermCurvature.of(term, blocks, np.zeros((0, 0))))
        precisions.append(_from_group_blocks(blocks + prior_precisions[term]))
        covariances.append(covariance)
        links.append(link)
    precision = sparse.block_diag(precisions[::-1], format="csr")
    covariance = sparse.block_diag(covariances[::-1], format="csr")
    nesting = sparse.vstack(links[::-1], format="csr")
    if len(terms) == 1:
        joint = precision
        regression = covariance @ border
    else:
        priors = [sparse.kron(prior_precisions[term], sparse.eye_array(term.groups)) for term in terms]
        joint = (square + sparse.block_diag(priors)).tocsr()
        regression = _solve_joint(joint, border, covariance, nesting, len(terms))
    # In this form an error in `regression` counts only by its square.
    update = border.T @ regression + regression.T @ (border - joint @ regression)
    return _LateTerms(curvatures[::-1], (precision + nesting) @ regression, nesting, update)


def _nested_entries(
    link: sparse.coo_array, term: TermIndices, terms: Sequence[TermIndices], edges: Array
) -> sparse.csr_array:
    """Of a term's entries with earlier terms, those with the terms that it is (nearly) nested in.

    There a group meets at most two outer groups on average. Crossed terms are too weakly related to
    repay the cost of coupling them.
    """
    outer_terms = np.searchsorted(edges, link.col, side="right") - 1
    most_entries = np.array([2 * outer.term.size * term.term.size * term.groups for outer in terms])
    kept = (np.bincount(outer_terms, minlength=len(terms)) <= most_entries)[outer_terms]
    return sparse.csr_array((link.data[kept], (link.row[kept], link.col[kept])), (link.shape[0], edges[-1]))


def _solve_joint(
    joint: sparse.csr_array, right: Array, covariance: sparse.csr_array, nesting: sparse.csr_array, terms: int
) -> Array:
    """joint⁻¹ right, by conjugate gradients.

    The preconditioner is the covariance that the terms' conditional distributions imply, U D U', with
    D = `covariance` and U = (I + D nesting)⁻¹. It is exact for two nested terms.
    """
    identity = sparse.eye_array(joint.shape[0], format="csr")
    step = -covariance @ nesting
    triangle = identity
    for _ in range(terms - 1):
        triangle = identity + step @ triangle
    preconditioner = aslinearoperator(triangle) @ aslinearoperator(covariance) @ aslinearoperator(triangle.T)
    return np.column_stack(
        [
            cg(joint, column, rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS, M=preconditioner)[0]
            for column in right.T
        ]
    )


def _inverse_root(precision: Array) -> Array:
    """R with RR' the inverse. Away from a mode the eigenvalues may be negative, and their sizes serve."""
    scales = 1 / np.sqrt(np.maximum(np.abs(precision.diagonal()), _TINY))
    eigenvalues, vectors = np.linalg.eigh(precision * scales * scales[:, None])
    roots = np.sqrt(np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE))
    # The symmetric root keeps each coordinate near one coefficient, so that the sampler can still rescale it.
    return scales[:, None] * (vectors / roots) @ vectors.T


def _group_blocks(matrix: Array | sparse.csr_array, term: TermIndices) -> Array:
    """Each group's block of a term's square matrix, (groups, q, q), without any negative eigenvalue."""
    q, groups = term.shape
    blocks = np.empty((groups, q, q))
    for offset in range(q):
        band = matrix.diagonal(offset * groups).reshape(-1, groups).T
        first = np.arange(q - offset)
        blocks[:, first, first + offset] = blocks[:, first + offset, first] = band
    if q == 1:
        return np.maximum(blocks, 0)
    scales = np.sqrt(np.abs(np.einsum("gii->gi", blocks))) + _TINY
    eigenvalues, vectors = np.linalg.eigh(blocks / scales[:, :, None] / scales[:, None])
    vectors *= scales[:, :, None]
    return vectors * np.maximum(eigenvalues, 0)[:, None] @ vectors.mT


def _from_group_blocks(blocks: Array) -> sparse.csr_array:
    """A term's square matrix, from each group's block."""
    groups, q, _ = blocks.shape
    indices = np.arange(q * groups).reshape(q, groups).T
    rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None])
    return sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())))
