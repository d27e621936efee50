"""Likelihood ratios: when they are valid, and the distributions to which statistics are referred."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import listing, warn
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.fitting.fitted import Fitted
from oddsmith.model.assumptions import Assumption
from oddsmith.uncertainty.covariance import Basis, Covariance
from oddsmith.uncertainty.matrices import whitening
from oddsmith.uncertainty.wald import critical_value

# A statistic below this is zero but for the solver's tolerance.
_NO_GAIN = 1e-7
# Keeps an exponential finite.
_LARGEST_EXPONENT = 500.0


class ChiSquared(NamedTuple):
    """A χ² `statistic` on `df`. With a finite `den_df`, statistic / df is referred to F instead."""

    statistic: float
    df: float
    den_df: float = np.inf

    @property
    def p_value(self) -> float:
        return upper_tail(*self)

    def columns(self) -> dict[str, Any]:
        """As a row of a table. With a finite `den_df`, its statistic is the F."""
        statistic = self.statistic if self.df else np.nan
        if np.isinf(self.den_df):
            return {"statistic": statistic, "df": self.df, "p_value": self.p_value}
        ratio = statistic / max(self.df, 1)
        return {"statistic": ratio, "df": self.df, "den_df": float(self.den_df), "p_value": self.p_value}


@dataclass(frozen=True, eq=False)
class Baseline:
    """An objective with its maximum. Twice a fall from it, over `dispersion`, is a χ² or, on `df`, an F.

    Those two figures make a likelihood ratio agree with the fit's `covariance`. They can differ from one
    hypothesis to another, so each test takes them from `for_hypothesis`.

    A refit that estimates a variance again lets it absorb some of the misfit. If that variance rests on n
    observations, its `profiled_df`, the ratio is n log(1 + W / n) for Wald's χ² W, as in the linear model.
    """

    objective: Objective
    estimate: Estimate
    covariance: Covariance
    dispersion: float
    df: float
    profiled_df: float = np.inf

    @classmethod
    def of(cls, fitted: Fitted, purpose: str, remedy: str = "") -> "Baseline":
        """That of a fit, or an error that says why `purpose` cannot be served."""
        fitted.problem.assumptions.require(purpose, Assumption.LIKELIHOOD, remedy=remedy)
        objective, estimate = fitted.require_objective(purpose, remedy).for_tests(fitted.estimate)
        covariance = fitted.covariance
        df = covariance.df.constant if covariance.basis is Basis.QUASI_LIKELIHOOD else None
        return cls(objective, estimate, covariance, covariance.dispersion, df or np.inf)

    def for_hypothesis(self, rows: Array) -> "Baseline":
        """The same, calibrated for a test of these combinations R of the working parameters.

        Where the covariance V is not the inverse information A, the ratio is divided by the mean eigenvalue
        of (R A R')⁻¹ R V R' (Rao and Scott, 1984; Kent, 1982), and has the F distribution of Wald's test.
        """
        covariance = self.covariance
        if covariance.basis in (Basis.INFORMATION, Basis.QUASI_LIKELIHOOD) or not len(rows):
            return self
        size = len(self.estimate.parameters)
        rows = np.pad(rows, [(0, 0), (0, size - rows.shape[1])])
        # Combinations that are infinite have no variance of either kind. They take the whole model's ratio.
        for combinations in (rows, np.eye(size)):
            whitened = whitening(combinations @ self._inverse_information @ combinations.T) @ combinations
            if len(whitened):
                break
        variance_ratio = np.mean(((whitened @ covariance.matrix) * whitened).sum(axis=1))
        if combinations is rows and not covariance.can_test(whitened):
            variance_ratio = np.nan
        reference = covariance.df.joint(whitened)
        # Of several combinations, it is the one along the estimates that the variances must absorb.
        departure = whitened if len(whitened) == 1 else (whitened @ self.estimate.parameters @ whitened)[None]
        profiled_df = max(float(covariance.profiled_df.each(departure)[0]), reference.df)
        return replace(
            self, dispersion=variance_ratio / reference.scale, df=reference.df, profiled_df=profiled_df
        )

    def critical_root(self, level: float) -> float:
        """The root of the likelihood ratio, as it stands, at which one combination's interval ends."""
        ratio = float(critical_value(level, self.df)) ** 2 * self.dispersion
        if np.isfinite(self.profiled_df):
            ratio = self.profiled_df * np.log1p(ratio / self.profiled_df)
        return float(np.sqrt(ratio))

    @cached_property
    def _inverse_information(self) -> Array:
        return self.estimate.inverse_information()

    def restricted(self, rows: Array, values: Array | None = None, near: Estimate | None = None) -> Estimate:
        """The maximum where rows @ parameters = values, by default 0."""
        if not len(rows):
            return self.estimate
        values = np.zeros(len(rows)) if values is None else values
        return self.objective.refit(near or self.estimate, rows, values)

    def statistic(self, lower: Estimate, upper: Estimate | None = None) -> float:
        """The scaled likelihood-ratio statistic, or NaN if a refit failed."""
        upper = upper or self.estimate
        if not (lower.converged and upper.converged):
            return np.nan
        ratio = max(2 * (upper.value - lower.value), 0.0)
        if np.isfinite(self.profiled_df):
            ratio = self.profiled_df * np.expm1(min(ratio / self.profiled_df, _LARGEST_EXPONENT))
        return ratio / self.dispersion


def upper_tail(statistic: float, df: float, den_df: float = np.inf) -> float:
    """The p-value of a χ² statistic. With a finite `den_df`, statistic / df is referred to F."""
    from scipy.special import chdtrc, fdtrc

    if not df > 0:
        return np.nan
    return float(chdtrc(df, statistic) if np.isinf(den_df) else fdtrc(df, den_df, statistic / df))


def boundary_tail(statistic: float, df: int) -> float:
    """The p-value where one of `df` parameters is tested at the end of its range.

    The statistic is then ½ χ²(df - 1) + ½ χ²(df) (Self and Liang, 1987). With more than one parameter at
    an end, this errs on the large side.
    """
    if statistic < _NO_GAIN:
        return 1.0
    return (upper_tail(statistic, df) + (upper_tail(statistic, df - 1) if df > 1 else 0)) / 2


def warn_of_failures(names: list[str]) -> None:
    if names:
        message = f"A refit for {listing(names)} did not converge, so its result is NaN."
        warn(message)
