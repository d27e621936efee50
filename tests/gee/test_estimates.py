"""GEE against geepack and clubSandwich, and against its formulas written out with whole matrices."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from example_data import TESTS
from gee_cases import GAPPY, KINDS, TERMS, WHOLE, gee
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit

import oddsmith as om

R = json.loads((TESTS / "gee" / "from_r.json").read_text("utf-8"))
LINKS = ["logit", "probit", "cloglog", "log", "identity"]
MODELS = {link: (f"status ~ {TERMS}", om.Binomial(link)) for link in LINKS} | {
    "poisson": (f"count ~ {TERMS} + offset(log(exposure))", "poisson"),
    "gaussian": (f"score ~ {TERMS}", "gaussian"),
}
FIGURES = ["estimate", "std_error", "conf_low", "p_value"]


def assert_same(one, other):
    assert_allclose(one.table()[FIGURES], other.table()[FIGURES], rtol=1e-5, atol=1e-7)


def design(data):
    return np.column_stack([np.ones(len(data)), data["treatment"] != "placebo", data["age"], data["month"]])


@pytest.mark.parametrize("case", R)
def test_shuffled_rows_give_the_figures_of_geepack(case):
    rows, model, kind = case.split()
    data = {"whole": WHOLE, "gappy": GAPPY}[rows].sample(frac=1, random_state=1)
    fit = gee(kind, data, *MODELS[model], vcov="CR0")
    table = fit.table()[:4]
    assert_allclose(table["estimate"], R[case]["estimate"], rtol=1e-5, atol=1e-7)
    assert_allclose(table["std_error"], R[case]["std_error"], rtol=1e-5)
    correlations = fit.working_correlation.to_numpy()[np.triu_indices(4, 1)]
    assert_allclose(correlations[: len(R[case]["alpha"])], R[case]["alpha"], rtol=1e-5)


@pytest.mark.parametrize(("rows", "data"), [("whole", WHOLE), ("gappy", GAPPY)])
def test_default_errors_are_those_of_clubsandwich(rows, data):
    known = R[f"{rows} gaussian exchangeable"]
    fit = gee("exchangeable", data, *MODELS["gaussian"])
    assert_allclose(fit.table()["std_error"][:4], known["reduced"]["std_error"], rtol=1e-5)
    assert fit.test("age").den_df == pytest.approx(known["reduced"]["df"][2], rel=1e-5)
    assert fit.coef["sigma"] ** 2 == pytest.approx(known["dispersion"] * len(data) / (len(data) - 4))


def test_wald_test_and_qic_are_those_of_geepack():
    known = R["gappy logit exchangeable"]
    fit = gee(vcov="CR0")
    assert fit.anova().set_index("term").loc["month", "statistic"] == pytest.approx(known["month"], rel=1e-4)
    # geepack takes the information at the estimates of independence, and divides it by their dispersion.
    assert fit.qic == pytest.approx(known["qic"], abs=0.2)


def test_qic_of_a_linear_model_is_its_formula():
    fit = gee("ar1", GAPPY, *MODELS["gaussian"])
    x = design(GAPPY)
    squares = np.sum((GAPPY["score"] - x @ fit.coef[:4]) ** 2)
    assert fit.qic == pytest.approx(squares + 2 * np.trace(x.T @ x @ fit.vcov.to_numpy()[:4, :4]))


def test_grouped_counts_at_irregular_times_solve_their_equations():
    days = 30 * GAPPY["month"] + 20 * np.random.default_rng(1).random(len(GAPPY))
    data = GAPPY.assign(day=days, trials=GAPPY["count"] + GAPPY["misses"])
    fit = gee("ar1", data, f"cbind(count, misses) ~ {TERMS}", time="day", vcov="CR0")
    x = design(data)
    risk = expit(x @ fit.coef)
    spread = np.sqrt(data["trials"] * risk * (1 - risk)).to_numpy()
    residuals = (data["count"] - data["trials"] * risk).to_numpy() / spread
    together = np.equal.outer(*[data["subject"].to_numpy()] * 2)
    distances = np.abs(np.subtract.outer(*[days.to_numpy()] * 2))
    pairs = np.triu(together, 1)
    products = np.outer(residuals, residuals)[pairs] / np.mean(residuals**2)
    daily = minimize_scalar(
        lambda alpha: np.sum((products - alpha ** distances[pairs]) ** 2),
        bounds=(0.5, 1),
        options={"xatol": 1e-12},
    ).x
    assert fit.working_correlation.loc["+0", "+30"] == pytest.approx(daily**30, rel=1e-5)
    slopes = x * spread[:, None]
    weighted = np.linalg.solve(together * daily**distances, slopes)
    scores = pd.DataFrame(weighted * residuals[:, None]).groupby(data["subject"].to_numpy()).sum().to_numpy()
    influences = scores @ np.linalg.inv(slopes.T @ weighted)
    assert_allclose(influences.sum(axis=0), 0, atol=1e-6)
    assert_allclose(fit.vcov, influences.T @ influences, rtol=1e-4)

    shares = data.assign(share=data["count"] / data["trials"])
    by_shares = gee("ar1", shares, f"share ~ {TERMS}", "binomial", time="day", weights="trials", vcov="CR0")
    assert_same(by_shares, fit)


def test_unstructured_errors_allow_for_the_estimated_correlations():
    """Windmeijer's correction of the bias-reduced sandwich, for generalised least squares."""
    data = WHOLE[WHOLE["subject"] <= 30]
    fit = gee("unstructured", data, *MODELS["gaussian"])
    x = design(data).reshape(30, 4, 4)
    y = data["score"].to_numpy().reshape(30, 4)
    estimate = fit.coef.to_numpy()[:4]

    def whitened(coefficients):
        residuals = y - x @ coefficients
        correlations = residuals.T @ residuals / 30 / np.mean(residuals**2)
        np.fill_diagonal(correlations, 1)
        root = np.linalg.inv(np.linalg.cholesky(correlations))
        return root @ x, y @ root.T

    def updated(coefficients):
        rows, outcomes = whitened(coefficients)
        return np.linalg.lstsq(rows.reshape(-1, 4), outcomes.ravel())[0]

    feedback = (
        np.column_stack([updated(estimate + 1e-6 * move) - updated(estimate) for move in np.eye(4)]) / 1e-6
    )
    rows, outcomes = whitened(estimate)
    bread = np.linalg.inv((rows.mT @ rows).sum(axis=0))
    values, vectors = np.linalg.eigh(np.eye(4) - rows @ bread @ rows.mT)
    adjusted = vectors / np.sqrt(values)[:, None] @ vectors.mT @ (outcomes - rows @ estimate)[..., None]
    influences = (rows.mT @ adjusted)[..., 0] @ bread @ np.linalg.inv(np.eye(4) - feedback).T
    assert_allclose(fit.table()["std_error"][:4], np.sqrt((influences**2).sum(axis=0)), rtol=1e-3)


