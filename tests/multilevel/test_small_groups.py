"""Small groups beside crossed or further nested ones, where Laplace's approximation alone would fail."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogue import Entry
from multilevel_cases import drawn, grid, integrated, kinds
from numpy.testing import assert_allclose
from scipy import optimize, special

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
CROSSED = "y ~ x + (1 | g) + (1 | a)"
NESTED = "y ~ x + (1 | g) + (1 | a) + (1 | b)"
(NODES,), LOG_WEIGHTS = grid(1, step=0.3)


def crossed(family=None, groups=150, size=2, levels=2, intercept=0.0, seed=0):
    """Groups `g` with a standard deviation of 2, and levels `a` whose effects run from -1 to 1."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    a = random.integers(levels, size=len(g))
    x = random.normal(size=len(g))
    eta = intercept + x + random.normal(0, 2, groups)[g] + np.linspace(-1, 1, levels)[a]
    if isinstance(family, om.Poisson):
        return pd.DataFrame({"g": g, "a": a, "x": x, "y": random.poisson(np.exp(eta / 2 - 1.5))})
    cuts = [-1, 1] if isinstance(family, om.Ordinal) else [0]
    return pd.DataFrame({"g": g, "a": a, "x": x, "y": np.digitize(eta + random.logistic(size=len(g)), cuts)})


def nested(groups, sds, seed=0):
    """Pairs of rows in `g`, pairs of those in `a`, and twenty of those in `b`."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 2)
    frame = pd.DataFrame({"g": g, "a": g // 2, "b": g // 40, "x": random.normal(size=len(g))})
    effects = sum(random.normal(0, sd, groups)[frame[name]] for name, sd in zip("gab", sds, strict=True))
    return frame.assign(y=1 * (frame["x"] - 1 + effects + random.logistic(size=len(g)) > 0))


@cache
def pairs():
    return om.fit(CROSSED, crossed(levels=4))


def given_crossed(fit, family, frame):
    """The log-likelihood given the standardised effects of `a`, with those of `g` summed over a grid."""
    inner, outer = fit.variances()["estimate"]

    y = frame[["y"]].to_numpy()
    fixed = fit.coef.get("Intercept", 0) + fit.coef["x"] * frame[["x"]].to_numpy()
    cuts = np.array([-np.inf, *fit.coef.drop("x"), np.inf]) if isinstance(family, om.Ordinal) else None

    def log_likelihood(effects):
        eta = fixed + inner * NODES + outer * effects[frame["a"], None]
        if isinstance(family, om.Poisson):
            logs = y * eta - np.exp(eta) - special.gammaln(y + 1)
        elif isinstance(family, om.Ordinal):
            logs = np.log(special.ndtr(cuts[y + 1] - eta) - special.ndtr(cuts[y] - eta) + 1e-300)
        else:
            logs = special.log_expit((2 * y - 1) * eta)
        return integrated(logs, frame["g"], LOG_WEIGHTS).sum()

    return log_likelihood


def laplace_of(log_likelihood, size):
    """The mode and the covariance of the standardised effects, and Laplace's log integral, all numerically."""

    def minus(effects):
        return effects @ effects / 2 - log_likelihood(effects)

    mode = optimize.minimize(minus, np.zeros(size), jac="3-point").x
    moves = 1e-3 * np.eye(size)
    differences = [
        [minus(mode + s + t) - minus(mode + s - t) - minus(mode - s + t) + minus(mode - s - t) for s in moves]
        for t in moves
    ]
    hessian = np.array(differences) / 4e-6
    return mode, np.linalg.inv(hessian), -minus(mode) - np.linalg.slogdet(hessian)[1] / 2


@pytest.mark.parametrize("family", [om.Binomial(), om.Ordinal("probit"), om.Poisson()], ids=repr)
def test_a_crossed_likelihood_is_the_integral(family):
    frame = crossed(family, groups=80)
    fit = om.fit(CROSSED, frame, family)
    log_likelihood = given_crossed(fit, family, frame)
    mode, covariance, _ = laplace_of(log_likelihood, 2)
    nodes, log_weights = grid(2, step=1.2, reach=4.8)
    root = np.linalg.cholesky(covariance)
    effects = mode + (root @ nodes).T
    terms = [log_likelihood(v) - v @ v / 2 for v in effects] + (nodes**2).sum(axis=0) / 2 + log_weights
    exact = special.logsumexp(terms) + np.log(root.diagonal()).sum()
    assert "points for g, Laplace approximation for a" in " ".join(str(fit).split())
    assert fit.loglik == pytest.approx(exact, abs=0.03)
    assert abs(om.fit(CROSSED, frame, family, quadrature=1).loglik - exact) > 0.15


def test_with_many_points_it_is_laplaces_method_for_the_marginal_density():
    frame = crossed(groups=60, size=3, levels=3, intercept=-2)
    fit = om.fit(CROSSED, frame, quadrature=40)
    assert fit.loglik == pytest.approx(laplace_of(given_crossed(fit, om.Binomial(), frame), 3)[2], abs=1e-5)


