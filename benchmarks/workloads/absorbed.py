"""A Poisson model of a million rows with three absorbed factors, and errors clustered by the largest."""

import importlib
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from benchmarks import synthetic
from benchmarks.contenders import EARLY_STOP, oddsmith_fit
from benchmarks.python_call import Call
from benchmarks.r_call import RCall
from benchmarks.workload import Recipe, Workload

TERMS = synthetic.terms(5)
ROWS_PER_LEVEL = {"worker": 20, "firm": 200}
YEARS = 20
FIXEST_FORMULA = f"y ~ {TERMS} | worker + firm + year"


def panel(recipe: Recipe) -> pd.DataFrame:
    frame = synthetic.predictors(recipe, 1e6, 5)
    log_mean = synthetic.signal(recipe, frame, 0.4)
    counts = {name: len(frame) // rows for name, rows in ROWS_PER_LEVEL.items()} | {"year": YEARS}
    for name, count in counts.items():
        factor = synthetic.groups(recipe, len(frame), count)
        log_mean += synthetic.effects(recipe, factor, 0.4)
        frame[name] = factor.codes.astype(np.int64)
    return frame.assign(y=recipe.random.poisson(np.exp(log_mean)))


def fepois(package: str) -> Call:
    """fereg and pyfixest have one interface. Both leave out the levels with only zeros, which add nothing."""

    def run(frame: pd.DataFrame) -> Any:
        module = importlib.import_module(package)
        model = module.fepois(FIXEST_FORMULA, frame, vcov={"CRV1": "worker"}, fixef_rm="none")
        model.se()
        return model

    def loglik(model: Any, frame: pd.DataFrame) -> float:
        y = frame["y"][frame["y"] > 0].to_numpy()
        saturated = (y * np.log(y) - y - gammaln(y + 1)).sum()
        return saturated - np.sum(model.deviance) / 2

    return Call(name=package, run=run, figure=loglik, tolerance=EARLY_STOP)


WORKLOADS = [
    Workload(
        "absorbed",
        panel,
        oddsmith_fit(f"y ~ {TERMS} + absorb(worker + firm + year)", "Poisson", cluster="worker"),
        (
            fepois("fereg"),
            fepois("pyfixest"),
            RCall(
                name="R fixest",
                package="fixest",
                prepare="setFixest_nthreads(0)",
                run=f"model <- fepois({FIXEST_FORMULA}, data, cluster = ~worker, fixef.rm = 'infinite_coef')",
                tolerance=EARLY_STOP,
            ),
        ),
        speedup=2,
    )
]
