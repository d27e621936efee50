"""Large delimited files through DuckDB, with the result that splitting them in Python would give.

Python reads the first and last rows, and from them decides the layout and which columns hold plain
numbers. DuckDB then reads the file strictly, so whatever those rows did not foretell is an error
and never a misreading. A column with an odd cell is read again as text, for `file_column` to judge.
A file with an odd row is first copied, row by row, by the code that reads small files.
"""

import csv
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from oddsmith.data import delimited, grid, spelling
from oddsmith.data.columns import Column, Factor, Table
from oddsmith.data.database import Connection, Relation, connect, fetch_arrays, literal, path_literal
from oddsmith.data.delimited import Dialect
from oddsmith.data.grid import Layout, Row
from oddsmith.data.names import Selection
from oddsmith.data.spelling import Mark
from oddsmith.data.text import EXACT, cells_column, dash_notes, file_column, narrowed
from oddsmith.diagnostics import Note, OddsmithError

Result = TypeVar("Result")

_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_TAIL_BYTES = 1 << 18
# A column with more distinct cells than this that are not numbers is read as text.
_MOST_GAPS = 40
# How R, databases, Stata and Excel write a gap. These need no second reading, however late they first come.
_USUAL_GAPS = ("", "NA", "N/A", "NULL", "null", ".", "#N/A")


@dataclass(frozen=True)
class Scan:
    """A file's selected columns, not yet read.

    The relation has a column c0, c1, ... for each of `names`: DOUBLE for plain numbers, and otherwise
    VARCHAR, whose distinct cells `file_column` interprets with `mark`. Rows are numbered on from
    `first_row`; if that is None, the relation has one more column, with their numbers.
    """

    relation: Relation
    names: Sequence[str]
    mark: Mark
    first_row: int | None
    notes: Sequence[Note]
    identifiers: Sequence[str] = ()


@dataclass(frozen=True)
class _Source:
    """A UTF-8 file in which every line after the first `skip` is a row of `width` fields.

    `is_plain` says that no cell can be like 1_000 or +-1, which are numbers only to DuckDB.
    """

    path: Path
    dialect: Dialect
    skip: int
    width: int
    positions: Mapping[str, int]
    is_copy: bool = False
    is_plain: bool = False
    notes: Sequence[Note] = ()

    def sql(self, numeric: Collection[int] = (), mark: Mark = ".") -> str:
        """The call that reads fields f0, f1, ...: those in `numeric` as numbers, the others as text."""
        types = ", ".join(f"f{i}: '{'DOUBLE' if i in numeric else 'VARCHAR'}'" for i in range(self.width))
        texts = [f"f{i}" for i in range(self.width) if i not in numeric]
        gaps = f"nullstr = {list(_USUAL_GAPS)}, " + (f"force_not_null = {texts}, " if texts else "")
        return (
            f"read_csv({path_literal(self.path)}, auto_detect = false, header = false, skip = {self.skip}, "
            f"delim = {literal(self.dialect.separator)}, escape = {literal(self.dialect.escape)}, "
            f"quote = '\"', comment = '', decimal_separator = '{'.' if mark == '.' else ','}', "
            f"{gaps if numeric else ''}compression = 'none', hive_partitioning = false, columns = {{{types}}})"
        )


@dataclass(frozen=True)
class _Numbers:
    """What is known of a column of plain numbers: how its gaps are spelled, and if it began whole."""

    gaps: frozenset[str]
    whole: bool

    def surprise(self, number: str, mark: Mark) -> str:
        """When a number needs a closer look: a long identifier, or the first use of an unsettled mark."""
        if not self.whole:
            return "false"
        fraction = f" OR {number} % 1 <> 0" if mark == "?" else ""
        return f"isfinite({number}) AND (abs({number}) >= {EXACT}{fraction})"


class _IrregularError(Exception):
    """The file has a row that DuckDB cannot take as it stands."""


def scan_delimited(
    path: Path, dialect: Dialect, selection: Selection, consume: Callable[[Scan], Result]
) -> Result:
    """What `consume` makes of the file's columns, such as a table or a Parquet file.

    If DuckDB meets a surprise while `consume` runs the relation, `consume` is called again with a
    corrected one. The relation is valid only during the call.
    """
    import duckdb

    with tempfile.TemporaryDirectory(prefix="oddsmith-") as folder, connect() as database:
        if dialect.encoding not in _UTF8 or delimited.is_gzip(path):
            path = _decoded_copy(path, dialect, Path(folder, "decoded.csv"))
        dialect = replace(dialect, encoding="utf-8-sig")
        layout, rows = delimited.split_file(path, dialect, selection)
        try:
            return _consume_typed(database, _as_it_stands(database, path, dialect, layout), layout, consume)
        except (_IrregularError, duckdb.InvalidInputException):
            return _consume_typed(database, _regular_copy(rows, layout, Path(folder)), layout, consume)


