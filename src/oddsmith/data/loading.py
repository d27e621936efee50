"""The way in for every kind of data, and the way back to a DataFrame."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oddsmith import mention
from oddsmith.data.columns import Factor, Table
from oddsmith.data.dates import days_in
from oddsmith.data.labels import label_notes
from oddsmith.data.missing_codes import Missing
from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError, warn

if TYPE_CHECKING:
    import pandas as pd


def load_table(
    data: Any, wanted: Sequence[str], *, everything: bool = False, sheet: str | int | None = None
) -> Table:
    """The `wanted` columns of a frame, a dict or a file; with `everything`, all its columns.

    Dates become days since 1970-01-01 and durations days.
    """
    return load_selection(data, Selection(wanted, everything), sheet)


def load_selection(data: Any, selection: Selection, sheet: str | int | None = None) -> Table:
    """As `load_table`, with all that the selection says of how to read the columns."""
    return dates_in_days(_load(data, selection, sheet))


def dates_in_days(table: Table) -> Table:
    """The table with its dates and durations as days, and its dates marked in the codebook."""
    times = {
        name: column
        for name, column in table.columns.items()
        if not isinstance(column, Factor) and column.dtype.kind in "mM"
    }
    if not times:
        return table
    days = {name: days_in(column) for name, column in times.items()}
    dates = [name for name, column in times.items() if column.dtype.kind == "M"]
    marked = {name: replace(table.description(name), is_date=True) for name in dates}
    return replace(table, columns={**table.columns, **days}, codebook={**table.codebook, **marked})


def read(
    path: str | os.PathLike[str],
    sheet: str | int | None = None,
    *,
    columns: Sequence[str] | None = None,
    missing: Missing = None,
) -> "pd.DataFrame":
    """Read a CSV, Excel, Parquet, SPSS, Stata or SAS file as `fit` reads it.

    Labels become categoricals and the index holds the file's row numbers. Variable labels and the codes
    of value labels go with the frame, so a fit to it uses them as a fit to the file does. A column that `fit`
    would refuse as ambiguous stays text, with a warning. `sheet` is an Excel sheet's name, or its
    position from 0. With `columns`, only those are read. `missing` is as for `fit`.
    """
    if not isinstance(path, str | os.PathLike):
        raise OddsmithError(f"read takes the path of a file, not {type(path).__name__}.")
    wanted = [columns] if isinstance(columns, str) else list(columns or ())
    frame = read_selection(path, Selection(wanted, everything=not wanted).with_missing(missing), sheet)
    return frame[list(dict.fromkeys(wanted))] if wanted else frame


def read_selection(
    path: str | os.PathLike[str], selection: Selection, sheet: str | int | None
) -> "pd.DataFrame":
    """As `read`, with all that the selection says of how to read the columns."""
    table = _load(path, selection, sheet)
    doubts = [column.doubt for column in table.columns.values() if isinstance(column, Factor)]
    for message in (*filter(None, doubts), *(note.message for note in table.notes)):
        warn(message)
    return to_frame(table)


def to_frame(table: Table) -> "pd.DataFrame":
    """A copy of the table as a DataFrame, which loads again as the same columns."""
    from oddsmith.data import frames

    return frames.to_frame(table)


def _without_missing_codes(table: Table, selection: Selection) -> Table:
    from oddsmith.data.text import reconsidered

    columns = {
        name: reconsidered(name, column, table.row_labels, selection).column
        for name, column in table.columns.items()
        if isinstance(column, Factor)
    }
    return selection.missing.applied(replace(table, columns={**table.columns, **columns}))


def _load(data: Any, selection: Selection, sheet: str | int | None) -> Table:
    """The reader is imported here, so that a program loads only the libraries that its data need."""
    if isinstance(data, str | os.PathLike):
        from oddsmith.data.files import file_table

        table = file_table(Path(data).expanduser(), selection, sheet)
    elif sheet is not None:
        raise OddsmithError(f"Only an Excel file has sheets. Leave out {mention.option('sheet')}.")
    else:
        from oddsmith.data.frames import frame_table

        table = frame_table(data, selection)
    if selection.missing:
        table = _without_missing_codes(table, selection)
    factors = ((name, column) for name, column in table.columns.items() if isinstance(column, Factor))
    notes = [note for name, factor in factors for note in label_notes(name, factor)]
    return replace(table, notes=(*table.notes, *notes)) if notes else table
