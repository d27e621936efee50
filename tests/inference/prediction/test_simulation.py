import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES, estimates
from example_data import BIRTHWT, dataset
from pandas.testing import assert_frame_equal
from prediction_cases import fitted, model, responses
from scipy import stats

import oddsmith as om


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_draws_follow_the_textbook_distribution(entry):
    frame, fit = fitted(entry)
    p, row = estimates(fit), frame.head(1)
    drawn = fit.simulate(2, row.loc[[0] * 5000], seed=0).astype(float).to_numpy().ravel()
    if isinstance(entry.family, om.Gaussian):
        assert (
            stats.kstest(
                drawn, stats.norm(responses(entry, p, row).item(), p["dispersion", "sigma"]).cdf
            ).pvalue
            > 1e-3
        )
        return
    chances = (
        responses(entry, p, row) if isinstance(entry.family, om.OneVsRest) else entry.probabilities(p, row)
    )[:, 0]
    chances = chances if len(chances) < 6 else np.append(chances[:5], chances[5:].sum())
    counts = np.bincount(np.minimum(drawn, 5).astype(int), minlength=len(chances))
    assert stats.chisquare(counts, chances * len(drawn)).pvalue > 1e-3


def test_seeds_and_types():
    first = model("multinomial").simulate(3, seed=1)
    assert list(first) == ["sim_1", "sim_2", "sim_3"]
    assert list(first["sim_1"].cat.categories) == [1, 2, 3]
    assert_frame_equal(first, model("multinomial").simulate(3, seed=1))
    assert not first.equals(model("multinomial").simulate(3, seed=2))
    assert not first["sim_1"].equals(first["sim_2"])
    assert model("ordinal").simulate()["sim_1"].cat.ordered
    assert model("poisson").simulate()["sim_1"].dtype == np.int64


def test_draws_do_not_depend_on_the_threads(monkeypatch):
    many = pd.concat([BIRTHWT] * 200)
    first = model("poisson").simulate(1, many, seed=0)
    monkeypatch.setenv("ODDSMITH_THREADS", "1")
    assert_frame_equal(first, model("poisson").simulate(1, many, seed=0))


def test_grouped_counts_keep_their_trials():
    data = dataset("MASS", "menarche")
    fit = om.fit("cbind(Menarche, Total - Menarche) ~ Age", data)
    drawn = fit.simulate(400, seed=0)
    assert (drawn["sim_1[Menarche]"] + drawn["sim_1[Total - Menarche]"] == data["Total"]).all()
    p, events = fit.predict()["estimate"], drawn.filter(like="[Menarche]").mean(axis=1)
    assert (abs(events - data["Total"] * p) < 4 * np.sqrt(data["Total"] * p * (1 - p) / 400)).all()


def test_rows_with_nothing_to_draw_are_blank():
    with pytest.warns(om.OddsmithWarning, match="1 row has a mean too large"):
        drawn = model("poisson").simulate(1, BIRTHWT.head(3).assign(age=[20, np.nan, 1e5]))
    assert list(drawn["sim_1"].isna()) == [False, True, True]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("logit", {"n": 0}, "whole number"),
        ("logit", {"n": 10**9}, "memory"),
        ("logit", {"seed": -1}, "seed"),
        ("quasi", {}, "quasi-likelihood"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(om.OddsmithError, match=message):
        model(name).simulate(**arguments)
