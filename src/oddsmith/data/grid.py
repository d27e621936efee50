"""Finding the table in rows of cells, as a CSV file or a spreadsheet holds them."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from oddsmith.data import spelling
from oddsmith.data.columns import Column, Table
from oddsmith.data.names import Selection, folded
from oddsmith.data.spelling import Mark
from oddsmith.data.text import cells_column
from oddsmith.diagnostics import Note, OddsmithError

# The header is looked for, and the look of each column judged, in this many rows.
HEAD_ROWS = 500
# Totals and footnotes are looked for in this many last rows.
FOOT_ROWS = 20
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|celkem|spolu|итого|合计|合計)"
    r"( ?[(:].*| n| result)?",
    re.IGNORECASE,
)
# These also name ordinary levels, so it takes more to show that their row is a summary.
_SUMMARY = re.compile("all|overall|mean|average", re.IGNORECASE)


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
    identifiers: Sequence[str]

    def header_cell(self, position: int) -> str:
        """The header's cell as it was written. A column of row names may have none."""
        return self.header.cells[max(position - max(len(self.names) - len(self.header.cells), 0), 0)]


def filled_rows(rows: Iterable[list[str]]) -> Iterator[Row]:
    return (Row(number, cells) for number, cells in enumerate(rows, 1) if any(map(str.strip, cells)))


def resumed(layout: Layout, rest: Iterable[Row]) -> Iterator[Row]:
    """All the rows below the header, given those that `find_layout` did not see."""
    return chain(layout.sample, rest)


def has_names(rows: Iterable[Row], wanted: Sequence[str]) -> bool:
    """Whether one of the first rows holds all the wanted names."""
    names = set(map(folded, wanted))
    return any(names.issubset(map(folded, row.cells)) for row in islice(rows, HEAD_ROWS))


def grid_table(layout: Layout, rows: Iterable[Row]) -> Table:
    """The selected columns of the rows below the header."""
    notes: list[Note] = []
    data = list(body(rows, layout, notes))
    row_labels = np.array([row.number for row in data], np.int64)
    columns: dict[str, Column] = {}
    for name, position in layout.positions.items():
        columns[name], found = cells_column(
            name, (row.cells[position] for row in data), row_labels, layout.mark, name in layout.identifiers
        )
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
    while not names[-1] and not any(column_cells(sample, len(names) - 1)):
        names.pop()
    # A nameless column that is empty or only counts the rows is not a variable for `.` to pick up.
    idle = {i for i, name in enumerate(names) if not name and _is_idle(column_cells(sample, i), first=i == 0)}
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    positions = {
        name: position
        for name, position in selection.positions_in_file(names).items()
        if position not in idle or name in selection.wanted
    }
    _refuse_second_header(sample, names)
    cells = {cell.strip() for row in sample for cell in row.cells}
    return Layout(header, names, positions, sample, spelling.decimal_mark(cells, mark), selection.identifiers)


def body(rows: Iterable[Row], layout: Layout, notes: list[Note]) -> Iterator[Row]:
    """The rows of data, without comment lines, footnotes or a header repeated by joining files.

    A note on the footnotes is added to `notes` once the last row has been given.
    """
    header, width = layout.header.cells, len(layout.names)
    above: list[Row] = []
    foot: deque[Row] = deque()
    for row in rows:
        cells = row.cells
        if cells == header or (len(cells) == 1 < width and cells[0].startswith("#")):
            continue
        foot.append(row)
        if len(foot) > FOOT_ROWS:
            row = foot.popleft()
            if len(above) < HEAD_ROWS:
                above.append(row)
            yield row if len(row.cells) == width else _full_row(row, layout)
    footnotes = check_foot(above, list(foot), layout)
    yield from (_full_row(row, layout) for row in islice(foot, len(foot) - len(footnotes)))
    for text in ["".join(row.cells).strip() for row in footnotes[:1]]:
        if any(map(str.isalnum, text)):
            notes.append(Note("file", (), f"The text below the table was left out: {text[:60]!r}."))


