"""The Gaussian approximation that makes a posterior look standard normal to the sampler.

It factors as: the effects of terms with few groups, then the coefficients given those, then the other
effects given both. So a factor with two levels makes no funnel with the intercept, which simply follows it.
Each factor comes from eliminating the later ones, at typical variances, from a frozen quadratic.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.indices import Places, TermPlaces

# A term with more groups pins its variances down well enough to come after the coefficients.
_FEW_GROUPS = 50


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
class Frozen:
    """A stage's C (q, q, groups), for the effects turned by `rotation` unless that is empty."""

    own: TermPlaces
    curvature: Array
    rotation: Array


@dataclass(frozen=True, eq=False)
class Geometry:
    """See `density.Core`. `centre` is a typical point, with its variances free."""

    centre: Array
    scales: Array
    stages: tuple[Frozen, ...]
    early: int
    linear: Array
    coupling: sparse.csr_array
    whitening: Array


def factorised(indices: Places, quadratic: Quadratic, precisions: Sequence[Array], scales: Array) -> Geometry:
    """`precisions` are each term's typical inverse covariance, and `scales` the free variances' spreads."""
    size, centre = indices.coefficients, quadratic.centre
    prior = dict(zip(indices.terms, precisions, strict=True))
    terms = sorted(indices.terms, key=lambda own: own.groups)
    few = [own for own in terms if own.groups <= _FEW_GROUPS]
    # In (coefficients - centre, effects), with the linear term as a last column that always holds -1.
    effects = centre[size : indices.linear]
    pull = quadratic.gradient + np.concatenate([quadratic.cross.T @ effects, quadratic.effects @ effects])
    small, large = _joined(few) - size, _joined(terms[len(few) :]) - size
    beside = np.column_stack([quadratic.effects[:, small].toarray(), quadratic.cross, pull[size:]])
    head = np.vstack(
        [beside[small], np.column_stack([quadratic.cross[small].T, quadratic.fixed, pull[:size]])]
    )
    late, pulls, nesting, drop = _late(
        terms[len(few) :], prior, quadratic.effects[large][:, large], beside[large]
    )
    head -= drop[:-1]

    whitening = _inverse_root(head[len(small) :, len(small) : -1])
    rows = [whitening @ (whitening.T @ head[len(small) :]), pulls]
    rows[0][:, len(small) : -1] = 0
    head = head[: len(small)] - head[: len(small), len(small) : -1] @ rows[0]
    head[:, len(small) : -1] = 0
    early: list[Frozen] = []
    for own in reversed(few):
        stage, pulls, head = _early(own, prior[own], head)
        early, rows = [stage, *early], [pulls, *rows]

    order = np.concatenate([small + size, np.arange(size), large + size])
    stacked, linear = np.vstack(rows), centre.copy()
    linear[order] = stacked[:, -1] + stacked[:, len(small) : -1] @ centre[:size]
    linear[:size] += centre[:size]
    coupling = sparse.hstack([sparse.coo_array(stacked[:, :-1]), _below(nesting, len(order))], format="coo")
    shape = indices.linear, indices.linear
    coupling = sparse.csr_array((coupling.data, (order[coupling.row], order[coupling.col])), shape)
    return Geometry(centre, scales, (*early, *late), len(early), linear, coupling, whitening)


def _joined(terms: Sequence[TermPlaces]) -> Array:
    return np.concatenate([np.zeros(0, np.intp), *(np.r_[own.effects] for own in terms)])


def _below(matrix: sparse.csr_array, rows: int) -> sparse.coo_array:
    return sparse.vstack([sparse.coo_array((rows - matrix.shape[0], matrix.shape[1])), matrix], format="coo")


def _inverse_root(precision: Array) -> Array:
    """R with RR' the inverse. Away from a mode the eigenvalues may be negative, and their sizes serve."""
    scales = 1 / np.sqrt(np.maximum(np.abs(precision.diagonal()), 1e-100))
    sizes, vectors = np.linalg.eigh(precision * scales * scales[:, None])
    # The symmetric root keeps each coordinate near one coefficient, so that the sampler can still rescale it.
    return scales[:, None] * (vectors / np.sqrt(np.maximum(np.abs(sizes), 1e-15))) @ vectors.T


def _own_blocks(matrix: Array | sparse.csr_array, own: TermPlaces) -> Array:
    """Each group's block of a term's square matrix, (groups, q, q), without any negative eigenvalue."""
    q, groups = own.shape
    blocks = np.empty((groups, q, q))
    for offset in range(q):
        band = matrix.diagonal(offset * groups).reshape(-1, groups).T
        first = np.arange(q - offset)
        blocks[:, first, first + offset] = blocks[:, first + offset, first] = band
    if q == 1:
        return np.maximum(blocks, 0)
    scales = np.sqrt(np.abs(np.einsum("gii->gi", blocks))) + 1e-100
    sizes, vectors = np.linalg.eigh(blocks / scales[:, :, None] / scales[:, None])
    vectors *= scales[:, :, None]
    return vectors * np.maximum(sizes, 0)[:, None] @ vectors.mT


