"""What every estimator provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from oddsmith.diagnostics import Note
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.estimators.units import UnitsOf
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem

if TYPE_CHECKING:
    from oddsmith.estimators.absorbed.effects import AbsorbedEffects
    from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
    from oddsmith.estimators.multilevel.effects import GroupEffects

Estimated = TypeVar("Estimated")


class Estimator(ABC, Generic[Estimated]):
    """A way to estimate a model's parameters. It is a frozen dataclass of its options, and holds no data."""

    @abstractmethod
    def estimate(self, problem: Problem) -> Estimated:
        """The estimates, or an error that says why this estimator does not suit the problem."""


@dataclass(frozen=True, eq=False)
class Solution:
    """An objective with its maximum, what a reader should know of it, and any group effects.

    Attributes:
        units_of: The units of a sandwich, if their scores are not those of `likelihood`.
        correlation: That of generalised estimating equations.
        problem: The one that was solved, if the estimator amended it, as by dropping what it cannot identify.
        absorbed: The effects of absorb().
    """

    objective: Objective
    estimate: Estimate
    notes: tuple[Note, ...]
    groups: "GroupEffects | None" = None
    units_of: UnitsOf | None = None
    correlation: "WorkingCorrelation | None" = None
    absorbed: "AbsorbedEffects | None" = None
    problem: Problem | None = None

    @property
    def likelihood(self) -> Likelihood:
        """That of the rows taken as independent. Under separation it is the limit's."""
        return self.objective.row_likelihood(self.estimate)


class ExtremumEstimator(Estimator[Solution]):
    """One that maximises an objective (Amemiya, 1985, chapter 4)."""

    # As the option of `fit` spells it.
    method: ClassVar[str] = "ml"
    # The penalty on the log-likelihood, if there is one, as in "Firth's penalty". It differs from model to
    # model, so two fits are compared by refitting the larger under constraints.
    penalty: ClassVar[str | None] = None
