from functools import partial

import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES, Entry, estimates
from example_data import BIRTHWT, dataset
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from prediction_cases import FOUR, ROWS, R, fitted, model, weighted_and_repeated
from scipy import stats

import oddsmith as om

KINDS = ["response", "pearson", "deviance"]
MEASURES = ["leverage", "cooks_distance"]


@pytest.mark.parametrize("name", list(R["glm"]))
def test_match_glm(name):
    expected, influence = R["glm"][name], model(name).influence()
    assert_allclose(model(name).residuals().loc[ROWS, KINDS].T, [expected[k] for k in KINDS], rtol=1e-6)
    assert_allclose(influence.rows.loc[ROWS].T, [expected[k] for k in MEASURES], rtol=1e-5)
    assert_allclose(influence.inflation["vif"], expected["vif"], rtol=1e-6)


def test_grouped_counts_match_glm():
    fit, expected = (
        om.fit("cbind(Menarche, Total - Menarche) ~ Age", dataset("MASS", "menarche")),
        R["menarche"],
    )
    assert_allclose(fit.residuals()[KINDS].T, [expected[k] for k in KINDS], rtol=1e-6)
    assert_allclose(fit.influence().rows.T, [expected[k] for k in MEASURES], rtol=1e-6)
    chance, events, trials = (
        stats.norm.cdf(fit.residuals()["quantile"]),
        *dataset("MASS", "menarche")[["Menarche", "Total"]].T.values,
    )
    law = stats.binom(trials, expected["estimate"])
    assert ((law.cdf(events - 1) <= chance) & (chance <= law.cdf(events))).all()


def test_other_families_match_r():
    linear = model("linear").influence()
    assert_allclose(linear.rows.loc[ROWS].T, [R["lm"][k] for k in MEASURES])
    assert_allclose(linear.inflation["vif"], R["lm"]["vif"])
    assert_allclose(linear.inflation["adjusted"], np.array(R["lm"]["vif"]) ** [0.5, 0.5, 0.25, 0.5])
    assert_allclose(
        model("multinomial").influence().rows["leverage"][ROWS], R["multinomial"]["leverage"], rtol=1e-5
    )
    assert_allclose(
        model("inflated").residuals("pearson")["pearson"][ROWS], R["inflated"]["pearson"], rtol=1e-5
    )


@pytest.mark.parametrize("name", ["multinomial", "ordinal", "inflated"])
def test_inflation_by_its_definition(name):
    fit = model(name)
    table = fit.table()
    for row in fit.influence().inflation.itertuples():
        side = (table["part"] == "zero") == (row.part == "zero")
        slopes = (side & (table["part"] != "threshold") & (table["term"] != "Intercept")).to_numpy()
        own, v = (
            table["term"][slopes].str.startswith(row.term).to_numpy(),
            fit.vcov.to_numpy()[slopes][:, slopes],
        )
        assert row.vif == pytest.approx(
            np.linalg.det(v[own][:, own]) * np.linalg.det(v[~own][:, ~own]) / np.linalg.det(v)
        )


@pytest.mark.parametrize("name", ["multinomial", "ordinal"])
def test_residuals_of_levels_by_their_definitions(name):
    fit = model(name)
    p, found = fit.predict(interval=False).to_numpy(), fit.residuals()
    y = pd.get_dummies(BIRTHWT[fit.formula.split()[0]]).to_numpy(float)
    assert_allclose(found.filter(like="response"), y - p)
    assert_allclose(found.filter(like="pearson"), (y - p) / np.sqrt(p * (1 - p)))
    signs = np.sign((y - p) @ [0, 1, 2]) if name == "ordinal" else 1
    assert_allclose(found["deviance"], signs * np.sqrt(-2 * np.log((y * p).sum(axis=1))))


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_every_family(entry):
    _, fit = fitted(entry)
    assert stats.kstest(fit.residuals("quantile", seed=0)["quantile"], "norm").pvalue > 0.01
    held = fit.table()["term"].isin(["theta", "sigma"]).sum()
    assert fit.influence().rows["leverage"].sum() == pytest.approx(len(fit.coef) - held)


def test_quantile_residuals_see_overdispersion_and_follow_the_seed():
    fit = om.fit("lwt ~ age", BIRTHWT, "poisson")
    found = fit.residuals("quantile", seed=1)
    assert 2 < found["quantile"].std() < 3
    assert_frame_equal(found, fit.residuals(seed=1)[["quantile"]])
    assert not found.equals(fit.residuals("quantile", seed=2))
    linear = model("linear").residuals()
    assert_allclose(linear["quantile"], linear["pearson"], atol=1e-9)


@pytest.mark.parametrize("family", [om.Multinomial(), om.Ordinal(), om.Poisson(zero="x")], ids=str)
def test_cooks_distance_is_one_newton_step_without_the_row(family):
    entry = Entry(family)
    frame, fit = fitted(entry)
    found, p, information = fit.influence().rows, estimates(fit), np.linalg.inv(fit.vcov)
    row = found["cooks_distance"].idxmax()
    alone = frame.loc[[row]]

    def slopes(function, at):
        changes = [function(at | {k: v + 1e-4}) - function(at | {k: v - 1e-4}) for k, v in at.items()]
        return np.array(changes) / 2e-4

    score = partial(slopes, lambda at: entry.loglik(at, alone))
    own = -slopes(score, p)
    move = np.linalg.solve(information - own, score(p))
    expected = [np.trace(own @ fit.vcov.to_numpy()), move @ information @ move / len(p)]
    assert_allclose(found.loc[row], expected, rtol=1e-5)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_row_of_grouped_counts_has_the_leverage_of_its_observations(family):
    counts = pd.crosstab([BIRTHWT["smoke"], BIRTHWT["race"]], BIRTHWT["visits"]).set_axis(list("abc"), axis=1)
    grouped = om.fit("cbind(a, b, c) ~ smoke + race", counts.reset_index(), family)
    single = om.fit("visits ~ smoke + race", BIRTHWT, family).influence().rows["leverage"]
    assert_allclose(
        grouped.influence().rows["leverage"],
        single.groupby([BIRTHWT["smoke"], BIRTHWT["race"]]).sum(),
        rtol=1e-6,
    )
    assert (grouped.residuals()["deviance"] ** 2).sum() == pytest.approx(grouped.deviance)
    with pytest.raises(om.OddsmithError, match="no quantile residuals"):
        grouped.residuals("quantile")


@pytest.mark.parametrize("name", FOUR)
def test_weights_are_repeated_rows(name):
    for table in (lambda fit: fit.residuals().drop(columns="quantile"), lambda fit: fit.influence().rows):
        weighted, repeated = map(table, weighted_and_repeated(name))
        assert_allclose(weighted.loc[repeated.index], repeated, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
def test_separated_rows_have_no_residual_and_no_influence():
    data = BIRTHWT.assign(g=BIRTHWT.index < 12)
    fit, rest = om.fit("low ~ g + age", data), om.fit("low ~ age", data[12:])
    assert (fit.residuals()[KINDS][:12] == 0).all(axis=None)
    assert (fit.influence().rows[:12] == 0).all(axis=None)
    assert_allclose(fit.influence().rows[12:], rest.influence().rows, rtol=1e-6)


def test_a_row_with_a_coefficient_of_its_own_is_shown_first():
    found = om.fit("bwt ~ alone + age", BIRTHWT.assign(alone=BIRTHWT.index == 77), "gaussian").influence()
    assert_allclose(found.rows.loc[77], [1, np.nan])
    assert found.tables()["most_influential"]["row"][0] == 77
