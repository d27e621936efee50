"""Averages over rows in which some counterfactual probability lies outside 0 to 1."""

import numpy as np
import pytest
from example_data import BIRTHWT, dataset
from numpy.testing import assert_allclose
from prediction_cases import delta_method
from scipy import special

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("error::oddsmith.OddsmithWarning")
FIGURES = ["estimate", "std_error"]
FORMULA = "low ~ smoke + C(race) + ui + ht"


def at_boundary(formula, data):
    fit = om.fit(formula, data, om.Binomial("log"))
    assert [note.kind for note in fit.notes] == ["boundary"]
    return fit


@pytest.mark.parametrize(
    ("kind", "expected"), [("difference", [0.30552566, 0.14458546]), ("ratio", [2.04059628, 0.53056109])]
)
def test_an_identity_link_gives_the_averages_of_marginaleffects(kind, expected):
    fit = om.fit(FORMULA, BIRTHWT, om.Binomial("identity"), vcov="expected")
    with pytest.warns(om.OddsmithWarning, match="outside 0 to 1, since the identity link"):
        assert_allclose(fit.margins("ht", kind=kind).loc[0, FIGURES].astype(float), expected, rtol=1e-5)


def test_the_standardised_ratio_of_a_log_link_is_its_own_risk_ratio():
    fit = at_boundary(FORMULA, BIRTHWT)
    columns = [*FIGURES, "conf_low", "conf_high"]
    with pytest.warns(om.OddsmithWarning, match="the log link lets a risk exceed 1"):
        assert_allclose(fit.margins("ht", kind="ratio")[columns], fit.table(True)[columns].tail(1))


def test_tables_and_contrasts_average_them_too():
    fit = at_boundary(FORMULA, BIRTHWT)
    unexposed = fit.predict(BIRTHWT.assign(ht=0))["estimate"].mean()
    difference = unexposed * np.expm1(fit.coef["ht"])
    with pytest.warns(om.OddsmithWarning, match="log link"):
        table = fit.ratio_table(measure="risk difference", terms="ht").frame
    assert table["estimate"].iloc[-1] == pytest.approx(difference)
    with pytest.warns(om.OddsmithWarning, match="log link"):
        assert fit.contrasts("ht", scale="response")["estimate"].item() == pytest.approx(difference)


@pytest.mark.parametrize("term", ["glu", "log(glu)"])
def test_a_slope_at_a_fitted_risk_of_one_is_no_extrapolation(term):
    pima = dataset("MASS", "Pima.tr")
    fit = at_boundary(f"type ~ {term} + bmi + age", pima)
    of_predictor = fit.coef[term] / (1 if term == "glu" else pima["glu"])
    expected = (fit.predict()["estimate"] * of_predictor).mean()
    assert fit.margins("glu")["estimate"].item() == pytest.approx(expected, rel=1e-6)


def test_the_interval_of_an_average_beyond_one_holds_it():
    fit = om.fit("low ~ lwt", BIRTHWT, om.Binomial("identity"))
    with pytest.warns(om.OddsmithWarning, match="identity link"):
        row = fit.margins(at={"lwt": -400}, kind="mean").iloc[0]
    assert row["estimate"] == pytest.approx(fit.coef @ [1, -400])
    assert row["conf_low"] < 1 < row["estimate"] <= row["conf_high"]


def test_cuts_that_cross_are_averaged_by_their_formula():
    fit = om.fit("visits ~ age", BIRTHWT, om.Ordinal(nonparallel="age"))
    age = 25 + 5 / (fit.coef["1|2/age"] - fit.coef["0|1/age"])

    def probabilities(p):
        thresholds, slopes = np.reshape([*p.values()], (2, 2)).T
        return np.diff([0, *special.expit(thresholds - slopes * age), 1])

    with pytest.warns(om.OddsmithWarning, match="cuts cross"):
        means = fit.margins(at={"age": age}, kind="mean")
    assert means["estimate"].min() < 0
    assert_allclose(means[FIGURES].T, delta_method(fit, probabilities), rtol=1e-5)
