"""The variance components of single rows: a family's own dispersion, or overdispersion where it has none.

Component j adds c_ij W_i⁻¹ to the working variance of row i. Shapes: r components, K predictors, n rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.predictors import LinearPredictors
from oddsmith.families import Categorical, Counts, Distribution
from oddsmith.families.base import Dispersed
from oddsmith.uncertainty.dispersion import EMPTY_CELL, RowScatter, poisson_scatter


class ResidualComponents(ABC):
    @abstractmethod
    def multipliers(self, y: Array, eta: Array, predictors: LinearPredictors) -> Array:
        """c, (r, n)."""

    def affected(self, curvature: Array) -> Array:
        """The part of W (K, K, n) whose inverse the components scale."""
        return curvature

    def dimensions(self, y: Array) -> Array | float:
        """How many free residuals each row has."""
        return 1.0


class NoComponents(ResidualComponents):
    """Rows whose variance follows from their mean."""

    def multipliers(self, y: Array, eta: Array, predictors: LinearPredictors) -> Array:
        return np.zeros((0, eta.shape[1]))


@dataclass(frozen=True, eq=False)
class Dispersion(ResidualComponents):
    """One component for each of the `coefficients` of the family's dispersion, which is its `predictor`.

    c is the derivative of the log variance in that coefficient, up to its sign. A step is therefore linear
    in sigma² or in 1 / theta, and can leave a theta of infinity.
    """

    distribution: Dispersed
    predictor: int
    coefficients: Array

    def multipliers(self, y: Array, eta: Array, predictors: LinearPredictors) -> Array:
        units = np.arange(predictors.size) == self.coefficients[:, None]
        columns = np.array([predictors.product(1.0 * unit)[self.predictor] for unit in units])
        return columns * np.nan_to_num(np.abs(self.distribution.variance_slope(y, eta)))

    def affected(self, curvature: Array) -> Array:
        return _of_main_predictor(curvature)


class Overdispersion(ResidualComponents):
    """Components for a family whose variance follows from its mean."""

    @staticmethod
    def of(distribution: Distribution) -> "Overdispersion | None":
        """None if the family has a dispersion of its own, or its rows cannot show one."""
        if isinstance(distribution, Counts) and not isinstance(distribution, Dispersed):
            return _OfPoissonCounts(has_plain_zeros=distribution.traits.fixed_variance)
        if isinstance(distribution, Categorical) and distribution.traits.fixed_variance:
            return _OfTrials(distribution)
        return None

    @abstractmethod
    def scatter(self, y: Array, eta: Array) -> RowScatter: ...


@dataclass(frozen=True, eq=False)
class _OfPoissonCounts(Overdispersion):
    """The variance mu + a mu + b mu², so that the excess may be a constant factor or grow with the mean.

    Where zeros are inflated or cut off, only the positive counts are judged, by the truncated distribution.
    """

    has_plain_zeros: bool

    def multipliers(self, y: Array, eta: Array, predictors: LinearPredictors) -> Array:
        return np.array([np.ones(eta.shape[1]), np.exp(eta[0])])

    def affected(self, curvature: Array) -> Array:
        return curvature if self.has_plain_zeros else _of_main_predictor(curvature)

    def dimensions(self, y: Array) -> Array | float:
        return 1.0 if self.has_plain_zeros else 1.0 * (y[0] > 0)

    def scatter(self, y: Array, eta: Array) -> RowScatter:
        return poisson_scatter(y[0], np.exp(eta[0]), only_positive=not self.has_plain_zeros)


@dataclass(frozen=True, eq=False)
class _OfTrials(Overdispersion):
    """1 + (N - 1) rho times the binomial or multinomial covariance of N trials (Williams, 1982)."""

    distribution: Categorical

    def multipliers(self, y: Array, eta: Array, predictors: LinearPredictors) -> Array:
        return np.maximum(self.distribution.trials(y) - 1, 0)[None]

    def dimensions(self, y: Array) -> float:
        return len(y) - 1

    def scatter(self, y: Array, eta: Array) -> RowScatter:
        trials = self.distribution.trials(y)
        expected = self.distribution.probabilities(eta) * trials
        is_open = expected > EMPTY_CELL
        inverse = np.where(is_open, 1 / expected, 0.0)
        free = np.maximum(is_open.sum(axis=0) - 1, 0)
        pearson = ((y - expected) ** 2 * inverse).sum(axis=0)
        excess = np.where(free > 0, pearson - (y * inverse).sum(axis=0) + 1, 0.0)
        return RowScatter(pearson, excess, free, 1 - 1 / np.maximum(trials, 1))


def _of_main_predictor(curvature: Array) -> Array:
    kept = np.zeros(curvature.shape)
    kept[0, 0] = curvature[0, 0]
    return kept
