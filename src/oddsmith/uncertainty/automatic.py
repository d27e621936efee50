"""The default errors of a model-based fit: the information, with the corrections that the model and data need."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.parts import Role
from oddsmith.estimators.estimator import Solution
from oddsmith.families import Counts
from oddsmith.families.base import Dispersed
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Covariance, VarianceEstimator
from oddsmith.uncertainty.dispersion import overdispersion_note, scatter, scatter_of_positive_counts
from oddsmith.uncertainty.information import InverseInformation

# A robust variance below this share of the model-based one is the rounding error of a variance of 0.
_ROUNDING = 1e-10


def has_variance_parameters(problem: Problem) -> bool:
    """Whether there are group terms or a theta. Least squares has exact errors already."""
    distribution = problem.model.distribution
    has_dispersion = any(part.role is Role.DISPERSION for part in distribution.parts)
    has_theta = has_dispersion and isinstance(distribution, Dispersed) and distribution.linear_model is None
    return bool(problem.formula.right.groups) or has_theta


@dataclass(frozen=True)
class Automatic(VarianceEstimator):
    """`information` is the textbook's choice for the estimator, which serves where nothing needs correcting."""

    information: InverseInformation

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        if has_variance_parameters(problem) and solution.absorbed is not None:
            # Theta is overestimated by a share that more levels do not lessen (Allison and Waterman, 2002).
            return _robust(problem, solution, 1.0, "since absorbed effects bias theta")
        if has_variance_parameters(problem) and not self.information.expected:
            from oddsmith.uncertainty.components.adjusted import AdjustedInformation

            return AdjustedInformation().covariance(problem, solution)
        if not solution.estimate.converged:
            return self.information.covariance(problem, solution)
        if problem.model.distribution.traits.working_variance:
            return _robust(problem, solution, 1.0, "since a 0/1 outcome has no Poisson variance")
        dispersion = _overdispersion(problem, solution)
        if dispersion is None:
            return self.information.covariance(problem, solution)
        covariance = _robust(problem, solution, dispersion, "since the counts are overdispersed")
        consequence = "so the errors and tests allow for it"
        return replace(
            covariance,
            matrix=covariance.matrix + dispersion * _variance_of_ties(covariance.matrix, solution),
            notes=(overdispersion_note(solution.likelihood, dispersion, consequence, "To model it, use"),),
        )


def _overdispersion(problem: Problem, solution: Solution) -> float | None:
    """That of counts whose variance the model takes as known, if they show any. Other outcomes cannot."""
    distribution = problem.model.distribution
    has_separate_models = distribution.outcome.grouped and not distribution.traits.joint
    if distribution.traits.fixed_variance or has_separate_models:
        return scatter(solution.likelihood, solution.estimate, problem.residual_df).overdispersion
    has_dispersion = any(part.role is Role.DISPERSION for part in distribution.parts)
    if isinstance(distribution, Counts) and not has_dispersion:
        return scatter_of_positive_counts(solution.likelihood, solution.estimate).overdispersion
    return None


def _variance_of_ties(sandwich: Array, solution: Solution) -> Array | float:
    """The part of the model-based covariance V in the directions where the sandwich is 0.

    A level whose few counts happen to be equal has no residuals, but its mean is not known exactly. The part is
    V w w' V, summed over the solutions of sandwich w = 0 that are orthonormal under V.
    """
    # With several predictors in a row, a few rows leave such directions in any case, and with no bias.
    predictors = sum(part.predictors for part in solution.likelihood.model.distribution.parts)
    if predictors > 1 or not np.isfinite(sandwich).all():
        return 0.0
    free = solution.estimate.space.free
    block = np.ix_(free, free)
    inverse = solution.estimate.inverse_information()
    _, is_singular = scipy.linalg.lapack.dpotrf(sandwich[block] - _ROUNDING * inverse[block])
    if not is_singular:
        return 0.0
    _, directions = scipy.linalg.eigh(sandwich[block], inverse[block], subset_by_value=(-np.inf, _ROUNDING))
    root = inverse[:, free] @ directions
    return root @ root.T


def _robust(problem: Problem, solution: Solution, dispersion: float, reason: str) -> Covariance:
    """The bias-reduced sandwich, which needs only the mean to be right.

    An effect that rests on a single row has no residual, and takes the `dispersion` of the others.
    """
    from oddsmith.uncertainty.sandwich.estimator import Sandwich

    description = (
        f"robust (HC2) with Bell and McCaffrey's df, {reason}; {mention.option('vcov', 'observed')} gives "
        "the model-based ones"
    )
    return replace(
        Sandwich(assumed_dispersion=dispersion).covariance(problem, solution), description=description
    )
