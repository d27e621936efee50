"""What follows a GEE fit, and what is refused."""

import json

import numpy as np
import pandas as pd
import pytest
from example_data import RESPIRATORY, RESPIRATORY_FILE
from gee_cases import GAPPY, KINDS, TERMS, WHOLE, gee
from numpy.testing import assert_allclose
from scipy.special import expit

import oddsmith as om
from oddsmith.cli import main
from oddsmith.estimators.gee import scoring


def test_the_summary_has_the_correlation_and_qic_and_no_likelihood():
    fit = gee("unstructured")
    text = str(fit)
    assert f"{fit.qic:.2f}" in text
    assert f"{fit.working_correlation.loc['2', '3']:.4f}" in text
    assert not any(word in text for word in ("AIC", "ikelihood", "deviance"))
    assert np.isnan([fit.loglik, fit.aic, fit.bic]).all()
    plain = om.fit("status ~ age", GAPPY)
    assert np.isnan(plain.qic)
    assert not hasattr(plain, "working_correlation")


def test_tests_and_comparisons_agree_with_the_table():
    fit = gee("ar1")
    p_value = fit.table().set_index("term").loc["age", "p_value"]
    assert fit.test("age").p_value == pytest.approx(p_value)
    assert fit.anova().set_index("term").loc["age", "p_value"] == pytest.approx(p_value)
    fits = [gee("ar1", formula="status ~ treatment + month"), fit, gee()]
    comparison = om.compare(fits)
    assert list(comparison["test"]) == ["", "Wald", "same terms"]
    assert comparison["p_value"][1] == pytest.approx(p_value)
    assert list(comparison["qic"]) == [each.qic for each in fits]
    assert list(comparison["correlation"]) == ["ar1", "ar1", "exchangeable"]
    assert "aic" not in comparison
    with pytest.raises(om.OddsmithError, match="a working correlation cannot be compared"):
        om.compare(fit, om.fit(fit.formula, GAPPY, cluster="subject"))
    with pytest.raises(om.OddsmithError, match="Binomial family's variance cannot be compared"):
        om.compare(fit, gee("ar1", family="poisson"))


@pytest.mark.parametrize(("outcome", "family"), [("score", "gaussian"), ("count", "poisson")])
def test_a_term_for_each_cluster_leaves_only_the_effects_within_them_an_error(outcome, family):
    fit = gee(data=WHOLE.query("subject <= 12"), formula=f"{outcome} ~ month + C(subject)", family=family)
    table = fit.table().set_index("term")
    assert list(table["std_error"].dropna().index.drop("sigma", errors="ignore")) == ["month"]
    assert np.isfinite(table.loc["month", "p_value"])


def test_predictions_and_margins_follow_the_coefficients_and_their_errors():
    fit = gee(formula="status ~ treatment")
    rows = np.array([[1, 0], [1, 1]])
    risks = expit(rows @ fit.coef)
    gradients = rows * (risks * (1 - risks))[:, None]
    predicted = fit.predict({"treatment": ["placebo", "treatment"]})
    assert_allclose(predicted["estimate"], risks)
    assert_allclose(predicted["std_error"] ** 2, np.diag(gradients @ fit.vcov.to_numpy() @ gradients.T))
    difference = gradients[1] - gradients[0]
    margin = fit.margins("treatment").iloc[0]
    assert margin["estimate"] == pytest.approx(risks[1] - risks[0])
    assert margin["std_error"] ** 2 == pytest.approx(difference @ fit.vcov.to_numpy() @ difference)


def test_crude_ratios_are_by_gee_too():
    table = str(gee("ar1").ratio_table())
    assert f"{np.exp(gee('ar1', formula='status ~ treatment').coef.iloc[1]):.2f}" in table
    assert "AR(1) working correlation" in " ".join(table.split())


@pytest.mark.parametrize(
    ("outcome", "family"), [("status", None), ("count", "poisson"), ("score", "gaussian")]
)
def test_reports(outcome, family, tmp_path):
    fit = gee("unstructured", formula=f"{outcome} ~ treatment + month", family=family)
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("Working correlation", "QIC", "Tests of the terms: Wald"))
    assert "McFadden" not in page


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.table(ci="profile"),
        lambda fit: fit.test("age", ci="profile"),
        lambda fit: fit.anova("lr"),
        lambda fit: fit.select(),
        lambda fit: fit.simulate(),
        lambda fit: fit.bootstrap(),
        lambda fit: fit.influence(),
    ],
)
@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_what_needs_a_likelihood_is_refused(use, family):
    with pytest.raises(om.OddsmithError, match="GEE models only the mean"):
        use(gee(formula="count ~ age", family=family))


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_keeps_its_summary(kind, tmp_path):
    fit = gee(kind, formula=f"count ~ {TERMS}", family="poisson")
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    assert loaded.qic == fit.qic
    pd.testing.assert_frame_equal(loaded.working_correlation, fit.working_correlation)
    pd.testing.assert_frame_equal(loaded.anova(), fit.anova())
    new = GAPPY[["treatment", "age", "month"]][:5]
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))


