"""Fits and everything read from them, against lme4, lmerTest, glmmTMB and ordinal."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from example_data import RESPIRATORY, dataset
from multilevel_cases import FIXED, R, kinds, trial
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
SLEEP = "Reaction ~ Days + phase + (Days | Subject)"


def assert_matches(fit, figures, rtol=1e-3):
    table = fit.table().query("part != 'dispersion'")
    assert fit.loglik == pytest.approx(figures["loglik"], abs=1e-3)
    assert_allclose(table["estimate"], figures["estimate"], rtol=rtol, atol=2e-4)
    assert_allclose(table["std_error"], figures["std_error"], rtol=rtol)


@cache
def sleep(reml, formula=SLEEP):
    dropped = np.r_[3, 8:11, 25:31, 77, 101:108, 150] - 1
    frame = dataset("lme4", "sleepstudy").drop(index=dropped)
    return om.fit(
        formula,
        frame.assign(phase=pd.cut(frame["Days"], [-1, 2, 5, 9], labels=list("abc"))),
        om.Gaussian(reml),
        vcov="observed",
    )


def test_the_published_respiratory_fits():
    formula = f"{FIXED} + gender + age + C(centre) + (1 | subject)"
    fit = om.fit(formula, RESPIRATORY, vcov="observed")
    laplace = om.fit(formula, RESPIRATORY, quadrature=1)
    row = fit.table().set_index("term").loc["treatment[treatment]"]
    found = [fit.loglik, row["estimate"], row["std_error"], fit.variances()["estimate"][0]]
    assert_allclose(found, [-212.803, 2.134, 0.563, 2.038], atol=1.5e-3)
    assert laplace.loglik == pytest.approx(-214.1702, abs=1e-4)
    assert (kinds(fit), kinds(laplace)) == ([], ["approximation"])
    assert "adaptive quadrature" in str(fit) and "Laplace" in str(laplace)
    assert "Odds ratios are conditional on the group" in str(fit)


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("inflated", "TICKS ~ height + (1 | LOCATION)", om.Poisson(zero="height")),
        ("hurdle", "TICKS ~ height + (1 | LOCATION)", om.Poisson(hurdle="height")),
        ("crossed", "TICKS ~ height + (1 | LOCATION) + (1 | YEAR)", "negbin"),
        ("slopes", "y ~ trt + period + (1 + period | subject)", "poisson"),
        ("herds", "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", om.Binomial("cloglog")),
    ],
)
def test_laplace(name, formula, family):
    ticks = dataset("lme4", "grouseticks").eval("height = cHEIGHT / 30")
    frame = {"herds": dataset("lme4", "cbpp"), "slopes": dataset("MASS", "epil").drop(index=30)}.get(
        name, ticks
    )
    fit = om.fit(formula, frame, family, quadrature=1, vcov="observed")
    assert_matches(fit, R[name])
    assert_allclose(fit.variances().query("kind == 'sd'")["estimate"], R[name]["sd"], rtol=1e-3)


def test_ordinal_quadrature():
    wine = dataset("ordinal", "wine")
    fit = om.fit("rating ~ temp + contact + (1 | judge)", wine, om.Ordinal("probit"), vcov="observed")
    assert_matches(fit, R["wine"])
    share = R["wine"]["sd"] ** 2 / (R["wine"]["sd"] ** 2 + 1)
    assert fit.intraclass_correlation()["estimate"][0] == pytest.approx(share, rel=2e-3)


def test_group_effects_and_predictions():
    fit, figures = trial("observed"), R["trial"]
    assert_matches(fit, figures)
    effects = fit.group_effects()
    assert list(effects["level"]) == sorted(set(RESPIRATORY["subject"]))
    assert_allclose(effects[["estimate", "std_error"]].T, [figures["modes"], figures["mode_sds"]], atol=2e-3)
    for groups in ("known", "typical"):
        assert_allclose(fit.predict(groups=groups)["estimate"], figures[groups], atol=3e-4)


@pytest.mark.parametrize("vcov", ["auto", "observed"])
def test_measures_of_the_groups(vcov):
    fit = trial(vcov)
    fixed, varying, error = R["trial"]["fixed_variance"], R["trial"]["sd"] ** 2, np.pi**2 / 3
    columns = ["estimate", "conf_low", "conf_high"]
    sds = fit.variances()[columns].to_numpy()
    assert sds[0, 0] == pytest.approx(R["trial"]["sd"], rel=1e-3)
    assert_allclose(fit.intraclass_correlation()[columns], sds**2 / (sds**2 + error), rtol=1e-6)
    assert_allclose(fit.median_odds_ratio()[columns], np.exp(2**0.5 * sds * 0.67448975), rtol=1e-6)
    assert_allclose(
        fit.r_squared(), np.array([fixed, fixed + varying]) / (fixed + varying + error), rtol=1e-3
    )


def test_likelihood_ratios_and_profiles():
    fit, figures = trial("observed"), R["trial"]
    assert_allclose(fit.anova()["statistic"], figures["ratios"], atol=3e-3)
    assert_allclose(fit.table(ci="profile")[["conf_low", "conf_high"]][3:], [figures["profile"]], atol=3e-3)
    assert_allclose(fit.variances("profile")[["conf_low", "conf_high"]], [figures["sd_profile"]], atol=3e-3)


def test_a_variance_is_tested_at_its_boundary():
    row = om.compare(om.fit(FIXED, RESPIRATORY), trial()).iloc[1]
    statistic = 2 * (R["trial"]["loglik"] - R["trial"]["single"])
    assert row["test"] == "likelihood ratio at a boundary"
    assert row["statistic"] == pytest.approx(statistic, abs=2e-3)
    assert row["p_value"] == pytest.approx(stats.chi2.sf(statistic, 1) / 2, rel=2e-3, abs=0)


def test_a_comparison_uses_one_approximation():
    crossed = om.fit(f"{FIXED} + (1 | subject) + (1 | month)", RESPIRATORY, quadrature=1)
    table = om.compare(trial(), crossed)
    laplace = om.fit(f"{FIXED} + (1 | subject)", RESPIRATORY, quadrature=1)
    assert_allclose(table["loglik"], [laplace.loglik, crossed.loglik], atol=1e-6)
    assert abs(trial().loglik - laplace.loglik) > 1 and "Laplace" in str(table)


@pytest.mark.parametrize("name", ["reml", "ml"])
def test_linear_models_with_satterthwaites_degrees_of_freedom(name):
    fit, figures = sleep(name == "reml"), R[name]
    assert_matches(fit, figures, rtol=1e-5)
    assert_allclose(fit.table()["p_value"][:4], figures["p_value"], rtol=5e-3)
    assert_allclose([*fit.variances()["estimate"], fit.coef["sigma"]], figures["spreads"], rtol=1e-4)
    assert_allclose(
        fit.anova("wald")[["statistic", "den_df"]].T, [figures["f"], figures["den_df"]], rtol=1e-3
    )
    ratio = fit.anova().set_index("term")["statistic"]["phase"]
    assert ratio == pytest.approx(2 * (R["ml"]["loglik"] - R["ml"]["no_phase"]), abs=1e-4)
    assert ("REML" in fit.anova().attrs["test"]) == (name == "reml")
    assert_allclose(
        fit.group_effects()[["estimate", "std_error"]].T, [figures["modes"], figures["mode_sds"]], atol=1e-3
    )


def test_crossed_linear_model():
    fit = om.fit("diameter ~ 1 + (1 | plate) + (1 | sample)", dataset("lme4", "Penicillin"), "gaussian")
    assert_matches(fit, R["penicillin"], rtol=1e-5)
    variances = np.square(R["penicillin"]["spreads"])
    assert_allclose(fit.intraclass_correlation()["estimate"], variances[:2] / variances.sum(), rtol=1e-4)


def test_profiles_of_standard_deviations_and_a_correlation():
    bounds = sleep(False).variances("profile")[["conf_low", "conf_high"]]
    assert_allclose(bounds, R["ml"]["profile"], rtol=2e-3, atol=1e-3)


def test_reml_fits_are_compared_by_maximum_likelihood():
    for formula, name in [
        ("Reaction ~ Days + (Days | Subject)", "no_phase"),
        (SLEEP.replace("|", "||"), "uncorrelated"),
    ]:
        table = om.compare(sleep(True, formula), sleep(True))
        assert_allclose(table["loglik"], [R["ml"][name], R["ml"]["loglik"]], atol=1e-5)
        assert f"Model 1  {sleep(True, formula).formula}" in str(table) and "REML fits are refitted" in str(
            table
        )
        assert "REML" in str(om.side_by_side(sleep(True, formula), sleep(True)))
        assert "REML" not in str(om.compare(sleep(False, formula), sleep(False)))
        assert table["test"][1] == "likelihood ratio"
