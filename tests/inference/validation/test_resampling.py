"""Internal validation. R's figures are from rms 8 and from glm and pROC, given the samples that seed 1 draws."""

import numpy as np
import pandas as pd
import pytest
from example_data import BIRTHWT, BIRTHWT_FILE, RESPIRATORY
from numpy.testing import assert_allclose

import oddsmith as om

USUAL = ["auc", "brier", "slope", "intercept"]
FORMULA = "low ~ age + lwt + C(race) + smoke + ui"


def corrected(fit, names=USUAL, **options):
    options = options or {"bootstrap": 20}
    return fit.validate(seed=1, **options).measures.set_index("measure").loc[names, "corrected"]


def kinds(validation):
    return {note.kind for note in validation.notes}


def test_the_bootstrap_agrees_with_rms():
    validation = om.fit(FORMULA, BIRTHWT).validate(bootstrap=20, seed=1)
    table = validation.measures.set_index("measure").loc[["auc", "brier", "slope", "joint_intercept"]]
    # rms gives Somers' D, which is 2 AUC - 1.
    assert_allclose(table["apparent"], [(1 + 0.401694915) / 2, 0.191835384, 1, 0], atol=1e-7)
    assert_allclose(
        table["corrected"], [(1 + 0.314907891) / 2, 0.206959137, 0.773291192, -0.176170640], atol=2e-5
    )
    training = validation.resamples.groupby("measure")["training"].mean()
    assert_allclose(training["brier"], 0.185305172, atol=1e-7)


def test_each_sample_learns_its_own_knots():
    fit = om.fit("low ~ ns(lwt, 3) + smoke", BIRTHWT)
    assert_allclose(corrected(fit), [0.6093723081, 0.2162235687, 0.7837176580, -0.0167722596], atol=1e-6)


def test_each_sample_selects_its_own_terms_as_step_does():
    best = om.fit("low ~ age + lwt + C(race) + smoke + ftv", BIRTHWT).select(search="stepwise").best
    assert_allclose(corrected(best), [0.6341696961, 0.2117561147, 0.7427737394, -0.0222481884], atol=1e-6)


def test_clusters_are_drawn_whole():
    fit = om.fit("status ~ treatment + age + gender", RESPIRATORY, cluster="subject")
    assert_allclose(corrected(fit), [0.6339949654, 0.2374297077, 0.8706190222, 0.0123384013], atol=1e-6)


def test_gee_fits_each_copy_of_a_cluster_apart():
    """With equal clusters and predictors that are constant in them, GEE has the estimates of independence."""
    options = {"cluster": "subject", "correlation": "exchangeable"}
    fit = om.fit("status ~ treatment + age + gender", RESPIRATORY, **options)
    assert_allclose(corrected(fit), [0.6339949654, 0.2374297077, 0.8706190222, 0.0123384013], atol=1e-5)


def test_groups_are_held_out_whole_and_predicted_as_new():
    fit = om.fit("status ~ treatment + (1 | subject)", RESPIRATORY)
    table = fit.validate(folds=3, seed=1).measures.set_index("measure")
    assert_allclose(
        table.loc["auc", "apparent"], om.fit("status ~ treatment", RESPIRATORY).classification().auc
    )
    assert table.loc["auc", "corrected"] < 0.65 < 0.85 < fit.classification().auc


def test_leaving_out_each_cluster_agrees_with_a_loop():
    rows = BIRTHWT.assign(site=np.arange(len(BIRTHWT)) % 4)
    risks = pd.concat(
        om.fit("low ~ cut(lwt, quantiles=3) + smoke", rows[rows["site"] != site]).predict(
            rows[rows["site"] == site]
        )["estimate"]
        for site in range(4)
    )
    fit = om.fit("low ~ cut(lwt, quantiles=3) + smoke", rows, cluster="site")
    expected = [((rows["low"] - risks) ** 2).mean(), rows["low"].sum() / risks.sum()]
    assert_allclose(corrected(fit, ["brier", "observed_expected"], folds=4), expected)


@pytest.mark.parametrize("options", [{"bootstrap": 6}, {"folds": 4}])
def test_a_seed_repeats_on_any_number_of_cores(options, monkeypatch):
    fit = om.fit(FORMULA, BIRTHWT)
    tables = []
    for threads in ("1", "3"):
        monkeypatch.setenv("ODDSMITH_THREADS", threads)
        tables.append(fit.validate(seed=5, **options).tables())
    for name, table in tables[0].items():
        pd.testing.assert_frame_equal(table, tables[1][name], check_exact=True)
    assert not fit.validate(seed=6, **options).measures.equals(tables[0]["measures"])


