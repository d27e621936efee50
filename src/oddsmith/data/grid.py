"""Finding the table in rows of cells, as a CSV file or a spreadsheet holds them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from oddsmith.data import spelling
from oddsmith.data.columns import Table
from oddsmith.data.names import Selection, folded
from oddsmith.data.spelling import Mark
from oddsmith.data.text import read_cells, table_of
from oddsmith.diagnostics import Note, OddsmithError

# The header is looked for, and the look of each column judged, in this many rows.
HEAD_ROWS = 500
# Totals and footnotes are looked for in this many last rows.
FOOT_ROWS = 20
# A column is one of numbers if this share of its cells are, which leaves room for a few stray words.
_NUMERIC_SHARE = 0.8
# A sum of rounded figures differs from the rounded sum by less than this share.
_SUM_TOLERANCE = 1e-3
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|celkem|spolu|итого|合计|合計)"
    r"( ?[(:].*| n| result)?",
    re.IGNORECASE,
)
# These also name ordinary levels, so it takes more to show that their row is a summary.
_SUMMARY = re.compile("all|overall|mean|average", re.IGNORECASE)
# What SurveyMonkey writes below a question that has no parts.
_RESPONSE = frozenset({"Response", "Open-Ended Response"})


class NoRowsError(OddsmithError):
    """A file has a header and nothing below it."""


class Row(NamedTuple):
    """A row's number as a spreadsheet shows it, and its cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class TableHead:
    """How a table starts.

    Attributes:
        header: The row of column names, as it was written.
        end: The number of the last row of headings. A survey tool writes several.
        names: A name for each column.
        positions: The position of each selected column.
        sample: The first rows below the headings.
        mark: The decimal mark for a column whose own cells leave it open.
    """

    header: Row
    end: int
    names: Sequence[str]
    positions: dict[str, int]
    sample: Sequence[Row]
    mark: Mark
    selection: Selection
    notes: tuple[Note, ...] = ()

    @property
    def named_fields(self) -> int:
        """How many of a row's fields stand below the header. Any others must be empty."""
        return max(len(self.names), len(self.header.cells))

    @cached_property
    def field_count(self) -> int:
        """The usual number of fields in a row, which may end in empty ones."""
        usual, _ = Counter(len(row.cells) for row in self.sample).most_common(1)[0]
        return max(usual, len(self.names))

    @cached_property
    def numeric_positions(self) -> list[int]:
        positions = range(len(self.names))
        return [position for position in positions if _is_numeric(column_cells(self.sample, position))]

    @cached_property
    def is_padded(self) -> bool:
        """Whether most rows have a space before some cell."""
        padded = sum(any(cell[:1] == " " for cell in row.cells) for row in self.sample)
        return padded > len(self.sample) / 2


def filled_rows(rows: Iterable[list[str]]) -> Iterator[Row]:
    return (Row(number, cells) for number, cells in enumerate(rows, 1) if any(map(str.strip, cells)))


def column_cells(rows: Iterable[Row], position: int) -> list[str]:
    return [row.cells[position].strip() if position < len(row.cells) else "" for row in rows]


def has_names(rows: Iterable[Row], wanted: Sequence[str]) -> bool:
    """Whether one of the first rows holds all the wanted names."""
    names = set(map(folded, wanted))
    return any(names.issubset(map(folded, row.cells)) for row in islice(rows, HEAD_ROWS))


def resumed(head: TableHead, rest: Iterable[Row]) -> Iterator[Row]:
    """All the rows below the headings, given those that `find_head` did not see."""
    return chain(head.sample, rest)


def grid_table(head: TableHead, rows: Iterable[Row]) -> Table:
    """The selected columns of the rows below a sheet's headings."""
    notes = list(head.notes)
    data = [row for row in rows if is_data(row, head)]
    data[-FOOT_ROWS:] = without_footnotes(data[-FOOT_ROWS:], head, notes)
    for row in data:
        require_complete(row, head)
    numbers = np.array([row.number for row in data], np.int64)
    columns = {
        name: read_cells(name, (row.cells[position] for row in data), numbers, head.mark, head.selection)
        for name, position in head.positions.items()
    }
    return table_of(columns, numbers, notes)