def test_the_command_line(capsys):
    flags = ["--cluster", "subject", "--correlation", "ar1", "--time", "month", "--json"]
    assert main(["fit", str(RESPIRATORY_FILE), "status ~ treatment", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    fit = gee("ar1", RESPIRATORY, "status ~ treatment")
    assert printed["qic"] == pytest.approx(fit.qic)
    assert printed["working_correlation"][0]["+1"] == pytest.approx(fit.working_correlation.iloc[0, 1])
    assert main(["compare", str(RESPIRATORY_FILE), "status ~ 1", "status ~ treatment", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["comparison"][1]["qic"] == pytest.approx(fit.qic)
    assert main(["fit", str(RESPIRATORY_FILE), "status ~ treatment", "--by", "centre", *flags]) == 0
    first_centre = gee("ar1", RESPIRATORY.query("centre == 1"), "status ~ treatment")
    assert json.loads(capsys.readouterr().out)[0]["qic"] == pytest.approx(first_centre.qic)


TWICE = pd.concat([WHOLE, WHOLE.query("subject == 17 and month == 3")])
DATED = TWICE.assign(day=pd.Timestamp("2024-05-01") + pd.to_timedelta(TWICE["month"], "D"))
# The variance grows so fast that late products exceed the mean square.
GROWING = WHOLE.assign(size=np.sin(WHOLE["subject"]) * 2.0 ** WHOLE["month"] + 0.1 * WHOLE["score"])
REFUSALS = {
    "month is 3 in more than one row where subject is 17": {"data": TWICE},
    "day is 2024-05-04 in more than one row": {"data": DATED, "time": "day", "correlation": "ar1"},
    "when is infinite where subject is 1": {"data": WHOLE.assign(when=np.inf), "time": "when"},
    "needs time": {"correlation": "ar1", "time": None},
    "needs times in order": {
        "correlation": "ar1",
        "data": WHOLE.assign(when="visit " + WHOLE["month"].astype(str)),
        "time": "when",
    },
    "at most 50 distinct times": {"correlation": "unstructured", "data": WHOLE, "time": "score"},
    "not a valid correlation matrix": {
        "correlation": "unstructured",
        "data": WHOLE.query("subject <= 3"),
        "formula": "score ~ month",
        "family": "gaussian",
    },
    "Give a correlation too": {"correlation": None},
    "exchangeable": {"correlation": "exchangable"},
    "needs one way of clustering: give": {"cluster": None},
    "needs one way of clustering": {"cluster": ["subject", "centre"]},
    "Every cluster has a single row": {"data": WHOLE.query("month == 1")},
    "at least two": {"data": WHOLE.query("centre == 1"), "cluster": "centre", "time": None},
    "no likelihood for method": {"method": "firth"},
    "errors of GEE are robust": {"vcov": "observed"},
    "without group terms": {"formula": "status ~ age + (1 | centre)"},
    "cannot be used with strata": {"formula": "status ~ age + strata(centre)"},
    "cannot be used with correlation": {"formula": "count ~ age + absorb(centre)", "family": "poisson"},
    "is for binomial": {"formula": "count ~ age", "family": "negbin"},
    "plain Poisson": {"formula": "count ~ age", "family": om.Poisson(zero="1")},
    "not for this one": {"formula": "misses ~ age", "family": "ordinal"},
    "cluster alone gives": {"formula": "cbind(count, misses) ~ age", "family": "betabinomial"},
    "weights repeat a row": {"weights": "misses"},
    "same sampling weight, but they differ where subject is 1": {
        "data": WHOLE,
        "sampling_weights": "exposure",
    },
    "no finite estimate of rare": {
        "data": WHOLE.assign(rare=WHOLE["status"] * (WHOLE["age"] > 50)),
        "formula": "status ~ month + rare",
    },
    "fitted risk of exactly 0 or 1": {
        "data": WHOLE.assign(status=WHOLE["status"] | (WHOLE["month"] == 4)),
        "formula": "status ~ C(month)",
        "family": om.Binomial("log"),
    },
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(om.OddsmithError, match=message):
        gee(**REFUSALS[message])


def test_a_variance_that_grows_with_time_gives_the_residuals_own_correlations():
    fit = gee("unstructured", GROWING, "size ~ C(month)", "gaussian")
    assert [note.kind for note in fit.notes] == ["correlation"]
    by_month = GROWING.pivot(index="subject", columns="month", values="size")
    assert_allclose(fit.working_correlation, by_month.corr(), rtol=1e-6)


def test_a_search_that_is_cut_short_gives_no_errors(monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_ITERATIONS", 1)
    with pytest.warns(om.OddsmithWarning, match="equations did not converge"):
        fit = gee("unstructured")
    assert fit.table()["std_error"].isna().all()
    assert "DID NOT CONVERGE" in str(fit)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_impossible_exchangeable_correlation_is_held_in_range(sign):
    """One large cluster lies far from the others, or else many pairs have residuals of opposite signs."""
    random = np.random.default_rng(3)
    pairs = np.outer(random.normal(size=40), [1, sign]).ravel()
    y = np.concatenate([pairs, np.full(12, 4.0 * (sign > 0))]) + random.normal(0, 0.5, 92)
    data = {"subject": np.minimum(np.arange(92) // 2, 40), "y": y}
    fit = gee(data=data, formula="y ~ 1", family="gaussian", time=None)
    assert [note.kind for note in fit.notes] == ["correlation"]
    assert -1 / 11 < fit.working_correlation.iloc[0, 1] < 1
    assert np.isfinite(fit.table()["std_error"]).all()
