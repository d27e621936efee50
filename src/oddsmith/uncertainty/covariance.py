"""The estimated covariance of the parameters, and what every way of estimating it provides."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.estimators.estimator import Solution
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.degrees_of_freedom import LARGE_SAMPLE, DegreesOfFreedom
from oddsmith.uncertainty.quantity import Gradient

if TYPE_CHECKING:
    from oddsmith.uncertainty.rubin import Pooling
    from oddsmith.uncertainty.survey.influence import Influence
    from oddsmith.uncertainty.survey.summary import DesignSummary


class Basis(StrEnum):
    """What a covariance rests on, which decides how a likelihood ratio agrees with it."""

    # The inverse information. A likelihood ratio is a χ² as it stands.
    INFORMATION = "information"
    # The same times a dispersion, by which a likelihood ratio is divided.
    QUASI_LIKELIHOOD = "quasi-likelihood"
    # The scatter of the scores.
    SANDWICH = "sandwich"
    # The inverse information, at variance parameters that were estimated and then adjusted for their bias.
    ADJUSTED = "adjusted"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance `matrix` of the working parameters, with its `description` for a summary.

    Attributes:
        df: The degrees of freedom of t and F tests, for any linear combinations of the parameters.
        coefficient_df: Those of the reported coefficients: one number for all, or one for each.
        derived_df: Where a saved model states it, one figure for all predictions and averages.
        dispersion: The factor by which quasi-likelihood has multiplied the inverse information.
        unseen_excess: Where single clusters decide some effects, a matrix E such that a combination c of the
            parameters has no standard error if c'E c > 0.
        components: How well the variances of the group effects are known, if the errors allow for that.
        profiled_df: Those that maximum likelihood takes its own variances to have. Only refits need them.
        design: The survey's, if the errors follow one.
        influence: Under a survey, how the parameters vary together with totals over the rows. It is not saved.
        pooling: For a fit to imputations, the parts of `matrix` within and between them.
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
    unseen_excess: Array | None = None
    components: VarianceComponents | None = None
    profiled_df: DegreesOfFreedom = LARGE_SAMPLE
    design: "DesignSummary | None" = None
    influence: "Influence | None" = None
    pooling: "Pooling | None" = None
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        # BLAS adds in another order for column-major arrays, which LAPACK returns and a saved model never has.
        object.__setattr__(self, "matrix", np.ascontiguousarray(self.matrix))

    @property
    def for_joint_tests(self) -> Array:
        """The matrix of the Wald statistics that `df.joint` scales and refers to F."""
        return self.matrix if self.pooling is None else self.pooling.within

    def lacks_error(self, layout: Layout) -> Array:
        """Which of the reported coefficients have no standard error, though their estimates are finite."""
        if self.unseen_excess is None:
            return np.zeros(layout.size, bool)
        return layout.variances(self.unseen_excess) > 0

    def std_error(self, gradient: Gradient) -> Array:
        """By the delta method. It is NaN where the data cannot show it."""
        std_error = gradient.std_error(self.matrix)
        if self.unseen_excess is None:
            return std_error
        return np.where(gradient.std_error(self.unseen_excess) > 0, np.nan, std_error)

    def can_test(self, contrasts: Array) -> bool:
        """Whether every combination of these rows has a standard error."""
        if self.unseen_excess is None:
            return True
        return bool(np.linalg.eigvalsh(contrasts @ self.unseen_excess @ contrasts.T).max() <= 0)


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


def require_single_level(problem: Problem, option: str) -> None:
    if problem.formula.right.groups:
        raise OddsmithError(f"{option} is for models without group terms. Leave out one or the other.")
