"""Rows that infinite effects or coefficients fit perfectly. They say nothing about the other parameters.

A direction separates if it moves each row's predictor only in the way in which that row's likelihood rises for
ever, and moves some (Albert and Anderson, 1984; Correia, Guimarães and Zylkin, 2019). The model is then fitted
in the limit, which is to say on the other rows.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.absorbed.dummies import EXACT
from oddsmith.estimators.absorbed.rows import SortedRows
from oddsmith.estimators.absorbed.within import WithinColumns
from oddsmith.optimize.subspace import Subspace

# On the way to infinity, a Newton step moves the predictors of some rows by more than this, whatever the link.
SUSPICIOUS_MOVE = 0.02
# Each round takes a pass over the rows. Longer chains of levels are left to the search.
_MOST_ROUNDS = 50
_MOST_ATTEMPTS = 10


class Move(NamedTuple):
    """A change of the `parameters` (P,) and the `effects` (L,), and so of the rows' `predictors` (n,)."""

    parameters: Array
    effects: Array
    predictors: Array


def without_infinite_levels(rows: SortedRows) -> tuple[SortedRows, Array]:
    """The rows of the levels that have more than one outcome, and the direction (L,) that separates the others.

    Leaving out one level's rows can leave another's all alike. Such a level moves more slowly than the first.
    """
    direction = np.zeros(rows.dummies.width)
    for _ in range(_MOST_ROUNDS):
        dummies = rows.dummies
        net_recession = dummies.totals(rows.recession.astype(float))
        signs = np.where(np.abs(net_recession) == dummies.counts, np.sign(net_recession), 0.0)
        if not signs.any():
            break
        # A row can be in several such levels, but then they agree. Together they do not outweigh an earlier one.
        direction = direction * (len(dummies.sizes) + 1) + signs
        rows = rows.only(dummies.product(np.abs(signs)) == 0)
    return rows, direction


def separating_move(rows: SortedRows, within: WithinColumns, space: Subspace, step: Move) -> Move | None:
    """A direction near a Newton `step` that provably separates, or None. Its predictors are 0 in the other rows.

    The rows that the step moves far are the suspects. What it does to the others is taken out by least squares.
    If the rest still moves every suspect the right way, it separates; if not, fewer are suspected.
    """
    suspects = rows.recession * step.predictors > SUSPICIOUS_MOVE
    for _ in range(_MOST_ATTEMPTS):
        if not suspects.any():
            break
        move = _leaving_still(~suspects, rows, within.copy(), space, step)
        confirmed = suspects & (rows.recession * move.predictors > SUSPICIOUS_MOVE / 2)
        if np.array_equal(confirmed, suspects):
            return move._replace(predictors=np.where(suspects, move.predictors, 0.0))
        suspects = confirmed
    return None


def _leaving_still(
    still: Array, rows: SortedRows, within: WithinColumns, space: Subspace, step: Move
) -> Move:
    """The step, less one that does the same to the rows of a mask."""
    dummies = rows.dummies.weighted(still.astype(float))
    pivots = within.dependence(dummies, space).pivots
    within.demean(dummies, EXACT)
    predictors = step.predictors.copy()
    effects = dummies.demean(predictors, EXACT)
    held = np.append(pivots, np.arange(within.count, len(step.parameters)))
    gram, cross = within.products(dummies.weights, predictors)
    coefficients = space.holding(held, np.zeros(len(held))).inverse(gram) @ cross
    parameters = step.parameters - coefficients
    parameters[within.count :] = 0
    effects -= coefficients @ within.slopes
    return Move(parameters, step.effects - effects, predictors - coefficients @ within.columns)
