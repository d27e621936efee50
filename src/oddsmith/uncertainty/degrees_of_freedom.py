"""How well a variance is itself estimated: the degrees of freedom of t and F tests.

Shapes: q linear combinations of P working parameters are the rows of `contrasts` (q, P).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.uncertainty.matrices import whitening

# With this many degrees of freedom, no number of further ones would narrow a 95% interval by 2.5%.
AMPLE_DF = 50


class FReference(NamedTuple):
    """Wald's χ² for q hypotheses, times `scale` and over q, has the F distribution on q and `df`."""

    df: float
    scale: float = 1.0


class DegreesOfFreedom(ABC):
    @property
    def constant(self) -> float | None:
        """The one figure that serves every combination, if there is one. Their gradients are then not needed."""
        return None

    @property
    def portable(self) -> "DegreesOfFreedom":
        """The same, or nearly, in a small form that holds no rows. It is saved, and serves row by row."""
        return self

    def of_coefficients(self, layout: Layout) -> float | Array:
        """Those of the reported coefficients: one figure for all, or one for each."""
        return self.constant or self.each(layout.working_combinations(np.eye(layout.size)))

    @abstractmethod
    def each(self, contrasts: Array) -> Array:
        """Those of each combination's t statistic, (q,)."""

    @abstractmethod
    def joint(self, contrasts: Array) -> FReference:
        """The reference distribution for testing all the combinations at once."""


@dataclass(frozen=True)
class Constant(DegreesOfFreedom):
    """The same for every combination, as the residual degrees of freedom are in least squares."""

    df: float

    @property
    def constant(self) -> float:
        return self.df

    def each(self, contrasts: Array) -> Array:
        return np.full(len(contrasts), float(self.df))

    def joint(self, contrasts: Array) -> FReference:
        return FReference(self.df)


# The normal and χ² distributions.
LARGE_SAMPLE = Constant(np.inf)


def capped(df: Array, most: float) -> Array:
    """No more than `most`. Rounding errors are cut off, so that a saved model gives the very same p-values."""
    return np.fmin(df.round(8), most)


def hotelling(count: int, total_variance: float, most: float) -> FReference:
    """The reference for `count` combinations whose estimated covariance has the identity as its mean.

    A Wishart matrix on η degrees of freedom has entries whose variances add up to q (q + 1) / η, and makes
    Wald's statistic Hotelling's T² (Tipton and Pustejovsky, 2015). There is no test where η ≤ q - 1.
    """
    wishart_df = min(count * (count + 1) / total_variance, most) if total_variance > 0 else most
    df = wishart_df - count + 1
    return FReference(df, df / wishart_df) if df > 0 else FReference(np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class VarianceMoments(DegreesOfFreedom):
    """From the variability of an estimated covariance S, in the r coordinates a = `root`' c where E S = 1.

    Attributes:
        covariance: That of the entries of S's lower triangle, row by row.
        most: The df of a combination whose variance is known as well as any can be.
    """

    root: Array
    covariance: Array
    most: float

    def each(self, contrasts: Array) -> Array:
        """2 (E a'S a)² / Var(a'S a)."""
        whitened = contrasts @ self.root
        # The length of a combination does not matter, but its fourth power could underflow.
        whitened /= np.abs(whitened).max(axis=1, keepdims=True, initial=1e-300)
        mean = (whitened**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return capped(2 * mean**2 / self._variances(whitened, whitened), self.most)

    def joint(self, contrasts: Array) -> FReference:
        if len(contrasts) == 1:
            return FReference(float(self.each(contrasts)[0]))
        whitened = contrasts @ self.root
        whitened = whitening(whitened @ whitened.T) @ whitened
        left, right = np.indices((len(whitened),) * 2).reshape(2, -1)
        return hotelling(len(whitened), self._variances(whitened[left], whitened[right]).sum(), self.most)

    def _variances(self, left: Array, right: Array) -> Array:
        """Var(a'S b) for each pair of rows."""
        rows, columns = np.tril_indices(self.root.shape[1])
        weights = left[:, rows] * right[:, columns] + (rows != columns) * left[:, columns] * right[:, rows]
        return np.maximum(((weights @ self.covariance) * weights).sum(axis=1), 0)


@dataclass(frozen=True, eq=False)
class LeverageBound:
    """1 / df ≤ c'Q c / c'V c for any combination c, whatever the coding. Both matrices are (P, P).

    No unit bears a greater share of a variance than its leverage. So Q is the model-based `covariance` V with
    each unit's part `weighted` by about h / (1 - h). The bound is attained by the mean of a factor's level.
    """

    covariance: Array
    weighted: Array

    def each(self, contrasts: Array) -> Array:
        """The least df that each combination can have."""
        contrasts = contrasts[:, : len(self.covariance)]
        variances = ((contrasts @ self.covariance) * contrasts).sum(axis=1)
        return variances / ((contrasts @ self.weighted) * contrasts).sum(axis=1)

    def total_variance(self, contrasts: Array) -> float:
        """The most that `hotelling`'s can be."""
        contrasts = contrasts[:, : len(self.covariance)]
        whitened = whitening(contrasts @ self.covariance @ contrasts.T) @ contrasts
        return 2 * float(((whitened @ self.weighted) * whitened).sum())


@dataclass(frozen=True, eq=False)
class ByCoefficient(DegreesOfFreedom):
    """Each reported coefficient's own `df`, where the variance's whole covariance would be too large to hold.

    A combination gets their harmonic mean, weighted by what each coefficient alone adds to its variance.
    `variances` are the coefficients', and no df is above `most`.

    That mean is too low where poorly known parts cancel, as a rare reference level does from the difference
    of two others. It is then raised to the `bound`, which is needed only if some df is below `AMPLE_DF`.
    """

    layout: Layout
    variances: Array
    df: Array
    most: float
    bound: LeverageBound | None = None

    def of_coefficients(self, layout: Layout) -> Array:
        return self.df

    def each(self, contrasts: Array) -> Array:
        df = self._harmonic_means(contrasts)
        if self.bound is not None:
            is_low = df < AMPLE_DF
            with np.errstate(all="ignore"):
                df[is_low] = np.fmax(df[is_low], self.bound.each(contrasts[is_low]))
        return np.fmin(df, self.most)

    def joint(self, contrasts: Array) -> FReference:
        """The combinations' covariances are taken to be known as well as any can be."""
        count = len(contrasts)
        if count == 1:
            return FReference(float(self.each(contrasts)[0]))
        df = self._harmonic_means(contrasts)
        total_variance = (2 / df).sum() + count * (count - 1) / self.most
        if self.bound is not None and df.min() < AMPLE_DF:
            total_variance = min(total_variance, self.bound.total_variance(contrasts))
        return hotelling(count, total_variance, self.most)

    def _harmonic_means(self, contrasts: Array) -> Array:
        shares = self.layout.reported_combinations(contrasts) ** 2 * self.variances
        with np.errstate(all="ignore"):
            return np.fmin(shares.sum(axis=1) / (shares @ (1 / self.df)), self.most)


@dataclass(frozen=True, eq=False)
class Least(DegreesOfFreedom):
    """The least of those that each of several ways of clustering gives."""

    ways: tuple[DegreesOfFreedom, ...]

    @property
    def portable(self) -> "Least":
        return Least(tuple(way.portable for way in self.ways))

    def each(self, contrasts: Array) -> Array:
        return np.min([way.each(contrasts) for way in self.ways], axis=0)

    def joint(self, contrasts: Array) -> FReference:
        return min((way.joint(contrasts) for way in self.ways), key=lambda test: np.nan_to_num(test.df))