def test_frequencies_and_grouped_counts_are_resampled_as_single_observations():
    counts = BIRTHWT.groupby(["race", "smoke", "low"], as_index=False).size()
    wide = counts.pivot(index=["race", "smoke"], columns="low", values="size").add_prefix("n").reset_index()
    weighted = om.fit("low ~ C(race) + smoke", counts, weights="size")
    grouped = om.fit("cbind(n1, n0) ~ C(race) + smoke", wide, vcov="observed")
    assert_allclose(corrected(grouped, bootstrap=5), corrected(weighted, bootstrap=5), atol=1e-7)
    single = om.fit("low ~ C(race) + smoke", BIRTHWT)
    # Had the 12 rows been the units, the Brier score would be far higher.
    assert_allclose(corrected(weighted, "brier", folds=10), corrected(single, "brier", folds=10), atol=0.006)
    assert_allclose(
        corrected(weighted, "brier", bootstrap=40), corrected(single, "brier", bootstrap=40), atol=0.006
    )


def test_a_rare_level_and_separation_are_kept_and_told_of():
    rows = BIRTHWT.assign(kind=["rare", *["a", "b", "b"] * 62, "a", "rare"])
    results = [
        om.fit(f'low ~ lwt + C(kind, ref="{level}")', rows).validate(bootstrap=30, seed=1)
        for level in ("rare", "a")
    ]
    assert kinds(results[0]) == {"rare_levels", "separated_resamples"}
    assert results[0].resamples[["training", "test"]].notna().all(axis=None)
    assert_allclose(results[0].measures["corrected"], results[1].measures["corrected"], atol=1e-6)


def test_failed_samples_are_counted():
    rows = BIRTHWT.assign(x=[0.0] * 150 + [1.0] * 37 + [2.0, 2.0]).sample(frac=1, random_state=1)
    with pytest.warns(om.OddsmithWarning, match="Separation"):
        fit = om.fit("low ~ poly(x, 2)", rows)
    validation = fit.validate(bootstrap=12, seed=1)
    failed = validation.resamples.query("measure == 'auc'")["test"].isna().sum()
    assert failed and f"Left out {failed} of the 12 samples" in " ".join(
        note.message for note in validation.notes
    )


def test_the_curves_of_noise_are_corrected_towards_no_information():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(300, 15))).add_prefix("x").assign(y=np.arange(300) % 2)
    validation = om.fit("y ~ .", rows).validate(bootstrap=30, seed=1)
    curve = validation.calibration_curve
    assert np.ptp(curve["observed"]) < 0.8 * np.ptp(curve["predicted"])
    near_half = validation.decision_curve.query("0.45 < threshold < 0.55").mean(numeric_only=True)
    assert near_half["net_benefit"] < near_half["apparent"] - 0.03


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (
            7,
            {"folds": 10},
            "low = 1 occurs in only 7 rows, which is too few for 10 folds. Use at most folds=7",
        ),
        (2, {}, "low = 1 occurs in only 2 rows, which is too few to resample"),
        (59, {"folds": 1}, "folds is a whole number from 2"),
        (59, {"repeats": 5}, "repeats goes with folds"),
        (59, {"folds": 5, "bootstrap": 5}, "Give one of data, bootstrap and folds"),
        (59, {"thresholds": [10, 20]}, "risks between 0 and 1"),
        (59, {"cluster": "race"}, "cluster describes the new rows"),
    ],
)
def test_what_cannot_be_resampled_is_refused(events, options, message):
    fit = om.fit("low ~ lwt", BIRTHWT.head(130 + events))
    with pytest.raises(om.OddsmithError, match=message):
        fit.validate(**options)


def test_fits_that_cannot_be_resampled_say_what_can_be_done():
    rows = BIRTHWT.assign(a=np.arange(189) % 7, b=np.arange(189) % 5)
    refused = {
        "are crossed": om.fit("low ~ lwt", rows, cluster=["a", "b"]),
        "predicts the mean of 'ftv'": om.fit("ftv ~ lwt", rows, "poisson"),
        "survey's strata": om.fit("low ~ lwt", rows, survey=om.Survey("age")),
        "Raise the memory limit": om.fit("low ~ lwt", BIRTHWT_FILE, memory_limit=1000),
        "imputed anew": om.fit("low ~ lwt", om.imputations([rows, rows.assign(lwt=rows["lwt"] + rows["b"])])),
    }
    for message, fit in refused.items():
        with pytest.raises(om.OddsmithError, match=message):
            fit.validate()
    with pytest.raises(om.OddsmithError, match="10 folds cannot be made of the 7 clusters of a"):
        om.fit("low ~ lwt", rows, cluster="a").validate(folds=10)


def test_a_lasso_of_noise_keeps_copies_of_a_row_in_one_fold():
    """Were they parted, each sample would choose a weak penalty, and its model would fit that sample closely."""
    random = np.random.default_rng(1)
    rows = pd.DataFrame(random.normal(size=(80, 30))).add_prefix("x").assign(y=np.arange(80) % 2)
    validation = om.fit("y ~ .", rows, penalty=om.Lasso(seed=1)).validate(bootstrap=8, seed=1)
    assert "choice of the penalty's strength" in str(validation)
    assert validation.resamples.query("measure == 'brier'")["training"].median() > 0.17


