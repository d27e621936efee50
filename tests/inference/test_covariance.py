import numpy as np
import pandas as pd
import pytest
from inference_cases import MODELS, SATISFACTION, WIDE, R, data, fit, logged
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om

OTHERS = {
    "grouped": ("cbind(ncases, ncontrols) ~ alcgp", "cancer", "binomial"),
    "poisson": ("breaks ~ wool * tension", "breaks", "poisson"),
    "linear": ("bwt ~ age + smoke * C(race)", "births", "gaussian"),
}


def other(name, **options):
    formula, source, family = OTHERS[name]
    return om.fit(formula, data(source), family, **options)


@pytest.mark.parametrize("name", MODELS)
def test_sandwiches_match_brute_force(name):
    known = R["brute"][name]
    assert_allclose(logged(fit(name, vcov="HC0").table(), "std_error"), known["robust"], rtol=1e-5)
    clustered = fit(name, cluster="id", vcov="CR1").table()
    assert_allclose(logged(clustered, "std_error"), known["clustered"], rtol=1e-5)
    assert clustered["p_value"][1] == pytest.approx(2 * stats.t.sf(abs(clustered["statistic"][1]), 10))
    survey = fit(name, weights=None, sampling_weights="survey", vcov="HC0").table()
    assert_allclose(logged(survey, "estimate"), known["survey"]["estimate"], atol=1e-6)
    assert_allclose(logged(survey, "std_error"), known["survey"]["std_error"], rtol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize(
    ("kind", "options"), [("robust", {"vcov": "HC0"}), ("clustered", {"cluster": "id", "vcov": "CR1"})]
)
def test_sandwiches_match_the_sandwich_package(name, kind, options):
    known = R["sandwich"][name][kind]
    assert_allclose(other(name, **options).table()["std_error"][: len(known)], known, rtol=1e-6)


@pytest.mark.parametrize("name", ["poisson", "grouped"])
def test_quasi_matches_glm(name):
    table = other(name, vcov="quasi").table()
    assert_allclose(table["std_error"], R["quasi"][name]["std_error"], rtol=1e-6)
    assert_allclose(table["p_value"], R["quasi"][name]["p_value"], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "family"), [("multinomial", "multinomial"), ("ordinal", om.Ordinal(model="adjacent"))]
)
def test_quasi_matches_vgam(name, family):
    table = om.fit(WIDE, data("cells"), family, vcov="quasi").table()
    assert_allclose(table["std_error"], R["quasi"][name]["std_error"], rtol=1e-6)


def test_quasi_by_deviance():
    assert_allclose(
        other("poisson", vcov="quasi-deviance").table()["std_error"], R["quasi"]["by_deviance"], 1e-6
    )


@pytest.mark.parametrize("options", [{"vcov": "robust"}, {"vcov": "quasi"}, {"cluster": "id"}])
@pytest.mark.parametrize("name", ["poisson", "grouped"])
def test_frequencies_equal_repeated_rows(name, options):
    formula, source, family = OTHERS[name]
    repeated = data(source).loc[data(source).index.repeat(data(source)["survey"])]
    weighted = other(name, weights="survey", **options)
    pd.testing.assert_frame_equal(weighted.table(), om.fit(formula, repeated, family, **options).table())


@pytest.mark.parametrize("family", ["multinomial", "ordinal", "onevsrest"])
def test_a_row_of_grouped_counts_is_one_unit(family):
    grouped = om.fit(WIDE, data("cells"), family, vcov="robust")
    cells = data("homes").assign(
        Sat=lambda frame: pd.Categorical(frame["Sat"], SATISFACTION, ordered=True), cell=np.arange(72) // 3
    )
    clustered = om.fit("Sat ~ Infl + Cont", cells, family, weights="Freq", cluster="cell")
    assert_allclose(grouped.vcov, clustered.vcov, rtol=1e-6, atol=1e-12)


def test_sampling_weights_have_no_unit():
    scaled = data("births").assign(survey=lambda frame: frame["survey"] * 1e6)
    table = om.fit(MODELS["binary"][0], scaled, sampling_weights="survey", vcov="HC0").table()
    assert_allclose(table["std_error"], R["brute"]["binary"]["survey"]["std_error"], rtol=1e-5)


@pytest.mark.parametrize("options", [{"vcov": "quasi"}, {"sampling_weights": "survey"}])
def test_no_information_criteria_without_a_true_likelihood(options):
    model = other("poisson", **options)
    assert np.isnan([model.aic, model.bic]).all()
    assert "AIC" not in str(model)


def test_quasi_needs_counts():
    with pytest.raises(om.OddsmithError, match="grouped counts"):
        fit("binary", vcov="quasi")


def test_one_vs_rest_levels_are_correlated():
    # Within a group the logits of two shares p and q have the covariance -1 / (n (1 - p) (1 - q)).
    model = fit("multinomial", "0 + Cont", family=om.OneVsRest(levels=SATISFACTION))
    counts = data("homes").query("Cont == 'High'").groupby("Sat")["Freq"].sum()
    p, q = counts[["Low", "High"]] / counts.sum()
    row = model.vcov.loc["Low/Cont[High]"]
    assert row["High/Cont[High]"] == pytest.approx(-1 / (counts.sum() * (1 - p) * (1 - q)))
    assert row["Low/Cont[High]"] == pytest.approx(1 / (counts.sum() * p * (1 - p)))
    assert row["High/Cont[Low]"] == pytest.approx(0, abs=1e-12)


def test_one_vs_rest_keeps_each_model_and_a_valid_covariance():
    model = om.fit("race ~ age + lwt + smoke", data("births"), "onevsrest")
    alone = om.fit("race == 2 ~ age + lwt + smoke", data("births"))
    assert_allclose(model.vcov.iloc[4:8, 4:8], alone.vcov, rtol=1e-6)
    assert np.linalg.eigvalsh(model.vcov).min() > 0
