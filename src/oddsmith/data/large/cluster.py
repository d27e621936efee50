"""Partitions on the workers of a Dask cluster. Functions travel to them, and only results come back.

Each partition is the result of a task, so the scheduler builds it again if its worker is lost.
"""

import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import compress, count, islice
from typing import Any

import distributed

from oddsmith.data.large import tasks
from oddsmith.data.large.tasks import Shipped
from oddsmith.data.partitions import Item, New, Partitions, Result, added
from oddsmith.diagnostics import OddsmithError
from oddsmith.progress import is_watched, tracked

# How many results one task adds up.
_FAN_IN = 16
# The client fetches about this many bytes of results at a time, and never more than this many results.
_FETCHED_BYTES = 64_000_000
_MOST_FETCHED = 64


class Session:
    """The use of a cluster for one set of data.

    Given an address it opens a client, which is closed when nothing needs those data any more, or at exit.
    """

    def __init__(self, scheduler: distributed.Client | str) -> None:
        self.passes = count(1)
        self._closing: Callable[[], object] | None = None
        if isinstance(scheduler, str):
            scheduler = _open_client(scheduler)
            self._closing = weakref.finalize(self, _close_client, scheduler)
        self.client = scheduler

    def close(self) -> None:
        """A client that the user gave stays open."""
        if self._closing:
            self._closing()

    def require_same_version(self) -> None:
        # Defined here so that it is sent whole, and runs on a worker that has no oddsmith.
        def version() -> str | None:
            import pkgutil

            try:
                return pkgutil.resolve_name("oddsmith.data.large.tasks:VERSION")
            except (ImportError, AttributeError):
                return None

        self._require_open()
        # A worker that has just died gives no answer, and no task either.
        for workers in self.client.run(version, on_error="ignore").values():
            tasks.require_version(tasks.VERSION, workers)

    def submit(self, task: Callable[..., Any], *columns: Sequence[Any], **shared: Any) -> list[Any]:
        """A task for each row of the columns."""
        self._require_open()
        name = f"oddsmith-{task.__name__}-{uuid.uuid4().hex}"
        keys = [(name, number) for number in range(len(columns[0]))]
        return self.client.map(task, *columns, key=keys, **shared)

    @contextmanager
    def awaiting(self, futures: Sequence[Any]) -> Iterator[None]:
        """One pass. Whatever ends it early also frees the workers."""
        try:
            label = f"Pass {next(self.passes)}"
            if is_watched():
                for _ in tracked(
                    distributed.as_completed(futures, loop=self.client.loop), len(futures), label
                ):
                    pass
            yield
        except BaseException:
            if self.client.status == "running":
                self.client.cancel(list(futures))
            raise

    def gather(self, futures: Sequence[Any]) -> list[bytes]:
        """The pickled results, or else the error of the first partition that has one, not of the fastest."""
        try:
            try:
                return self.client.gather(list(futures))
            except Exception:
                return [future.result() for future in futures]
        except distributed.KilledWorker as error:
            raise OddsmithError(
                "Several workers died on the same partition, probably for lack of memory. "
                "Use smaller partitions, or give the workers more memory."
            ) from error
        except CancelledError as error:
            raise _not_rebuilt(error) from error

    def _require_open(self) -> None:
        if self.client.status in ("closing", "closed"):
            raise OddsmithError(
                "This needs the fitted rows, and the Dask client that held them has been closed. "
                "Ask for it while the client is open."
            )


