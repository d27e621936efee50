"""A logistic GEE with an exchangeable working correlation."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.contenders import oddsmith_fit
from benchmarks.python_call import Call
from benchmarks.r_call import RCall
from benchmarks.workload import Recipe, Workload

FORMULA = f"y ~ {synthetic.terms(10)}"
CLUSTER_SIZE = 5


def clustered_data(recipe: Recipe) -> pd.DataFrame:
    """The rows of a cluster are adjacent, as geepack needs them."""
    frame = synthetic.predictors(recipe, 1e5, 10)
    cluster = np.arange(len(frame)) // CLUSTER_SIZE
    log_odds = synthetic.signal(recipe, frame) + synthetic.effects(recipe, pd.Categorical(cluster), 1.0)
    return frame.assign(id=cluster, y=synthetic.binary(recipe, log_odds - 0.5))


def statsmodels_gee(frame: pd.DataFrame) -> Any:
    import statsmodels.api as sm

    options = {"family": sm.families.Binomial(), "cov_struct": sm.cov_struct.Exchangeable()}
    return sm.GEE.from_formula(FORMULA, "id", frame, **options).fit()


# There is no log-likelihood to agree on, so the figure is the sum of the coefficients' sizes.
WORKLOADS = [
    Workload(
        "gee",
        clustered_data,
        replace(
            oddsmith_fit(FORMULA, "Binomial", cluster="id", correlation="exchangeable"),
            figure=lambda fit, frame: fit.coef.abs().sum(),
        ),
        (
            RCall(
                name="R geeglm",
                package="geepack",
                run=f'model <- geeglm({FORMULA}, binomial, data, id = id, corstr = "exchangeable"); vcov(model)',
                figure="sum(abs(coef(model)))",
                tolerance=1e-4,
            ),
            Call(
                name="statsmodels",
                run=statsmodels_gee,
                figure=lambda fit, frame: fit.params.abs().sum(),
                slow=True,
                tolerance=1e-4,
            ),
        ),
        speedup=10,
    )
]
