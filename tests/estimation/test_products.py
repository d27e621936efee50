"""Scale and stereotype models, whose predictors divide or multiply each other."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RANDOM.normal(size=300), "g": RANDOM.choice(list("abc"), 300)})
DATA["y"] = np.digitize(DATA.x + RANDOM.logistic(size=300), [-1, 0, 1])
COIN = RANDOM.integers(0, 2, 300)


@pytest.mark.parametrize(("origin", "unit"), [(2010, 5), (2010, -1), (1.7e9, 1e5)])
@pytest.mark.parametrize("family", [om.Ordinal(scale="x"), om.Ordinal(model="stereotype")])
def test_years_and_timestamps(family, origin, unit, tmp_path):
    moved = DATA.assign(x=origin + unit * DATA.x)
    plain, fit = (om.fit("y ~ x + I(x^2)", data, family) for data in (DATA, moved))
    assert [note.kind for note in fit.notes] == ["centred"]
    assert_allclose(fit.loglik, plain.loglik)
    assert_allclose(fit.predict(moved), plain.predict(), atol=1e-5)
    assert_allclose(abs(fit.table().statistic.iloc[-1]), abs(plain.table().statistic.iloc[-1]), rtol=1e-4)
    fit.save(tmp_path / "fit.json")
    assert_allclose(om.load(tmp_path / "fit.json").predict(moved), fit.predict(moved))


@pytest.mark.parametrize(("outcomes", "limit"), [(1 + COIN, -np.inf), (3 * COIN, np.inf)])
def test_a_scale_runs_off_for_a_group_in_two_levels(outcomes, limit):
    """In the limit that group is fitted exactly, and says nothing about the others."""
    data, family = DATA.assign(y=DATA.y.where(DATA.g != "c", outcomes)), om.Ordinal(scale="g")
    fit, rest = om.fit("y ~ g", data, family), om.fit("y ~ g", data[data.g != "c"], family)
    assert [note.kind for note in fit.notes] == ["separation"]
    assert fit.coef["scale/g[c]"] == limit
    counts = data.y[data.g == "c"].value_counts()
    assert_allclose(fit.loglik, rest.loglik + xlogy(counts, counts / counts.sum()).sum(), atol=1e-5)
    assert_allclose(fit.coef[rest.coef.index], rest.coef, atol=1e-5)


def test_a_scale_that_two_levels_cannot_identify_has_no_sign():
    fit = om.fit("y ~ g", DATA.assign(y=COIN), om.Ordinal(scale="g"))
    assert fit.coef.filter(like="g[").isna().all()
    assert "do not identify" in fit.notes[0].message


@pytest.mark.parametrize("seed", [5, 11, 48])
def test_stereotype_with_end_levels_alike_is_finite(seed):
    """The order of the levels only decides which two scores are fixed, so the likelihood is the same."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=300), "z": random.normal(size=300)})
    logits = np.outer(data.x + data.z / 2, [0, 0.6, -0.4, random.normal() / 10])
    data["y"] = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    fit, other = (
        om.fit("y ~ x + z", data, om.Ordinal(model="stereotype", levels=levels))
        for levels in (None, [2, 0, 3, 1])
    )
    assert not fit.notes
    assert_allclose(fit.loglik, other.loglik)
