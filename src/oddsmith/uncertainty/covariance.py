"""The estimated covariance of the parameters, and what every way of estimating it provides."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note
from oddsmith.estimators.estimator import Solution
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.degrees_of_freedom import LARGE_SAMPLE, DegreesOfFreedom


class Basis(StrEnum):
    """What a covariance rests on, which decides how a likelihood ratio agrees with it."""

    # The inverse information. A likelihood ratio is a χ² as it stands.
    INFORMATION = "information"
    # The same times a dispersion, by which a likelihood ratio is divided.
    QUASI_LIKELIHOOD = "quasi-likelihood"
    # The scatter of the scores.
    SANDWICH = "sandwich"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance `matrix` of the working parameters, with its `description` for a summary.

    Attributes:
        df: The degrees of freedom of t and F tests, for any linear combinations of the parameters.
        coefficient_df: Those of the reported coefficients: one number for all, or one for each.
        derived_df: Where a saved model states it, one figure for all predictions and averages.
        dispersion: The factor by which quasi-likelihood has multiplied the inverse information.
        notes: What a reader should know about these errors.
    """

    matrix: Array
    description: str
    _: KW_ONLY
    basis: Basis = Basis.INFORMATION
    df: DegreesOfFreedom = LARGE_SAMPLE
    coefficient_df: float | Array = np.inf
    derived_df: float | None = None
    dispersion: float = 1.0
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        # BLAS adds in another order for column-major arrays, which LAPACK returns and a saved model never has.
        object.__setattr__(self, "matrix", np.ascontiguousarray(self.matrix))


class VarianceEstimator(ABC):
    """A way to estimate the covariance. It is a frozen dataclass of its options, and holds no data."""

    @property
    def label(self) -> str:
        """A phrase such as "robust errors". Fits can be compared if theirs is the same."""
        return "model-based errors"

    def check(self, problem: Problem) -> None:
        """Refuse a model that this does not suit, before any time is spent on fitting it."""
        return

    @abstractmethod
    def covariance(self, problem: Problem, solution: Solution) -> Covariance: ...
