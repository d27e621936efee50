"""The margins of a factor with many levels equal those found by setting it to one level at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
LEVELS = 70
FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    rows = 60 * LEVELS
    f, x = np.arange(rows) % LEVELS, random.normal(size=rows)
    eta = 0.5 * x + 0.3 * np.sin(f)
    latent = eta + random.logistic(size=rows)
    columns = {
        "event": 1 * (latent > 0),
        "rare": 1 * (latent > 0) * (f % 3 != 1),
        "grade": np.digitize(latent, [-1, 1]),
        "count": random.poisson(np.exp(eta)),
        "size": 1000 * latent,
        "sex": random.choice(["f", "m"], rows),
        "w": random.uniform(1, 3, rows),
        "psu": random.integers(200, size=rows),
    }
    return pd.DataFrame({"f": [f"level {k:02}" for k in f], "x": x, **columns})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x + f", {}),
        ("event ~ x + f", {"family": om.Binomial(link="cauchit")}),
        ("event ~ x + f", {"survey": om.Survey(weights="w", clusters="psu")}),
        ("rare ~ x + f", {}),
        ("grade ~ f + x", {"family": "ordinal"}),
        ("count ~ 0 + f + x + offset(log(w))", {"family": "poisson"}),
        ("size ~ x + f", {"family": "gaussian"}),
        ("event ~ x + f + (1 | psu)", {}),
        ("event ~ x + f * sex", {}),
        ("event ~ f * x", {}),
        ("count ~ f * I(1 * (x > 0)) + sex + offset(log(w))", {"family": "poisson", "sampling_weights": "w"}),
    ],
)
def test_adjusted_means(data, formula, options):
    fit = om.fit(formula, data, **options)
    chosen = [f"level {k:02}" for k in (0, 1, 17, 46, 69)]
    means = fit.margins("f", kind="mean")
    one_by_one = fit.margins(at={"f": chosen}, kind="mean")
    assert_allclose(means[means["contrast"].isin(chosen)][FIGURES], one_by_one[FIGURES], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("terms", ["x + sex + f3", "x * sex + f3 + (1 | psu)"])
def test_many_outcomes_are_the_means_of_the_rows_predictions(data, terms):
    data = data.assign(y=pd.qcut(data["size"], 8, labels=False), f3=data["f"].str[-1].isin([*"123"]))
    fit = om.fit(f"y ~ {terms}", data, "ordinal")
    means = fit.margins("sex", kind="mean", by="f3")
    for (sex, f3), found in means.groupby(["contrast", "f3"]):
        rows = data[data["f3"] == f3]
        expected = fit.predict(rows.assign(sex=sex), groups="population", interval=False).mean()
        assert_allclose(found["estimate"], expected, rtol=1e-8)


def test_many_outcomes_have_the_errors_of_the_same_rows_as_frequencies(data):
    """The 24 distinct rows are predicted one by one, and their 12,000 copies are put on a grid."""
    cells = data.assign(y=pd.qcut(data["size"], 8, labels=False), x=data["x"].round()).groupby("y").head(3)
    cells = cells.assign(n=500)
    few = om.fit("y ~ x + sex", cells, "ordinal", weights="n")
    many = om.fit("y ~ x + sex", cells.loc[cells.index.repeat(500)], "ordinal")
    for ask in (
        lambda fit: fit.margins(),
        lambda fit: fit.attributable_fraction("sex"),
        lambda fit: fit.attributable_fraction("x", reference=0, among="exposed"),
    ):
        assert_allclose(ask(many)[FIGURES], ask(few)[FIGURES], rtol=1e-5, atol=1e-9)


def test_within_strata(data):
    fit = om.fit("event ~ x * sex + f", data)
    means = fit.margins("f", kind="mean", by="sex")
    expected = fit.margins(at={"f": "level 33"}, kind="mean", by="sex")
    assert_allclose(means[means["contrast"] == "level 33"][FIGURES], expected[FIGURES], rtol=1e-7)


def test_an_interaction_with_what_is_set_or_stratified(data):
    fit = om.fit("event ~ f * sex + f * I(x > 0)", data)
    means = fit.margins("f", kind="mean", by="sex", at={"x": 1})
    expected = fit.margins(at={"f": "level 33", "x": 1}, kind="mean", by="sex")
    assert_allclose(means[means["contrast"] == "level 33"][FIGURES], expected[FIGURES], rtol=1e-7)


def test_the_ratios_of_a_log_linear_model_are_its_rate_ratios(data):
    fit = om.fit("count ~ x + f", data, "poisson")
    ratios = fit.margins("f", kind="ratio")
    assert_allclose(ratios["estimate"], np.exp(fit.coef[2:]), rtol=1e-9)
    assert_allclose(ratios["std_error"] / ratios["estimate"], fit.table()["std_error"][2:], rtol=1e-7)
