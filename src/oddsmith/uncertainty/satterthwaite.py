"""The covariance of a linear model with group terms, and Satterthwaite's (1946) degrees of freedom."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.estimator import Solution
from oddsmith.optimize.subspace import Subspace
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom, FReference


@dataclass(frozen=True, eq=False)
class Satterthwaite(DegreesOfFreedom):
    """df = 2 v² / Var(v), where v is an estimated variance, and Var(v) follows by the delta method.

    `covariance` is that of the p coefficients and then the m variance parameters, and `slopes` (m, p, p) are
    the derivatives of the coefficients' information in the latter.
    """

    covariance: Array
    slopes: Array

    def each(self, contrasts: Array) -> Array:
        """They are infinite for a combination of the variance parameters alone."""
        count = self.slopes.shape[1]
        weights = contrasts[:, :count] @ self.covariance[:count, :count]
        variances = (weights * contrasts[:, :count]).sum(axis=1)
        with np.errstate(all="ignore"):
            relative_slopes = ((weights @ self.slopes) * weights).sum(axis=2) / variances
            relative_variances = (relative_slopes * (self.covariance[count:, count:] @ relative_slopes)).sum(
                axis=0
            )
            return np.where(variances == 0, np.inf, 2 / relative_variances)

    def joint(self, contrasts: Array) -> FReference:
        """The F whose mean is that of the uncorrelated combinations' mean t² (Fai and Cornelius, 1996)."""
        covariance = contrasts @ self.covariance @ contrasts.T
        if not np.allclose(covariance, np.eye(len(contrasts))):
            contrasts = np.linalg.eigh(covariance)[1].T @ contrasts
        df = self.each(contrasts)
        if len(df) == 1 or df.min() <= 2:
            return FReference(float(df.min()))
        with np.errstate(divide="ignore"):
            return FReference(float(2 + 1 / np.mean(1 / (df - 2))))


def generalised_least_squares(solution: Solution) -> Covariance:
    """(X'V⁻¹X)⁻¹ for the coefficients, beside the inverse information for sigma and the variances."""
    from oddsmith.estimators.multilevel.curvature import linear_information
    from oddsmith.estimators.multilevel.marginal import Marginal

    objective = solution.objective
    estimate = solution.estimate
    assert isinstance(objective, Marginal)
    sums = objective.summed(linear_information, estimate.parameters)
    assert sums is not None
    information, slopes = sums
    count = len(information)
    matrix = estimate.inverse_information()
    matrix[:count] = matrix[:, :count] = 0
    matrix[:count, :count] = Subspace.whole(count).inverse(information) if estimate.converged else np.nan
    df = Satterthwaite(np.ascontiguousarray(matrix), np.ascontiguousarray(slopes))
    layout = objective.likelihood.model.layout
    return Covariance(
        matrix,
        "(X'V⁻¹X)⁻¹, with Satterthwaite's degrees of freedom",
        df=df,
        coefficient_df=df.each(layout.working_combinations(np.eye(layout.size))),
    )
