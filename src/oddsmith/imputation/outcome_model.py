"""The analysis model as a regression of the imputation model, which needs a true distribution of the outcome."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array, Factor, Table, is_missing
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import (
    BetaBinomial,
    Binomial,
    Counts,
    Distribution,
    Family,
    Multinomial,
    NegativeBinomial,
)
from oddsmith.formula import RightHandSide
from oddsmith.imputation.outcome_shape import OutcomeShape, departs_from_normal, is_resolved, spread_index
from oddsmith.imputation.parameter_draws import Posterior, starting_parameters
from oddsmith.imputation.regression import ColumnOutcome, Regression
from oddsmith.imputation.scales import Categories, Intervals, Numbers, Scale
from oddsmith.imputation.study import Study
from oddsmith.model.problem import Problem, prepare
from oddsmith.model.request import Request

# Counts are overdispersed if Pearson's statistic is so many standard errors above its degrees of freedom.
_OVERDISPERSED = 3.0


def outcome_regression(
    study: Study, table: Table, right: RightHandSide, counted: Array
) -> tuple[Regression, Family]:
    """The regression of the outcome on `right` in a completed table, and the family that the analysis has.

    Where that family models only the mean, the regression has the nearest one that also fits the variance.
    """
    formula = replace(study.formula, right=replace(right, groups=())).text

    def regression_in(family: Family | None) -> tuple[Problem, Regression]:
        problem = prepare(Request(formula, family), table)
        return problem, Regression.of(
            problem, table, _outcome(study, problem, table), counted, study.groupings
        )

    problem, regression = regression_in(study.request.family)
    nearest = _nearest_distribution(problem.family, regression, study, table)
    if nearest is not None:
        _, regression = regression_in(nearest)
    return regression, problem.family


def _nearest_distribution(
    family: Family, regression: Regression, study: Study, table: Table
) -> Family | None:
    distribution = regression.model.distribution
    if distribution.traits.quasi_likelihood:
        raise OddsmithError(
            f"{distribution.outcome.name!r} holds shares, which have no distribution to impute with. Impute "
            'with cbind(events, failures), or with the family "gaussian".'
        )
    traits = distribution.traits
    outcome = distribution.outcome
    is_binary = len(outcome.levels) == 2
    if not traits.joint:
        return Multinomial()
    if traits.fixed_variance and not traits.working_variance and _is_overdispersed(regression, study, table):
        if isinstance(distribution, Counts):
            return NegativeBinomial(**vars(family))
        if is_binary:
            keeps_link = distribution.constraints is None
            return BetaBinomial(getattr(family, "link", "logit") if keeps_link else "logit")
    # Normal intercepts would take a bounded link's risks past 0 or 1.
    is_bounded = is_binary and distribution.constraints is not None and bool(study.groupings)
    if traits.working_variance or is_bounded:
        return Binomial(event=outcome.levels[-1] if is_binary and not outcome.grouped else None)
    return None


def _is_overdispersed(regression: Regression, study: Study, table: Table) -> bool:
    """Pearson's test in the complete rows, as the squared score of the main predictor over its variance."""
    if (fit := _complete_case_fit(regression, study, table)) is None:
        return False
    y, eta = fit
    distribution = regression.model.distribution
    variances = distribution.expected_information(y, eta)[0, 0]
    squares = (distribution.derivatives(y, eta, 1)[1][0] ** 2 / variances)[variances > 0]
    freedom = y.shape[1] - len(regression.centre)
    return bool(squares.sum() > freedom + _OVERDISPERSED * np.sqrt(2 * freedom))


def linear_outcome_shape(
    regression: Regression, study: Study, table: Table, covariates: Array
) -> OutcomeShape | None:
    """That of a linear model, if the complete rows speak against normal errors of one variance, and that matters.

    `covariates` (n, p) are those without blanks, as standardised numbers.
    """
    has_weighed_cells = bool(set(study.incomplete) & set(regression.columns)) or (
        bool(study.auxiliary) and study.outcome[0] in study.incomplete
    )
    if not has_weighed_cells or (fit := _complete_case_fit(regression, study, table)) is None:
        return None
    means = fit[1][0]
    residuals = fit[0][0] - means
    if not is_resolved(means, residuals):
        return None
    v = spread_index(means, residuals, covariates, _rows_with((*study.outcome, *study.covariates), study))
    if not (v.any() or departs_from_normal(means, residuals)):
        return None
    intervals = Intervals.of(regression.y(table, np.flatnonzero(_rows_with(study.outcome, study)))[0])
    return OutcomeShape.of(intervals, v) if len(intervals.starts) > 1 else None


def _complete_case_fit(regression: Regression, study: Study, table: Table) -> tuple[Array, Array] | None:
    """The complete rows' outcomes (R, n) and fitted predictors (K, n), unless there are too few to fit."""
    complete = _rows_with((*study.outcome, *study.covariates), study)
    if complete.sum() <= len(regression.centre):
        return None
    regression = replace(regression, counted=complete)
    parameters = starting_parameters(regression, table)
    posterior = Posterior(regression, table, parameters)
    return posterior.y, posterior.eta(parameters)


def _rows_with(names: Sequence[str], study: Study) -> Array:
    """Which rows have nothing to be imputed in these columns."""
    blanks = [is_missing(study.table.columns[name]) for name in study.incomplete if name in names]
    return ~np.logical_or.reduce([np.zeros(len(study.table), bool), *blanks])


def _outcome(study: Study, problem: Problem, table: Table) -> ColumnOutcome | Array:
    distribution = problem.model.distribution
    name = study.outcome[0]
    if name not in study.incomplete:
        return problem.response.encode(table, distribution).astype(float)
    return ColumnOutcome(name, _scale(distribution, table, name))


def _scale(distribution: Distribution, table: Table, name: str) -> Scale:
    column = table.columns[name]
    levels = distribution.outcome.levels
    if isinstance(column, Factor):
        if not levels:
            raise OddsmithError(f"To impute the outcome {name!r} in this family, give it as numbers.")
        return Categories(np.array([column.levels.index(level) for level in levels], column.codes.dtype))
    if levels:
        return Categories(np.array(levels, float))
    return Numbers(distribution.outcome.spread)