def _full_row(row: Row, layout: Layout) -> Row:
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
    """Refuse a row of totals among the last rows, and return the footnotes that end them.

    `above` is the start of the table: in a long one, the rows in between are not looked at.
    """
    rows = [*above, *foot]
    end = len(rows)
    while end > max(len(above), 1) and _is_footnote(rows[end - 1], rows[: end - 1], len(layout.names)):
        end -= 1
    for position in range(max(len(above), 2), end):
        if _is_totals(rows[position], rows[:position], layout.mark, last=position == end - 1):
            shown = ", ".join(cell.strip() for cell in rows[position].cells if cell.strip())[:60]
            raise OddsmithError(
                f"Row {rows[position].number} looks like a totals row ({shown!r}), which would count as "
                "one more observation. Remove it from the file."
            )
    return rows[end:]


def column_cells(rows: Iterable[Row], position: int) -> list[str]:
    return [row.cells[position].strip() if position < len(row.cells) else "" for row in rows]


def _is_idle(cells: Sequence[str], first: bool) -> bool:
    return not any(cells) or (first and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells))


def _is_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not spelling.is_gap(cell)]
    return sum(map(spelling.is_number, present)) > 0.8 * len(present)


def _has_number(row: Row) -> bool:
    return any(spelling.is_number(cell.strip()) for cell in row.cells)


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
    # A header with several empty cells is narrower than the first row of data.
    while start and _has_number(head[start]) and len(filled[start - 1]) >= max(2, width / 2):
        start -= 1
    names = {folded(name) for name in wanted}
    if not names or names <= set(map(folded, head[start].cells)):
        return start
    matches = [len(names.intersection(map(folded, row.cells))) for row in head]
    best = max(range(len(head)), key=lambda position: (matches[position], wide[position]))
    return best if matches[best] == len(names) or matches[best] > max(matches[start], 1) else start


def _refuse_second_header(sample: Sequence[Row], names: Sequence[str]) -> None:
    """Refuse a first row with words over columns of numbers, and no number of its own."""
    first = sample[0]
    if len(sample) < 3 or len(first.cells) == 1 or _has_number(first):
        return
    words = [
        (name, cell.strip())
        for position, (name, cell) in enumerate(zip(names, first.cells, strict=False))
        if not spelling.is_gap(cell.strip()) and _is_numeric(column_cells(sample[1:], position))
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
    return len(row.cells) == 1 or (" " in text and text not in column_cells(above, 0))


def _is_totals(row: Row, above: Sequence[Row], mark: Mark, last: bool) -> bool:
    """Whether the row sums up those above, judged by a word such as Total, by its sums and by its gaps."""
    cells = [cell.strip() for cell in row.cells]
    words = [
        i for i, cell in enumerate(cells) if _TOTAL.fullmatch(cell) or (last and _SUMMARY.fullmatch(cell))
    ]
    if not words and not (last and "" in cells):
        return False
    columns = [column_cells(above, position) for position in range(len(cells))]
    words = [position for position in words if cells[position] not in columns[position]]
    gap = any(not cell and all(column) for cell, column in zip(cells, columns, strict=True))
    if not words and not gap:
        return False
    verdicts = (_is_sum(cell, column, mark) for cell, column in zip(cells, columns, strict=True))
    summed = [verdict for verdict in verdicts if verdict is not None]
    mostly = len(above) > 3 and sum(summed) > len(summed) / 2
    if not words:
        return mostly
    is_total = bool(_TOTAL.fullmatch(cells[words[0]]))
    return gap or mostly or (is_total and any(summed)) or _is_numeric(columns[words[0]])


def _is_sum(cell: str, column: Sequence[str], mark: Mark) -> bool | None:
    """Whether the cell is the column's sum; None unless it is a number below several others."""
    if not spelling.is_number(cell):
        return None
    values = spelling.read_numbers([cell, *filter(spelling.is_number, column)], mark)
    if not isinstance(values, np.ndarray) or np.count_nonzero(values[1:]) < 2:
        return None
    value, *terms = values.tolist()
    total = sum(terms)
    # Of a long table only the start is at hand, and the sum of all its rows exceeds that of these.
    beyond = len(column) >= HEAD_ROWS / 2 and abs(value) > sum(map(abs, terms))
    return beyond or abs(value - total) < 1e-3 * abs(total)
