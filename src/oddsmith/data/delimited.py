"""CSV and its relatives as rows of cells. chardet names the encoding and DuckDB the separator."""

import csv
import gzip
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import chardet

from oddsmith.data.database import connect, path_literal
from oddsmith.data.grid import HEAD_ROWS, Row, filled_rows
from oddsmith.data.spelling import Mark
from oddsmith.diagnostics import OddsmithError


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written. `escape` is what precedes a quote inside quotes."""

    encoding: str
    separator: str
    escape: str

    @property
    def mark(self) -> Mark:
        """Semicolons are what programs write where the comma is the decimal mark."""
        return "?" if self.separator == ";" else "."


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzip(path) else path.open("rb")


def find_encoding(sample: bytes) -> str:
    encoding = chardet.detect(sample, prefer_superset=True, max_bytes=len(sample) + 1)["encoding"]
    if encoding is None:
        raise OddsmithError(
            "The file is not text. Save it as CSV, or give it the extension of its format: "
            ".xlsx, .parquet, .sav, .dta or .sas7bdat."
        )
    return encoding


def find_dialect(sample: bytes, wanted: Sequence[str]) -> Dialect:
    """The dialect of the file that starts with `sample`."""
    encoding = find_encoding(sample)
    text = io.TextIOWrapper(io.BytesIO(sample), encoding, errors="replace")
    lines = [line for line in text.readlines()[:HEAD_ROWS] if line.strip()]
    # A title says nothing of the separator, so the sniffer starts where the wanted names are.
    start = next((i for i, line in enumerate(lines) if all(name in line for name in wanted)), 0)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "sample.csv")
        copy.write_text("".join(lines[start:]) or "\n", "utf-8")
        options = "all_varchar = true, quote = '\"', comment = '', ignore_errors = true, strict_mode = false"
        with connect() as database:
            query = f"SELECT Delimiter, Escape FROM sniff_csv({path_literal(copy)}, {options})"
            separator, escape = database.sql(query).fetchall()[0]
    return Dialect(encoding, separator, "\\" if escape == "\\" else '"')


def split_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """The rows that hold anything, numbered as in a spreadsheet."""
    padding = re.compile(f'" +(?={re.escape(dialect.separator)}|$)')
    reader = csv.reader(
        (padding.sub('"', line) if '" ' in line else line for line in lines),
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
