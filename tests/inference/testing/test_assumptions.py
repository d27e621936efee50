"""Proportional odds, overdispersion and excess zeros."""

import numpy as np
import pytest
from inference_cases import SATISFACTION, WIDE, R, data, fit, ratio
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om


def poverty(**options):
    family = om.Ordinal(levels=["Too Little", "About Right", "Too Much"], **options)
    formula = "poverty ~ religion + degree + country + age + gender"
    return om.fit(formula, data("values"), family)


def test_proportional_odds_match_r():
    found, known = poverty().proportional_odds(), R["parallel"]
    brant, ratios = (found.tests[found.tests["test"] == name] for name in ("Brant", "likelihood ratio"))
    assert brant["df"].tolist() == ratios["df"].tolist() == [7, 1, 1, 3, 1, 1]
    assert brant["statistic"][0] == pytest.approx(known["brant"])
    assert_allclose(
        brant["statistic"][[1, 2, 4, 5]], np.take(known["brant_by_column"], [0, 1, 5, 6]), rtol=1e-4
    )
    assert_allclose(ratios["statistic"], known["ratio"], rtol=1e-6)
    assert_allclose(found.cuts["estimate"], known["cuts"], atol=1e-7)
    assert f'nonparallel="{found.nonparallel}"' in " ".join(str(found).split())
    assert ratio(poverty(), poverty(nonparallel=found.nonparallel)) > known["ratio"][3]


def test_terms_that_are_already_nonparallel_are_not_tested():
    tests = poverty(nonparallel="country").proportional_odds().tests
    assert "country" not in set(tests["term"])
    assert tests["statistic"][5] == pytest.approx(R["parallel"]["ratio"][0] - R["parallel"]["ratio"][3])


@pytest.mark.parametrize("model", ["adjacent", "continuation"])
def test_other_ordinal_models_have_the_ratio(model):
    found = fit("ordinal", family=om.Ordinal(levels=SATISFACTION, model=model)).proportional_odds()
    assert found.tests["statistic"][0] == pytest.approx(R["parallel"][model])
    assert found.nonparallel is None


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_brant_is_the_wald_test_of_a_saturated_model(link):
    family = om.Ordinal(link, SATISFACTION)
    free = fit("ordinal", "Cont", family=om.Ordinal(link, SATISFACTION, nonparallel="Cont"))
    wald = free.test("Low|Medium/Cont[Low] = Medium|High/Cont[Low]").statistic
    assert fit("ordinal", "Cont", family=family).proportional_odds().tests["statistic"][0] == pytest.approx(
        wald
    )


def test_grouped_counts_and_offsets():
    rows = fit("ordinal", "Infl + Cont + offset(0.5 * (Type == 'Tower'))").proportional_odds()
    grouped = om.fit(
        f"{WIDE} + offset(0.5 * (Type == 'Tower'))", data("cells"), "ordinal", vcov="observed"
    ).proportional_odds()
    assert_allclose(grouped.tests["statistic"], rows.tests["statistic"], rtol=1e-6)
    lowest = om.fit(
        "Sat != 'Low' ~ Infl + Cont + offset(0.5 * (Type == 'Tower'))", data("homes"), weights="Freq"
    )
    assert_allclose(
        rows.cuts[["estimate", "std_error"]][:3], lowest.table()[["estimate", "std_error"]][1:], 1e-6
    )


def test_clustered_fits_get_wald_tests():
    tests = fit("ordinal", "Cont", cluster="id").proportional_odds().tests
    assert tests["test"].unique().tolist() == ["Brant", "Wald"]
    assert tests["statistic"][0] == pytest.approx(tests["statistic"][2])


def test_a_separated_cut_leaves_the_ratio():
    frame = {"y": [1, 2, 3, 1, 2], "x": [0, 0, 0, 1, 1], "n": [5, 6, 7, 6, 5]}
    model = om.fit("y ~ x", frame, "ordinal", weights="n")
    found = model.proportional_odds()
    saturated = stats.entropy([5, 6, 7]) * 18 + stats.entropy([6, 5]) * 11
    assert_allclose(found.tests["statistic"][[0, 2]], [np.nan, -2 * (model.loglik + saturated)], rtol=1e-6)
    assert "separated" in found.advice


