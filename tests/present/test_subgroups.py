"""Subgroup analyses. Figures are from R 4.5, as in test_measures.py, unless a test says otherwise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from example_data import BIRTHWT, BIRTHWT_FILE
from imputed import BIRTHS, copies_of
from pytest import approx
from scipy.stats import t
from survey_cases import NHANES, NHANES_DESIGN

import oddsmith as om
from oddsmith.cli import main

FIGURES = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def fit():
    return om.fit("low ~ smoke + lwt", BIRTHWT_FILE)


def test_a_column_that_the_model_lacks(fit):
    overall, white, _, other = fit.subgroups("smoke", by="race").frame.to_dict("records")
    assert overall["estimate"] == approx(np.exp(fit.coef["smoke"]))
    assert [other[name] for name in FIGURES] == approx([1.2883958, 0.35165672, 4.7204097])
    assert (other["p_interaction"], other["df_interaction"]) == approx((0.31251225, 2))
    counts = ["rows", "events", "level_rows", "level_events", "reference_rows", "reference_events"]
    assert [white[name] for name in counts] == [96, 23, 52, 19, 44, 4]


@pytest.mark.parametrize(
    ("measure", "expected", "p_value"),
    [
        ("risk ratio", [3.5248876, 1.29687197, 9.5806162], 0.21904033),
        ("risk difference", [0.249788466, 0.091628057, 0.40794887], 0.53477177),
    ],
)
def test_the_interaction_is_tested_in_the_measure_shown(fit, measure, expected, p_value):
    white = fit.subgroups("smoke", "race", measure=measure).frame.iloc[1]
    assert white[[*FIGURES, "p_interaction"]].tolist() == approx([*expected, p_value])


def test_an_expression_and_an_average_over_other_interactions():
    analysis = om.fit("low ~ smoke * lwt", BIRTHWT).subgroups("smoke", "age >= 25", labels={"age": "Age"})
    older = analysis.frame.iloc[2]
    assert (older["by"], older["subgroup"]) == ("Age", "≥25")
    assert older[[*FIGURES, "p_interaction"]].tolist() == approx(
        [1.9134405, 0.63058442, 5.8061288, 0.79299987]
    )


def test_a_column_that_the_model_has_as_a_number():
    frame = (
        om.fit("low ~ smoke + lwt + race", BIRTHWT)
        .subgroups("smoke", "race", labels={"race[3]": "other"})
        .frame
    )
    assert frame.iloc[3][["by", "subgroup", "estimate"]].tolist() == ["race", "other", approx(1.2883958)]


def test_a_subgroup_with_no_events_is_tested_by_the_likelihood_ratio():
    rows = BIRTHWT.query("not (race == 2 and smoke == 0 and low == 1)")
    with pytest.warns(om.OddsmithWarning, match="subgroups by race: Separation"):
        frame = om.fit("low ~ smoke", rows).subgroups("smoke", "race").frame
    assert frame["estimate"].tolist()[1:3] == [approx(19 * 40 / (33 * 4)), np.inf]
    # The interaction saturates the six cells, so the ratio is the deviance of the model without it.
    cells = (
        rows.groupby(["smoke", "race"])["low"].agg(yes="sum", no=lambda low: (1 - low).sum()).reset_index()
    )
    deviance = om.fit("cbind(yes, no) ~ smoke + C(race)", cells, vcov="observed").deviance
    assert frame["p_interaction"][1] == approx(np.exp(-deviance / 2))


def test_absorbed_effects_give_what_their_indicators_do():
    absorbed, written = (
        om.fit(f"low ~ smoke + {term}", BIRTHWT).subgroups("smoke", "ui", measure="risk difference").frame
        for term in ("absorb(race)", "C(race)")
    )
    columns = [*FIGURES, "p_interaction"]
    assert absorbed[columns][1:].to_numpy() == approx(written[columns][1:].to_numpy(), rel=1e-5)


def test_a_survey():
    """svyglm and svycontrast."""
    fit = om.fit("HI_CHOL ~ C(RIAGENDR) + agecat", NHANES, survey=NHANES_DESIGN)
    third = fit.subgroups("RIAGENDR", "race").frame.iloc[3]
    assert np.log(third["estimate"]) == approx(-0.0256274, abs=1e-7)
    assert np.log(third["conf_high"] / third["estimate"]) / 2.119905 == approx(0.23011, abs=1e-5)
    whole = om.fit("HI_CHOL ~ C(RIAGENDR) * C(race) + agecat", NHANES, survey=NHANES_DESIGN)
    assert third["p_interaction"] == approx(whole.anova()["p_value"].iloc[-1])


def test_imputations_are_pooled_by_rubins_rules():
    frame = (
        om.fit("low ~ smoke", om.imputations(BIRTHS))
        .subgroups("smoke", "race", measure="risk difference")
        .frame
    )
    risks = [
        copy.query("race == 1").groupby("smoke")["low"].agg(["mean", "size"]) for copy in copies_of(BIRTHS)
    ]
    differences = np.array([risk["mean"].diff().iloc[1] for risk in risks])
    within = np.mean([(risk["mean"] * (1 - risk["mean"]) / risk["size"]).sum() for risk in risks])
    added = 1.2 * differences.var(ddof=1)
    half_width = t.ppf(0.975, 4 * (1 + within / added) ** 2) * np.sqrt(within + added)
    assert frame.iloc[1][FIGURES].tolist() == approx(
        differences.mean() + np.array([0, -half_width, half_width])
    )


@pytest.mark.filterwarnings("ignore:.*The chains have not mixed")
def test_a_posterior_compares_the_subgroups_with_the_first():
    options = {"draws": 100, "chains": 2, "seed": 1}
    analysis = om.sample("low ~ smoke", BIRTHWT, **options).subgroups("smoke", "ui")
    draws = om.sample("low ~ smoke + C(ui) + smoke:C(ui)", BIRTHWT, **options).draws()
    last = analysis.frame.iloc[2]
    assert last["estimate"] == approx(np.exp(draws["smoke"] + draws["smoke:ui[1]"]).median())
    assert last["against_first"] == approx(np.exp(draws["smoke:ui[1]"]).median())
    assert "Ratio to first subgroup (95% CrI)" in str(analysis)


def test_rows_that_lack_the_subgroup_are_left_out_of_it_alone():
    rows = BIRTHWT.assign(**{"first visit": BIRTHWT["ftv"].gt(0).map({True: "early", False: "late"})})
    rows.loc[::10, "first visit"] = None
    analysis = om.fit("low ~ lwt", rows).subgroups("lwt", ["first visit", "ht"], per={"lwt": 10})
    assert analysis.frame.groupby("by")["rows"].sum().to_dict() == {
        "Overall": 189,
        "first visit": 170,
        "ht": 189,
    }
    assert "first visit is missing in 19 observations" in analysis.markdown()


def test_a_column_may_be_added_later_but_the_models_own_may_not_change():
    rows = BIRTHWT.copy()
    fit = om.fit("low ~ smoke + lwt", rows)
    rows["secret"] = np.where(rows["age"] > 25, "confidential", "other")
    assert len(fit.subgroups("smoke", "secret").frame) == 3
    assert b"confidential" not in pickle.dumps(fit)
    rows["smoke"] = rows["smoke"].to_numpy()[::-1]
    with pytest.raises(om.OddsmithError, match="data have changed"):
        fit.subgroups("smoke", "secret")


@pytest.mark.parametrize(
    ("term", "by", "message"),
    [
        ("smoke", "age", r"24 values.*cut\(age"),
        ("smoke", "rase", "race"),
        ("smoke", [], "Name the columns"),
        ("smoke", "low", "from the outcome"),
        ("smoke", "age > 99", "same in all the rows|only one"),
        ("lwt", "lwt > 120", "lwt itself"),
        ("ht", "race", "no term 'ht'"),
    ],
)
def test_refusals(fit, term, by, message):
    with pytest.raises(om.OddsmithError, match=message):
        fit.subgroups(term, by)


def test_a_spline_has_no_one_effect():
    with pytest.raises(om.OddsmithError, match="no one effect"):
        om.fit("low ~ ns(lwt, df=3)", BIRTHWT).subgroups("lwt", "race")


def test_the_command_writes_the_table_and_its_forest_plot(tmp_path, capsys):
    files = ["--table", str(tmp_path / "table.csv"), "--plot", str(tmp_path / "forest.svg")]
    assert (
        main(["subgroups", str(BIRTHWT_FILE), "low ~ smoke + lwt", "--term", "smoke", "--by", "race", *files])
        == 0
    )
    assert len(pd.read_csv(tmp_path / "table.csv")) > 5
    for text in (capsys.readouterr().out, *(path.read_text("utf-8") for path in tmp_path.iterdir())):
        assert "19/52" in text and "5.01 (1.53 to 16.40)" in text and "0.313" in text


@pytest.mark.parametrize("term", ["scale(lwt)", "cut(lwt, quantiles=3)"])
def test_rows_without_a_subgroup_move_no_scale_or_break(term):
    weight = BIRTHWT["lwt"]
    prepared = weight / weight.std() if term == "scale(lwt)" else pd.qcut(weight, 3)
    data = BIRTHWT.assign(x=prepared, group=BIRTHWT["smoke"].where(weight < 160))
    expected = om.fit("low ~ x", data).subgroups("x", by="group").frame
    subgroups = om.fit(f"low ~ {term}", data).subgroups("lwt", by="group").frame
    np.testing.assert_allclose(subgroups[FIGURES], expected[FIGURES], rtol=1e-6)