@pytest.mark.parametrize("model", ["probit", "poisson", "gaussian"])
def test_independence_is_the_clustered_fit(model):
    formula, family = MODELS[model]
    clustered = om.fit(formula, GAPPY, family, cluster="subject")
    independent = gee("independence", GAPPY, formula, family)
    assert_allclose(independent.table()[FIGURES[:2]], clustered.table()[FIGURES[:2]], rtol=1e-5)


def test_the_unit_and_type_of_time_do_not_matter():
    words = ["first", "second", "third", "fourth"]
    in_words = GAPPY["month"].map(dict(enumerate(words, 1)))
    times = [
        GAPPY["month"] / 10 - 7,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * GAPPY["month"], "D"),
        pd.Categorical(in_words, ["unused", *words], ordered=True),
        pd.Categorical(GAPPY["month"]),
    ]
    for kind, when in itertools.product(["ar1", "unstructured"], times):
        assert_same(gee(kind, GAPPY.assign(when=when), time="when"), gee(kind))
    assert_same(gee("unstructured", GAPPY.assign(when=in_words), time="when"), gee("unstructured"))
    assert_same(gee(time=None), gee())
    labelled = GAPPY.assign(when=times[2])
    assert_same(gee("ar1", labelled, time="when", where="month != 2"), gee("ar1", where="month != 2"))


