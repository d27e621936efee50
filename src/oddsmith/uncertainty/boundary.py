"""The covariance of a fit that meets a bound, as when a fitted risk is exactly 0 or 1, or two cuts touch."""

from dataclasses import replace

import numpy as np

from oddsmith.estimators.estimator import Solution
from oddsmith.uncertainty.covariance import Basis, Covariance

# A variance below this share of the largest is the rounding error of a variance of 0.
_ROUNDING = 1e-13


def allowing_for_bounds(covariance: Covariance, solution: Solution) -> Covariance:
    """A sandwich with A B A added, for the inverse information A and the bounds' own information B.

    The scatter of the scores cannot show B: in a group with no events, for one, they are all the same.
    """
    estimate = solution.estimate
    if estimate.active is not None and covariance.basis is Basis.SANDWICH:
        inverse = estimate.inverse_information()
        added = inverse @ estimate.boundary_information @ inverse
        covariance = replace(covariance, matrix=covariance.matrix + added)
    return _without_fixed_combinations(covariance, solution)


def _without_fixed_combinations(covariance: Covariance, solution: Solution) -> Covariance:
    """Withholds the error of each c for which c'V c is negligible beside its squared length along the normals.

    That happens only where the information is singular off the bound, which is then taken as given.
    """
    normals = solution.estimate.space.rows
    has_inequalities = solution.objective.likelihood.model.distribution.constraints is not None
    if not (has_inequalities and len(normals) and solution.groups is None and solution.estimate.converged):
        return covariance
    projection = np.linalg.pinv(normals) @ normals
    negligible = _ROUNDING * (covariance.matrix.diagonal().max() or 1.0) * projection
    excess = -covariance.matrix if covariance.unseen_excess is None else covariance.unseen_excess
    return replace(covariance, unseen_excess=excess + negligible)
