"""A family written outside the package gets the right defaults, even with a link that falls and has a pole."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oddsmith as om
from oddsmith.design.parts import Part
from oddsmith.families.base import Family
from oddsmith.families.numeric import Continuous
from oddsmith.families.wording import Wording
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class Exponential(Family):
    categorical = False

    def bind(self, outcome, right, sides):
        return ExponentialDistribution(outcome, (Part("main", right),))


@compiled
def _kernel(settings, y, eta, order, value, gradient, curvature):
    for i in range(len(value)):
        rate = eta[0, i]
        value[i] = math.log(rate) - rate * y[0, i] if rate > 0 else -np.inf
        gradient[0, i] = 1 / rate - y[0, i] if rate > 0 else 0.0
        if order > 1:
            curvature[0, 0, i] = 1 / rate**2 if rate > 0 else 0.0


class ExponentialDistribution(Continuous):
    """The predictor is the rate, which is the inverse of the mean."""

    kernel = staticmethod(_kernel)
    bounds = (0.0, np.inf)
    wording = Wording("Exponential regression", lambda part, copy: "rate")

    def start(self, y, weights, offset):
        return [1 / np.average(y[0], weights=weights)]

    def expected_information(self, y, full):
        return full[None] ** -2.0

    def response(self, output, eta):
        return 1 / eta[0], -(eta**-2.0)

    def variance(self, eta):
        return eta[0] ** -2.0

    def cdf(self, y, eta):
        return -np.expm1(-y * eta[0])

    def draw(self, full, random, trials=None):
        return random.exponential(1 / full)


@pytest.mark.parametrize("mean", [1e-4, 1.0, 1e4])
def test_the_deviance_and_the_intervals_are_the_textbook_ones(mean):
    y = np.random.default_rng(0).exponential(mean, 100)
    fit = om.fit("y ~ 1", {"y": y}, Exponential())
    assert fit.deviance == pytest.approx(-2 * np.log(y / y.mean()).sum())
    # The rate's standard error is a tenth of it.
    expected = y.mean() / np.array([1.1959964, 0.8040036])
    assert_allclose(fit.predict()[["conf_low", "conf_high"]].iloc[0], expected, rtol=1e-6)
