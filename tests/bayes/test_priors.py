import numpy as np
import pytest
from example_data import BIRTHWT, RESPIRATORY
from numpy.testing import assert_allclose
from sampled_cases import births, brief, trial
from scipy import stats

import oddsmith as om


def test_the_summary_gives_every_prior():
    text = " ".join(str(births()).split())
    assert (
        "smoke, race[2], race[3] Normal(0, 2.5) (default)" in text or "smoke Normal(0, 2.5) (default)" in text
    )
    assert f"lwt Normal(0, {2.5 / BIRTHWT['lwt'].std(ddof=0):.3g}) (default)" in text
    assert "sd(subject), sd(centre) HalfNormal(2)" in " ".join(str(trial()).split())
    assert births().priors()["default"].all() and not trial().priors()["default"].any()


def test_defaults_do_not_depend_on_a_columns_unit_or_origin():
    moved = om.sample("low ~ smoke + lwt + C(race)", BIRTHWT.assign(lwt=BIRTHWT["lwt"] * 1e-4 + 7), seed=2)
    assert_allclose(moved.predict()["estimate"], births().predict()["estimate"], atol=0.01)
    assert moved.prior_draws(seed=1)["lwt"].std() == pytest.approx(
        1e4 * births().prior_draws(seed=1)["lwt"].std()
    )


def test_a_prior_is_on_the_parameter_as_written():
    """Ages lie far from 0, so a prior on a centred intercept would give quite another answer."""
    priors = {"Intercept": om.Normal(3, 0.001), "race": om.Normal(0, 1), "race[3]": om.Normal(-2, 0.001)}
    fit = brief("low ~ age + C(race)", BIRTHWT, priors=priors)
    assert_allclose(fit.coef[["Intercept", "race[3]"]], [3, -2], atol=0.001)
    assert fit.priors()["prior"][2:].tolist() == [om.Normal(0, 1), om.Normal(-2, 0.001)]


def test_prior_draws_have_the_named_distributions():
    laws = {
        "Intercept": (om.StudentT(4, 1, 2), stats.t(4, 1, 2)),
        "month": (om.Normal(-1, 0.5), stats.norm(-1, 0.5)),
        "sigma": (om.Exponential(3), stats.expon(0, 1 / 3)),
        "sd(Intercept | subject)": (om.HalfNormal(2), stats.halfnorm(0, 2)),
        "sd(month | subject)": (om.HalfStudentT(1, 0.5), stats.halfcauchy(0, 0.5)),
    }
    priors = {name: prior for name, (prior, _) in laws.items()} | {"corr(subject)": om.LKJ(3)}
    formula = "status ~ month + (1 + month + I(month^2) | subject)"
    draws = brief(formula, RESPIRATORY.head(40), "gaussian", priors=priors, draws=10).prior_draws(
        3000, seed=1
    )
    for name, (_, law) in laws.items():
        assert stats.kstest(draws[name], law.cdf).pvalue > 0.001
    # Each correlation of three effects is Beta(eta + 1/2, eta + 1/2) on (-1, 1).
    for _, column in draws.filter(like="corr(").items():
        assert stats.kstest(column, stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 0.001


def test_prior_predictive_draws_ignore_the_outcomes():
    fit = brief("ftv ~ 1", BIRTHWT, "poisson", priors={"Intercept": om.Normal(2, 0.5)})
    means = fit.prior_predictive(400, seed=1).mean()
    assert (np.log(means).mean(), np.log(means).std()) == pytest.approx((2, 0.5), abs=0.08)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"agee": om.Normal()}, r"'agee'.*Did you mean 'age'.*Intercept, age, sd\(subject\)"),
        ({"age": om.HalfNormal()}, r"Normal or StudentT, not HalfNormal\(1\).*suits sd\(subject\)"),
        ({"sd(subject)": om.Normal()}, "is positive.*suits Intercept, age"),
        ({"age": om.LKJ()}, "suits nothing in this model"),
        ({"age": "Normal(0, 1)"}, r"om.Normal\(...\)"),
        ([om.Normal()], "maps names to priors"),
    ],
)
def test_a_prior_that_does_not_fit_lists_the_names_that_do(priors, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.sample("status ~ age + (1 | subject)", RESPIRATORY, priors=priors)


@pytest.mark.parametrize("arguments", [(0, 0), (0, -1), (np.nan, 1), (0, np.inf), ("0", 1), (0, True)])
def test_a_priors_arguments_are_checked(arguments):
    with pytest.raises(om.OddsmithError, match="of Normal must be a finite number"):
        om.Normal(*arguments)
