"""Finding the columns that are aliased, and residualising those that only look so.

A Gram matrix X'X squares the condition number, so it cannot tell a timestamp from the intercept. A column that
is nearly collinear there is replaced by its residual from the earlier columns, computed from the rows
themselves, and the Gram matrix is taken again, as in Gram-Schmidt with reorthogonalisation. What is then only
rounding error is aliased.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import blas, lapack

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.coding import Coding, MatrixBuilder
from oddsmith.design.factorisation import factorised, tridiagonal_block
from oddsmith.design.loops import symmetrised
from oddsmith.design.matrix import Matrix
from oddsmith.design.variables import Values
from oddsmith.runtime import stop_if_abandoned

# A column is nearly collinear if its 1 - R² on the earlier columns, uncentred, is below this. Any other loses at
# most five of a double's sixteen digits in the information matrix.
_COLLINEAR = 1e-5
# A column is faint within groups if less than this share of its mean square lies there.
_FAINT = 1e-3
# A residual this small, relative to the columns that made it, is rounding error.
_ROUNDING = 1e-13
# A new row obeys a relation if it does so to this share of the relation's terms. The weights are estimated,
# so it is looser than rounding error.
_RELATION_TOLERANCE = 1e-9
# Doubles in a block of rows, so that it stays in a core's cache.
BLOCK_DOUBLES = 110_000
# However wide the design, a shorter block would spend its time in Python.
_LEAST_GRAM_ROWS = 500


@dataclass(frozen=True, eq=False)
class Columns:
    """The working columns of a coding of p columns."""

    coding: Coding
    # The coding's columns that have a coefficient.
    kept: Array
    # The r positions in `kept` that are replaced by residuals, and those as combinations (r, p) of the coding's
    # scaled columns.
    residualised: Array
    residual_weights: Array
    # The coding's a columns that add nothing, each shown by a combination (a, p) that is 0 in every fitted row.
    aliased: Array
    relations: Array

    @classmethod
    def plain(cls, coding: Coding, kept: Array) -> "Columns":
        """With none residualised or aliased."""
        no_columns = np.zeros(0, np.intp)
        no_weights = np.zeros((0, len(coding.names)))
        return cls(coding, kept, no_columns, no_weights, no_columns, no_weights)

    def only(self, wanted: Array) -> "Columns":
        """The columns that the mask over the coding's columns selects, in the coding's order."""
        kept = np.sort(self.kept[wanted[self.kept]])
        replaced = self.kept[self.residualised]
        return Columns(
            self.coding,
            kept,
            residualised=np.searchsorted(kept, replaced[wanted[replaced]]),
            residual_weights=self.residual_weights[wanted[replaced]],
            aliased=self.aliased[wanted[self.aliased]],
            relations=self.relations[wanted[self.aliased]],
        )

    @cached_property
    def _builder(self) -> MatrixBuilder:
        """Of the kept columns that are not residualised."""
        if not len(self.residualised) and self.kept.tolist() == list(range(len(self.coding.names))):
            return self.coding.full_builder
        renumbering = np.full(len(self.coding.names), -1)
        renumbering[self.kept] = np.arange(len(self.kept))
        renumbering[self.kept[self.residualised]] = -1
        return self.coding.builder(renumbering, len(self.kept))

    @property
    def slot_count(self) -> int:
        """How many numbers a `Matrix` holds for each row."""
        return len(self._builder.slots) + len(self.residualised)

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        matrix = self._builder.matrix(values, start, stop)
        if not len(self.residualised):
            return matrix
        residuals = self._combinations(self.residual_weights, values, start, stop)
        return matrix.with_dense(residuals, self.residualised)

    def _combinations(self, weights: Array, values: Values, start: int, stop: int) -> Array:
        """Combinations of the coding's scaled columns, (len(weights), rows)."""
        full = self.coding.full_builder.matrix(values, start, stop)
        combinations = np.zeros((len(weights), stop - start))
        for coefficients, combination in zip(weights, combinations, strict=True):
            full.add_product(coefficients, combination)
        return combinations

    def obeys_relations(self, values: Values) -> Array:
        """Whether each row lies in the row space of the fitted design, where its prediction is estimable."""
        residual, tolerance = self.relation_values(values)
        return np.abs(residual) <= tolerance

    def relation_values(self, values: Values) -> tuple[Array, Array]:
        """In each row, a combination of the relations, and how much of that may be error."""
        # One random combination of the relations is broken, almost surely, when any of them is.
        relation = np.random.default_rng(0).uniform(1, 2, len(self.aliased)) @ self.relations
        magnitudes = Values(np.abs(values.numbers), values.codes)
        (residual,) = self._combinations(relation[None], values, 0, len(values))
        (size,) = self._combinations(np.abs(relation)[None], magnitudes, 0, len(values))
        return residual, _RELATION_TOLERANCE * (size + 1)

    def gram(self, executor: Executor) -> Array:
        """X'X of the working columns."""
        block_rows = max(BLOCK_DOUBLES // (self.slot_count + 1), _LEAST_GRAM_ROWS)

        def of_chunk(chunk: Chunk) -> list[Array]:
            half = np.zeros((len(self.kept), len(self.kept)))
            for start in range(0, len(chunk), block_rows):
                stop_if_abandoned()
                matrix = self.matrix(chunk.values, start, min(start + block_rows, len(chunk)))
                matrix.add_square(np.ones(len(matrix)), 0, half)
            return [half]

        (half,) = executor.sum(of_chunk)
        return symmetrised(half)


def condition(coding: Coding, order: Array, executor: Executor, farthest: float | None) -> Columns:
    """Well-conditioned columns with the span of the coding's. Of aliased ones, the later in `order` go.

    With `farthest`, a column counts as nearly collinear if it is that many times as long as its residual.
    """
    threshold = _COLLINEAR if farthest is None else farthest**-2
    columns = Columns.plain(coding, order)
    if not (coding.side.terms and len(order)):
        return columns
    # Columns that are independent in a sample of the rows are so in all of them.
    pilot = executor.pilot(len(order))
    if pilot is not executor:
        _, independent = _independent_columns(columns.gram(pilot), threshold)
        if independent.all():
            return columns
    gram = columns.gram(executor)
    original_lengths = np.zeros(len(order))
    original_lengths[order] = np.sqrt(gram.diagonal())
    gram_of = partial(Columns.gram, executor=executor)
    return _orthogonalised(columns, gram, gram_of, original_lengths, executor.rows, threshold)


def condition_within(columns: Columns, gram_of: Callable[[Columns], Array], rows: int) -> Columns:
    """The same for a model that compares only rows of one group, given the Gram matrix within the groups.

    The relations that this adds are constant within each group, and not 0.
    """
    if not len(columns.kept):
        return columns
    gram = gram_of(columns)
    # A number that hardly varies within groups counts as a residual from their means. It is then scaled anew,
    # or aliased if it varies only by rounding error.
    is_faint = (gram.diagonal() < _FAINT * rows) & ~columns.coding.is_indicator[columns.kept]
    is_faint[columns.residualised] = False
    if is_faint.any():
        columns = replace(
            columns,
            residualised=np.concatenate([columns.residualised, np.flatnonzero(is_faint)]),
            residual_weights=np.concatenate(
                [columns.residual_weights, in_coded_columns(columns, _identity_rows(is_faint))]
            ),
        )
    # The coding's columns have a mean square near 1.
    original_lengths = np.full(len(columns.coding.names), np.sqrt(rows))
    return _orthogonalised(columns, gram, gram_of, original_lengths, rows, _COLLINEAR)


def _orthogonalised(
    columns: Columns,
    gram: Array,
    gram_of: Callable[[Columns], Array],
    original_lengths: Array,
    rows: int,
    threshold: float,
) -> Columns:
    """Drop and residualise columns, starting from their `gram`, until the rest are independent."""
    while len(gram):
        lengths = np.sqrt(gram.diagonal())
        is_zero = lengths == 0
        if len(columns.residualised):
            rounding_errors = _ROUNDING * (np.abs(columns.residual_weights) @ original_lengths)
            is_zero[columns.residualised] = lengths[columns.residualised] <= rounding_errors
        if is_zero.any():
            columns = _with_aliased(columns, is_zero)
            gram = gram[np.ix_(~is_zero, ~is_zero)]
            continue
        factor, independent = _independent_columns(gram, threshold)
        if independent.all():
            return _with_scaled_residuals(columns, lengths, rows)
        columns = _with_residuals(columns, factor, independent)
        gram = gram_of(columns)
    return columns


def _independent_columns(gram: Array, threshold: float) -> tuple[Array, Array]:
    """As `skipping_cholesky`, but the factor may be empty if all the columns are independent."""
    floors = gram.diagonal() * threshold
    # Beside a large factor the inverse is cheap. Its diagonal is 1 / the residual sum of squares of each column
    # on all the others, which is no more than that on the earlier ones.
    quick = factorised(gram) if tridiagonal_block(gram) else None
    if quick is not None and (quick.inverse().diagonal() * floors < 1).all():
        return gram[:0], np.ones(len(gram), bool)
    return skipping_cholesky(gram, floors)


def in_coded_columns(columns: Columns, weights: Array) -> Array:
    """Combinations of working columns, one to a row, as combinations of the coding's columns."""
    coded = np.zeros((len(weights), len(columns.coding.names)))
    coded[:, columns.kept] = weights
    coded[:, columns.kept[columns.residualised]] = 0
    return coded + weights[:, columns.residualised] @ columns.residual_weights


def _identity_rows(chosen: Array) -> Array:
    """The rows of the identity matrix that a mask selects."""
    indices = np.flatnonzero(chosen)
    rows = np.zeros((len(indices), len(chosen)))
    rows[np.arange(len(indices)), indices] = 1
    return rows


def _with_residuals(columns: Columns, factor: Array, independent: Array) -> Columns:
    """Each nearly collinear column replaced by its least-squares residual from the independent ones before it."""
    collinear = np.flatnonzero(~independent)
    residuals = residual_combinations(factor, independent)
    unchanged = independent[columns.residualised]
    return replace(
        columns,
        residualised=np.concatenate([columns.residualised[unchanged], collinear]),
        residual_weights=np.concatenate(
            [columns.residual_weights[unchanged], in_coded_columns(columns, residuals)]
        ),
    )


def _with_aliased(columns: Columns, is_zero: Array) -> Columns:
    """Without the working columns that are zero, each of which is a relation among the coding's."""
    stays = ~is_zero[columns.residualised]
    new_positions = np.cumsum(~is_zero) - 1
    return Columns(
        columns.coding,
        kept=columns.kept[~is_zero],
        residualised=new_positions[columns.residualised[stays]],
        residual_weights=columns.residual_weights[stays],
        aliased=np.concatenate([columns.aliased, columns.kept[is_zero]]),
        relations=np.concatenate([columns.relations, in_coded_columns(columns, _identity_rows(is_zero))]),
    )


def _with_scaled_residuals(columns: Columns, lengths: Array, rows: int) -> Columns:
    """Like the other columns, the residuals get a mean square of 1."""
    if not len(columns.residualised):
        return columns
    scales = np.sqrt(rows) / lengths[columns.residualised]
    return replace(columns, residual_weights=columns.residual_weights * scales[:, None])


def residual_combinations(factor: Array, independent: Array) -> Array:
    """For each column that `skipping_cholesky` passed over, the weights (p,) that give its least-squares residual.

    They are 1 for that column, and -L₂₁ L₁₁⁻¹ for the independent ones. If the residuals are zero, they are a
    basis of the null space.
    """
    weights = _identity_rows(~independent)
    if len(weights) and independent.any():
        triangle = factor[np.ix_(independent, independent)]
        loadings = factor[np.ix_(~independent, independent)]
        weights[:, independent] = -blas.dtrsm(1.0, triangle, loadings, side=1, lower=1)
    return weights


def skipping_cholesky(gram: Array, floors: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor that passes over each column whose pivot is at most its floor.

    Also the mask of the other columns. Unlike a pivoted factorisation it keeps their order. It works by halves,
    so that LAPACK takes whole the blocks that have nothing to pass over.
    """
    factor, failed = lapack.dpotrf(gram, lower=1)
    if not failed and (factor.diagonal() ** 2 > floors).all():
        return factor, np.ones(len(gram), bool)
    if len(gram) == 1:
        return np.zeros((1, 1)), np.zeros(1, bool)
    first = slice(len(gram) // 2)
    second = slice(len(gram) // 2, None)
    factor = np.zeros(gram.shape)
    factor[first, first], kept_first = skipping_cholesky(gram[first, first], floors[first])
    below = gram[second, first][:, kept_first]
    if kept_first.any():
        triangle = factor[first, first][np.ix_(kept_first, kept_first)]
        below = blas.dtrsm(1.0, triangle, below, side=1, lower=1, trans_a=1)
    factor[second, first][:, kept_first] = below
    complement = gram[second, second] - below @ below.T
    factor[second, second], kept_second = skipping_cholesky(complement, floors[second])
    return factor, np.concatenate([kept_first, kept_second])
