"""Keeping BLAS to one thread while oddsmith works, and giving the caller's setting back afterwards.

Our own threads already use every core, and one BLAS thread adds in the same order on every run.
"""

import functools
import os
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401 - its BLAS must be loaded before threadpoolctl looks for libraries
from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def is_set_by_thread() -> bool:
    """Whether a library's limit holds only in the thread that set it, as MKL's and OpenMP's do."""
    return any(
        library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp"
        for library in _libraries().info()
    )


def _limit() -> ExitStack:
    """A limit that holds until it is closed. Only as a context does one give up its control of BLAS afterwards."""
    stack = ExitStack()
    stack.enter_context(_libraries().limit(limits=1))
    return stack


class _SerialBlas:
    """A context that any threads may enter and leave in any order.

    Some libraries have a setting for each thread, and threadpoolctl lets only the thread that set a limit lift
    it. So each thread sets and lifts its own. Other libraries have one setting for the process, whose true
    value only the first thread in has seen. If that one leaves early, a deputy thread takes over its limit
    until the last has left.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._depths: Counter[int] = Counter()
        self._limits: dict[int, ExitStack] = {}
        self._first: int | None = None
        self._deputy: ThreadPoolExecutor | None = None
        self._deputy_limit = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        thread = threading.get_ident()
        self._enter(thread)
        try:
            yield
        finally:
            self._leave(thread)

    def _enter(self, thread: int) -> None:
        with self._lock:
            if not self._limits:
                self._first = thread
            if thread not in self._limits:
                self._limits[thread] = _limit()
            self._depths[thread] += 1

    def _leave(self, thread: int) -> None:
        with self._lock:
            self._depths[thread] -= 1
            if self._depths[thread] > 0:
                return
            del self._depths[thread]
            if thread in self._limits:
                self._limits.pop(thread).close()
            if self._limits and thread == self._first:
                self._first = None
                self._deputy = ThreadPoolExecutor(1, thread_name_prefix="oddsmith-blas")
                self._deputy_limit = self._deputy.submit(_limit).result()
            elif not self._limits and self._deputy is not None:
                with self._deputy as deputy:
                    self._deputy = None
                    deputy.submit(self._deputy_limit.close)


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    # A forked child has none of the threads that are inside, and one of them may hold the lock.
    os.register_at_fork(after_in_child=lambda: _SerialBlas.__init__(serial_blas))