def find_head(rows: Sequence[Row], selection: Selection, mark: Mark, *, row_names: bool = False) -> TableHead:
    """The head of the table that starts within these first rows.

    `mark` is the decimal mark to assume if no selected column shows one. `row_names` allows the rows one more
    field than the header has, as R's `write.table` writes them.
    """
    if not rows:
        raise OddsmithError("The file is empty. Export it again, with a header and rows of data.")
    start = _header_index(rows, selection.wanted)
    header, below = rows[start], rows[start + 1 :]
    names = list(map(_as_name, header.cells))
    subheadings = _survey_subheadings(below)
    sample = [row for row in below[len(subheadings) :] if _is_observation(row, header, len(names))]
    if not sample:
        # A lone row that lacks the wanted names may be data, and must not pass for an empty table.
        error = NoRowsError if has_names([header], selection.wanted) else OddsmithError
        raise error(f"The file has no rows of data below its header in row {header.number}.")
    if all(spelling.is_number(name) for name in names if name):
        raise OddsmithError(
            f"Row {header.number} holds numbers, not column names. Add a header row above it."
        )
    if subheadings:
        # SurveyMonkey names a question once, and its further parts only in the second row.
        parts = map(_as_name, subheadings[0].cells)
        names = [name or part for name, part in zip_longest(names, parts, fillvalue="")]
    if row_names and _has_row_names(sample, len(names)):
        names.insert(0, "")
    while not names[-1] and not any(column_cells(sample, len(names) - 1)):
        names.pop()
    names, positions = _selected(names, sample, selection)
    _refuse_second_header(sample, names, positions.values())
    notes = (*_subheading_notes(subheadings), *_renaming_notes(names, positions))
    end = [header, *subheadings][-1].number
    return TableHead(
        header, end, names, positions, sample, _shown_mark(sample, positions, mark), selection, notes
    )


def is_data(row: Row, head: TableHead) -> bool:
    """Whether the row is neither empty, a comment, nor a header repeated by joining files."""
    return _is_observation(row, head.header, len(head.names))


def require_complete(row: Row, head: TableHead) -> None:
    """Refuse a row that has not one cell for each column, since its cells may be under the wrong names."""
    width = len(head.names)
    is_long = any(map(str.strip, row.cells[head.named_fields :]))
    if is_long or len(row.cells) < width:
        remedy = (
            "Put quotes around a value that holds the separator" if is_long else "Complete or remove the row"
        )
        raise OddsmithError(
            f"Row {row.number} has {len(row.cells)} fields, but the header in row "
            f"{head.header.number} has {width}. {remedy}."
        )


def without_footnotes(foot: Sequence[Row], head: TableHead, notes: list[Note]) -> Sequence[Row]:
    """The table's last rows less any footnotes, of which `notes` is told. A row of totals is refused.

    They are compared with the table's first rows. In a long one, the rows in between are not looked at.
    """
    above = [row for row in head.sample if row.number < foot[0].number]
    rows = [*above, *foot]
    end = len(rows)
    while end > max(len(above), 1) and _is_footnote(rows[end - 1], rows[: end - 1], len(head.names)):
        end -= 1
    for index in range(max(len(above), 2), end):
        if _is_totals(rows[index], rows[:index], head.mark, is_last=index == end - 1):
            shown = ", ".join(cell.strip() for cell in rows[index].cells if cell.strip())[:60]
            raise OddsmithError(
                f"Row {rows[index].number} looks like a totals row ({shown!r}), which would count as "
                "one more observation. Remove it from the file."
            )
    footnotes = [row.cells[0].strip() for row in rows[end:] if any(map(str.isalnum, row.cells[0]))]
    if footnotes:
        notes.append(Note("file", (), f"The text below the table was left out: {footnotes[0][:60]!r}."))
    return rows[len(above) : end]


def _as_name(cell: str) -> str:
    return " ".join(spelling.tidy(cell).splitlines())


def _is_observation(row: Row, header: Row, width: int) -> bool:
    cells = row.cells
    if cells == header.cells or not any(map(str.strip, cells)):
        return False
    is_comment = cells[0].startswith("#") and (len(cells) == 1 or cells[0].startswith("# "))
    return not (is_comment and len(cells) != width)