def collect(scan: Scan) -> Table:
    """The scanned columns in memory."""
    import pandas as pd

    from oddsmith.data.frames import row_numbers

    arrays: list[Any] = fetch_arrays(scan.relation)
    labels = arrays[-1] if scan.first_row is None else row_numbers(scan.first_row, len(arrays[0]))
    columns: dict[str, Column] = {}
    notes = list(scan.notes)
    for name in scan.names:
        values = arrays.pop(0)
        if values.dtype.kind == "f":
            columns[name] = narrowed(np.ma.filled(values, np.nan))
        else:
            codes, cells = pd.factorize(np.ma.filled(values, ""))
            columns[name], found = file_column(
                name, codes, cells.tolist(), labels, scan.mark, name in scan.identifiers
            )
            notes += found
    return Table(columns, labels, tuple(notes))


def _decoded_copy(path: Path, dialect: Dialect, copy: Path) -> Path:
    with delimited.open_text(path, dialect.encoding) as text, copy.open("w", encoding="utf-8") as file:
        shutil.copyfileobj(text, file, 1 << 20)
    return copy


def _as_it_stands(database: Connection, path: Path, dialect: Dialect, layout: Layout) -> _Source:
    """The file itself as the source, if its rows are what Python would make of them."""
    width = max(len(layout.names), len(layout.header.cells))
    source = _Source(path, dialect, layout.header.number, width, layout.positions)
    head = database.sql(f"FROM {source.sql()} LIMIT {len(layout.sample)}").fetchall()
    agree = [[(cell or "").strip() for cell in row] for row in head] == [
        [cell.strip() for cell in row.cells[:width]] for row in layout.sample
    ]
    # In a file of one column, DuckDB takes the blank lines at the end for missing values.
    if not agree or width == 1 or not _ends_in_data(source, layout):
        raise _IrregularError
    return _surveyed(source)


def _surveyed(source: _Source) -> _Source:
    """The source, after one look at all its bytes for what DuckDB would pass over in silence.

    A line below the header that is too short to hold anything would not be counted as a row.
    """
    skip, trailing, is_plain = source.skip, False, True
    for block in delimited.blocks(source.path):
        content = np.frombuffer(block, np.uint8, len(block.rstrip(b"\r\n")))
        ends = np.append(np.flatnonzero(content == ord("\n")), len(content))
        returns = content[ends[:-1] - 1] == ord("\r")
        lengths = np.diff(ends, prepend=-1) - 1 - np.append(returns, False)
        if trailing or (lengths[skip:] < source.width).any():
            raise _IrregularError
        is_plain = is_plain and _is_plain(block.split(b"\n", skip)[-1])
        skip, trailing = max(skip - len(lengths), 0), block[len(content) :].count(b"\n") > 1
    return replace(source, is_plain=is_plain)


def _is_plain(block: bytes) -> bool:
    """Whether the bytes have no +- and no underscore between digits. Looking for one byte is fastest."""
    content = np.frombuffer(block, np.uint8)
    if b"+" in block and ((content[:-1] == ord("+")) & (content[1:] == ord("-"))).any():
        return False
    if b"_" not in block:
        return True
    is_digit = content - np.uint8(ord("0")) < 10
    return not (is_digit[:-2] & (content[1:-1] == ord("_")) & is_digit[2:]).any()


def _ends_in_data(source: _Source, layout: Layout) -> bool:
    """Whether the last rows are free of footnotes and totals."""
    with source.path.open("rb") as file:
        file.seek(max(source.path.stat().st_size - _TAIL_BYTES, 0))
        lines = [line.decode(errors="replace") for line in file.read().splitlines()[1:]]
    try:
        foot = list(delimited.split_rows(lines[-grid.FOOT_ROWS :], source.dialect))
        return not grid.check_foot(layout.sample[: -grid.FOOT_ROWS], foot, layout)
    except OddsmithError:
        return False


def _regular_copy(rows: Iterator[Row], layout: Layout, folder: Path) -> _Source:
    """A copy of the selected cells, and after them each row's number."""
    path, positions = folder / "regular.csv", list(layout.positions.values())
    notes: list[Note] = []
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [*map(cells.__getitem__, positions), number] for number, cells in grid.body(rows, layout, notes)
        )
    indices = {name: place for place, name in enumerate(layout.positions)}
    return _Source(path, Dialect("utf-8", ","), 0, len(indices) + 1, indices, is_copy=True, notes=notes)


