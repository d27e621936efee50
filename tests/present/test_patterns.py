"""Tables of many rows merge those that are alike, and must equal the tables that take them one by one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import oddsmith as om
from oddsmith.design import patterns
from oddsmith.inference.prediction.gridded_rows import GriddedRows

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
ROWS = 12_000


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)
    age, smoke = random.integers(30, 60, ROWS), random.integers(2, size=ROWS)
    eta = 0.04 * (age - 45) + 0.6 * smoke
    latent = eta + random.logistic(size=ROWS)
    columns = {
        "age": age,
        "smoke": smoke,
        "area": random.choice(["north", "south", "west"], ROWS),
        "event": 1 * (latent > 1),
        "grade": np.digitize(latent, [-1, 0, 1]),
        "count": random.negative_binomial(2, 2 / (2 + np.exp(eta))),
        "k": random.binomial(3, 1 / (1 + np.exp(-eta))),
        "n": random.integers(3, 5, ROWS),
        "w": random.uniform(1, 3, ROWS),
        "psu": random.integers(60, size=ROWS),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("outcome", "options", "measure"),
    [
        ("event", {}, "risk difference"),
        ("event", {"weights": "n", "method": "firth"}, None),
        ("event", {"family": "poisson"}, None),
        ("event", {"survey": om.Survey(weights="w", clusters="psu")}, "risk ratio"),
        ("event", {"cluster": "psu"}, "risk ratio"),
        ("cbind(k, n - k)", {}, "risk ratio"),
        ("grade", {"family": "ordinal"}, "risk ratio"),
        ("count", {"family": "poisson"}, None),
        ("count", {"family": "negbin"}, None),
        ("count", {"family": "gaussian"}, None),
    ],
)
def test_merging_changes_no_figure(data, monkeypatch, outcome, options, measure):
    fit = om.fit(f"{outcome} ~ age + smoke * area", data, **options)
    merged = fit.ratio_table(measure=measure).frame
    monkeypatch.setattr(patterns, "_FEWEST_ROWS", np.inf)
    # The degrees of freedom of robust errors are approximated for many rows, and found in full for few.
    rtol = 1e-4 if options.get("family") == "poisson" else 1e-5
    assert_frame_equal(merged, fit.ratio_table(measure=measure).frame, rtol=rtol, atol=1e-9)


@pytest.mark.parametrize("measure", [None, "risk ratio"])
@pytest.mark.parametrize("terms", ["smoke * age + area", "I(age > 45) + area", "cut(age, 3) + ns(psu, df=2)"])
def test_merging_changes_no_recoded_term(data, monkeypatch, terms, measure):
    fit = om.fit(f"event ~ {terms}", data)
    merged = fit.ratio_table(measure=measure).frame
    monkeypatch.setattr(patterns, "_FEWEST_ROWS", np.inf)
    assert_frame_equal(merged, fit.ratio_table(measure=measure).frame, rtol=1e-5, atol=1e-9)


def test_a_crude_risk_ratio_is_that_of_the_counts(data):
    frame = om.fit("event ~ age + smoke", data).ratio_table(measure="risk ratio").frame
    crude = frame.query("model == 'crude' and term == 'smoke'").iloc[1]
    events, rows = data.groupby("smoke")["event"].agg(["sum", "size"]).to_numpy().T
    margin = 1.959964 * np.sqrt(np.sum(1 / events - 1 / rows))
    expected = (events[1] / rows[1]) / (events[0] / rows[0]) * np.exp([0, -margin, margin])
    assert_allclose(crude[["estimate", "conf_low", "conf_high"]].astype(float), expected, rtol=1e-6)


def test_patterns_keep_the_weight_and_leave_measurements_alone(data):
    rows = om.fit("event ~ smoke + area + w", data, weights="n")._problem.rows()
    merged = patterns.by_pattern(rows, ["smoke", "area"], outcomes=True)
    assert (merged.rows, merged.weight) == (12, data["n"].sum())
    assert patterns.by_pattern(rows, ["smoke", "w"], outcomes=False) is None


def test_merging_changes_no_subgroup(data, monkeypatch):
    fit = om.fit("event ~ smoke * age + w", data, weights="n")
    merged = fit.subgroups("smoke", "area").frame
    monkeypatch.setattr(patterns, "_FEWEST_ROWS", np.inf)
    assert_frame_equal(merged, fit.subgroups("smoke", "area").frame, rtol=1e-9)


@pytest.mark.parametrize("group", ["", "+ (1 | psu)"])
def test_numbers_that_share_a_grid_have_the_ratios_of_their_own_margins(data, monkeypatch, group):
    fit = om.fit(f"grade ~ age + w + n + smoke {group}", data[:3000], "ordinal")
    frame = fit.ratio_table(measure="risk ratio", terms=["age", "w"], crude=False).frame
    monkeypatch.setattr(GriddedRows, "of", lambda predictor, strata: None)
    expected = fit.margins(["age", "w"], kind="ratio").sort_values(["outcome", "term"])
    figures = ["estimate", "conf_low", "conf_high"]
    assert_allclose(frame.sort_values(["part", "term"])[figures], expected[figures], rtol=1e-8)


def test_a_slope_in_merged_rows_is_averaged_over_those_with_a_value(data):
    rows = data.assign(age=data["age"].mask(data.index % 5 == 0))
    fit = om.fit("event ~ ifelse(is.na(age), 0, age) + is.na(age) + smoke", rows)
    risks = fit.predict(rows.dropna())["estimate"]
    expected = fit.coef.iloc[1] * np.mean(risks * (1 - risks))
    assert fit.margins("age")["estimate"].item() == pytest.approx(expected, rel=1e-6)
