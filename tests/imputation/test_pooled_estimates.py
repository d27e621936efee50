"""Pooled estimates and tests. The figures are from R 4.5, with mice, mitml, lme4 and survey."""

import numpy as np
import pandas as pd
import pytest
from catalogue import EVERY_ENTRY
from example_data import BIRTHWT
from imputed import BIRTHS, ROADS, copies_of, stack_of
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")

IMPUTED = om.imputations(BIRTHS)
LOGIT = "low ~ lwt + smoke + C(race)"


def rubin(estimates, errors):
    estimates, errors = np.array(estimates), np.array(errors)
    added = (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)
    return estimates.mean(axis=0), np.sqrt((errors**2).mean(axis=0) + added)


def last_test(table):
    return table[["statistic", "den_df", "p_value"]].iloc[-1].to_numpy(float)


def test_a_linear_model_agrees_with_mice():
    fit = om.fit("bwt ~ lwt + smoke + C(race)", IMPUTED, "gaussian")
    expected = [
        [3006.557275771, 277.47306351, 48.63159342, 2448.847412375, 0.2613939566],
        [2.288436011, 2.00630763, 36.88966517, -1.777139841, 0.3153286747],
        [-407.627595920, 116.43924158, 97.36788463, -638.716231886, 0.1436365742],
        [-371.386566377, 173.17838128, 49.57095635, -719.300190701, 0.2578465065],
        [-430.036995398, 147.02819323, 24.95736893, -732.873457209, 0.4013605217],
    ]
    assert_allclose(fit.table()[["estimate", "std_error", "df", "conf_low", "fmi"]][:5], expected, rtol=1e-7)
    # mitml's D1 with df.com = 184.
    assert_allclose(last_test(fit.anova()), [5.552430922, 30.65756168, 0.008752670161], rtol=1e-7)


def test_a_logit_agrees_with_mitml():
    fit = om.fit(LOGIT, IMPUTED)
    table = fit.table()
    assert_allclose(table["df"], [179.62532, 195.91139, 454.72086, 2026.49254, 67.194833], rtol=1e-5)
    assert_allclose(table["fmi"], [0.15854374, 0.15150746, 0.09774988, 0.04536976, 0.26552489], rtol=1e-5)
    d1 = [2.381463176, 74.5107624, 0.09941580997]
    assert_allclose(last_test(fit.anova()), d1, rtol=1e-5)
    assert_allclose(last_test(om.compare(om.fit("low ~ lwt + smoke", IMPUTED), fit)), d1, rtol=1e-5)
    assert fit.test("race").p_value == pytest.approx(d1[2], rel=1e-5)
    assert_allclose(fit.anova()["p_value"][:2], table["p_value"][1:3])
    # Meng and Rubin's formula, applied to glm's fits.
    assert_allclose(last_test(fit.anova("lr"))[:2], [2.388318055, 59.423746075], rtol=1e-5)


def test_ratios_that_d3_cannot_take_are_pooled_by_d2():
    """The group term has no variance, so the ratios are those of the logit, for which mitml's D2 is known."""
    halves = om.imputations(pd.concat([BIRTHS.assign(half=0), BIRTHS.assign(half=1)]).assign(weight=0.5))
    options = {"weights": "weight", "vcov": "observed"}
    fit = om.fit(f"{LOGIT} + (1 | half)", halves, **options)
    table = fit.anova("lr")
    assert "D2" in table.attrs["test"]
    assert_allclose(last_test(table), [2.56743238, 134.5096347, 0.08048862332], rtol=1e-3)


def test_margins_are_taken_in_each_imputation():
    """The figures are mice's pool.scalar of each glm's averages, with their errors by the delta method."""
    fit = om.fit(LOGIT, IMPUTED)
    columns = ["estimate", "std_error", "conf_low"]
    assert_allclose(fit.margins("smoke")[columns].iloc[0], [0.20719928, 0.07538118, 0.05917721], rtol=1e-5)
    ratio = fit.margins("smoke", kind="ratio").iloc[0]
    assert_allclose(
        np.log(ratio[["estimate", "conf_low"]].astype(float)), [0.63245242, 0.18872377], rtol=1e-5
    )


