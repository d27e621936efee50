"""What a penalised fit offers and refuses, with each option and from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.cli import main
from oddsmith.sklearn import Classifier

FILE = Path(__file__).parents[2] / "examples" / "birthwt.csv"
BIRTHS = pd.read_csv(FILE).assign(clinic=lambda d: d.index % 20, one=1)
FORMULA = "low ~ age + lwt + C(race) + smoke + ht + ui"
LASSO = om.Lasso(seed=1)


@pytest.fixture(scope="module")
def fit():
    return om.fit(FORMULA, BIRTHS, penalty=LASSO)


def test_nothing_has_an_error_test_or_interval(fit):
    for table in fit.table(), fit.predict(), fit.margins(), fit.ratio_table().frame.dropna(subset="estimate"):
        assert table.estimate.notna().all()
        assert table.filter(regex="std_error|p_value|conf_").isna().all(axis=None)
    assert np.isnan([fit.aic, fit.bic]).all()
    assert "p-value" not in str(fit)


def test_nor_has_a_contrast_or_a_dose(fit):
    for table in fit.contrasts("race"), fit.attributable_fraction("smoke"), fit.effective_dose("lwt", 0.3):
        assert table.estimate.notna().all()
        assert table.filter(regex="std_error|^p_|conf_").isna().all(axis=None)


def test_margins_are_averages_of_predictions(fit):
    risks = [fit.predict(BIRTHS.assign(smoke=value)).estimate.mean() for value in (0, 1)]
    assert fit.margins("smoke").estimate.item() == pytest.approx(risks[1] - risks[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.anova(),
        lambda fit: fit.test("age"),
        lambda fit: fit.vcov,
        lambda fit: fit.table(ci="profile"),
        lambda fit: fit.select(),
        lambda fit: fit.bootstrap(),
        lambda fit: om.compare(om.fit(FORMULA, BIRTHS), fit),
    ],
)
def test_inference_is_refused(fit, call):
    with pytest.raises(om.OddsmithError, match="has a lasso penalty"):
        call(fit)


def test_a_saved_model_is_the_same(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.path(), fit.path())
    pd.testing.assert_frame_equal(loaded.predict(BIRTHS), fit.predict())


def test_a_drawn_seed_repeats_the_fit():
    first = om.fit(FORMULA, BIRTHS, penalty=om.Ridge())
    assert om.fit(FORMULA, BIRTHS, penalty=first.penalty).coef.equals(first.coef)


def test_where_chooses_the_rows_first():
    fit = om.fit(FORMULA, BIRTHS, where="age >= 20", penalty=LASSO)
    assert fit.coef.equals(om.fit(FORMULA, BIRTHS[BIRTHS.age >= 20], penalty=LASSO).coef)


def noise(rows, columns):
    random = np.random.default_rng(3)
    return pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x").assign(y=np.arange(rows) % 2)


def test_folds_keep_clusters_whole():
    """Copies of a row in other folds make noise seem to predict."""
    copies = noise(40, 30).assign(id=range(40)).iloc[np.repeat(range(40), 4)]
    apart = om.fit("y ~ . - id", copies, penalty=om.Ridge(seed=1))
    together = om.fit("y ~ .", copies, cluster="id", penalty=om.Ridge(seed=1))
    assert apart.path().cv_deviance.min() < 0.7
    assert together.path().cv_deviance.min() > 1.2


def test_more_columns_than_any_other_fit_takes():
    frame = noise(30, 12_100).assign(x7=lambda d: d.x7 + 5 * d.y)
    fit = om.fit("y ~ .", frame, penalty=om.Lasso(0.4))
    assert fit.selected == ["x7"]
    assert len(str(fit).splitlines()) < 30


def test_frequencies_are_dealt_to_folds_as_rows_are():
    table = BIRTHS.groupby(["low", "smoke", "ht"]).size().reset_index(name="n")
    fit = om.fit("low ~ smoke + ht", table, weights="n", penalty=LASSO)
    rows = om.fit("low ~ smoke + ht", BIRTHS, penalty=LASSO)
    assert fit.path().cv_deviance.min() == pytest.approx(rows.path().cv_deviance.min(), abs=0.03)


@pytest.mark.parametrize("options", [{}, {"cluster": "clinic"}])
def test_streamed_rows_give_the_same_path(tmp_path, options):
    for number, part in enumerate((BIRTHS[:100], BIRTHS[100:])):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    streamed = om.fit(FORMULA, tmp_path, penalty=om.Lasso(seed=1, folds=4), memory_limit=1, **options)
    held = om.fit(FORMULA, BIRTHS, penalty=om.Lasso(seed=1, folds=4), **options)
    pd.testing.assert_frame_equal(streamed.path(), held.path(), atol=1e-4)
    assert streamed.coef.to_numpy() == pytest.approx(held.coef.to_numpy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"survey": om.Survey("one")}, "sampling_weights and cluster"),
        (FORMULA, {"cluster": "clinic", "correlation": "exchangeable"}, "GEE"),
        (FORMULA, {"method": "firth"}, "firth"),
        (FORMULA, {"vcov": "HC3"}, "no standard errors"),
        (FORMULA, {"cluster": ["clinic", "race"]}, "one kind of cluster"),
        (FORMULA, {"cluster": "race"}, "too few clusters for 10 folds: only 3"),
        (FORMULA, {"family": om.Binomial(link="log")}, "logit link"),
        (
            FORMULA,
            {"where": "bwt > 1600 & (bwt < 1890 | bwt > 2500)"},
            "too few rows with low = 1 for 10 folds",
        ),
        ("low ~ age + (1 | clinic)", {}, "group terms"),
        ("low ~ age + strata(clinic)", {}, "strata"),
        ("low ~ age + absorb(clinic)", {}, "absorb"),
        ("ftv ~ age", {"family": "multinomial"}, "too few rows with ftv = 6"),
        ("low ~ 1", {}, "No term is left"),
        ("low ~ age + bwt", {"penalty": om.Lasso(free="bwt")}, "bwt separates"),
        (FORMULA, {"penalty": om.Lasso(free="ptl")}, "ptl"),
        (FORMULA, {"penalty": "lasso"}, "om.Lasso"),
    ],
)
def test_what_cannot_be_penalised_is_refused(formula, options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.fit(formula, BIRTHS, **{"penalty": LASSO} | options)


def test_imputations_are_refused():
    with pytest.raises(om.OddsmithError, match="imputations"):
        om.fit(FORMULA, om.imputations([BIRTHS, BIRTHS.assign(age=BIRTHS.age + 1)]), penalty=LASSO)


def test_a_constant_column_stays_at_zero():
    fit = om.fit("low ~ one + lwt", BIRTHS, penalty=om.Ridge(0.1))
    assert fit.selected == ["lwt"]
    assert [note.terms for note in fit.notes] == [("one",)]


def test_the_classifier_takes_a_penalty():
    columns = ["age", "lwt", "smoke"]
    classifier = Classifier(penalty=om.Lasso(0.02)).fit(BIRTHS[columns], BIRTHS.low)
    expected = om.fit("low ~ age + lwt + smoke", BIRTHS, penalty=om.Lasso(0.02)).predict().estimate
    assert classifier.predict_proba(BIRTHS[columns])[:, 1] == pytest.approx(expected)


def test_validation_sees_through_noise():
    measures = om.fit("y ~ .", noise(40, 30), penalty=om.Ridge(0.1)).validate(folds=5, seed=1).measures
    apparent, corrected = measures.iloc[0][["apparent", "corrected"]]
    assert apparent > 0.9
    assert corrected < 0.75


@pytest.mark.parametrize("kind", ["path", "cv"])
def test_the_plots_mark_the_chosen_strength(fit, kind, tmp_path):
    lines = fit.plot(kind, to=tmp_path / "plot.svg").axes[0].lines
    assert [fit.strength] * 2 in [list(line.get_xdata()) for line in lines]


def test_the_command_line_gives_the_same_fit(fit, capsys, tmp_path):
    flags = ["--penalty", "lasso", "--seed", "1", "--path", "--json", "--report", str(tmp_path / "r.html")]
    main(["fit", str(FILE), FORMULA, *flags])
    printed = json.loads(capsys.readouterr().out)
    assert printed["strength"] == pytest.approx(fit.strength)
    assert len(printed["path"]) == len(fit.path())
    page = (tmp_path / "r.html").read_text()
    assert "cross-validation" in page
    assert "Tests of the terms" not in page


def test_only_new_rows_are_classified_with_intervals(fit):
    apparent = fit.classification()
    assert apparent.measures[["conf_low", "conf_high"]].isna().all(axis=None)
    assert "validate()" in str(apparent)
    held_out = om.fit(FORMULA, BIRTHS[::2], penalty=om.Ridge(0.01)).classification(BIRTHS[1::2]).measures
    assert held_out.query("measure != 'brier'")["conf_low"].notna().all()


def test_a_huge_odds_ratio_is_printed_with_three_digits():
    x = np.linspace(-2, 2, 100)
    separated = om.fit("y ~ x", {"x": x, "y": x > 0}, penalty=om.Ridge(1e-4))
    assert 1e4 < np.exp(separated.coef["x"]) < 1e9
    assert f" {np.exp(separated.coef['x']):.2e}\n" in str(separated)
