"""Covariances from the information matrix, as it stands or times a dispersion."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.estimator import Solution
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Basis, Covariance, VarianceEstimator, require_single_level
from oddsmith.uncertainty.degrees_of_freedom import Constant
from oddsmith.uncertainty.dispersion import scatter
from oddsmith.uncertainty.matrices import matrix_power
from oddsmith.uncertainty.satterthwaite import generalised_least_squares


@dataclass(frozen=True)
class InverseInformation(VarianceEstimator):
    """The inverse of minus the log-likelihood's Hessian, as observed or in `expected` value."""

    expected: bool = False

    def check(self, problem: Problem) -> None:
        if self.expected:
            require_single_level(problem, mention.option("vcov", "expected"))

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        distribution = problem.model.distribution
        if solution.groups is not None and distribution.linear_model is not None:
            return generalised_least_squares(solution)
        estimate = solution.estimate
        # A row with a probability of exactly 0 has an infinite expected information.
        expected = self.expected and estimate.active is None
        if expected and not distribution.traits.canonical:
            information = solution.objective.expected_information(estimate)
            estimate = replace(estimate, information=information)
        matrix = estimate.inverse_information()
        if not distribution.traits.joint and np.isfinite(matrix).all():
            matrix = _with_correlations(solution.likelihood, estimate.parameters, matrix)
        df = problem.residual_df if distribution.linear_model is not None else np.inf
        description = f"{'expected' if expected else 'observed'} information"
        return Covariance(matrix, description, df=Constant(df), coefficient_df=df)


@dataclass(frozen=True)
class QuasiLikelihood(VarianceEstimator):
    """The inverse information times Pearson's χ², or the deviance, over its df (Wedderburn, 1974)."""

    by_deviance: bool = False

    @property
    def label(self) -> str:
        return "quasi-likelihood errors" + " from the deviance" * self.by_deviance

    def check(self, problem: Problem) -> None:
        option = (
            mention.option("vcov", "quasi-deviance") if self.by_deviance else mention.option("vcov", "quasi")
        )
        require_single_level(problem, option)
        if not problem.model.distribution.traits.fixed_variance:
            raise OddsmithError(
                f"{option} is for Poisson counts and for grouped counts of levels, cbind(...), where the "
                f"data can show overdispersion. Use {mention.option('vcov', 'robust')} or "
                f"{mention.option('cluster')} here."
            )
        if problem.residual_df <= 0:
            raise OddsmithError(f"{option} needs more rows than coefficients to estimate the dispersion.")

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        df = problem.residual_df
        if self.by_deviance:
            name, statistic = "deviance", solution.likelihood.deviance(solution.estimate.parameters)
        else:
            name, statistic = "Pearson χ²", scatter(solution.likelihood, solution.estimate, df).pearson
        dispersion = statistic / df
        return Covariance(
            solution.estimate.inverse_information() * dispersion,
            f"quasi-likelihood, dispersion {dispersion:.4g} ({name} / df)",
            basis=Basis.QUASI_LIKELIHOOD,
            df=Constant(df),
            coefficient_df=df,
            dispersion=dispersion,
        )


def _with_correlations(likelihood: Likelihood, parameters: Array, inverse: Array) -> Array:
    """Separate models of the same rows keep their own covariances, and take their correlations from the scores.

    With V = L L' for each model and M the sum of the scores' squares, the blocks of L'M L are scaled on both
    sides so that those on the diagonal become the identity. So the result is a valid covariance, whatever
    the coding.
    """
    from oddsmith.uncertainty.sandwich.many_units import score_squares
    from oddsmith.uncertainty.sandwich.units import EstimatingFunction, Units

    function = EstimatingFunction(
        likelihood.model, parameters, has_sampling_weights=False, with_information=False
    )
    meat, _ = score_squares(Units(function, likelihood.executor))
    (section,) = likelihood.model.layout.sections
    factors = []
    for indices in map(section.indices, range(section.part.copies)):
        block = np.ix_(indices, indices)
        root = matrix_power(inverse[block], 0.5)
        factors.append(root @ matrix_power(root @ meat[block] @ root, -0.5) @ root)
    scaling = scipy.linalg.block_diag(*factors)
    same_model = np.kron(
        np.eye(section.part.copies, dtype=bool), np.ones((section.width, section.width), bool)
    )
    return np.where(same_model, inverse, scaling @ meat @ scaling)
