"""Inequalities that the linear predictors must obey in every fitted row, as constraints on the coefficients.

Non-parallel cuts must stay in order, and a risk under the log or identity link must stay a probability.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import Note
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.optimum import BlockingConstraint
from oddsmith.optimize.subspace import Subspace

# A predictor beyond this stands for the infinity of a separated fit, and constrains nothing.
_INFINITE = 1e20
# A slack that shrinks more slowly than this along a step belongs to an active constraint.
_LEAST_APPROACH = 1e-9
# Added to each slack, so that among constraints that already bind, the one broken fastest comes first.
_TIE_BREAK = 1e-14
# A start is sought with this much slack in every row, and as near as that allows: distance has this small cost.
_WANTED_SLACK = 0.05
_DISTANCE_COST = 1e-4
# The search adds so many of the tightest rows in each of at most so many rounds.
_CUTS = 20
_MOST_ROUNDS = 100


@dataclass(frozen=True, eq=False)
class RowConstraints:
    """matrix @ eta >= bounds in each row, where eta holds the predictor of every set of coefficients.

    `note` tells the reader of a fit at which some of them are active.
    """

    likelihood: Likelihood
    matrix: Array
    bounds: Array
    note: Note

    @classmethod
    def of(cls, likelihood: Likelihood) -> "RowConstraints | None":
        """Those that the family declares, if any."""
        declared = likelihood.model.distribution.constraints
        if declared is None:
            return None
        return cls(likelihood, declared.matrix, declared.bounds, declared.active)

    def feasible_start(self, start: Array, space: Subspace) -> Array:
        """`start` if it has a likelihood, or else a point of the space near it with slack in every row.

        A linear program maximises the least slack. It holds only the rows that earlier solutions left tightest
        (Kelley's cutting planes, 1960). If there is no such point, the start stays as it is.
        """
        origin = point = space.entered(start)
        if np.isfinite(self.likelihood(origin, 1).value):
            return start
        from scipy.optimize import linprog

        basis = space.expanded(np.eye(len(space.free)))
        # The unknowns are the positive and the negative parts of the move, and then the least slack.
        moves = np.hstack([basis, -basis])
        costs = np.append(np.full(moves.shape[1], _DISTANCE_COST), -1)
        ranges = [*[(0, None)] * moves.shape[1], (None, _WANTED_SLACK)]
        normals = np.zeros((0, len(start)))
        slacks_at_origin = np.zeros(0)
        promised = _WANTED_SLACK
        for _ in range(_MOST_ROUNDS):
            tightest, slacks = self._tightest(point)
            if slacks.min() >= promised / 2:
                return point
            normals = np.vstack([normals, tightest])
            slacks_at_origin = np.append(slacks_at_origin, slacks + tightest @ (origin - point))
            matrix = np.column_stack([-normals @ moves, np.ones(len(normals))])
            solution = linprog(costs, matrix, slacks_at_origin, bounds=ranges)
            if not (solution.success and solution.x[-1] > 0):
                break
            point = origin + moves @ solution.x[:-1]
            promised = solution.x[-1]
        return start

    def _tightest(self, point: Array) -> tuple[Array, Array]:
        """The normals and the slacks of the constraints with the least slack at a point."""
        model = self.likelihood.model
        matrix = self.matrix
        bounds = self.bounds[:, None]

        def of_chunk(chunk: Chunk) -> Array:
            pieces = []
            for start, stop in model.spans(len(chunk)):
                predictors = model.layout.predictors(chunk.values, start, stop, None)
                slack = matrix @ model.linear(predictors, point) - bounds
                least, rows = (part[:_CUTS] for part in np.unique(slack.min(axis=0), return_index=True))
                weights = np.ascontiguousarray(matrix[slack.argmin(axis=0)].T)
                pieces.append(np.column_stack([predictors.rows(weights, rows), least]))
            return np.vstack(pieces)

        candidates = np.vstack(list(self.likelihood.executor.map(of_chunk)))
        chosen = candidates[np.argsort(candidates[:, -1])[:_CUTS]]
        return chosen[:, :-1], chosen[:, -1]

    def first_blocking(self, point: Array, step: Array) -> BlockingConstraint | None:
        """The first constraint that some row meets on going from `point` in the direction `step`."""
        return self._first(point, step)

    def most_violated(self, direction: Array) -> Array | None:
        """The normal of the constraint that an endless move in this direction breaks fastest."""
        blocking = self._first(None, direction)
        return None if blocking is None else blocking.normal

    def _first(self, point: Array | None, step: Array) -> BlockingConstraint | None:
        """With no `point`, every constraint is taken to bind."""
        model = self.likelihood.model
        matrix = self.matrix
        bounds = self.bounds[:, None]

        def of_chunk(chunk: Chunk) -> BlockingConstraint | None:
            first = None
            for start, stop in model.spans(len(chunk)):
                predictors = model.layout.predictors(chunk.values, start, stop, None)
                eta = model.linear(predictors, 0 * step if point is None else point)
                slack = np.zeros((len(matrix), stop - start)) if point is None else matrix @ eta - bounds
                approach = -matrix @ predictors.product(step)
                can_block = (np.abs(matrix) @ np.abs(eta) < _INFINITE) & (approach > _LEAST_APPROACH)
                lengths = np.full(slack.shape, np.inf)
                np.divide(np.maximum(slack, 0) + _TIE_BREAK, approach, out=lengths, where=can_block)
                which, row = np.unravel_index(lengths.argmin(), lengths.shape)
                if lengths[which, row] < (np.inf if first is None else first.length):
                    weights = np.repeat(matrix[which, :, None], stop - start, axis=1)
                    normal = predictors.rows(weights, np.array([row]))[0]
                    # Parameters that follow the coefficients, such as variances, are not constrained.
                    normal = np.pad(normal, (0, len(step) - len(normal)))
                    bound = 0.0 if point is None else normal @ point - slack[which, row]
                    first = BlockingConstraint(lengths[which, row], normal, bound)
            return first

        candidates = filter(None, self.likelihood.executor.map(of_chunk))
        return min(candidates, key=lambda blocking: blocking.length, default=None)
