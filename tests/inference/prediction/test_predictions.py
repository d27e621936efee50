import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES
from example_data import BIRTHWT, EXAMPLES
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from prediction_cases import (
    FOUR,
    RIGHT,
    ROWS,
    R,
    delta_method,
    fitted,
    model,
    responses,
    weighted_and_repeated,
)
from scipy import special, stats

import oddsmith as om

COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def stacked(table):
    """(the four columns, outputs, rows)."""
    return table.to_numpy().T.reshape(4, -1, len(table))


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_every_family_follows_its_textbook_formula(entry):
    frame, fit = fitted(entry)
    new = frame.head(8)
    estimate, error, low, high = stacked(fit.predict(new))
    expected = delta_method(fit, lambda p: responses(entry, p, new))
    assert_allclose(estimate, expected[0], rtol=1e-7)
    assert_allclose(error, expected[1], rtol=1e-5)
    assert ((low < estimate) & (estimate < high)).all()
    assert_frame_equal(fit.predict().head(8), fit.predict(new))


@pytest.mark.parametrize("entry", [e for e in ENTRIES if isinstance(e.family, om.Ordinal)], ids=str)
def test_cumulative_probabilities(entry):
    frame, fit = fitted(entry)
    found = stacked(fit.predict(frame.head(8), "cumulative"))
    expected = delta_method(fit, lambda p: responses(entry, p, frame.head(8)).cumsum(axis=0)[:-1])
    assert_allclose(found[:2], expected, rtol=1e-5)


@pytest.mark.parametrize("entry", [e for e in ENTRIES if hasattr(e.family, "zero")], ids=str)
def test_probabilities_of_counts(entry):
    frame, fit = fitted(entry)
    new = frame.head(5)
    expected = np.array(delta_method(fit, lambda p: entry.probabilities(p, new)[:4]))
    assert_allclose(stacked(fit.predict(new, "count", counts=range(4)))[:2], expected, rtol=1e-5)
    assert_allclose(stacked(fit.predict(new, "zero"))[:2], expected[:, :1], rtol=1e-5)


@pytest.mark.parametrize("name", list(R["glm"]))
def test_means_and_linear_predictors_match_glm(name):
    expected = R["glm"][name]
    assert_allclose(model(name).predict().loc[ROWS, COLUMNS].T, [expected[c] for c in COLUMNS], rtol=1e-5)
    linear = model(name).predict(kind="linear").loc[ROWS, COLUMNS[:2]]
    assert_allclose(linear.T, [expected["linear"], expected["linear_error"]], rtol=1e-5)


def test_other_families_match_r():
    ordinal = stacked(model("ordinal").predict().loc[ROWS]).transpose(0, 2, 1)
    assert_allclose(ordinal, [R["ordinal"][c] for c in ("fit", "se.fit", "lwr", "upr")], rtol=1e-5)
    new = BIRTHWT.loc[ROWS]
    assert_allclose(
        model("ordinal").predict(new, "cumulative", interval=False), R["ordinal"]["cumulative"], rtol=1e-6
    )
    assert_allclose(model("multinomial").predict(new, interval=False), R["multinomial"]["fit"], rtol=1e-5)
    assert_allclose(model("linear").predict(new).drop(columns="std_error"), R["lm"]["prediction"], rtol=1e-8)
    assert_allclose(model("inflated").predict(new)["estimate"], R["inflated"]["mean"], rtol=1e-5)
    counts = model("inflated").predict(new, "count", counts=range(4), interval=False)
    assert_allclose(counts, R["inflated"]["counts"], rtol=1e-5)


def test_clustered_intervals_use_the_sandwich_and_t():
    found = (
        om.fit(f"low ~ {RIGHT}", BIRTHWT, cluster="ftv", vcov="CR1")
        .predict(kind="linear", level=0.9)
        .loc[ROWS]
    )
    assert_allclose(found["std_error"], R["clustered_error"], rtol=1e-6)
    assert_allclose(found["conf_high"] - found["estimate"], stats.t.ppf(0.95, 5) * found["std_error"])


def test_published_cumulative_probabilities():
    table = pd.read_csv(EXAMPLES / "vermont.csv")
    fit = om.fit("rating ~ victim", table, om.Ordinal(levels=list(table["rating"].unique())), weights="n")
    found = fit.predict({"victim": ["yes", "no"]}, "cumulative", interval=False)
    assert_allclose(found, [[0.1469, 0.5785, 0.9618], [0.0838, 0.4215, 0.9304]], atol=5e-5)


def test_classes():
    chance = model("logit").predict()["estimate"]
    for threshold in (None, 0.3):
        found = model("logit").predict(kind="class", threshold=threshold)["class"]
        assert list(found) == list((chance >= (threshold or 0.5)).astype(int))
    found = model("multinomial").predict(kind="class")["class"]
    assert list(found) == list(model("multinomial").predict(interval=False).idxmax(axis=1).astype(int))
    assert model("ordinal").predict(kind="class")["class"].cat.ordered


