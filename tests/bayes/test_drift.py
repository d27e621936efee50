"""The correction for drift with the variances is an exact change of variable, and finds a known drift."""

from dataclasses import replace

import numpy as np
import pytest
from example_data import RESPIRATORY
from numpy.testing import assert_allclose
from sampled_cases import last_run

from oddsmith.estimators.bayes.drift import Drift, estimate_drift, no_drift


def differences(function, at, step=1e-5):
    steps = step * np.eye(len(at))
    return np.array([function(at + each) - function(at - each) for each in steps]) / (2 * step)


@pytest.mark.parametrize("groups", ["(1 | subject) + (1 | centre)", "(1 + month | subject)"])
def test_any_drift_is_a_change_of_variable_with_its_jacobian_and_gradient(groups):
    log_posterior, geometry = last_run(f"status ~ treatment + month + {groups}", RESPIRATORY)
    variances, linear = geometry.drift.shifts.shape
    random = np.random.default_rng(1)
    drift = Drift(*random.normal(0, 0.2, (2, variances, linear)))
    drifting = log_posterior.density(replace(geometry, drift=drift))
    plain = log_posterior.density(replace(geometry, drift=no_drift(variances, linear)))

    def moved(position):
        z, t = position[:linear], 2 * np.tanh(position[linear:] / 2)
        return np.concatenate([z * np.exp(t @ drift.stretches) + t @ drift.shifts, position[linear:]])

    position = random.standard_normal(linear + variances)
    value, gradient = drifting(position)
    log_jacobian = np.linalg.slogdet(differences(moved, position))[1]
    assert value == pytest.approx(plain(moved(position))[0] + log_jacobian, abs=1e-6)
    assert_allclose(gradient, differences(lambda at: drifting(at)[0], position), rtol=1e-5, atol=1e-5)


def test_the_drift_of_normal_coordinates_is_found_exactly():
    stretches, shifts = np.array([[0.3, 0.0, -0.1], [0.0, 0.2, 0.1]]), np.array([[1, 0, 0.5], [0, -2, 0.5]])

    def log_density(position):
        t = 2 * np.tanh(position[3:] / 2)
        return 0.0, np.r_[(t @ shifts - position[:3]) / np.exp(2 * t @ stretches), 0, 0]

    assert_allclose(estimate_drift(log_density, 2, 3), [stretches, shifts], atol=1e-12)


def test_no_drift_is_estimated_from_beyond_the_edge_of_the_density():
    def log_density(position):
        return (-np.inf if position[0] > 1 else 0.0), position[-1] - position

    assert not np.any(estimate_drift(log_density, 1, 3))
