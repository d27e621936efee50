"""The dummy variables D (n, L) of the absorbed factors, held as codes, and least squares on them.

The factor with the most levels comes first, and the rows are sorted by it. Its block of D'W D is diagonal, and is
eliminated exactly. What remains is solved by conjugate gradients with a diagonal preconditioner (Hestenes and
Stiefel, 1952), each step of which is one pass over the codes. So memory is in proportion to rows plus levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.conditioning import skipping_cholesky
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.absorbed import loops
from oddsmith.runtime import in_threads, stop_if_abandoned

# The tolerance that solves to rounding error.
EXACT = 1e-13
# In exact arithmetic, conjugate gradients end within as many steps as there are levels. Rounding delays them.
_MOST_STEPS_PER_LEVEL = 10
_SPARE_STEPS = 1000
# The Schur complement is formed as a matrix only within these bounds on its multiplications and on its memory.
_MOST_DENSE_PRODUCTS = 2e9
_MOST_DENSE_NUMBERS = 2e7
# Threads share a pass in pieces, each with this many rows, and this many for each level of the other factors.
_ROWS_PER_PIECE = 200_000
_PIECE_ROWS_PER_LEVEL = 10
_MOST_PIECES = 8
# An approximation may not raise a leverage above this, since near 1 its error would be multiplied.
MOST_APPROXIMATE_LEVERAGE = 0.9
# A pivot below this share of its level's weight belongs to a redundant effect.
_REDUNDANT_PIVOT = 1e-10

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Dummies:
    """Factors with these `sizes`, whose levels are numbered together. See `loops`. A level may have no rows."""

    starts: Array
    others: Array
    sizes: tuple[int, ...]

    @classmethod
    def sorting(cls, codes: Sequence[Array], sizes: Sequence[int]) -> tuple["Dummies", Array]:
        """From each factor's own codes. Also the order in which that puts the rows."""
        order, starts = loops.counting_sort(codes[0].astype(np.uint32, copy=False), sizes[0])
        others = np.empty((len(order), len(codes) - 1), np.uint32)
        for factor, first_level in zip(range(1, len(codes)), accumulate(sizes[1:], initial=0), strict=False):
            others[:, factor - 1] = (codes[factor].astype(np.uint32) + np.uint32(first_level)).take(order)
        return cls(starts.astype(np.uint64), others, tuple(sizes)), order

    def __len__(self) -> int:
        return len(self.others)

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @property
    def spans(self) -> list[slice]:
        """Each factor's levels among all of them."""
        return [slice(start, stop) for start, stop in pairwise(accumulate(self.sizes, initial=0))]

    @cached_property
    def run_lengths(self) -> Array:
        """How many rows each level of the first factor has."""
        return np.diff(self.starts).astype(np.intp)

    @cached_property
    def longest_run(self) -> int:
        return int(self.run_lengths.max())

    @cached_property
    def levels(self) -> Array:
        """Each row's level of each factor among all the levels, (F, n)."""
        levels = np.empty((len(self.sizes), len(self)), np.uint32)
        levels[0] = np.repeat(np.arange(self.sizes[0], dtype=np.uint32), self.run_lengths)
        np.add(self.others.T, np.uint32(self.sizes[0]), out=levels[1:])
        return levels

    @cached_property
    def pieces(self) -> list[slice]:
        """Runs of the first factor's levels with about equal numbers of rows. Their count is a power of two."""
        least = max(_ROWS_PER_PIECE, _PIECE_ROWS_PER_LEVEL * (self.width - self.sizes[0]))
        count = min(1 << (max(len(self) // least, 1).bit_length() - 1), _MOST_PIECES)
        edges = np.searchsorted(self.starts, np.arange(1, count, dtype=np.uint64) * (len(self) // count))
        return [slice(first, last) for first, last in pairwise([0, *edges.tolist(), self.sizes[0]])]

    def over_pieces(self, function: Callable[[Array, slice], Result]) -> list[Result]:
        """The function of each piece's `starts` and levels, on all cores."""
        return list(
            in_threads(
                lambda levels: function(self.starts[levels.start : levels.stop + 1], levels), self.pieces
            )
        )

    def only(self, kept: Array) -> "Dummies":
        """The rows of a mask."""
        starts = np.append(0, np.cumsum(kept))[self.starts].astype(np.uint64)
        return Dummies(starts, self.others.compress(kept, axis=0), self.sizes)

    def product(self, effects: Array) -> Array:
        """D effects, (n,)."""
        out = np.empty(len(self))
        rest = effects[self.sizes[0] :]
        self.over_pieces(
            lambda starts, levels: loops.row_effects(starts, self.others, effects[levels], rest, out)
        )
        return out

    def totals(self, values: Array) -> Array:
        """D' values, (L,)."""
        totals = np.zeros(self.width)

        def of_piece(starts: Array, levels: slice) -> Array:
            rest = np.zeros(self.width - self.sizes[0])
            loops.level_totals(starts, self.others, values, totals[levels], rest)
            return rest

        totals[self.sizes[0] :] = sum(self.over_pieces(of_piece))
        return totals

    @cached_property
    def counts(self) -> Array:
        """How many rows each level has."""
        return self.totals(np.ones(len(self)))

    @cached_property
    def _occurring(self) -> list[int]:
        return [int(np.count_nonzero(self.counts[span])) for span in self.spans]

    @cached_property
    def _components(self) -> Array:
        """For two factors, the connected sets of their levels. Each has a constant that either could hold."""
        components = np.diag(self._occurring)
        pairs = [list(pair) for pair in combinations(range(len(self.sizes)), 2)]
        levels = self.levels

        def of_pair(pair: list[int]) -> int:
            count = sum(self._occurring[factor] for factor in pair)
            return count - loops.spanning_edges(levels[pair[0]], levels[pair[1]], self.width, count - 1)

        counts = (in_threads if len(self.pieces) > 1 else map)(of_pair, pairs)
        for (one, other), count in zip(pairs, counts, strict=True):
            components[one, other] = components[other, one] = count
        return components

    @cached_property
    def finest(self) -> list[int]:
        """The factors but those that only merge another's levels, as year does those of firm:year."""
        finest: list[int] = []
        for factor in sorted(range(len(self.sizes)), key=lambda factor: -self._occurring[factor]):
            if all(self._components[factor, finer] < self._occurring[factor] for finer in finest):
                finest.append(factor)
        return finest

    @cached_property
    def rank(self) -> int:
        """How many effects are not redundant (Abowd, Creecy and Kramarz, 2002).

        With three or more large factors, only what is redundant between two is found, which errs on the safe side.
        """
        if len(self.finest) > 2 and (complement := self.unweighted().dense_complement):
            return int(self._occurring[0] + complement.rank)
        first, *later = self.finest
        redundant = (self._components[factor, self.finest[: k + 1]].max() for k, factor in enumerate(later))
        return int(sum(self._occurring[factor] for factor in (first, *later)) - sum(redundant))

    def unweighted(self) -> "WeightedDummies":
        return self.weighted(np.ones(len(self)))

    def weighted(self, weights: Array) -> "WeightedDummies":
        totals = self.totals(weights)
        return WeightedDummies(self, weights, np.divide(1, totals, out=totals, where=totals > 0))


class DenseComplement(NamedTuple):
    """A generalised `inverse` of the Schur complement, and D₂'s `means` in the first factor's levels."""

    inverse: Array
    means: Array
    rank: int


@dataclass(frozen=True, eq=False)
class WeightedDummies:
    """D with the rows' `weights` W. `reciprocals` (L,) are those of the levels' weights, or 0 for none."""

    dummies: Dummies
    weights: Array
    reciprocals: Array

    def _arrays(self, starts: Array, levels: slice) -> tuple[Array, Array, Array, Array]:
        """What every loop takes, for a piece of the rows."""
        return starts, self.dummies.others, self.weights, self.reciprocals[levels]

    def _within_totals(self, column: Array) -> tuple[Array, float, float]:
        """See `loops.within_totals`."""

        def of_piece(starts: Array, levels: slice) -> tuple[Array, float, float]:
            totals = np.zeros(self.dummies.width - self.dummies.sizes[0])
            within, between = loops.within_totals(*self._arrays(starts, levels), column, totals)
            return totals, within, between

        totals, within, between = zip(*self.dummies.over_pieces(of_piece), strict=True)
        return np.sum(totals, axis=0), sum(within), sum(between)

    def _complement_times(self, effects: Array) -> Array:
        """S effects."""

        def of_piece(starts: Array, levels: slice) -> Array:
            product = np.zeros(len(effects))
            scratch = np.empty(self.dummies.longest_run)
            loops.schur_product(*self._arrays(starts, levels), effects, scratch, product)
            return product

        return np.sum(self.dummies.over_pieces(of_piece), axis=0)

    def demean(self, column: Array, tolerance: float, of_fitted: bool = False) -> Array:
        """Replace the column by its residual from the dummies, and return its coefficients (L,) on them.

        The `tolerance` is a share of the residual's length or, if asked, of the fitted values'.
        """
        first_size = self.dummies.sizes[0]
        effects = np.zeros(self.dummies.width)
        if len(self.dummies.sizes) > 1:
            right_side, within, between = self._within_totals(column)
            fitted_squares = between + right_side**2 @ self.reciprocals[first_size:]
            effects[first_size:] = self._solve_complement(
                right_side,
                enough=max(EXACT**2 * (within + between), of_fitted * tolerance**2 * fitted_squares),
                residual_squares=0.0 if of_fitted else within,
                tolerance=tolerance,
            )

        def subtract(starts: Array, levels: slice) -> None:
            loops.subtract_effects(
                *self._arrays(starts, levels), effects[first_size:], column, effects[levels]
            )

        self.dummies.over_pieces(subtract)
        return effects

    def _solve_complement(
        self, right_side: Array, enough: float, residual_squares: float = 0.0, tolerance: float = 0.0
    ) -> Array:
        """S⁻ `right_side`, by conjugate gradients.

        They stop when the preconditioned residual's square is below `enough`, or below `tolerance`² times what is
        left of `residual_squares`, from which each step takes its gain.
        """
        reciprocals = self.reciprocals[self.dummies.sizes[0] :]
        solution = np.zeros(len(right_side))
        residual = right_side.copy()
        direction = residual * reciprocals
        square = residual @ direction
        for _ in range(_MOST_STEPS_PER_LEVEL * len(solution) + _SPARE_STEPS):
            if not square > max(enough, tolerance**2 * residual_squares):
                return solution
            stop_if_abandoned()
            product = self._complement_times(direction)
            curvature = direction @ product
            # Only rounding error is left, which points along redundant effects.
            if not curvature > EXACT * square:
                return solution
            solution += square / curvature * direction
            residual -= square / curvature * product
            residual_squares -= square**2 / curvature
            last_square, square = square, residual**2 @ reciprocals
            direction = residual * reciprocals + square / last_square * direction
        raise OddsmithError(
            "The absorbed factors are linked by so few rows that their effects cannot be told apart. Absorb "
            "fewer factors, or merge some levels."
        )

    def variance(self, combination: Array, beside: float) -> float:
        """c' (D'W D)⁻ c, for a combination c (L,) that the rows determine, to be added to a variance `beside`."""
        first_size = self.dummies.sizes[0]
        diagonal = combination**2 * self.reciprocals
        if not np.isfinite(diagonal.sum()):
            return np.nan
        by_row = np.repeat((combination * self.reciprocals)[:first_size], self.dummies.run_lengths)
        right_side = (combination - self.dummies.totals(by_row * self.weights))[first_size:]
        solution = self._solve_complement(right_side, enough=EXACT * (diagonal.sum() + beside))
        return float(diagonal[:first_size].sum() + right_side @ solution)

    @cached_property
    def dense_complement(self) -> DenseComplement | None:
        """None where it would cost too much."""
        dummies = self.dummies
        first_size = dummies.sizes[0]
        size = dummies.width - first_size
        if first_size * size**2 > _MOST_DENSE_PRODUCTS or first_size * size > _MOST_DENSE_NUMBERS:
            return None
        crossed = np.zeros((dummies.width, size))
        for rows in dummies.levels:
            for columns in dummies.others.T:
                np.add.at(crossed.ravel(), rows.astype(np.intp) * size + columns, self.weights)
        means = crossed[:first_size] * self.reciprocals[:first_size, None]
        inverse = np.zeros((size, size))
        if not size:
            return DenseComplement(inverse, means, 0)
        complement = crossed[first_size:] - crossed[:first_size].T @ means
        factor, independent = skipping_cholesky(
            complement, _REDUNDANT_PIVOT * crossed[first_size:].diagonal()
        )
        block = np.ix_(independent, independent)
        if rank := int(independent.sum()):
            inverse[block] = scipy.linalg.cho_solve((factor[block], True), np.eye(rank))
        return DenseComplement(inverse, means, rank)

    @cached_property
    def _mean_products(self) -> tuple[Array, Array]:
        """For each level of the first factor, with m its means: S⁻ m, and m' S⁻ m."""
        assert self.dense_complement is not None
        inverse, means, _ = self.dense_complement
        products = means @ inverse
        return products, np.einsum("ij,ij->i", products, means)

    def row_variances(self, levels: Array) -> Array | None:
        """d' (D'W D)⁻ d for rows d with these `levels` (F, n), or None where it would cost too much."""
        if self.dense_complement is None:
            return None
        products, squares = self._mean_products
        first = levels[0]
        others = levels[1:].astype(np.intp) - self.dummies.sizes[0]
        variances = self.reciprocals[first] + squares[first]
        for other in others:
            variances += self.dense_complement.inverse[other, others].sum(axis=0) - 2 * products[first, other]
        return variances

    def leverages(self, weights: Array) -> Array:
        """The hat values that the dummies alone give to observations of these `weights` in each row.

        Where the factors are too large for the exact ones, the complements 1 - h of each factor alone are
        multiplied. The results are then scaled to sum to the rank, as the exact ones do.
        """
        levels = self.dummies.levels
        variances = self.row_variances(levels)
        if variances is not None:
            return weights * variances
        rough = 1 - np.prod([1 - weights * self.reciprocals[levels[k]] for k in self.dummies.finest], axis=0)
        scaled = rough * self.dummies.rank / (rough @ (self.weights / weights))
        return np.maximum(rough, np.minimum(scaled, MOST_APPROXIMATE_LEVERAGE))
