import numpy as np
import pytest
from inference_cases import SATISFACTION, R, data, fit, ratio
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om


def last(*fits):
    return om.compare(*fits).iloc[-1]


@pytest.mark.parametrize(
    ("name", "small", "large", "place"),
    [
        ("binary", "age + smoke + C(race)", "age + smoke * C(race)", 3),
        ("multinomial", "Infl * Cont", "Type + Infl * Cont", 0),
        ("ordinal", "Type + Infl + Cont", "Type + Infl * Cont", 3),
        ("negbin", "Eth", "Eth + Age", 1),
    ],
)
def test_nested_fits_match_r(name, small, large, place):
    fits, known = [fit(name, right, vcov="observed") for right in (small, large)], R["anova"][name]
    for ordered in (fits, fits[::-1]):
        table = om.compare(ordered)
        assert table["statistic"][1] == pytest.approx(known["statistic"][place])
        assert table["df"][1] == known["df"][place]
        assert table["p_value"][1] == pytest.approx(stats.chi2.sf(table["statistic"][1], table["df"][1]))
        assert_allclose(table[["aic", "bic"]], [[each.aic, each.bic] for each in ordered])


@pytest.mark.parametrize(
    ("small", "large", "verdict"),
    [
        ("age", "ns(age, 3)", "likelihood ratio"),
        ("race", "C(race)", "likelihood ratio"),
        ("I(lwt > 150)", "I(lwt > 150) + I(lwt > 110)", "likelihood ratio"),
        ("offset(age / 50)", "age", "likelihood ratio"),
        ("offset(age / 50)", "lwt", "not nested"),
        ("log(age)", "poly(age, 2)", "not nested"),
        ("age", "lwt + smoke", "not nested"),
        ("1", "0 + age + lwt", "not nested"),
        ("C(race)", "0 + C(race)", "equivalent"),
        ("I(age + 1e9)", "scale(age)", "equivalent"),
    ],
)
def test_nesting_is_read_from_the_columns(small, large, verdict):
    row = last(fit("binary", small), fit("binary", large))
    assert (row["test"], np.isnan(row["p_value"])) == (verdict, verdict != "likelihood ratio")


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ({}, {"nonparallel": "Infl"}, 2),
        ({"nonparallel": "Cont"}, {"nonparallel": "."}, 2),
        ({"scale": "Cont"}, {"scale": "Cont + Type"}, 3),
        ({}, {"scale": "Cont"}, 1),
        ({"model": "stereotype"}, None, 2),
        ({"model": "adjacent"}, None, 3),
        ({}, None, np.nan),
        ({"nonparallel": "Cont"}, {"nonparallel": "Infl"}, np.nan),
        ({"link": "probit"}, {"nonparallel": "Infl"}, np.nan),
        ({"model": "adjacent"}, {"nonparallel": "Infl"}, np.nan),
    ],
)
def test_nesting_among_ordinal_models(small, large, df):
    inner = fit("ordinal", family=om.Ordinal(levels=SATISFACTION, **small))
    family = om.Multinomial() if large is None else om.Ordinal(levels=SATISFACTION, **large)
    assert_allclose(last(inner, fit("ordinal", family=family))["df"], df)


def test_boundaries_use_the_mixture():
    poisson = fit("inflated", family="poisson")
    for family, known in (("negbin", "negbin"), (om.Poisson(zero="1"), "inflated")):
        row = last(poisson, fit("inflated", family=family))
        assert row["statistic"] == pytest.approx(R["counts"][known])
        assert row["p_value"] == pytest.approx(stats.chi2.sf(R["counts"][known], 1) / 2, rel=1e-4, abs=0)
    row = last(fit("inflated", "ment", family="poisson"), fit("inflated", family="negbin"))
    assert row["p_value"] == pytest.approx(stats.chi2.sf(row["statistic"], [1, 2]).mean(), abs=0)
    constant, varying = (
        fit("inflated", family=om.Poisson(zero="1"), vcov="observed"),
        fit("inflated", vcov="observed"),
    )
    assert last(constant, varying)["test"] == "likelihood ratio"
    assert last(poisson, fit("inflated", family=om.Poisson(hurdle="1")))["test"] == "not nested"
    even = {"y": [2, 3, 3, 4, 2, 3, 4, 3]}
    assert last(om.fit("y ~ 1", even, "poisson"), om.fit("y ~ 1", even, "negbin"))["p_value"] == 1