def test_three_nested_levels_with_two_of_them_small():
    frame = nested(240, (1, 2, 1))
    fit = om.fit(NESTED, frame)
    (nodes,), log_weights = grid(1, step=0.4, reach=5.2)
    (fine,), fine_log_weights = grid(1, step=0.25, reach=4.5)
    signs = 2 * frame[["y"]].to_numpy() - 1

    def log_likelihood(point):
        shifts = (point[4] * fine[:, None, None] + point[3] * nodes[:, None] + point[2] * nodes).ravel()
        logs = special.log_expit(signs * (point[0] + point[1] * frame[["x"]].to_numpy() + shifts))
        for size, weights in ((2, log_weights), (2, log_weights), (20, fine_log_weights)):
            sums = logs.reshape(len(logs) // size, size, -1, len(weights)).sum(axis=1)
            logs = special.logsumexp(sums + weights, axis=2)
        return logs.sum()

    def point_of(fit):
        return np.append(fit.coef, fit.variances()["estimate"])

    exact = log_likelihood(point_of(fit))
    assert fit.loglik == pytest.approx(exact, abs=0.1)
    laplace = om.fit(NESTED, frame, quadrature=1)
    assert laplace.loglik + 2 < log_likelihood(point_of(laplace)) < exact


def test_rare_events_in_small_groups_give_the_true_standard_deviation():
    frame = crossed(groups=2_000, size=3, levels=20, intercept=-4.5)
    row = om.fit(CROSSED, frame).variances().iloc[0]
    assert row["conf_low"] < 2 < row["conf_high"] < 2.8
    laplace = om.fit(CROSSED, frame, quadrature=1)
    assert laplace.variances()["estimate"][0] > 5
    assert "Leave out quadrature" in laplace.notes[0].message


def test_small_groups_within_very_large_ones():
    frame = crossed(groups=3_000, size=3, intercept=-3).eval("a = g // 1_000")
    frame["y"] |= (frame["a"] == 0) & (frame["g"] % 25 == 0)
    fit = om.fit(CROSSED, frame)
    assert "Laplace approximation for a" in " ".join(str(fit).split()) and not kinds(fit)
    exact = replace(fit._fitted.objective, points=(21, 40))(fit._fitted.estimate.parameters, 1)
    assert fit.loglik == pytest.approx(exact.value, abs=0.03)


def test_large_groups_keep_laplaces_approximation():
    frame = crossed(groups=20, size=60, levels=10)
    assert om.fit(CROSSED, frame).loglik == om.fit(CROSSED, frame, quadrature=1).loglik


@pytest.mark.parametrize(
    ("family", "terms", "points"),
    [
        (om.Binomial(), "(x | a) + (x | c)", (2,)),
        (om.Poisson(zero="1"), "(1 | a) + (1 | b) + (1 | d)", (3, 2)),
        (om.Ordinal(), "(1 | a) + (x | b) + (1 | c) + (1 | d)", (2, 2)),
        (om.Multinomial(), "(1 | a) + (1 | b) + (1 | d)", (2, 2)),
    ],
)
def test_the_gradient_matches_differences(family, terms, points):
    frame = drawn(Entry(family), size=5).eval("d = a // 6")
    fitted = om.fit(f"y ~ x + {terms}", frame, family, quadrature=1)._fitted
    objective = replace(fitted.objective, points=points)
    random = np.random.default_rng(0)
    point = fitted.estimate.parameters + random.normal(0, 0.1, objective.size)
    move = random.normal(0, 1e-5, objective.size)
    change = (objective(point + move, 1).value - objective(point - move, 1).value) / 2
    assert change == pytest.approx(objective(point, 1).gradient @ move, rel=1e-6)


def test_batches_and_shards_do_not_change_the_fit():
    one = nested(200, (2, 0.7, 0.7))
    copies = pd.concat([one.assign(**{name: one[name] + 200 * k for name in "gab"}) for k in range(20)])
    small, large = (
        om.fit(NESTED, frame, quadrature=9, vcov="observed")
        for frame in (one, copies.sample(frac=1, random_state=0))
    )
    assert large.loglik == pytest.approx(20 * small.loglik, rel=1e-9)
    assert_allclose(20 * large.vcov, small.vcov, rtol=1e-3)


def test_profile_intervals_and_tests_agree_with_refits():
    fit, frame = pairs(), crossed(levels=4)
    row = fit.table(ci="profile").iloc[1]
    held = om.fit("y ~ offset(o) + (1 | g) + (1 | a)", frame.assign(o=row["conf_low"] * frame["x"]))
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(3.84, abs=0.15)
    bounds = fit.variances("profile")
    assert (bounds["conf_low"] < bounds["estimate"]).all() and (
        bounds["estimate"] < bounds["conf_high"]
    ).all()
    assert bounds["conf_low"][0] < 2 < bounds["conf_high"][0]


def test_a_comparison_integrates_each_grouping_alike():
    fit, frame = pairs(), crossed(levels=4)
    without_a = om.fit("y ~ x + (1 | g)", frame)
    assert_allclose(om.compare(without_a, fit)["loglik"], [without_a.loglik, fit.loglik])
    without_g = [om.fit("y ~ x + (1 | a)", frame, quadrature=points) for points in ("auto", 1)]
    assert_allclose(om.compare(without_g[0], fit)["loglik"], [without_g[1].loglik, fit.loglik])


def test_saving(tmp_path):
    pairs().save(tmp_path / "model.json")
    loaded, rows = om.load(tmp_path / "model.json"), crossed(levels=4)[:10]
    assert str(loaded) == str(pairs())
    assert_allclose(loaded.predict(rows), pairs().predict(rows))
