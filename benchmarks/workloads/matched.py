"""Conditional logistic regression: 100,000 sets of five rows, one of them a case, with ten predictors."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.contenders import EARLY_STOP, oddsmith_fit, require_convergence
from benchmarks.python_call import Call
from benchmarks.r_call import r_fit
from benchmarks.workload import Recipe, Workload

SIZE = 5
COLUMNS = 10
FORMULA = f"y ~ {synthetic.terms(COLUMNS)} + strata(set)"


def choices(recipe: Recipe) -> pd.DataFrame:
    """In each set, the row with the highest utility is the case."""
    frame = synthetic.predictors(recipe, 1e5 * SIZE, COLUMNS)
    frame = frame[: len(frame) - len(frame) % SIZE]
    utilities = recipe.random.gumbel(synthetic.signal(recipe, frame)).reshape(-1, SIZE)
    is_chosen = utilities == utilities.max(axis=1, keepdims=True)
    return frame.assign(set=np.arange(len(frame)) // SIZE, y=is_chosen.ravel().astype(int))


def xlogit() -> Call:
    def run(frame: pd.DataFrame) -> Any:
        from xlogit import MultinomialLogit

        names = synthetic.names(COLUMNS)
        model = MultinomialLogit()
        model.fit(frame[names], frame["y"], names, np.arange(len(frame)) % SIZE, frame["set"], verbose=0)
        return model

    def loglik(model: Any, frame: pd.DataFrame) -> float:
        require_convergence(model.convergence)
        return model.loglikelihood

    return Call(name="xlogit", run=run, figure=loglik, tolerance=EARLY_STOP)


WORKLOADS = [
    Workload(
        "matched",
        choices,
        oddsmith_fit(FORMULA, "Binomial"),
        (xlogit(), r_fit("survival", "clogit", FORMULA)),
        speedup=5,
    )
]
