import numpy as np
import pandas as pd
import pytest
from example_data import EXAMPLES, RESPIRATORY
from exposure_cases import BIRTHS, FIGURES, FROM_R, assert_as_in_r
from imputed import BIRTHS as STACK
from imputed import copies_of
from numpy.testing import assert_allclose
from sampled_cases import brief
from scipy import special, stats

import oddsmith as om

JOINT = "low ~ smoke * ui + lwt"
INFERT = pd.read_csv(EXAMPLES / "infert.csv")
Z = stats.norm.ppf(0.975)


def test_interaction_rests_on_standardised_risks_unless_cases_were_sampled():
    fit = om.fit(JOINT, BIRTHS)
    assert_as_in_r(fit.additive_interaction("smoke", "ui"), "risks")
    table = fit.additive_interaction("smoke", "ui", case_control=True)
    assert table["measure"][:3].eq("odds ratio").all()
    epir = pd.DataFrame(FROM_R["odds"])
    assert_allclose(table["estimate"][3:], epir["estimate"], rtol=1e-6)
    assert_allclose(Z * table["std_error"][3:5], (epir["conf_high"] - epir["estimate"])[:2], rtol=1e-6)
    assert_allclose(table.loc[5, list(epir)].astype(float), epir.loc[2], rtol=1e-6)


def test_the_interval_of_reri_is_zous_and_agrees_with_its_test():
    fit = om.fit("low ~ I(smoke * (1 - ui)) + I(ui * (1 - smoke)) + I(smoke * ui) + lwt", BIRTHS)
    ratios = fit.table(exponentiate=True)[1:4]
    (a, b, both), low, high = (ratios[name].to_numpy() for name in ("estimate", "conf_low", "conf_high"))
    covariance = fit.vcov.to_numpy()[1:4, 1:4]
    r = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))

    def reach(x, y, z):
        return np.sqrt(x**2 + y**2 + z**2 + 2 * r[0, 1] * x * y - 2 * r[0, 2] * x * z - 2 * r[1, 2] * y * z)

    reri = both - a - b + 1
    lower = reri - reach(high[0] - a, high[1] - b, both - low[2])
    upper = reri + reach(a - low[0], b - low[1], high[2] - both)
    row = fit.additive_interaction("smoke", "ui", case_control=True).iloc[3]
    assert_allclose([row.conf_low, row.conf_high], [lower, upper], rtol=1e-6)
    touching = fit.additive_interaction("smoke", "ui", case_control=True, level=1 - row.p_value)
    assert touching["conf_high"][3] == pytest.approx(0, abs=1e-6)


def test_protective_exposures_can_be_recoded():
    fit = om.fit("low ~ abstains * ui + lwt", BIRTHS.assign(abstains=1 - BIRTHS["smoke"]))
    with pytest.warns(om.OddsmithWarning, match="abstains alone is protective") as caught:
        assert np.isnan(fit.additive_interaction("abstains", "ui")["estimate"][5])
    assert caught[0].filename == __file__
    recoded = fit.additive_interaction("abstains", "ui", recode=True)
    assert recoded["reference"].eq("1, 0").all()
    assert_as_in_r(recoded, "risks")


def test_numbers_and_factors_interact_at_chosen_values():
    fit = om.fit("ftv ~ C(race) * age", BIRTHS, "poisson")
    table = fit.additive_interaction("race", "age", at={"age": [20, 30]}).query("measure == 'RERI'")
    b = fit.coef
    for level, estimate in zip(table["race"], table["estimate"], strict=True):
        main, product = b[f"race[{level}]"], b[f"race[{level}]:age"]
        ratios = np.exp([main + 30 * product + 10 * b["age"], main + 20 * product, 10 * b["age"]])
        assert estimate == pytest.approx(ratios @ [1, -1, -1] + 1)
    with pytest.raises(om.OddsmithError, match="which values of 'age'"):
        fit.additive_interaction("race", "age")


