import numpy as np
import pandas as pd
import pytest

ROWS = 1500


@pytest.fixture(scope="session")
def frame():
    """Sorted by a factor, with a level in one row only, and a long run of rows that all lack a value."""
    random = np.random.default_rng(5)
    x, z, age = random.normal(size=ROWS), random.normal(size=ROWS), random.uniform(20, 80, ROWS).round(1)
    site = random.choice(["north", "south", "west", "east"], ROWS)
    clinic = random.integers(40, size=ROWS)
    signal = 0.7 * x - 0.4 * z + 0.5 * (site == "south") + random.normal(0, 0.6, 40)[clinic]
    trials = random.integers(0, 6, ROWS)
    wins = random.binomial(trials, 1 / (1 + np.exp(-signal)))
    data = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "age": age,
            "site": site,
            "clinic": clinic,
            "ward": random.integers(3, size=ROWS),
            "dose": random.integers(1, 4, ROWS),
            "times": random.integers(0, 4, ROWS),
            "share": random.uniform(0.01, 0.2, ROWS),
            "y": (random.logistic(signal) > 0).astype(int),
            "grade": np.digitize(random.logistic(signal), [-1, 0, 1.5]),
            "visits": random.negative_binomial(2, 2 / (2 + np.exp(signal))) * (random.random(ROWS) > 0.2),
            "level": 50 + signal + random.normal(size=ROWS),
            "wins": wins,
            "losses": trials - wins,
        }
    ).sort_values("site", ignore_index=True)
    data.loc[ROWS - 30 :, "site"] = "abroad"
    data.loc[250:560, "z"] = np.nan
    data.loc[[3, 900], "site"] = None
    return data


@pytest.fixture(scope="session")
def parquet(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "rows.parquet"
    frame.to_parquet(path, row_group_size=400)
    return path


@pytest.fixture(scope="session")
def cluster_client():
    import dask
    import distributed

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    # A scheduler serves HTTP even with no dashboard, and on port 8787 unless it is given another.
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        # A test kills the workers, and on a busy machine they take longer to return than Dask would wait.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "120s"}),
        distributed.LocalCluster(**options, silence_logs=50) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    with cluster_client.as_current():
        yield cluster_client


@pytest.fixture(params=["streamed", "dask"])
def large(request, frame, parquet):
    """The frame as `fit`'s keywords, in six partitions on disk, or three on worker processes."""
    if request.param == "streamed":
        return {"data": parquet, "memory_limit": 10_000}
    import dask.dataframe as dd

    request.getfixturevalue("client")
    return {"data": dd.from_pandas(frame, npartitions=3)}
