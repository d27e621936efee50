import numpy as np
import pytest
from inference_cases import SATISFACTION, R, data, fit, ratio
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore:Separation")
CASES = {
    "binary": lambda: fit("binary", "age + smoke * C(race)"),
    "multinomial": lambda: fit("multinomial", "Type + Infl * Cont"),
    "ordinal": lambda: fit("ordinal", "Type + Infl * Cont"),
    "negbin": lambda: fit("negbin", vcov="observed"),
    "inflated": lambda: fit("inflated", vcov="observed"),
    "poisson": lambda: om.fit("breaks ~ wool * tension", data("breaks"), "poisson", vcov="observed"),
    "quasi": lambda: om.fit("breaks ~ wool * tension", data("breaks"), "poisson", vcov="quasi"),
    "robust": lambda: om.fit("breaks ~ wool * tension", data("breaks"), "poisson", vcov="HC0"),
    "linear": lambda: om.fit("bwt ~ age + smoke * C(race)", data("births"), "gaussian"),
}


@pytest.mark.parametrize("name", [name for name in CASES if name != "robust"])
def test_default_tests_match_r(name):
    table, known = CASES[name]().anova(), R["anova"][name]
    assert_allclose(table["statistic"], known["statistic"], rtol=1e-6)
    assert table["df"].tolist() == known["df"]
    if "den_df" in table:
        assert_allclose(
            table["p_value"], stats.f.sf(known["statistic"], known["df"], table["den_df"]), rtol=1e-5
        )
        assert set(table["den_df"]) == {{"quasi": 48, "linear": 182}[name]}
    else:
        assert_allclose(table["p_value"], stats.chi2.sf(known["statistic"], known["df"]), rtol=1e-4)


@pytest.mark.parametrize("name", R["wald"])
def test_wald_tests_match_r(name):
    table, known = CASES[name]().anova("auto" if name == "robust" else "wald"), R["wald"][name]
    assert_allclose(table["statistic"], known["statistic"], rtol=2e-5)
    assert table["df"].tolist() == known["df"]


def test_one_part_alone():
    table = fit("inflated", vcov="observed").anova(part="zero")
    assert table[["term", "df"]].to_numpy().tolist() == [["ment", 1]]
    assert table["statistic"][0] == pytest.approx(R["anova"]["zero_part"])
    with pytest.raises(om.OddsmithError, match="main, zero"):
        fit("inflated").anova(part="scale")


def awkward():
    random = np.random.default_rng(3)
    a, b, fine = (random.integers(size, size=600) for size in (3, 4, 6))
    b = np.where((a == 0) & (b == 0), 1, b)
    x, z = random.normal(size=(2, 600))
    y = np.digitize(x / 2 + a / 3 + fine / 5 + random.logistic(size=600), [0, 1, 2])
    factors = {"a": a, "b": b, "c": random.integers(2, size=600), "fine": fine, "coarse": fine // 2}
    return {name: codes.astype(str) for name, codes in factors.items()} | {
        "x": x,
        "z": z,
        "sum": x + z,
        "y": y,
    }


@pytest.mark.parametrize("family", ["poisson", "multinomial", "ordinal", "nonparallel"])
@pytest.mark.parametrize(
    "right",
    [
        "0 + a + b + x",
        "0 + a:c + x",
        "a + b + a:b",
        "a + a:c + a:x",
        "a:c + c:fine",
        "x:a + x:c",
        "coarse + fine + x",
        "fine + coarse + x + coarse:x",
        "x + z + sum + a",
    ],
)
def test_each_term_is_tested_against_the_formula_without_it(right, family):
    frame, terms = awkward(), right.split(" + ")

    def without(gone):
        kept = [term for term in terms if term not in gone]
        free = next((term for term in terms if term != "0"), None)
        options = {"model": "continuation", "nonparallel": free if free in kept else None}
        own = om.Ordinal(**options) if family == "nonparallel" else family
        return om.fit(f"y ~ {' + '.join(kept) or 1}", frame, own)

    model = without([])
    table, wald = model.anova(), model.anova("wald")
    assert table["df"].tolist() == wald["df"].tolist()
    for row, other in zip(table.itertuples(), wald.itertuples(), strict=True):
        higher = [term for term in terms if set(term.split(":")) > set(row.term.split(":"))]
        own = [term for term in terms if set(term.split(":")) == set(row.term.split(":"))]
        small, large = without([*higher, *own]), without(higher)
        assert row.df == len(large.coef) - len(small.coef)
        if row.df:
            assert row.statistic == pytest.approx(ratio(small, large), abs=1e-6)
        else:
            assert np.isnan([row.statistic, row.p_value, other.statistic]).all()


def test_wald_tests_do_not_depend_on_the_coding():
    frame = awkward()
    plain = om.fit("y ~ a * b", frame, "poisson").anova("wald")
    for right in ("0 + a * b", "C(a, reference='2') * C(b, reference='3')"):
        assert_allclose(
            om.fit(f"y ~ {right}", frame, "poisson").anova("wald")["statistic"], plain["statistic"]
        )


def test_a_term_is_tested_in_all_its_parts():
    def model(right, **sides):
        return fit("ordinal", right, family=om.Ordinal(levels=SATISFACTION, **sides))

    whole = model("Infl + Cont", nonparallel="Cont", scale="Infl + Type")
    smaller = [
        model("Cont", nonparallel="Cont", scale="Type"),
        model("Infl", scale="Infl + Type"),
        model("Infl + Cont", nonparallel="Cont", scale="Infl"),
    ]
    assert whole.anova()["df"].tolist() == [4, 2, 3]
    assert_allclose(whole.anova()["statistic"], [ratio(small, whole) for small in smaller], rtol=1e-6)


def test_the_scores_of_a_stereotype_model_go_with_its_last_term():
    table = fit("ordinal", "Cont", family=om.Ordinal(levels=SATISFACTION, model="stereotype")).anova()
    assert table["df"][0] == 2
    assert table["statistic"][0] == pytest.approx(ratio(fit("multinomial", "1"), fit("multinomial", "Cont")))


def test_a_separated_term_has_a_ratio_but_no_wald_test():
    model = fit("binary", "age + C(ftv)")
    assert model.anova()["df"].tolist() == [1, 5]
    assert model.anova()["statistic"][1] == pytest.approx(ratio(fit("binary", "age"), model))
    assert model.anova("wald")["statistic"].isna().tolist() == [False, True]


def test_one_vs_rest_tests_each_binary_model():
    table = fit("multinomial", family=om.OneVsRest(levels=SATISFACTION)).anova()
    for level in SATISFACTION:
        alone = om.fit(f"Sat == '{level}' ~ Infl + Cont", data("homes"), weights="Freq").anova()
        assert_allclose(table[table["part"] == level][["statistic", "df"]], alone[["statistic", "df"]])


def test_clusters_give_f_tests_and_no_ratio():
    model = fit("binary", cluster="id")
    assert model.anova()["p_value"][0] == pytest.approx(model.table()["p_value"][1])
    with pytest.raises(om.OddsmithError, match='test="wald"'):
        model.anova("lr")
    assert np.isnan(fit("binary", cluster="smoke").anova()["statistic"][2])


def test_no_terms_and_bad_input():
    assert list(fit("binary", "1").anova().columns) == ["term", "statistic", "df", "p_value"]
    with pytest.raises(om.OddsmithError, match="auto, lr, wald"):
        fit("binary").anova("score")
