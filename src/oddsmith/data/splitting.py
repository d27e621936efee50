"""Blocks of delimited text to the rows of their table, as Arrow tables of text. No row is lost on the way.

Such a table has a column for each field, and then "row", the number that a spreadsheet would show.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from oddsmith.data import grid, spelling
from oddsmith.data.columns import Array
from oddsmith.data.delimited import split_cells
from oddsmith.data.grid import Row, TableHead
from oddsmith.diagnostics import Note, OddsmithError

# Around a cell. Files that were joined have a byte order mark before each header.
_PADDING = " \t\n\u00a0\ufeff"


@dataclass(frozen=True)
class SplitBlock:
    """A block's `count` rows, numbered from 1.

    `regular` has those with the usual number of fields, less the empty ones and repeats of the header.
    `ragged` has those with another number. `ends_open` says that the last row's quote is never closed.
    """

    regular: pa.Table
    ragged: Sequence[Row]
    count: int
    has_line_breaks: bool
    ends_open: bool


def split_block(text: str, separator: str, head: TableHead) -> SplitBlock:
    ragged = []

    def set_aside(row: csv.InvalidRow) -> str:
        ragged.append(Row(row.number, next(split_cells(row.text, separator))))
        return "skip"

    # The added line is a last, empty row, unless an open quote swallows it.
    content = text.encode() + b"\n"
    names = [str(position) for position in range(head.field_count)]
    table = csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    count = len(table) + len(ragged)
    numbers = np.delete(np.arange(1, count + 1), [row.number - 1 for row in ragged])
    table = table.append_column("row", pa.array(numbers))
    ends_open = not len(table) or numbers[-1] != count or any(_as_rows(table[-1:])[0].cells)
    regular = table[:-1]
    skipped = np.append(_rows_like(regular, [""] * len(names)), _rows_like(regular, head.header.cells))
    if len(skipped):
        regular = regular.take(np.delete(np.arange(len(regular)), skipped))
    has_line_breaks = b'"' in content and content.count(b"\n") > count
    return SplitBlock(regular, ragged, count - 1, has_line_breaks, ends_open)


def data_rows(
    blocks: Iterable[SplitBlock], head: TableHead, separator: str, notes: list[Note]
) -> Iterator[pa.Table]:
    """The rows of data. The last few are held back, to see whether they are totals or footnotes."""
    rows_before = 0
    held: list[pa.Table] = []
    for block in blocks:
        if block.ends_open:
            raise _open_quote(rows_before + block.count + 1)
        table = _below_header(block, rows_before, head)
        if block.has_line_breaks:
            _refuse_swallowed_rows(table, head, separator)
        rows_before += block.count
        table = pa.concat_tables([*held, table])
        foot_start = max(len(table) - grid.FOOT_ROWS, 0)
        held = [table[foot_start:]]
        if foot_start:
            yield _complete(table[:foot_start], head)
    (foot,) = held
    if count := len(grid.without_footnotes(_as_rows(foot), head, notes)):
        yield _complete(foot[:count], head)


def _rows_like(table: pa.Table, cells: Sequence[str]) -> Array:
    """The indices of the rows that start with these cells, padding apart."""
    indices = np.arange(len(table))
    for position, (column, cell) in enumerate(zip(table.columns[:-1], cells, strict=False)):
        candidates = column.take(indices) if position else column
        is_like = pc.equal(pc.utf8_trim(candidates, _PADDING), pa.scalar(cell.strip(_PADDING), pa.string()))
        indices = indices[is_like.to_numpy()]
        if not len(indices):
            break
    return indices


def _below_header(block: SplitBlock, rows_before: int, head: TableHead) -> pa.Table:
    """All the block's rows of the table, numbered within the file. The fields that a row lacks are null."""
    numbers = block.regular["row"].to_numpy() + rows_before
    table = block.regular.set_column(head.field_count, "row", pa.array(numbers))
    table = table[int(np.searchsorted(numbers, head.end, "right")) :]
    ragged = [Row(number + rows_before, cells) for number, cells in block.ragged]
    ragged = [row for row in ragged if row.number > head.end and grid.is_data(row, head)]
    if not ragged:
        return table
    for row in ragged:
        if len(row.cells) > head.field_count:
            grid.require_complete(row, head)
    records = [{**dict(zip(table.column_names[:-1], cells, strict=False)), "row": n} for n, cells in ragged]
    return pa.concat_tables([table, pa.Table.from_pylist(records, table.schema)]).sort_by("row")


def _as_rows(table: pa.Table) -> list[Row]:
    records = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [Row(number, [cell for cell in cells if cell is not None]) for *cells, number in records]


def _complete(table: pa.Table, head: TableHead) -> pa.Table:
    """The table, unless a row lacks a field or has text beyond the header's last."""
    suspects = table.column(len(head.names) - 1).is_null()
    for position in range(head.named_fields, head.field_count):
        suspects = pc.or_kleene(suspects, pc.not_equal(table.column(position), ""))
    if pc.any(suspects).as_py():
        for row in _as_rows(table.filter(suspects)):
            grid.require_complete(row, head)
    return table


def _refuse_swallowed_rows(table: pa.Table, head: TableHead, separator: str) -> None:
    """Two stray quotes, as in `"unsure` and `screen 15"`, make one cell of all the rows between them."""
    if head.field_count == 1:
        return
    for position in range(head.field_count):
        column = table.column(position)
        has_break = pc.match_substring(column, "\n")
        if not pc.any(has_break).as_py():
            continue
        holds_a_row = pc.greater_equal(pc.count_substring(column, separator), head.field_count - 1)
        for row in _as_rows(table.filter(pc.and_(has_break, holds_a_row))):
            lines = [line.split(separator) for line in row.cells[position].split("\n")]
            lines[0][:0] = row.cells[:position]
            lines[-1] += row.cells[position + 1 :]
            like_rows = [_is_like_a_row(cells, head) for cells in lines if cells != [""]]
            if all(like_rows) or sum(like_rows[1:]) > 1:
                raise _open_quote(row.number)


def _is_like_a_row(cells: Sequence[str], head: TableHead) -> bool:
    """Prose differs from a row in its number of commas, the spaces after them, or in words for numbers."""
    if len(cells) != head.field_count or (not head.is_padded and any(cell[:1] == " " for cell in cells)):
        return False
    figures = (cells[position].strip() for position in head.numeric_positions)
    return all(spelling.is_number(cell) or spelling.is_gap(cell) for cell in figures)


def _open_quote(row: int) -> OddsmithError:
    return OddsmithError(
        f"Row {row} cannot be split into fields: a quotation mark there is not closed, and takes in the rows "
        'that follow. Close or remove it, and write one inside a quoted value twice ("").'
    )
