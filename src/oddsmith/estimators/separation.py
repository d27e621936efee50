"""Exact detection of separation, by a small linear program.

Each observation allows only moves d of the coefficients with a . d >= 0, for a few normals a that its
family gives. If some allowed move has a . d > 0 anywhere, the likelihood rises along it for ever.

The program never sees all the rows. Constraints that are not suspected must hold as equalities, which
leaves few directions, and the others are added only when a solution breaks them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.conditioning import skipping_cholesky
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.row_constraints import RowConstraints
from oddsmith.families.base import STILL
from oddsmith.model.blocks import Block, Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.subspace import Subspace

_BROKEN = STILL / 10
# The tightest that HiGHS accepts, and well below what counts as a broken constraint.
_SOLVER_TOLERANCE = 1e-10
# Each round adds many constraints, so a few dozen rounds are the most that a sound program takes.
_MOST_ROUNDS = 500


@dataclass(frozen=True, eq=False)
class Separation:
    """`direction` is strict on every constraint that can be. The columns of `null_directions`
    span all such directions,
    and are the identity in the rows `pivots`. `limits` is as in `Estimate`."""

    direction: Array
    null_directions: Array
    pivots: Array
    limits: Array

    def marked_in(self, estimate: Estimate) -> Estimate:
        """The maximum of the limit, as an estimate of the model that is separated."""
        others = len(estimate.parameters) - len(self.direction)
        null_directions = np.pad(self.null_directions, [(0, others), (0, 0)])
        return replace(
            estimate, direction=self.direction, null_directions=null_directions, limits=self.limits
        )


def _margins(block: Block, normals: Array, move: Array) -> Array:
    return np.einsum("ckn,kn->cn", normals, block.predictors.product(move))


def strict(model: Model, block: Block, leads: Sequence[Array] | None) -> tuple[Array, Array, Array]:
    """A block's normals, which are free, and which of those any of `leads` moves; with None, all of them."""
    normals, free = model.distribution.recession(block.y)
    if leads is None:
        return normals, free, free
    moved = np.any([_margins(block, normals, lead) > STILL for lead in leads], axis=0)
    return normals, free, free & moved


def _null_space(
    likelihood: Likelihood, space: Subspace, leads: Sequence[Array] | None
) -> tuple[Array, Array]:
    """A basis of the moves that leave alone each constraint that `leads` do, and its pivots."""
    model = likelihood.model

    def quiet(block: Block) -> Array:
        normals, _, moved = strict(model, block, leads)
        return np.einsum("ckn,cmn->kmn", normals * ~moved[:, None], normals)

    gram = space.reduced(likelihood.gram(quiet))
    if not len(gram):
        return np.zeros((model.layout.size, 0)), np.zeros(0, np.intp)
    factor, strong = skipping_cholesky(gram, 1e-11 * gram.diagonal() + 1e-20)
    basis = np.zeros((len(gram), (~strong).sum()))
    basis[~strong] = np.eye(basis.shape[1])
    if strong.any() and basis.size:
        triangle, loadings = factor[np.ix_(strong, strong)], factor[np.ix_(~strong, strong)]
        basis[strong] = -blas.dtrsm(1.0, triangle, loadings, side=1, lower=1).T
    basis = space.expanded(basis)
    basis[np.abs(basis) < 1e-10] = 0
    return basis, space.free[~strong]


def _maximise_in_box(aim: Array, normals: Array) -> Array:
    """The x in [-1, 1] that maximises aim . x subject to normals @ x >= 0.

    Zero is feasible and the box is bounded, so a solution exists. A failure is the solver's, and proves nothing.
    """
    from scipy.optimize import linprog

    tolerances = dict.fromkeys(
        ("primal_feasibility_tolerance", "dual_feasibility_tolerance"), _SOLVER_TOLERANCE
    )
    zeros = np.zeros(len(normals))
    # The simplex method can stall at zero, where all the constraints meet. The interior-point method does not.
    for method in ("highs", "highs-ipm"):
        solution = linprog(-aim, -normals, zeros, bounds=(-1, 1), method=method, options=tolerances)
        if solution.success:
            return solution.x
    raise _undecided(solution.message)


def _undecided(cause: str) -> OddsmithError:
    return OddsmithError(
        f"Some estimates may be infinite, and the linear program that tests for separation failed: {cause}. "
        'Merge rare levels, drop nearly redundant terms, or use method="firth".'
    )


