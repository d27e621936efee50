"""Likelihood-ratio tests over imputations, and comparisons of pooled fits.

Wald's tests need nothing here: a pooled covariance makes them D1. The names D1 to D3 are Schafer's (1997).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.likelihood_ratios import Baseline, ChiSquared, upper_tail, warn_of_failures
from oddsmith.inference.testing.anova import anova, containing, removes_main_part, scopes
from oddsmith.inference.testing.comparison import comparison, model_label, require_same_kind
from oddsmith.inference.testing.hypotheses import prefers_wald, wald_test
from oddsmith.inference.testing.nesting import nesting, require_same_rows
from oddsmith.inference.testing.submodels import Key, Submodels
from oddsmith.uncertainty.rubin import joint_df


@dataclass(frozen=True, eq=False)
class PooledModel:
    """A `pooled` fit with the imputations' own `fits`, which a saved model lacks."""

    pooled: Fitted
    fits: Sequence[Fitted]

    def require_fits(self, purpose: str, remedy: str) -> None:
        if not self.fits:
            raise OddsmithError(
                f"{purpose} needs the imputations, which a saved model does not hold. {remedy}"
            )


def pooled_anova(model: PooledModel, test: str, part: str | None) -> pd.DataFrame:
    """D1, unless likelihood ratios are asked for, or an infinite estimate leaves no Wald test."""
    require_choice("test", test, ("auto", "lr", "wald"))
    pooled = model.pooled
    is_separated = pooled.estimate.direction is not None
    if test == "auto" and is_separated and model.fits and not prefers_wald(model.fits[0]):
        test = "lr"
    if test != "lr" or pooled.is_least_squares:
        return _titled(anova(pooled, "wald", part), "Wald F, pooled by D1")
    model.require_fits(
        "A likelihood-ratio test", f"Use {mention.option('test', 'wald', flag='--anova-test')}."
    )
    pooled.require_converged("anova")
    if not all(fitted.has_plain_likelihood for fitted in model.fits):
        tables = [anova(fitted, "lr", part) for fitted in model.fits]
        labels = tables[0].filter(["part", "term"]).to_dict("records")
        by_term = zip(*(table.to_dict("records") for table in tables), strict=True)
        rows = [label | _d2(tests).columns() for label, tests in zip(labels, by_term, strict=True)]
        return _titled(
            pd.DataFrame(rows, columns=None if rows else tables[0].columns),
            "likelihood-ratio F, pooled by D2",
        )
    baselines = [
        Baseline.of(
            fitted, "A likelihood-ratio test", f"Use {mention.option('test', 'wald', flag='--anova-test')}."
        )
        for fitted in model.fits
    ]
    rows = [
        label | row for label, submodels in scopes(pooled, part) for row in _d3_rows(baselines, submodels)
    ]
    table = pd.DataFrame(rows, columns=None if rows else ["term", "statistic", "df", "p_value"])
    warn_of_failures(list(table["term"][table["statistic"].isna() & (table["df"] > 0)]))
    return _titled(table, "likelihood-ratio F, pooled by D3")


def _titled(table: pd.DataFrame, test: str) -> pd.DataFrame:
    table.attrs |= {"test": test, "title": f"Tests of each term (type II, {test})"}
    return table


def _d3_rows(baselines: Sequence[Baseline], submodels: Submodels) -> Iterator[dict[Any, Any]]:
    """Meng and Rubin's (1992) test of each term.

    With d the mean likelihood ratio at each imputation's own estimates, and e that at the pooled estimates,
    r = (m + 1) (d - e) / (k (m - 1)) and D3 = e / (k (1 + r)) for k constraints.
    """
    m = len(baselines)
    traits = baselines[0].objective.likelihood.model.distribution.traits

    def mean_value(points: Sequence[Array]) -> float:
        pairs = zip(baselines, points, strict=True)
        return float(np.mean([baseline.objective(point, 1).value for baseline, point in pairs]))

    @cache
    def without(dropped: frozenset[Key]) -> tuple[Array, int]:
        """The mean log-likelihood without these terms, at own and at pooled estimates, and their df."""
        rows = submodels.working(submodels.rows(dropped))
        count = len(rows) + (traits.unidentified_at_null if removes_main_part(submodels, rows) else 0)
        estimates = [baseline.restricted(rows) for baseline in baselines]
        if not all(estimate.converged for estimate in estimates):
            return np.full(2, np.nan), count
        points = [estimate.parameters for estimate in estimates]
        return np.array([mean_value(points), mean_value([np.mean(points, axis=0)] * m)]), count

    for key, label in submodels.terms.items():
        higher = containing(submodels, key)
        upper, constraints_before = without(higher)
        lower, constraints_after = without(higher | {key})
        count = constraints_after - constraints_before
        at_own, at_pooled = np.maximum(2 * (upper - lower), 0)
        increase = max((m + 1) * (at_own - at_pooled) / (max(count, 1) * (m - 1)), 0.0)
        test = ChiSquared(at_pooled / (1 + increase), count, joint_df(m, max(count, 1), increase))
        yield {"term": label, **test.columns()}


