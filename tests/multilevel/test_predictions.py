"""Averages over the population of groups, simulation and the bootstrap."""

import json

import numpy as np
import pandas as pd
import pytest
from catalogue import Entry, estimates
from example_data import RESPIRATORY, RESPIRATORY_FILE, dataset
from multilevel_cases import FIXED, chances, drawn, grid, trial
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import oddsmith as om
from oddsmith.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
(NODES,), LOG_WEIGHTS = grid(1, step=0.1, reach=8)


def averaged(eta, sd):
    return expit(np.asarray(eta)[:, None] + sd * NODES) @ np.exp(LOG_WEIGHTS)


@pytest.mark.parametrize("family", [om.Binomial("probit"), om.Ordinal(), om.Poisson(zero="x")], ids=repr)
def test_population_predictions_are_integrals(family):
    frame = drawn(Entry(family), sd=0.35)
    fit = om.fit("y ~ x + (1 | a) + (1 | b)", frame, family)
    sd = np.linalg.norm(fit.variances()["estimate"])
    each = chances(family, estimates(fit), frame[["x"]].to_numpy()[:5], {"main": sd * NODES}) @ np.exp(
        LOG_WEIGHTS
    )
    expected = each.T if isinstance(family, om.Ordinal) else (np.arange(len(each)) @ each)[:, None]
    assert sd > 0
    assert_allclose(fit.predict(frame[["x"]][:5], interval=False, groups="population"), expected, rtol=1e-5)


def test_a_new_group_gets_the_population_prediction():
    rows = RESPIRATORY[:3].assign(subject=[1, 9999, 2])
    known, population = trial().predict(rows), trial().predict(rows, groups="population")
    assert_allclose(known.iloc[1], population.iloc[1])
    assert_allclose(known.iloc[0], trial().predict().iloc[0])


def test_margins_for_each_kind_of_group():
    fit = trial()
    sd, effect = fit.variances()["estimate"][0], fit.coef["treatment[treatment]"]
    eta = {
        groups: logit(fit.predict(RESPIRATORY.assign(treatment="placebo"), groups=groups)["estimate"])
        for groups in ("known", "typical")
    }
    expected = {groups: (expit(own + effect) - expit(own)).mean() for groups, own in eta.items()}
    expected["population"] = (averaged(eta["typical"] + effect, sd) - averaged(eta["typical"], sd)).mean()
    for groups, value in expected.items():
        assert fit.margins("treatment", groups=groups)["estimate"][0] == pytest.approx(value, rel=1e-6)


def test_the_error_of_a_population_mean_includes_that_of_the_variance():
    frame = pd.DataFrame({"g": np.repeat(np.arange(40), 5)})
    random = np.random.default_rng(0)
    frame["y"] = random.poisson(np.exp(3 + random.normal(size=40))[frame["g"]])
    fit = om.fit("y ~ 1 + (1 | g)", frame, "poisson")
    row, sd = fit.predict(groups="population").iloc[0], fit.variances()["estimate"][0]
    assert row["estimate"] == pytest.approx(np.exp(fit.coef.iloc[0] + sd**2 / 2), rel=1e-6)
    # With this many counts the groups' effects are nearly observed, as a normal sample is.
    assert row["std_error"] / row["estimate"] == pytest.approx(np.sqrt((sd**2 + sd**4 / 2) / 40), rel=0.04)


def test_intraclass_correlation_of_counts_and_of_nested_groups():
    frame = drawn(Entry(om.Poisson()), groups=45, sd=0.6)
    fit = om.fit("y ~ 1 + (1 | b/a)", frame, "poisson")
    inner, outer = fit.variances()["estimate"] ** 2
    error = np.log1p(1 / np.exp(fit.coef.iloc[0] + (inner + outer) / 2))
    expected = np.array([inner + outer, outer]) / (inner + outer + error)
    assert_allclose(fit.intraclass_correlation()["estimate"], expected)


