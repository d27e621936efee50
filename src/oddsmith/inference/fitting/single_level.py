"""Fitting a model without group terms."""

from dataclasses import replace

import numpy as np

from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.firth import JeffreysPenalised
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.notes import aliasing_notes, estimate_notes
from oddsmith.estimators.objective import Estimate
from oddsmith.inference.covariance import covariance_of
from oddsmith.inference.fitted import Fitted, residual_df
from oddsmith.model.problem import Problem


def fit_single_level(problem: Problem) -> Fitted:
    likelihood, distribution = problem.likelihood, problem.model.distribution
    if distribution.estimated_scale and residual_df(problem) <= 0:
        raise OddsmithError(
            "The model has a coefficient for every row, so no error is left. Use fewer terms."
        )
    objective = (
        JeffreysPenalised(likelihood) if problem.request.method == "firth" else LogLikelihood(likelihood)
    )
    estimate = objective.maximise()
    distribution.check_estimate(problem.model.layout.reported(estimate.parameters))
    if distribution.estimated_scale:
        estimate = _with_unbiased_scale(problem, estimate)
    limit = replace(likelihood, model=replace(problem.model, direction=estimate.direction))
    covariance = covariance_of(problem.request, limit, estimate, residual_df(problem))
    notes = (
        *problem.sample.notes,
        *aliasing_notes(problem.model.layout),
        *estimate_notes(likelihood, estimate),
    )
    return Fitted(problem, objective.kind, estimate, covariance, notes, objective)


def _with_unbiased_scale(problem: Problem, estimate: Estimate) -> Estimate:
    """Divide the residual sum of squares by its degrees of freedom, as `lm` does. The log-likelihood stays."""
    share = residual_df(problem) / problem.sample.nobs
    parameters = estimate.parameters.copy()
    parameters[-1] -= np.log(share) / 2
    return replace(estimate, parameters=parameters, information=estimate.information * share)
