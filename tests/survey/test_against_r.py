"""Design-based fits, tests, margins and tables against R's survey package."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from survey_cases import DESIGNS, DOMAIN, NHANES, NHANES_DESIGN, SAMPLE, R, assert_figures

import oddsmith as om


def assert_fit(fit, expected):
    table = fit.table()
    assert_figures(table, expected)
    t = np.divide(expected["estimate"], expected["std_error"])
    np.testing.assert_allclose(table["p_value"], 2 * stats.t.sf(abs(t), expected["df"]), rtol=1e-4)


@pytest.mark.parametrize("name", DESIGNS)
def test_each_design(name):
    assert_fit(om.fit("y ~ x + g", SAMPLE, survey=DESIGNS[name]), R["designs"][name])


@pytest.mark.parametrize("name", DESIGNS)
def test_a_domain_of_each_design(name):
    assert_fit(om.fit("y ~ x + g", SAMPLE, survey=DESIGNS[name], where=DOMAIN), R["domains"][name])


@pytest.mark.parametrize(
    ("name", "formula", "family", "design"),
    [
        ("probit", "y ~ x + g", om.Binomial("probit"), "clusters"),
        ("poisson", "count ~ x + g", "poisson", "clusters"),
        ("gaussian", "score ~ x + g", "gaussian", "clusters"),
        ("gaussian_jk", "score ~ x + g", "gaussian", "jk"),
        ("multinomial", "grade ~ x", "multinomial", "clusters"),
    ],
)
def test_families(name, formula, family, design):
    table = om.fit(formula, SAMPLE, family, survey=DESIGNS[design]).table()
    assert_figures(table[table["term"] != "sigma"], R["families"][name])


def test_an_ordinal_model():
    table = om.fit("grade ~ x + g", SAMPLE, "ordinal", survey=DESIGNS["clusters"]).table()
    # svyolr takes its Hessian by finite differences.
    assert_figures(table, R["families"]["ordinal"], rtol=1e-4)


def test_a_negative_binomial_model():
    table = om.fit("count ~ x", SAMPLE, "negbin", survey=DESIGNS["clusters"]).table()
    estimate, error = (np.array(R["families"]["negbin"][column]) for column in ("estimate", "std_error"))
    estimate[-1] = np.exp(estimate[-1])
    error[-1] *= estimate[-1]
    assert_figures(table, {"estimate": estimate, "std_error": error})


@pytest.mark.parametrize("name", R["margins"])
def test_margins_allow_for_the_sampling_of_the_covariates(name):
    fit = om.fit("y ~ x + g", SAMPLE, survey=DESIGNS[name])
    by_kind = [fit.margins("g", kind=kind) for kind in ("mean", "difference", "ratio")]
    table = pd.concat([*by_kind, fit.margins("x"), fit.margins("x", by="g")])
    assert_figures(table, R["margins"][name])


@pytest.mark.parametrize("name", R["tables"])
def test_a_cross_table(name):
    table = om.crosstab(SAMPLE, "g", "grade", survey=DESIGNS[name])
    assert_figures(table.shares.sort_values(["outcome", "exposure"]), R["tables"][name])
    assert_rao_scott(table, R["tables"][name]["test"])


def assert_rao_scott(table, expected):
    found = table.tests[["statistic", "df", "den_df", "p_value"]].iloc[0]
    np.testing.assert_allclose(
        found, [expected["statistic"], *expected["df"], expected["p_value"]], rtol=1e-6
    )


@pytest.fixture(scope="module")
def cholesterol():
    return om.fit("HI_CHOL ~ C(race) + agecat + C(RIAGENDR)", NHANES, survey=NHANES_DESIGN)


def test_nhanes(cholesterol):
    assert_fit(cholesterol, R["nhanes"] | {"df": 16})
    assert cholesterol.population == pytest.approx(R["nhanes"]["population"])
    predicted = cholesterol.predict({"race": 2, "agecat": "(39,59]", "RIAGENDR": 2})
    np.testing.assert_allclose(
        predicted[["estimate", "std_error"]].iloc[0], R["nhanes"]["predicted"], rtol=1e-6
    )


def test_terms_get_the_adjusted_wald_test(cholesterol):
    tests = cholesterol.anova().iloc[:2]
    statistic = np.array(R["nhanes"]["chi_squared"]) * (16 - 3 + 1) / (16 * 3)
    np.testing.assert_allclose(tests["statistic"], statistic, rtol=1e-6)
    np.testing.assert_allclose(tests["p_value"], stats.f.sf(statistic, 3, 14), rtol=1e-5)
    smaller = om.fit("HI_CHOL ~ agecat + C(RIAGENDR)", NHANES, survey=NHANES_DESIGN)
    assert om.compare(smaller, cholesterol)["p_value"].iloc[1] == pytest.approx(tests["p_value"][0])


def test_the_design_effect_of_an_intercept_is_that_of_the_mean():
    fit = om.fit("HI_CHOL ~ 1", NHANES, survey=NHANES_DESIGN)
    assert fit.design_effects["Intercept"] == pytest.approx(R["nhanes"]["design_effect"], rel=1e-6)


def test_the_cross_table_of_nhanes():
    table = om.crosstab(NHANES, "race", "HI_CHOL", survey=NHANES_DESIGN)
    assert_rao_scott(table, R["nhanes"]["table"])
    assert (
        table.counts.to_numpy().tolist() == pd.crosstab(NHANES["race"], NHANES["HI_CHOL"]).to_numpy().tolist()
    )
    for name in ("odds_ratios", "risk_ratios"):
        ratios = np.exp(R["nhanes"][name]["estimate"][1:])
        expected = {"estimate": ratios, "std_error": ratios * R["nhanes"][name]["std_error"][1:]}
        assert_figures(getattr(table, name), expected)
    share = table.shares.query("exposure == 2 and outcome == 1")[["conf_low", "conf_high"]].iloc[0]
    np.testing.assert_allclose(share, R["nhanes"]["share"], rtol=1e-6)
