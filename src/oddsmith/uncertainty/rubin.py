"""Rubin's rules, and the degrees of freedom that go with them.

From m estimates with mean covariance U, whose own covariance is B, the mean has the covariance
T = U + (1 + 1/m) B (Rubin, 1987). A combination's relative increase in variance is r = (1 + 1/m) B / U.
"""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.supplement import Supplement
from oddsmith.families.wording import Fact
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom, FReference
from oddsmith.uncertainty.matrices import whitening
from oddsmith.uncertainty.quantity import DenseGradient

# The formulas for joint tests have another form up to this many degrees of freedom between imputations.
_FEW_BETWEEN_DF = 4


def added_covariance(estimates: Array) -> Array:
    """(1 + 1/m) B, from the `estimates` (m, P)."""
    m = len(estimates)
    deviations = estimates - estimates.mean(axis=0)
    return (1 + 1 / m) * (deviations.T @ deviations) / (m - 1)


def barnard_rubin(m: int, share: Array, complete_df: float | Array) -> Array:
    """The df of a t statistic, a `share` λ of whose variance is due to missing data (Barnard and Rubin, 1999).

    1 / df = λ² / (m - 1) + 1 / ((1 - λ) v (v + 1) / (v + 3)), where complete data would have v.
    """
    with np.errstate(all="ignore"):
        return 1 / (share**2 / (m - 1) + 1 / ((1 - share) * _shrunk(complete_df)))


def _shrunk(df: float | Array) -> Array:
    """v (v + 1) / (v + 3), in a form that takes an infinite v."""
    return np.asarray(df * (1 - 2 / (df + 3)))


def joint_df(m: int, count: int, increase: float, complete_df: float = np.inf) -> float:
    """The denominator df of a pooled test of `count` hypotheses, whose mean relative `increase` in variance is r.

    They are Li, Raghunathan and Rubin's (1991) in large samples, and otherwise Reiter's (2007). Where his series
    does not exist, the former are combined with the complete data's as Barnard and Rubin do for one hypothesis.
    """
    t = count * (m - 1)
    with np.errstate(all="ignore"):
        inverse = 1 / np.float64(increase)
        if t > _FEW_BETWEEN_DF:
            large_sample = 4 + (t - 4) * (1 + (1 - 2 / t) * inverse) ** 2
        else:
            large_sample = t * (1 + 1 / count) * (1 + inverse) ** 2 / 2
        if np.isinf(complete_df):
            return float(large_sample)
        shrunk = float(_shrunk(complete_df))
        if t > _FEW_BETWEEN_DF and shrunk > 4 * (1 + (a := increase * t / (t - 2))):
            return _reiter(t, a, shrunk)
        return float(1 / (1 / large_sample + (1 + increase) / shrunk))


def _reiter(t: int, a: float, shrunk_df: float) -> float:
    """Equations 1 and 2 of Reiter (2007), in his notation."""
    two = shrunk_df - 2 * (1 + a)
    four = shrunk_df - 4 * (1 + a)
    bracket = (
        two / ((1 + a) ** 2 * four)
        + 8 * two / ((1 + a) * four**2)
        + 4 / ((1 + a) * four)
        + 4 / (four * two)
        + 16 * two / four**3
        + 8 / four**2
    )
    return 4 + 1 / (1 / four + a**2 * bracket / (t - 4))


@dataclass(frozen=True, eq=False)
class Pooling(DegreesOfFreedom, Supplement):
    """The two parts of a pooled covariance, (P, P) each, and the degrees of freedom that they give.

    Attributes:
        within: U.
        added: (1 + 1/m) B.
        complete: The degrees of freedom that complete data would have.
    """

    m: int
    within: Array
    added: Array
    complete: DegreesOfFreedom

    legend = ("FMI is the fraction of the information on an estimate that the missing values cost.",)

    def error_facts(self) -> list[Fact]:
        return [("Pooling", "Rubin's rules, with Barnard and Rubin's df")]

    def columns(self, layout: Layout, df: Array) -> dict[str, Array]:
        return {"FMI": self.missing_information(layout, df)}

    @property
    def portable(self) -> "Pooling":
        return replace(self, complete=self.complete.portable)

    def shares(self, layout: Layout) -> Array:
        """λ for each reported coefficient: the share of its variance that is due to the missing values."""
        return _share(layout.variances(self.within), layout.variances(self.added))

    def missing_information(self, layout: Layout, df: float | Array) -> Array:
        """Each reported coefficient's fraction of it, λ + (1 - λ) 2 / (df + 3), given its `df` (Rubin, 1987)."""
        share = self.shares(layout)
        return share + (1 - share) * 2 / (df + 3)

    def each(self, contrasts: Array) -> Array:
        gradient = DenseGradient(contrasts)
        share = _share(gradient.std_error(self.within) ** 2, gradient.std_error(self.added) ** 2)
        return barnard_rubin(self.m, share, self.complete.constant or self.complete.each(contrasts))

    def joint(self, contrasts: Array) -> FReference:
        """D1 is Wald's statistic with the covariance (1 + r) U, for the mean r (Li, Raghunathan and Rubin, 1991).

        One hypothesis gets the square of its t test.
        """
        count = len(contrasts)
        whitened = whitening(contrasts @ self.within @ contrasts.T) @ contrasts
        increase = float(np.sum((whitened @ self.added) * whitened)) / count
        if count == 1:
            return FReference(float(self.each(contrasts)[0]), 1 / (1 + increase))
        complete = self.complete.joint(contrasts)
        return FReference(joint_df(self.m, count, increase, complete.df), complete.scale / (1 + increase))


def _share(within: Array, added: Array) -> Array:
    """λ, which is 0 where there is no variance at all."""
    total = within + added
    return np.divide(added, total, out=np.zeros(total.shape), where=total != 0)


def pooled_values(
    estimates: Array, std_errors: Array, complete_df: float | Array
) -> tuple[Array, Array, Array]:
    """The estimate, standard error and df of values that each imputation has estimated, from arrays (m, ...)."""
    m = len(estimates)
    with np.errstate(all="ignore"):
        within = (std_errors**2).mean(axis=0)
        added = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
        df = barnard_rubin(m, _share(within, added), complete_df)
        return estimates.mean(axis=0), np.sqrt(within + added), df
