"""What every family must do."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES, FORMULA, LINKS, Entry, estimates
from numpy.testing import assert_allclose

import oddsmith as om
from oddsmith.design import layout
from oddsmith.families import FAMILIES

every_family = pytest.mark.parametrize("entry", ENTRIES, ids=str)
LEVELLED = [entry for entry in ENTRIES if entry.family.categorical]


@cache
def fitted(entry):
    frame = entry.data()
    return frame, om.fit(FORMULA, frame, entry.family)


def assert_same_fit(one, other, rtol=1e-7):
    columns = ["estimate", "std_error"]
    assert_allclose(one.table()[columns], other.table()[columns], rtol=rtol, atol=1e-9)


def test_the_catalogue_covers_the_registry():
    assert {type(entry.family) for entry in ENTRIES} == set(FAMILIES.values())


@every_family
def test_value_and_derivatives_match_differences_of_the_textbook_likelihood(entry):
    frame, fit = fitted(entry)
    keys, point, covariance = list(estimates(fit)), fit.coef.to_numpy().copy(), fit.vcov.to_numpy()
    if isinstance(entry.family, om.Gaussian):
        # Reported as lm does, with n - p in place of n.
        share = 1 - (len(point) - 1) / len(frame)
        point[-1], covariance = point[-1] * np.sqrt(share), covariance * share
        covariance[-1, -1] *= share

    def loglik(values):
        return entry.loglik(dict(zip(keys, values, strict=True)), frame)

    assert fit.notes == []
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
    weighted = om.fit(FORMULA, frame, entry.family, weights="n")
    repeated = om.fit(FORMULA, frame.loc[frame.index.repeat(frame["n"])], entry.family)
    assert_same_fit(weighted, repeated)
    for measure in ("nobs", "loglik", "aic", "bic", "deviance"):
        assert getattr(weighted, measure) == pytest.approx(getattr(repeated, measure))


@pytest.mark.parametrize("entry", LEVELLED, ids=str)
def test_grouped_counts_equal_their_rows(entry):
    frame = entry.data().round()
    table = pd.crosstab([frame["x"], frame["g"]], frame["y"]).add_prefix("n")
    columns = table.columns[::-1] if len(table.columns) == 2 else table.columns
    grouped = om.fit(f"cbind({', '.join(columns)}) ~ x + g", table.reset_index(), entry.family)
    assert_same_fit(grouped, om.fit(FORMULA, frame, entry.family))


@every_family
def test_block_size_and_threads_do_not_matter(entry, monkeypatch):
    frame = entry.data(16_000)
    monkeypatch.setenv("ODDSMITH_THREADS", "3")
    usual = om.fit(FORMULA, frame, entry.family)
    monkeypatch.setenv("ODDSMITH_THREADS", "1")
    monkeypatch.setattr(layout.Layout, "block_rows", 1777)
    assert_same_fit(usual, om.fit(FORMULA, frame, entry.family))
    if not isinstance(entry.family, om.OneVsRest):
        table = usual.table().set_index(["part", "term"])
        errors = (table["estimate"] - [entry.truth[key] for key in table.index]) / table["std_error"]
        assert (errors.abs() < 4).all(), "the parameters of the simulation are recovered"


@every_family
def test_row_order_units_and_reference_level_do_not_matter(entry):
    frame, fit = fitted(entry)
    slopes = fit.table().query("term == 'x'")[["estimate", "std_error"]]
    assert_same_fit(fit, om.fit(FORMULA, frame.sample(frac=1, random_state=1), entry.family))
    # Scales and scores multiply the index, so only other models can absorb a far-off origin exactly.
    multiplies = getattr(entry.family, "scale", None) or getattr(entry.family, "model", "") == "stereotype"
    for origin, unit in [(0, 1e-9), (0, 1e9), *([] if multiplies else [(2020, 1), (1.7e9, 1e3)])]:
        moved = om.fit(FORMULA, frame.assign(x=origin + unit * frame["x"]), entry.family)
        assert moved.notes == []
        assert moved.loglik == pytest.approx(fit.loglik, abs=1e-6)
        assert_allclose(moved.table().query("term == 'x'")[slopes.columns] * unit, slopes, rtol=1e-6)
    other = om.fit("y ~ x + C(g, reference='d')", frame, entry.family)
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
