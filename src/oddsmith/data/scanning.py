"""The one route for delimited text, of any size: Arrow parses a block of rows at a time, on all cores.

Arrow takes every cell as text, so no column's content can stop the parsing. A selected column whose first rows
are plain numbers is then converted block by block. If a later cell of it is anything else, the file is read once
more with that column as text. `text.read_column` judges all text, so a late cell counts as an early one does.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.data import grid, spelling
from oddsmith.data.columns import Array, Codebook, Description, Factor, Spelling, Table
from oddsmith.data.delimited import UNDECODABLE, Dialect, find_dialect, split_cells, text_blocks
from oddsmith.data.grid import TableHead
from oddsmith.data.names import Selection
from oddsmith.data.splitting import data_rows, split_block
from oddsmith.data.text import EXACT, ReadColumn, dash_notes, narrowed, read_cells, read_column, table_of
from oddsmith.diagnostics import Note, OddsmithError

Result = TypeVar("Result")
# A column of text.
Cells: TypeAlias = pa.ChunkedArray

# Large enough that Python's share of the work is slight, and small enough to keep all cores busy.
BLOCK_SIZE = 1 << 22
_HEAD_BLOCK_SIZE = 1 << 16
_GAPS = pa.array(sorted({*spelling.MISSING, *spelling.GAPS, *map(str.upper, spelling.GAPS)}))
_NO_TEXT = pa.scalar(None, pa.string())
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
# A whole number as a program writes it, so that no two texts are one number.
_PLAIN_CODE = r"^(0|-?[1-9][0-9]*)$"


@dataclass(frozen=True)
class Scan:
    """A file's selected columns, to be read once.

    Each of the `batches` is an Arrow table with the columns of `head.positions`, as floats or as raw text, and
    then the rows' numbers. `notes` grows as they are read. The `codebook` describes the columns of floats.
    """

    head: TableHead
    batches: Iterator[pa.Table]
    notes: list[Note]
    codebook: Codebook


@dataclass(frozen=True)
class _NumberFormat:
    """What a column's first rows foretell. If it `is_whole`, no cell showed the `mark`, which is the file's."""

    mark: Literal[".", ","]
    is_whole: bool
    is_code: bool
    has_gaps: bool


class _NotPlainError(Exception):
    """Some columns that began as plain numbers went on with something else."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


def read_head(path: Path, selection: Selection) -> tuple[Dialect, TableHead]:
    """How the file is written, and how its table starts."""
    dialect = find_dialect(path, selection.wanted)
    with closing(text_blocks(path, dialect, _HEAD_BLOCK_SIZE)) as blocks:
        first_block = next(blocks, "")
        cells = (split_cells(block, dialect.separator) for block in chain([first_block], blocks))
        rows = list(islice(grid.filled_rows(chain.from_iterable(cells)), grid.HEAD_ROWS))
    # With commas, a field too many is more often a decimal comma than a row name, unless R's quotes show it.
    row_names = dialect.separator != "," or all(line[:1] == '"' for line in first_block.split("\n", 2)[:2])
    head = grid.find_head(rows, selection, dialect.mark, row_names=row_names)
    if dialect.separator == "," and head.mark == ",":
        # A program that separates by commas writes none as a decimal mark, so each column must show its own.
        head = replace(head, mark="?")
    return dialect, head


def scan_delimited(
    path: Path, selection: Selection, consume: Callable[[Scan], Result], block_size: float = float("inf")
) -> Result:
    """What `consume` makes of the file's columns. It is started once more if some turn out not to be numbers."""
    dialect, head = read_head(path, selection)
    formats = {name: form for name in head.positions if (form := _number_format(name, head))}
    size = int(min(block_size, BLOCK_SIZE))
    run = _threaded_map if path.stat().st_size > size else map

    def scan() -> Result:
        notes = list(head.notes)
        codebook = {
            name: Description(spelling=Spelling(form.mark))
            for name, form in formats.items()
            if not form.is_whole
        }
        with closing(text_blocks(path, dialect, size)) as blocks:
            split = run(partial(split_block, separator=dialect.separator, head=head), blocks)
            convert = partial(_converted, head=head, formats=formats, encoding=dialect.encoding)
            converted = run(convert, data_rows(split, head, dialect.separator, notes))
            return consume(Scan(head, _plain_batches(converted, notes), notes, codebook))

    try:
        return scan()
    except _NotPlainError as error:
        formats = {name: form for name, form in formats.items() if name not in error.names}
    return scan()


