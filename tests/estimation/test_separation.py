import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
FAMILIES = [
    *(om.Binomial(link) for link in ("logit", "probit", "cloglog", "cauchit")),
    om.Multinomial(),
    om.OneVsRest(),
    om.Ordinal(),
    om.Ordinal("loglog"),
    om.Ordinal(model="adjacent"),
    om.Ordinal(model="continuation"),
    om.Poisson(),
]


def small_data(family, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(8, 30)
    frame = pd.DataFrame({"a": random.normal(size=rows).round(1), "b": random.integers(0, 2, rows)})
    frame["c"] = random.integers(0, 3, rows) * (random.random(rows) < 0.4)
    signal = frame.to_numpy() @ random.normal(size=3) * random.choice([0.5, 3])
    if isinstance(family, om.Poisson):
        return frame.assign(y=random.poisson(np.exp(np.minimum(signal - 1, 3))))
    edges = [0] if isinstance(family, om.Binomial) else [-1, 1]
    return frame.assign(y=np.unique(np.digitize(random.logistic(signal), edges), return_inverse=True)[1])


def constraints(family, frame):
    """Rows A such that a direction d never lowers the likelihood if and only if A d >= 0."""
    x, y = frame[["a", "b", "c"]].to_numpy(float), frame["y"].to_numpy()
    full, levels = np.column_stack([np.ones(len(x)), x]), y.max() + 1
    if isinstance(family, om.Binomial):
        return full * (2 * y - 1)[:, None]
    if isinstance(family, om.Poisson):
        return np.vstack([-full, full[y > 0]])
    unit, rows = np.eye(levels), list(zip(full, y, strict=True))
    if isinstance(family, om.OneVsRest):
        return np.array(
            [np.kron(unit[j], row) * (1 if j == own else -1) for row, own in rows for j in range(levels)]
        )
    if isinstance(family, om.Multinomial):
        return np.array([np.kron((unit[own] - unit[j])[1:], row) for row, own in rows for j in range(levels)])
    found = []
    for row, own in rows:
        above = np.column_stack([np.tile(row[1:], (levels - 1, 1)), -np.eye(levels - 1)])
        if family.model == "adjacent":
            found += [above[:own].sum(axis=0) - above[:j].sum(axis=0) for j in range(levels)]
        else:
            found += [
                *above[max(own - 1, 0) if family.model == "cumulative" else 0 : own],
                *-above[own : own + 1],
            ]
    return np.array(found)


def limits_by_linear_program(rows):
    """For each coefficient 0, ±inf or NaN, by whether some allowed direction raises or lowers it."""
    units = np.eye(rows.shape[1])
    up, down = (
        np.array(
            [linprog(-sign * unit, -rows, np.zeros(len(rows)), bounds=(-1, 1)).fun < -1e-7 for unit in units]
        )
        for sign in (1, -1)
    )
    return np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0.0)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_the_verdict_on_each_coefficient_equals_a_linear_program(family):
    verdicts = set()
    for seed in range(16):
        frame = small_data(family, seed)
        if frame["y"].nunique() < 2 or np.linalg.matrix_rank(frame.assign(y=1)) < 4:
            continue
        expected, fit = (
            limits_by_linear_program(constraints(family, frame)),
            om.fit("y ~ a + b + c", frame, family),
        )
        assert_allclose(np.where(np.isfinite(fit.coef), 0.0, fit.coef), expected, err_msg=f"seed {seed}")
        assert {note.kind for note in fit.notes} - {"overdispersion"} == (
            {"separation"} if expected.any() else set()
        )
        verdicts.add(bool(expected.any()))
    assert verdicts == {True, False}


def clinics(rows, count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(size=rows), "clinic": random.integers(0, count, rows)})
    frame["y"] = random.binomial(1, 1 / (1 + np.exp(-frame["age"])))
    return frame


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "ordinal"])
@pytest.mark.parametrize(("rows", "count"), [(300, 4), (150_000, 30)])
def test_the_other_estimates_are_those_without_the_empty_level(family, rows, count):
    frame = clinics(rows, count)
    if family != "binomial":
        frame["y"] *= np.random.default_rng(1).choice([1, 2, 7], rows)
    frame.loc[frame["clinic"] == 2, "y"] = 0
    with pytest.warns(om.OddsmithWarning, match="clinic 2 has (no events|only y = 0)"):
        fit = om.fit("y ~ age + C(clinic)", frame, family)
    rest = om.fit("y ~ age + C(clinic)", frame[frame["clinic"] != 2], family)
    table = fit.table().set_index("term")
    assert fit.notes[0].terms == ("clinic[2]",)
    assert table.loc["clinic[2]", "estimate"] == -np.inf
    assert table.loc["clinic[2]", ["std_error", "p_value"]].isna().all()
    columns = ["estimate", "std_error"]
    assert_allclose(table.drop("clinic[2]")[columns], rest.table()[columns], rtol=1e-6, atol=1e-9)
    assert fit.loglik == pytest.approx(rest.loglik)


def test_an_empty_reference_level_sends_the_intercept_down_and_the_others_up():
    frame = clinics(300, 3)
    frame.loc[frame["clinic"] == 0, "y"] = 0
    fit = om.fit("y ~ age + C(clinic)", frame)
    assert fit.coef.drop("age").tolist() == [-np.inf, np.inf, np.inf]
    assert "clinic 0 has no events" in fit.notes[0].message
    assert 'method="firth"' in fit.notes[0].message


