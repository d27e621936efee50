"""Linear models whose errors are not normal. The target is the slope before any simulated value was lost."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.imputation.outcome_shape import departs_from_normal, is_resolved, spread_index

ROWS = 4000
pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")


def slope(formula, data):
    return om.fit(formula, data, "gaussian").table().set_index("term").loc["x", "estimate"]


@pytest.mark.parametrize("errors", ["skewed", "wider as x rises"])
def test_a_covariate_keeps_its_slope(errors):
    """A normal density would miss it by 0.1 or more."""
    random = np.random.default_rng(1)
    z = random.normal(size=ROWS)
    x = random.normal(0.5 * z)
    noise = random.exponential(size=ROWS) if errors == "skewed" else random.normal(0, np.exp(0.35 * x))
    y = 0.5 * x + 0.3 * z + noise
    full = pd.DataFrame({"x": x, "z": z, "y": y})
    frame = full.assign(x=full["x"].mask(random.logistic((y - y.mean()) / y.std()) > 0.8))
    imputed = om.impute("y ~ x + z", frame, "gaussian", m=10, seed=1)
    assert slope("y ~ x + z", imputed) == pytest.approx(slope("y ~ x + z", full), abs=0.04)


def test_an_outcome_with_a_floor_and_an_auxiliary_column_takes_observed_values():
    """The largest outcomes are nearly all lost, so some bias stays. Normal draws leave about 40% of it."""
    random = np.random.default_rng(2)
    x = random.uniform(-1, 1, ROWS)
    y = random.gamma(1.5, 4 + 2 * x)
    full = pd.DataFrame({"x": x, "y": y, "a": random.normal(y, 5)})
    frame = full.assign(y=full["y"].mask(random.logistic((full["a"] - 6) / 7) > 0.8))
    imputed = om.impute("y ~ x", frame, "gaussian", auxiliary="a", m=10, seed=1)
    assert np.isin(imputed.cells["y"].values, frame["y"]).all()
    before = slope("y ~ x", full)
    assert abs(slope("y ~ x", imputed) - before) < abs(slope("y ~ x", frame) - before) / 3


@pytest.mark.parametrize("steepness", [3, 100])
def test_an_outcome_that_is_lost_at_one_end_of_a_predictor_keeps_its_slope(steepness):
    """The complete rows are then unbiased, and an auxiliary column of mere noise must leave them so."""
    random = np.random.default_rng(4)
    x = random.normal(size=ROWS)
    y = 2 * x + 1.5 * random.exponential(size=ROWS)
    y[random.logistic(steepness * (x - 0.6)) > 0] = np.nan
    frame = pd.DataFrame({"x": x, "y": y, "a": random.normal(size=ROWS)})
    imputed = om.impute("y ~ x", frame, "gaussian", auxiliary="a", m=10, seed=1)
    assert slope("y ~ x", imputed) == pytest.approx(slope("y ~ x", frame), abs=0.05)


def test_only_departures_from_normal_errors_call_for_a_shape():
    random = np.random.default_rng(3)
    means, errors, cause, bystander = random.normal(size=(4, ROWS))
    covariates = np.column_stack([cause, bystander])
    every = np.ones(ROWS, bool)
    assert not departs_from_normal(means, errors)
    assert departs_from_normal(means, random.standard_t(5, ROWS))
    assert not spread_index(means, errors, covariates, every).any()
    index = spread_index(means, errors * np.exp(0.3 * cause), covariates, every)
    assert np.corrcoef(index, cause)[0, 1] > 0.98
    assert is_resolved(means, errors)
    assert not is_resolved(means, errors / 10)
    assert not is_resolved(means[:50], errors[:50])
