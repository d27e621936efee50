"""Letting a Dask worker reuse the memory of one block of rows for the next.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, so that freed memory goes back to the system at once. That also
makes glibc map fresh pages for every array above 128 kB, which takes twice as long as a pass's own work.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of mallopt, and the default of the second.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_USUAL_MMAP_THRESHOLD = 128 * 1024
_KEPT_BYTES = 32 * 1024 * 1024


@contextmanager
def memory_reused() -> Iterator[None]:
    """Within this, glibc keeps some freed memory. Afterwards the worker's own settings hold again."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, 2 * _KEPT_BYTES)
    mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
    try:
        yield
    finally:
        mallopt(_TRIM_THRESHOLD, int(trim))
        mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP_THRESHOLD)))
