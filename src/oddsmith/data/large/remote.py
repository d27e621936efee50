"""Dask DataFrames and files as pieces on a cluster's workers."""

import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import distributed

from oddsmith.data.columns import Table
from oddsmith.data.database import connect
from oddsmith.data.files import file_format
from oddsmith.data.large.cluster import OnCluster
from oddsmith.data.large.paths import File, kind_of
from oddsmith.data.large.pieces import Piece, frame_piece
from oddsmith.data.large.reading import Maker, naming, read_pieces, row_groups
from oddsmith.data.large.schemas import Survey, agreed, survey
from oddsmith.data.large.spool import OnDisk, Record, Spool
from oddsmith.data.names import Selection
from oddsmith.data.partitions import Dataset, Partitions
from oddsmith.diagnostics import Note, OddsmithError, listing

# The row groups of a Parquet file are joined into partitions of at least this many rows.
_PARTITION_ROWS = 500_000


def find_client(scheduler: Any) -> distributed.Client | None:
    """The given client, one for the given address, or else the user's current one if there is any."""
    if scheduler is None:
        try:
            return distributed.Client.current()
        except ValueError:
            return None
    if isinstance(scheduler, distributed.Client):
        return scheduler
    if not isinstance(scheduler, str):
        raise OddsmithError(f"scheduler is a Dask Client or an address, not {type(scheduler).__name__}.")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OddsmithError(
            f"Cannot reach a Dask scheduler at {scheduler!r} ({str(error)[:200]}). Check that it is running, "
            "and give its address as in tcp://host:8786."
        ) from error


def frame_dataset(client: distributed.Client | None, frame: Any, selection: Selection) -> Dataset:
    """With no client, Dask's own scheduler computes the partitions, and they are streamed."""
    keys = list(frame.columns)
    chosen = [keys[place] for place in selection.positions([str(key) for key in keys]).values()]
    partitions: list[Any] = []
    pieces: Partitions[Piece]
    surveys: Sequence[Survey]
    try:
        partitions = (frame if len(chosen) == len(keys) else frame[chosen]).to_delayed()
        if client is None:
            store = functools.partial(_stored, Spool())
            tasks = (
                dask.delayed(lambda part, n: store(part, n))(part, n) for n, part in enumerate(partitions)
            )
            records, surveys = zip(*dask.compute(*tasks, scheduler="threads"), strict=True)
            pieces = OnDisk(records, itertools.count(1))
            del records
        else:
            frames: OnCluster[Any] = OnCluster(client, client.compute(partitions), itertools.count(1))
            pieces, surveys = frames.replaced(_surveyed, range(len(frames)))
    except OddsmithError:
        raise
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise OddsmithError(f"Dask cannot compute {_culprit(client, partitions)}. {reason}") from error
    return agreed(pieces, surveys)


def _culprit(client: distributed.Client | None, partitions: Sequence[Any]) -> str:
    """The first partition that fails, found by halving, with the files that it reads. Dask names neither."""

    def fails(span: range) -> bool:
        try:
            dask.compute(*(dask.delayed(len)(partitions[k]) for k in span), scheduler=client or "threads")
        except Exception:
            return True
        return False

    suspects = range(len(partitions))
    while len(suspects) > 1:
        half = len(suspects) // 2
        suspects = suspects[:half] if fails(suspects[:half]) else suspects[half:]
    if not fails(suspects):
        return "the DataFrame"
    finder, partition = _FileFinder(), partitions[suspects[0]]
    finder.dump(dict(partition.dask.cull({partition.key})))
    files = f", which reads {listing(map(repr, finder.files), 5)}" if finder.files else ""
    return f"partition {suspects[0]}{files}"


class _FileFinder(cloudpickle.Pickler):
    """Collects the names of data files, wherever in a task its reader keeps them."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.files: dict[str, None] = {}

    def persistent_id(self, part: Any) -> None:
        if isinstance(part, str | Path) and kind_of(Path(part)) and "*" not in str(part):
            self.files[str(part)] = None


def _surveyed(frame: Any, number: int) -> tuple[Piece, Survey]:
    piece = frame_piece(frame, number)
    return piece, survey(piece)


def _stored(spool: Spool, frame: Any, number: int) -> tuple[Record, Survey]:
    piece, found = _surveyed(frame, number)
    return spool.store(piece), found


def files_on_cluster(
    client: distributed.Client, files: Sequence[File], selection: Selection, notes: Sequence[Note]
) -> Dataset:
    """Each worker reads its own partitions, so the files must have the same path on all of them."""

    def read(unit: tuple[File, range | None], _: None) -> tuple[Piece, Survey]:
        def whole(makers: Iterator[Maker]) -> Piece:
            return next((make() for make in makers), Piece("", Table({}, ()), {}))

        piece = read_pieces(unit[0], selection, float("inf"), whole, unit[1])
        return piece, survey(piece)

    with connect():
        found = [unit for file in files for unit in _units(file)]
    units: OnCluster[Any] = OnCluster(client, found, itertools.count(1))
    pieces, surveys = units.replaced(read)
    has_rows = [bool(each.columns) for each in surveys]
    if not any(has_rows):
        raise OddsmithError("The data have no rows.")
    return agreed(pieces.only(has_rows), list(itertools.compress(surveys, has_rows)), notes)


def _units(file: File) -> Iterator[tuple[File, range | None]]:
    """A file's partitions: runs of a Parquet file's row groups, or else the whole."""
    with naming(file):
        if file_format(file.path) != "parquet":
            yield file, None
            return
        with connect() as database:
            ends = list(itertools.accumulate(row_groups(database, file)))
    start = 0
    for end in ends:
        if end - start >= _PARTITION_ROWS or start < end == ends[-1]:
            yield file, range(start, end)
            start = end