def test_matched_sets_give_odds_ratios():
    rows = INFERT.assign(a=INFERT["spontaneous"].clip(upper=1), b=INFERT["induced"].clip(upper=1))
    fit = om.fit("case ~ a * b + strata(set)", rows)
    a, b, product = np.exp(fit.coef)
    assert fit.additive_interaction("a", "b")["estimate"][3] == pytest.approx(a * b * product - a - b + 1)
    cases = rows.query("case == 1")
    bruzzi = 1 - np.mean((a * product ** cases["b"]) ** -cases["a"])
    assert fit.attributable_fraction("a")["estimate"][0] == pytest.approx(bruzzi)


def test_a_crude_fraction_has_the_textbook_variances():
    # The unexposed non-cases and cases, then the exposed.
    (d, c), (b, a) = pd.crosstab(BIRTHS["smoke"], BIRTHS["low"]).to_numpy()
    n = a + b + c + d
    fit = om.fit("low ~ smoke", BIRTHS)

    def assert_fraction(table, ratio, log_variance):
        ends = 1 - ratio * np.exp(np.array([0, Z, -Z]) * np.sqrt(log_variance))
        assert_allclose(table.loc[0, ["estimate", "conf_low", "conf_high"]].astype(float), ends, rtol=1e-6)

    # Fleiss's for a cross-sectional sample, and Walter's for a case-control study.
    ratio = c / (c + d) / ((a + c) / n)
    assert_fraction(fit.attributable_fraction("smoke"), ratio, (b + (1 - ratio) * (a + d)) / (n * c))
    walter = a / (c * (a + c)) + b / (d * (b + d))
    assert_fraction(
        fit.attributable_fraction("smoke", case_control=True), c * (b + d) / (d * (a + c)), walter
    )
    of_risk_ratio = b / (a * (a + b)) + d / (c * (c + d))
    exposed = fit.attributable_fraction("smoke", among="exposed")
    assert_fraction(exposed, c / (c + d) / (a / (a + b)), of_risk_ratio)
    # Grouping the rows changes nothing.
    cells = BIRTHS.groupby(["smoke", "low"]).size().reset_index(name="n")
    grouped = om.fit("cbind(yes, no) ~ smoke", {"smoke": [1, 0], "yes": [a, c], "no": [b, d]})
    for other in (grouped, om.fit("low ~ smoke", cells, weights="n")):
        assert_allclose(
            other.attributable_fraction("smoke")[FIGURES], fit.attributable_fraction("smoke")[FIGURES]
        )


def test_person_time_is_taken_as_given():
    cells = {"smoke": [1, 0], "deaths": [630, 101], "years": [142247, 39220]}
    row = (
        om.fit("deaths ~ smoke + offset(log(years))", cells, "poisson").attributable_fraction("smoke").iloc[0]
    )
    ratio = (101 / 39220) / (731 / 181467)
    assert_allclose([row.estimate, row.std_error], [1 - ratio, ratio * np.sqrt(1 / 101 - 1 / 731)])


def test_clusters_give_the_errors_of_a_survey_of_them():
    rows = RESPIRATORY.assign(w=1)
    formula = "status ~ baseline"
    clustered = om.fit(formula, rows, cluster="subject", vcov="CR1").attributable_fraction("baseline")
    surveyed = om.fit(formula, rows, survey=om.Survey("w", clusters="subject")).attributable_fraction(
        "baseline"
    )
    assert clustered["measure"].tolist() == ["attributable fraction", "prevented fraction"]
    assert_allclose(clustered[["estimate", "std_error"]], surveyed[["estimate", "std_error"]], rtol=1e-6)
    assert (1 - clustered["estimate"]).prod() == pytest.approx(1)


