"""Surveys and `where` give the same figures streamed and on Dask as in memory."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om

WHERE = ["center(age) > -20", "site != 'west'"]


@pytest.mark.parametrize(
    "survey", [om.Survey("share", "ward", "clinic"), om.Survey("share", "clinic")], ids=["clusters", "rows"]
)
def test_linearised_errors(frame, large, survey):
    expected = om.fit("y ~ x + z + site", frame, survey=survey, where=WHERE)
    fit = om.fit("y ~ x + z + site", survey=survey, where=WHERE, **large)
    for result in (om.Fit.table, om.Fit.flow, om.Fit.margins):
        pd.testing.assert_frame_equal(result(fit), result(expected), rtol=1e-6)
    np.testing.assert_allclose(fit.design_effects, expected.design_effects, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_replicates_in_a_streamed_file(frame, tmp_path, suffix):
    replicates = {f"rep{r}": frame["share"] * (frame["clinic"] % 6 != r) * 1.2 for r in range(6)}
    data = frame.assign(**replicates)
    path = tmp_path / f"rows.{suffix}"
    getattr(data, f"to_{suffix}")(path, index=False)
    survey = om.Survey("share", replicates="rep*", method="jackknife")
    fit = om.fit("y ~ x + z", path, survey=survey, memory_limit=20_000)
    np.testing.assert_allclose(fit.vcov, om.fit("y ~ x + z", data, survey=survey).vcov, rtol=1e-5)


def test_replicates_and_their_margins(frame, client):
    import dask.dataframe as dd

    replicates = {f"rep{r}": frame["share"] * (frame["clinic"] % 6 != r) * 1.2 for r in range(6)}
    data = frame.assign(**replicates, rare=frame["clinic"] % 6 == 0)
    survey = om.Survey("share", replicates="rep*", method="jackknife")
    expected = om.fit("y ~ x + z + rare", data, survey=survey)
    fit = om.fit("y ~ x + z + rare", dd.from_pandas(data, npartitions=3), survey=survey)
    for result in (om.Fit.table, om.Fit.margins):
        pd.testing.assert_frame_equal(result(fit), result(expected), rtol=1e-5)
