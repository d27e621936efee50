import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import oddsmith as om


@pytest.mark.parametrize("seed", range(4))
def test_cuts_that_would_cross_touch_instead(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, 150)
    y = np.digitize(random.logistic(x), [-0.5, 0.7])
    y[(y == 1) & (x > -0.3)] = 2
    fit = om.fit("y ~ x", {"x": x, "y": y}, om.Ordinal(nonparallel="x"))

    def cuts(p):
        return np.array([p[0] - p[1] * x, p[2] - p[3] * x])

    def loss(p):
        shares = np.diff(np.vstack([0 * x, expit(cuts(p)), 0 * x + 1]), axis=0)
        return -np.log(np.maximum(shares[y, np.arange(len(y))], 1e-300)).sum()

    in_order = {"type": "ineq", "fun": lambda p: np.diff(cuts(p), axis=0)[0]}
    best = minimize(loss, [-1, 1, 1, 1], constraints=in_order, tol=1e-12)
    assert [note.kind for note in fit.notes] == ["boundary"]
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert np.diff(cuts(fit.coef.to_numpy()), axis=0).min() == pytest.approx(0, abs=1e-9)


def test_a_group_without_a_middle_level_gets_probability_zero_for_it():
    counts = pd.DataFrame({"treated": [0, 1], "low": [10, 8], "middle": [15, 0], "high": [5, 12]})
    fit = om.fit("cbind(low, middle, high) ~ treated", counts, om.Ordinal(nonparallel="."))
    assert [note.kind for note in fit.notes] == ["boundary"]
    assert fit.deviance == pytest.approx(0, abs=1e-8)


def with_close_cuts(random):
    x, z = random.normal(size=(2, 150))
    y = np.digitize(random.logistic(0.5 * x), [-1, -0.5, 0, 1])
    return {"x": x, "z": z, "y": y}, om.Ordinal(nonparallel="x + z")


def with_risks_near_one(random):
    x, z = random.uniform(size=150), random.normal(size=150)
    return {"x": x, "z": z, "y": random.binomial(1, np.exp(1.45 * x - 1.5))}, om.Binomial("log")


@pytest.mark.parametrize("vcov", ["auto", "robust"])
@pytest.mark.parametrize("draw", [with_close_cuts, with_risks_near_one])
def test_wald_tests_keep_their_size_on_a_boundary(draw, vcov):
    """z has no effect. Errors that took the bounds as known would reject in 40% of these fits or more."""
    random = np.random.default_rng(1)
    fits = (om.fit("y ~ x + z", *draw(random), vcov=vcov) for _ in range(50))
    p_values = np.array([fit.anova("wald")["p_value"][1] for fit in fits if fit.notes])
    assert len(p_values) > 20 and np.isfinite(p_values).all()
    assert np.mean(p_values < 0.05) < 0.15
