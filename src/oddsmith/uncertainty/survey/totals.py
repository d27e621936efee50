"""Estimated totals under a survey's design. Linearisation reduces every estimate to some."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.loops import symmetrised
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.rows import as_numbers
from oddsmith.model.sample_design import SampleDesign, Stage

# An eigenvalue of the replicate weights' cross products below this share of the largest is rounding.
_NEGLIGIBLE_EIGENVALUE = 1e-12
# The replicate weights of this many rows are stacked at a time.
_STACKED_ROWS = 2048


class Contributions(NamedTuple):
    """What some `rows` of a chunk add to W totals before they are weighted: J' v, for `vectors` v (K, n).

    In this form, which is that of a score, the columns of a factor stay codes.
    """

    rows: slice
    predictors: LinearPredictors
    vectors: Array

    def add_squares(self, weights: Array, half: Array) -> None:
        """Add to `half` so that half + half' gains the weighted sum of the contributions' outer products."""
        self.predictors.add_half_gram(self.vectors[:, None] * (self.vectors * weights), half)


ContributionsOf: TypeAlias = Callable[[Chunk], Iterable[Contributions]]


class LinearisedTotals(NamedTuple):
    """The `covariance` (W, W) of some totals, and their parts `by_cell` (cells, W)."""

    covariance: Array
    by_cell: Array


def linearised_totals(
    design: SampleDesign, executor: Executor, contributions_of: ContributionsOf, width: int
) -> LinearisedTotals:
    """Σ over the stages and their strata of c Σ (z - z̄)(z - z̄)' (Särndal, Swensson and Wretman, 1992, ch. 4).

    z is a sampling unit's weighted total, z̄ their mean in the stratum, and c the stratum's multiplier. A unit
    with no row in the domain counts, with a total of zero.
    """
    last = design.stages[-1]
    row_multipliers = last.multipliers[last.stratum_of_cell] if last.unit_of_cell is None else None

    def of_chunk(chunk: Chunk) -> tuple[Array, Array, Array]:
        assert chunk.table is not None and chunk.weights is not None
        cells, codes = design.cells_of(chunk.table)
        totals = np.zeros((len(cells), width))
        half = np.zeros((width, width) if row_multipliers is not None else ())
        for part in contributions_of(chunk):
            weights = chunk.weights[part.rows]
            part.predictors.add_by_group(part.vectors * weights, codes[part.rows], totals)
            if row_multipliers is not None:
                part.add_squares(weights**2 * row_multipliers[cells[codes[part.rows]]], half)
        return cells, totals, half

    by_cell = np.zeros((len(design.cells), width))
    half_of_squares = np.zeros((width, width))
    for cells, totals, half in executor.map(of_chunk):
        by_cell[cells] += totals
        half_of_squares += half
    covariance = symmetrised(half_of_squares) + sum(_of_stage(stage, by_cell) for stage in design.stages)
    return LinearisedTotals(covariance, by_cell)


def sums_by(groups: Array, rows: Array) -> Array:
    """The sums of `rows` within groups that are numbered from 0."""
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums


def _of_stage(stage: Stage, by_cell: Array) -> Array:
    """A stage's part of the covariance. Where its units are rows, their sum of squares is yet to be added."""
    totals = sums_by(stage.stratum_of_cell, by_cell)
    means = totals / stage.sampled[:, None]
    grand_means = sums_by(stage.parent, totals) / np.bincount(stage.parent, stage.sampled)[:, None]
    centres = np.where(stage.sampled[:, None] == 1, grand_means[stage.parent], means)
    if stage.unit_of_cell is None:
        # Σ (z - centre)² = Σ z² - n z̄² + n (z̄ - centre)²
        multipliers = stage.multipliers * stage.sampled
        return _sum_of_squares(means - centres, multipliers) - _sum_of_squares(means, multipliers)
    by_unit = sums_by(stage.unit_of_cell, by_cell)
    stratum_of_unit = np.empty(len(by_unit), np.intp)
    stratum_of_unit[stage.unit_of_cell] = stage.stratum_of_cell
    return _sum_of_squares(by_unit - centres[stratum_of_unit], stage.multipliers[stratum_of_unit])


def _sum_of_squares(rows: Array, multipliers: Array) -> Array:
    scaled = rows * np.sqrt(multipliers)[:, None]
    return scaled.T @ scaled


def replicate_weights(chunk: Chunk, name: str) -> Array:
    assert chunk.table is not None
    return as_numbers(chunk.table.columns[name], name, "replicate weights")


def replicate_totals(
    names: Sequence[str], executor: Executor, contributions_of: ContributionsOf, width: int
) -> Array:
    """The totals (replicates, W) with each named column's weights."""

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros((len(names), width))
        columns = [replicate_weights(chunk, name) for name in names]
        for part in contributions_of(chunk):
            for weights, of_replicate in zip(columns, totals, strict=True):
                part.predictors.add_transposed(part.vectors * weights[part.rows], of_replicate)
        return [totals]

    return executor.sum(of_chunk)[0]


def replicate_df(names: Sequence[str], executor: Executor) -> int:
    """The rank of the replicate weights less one, which is clusters less strata where they are not adjusted."""

    def of_chunk(chunk: Chunk) -> list[Array]:
        columns = [replicate_weights(chunk, name) for name in names]
        products = np.zeros((len(names), len(names)))
        for start in range(0, len(chunk), _STACKED_ROWS):
            weights = np.array([column[start : start + _STACKED_ROWS] for column in columns])
            products += weights @ weights.T
        return [products]

    eigenvalues = np.linalg.eigvalsh(executor.sum(of_chunk)[0])
    return max(int((eigenvalues > _NEGLIGIBLE_EIGENVALUE * eigenvalues[-1]).sum()) - 1, 1)
