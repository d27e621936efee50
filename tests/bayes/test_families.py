"""Every family with a joint likelihood, against its textbook likelihood."""

import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES, FORMULA
from numpy.testing import assert_allclose
from sampled_cases import brief
from scipy import stats
from scipy.special import expit

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")

JOINT = [entry for entry in ENTRIES if not isinstance(entry.family, om.OneVsRest)]
# Links differ only inside the kernels, which have tests of their own.
SAMPLED = [
    entry for entry in JOINT if getattr(entry.family, "link", "logit") == "logit" or "scale" in str(entry)
]


def as_textbook(fit, draw):
    keys = fit.table()[["part", "term"]].itertuples(index=False, name=None)
    return dict(zip(keys, fit.draws().iloc[draw, 2:], strict=False))


@pytest.mark.parametrize("entry", SAMPLED, ids=str)
def test_draws_follow_the_textbook_likelihood(entry):
    data = entry.data(rows=400)
    fit = brief(FORMULA, data, entry.family, draws=120)
    logliks = fit.to_arviz(log_likelihood=True).log_likelihood["y"].to_numpy()[0].sum(axis=1)
    assert logliks[7] == pytest.approx(entry.loglik(as_textbook(fit, 7), data), rel=1e-9)
    # With ample data, twice a draw's fall from the maximum is χ² on the number of parameters.
    falls = 2 * (om.fit(FORMULA, data, entry.family).loglik - logliks)
    assert falls.min() > 0 and falls.mean() == pytest.approx(len(fit.coef), rel=0.3)
    if not isinstance(entry.family, om.Gaussian):
        counted = isinstance(entry.family, om.Poisson | om.NegativeBinomial)
        rows, kind = data.head(3), {"kind": "count", "counts": range(4)} if counted else {}
        found = fit.predict(rows, interval=False, **kind).to_numpy().T
        keys = list(as_textbook(fit, 0))
        each = (dict(zip(keys, draw, strict=True)) for draw in fit.draws().to_numpy()[:, 2:])
        expected = np.mean([entry.probabilities(draw, rows)[:4] for draw in each], axis=0)
        assert_allclose(found, expected[-len(found) :], rtol=1e-8)


def test_one_against_rest_has_no_posterior():
    with pytest.raises(om.OddsmithError, match="multinomial"):
        om.sample(FORMULA, JOINT[0].data(), om.OneVsRest())


def test_an_exact_linear_fit_has_no_posterior():
    with pytest.raises(om.OddsmithError, match="reproduce 'y' exactly"):
        om.sample("y ~ x", {"y": [3, 5, 7, 9, 11], "x": [1, 2, 3, 4, 5]}, "gaussian", seed=1)


def test_a_posterior_of_one_parameter_matches_its_integral():
    """Grouped counts, with an offset and weights."""
    data = pd.DataFrame({"s": [1, 0, 2], "f": [4, 3, 1], "shift": [0.0, 0.5, -1.0], "w": [1, 2, 1]})
    priors = {"Intercept": om.StudentT(3, 1, 0.7)}
    fit = om.sample("cbind(s, f) ~ offset(shift)", data, priors=priors, weights="w", seed=1)
    grid = np.linspace(-8, 8, 4001)
    chances = expit(grid[:, None] + data["shift"].to_numpy())
    logliks = stats.binom.logpmf(data["s"], data["s"] + data["f"], chances)
    density = np.exp(logliks @ data["w"].to_numpy()) * stats.t.pdf(grid, 3, 1, 0.7)
    density /= density.sum()
    ranks = np.interp(fit.draws()["Intercept"][::4], grid, density.cumsum())
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert_allclose(fit.loo().rows["elpd"], -np.log(density @ np.exp(-logliks)), atol=0.15)


def test_thresholds_stay_in_order_around_a_rare_level():
    data = pd.DataFrame({"y": [0] * 20 + [1] + [2] * 20, "x": np.sin(np.arange(41))})
    fit = om.sample("y ~ x", data, "ordinal", priors={"threshold": om.Normal(0, 1)}, seed=1)
    for draws in (fit.draws(), fit.prior_draws(4000, seed=1)):
        assert (draws["0|1"] < draws["1|2"]).all()
    # The larger of two standard normals has the mean 1 / √π.
    assert draws["1|2"].mean() == pytest.approx(np.pi**-0.5, abs=0.05)
    assert not fit.notes


def test_separated_data_has_a_finite_posterior_under_the_defaults():
    data = pd.DataFrame({"x": np.arange(30.0), "g": ["a", "b", "c"] * 10})
    fit = om.sample("y ~ x + g", data.assign(y=(data["x"] > 14) & (data["g"] != "c")), seed=1)
    table = fit.table().set_index("term")
    assert np.isfinite(table.drop(columns="part")).all(axis=None) and not fit.notes
    assert table.loc["x", "conf_low"] > 0 > table.loc["g[c]", "conf_high"]


def test_a_multilevel_multinomial_averages_over_its_correlated_effects():
    random = np.random.default_rng(1)
    group = np.repeat(np.arange(12), 15)
    utilities = random.normal(0, 1, (12, 3))[group]
    fit = brief("y ~ (1 | g)", {"y": random.gumbel(utilities).argmax(axis=1), "g": group}, "multinomial")
    first, second, sd1, sd2, corr = fit.draws().to_numpy().T[2:, :, None]
    z = random.standard_normal((2, 100, 4000))
    odds = np.exp([0 * z[0], first + sd1 * z[0], second + sd2 * (corr * z[0] + np.sqrt(1 - corr**2) * z[1])])
    expected = (odds / odds.sum(axis=0)).mean(axis=(1, 2))
    assert_allclose(fit.predict({"g": [99]}, interval=False).iloc[0], expected, atol=0.003)
