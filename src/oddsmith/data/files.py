"""A file's path to a table, by the file's format."""

import io
from pathlib import Path

from oddsmith.data import delimited
from oddsmith.data.columns import Table
from oddsmith.data.grid import grid_table
from oddsmith.data.names import Selection


def file_table(path: Path, selection: Selection, sheet: str | int | None) -> Table:
    with delimited.open_bytes(path) as file:
        content = file.read()
    dialect = delimited.find_dialect(content, selection.wanted)
    rows = delimited.split_rows(io.TextIOWrapper(io.BytesIO(content), dialect.encoding), dialect)
    return grid_table(rows, selection, dialect.mark, row_names=dialect.separator != ",")
