"""How the work is run: compiled kernels and a pool of threads."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
import scipy.linalg  # noqa: F401 - its BLAS must be loaded before threadpoolctl looks for libraries
from threadpoolctl import ThreadpoolController

from oddsmith.diagnostics import OddsmithError
from oddsmith.kernel_cache import keep_on_disk

Item = TypeVar("Item")
Result = TypeVar("Result")


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with Numba: no GIL, IEEE division, and kept on disk where a folder can be written."""
    kernel = numba.njit(function, **{"nogil": True, "error_model": "numpy", **options})
    keep_on_disk(kernel)
    return kernel


# Sums may be reordered, so that loops use vector instructions; infinities and NaN keep their meaning.
vectorised = functools.partial(compiled, fastmath={"reassoc", "contract"})
# For small functions within such loops. They keep their own order of operations, whoever calls them.
inlined = functools.partial(compiled, forceinline=True, fastmath={"contract"})


def thread_count() -> int:
    """The cores that this process may use, or the ODDSMITH_THREADS environment variable."""
    if chosen := os.environ.get("ODDSMITH_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise OddsmithError(f"ODDSMITH_THREADS is {chosen!r}. Set it to a whole number of at least 1.")
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _BlasLimit:
    """BLAS threads are one setting for the whole process: the first fit in sets it, the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = self._controller.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


serial_blas = _BlasLimit()
_worker = threading.local()


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="oddsmith")


def stop_if_abandoned() -> None:
    """Long tasks call this between blocks, so that Ctrl-C frees the pool promptly."""
    if (abandoned := getattr(_worker, "abandoned", None)) and abandoned.is_set():
        raise CancelledError


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores, in order, with only a few results waiting at any time."""
    alone = isinstance(items, list | tuple) and len(items) < 2
    if alone or hasattr(_worker, "abandoned") or (threads := thread_count()) == 1:
        yield from map(function, items)
        return
    abandoned = threading.Event()

    def run(item: Item) -> Result:
        _worker.abandoned = abandoned
        stop_if_abandoned()
        return function(item)

    pool = _pool(threads, os.getpid())
    waiting: deque[Future[Result]] = deque()
    with serial_blas():
        try:
            for item in items:
                waiting.append(pool.submit(run, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            abandoned.set()