def collect(scan: Scan) -> Table:
    """The scanned columns in memory."""
    *columns, numbers = pa.concat_tables(scan.batches).columns
    rows = row_labels(numbers)
    read = {}
    for name in scan.head.positions:
        # Each column's blocks are freed as soon as it is whole.
        cells = columns.pop(0)
        if pa.types.is_floating(cells.type):
            read[name] = ReadColumn(narrowed(as_array(cells)))
        else:
            read[name] = read_column(name, *encoded(cells), rows, scan.head.mark, scan.head.selection)
        if cells.nbytes > BLOCK_SIZE:
            pa.default_memory_pool().release_unused()
    table = table_of(read, rows, scan.notes)
    return replace(table, codebook={**scan.codebook, **table.codebook})


def as_array(column: pa.ChunkedArray) -> Array:
    """A copy of a column of numbers, with NaN for null. Arrow's own memory would be read-only."""
    return np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks])


def encoded(cells: pa.Array | pa.ChunkedArray) -> tuple[Array, list[str]]:
    """Each row's index into the column's distinct texts, or -1 for null, and those texts."""
    dictionary = cells.dictionary_encode()
    if isinstance(dictionary, pa.ChunkedArray):
        dictionary = dictionary.combine_chunks()
    return dictionary.indices.fill_null(-1).to_numpy(), dictionary.dictionary.to_pylist()


def row_labels(numbers: pa.ChunkedArray) -> Any:
    """Rising row numbers as labels, which take no memory if no row was skipped."""
    import pandas as pd

    first, last = numbers[0].as_py(), numbers[-1].as_py()
    return pd.RangeIndex(first, last + 1) if last + 1 - first == len(numbers) else as_array(numbers)


def _threaded_map(function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    """The runtime is imported late, since it loads the compiler, which reading a small file does not need."""
    from oddsmith.runtime import in_threads

    return in_threads(function, items)


def _number_format(name: str, head: TableHead) -> _NumberFormat | None:
    """The format of a column whose first rows Arrow converts to the numbers that `read_column` sees in them."""
    selection = head.selection
    if name in selection.labels:
        return None
    cells = grid.column_cells(head.sample, head.positions[name])
    column, _, spelt = read_cells(name, cells, range(len(cells)), head.mark, selection)
    if isinstance(column, Factor) or column.dtype.kind in "mM":
        return None
    shown_mark = spelt.decimal_mark if spelt else None
    form = _NumberFormat(
        mark=shown_mark or ("," if head.mark == "," else "."),
        is_whole=shown_mark is None,
        is_code=name in selection.codes or name in selection.identifiers,
        has_gaps=bool(np.isnan(column).any()),
    )
    return form if _plain_numbers(pa.chunked_array([cells], pa.string()), form) else None


def _plain_numbers(cells: Cells, form: _NumberFormat) -> tuple[pa.ChunkedArray, list[str]] | None:
    """The cells as floats, and the texts that stood for missing values; None if any cell needs more thought."""
    # Looking for gaps and padding takes as long as the conversion, and most columns have none.
    if not form.has_gaps and (numbers := _as_floats(cells, form)) is not None:
        return numbers, []
    cells = pc.ascii_trim_whitespace(cells)
    is_gap = pc.is_in(cells, _GAPS)
    numbers = _as_floats(pc.if_else(is_gap, _NO_TEXT, cells), form)
    return None if numbers is None else (numbers, cells.filter(is_gap).unique().to_pylist())


def _as_floats(cells: Cells, form: _NumberFormat) -> pa.ChunkedArray | None:
    if form.is_code and not _all(pc.match_substring_regex(cells, _PLAIN_CODE)):
        return None
    if form.mark == ",":
        cells = pa.chunked_array(map(_with_marks_swapped, cells.chunks), cells.type)
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    if (form.is_whole or form.is_code) and not _suit_whole_numbers(cells, numbers):
        return None
    return numbers


def _with_marks_swapped(cells: pa.Array) -> pa.Array:
    """Commas as points, and points as commas, so that a point fails the conversion."""
    validity, offsets, characters = cells.buffers()
    swapped = pa.py_buffer(bytes(characters or b"").translate(_SWAP_MARKS))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, swapped], offset=cells.offset)


