"""A file as a stream of pieces, by the rules for reading it whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeAlias

import numpy as np
import pyarrow as pa

from oddsmith.data import delimited, grid, scanning
from oddsmith.data.columns import Codebook
from oddsmith.data.failures import reading
from oddsmith.data.files import file_format
from oddsmith.data.frames import row_numbers
from oddsmith.data.large.paths import File
from oddsmith.data.large.pieces import Piece, TextSource, cells_factor, delimited_piece, parquet_piece
from oddsmith.data.loading import load_selection
from oddsmith.data.names import Selection
from oddsmith.data.origins import located
from oddsmith.data.parquet import ParquetFile
from oddsmith.data.partitions import Result
from oddsmith.diagnostics import Note, OddsmithError

# Makes a piece, so that this can be done in another thread while the next rows are read.
PieceMaker: TypeAlias = Callable[[], Piece]

# A piece's fixed costs would outweigh the work on fewer rows, and more would gain nothing.
_FEWEST_ROWS = 256
_MOST_ROWS = 1 << 19
_SMALLEST_BLOCK = 1 << 16
# What a cell takes while it is read. Text ends up as a small code.
_NUMBER_BYTES = 8
_TEXT_BYTES = 64
# A larger file is more than a header, even one of a thousand names.
_HEADER_BYTES = 1 << 15


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Makes errors say which file they are about."""
    try:
        with reading(file.path):
            yield
    except OddsmithError as error:
        raise OddsmithError(f"In {file.name!r}: {error}") from error


def format_of(file: File) -> str:
    with reading(file.path):
        return file_format(file.path)


def with_rows(files: Sequence[File], selection: Selection) -> Sequence[File]:
    """Several files less those with only a header, as Dask writes an empty partition. One with no other stays."""
    if len(files) == 1:
        return files
    return [file for file in files if not _is_only_a_header(file, selection)] or files


def _is_only_a_header(file: File, selection: Selection) -> bool:
    if format_of(file) != "delimited" or file.path.stat().st_size > _HEADER_BYTES:
        return False
    with naming(file):
        try:
            scanning.read_head(file.path, _without_keys(selection, file))
        except grid.NoRowsError:
            return True
    return False


def used_bytes(file: File, selection: Selection) -> float:
    """About how much memory reading the selected columns whole takes. Other formats count by their size."""
    kind = format_of(file)
    stored = _without_keys(selection, file)
    with naming(file):
        if kind == "parquet":
            parquet = ParquetFile(file.path, stored)
            width = sum(_TEXT_BYTES if parquet.is_text(name) else _NUMBER_BYTES for name in parquet.names)
            return width * sum(parquet.row_groups)
        if kind != "delimited":
            return file.path.stat().st_size
        _, head = scanning.read_head(file.path, stored)
        selected = (cell for at in head.positions.values() for cell in grid.column_cells(head.sample, at))
        sample_bytes = sum(_TEXT_BYTES if cell[:1].isalpha() else _NUMBER_BYTES for cell in selected)
        sample_text = sum(len(cell) + 1 for row in head.sample for cell in row.cells)
        return delimited.text_size(file.path) * sample_bytes / sample_text


