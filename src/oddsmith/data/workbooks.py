"""Excel and OpenDocument sheets as rows of cells. calamine reads them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import python_calamine as calamine

from oddsmith.data import grid
from oddsmith.data.columns import Table
from oddsmith.data.grid import Layout, Row
from oddsmith.data.names import Selection
from oddsmith.diagnostics import Note, OddsmithError, listing, unknown


def workbook_table(path: Path, selection: Selection, sheet: str | int | None) -> Table:
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            if sheet is None:
                return _first_table(book, selection)
            return grid.grid_table(*_split_sheet(book, _sheet_name(book.sheet_names, sheet), selection))
    except calamine.PasswordError as error:
        raise OddsmithError("The workbook has a password. Save a copy without one.") from error
    except calamine.CalamineError as error:
        raise OddsmithError(
            f"The file is not a workbook that can be read ({str(error)[:200]!r}). "
            "Save it again from the spreadsheet program or, if it is a zip archive, unpack it."
        ) from error


def _sheet_name(names: list[str], sheet: str | int) -> str:
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    if isinstance(sheet, str) and sheet in names:
        return sheet
    raise unknown("sheet", sheet, names)


def _first_table(book: calamine.CalamineWorkbook, selection: Selection) -> Table:
    """The table of the first visible sheet that has the wanted columns."""
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible
        and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    refusals = []
    for name in names or book.sheet_names:
        try:
            layout, rows = _split_sheet(book, name, selection)
        except OddsmithError as error:
            refusals.append(f"Sheet {name!r}: {error}")
            # A sheet that has the columns is the one meant, and another must not stand in for it.
            if selection.wanted and grid.has_names(_rows(book, name), selection.wanted):
                raise OddsmithError(refusals[-1]) from None
            continue
        table = grid.grid_table(layout, rows)
        if len(names) < 2:
            return table
        others = listing(repr(other) for other in names if other != name)
        message = f"Sheet {name!r} was read. To read another ({others}), name it as the sheet."
        return replace(table, notes=(*table.notes, Note("file", (), message)))
    raise OddsmithError(" ".join(refusals[:3]) or "The workbook has no sheets.")


def _split_sheet(
    book: calamine.CalamineWorkbook, name: str, selection: Selection
) -> tuple[Layout, Iterator[Row]]:
    rows = _rows(book, name)
    layout = grid.find_layout(list(islice(rows, grid.HEAD_ROWS)), selection, ".")
    # Numeric cells were spelled with a point just now, whatever the text cells use.
    return replace(layout, mark="."), grid.resumed(layout, rows)


def _rows(book: calamine.CalamineWorkbook, name: str) -> Iterator[Row]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    cells: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A label merged down several rows belongs to each of them, but only the first one stores it.
    for (top, left), (bottom, right) in merged:
        for row in cells[top + 1 : bottom + 1]:
            if left == right < len(row) and any(cell != "" for cell in row):
                row[left] = cells[top][left]
    return grid.filled_rows(list(map(_spelled, row)) for row in cells)


def _spelled(cell: Any) -> str:
    if type(cell) is calamine.CellError:
        return cell.value
    return str(cell).removesuffix(".0") if type(cell) is float else str(cell)
