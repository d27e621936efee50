"""A contender that is a Python function, with its time and its memory."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.workload import Contender, Measurement, Settings

SHORTEST_SERIES = 1.0  # Seconds. A quick call is repeated for this long, to find a quiet moment.


@dataclass(frozen=True, kw_only=True)
class Call(Contender):
    """Times `run(prepare(data))`, leaving out `prepare`, which is redone so that nothing stays cached.

    `figure(result, data)` gives the number to agree on, usually the log-likelihood. With `work`,
    times are per unit of `work(result)`, such as an effective sample size. Neither is timed.
    """

    run: Callable[[Any], Any]
    prepare: Callable[[Any], Any] = lambda data: data
    figure: Callable[[Any, Any], float] | None = None
    work: Callable[[Any], float] = lambda result: 1.0

    def measure(self, warm_up: Any, data: Any, settings: Settings) -> Measurement:
        self.run(self.prepare(warm_up))
        prepared = self.prepare(data)
        # Memory comes from the first call at full size, so that buffers kept for later calls count.
        before = reset_peak_memory()
        result, spent = self._timed(prepared)
        memory = None if before is None else process_memory("VmHWM") - before
        times = [spent / self.work(result)]
        while spent < settings.budget and (len(times) < settings.repeats or spent < SHORTEST_SERIES):
            result, seconds = self._timed(self.prepare(data))
            times.append(seconds / self.work(result))
            spent += seconds
        figure = None if self.figure is None else float(self.figure(result, data))
        size = int(data.memory_usage(index=False).sum()) if isinstance(data, pd.DataFrame) else None
        return Measurement(min(times), figure, memory, size)

    def _timed(self, prepared: Any) -> tuple[Any, float]:
        start = time.perf_counter()
        result = self.run(prepared)
        return result, time.perf_counter() - start


def reset_peak_memory() -> int | None:
    """Restart the peak of resident memory from its present value, and return that. Linux with glibc only.

    Resident memory, unlike tracemalloc, sees what compiled code allocates. Freed pages go back to
    the system first, or the call could reuse them unseen.
    """
    if platform.libc_ver()[0] != "glibc":
        return None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return process_memory("VmRSS")


def process_memory(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
