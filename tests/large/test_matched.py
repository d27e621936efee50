"""Sets that lie across partitions give the conditional fit of the same rows in memory."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oddsmith as om


@pytest.mark.parametrize("options", [{"cluster": "clinic", "weights": "dose"}, {"method": "firth"}])
def test_sets_across_partitions(large, frame, options, tmp_path):
    formula = "y ~ x + z + site + strata(clinic:dose)"
    held = om.fit(formula, frame, **options)
    spread = om.fit(formula, **large, **options)
    assert not spread._problem.rows().chunks.in_memory
    assert str(spread) == str(held)
    assert str(spread.ratio_table(crude=False)) == str(held.ratio_table(crude=False))
    pd.testing.assert_frame_equal(spread.margins(), held.margins(), rtol=1e-5)
    spread.predict(to=tmp_path / "predictions.parquet")
    expected = held.predict()
    assert_allclose(pd.read_parquet(tmp_path / "predictions.parquet")[list(expected)], expected, rtol=1e-6)
    if "memory_limit" not in large:
        assert_allclose(spread.predict(), expected, rtol=1e-6)