def test_an_adjusted_fraction_is_that_of_the_predictions():
    fit = om.fit("low ~ smoke * lwt + C(race) + ptl", BIRTHS)
    observed = fit.predict()["estimate"]
    removed = fit.predict(BIRTHS.assign(race=3, ptl=0))["estimate"]
    table = fit.attributable_fraction(["race", "ptl"], reference={"race": 3, "ptl": 0}, by="smoke")
    expected = 1 - removed.groupby(BIRTHS["smoke"]).sum() / observed.groupby(BIRTHS["smoke"]).sum()
    assert_allclose(table.query("measure == 'attributable fraction'")["estimate"], expected)


def test_imputations_are_pooled_as_logarithms():
    pooled = om.fit(JOINT, om.imputations(STACK))
    singles = [om.fit(JOINT, copy) for copy in copies_of(STACK)]
    tables = pd.concat([fit.attributable_fraction("smoke") for fit in singles])
    logs = np.log1p(-tables["estimate"])
    variance = ((tables["std_error"] / np.exp(logs)) ** 2).mean() + 1.2 * logs.var()
    row = pooled.attributable_fraction("smoke").iloc[0]
    ratio = np.exp(logs.mean())
    assert_allclose([row.estimate, row.std_error], [1 - ratio, ratio * np.sqrt(variance)])
    a, b, both = np.exp(
        np.mean([np.log(f.additive_interaction("smoke", "ui")["estimate"][:3]) for f in singles], 0)
    )
    assert pooled.additive_interaction("smoke", "ui")["estimate"][3] == pytest.approx(both - a - b + 1)


@pytest.mark.filterwarnings("ignore:The chains")
def test_a_posterior_gives_the_measures_of_its_draws():
    fit = brief("low ~ smoke * ui", BIRTHS)
    b = fit.draws()[["Intercept", "smoke", "ui", "smoke:ui"]].to_numpy()
    risks = special.expit(b @ np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1]]))
    ends = ["estimate", "conf_low", "conf_high"]
    reri = risks @ [1, -1, -1, 1] / risks[:, 0]
    table = fit.additive_interaction("smoke", "ui")
    assert_allclose(table.loc[3, ends].astype(float), np.quantile(reri, [0.5, 0.025, 0.975]))
    assert table[ends].notna().all(axis=None)
    sizes = BIRTHS.groupby(["ui", "smoke"]).size().to_numpy()
    fraction = 1 - risks[:, [0, 0, 2, 2]] @ sizes / (risks @ sizes)
    fixed = fit.attributable_fraction("smoke", rows="fixed")
    assert_allclose(fixed.loc[0, ends].astype(float), np.quantile(fraction, [0.5, 0.025, 0.975]))
    assert fit.attributable_fraction("smoke", case_control=True)["estimate"][0] > fixed["estimate"][0]
    differences = (risks[:, [1, 1, 3, 3]] - risks[:, [0, 0, 2, 2]]) @ sizes / sizes.sum()
    assert fit.margins("smoke", exceeds=0.1)["p_above"][0] == pytest.approx((differences > 0.1).mean())


@pytest.mark.parametrize(
    ("formula", "family", "call", "message"),
    [
        ("low ~ smoke + ui", None, lambda fit: fit.additive_interaction("smoke", "ui"), r"smoke \* ui"),
        (JOINT, None, lambda fit: fit.additive_interaction("smoke", "smoke"), "two different"),
        ("bwt ~ smoke * ui", "gaussian", lambda fit: fit.additive_interaction("smoke", "ui"), "additive"),
        ("bwt ~ smoke", "gaussian", lambda fit: fit.attributable_fraction("smoke"), "ratios of risks"),
        (JOINT, None, lambda fit: fit.attributable_fraction("lwt"), "no exposure"),
        (JOINT, None, lambda fit: fit.attributable_fraction("smoke", reference={"ui": 0}), "not among"),
        (JOINT, "poisson", lambda fit: fit.attributable_fraction("smoke", case_control=True), "logistic"),
        (JOINT, None, lambda fit: fit.margins("smoke", exceeds=0.1), "posterior"),
    ],
)
def test_bad_requests(formula, family, call, message):
    with pytest.raises(om.OddsmithError, match=message):
        call(om.fit(formula, BIRTHS, family))
