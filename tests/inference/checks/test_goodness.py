import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES
from example_data import BIRTHWT, RESPIRATORY_FILE, dataset
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from prediction_cases import FOUR, RIGHT, R, model, weighted_and_repeated
from scipy import stats

import oddsmith as om


def table_of(fit, **options):
    return fit.goodness_of_fit(**options).tests.set_index("test")


def test_published_figures():
    row = table_of(om.fit("low ~ age + lwt + C(race) + smoke + ht + ui", BIRTHWT)).loc["Hosmer-Lemeshow"]
    assert (row["statistic"], row["df"]) == pytest.approx((10.907, 8), abs=5e-4)
    fit = om.fit("low ~ smoke", BIRTHWT)
    assert fit.loglik - table_of(fit)["statistic"].iloc[0] / 2 == pytest.approx(-117.336, abs=5e-4)
    formula = "status ~ centre + treatment + gender + age + baseline + month"
    fit = om.fit(formula, RESPIRATORY_FILE)
    assert fit.goodness_of_fit().r_squared["mcfadden"] == pytest.approx(0.2071, abs=5e-5)


@pytest.mark.parametrize("name", FOUR)
def test_the_null_test_and_r_squared_match_pscl(name):
    found = model(name).goodness_of_fit()
    assert_allclose([found.tests["statistic"][0], *found.r_squared], R["pseudo"][name], rtol=1e-6)


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if getattr(e.family, "link", "logit") == "logit"][:-1], ids=str
)
def test_the_null_model_has_no_term_in_any_part(entry):
    frame = entry.data()
    fit = om.fit(entry.formula, frame, entry.family, vcov="observed")
    if hasattr(entry.family, "zero"):
        family = type(entry.family)(**dict.fromkeys(entry.family.sides(), "1"))
    else:
        family = entry.family if isinstance(entry.family, om.OneVsRest | om.Binomial) else om.Multinomial()
    null, found = om.fit("y ~ 1", frame, family), fit.goodness_of_fit()
    assert found.tests["statistic"][0] == pytest.approx(2 * (fit.loglik - null.loglik))
    assert found.tests["df"][0] == len(fit.coef) - len(null.coef)
    assert found.r_squared["mcfadden"] == pytest.approx(1 - fit.loglik / null.loglik)


def test_the_null_test_follows_the_covariance():
    quasi, expected = model("quasi").goodness_of_fit().tests, R["glm"]["quasi"]
    statistic = expected["null_test"] / 5 / (expected["pearson_sum"] / 183)
    assert_allclose(
        quasi.loc[0, ["statistic", "p_value"]].astype(float), [statistic, stats.f.sf(statistic, 5, 183)]
    )
    fit = om.fit(f"low ~ {RIGHT}", BIRTHWT, vcov="HC0")
    slopes, covariance = fit.coef[1:], fit.vcov.iloc[1:, 1:]
    assert table_of(fit)["statistic"]["Null model, Wald"] == pytest.approx(
        slopes @ np.linalg.solve(covariance, slopes)
    )
    linear = model("linear").goodness_of_fit()
    assert_allclose(linear.tests[["statistic", "df", "den_df"]], [R["lm"]["f"]])
    assert_allclose(linear.r_squared, R["lm"]["r_squared"])


def test_grouped_counts_and_counts_match_glm():
    girls = om.fit("cbind(Menarche, Total - Menarche) ~ Age", dataset("MASS", "menarche"))
    for fit, expected in ((girls, R["menarche"]), (model("poisson"), R["glm"]["poisson"])):
        found = fit.goodness_of_fit()
        table = found.tests.set_index("test").loc[["Pearson", "Deviance"], ["statistic", "df"]]
        assert_allclose(table, [[expected[name], expected["df"]] for name in ("pearson_sum", "deviance_sum")])
        assert_allclose(found.residuals.set_index("kind").loc["deviance"], expected["quartiles"], rtol=1e-6)
    found = table_of(model("negbin")).loc["Pearson"]
    assert found["statistic"] == pytest.approx(R["glm"]["negbin"]["pearson_sum"])


