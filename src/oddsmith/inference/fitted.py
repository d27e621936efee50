"""A finished maximum-likelihood fit, as plain data that the rest of inference works on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note
from oddsmith.estimators.null_model import null_deviance
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.inference.covariance import Covariance
from oddsmith.inference.dispersion import overdispersion_advice
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem

if TYPE_CHECKING:
    from oddsmith.estimators.multilevel.effects import GroupEffects


@dataclass(frozen=True)
class Deviances:
    residual: float
    residual_df: float
    null: float
    null_df: float


@dataclass(frozen=True)
class Remembered:
    """What a summary takes from the rows, and a saved model keeps in their place."""

    deviances: Deviances
    advice: tuple[Note, ...]


@dataclass(frozen=True, eq=False)
class Fitted:
    """`method` is the objective's kind. A loaded model has no `objective`, and a single-level one no `groups`."""

    problem: Problem
    method: str
    estimate: Estimate
    covariance: Covariance
    notes: tuple[Note, ...]
    objective: Objective | None
    groups: "GroupEffects | None" = None
    remembered: Remembered | None = None

    @cached_property
    def model(self) -> Model:
        """The model to predict from: under separation, the limit."""
        return replace(self.problem.model, direction=self.estimate.direction)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.problem.rows())

    @property
    def limits(self) -> Array:
        """0 for each reported coefficient that is finite, else its limit."""
        return np.zeros(self.model.layout.size) if self.estimate.limits is None else self.estimate.limits

    @cached_property
    def reported(self) -> Array:
        """The coefficients of the columns as written. Theta and sigma are still logarithms."""
        return np.where(self.limits == 0, self.model.layout.reported(self.estimate.parameters), self.limits)

    @cached_property
    def reported_covariance(self) -> Array:
        layout = self.model.layout
        matrix = layout.reported(layout.reported(self.covariance.matrix).T)
        if self.estimate.limits is not None:
            matrix[self.limits != 0] = matrix[:, self.limits != 0] = np.nan
        return matrix

    @cached_property
    def advice(self) -> tuple[Note, ...]:
        """Notes that take a pass over the rows, which only the summary waits for."""
        if self.remembered:
            return self.remembered.advice
        problem, request = self.problem, self.problem.request
        heeded = request.is_quasi or request.is_sandwich or problem.formula.right.groups
        if heeded or not self.model.distribution.has_fixed_variance:
            return ()
        return overdispersion_advice(self.likelihood, self.estimate.parameters, residual_df(problem))

    @cached_property
    def deviances(self) -> Deviances:
        if self.remembered:
            return self.remembered.deviances
        null, null_size = null_deviance(self.problem.likelihood, self.estimate)
        residual = self.likelihood.deviance(self.estimate.parameters)
        return Deviances(residual, residual_df(self.problem), null, observed_cells(self.problem) - null_size)


def observed_cells(problem: Problem) -> float:
    """How many free numbers were observed: one a row, or with grouped counts one fewer than the levels."""
    outcome = problem.model.distribution.outcome
    return problem.sample.nobs * (len(outcome.levels) - 1 if outcome.grouped else 1)


def residual_df(problem: Problem) -> float:
    """As in R, theta and sigma take no degree of freedom."""
    sections = problem.model.layout.sections
    return observed_cells(problem) - sum(s.stop - s.start for s in sections if not s.part.logged)
