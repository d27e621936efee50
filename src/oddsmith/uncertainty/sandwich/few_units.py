"""The sandwich over a few thousand units at most, each with its whole leverage matrix. See `leverage`."""

from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.units import IndependentUnits, UnitBlock
from oddsmith.uncertainty.matrices import positive_eigenpairs
from oddsmith.uncertainty.sandwich.bell_mccaffrey import BellMcCaffrey
from oddsmith.uncertainty.sandwich.leverage import ScoreScatter, adjustment


def plain_scatter(units: IndependentUnits, inverse: Array) -> ScoreScatter:
    """Σ V u u' V over clusters, where V is the `inverse` information and u a cluster's score."""
    influences = units.totals(_scores) @ inverse
    return ScoreScatter(influences.T @ influences, len(influences))


def adjusted_scatter(
    units: IndependentUnits, inverse: Array, power: float, layout: Layout, most_df: float
) -> ScoreScatter:
    """The same with each score times (1 - M)^power. The degrees of freedom are those for a power of -½."""
    eigenvalues, eigenvectors = positive_eigenpairs(inverse)
    root = eigenvectors * np.sqrt(eigenvalues)
    rank = len(eigenvalues)
    totals = units.totals(partial(_whitened_terms, root))
    repeats = np.ones(len(totals)) if units.are_totalled_in_parts else totals[:, 0]
    scores = totals[:, 1 : 1 + rank]
    leverages = totals[:, 1 + rank :].reshape(len(totals), rank, rank)
    factors, unseen = adjustment(leverages, power)
    influences = np.sqrt(repeats)[:, None] * np.einsum("gij,gj->gi", factors, scores) @ root.T
    count = float(repeats.sum())
    df = BellMcCaffrey(
        root, leverages - unseen, leverages @ factors, repeats, layout, min(count - 1, most_df)
    )
    unseen_part = root @ unseen.sum(axis=0) @ root.T if unseen.any() else None
    return ScoreScatter(influences.T @ influences, count, unseen_part, df)


def _scores(block: UnitBlock) -> Array:
    scores = np.zeros((len(block), block.predictors.size))
    block.predictors.add_by_group(block.gradients, block.unit_of_row, scores)
    return scores


def _whitened_terms(root: Array, block: UnitBlock) -> Array:
    """For each unit: its repeats, its score L'u, and its leverage L' I_g L, flattened."""
    assert block.information is not None
    count, rows = block.gradients.shape
    rank = root.shape[1]
    design = np.zeros((count, rank, rows))
    for whitened, (matrix, start) in zip(design, block.predictors.matrices, strict=True):
        matrix.add_products(root[start:].T, whitened)
    weighted = np.einsum("kmn,mpn->nkp", block.information, design, order="C")
    design = np.ascontiguousarray(design.transpose(2, 0, 1))
    leverages = np.empty((len(block), rank, rank))
    sizes = np.diff(block.starts)
    # Units of one size make one stack of matrix products.
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        their_rows = block.starts[members, None] + np.arange(size)
        shape = len(members), size * count, rank
        leverages[members] = design[their_rows].reshape(shape).mT @ weighted[their_rows].reshape(shape)
    return np.column_stack([block.repeats, _scores(block) @ root, leverages.reshape(len(block), -1)])
