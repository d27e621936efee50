"""Comparing fits to the same rows, by tests where they are nested and by information criteria."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.objective import Estimate
from oddsmith.families import Continuous
from oddsmith.fitting.common_approximation import on_common_approximation
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.likelihood_ratios import Baseline, ChiSquared, boundary_tail
from oddsmith.inference.testing.hypotheses import prefers_wald, wald_test
from oddsmith.inference.testing.nesting import Nesting, nesting, require_same_rows
from oddsmith.inference.testing.submodels import key_of
from oddsmith.inference.testing.variance_tests import allowing_for_overdispersion
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Basis


def comparison(fits: Sequence[Fitted]) -> pd.DataFrame:
    """A row for each fit, with its test against the fit before it."""
    for fitted in fits:
        require_same_kind(fits[0], fitted)
        fitted.require_converged("A comparison")
    for fitted in fits[1:]:
        require_same_rows(fits[0].problem, fitted.problem)
    fits, common = on_common_approximation(fits)
    # As in R, quasi-likelihood takes the dispersion of the largest model, which is least inflated by misfit.
    largest = max(fits, key=_size)
    tests = [{"test": ""}, *(_pair_test(pair, largest) for pair in pairwise(fits))]
    rows = [
        {
            "model": model_label(fitted.problem, [other.problem for other in fits]),
            **_measures(fitted, largest),
        }
        | test
        for fitted, test in zip(fits, tests, strict=True)
    ]
    table = pd.DataFrame(rows)
    if common:
        table.attrs["note"] = f"The models are compared with all group terms by {common}."
    elif any(map(_is_restricted, fits)):
        table.attrs["note"] = (
            "REML fits are refitted by maximum likelihood to be compared, so their log-likelihoods, AIC and BIC "
            "differ from those in their summaries."
        )
    last = ["statistic", "df", *(["den_df"] if "den_df" in table else []), "p_value"]
    return table.reindex(columns=[*rows[0], *last])


def _measures(fitted: Fitted, largest: Fitted) -> dict[str, Any]:
    if not fitted.problem.assumptions.include(Assumption.MAXIMUM):
        choices = {name: text for kept in fitted.supplements for name, text in kept.choices().items()}
        return {**choices, "parameters": _size(fitted), "qic": fitted.qic}
    return {**criteria(largest, _maximum(fitted).loglik, _size(fitted))}


def criteria(largest: Fitted, loglik: float, size: int) -> dict[str, float]:
    """The columns that measure a model of `size` parameters, among others of which this is the `largest`."""
    aic, bic = largest.information_criteria(loglik, size)
    named = {criterion_name(largest, "aic"): aic, criterion_name(largest, "bic"): bic}
    return {"parameters": size, "loglik": loglik, **named}


def criterion_name(fitted: Fitted, criterion: str) -> str:
    """Under quasi-likelihood, AIC and BIC are called QAIC and QBIC."""
    return criterion if fitted.problem.assumptions.include(Assumption.DISTRIBUTION) else f"q{criterion}"


def model_label(problem: Problem, problems: Sequence[Problem]) -> str:
    """The formula, with whatever else tells it from the other fits."""
    title = problem.model.distribution.wording.title
    titles = [title] if any(other.model.distribution.wording.title != title for other in problems) else []
    sides = [f"{option} ~ {text}" for option, text in problem.family.sides().items()]
    return "; ".join([problem.formula.text, *sides, *titles])


def _size(fitted: Fitted) -> int:
    return fitted.parameter_count


def _maximum(fitted: Fitted) -> Estimate:
    assert fitted.objective is not None
    return fitted.objective.for_tests(fitted.estimate)[1]


def _is_restricted(fitted: Fitted) -> bool:
    """Whether it is a REML fit, whose likelihood cannot be set against that of other fixed effects."""
    return _maximum(fitted) is not fitted.estimate


def _kind(fitted: Fitted) -> tuple[str, ...]:
    """What must be the same for two likelihoods to be set against each other."""
    distribution = fitted.model.distribution
    has_likelihood = fitted.problem.assumptions.include(Assumption.MAXIMUM)
    sets = fitted.problem.sets
    return (
        "a likelihood" if has_likelihood else "a working correlation",
        # A quasi-likelihood lacks the constant that would put two variance functions on one scale.
        "any variance" if has_likelihood else f"the {type(fitted.problem.family).__name__} family's variance",
        "no strata()" if sets is None else f"strata({':'.join(sorted(key_of(sets.key.term)))})",
        mention.option("method", fitted.procedure.estimator.method),
        "a density" if isinstance(distribution, Continuous) else "probabilities",
        "a joint likelihood" if distribution.traits.joint else "a sum of separate likelihoods",
        fitted.procedure.variance.label,
    )


def require_same_kind(one: Fitted, other: Fitted) -> None:
    for mine, theirs in zip(_kind(one), _kind(other), strict=True):
        if mine != theirs:
            raise OddsmithError(
                f"A fit with {mine} cannot be compared with one with {theirs}. Fit both in the same way."
            )


def _pair_test(pair: Sequence[Fitted], largest: Fitted) -> dict[str, Any]:
    """The test of the smaller of two fits against the larger, or why there is none."""
    small, large = sorted(pair, key=_size)
    if set(small.problem.formula.right.nuisance_factors) != set(large.problem.formula.right.nuisance_factors):
        # With an effect for each of many small levels, a likelihood ratio is not a χ².
        return {"test": "none for different absorbed factors"}
    within = nesting(small.problem, large.problem)
    if within is None:
        return {"test": "not nested"}
    if _size(small) == _size(large):
        # Without a likelihood, the same terms give other estimates under another working correlation.
        return {
            "test": "equivalent" if large.problem.assumptions.include(Assumption.MAXIMUM) else "same terms"
        }
    if not large.model.distribution.traits.joint:
        return {"test": "none for separate models"}
    return nested_test(small, large, within, largest)


def needs_constraints(fitted: Fitted) -> bool:
    """Whether a smaller model is tested within this one, since the two likelihoods alone will not do."""
    is_adjusted = fitted.covariance.basis not in (Basis.INFORMATION, Basis.QUASI_LIKELIHOOD)
    return is_adjusted or prefers_wald(fitted) or fitted.procedure.estimator.penalty is not None


def nested_test(small: Fitted, large: Fitted, within: Nesting, scaled_by: Fitted) -> dict[str, Any]:
    """The test that the larger fit's method and covariance call for, as a row of a table.

    The likelihood ratio is 2 (loglik of `large` - loglik of `small`), a χ² on the difference of their sizes.
    At a boundary, it is a mixture of χ²s (Self and Liang, 1987). Under quasi-likelihood, it is divided by the
    dispersion of `scaled_by`.
    """
    df = _size(large) - _size(small)
    trusts_likelihood = large.problem.assumptions.include(Assumption.LIKELIHOOD)
    is_penalised = large.procedure.estimator.penalty is not None
    if within.rows is None:
        if is_penalised or large.is_least_squares or not trusts_likelihood:
            return {"test": "none with this method or these errors"}
    elif prefers_wald(large) and not within.boundary:
        name = "F" if large.is_least_squares and trusts_likelihood else "Wald"
        return {"test": name, **wald_test(large, within.rows, within.values).columns()}
    baseline = Baseline.of(large, "A likelihood-ratio test")
    # Under quasi-likelihood, all the tests share the dispersion of one model.
    is_quasi = large.covariance.basis is Basis.QUASI_LIKELIHOOD
    calibrated = Baseline.of(scaled_by, "A likelihood-ratio test") if is_quasi else baseline
    if within.rows is not None and not within.boundary:
        calibrated = calibrated.for_hypothesis(within.rows)
    if is_penalised:
        # Each fit has a penalty of its own, so the smaller is fitted again under the larger's.
        assert within.rows is not None
        statistic = calibrated.statistic(baseline.restricted(within.rows, within.values), baseline.estimate)
        return {"test": "penalised likelihood ratio", **ChiSquared(statistic, df, calibrated.df).columns()}
    statistic = calibrated.statistic(_maximum(small), baseline.estimate)
    if within.boundary:
        statistic = allowing_for_overdispersion(statistic, small, large)
        columns = ChiSquared(statistic, df).columns() | {"p_value": boundary_tail(statistic, df)}
        return {"test": "likelihood ratio at a boundary", **columns}
    name = "likelihood ratio" if np.isinf(calibrated.df) else "scaled likelihood ratio"
    return {"test": name, **ChiSquared(statistic, df, calibrated.df).columns()}