def _consume_typed(
    database: Connection, source: _Source, layout: Layout, consume: Callable[[Scan], Result]
) -> Result:
    import duckdb

    numbers = _plain_numbers(layout)
    try:
        return consume(_scan(database, source, layout, numbers))
    except duckdb.ConversionException:
        odd = _odd_cells(database, source, layout, numbers)
    if not source.is_copy and any(
        layout.header_cell(layout.positions[name]).strip() in odd[name] for name in odd
    ):
        raise _IrregularError
    numbers = {
        name: replace(numbers[name], gaps=frozenset(cells))
        for name, cells in odd.items()
        if len(cells) < _MOST_GAPS and all(spelling.is_gap(spelling.tidy(cell)) for cell in cells)
    }
    return consume(_scan(database, source, layout, numbers))


def _plain_numbers(layout: Layout) -> dict[str, _Numbers]:
    """The columns whose first rows are gaps or numbers that DuckDB reads as `file_column` does."""
    point = "[.]" if layout.mark == "." else ","
    plain = re.compile(rf"[+-]?(\d{{1,15}}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?", re.ASCII)
    numbers = {}
    for name, position in layout.positions.items():
        cells = grid.column_cells(layout.sample, position)
        gaps = frozenset(filter(spelling.is_gap, cells))
        if name not in layout.identifiers and all(
            plain.fullmatch(cell) for cell in cells if cell not in gaps
        ):
            column = cells_column(name, cells, range(len(cells)), layout.mark)[0]
            if not isinstance(column, Factor):
                numbers[name] = _Numbers(gaps - {*_USUAL_GAPS}, not (np.nan_to_num(column) % 1).any())
    return numbers


def _scan(database: Connection, source: _Source, layout: Layout, numbers: Mapping[str, _Numbers]) -> Scan:
    # The reader's own parsing is faster than a cast, but it has one list of gaps for all columns.
    parsed = {source.positions[name] for name, known in numbers.items() if source.is_plain and not known.gaps}
    values, notes = [], list(source.notes)
    for name, position in source.positions.items():
        cell = f"f{position}"
        if name in numbers:
            values.append(_number_sql(cell, numbers[name], layout.mark, position in parsed))
            notes += dash_notes(name, map(spelling.tidy, numbers[name].gaps))
        elif source.is_copy:
            values.append(cell)
        else:
            # Python would drop a header repeated by joining files, and see a quote after spaces.
            odd = f"""{cell} = {literal(layout.header_cell(position))} OR {cell} LIKE ' %"'"""
            values.append(f"CASE WHEN {odd} THEN error('irregular') ELSE {cell} END")
    projection = [f"{value} AS c{number}" for number, value in enumerate(values)]
    if source.is_copy:
        projection.append(f"f{source.width - 1}::BIGINT AS number")
    relation = database.sql(f"SELECT {', '.join(projection) or 1} FROM {source.sql(parsed, layout.mark)}")
    return Scan(
        relation,
        list(source.positions),
        layout.mark,
        None if source.is_copy else source.skip + 1,
        notes,
        layout.identifiers,
    )


def _number_sql(cell: str, known: _Numbers, mark: Mark, is_parsed: bool) -> str:
    """The cell as a number. A surprise is a cast that fails, as does a cell that is not a number."""
    failure = f"('?' || {cell})::DOUBLE"
    number = cell
    if not is_parsed:
        is_gap = f"trim({cell}) IN ({', '.join(map(literal, [*_USUAL_GAPS, *sorted(known.gaps)]))})"
        number = f"coalesce({_try_cast(cell, mark)}, CASE WHEN NOT {is_gap} THEN {failure} END)"
    return f"CASE WHEN {known.surprise(number, mark)} THEN {failure} ELSE {number} END"


def _try_cast(cell: str, mark: Mark) -> str:
    spelled = cell if mark == "." else f"replace(replace({cell}, '.', '?'), ',', '.')"
    strict = f"CASE WHEN NOT (contains({cell}, '_') OR contains({cell}, '+-')) THEN {spelled} END"
    return f"try_cast({strict} AS DOUBLE)"


def _odd_cells(
    database: Connection, source: _Source, layout: Layout, numbers: Mapping[str, _Numbers]
) -> dict[str, list[str]]:
    """For each column expected to hold plain numbers, some of the distinct cells that are not."""
    lists = []
    for name, known in numbers.items():
        cell = f"f{source.positions[name]}"
        number = _try_cast(cell, layout.mark)
        odd = f"CASE WHEN {number} IS NULL OR {known.surprise(number, layout.mark)} THEN trim({cell}) END"
        lists.append(f"approx_top_k({odd}, {_MOST_GAPS})")
    found = database.sql(f"SELECT {', '.join(lists)} FROM {source.sql()}").fetchall()[0]
    return {name: cells or [] for name, cells in zip(numbers, found, strict=True)}
