"""Multilevel fits to partitions equal those in memory, which other tests compare with R."""

import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data import shuffle

MODELS = {
    "quadrature": ("y ~ x + z + (1 | clinic)", None, {"weights": "times"}),
    "nested": ("cbind(wins, losses) ~ x + (1 | clinic/ward)", None, {"quadrature": 1}),
    "three levels": ("y ~ x + (1 | site/clinic/ward)", None, {"quadrature": 3, "vcov": "observed"}),
    "slopes by labels": ("level ~ x + (1 + x | site:ward)", "gaussian", {}),
}


def assert_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_groups_that_are_scattered_over_partitions(name, frame, large, monkeypatch):
    # So that the rows take several steps to reach their partitions.
    monkeypatch.setattr(shuffle, "_FAN", 2)
    formula, family, options = MODELS[name]
    fit, expected = (
        om.fit(formula, family=family, **large, **options),
        om.fit(formula, frame, family, **options),
    )
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-9)
    assert fit.notes == expected.notes
    assert_close(fit.table(), expected.table())
    assert_close(fit.variances()[["estimate"]], expected.variances()[["estimate"]])
    # These bounds come from differences of gradients: reversing the rows in memory moves them by 3e-9.
    pd.testing.assert_frame_equal(fit.variances(), expected.variances(), rtol=1e-7, atol=0)
    assert_close(fit.group_effects(), expected.group_effects())
    assert_close(fit.predict(frame), expected.predict(frame))
    if "memory_limit" not in large:
        residuals = [result.residuals("quantile", seed=1).to_numpy() for result in (fit, expected)]
        assert residuals[0] == pytest.approx(residuals[1], abs=1e-6, nan_ok=True)