def _is_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not spelling.is_gap(cell)]
    return sum(map(spelling.is_number, present)) > _NUMERIC_SHARE * len(present)


def _has_number(row: Row) -> bool:
    return any(spelling.is_number(cell.strip()) for cell in row.cells)


def _header_index(rows: Sequence[Row], wanted: Sequence[str]) -> int:
    """The first row that is as wide as the table, unless another has more of the wanted names."""
    filled = [[position for position, cell in enumerate(row.cells) if cell.strip()] for row in rows]
    widths = Counter(len(positions) for positions in filled if len(positions) > 1)
    width = max(widths, key=lambda count: (widths[count], count), default=1)
    is_wide = [_spans(positions, width) for positions in filled]
    start = is_wide.index(True)
    # A header with several empty cells is narrower than the first row of data.
    while start and len(filled[start - 1]) >= max(2, width / 2) and not _could_be_names(rows[start]):
        start -= 1
    if start > 1 and _is_survey_monkey_subheading(rows[start - 1]):
        start -= 2
    names = set(map(folded, wanted))
    if names.issubset(map(folded, rows[start].cells)):
        return start
    matches = [len(names.intersection(map(folded, row.cells))) for row in rows]
    best = max(range(len(rows)), key=lambda index: (matches[index], is_wide[index]))
    return best if matches[best] == len(names) or matches[best] > max(matches[start], 1) else start


def _spans(filled: Sequence[int], width: int) -> bool:
    """Whether cells at these positions span the table. The corner above row names is often empty or absent."""
    if len(filled) == width - 1 > 1:
        # Two cells at the left, above three columns, are more likely a line such as "Exported, 1 May".
        return len(filled) > 2 or filled[0] > 0
    return len(filled) >= width


def _could_be_names(row: Row) -> bool:
    return not _has_number(row) and not _is_survey_monkey_subheading(row)


def _is_survey_monkey_subheading(row: Row) -> bool:
    return not row.cells[0].strip() and not _RESPONSE.isdisjoint(row.cells)


def _survey_subheadings(below: Sequence[Row]) -> Sequence[Row]:
    """The rows of headings that Qualtrics or SurveyMonkey put below the names."""
    for count, row in enumerate(below[:2], 1):
        if row.cells[0].startswith(('{"ImportId"', "{'ImportId'")):
            return below[:count]
    if not below or not _is_survey_monkey_subheading(below[0]):
        return ()
    # In a study of treatments, "Response" may also be an outcome, but then it occurs again.
    positions = [position for position, cell in enumerate(below[0].cells) if cell in _RESPONSE]
    recurs = any(below[0].cells[position] in column_cells(below[1:], position) for position in positions)
    return () if recurs else below[:1]


def _subheading_notes(subheadings: Sequence[Row]) -> Iterator[Note]:
    if subheadings:
        numbers = " and ".join(str(row.number) for row in subheadings)
        rows = f"Rows {numbers} hold" if len(subheadings) > 1 else f"Row {numbers} holds"
        yield Note("file", (), f"{rows} a survey tool's headings, which were left out.")


def _has_row_names(sample: Sequence[Row], header_width: int) -> bool:
    """Whether every row has one field more than the header, and not just for a separator at its end."""
    if any(len(row.cells) != header_width + 1 for row in sample):
        return False
    first_cells = column_cells(sample, 0)
    return any(column_cells(sample, header_width)) and len(set(first_cells)) == len(first_cells)


def _selected(
    names: Sequence[str], sample: Sequence[Row], selection: Selection
) -> tuple[list[str], dict[str, int]]:
    """A name for every column, and the positions of the selected ones."""
    # A nameless column that is empty or only counts the rows is not a variable for `.` to pick up.
    nameless = (position for position, name in enumerate(names) if not name)
    idle = {position for position in nameless if _is_idle(column_cells(sample, position), position)}
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    positions = selection.positions_in_file(names)
    return names, {name: at for name, at in positions.items() if at not in idle or name in selection.wanted}


def _is_idle(cells: Sequence[str], position: int) -> bool:
    counts_rows = position == 0 and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
    return counts_rows or not any(cells)


