"""Partitions on the workers of a Dask cluster. Functions travel to them, and only results come back.

Each partition is the result of a task, so the scheduler builds it again if its worker is lost.
"""

import io
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import cloudpickle
import distributed
import numpy as np

from oddsmith.data.large.allocator import memory_reused
from oddsmith.data.large.packing import size_of
from oddsmith.data.partitions import Item, New, Partitions, Result, added
from oddsmith.diagnostics import OddsmithError
from oddsmith.progress import is_watched, tracked
from oddsmith.runtime import serial_blas

# How many results one task adds up.
_FAN = 16
# The client takes about this many bytes of results at a time, and never more than `_MOST_TAKEN` results.
_TAKEN_BYTES, _MOST_TAKEN = 64_000_000, 64


@dataclass(frozen=True, eq=False)
class _Held:
    """An item on a worker, with the result of making it. Its size tells Dask what it costs to keep or move."""

    item: Any
    result: bytes
    size: int

    def __sizeof__(self) -> int:
        return self.size

    def __reduce__(self) -> Any:
        return _unsealed, (_sealed(self.item), self.result, self.size)


def _sealed(value: object) -> bytes:
    """Dask would deliver bare arrays unaligned or read-only, which compiled code does not take."""
    return pickle.dumps(value, protocol=4)


def _unsealed(item: bytes, result: bytes, size: int) -> _Held:
    return _Held(pickle.loads(item), result, size)


def _run(source: Any, payload: bytes) -> bytes:
    with serial_blas(), memory_reused():
        return _sealed(pickle.loads(payload)(source.item if isinstance(source, _Held) else source))


def _make(source: Any, extra: bytes, payload: bytes) -> _Held:
    with serial_blas():
        own = source.item if isinstance(source, _Held) else source
        item, result = pickle.loads(payload)(own, pickle.loads(extra))
    return _Held(item, _sealed(result), size_of(item))


def _join(parts: Sequence[_Held], payload: bytes) -> _Held:
    item = pickle.loads(payload)([part.item for part in parts])
    return _Held(item, b"", size_of(item))


def _result(held: _Held) -> bytes:
    return held.result


def _add(results: Sequence[bytes]) -> bytes:
    with np.errstate(all="ignore"):
        return _sealed(added(map(pickle.loads, results)))


class _Shipper(cloudpickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        """A compiled function goes by name. Numba would send its code, to be compiled anew by each worker."""
        if hasattr(type(part), "get_call_template") and "<locals>" not in part.__qualname__:
            from pkgutil import resolve_name

            return resolve_name, (f"{part.__module__}:{part.__qualname__}",)
        return super().reducer_override(part)


def _shipped(function: object) -> bytes:
    file = io.BytesIO()
    _Shipper(file).dump(function)
    return file.getvalue()


class OnCluster(Partitions[Item]):
    def __init__(self, client: distributed.Client, futures: Iterable[Any], passes: Iterator[int]) -> None:
        self.client, self.futures, self.passes = client, list(futures), passes

    def __len__(self) -> int:
        return len(self.futures)

    def submit(self, task: Callable[..., Any], *columns: Sequence[Any], **shared: Any) -> list[Any]:
        """A task for each row of the columns."""
        if self.client.status in ("closing", "closed"):
            raise OddsmithError(
                "This needs the fitted rows, and the Dask client that held them has been closed. "
                "Ask for it while the client is open."
            )
        name = f"oddsmith{task.__name__.replace('_', '-')}-{uuid.uuid4().hex}"
        keys = [(name, place) for place in range(len(columns[0]))]
        return self.client.map(task, *columns, key=keys, **shared)

    @contextmanager
    def _awaiting(self, futures: Sequence[Any]) -> Iterator[None]:
        """One pass. Whatever ends it early also frees the workers."""
        try:
            label = f"Pass {next(self.passes)}"
            if is_watched():
                for _ in tracked(
                    distributed.as_completed(futures, loop=self.client.loop), len(futures), label
                ):
                    pass
            yield
        except BaseException as error:
            if self.client.status == "running":
                self.client.cancel([future for future in futures if future is not None])
            if isinstance(error, distributed.KilledWorker):
                raise OddsmithError(
                    "Several workers died on the same partition, probably for lack of memory. "
                    "Use smaller partitions, or give the workers more memory."
                ) from error
            raise

    def _gathered(self, futures: Sequence[Any]) -> list[bytes]:
        """The sealed results, or else the error of the first partition that has one, not of the fastest."""
        try:
            return self.client.gather(list(futures))
        except Exception:
            return [future.result() for future in futures]

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        futures = self.submit(_run, self.futures, payload=_shipped(function))
        with self._awaiting(futures):
            count, largest = 2, 1
            while futures:
                results = self._gathered(futures[:count])
                del futures[:count]
                largest = max(largest, *map(len, results))
                count = min(1 + _TAKEN_BYTES // largest, _MOST_TAKEN)
                yield from map(pickle.loads, results)

    def sum(self, function: Callable[[Item], Sequence[Any]]) -> list[Any]:
        """The workers add up the results in a fixed tree, so the client gets few however many there are."""
        sums = leaves = self.submit(_run, self.futures, payload=_shipped(function))
        while len(sums) > _FAN:
            sums = self.submit(_add, [sums[start : start + _FAN] for start in range(0, len(sums), _FAN)])
        with self._awaiting(leaves):
            return added(map(pickle.loads, self._gathered(sums)))

    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["OnCluster[New]", list[Result]]:
        own = [pickle.dumps(extra) for extra in extras or [None] * len(self)]
        made = self.submit(_make, self.futures, own, payload=_shipped(function))
        results, self.futures = self.submit(_result, made), []
        with self._awaiting(made):
            return OnCluster(self.client, made, self.passes), list(map(pickle.loads, self._gathered(results)))

    def only(self, wanted: Sequence[bool]) -> "OnCluster[Item]":
        return OnCluster(self.client, compress(self.futures, wanted), self.passes)

    def recombined(
        self,
        steps: Sequence[tuple[Sequence[int], Any]],
        cut: Callable[[Item, Any], Any],
        join: Callable[[Sequence[Any]], New],
    ) -> "OnCluster[New]":
        sources = [self.futures[place] for indices, _ in steps for place in indices]
        extras = [pickle.dumps(extra) for indices, extra in steps for _ in indices]
        parts = iter(
            self.submit(_make, sources, extras, payload=_shipped(lambda *given: (cut(*given), None)))
        )
        batches = [list(islice(parts, len(indices))) for indices, _ in steps]
        return OnCluster(self.client, self.submit(_join, batches, payload=_shipped(join)), self.passes)

    def __reduce__(self) -> Any:
        raise OddsmithError(
            "A fit to data on a cluster cannot be pickled with its rows. Use its save method."
        )
