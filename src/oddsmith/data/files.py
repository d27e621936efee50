"""A file's path to a table, by the file's format."""

import difflib
import errno
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from oddsmith.data.columns import Table
from oddsmith.data.database import damaged
from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError

# Below this many bytes, Python splits a file in less time than DuckDB takes to start.
SMALL_FILE = 300_000

_SIGNATURES = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1": "parquet",
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"<stata_dta>": "dta",
    b"HEADER RECORD*******LIB": "xport",
}
# .xls is left out because many programs give that name to tab-separated text.
_EXTENSIONS = {
    ".xlsx": "workbook",
    ".parquet": "parquet",
    ".sav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
}


def file_table(path: Path, selection: Selection, sheet: str | int | None) -> Table:
    with reading(path):
        return _table(path, selection, sheet)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the ways in which reading a file can fail into errors for the user."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(error) from error
    except UnicodeError as error:
        raise OddsmithError("The file mixes text encodings or is damaged. Save it again as UTF-8.") from error
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise OddsmithError(
                f"Reading {str(path)!r} takes a temporary copy, and the disk is full. Free some space, or set "
                "the TMPDIR environment variable to a folder on another disk."
            ) from error
        raise OddsmithError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from error


def file_format(path: Path) -> str:
    """The format that the file's first bytes or else its extension announce; "delimited" if none."""
    if path.is_dir():
        raise OddsmithError(f"{str(path)!r} is a folder. Give the path of a file in it.")
    if not path.exists():
        raise _not_found(path)
    if not path.is_file():
        raise OddsmithError(f"{str(path)!r} is a pipe or a device. Save the data to a file first.")
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise OddsmithError(f"The file {str(path)!r} is empty. Export it again.")
    announced = (name for signature, name in _SIGNATURES.items() if start.startswith(signature))
    return next(announced, _EXTENSIONS.get(path.suffix.lower(), "delimited"))


def _not_found(path: Path) -> OddsmithError:
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    nearest = difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.8)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check the path."
    return OddsmithError(f"There is no file {str(path)!r}. {hint}")


def _table(path: Path, selection: Selection, sheet: str | int | None) -> Table:
    """Each reader is imported here, so that a program loads only the libraries of its own format."""
    kind = file_format(path)
    if kind == "workbook":
        from oddsmith.data.workbooks import workbook_table

        return workbook_table(path, selection, sheet)
    if sheet is not None:
        raise OddsmithError("Only an Excel file has sheets. Leave out the sheet option.")
    if kind == "parquet":
        from oddsmith.data.parquet import parquet_table

        return parquet_table(path, selection)
    if kind != "delimited":
        from oddsmith.data.labelled import labelled_table

        return labelled_table(path, kind, selection)
    return _delimited_table(path, selection)


def _delimited_table(path: Path, selection: Selection) -> Table:
    from oddsmith.data import delimited, grid, scanning

    dialect = delimited.find_dialect(path, selection.wanted)
    with delimited.open_bytes(path) as file:
        is_small = len(file.read(SMALL_FILE + 1)) <= SMALL_FILE
    if is_small:
        table = grid.grid_table(*delimited.split_file(path, dialect, selection))
    else:
        table = scanning.scan_delimited(path, dialect, selection, scanning.collect)
    return replace(table, notes=(*table.notes, *delimited.encoding_notes(table, dialect)))
