"""Fits to partitions equal those in memory, which other tests compare with R."""

import warnings

import numpy as np
import pandas as pd
import pytest

import oddsmith as om

MODELS = {
    "binomial": ("y ~ x * site + z + C(dose, reference=2)", None, {}),
    "probit expected": ("y ~ x + site", om.Binomial(link="probit"), {"vcov": "expected"}),
    "firth": ("y ~ x + z", None, {"method": "firth"}),
    "grouped quasi": ("cbind(wins, losses) ~ x + z", None, {"vcov": "quasi"}),
    "multinomial": ("site ~ x + z", None, {"weights": "times"}),
    "one against rest": ("grade ~ x", "onevsrest", {}),
    "ordinal": ("grade ~ x + z + site", om.Ordinal(scale="x"), {"cluster": "clinic"}),
    "non-parallel": ("grade ~ x + z", om.Ordinal(nonparallel="x"), {}),
    "adjacent": ("grade ~ x + z", om.Ordinal(model="adjacent"), {"vcov": "robust"}),
    "continuation": ("grade ~ x + z", om.Ordinal(model="continuation"), {}),
    "stereotype": ("grade ~ x + z", om.Ordinal(model="stereotype"), {}),
    "poisson": ("visits ~ x + z + offset(log(age))", "poisson", {"sampling_weights": "share"}),
    "hurdle": ("visits ~ x", om.Poisson(hurdle="z"), {}),
    "zero-inflated": ("visits ~ x + z", om.NegativeBinomial(zero="1"), {}),
    "gaussian aliased": ("level ~ x + z + I(x - 2 * z) + site", "gaussian", {}),
    "transforms": ("level > 50 ~ poly(x, 2) + scale(z) + ns(center(age), df=3)", None, {"weights": "times"}),
    "labels compared": ('y ~ I(site == "abroad") + I(C(dose) == 3) + bs(x, df=4)', None, {}),
}


def assert_close(actual, expected, tolerance=1e-9):
    pd.testing.assert_frame_equal(actual, expected, rtol=tolerance, atol=tolerance, check_index_type=False)


def assert_same_fit(fit, expected):
    assert_close(fit.table(), expected.table())
    assert_close(fit.vcov, expected.vcov)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-9)
    assert (fit.nobs, fit.notes) == (expected.nobs, expected.notes)
    assert str(fit) == str(expected)


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model(name, frame, large):
    formula, family, options = MODELS[name]
    assert_same_fit(
        om.fit(formula, family=family, **large, **options), om.fit(formula, frame, family, **options)
    )


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
def test_separation_by_a_level_of_one_partition(frame, large):
    formula = 'y == 1 & site != "abroad" ~ x + I(site == "abroad")'
    fit = om.fit(formula, **large)
    assert fit.coef.iloc[-1] == -np.inf
    assert_same_fit(fit, om.fit(formula, frame))


def test_inference(frame, large):
    fit, expected = om.fit("y ~ x + z", **large), om.fit("y ~ x + z", frame)
    assert_close(fit.anova(), expected.anova())
    assert_close(fit.table(ci="profile"), expected.table(ci="profile"))
    assert_close(fit.margins(), expected.margins())
    assert_close(fit.classification().measures, expected.classification().measures)
    assert_close(fit.goodness_of_fit().tests, expected.goodness_of_fit().tests)
    smaller = om.fit("y ~ z", **large)
    assert_close(om.compare(smaller, fit), om.compare(om.fit("y ~ z", frame), expected))


def test_effects_over_other_data(frame, large):
    fit = om.fit("visits ~ x + site", frame, "poisson", weights="times")
    assert_close(fit.margins("x", by="dose", data=large["data"]), fit.margins("x", by="dose", data=frame))


def test_results_for_each_row_keep_their_places(frame, large):
    fit = om.fit("y ~ x + z", **large | ({"memory_limit": 80_000} if "memory_limit" in large else {}))
    expected = om.fit("y ~ x + z", frame)
    for method in (
        lambda fit: fit.residuals("deviance"),
        lambda fit: fit.influence().rows,
        lambda fit: fit.predict(interval=False),
    ):
        found = method(fit)
        # A file's rows are numbered from 1.
        assert_close(found.set_axis(found.index - ("memory_limit" in large)), method(expected))


def test_results_for_each_row_are_refused_beyond_the_limit(parquet):
    fit = om.fit("y ~ x", parquet, memory_limit="10kB")
    for method in (fit.predict, fit.residuals, fit.influence, fit.simulate):
        with pytest.raises(om.OddsmithError, match=r"each of 1,500 rows .* memory_limit is 10 kB"):
            method()


def test_many_clusters_are_brought_together_in_partitions(frame, large, monkeypatch):
    monkeypatch.setattr("oddsmith.uncertainty.sandwich.estimator._WHOLE_LEVERAGES", [(0, 0)])
    assert_same_fit(om.fit("y ~ x", **large, cluster="clinic"), om.fit("y ~ x", frame, cluster="clinic"))


@pytest.mark.parametrize("key", ["y", "site"])
def test_sorted_data_take_few_passes(key, tmp_path):
    random, rows = np.random.default_rng(0), 150_000
    data = pd.DataFrame({"x": random.normal(size=rows), "site": random.choice(list("abcdef"), rows)})
    data["y"] = random.logistic(data.x + (data.site == "c") - 2) > 0
    data.sort_values(key).to_parquet(tmp_path / "sorted.parquet")
    with warnings.catch_warnings(action="error"):
        fit = om.fit("y ~ x + site", tmp_path / "sorted.parquet", memory_limit="2MB")
    assert next(fit._problem.executor.placed.passes) <= 12
    assert_same_fit(fit, om.fit("y ~ x + site", data))
