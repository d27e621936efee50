"""An identifier as a predictor, and a measurement as categories, are refused. Their look-alikes are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")


@pytest.fixture
def rows():
    random, n = np.random.default_rng(1), 150
    return pd.DataFrame(
        {
            "y": random.integers(2, size=n),
            "x": random.normal(size=n),
            "count": 1 + random.poisson(5, n),
            "id": [f"p{k}" for k in range(n)],
        }
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ .", None),
        ("y ~ id", None),
        ("y ~ x:id", None),
        ("count ~ x + id", "poisson"),
        ("I(count * y) ~ x", om.Poisson(hurdle="id")),
        ("x ~ id", "gaussian"),
    ],
)
def test_an_identifier_is_no_predictor(formula, family, rows):
    rows.loc[:9, "id"] = "unknown"
    with pytest.raises(om.OddsmithError, match="'id' has 141 different values in 150 rows"):
        om.fit(formula, rows, family)


def test_an_identifier_is_refused_when_streamed_or_sampled(rows, tmp_path):
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    for run in (lambda: om.fit("y ~ .", file, memory_limit=1000), lambda: om.sample("y ~ .", rows)):
        with pytest.raises(om.OddsmithError, match="'id' has 150 different values"):
            run()


def test_a_dummy_for_each_pair_gives_the_square_of_the_conditional_odds_ratio():
    # In 30 pairs only the case is exposed, and in 10 only the control: (30 / 10)² (Breslow and Day, 1980).
    exposed = [1, 0] * 30 + [0, 1] * 10
    pairs = {"case": [1, 0] * 40, "exposed": exposed, "pair": np.arange(80) // 2}
    assert_allclose(np.exp(om.fit("case ~ exposed + C(pair)", pairs).coef["exposed"]), 9, 1e-6)


def test_a_row_of_counts_may_have_a_level_of_its_own(rows):
    assert_allclose(om.fit("count ~ id", rows, "poisson").predict()["estimate"], rows["count"], 1e-6)
    shares = om.fit("cbind(count, misses) ~ id", rows.assign(misses=4)).predict()["estimate"]
    assert_allclose(shares, rows["count"] / (rows["count"] + 4), 1e-6)
    assert om.fit("count ~ x + (1 | id)", rows, "poisson").nobs == 150


@pytest.mark.parametrize(
    "family", ["multinomial", "onevsrest", om.Ordinal(model="stereotype"), om.Ordinal(nonparallel="y")]
)
@pytest.mark.parametrize("values", ["exact", "tenths", "whole", "labels"])
def test_a_measurement_is_no_set_of_categories(values, family, rows):
    x = rows["x"]
    labels = pd.Categorical(rows["id"], ordered=True)
    rows["bmi"] = {"exact": x, "tenths": x.round(1), "whole": (12 * x).round(), "labels": labels}[values]
    with pytest.raises(om.OddsmithError, match=r"'bmi' has \d+ different values in 150 rows"):
        om.fit("bmi ~ y", rows, family)


def test_many_real_categories_and_a_measurement_by_its_ranks_are_fitted(rows):
    assert om.fit("x ~ y", rows, "ordinal").nobs == 150
    rows["code"] = np.arange(150) % 25
    assert len(om.fit("code ~ x", rows, "multinomial").coef) == 48
    rows["code"] /= 10
    assert len(om.fit("code ~ x", rows, om.Multinomial(levels=np.arange(25) / 10)).coef) == 48


@pytest.fixture
def followed():
    random = np.random.default_rng(2)
    x, years = random.normal(size=400), random.uniform(0.5, 10, 400)
    return pd.DataFrame({"x": x, "years": years, "y": random.poisson(0.3 * years * np.exp(0.5 * x))})


def test_an_offset_too_large_for_a_logarithm_is_refused(followed):
    with pytest.raises(om.OddsmithError, match=r"offset\(days\) reaches 3,6.*write offset\(log\(days\)\)"):
        om.fit("y ~ x + offset(days)", followed.assign(days=followed["years"] * 365), "poisson")


@pytest.mark.parametrize(
    ("offset", "family", "evidence"),
    [
        ("years", "poisson", "the counts follow years itself"),
        ("years / 2", "negbin", "the counts follow"),
        ("visits", "poisson", "visits holds whole numbers"),
        ("oncology_years", "poisson", "the counts follow"),
    ],
)
def test_an_exposure_without_its_logarithm_gets_a_warning(followed, offset, family, evidence):
    rows = followed.assign(visits=np.ceil(followed["years"] / 4), oncology_years=followed["years"])
    with pytest.warns(om.OddsmithWarning, match=rf"{evidence}.*write offset\(log\("):
        om.fit(f"y ~ x + offset({offset})", rows, family)


@pytest.mark.parametrize("offset", ["log(years)", "t", "t - 6", "0.03 * year + t"])
def test_a_true_offset_gets_none(followed, offset):
    rows = followed.assign(t=np.log(365 * followed["years"]), year=2000 + followed.index % 3)
    assert not om.fit(f"y ~ x + offset({offset})", rows, "poisson").notes
