"""Satterthwaite's degrees of freedom, for the tests of a linear model with group terms."""

from dataclasses import dataclass, field

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.inference.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Satterthwaite(Covariance):
    """A linear model's covariance. `slopes` are the derivatives of X'V⁻¹X in the parameters that follow X's."""

    slopes: Array = field(kw_only=True)

    def each_df(self, rows: Array) -> Array:
        """2 v² / var(v), where v is a row's estimated variance. It is infinite for a row of sigma alone."""
        count = self.slopes.shape[1]
        leaning = rows[:, :count] @ self.matrix[:count, :count]
        variances = (leaning * rows[:, :count]).sum(axis=1)
        with np.errstate(all="ignore"):
            changes = ((leaning @ self.slopes) * leaning).sum(axis=2) / variances
            return np.where(
                variances == 0, np.inf, 2 / (changes * (self.matrix[count:, count:] @ changes)).sum(axis=0)
            )

    def df_of(self, rows: Array) -> float:
        """Fai and Cornelius' F, whose mean is that of the average of the uncorrelated rows' squared t."""
        spread = rows @ self.matrix @ rows.T
        is_whitened = np.allclose(spread, np.eye(len(rows)))
        each = self.each_df(rows if is_whitened else np.linalg.eigh(spread)[1].T @ rows)
        if len(each) == 1 or each.min() <= 2:
            return float(each.min())
        with np.errstate(divide="ignore"):
            return float(2 + 1 / np.mean(1 / (each - 2)))
