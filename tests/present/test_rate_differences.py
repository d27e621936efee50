"""Rate differences, against direct standardisation by hand. The data are Doll and Hill's British doctors."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import oddsmith as om

FIGURES = ["estimate", "conf_low", "conf_high"]
DEATHS = np.array([[2, 12, 28, 28, 31], [32, 104, 206, 186, 102]])
YEARS = np.array([[18790, 10673, 5710, 2585, 1462], [52407, 43248, 28612, 12663, 5317]])
DOCTORS = pd.DataFrame(
    {
        "smoke": np.repeat(["no", "yes"], 5),
        "age": np.tile([40, 50, 60, 70, 80], 2),
        "deaths": DEATHS.ravel(),
        "years": YEARS.ravel(),
    }
)
LIMITS = 1.959964 * np.array([0, -1, 1])


def fitted(terms):
    return om.fit(f"deaths ~ {terms} + offset(log(years))", DOCTORS, "poisson", vcov="observed")


def by_hand(deaths, years):
    shares = years.sum(axis=0) / years.sum()
    unexposed, exposed = deaths / years @ shares
    return exposed - unexposed + LIMITS * np.sqrt((deaths / years**2 @ shares**2).sum())


@pytest.mark.parametrize("measure", ["rate difference", "risk difference"])
def test_a_saturated_model_standardises_directly_to_the_person_time(measure):
    table = fitted("smoke * C(age)").ratio_table(measure=measure, terms="smoke")
    frame = table.frame.query("model == 'adjusted' and level == 'yes'")
    assert frame[FIGURES].iloc[0].tolist() == approx(by_hand(DEATHS, YEARS))
    assert frame[FIGURES].iloc[3].tolist() == approx(by_hand(DEATHS[:, [2]], YEARS[:, [2]]))
    assert set(frame["measure"]) == {"Rate difference"}


def test_the_crude_difference_is_shown_in_the_unit_of_the_rates():
    table = fitted("smoke + C(age)").ratio_table(measure="rate difference", terms="smoke")
    figures = 10_000 * by_hand(DEATHS.sum(axis=1)[:, None], YEARS.sum(axis=1)[:, None])
    text = " ".join(str(table).split())
    assert "{:.1f} ({:.1f} to {:.1f})".format(*figures) in text
    assert "RD per 10,000" in text and "Differences are per 10,000 years." in text


def test_subgroups_and_doses(tmp_path):
    subgroups = fitted("smoke + C(age)").subgroups("smoke", "age", measure="rate difference")
    oldest = by_hand(DEATHS[:, [4]], YEARS[:, [4]])
    assert subgroups.frame[FIGURES].iloc[-1].tolist() == approx(oldest)
    assert subgroups.plot().axes[0].get_xlabel() == "Rate difference per 10,000"
    fit = fitted("smoke + age")
    curve = fit.dose_response("age", 50, [70], measure="rate difference").frame
    at_50, at_70 = (fit.predict(DOCTORS.assign(age=age), interval=False).to_numpy().sum() for age in (50, 70))
    assert curve["estimate"].iloc[1] == approx((at_70 - at_50) / YEARS.sum())


def test_refusals():
    with pytest.raises(om.OddsmithError, match="both the person-time and a predictor"):
        fitted("smoke + years").ratio_table(measure="rate difference")
    with pytest.raises(om.OddsmithError, match="contrasts of rates"):
        fitted("smoke").contrast_table("smoke", measure="rate difference")