class OnCluster(Partitions[Item]):
    """Items that are the results of `futures`."""

    def __init__(self, session: Session, futures: Iterable[Any]) -> None:
        self.session = session
        self.futures = list(futures)

    @staticmethod
    def built(
        session: Session,
        sources: Sequence[Any],
        names: Sequence[str],
        read: Callable[[Any, int], tuple[New, Result]],
        checksum: Callable[[New], int],
    ) -> tuple["OnCluster[New]", list[Result]]:
        """The item and the small result that `read` makes of each source and its number.

        An item that has to be built again must have the checksum that it first had.
        """

        def with_checksum(source: Any, number: int) -> tuple[New, tuple[int, Result]]:
            item, result = read(source, number)
            return item, (checksum(item), result)

        numbers = [pickle.dumps(number) for number in range(len(sources))]
        made = session.submit(tasks.make, sources, numbers, function=Shipped.of(with_checksum))
        # A source's memory is freed once its item is made.
        del sources
        with session.awaiting(made):
            pairs = [pickle.loads(pair) for pair in session.gather(session.submit(tasks.result, made))]
        checksums, results = zip(*pairs, strict=True)
        return OnCluster(session, session.submit(tasks.verify, made, checksums, names)), list(results)

    def __len__(self) -> int:
        return len(self.futures)

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        futures = self.session.submit(tasks.run, self.futures, function=Shipped.of(function))
        with self.session.awaiting(futures):
            # The first two results show how large the others may be.
            batch_size = 2
            largest = 1
            while futures:
                results = self._gather(futures[:batch_size])
                del futures[:batch_size]
                largest = max(largest, *map(len, results))
                batch_size = min(1 + _FETCHED_BYTES // largest, _MOST_FETCHED)
                yield from map(pickle.loads, results)

    def sum(self, function: Callable[[Item], Sequence[Any]]) -> list[Any]:
        """The workers add up the results in a fixed tree, so the client gets few however many there are."""
        sums = leaves = self.session.submit(tasks.run, self.futures, function=Shipped.of(function))
        while len(sums) > _FAN_IN:
            batches = [sums[start : start + _FAN_IN] for start in range(0, len(sums), _FAN_IN)]
            sums = self.session.submit(tasks.add, batches)
        with self.session.awaiting(leaves):
            return added(map(pickle.loads, self._gather(sums)))

    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["OnCluster[New]", list[Result]]:
        pickled = [pickle.dumps(extra) for extra in extras or [None] * len(self)]
        made = self.session.submit(tasks.make, self.futures, pickled, function=Shipped.of(function))
        results = self.session.submit(tasks.result, made)
        self.futures = []
        with self.session.awaiting(made):
            return OnCluster(self.session, made), list(map(pickle.loads, self._gather(results)))

    def only(self, wanted: Sequence[bool]) -> "OnCluster[Item]":
        return OnCluster(self.session, compress(self.futures, wanted))

    def recombined(
        self,
        steps: Sequence[tuple[Sequence[int], Any]],
        cut: Callable[[Item, Any], Any],
        join: Callable[[Sequence[Any]], New],
    ) -> "OnCluster[New]":
        sources = [self.futures[index] for indices, _ in steps for index in indices]
        extras = [pickle.dumps(extra) for indices, extra in steps for _ in indices]
        cutting = Shipped.of(lambda item, extra: (cut(item, extra), None))
        parts = iter(self.session.submit(tasks.make, sources, extras, function=cutting))
        batches = [list(islice(parts, len(indices))) for indices, _ in steps]
        return OnCluster(self.session, self.session.submit(tasks.join, batches, function=Shipped.of(join)))

    def _gather(self, futures: Sequence[Any]) -> list[bytes]:
        """Every partition has been built once, so an error from outside our tasks is a failure to rebuild it."""
        try:
            return self.session.gather(futures)
        except Exception as error:
            if isinstance(error, OddsmithError) or hasattr(error, tasks.RAISED_IN_TASK):
                raise
            raise _not_rebuilt(error) from error

    def __reduce__(self) -> Any:
        raise OddsmithError(
            "A fit to data on a cluster cannot be pickled with its rows. Use its save method."
        )


def _open_client(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OddsmithError(
            f"Cannot reach a Dask scheduler at {address!r} ({str(error)[:200]}). Check that it is running, "
            "and give its address as in tcp://host:8786."
        ) from error


def _close_client(client: distributed.Client) -> None:
    """The garbage collector may call this in the client's own thread, which cannot wait for itself."""
    if client.asynchronous:
        threading.Thread(target=client.close, daemon=True).start()
    else:
        client.close()


def _not_rebuilt(error: BaseException) -> OddsmithError:
    reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return OddsmithError(
        f"Dask has lost a partition and cannot build it again ({reason}). Fit again, from files that stay "
        "where they are rather than from scattered data."
    )
