import numpy as np
import pandas as pd
import pytest

import oddsmith as om


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    columns = {
        "x": random.normal(size=40),
        "sick": random.integers(0, 2, 40),
        "visits": random.poisson(2, 40),
        "status": random.choice(["case", "control"], 40),
        "grade": random.choice(["low", "mid", "high"], 40),
        "w": 1.0,
    }
    return pd.DataFrame(columns, index=np.arange(100, 140))


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("sick ~ xx", None, {}, "Did you mean 'x'"),
        ("status ~ x", None, {}, "event="),
        ("visits ~ x", None, {}, "poisson, negbin"),
        ("visits ~ x", "binomial", {}, "has two"),
        ("grade ~ x", "ordinal", {}, "no order"),
        ("grade ~ x", om.Ordinal(levels=["low", "high"]), {}, "not in levels: 'mid'"),
        ("grade ~ x", "poisson", {}, "holds labels"),
        ("grade ~ x + offset(w)", None, {}, "offset has no meaning"),
        ("grade ~ x", om.Multinomial(reference="lwo"), {}, "Did you mean 'low'"),
        ("sick ~ x", "binomal", {}, "Did you mean 'binomial'"),
        ("sick ~ x", None, {"vcov": "hc9"}, "no vcov"),
        ("sick ~ x", None, {"method": "bayes"}, "no method"),
        ("sick ~ x", None, {"weights": np.ones(40)}, "name of a column"),
        ("sick ~ x", None, {"weights": "x"}, r"'x' is -0.132\d* in row 101"),
        ("sick ~ log(visits)", None, {}, r"'log\(visits\)' is -inf in row 1\d\d"),
        ("sick ~ offset(grade)", None, {}, "column of numbers"),
        ("sick ~ I(x * 1e200)", None, {}, "change the unit"),
        ("sick ~ I(x * 1e-200)", None, {}, "Change its unit"),
        ("w ~ x", "poisson", {}, "always 1"),
        ("x ~ I(2 * x + 1)", "gaussian", {}, "exactly"),
        ("visits + 1 ~ x", om.Poisson(hurdle="1"), {}, "no zeros"),
        ("cbind(sick, visits) ~ x", "poisson", {}, "one column"),
        ("cbind(sick, sick - 1) ~ x", None, {}, "cannot be negative"),
        ("visits ~ x", om.Ordinal(nonparallel="offset(sick)"), {}, "takes only terms"),
        ("visits ~ x", om.Poisson(zero="(1 | grade)"), {}, "Group terms belong"),
    ],
)
def test_the_error_names_the_cause_in_one_line(frame, formula, family, options, message):
    before = frame.copy()
    with pytest.raises(om.OddsmithError, match=message) as caught:
        om.fit(formula, frame, family, **options)
    assert "\n" not in str(caught.value)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "build",
    [
        lambda: om.Binomial("logti"),
        lambda: om.Ordinal("probit", model="adjacent"),
        lambda: om.Ordinal(model="continuation", scale="x"),
        lambda: om.Ordinal(model="stereotype", nonparallel="x"),
        lambda: om.Poisson(zero="1", hurdle="1"),
    ],
)
def test_options_that_do_not_go_together(build):
    with pytest.raises(om.OddsmithError):
        build()


def test_no_rows_left(frame):
    with pytest.raises(om.OddsmithError, match=r"No rows are left.*x 40"):
        om.fit("sick ~ x", frame.assign(x=np.nan))


def test_an_id_column_is_named_as_the_cause_of_too_many_coefficients():
    data = {"y": np.arange(50_000) % 2, "patient": [f"p{k}" for k in range(50_000)]}
    with pytest.raises(om.OddsmithError, match=r"'patient' has 50,000 different values in 50,000 rows"):
        om.fit("y ~ patient", data)
    with pytest.raises(om.OddsmithError, match=r"'patient' has 25,000 levels. An id column"):
        om.fit("y ~ patient", data | {"patient": data["patient"][:25_000] * 2})
    with pytest.raises(om.OddsmithError, match="at most 200 levels"):
        om.fit("patient ~ y", data)


def test_dropped_rows_leave_before_levels_are_found(frame):
    frame.loc[frame["grade"] == "high", "x"] = np.nan
    frame.loc[frame["grade"] == "low", "w"] = [0.0, *[1.0] * ((frame["grade"] == "low").sum() - 1)]
    fit = om.fit("sick ~ x + grade", frame, weights="w")
    assert list(fit.coef.index) == ["Intercept", "x", "grade[mid]"]
    assert [(note.kind, note.terms) for note in fit.notes] == [("missing", ("x",)), ("dropped", ("w",))]
    assert fit.nobs == frame["x"].notna().sum() - 1


def test_later_changes_to_the_data_do_not_reach_the_fit():
    data = {"x": np.linspace(0, 1, 30), "y": np.arange(30.0) % 4}
    changed, kept = om.fit("y ~ x", data, "poisson"), om.fit("y ~ x", pd.DataFrame(data), "poisson")
    data["x"][:], data["y"][:] = 0, 1
    assert str(changed) == str(kept)