@dataclass(frozen=True)
class PieceReader(Generic[Result]):
    """Hands a file's pieces to `consume`, which may be started once more with corrected ones.

    With infinite `piece_bytes` a file is one piece. `alone` says that no other file is read with it.
    """

    selection: Selection
    piece_bytes: float
    consume: Callable[[Iterator[PieceMaker]], Result]
    alone: bool = field(kw_only=True)

    def read(self, file: File, row_groups: range | None = None) -> Result:
        """What `consume` makes of the file, or of some `row_groups` of a Parquet file."""
        kind = format_of(file)
        stored = _without_keys(self.selection, file)
        with naming(file):
            if kind == "delimited":
                return self._read_delimited(file, stored)
            if kind == "parquet":
                return self._read_parquet(file, stored, row_groups)
            return self.consume(iter([self._maker(file, partial(_whole_file, file, stored))]))

    def _read_delimited(self, file: File, stored: Selection) -> Result:
        def makers(scan: scanning.Scan) -> Iterator[PieceMaker]:
            names = list(scan.head.positions)
            for batch in _regrouped(scan.batches, self._piece_rows(len(names))):
                labels = located("file", file.name, scanning.row_labels(batch.columns[-1]))
                make = partial(delimited_piece, batch, names, labels, scan.head.mark, stored)
                yield self._maker(file, make, tuple(scan.notes), scan.codebook)

        # Another file may have 007 where this one has 7, so codes stay text until all have been seen.
        scanned = stored if self.alone else replace(stored, labels={*stored.labels, *stored.codes})
        block_size = max(self.piece_bytes / 2, _SMALLEST_BLOCK)
        return scanning.scan_delimited(
            file.path, scanned, lambda scan: self.consume(makers(scan)), block_size
        )

    def _read_parquet(self, file: File, stored: Selection, row_groups: range | None) -> Result:
        parquet = ParquetFile(file.path, stored)

        def makers(batches: Iterable[dict[str, Any]]) -> Iterator[PieceMaker]:
            first_row = 1 + sum(parquet.row_groups[: row_groups.start if row_groups else 0])
            for batch in batches:
                if count := len(next(iter(batch.values()))):
                    labels = located("file", file.name, row_numbers(first_row, count))
                    columns = {name: batch[name] for name in parquet.names}
                    yield self._maker(
                        file, partial(parquet_piece, columns, labels, stored), tuple(parquet.notes)
                    )
                    first_row += count

        return self.consume(makers(parquet.batches(self._piece_rows(len(parquet.names)), row_groups)))

    def _piece_rows(self, width: int) -> int | None:
        if np.isinf(self.piece_bytes):
            return None
        return int(np.clip(self.piece_bytes / (_NUMBER_BYTES * max(width, 1)), _FEWEST_ROWS, _MOST_ROWS))

    def _maker(
        self, file: File, make: PieceMaker, notes: Sequence[Note] = (), codebook: Codebook | None = None
    ) -> PieceMaker:
        """Adds to a piece what is known of its whole file, and the columns that its folders' names give."""
        selection = self.selection
        keys = {
            name: key for name, key in file.keys.items() if selection.everything or name in selection.wanted
        }

        def completed() -> Piece:
            piece = make()
            table = piece.table
            constants = {
                name: cells_factor(np.zeros(len(table), np.int8), [key]) for name, key in keys.items()
            }
            texts: dict[str, TextSource] = {**piece.texts, **dict.fromkeys(keys, ".")}
            table = replace(
                table,
                columns={**table.columns, **constants},
                notes=(*notes, *table.notes),
                codebook={**(codebook or {}), **table.codebook},
            )
            return Piece(piece.origin, table, texts)

        return completed


def _without_keys(selection: Selection, file: File) -> Selection:
    return replace(selection, wanted=[name for name in selection.wanted if name not in file.keys])


def _whole_file(file: File, selection: Selection) -> Piece:
    """A file of a format that cannot be read in parts. Notes on labels are made once all files are read."""
    table = load_selection(file.path, selection)
    notes = tuple(note for note in table.notes if note.kind != "labels")
    labels = located("file", file.name, table.row_labels)
    return Piece(repr(file.name), replace(table, row_labels=labels, notes=notes))


def _regrouped(batches: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    """Tables of this many rows, or one of all. The last comes only when the batches are at an end."""
    waiting: list[pa.Table] = []
    for batch in batches:
        waiting.append(batch)
        while rows is not None and sum(map(len, waiting)) > rows:
            joined = pa.concat_tables(waiting)
            yield joined[:rows]
            waiting = [joined[rows:]]
    if waiting:
        yield pa.concat_tables(waiting)
