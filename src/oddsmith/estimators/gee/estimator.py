"""The estimator: from the fit of independent rows to the solution of the equations."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith import mention
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.estimator import ExtremumEstimator, Solution
from oddsmith.estimators.gee.equations import Equations
from oddsmith.estimators.gee.feedback import amplification, feedback_matters
from oddsmith.estimators.gee.panel import Panel
from oddsmith.estimators.gee.scoring import Iterate, evaluate, solve
from oddsmith.estimators.gee.structures import STRUCTURES
from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.single_level import MaximumLikelihood
from oddsmith.estimators.units import WholeUnits
from oddsmith.families import Binomial, Gaussian, Poisson
from oddsmith.model.problem import Problem
from oddsmith.optimize.optimum import Termination
from oddsmith.optimize.subspace import Subspace

_NOT_CONVERGED = Note.advising(
    "convergence",
    (),
    "The estimating equations did not converge, so these are not their solution and have no standard errors.",
    "Try a simpler working correlation, or clustered errors alone.",
)


class WorkingIndependence(LogLikelihood):
    """The equations have no objective of their own. This one, of independent rows, gives their start."""

    @property
    def kind(self) -> str:
        return "generalised estimating equations (GEE)"


@dataclass(frozen=True)
class EstimatingEquations(ExtremumEstimator):
    """A model of the mean over all clusters, whose rows are weighted by a working `correlation`.

    The estimates are consistent whether or not that correlation is right (Liang and Zeger, 1986).
    """

    correlation: str
    time: str | None = None
    has_sampling_weights: bool = False

    def estimate(self, problem: Problem) -> Solution:
        self._require_suitable(problem)
        panel = Panel.of(problem, self.time, self.has_sampling_weights)
        if panel.count < 2:
            raise OddsmithError(
                f"{':'.join(problem.cluster_columns)!r} has only one value, and GEE needs at least two clusters."
            )
        structure, panel = STRUCTURES[self.correlation].initial(panel)
        first = evaluate(Equations(problem.model, _independent_fit(problem).parameters, structure), panel)
        if first is None:
            raise OddsmithError(
                "The model fits the rows exactly, which leaves no residuals for a working correlation. Use "
                f"fewer terms, or leave out {mention.option('correlation')}."
            )
        last, termination = solve(first, panel)
        equations, estimate = _estimate(problem, last, termination)
        structure = equations.structure
        units = WholeUnits(
            panel.parts,
            equations.units,
            panel.count,
            problem.model.layout.size,
        )
        correlation = WorkingCorrelation(
            self.correlation,
            *structure.display(panel),
            last.dispersion,
            panel.count,
            panel.smallest,
            panel.largest,
        )
        if estimate.converged and feedback_matters(structure, panel):
            amplified = np.eye(len(estimate.parameters))
            amplified[: equations.width, : equations.width] = amplification(last, panel)
            correlation = replace(correlation, amplification=amplified)
        return Solution(
            WorkingIndependence(problem.likelihood),
            estimate,
            structure.notes if estimate.converged else (_NOT_CONVERGED,),
            units_of=lambda columns: units,
            correlation=correlation,
        )

    def _require_suitable(self, problem: Problem) -> None:
        distribution = problem.model.distribution
        is_plain_poisson = isinstance(problem.family, Poisson) and distribution.traits.canonical
        if not (is_plain_poisson or isinstance(problem.family, Binomial | Gaussian)):
            raise OddsmithError(
                f"{mention.option('correlation')} is for binomial, gaussian and plain Poisson models, and "
                f"not for this one ({distribution.wording.title}). Leave it out: "
                f"{mention.option('cluster')} alone gives valid errors for every family."
            )
        if problem.formula.right.strata is not None:
            raise OddsmithError(
                f"{mention.option('correlation')} cannot be used with strata(). Leave it out, or enter the "
                "factor with C()."
            )
        if not problem.model.layout.sections[0].stop:
            raise OddsmithError(
                f"The model has no coefficients to estimate. Leave out {mention.option('correlation')}."
            )
        if self.time is not None and problem.request.weights is not None:
            raise OddsmithError(
                f"{mention.option('weights')} repeat a row within its cluster, where each value of "
                f"{self.time} can occur only once. To weight whole clusters, use "
                f"{mention.option('sampling_weights')}."
            )


def _independent_fit(problem: Problem) -> Estimate:
    """The start of the search, which must be finite and inside the range of the mean."""
    estimate = MaximumLikelihood().estimate(problem).estimate
    if estimate.limits is not None:
        names = (
            name for name, limit in zip(problem.model.layout.names, estimate.limits, strict=True) if limit
        )
        raise OddsmithError(
            f"Separation: {problem.model.distribution.outcome.name} is predicted perfectly in some rows, so "
            f"there is no finite estimate of {listing(names)}, and GEE cannot be fitted. Merge or drop "
            f"those levels, or leave out {mention.option('correlation')} to see the cause and the other "
            "estimates."
        )
    if len(estimate.space.rows):
        raise OddsmithError(
            "Some rows have a fitted risk of exactly 0 or 1, where GEE would give them infinite weight. "
            'For risk ratios use the "poisson" family, and for risk differences the "gaussian" one, '
            "with the same correlation."
        )
    if not estimate.converged:
        raise OddsmithError(
            "The fit of independent rows, from which GEE starts, did not converge. Simplify the model."
        )
    return estimate


def _estimate(problem: Problem, last: Iterate, termination: Termination) -> tuple[Equations, Estimate]:
    """A linear model's sigma² becomes RSS / (n - k) at the solution, and the information follows it."""
    model = problem.model
    parameters = last.equations.parameters.copy()
    information = last.information
    if model.distribution.linear_model is not None:
        variance_ratio = last.dispersion * problem.sample.nobs / problem.residual_df
        parameters[model.sigma_index] += np.log(variance_ratio) / 2
        information = np.pad(information / variance_ratio, (0, 1))
        information[-1, -1] = 2 * problem.sample.nobs
    estimate = Estimate(
        parameters,
        np.nan,
        np.nan,
        information,
        Subspace.whole(len(parameters)),
        termination.converged,
        termination=termination,
        decrement=last.decrement,
    )
    return replace(last.equations, parameters=parameters), estimate
