"""From a large CSV file to the printed summary."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.python_call import Call
from benchmarks.workload import Recipe, Workload

FORMULA = f"y ~ {synthetic.terms(20)} + region"


def large_file(recipe: Recipe) -> Path:
    """500 MB at full scale."""
    import duckdb

    frame = synthetic.logistic_data(recipe, 2.56e6, 20).round(6)
    regions = np.array(["north", "south", "east", "west"], object)
    frame["region"] = pd.Series(recipe.random.choice(regions, len(frame)), dtype=object)
    path = recipe.folder / f"large-{len(frame)}.csv"
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.from_df(frame).write_csv(str(path))
    return path


def oddsmith(path: Path) -> Any:
    import oddsmith as om

    fit = om.fit(FORMULA, path)
    return fit.loglik, str(fit)


def statsmodels(path: Path) -> Any:
    import statsmodels.formula.api as smf

    fit = smf.logit(FORMULA, pd.read_csv(path)).fit(disp=False)
    return fit.llf, str(fit.summary())


def loglik(result: Any, path: Path) -> float:
    return result[0]


PEER = Call(name="pandas and statsmodels", run=statsmodels, figure=loglik)
WORKLOADS = [Workload("csv", large_file, Call(name="oddsmith", run=oddsmith, figure=loglik), (PEER,), 4)]
