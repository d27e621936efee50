"""Traffic deaths in 48 states. The figures are from R: fixest, lm, MASS::glm.nb, sandwich and clubSandwich."""

import numpy as np
import pandas as pd
import pytest
from example_data import EXAMPLES
from numpy.testing import assert_allclose

import oddsmith as om

ROADS = pd.read_csv(EXAMPLES / "fatalities.csv").assign(rate=lambda d: 1e4 * d["deaths"] / d["population"])
TERMS = "beer_tax + unemployment + absorb(state) + absorb(year)"
COUNTS = f"deaths ~ {TERMS} + offset(log(population))"


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({"vcov": "observed"}, [0.0378703187, 0.00190136357]),
        ({"vcov": "HC0"}, [0.0802375306, 0.00418548694]),
        ({"vcov": "HC1"}, [0.087895811, 0.00458497123]),
        ({"vcov": "CR1", "cluster": "state"}, [0.128355752, 0.00613883391]),
        ({"vcov": "CR1", "cluster": ["state", "year"]}, [0.116773845, 0.00714886341]),
    ],
)
def test_poisson_is_that_of_fixest(options, errors):
    fit = om.fit(COUNTS, ROADS, "poisson", **options)
    assert_allclose(fit.coef, [-0.267960184, -0.0455718554], 1e-7)
    assert_allclose(fit.table()["std_error"], errors, 1e-5)
    assert_allclose([fit.loglik, fit.aic], [-1797.41148, 3706.82295], 1e-8)


def test_negative_binomial():
    with pytest.warns(om.OddsmithWarning, match="about 7 observations"):
        fit = om.fit(COUNTS, ROADS, "negbin")
    assert_allclose([*fit.coef, fit.loglik], [-0.21954987, -0.0421426316, 569.445984, -1705.74988], 1e-6)
    assert "bias theta" in str(fit)


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({}, [0.169522099, 0.00940576106]),
        ({"vcov": "robust"}, [0.245518066, 0.0129382079]),
        ({"vcov": "HC3"}, [0.282522126, 0.0143472022]),
        ({"cluster": "state"}, [0.351152777, 0.0152494093]),
    ],
)
def test_least_squares_is_that_of_dummy_variables(options, errors):
    fit = om.fit(f"rate ~ {TERMS}", ROADS, "gaussian", **options)
    assert_allclose([*fit.coef, fit.loglik], [-0.539768999, -0.0951039356, 0.161091988, 167.328661], 1e-7)
    assert_allclose(fit.table()["std_error"][:2], errors, 1e-6)


def test_clustered_degrees_of_freedom_allow_for_the_years():
    fit = om.fit(f"rate ~ {TERMS}", ROADS, "gaussian", cluster="state")
    assert_allclose(fit.anova()["den_df"], [7.37713211, 22.9596766], 1e-6)


def test_effects_and_predictions():
    fit = om.fit(f"rate ~ {TERMS}", ROADS, "gaussian")
    effects = fit.absorbed_effects().set_index("level")["estimate"]
    expected = [4.51998099, 4.51998099 - 0.683080467, 0, -0.409132905]
    assert_allclose(effects[["AL", "AR", 1982, 1988]], expected, 1e-7)
    predicted = fit.predict(ROADS.iloc[[0, 199]])
    assert_allclose(predicted["estimate"], [2.31957525, 3.53465249], 1e-7)
    assert_allclose(predicted["std_error"], [0.0698777194, 0.0650325978], 1e-6)


def test_probit_without_the_states_that_never_change():
    with pytest.warns(om.OddsmithWarning, match="48 levels with about 7 observations"):
        fit = om.fit(
            "rate > 2 ~ beer_tax + unemployment + absorb(state)",
            ROADS,
            om.Binomial("probit"),
            vcov="expected",
        )
    assert_allclose([*fit.coef, fit.loglik], [12.3697699, -0.441509526, -42.9941163], 1e-5)
    assert_allclose(fit.table()["std_error"], [6.20661222, 0.153704784], 1e-4)
    (note,) = (note for note in fit.notes if note.kind == "infinite_effects")
    assert "245 of 336 rows" in note.message and "35 levels of state" in note.message
    assert np.isinf(fit.absorbed_effects()["estimate"]).sum() == 35
