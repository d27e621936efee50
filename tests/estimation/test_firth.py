import numpy as np
import pandas as pd
import pytest
from catalogue import FORMULA, Entry, estimates
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import oddsmith as om

FAMILIES = [
    *(om.Binomial(link) for link in ("logit", "probit", "cloglog")),
    om.Multinomial(),
    om.Ordinal(),
    om.Ordinal("cloglog"),
    om.Ordinal(model="adjacent"),
    om.Ordinal(model="continuation", nonparallel="x"),
    om.Poisson(),
]


def penalised(entry, keys, point, frame):
    """The log-likelihood plus half the log-determinant of the sum of p' p' / p, by differences."""

    def probabilities(values):
        return entry.probabilities(dict(zip(keys, values, strict=True)), frame)[:25].ravel()

    slopes = (
        np.array([probabilities(point + h) - probabilities(point - h) for h in 1e-5 * np.eye(len(point))])
        / 2e-5
    )
    information = slopes / np.maximum(probabilities(point), 1e-300) @ slopes.T
    return entry.loglik(dict(zip(keys, point, strict=True)), frame) + np.linalg.slogdet(information)[1] / 2


@pytest.mark.parametrize("entry", [*map(Entry, FAMILIES)], ids=str)
def test_estimates_maximise_the_penalised_likelihood_under_separation(entry):
    frame = entry.data(150).query("g <= 'b'").copy()
    frame.loc[frame["g"] == "b", "y"] = 0
    fit = om.fit(FORMULA, frame, entry.family, method="firth")
    keys = list(estimates(fit))
    found = minimize(
        lambda point: -penalised(entry, keys, point, frame),
        fit.coef + 0.05,
        jac="3-point",
        options={"finite_diff_rel_step": 1e-3, "gtol": 1e-5},
    )
    assert fit.notes == []
    assert_allclose(fit.coef, found.x, atol=2e-4)


def test_a_saturated_logistic_model_adds_a_half_to_each_cell():
    data = pd.DataFrame({"exposed": [0, 1], "cases": [0, 7], "controls": [12, 3]})
    fit = om.fit("cbind(cases, controls) ~ exposed", data, method="firth")
    assert_allclose(fit.coef, [np.log(0.5 / 12.5), np.log(7.5 / 3.5 * 12.5 / 0.5)])


def test_one_vs_rest_is_each_binary_fit():
    frame = Entry(om.Multinomial()).data(80)
    table = om.fit(FORMULA, frame, om.OneVsRest("probit"), method="firth").table()
    alone = om.fit("y == 2 ~ x + g", frame, om.Binomial("probit"), method="firth")
    assert_allclose(table.query("part == '2'")["estimate"], alone.coef, rtol=1e-6)


@pytest.mark.parametrize(
    "family", [om.NegativeBinomial(), om.Poisson(zero="1"), om.Ordinal(scale="x"), om.Gaussian()]
)
def test_other_models_are_refused(family):
    with pytest.raises(om.OddsmithError, match="firth"):
        om.fit(FORMULA, Entry(family).data(100), family, method="firth")
