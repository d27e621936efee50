"""Partitions in temporary files, of which only those being worked on are in memory.

The files have no name, so the system removes them however the process ends.
"""

import errno
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.large.packing import extents, pack, unpack
from oddsmith.data.partitions import Item, New, Partitions, Result
from oddsmith.diagnostics import OddsmithError
from oddsmith.progress import tracked
from oddsmith.runtime import in_threads

_SMALLEST_FILE = 1 << 25
# Arrays start at a cache line, as vector instructions like them to.
_ALIGNMENT = 64
# With each page that is touched, the system may map its neighbours up to this many bytes away.
_HUGE_PAGE = 1 << 21


class _File:
    """A temporary file that is written through the system, which reports a full disk, and read in place."""

    def __init__(self, capacity: int) -> None:
        self.stream = tempfile.TemporaryFile(prefix="oddsmith-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.stream.truncate(capacity)
        self.memory = mmap.mmap(self.stream.fileno(), capacity)
        self.filled = 0

    def append(self, content: Array) -> "_Stored":
        start = self.filled
        self.stream.seek(start)
        written = 0
        while written < len(content):
            written += self.stream.write(content[written:].data)
        self.filled += written + -written % _ALIGNMENT
        return _Stored(self, start, written)


@dataclass(frozen=True, slots=True)
class _Stored:
    """Where some bytes lie."""

    file: _File
    start: int
    size: int

    def view(self) -> Array:
        return np.ndarray(self.size, np.uint8, self.file.memory, self.start)

    def release(self) -> None:
        """Stop counting these pages as the process's memory. Views of them stay valid."""
        if hasattr(mmap, "MADV_DONTNEED"):
            first_page = max(self.start - _HUGE_PAGE, 0) // mmap.PAGESIZE * mmap.PAGESIZE
            self.file.memory.madvise(mmap.MADV_DONTNEED, first_page, self.start + self.size - first_page)


@dataclass(frozen=True, slots=True)
class Record:
    """A stored item: its pickle, and then its arrays."""

    buffers: tuple[_Stored, ...]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            yield unpack([buffer.view() for buffer in self.buffers])
        finally:
            for buffer in self.buffers:
                buffer.release()


class Spool:
    """Stores items. A file goes with its last record, so old items make room as new ones are written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._written = 0
        self._file: _File | None = None

    def store(self, item: object, source: Record | None = None) -> Record:
        """If the item keeps most of the record that it was made from, that is not written again."""
        packed = pack(item)
        old = source.buffers if source else ()
        buffers = [*(buffer.view() for buffer in old), *packed]
        pairs = list(zip(packed, extents(buffers)[len(old) :], strict=True))
        shared_bytes = sum(len(content) for content, extent in pairs if extent.container < len(old))
        if 2 * shared_bytes < sum(buffer.size for buffer in old):
            return self.store(item)
        containers = dict(enumerate(old))
        stored = []
        for content, (index, offset) in pairs:
            if index not in containers:
                containers[index] = self._write(buffers[index])
            stored.append(_Stored(containers[index].file, containers[index].start + offset, len(content)))
        return Record(tuple(stored))

    def _write(self, content: Array) -> _Stored:
        try:
            with self._lock:
                if self._file is None or self._file.filled + len(content) > len(self._file.memory):
                    # Files grow with the data, so that few are open.
                    self._file = _File(max(_SMALLEST_FILE, 4 * len(content), self._written // 4))
                self._written += len(content)
                return self._file.append(content)
        except OSError as error:
            reason = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
            # Python has chosen no folder if it could write in none, and asking again would fail again.
            folder = repr(tempfile.tempdir) if tempfile.tempdir else "a temporary folder"
            raise OddsmithError(
                f"Cannot hold the data in {folder}: {reason}. Free some space, or set the TMPDIR environment "
                "variable to a folder on another disk."
            ) from None


class OnDisk(Partitions[Item]):
    """Items that lie in a spool. `passes` numbers the passes over them, for the progress bar."""

    def __init__(self, records: Iterable[Record], passes: Iterator[int]) -> None:
        self.records = list(records)
        self.passes = passes

    def __len__(self) -> int:
        return len(self.records)

    def _pass(self, function: Callable[[Any], Result], items: Iterable[Any], count: int) -> Iterator[Result]:
        return tracked(in_threads(function, items), count, f"Pass {next(self.passes)}")

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        def run(record: Record) -> Result:
            with record.opened() as item:
                return function(item)

        return self._pass(run, self.records, len(self))

    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["OnDisk[New]", list[Result]]:
        spool = Spool()
        count = len(self)

        def run(task: tuple[Record, Any]) -> tuple[Record, Result]:
            record, extra = task
            with record.opened() as item:
                new, result = function(item, extra)
                return spool.store(new, record), result

        # Each old record is let go as its turn comes, so that the disk never holds all the data twice.
        waiting = self.records[::-1]
        self.records = []
        tasks = ((waiting.pop(), extra) for extra in extras or [None] * count)
        pairs = list(self._pass(run, tasks, count))
        return OnDisk((record for record, _ in pairs), self.passes), [result for _, result in pairs]

    def only(self, wanted: Sequence[bool]) -> "OnDisk[Item]":
        return OnDisk(compress(self.records, wanted), self.passes)

    def recombined(
        self,
        steps: Sequence[tuple[Sequence[int], Any]],
        cut: Callable[[Item, Any], Any],
        join: Callable[[Sequence[Any]], New],
    ) -> "OnDisk[New]":
        spool = Spool()

        def part(index: int, extra: Any) -> Any:
            with self.records[index].opened() as item:
                return cut(item, extra)

        def run(step: tuple[Sequence[int], Any]) -> Record:
            indices, extra = step
            return spool.store(join([part(index, extra) for index in indices]))

        return OnDisk(self._pass(run, steps, len(steps)), self.passes)

    def __reduce__(self) -> Any:
        raise OddsmithError("A fit to streamed data cannot be pickled with its rows. Use its save method.")
