"""What a conditional fit predicts, prints and saves, wherever its rows lie."""

import io

import numpy as np
import pandas as pd
import pytest
from matched_cases import INFERT, TRAVEL, by_listing, mixed_sets, pairs
from numpy.testing import assert_allclose

import oddsmith as om
from oddsmith.cli import main

MIXED = mixed_sets()
FORMULA = "y ~ x + z + strata(set)"


@pytest.fixture(scope="module")
def mixed():
    return om.fit(FORMULA, MIXED)


@pytest.fixture(scope="module")
def choice():
    return om.fit("chosen ~ mode * income + wait + log(cost) + strata(person)", TRAVEL)


def with_errors(function, fit):
    """A function of the coefficients, and its standard errors by the delta method."""
    estimate = fit.coef.to_numpy()
    steps = 1e-4 * fit.table()["std_error"].to_numpy()
    slopes = np.array([function(estimate + step) - function(estimate - step) for step in np.diag(steps)])
    slopes = slopes.T / (2 * steps)
    return np.column_stack([function(estimate), np.sqrt((slopes @ fit.vcov.to_numpy() * slopes).sum(axis=1))])


def utilities(data, b):
    others = [1.0 * (data["mode"] == mode) for mode in ("bus", "car", "train")]
    design = np.column_stack(
        [*others, data.wait, np.log(data.cost), *(is_it * data.income for is_it in others)]
    )
    return (design @ b).reshape(-1, 4)


def shares(data, b, changed=None):
    """McFadden's probabilities (people, 4), with each row in turn taken from `changed`."""
    observed = np.exp(utilities(data, b))
    own = observed if changed is None else np.exp(utilities(changed, b))
    return own / (observed.sum(axis=1, keepdims=True) - observed + own)


def figures(table):
    return table[["estimate", "std_error"]].to_numpy()


def test_probabilities_are_given_the_number_of_cases(mixed):
    expected = with_errors(lambda b: by_listing(MIXED, b)[3].to_numpy(), mixed)
    predictions = mixed.predict()
    assert predictions.index.equals(MIXED.index)
    assert_allclose(figures(predictions), expected, atol=1e-8)
    pd.testing.assert_frame_equal(mixed.predict(MIXED.sort_index()), predictions.sort_index())
    assert_allclose(mixed.residuals("response")["response"], MIXED.y - expected[:, 0], atol=1e-10)
    with pytest.raises(om.OddsmithError, match="'y'"):
        mixed.predict(MIXED.drop(columns="y"))


def test_a_choice_needs_no_outcome_and_takes_any_alternatives(choice):
    new = TRAVEL.drop(columns="chosen").assign(person=lambda data: "p" + data.person.astype(str))
    assert_allclose(figures(choice.predict(new)), with_errors(lambda b: shares(new, b).ravel(), choice), 1e-6)
    whole = choice.predict(new[:4])["estimate"]
    without_air = choice.predict(new[:4].assign(wait=[np.nan, *new.wait[1:4]]))["estimate"]
    assert_allclose(without_air, [np.nan, *whole[1:] / whole[1:].sum()])
    assert choice.predict(new[:0]).empty


def test_a_predictor_that_never_varied_within_a_set_cannot_start_to(choice):
    with pytest.warns(om.OddsmithWarning, match="4 rows have .* combination"):
        predictions = choice.predict(TRAVEL[:8].assign(income=[1, 2, 3, 4, 5, 5, 5, 5]))
    assert predictions["estimate"].isna().tolist() == [True] * 4 + [False] * 4


def test_margins_change_one_row_at_a_time(choice):
    def slope(b):
        return np.array([(b[3] * shares(TRAVEL, b) * (1 - shares(TRAVEL, b))).mean()])

    assert_allclose(figures(choice.margins("wait")), with_errors(slope, choice), rtol=1e-5)
    at_cost = (
        choice.margins(at={"cost": 50}, by="mode", kind="mean").set_index("mode").loc[TRAVEL["mode"][:4]]
    )
    expected = with_errors(lambda b: shares(TRAVEL, b, TRAVEL.assign(cost=50)).mean(axis=0), choice)
    assert_allclose(figures(at_cost), expected, rtol=1e-6)


def test_margins_change_a_choosers_trait_in_the_whole_set(choice):
    def slopes(b):
        above, below = (shares(TRAVEL.assign(income=TRAVEL.income + step), b) for step in (0.01, -0.01))
        return (above - below).mean(axis=0) / 0.02

    by_mode = choice.margins("income", by="mode").set_index("mode").loc[TRAVEL["mode"][:4]]
    assert_allclose(figures(by_mode), with_errors(slopes, choice), rtol=1e-4)
    assert "income" not in set(choice.margins()["term"])
    with pytest.raises(om.OddsmithError, match="'income' is constant within each set"):
        choice.margins("income")