def _spread(blocks: Array) -> sparse.csr_array:
    """A term's square matrix, from each group's block."""
    groups, q, _ = blocks.shape
    indices = np.arange(q * groups).reshape(q, groups).T
    rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None])
    return sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())))


def _frozen(own: TermPlaces, blocks: Array, rotation: Array) -> Frozen:
    return Frozen(own, np.ascontiguousarray(blocks.transpose(1, 2, 0)), np.ascontiguousarray(rotation))


def _early(own: TermPlaces, precision: Array, head: Array) -> tuple[Frozen, Array, Array]:
    """Eliminate the last term among the rows of `head`: its stage, its rows of coupling, and the rows left.

    A rotation of the groups leaves their prior as it is. This one separates the contrasts that the data
    determine from those, such as the mean, that the coefficients absorb.
    """
    q, groups = own.shape
    span = slice(len(head) - q * groups, len(head))
    square, others = head[span, span], head[span].copy()
    others[:, span] = 0
    rotation = np.linalg.eigh(square[:groups, :groups])[1].T
    turn = np.kron(np.eye(q), rotation)
    blocks = _own_blocks(turn @ square @ turn.T, own)
    root = _inverse_root(square + np.kron(precision, np.eye(groups)))
    follows = root @ (root.T @ others)
    left = head[: span.start] - head[: span.start, span] @ follows
    left[:, span] = 0
    return _frozen(own, blocks, rotation), _spread(blocks + precision) @ turn @ follows, left


def _late(
    terms: Sequence[TermPlaces], prior: dict[TermPlaces, Array], square: sparse.csr_array, beside: Array
) -> tuple[list[Frozen], Array, sparse.csr_array, Array]:
    """Eliminate the terms with many groups, whose rows are `square` among themselves and `beside` in the head.

    Returns their stages, their coupling with the head and with each other, and what the head loses. Terms
    are coupled where one is nested in another. Crossed ones are too weakly related to repay the cost.
    """
    if not terms:
        return [], beside, square, np.zeros((beside.shape[1], beside.shape[1]))
    edges = np.cumsum([0, *(own.term.size * own.groups for own in terms)])
    stages: list[Frozen] = []
    totals: list[tuple[sparse.csr_array, sparse.csr_array]] = []
    links: list[sparse.csr_array] = []
    left = square
    for place, own in reversed(list(enumerate(terms))):
        start = edges[place]
        blocks, link = _own_blocks(left[start:, start:], own), left[start:, :start].tocoo()
        other = np.searchsorted(edges, link.col, side="right") - 1
        most = np.array([2 * outer.term.size * own.term.size * own.groups for outer in terms])
        nested = (np.bincount(other, minlength=len(terms)) <= most)[other]
        entries = link.data[nested], (link.row[nested], link.col[nested])
        link = sparse.csr_array(entries, (link.shape[0], edges[-1]))
        inverse = _spread(np.linalg.inv(blocks + prior[own]))
        left = (left[:start, :start] - (link.T @ inverse @ link)[:start, :start]).tocsr()
        stages.insert(0, _frozen(own, blocks, np.zeros((0, 0))))
        totals.insert(0, (_spread(blocks + prior[own]), inverse))
        links.insert(0, link)
    total, inverse = (sparse.block_diag(each, format="csr") for each in zip(*totals, strict=True))
    nesting = sparse.vstack(links, format="csr")
    follows = inverse @ beside
    whole = total
    if len(terms) > 1:
        priors = [sparse.kron(prior[own], sparse.eye_array(own.groups)) for own in terms]
        whole = (square + sparse.block_diag(priors)).tocsr()
        # The inverse of the stages' own joint precision, which is exact for two nested terms.
        step, undo = -inverse @ nesting, sparse.eye_array(edges[-1], format="csr")
        for _ in terms[1:]:
            undo = sparse.eye_array(edges[-1]) + step @ undo
        near = _sandwich(undo.tocsr(), inverse)
        follows = np.column_stack(
            [cg(whole, column, rtol=1e-7, maxiter=300, M=near)[0] for column in beside.T]
        )
    # In this form an error in `follows` counts only by its square.
    drop = beside.T @ follows + follows.T @ (beside - whole @ follows)
    return stages, (total + nesting) @ follows, nesting, drop


def _sandwich(outer: sparse.csr_array, middle: sparse.csr_array) -> LinearOperator:
    """outer @ middle @ outer', without the fill of that product."""
    return aslinearoperator(outer) @ aslinearoperator(middle) @ aslinearoperator(outer.T)
