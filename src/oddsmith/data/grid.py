"""Finding the table in rows of cells, as a CSV file or a spreadsheet holds them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from oddsmith.data import spelling
from oddsmith.data.columns import Column, Table
from oddsmith.data.names import Selection, folded
from oddsmith.data.spelling import Mark
from oddsmith.data.text import file_column
from oddsmith.diagnostics import Note, OddsmithError

# The header is looked for, and the look of each column judged, in this many rows.
HEAD_ROWS = 500
# Totals and footnotes are looked for in this many last rows.
FOOT_ROWS = 20
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|celkem|spolu|итого|合计|合計"
    r"|all|overall|mean|average)( ?[(:].*| n| result)?",
    re.IGNORECASE,
)


class Row(NamedTuple):
    """A row's number as a spreadsheet shows it, and its cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """Where a table starts, its column names, the selected ones' places, and its first rows."""

    header: Row
    names: Sequence[str]
    positions: dict[str, int]
    sample: Sequence[Row]
    mark: Mark


def filled_rows(rows: Iterable[list[str]]) -> Iterator[Row]:
    return (Row(number, cells) for number, cells in enumerate(rows, 1) if any(map(str.strip, cells)))


def grid_table(rows: Iterator[Row], selection: Selection, mark: Mark, *, row_names: bool = False) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, selection, mark, row_names=row_names)
    body = list(data_rows(chain(head, rows), layout))
    footnotes = check_foot(body[:-FOOT_ROWS], body[-FOOT_ROWS:], layout)
    body = [full_row(row, layout) for row in body[: len(body) - len(footnotes)]]
    row_labels = pd.Index([row.number for row in body])
    columns: dict[str, Column] = {}
    notes = footnote_notes(footnotes)
    for name, position in layout.positions.items():
        code_of: dict[str, int] = {}
        codes = np.array([code_of.setdefault(row.cells[position], len(code_of)) for row in body], np.intp)
        columns[name], found = file_column(name, codes, list(code_of), row_labels, layout.mark)
        notes += found
    return Table(columns, row_labels, tuple(notes))


def find_layout(head: Sequence[Row], selection: Selection, mark: Mark, *, row_names: bool = False) -> Layout:
    """The layout of the table that starts within `head`.

    `mark` is the decimal mark to assume if no cell settles it. `row_names` allows the rows one
    more field than the header has, as R's `write.table` writes them.
    """
    if not head:
        raise OddsmithError("The file is empty. Export it again, with a header and rows of data.")
    start = _header_position(head, selection.wanted)
    header, sample = head[start], head[start + 1 :]
    if not sample:
        raise OddsmithError(f"The file has no rows of data below its header in row {header.number}.")
    names = [" ".join(spelling.tidy(cell).splitlines()) for cell in header.cells]
    if all(spelling.is_number(name) for name in names if name):
        raise OddsmithError(
            f"Row {header.number} holds numbers, not column names. Add a header row above it."
        )
    longer = all(len(row.cells) == len(names) + 1 for row in sample)
    if row_names and longer and any(row.cells[-1].strip() for row in sample):
        names.insert(0, "")
    while not names[-1] and not any(_column(sample, len(names) - 1)):
        names.pop()
    # A nameless column that is empty or only counts the rows is not a variable for `.` to pick up.
    idle = {i for i, name in enumerate(names) if not name and _is_idle(_column(sample, i), first=i == 0)}
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    positions = {
        name: position
        for name, position in selection.positions_in_file(names).items()
        if position not in idle or name in selection.wanted
    }
    _refuse_second_header(sample, names)
    cells = {cell.strip() for row in sample for cell in row.cells}
    return Layout(header, names, positions, sample, spelling.decimal_mark(cells, mark))


def data_rows(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """The rows below the header, less comment lines and the header repeated by joining files."""
    header = layout.header
    for row in rows:
        comment = len(row.cells) == 1 < len(layout.names) and row.cells[0].startswith("#")
        if row.number > header.number and row.cells != header.cells and not comment:
            yield row


def full_row(row: Row, layout: Layout) -> Row:
    """The row, if it has a cell for each column. Otherwise its cells may be under the wrong names."""
    width = len(layout.names)
    beyond = row.cells[max(width, len(layout.header.cells)) :]
    if len(row.cells) < width or any(map(str.strip, beyond)):
        remedy = (
            "Put quotes around a value that holds the separator" if beyond else "Complete or remove the row"
        )
        raise OddsmithError(
            f"Row {row.number} has {len(row.cells)} fields, but the header in row "
            f"{layout.header.number} has {width}. {remedy}."
        )
    return row


def check_foot(above: Sequence[Row], foot: Sequence[Row], layout: Layout) -> Sequence[Row]:
    """Refuse a row of totals among the last rows, and return the footnotes that end them."""
    rows = [*above, *foot]
    end = len(rows)
    while end > max(len(above), 1) and _is_footnote(rows[end - 1], rows[: end - 1], len(layout.names)):
        end -= 1
    for position in range(max(len(above), 2), end):
        if _is_totals(rows[position], rows[:position], layout, last=position == end - 1):
            shown = ", ".join(cell.strip() for cell in rows[position].cells if cell.strip())[:60]
            where = f"Row {rows[position].number}" if rows[position].number else "The file's last part"
            raise OddsmithError(
                f"{where} looks like a totals row ({shown!r}), which would count as one more "
                "observation. Remove it from the file."
            )
    return rows[end:]


def footnote_notes(footnotes: Sequence[Row]) -> list[Note]:
    texts = ["".join(row.cells).strip() for row in footnotes]
    message = "The text below the table was left out: {!r}."
    return [Note("file", (), message.format(text[:60])) for text in texts[:1] if any(map(str.isalnum, text))]


def _column(rows: Iterable[Row], position: int) -> list[str]:
    return [row.cells[position].strip() if position < len(row.cells) else "" for row in rows]


def _is_idle(cells: Sequence[str], first: bool) -> bool:
    return not any(cells) or (first and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells))


def _is_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not spelling.is_gap(cell)]
    return sum(map(spelling.is_number, present)) > 0.8 * len(present)


def _header_position(head: Sequence[Row], wanted: Sequence[str]) -> int:
    """The first row that is as wide as the table, unless another has more of the wanted names."""
    filled = [[position for position, cell in enumerate(row.cells) if cell.strip()] for row in head]
    widths = Counter(len(positions) for positions in filled if len(positions) > 1)
    width = max(widths, key=lambda count: (widths[count], count), default=1)
    # The corner above row names is often empty, and R leaves it out altogether.
    wide = [
        len(positions) >= width
        or (len(positions) == width - 1 > 1 and len(positions) > 2 * (positions[0] == 0))
        for positions in filled
    ]
    start = wide.index(True)
    names = {folded(name) for name in wanted}
    if not names or names <= set(map(folded, head[start].cells)):
        return start
    matches = [len(names.intersection(map(folded, row.cells))) for row in head]
    best = max(range(len(head)), key=lambda position: (matches[position], wide[position]))
    return best if matches[best] == len(names) or matches[best] > max(matches[start], 1) else start


def _refuse_second_header(sample: Sequence[Row], names: Sequence[str]) -> None:
    """Refuse a first row with words over columns of numbers, and no number of its own."""
    first = sample[0]
    if (
        len(sample) < 3
        or len(first.cells) == 1
        or any(spelling.is_number(cell.strip()) for cell in first.cells)
    ):
        return
    words = [
        (name, cell.strip())
        for position, (name, cell) in enumerate(zip(names, first.cells, strict=False))
        if not spelling.is_gap(cell.strip()) and _is_numeric(_column(sample[1:], position))
    ]
    if len(words) > 1:
        raise OddsmithError(
            f"Row {first.number} looks like units or a second header: it has {words[0][1][:60]!r} above the "
            f"numbers of column {words[0][0]!r}. Keep one row of column names and remove the other."
        )


def _is_footnote(row: Row, above: Sequence[Row], width: int) -> bool:
    """Whether the row is a lone text in the first column, and not one of that column's values."""
    text = row.cells[0].strip()
    if width == 1 or any(map(str.strip, row.cells[1:])) or spelling.is_number(text):
        return False
    return len(row.cells) == 1 or (" " in text and text not in _column(above, 0))