def _d2(tests: Sequence[dict[Any, Any]]) -> ChiSquared:
    """Li, Meng, Raghunathan and Rubin's (1991) test, from each imputation's own as a row of a table.

    For χ²s d on k df, r = (1 + 1/m) var(√d) and D2 = (mean(d) / k - r (m + 1) / (m - 1)) / (1 + r). An F is first
    replaced by the χ² with the same p-value.
    """
    from scipy.special import chdtri

    m = len(tests)
    count = tests[0]["df"]
    if not count:
        return ChiSquared(np.nan, 0)
    statistics = np.array([test["statistic"] for test in tests], float)
    is_f = np.isfinite([test.get("den_df", np.inf) for test in tests])
    equivalents = chdtri(count, [test["p_value"] for test in tests])
    # A p-value that underflows has no equivalent, and the F is then as good as a χ².
    statistics = np.where(is_f, np.where(np.isinf(equivalents), count * statistics, equivalents), statistics)
    increase = (1 + 1 / m) * np.sqrt(statistics).var(ddof=1)
    statistic = np.maximum(statistics.mean() - count * increase * (m + 1) / (m - 1), 0) / (1 + increase)
    with np.errstate(divide="ignore"):
        return ChiSquared(
            float(statistic), count, float(count ** (-3 / m) * (m - 1) * (1 + 1 / increase) ** 2)
        )


def pooled_comparison(models: Sequence[PooledModel]) -> pd.DataFrame:
    """A row for each model, with its test against the one before it."""
    for model in models:
        model.require_fits("A comparison", "Fit the models again.")
        model.pooled.require_converged("A comparison")
        require_same_kind(models[0].fits[0], model.fits[0])
    for model in models[1:]:
        for one, other in zip(models[0].fits, model.fits, strict=True):
            require_same_rows(one.problem, other.problem)
    problems = [model.pooled.problem for model in models]
    tests = [{"test": ""}, *map(_pair_test, pairwise(models))]
    table = pd.DataFrame(
        {"model": model_label(model.pooled.problem, problems), "parameters": model.pooled.parameter_count}
        | test
        for model, test in zip(models, tests, strict=True)
    )
    table = table.reindex(columns=["model", "parameters", "test", "statistic", "df", "den_df", "p_value"])
    table.attrs["note"] = "Pooled fits have no single likelihood, and so no AIC or BIC."
    return table


def _pair_test(pair: Sequence[PooledModel]) -> dict[str, Any]:
    """D1 where the smaller model constrains the larger's coefficients, and otherwise D2."""
    small, large = sorted(pair, key=lambda model: model.pooled.parameter_count)
    fits = list(zip(small.fits, large.fits, strict=True))
    factors = [set(model.pooled.problem.formula.right.nuisance_factors) for model in pair]
    if factors[0] != factors[1]:
        return {"test": "none for different absorbed factors"}
    nestings = [nesting(inner.problem, outer.problem) for inner, outer in fits]
    if not all(nestings):
        return {"test": "not nested"}
    if small.pooled.parameter_count == large.pooled.parameter_count:
        return {"test": "equivalent"}
    layout = large.pooled.model.layout
    within = next(
        within for within, fitted in zip(nestings, large.fits, strict=True) if fitted.model.layout is layout
    )
    assert within is not None
    is_finite = large.pooled.estimate.direction is None
    if within.rows is not None and is_finite and large.pooled.model.distribution.traits.joint:
        return {"test": "Wald, pooled by D1", **wald_test(large.pooled, within.rows, within.values).columns()}
    tests = [comparison(both).iloc[1].to_dict() for both in fits]
    if np.isnan(tests[0]["df"]):
        return {"test": tests[0]["test"]}
    test = _d2(tests)
    columns = test.columns()
    if not within.boundary:
        return {"test": "likelihood ratio, pooled by D2", **columns}
    # The same mixture as for one set of data (Self and Liang, 1987).
    fewer = upper_tail(test.statistic, test.df - 1, test.den_df) if test.df > 1 else 0.0
    p_value = (test.p_value + fewer) / 2 if test.statistic else 1.0
    return {"test": "likelihood ratio at a boundary, pooled by D2", **columns, "p_value": p_value}
