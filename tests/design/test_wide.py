"""Wide models take other paths through the linear algebra, and must give the textbook answers."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om

LEVELS = 350


def assert_least_squares(fit, design, y):
    coefficients, (squares,), *_ = np.linalg.lstsq(design, y)
    covariance = np.linalg.inv(design.T @ design) * squares / (len(y) - design.shape[1])
    count = design.shape[1]
    np.testing.assert_allclose(fit.coef.to_numpy()[:count], coefficients, atol=1e-8)
    np.testing.assert_allclose(fit.vcov.to_numpy()[:count, :count], covariance, atol=1e-9)


@pytest.fixture
def data():
    random = np.random.default_rng(1)
    g = np.arange(4 * LEVELS) % LEVELS
    x, z = random.normal(size=(2, len(g)))
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": x + np.sin(g) + random.normal(size=len(g))})


def test_a_large_factor_between_numbers(data):
    design = np.column_stack([np.ones(len(data)), data.x, np.eye(LEVELS)[data.g, 1:], data.z])
    assert_least_squares(om.fit("y ~ x + C(g) + z", data, "gaussian"), design, data.y)


def test_a_large_factor_alone(data):
    data["n"] = np.arange(len(data)) % 9 + 1
    fit, totals = om.fit("n ~ 0 + C(g)", data, "poisson", vcov="observed"), data.groupby("g").n.sum()
    np.testing.assert_allclose(fit.coef, np.log(totals / 4), atol=1e-8)
    np.testing.assert_allclose(fit.vcov, np.diag(1 / totals), atol=1e-8)


def test_a_number_that_a_large_factor_decides_is_aliased(data):
    fit = om.fit("y ~ C(g) + w", data.assign(w=np.cos(data.g)), "gaussian")
    assert [note.kind for note in fit.notes] == ["aliased"]
    assert_least_squares(fit, np.column_stack([np.ones(len(data)), np.eye(LEVELS)[data.g, 1:]]), data.y)


def test_hundreds_of_numbers(data):
    numbers = np.random.default_rng(2).normal(size=(len(data), 270))
    fit = om.fit("y ~ .", pd.DataFrame(numbers).add_prefix("x").assign(y=data.y), "gaussian")
    assert_least_squares(fit, np.column_stack([np.ones(len(data)), numbers]), data.y)


def test_likelihood_ratios_are_those_of_separate_fits(data):
    data = data.assign(event=data.y > 0, h=data.g % 45)
    whole, tests = om.fit("event ~ x + z + C(h)", data), ["z + C(h)", "x + C(h)", "x + z"]
    expected = [2 * (whole.loglik - om.fit(f"event ~ {terms}", data).loglik) for terms in tests]
    np.testing.assert_allclose(whole.anova()["statistic"], expected, atol=1e-8)


def test_hundreds_of_thresholds_are_the_logits_of_the_cumulative_shares():
    counts = np.arange(LEVELS) % 4 + 1
    fit = om.fit("y ~ 1", {"y": np.repeat(np.arange(LEVELS), counts)}, "ordinal")
    below = counts.cumsum()[:-1] / counts.sum()
    np.testing.assert_allclose(fit.coef, np.log(below / (1 - below)), atol=1e-7)
    # The delta method on the multinomial covariance of the shares, F_j (1 - F_k) / n for j <= k.
    expected = 1 / (counts.sum() * np.maximum.outer(below, below) * (1 - np.minimum.outer(below, below)))
    np.testing.assert_allclose(fit.vcov, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Separation")
def test_a_long_tail_of_levels_without_events_leaves_the_others_as_they_are():
    random = np.random.default_rng(3)
    shares = np.arange(1, 401) ** -1.5
    data = pd.DataFrame(
        {"g": random.choice(400, 8000, p=shares / shares.sum()), "x": random.normal(size=8000)}
    )
    data["y"] = random.random(8000) < 0.1
    rates = data.groupby("g").y.mean()
    fit, mixed = (
        om.fit("y ~ x + C(g)", data),
        om.fit("y ~ x + C(g)", data[data.g.map(rates).between(0, 1, "neither")]),
    )
    limits = np.select([rates == 0, rates == 1], [-np.inf, np.inf], 0.0)[1:]
    np.testing.assert_array_equal(np.where(np.isfinite(fit.coef), 0.0, fit.coef)[2:], limits)
    np.testing.assert_allclose(fit.coef[np.isfinite(fit.coef)], mixed.coef, atol=1e-6)
