import numpy as np
import pandas as pd
import pytest
from inference_cases import MODELS, SATISFACTION, R, data, fit, logged, ratio
from numpy.testing import assert_allclose
from scipy import optimize, stats

import oddsmith as om

CUTOFF = stats.chi2.ppf(0.95, 1)
pytestmark = pytest.mark.filterwarnings("ignore:Separation")


@pytest.mark.parametrize("name", MODELS)
def test_bounds_and_ratios_match_brute_force(name):
    table, known = fit(name, vcov="observed").table(ci="profile"), R["brute"][name]
    assert_allclose(logged(table, "conf_low"), known["low"], atol=2e-6)
    assert_allclose(logged(table, "conf_high"), known["high"], atol=2e-6)
    tested = table[table["term"] != "theta"]
    ratios = known["ratio"][: len(tested)]
    assert_allclose(tested["statistic"] ** 2, ratios, rtol=1e-6, atol=1e-6)
    assert_allclose(tested["p_value"], stats.chi2.sf(ratios, 1), rtol=1e-4)
    assert (np.sign(tested["statistic"]) == np.sign(tested["estimate"])).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("binary", {"method": "firth"}),
        ("multinomial", {"method": "firth"}),
        ("ordinal", {"family": om.Ordinal(levels=SATISFACTION, nonparallel="Cont")}),
        ("ordinal", {"family": om.Ordinal("probit", SATISFACTION, scale="Cont")}),
        ("ordinal", {"family": om.Ordinal(levels=SATISFACTION, model="stereotype")}),
        ("inflated", {"family": om.NegativeBinomial(hurdle="ment")}),
    ],
)
def test_a_bound_is_zero_at_the_level_of_the_p_value(name, options):
    model = fit(name, **options)
    table = model.table(ci="profile")
    place = (table["p_value"] - 0.01).abs().idxmin()
    row = model.table(ci="profile", level=1 - table["p_value"][place]).loc[place]
    assert min(abs(row["conf_low"]), abs(row["conf_high"])) < 1e-5 * row["std_error"]


def test_firth_is_penalised():
    # Haldane's correction gives the estimate, and the penalty of a 2 x 2 table is half a count in each cell.
    cells = pd.DataFrame({"y": [1, 0, 1, 0], "x": [0, 0, 1, 1], "n": [0, 9, 4, 3]})
    firth = om.fit("y ~ x", cells, weights="n", method="firth").table(ci="profile")
    # Doubling the corrected counts makes them whole, and doubles every likelihood ratio statistic.
    level = stats.chi2.cdf(2 * stats.chi2.ppf(0.95, 1), 1)
    doubled = om.fit("y ~ x", cells.assign(n=2 * cells["n"] + 1), weights="n").table(
        ci="profile", level=level
    )
    columns = ["estimate", "conf_low", "conf_high"]
    assert_allclose(firth[columns], doubled[columns], rtol=1e-5)
    assert_allclose(firth["p_value"], stats.chi2.sf(stats.chi2.isf(doubled["p_value"], 1) / 2, 1), rtol=1e-5)


def test_separation_gives_one_sided_intervals():
    cells = pd.DataFrame({"events": [3, 0], "others": [7, 8], "x": [0, 1]})
    table = om.fit("cbind(events, others) ~ x", cells).table(ci="profile")

    def fall(slope):
        def loss(a):
            return -stats.binom.logpmf([3, 0], [10, 8], stats.logistic.cdf([a, a + slope])).sum()

        return 2 * (optimize.minimize_scalar(loss).fun + stats.binom.logpmf(3, 10, 0.3))

    assert table["conf_low"][1] == -np.inf
    assert fall(table["conf_high"][1]) == pytest.approx(CUTOFF, abs=1e-5)
    assert table["p_value"][1] == pytest.approx(stats.chi2.sf(fall(0.0), 1), rel=1e-5)
    alone = om.fit("cbind(events, others) ~ 1", cells[:1]).table(ci="profile")
    assert_allclose(table[["conf_low", "conf_high"]][:1], alone[["conf_low", "conf_high"]], rtol=1e-5)


def test_a_coefficient_of_open_sign_is_unbounded():
    table = om.fit("y ~ x", {"y": [0, 0, 1, 1], "x": [-2, -1, 1, 2]}).table(ci="profile")
    assert table.loc[0, ["conf_low", "conf_high", "p_value"]].tolist() == [-np.inf, np.inf, 1]
    assert 0 < table["conf_low"][1] < table["conf_high"][1] == np.inf


@pytest.mark.parametrize("y", [[2, 3, 3, 4, 2, 3, 4, 3], [0, 3, 6, 4, 1, 2, 5, 1]])
def test_theta_may_reach_infinity(y):
    row = om.fit("y ~ 1", {"y": y}, "negbin").table(ci="profile").iloc[-1]

    def loglik(theta):
        return stats.nbinom.logpmf(y, theta, theta / (theta + np.mean(y))).sum()

    top = stats.poisson.logpmf(y, np.mean(y)).sum() if np.isinf(row["estimate"]) else loglik(row["estimate"])
    assert row["conf_high"] == np.inf
    assert 2 * (top - loglik(row["conf_low"])) == pytest.approx(CUTOFF, abs=1e-5)


def test_thresholds_of_a_separated_fit_are_tested():
    frame = {"y": [1, 1, 1, 2, 3, 3, 4, 2, 4, 4, 4], "x": [0] * 8 + [1] * 3}
    table = om.fit("y ~ x", frame, "ordinal").table(ci="profile")
    assert table["statistic"][1] ** 2 == pytest.approx(2 * (3 * np.log(6 / 8) + 5 * np.log(10 / 8)))
    assert table["statistic"][3] ** 2 == pytest.approx(2 * (7 * np.log(14 / 8) + np.log(2 / 8)))


def test_quasi_is_scaled():
    table = om.fit("breaks ~ wool * tension", data("breaks"), "poisson", vcov="quasi").table(ci="profile")
    assert_allclose(table[["conf_low", "conf_high"]], R["quasi"]["profile"], atol=1e-4)


def test_a_linear_model_has_exact_intervals():
    table = om.fit("bwt ~ age + smoke * C(race)", data("births"), "gaussian").table(ci="profile")
    assert_allclose(table[["conf_low", "conf_high"]][:-1], R["linear_intervals"], rtol=1e-7)
    sigma = table.iloc[-1]
    assert 182 * (sigma["estimate"] / sigma["conf_low"]) ** 2 == pytest.approx(stats.chi2.ppf(0.975, 182))


def test_badly_scaled_columns_change_nothing():
    plain = fit("binary", "age + smoke").table(ci="profile")
    shifted = fit("binary", "I(age * 1e3 + 1e12) + smoke").table(ci="profile")
    columns = ["conf_low", "conf_high"]
    assert_allclose(shifted[columns][1:2] * 1e3, plain[columns][1:2], rtol=1e-5)
    assert shifted["statistic"][1] ** 2 == pytest.approx(
        ratio(fit("binary", "smoke"), fit("binary", "age + smoke"))
    )


@pytest.mark.parametrize("options", [{"vcov": "robust"}, {"cluster": "id"}, {"sampling_weights": "survey"}])
def test_sandwich_errors_refuse_a_profile(options):
    with pytest.raises(om.OddsmithError, match='Use ci="wald"'):
        fit("binary", **options).table(ci="profile")