def _all(truths: pa.ChunkedArray) -> bool:
    return pc.all(truths, min_count=0).as_py()


def _suit_whole_numbers(cells: Cells, numbers: pa.ChunkedArray) -> bool:
    """Among whole numbers, a long identifier would lose digits as a float, and 1.250 may mean 1250."""
    if (pc.max(pc.abs(numbers)).as_py() or 0) >= EXACT:
        return False
    has_point = pc.match_substring(cells, ".")
    if not pc.any(has_point).as_py():
        return True
    return spelling.decimal_mark(cells.filter(has_point)[: grid.HEAD_ROWS].to_pylist(), "?") == "."


def _converted(
    rows: pa.Table, head: TableHead, formats: Mapping[str, _NumberFormat], encoding: str
) -> tuple[dict[str, Any], pa.ChunkedArray, list[Note]]:
    """The selected columns, with None for any whose numbers are not plain; the rows' numbers; and notes."""
    columns: dict[str, Any] = {}
    notes: list[Note] = []
    for name, position in head.positions.items():
        cells = rows.column(position)
        if name not in formats:
            columns[name] = cells
        elif plain := _plain_numbers(cells, formats[name]):
            columns[name], gaps = plain
            notes += dash_notes(name, gaps)
        else:
            columns[name] = None
        notes += _encoding_notes(name, None if name in formats else cells, rows["row"], encoding)
    return columns, rows["row"], notes


def _encoding_notes(name: str, cells: Cells | None, numbers: pa.ChunkedArray, encoding: str) -> list[Note]:
    """Refuse text that could not be decoded. A legacy encoding is a guess, so show a text that depends on it."""
    examples = [] if name.isascii() else [name]
    if cells is not None and not _all(is_ascii := pc.string_is_ascii(cells)):
        if (undecodable := pc.index(pc.match_substring(cells, UNDECODABLE), True).as_py()) >= 0:
            raise OddsmithError(
                f"Column {name!r}, row {numbers[undecodable]}: the text is not {encoding} like the rest. The file "
                "mixes text encodings or is damaged. Save it again as UTF-8."
            )
        examples.append(cells[pc.index(is_ascii, False).as_py()].as_py())
    if encoding.startswith(("ascii", "utf")) or not examples:
        return []
    message = (
        f"The file is not UTF-8 and was read as {encoding}, which gives {examples[0][:60]!r}. "
        "If that is misspelled, save the file as CSV UTF-8."
    )
    return [Note("encoding", (name,), message)]


def _plain_batches(
    converted: Iterable[tuple[dict[str, Any], pa.ChunkedArray, list[Note]]], notes: list[Note]
) -> Iterator[pa.Table]:
    """The converted blocks. After one that is not plain, the rest are only searched for more such columns."""
    not_plain: set[str] = set()
    for columns, numbers, block_notes in converted:
        not_plain.update(name for name, column in columns.items() if column is None)
        for note in block_notes:
            is_repeat = note.kind == "encoding" and any(earlier.kind == "encoding" for earlier in notes)
            if not is_repeat and note not in notes:
                notes.append(note)
        if not not_plain:
            yield pa.Table.from_arrays([*columns.values(), numbers], [*columns, "row"])
    if not_plain:
        raise _NotPlainError(not_plain)
