"""The default errors of models with estimated variances: against exact theory, dense algebra and R."""

import numpy as np
import pandas as pd
import pytest
from example_data import dataset
from multilevel_cases import R, kinds
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
ML = om.Gaussian(reml=False)
FIGURES = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


def trial(seed=0, groups=8, size=12, sd=0.7, balanced=False):
    """`x` varies between the groups `g`. `h` is crossed with them."""
    random = np.random.default_rng(seed)
    n = groups * size
    g = np.arange(n) % groups if balanced else random.integers(groups, size=n)
    h = random.integers(4, size=n)
    z = random.normal(size=n)
    eta = random.normal(0, sd, groups)[g] + random.normal(0, sd / 2, groups)[g] * z * (not balanced)
    eta += random.normal(0, sd, 4)[h] * (not balanced)
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "x": g % 2,
            "f": np.array(list("abc"))[g % 3],
            "z": z,
            "y": eta + random.normal(size=n),
            "event": 1 * (eta + random.logistic(size=n) > 0),
            "count": random.poisson(np.exp(1 + eta) * random.gamma(2, 0.5, n)),
        }
    )


def df_of(table):
    """Each row's degrees of freedom, from the width of its interval."""
    grid = np.geomspace(1, 1e6, 20_000)
    critical = (table["conf_high"] - table["conf_low"]) / table["std_error"] / 2
    return np.interp(-critical, -stats.t.ppf(0.975, grid), grid)


@pytest.mark.parametrize("family", [ML, om.Gaussian()], ids=repr)
def test_a_balanced_trial_has_the_exact_tests_of_its_group_means(family):
    frame = trial(balanced=True)
    means = frame.groupby(["g", "x", "f"], as_index=False)["y"].mean()
    fit = om.fit("y ~ x + f + (1 | g)", frame, family)
    exact = om.fit("y ~ x + f", means, "gaussian")
    for ci in ("wald", "profile"):
        assert_allclose(fit.table(ci=ci)[FIGURES][:4], exact.table()[FIGURES][:4], rtol=2e-4)
    columns = ["statistic", "df", "den_df", "p_value"]
    for test in ("auto", "lr"):
        assert_allclose(fit.anova(test)[columns], exact.anova()[columns], rtol=2e-4)
    smaller = om.fit("y ~ x + (1 | g)", frame, family)
    assert om.compare(smaller, fit)["p_value"][1] == pytest.approx(exact.anova()["p_value"][1], rel=2e-4)
    intervals = ["conf_low", "conf_high"]
    assert_allclose(fit.margins("x")[intervals], exact.margins("x")[intervals], rtol=2e-4)
    assert_allclose(
        fit.predict(means, groups="typical")[intervals], exact.predict(means)[intervals], rtol=2e-4
    )


def test_a_standard_deviation_has_the_interval_of_its_mean_square():
    frame = trial(balanced=True)
    by_group = frame.groupby("g")["y"]
    between = by_group.mean().var()
    error = by_group.var().mean() / 12
    exact = np.sqrt(7 * between / stats.chi2.ppf([0.975, 0.025], 7) - error)
    for family in (ML, om.Gaussian()):
        bounds = om.fit("y ~ 1 + (1 | g)", frame, family).variances()[["conf_low", "conf_high"]]
        assert_allclose(bounds.iloc[0], exact, rtol=2e-3)