@pytest.mark.parametrize(
    ("y", "family"), [("low", "binomial"), ("race", "multinomial"), ("visits", "ordinal")]
)
def test_rows_are_pooled_by_pattern(y, family):
    data = pd.concat([BIRTHWT] * 4, ignore_index=True)
    fit = om.fit(f"{y} ~ smoke + ui", data, family)
    observed = pd.crosstab([data["smoke"], data["ui"]], data[y])
    chances = fit.predict(observed.index.to_frame(), interval=False).to_numpy()
    chances = np.column_stack([1 - chances, chances]) if y == "low" else chances
    expected, found = chances * observed.sum(axis=1).to_numpy()[:, None], table_of(fit)
    df = 4 * (observed.shape[1] - 1) - len(fit.coef)
    for name, power in (("Pearson", 1), ("Deviance", 0)):
        statistic = stats.power_divergence(observed.to_numpy(), expected, axis=None, lambda_=power).statistic
        assert_allclose(found.loc[name], [statistic, df, stats.chi2.sf(statistic, df)])


@pytest.mark.parametrize(
    ("name", "scores", "df"), [("logit", [0, 1], 4), ("multinomial", [0, 1, 1], 8), ("ordinal", [0, 1, 2], 9)]
)
def test_hosmer_lemeshow_by_hand(name, scores, df):
    fit = model(name)
    chances = fit.predict(interval=False).to_numpy()
    chances = np.column_stack([1 - chances, chances]) if name == "logit" else chances
    bins = pd.qcut(chances @ scores, 6, labels=False)
    observed = pd.crosstab(bins, BIRTHWT[fit.formula.split()[0]]).to_numpy()
    expected = pd.DataFrame(chances).groupby(bins).sum().to_numpy()
    found, statistic = fit.goodness_of_fit(bins=6), ((observed - expected) ** 2 / expected).sum()
    assert_allclose(found.calibration[["observed", "expected"]].T, [observed.ravel(), expected.ravel()])
    assert_allclose(found.tests.iloc[-1, 1:].astype(float), [statistic, df, stats.chi2.sf(statistic, df)])


@pytest.mark.parametrize(
    ("formula", "options", "test", "reason"),
    [
        ("low ~ age + lwt", {}, "Pearson", "expected counts are below 5"),
        ("ftv ~ age", {"family": "poisson"}, "Deviance", "expected counts are below 5"),
        ("low ~ smoke", {}, "Pearson", "no degree of freedom"),
        ("low ~ smoke", {}, "Hosmer-Lemeshow", "no degree of freedom"),
        ("low ~ age", {"cluster": "ftv"}, "Hosmer-Lemeshow", "not independent"),
        ("low ~ age", {"sampling_weights": "lwt"}, "Hosmer-Lemeshow", "not counts"),
        ("lwt ~ age", {"family": "poisson", "vcov": "quasi"}, "Pearson", "dispersion is estimated"),
        ("lwt ~ age", {"family": "negbin"}, "Pearson", "estimates the variance"),
    ],
)
def test_a_p_value_that_would_mislead_is_withheld(formula, options, test, reason):
    found = om.fit(formula, BIRTHWT, **options).goodness_of_fit()
    assert np.isnan(found.tests.set_index("test")["p_value"][test])
    assert any(test in note.terms and reason in note.message for note in found.notes)
    assert f"No p-value for {test}" in str(found).replace("Pearson and Deviance", test)


@pytest.mark.parametrize("name", FOUR)
def test_weights_are_repeated_rows(name):
    weighted, repeated = (fit.goodness_of_fit().tables() for fit in weighted_and_repeated(name))
    for key, table in repeated.items():
        assert_frame_equal(weighted[key], table, check_dtype=False)


def test_grouped_counts_are_repeated_rows():
    counts = BIRTHWT.groupby(["race", "age"])["low"].agg(events="sum", trials="size").reset_index()
    grouped = om.fit("cbind(events, trials - events) ~ age + C(race)", counts).goodness_of_fit()
    single = om.fit("low ~ age + C(race)", BIRTHWT).goodness_of_fit()
    assert_frame_equal(grouped.tests, single.tests)
    assert_series_equal(grouped.r_squared, single.r_squared)


def test_many_rows_agree_with_few():
    many = om.fit(model("logit").formula, pd.concat([BIRTHWT] * 300)).goodness_of_fit()
    few = model("logit").goodness_of_fit()
    assert_allclose(many.tests["statistic"][:3], 300 * few.tests["statistic"][:3], rtol=1e-6)
    assert list(many.tests["df"]) == list(few.tests["df"])


def test_bad_bins():
    with pytest.raises(om.OddsmithError, match="bins is a whole number"):
        model("logit").goodness_of_fit(bins=2)


def test_a_saturated_model_has_no_test_of_calibration():
    tests = om.fit("low ~ C(race) * smoke", BIRTHWT).goodness_of_fit().tests.set_index("test")
    assert tests.loc[["Pearson", "Hosmer-Lemeshow"], "p_value"].isna().all()
