"""CSV and its relatives as rows of cells. chardet names the encoding and DuckDB the separator."""

import codecs
import csv
import gzip
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, cast

import chardet

from oddsmith.data.columns import Factor, Table
from oddsmith.data.database import connect, path_literal
from oddsmith.data.grid import HEAD_ROWS, Layout, Row, filled_rows, find_layout, resumed
from oddsmith.data.names import Selection
from oddsmith.data.spelling import Mark
from oddsmith.diagnostics import Note, OddsmithError

_BLOCK = 1 << 18
# What spreadsheets save. A few labels are too little text to choose among all that chardet knows.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *(f"cp{page}" for page in (932, 949, 1250, 1251, 1252, 1253, 1254, 1255, 1256)),
    *("gb18030", "big5"),
)


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written. `escape` is what precedes a quote inside quotes."""

    encoding: str
    separator: str
    escape: str = '"'

    @property
    def mark(self) -> Mark:
        """Semicolons are what programs write where the comma is the decimal mark."""
        return "?" if self.separator == ";" else "."


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzip(path) else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding)


def blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes, a few thousand whole lines at a time."""
    with open_bytes(path) as file:
        while block := file.read(_BLOCK):
            yield block + file.readline(_BLOCK)


def find_dialect(path: Path, wanted: Sequence[str]) -> Dialect:
    encoding = _find_encoding(path)
    with open_text(path, encoding) as file:
        lines = list(islice(filter(str.strip, file), HEAD_ROWS))
    counts = {separator: sum(separator in line for line in lines) for separator in "\t;|,"}
    usual = max(counts, key=counts.__getitem__)
    if counts[usual] <= len(lines) / 4:
        return Dialect(encoding, " " if all(" " in line.strip() for line in lines) else ",")
    # The sniffer trusts its first line, so it must start at the header and not at a title.
    titled = dropwhile(lambda line: usual not in line, lines)
    named = dropwhile(lambda line: not all(name in line for name in wanted), lines) if wanted else ()
    text = "".join(named) or "".join(titled)
    if not any(other in text for other in (*counts, '\\"') if other != usual):
        return Dialect(encoding, usual)
    return Dialect(encoding, *_sniff(text))


def _find_encoding(path: Path) -> str:
    """Only bytes beyond ASCII tell encodings apart, and the first may come late in the file."""
    rest = blocks(path)
    first = next(rest, b"\n")
    sample = next((block for block in chain([first], rest) if not block.isascii()), first)
    if b"\0" not in sample:
        sample = b"\n".join(line for line in sample.splitlines() if not line.isascii()) or sample
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise OddsmithError(
            "The file is not text, nor an Excel, Parquet, SPSS, Stata or SAS file. Save it as one of these."
        )
    return codecs.lookup(encoding).name


def encoding_notes(table: Table, dialect: Dialect) -> Iterator[Note]:
    """A legacy encoding is only ever a guess, so show a label that depends on it."""
    if dialect.encoding.startswith(("ascii", "utf")):
        return
    for name, column in table.columns.items():
        for text in map(str, (name, *(column.levels if isinstance(column, Factor) else ()))):
            if not text.isascii():
                message = (
                    f"The file is not UTF-8 and was read as {dialect.encoding}, which gives {text[:60]!r}. "
                    "If that is misspelled, save the file as CSV UTF-8."
                )
                yield Note("file", (name,), message)
                return


def _sniff(text: str) -> tuple[str, str]:
    options = "all_varchar = true, quote = '\"', comment = '', ignore_errors = true, strict_mode = false"
    with tempfile.TemporaryDirectory() as folder, connect() as database:
        copy = Path(folder, "sample.csv")
        copy.write_text(text, "utf-8")
        query = f"SELECT Delimiter, Escape FROM sniff_csv({path_literal(copy)}, {options})"
        separator, escape = database.sql(query).fetchall()[0]
    return separator, "\\" if escape == "\\" else '"'


def split_file(path: Path, dialect: Dialect, selection: Selection) -> tuple[Layout, Iterator[Row]]:
    """The layout of the file's table, and the rows below its header."""

    def file_rows() -> Iterator[Row]:
        with open_text(path, dialect.encoding) as file:
            yield from split_rows(file, dialect)

    rows = file_rows()
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, selection, dialect.mark, row_names=dialect.separator != ",")
    return layout, resumed(layout, rows)


def split_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """The rows that hold anything, numbered as in a spreadsheet."""
    # A strict reader notices a quote left open, but would also refuse spaces after a closing one.
    padding = re.compile(rf'("(?:[^"]|"")*")(?: +(?={re.escape(dialect.separator)}|$))?')
    padded = re.compile(rf'" +(?:{re.escape(dialect.separator)}|$)')
    reader = csv.reader(
        (padding.sub(r"\1", line) if '" ' in line and padded.search(line) else line for line in lines),
        delimiter=dialect.separator,
        escapechar="\\" if dialect.escape == "\\" else None,
        skipinitialspace=True,
        strict=True,
    )
    number = 0
    try:
        for row in filled_rows(reader):
            number = row.number
            yield row
    except csv.Error as error:
        raise OddsmithError(
            f"Row {number + 1} cannot be split into fields ({error}). Close its quotation mark, and "
            'write one inside a quoted value twice ("").'
        ) from None
