"""Data larger than memory: streamed from Parquet, and on a local Dask cluster."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.contenders import EARLY_STOP
from benchmarks.python_call import Call
from benchmarks.workload import Measurement, Recipe, Settings, Workload

PREDICTORS = 19
FORMULA = f"y ~ {synthetic.terms(PREDICTORS)}"
FILES = 50
# So that a tenth of the rows is streamed too, and the two times can be compared.
MEMORY_LIMIT = "400MB"


def parquet_files(recipe: Recipe, rows: float, count: int) -> Path:
    """A folder of files with 20 columns. Only one file's rows are in memory at a time."""
    slopes = recipe.random.normal(0, PREDICTORS**-0.5, PREDICTORS)
    for number in range(count):
        frame = synthetic.predictors(recipe, rows / count, PREDICTORS)
        frame["y"] = synthetic.binary(recipe, frame.to_numpy() @ slopes - 0.5)
        frame.to_parquet(recipe.folder / f"part-{number:02}.parquet", compression=None, use_dictionary=False)
    # Or the system would still be writing these while the fit is timed.
    os.sync()
    return recipe.folder


def streamed(path: Path) -> Any:
    import oddsmith as om

    return om.fit(FORMULA, path, memory_limit=MEMORY_LIMIT).table()


def local_cluster() -> Any:
    """A worker process for each core."""
    import distributed

    hidden = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    return distributed.LocalCluster(threads_per_worker=1, host="127.0.0.1", silence_logs=50, **hidden)


@dataclass(frozen=True, kw_only=True)
class OnCluster(Call):
    """Gives `run` a Dask DataFrame that the workers of a local cluster hold."""

    def measure(self, warm_up: Any, data: Any, settings: Settings) -> Measurement:
        import dask.dataframe as dd
        import distributed

        with local_cluster() as cluster, distributed.Client(cluster):
            frames = [dd.read_parquet(folder).persist() for folder in (warm_up, data)]
            distributed.wait(frames)
            # The memory is the workers', which this process does not see.
            return replace(super().measure(*frames, settings), memory=None)


def on_cluster(frame: Any) -> np.ndarray:
    import oddsmith as om

    return om.fit(FORMULA, frame).table()["estimate"].to_numpy()


def as_arrays(frame: Any) -> Any:
    """Persisted, so that dask-glm does not convert the frame again in each round."""
    import dask

    columns = frame.assign(one=1.0)[["one", *synthetic.names(PREDICTORS)]]
    lengths = tuple(frame.map_partitions(len).compute())
    return dask.persist(columns.to_dask_array(lengths), frame["y"].to_dask_array(lengths))


def dask_glm(solver: str, slow: bool = False, **options: Any) -> OnCluster:
    def run(frame: Any) -> np.ndarray:
        from dask_glm import algorithms

        return getattr(algorithms, solver)(*as_arrays(frame), **options)

    name = f"dask-glm ({solver}{''.join(f', {key}={value}' for key, value in options.items())}; no errors)"
    return OnCluster(name=name, run=run, figure=loglik, slow=slow, tolerance=EARLY_STOP)


def loglik(coefficients: np.ndarray, frame: Any) -> float:
    def of_partition(part: pd.DataFrame) -> pd.Series:
        log_odds = coefficients[0] + part[synthetic.names(PREDICTORS)].to_numpy() @ coefficients[1:]
        return pd.Series([-np.logaddexp(0, np.where(part["y"], -log_odds, log_odds)).sum()])

    return frame.map_partitions(of_partition, meta=(None, float)).sum().compute()


STREAMED = Call(name="oddsmith", run=streamed)
WORKLOADS = [
    # It needs 8 GB of disk for the files, and as much again while they are fitted.
    Workload(
        "streamed",
        lambda recipe: parquet_files(recipe, 5e7, FILES),
        STREAMED,
        (replace(STREAMED, name="oddsmith on a tenth of the rows", prepare=lambda path: path / "part-?0.*"),),
        speedup=1 / 12,
    ),
    Workload(
        "cluster",
        lambda recipe: parquet_files(recipe, 8e6, 8),
        OnCluster(name="oddsmith", run=on_cluster, figure=loglik),
        (
            dask_glm("newton", slow=True),
            dask_glm("newton", normalize=False),
            dask_glm("lbfgs"),
            dask_glm("lbfgs", normalize=False),
        ),
        speedup=3,
    ),
]