@pytest.mark.parametrize("outlier", [1e4, 1e9, 1e12])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_an_outlier_that_agrees_with_the_slope_is_not_separation(outlier, link):
    frame = clinics(200, 3)
    wild = pd.concat([frame, pd.DataFrame({"age": [outlier], "y": [1], "clinic": [0]})])
    fit = om.fit("y ~ age", wild, om.Binomial(link))
    assert fit.notes == []
    assert_allclose(fit.coef, om.fit("y ~ age", frame, om.Binomial(link)).coef, rtol=1e-6)


def test_a_large_finite_coefficient_is_not_flagged():
    data = {"exposed": [0, 1], "cases": [1, 10**9], "controls": [10**9, 1]}
    fit = om.fit("cbind(cases, controls) ~ exposed", data)
    assert fit.notes == []
    assert fit.coef["exposed"] == pytest.approx(2 * np.log(1e9))


def test_a_hurdle_part_separates_as_a_logistic_model_does():
    frame = clinics(400, 3)
    frame["y"] = np.where(frame["clinic"] == 1, 1, frame["y"]) * (
        1 + np.random.default_rng(1).poisson(2, 400)
    )
    fit = om.fit("y ~ age", frame, om.Poisson(hurdle="age + C(clinic)"))
    zeros = om.fit("y == 0 ~ age + C(clinic)", frame)
    assert_allclose(fit.table().query("part == 'zero'")["estimate"], zeros.coef, rtol=1e-6)
    assert "clinic 1 has no zeros" in fit.notes[0].message


def test_a_scale_that_runs_off_is_reported_as_separation():
    # A group that has only the two end levels is best fitted by an infinite spread.
    data = {"wide": [0, 0, 0, 1, 1], "y": [0, 1, 2, 0, 2], "n": [20, 30, 10, 15, 15]}
    fit = om.fit("y ~ 1", data, om.Ordinal(scale="wide"), weights="n")
    assert [(note.kind, note.terms) for note in fit.notes] == [("separation", ("wide",))]
    assert_allclose(fit.coef, [np.log(20 / 40), np.log(50 / 10), np.inf])
    assert fit.loglik == pytest.approx(np.log([1 / 3, 1 / 2, 1 / 6, 1 / 2, 1 / 2]) @ data["n"])


def test_an_infinite_theta_and_no_inflation_give_the_poisson_fit():
    frame = clinics(500, 3)
    frame["y"] = np.random.default_rng(2).binomial(4, 1 / (1 + np.exp(1 - 0.3 * frame["age"])))
    plain = om.fit("y ~ age", frame, "poisson")
    fit = om.fit("y ~ age", frame, om.NegativeBinomial(zero="1"))
    assert [note.kind for note in fit.notes] == ["boundary", "boundary"]
    assert fit.coef[["theta", "zero/Intercept"]].tolist() == [np.inf, -np.inf]
    assert fit.loglik == pytest.approx(plain.loglik)
    assert_allclose(
        fit.table()[["estimate", "std_error"]][:2], plain.table()[["estimate", "std_error"]], rtol=1e-6
    )


def test_a_level_with_only_zeros_leaves_the_count_part_of_a_hurdle_open():
    frame = clinics(300, 3)
    frame["y"] *= (frame["clinic"] != 1) * (1 + np.random.default_rng(1).poisson(2, 300))
    fit = om.fit("y ~ age + C(clinic)", frame, om.Poisson(hurdle="1"))
    rest = om.fit("y ~ age + C(clinic)", frame[frame["clinic"] != 1], om.Poisson(hurdle="1"))
    assert [note.terms for note in fit.notes] == [("clinic[1]",)]
    assert "clinic 1 has no events" in fit.notes[0].message
    assert np.isnan(fit.coef["clinic[1]"])
    assert_allclose(fit.coef[["age", "clinic[2]"]], rest.coef[["age", "clinic[2]"]], rtol=1e-6)


@pytest.mark.parametrize("family", [om.Poisson(hurdle="1"), om.NegativeBinomial(hurdle="1")])
def test_a_count_of_one_whose_mean_underflows_is_certain_in_a_hurdle(family):
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    near = pd.DataFrame({"x": x, "y": random.negative_binomial(2, 2 / (2 + np.exp(1 + x)))})
    far = pd.concat([near, pd.DataFrame({"x": [-2000.0], "y": [1]})], ignore_index=True)
    fit, rest = om.fit("y ~ x", far, family), om.fit("y ~ x", near, family)
    assert "separation" not in [note.kind for note in fit.notes]
    assert_allclose(fit.coef[["main/Intercept", "x"]], rest.coef[["main/Intercept", "x"]], rtol=1e-6)
    assert fit.predict({"x": -2000.0})["estimate"].item() == pytest.approx((far["y"] > 0).mean())


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
def test_a_failure_of_the_linear_program_is_not_taken_for_no_separation(monkeypatch):
    rows = {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6]}
    solve, failing = scipy.optimize.linprog, {"highs"}

    def linprog(*arguments, method, **options):
        if method in failing:
            return scipy.optimize.OptimizeResult(success=False, message="numerical difficulties")
        return solve(*arguments, method=method, **options)

    monkeypatch.setattr(scipy.optimize, "linprog", linprog)
    assert om.fit("y ~ x", rows).coef["x"] == np.inf
    failing.add("highs-ipm")
    with pytest.raises(om.OddsmithError, match="tests for separation failed: numerical difficulties"):
        om.fit("y ~ x", rows)
