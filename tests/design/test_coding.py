import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import oddsmith as om


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    levels = {"a": list("pq"), "b": list("rst"), "c": list("tuvwxyz")}
    frame = pd.DataFrame({name: random.choice(values, 900) for name, values in levels.items()})
    return frame.assign(x=random.normal(size=900), z=random.normal(size=900), y=random.poisson(3, 900))


@pytest.mark.parametrize(
    "terms",
    [
        "a*b",
        "a:b",
        "b/c",
        "0 + c + b",
        "0 + x + b:c",
        "x*c",
        "x:c",
        "x:z:c + b",
        "a*b*c",
        "a + a:b:c",
        "(x + b + c)**2",
    ],
)
def test_terms_span_what_patsy_spans(frame, terms):
    theirs = sm.GLM.from_formula(f"y ~ {terms}", frame, family=sm.families.Poisson()).fit()
    fit = om.fit(f"y ~ {terms}", frame, "poisson")
    assert fit.notes == []
    assert len(fit.coef) == len(theirs.params)
    assert fit.loglik == pytest.approx(theirs.llf)
    assert fit.deviance == pytest.approx(theirs.deviance)


def test_interactions_are_named_and_ordered_as_in_r(frame):
    theirs = sm.GLM.from_formula("y ~ b*c + x:c", frame, family=sm.families.Poisson()).fit(tol=1e-12)
    table = om.fit("y ~ b*c + x:c", frame, "poisson").table().set_index("term")
    names = theirs.params.index.str.replace("[T.", "[")
    assert list(table.index[9:12]) == ["b[s]:c[u]", "b[t]:c[u]", "b[s]:c[v]"]
    assert_allclose(table.loc[names, ["estimate", "std_error"]], np.c_[theirs.params, theirs.bse], rtol=1e-6)


def test_cell_means_are_the_logs_of_the_means(frame):
    assert_allclose(om.fit("y ~ 0 + c", frame, "poisson").coef, np.log(frame.groupby("c")["y"].mean()))


@pytest.mark.parametrize("family", ["poisson", "ordinal", "multinomial", "gaussian"])
def test_the_later_of_aliased_terms_goes(frame, family):
    more = frame.assign(total=1e6 * frame["x"] - 0.1 * frame["z"] + 3, one=7.0, same="k", y=frame["y"] % 3)
    more["nested"] = more["c"].isin(["u", "v"])
    fit = om.fit("y ~ x + one + z + total + c + nested + same", more, family)
    assert [(note.kind, note.terms) for note in fit.notes] == [
        ("aliased", ("one", "total", "nested[True]", "same"))
    ]
    assert_allclose(fit.coef, om.fit("y ~ x + z + c", more, family).coef, rtol=1e-7)


def test_raw_years_with_cubes_and_interactions_are_fitted_in_full(frame):
    years = frame.assign(t=(frame["x"] * 5).round(), year=(frame["x"] * 5).round() + 2000)
    raw = om.fit("y ~ c*year + I(year^2) + I(year^3)", years, "poisson")
    centred = om.fit("y ~ c*t + I(t^2) + I(t^3)", years, "poisson")
    assert raw.notes == []
    assert raw.loglik == pytest.approx(centred.loglik, abs=1e-6)
    columns = ["estimate", "std_error"]
    assert_allclose(raw.table()[columns][-7:], centred.table()[columns][-7:], rtol=1e-5)


def test_a_level_that_a_sample_would_miss_is_kept_in_large_data():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": random.choice(list("abcdef"), 200_000), "y": random.poisson(2, 200_000)})
    frame.loc[77_777] = ["rare", 90]
    fit = om.fit("y ~ 0 + g", frame, "poisson")
    assert fit.notes == []
    assert_allclose(fit.coef, np.log(frame.groupby("g")["y"].mean()))


def test_a_cumulative_model_with_a_thousand_levels_reproduces_the_shares():
    y = np.repeat(np.arange(1000), 3)
    fit = om.fit("y ~ 1", {"y": y}, "ordinal")
    assert_allclose(1 / (1 + np.exp(-fit.coef)), np.arange(1, 1000) / 1000)


def test_a_column_named_like_an_interaction_is_refused_beside_it():
    data = dict(zip(["y", "x", "z", "x:z"], np.random.default_rng(0).normal(size=(4, 20)), strict=True))
    with pytest.raises(om.OddsmithError, match="both be called 'x:z'"):
        om.fit("y ~ x * z + `x:z`", data, "gaussian")
