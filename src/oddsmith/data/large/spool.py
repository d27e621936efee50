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
from oddsmith.data.large.packing import pack, runs, unpack
from oddsmith.data.partitions import Item, New, Partitions, Result
from oddsmith.diagnostics import OddsmithError
from oddsmith.progress import tracked
from oddsmith.runtime import in_threads

_SMALLEST_FILE = 1 << 25
_ALIGNMENT = 64


class _File:
    """A temporary file that is written through the system, which reports a full disk, and read in place."""

    def __init__(self, capacity: int) -> None:
        self.stream = tempfile.TemporaryFile(prefix="oddsmith-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.stream.truncate(capacity)
        self.memory, self.filled = mmap.mmap(self.stream.fileno(), capacity), 0

    def append(self, array: Array) -> int:
        start, remaining = self.filled, array.reshape(-1).view(np.uint8)
        self.stream.seek(start)
        while len(remaining):
            remaining = remaining[self.stream.write(remaining.data) :]
        self.filled = -(-(start + array.nbytes) // _ALIGNMENT) * _ALIGNMENT
        return start


@dataclass(frozen=True, slots=True)
class _Place:
    """Where an array lies."""

    file: _File
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def array(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.file.memory, self.start)


@dataclass(frozen=True, slots=True)
class Record:
    """A stored item: the place of its pickle, then those of its arrays."""

    indices: tuple[_Place, ...]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The item, whose pages stop counting as this process's memory afterwards. It stays valid."""
        header, *arrays = views = [place.array() for place in self.indices]
        try:
            yield unpack(header, arrays)
        finally:
            for place, view in (
                zip(self.indices, views, strict=True) if hasattr(mmap, "MADV_DONTNEED") else ()
            ):
                # The system maps the neighbours of each page that is touched, up to a huge page.
                start = max(place.start - (1 << 21), 0) // mmap.PAGESIZE * mmap.PAGESIZE
                place.file.memory.madvise(mmap.MADV_DONTNEED, start, place.start + view.nbytes - start)


class Spool:
    """Stores items. A file goes with its last record, so old items make room as new ones are written."""

    def __init__(self) -> None:
        self._lock, self._written = threading.Lock(), 0
        self._file: _File | None = None

    def store(self, item: object, source: Record | None = None) -> Record:
        """If the item keeps most of the record that it was made from, that is not written again."""
        header, arrays = pack(item)
        arrays = [np.frombuffer(header, np.uint8), *arrays]
        old = [] if source is None else [(place.array(), place) for place in source.indices]
        found = runs([*(view for view, _ in old), *arrays])[len(old) :]
        known = {id(view): (place.file, place.start) for view, place in old}
        kept = sum(
            array.nbytes for array, (owner, _) in zip(arrays, found, strict=True) if id(owner) in known
        )
        if 2 * kept < sum(view.nbytes for view, _ in old):
            found, known = runs(arrays), {}
        indices = []
        for array, (owner, offset) in zip(arrays, found, strict=True):
            if id(owner) not in known:
                known[id(owner)] = self._write(np.ascontiguousarray(owner))
            file, start = known[id(owner)]
            indices.append(_Place(file, start + offset, array.dtype, array.shape))
        return Record(tuple(indices))

    def _write(self, array: Array) -> tuple[_File, int]:
        try:
            with self._lock:
                if self._file is None or self._file.filled + array.nbytes > len(self._file.memory):
                    # Files grow with the data, so that few are open.
                    self._file = _File(max(_SMALLEST_FILE, 4 * array.nbytes, self._written // 4))
                self._written += array.nbytes
                return self._file, self._file.append(array)
        except OSError as error:
            reason = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
            raise OddsmithError(
                f"Cannot hold the data in {tempfile.gettempdir()!r}: {reason}. Free some space, or set the "
                "TMPDIR environment variable to a folder on another disk."
            ) from None


class OnDisk(Partitions[Item]):
    def __init__(self, records: Iterable[Record], passes: Iterator[int]) -> None:
        self.records, self.passes = list(records), passes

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
        spool, count = Spool(), len(self)

        def run(task: tuple[Record, Any]) -> tuple[Record, Result]:
            record, extra = task
            with record.opened() as item:
                new, result = function(item, extra)
                return spool.store(new, record), result

        waiting, self.records = self.records[::-1], []
        pairs = list(self._pass(run, ((waiting.pop(), extra) for extra in extras or [None] * count), count))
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

        def part(place: int, extra: Any) -> Any:
            with self.records[place].opened() as item:
                return cut(item, extra)

        def run(step: tuple[Sequence[int], Any]) -> Record:
            return spool.store(join([part(place, step[1]) for place in step[0]]))

        return OnDisk(self._pass(run, steps, len(steps)), self.passes)

    def __reduce__(self) -> Any:
        raise OddsmithError("A fit to streamed data cannot be pickled with its rows. Use its save method.")
