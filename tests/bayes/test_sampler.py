"""Seeds, cores, Ctrl-C, progress, notes and limits."""

import _thread
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from example_data import BIRTHWT, RESPIRATORY
from sampled_cases import brief

import oddsmith as om
from oddsmith import progress
from oddsmith.estimators.bayes import sampler

FORMULA = "low ~ smoke + lwt"


def many_rows():
    random = np.random.default_rng(1)
    x, group = random.standard_normal(8000), random.integers(60, size=8000)
    return {"y": random.logistic(x + random.standard_normal(60)[group]) > 0, "x": x, "g": group}


def test_a_seed_gives_the_same_draws_on_any_number_of_cores(monkeypatch):
    found = []
    for threads in "13":
        monkeypatch.setenv("ODDSMITH_THREADS", threads)
        found.append(brief("y ~ x + (1 | g)", many_rows(), chains=3, draws=10).draws())
    pd.testing.assert_frame_equal(*found, check_exact=True)
    assert found[0]["x"].nunique() > 20


def test_chains_differ_and_a_longer_run_continues_a_shorter():
    short, long = (brief(FORMULA, BIRTHWT, chains=2, draws=draws).draws()["lwt"] for draws in (10, 30))
    short, long = short.to_numpy().reshape(2, 10), long.to_numpy().reshape(2, 30)
    assert np.array_equal(short, long[:, :10])
    assert not np.isin(long[0], long[1]).any()


def test_without_a_seed_one_is_drawn_and_reported():
    one, other = (brief(FORMULA, BIRTHWT, seed=None) for _ in range(2))
    assert not one.draws().equals(other.draws())
    assert f"seed {one.seed}" in str(one) and brief(FORMULA, BIRTHWT, seed=one.seed).draws().equals(
        one.draws()
    )


def test_weights_count_as_repeated_rows():
    weighted = BIRTHWT.assign(n=1 + np.arange(len(BIRTHWT)) % 3)
    repeated = weighted.loc[weighted.index.repeat(weighted["n"])]
    one, other = (
        om.sample(FORMULA, data, weights=column, seed=1)
        for data, column in ((weighted, "n"), (repeated, None))
    )
    assert one.nobs == other.nobs and one.priors().equals(other.priors())
    assert (np.abs(one.coef - other.coef) < 0.1 * one.table()["std_error"].to_numpy()).all()
    assert (one.loo().elpd, one.loo().std_error) == pytest.approx(
        (other.loo().elpd, other.loo().std_error), abs=0.3
    )


@pytest.mark.usefixtures("_interruptible")
def test_ctrl_c_stops_the_chains_and_a_bar_shows_until_then(monkeypatch, capsys):
    """Left alone, this run would take minutes."""
    monkeypatch.setattr(progress, "is_watched", lambda: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = []

    def interrupt_once_shown():
        for _ in range(6000):
            shown.append(capsys.readouterr().err)
            if "Sampling" in "".join(shown):
                break
            time.sleep(0.01)
        _thread.interrupt_main()

    watcher = threading.Thread(target=interrupt_once_shown)
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        om.sample("y ~ x + (1 | g)", many_rows(), draws=50_000, seed=1)
    watcher.join()
    assert "Sampling" in "".join(shown)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.05, "a chain is still running"


def test_chains_that_cannot_start_give_an_error(monkeypatch):
    monkeypatch.setattr(sampler, "_initial_position", lambda model, size, seed: np.full(size, np.nan))
    with pytest.raises(om.OddsmithError, match="The sampler stopped"):
        brief(FORMULA, BIRTHWT)


def test_too_few_draws_are_noted_wherever_they_matter():
    with pytest.warns(om.OddsmithWarning, match="effective sample size is as low as"):
        fit = om.sample("status ~ treatment + (1 | subject)", RESPIRATORY, draws=20, seed=1)
    assert fit.notes[0].kind == "convergence" and "sd(subject)" in fit.notes[0].terms
    assert "CHECK THE NOTES" in str(fit) and "Ask for more draws" in " ".join(str(fit).split())
    with pytest.warns(om.OddsmithWarning, match="not mixed"):
        fit.predict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws is a whole number from 10 up"),
        ({"draws": 100.5}, "draws is a whole number"),
        ({"draws": 10**8}, "Ask for fewer draws"),
        ({"chains": 0}, "chains is a whole number from 1 to 64"),
        ({"chains": True}, "chains is a whole number"),
        ({"seed": -1}, "seed is a whole number"),
        ({"seed": "1"}, "seed is a whole number"),
        ({"weights": "nope"}, "nope"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.sample(FORMULA, BIRTHWT, **options)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(om.OddsmithError, match=r"oddsmith\[bayes\]"):
        om.sample(FORMULA, BIRTHWT)