def test_a_row_with_a_blank_leaves_a_gap():
    blanked = WHOLE.assign(status=WHOLE["status"].where(WHOLE.index.isin(GAPPY.index)))
    assert_same(gee("ar1", blanked), gee("ar1"))


def test_clusters_may_be_a_combination():
    data = GAPPY.assign(tens=GAPPY["subject"] // 10, units=GAPPY["subject"] % 10)
    assert_same(gee("ar1", data, cluster="tens:units"), gee("ar1"))


@pytest.mark.parametrize("model", ["logit", "gaussian"])
def test_frequency_weights_repeat_rows_within_their_cluster(model):
    repeated = GAPPY.loc[GAPPY.index.repeat(GAPPY["misses"])]
    weighted = gee("exchangeable", GAPPY, *MODELS[model], time=None, weights="misses")
    expected = gee("exchangeable", repeated, *MODELS[model], time=None)
    assert_same(weighted, expected)
    assert weighted.qic == pytest.approx(expected.qic)


@pytest.mark.parametrize("kind", KINDS)
def test_sampling_weights_count_as_copies_of_their_clusters(kind):
    data = GAPPY.assign(weight=1 + GAPPY["subject"] % 3)
    copies = pd.concat(data[data["weight"] > copy].assign(copy=copy) for copy in range(3))
    weighted = gee(kind, data.assign(weight=data["weight"] * 2.5), sampling_weights="weight", vcov="CR0")
    assert_allclose(weighted.coef, gee(kind, copies, cluster="subject:copy").coef, rtol=1e-5)
    if kind == "exchangeable":
        # The copies of a cluster are one unit of the sandwich.
        x = design(data)
        risk = expit(x @ weighted.coef)
        spread = np.sqrt(risk * (1 - risk))
        together = np.equal.outer(*[data["subject"].to_numpy()] * 2)
        correlations = np.where(np.eye(len(x)), 1, together * weighted.working_correlation.iloc[0, 1])
        left = np.linalg.solve(correlations, x * spread[:, None]) * data[["weight"]].to_numpy()
        terms = pd.DataFrame(left * ((data["status"].to_numpy() - risk) / spread)[:, None])
        bread = np.linalg.inv(left.T @ (x * spread[:, None]))
        influences = terms.groupby(data["subject"].to_numpy()).sum().to_numpy() @ bread
        assert_allclose(weighted.vcov, influences.T @ influences, rtol=1e-4)


def test_many_series_recover_a_negative_correlation():
    random = np.random.default_rng(2)
    noise = random.normal(size=(6000, 8))
    for step in range(1, 8):
        noise[:, step] = -0.5 * noise[:, step - 1] + np.sqrt(0.75) * noise[:, step]
    subject, month = np.indices(noise.shape).reshape(2, -1)
    x = random.normal(size=len(month))
    data = pd.DataFrame({"subject": subject, "month": month, "x": x, "y": x + noise.ravel()})
    fit = gee("ar1", data.sample(frac=0.8, random_state=1), "y ~ x", "gaussian")
    assert fit.working_correlation.iloc[0, 1] == pytest.approx(-0.5, abs=0.02)
    slope = fit.table().iloc[1]
    assert abs(slope["estimate"] - 1) < 3 * slope["std_error"] < 3 / np.sqrt(0.8 * len(x))
