"""Choosing where the data are kept: in memory, in a temporary file or on a cluster."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oddsmith.data import load_table
from oddsmith.data.columns import Table
from oddsmith.data.database import connect
from oddsmith.data.large.limit import default_limit, parse_limit
from oddsmith.data.large.paths import File, find_files, is_several
from oddsmith.data.names import Selection
from oddsmith.data.partitions import Dataset, Listed, joined
from oddsmith.diagnostics import Note, OddsmithError, import_extra, in_bytes
from oddsmith.runtime import in_threads, thread_count

if TYPE_CHECKING:
    from oddsmith.data.large.reading import Maker

# A piece of this size is quick to work through, and its fixed costs are small beside that.
PIECE_BYTES = 24e6
# A file below this size is read at once, unless a limit is given: asking would take as long as the fit.
_TINY_FILE = 1 << 18


@dataclass(frozen=True)
class Plan:
    """How data will be read: as "memory", "stream" or "cluster". Making a plan reads no rows."""

    way: str
    data: Any
    selection: Selection
    sheet: str | int | None = None
    files: Sequence[File] = ()
    notes: tuple[Note, ...] = ()
    limit: float = float("inf")
    client: Any = None

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files to be read, by names that survive a change of the working folder."""
        if self.files or not isinstance(self.data, str | os.PathLike):
            return tuple(file.path for file in self.files)
        return (Path(self.data).expanduser().absolute(),)

    @property
    def piece_bytes(self) -> float:
        """A few pieces for each thread are in memory at a time, in up to three forms."""
        return min(PIECE_BYTES, self.limit / (8 * thread_count()))


def is_dask(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] in ("dask", "dask_expr") and hasattr(data, "columns")


def plan_for(
    data: Any,
    selection: Selection,
    sheet: str | int | None = None,
    memory_limit: object = None,
    scheduler: Any = None,
) -> Plan:
    limit, is_path = parse_limit(memory_limit), isinstance(data, str | os.PathLike)
    if scheduler is not None and not (is_path or is_dask(data)):
        raise OddsmithError("scheduler is for a path or a Dask DataFrame. A table in memory is fitted here.")
    if not (is_path or is_dask(data)):
        return Plan("memory", data, selection, sheet)
    path = Path(data).expanduser() if is_path else None
    several = path is None or is_several(path)
    if sheet is not None:
        if several or scheduler is not None:
            raise OddsmithError("Only a single Excel file has sheets. Leave out the sheet option.")
        return Plan("memory", data, selection, sheet)
    files, notes = ([], ()) if path is None else find_files(path)
    if path is None or scheduler is not None:
        import_extra("distributed", "dask")
        from oddsmith.data.large.remote import find_client

        client = find_client(scheduler)
        return Plan(
            "cluster" if client else "stream",
            data,
            selection,
            None,
            files,
            notes,
            limit or default_limit(),
            client,
        )
    if not several and (not path.is_file() or (limit is None and path.stat().st_size < _TINY_FILE)):
        return Plan("memory", data, selection)
    limit = limit or default_limit()
    way = "stream" if _exceeds(files, selection, limit) else "memory"
    return Plan(way, data, selection, None, files if several or way == "stream" else (), notes, limit)


def _exceeds(files: Sequence[File], selection: Selection, limit: float) -> bool:
    from oddsmith.data.large.reading import used_bytes

    with connect():
        sizes = (used_bytes(file, selection) for file in files)
        return any(total > limit for total in itertools.accumulate(sizes))


def load(plan: Plan) -> Table | Dataset:
    """The planned columns: a table if they are in memory."""
    if is_dask(plan.data) or plan.way == "cluster":
        from oddsmith.data.large import remote

        if plan.files:
            dataset = remote.files_on_cluster(plan.client, plan.files, plan.selection, plan.notes)
        else:
            dataset = remote.frame_dataset(plan.client, plan.data, plan.selection)
    elif plan.files:
        dataset = _read_files(plan)
    else:
        return load_table(
            plan.data, plan.selection.wanted, everything=plan.selection.everything, sheet=plan.sheet
        )
    dataset = replace(dataset, limit=plan.limit, several_files=len(plan.files) > 1)
    return _as_one(dataset) if plan.way == "memory" else dataset


def require_memory(plan: Plan, purpose: str, alternative: str = "") -> None:
    """Refuse, before any row is read, data that will not be in memory."""
    if plan.way == "memory":
        return
    if plan.files and plan.way == "stream":
        cause = f"the used columns exceed the memory limit of {in_bytes(plan.limit)}"
        remedy = "If they do fit, read them first with om.read; else take a sample of the rows"
    else:
        cause, remedy = (
            "these data are for Dask",
            "Give the result of .compute(), or the path with no scheduler",
        )
    raise OddsmithError(
        f"{purpose} needs all the rows in one machine's memory, and {cause}. {remedy}. {alternative}".strip()
    )


def load_in_memory(plan: Plan, purpose: str) -> Table:
    require_memory(plan, purpose)
    table = load(plan)
    assert isinstance(table, Table)
    return table


def _read_files(plan: Plan) -> Dataset:
    from oddsmith.data.large.reading import read_pieces
    from oddsmith.data.large.schemas import Survey, agreed, survey
    from oddsmith.data.large.spool import OnDisk, Spool
    from oddsmith.progress import tracked

    spool = Spool()

    def keep(make: "Maker") -> tuple[Any, Survey]:
        piece = make()
        return spool.store(piece) if plan.way == "stream" else piece, survey(piece)

    def consume(makers: Iterator["Maker"]) -> list[tuple[Any, Survey]]:
        kept = in_threads(keep, makers)
        return list(tracked(kept, None, "Reading") if len(plan.files) == 1 else kept)

    files = tracked(plan.files, len(plan.files), "Reading")
    with connect():
        pairs = [
            pair for file in files for pair in read_pieces(file, plan.selection, plan.piece_bytes, consume)
        ]
    if not pairs:
        raise OddsmithError("The data have no rows.")
    items, surveys = [item for item, _ in pairs], [each for _, each in pairs]
    pieces = OnDisk(items, itertools.count(1)) if plan.way == "stream" else Listed(items)
    del pairs, items
    return agreed(pieces, surveys, plan.notes)


def _as_one(dataset: Dataset) -> Table:
    from oddsmith.data.origins import joined_labels

    tables = list(dataset.tables.map(lambda table: table))
    columns = {name: joined([table.columns[name] for table in tables]) for name in dataset.template.columns}
    return Table(
        columns,
        joined_labels([table.row_labels for table in tables], dataset.several_files),
        dataset.template.notes,
    )