class _Cone:
    """The allowed moves within the span of `basis`, known through the constraints met so far."""

    def __init__(self, likelihood: Likelihood, basis: Array, cuts: Array) -> None:
        self.likelihood, self.basis, self.cuts = likelihood, basis, cuts

    def furthest(self, aim: Array) -> Array | None:
        """An allowed move that goes as far along `aim`, in the basis's coordinates, as a box permits.

        None means that no allowed move goes that way. The method is Kelley's (1960) cutting planes.
        """
        aim = aim / (np.abs(aim).max() or 1.0)
        for _ in range(_MOST_ROUNDS):
            coordinates = _maximise_in_box(aim, self.cuts @ self.basis)
            if aim @ coordinates < _SOLVER_TOLERANCE:
                return None
            move = self.basis @ coordinates
            broken = self._broken(move)
            if not len(broken):
                return move
            self.cuts = np.concatenate([self.cuts, broken])
        raise _undecided(f"it had not ended after {_MOST_ROUNDS} rounds")

    def _broken(self, move: Array) -> Array:
        """The normals of the constraints that the move breaks most."""
        model, most = self.likelihood.model, 20 + 2 * self.basis.shape[1]

        def worst(normals: list[Array]) -> Array:
            joined = np.concatenate(normals)
            return joined[np.unique(joined @ move, return_index=True)[1][:most]]

        def of_chunk(chunk: Chunk) -> Array:
            found = [np.zeros((0, len(move)))]
            for block in model.blocks(chunk):
                normals, free = model.distribution.recession(block.y)
                margins = _margins(block, normals, move)
                shortfall = np.where(free, -margins, np.abs(margins))
                rows = np.flatnonzero(shortfall.max(axis=0) > _BROKEN)
                if len(rows):
                    rows = rows[np.unique(-shortfall.max(axis=0)[rows], return_index=True)[1][:most]]
                    which, every = shortfall.argmax(axis=0), np.arange(len(block))
                    vectors = normals[which, :, every].T * -np.sign(margins[which, every])
                    found.append(block.predictors.rows(np.ascontiguousarray(vectors), rows))
            return worst(found)

        found = list(self.likelihood.executor.map(of_chunk))
        constraints = RowConstraints.of(self.likelihood)
        if constraints is not None and (normal := constraints.most_violated(move)) is not None:
            found.append(normal[None])
        return worst(found)


def _slack(likelihood: Likelihood, leads: Sequence[Array] | None, direction: Array) -> tuple[Array, int, int]:
    """The sum of the suspected normals that `direction` does not move, their number, and the number it moves."""
    model = likelihood.model

    def of_chunk(chunk: Chunk) -> tuple[Array, int, int]:
        total, left, done = np.zeros(len(direction)), 0, 0
        for block in model.blocks(chunk):
            normals, free, suspected = strict(model, block, leads)
            moved = free & (_margins(block, normals, direction) > STILL)
            waiting = suspected & ~moved
            block.predictors.add_transposed(np.einsum("ckn,cn->kn", normals, 1.0 * waiting, order="C"), total)
            left, done = left + int(waiting.sum()), done + int(moved.sum())
        return total, left, done

    total, left, done = likelihood.executor.sum(of_chunk)
    return total, left, done


def find_separation(
    likelihood: Likelihood, space: Subspace, step: Array | None, known: Separation | None
) -> Separation | None:
    """Any separation beyond the `known` one among the constraints that `step` moves; with None, among all."""
    direction = np.zeros(likelihood.model.layout.size) if known is None else known.direction
    leads = None if step is None else [step * STILL / 1e-3, direction]
    basis, _ = _null_space(likelihood, space, leads)
    if basis.shape[1] <= (0 if known is None else len(known.pivots)):
        return None
    cone, widened = _Cone(likelihood, basis, np.zeros((0, len(direction)))), False
    total, left, done = _slack(likelihood, leads, direction)
    while left and (move := cone.furthest(total @ basis)) is not None:
        total, left, now = _slack(likelihood, leads, direction + move)
        if now <= done:
            break
        direction, done, widened = direction + move, now, True
    if not widened:
        return None
    null_directions, pivots = _null_space(likelihood, space, [direction])
    return Separation(
        direction, null_directions, pivots, _limits(_Cone(likelihood, null_directions, cone.cuts), direction)
    )


def _limits(cone: _Cone, direction: Array) -> Array:
    """A coefficient's sign is open if some allowed move takes it against `direction`."""
    layout = cone.likelihood.model.layout
    reach, signs = layout.reported_directions(cone.basis), np.sign(layout.reported_directions(direction))
    affected = reach.any(axis=1)
    for place in np.flatnonzero(affected) if reach.shape[1] > 1 else ():
        if signs[place] and (move := cone.furthest(-signs[place] * reach[place])) is not None:
            signs[signs * layout.reported_directions(np.where(np.abs(move) > _BROKEN, move, 0.0)) < 0] = 0
    return np.where(affected, np.where(signs == 0, np.nan, np.copysign(np.inf, signs)), 0.0)
