import numpy as np
import pandas as pd
import pytest
from example_data import EXAMPLES
from numpy.testing import assert_allclose

import oddsmith as om
from oddsmith.cli import main

FILE = EXAMPLES / "fatalities.csv"
ROADS = pd.read_csv(FILE)
FORMULA = "deaths ~ beer_tax + offset(log(population)) + absorb(state)"


def test_redundant_effects_take_no_degree_of_freedom():
    """Effects of origin by year, destination by year and pair repeat 5 + 5 + 4 - 1 of one another."""
    origin, destination, year = np.indices((5, 5, 4)).reshape(3, -1)
    x, y = np.random.default_rng(1).normal(size=(2, 100))
    data = {"o": origin, "d": destination, "t": year, "x": x, "y": y}
    fit = om.fit("y ~ x + absorb(o:t) + absorb(d:t) + absorb(o:d) + absorb(t)", data, "gaussian")
    assert fit.anova()["den_df"][0] == 100 - 1 - (20 + 20 + 25 - 13)
    assert "17 of these effects redundant" in " ".join(str(fit).split())


def test_rows_that_the_fit_cannot_predict():
    """Two islands of workers and firms, and a term that is constant for each worker."""
    worker = np.repeat(np.arange(8), 4)
    x, y = np.random.default_rng(1).normal(size=(2, 32))
    data = pd.DataFrame({"worker": worker, "firm": worker // 4 * 2 + np.arange(32) % 2, "x": x, "y": y})
    data["age"] = 20 + worker**2
    fit = om.fit("y ~ age + x + absorb(worker) + absorb(firm)", data, "gaussian")
    assert [note.terms for note in fit.notes if note.kind == "aliased"] == [("age",)]
    new = {"worker": [0, 0, 0, 99], "firm": [1, 2, 1, 1], "age": [20, 20, 21, 20], "x": x[1]}
    with pytest.warns(om.OddsmithWarning, match="3 rows have a level or a combination"):
        predicted = fit.predict(new)["estimate"]
    assert predicted[0] == pytest.approx(fit.predict()["estimate"][1])
    assert predicted[1:].isna().all()


def test_a_factor_keeps_its_reference_without_an_intercept():
    plain = om.fit(FORMULA + " + C(year)", ROADS, "poisson")
    assert_allclose(om.fit(FORMULA + " + C(year) - 1", ROADS, "poisson").coef, plain.coef)


@pytest.mark.parametrize("coded", [int, bool, str])
@pytest.mark.parametrize("term", ["treated:post", "post:treated"])
def test_a_difference_in_differences_has_its_usual_sign(coded, term):
    is_treated = ROADS["state"] < "M"
    is_post = ROADS["year"] > 1984
    data = ROADS.assign(treated=is_treated.astype(coded), post=is_post.astype(coded))
    fit = om.fit(f"deaths ~ {term} + absorb(state) + absorb(year)", data, "gaussian")
    means = ROADS["deaths"].groupby([is_treated, is_post]).mean()
    assert fit.coef.iloc[0] == pytest.approx(means.to_numpy() @ [1, -1, -1, 1])
    assert fit.predict()["estimate"].notna().all()


def test_an_event_study_keeps_its_reference_year():
    data = ROADS.assign(treated=1 * (ROADS["state"] < "M"))
    fit = om.fit("deaths ~ treated:C(year, ref=1984) + absorb(state) + absorb(year)", data, "gaussian")
    means = data.pivot_table("deaths", "year", "treated")
    gaps = means[1] - means[0]
    assert_allclose(fit.coef[:-1], gaps.drop(1984) - gaps[1984])


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
@pytest.mark.parametrize("options", [{"vcov": "observed"}, {"cluster": "state"}])
def test_a_model_of_the_effects_alone(family, options):
    """In a balanced table, the fitted values have a closed form."""
    fit = om.fit("deaths ~ absorb(state) + absorb(year)", ROADS, family, **options)
    by_state, by_year = (ROADS.groupby(name)["deaths"].transform("mean") for name in ("state", "year"))
    mean = ROADS["deaths"].mean()
    expected = by_state * by_year / mean if family == "poisson" else by_state + by_year - mean
    assert_allclose(fit.predict()["estimate"], expected, 1e-6)


def test_a_selection_that_keeps_no_term():
    data = {"g": np.arange(40) // 8, "x": np.arange(40) % 2, "y": np.arange(40) // 2}
    assert om.fit("y ~ x + absorb(g)", data, "poisson", vcov="observed").select().best.coef.empty


def test_every_level_of_a_term_with_only_zeros_is_infinite():
    row = np.arange(200)
    data = {"g": row % 7, "h": row % 3, "kind": np.maximum(row - 159, 0), "y": (1 + row % 4) * (row < 160)}
    with pytest.warns(om.OddsmithWarning, match="Separation"):
        fit = om.fit("y ~ C(kind) + absorb(g) + absorb(h)", data, "poisson")
    assert list(fit.coef) == [-np.inf] * 40


def test_strata_of_poisson_counts_are_absorbed():
    conditional = om.fit(FORMULA.replace("absorb", "strata"), ROADS, "poisson")
    pd.testing.assert_frame_equal(conditional.table(), om.fit(FORMULA, ROADS, "poisson").table())


def test_counts_that_are_not_overdispersed_have_an_infinite_theta():
    data = {"g": np.repeat(np.arange(3), 20), "x": np.arange(60) % 2, "y": 4 + np.arange(60) % 3}
    fit = om.fit("y ~ x + absorb(g)", data, "negbin")
    assert fit.coef["theta"] == np.inf
    assert fit.loglik == pytest.approx(om.fit("y ~ x + absorb(g)", data, "poisson").loglik)


def test_a_single_treated_cluster_has_no_standard_error():
    data = ROADS.assign(law=(ROADS["state"] == "AL") & (ROADS["year"] > 1985))
    fit = om.fit("log(deaths) ~ law + absorb(state) + absorb(year)", data, "gaussian", cluster="state")
    assert np.isnan(fit.table()["std_error"][0])


def test_more_levels_than_a_model_can_have_coefficients():
    """With pairs, the slope and its robust error are those of the differences."""
    x, y = np.random.default_rng(1).normal(size=(2, 2, 20_000))
    data = {"pair": np.tile(np.arange(20_000), 2), "x": x.ravel(), "y": (x + y).ravel()}
    with pytest.raises(om.OddsmithError, match=r"absorb\(pair\)"):
        om.fit("y ~ x + C(pair)", data, "gaussian")
    row = om.fit("y ~ x + absorb(pair)", data, "gaussian", cluster="pair", vcov="CR0").table().iloc[0]
    dx, dy = x[0] - x[1], (x + y)[0] - (x + y)[1]
    slope = dx @ dy / (dx @ dx)
    assert row["estimate"] == pytest.approx(slope)
    assert row["std_error"] == pytest.approx(np.linalg.norm(dx * (dy - slope * dx)) / (dx @ dx))


def test_comparisons():
    small, large, years = (
        om.fit(FORMULA + more, ROADS, "poisson", vcov="observed")
        for more in ("", " + unemployment", " + unemployment + absorb(year)")
    )
    table = om.compare(small, large, years)
    assert list(table["parameters"]) == [49, 50, 56]
    assert table["statistic"].iloc[1] == pytest.approx(2 * (large.loglik - small.loglik))
    assert np.isnan(table["p_value"].iloc[2])


@pytest.mark.parametrize("more", ["", " + absorb(year)"])
def test_a_saved_model(more, tmp_path):
    data = ROADS.assign(deaths=ROADS["deaths"] * (ROADS["state"] != "AL"))
    fit = om.fit(FORMULA + more, data, "poisson", vcov="quasi")
    fit.save(tmp_path / "model.json")
    loaded = om.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.absorbed_effects(), fit.absorbed_effects())
    columns = ["estimate"] if more else ["estimate", "std_error"]
    assert_allclose(loaded.predict(data)[columns], fit.predict()[columns])
    assert (loaded.predict(data)["estimate"][:7] == 0).all()
    if more:
        with pytest.warns(om.OddsmithWarning, match="need the fitted rows"):
            assert loaded.margins(data=data)["std_error"].isna().all()


def test_the_command_line(tmp_path, capsys):
    model = str(tmp_path / "model.json")
    flags = ["--family", "poisson", "--cluster", "state", "--absorbed-effects", "--save", model]
    assert main(["fit", str(FILE), FORMULA, *flags]) == 0
    printed = capsys.readouterr().out
    assert "state (48 levels)" in printed and "WY" in printed
    assert main(["predict", model, str(FILE)]) == 0


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        (FORMULA, "poisson", {"method": "firth"}, "firth"),
        (FORMULA, "poisson", {"cluster": "state", "correlation": "exchangeable"}, "correlation"),
        (FORMULA, "poisson", {"survey": om.Survey(weights="population")}, "a survey"),
        (FORMULA, "poisson", {"memory_limit": 1000}, "memory"),
        (FORMULA + " + (1 | year)", "poisson", {}, "group terms"),
        (FORMULA, om.Poisson(truncated=True), {}, "usual forms"),
        (FORMULA, om.NegativeBinomial(dispersion="absorb(year)"), {}, "belong in the formula"),
        ("cbind(deaths, population) ~ beer_tax + absorb(state)", "betabinomial", {}, "usual forms"),
        ("drinking_age ~ beer_tax + absorb(state)", "ordinal", {}, "usual forms"),
        ("deaths ~ year + absorb(year)", "poisson", {}, "no variation in year"),
        ("deaths ~ beer_tax + absorb(state:year)", "gaussian", {}, "no error is left"),
        ("year > 1985 ~ beer_tax + absorb(year)", "binomial", {}, "perfectly in every row"),
        ("I(2 * beer_tax + year) ~ beer_tax + absorb(year)", "gaussian", {}, "exactly"),
    ],
)
def test_models_that_are_refused(formula, family, options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.fit(formula, FILE, family, **options)


def test_methods_that_are_refused():
    fit = om.fit(FORMULA, ROADS, "poisson", vcov="observed")
    for method in (fit.influence, fit.bootstrap, fit.excess_zeros):
        with pytest.raises(om.OddsmithError, match="effects of state are absorbed"):
            method()
    with pytest.raises(om.OddsmithError, match=r"\(1 \| state\)"):
        om.sample(FORMULA, ROADS, "poisson")


@pytest.mark.parametrize("cluster", [None, "worker"])
def test_approximate_leverages_leave_no_bias(cluster):
    """The effects take half the degrees of freedom. With equal variances, the model's own errors are right."""
    random = np.random.default_rng(1)
    worker = np.repeat(np.arange(10_000), 4)
    x, y = random.normal(size=(2, len(worker)))
    data = {"worker": worker, "firm": random.permutation(worker), "x": x, "y": y}
    formula = "y ~ x + absorb(worker) + absorb(firm)"
    robust = om.fit(formula, data, "gaussian", vcov="robust", cluster=cluster).table()["std_error"][0]
    assert robust == pytest.approx(om.fit(formula, data, "gaussian").table()["std_error"][0], rel=0.03)


def test_rows_that_threads_share():
    """In a balanced panel, demeaning by two factors has a closed form."""
    x, y = np.random.default_rng(1).normal(size=(2, 80_000, 5))
    unit, time = np.indices(x.shape).reshape(2, -1)
    data = {"unit": unit, "time": time, "x": x.ravel(), "y": (x + y).ravel()}
    within = x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()
    fit = om.fit("y ~ x + absorb(unit) + absorb(time)", data, "gaussian")
    assert fit.coef["x"] == pytest.approx((within * (x + y)).sum() / (within**2).sum(), rel=1e-9)