def test_the_extreme_slopes_of_a_weak_model_do_not_swamp_the_rest():
    """With one predictor, a sample's slope is the fitted coefficient over its own, which can be near 0."""
    validation = om.fit("low ~ age", BIRTHWT).validate(bootstrap=60, seed=1)
    slopes = validation.resamples.query("measure == 'slope'")["test"]
    assert slopes.abs().max() > 10 and "outlying_slopes" in kinds(validation)
    assert abs(validation.measures["corrected"][2] - slopes.median()) < 0.5


def noise(rows, columns):
    values = np.random.default_rng(3).normal(size=(rows, columns))
    return pd.DataFrame(values).add_prefix("x").assign(y=np.arange(rows) % 2)


@pytest.mark.parametrize("options", [{}, {"bootstrap": 20}])
def test_a_ridge_that_fits_noise_perfectly_is_corrected_to_chance(options):
    """In new rows the AUC is 0.5. The ordinary correction for optimism leaves it above 0.8."""
    validation = om.fit("y ~ .", noise(60, 90), penalty=om.Ridge(0.2)).validate(seed=1, **options)
    table = validation.measures.set_index("measure")
    assert table.loc["auc", "apparent"] > 0.99 and 0.3 < table.loc["auc", "corrected"] < 0.65
    assert table.loc["slope", "corrected"] < 0.7
    at_half = validation.thresholds.set_index("threshold").loc[0.5]
    assert at_half["sensitivity"] + at_half["specificity"] < 1.3
    assert (".632+" if options else "10-fold cross-validation of rows, repeated 5 times") in str(validation)


def test_the_632_plus_rule_weighs_the_apparent_and_the_left_out_rows():
    validation = om.fit(FORMULA, BIRTHWT, penalty=om.Ridge(0.02)).validate(bootstrap=5, seed=1)
    auc = validation.measures.iloc[0]
    left_out = validation.resamples.query("measure == 'auc'")["test"].mean()
    weight = 0.632 / (1 - 0.368 * (auc["apparent"] - left_out) / (auc["apparent"] - 0.5))
    assert_allclose(auc["corrected"], (1 - weight) * auc["apparent"] + weight * left_out, atol=1e-4)


def test_the_default_follows_the_events_for_each_coefficient():
    assert "200 bootstrap samples" in str(om.fit(FORMULA, BIRTHWT).validate(seed=1))
    seven_events = om.fit("low ~ lwt + age", BIRTHWT.head(137))
    assert "7-fold cross-validation" in str(seven_events.validate(seed=1))
    assert "flattering_bootstrap" in kinds(seven_events.validate(bootstrap=5, seed=1))


def test_repeats_of_leaving_one_cluster_out_change_nothing():
    fit = om.fit(FORMULA, BIRTHWT.assign(site=np.arange(189) % 4), cluster="site")
    once, thrice = (fit.validate(folds=4, repeats=repeats, seed=1) for repeats in (1, 3))
    assert_allclose(thrice.measures["corrected"], once.measures["corrected"], atol=1e-6)
    assert_allclose(thrice.thresholds["net_benefit"], once.thresholds["net_benefit"])


def test_a_resample_with_few_events_or_clusters_chooses_its_penalty_in_fewer_folds():
    ten_events = om.fit("low ~ lwt", BIRTHWT.head(140), penalty=om.Lasso(seed=1))
    ten_sites = om.fit(
        "low ~ lwt", BIRTHWT.assign(site=np.arange(189) % 10), cluster="site", penalty=om.Lasso(seed=1)
    )
    for fit in (ten_events, ten_sites):
        for options in ({"folds": 2}, {"bootstrap": 2}):
            assert "failed_resamples" not in kinds(fit.validate(seed=1, **options))


def test_uneven_folds_do_not_hide_the_ranking_of_a_strongly_shrunk_model():
    """With one predictor, every fold's model ranks the rows as the fit does, however little its risks vary."""
    fit = om.fit("low ~ lwt", BIRTHWT, penalty=om.Ridge(1000.0))
    auc = fit.validate(folds=10, seed=1).measures.iloc[0]
    assert abs(auc["optimism"]) < 0.02


def test_knots_of_grouped_counts_are_not_weighted_by_their_trials():
    """With so many trials a fold hardly changes the fit, unless the heavy rows drag its knots along."""
    x = np.linspace(0, 1, 21)
    trials = np.where(x < 0.2, 200_000, 20_000)
    events = np.rint(trials * (0.5 + 0.4 * np.sin(9 * x)))
    fit = om.fit("cbind(a, b) ~ ns(x, df=4)", {"x": x, "a": events, "b": trials - events}, vcov="observed")
    apparent = fit.classification().measures.set_index("measure")["estimate"]["brier"]
    assert_allclose(corrected(fit, "brier", folds=3), apparent, atol=1e-4)