def test_simulated_rows_of_one_group_share_its_new_effect():
    fit = trial()
    draws = fit.simulate(400, seed=1).to_numpy(float)
    eta, sd = logit(fit.predict(groups="typical")["estimate"].to_numpy()), fit.variances()["estimate"][0]
    both = (expit(eta[::4, None] + sd * NODES) * expit(eta[1::4, None] + sd * NODES)) @ np.exp(LOG_WEIGHTS)
    assert draws.mean() == pytest.approx(averaged(eta, sd).mean(), abs=0.007)
    assert (draws[::4] * draws[1::4]).mean() == pytest.approx(both.mean(), abs=0.008)
    known = fit.simulate(400, seed=1, groups="known").to_numpy(float).mean(axis=1)
    assert_allclose(known, fit.predict()["estimate"], atol=0.1)


def test_the_bootstrap_recovers_the_exact_error_of_a_balanced_design():
    fit = om.fit("Yield ~ 1 + (1 | Batch)", dataset("lme4", "Dyestuff"), "gaussian")
    result = fit.bootstrap(120, seed=1)
    assert list(result.table["term"]) == ["Intercept", "sigma", "sd(Intercept | Batch)"]
    assert (result.failed, len(result.draws)) == (0, 120)
    exact = [np.sqrt((42.0**2 + 49.51**2 / 5) / 6), 49.51 / np.sqrt(48)]
    assert_allclose(result.table["std_error"][:2], exact, rtol=0.2)
    assert fit.bootstrap(3, seed=1).draws.equals(result.draws[:3])
    with pytest.raises(om.OddsmithError, match="number of replicates"):
        fit.bootstrap(1)


def test_the_command_line_gives_the_same(capsys):
    command = ["fit", str(RESPIRATORY_FILE), f"{FIXED} + (1 | subject)", "--seed", "1"]
    command += ["--group-effects", "--icc", "--median-odds-ratio", "--r-squared", "--bootstrap", "3"]
    assert main([*command, "--json"]) == 0
    found, fit = json.loads(capsys.readouterr().out), trial()
    for name in ("variances", "group_effects", "intraclass_correlation", "median_odds_ratio"):
        assert_allclose(pd.DataFrame(found[name])["conf_high"], getattr(fit, name)()["conf_high"], atol=1e-5)
    assert_allclose(pd.DataFrame(found["r_squared"])["estimate"], fit.r_squared(), rtol=1e-6)
    assert_allclose(pd.DataFrame(found["bootstrap"]["draws"]), fit.bootstrap(3, seed=1).draws, atol=1e-4)
    assert main([*command, "--variances"]) == 0
    assert "Parametric bootstrap, 3 replicates" in capsys.readouterr().out
    assert main([*command[:2], FIXED, "--icc"]) == 2
    assert "is for a model with group terms" in capsys.readouterr().err


def test_known_groups_are_found_whether_their_codes_are_numbers_or_padded_text(tmp_path):
    padded = RESPIRATORY.assign(subject=RESPIRATORY["subject"].map("{:04d}".format))
    padded.to_csv(file := tmp_path / "padded.csv", index=False)
    formula = "status ~ treatment + (1 | subject)"
    by_number, by_text = om.fit(formula, RESPIRATORY), om.fit(formula, padded)
    for found in (by_text.predict(file), by_number.predict(padded)):
        assert_allclose(found, by_number.predict(), rtol=1e-5)
    twins = om.fit(formula, padded.replace({"subject": {"0002": "01"}}))
    with pytest.raises(om.OddsmithError, match="could be any of the levels"):
        twins.predict(RESPIRATORY)


def test_data_without_the_group_column_is_pointed_to_the_population():
    with pytest.raises(om.OddsmithError, match=r"no column 'subject'.*groups=.population"):
        trial().predict(RESPIRATORY.drop(columns="subject"))
