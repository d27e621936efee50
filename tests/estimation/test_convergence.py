import logging

import pytest
from inference_cases import data

import oddsmith as om


@pytest.mark.parametrize(
    ("formula", "options"),
    [("low ~ age + smoke", {}), ("low ~ age + smoke", {"method": "firth"}), ("low ~ age + (1 | race)", {})],
)
def test_the_record_counts_the_steps_that_are_logged(formula, options, caplog, tmp_path):
    with caplog.at_level(logging.DEBUG, "oddsmith"):
        fit = om.fit(formula, data("births"), **options)
    record = fit.convergence
    steps = [entry for entry in caplog.records if entry.name == "oddsmith.optimize"]
    assert record.converged and "decrement" in record.reason and 0 <= record.decrement < 1e-4
    assert 0 < record.iterations == len(steps) < record.evaluations
    fit.save(tmp_path / "model.json")
    assert om.load(tmp_path / "model.json").convergence == record


def test_a_separated_fit_says_that_it_reached_a_limit():
    with pytest.warns(om.OddsmithWarning, match="Separation"):
        fit = om.fit("y ~ x", {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1]})
    assert fit.convergence.converged and "limits" in fit.convergence.reason