def _is_totals(row: Row, above: Sequence[Row], layout: Layout, last: bool) -> bool:
    """Whether the row sums up those above: by a word such as Total with sums or gaps, or by both these."""
    cells = [cell.strip() for cell in row.cells]
    words = [position for position, cell in enumerate(cells) if _SUMMARY.fullmatch(cell)]
    if not words and not (last and "" in cells):
        return False
    columns = [_column(above, position) for position in range(len(cells))]
    words = [position for position in words if cells[position] not in columns[position]]
    gap = any(not cell and all(column) for cell, column in zip(cells, columns, strict=True))
    if not words and not gap:
        return False
    shares = [_share_of_sum(cell, column, layout.mark) for cell, column in zip(cells, columns, strict=True)]
    summed = [abs(share - 1) < 1e-3 for share in shares if share is not None]
    if not words:
        return len(above) > 3 and sum(summed) > len(summed) / 2
    # `above` may be only the start of a large file, so a sum can exceed its own many times.
    vast = len(above) > 100 and any(share is not None and share > 1 for share in shares)
    return gap or any(summed) or vast or _is_numeric(columns[words[0]])


def _share_of_sum(cell: str, column: Sequence[str], mark: Mark) -> float | None:
    """The cell's number divided by the sum of the column, where that sum has several terms."""
    if not spelling.is_number(cell):
        return None
    values = spelling.read_numbers([cell, *filter(spelling.is_number, column)], mark)
    if not isinstance(values, np.ndarray) or np.count_nonzero(values[1:]) < 2:
        return None
    total = sum(values[1:].tolist())
    return float(values[0]) / total if total else None
