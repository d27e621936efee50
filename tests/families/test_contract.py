"""What every family must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogue import EVERY_ENTRY, FORMULA, LINKS, TRIALS, Entry, estimates
from numpy.testing import assert_allclose
from scipy import stats

import oddsmith as om
from oddsmith.design import layout
from oddsmith.families import FAMILIES

every_family = pytest.mark.parametrize("entry", EVERY_ENTRY, ids=str)
LEVELLED = [entry for entry in EVERY_ENTRY if entry.family.categorical and entry.left == "y"]
JOINT = [entry for entry in EVERY_ENTRY if not isinstance(entry.family, om.OneVsRest)]
every_joint_family = pytest.mark.parametrize("entry", JOINT, ids=str)


@cache
def fitted(entry):
    frame = entry.data()
    return frame, om.fit(entry.formula, frame, entry.family)


def assert_same_fit(one, other, rtol=1e-7):
    columns = ["estimate", "std_error"]
    assert_allclose(one.table()[columns], other.table()[columns], rtol=rtol, atol=1e-9)


def troubles(fit):
    return [note for note in fit.notes if note.kind != "centred"]


def test_the_catalogue_covers_the_registry():
    assert {type(entry.family) for entry in EVERY_ENTRY} == set(FAMILIES.values())


@every_family
def test_value_and_derivatives_match_differences_of_the_textbook_likelihood(entry):
    frame = entry.data()
    fit = om.fit(entry.formula, frame, entry.family, vcov="observed")
    keys, point, covariance = list(estimates(fit)), fit.coef.to_numpy().copy(), fit.vcov.to_numpy()
    if isinstance(entry.family, om.Gaussian):
        # Reported as lm does, with n - p in place of n.
        share = 1 - (len(point) - 1) / len(frame)
        point[-1], covariance = point[-1] * np.sqrt(share), covariance * share
        covariance[-1, -1] *= share

    def loglik(values):
        return entry.loglik(dict(zip(keys, values, strict=True)), frame)

    assert not troubles(fit)
    assert fit.loglik == pytest.approx(loglik(point), abs=1e-8)
    # Separate models have no joint covariance to check, so each of their moves stays within one level.
    parts = np.array([part if isinstance(entry.family, om.OneVsRest) else "" for part, _ in keys])
    random = np.random.default_rng(0)
    for _ in range(6):
        own = parts == random.choice(parts)
        unit, move = random.normal(size=own.sum()), np.zeros(len(point))
        move[own] = 1e-3 * np.linalg.cholesky(covariance[np.ix_(own, own)]) @ (unit / np.linalg.norm(unit))
        up, down = loglik(point + move) - fit.loglik, loglik(point - move) - fit.loglik
        assert (up - down) / 2e-3 == pytest.approx(0, abs=1e-6)
        assert (up + down) / 1e-6 == pytest.approx(-1, abs=1e-4)


@pytest.mark.parametrize("entry", LEVELLED, ids=str)
def test_probabilities_are_the_textbook_ones_and_sum_to_one(entry):
    frame, fit = fitted(entry)
    shares = predicted_shares(fit, frame)
    if isinstance(entry.family, om.Binomial):
        shares = np.vstack([1 - shares, shares])
    assert_allclose(shares.sum(axis=0), 1)
    if not isinstance(entry.family, om.OneVsRest):
        assert_allclose(shares, entry.probabilities(estimates(fit), frame), atol=1e-12)


def predicted_shares(fit, frame):
    predicted = fit.predict(frame)
    columns = ["estimate"] if "estimate" in predicted else [str(level) for level in range(4)]
    return predicted[columns].to_numpy().T


@every_family
def test_weights_equal_repeated_rows(entry):
    frame = entry.data().assign(n=np.random.default_rng(1).integers(0, 4, 500))
    weighted = om.fit(entry.formula, frame, entry.family, weights="n")
    repeated = om.fit(entry.formula, frame.loc[frame.index.repeat(frame["n"])], entry.family)
    assert_same_fit(weighted, repeated)
    for measure in ("nobs", "loglik", "aic", "bic", "deviance"):
        assert getattr(weighted, measure) == pytest.approx(getattr(repeated, measure))


@pytest.mark.parametrize("entry", LEVELLED, ids=str)
def test_grouped_counts_equal_their_rows(entry):
    frame = entry.data().round()
    table = pd.crosstab([frame["x"], frame["g"]], frame["y"]).add_prefix("n")
    columns = table.columns[::-1] if len(table.columns) == 2 else table.columns
    grouped = om.fit(f"cbind({', '.join(columns)}) ~ x + g", table.reset_index(), entry.family)
    single = om.fit(entry.formula, frame, entry.family)
    assert_same_fit(grouped, single)
    assert grouped.bic + 2 * grouped.loglik == pytest.approx(single.bic + 2 * single.loglik)


@every_family
def test_block_size_and_threads_do_not_matter(entry, monkeypatch):
    frame = entry.data(16_000)
    monkeypatch.setenv("ODDSMITH_THREADS", "3")
    usual = om.fit(entry.formula, frame, entry.family)
    monkeypatch.setenv("ODDSMITH_THREADS", "1")
    monkeypatch.setattr(layout.Layout, "block_rows", 1777)
    assert_same_fit(usual, om.fit(entry.formula, frame, entry.family))
    if not isinstance(entry.family, om.OneVsRest):
        table = usual.table().set_index(["part", "term"])
        errors = (table["estimate"] - [entry.truth[key] for key in table.index]) / table["std_error"]
        assert (errors.abs() < 4).all(), "the parameters of the simulation are recovered"


@every_family
def test_row_order_units_and_reference_level_do_not_matter(entry):
    frame, fit = fitted(entry)
    slopes = fit.table().query("term == 'x'")[["estimate", "std_error"]]
    assert_same_fit(fit, om.fit(entry.formula, frame.sample(frac=1, random_state=1), entry.family))
    # Scores multiply the index, so only other models can absorb a far-off origin exactly.
    multiplies = getattr(entry.family, "model", "") == "stereotype"
    for origin, unit in [(0, 1e-9), (0, 1e9), *([] if multiplies else [(2020, 1), (1.7e9, 1e3)])]:
        moved = om.fit(entry.formula, frame.assign(x=origin + unit * frame["x"]), entry.family)
        assert not troubles(moved)
        assert moved.loglik == pytest.approx(fit.loglik, abs=1e-6)
        assert_allclose(moved.table().query("term == 'x'")[slopes.columns] * unit, slopes, rtol=1e-6)
    other = om.fit(f"{entry.left} ~ x + C(g, reference='d')", frame, entry.family)
    assert other.loglik == pytest.approx(fit.loglik)
    assert_allclose(other.table().query("term == 'x'")[slopes.columns], slopes, rtol=1e-6)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("model", ["cumulative", "continuation"])
def test_a_two_level_ordinal_model_is_binary(link, model):
    frame, binary = fitted(Entry(om.Binomial({"cloglog": "loglog", "loglog": "cloglog"}.get(link, link))))
    ordinal = om.fit(FORMULA, frame, om.Ordinal(link, model=model))
    assert ordinal.loglik == pytest.approx(binary.loglik)
    assert_allclose(ordinal.coef, [*binary.coef[1:], -binary.coef["Intercept"]], rtol=1e-6)


@pytest.mark.parametrize(
    "family", [om.Multinomial(), om.Ordinal(model="adjacent"), om.Ordinal(model="stereotype")]
)
def test_other_two_level_models_are_logistic(family):
    frame, binary = fitted(Entry(om.Binomial()))
    other = om.fit(FORMULA, frame, family)
    assert other.loglik == pytest.approx(binary.loglik)
    assert other.coef["x"] == pytest.approx(binary.coef["x"])
    assert other.vcov.loc["x", "x"] == pytest.approx(binary.vcov.loc["x", "x"])


def textbook_moments(entry, fit, frame):
    """Each row's mean and variance at the estimates. A level counts as its code."""
    p = estimates(fit)
    if entry.is_continuous:
        return entry.density(p, frame).stats("mv")
    probabilities = entry.probabilities(p, frame)
    values = np.arange(len(probabilities))
    mean = values @ probabilities
    return mean, values**2 @ probabilities - mean**2


