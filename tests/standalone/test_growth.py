import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from example_data import EXAMPLES
from numpy.testing import assert_allclose

import oddsmith as om

R = json.loads(Path(__file__).with_name("from_r.json").read_text())["growth"]
USPOP = pd.read_csv(EXAMPLES / "uspop.csv")
T = np.arange(20.0)
NOISE = np.random.default_rng(0).normal(size=20)


def curve(t, y, **options):
    return om.growth_curve({"t": t, "y": y}, "t", "y", **options)


@pytest.fixture(scope="module")
def census():
    return om.growth_curve(USPOP, "year", "population")


def test_census(census):
    table = census.table()
    assert table.term.tolist() == ["ceiling", "midpoint", "scale"]
    assert_allclose(table.estimate, [440.833, 1976.634, 46.2836], rtol=2e-6)
    assert_allclose(table.std_error, [35.000, 7.556, 2.1574], rtol=5e-5)


@pytest.mark.parametrize("name", R)
def test_matches_r(name):
    case = R[name]
    fit = curve(case["t"], case["y"], model="exponential" if name == "exponential" else "logistic")
    table, expected = fit.table(), np.array(case["table"])
    assert_allclose(table[["estimate", "std_error", "statistic"]], expected[:, :3], rtol=1e-5)
    assert_allclose(table.p_value, expected[:, 3], rtol=1e-3)
    assert_allclose(table.conf_high, expected[:, 0] + case["quantile"] * expected[:, 1], rtol=1e-5)
    assert_allclose([fit.sigma, fit.aic], [case["sigma"], case["aic"]])

    estimate, error = np.transpose(case["predicted"])
    mean, single = fit.predict(case["times"]), fit.predict(case["times"], interval="prediction")
    assert_allclose(mean[["estimate", "std_error"]], case["predicted"], rtol=1e-5)
    assert_allclose(mean.conf_low, estimate / np.exp(case["quantile"] * error / estimate), rtol=1e-5)
    assert_allclose(single.conf_high, estimate + case["quantile"] * np.hypot(error, case["sigma"]), rtol=1e-5)


def test_intervals_stay_in_range(census):
    for interval in ("confidence", "prediction"):
        assert (census.predict([-1e6, 1500, 1790, 1e6], interval=interval).conf_low >= 0).all()


def test_distribution_is_the_share_of_the_ceiling(census):
    assert_allclose(census.distribution().cdf(USPOP.year) * census.coef["ceiling"], census.predict().estimate)
    with pytest.raises(om.OddsmithError, match="no distribution"):
        curve(USPOP.year, USPOP.population, model="exponential").distribution()


@pytest.mark.parametrize(("shift", "stretch", "unit"), [(1.7e9, 1, 1e12), (0, 1e-9, 1e-9), (0, -1, 1)])
def test_units_and_direction_do_not_matter(census, shift, stretch, unit):
    fit = curve(shift + stretch * USPOP.year, unit * USPOP.population)
    assert_allclose((fit.coef - [0, shift, 0]) / [unit, stretch, stretch], census.coef, rtol=1e-6)
    assert_allclose(
        fit.table().std_error / np.abs([unit, stretch, stretch]), census.table().std_error, rtol=1e-5
    )


@pytest.mark.parametrize(("midpoint", "scale"), [(10, 2), (-2, 3), (22, 3), (3, 0.4), (12, -1.5)])
def test_recovers_an_exact_curve(midpoint, scale):
    assert_allclose(
        curve(T, 50 / (1 + np.exp(-(T - midpoint) / scale))).coef, [50, midpoint, scale], rtol=1e-7
    )


def test_recovers_decay():
    fit = curve(T + 100, 8 * np.exp(-T / 4), model="exponential")
    assert_allclose(fit.coef, [8, -0.25])
    assert "Half-life" in str(fit)


def test_dates_count_as_days():
    days = pd.date_range("2020-03-01", periods=20)
    fit = curve(days, 50 / (1 + np.exp(-(T - 10) / 2)))
    for date in (days[10], [days[10]], days[10:11], days[10].date(), pd.DataFrame({"t": days[10:11]})):
        assert_allclose(fit.predict(date).estimate, 25)
    assert_allclose(fit.coef["midpoint"], (days[10] - pd.Timestamp(0)).days)


def test_missing_values(census):
    data = pd.concat([USPOP, pd.DataFrame({"year": [2010]})], ignore_index=True)
    fit = om.growth_curve(data, "year", "population")
    assert_allclose(fit.coef, census.coef)
    assert [note.kind for note in fit.notes] == ["missing"]
    predicted = fit.predict(pd.DataFrame({"year": [np.nan, 1900]}, index=["a", "b"]))
    assert predicted.estimate.isna().to_dict() == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("t", "y", "message"),
    [
        (T, np.exp(T / 5), "no sign of a ceiling"),
        (T, np.exp(T / 5) + NOISE, "no sign of a ceiling"),
        (T, np.exp(T / 5) * np.where(T == 19, 0.85, 1), "no sign of a ceiling"),
        (T, np.exp(T**2 / 80), "no sign of a ceiling"),
        (T, np.exp(-T / 5), "no sign of a ceiling"),
        (T, 3 + T, "no sign of a ceiling"),
        (T, 9 + NOISE, "no sign of a ceiling"),
        (T, 10.0 * (T > 9), "do not determine"),
        (T, 0 * T + 4, "no growth"),
        (T, -T, "mostly negative"),
        (T[:3], T[:3], "at least 4 rows"),
        (T % 2, T, "3 different values"),
        (T, np.where(T == 3, np.inf, T), "'y' is inf in row 3"),
        (list("abcde"), T[:5], "times must be numbers"),
    ],
)
def test_bad_input(t, y, message):
    with pytest.raises(om.OddsmithError, match=message):
        curve(t, y)


def test_output(census):
    assert "440.83" in str(census)
    tables = census.tables()
    assert tables["summary"].nobs.item() == 22
    assert tables["fitted"]["size"].tolist() == USPOP.population.tolist()


@pytest.mark.parametrize(
    "series", [lambda noise: 5 + 2.5 * T + 4 * noise, lambda noise: np.exp(T / 5 + noise / 10)]
)
def test_noise_is_seldom_taken_for_a_ceiling(series):
    accepted = 0
    for noise in np.random.default_rng(1).normal(size=(60, 20)):
        with suppress(om.OddsmithError):
            accepted += bool(curve(T, series(noise)).nobs)
    assert accepted <= 2


def test_dates_stay_dates(census):
    fit = curve(pd.Timestamp("2020-03-01") + pd.to_timedelta(T, "D"), 50 / (1 + np.exp(-(T - 10) / 2)))
    assert fit.midpoint == pd.Timestamp("2020-03-11")
    assert "2020-03-11 (95% interval 2020-03-11 to 2020-03-11)" in str(fit)
    assert fit.tables()["summary"].midpoint.item() == "2020-03-11"
    predicted = fit.predict("2020-03-11")
    assert (predicted.time.item(), predicted.estimate.item()) == (fit.midpoint, pytest.approx(25))
    with pytest.raises(om.OddsmithError, match="numbers, not dates"):
        census.predict(fit.midpoint)