def test_margins_with_many_cases_by_listing():
    data = mixed_sets(8)
    fit = om.fit(FORMULA, data)

    def mean_at(z, b):
        probabilities = [
            by_listing(rows.assign(z=rows.z.mask(rows.index == row, z)), b)[3][row]
            for _, rows in data.groupby("set")
            for row in rows.index
        ]
        return np.mean(probabilities)

    b = fit.coef.to_numpy()
    assert_allclose(fit.margins("z")["estimate"], mean_at(1, b) - mean_at(0, b), rtol=1e-8)


def test_simulated_sets_keep_their_number_of_cases(mixed, choice):
    draws = mixed.simulate(2000, seed=1).astype(int)
    assert draws.groupby(MIXED.set).sum().eq(MIXED.groupby("set").y.sum(), axis=0).all(axis=None)
    chances = by_listing(MIXED, mixed.coef.to_numpy())[3].clip(0, 1)
    assert (abs(draws.mean(axis=1) - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / 2000) + 1e-9).all()
    choices = choice.simulate(3, TRAVEL.drop(columns="chosen"), seed=1) == "yes"
    assert (choices.groupby(TRAVEL.person).sum() == 1).all(axis=None)


@pytest.mark.parametrize(
    "method",
    [
        lambda fit: fit.predict(kind="class"),
        lambda fit: fit.classification(),
        lambda fit: fit.influence(),
        lambda fit: fit.margins(kind="ratio"),
        lambda fit: fit.effective_dose("x"),
        lambda fit: fit.plot("curve"),
        lambda fit: fit.plot("roc"),
        lambda fit: fit.bootstrap(),
    ],
)
def test_what_needs_single_rows_is_refused(mixed, method):
    with pytest.raises(om.OddsmithError, match=r"with strata\(\)"):
        method(mixed)


def test_tables_count_discordant_sets():
    data = pairs(9, 20, 5, 11).assign(group=lambda data: np.where(data.index % 7 == 0, "b", "a"))
    fit = om.fit("case ~ exposed + group + strata(pair)", data)
    lines = [line.split() for line in str(fit.ratio_table()).splitlines()]
    assert next(line for line in lines if line[:1] == ["1"])[4:6] == ["25", "4.00"]
    assert next(line for line in lines if line[:1] == ["b"])[4] == "13"
    either = (data.groupby("pair")[["exposed", "group"]].nunique() > 1).any(axis=1).sum()
    rows = [line.split() for line in str(om.side_by_side(fit, fit).ratio_table()).splitlines()]
    assert ["Sets", "45", "45"] in rows
    assert ["Discordant", "sets", str(either), str(either)] in rows


def test_a_report_has_only_what_holds_within_sets(choice, tmp_path):
    choice.report(tmp_path / "choice.html")
    page = (tmp_path / "choice.html").read_text("utf-8")
    assert all(text in page for text in ("Discordant", "whatever those rows share", "McFadden"))
    assert not any(text in page for text in ("There is no ", "Hosmer", "AUC"))


def test_a_saved_model_keeps_its_sets(tmp_path):
    fit = om.fit("case ~ induced + strata(education:I(center(age) > 0))", INFERT)
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    # The age that divides the sets is the fitted rows' mean, and not that of the new ones.
    older = INFERT.age > INFERT.age.mean()
    pd.testing.assert_frame_equal(loaded.predict(INFERT[older]), fit.predict()[older])


def test_the_command_line(mixed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    MIXED.to_csv("sets.csv", index=False)
    assert main(["fit", "sets.csv", FORMULA, "--save", "model.json"]) == 0
    assert capsys.readouterr().out.strip() == str(mixed)
    assert main(["predict", "model.json", "sets.csv", "--keep", "clinic"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(figures(printed), figures(mixed.predict()), atol=1e-10)


@pytest.mark.parametrize("term", ["strata(set)", "absorb(set)"])
def test_what_the_sets_share_is_shown_as_adjusted_for(term, tmp_path):
    family = "binomial" if term.startswith("strata") else "gaussian"
    fit = om.fit(f"case ~ spontaneous + education + age + {term}", INFERT, family)
    table = fit.ratio_table(crude=False).markdown()
    assert table.count("adjusted by design") == 4
    assert "aliased" not in table and "(reference)" not in table
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "the design adjusts for it" in page and "carry its effect" not in page