def test_a_column_for_each_level_or_predictor():
    assert list(model("multinomial").predict())[:5] == ["1", "2", "3", "std_error[1]", "std_error[2]"]
    assert list(model("multinomial").predict(kind="linear", interval=False)) == ["2", "3"]
    assert list(model("ordinal").predict(kind="linear")) == COLUMNS
    coef, found = model("inflated").coef, model("inflated").predict(kind="linear", interval=False)
    assert list(found) == ["main", "zero"]
    assert_allclose(found["zero"], coef["zero/Intercept"] + coef["lwt"] * BIRTHWT["lwt"])


@pytest.mark.parametrize("name", FOUR)
def test_rows_keep_their_place_and_index(name):
    new = BIRTHWT.loc[[5, 3, 3, 9]].set_axis(["d", "b", "b", "a"]).assign(age=[np.nan, 20, 21, 22])
    before, found = new.copy(), model(name).predict(new)
    assert found.index.equals(new.index)
    assert found.iloc[0].isna().all()
    assert_frame_equal(found.iloc[1:], model(name).predict(new.iloc[1:]))
    assert_frame_equal(new, before)
    assert model(name).predict(new.iloc[:1]).isna().all(axis=None)
    assert list(model(name).predict(new.iloc[:0])) == list(found)


def test_dropped_rows_of_the_fit_are_blank():
    data = BIRTHWT.assign(age=BIRTHWT["age"].mask(BIRTHWT.index == 4), w=1 * (BIRTHWT.index != 7))[::-1]
    fit = om.fit("low ~ age", data, weights="w")
    for table in (
        fit.predict(),
        fit.predict(kind="class"),
        fit.residuals(),
        fit.influence().rows,
        fit.simulate(),
    ):
        assert table.index.equals(data.index)
        assert list(table.index[table.isna().any(axis=1)]) == [7, 4]


def test_new_rows_use_what_the_fit_learnt():
    fit = om.fit("ftv ~ scale(age) + ns(lwt, df=3) + lwt_group + offset(log(bwt))", BIRTHWT, "poisson")
    assert_frame_equal(fit.predict(BIRTHWT.loc[[17]]), fit.predict().loc[[17]])
    doubled = fit.predict(BIRTHWT.assign(bwt=2 * BIRTHWT["bwt"]))
    assert_allclose(doubled, 2 * fit.predict())
    assert_allclose(om.fit("low ~ 1", BIRTHWT).predict({"other": [1, 2]})["estimate"], [59 / 189] * 2)


def test_many_rows_agree_with_few():
    new = BIRTHWT.sample(60_000, replace=True, random_state=0)
    assert_allclose(model("ordinal").predict(new), model("ordinal").predict().loc[new.index])


@pytest.mark.parametrize("name", FOUR)
def test_weights_are_repeated_rows(name):
    weighted, repeated = weighted_and_repeated(name)
    assert_allclose(weighted.predict(BIRTHWT), repeated.predict(BIRTHWT), rtol=1e-6)


@pytest.mark.parametrize("name", ["logit", "probit", "multinomial", "ordinal"])
def test_intervals_stay_in_range_and_wide_far_from_the_data(name):
    new = BIRTHWT.head(2).assign(age=[-1500, 1500])
    _, _, low, high = stacked(model(name).predict(new))
    assert ((low >= 0) & (high <= 1)).all()
    if name in ("logit", "probit"):
        # Age's effect could have either sign, so nothing is known this far out.
        assert (high - low).min() > 0.99


def test_the_likeliest_level_keeps_an_exact_lower_end():
    fit, new = model("ordinal"), BIRTHWT.head(1).assign(age=700)
    p, v = fit.coef, fit.vcov
    row = pd.Series({"age": 700, "lwt": new["lwt"][0], "race[2]": 1, "1|2": -1}).reindex(
        p.index, fill_value=0
    )
    found = fit.predict(new)
    assert found["2"][0] == 1
    assert 1 - found["conf_low[2]"][0] == pytest.approx(
        special.expit(1.959964 * np.sqrt(row @ v @ row) - row @ p), 1e-4
    )


def test_rows_that_a_dropped_column_would_affect_are_blank():
    fit = om.fit("low ~ lwt + kilos", BIRTHWT.assign(kilos=BIRTHWT["lwt"] / 2))
    with pytest.warns(om.OddsmithWarning, match="1 row has a level or a combination"):
        found = fit.predict({"lwt": [100, 100], "kilos": [50, 70]})
    assert_allclose(found.loc[:0], om.fit("low ~ lwt", BIRTHWT).predict({"lwt": [100]}))
    assert found.loc[1].isna().all()