def test_group_terms_agree_with_mitml():
    imputed = om.imputations(ROADS)
    fit = om.fit("rate ~ beer_tax + unemployment + (1 | state)", imputed, "gaussian")
    expected = [[2.19338276, 0.11074718], [-0.05617981, 0.12813334], [-0.01674347, 0.00579813]]
    assert_allclose(fit.table()[["estimate", "std_error"]][:3], expected, rtol=1e-4)
    (sd,) = fit.variances().itertuples()
    assert sd.estimate**2 == pytest.approx(0.31872514, rel=1e-4)
    assert sd.conf_low < sd.estimate < sd.conf_high
    assert fit.intraclass_correlation()["estimate"][0] == pytest.approx(0.89916579, rel=1e-3)
    tables = [single.group_effects() for single in fit.fits]
    pooled = rubin([table["estimate"] for table in tables], [table["std_error"] for table in tables])
    assert_allclose(fit.group_effects()[["estimate", "std_error"]].T, pooled)
    tested = om.compare(om.fit("rate ~ beer_tax + unemployment", imputed, "gaussian"), fit).iloc[1]
    assert "boundary" in tested["test"]
    assert tested["p_value"] < 1e-6


def test_the_variances_of_an_imputed_slope_are_their_mean():
    formula = "rate ~ unemployment + (unemployment | state)"
    fit = om.fit(formula, om.imputations(ROADS), "gaussian")
    sds = [om.fit(formula, copy, "gaussian").variances()["estimate"][:2] for copy in copies_of(ROADS)]
    assert_allclose(fit.variances()["estimate"][:2] ** 2, np.mean(np.square(sds), axis=0), rtol=1e-3)


def test_a_survey_has_the_designs_degrees_of_freedom():
    survey = om.Survey(weights="weight", clusters="age")
    fit = om.fit("low ~ lwt + smoke", om.imputations(BIRTHS.assign(weight=BIRTHS["ftv"] + 1)), survey=survey)
    expected = [
        [-0.122126815, 1.093117248, 18.51680614],
        [-0.007601875, 0.008593100, 18.58283464],
        [0.560206377, 0.310442724, 21.21370862],
    ]
    assert_allclose(fit.table()[["estimate", "std_error", "df"]], expected, rtol=1e-5)
    assert fit.ratio_table().markdown().count("189") == 2


@pytest.mark.parametrize("entry", EVERY_ENTRY, ids=str)
def test_every_family_follows_rubins_rules(entry, tmp_path):
    stack = stack_of(entry.data(400), {"g": 9}, m=3)
    fit = om.fit(entry.formula, om.imputations(stack), entry.family)
    singles = [om.fit(entry.formula, copy, entry.family) for copy in copies_of(stack)]
    tables = [single.table() for single in singles]
    is_logged = tables[0]["p_value"].isna() & (tables[0]["part"] == "dispersion")
    estimate, error = rubin(
        [table["estimate"].mask(is_logged, np.log(table["estimate"].abs())) for table in tables],
        [table["std_error"].mask(is_logged, table["std_error"] / table["estimate"]) for table in tables],
    )
    estimate = np.where(is_logged, np.exp(estimate), estimate)
    expected = [estimate, np.where(is_logged, estimate * error, error)]
    assert_allclose(fit.table()[["estimate", "std_error"]].T, expected, rtol=1e-4, atol=1e-6)
    for question in (lambda model: model.margins("x"), lambda model: model.predict().iloc[:20]):
        answer, answers = question(fit), [question(single) for single in singles]
        estimates = "estimate" if "estimate" in answer else answer.columns[0]
        errors = answer.filter(like="std_error").columns[0]
        expected = rubin([other[estimates] for other in answers], [other[errors] for other in answers])
        assert_allclose(answer[[estimates, errors]].T, expected, rtol=1e-4, atol=1e-6)
    fit.save(tmp_path / "model.json")
    assert_frame_equal(om.load(tmp_path / "model.json").anova(), fit.anova())


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("deaths ~ unemployment + offset(log(population))", "poisson", {"cluster": "state"}),
        ("rate ~ unemployment", "gaussian", {"cluster": "state", "correlation": "exchangeable"}),
        ("rate ~ unemployment + drinking_age + absorb(state)", "gaussian", {}),
        ("I(beer_tax > 0.3) ~ unemployment + strata(year)", "binomial", {}),
        ("I(rate > 2) ~ unemployment", "binomial", {"method": "firth", "where": "drinking_age > 19"}),
    ],
)
def test_every_kind_of_fit_follows_rubins_rules(formula, family, options):
    fit = om.fit(formula, om.imputations(ROADS), family, **options)
    singles = [om.fit(formula, copy, family, **options) for copy in copies_of(ROADS)]
    for question in (
        lambda model: model.table().query("term == 'unemployment'"),
        lambda model: model.margins("unemployment"),
    ):
        answers = [question(single) for single in singles]
        expected = rubin(
            [answer["estimate"] for answer in answers], [answer["std_error"] for answer in answers]
        )
        assert_allclose(question(fit)[["estimate", "std_error"]].T, expected, rtol=1e-4)
    assert "Rubin" in str(fit)


