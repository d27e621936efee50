"""Hard designs, bad input, and what follows a fit to a survey."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from survey_cases import DESIGNS, DOMAIN, NHANES, NHANES_DESIGN, SAMPLE

import oddsmith as om

CLUSTERS = DESIGNS["clusters"]
JACKKNIFE = DESIGNS["jk"]
IN_ONE_SCHOOL = SAMPLE.assign(rare=(SAMPLE["region"] == 2) & (SAMPLE["school"] == 1) & (SAMPLE["class"] < 4))

FAMILIES = {
    "cloglog": ("y ~ x", om.Binomial("cloglog")),
    "log": ("y ~ g", om.Binomial("log")),
    "grouped": ("cbind(count, grade) ~ x", None),
    "betabinomial": ("cbind(count, grade) ~ x", om.BetaBinomial()),
    "onevsrest": ("grade ~ x", om.OneVsRest()),
    "multinomial": ("grade ~ x", om.Multinomial()),
    "nonparallel": ("grade ~ x + g", om.Ordinal(nonparallel="g")),
    "adjacent": ("grade ~ x", om.Ordinal(model="adjacent")),
    "continuation": ("grade ~ x", om.Ordinal(model="continuation")),
    "stereotype": ("grade ~ x + g", om.Ordinal(model="stereotype")),
    "negbin": ("count ~ x", om.NegativeBinomial()),
    "zero": ("count ~ x", om.Poisson(zero="1")),
    "hurdle": ("count ~ x", om.Poisson(hurdle="x")),
}


def kinds(result):
    return [note.kind for note in result.notes]


def changed(column, row, value):
    data = SAMPLE.astype({column: float})
    data.loc[row, column] = value
    return data


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_replicates_agree_with_separate_fits(name):
    formula, family = FAMILIES[name]
    fit = om.fit(formula, SAMPLE, family, survey=DESIGNS["fay"])
    separate = [om.fit(formula, SAMPLE, family, sampling_weights=f"fay_{r}").coef for r in range(1, 9)]
    deviations = pd.DataFrame(separate) - fit.coef
    if "theta" in deviations:
        deviations["theta"] = np.log(1 + deviations["theta"] / fit.coef["theta"]) * fit.coef["theta"]
    expected = np.sqrt((deviations**2).mean() / 0.7**2)
    has_error = fit.table()["std_error"].notna().to_numpy()
    assert np.isfinite(expected[has_error]).all()
    assert has_error.sum() >= len(expected) - 1
    np.testing.assert_allclose(fit.table()["std_error"][has_error], expected[has_error], rtol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_one_stratum_is_the_clustered_sandwich(name):
    formula, family = FAMILIES[name]
    data = SAMPLE.assign(psu=SAMPLE["region"] * 2 + SAMPLE["school"])
    fit = om.fit(formula, data, family, survey=om.Survey("w", clusters="psu"))
    clustered = om.fit(formula, data, family, sampling_weights="w", cluster="psu", vcov="CR1")
    np.testing.assert_allclose(fit.coef, clustered.coef, rtol=1e-7)
    # That takes the observed information, where a survey's cloglog model takes the expected.
    np.testing.assert_allclose(
        fit.table()["std_error"], clustered.table()["std_error"], rtol=0.1 if name == "cloglog" else 1e-6
    )


def test_the_order_and_the_type_of_the_design_columns_do_not_matter():
    data = SAMPLE.sample(frac=1, random_state=1)
    data = data.assign(region=data["region"].map("r{}".format), school=data["school"].astype("category"))
    for name in ("three_stages", "jk"):
        fits = [om.fit("y ~ x + C(school)", rows, survey=DESIGNS[name]) for rows in (data, SAMPLE)]
        np.testing.assert_allclose(fits[0].vcov, fits[1].vcov, rtol=1e-6)


def test_where_missing_values_and_zero_weights_all_make_a_domain():
    outside = (SAMPLE["region"] == 3) & (SAMPLE["school"] == 1)
    expected = om.fit("y ~ x", SAMPLE, survey=CLUSTERS, where=DOMAIN[1]).vcov
    for data in (SAMPLE.assign(x=SAMPLE["x"].mask(outside)), SAMPLE.assign(w=SAMPLE["w"].mask(outside, 0))):
        np.testing.assert_allclose(om.fit("y ~ x", data, survey=CLUSTERS).vcov, expected)
    no_weight = SAMPLE.assign(w=SAMPLE["w"].mask(outside))
    np.testing.assert_allclose(om.fit("y ~ x", no_weight, survey=CLUSTERS, where="!is.na(w)").vcov, expected)
    cut_down = om.fit("y ~ x", SAMPLE[~outside], survey=CLUSTERS)
    assert "region = 3" in cut_down.notes[-1].message


def test_only_a_lonely_cluster_that_was_sampled_gets_a_note():
    assert "lonely_cluster" in kinds(om.fit("score ~ x", SAMPLE, "gaussian", survey=DESIGNS["lonely"]))
    data = SAMPLE.assign(size=SAMPLE["schools"].mask(SAMPLE["region"] == 1, 1))
    assert not om.fit("score ~ x", data, "gaussian", survey=om.Survey("w", "lonely", "school", "size")).notes


@pytest.mark.parametrize("name", ["clusters", "fraction", "two_stages", "three_stages", "jk", "brr", "fay"])
def test_an_effect_seen_in_one_cluster_has_no_error(name):
    fit = om.fit("y ~ x + rare", IN_ONE_SCHOOL, survey=DESIGNS[name])
    assert fit.table()["std_error"].isna().tolist() == [False, False, True]
    assert fit.notes[-1].terms == ("rare[True]",)
    assert name != "jk" or "jk_3," in fit.notes[-1].message
    assert np.isnan(fit.anova()["p_value"][1])
    table = om.crosstab(IN_ONE_SCHOOL, "rare", "y", survey=DESIGNS[name])
    assert table.tests["p_value"].isna().all()
    assert table.odds_ratios["std_error"].isna().all()
    assert "inestimable" in kinds(table)


def test_one_cluster_is_found_among_more_coefficients_than_replicates():
    fit = om.fit(
        "score ~ x + g + C(pupil) + C(class) + rare", IN_ONE_SCHOOL, "gaussian", survey=DESIGNS["fay"]
    )
    assert fit.notes[-1].terms == ("rare[True]",)


@pytest.mark.parametrize("name", ["jk", "fay"])
def test_two_clusters_or_a_small_dispersion_are_not_taken_for_one_cluster(name):
    in_two = om.fit("y ~ x", SAMPLE, survey=DESIGNS[name], where="region == 2")
    shares = SAMPLE.assign(share=0.5 + SAMPLE["score"] / 1e4)
    for fit in (in_two, om.fit("share ~ x", shares, om.Binomial(), survey=DESIGNS[name])):
        assert (fit.table()["std_error"] > 0).all()


@pytest.mark.parametrize("name", ["clusters", "two_stages", "jk", "brr", "fay", "boot"])
def test_a_domain_within_one_cluster_has_no_errors_or_tests(name):
    options = {"survey": DESIGNS[name], "where": "region == 2 & school == 1"}
    with pytest.raises(om.OddsmithError, match="lie in one cluster"):
        om.fit("y ~ x", SAMPLE, **options)
    assert om.crosstab(SAMPLE, "g", "y", **options).tests["p_value"].isna().all()


def test_a_cluster_that_was_sure_to_be_drawn_has_the_errors_of_its_later_stages():
    """Both schools of region 7 were taken, so one of them is a sample of its classes."""
    options = {"family": "gaussian", "where": "region == 7 & school == 1"}
    fit = om.fit("score ~ x", SAMPLE, survey=DESIGNS["two_stages"], **options)
    school = SAMPLE.query(options["where"])
    alone = om.fit("score ~ x", school, "gaussian", survey=om.Survey("w", clusters="class", fpc="classes"))
    np.testing.assert_allclose(fit.vcov, alone.vcov)


def test_a_replicate_that_is_separated_is_named():
    in_school = (SAMPLE["region"] == 4) & (SAMPLE["school"] == 2)
    data = SAMPLE.assign(exposed=((SAMPLE["y"] == 1) & (SAMPLE["pupil"] == 1)) | in_school)
    fit = om.fit("y ~ x + exposed", data, survey=JACKKNIFE)
    assert np.isfinite(fit.coef).all()
    assert fit.table()["std_error"].isna().tolist() == [False, False, True]
    assert "replicate weights jk_8," in fit.notes[-1].message


def test_a_replicate_with_no_rows_is_named_and_left_out():
    data = SAMPLE.assign(boot_2=SAMPLE["boot_2"].mask(SAMPLE["x"] > 0, 0))
    with pytest.warns(om.OddsmithWarning, match="failed with the replicate weights boot_2\\."):
        fit = om.fit("y ~ x", data, survey=DESIGNS["boot"], where="x > 0")
    others = replace(DESIGNS["boot"], scale=16 / 15**2)
    np.testing.assert_allclose(
        fit.vcov, om.fit("y ~ x", data.drop(columns="boot_2"), survey=others, where="x > 0").vcov
    )


@pytest.mark.parametrize("name", ["clusters", "jk"])
def test_separation_leaves_the_other_errors(name):
    data = SAMPLE.assign(sure=(SAMPLE["y"] == 1) & (SAMPLE["pupil"] == 1))
    with pytest.warns(om.OddsmithWarning):
        table = om.fit("y ~ x + sure", data, survey=DESIGNS[name]).table()
    rest = om.fit("y ~ x", data, survey=DESIGNS[name], where="!sure").table()
    np.testing.assert_allclose(table["std_error"], [*rest["std_error"], np.nan], rtol=1e-5)


def test_a_stratified_jackknife_without_its_scale_gets_a_note():
    assert "approximation" in kinds(om.fit("y ~ x", SAMPLE, survey=replace(DESIGNS["jkn"], scale=None)))
    assert kinds(om.fit("y ~ x", SAMPLE, survey=JACKKNIFE)) == ["missing"]


def test_a_pattern_and_a_dot_leave_each_other_alone():
    names = {f"jk_{r}": f"w{r}" for r in range(1, 15)}
    data = SAMPLE[["y", "x", "w", *names]].rename(columns=names)
    fit = om.fit("y ~ .", data, survey=om.Survey("w", replicates="w*", method="jackknife"))
    np.testing.assert_allclose(fit.vcov, om.fit("y ~ x", SAMPLE, survey=JACKKNIFE).vcov)
    assert (
        om.fit(
            "y ~ .", SAMPLE[["y", "x", "w", "region", "school", "share"]], survey=DESIGNS["fraction"]
        ).formula
        == "y ~ x"
    )


def test_a_pattern_finds_a_files_columns_in_another_case(tmp_path):
    SAMPLE.rename(columns=str.upper).to_csv(tmp_path / "upper.csv", index=False)
    fit = om.fit("y ~ x", tmp_path / "upper.csv", survey=JACKKNIFE)
    np.testing.assert_allclose(fit.vcov, om.fit("y ~ x", SAMPLE, survey=JACKKNIFE).vcov)


def test_only_successive_differences_may_have_negative_weights():
    assert np.isfinite(om.fit("y ~ x", changed("sdr_2", 7, -1), survey=DESIGNS["sdr"]).vcov).all(axis=None)


@pytest.mark.parametrize(
    ("data", "design", "message"),
    [
        (changed("w", 4, np.nan), "clusters", "'w' is missing in row 4"),
        (changed("w", 7, -2), "jk", "'w' is -2 in row 7"),
        (changed("region", 4, np.nan), "clusters", "'region' is missing in row 4"),
        (changed("class", 9, np.nan), "two_stages", "'class' is missing in row 9"),
        (changed("schools", 9, 40), "two_stages", "runs from 4 to 40 within region = 1"),
        (
            SAMPLE.assign(classes=3),
            "two_stages",
            "population of 3 for region = 1 and school = 1, which is smaller",
        ),
        (SAMPLE.assign(frame=20), "strata", "smaller than its sample of 32"),
        (SAMPLE.assign(region=1, school=1), "clusters", "only one cluster"),
        (SAMPLE.filter(regex="^(?!jk_)"), "jk", "No column matches the pattern 'jk_\\*'"),
        (changed("jk_3", 7, np.nan), "jk", "'jk_3' is missing in row 7"),
        (changed("jk_3", 7, -1), "jk", "'jk_3' is -1 in row 7"),
        (SAMPLE.assign(jk_3=SAMPLE["jk_3"] / SAMPLE["w"]), "jk", "'jk_3' adds up to .* whole weights"),
        (SAMPLE.drop(columns="jkn_3"), "jkn", "scale has 14 numbers for 13 replicates"),
        (SAMPLE.drop(columns="school"), "clusters", "no column 'school'"),
    ],
)
def test_bad_data(data, design, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.fit("y ~ x", data, survey=DESIGNS[design])
    with pytest.raises(om.OddsmithError, match=message):
        om.crosstab(data, "g", "grade", survey=DESIGNS[design])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": SAMPLE["region"]}, "name of a column"),
        ({"fpc": ["a", "b"]}, "at most 1 stage"),
        ({"method": "brr"}, "Give replicates"),
        ({"replicates": "r*"}, "Say how the replicates were made"),
        ({"replicates": "r*", "method": "jacknife"}, "Did you mean 'jackknife'"),
        ({"replicates": "r*", "method": "brr", "strata": "s"}, "not both"),
        ({"replicates": "r*", "method": "brr", "fay": 1}, "from 0 to below 1"),
        ({"replicates": "r*", "method": "sdr", "fay": 0.5}, "fay is for"),
        ({"replicates": "r*", "method": "sdr", "scale": -1}, "positive number"),
    ],
)
def test_bad_designs(options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.Survey("w", **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | region)", {}, "group terms"),
        ("y ~ x + strata(region)", {}, "strata"),
        ("y ~ x + absorb(region)", {}, "(?i)absorb"),
        ("y ~ x", {"cluster": "region"}, "Leave out cluster"),
        ("y ~ x", {"cluster": "region", "correlation": "exchangeable"}, "Leave out correlation"),
        ("y ~ x", {"weights": "w"}, "Leave out weights"),
        ("y ~ x", {"method": "firth"}, "Leave out method"),
        ("y ~ x", {"vcov": "HC3"}, "Leave out vcov"),
        ("y ~ x", {"survey": "w"}, "survey is a design"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.fit(formula, SAMPLE, **{"survey": CLUSTERS} | options)


def test_what_needs_a_likelihood_is_refused():
    fit = om.fit("y ~ x", SAMPLE, survey=CLUSTERS)
    assert np.isnan(fit.aic)
    np.testing.assert_allclose(
        fit.goodness_of_fit().tests["p_value"], [fit.anova()["p_value"][0], *[np.nan] * 3]
    )
    for call in (lambda: fit.table(ci="profile"), lambda: fit.anova("lr"), fit.bootstrap):
        with pytest.raises(om.OddsmithError, match="complex survey"):
            call()


def test_the_summary_shows_the_design():
    summary = str(om.fit("HI_CHOL ~ agecat", NHANES, survey=NHANES_DESIGN))
    for phrase in ("15 strata", "31 clusters", "16 degrees of freedom", "255,345,910", "Deff"):
        assert phrase in summary
    assert "8 BRR replicates (fay_1 to fay_8), Fay's factor 0.3" in str(
        om.fit("y ~ x", SAMPLE, survey=DESIGNS["fay"])
    )


@pytest.mark.parametrize("name", ["two_stages", "jk"])
def test_crude_ratios_follow_the_design(name):
    table = om.fit("y ~ x + g", SAMPLE, survey=DESIGNS[name], where=DOMAIN).ratio_table()
    crude = om.fit("y ~ x", SAMPLE, survey=DESIGNS[name], where=DOMAIN).table(exponentiate=True).iloc[1]
    assert f"{crude['conf_high']:.2f}" in next(
        line for line in str(table).splitlines() if line.startswith("x")
    )
    assert "Counts are unweighted" in str(table)


def test_the_test_of_parallel_lines_follows_the_design():
    tests = om.fit("grade ~ x", SAMPLE, "ordinal", survey=CLUSTERS).proportional_odds().tests
    assert set(tests["den_df"]) == {7}


def test_a_pooled_ratio_has_the_jackknifes_error():
    def log_ratio(weights):
        """Mantel and Haenszel's odds ratio, from the cells (strata, exposures, outcomes)."""
        cells = data.groupby(["class", "high", "y"])[weights].sum().to_numpy().reshape(4, 2, 2)
        concordant, discordant = cells[:, 1, 1] * cells[:, 0, 0], cells[:, 1, 0] * cells[:, 0, 1]
        sizes = cells.sum(axis=(1, 2))
        return np.log((concordant / sizes).sum() / (discordant / sizes).sum())

    data = SAMPLE.assign(high=SAMPLE["x"] > 0)
    deviations = np.array([log_ratio(f"jk_{r}") - log_ratio("w") for r in range(1, 15)])
    pooled = om.crosstab(data, "high", "y", strata="class", survey=JACKKNIFE).mantel_haenszel.iloc[0]
    np.testing.assert_allclose(
        pooled["std_error"] / pooled["estimate"], np.sqrt(13 / 14 * (deviations**2).sum(axis=0)), rtol=1e-4
    )


@pytest.mark.parametrize("name", ["three_stages", "jkn", "fay"])
def test_a_saved_model_keeps_its_design(name, tmp_path):
    fit = om.fit("y ~ x + g", SAMPLE, survey=DESIGNS[name], where=DOMAIN)
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    for result in (om.Fit.anova, om.Fit.flow, lambda model: model.margins(data=SAMPLE)):
        pd.testing.assert_frame_equal(result(loaded), result(fit))
