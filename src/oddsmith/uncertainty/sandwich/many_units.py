"""The sandwich over many units, or of a wide model, at a cost in proportion to the rows. See `leverage`.

The covariance is exact. The degrees of freedom are those of `bell_mccaffrey` to first order in the leverages:
with ω_g the share of a coefficient's variance that unit g bears, 1 / df = Σ ω_g² / (1 - ω_g). That is exact
for equal clusters, and close wherever there are many units.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.units import IndependentUnits, UnitBlock
from oddsmith.uncertainty.degrees_of_freedom import AMPLE_DF, ByCoefficient, LeverageBound
from oddsmith.uncertainty.matrices import positive_eigenpairs
from oddsmith.uncertainty.sandwich.leverage import ScoreScatter, adjustment
from oddsmith.uncertainty.sandwich.loops import (
    GREATEST_SHARE,
    Design,
    add_adjusted_scores,
    add_variance_shares,
)

# A unit that bears this share of some variance may have a leverage near 1, where the series is of no use.
_INFLUENTIAL_SHARE = 0.1
# Its leverage is then decomposed, unless it touches more columns than this.
_MOST_DECOMPOSED_COLUMNS = 400


def plain_scatter(units: IndependentUnits, inverse: Array) -> ScoreScatter:
    """V (Σ u u') V, where V is the `inverse` information and u a unit's score."""
    meat, count = score_squares(units)
    return ScoreScatter(inverse @ meat @ inverse, count)


def score_squares(units: IndependentUnits) -> tuple[Array, float]:
    """Σ u u', and the number of units."""
    meat, count = units.sum(partial(_plain_meat, units.parameter_count))
    return meat, count


def adjusted_scatter(
    units: IndependentUnits, inverse: Array, power: float, layout: Layout, most_df: float
) -> ScoreScatter:
    """The same with each score times (1 - M)^power. The degrees of freedom are those for a power of -½."""
    variances = layout.variances(inverse)
    directions = np.ascontiguousarray(
        layout.reported(inverse).T / np.sqrt(np.where(variances > 0, variances, 1))
    )
    meat, unseen, inverse_df, count = units.sum(partial(_adjusted_meat, inverse, directions, power))
    most_df = min(count - 1, most_df)
    with np.errstate(all="ignore"):
        df = np.fmax(np.fmin(1 / inverse_df, most_df), 1)
    unseen_part = inverse @ unseen @ inverse if np.any(unseen) else None
    if unseen_part is not None:
        df[layout.variances(unseen_part) > variances / 2] = most_df
    bound = _leverage_bound(units, inverse, layout.size) if df.min() < AMPLE_DF else None
    by_coefficient = ByCoefficient(layout, variances, df, most_df, bound)
    return ScoreScatter(inverse @ meat @ inverse, count, unseen_part, by_coefficient)


def _leverage_bound(units: IndependentUnits, inverse: Array, size: int) -> LeverageBound:
    """That of the first `size` parameters: ω² / (1 - ω) ≤ ω h / (1 - h), where h is the leverage's trace."""

    def of_blocks(blocks: Iterator[UnitBlock]) -> list[Array]:
        half = np.zeros(inverse.shape)
        for block in blocks:
            assert block.information is not None
            of_rows = np.einsum("kmn,kmn->n", block.information, block.predictors.covariances(inverse))
            leverages = np.add.reduceat(of_rows, block.starts[:-1])
            weights = block.repeats * leverages / (1 - np.minimum(leverages, GREATEST_SHARE))
            block.predictors.add_half_gram(block.information * weights[block.unit_of_row], half)
        return [half + half.T]

    (information,) = units.sum(of_blocks)
    return LeverageBound(inverse[:size, :size].copy(), inverse[:size] @ information @ inverse[:, :size])


def _plain_meat(size: int, blocks: Iterator[UnitBlock]) -> tuple[Array, float]:
    meat = np.zeros((size, size))
    half = np.zeros((size, size))
    count = 0.0
    for block in blocks:
        count += block.repeats.sum()
        if len(block) == len(block.predictors):
            block.predictors.add_half_gram(block.gradients[:, None] * (block.gradients * block.repeats), half)
        else:
            # With a power of 0, the matrix in the place of the inverse information gives only its size.
            _add_meat(Design.of(block.predictors), block, block.repeats, meat, 0.0, meat)
    return meat + half + half.T, count


def _adjusted_meat(
    inverse: Array, directions: Array, power: float, blocks: Iterator[UnitBlock]
) -> tuple[Array, Array, Array, float]:
    """Σ ũ ũ'; the information at full leverage; each coefficient's 1 / df; and the number of units."""
    meat = np.zeros(inverse.shape)
    half = np.zeros(inverse.shape)
    unseen = np.zeros(inverse.shape)
    inverse_df = np.zeros(directions.shape[1])
    count = 0.0
    for block in blocks:
        design = Design.of(block.predictors)
        repeats = block.repeats.copy()
        count += repeats.sum()
        greatest_shares = np.empty(len(block))
        add_variance_shares(
            design, block.information, block.starts, repeats, directions, inverse_df, greatest_shares
        )
        for unit in np.flatnonzero(greatest_shares > _INFLUENTIAL_SHARE).tolist():
            if _add_decomposed(design, block, unit, inverse, power, meat, unseen):
                repeats[unit] = 0
        if block.gradients.size == len(block):
            block.predictors.add_half_gram(_squared_residuals(block, repeats, inverse, power), half)
        else:
            _add_meat(design, block, repeats, inverse, power, meat)
    return meat + half + half.T, unseen, inverse_df, count


def _squared_residuals(block: UnitBlock, repeats: Array, inverse: Array, power: float) -> Array:
    """For single rows with one predictor, the series has the sum (1 - h)^power, with the hat value h."""
    hat_values = np.where(repeats > 0, block.information * block.predictors.covariances(inverse), 0.0)
    return repeats * block.gradients**2 * (1 - hat_values) ** (2 * power)


def _add_meat(
    design: Design, block: UnitBlock, repeats: Array, inverse: Array, power: float, meat: Array
) -> None:
    information = np.zeros((0, 0, 0)) if block.information is None else block.information
    scores = np.empty((len(block), len(design.dense_columns)))
    add_adjusted_scores(
        design, block.gradients, information, block.starts, repeats, inverse, power, scores, meat
    )
    meat[np.ix_(design.dense_columns, design.dense_columns)] += scores.T @ scores


def _add_decomposed(
    design: Design, block: UnitBlock, unit: int, inverse: Array, power: float, meat: Array, unseen: Array
) -> bool:
    """Add one unit by way of its whole leverage matrix, on the columns that it touches, if they are few."""
    assert block.information is not None
    rows = slice(block.starts[unit], block.starts[unit + 1])
    columns = np.union1d(design.dense_columns, design.sparse_columns[rows][design.sparse[rows] != 0])
    if len(columns) > _MOST_DECOMPOSED_COLUMNS:
        return False
    local = _local_design(design, rows, columns)
    score = np.tensordot(block.gradients[:, rows], local, 2)
    weighted = np.einsum("kmn,mnp->knp", block.information[:, :, rows], local)
    information = np.tensordot(local, weighted, ([0, 1], [0, 1]))
    square = np.ix_(columns, columns)
    eigenvalues, eigenvectors = positive_eigenpairs(inverse[square])
    root = eigenvectors * np.sqrt(eigenvalues)
    back = eigenvectors / np.sqrt(eigenvalues)
    (factor,), (projection,) = adjustment((root.T @ information @ root)[None], power)
    adjusted = back @ factor @ root.T @ score
    meat[square] += block.repeats[unit] * np.outer(adjusted, adjusted)
    unseen[square] += back @ projection @ back.T
    return True


def _local_design(design: Design, rows: slice, columns: Array) -> Array:
    """J (K, rows, columns), for sorted `columns` that hold all of these rows' entries."""
    widths = np.diff(design.bounds)
    local = np.zeros((len(widths), rows.stop - rows.start, len(columns)))
    owners = np.repeat(np.arange(len(widths)), widths)
    local[owners, :, np.searchsorted(columns, design.dense_columns)] = design.dense[rows].T
    row, slot = np.nonzero(design.sparse[rows])
    positions = np.searchsorted(columns, design.sparse_columns[rows][row, slot])
    np.add.at(local, (design.sparse_owners[slot], row, positions), design.sparse[rows][row, slot])
    return local
