"""The delta method: Var g(b) = g'(b) V g'(b)', with t intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.uncertainty.base import Evaluated, Inference, Uncertainty
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom
from oddsmith.uncertainty.quantity import DenseGradient, Quantity
from oddsmith.uncertainty.wald import critical_value, two_sided

if TYPE_CHECKING:
    from oddsmith.design.chunks import Executor
    from oddsmith.uncertainty.survey.totals import ContributionsOf


@dataclass(frozen=True, eq=False)
class DeltaMethod(Uncertainty):
    """One estimate of the `parameters`, with its covariance."""

    parameters: Array
    covariance: Covariance

    @property
    def points(self) -> Array:
        return self.parameters[None]

    def evaluate(
        self, *, linearised: Callable[[Array], Evaluated], at_each: Callable[[Array], Evaluated]
    ) -> Evaluated:
        return linearised(self.parameters)

    @property
    def samples_rows(self) -> bool:
        return self.covariance.influence is not None

    def with_totals(
        self, executor: "Executor", contributions_of: "ContributionsOf", width: int
    ) -> "DeltaMethod":
        covariance = self.covariance
        assert covariance.influence is not None
        matrix = covariance.influence.joint_covariance(executor, contributions_of, width)
        excess = None if covariance.unseen_excess is None else np.pad(covariance.unseen_excess, (0, width))
        joint = replace(covariance, matrix=matrix, unseen_excess=excess, influence=None)
        return DeltaMethod(np.pad(self.parameters, (0, width)), joint)

    def for_degrees_of_freedom(self, jacobian: Array) -> tuple[DegreesOfFreedom, Array]:
        return self.covariance.df, jacobian

    def for_joint_test(self, quantity: Quantity) -> Array | None:
        assert isinstance(quantity.gradient, DenseGradient)
        covariance = self.covariance
        _, rows = self.for_degrees_of_freedom(quantity.gradient.rows)
        if not covariance.can_test(rows):
            return None
        return (
            rows @ covariance.for_joint_tests @ rows.T if covariance.pooling else self.covariance_of(quantity)
        )

    def covariance_of(self, quantity: Quantity) -> Array:
        assert isinstance(quantity.gradient, DenseGradient)
        rows = quantity.gradient.rows
        return rows @ self.covariance.matrix @ rows.T

    def summarise(self, quantity: Quantity, level: float) -> Inference:
        (estimate,) = quantity.values
        gradient = quantity.gradient
        assert gradient is not None
        covariance = self.covariance
        with np.errstate(all="ignore"):
            std_error = np.where(
                quantity.undetermined | np.isnan(estimate), np.nan, covariance.std_error(gradient)
            )
            has_error = ~np.isnan(std_error)
            # Where one predictor decides a value, its gradient has the same direction and cannot underflow.
            direction = quantity.predictor.gradient if quantity.predictor else gradient
            df = (
                covariance.derived_df or covariance.df.constant or direction.degrees_of_freedom(covariance.df)
            )
            critical = critical_value(level, df)
            if quantity.predictor:
                shift = np.where(has_error, critical * direction.std_error(covariance.matrix), np.nan)
                low, high = (
                    np.where(has_error, quantity.predictor.shifted(s), np.nan) for s in (-shift, shift)
                )
                # At a limit the two ends differ only by rounding, which may put them out of order.
                high = np.where(high < low, low, high)
            else:
                low, high = quantity.scale.interval(estimate, critical * std_error)
            statistic = quantity.scale.statistic(estimate, std_error)
            p_value = None if statistic is None else two_sided(statistic, df)
        return Inference(estimate, std_error, low, high, df, statistic, p_value)