def test_knots_and_centres_are_those_of_all_the_imputations():
    weights = BIRTHS.query("`.imp` > 0")["lwt"]
    given = f"knots={weights.median()}, boundary_knots=[{weights.min()}, {weights.max()}]"
    for learnt, fixed in [
        ("ns(lwt, df=2)", f"ns(lwt, {given})"),
        ("center(lwt)", f"I(lwt - {weights.mean()})"),
    ]:
        coefficients = [om.fit(f"low ~ {fixed} + scale(age)", copy).coef for copy in copies_of(BIRTHS)]
        fit = om.fit(f"low ~ {learnt} + scale(age)", IMPUTED)
        assert_allclose(fit.coef, np.mean(coefficients, axis=0), rtol=1e-5)


def test_identical_imputations_give_the_ordinary_fit():
    formula = "low ~ poly(lwt, 2) + C(race) + age + I(2 * age)"
    table = om.fit(formula, om.imputations([BIRTHWT] * 3)).table()
    assert_frame_equal(table.drop(columns=["df", "fmi"]), om.fit(formula, BIRTHWT).table())
    assert_allclose(table["fmi"], 0, atol=1e-12)


def test_separation_in_one_imputation_is_not_averaged_away():
    copies = copies_of(BIRTHS)
    copies[2] = copies[2].assign(ht=copies[2]["ht"] * copies[2]["low"])
    with pytest.warns(om.OddsmithWarning, match="In imputation 3 of 5"):
        fit = om.fit("low ~ lwt + ht", om.imputations(copies))
    assert fit.coef["ht"] == np.inf
    assert np.isfinite(fit.table()["std_error"][:2]).all()
    assert fit.anova()["p_value"].notna().all()


def test_a_level_that_some_imputations_lack_is_refused():
    copies = copies_of(BIRTHS)
    copies[1].loc[1, "race"] = 4
    with pytest.raises(om.OddsmithError, match=r"race\[4\] can be estimated in some .* number 1, 3, 4, 5"):
        om.fit(LOGIT, om.imputations(copies))


def test_sampling_mixes_the_imputations_posteriors(tmp_path):
    stack = stack_of(BIRTHWT, {"smoke": 2})
    # One imputation makes smoking predict the outcome far better than the others do.
    is_strong = (stack[".imp"] == 3) & (stack.index % len(BIRTHWT) % 4 == 1)
    imputed = om.imputations(stack.assign(smoke=stack["smoke"].mask(is_strong, stack["low"])))
    mixed = om.sample("low ~ smoke", imputed, draws=1000, chains=2, seed=1)
    fits = om.fit("low ~ smoke", imputed).fits
    estimates = np.array([fit.coef["smoke"] for fit in fits])
    within = np.mean([fit.vcov.loc["smoke", "smoke"] for fit in fits])
    assert estimates.var() > 0.3 * within
    smoke = mixed.draws()["smoke"]
    assert smoke.mean() == pytest.approx(estimates.mean(), abs=0.05)
    assert smoke.var() == pytest.approx(within + estimates.var(), rel=0.12)
    assert [note.kind for note in mixed.notes] == ["imputed", "few_imputations"]
    assert len(mixed.margins()) == 1
    with pytest.raises(om.OddsmithError, match="5 imputations"):
        mixed.loo()
    mixed.save(tmp_path / "model.json")
    assert str(om.load(tmp_path / "model.json")) == str(mixed)


def test_draws_from_few_imputations_that_disagree_get_a_warning():
    """The slopes are 0, 0.5 and 1, each ± 0.1. Their mixture has an SD of 0.42, and Rubin's is 0.59."""
    random = np.random.default_rng(1)
    x, errors = random.normal(size=(2, 100))
    copies = [pd.DataFrame({"x": x, "y": slope * x + errors}) for slope in (0, 0.5, 1)]
    with pytest.warns(om.OddsmithWarning, match="3 imputations are too few for x: .* up to 2[78]% too short"):
        om.sample("y ~ x", om.imputations(copies), "gaussian", seed=1)
