"""Twenty imputations of five incomplete predictors among ten, and the pooled logistic fit."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.python_call import Call
from benchmarks.r_call import RCall
from benchmarks.workload import Recipe, Workload

FORMULA = f"y ~ {synthetic.terms(10)}"
IMPUTATIONS = 20


def incomplete_data(recipe: Recipe) -> pd.DataFrame:
    """About a fifth of each of the first five predictors is missing, by the outcome and a complete predictor."""
    frame = synthetic.logistic_data(recipe, rows=1e4, count=10)
    log_odds = 0.5 * frame["x10"] + 0.5 * frame["y"] - 1.7
    return frame.assign(
        **{name: frame[name].mask(synthetic.binary(recipe, log_odds) == 1) for name in synthetic.names(5)}
    )


def pooled_table(frame: pd.DataFrame) -> Any:
    import oddsmith as om

    return om.fit(FORMULA, om.impute(FORMULA, frame, m=IMPUTATIONS, seed=1)).table()


WORKLOADS = [
    Workload(
        "imputed",
        incomplete_data,
        Call(
            name="oddsmith",
            run=pooled_table,
            figure=lambda table, frame: np.linalg.norm(table["estimate"]),
        ),
        (
            RCall(
                name="R mice",
                package="mice",
                run=(
                    f"imputed <- mice(data, m = {IMPUTATIONS}, maxit = 10, seed = 1, printFlag = FALSE); "
                    f"pooled <- summary(pool(with(imputed, glm({FORMULA}, binomial))))"
                ),
                figure="sqrt(sum(pooled$estimate^2))",
                tolerance=0.03,  # The length of the vector of estimates, which both sides have by simulation.
            ),
        ),
        speedup=10,
    )
]
