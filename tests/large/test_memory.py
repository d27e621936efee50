"""The memory and disk that streaming takes. Some of the savings rely on how a library lays out memory."""

import os
import platform
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data.large.packing import size_of
from oddsmith.data.large.spool import Spool
from oddsmith.inference.checks import tallies
from oddsmith.inference.checks.tallies import Grid, Tally

COUNT_PAGE_FAULTS = """
import resource
import numpy as np
from oddsmith.data.large.allocator import memory_reused

def faults(size):
    np.ones(size)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(size)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with memory_reused():
    within = faults(100_000)
# Larger, so that it cannot fit a gap that the first arrays left in the heap.
print(within, faults(400_000))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_a_dask_worker_reuses_its_pages_only_during_a_pass():
    import dask
    import distributed  # noqa: F401 - sets its defaults

    setting = dask.config.get("distributed.nanny.pre-spawn-environ").get("MALLOC_TRIM_THRESHOLD_")
    assert setting, "Dask no longer sets MALLOC_TRIM_THRESHOLD_, so allocator.py can go."
    environment = {**os.environ, "MALLOC_TRIM_THRESHOLD_": str(setting)}
    output = subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS], env=environment)
    within, afterwards = map(int, output.split())
    assert within < 100 < afterwards, (
        "mallopt no longer saves page faults, or its settings were not restored."
    )


def test_raw_columns_take_no_room_beside_their_encoded_copy(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(20_000, 10))).add_prefix("x").assign(y=[0, 1] * 10_000)
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = om.fit("y ~ .", tmp_path / "rows.parquet", memory_limit="1MB")._problem.executor.chunks
    bytes_per_number = sum(chunks.map(size_of)) / frame.size
    assert bytes_per_number < 10, "Views of one array are no longer found, so packing.extents saves nothing."


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    random = np.random.default_rng(2)
    frame = pd.DataFrame(random.normal(size=(60_001, 5)), columns=list("abcde"))
    frame["age"] = random.integers(20, 80, len(frame))
    frame["sex"] = random.choice(["f", "m"], len(frame))
    frame["y"] = 1 * (random.logistic(frame["a"]) > 0)
    path = tmp_path_factory.mktemp("rows") / "rows.parquet"
    frame.to_parquet(path)
    return frame, path


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ e + age + sex * a + c + d + b"])
def test_numbers_that_enter_as_they_stand_are_written_once(rows, formula, monkeypatch):
    frame, path = rows
    sizes = []
    write = Spool._write
    monkeypatch.setattr(
        Spool, "_write", lambda self, content: sizes.append(len(content)) or write(self, content)
    )
    fit = om.fit(formula, path, memory_limit="2MB")
    np.testing.assert_allclose(fit.coef, om.fit(formula, frame).coef, rtol=1e-8)
    # Six floats, two integers and a few small codes for each row. A second copy would add 48 bytes.
    assert sum(sizes) / len(frame) < 80


def test_checks_keep_to_the_memory_limit_with_the_same_results(rows, monkeypatch):
    frame, path = rows
    in_memory = om.fit("y ~ a + b", frame)
    expected = in_memory.goodness_of_fit()
    monkeypatch.setattr(tallies, "_LEAST_LIMIT", 2e6)
    streamed = om.fit("y ~ a + b", path, memory_limit="1MB")
    tracemalloc.start()
    result = streamed.goodness_of_fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pd.testing.assert_frame_equal(result.tests, expected.tests, rtol=1e-7)
    pd.testing.assert_frame_equal(result.calibration, expected.calibration, rtol=1e-7)
    pd.testing.assert_frame_equal(
        streamed.classification().measures, in_memory.classification().measures, rtol=1e-5
    )
    # A table of all the patterns takes 10 MB.
    assert peak < 6e6


def test_a_curve_for_each_of_several_levels_keeps_to_the_limit_too(rows, monkeypatch, tmp_path):
    frame, _ = rows
    frame = frame.assign(y=np.digitize(frame["a"] + frame["e"], [-1.5, -0.5, 0.5, 1.5]))
    frame.to_parquet(tmp_path / "levels.parquet")
    monkeypatch.setattr(tallies, "_LEAST_LIMIT", 2e6)
    streamed = om.fit("y ~ a + b", tmp_path / "levels.parquet", "ordinal", memory_limit="1MB")
    expected = om.fit("y ~ a + b", frame, "ordinal").classification().measures
    tracemalloc.start()
    result = streamed.classification()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pd.testing.assert_frame_equal(result.measures, expected, rtol=1e-4)
    # The five whole curves take 7 MB.
    assert peak < 4e6


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize("unit", [1, 2**-20])
def test_a_grid_takes_the_smallest_step_that_fits_however_its_keys_arrive(parts, unit):
    """A hundred keys fall in 25 cells of width 4, and the infinite one in its own."""
    keys = np.random.default_rng(1).permutation([*range(100), -np.inf]) * unit
    grids = (Grid([Tally.of(part, [np.ones(len(part))])]) for part in np.array_split(keys, parts))
    grid = Grid.joined(grids, 30)
    assert grid.step == 4 * unit
    assert (grid.tallies[0].keys / unit).tolist() == [-np.inf, *range(0, 100, 4)]
    assert grid.tallies[0].sums.tolist() == [[1] + [4] * 25]


def test_quantiles_are_exact_on_a_coarse_grid(rows, monkeypatch):
    frame, path = rows
    executor = om.fit("a ~ b", path, "gaussian", memory_limit="1MB")._problem.executor
    monkeypatch.setattr(tallies, "_ENOUGH_KEYS", 20)
    shares = np.linspace(0, 1, 8)
    (tally,) = tallies.quantile_tallies(
        executor, lambda chunk: (chunk.outcomes, np.ones(len(chunk))), 1, shares
    )
    low, high, between = tally.neighbours(shares)
    np.testing.assert_allclose(low + between * (high - low), frame["a"].quantile(shares), atol=1e-10)
