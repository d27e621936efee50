"""A file as a stream of pieces, by the rules for reading it whole."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from oddsmith.data import categories, delimited, parquet, scanning
from oddsmith.data.columns import Table
from oddsmith.data.database import Relation, connect, path_literal
from oddsmith.data.files import file_format, reading
from oddsmith.data.frames import row_numbers
from oddsmith.data.large.paths import File
from oddsmith.data.large.pieces import Piece, batch_piece, cells_factor
from oddsmith.data.loading import load_table
from oddsmith.data.names import Selection
from oddsmith.data.origins import located
from oddsmith.data.partitions import Result
from oddsmith.diagnostics import Note, OddsmithError

# Makes a piece, so that this can be done in another thread while the next rows are read.
Maker: TypeAlias = Callable[[], Piece]

_FEWEST_ROWS, _MOST_ROWS = 256, 1 << 19
# What DuckDB's result and its conversion take for a cell of text, which ends up as a small code.
_TEXT_BYTES = 64


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Makes errors say which file they are about."""
    try:
        with reading(file.path):
            yield
    except OddsmithError as error:
        if file.path.name in str(error).partition(" (")[0]:
            raise
        raise OddsmithError(f"In {file.name!r}: {error}") from error


def own_columns(file: File, selection: Selection) -> Selection:
    return replace(selection, wanted=[name for name in selection.wanted if name not in file.keys])


def used_bytes(file: File, selection: Selection) -> float:
    """About how much memory reading the selected columns whole takes. Other formats count by their size."""
    with naming(file):
        kind, selection = file_format(file.path), own_columns(file, selection)
        if kind == "parquet":
            with connect() as database:
                relation, _ = parquet.parquet_relation(database, file.path, selection)
                width = sum(_TEXT_BYTES if kind.id == "varchar" else 8 for kind in relation.types)
                return width * sum(row_groups(database, file))
        if kind != "delimited":
            return file.path.stat().st_size
        layout, _ = delimited.split_file(
            file.path, delimited.find_dialect(file.path, selection.wanted), selection
        )
        cells = [cell for row in layout.sample for cell in row.cells]
        chosen = [row.cells[place] for row in layout.sample for place in layout.positions.values()]
        needed = sum(_TEXT_BYTES if cell[:1].isalpha() else 8 for cell in chosen)
        return _text_bytes(file) * needed / (sum(map(len, cells)) + len(cells) + 1)


def _text_bytes(file: File) -> float:
    """The size of a delimited file's text. If it is compressed, its start shows by how much."""
    import gzip

    size = file.path.stat().st_size
    if not delimited.is_gzip(file.path):
        return size
    with file.path.open("rb") as packed, gzip.open(packed) as text:
        return size * len(text.read(1 << 23)) / packed.tell()


def row_groups(database: Any, file: File) -> list[int]:
    """The number of rows in each row group of a Parquet file."""
    query = (
        f"SELECT DISTINCT row_group_id, row_group_num_rows FROM parquet_metadata({path_literal(file.path)})"
    )
    return [rows for _, rows in sorted(database.sql(query).fetchall())]


def read_pieces(
    file: File,
    selection: Selection,
    piece_bytes: float,
    consume: Callable[[Iterator[Maker]], Result],
    rows: range | None = None,
) -> Result:
    """What `consume` makes of the file's pieces, or of some `rows` of a Parquet file.

    `consume` may be started again, with corrected pieces. With infinite `piece_bytes` there is only one.
    """
    own = own_columns(file, selection)
    categoricals: dict[str, categories.Categorical] = {}

    def finished(make: Maker, notes: Callable[[Table], Iterable[Note]]) -> Piece:
        piece = make()
        keys = {
            name: key for name, key in file.keys.items() if selection.everything or name in selection.wanted
        }
        constants = {
            name: cells_factor(np.zeros(len(piece.table), np.int8), [key]) for name, key in keys.items()
        }
        table = Table(
            {**piece.table.columns, **constants},
            piece.table.row_labels,
            (*piece.table.notes, *notes(piece.table)),
        )
        return Piece(piece.origin, table, {**piece.texts, **dict.fromkeys(keys, ".")})

    def stream(scan: scanning.Scan, dialect: delimited.Dialect | None) -> Result:
        def notes(table: Table) -> list[Note]:
            return [*scan.notes, *(delimited.encoding_notes(table, dialect) if dialect else ())]

        def makers() -> Iterator[Maker]:
            first = scan.first_row
            for batch in _batches(scan.relation, piece_bytes):
                numbers = batch.columns[-1].to_numpy() if first is None else row_numbers(first, len(batch))
                first = None if first is None else first + len(batch)
                labels = located("file", file.name, numbers)
                mark = scan.mark if dialect else None
                make = partial(batch_piece, batch, list(scan.names), labels, mark, categoricals)
                yield partial(finished, make, notes)

        return consume(makers())

    with naming(file):
        kind = file_format(file.path)
        if kind == "delimited":
            dialect = delimited.find_dialect(file.path, own.wanted)
            return scanning.scan_delimited(file.path, dialect, own, partial(stream, dialect=dialect))
        if kind != "parquet":
            return consume(iter([partial(finished, partial(_whole, file, own), lambda _: ())]))
        with connect() as database:
            # DuckDB would hold whole row groups, which can be huge, for each of its threads.
            database.execute("SET threads = 1; SET disable_parquet_prefetching = true")
            relation, names = parquet.parquet_relation(database, file.path, own, rows)
            categoricals = categories.file_categoricals(file.path, own, rows)
            notes = list(categories.order_notes(categoricals))
            return stream(scanning.Scan(relation, names, ".", 1 + (rows.start if rows else 0), notes), None)


def _whole(file: File, selection: Selection) -> Piece:
    """A file of a format that cannot be read in parts."""
    table = load_table(file.path, selection.wanted, everything=selection.everything)
    notes = tuple(note for note in table.notes if note.kind != "labels")
    return Piece(
        repr(file.name), Table(table.columns, located("file", file.name, table.row_labels), notes), {}
    )


def _batches(relation: Relation, piece_bytes: float) -> Iterator[Any]:
    """The relation as Arrow batches. DuckDB's errors, which Arrow passes on as text, get their types back."""
    import duckdb

    rows = int(np.clip(piece_bytes / (8 * len(relation.types)), _FEWEST_ROWS, _MOST_ROWS))
    try:
        with relation.to_arrow_reader(rows) as reader:
            yield from filter(len, reader if np.isfinite(piece_bytes) else [reader.read_all()])
    except OSError as error:
        kinds = {
            "Conversion Error": duckdb.ConversionException,
            "Invalid Input Error": duckdb.InvalidInputException,
            "Out of Memory Error": duckdb.OutOfMemoryException,
        }
        raise kinds.get(str(error).partition(":")[0], duckdb.Error)(str(error)) from error
