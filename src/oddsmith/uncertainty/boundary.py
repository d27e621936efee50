"""Combinations of the parameters that active constraints fix, as when a fitted risk is exactly 0 or 1.

The covariance takes those constraints as given, so it gives such a combination a variance of 0. That is no
measure of how well it is known, and it gets no standard error, test or interval.
"""

from dataclasses import replace

import numpy as np

from oddsmith.estimators.estimator import Solution
from oddsmith.uncertainty.covariance import Covariance

# A variance below this share of the largest is the rounding error of a variance of 0.
_ROUNDING = 1e-13


def without_fixed_combinations(covariance: Covariance, solution: Solution) -> Covariance:
    """Marks each c for which c'V c is negligible beside its squared length along the constraints' normals."""
    normals = solution.estimate.space.rows
    has_inequalities = solution.objective.likelihood.model.distribution.constraints is not None
    if not (has_inequalities and len(normals) and solution.groups is None and solution.estimate.converged):
        return covariance
    projection = np.linalg.pinv(normals) @ normals
    negligible = _ROUNDING * (covariance.matrix.diagonal().max() or 1.0) * projection
    excess = -covariance.matrix if covariance.unseen_excess is None else covariance.unseen_excess
    return replace(covariance, unseen_excess=excess + negligible)
