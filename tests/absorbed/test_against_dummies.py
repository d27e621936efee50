"""Absorbed factors beside the same factors as terms, which take another route, with a linear program."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")

TERMS = "x + far + f + offset(log(time))"
SLOPES = ["x", "far", "f[q]", "f[r]"]
MODELS = [
    ("count", "poisson"),
    ("count", "negbin"),
    ("event", om.Binomial("cloglog")),
    ("cbind(hits, 5 - hits)", "binomial"),
    ("score", "gaussian"),
]


def panel(rows=300):
    random = np.random.default_rng(1)
    data = pd.DataFrame(
        {name: random.integers(0, size, rows) for name, size in {"a": 24, "b": 6, "c": 3}.items()}
    )
    data = data.assign(x=random.normal(size=rows), far=1e6 + random.normal(size=rows), region=data["a"] // 3)
    data = data.assign(
        f=random.choice(list("pqr"), rows), time=random.uniform(1, 2, rows), w=1 + data.index % 3
    )
    eta = 0.3 * data["x"] + random.normal(0, 0.5, 24)[data["a"]] + 0.1 * data["b"]
    return data.assign(
        count=random.poisson(np.exp(eta) * random.gamma(2, 1, rows)),
        event=1 * (random.logistic(eta) > 0),
        hits=random.binomial(5, 1 / (1 + np.exp(-eta))),
        score=random.normal(eta),
    )


PANEL = panel()


def both(outcome, terms, factors, data, family, **options):
    absorbed = om.fit(f"{outcome} ~ {terms} + absorb({' + '.join(factors)})", data, family, **options)
    dummies = " + ".join(f"C({name})" for name in factors)
    return absorbed, om.fit(f"{outcome} ~ {dummies} + {terms}", data, family, **options)


def errors(fit):
    return np.sqrt(np.diag(fit.vcov.loc[SLOPES, SLOPES]))


@pytest.mark.parametrize(("outcome", "family"), MODELS)
@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC1"},
        {"vcov": "HC3", "weights": "w"},
        {"vcov": "CR1", "cluster": "region"},
        {"cluster": "region"},
        {"cluster": "b", "sampling_weights": "time"},
    ],
)
def test_estimates_and_sandwiches(outcome, family, options):
    absorbed, dummies = both(outcome, TERMS, "abc", PANEL, family, **options)
    assert_allclose(absorbed.coef, dummies.coef[absorbed.coef.index], 1e-6)
    assert_allclose(errors(absorbed), errors(dummies), 1e-6)
    assert_allclose([absorbed.loglik, absorbed.aic], [dummies.loglik, dummies.aic], 1e-9)


@pytest.mark.parametrize(("outcome", "family"), MODELS)
def test_what_follows_a_fit(outcome, family):
    absorbed, dummies = both(outcome, TERMS, "ab", PANEL, family, vcov="observed")
    figures = ["estimate", "std_error", "conf_low", "conf_high"]
    assert_allclose(absorbed.predict(), dummies.predict(), 1e-5)
    for options in ({"terms": ["x", "f"], "by": "b"}, {"terms": "f", "kind": "mean"}):
        assert_allclose(absorbed.margins(**options)[figures], dummies.margins(**options)[figures], 1e-5)
    assert_allclose(absorbed.anova()["statistic"], dummies.anova()["statistic"][2:], 1e-5)
    profiled = absorbed.table(ci="profile").iloc[0]
    assert_allclose(
        profiled[["conf_low", "conf_high"]].astype(float),
        dummies.test("x = 0", ci="profile")
        .tables()
        .popitem()[1]
        .iloc[0][["conf_low", "conf_high"]]
        .astype(float),
        1e-4,
    )
    assert absorbed.deviance == pytest.approx(dummies.deviance)


def test_the_default_finds_overdispersion():
    absorbed, dummies = both("count", TERMS, "ab", PANEL, "poisson")
    assert "overdispersion" in [note.kind for note in absorbed.notes]
    assert_allclose(errors(absorbed), errors(dummies), 1e-6)


def test_separation_through_several_factors_and_terms():
    through_several = infinite_slopes = 0
    for seed in range(24):
        random = np.random.default_rng(seed)
        data = pd.DataFrame({"a": random.integers(0, 14, 90), "b": random.integers(0, 12, 90)})
        data = data.assign(x=random.normal(size=90), z=1 * (np.arange(90) < 3))
        eta = (
            data["x"] / 2 - data["z"] + random.normal(size=14)[data["a"]] + random.normal(size=12)[data["b"]]
        )
        data["y"] = random.poisson(np.exp(eta - 1.5)) if seed % 3 else 1 * (random.logistic(eta / 2) > 0)
        family = "poisson" if seed % 3 else "binomial"
        absorbed, dummies = both("y", "x + z", "ab", data, family, vcov="observed")
        assert_allclose(absorbed.coef.reindex(["x", "z"]), dummies.coef[["x", "z"]], atol=1e-5)
        assert absorbed.loglik == pytest.approx(dummies.loglik)
        assert_allclose(absorbed.predict()["estimate"], dummies.predict()["estimate"], atol=1e-5)
        through_several += any("through several" in note.message for note in absorbed.notes)
        infinite_slopes += np.isinf(absorbed.coef).any()
    assert through_several and infinite_slopes
