"""An uncertainty has one job: given a quantity of the parameters, to give its estimate, error and interval."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.uncertainty.degrees_of_freedom import LARGE_SAMPLE, DegreesOfFreedom
from oddsmith.uncertainty.quantity import Quantity

if TYPE_CHECKING:
    from oddsmith.design.chunks import Executor
    from oddsmith.uncertainty.survey.totals import ContributionsOf

Evaluated = TypeVar("Evaluated")


@dataclass(frozen=True, eq=False)
class Inference:
    """What is known of each value of a quantity. Only a sampling distribution gives the last three."""

    estimate: Array
    std_error: Array
    conf_low: Array
    conf_high: Array
    df: float | Array | None = None
    statistic: Array | None = None
    p_value: Array | None = None

    def columns(self) -> dict[str, Array]:
        """The columns of a table, in their usual order."""
        names = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
        return {name: column for name in names if (column := getattr(self, name)) is not None}


class Uncertainty(ABC):
    """The uncertainty of the working parameters. A caller says how to compute a quantity in both ways.

    `evaluate` chooses the way that this uncertainty needs, and `summarise` takes the result from there.
    """

    @property
    @abstractmethod
    def points(self) -> Array:
        """The values of the parameters, (points, P), at which a quantity is computed."""

    @abstractmethod
    def evaluate(
        self, *, linearised: Callable[[Array], Evaluated], at_each: Callable[[Array], Evaluated]
    ) -> Evaluated:
        """Either `linearised`, with gradients at one point (P,), or `at_each` of many (points, P)."""

    @abstractmethod
    def summarise(self, quantity: Quantity, level: float) -> Inference: ...

    @abstractmethod
    def covariance_of(self, quantity: Quantity) -> Array:
        """That of the quantity's values, (size, size). Any gradient must be dense."""

    def for_joint_test(self, quantity: Quantity) -> Array | None:
        """The matrix of Wald's statistic for all the quantity's values, or None if there is no such test."""
        return None

    def for_degrees_of_freedom(self, jacobian: Array) -> tuple[DegreesOfFreedom, Array]:
        """The degrees of freedom of its estimates, with the rows of a Jacobian in the form that they take."""
        return LARGE_SAMPLE, jacobian

    def probability_above(self, quantity: Quantity, value: float) -> Array:
        """The posterior probability that each of the quantity's values exceeds this one."""
        raise OddsmithError(
            "Only a posterior gives the probability of exceeding a value. Sample the model, or see whether the "
            "interval holds the value."
        )

    @property
    def samples_rows(self) -> bool:
        """Whether the fitted rows' covariates are a sample too, as in a survey, and not taken as fixed."""
        return False

    def with_totals(
        self, executor: "Executor", contributions_of: "ContributionsOf", width: int
    ) -> "Uncertainty":
        """If it `samples_rows`: that of the parameters, followed by `width` weighted totals over those rows."""
        raise TypeError("Totals over rows that are taken as fixed have no sampling error.")

    def thinned(self, count: int) -> "Uncertainty":
        """Much the same, with at most `count` points."""
        return self