def _renaming_notes(names: Sequence[str], positions: dict[str, int]) -> Iterator[Note]:
    for name, position in positions.items():
        if name != names[position] and names.index(names[position]) < position:
            message = (
                f"The name {names[position]!r} is a duplicate, so column {position + 1} is called {name!r}."
            )
            yield Note("file", (name,), message)


def _shown_mark(sample: Sequence[Row], positions: dict[str, int], otherwise: Mark) -> Mark:
    """The decimal mark that the selected columns of numbers show. No other column has a say."""
    numbers: list[str] = []
    for position in positions.values():
        cells = set(column_cells(sample, position))
        has_marks = spelling.decimal_mark(cells, "?") != "?"
        if has_marks and all(spelling.is_number(cell) or spelling.is_gap(cell) for cell in cells):
            numbers += cells
    return spelling.decimal_mark(numbers, otherwise)


def _refuse_second_header(sample: Sequence[Row], names: Sequence[str], selected: Iterable[int]) -> None:
    """Refuse a first row that has words above numbers, no number of its own, and no cell that occurs again."""
    first, rest = sample[0], sample[1:]
    if len(rest) < 2 or len(first.cells) == 1 or _has_number(first):
        return
    cells = map(str.strip, first.cells[: len(names)])
    words = {position: cell for position, cell in enumerate(cells) if not spelling.is_gap(cell)}
    selected_words = [position for position in selected if position in words]
    if not selected_words or any(word in column_cells(rest, at) for at, word in words.items()):
        return
    above_numbers = [position for position in words if _is_numeric(column_cells(rest, position))]
    if above_numbers and len({*above_numbers, *selected_words}) > 1:
        position = above_numbers[0]
        raise OddsmithError(
            f"Row {first.number} looks like units or a second header: it has {words[position][:60]!r} above the "
            f"numbers of column {names[position]!r}. Keep one row of column names and remove the other."
        )


def _is_footnote(row: Row, above: Sequence[Row], width: int) -> bool:
    """Whether the row is a lone text in the first column, and not one of that column's values."""
    text = row.cells[0].strip()
    if width == 1 or any(map(str.strip, row.cells[1:])) or spelling.is_number(text):
        return False
    return len(row.cells) == 1 or (" " in text and text not in column_cells(above, 0))


def _is_totals(row: Row, above: Sequence[Row], mark: Mark, is_last: bool) -> bool:
    """Whether the row sums up those above, judged by a word such as Total, by its sums and by its gaps."""
    cells = [cell.strip() for cell in row.cells]
    headings = [
        position
        for position, cell in enumerate(cells)
        if (_TOTAL.fullmatch(cell) or (is_last and _SUMMARY.fullmatch(cell)))
        and cell not in column_cells(above, position)
    ]
    if not headings and not (is_last and "" in cells):
        return False
    columns = [column_cells(above, position) for position in range(len(cells))]
    has_new_gap = any(not cell and all(column) for cell, column in zip(cells, columns, strict=True))
    if not headings and not has_new_gap:
        return False
    verdicts = (_is_sum(cell, column, mark) for cell, column in zip(cells, columns, strict=True))
    are_sums = [verdict for verdict in verdicts if verdict is not None]
    # Among three small numbers or fewer, one is often the sum of the others by chance.
    mostly_sums = len(above) > 3 and sum(are_sums) > len(are_sums) / 2
    if mostly_sums or not headings:
        return mostly_sums
    says_total = bool(_TOTAL.fullmatch(cells[headings[0]]))
    return has_new_gap or (says_total and any(are_sums)) or _is_numeric(columns[headings[0]])


def _is_sum(cell: str, column: Sequence[str], mark: Mark) -> bool | None:
    """Whether the cell is the column's sum; None unless it is a number below several others."""
    if not spelling.is_number(cell):
        return None
    numbers = spelling.read_numbers([cell, *filter(spelling.is_number, column)], mark)
    if isinstance(numbers, spelling.Unclear) or np.count_nonzero(numbers.values[1:]) < 2:
        return None
    value, *terms = numbers.values.tolist()
    total = sum(terms)
    # Of a long table only the start is at hand, and the sum of all its rows exceeds that of these.
    exceeds_start = len(column) >= HEAD_ROWS / 2 and abs(value) > sum(map(abs, terms))
    return exceeds_start or abs(value - total) < _SUM_TOLERANCE * abs(total)
