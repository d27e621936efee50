"""The two places where we rely on how a library lays out memory. If one fails, its trick has stopped paying."""

import os
import platform
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data.large.packing import size_of

COUNT_PAGE_FAULTS = """
import resource
import numpy as np
from oddsmith.data.large.allocator import memory_reused

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(100_000)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with memory_reused():
    within = faults()
print(within, faults())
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
    assert 10 * within < afterwards, "mallopt no longer saves page faults, or its settings were not restored."


def test_raw_columns_take_no_room_beside_their_encoded_copy(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(20_000, 10))).add_prefix("x").assign(y=[0, 1] * 10_000)
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = om.fit("y ~ .", tmp_path / "rows.parquet", memory_limit="1MB")._problem.executor.chunks
    bytes_per_number = sum(chunks.map(size_of)) / frame.size
    assert bytes_per_number < 10, "Views of one array are no longer found, so packing.extents saves nothing."
