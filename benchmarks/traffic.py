"""Count the rounds of some fits on a local Dask cluster, and the bytes that all its processes send.

python -m benchmarks.traffic [ROWS [PARTITIONS]]
"""

import sys
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import distributed
import numpy as np
from distributed.comm.tcp import TCP

import oddsmith as om
from benchmarks import synthetic
from benchmarks.workload import Recipe
from benchmarks.workloads.large import FORMULA, PREDICTORS, local_cluster

GROUPS = 2_000


def start_counting() -> None:
    """Heartbeats and their answers are left out, since they go on with or without a fit."""
    write, TCP.sent = TCP.write, 0

    async def counted(self: TCP, message: Any, *args: Any, **options: Any) -> int:
        size = await write(self, message, *args, **options)
        is_beat = isinstance(message, dict) and "heartbeat" in str([message.get("op"), *message])
        TCP.sent += 0 if is_beat else size
        return size

    TCP.write = counted


def sent(client: distributed.Client) -> int:
    """The scheduler shares this process."""
    return TCP.sent + sum(client.run(lambda: TCP.sent).values())


def main(rows: int = 400_000, partitions: int = 16) -> None:
    recipe = Recipe(np.random.default_rng(1), 1, Path())
    frame = synthetic.predictors(recipe, rows, PREDICTORS)
    signal, group = synthetic.signal(recipe, frame), synthetic.groups(recipe, rows, GROUPS)
    frame["y"] = synthetic.binary(recipe, signal + synthetic.effects(recipe, group, 0.5))
    frame["count"] = synthetic.negative_binomial(recipe, signal / 2)
    frame["grade"] = synthetic.graded(recipe.random.logistic(signal))
    frame["group"], frame["region"] = group.codes, recipe.random.choice(list("abcdefgh"), rows)
    terms = synthetic.terms(PREDICTORS)
    fits = {
        "Binomial": (frame, FORMULA, {}),
        "sorted by the outcome": (frame.sort_values("y"), FORMULA, {}),
        "with a factor, and sorted by it": (frame.sort_values("region"), f"{FORMULA} + region", {}),
        "robust errors": (frame, FORMULA, {"vcov": "robust"}),
        "clustered errors": (frame, FORMULA, {"cluster": "group"}),
        "Ordinal": (frame, f"grade ~ {terms}", {}),
        "Negative binomial": (frame, f"count ~ {terms}", {"family": "negbin"}),
        "Binomial with a group term": (frame, f"{FORMULA} + (1 | group)", {"quadrature": 1}),
    }
    print("| Fit | Rounds | Traffic |\n| --- | --- | --- |")
    # Dask may move a partition to an idle worker, which depends on timing and not on the fit.
    dask.config.set({"distributed.scheduler.work-stealing": False})
    with local_cluster() as cluster, distributed.Client(cluster) as client:
        start_counting()
        client.run(start_counting)
        for name, (data, formula, options) in fits.items():
            parts = [data.iloc[own] for own in np.array_split(np.arange(rows), partitions)]
            held = dd.from_delayed(client.scatter(parts, hash=False), meta=data[:0]).persist()
            distributed.wait(held)
            before = sent(client)
            fit = om.fit(formula, held, **options)
            rounds = next(fit._problem.executor.placed.session.passes) - 1
            print(f"| {name} | {rounds} | {(sent(client) - before) / 1e6:.1f} MB |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
