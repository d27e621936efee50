"""The covariance of a linear model with group terms, and Satterthwaite's (1946) degrees of freedom."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.estimator import Solution
from oddsmith.optimize.subspace import Subspace
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom, FReference
from oddsmith.uncertainty.matrices import whitening

# More degrees of freedom than this differ from infinity only by rounding error.
_LARGEST_DF = 1e12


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


@dataclass(frozen=True, eq=False)
class InvariantSatterthwaite(DegreesOfFreedom):
    """df = 2 v² / Var(v) again, with a joint test that does not depend on how its hypotheses are written.

    `covariance` (p, p) is that of the coefficients. It has the `slopes` (k, p, p) in k uncorrelated combinations
    of the variance parameters, each with a variance of 1.
    """

    covariance: Array
    slopes: Array

    def each(self, contrasts: Array) -> Array:
        return self.from_slopes(*self.variances_with_slopes(contrasts))

    def of_coefficients(self, layout: Layout) -> Array:
        slopes = np.reshape(
            [layout.variances(slope) for slope in self.slopes], (len(self.slopes), layout.size)
        )
        return self.from_slopes(layout.variances(self.covariance), slopes)

    def variances_with_slopes(self, contrasts: Array) -> tuple[Array, Array]:
        """Each combination's v (q,), and its slopes (k, q)."""
        contrasts = contrasts[:, : len(self.covariance)]
        variances = ((contrasts @ self.covariance) * contrasts).sum(axis=1)
        slopes = [((contrasts @ slope) * contrasts).sum(axis=1) for slope in self.slopes]
        return variances, np.reshape(slopes, (len(self.slopes), len(contrasts)))

    @staticmethod
    def from_slopes(variances: Array, slopes: Array) -> Array:
        """They are at least 1, and infinite where v is known."""
        with np.errstate(all="ignore"):
            df = np.where(variances > 0, 2 / ((slopes / variances) ** 2).sum(axis=0), np.inf)
        return np.where(df > _LARGEST_DF, np.inf, np.maximum(df, 1.0))

    def joint(self, contrasts: Array) -> FReference:
        """The F whose mean is that of Wald's statistic, as Kenward and Roger (1997) approximate it.

        With the combinations made uncorrelated, its df is 2 q over the sum of all the squared slopes.
        """
        contrasts = contrasts[:, : len(self.covariance)]
        contrasts = contrasts / np.maximum(np.linalg.norm(contrasts, axis=1, keepdims=True), 1e-300)
        whitened = whitening(contrasts @ self.covariance @ contrasts.T) @ contrasts
        slopes = whitened @ self.slopes @ whitened.T
        return FReference(float(self.from_slopes(np.sqrt([len(whitened)]), slopes.reshape(-1, 1))[0]))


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
