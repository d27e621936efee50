"""Whether each coefficient that separation leaves without a finite estimate runs to +∞, to -∞, or either way."""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.absorbed.effects import null_effects
from oddsmith.estimators.absorbed.objective import ProfileLikelihood
from oddsmith.estimators.absorbed.search import Search
from oddsmith.estimators.absorbed.within import WithinColumns
from oddsmith.estimators.objective import Estimate
from oddsmith.optimize.subspace import Subspace

# A sign that no single row settles takes a fit of its own, so only this many are looked for.
_MOST_FITS = 20
# Two linear functions that are in proportion at this many random points are so everywhere, almost surely.
_RANDOM_MOVES = 4
# A share of a move below this is the error of the iterative solver.
_SOLVER_ERROR = 1e-7


def with_limits(objective: ProfileLikelihood, estimate: Estimate) -> Estimate:
    """The estimate with ±∞ in place of NaN for each coefficient that every separating direction moves one way."""
    if estimate.limits is None or not estimate.converged or not np.isnan(estimate.limits).any():
        return estimate
    limits = estimate.limits.copy()
    undetermined = np.flatnonzero(np.isnan(limits))
    limits[undetermined] = _limits_from_rows(objective, undetermined)
    for index in np.flatnonzero(np.isnan(limits))[:_MOST_FITS]:
        limits[index] = _limit_from_fit(objective, index)
    return replace(estimate, limits=limits)


def random_null_parameters(search: Search, random: np.random.Generator) -> Array:
    """(P,) A random mix of the moves of the coefficients that separation leaves undetermined."""
    mixes = (directions @ random.uniform(1, 2, len(pivots)) for directions, pivots in search.dependence)
    return sum(mixes, np.zeros(len(search.point.parameters)))


def undoing_effects(search: Search, null_parameters: Array) -> Array:
    """(L,) A random move of the effects with which `null_parameters` changes no informative row."""
    within = search.within
    return (
        null_effects(search.rows.dummies, null_parameters @ within.columns) - null_parameters @ within.slopes
    )


def _limits_from_rows(objective: ProfileLikelihood, indices: Array) -> Array:
    """Those that one separated row settles, as for a level of a term that has only zeros. The others are NaN.

    Among the moves that leave the informative rows alone, such a row's predictor is a multiple of the coefficient.
    The row can only run off one way, and so can the coefficient.
    """
    rows = objective.rows
    best = objective.best
    random = np.random.default_rng(0)
    moves = np.array([random_null_parameters(best, random) for _ in range(_RANDOM_MOVES)])
    within, _ = WithinColumns.of(objective.problem, rows)
    row_moves = moves @ within.columns + [rows.dummies.product(undoing_effects(best, move)) for move in moves]
    row_gains = (row_moves * rows.recession)[:, ~np.isin(rows.positions, best.rows.positions)]
    coefficient_moves = objective.likelihood.model.layout.reported_directions(moves.T)[indices]
    limits = np.full(len(indices), np.nan)
    for position, move in enumerate(coefficient_moves):
        multiples = move @ row_gains / (move @ move)
        misses = np.abs(row_gains - np.outer(move, multiples)).max(axis=0)
        is_multiple = misses < _SOLVER_ERROR * np.abs(row_gains).max(axis=0)
        if is_multiple.any():
            limits[position] = np.copysign(np.inf, multiples[is_multiple.argmax()])
    return limits


def _limit_from_fit(objective: ProfileLikelihood, index: int) -> float:
    """Separating directions form a convex cone. So a sign is open only if the same rows separate without it."""
    layout = objective.likelihood.model.layout
    best = objective.best
    coefficient = layout.working_combinations(np.eye(1, layout.size, index))
    held = Subspace.whole(layout.size).constrained(coefficient, np.zeros(1))
    if len(objective.search(held, None).rows) <= len(best.rows):
        return np.nan
    moves = np.array(best.directions)[:, : layout.size] @ coefficient[0] / np.abs(coefficient).max()
    # The first direction that moves the coefficient outweighs the later ones.
    return float(np.copysign(np.inf, moves[(np.abs(moves) > _SOLVER_ERROR).argmax()]))
