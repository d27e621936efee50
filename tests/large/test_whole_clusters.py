"""Rows that are regrouped by cluster are the same rows, and no cluster is cut."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data import shuffle
from oddsmith.data.columns import Factor
from oddsmith.design.clusters import by_cluster


def assert_whole(fit, rows, keys):
    # Defined here, since a worker could not import them from a test.
    def values_of(column):
        return np.array(column.levels)[column.codes] if isinstance(column, Factor) else column

    def as_frame(clusters):
        keys = {number: values_of(key).repeat(clusters.sizes) for number, key in enumerate(clusters.keys)}
        return pd.DataFrame(
            {
                **keys,
                "y": clusters.chunk.y[0],
                "x": clusters.chunk.table.columns["x"],
                "first": clusters.positions[clusters.starts[:-1]].repeat(clusters.sizes),
            },
            index=clusters.positions,
        )

    parts = by_cluster(fit._problem.executor, lambda chunk: [chunk.table.columns[key] for key in keys], ["x"])
    assert len(parts) > 1
    assert parts.sum(lambda clusters: [len(clusters)]) == [rows.groupby(keys).ngroups]
    regrouped = pd.concat(parts.map(as_frame)).sort_index()
    rows = rows.reset_index(drop=True)
    for name, expected in [*enumerate(keys), ("x", "x"), ("y", "y")]:
        assert regrouped[name].tolist() == rows[expected].tolist()
    assert regrouped["first"].tolist() == rows.reset_index().groupby(keys)["index"].transform("min").tolist()


@pytest.mark.parametrize("keys", [["clinic"], ["site", "clinic"]])
def test_on_disk_and_on_dask(keys, frame, large, monkeypatch):
    monkeypatch.setattr(shuffle, "_FAN", 2)
    assert_whole(om.fit("y ~ x + z + site + clinic", **large), frame.dropna(subset=["z", "site"]), keys)


def test_in_memory(frame):
    rows = pd.concat([frame.dropna(subset="site")] * 12)
    assert_whole(om.fit("y ~ x + site + clinic", rows), rows, ["site", "clinic"])
