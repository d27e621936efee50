"""Finding the columns that are aliased, and mending those that only look so.

A Gram matrix squares the condition number, so it cannot tell a timestamp from the intercept. A column
that is weak there is replaced by its residual from the earlier columns, computed from the rows
themselves, and the Gram matrix is taken again. What is then only rounding error is aliased.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.coding import Coding, Plan
from oddsmith.design.factorisation import diagonal_run, factorised
from oddsmith.design.loops import symmetrised
from oddsmith.design.matrix import Matrix
from oddsmith.design.variables import Values
from oddsmith.runtime import stop_if_abandoned

# The share of a column's sum of squares, not explained by earlier columns, below which it is weak.
_WEAK = 1e-5
# A residual this small, relative to the columns that made it, is rounding error.
_ROUNDING = 1e-13
# Doubles in a block of rows, so that it stays in a core's cache.
BLOCK_DOUBLES = 110_000


@dataclass(frozen=True, eq=False)
class Columns:
    """The working columns of a coding: those at `kept`, where `mix[k]` replaces working column `mended[k]`.

    A row of `mix` combines the coding's scaled columns. So does a row of `relations`, which gives 0 in
    every fitted row and so shows that the matching column of `aliased` adds nothing.
    """

    coding: Coding
    kept: Array
    residualised: Array
    mix: Array
    aliased: Array
    relations: Array

    @classmethod
    def plain(cls, coding: Coding, kept: Array) -> "Columns":
        none, no_rows = np.zeros(0, np.intp), np.zeros((0, len(coding.names)))
        return cls(coding, kept, none, no_rows, none, no_rows)

    def only(self, wanted: Array) -> "Columns":
        """The columns that the mask over the coding's columns selects, in the coding's order."""
        kept = np.sort(self.kept[wanted[self.kept]])
        residualised, aliased = wanted[self.kept[self.residualised]], wanted[self.aliased]
        indices = np.searchsorted(kept, self.kept[self.residualised[residualised]])
        return Columns(
            self.coding, kept, indices, self.mix[residualised], self.aliased[aliased], self.relations[aliased]
        )

    @cached_property
    def plan(self) -> Plan:
        position = np.full(len(self.coding.names), -1)
        position[self.kept] = np.arange(len(self.kept))
        position[self.kept[self.residualised]] = -1
        if position.tolist() == list(range(len(position))):
            return self.coding.whole
        return self.coding.plan(position, len(self.kept))

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        matrix = self.plan.matrix(values, start, stop)
        if not len(self.residualised):
            return matrix
        return matrix.with_dense(self.combined(self.mix, values, start, stop), self.residualised)

    def combined(self, mixes: Array, values: Values, start: int, stop: int) -> Array:
        """Combinations of the coding's scaled columns, (len(mixes), rows)."""
        whole, out = self.coding.whole.matrix(values, start, stop), np.zeros((len(mixes), stop - start))
        for mix, row in zip(mixes, out, strict=True):
            whole.add_product(mix, row)
        return out

    def gram(self, executor: Executor) -> Array:
        size = max(BLOCK_DOUBLES // (len(self.plan.slots) + len(self.residualised) + 1), 500)

        def of_chunk(chunk: Chunk) -> list[Array]:
            half = np.zeros((len(self.kept), len(self.kept)))
            for start in range(0, len(chunk), size):
                stop_if_abandoned()
                matrix = self.matrix(chunk.values, start, min(start + size, len(chunk)))
                matrix.add_square(np.ones(len(matrix)), 0, half)
            return [half]

        (half,) = executor.sum(of_chunk)
        return symmetrised(half)


def condition(coding: Coding, order: Array, executor: Executor, farthest: float | None) -> Columns:
    """Well-conditioned columns with the span of the coding's. Of aliased ones, the later in `order` go.

    A column is weak if it is `farthest` times as long as its residual.
    """

    def factored(gram: Array) -> tuple[Array, Array]:
        floors = gram.diagonal() * (_WEAK if farthest is None else farthest**-2)
        if _all_clear(gram, floors):
            return gram[:0], np.ones(len(gram), bool)
        return skipping_cholesky(gram, floors)

    columns = Columns.plain(coding, order)
    if not len(order):
        return columns
    pilot = executor.pilot(len(order))
    if pilot is not executor and factored(columns.gram(pilot))[1].all():
        return columns
    gram = columns.gram(executor)
    norms = np.zeros(len(order))
    norms[order] = np.sqrt(gram.diagonal())
    while True:
        lengths = np.sqrt(gram.diagonal())
        noise = np.zeros(len(lengths))
        noise[columns.residualised] = _ROUNDING * (np.abs(columns.mix) @ norms)
        if (lengths <= noise).any():
            columns = _without(columns, lengths <= noise)
            gram = gram[np.ix_(lengths > noise, lengths > noise)]
            continue
        factor, strong = factored(gram)
        if strong.all():
            return _rescaled(columns, np.sqrt(executor.rows) / lengths[columns.residualised])
        columns = _mended(columns, factor, strong)
        gram = columns.gram(executor)


def _all_clear(gram: Array, floors: Array) -> bool:
    """A quick proof, beside a large factor, that no column is weak: none is, even given all the others."""
    factor = diagonal_run(gram) and factorised(gram)
    return factor is not None and bool((factor.inverse().diagonal() * floors < 1).all())


def _mixes(columns: Columns, working: Array) -> Array:
    """Combinations of working columns, one to a row, as combinations of the coding's columns."""
    mixes = np.zeros((len(working), len(columns.coding.names)))
    mixes[:, columns.kept] = working
    mixes[:, columns.kept[columns.residualised]] = 0
    return mixes + working[:, columns.residualised] @ columns.mix


def _units(indices: Array, size: int) -> Array:
    rows = np.zeros((len(indices), size))
    rows[np.arange(len(indices)), indices] = 1
    return rows


def _mended(columns: Columns, factor: Array, strong: Array) -> Columns:
    """Replace each weak column by its residual from the strong ones before it."""
    weak = np.flatnonzero(~strong)
    residuals = _units(weak, len(strong))
    triangle, loadings = factor[np.ix_(strong, strong)], factor[np.ix_(weak, strong)]
    residuals[:, strong] = -blas.dtrsm(1.0, triangle, loadings, side=1, lower=1)
    others = strong[columns.residualised]
    mix = np.concatenate([columns.mix[others], _mixes(columns, residuals)])
    return replace(columns, residualised=np.concatenate([columns.residualised[others], weak]), mix=mix)


def _without(columns: Columns, gone: Array) -> Columns:
    stays = ~gone[columns.residualised]
    return Columns(
        columns.coding,
        columns.kept[~gone],
        (np.cumsum(~gone) - 1)[columns.residualised[stays]],
        columns.mix[stays],
        np.concatenate([columns.aliased, columns.kept[gone]]),
        np.concatenate([columns.relations, _mixes(columns, _units(np.flatnonzero(gone), len(gone)))]),
    )


def _rescaled(columns: Columns, scales: Array) -> Columns:
    return replace(columns, mix=columns.mix * scales[:, None]) if len(scales) else columns


def skipping_cholesky(gram: Array, floors: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor that passes over each column whose pivot is weak, and the mask of the others."""
    factor, failed = lapack.dpotrf(gram, lower=1)
    if not failed and (factor.diagonal() ** 2 > floors).all():
        return factor, np.ones(len(gram), bool)
    if len(gram) == 1:
        return np.zeros((1, 1)), np.zeros(1, bool)
    middle, factor = len(gram) // 2, np.zeros(gram.shape)
    factor[:middle, :middle], early = skipping_cholesky(gram[:middle, :middle], floors[:middle])
    below = gram[middle:, :middle][:, early]
    if early.any():
        below = blas.dtrsm(
            1.0, factor[:middle, :middle][np.ix_(early, early)], below, side=1, lower=1, trans_a=1
        )
    factor[middle:, :middle][:, early] = below
    factor[middle:, middle:], late = skipping_cholesky(
        gram[middle:, middle:] - below @ below.T, floors[middle:]
    )
    return factor, np.concatenate([early, late])