@pytest.mark.parametrize("kind", ["response", "cumulative", "class"])
def test_rows_where_cuts_cross_are_blank(kind):
    fit = om.fit("visits ~ age", BIRTHWT, om.Ordinal(nonparallel="age"))
    gap = fit.coef["1|2/age"] - fit.coef["0|1/age"]
    with pytest.warns(om.OddsmithWarning, match="cuts cross"):
        found = fit.predict({"age": [25, 25 + 5 / gap]}, kind)
    assert found.loc[0].notna().all()
    assert found.loc[1].isna().all()


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
class TestSeparation:
    data = BIRTHWT.assign(g=np.where(BIRTHWT.index < 12, "a", np.where(BIRTHWT["smoke"], "b", "c")))

    @pytest.mark.parametrize(
        ("family", "limit"), [("binomial", 0), ("poisson", 0), (om.Binomial("probit", 0), 1)]
    )
    def test_limits_have_no_interval_and_other_rows_are_exact(self, family, limit):
        fit, rest = (
            om.fit("low ~ g + age", self.data, family),
            om.fit("low ~ g + age", self.data[12:], family),
        )
        found = fit.predict()
        assert (found["estimate"][:12] == limit).all()
        assert found[:12].drop(columns="estimate").isna().all(axis=None)
        assert_allclose(found[12:], rest.predict(), rtol=1e-6)
        linear = fit.predict(kind="linear")
        assert (linear["estimate"][:12] == (np.inf if limit else -np.inf)).all()
        assert_allclose(linear[12:], rest.predict(kind="linear"), rtol=1e-6)

    def test_one_empty_cell_leaves_the_other_levels_their_intervals(self):
        counts = pd.DataFrame({"g": list("aaabb"), "y": list("xyzxy"), "n": [10, 20, 30, 10, 30]})
        found = om.fit("y ~ g", counts, weights="n").predict({"g": ["b"]}).loc[0]
        assert_allclose(found[["x", "y", "z"]], [0.25, 0.75, 0])
        assert_allclose(found[["std_error[x]", "std_error[y]"]], np.sqrt(0.25 * 0.75 / 40))
        assert found[["std_error[z]", "conf_high[z]"]].isna().all()

    def test_a_boundary_that_does_not_touch_the_mean_leaves_it_alone(self):
        plain = om.fit("low ~ age", BIRTHWT, "poisson", vcov="observed").predict()
        assert_allclose(om.fit("low ~ age", BIRTHWT, "negbin", vcov="observed").predict(), plain, rtol=1e-5)


def test_a_thousand_levels():
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    fit = om.fit(
        "y ~ x",
        {"x": x, "y": stats.rankdata(x + random.logistic(size=4000), "ordinal") % 4001 // 4},
        "ordinal",
    )
    thresholds, new = fit.coef.drop("x").to_numpy(), {"x": [-1.0, 2.0]}
    below = special.expit(thresholds - fit.coef["x"] * np.array(new["x"])[:, None])
    assert_allclose(fit.predict(new, "cumulative", interval=False), below)
    assert_allclose(stacked(fit.predict(new))[0].T, np.diff(below, prepend=0, append=1), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("logit", {"data": BIRTHWT.head(3).assign(race=[1, 9, 2])}, "'race' is 9 in row 1, a level"),
        ("logit", {"data": BIRTHWT.drop(columns="age")}, "no column 'age'"),
        ("logit", {"data": BIRTHWT.assign(age=np.inf)}, "finite"),
        ("logit", {"data": BIRTHWT.assign(age="old")}, "must be numbers"),
        ("logit", {"kind": "probability"}, "no kind"),
        ("logit", {"kind": "cumulative"}, "for ordinal models"),
        ("logit", {"kind": "zero"}, "for count models"),
        ("logit", {"threshold": 0.3}, 'kind="class"'),
        ("logit", {"kind": "class", "threshold": 30}, "from 0 to 1"),
        ("logit", {"level": 95}, "level is a probability"),
        ("ordinal", {"kind": "class", "threshold": 0.3}, "for binomial"),
        ("poisson", {"kind": "class"}, "no classes"),
        ("poisson", {"kind": "count"}, "go together"),
        ("poisson", {"kind": "count", "counts": [0.5]}, "whole numbers"),
        ("quasi", {"kind": "zero"}, "quasi-likelihood"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(om.OddsmithError, match=message):
        model(name).predict(**arguments)


def test_a_single_value_stands_for_every_row():
    fit = om.fit("low ~ lwt + lwt_group", BIRTHWT)
    expected = fit.predict({"lwt": [120, 160], "lwt_group": ["heavy", "heavy"]})
    pd.testing.assert_frame_equal(fit.predict({"lwt": [120, 160], "lwt_group": "heavy"}), expected)
    pd.testing.assert_frame_equal(fit.predict({"lwt": 120, "lwt_group": "heavy"}), expected[:1])
