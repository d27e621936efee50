"""A finished fit, which is all that inference and presentation see."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.estimators.incidental_parameters import incidental_parameter_notes
from oddsmith.estimators.notes import aliasing_notes
from oddsmith.estimators.null_model import null_deviance
from oddsmith.estimators.objective import Deviances, Estimate, Objective
from oddsmith.estimators.supplement import Supplement
from oddsmith.fitting.procedure import Procedure
from oddsmith.model.assumptions import Assumption
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.offsets import raw_exposure_notes
from oddsmith.model.problem import Problem
from oddsmith.optimize.convergence import Convergence, Effort, measuring_effort
from oddsmith.uncertainty.base import Uncertainty
from oddsmith.uncertainty.boundary import allowing_for_bounds
from oddsmith.uncertainty.covariance import Basis, Covariance
from oddsmith.uncertainty.delta_method import DeltaMethod
from oddsmith.uncertainty.dispersion import overdispersion_advice
from oddsmith.uncertainty.information import InverseInformation
from oddsmith.uncertainty.withheld import NoCovariance, PointEstimate

if TYPE_CHECKING:
    from oddsmith.estimators.absorbed.effects import AbsorbedEffects
    from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
    from oddsmith.estimators.multilevel.effects import GroupEffects
    from oddsmith.uncertainty.survey.summary import DesignSummary

logger = logging.getLogger("oddsmith.fit")


@dataclass(frozen=True)
class RowSummaries:
    """What a summary takes from the rows, and a saved model keeps in their place."""

    deviances: Deviances
    advice: tuple[Note, ...]
    qic: float = math.nan


@dataclass(frozen=True, eq=False)
class TermSelection:
    """The `whole` model from which another's terms were selected, and the options of that search."""

    whole: "Fitted"
    criterion: str
    search: str
    keep: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Fitted:
    """An estimate with its covariance.

    Attributes:
        method: The objective's kind, as a summary names it.
        objective: What was maximised. A loaded model has none, and has `summaries` instead.
        convergence: How the search ended. A model saved in format 1 has no such record.
        groups: The group effects of a multilevel model.
        correlation: The working correlation of generalised estimating equations.
        absorbed: The effects of absorb().
        selection: How its terms were chosen, if they were, for validation to repeat.
    """

    problem: Problem
    method: str
    estimate: Estimate
    covariance: Covariance
    notes: tuple[Note, ...]
    objective: Objective | None
    convergence: Convergence | None = None
    groups: "GroupEffects | None" = None
    summaries: RowSummaries | None = None
    correlation: "WorkingCorrelation | None" = None
    absorbed: "AbsorbedEffects | None" = None
    selection: TermSelection | None = None

    @cached_property
    def procedure(self) -> Procedure:
        return Procedure.of(self.problem)

    @property
    def uncertainty(self) -> Uncertainty:
        if isinstance(self.covariance, NoCovariance):
            return PointEstimate(self.estimate.parameters)
        return DeltaMethod(self.estimate.parameters, self.covariance)

    @property
    def supplements(self) -> tuple[Supplement, ...]:
        """What its estimator and its errors keep beside the coefficients, in the order of a summary."""
        kept = self.groups, self.absorbed, self.design, self.correlation, self.covariance.pooling
        return tuple(supplement for supplement in kept if supplement is not None)

    def refit(self, problem: Problem) -> "Fitted":
        """Another model or other rows, fitted in the same way."""
        return fit_problem(problem)

    def require_converged(self, purpose: str) -> None:
        if not self.estimate.converged:
            raise OddsmithError(f"{purpose} needs a fit that converged. Simplify the model.")

    def require_objective(self, purpose: str, remedy: str = "") -> Objective:
        """The objective, to be maximised again, or an error that says why `purpose` cannot be served."""
        self.problem.rows(purpose, remedy)
        self.require_converged(purpose)
        assert self.objective is not None
        return self.objective

    @cached_property
    def model(self) -> Model:
        """The model to predict from: under separation, the limit."""
        return replace(self.problem.model, direction=self.estimate.direction)

    @property
    def likelihood(self) -> Likelihood:
        self.problem.rows()
        assert self.objective is not None
        return self.objective.row_likelihood(self.estimate)

    @property
    def parameter_count(self) -> int:
        """As information criteria count them, with any absorbed effects."""
        nuisance = self.problem.nuisance
        return len(self.estimate.parameters) + (nuisance.count if nuisance else 0)

    @property
    def is_least_squares(self) -> bool:
        """Whether a likelihood ratio is a function of Wald's F, which is then exact."""
        is_linear = self.model.distribution.linear_model is not None
        return is_linear and self.groups is None and self.correlation is None

    @property
    def has_plain_likelihood(self) -> bool:
        """Whether its ratios are χ²s as they stand, and it can be evaluated at the mean of several estimates."""
        has_only_coefficients = self.groups is None and self.absorbed is None and self.problem.sets is None
        return (
            has_only_coefficients
            and self.estimate.limits is None
            and self.covariance.basis is Basis.INFORMATION
        )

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
        has_none = (self.limits != 0) | self.covariance.lacks_error(layout)
        matrix[has_none] = matrix[:, has_none] = np.nan
        return matrix

    def information_criteria(self, loglik: float, parameters: int) -> tuple[float, float]:
        """AIC and BIC of this model, or of one within it: -2 loglik plus 2, or log n, for each parameter.

        Quasi-likelihood divides the log-likelihood by the dispersion, which counts as a parameter too
        (Burnham and Anderson, 2002). With sampling weights they have no meaning, and are NaN.
        """
        assumptions = self.problem.assumptions
        if not assumptions.include(Assumption.EQUAL_SAMPLING):
            return math.nan, math.nan
        misfit = -2 * loglik / self.covariance.dispersion
        parameters += not assumptions.include(Assumption.DISTRIBUTION)
        sample = self.problem.sample
        # Grouped counts count as their single trials, so that grouping them changes no comparison.
        return misfit + 2 * parameters, misfit + math.log(sample.trials or sample.nobs) * parameters

    @cached_property
    def qic(self) -> float:
        """What takes the place of AIC for generalised estimating equations. It is NaN for any other fit."""
        if self.summaries:
            return self.summaries.qic
        if self.correlation is None:
            return math.nan
        from oddsmith.estimators.gee.qic import qic

        return qic(self.likelihood, self.estimate.parameters, self.covariance.matrix)

    @cached_property
    def advice(self) -> tuple[Note, ...]:
        """Notes that take a pass over the rows, which only the summary waits for."""
        if self.summaries:
            return self.summaries.advice
        trusts_variance = isinstance(self.procedure.variance, InverseInformation) and self.groups is None
        if not (trusts_variance and self.model.distribution.traits.fixed_variance):
            return ()
        return overdispersion_advice(self.likelihood, self.estimate, self.problem.residual_df)

    @cached_property
    def design(self) -> "DesignSummary | None":
        """A survey's design with its design effects, which take a pass over the rows unless they were saved."""
        design = self.covariance.design
        if design is None or design.effects is not None:
            return design
        from oddsmith.uncertainty.survey.estimators import design_effects

        return replace(design, effects=design_effects(self.likelihood, self.estimate, self.covariance))

    @cached_property
    def deviances(self) -> Deviances:
        if self.summaries:
            return self.summaries.deviances
        if self.objective and (deviances := self.objective.deviances(self.estimate)):
            return deviances
        problem = self.problem
        null, null_size = null_deviance(problem.likelihood, self.estimate)
        residual = self.likelihood.deviance(self.estimate.parameters)
        return Deviances(residual, problem.residual_df, null, problem.observed_cells - null_size)