def test_tests_follow_the_covariance_and_the_method():
    def breaks(right, **options):
        return om.fit(f"breaks ~ {right}", data("breaks"), "poisson", **options)

    quasi = om.compare(breaks("wool", vcov="quasi"), breaks("wool * tension", vcov="quasi"))
    assert_allclose(quasi[["statistic", "p_value"]].iloc[1], R["quasi"]["compared"], rtol=1e-5)
    assert quasi["qaic"][0] == pytest.approx(
        -2 * breaks("wool").loglik / R["quasi"]["poisson"]["dispersion"] + 6
    )
    robust = last(breaks("wool + tension", vcov="HC0"), breaks("wool * tension", vcov="HC0"))
    assert (robust["test"], robust["statistic"]) == (
        "Wald",
        pytest.approx(R["wald"]["robust"]["statistic"][2]),
    )
    free = fit("binary", "age + smoke", cluster="id")
    held = last(fit("binary", "offset(age / 50) + smoke", cluster="id"), free)
    assert held["p_value"] == pytest.approx(free.test("age = 0.02").p_value)
    firth = fit("binary", method="firth")
    penalised = last(fit("binary", "age + C(race)", method="firth"), firth)
    assert penalised["p_value"] == pytest.approx(firth.table(ci="profile")["p_value"][2])
    rights = ("age + smoke + C(race)", "age + smoke * C(race)")
    linear = last(*(om.fit(f"bwt ~ {right}", data("births"), "gaussian") for right in rights))
    assert (linear["test"], linear["statistic"]) == ("F", pytest.approx(R["anova"]["linear"]["statistic"][3]))


def test_fits_that_divide_the_rows_differently():
    random = np.random.default_rng(0)
    frame = {"x": random.normal(size=9000), "g": random.integers(30, size=9000), "y": random.poisson(2, 9000)}
    small, large = om.fit("y ~ x", frame, "poisson"), om.fit("y ~ poly(x, 2) + C(g)", frame, "poisson")
    assert last(small, large)["statistic"] == pytest.approx(ratio(small, large))


def test_counts_can_be_compared_with_levels():
    fits = [om.fit("ftv ~ age", data("births"), family) for family in ("ordinal", "poisson", "multinomial")]
    assert om.compare(*fits[:2])["test"][1] == om.compare(*fits[1:])["test"][1] == "not nested"


def test_refusals():
    births, plain = data("births"), fit("binary", "age")
    gaps = births.assign(lwt=births["lwt"].mask(births.index == 3), age=births["age"].mask(births.index == 4))
    refused = {
        "189 and 188": (plain, om.fit("low ~ lwt", gaps)),
        "not the same ones": (om.fit("low ~ age", gaps), om.fit("low ~ lwt", gaps)),
        "outcomes, low and smoke": (plain, om.fit("smoke ~ age", births)),
        "weight the rows": (plain, fit("binary", weights="survey")),
        "firth": (plain, fit("binary", method="firth")),
        "a density": (plain, om.fit("low ~ age", births, "gaussian")),
        "clustered by id": (plain, fit("binary", cluster="id")),
        "separate likelihoods": (fit("multinomial"), fit("multinomial", family="onevsrest")),
        "two or more fits": (plain, "low ~ age"),
    }
    for message, fits in refused.items():
        with pytest.raises(om.OddsmithError, match=message):
            om.compare(*fits)
