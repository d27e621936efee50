"""GEE fits to partitions equal those in memory, which other tests compare with R."""

import pandas as pd
import pytest

import oddsmith as om

MODELS = {
    "exchangeable": ("cbind(wins, losses) ~ x + z", None, {"cluster": "clinic:ward", "weights": "times"}),
    "ar1": ("level ~ x + site", "gaussian", {"cluster": "clinic", "time": "share"}),
    "unstructured": ("y ~ x + z", None, {"cluster": "person", "time": "visit"}),
}


@pytest.fixture(scope="module")
def frame(frame):
    """With people whose three visits lie far apart in the file."""
    return frame.assign(person=frame.index % 500, visit=pd.Series(["b", "c", "a"]).repeat(500).to_numpy())


@pytest.fixture(scope="module")
def parquet(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("gee") / "rows.parquet"
    frame.to_parquet(path, row_group_size=400)
    return path


@pytest.mark.parametrize("kind", MODELS)
def test_clusters_that_are_scattered_over_partitions(kind, frame, large):
    formula, family, options = MODELS[kind]
    fit = om.fit(formula, family=family, correlation=kind, **large, **options)
    expected = om.fit(formula, frame, family, correlation=kind, **options)
    pd.testing.assert_frame_equal(fit.table(), expected.table(), rtol=1e-6)
    pd.testing.assert_frame_equal(fit.working_correlation, expected.working_correlation, rtol=1e-6)
    assert fit.qic == pytest.approx(expected.qic)
