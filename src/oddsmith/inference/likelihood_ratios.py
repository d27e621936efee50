"""Likelihood ratios: when they are valid, and the distributions to which statistics are referred."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, OddsmithWarning, listing
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.inference.fitted import Fitted


@dataclass(frozen=True, eq=False)
class Baseline:
    """An objective with its maximum. Twice a fall from it, over `dispersion`, is a χ² or, on `df`, an F."""

    objective: Objective
    estimate: Estimate
    dispersion: float
    df: float

    @classmethod
    def of(cls, fitted: Fitted, purpose: str, remedy: str = "") -> "Baseline":
        """The summit of a fit, or an error that says why `purpose` cannot be served."""
        covariance = fitted.covariance
        if covariance.sandwich:
            raise OddsmithError(
                f"{purpose} takes the likelihood at its word, which standard errors that are "
                f"{covariance.description} do not. {remedy or 'Fit the model without them.'}"
            )
        fitted.problem.rows(purpose, remedy)
        require_converged(fitted, purpose)
        assert fitted.objective is not None
        df = covariance.df if fitted.problem.request.is_quasi else np.inf
        return cls(*fitted.objective.for_tests(fitted.estimate), covariance.dispersion, df)

    def restricted(self, rows: Array, values: Array | None = None, near: Estimate | None = None) -> Estimate:
        """The maximum where rows @ parameters = values, by default 0."""
        if not len(rows):
            return self.estimate
        return self.objective.refit(
            near or self.estimate, rows, np.zeros(len(rows)) if values is None else values
        )

    def statistic(self, lower: Estimate, upper: Estimate | None = None) -> float:
        """The scaled likelihood-ratio statistic, or NaN if a refit failed."""
        upper = upper or self.estimate
        if not (lower.converged and upper.converged):
            return np.nan
        return max(2 * (upper.value - lower.value), 0.0) / self.dispersion


def require_converged(fitted: Fitted, purpose: str) -> None:
    if not fitted.estimate.converged:
        raise OddsmithError(f"{purpose} needs a fit that converged. Simplify the model.")


def is_linear(fitted: Fitted) -> bool:
    """Whether it is least squares, where a likelihood ratio is a function of Wald's F, which is exact."""
    return fitted.model.distribution.estimated_scale and not fitted.problem.formula.right.groups


def upper_tail(statistic: float, df: float, den_df: float = np.inf) -> float:
    """The p-value of a χ² statistic. With a finite `den_df`, statistic / df is referred to F."""
    from scipy.special import chdtrc, fdtrc

    if not df > 0:
        return np.nan
    return float(chdtrc(df, statistic) if np.isinf(den_df) else fdtrc(df, den_df, statistic / df))


def boundary_tail(statistic: float, df: int) -> float:
    """The p-value where one of `df` parameters is tested at the end of its range: ½ χ²(df - 1) + ½ χ²(df).

    With more than one at an end, it errs on the large side.
    """
    if statistic < 1e-7:
        return 1.0
    return (upper_tail(statistic, df) + (upper_tail(statistic, df - 1) if df > 1 else 0)) / 2


def as_columns(statistic: float, df: float, den_df: float = np.inf) -> dict[str, Any]:
    """A χ² statistic as a row of a table; with a finite `den_df`, as an F statistic."""
    statistic = statistic if df else np.nan
    p_value = upper_tail(statistic, df, den_df)
    if np.isinf(den_df):
        return {"statistic": statistic, "df": df, "p_value": p_value}
    return {"statistic": statistic / max(df, 1), "df": df, "den_df": float(den_df), "p_value": p_value}


def warn_of_failures(names: list[str]) -> None:
    if names:
        message = f"A refit for {listing(names)} did not converge, so its result is NaN."
        warnings.warn(message, OddsmithWarning, stacklevel=4)
