"""The linear map T from working coefficients to reported ones."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array

# A sum that is no more than this share of its terms' sizes is taken for their rounding error. Directions come
# from a Gram matrix, and so keep only about half of a double's digits.
_CANCELLATION = 1e-8


@dataclass(frozen=True, eq=False)
class Reparameterisation:
    """T = diag(`scales`) M, of p by p.

    M is the identity but for the r columns at `residualised`, which are the rows of `weights` (r, p): the
    coefficient of a residual is shared among the columns that the residual was made from. T itself is never
    formed, since p can be thousands while r is usually 0.
    """

    scales: Array
    residualised: Array
    weights: Array

    def reported(self, working: Array) -> Array:
        """T working, along the first axis. Anything past the first p is left out."""
        combined = np.array(working[: len(self.scales)])
        if len(self.residualised):
            combined[self.residualised] = 0
            combined += self.weights.T @ working[self.residualised]
        return (combined.T * self.scales).T

    def working(self, reported: Array) -> Array:
        """T⁻¹ reported, for one vector."""
        working = reported / self.scales
        if len(self.residualised):
            of_residuals = np.linalg.solve(self.weights[:, self.residualised].T, working[self.residualised])
            working -= self.weights.T @ of_residuals
            working[self.residualised] = of_residuals
        return working

    def variances(self, covariance: Array) -> Array:
        """The diagonal of T covariance T'."""
        if len(self.residualised):
            return self.reported(self.reported(covariance).T).diagonal()
        return covariance.diagonal()[: len(self.scales)] * self.scales**2

    def reported_directions(self, directions: Array) -> Array:
        """T directions, with an exact zero wherever a reported coefficient moves only by rounding error."""
        sizes = np.abs(directions[: len(self.scales)])
        sizes += np.abs(self.weights.T) @ sizes[self.residualised]
        moves = self.reported(directions)
        is_real = np.abs(moves.T) > _CANCELLATION * sizes.T * np.abs(self.scales)
        return np.where(is_real, moves.T, 0.0).T

    def reported_combinations(self, combinations: Array) -> Array:
        """The inverse of `working_combinations`."""
        product = combinations.copy()
        if len(self.residualised):
            product[:, self.residualised] = 0
            rest = combinations[:, self.residualised] - product @ self.weights.T
            product[:, self.residualised] = np.linalg.solve(self.weights[:, self.residualised], rest.T).T
        return product / self.scales

    def working_combinations(self, combinations: Array) -> Array:
        """L T: the rows of L combine reported coefficients, and those of L T combine working ones."""
        product = combinations * self.scales
        product[:, self.residualised] = product @ self.weights.T
        return product