def fit_problem(problem: Problem) -> Fitted:
    """Estimate the parameters and their covariance, as the problem's request asks."""
    procedure = Procedure.of(problem)
    procedure.variance.check(problem)
    logger.info("Fitting %s to %d rows by %s", problem.formula.text, problem.sample.rows, procedure.estimator)
    with measuring_effort() as effort:
        solution = procedure.estimator.estimate(problem)
    problem = solution.problem or problem
    convergence = _convergence(solution.estimate, effort)
    logger.info("%s", convergence)
    covariance = allowing_for_bounds(procedure.variance.covariance(problem, solution), solution)
    absorbed_levels = solution.absorbed.level_counts if solution.absorbed else {}
    notes = (
        *problem.sample.notes,
        *aliasing_notes(problem.model.layout),
        *raw_exposure_notes(solution.likelihood, None if solution.absorbed else solution.estimate.parameters),
        *solution.notes,
        # A penalty removes most of that bias.
        *(() if procedure.estimator.penalty else incidental_parameter_notes(problem, absorbed_levels)),
        *covariance.notes,
    )
    return Fitted(
        problem,
        solution.objective.kind,
        solution.estimate,
        covariance,
        notes,
        solution.objective,
        convergence,
        solution.groups,
        correlation=solution.correlation,
        absorbed=solution.absorbed,
    )


def _convergence(estimate: Estimate, effort: Effort) -> Convergence:
    reason = estimate.termination.value
    if estimate.termination.converged and not estimate.converged:
        reason = "the search ended at a point that is not a maximum"
    elif estimate.converged and estimate.limits is not None:
        reason += ", with the infinite estimates held at their limits"
    return Convergence(estimate.converged, effort.iterations, effort.evaluations, estimate.decrement, reason)