@every_joint_family
def test_simulated_outcomes_have_the_models_mean_and_variance(entry):
    frame, fit = fitted(entry)
    drawn = fit.simulate(n=200, seed=1)
    drawn = (drawn.filter(like="[y]") if entry.left != "y" else drawn).to_numpy(float)
    mean, variance = textbook_moments(entry, fit, frame)
    standardised = (drawn - mean[:, None]) / np.sqrt(variance)[:, None]
    # Rows with low and with high means are judged apart, so that errors of opposite sign cannot cancel.
    for half in np.split(standardised[np.argsort(mean)], 2):
        assert abs(half.mean()) < 4 / np.sqrt(half.size)
        assert abs((half**2).mean() - 1) < 4 * (half**2).std() / np.sqrt(half.size)


@every_joint_family
def test_residuals_of_the_true_model_are_standard(entry):
    frame = entry.data(4000, seed=2)
    fit = om.fit(entry.formula, frame, entry.family)
    residuals = fit.residuals(seed=1)
    assert stats.kstest(residuals["quantile"], "norm").pvalue > 0.001
    assert residuals["quantile"].std() == pytest.approx(1, abs=0.045)
    assert (residuals["deviance"] ** 2).sum() == pytest.approx(fit.deviance)
    if "pearson" in residuals:
        mean, variance = textbook_moments(entry, fit, frame)
        assert_allclose(residuals["pearson"], (frame["y"] - mean) / np.sqrt(variance), atol=1e-6)


def by_row(fit, function):
    """`function(model, block, coefficients)` for the one block of a small fit."""
    model = fit._fitted.model
    (chunk,) = fit._fitted.problem.rows().map(lambda chunk: chunk)
    (block,) = model.blocks(chunk)
    return function(model, block, fit._fitted.estimate.parameters)


@pytest.mark.parametrize("entry", [entry for entry in JOINT if entry.family != om.Gaussian()], ids=str)
def test_pointwise_log_likelihoods_are_the_textbook_ones_and_add_up(entry):
    def logliks(model, block, coefficients):
        value, _, _ = model.distribution.derivatives(block.y, model.linear(block.predictors, coefficients))
        return value + model.distribution.constant(block.y)

    frame, fit = fitted(entry)
    pointwise = by_row(fit, logliks)
    assert_allclose(pointwise, entry.pointwise(estimates(fit), frame), atol=1e-9)
    assert pointwise.sum() == pytest.approx(fit.loglik)


@every_joint_family
def test_expected_information_is_the_covariance_of_the_score(entry):
    frame, fit = fitted(entry)

    def covariance_of_scores(model, block, coefficients):
        total = 0
        for value, probability in entry.outcomes(estimates(fit), frame):
            value = np.full(len(block), value, float)
            y = np.array([value] if entry.left == "y" else [TRIALS - value, value])
            moved = replace(block, y=y, predictors=model.predictors(block.values, 0, y))
            _, score = model.score(moved, coefficients)
            total = total + probability * score[:, None] * score
        return total

    expected = by_row(fit, lambda model, block, point: model.expected_information(block, point)[1])
    assert_allclose(expected, by_row(fit, covariance_of_scores), rtol=2e-3, atol=1e-5)
