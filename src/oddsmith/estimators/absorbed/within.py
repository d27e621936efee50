"""The within transformation: the model's columns as residuals from the absorbed factors' dummies.

By the theorem of Frisch, Waugh and Lovell, least squares on those residuals gives the coefficients and the
information that the whole model would. In a generalised linear model that holds for each step of Newton's
method, under that step's weights (Gaure, 2013; Stammann, 2018).
"""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.conditioning import residual_combinations, skipping_cholesky
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.absorbed import loops
from oddsmith.estimators.absorbed.dummies import EXACT, WeightedDummies
from oddsmith.estimators.absorbed.rows import SortedRows, chunks_of, over_blocks
from oddsmith.model.problem import Problem
from oddsmith.optimize.subspace import Subspace
from oddsmith.runtime import in_threads

# Residuals are dense, even those of indicators. This many numbers take 8 GB.
_MOST_NUMBERS = 1_000_000_000
# Below so many rows, handing columns to threads costs more than it saves.
_THREADED_ROWS = 50_000
# With more columns than this, BLAS multiplies them faster than a plain loop.
_MOST_LOOPED_COLUMNS = 16
# A first look at the columns is this exact. It settles the matter if it leaves each this share of its squares.
_FIRST_LOOK = 1e-4
_CLEARLY_INDEPENDENT = 1e-2
# A column depends on the earlier ones if they leave less than the first share of its squares within the levels,
# which is a Gram matrix's rounding error, or less than the second of all its squares, which is the solver's.
_LEAST_WITHIN_SHARE = 1e-11
_LEAST_TOTAL_SHARE = 1e-19


class Dependence(NamedTuple):
    """The moves (P, r) of the coefficients that the effects can undo, with the identity in rows `pivots`."""

    null_directions: Array
    pivots: Array


@dataclass(frozen=True, eq=False)
class WithinColumns:
    """X = `columns`' + D `slopes`', of the shapes (P, n) and (P, L). Demeaning changes both in place.

    The first `count` are the main part's. Theta or sigma has a row too, which `search` fills.
    `squares` are the mean squares of X itself.
    """

    columns: Array
    slopes: Array
    count: int
    squares: Array

    @classmethod
    def of(cls, problem: Problem, rows: SortedRows) -> tuple["WithinColumns", Array | float]:
        """The working columns, not yet demeaned, and the rows' offsets."""
        layout = problem.model.layout
        main = layout.sections[0]
        _require_room(main.width, len(rows))
        chunks = chunks_of(problem)
        firsts = list(accumulate(map(len, chunks), initial=0))
        unsorted = np.zeros((layout.size, firsts[-1]))
        offsets = np.zeros(firsts[-1]) if main.part.side.offsets else None

        def fill(index: int) -> None:
            chunk = chunks[index]
            for start, stop in problem.model.spans(len(chunk)):
                span = slice(firsts[index] + start, firsts[index] + stop)
                predictors = layout.predictors(chunk.values, start, stop, None)
                matrix, _ = predictors.matrices[0]
                unsorted[matrix.columns, span] = matrix.values[: len(matrix.columns)]
                for values, indices in zip(matrix.values[len(matrix.columns) :], matrix.index, strict=True):
                    unsorted[indices, np.arange(span.start, span.stop)] += values
                if offsets is not None:
                    offsets[span] = predictors.offsets[0]

        list(in_threads(fill, list(range(len(chunks)))))
        # Each sorted column goes where only columns that are done with lay, so that there is no second copy.
        columns = unsorted.ravel()[: layout.size * len(rows)].reshape(layout.size, len(rows))
        in_order = np.empty(len(rows))

        def gather(column: Array, block: slice) -> None:
            column.take(rows.positions[block], out=in_order[block], mode="clip")

        for index in range(layout.size):
            list(over_blocks(partial(gather, unsorted[index]), len(rows)))
            columns[index] = in_order
        squares = np.array([column @ column for column in columns]) / len(rows)
        within = cls(columns, np.zeros((layout.size, rows.dummies.width)), main.width, squares)
        return within, 0.0 if offsets is None else offsets[rows.positions]

    def copy(self, kept: Array | None = None) -> "WithinColumns":
        """Of all the rows, or those of a mask."""
        columns = self.columns.copy() if kept is None else self.columns.compress(kept, axis=1)
        return WithinColumns(columns, self.slopes.copy(), self.count, self.squares)

    def demean(self, dummies: WeightedDummies, tolerance: float) -> None:
        """Each starts from its last residual, so a small change of the weights costs little."""

        def demean_one(index: int) -> None:
            self.slopes[index] += dummies.demean(self.columns[index], tolerance)

        # Threads take a column each, unless they can share the rows of one.
        by_column = self.columns.shape[1] > _THREADED_ROWS and len(dummies.dummies.pieces) == 1
        list((in_threads if by_column else map)(demean_one, list(range(self.count))))

    def products(self, weights: Array, response: Array | None = None) -> tuple[Array, Array]:
        """X̃'W X̃ and X̃'W response."""

        size = len(self.columns)

        def of_block(rows: slice) -> Array:
            sums = np.zeros((size + 1, size + 1))
            last = weights if response is None else response
            if size <= _MOST_LOOPED_COLUMNS:
                loops.weighted_products(self.columns, weights, last, rows.start, rows.stop, sums)
                return sums
            block = np.vstack([self.columns[:, rows], last[rows]])
            return block * weights[rows] @ block.T

        sums = reduce(np.add, over_blocks(of_block, len(weights)))
        return sums[:size, :size], np.zeros(size) if response is None else sums[size, :size]

    def dependence(self, dummies: WeightedDummies, space: Subspace) -> Dependence:
        """Demean the columns, and find those that are combinations of earlier ones and the effects, in `space`."""
        size = len(self.columns)
        if not len(space.free):
            return Dependence(np.zeros((size, 0)), space.free)
        total_squares = space.reduced(np.diag(self.squares * dummies.weights.sum())).diagonal()
        for tolerance, share in ((_FIRST_LOOK, _CLEARLY_INDEPENDENT), (EXACT, _LEAST_WITHIN_SHARE)):
            self.demean(dummies, tolerance)
            gram = np.eye(size)
            gram[: self.count, : self.count] = self.products(dummies.weights)[0][: self.count, : self.count]
            gram = space.reduced(gram)
            floors = np.maximum(share * gram.diagonal(), _LEAST_TOTAL_SHARE * total_squares)
            factor, independent = skipping_cholesky(gram, floors)
            if independent.all():
                break
        basis = residual_combinations(factor, independent).T
        basis[np.abs(basis) < _LEAST_TOTAL_SHARE**0.5] = 0
        return Dependence(space.expanded(basis), space.free[~independent])


def _require_room(columns: int, rows: int) -> None:
    if columns * rows > _MOST_NUMBERS:
        raise OddsmithError(
            f"Beside absorb(), {columns:,} columns of {rows:,} rows are more than {_MOST_NUMBERS:,} numbers. "
            "Absorb the factors among the terms too, unless their coefficients are wanted."
        )