def test_overdispersion_matches_r():
    table, known = fit("inflated", family="poisson").overdispersion(), R["counts"]
    assert_allclose(table["statistic"], [known["pearson"], known["score"], known["negbin"]], rtol=1e-6)
    assert table["dispersion"][0] == pytest.approx(known["pearson"] / 912)
    assert_allclose(
        table["p_value"], [np.nan, stats.norm.sf(known["score"]), stats.chi2.sf(known["negbin"], 1) / 2], 1e-4
    )
    for family, name in (("negbin", "negbin"), (om.Poisson(hurdle="ment"), "hurdles")):
        assert fit("inflated", family=family).overdispersion()["statistic"].tolist() == [
            pytest.approx(known[name])
        ]
    grouped = om.fit("cbind(ncases, ncontrols) ~ alcgp", data("cancer")).overdispersion()
    assert grouped["statistic"][0] == pytest.approx(known["grouped_pearson"])
    cells = om.fit(WIDE, data("cells"), "multinomial").overdispersion()
    assert cells["dispersion"][0] == pytest.approx(R["quasi"]["multinomial"]["dispersion"])
    assert cells["p_value"][0] == pytest.approx(stats.chi2.sf(cells["statistic"][0], 40))


def test_the_score_is_standard_normal_in_small_cells():
    random, scores = np.random.default_rng(0), []
    for _ in range(300):
        x = random.normal(size=80)
        shares = np.exp(np.outer(x, [0, 0.4, -0.4]))
        a, b, c = random.multinomial(random.integers(1, 6, 80), shares / shares.sum(1, keepdims=True)).T
        model = om.fit("cbind(a, b, c) ~ x", {"a": a, "b": b, "c": c, "x": x}, "multinomial")
        scores.append(model.overdispersion()["statistic"][1])
    # Three standard errors of a mean and of a standard deviation of 300 draws.
    assert abs(np.mean(scores)) < 0.17
    assert abs(np.std(scores) - 1) < 0.12


def test_excess_zeros_match_r():
    known = R["counts"]
    for family in ("poisson", om.Poisson(zero="1")):
        table = fit("inflated", family=family).excess_zeros()
        assert_allclose(table["statistic"], [known["zeros_z"], known["inflated"]], rtol=1e-6)
        assert_allclose(table[["observed", "expected"]].iloc[0], [275, known["expected_zeros"]])
    table = fit("inflated", family="negbin").excess_zeros()
    assert table["expected"][0] == pytest.approx(known["negbin_zeros"])
    assert table["p_value"][1] == 1
    assert len(fit("inflated", family=om.Poisson(hurdle="1")).excess_zeros()) == 1


def test_the_summary_names_remedies_for_overdispersion():
    assert '"negbin"' in str(fit("negbin", family="poisson"))
    assert "overdispersed" in str(om.fit("cbind(ncases, ncontrols) ~ alcgp", data("cancer")))
    calm = om.fit("y ~ 1", {"y": np.random.default_rng(0).poisson(0.05, 2000)}, "poisson")
    for model in (calm, fit("negbin"), fit("negbin", family="poisson", vcov="quasi"), fit("binary")):
        assert "overdispersed" not in str(model)


@pytest.mark.parametrize(
    ("name", "options", "method", "message"),
    [
        ("multinomial", {}, "proportional_odds", "assumption of the cumulative"),
        ("binary", {"family": "ordinal"}, "proportional_odds", "nothing to assume"),
        ("ordinal", {"right": "1"}, "proportional_odds", "nothing to test"),
        ("binary", {}, "overdispersion", "cannot be overdispersed"),
        ("negbin", {"cluster": "id"}, "overdispersion", "independent rows"),
        ("ordinal", {}, "excess_zeros", "poisson"),
        ("negbin", {"vcov": "robust"}, "excess_zeros", "robust"),
    ],
)
def test_refusals(name, options, method, message):
    with pytest.raises(om.OddsmithError, match=message):
        getattr(fit(name, **options), method)()


def test_the_other_terms_are_tested_where_nonparallel_cuts_touch():
    z = np.random.default_rng(0).normal(size=120)
    rows = {"x": np.repeat([0, 1], 60), "z": z, "y": [0, 1, 2] * 20 + [0, 2] * 30}
    touching = om.fit("y ~ x + z", rows, om.Ordinal(nonparallel="x"))
    assert [note.kind for note in touching.notes] == ["boundary"]
    tests = touching.proportional_odds().tests.query("test == 'Brant' and term == 'z'")
    parallel = om.fit("y ~ x + z", rows, "ordinal").proportional_odds().tests
    assert_allclose(tests["statistic"], parallel.query("test == 'Brant' and term == 'z'")["statistic"])
    assert tests["p_value"].notna().tolist() == [True]