def test_a_variance_of_zero_is_left_where_reml_leaves_it():
    frame = trial(balanced=True, sd=0)
    means = frame.groupby("g")["y"].transform("mean")
    within = frame["y"] - means
    between = means - means.groupby(frame["x"]).transform("mean")
    ratio = (between @ between / 6) / (within @ within / 88)
    frame["y"] = within + between * np.sqrt(1.2 / ratio)
    fit = om.fit("y ~ x + (1 | g)", frame, ML)
    assert kinds(fit) == ["boundary"]
    assert 0 < fit.variances()["conf_high"][0] < np.inf
    assert fit.table()["std_error"][1] == pytest.approx(np.sqrt(1.2 * (within @ within / 88) / 24), rel=1e-3)
    assert df_of(fit.table())[1] == pytest.approx(6, rel=1e-3)

    frame["y"] = within + between * np.sqrt(0.5 / ratio)
    pooled = om.fit("y ~ x", frame, "gaussian").table()[FIGURES][:2]
    assert_allclose(om.fit("y ~ x + (1 | g)", frame, ML).table()[FIGURES][:2], pooled, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("second", ["h", "g:h"])
def test_nested_and_crossed_groups_take_the_minque_step(second):
    frame = trial(seed=2, size=20)
    fit = om.fit(f"y ~ x + z + (1 | g) + (1 | {second})", frame, ML)
    sds = fit.variances().set_index("group")["estimate"]
    labels = {"g": frame["g"], "h": frame["h"], "g:h": frame["g"] * 4 + frame["h"]}
    parts = [1.0 * np.equal.outer(*[labels[name].to_numpy()] * 2) for name in sds.index] + [
        np.eye(len(frame))
    ]
    design = np.column_stack([np.ones(len(frame)), frame["x"], frame["z"]])
    inverse = np.linalg.inv(np.tensordot(np.square([*sds, fit.coef["sigma"]]), parts, 1))
    covariance = np.linalg.inv(design.T @ inverse @ design)
    weights = covariance @ design.T @ inverse
    projection = inverse - inverse @ design @ weights
    residuals = projection @ frame["y"]
    information = np.array([[np.trace(projection @ a @ projection @ b) / 2 for a in parts] for b in parts])
    minque = np.linalg.solve(information, [residuals @ part @ residuals / 2 for part in parts])
    assert (minque > 0).all()

    slopes = np.array([(weights @ part @ weights.T).diagonal() for part in parts])
    uncertainty = np.linalg.inv(information)
    costs = [[weights @ a @ projection @ b @ weights.T for a in parts[:2]] for b in parts[:2]]
    kept = 1 - np.tensordot(uncertainty[:2, :2], costs, 2).diagonal() / covariance.diagonal()
    observed = fit._fitted.estimate.inverse_information()[:3, :3]
    observed = fit._fitted.model.layout.variances(np.pad(observed, (0, 1)))[:3]
    variances = observed * (minque @ slopes) / covariance.diagonal() / kept
    df = 2 * covariance.diagonal() ** 2 / (slopes * (uncertainty @ slopes)).sum(axis=0) * kept
    assert_allclose(fit.table()["std_error"][:3], np.sqrt(variances), rtol=3e-3)
    assert_allclose(df_of(fit.table()[:2]), df[:2], rtol=5e-3)


def test_the_default_tests_of_a_reml_fit_are_those_of_lmertest():
    dropped = np.r_[3, 8:11, 25:31, 77, 101:108, 150] - 1
    frame = dataset("lme4", "sleepstudy").drop(index=dropped)
    frame["phase"] = pd.cut(frame["Days"], [-1, 2, 5, 9], labels=list("abc"))
    fit = om.fit("Reaction ~ Days + phase + (Days | Subject)", frame, "gaussian")
    assert_allclose(fit.table()["std_error"][:4], R["reml"]["std_error"], rtol=1e-5)
    assert_allclose(fit.table()["p_value"][:4], R["reml"]["p_value"], rtol=5e-3)
    assert_allclose(fit.anova()[["statistic", "den_df"]].T, [R["reml"]["f"], R["reml"]["den_df"]], rtol=1e-3)


def test_theta_is_adjusted_as_by_glmmtmbs_reml():
    frame = dataset("MASS", "quine")[::4]
    table = om.fit("Days ~ Eth + Sex + Age", frame, "negbin").table()
    # glmmTMB(family = nbinom2, REML = TRUE). Maximum likelihood's errors are 7% to 8% smaller.
    assert_allclose(
        table["std_error"][:6], [0.51107, 0.36669, 0.36136, 0.52927, 0.56333, 0.55849], rtol=0.005
    )
    frame = dataset("MASS", "epil").query("subject <= 5 or 29 <= subject <= 33")
    table = om.fit("y ~ trt + lbase + period + (1 | subject)", frame, "negbin", quadrature=1).table()
    assert_allclose(table["std_error"][:4], [0.215655, 0.164620, 0.092458, 0.071846], rtol=0.01)


def test_equal_means_give_theta_the_degrees_of_freedom_of_a_variance():
    counts = np.array([0, 1, 1, 2, 3, 5, 6, 9, 14, 22]) + 20
    fit = om.fit("y ~ 1", {"y": counts}, "negbin")
    observed = om.fit("y ~ 1", {"y": counts}, "negbin", vcov="observed")
    assert fit.vcov.iloc[0, 0] == pytest.approx(observed.vcov.iloc[0, 0] * 10 / 9, rel=0.01)
    assert df_of(fit.table())[0] == pytest.approx(9, rel=0.1)


@pytest.mark.parametrize(("spread", "df"), [(np.r_[-7:8], np.inf), (1.24 * np.r_[-7:8], 14)])
def test_an_infinite_theta_is_left_if_the_sample_variance_exceeds_the_mean(spread, df):
    counts = np.round(30 + spread)
    fit = om.fit("y ~ 1", {"y": counts}, "negbin")
    assert fit.coef["theta"] == np.inf
    variance = max(counts.var(ddof=1), 30)
    assert fit.table()["std_error"][0] == pytest.approx(np.sqrt(variance / 15) / 30, rel=1e-4)
    assert df_of(fit.table())[0] == pytest.approx(min(df, 1e6), rel=0.01)


def test_overdispersion_within_groups_is_counted_once():
    frame = trial(groups=20, size=40, balanced=True)
    formula = "count ~ x + z + (1 | g)"
    fit = om.fit(formula, frame, "poisson")
    textbook = om.fit(formula, frame, "poisson", vcov="observed")
    modelled = om.fit(formula, frame, "negbin")
    assert kinds(fit) == ["overdispersion"] and "overdispersion" in str(fit)
    assert (fit.loglik, fit.aic) == (textbook.loglik, textbook.aic)
    between, within = (fit.table()["std_error"] / textbook.table()["std_error"])[1:]
    assert between == pytest.approx(np.sqrt(20 / 18), rel=0.01)
    means = fit.predict()["estimate"]
    weights = means * frame["z"] ** 2
    inflation = np.average(1 + means / modelled.coef["theta"], weights=weights)
    assert within == pytest.approx(np.sqrt(inflation), rel=0.15)
    smaller = om.fit("count ~ x + (1 | g)", frame, "poisson")
    assert om.compare(smaller, fit)["p_value"][1] == pytest.approx(fit.table()["p_value"][2], rel=0.02)


@pytest.mark.parametrize(
    ("outcome", "family"),
    [
        ("y", ML),
        ("y", "gaussian"),
        ("event", None),
        ("count", "poisson"),
        ("count", om.NegativeBinomial(zero="1")),
    ],
    ids=str,
)
def test_results_do_not_depend_on_the_coding_or_on_weights(outcome, family):
    frame = trial(seed=4, groups=9, size=10).assign(w=lambda rows: 1 + rows["h"] % 2)
    weighted = om.fit(f"{outcome} ~ f + z + (z | g)", frame, family, weights="w", quadrature=1)
    recoded = frame.loc[frame.index.repeat(frame["w"])].eval("z = 10 - 3 * z")
    repeated = om.fit(f"{outcome} ~ C(f, reference='c') + z + (z | g)", recoded, family, quadrature=1)
    columns = ["statistic", "den_df", "p_value"]
    assert_allclose(weighted.anova("wald")[columns], repeated.anova("wald")[columns], rtol=2e-3)
    rows = frame[:4]
    assert_allclose(weighted.predict(rows), repeated.predict(rows.eval("z = 10 - 3 * z")), rtol=2e-3)


def test_a_known_groups_prediction_has_degrees_of_freedom_of_its_own():
    frame = trial(balanced=True, sd=20)
    fit = om.fit("y ~ 1 + (1 | g)", frame, "gaussian")
    # Groups so far apart are hardly shrunk, so each prediction is a mean with the error of the rows.
    assert df_of(fit.predict(frame[:1]))[0] == pytest.approx(88, rel=0.01)
    assert df_of(fit.predict(frame[:1], groups="typical"))[0] == pytest.approx(7, rel=0.01)


def test_an_effect_that_uses_up_the_groups_has_no_error():
    fit = om.fit("event ~ x + z + (1 | g)", trial(groups=2, size=60))
    assert kinds(fit) == ["boundary", "inestimable"]
    assert fit.table()["std_error"].isna().tolist() == [True, True, False]
    assert fit.anova()["p_value"].isna().tolist() == [True, False]


def test_separation_leaves_the_other_coefficients_their_correction():
    frame = trial(seed=1, size=30).eval("rare = z > 1.5")
    frame.loc[frame["rare"], "event"] = 1
    fit = om.fit("event ~ x + rare + (1 | g)", frame)
    rest = om.fit("event ~ x + (1 | g)", frame[~frame["rare"]])
    assert "separation" in kinds(fit)
    assert_allclose(fit.table()[FIGURES][:2], rest.table()[FIGURES], rtol=1e-3)


def test_the_correction_fades():
    frame = trial(groups=200, size=10, balanced=True)
    default, textbook = (om.fit("event ~ x + (1 | g)", frame, vcov=vcov) for vcov in ("auto", "observed"))
    assert_allclose(
        default.table()["std_error"], textbook.table()["std_error"] * np.sqrt(200 / 198), rtol=2e-3
    )


def test_a_saved_model_has_the_same_figures(tmp_path):
    frame = trial()
    fit = om.fit("count ~ x + z + (z | g) + (1 | h)", frame, "poisson")
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    for figures in (
        lambda model: model.table(),
        lambda model: model.variances(),
        lambda model: model.anova("wald"),
        lambda model: model.predict(frame),
    ):
        pd.testing.assert_frame_equal(figures(loaded), figures(fit))


def test_overdispersion_is_not_taken_for_a_difference_between_groups():
    frame = trial(groups=20, size=20, sd=0, balanced=True)
    fits = {
        vcov: [
            om.fit(formula, frame, "poisson", vcov=vcov) for formula in ("count ~ 1", "count ~ 1 + (1 | g)")
        ]
        for vcov in ("auto", "observed")
    }
    assert om.compare(fits["observed"])["p_value"][1] < 0.01
    assert stats.f_oneway(*frame["count"].to_numpy().reshape(20, 20).T).pvalue > 0.1
    assert om.compare(fits["auto"])["p_value"][1] > 0.1


def test_a_treatment_beside_a_random_slope_is_tested_as_in_an_analysis_of_covariance():
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"g": np.repeat(np.arange(10), 6), "z": np.tile(np.arange(6.0) - 2.5, 10)})
    effects = random.normal(size=(2, 10))
    frame["y"] = effects[0, frame["g"]] + effects[1, frame["g"]] * frame["z"] + random.normal(0, 0.3, 60)
    frame["x"] = frame["g"] % 2
    lines = np.array([np.polyfit(rows["z"], rows["y"], 1) for _, rows in frame.groupby("g")])
    groups = {"slope": lines[:, 0], "level": lines[:, 1], "x": np.arange(10) % 2}
    exact = om.fit("level ~ x + slope", groups, "gaussian").table().iloc[1]
    for family in (ML, om.Gaussian()):
        row = om.fit("y ~ x + z + (z | g)", frame, family).table().iloc[1]
        assert_allclose(row[FIGURES].astype(float), exact[FIGURES].astype(float), rtol=0.03, atol=0.02)
