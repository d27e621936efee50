"""What calamine leaves out of an OpenDocument sheet: the errors of formulas, and merged cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from oddsmith.data.failures import damaged

# The (row, column) of a merged range's first and last cell, counted from 0.
Span: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
# A failed formula has an empty or zero value, and shows its error only as the cell's text.
_SHOWN_ERROR = re.compile(r"#[A-Z/0_]+[!?]|#N/A|Err:\d+")
# A file with none of these has nothing to restore, and is not parsed a second time.
_SIGNS = re.compile(rb'number-rows-spanned|value-type="error"|>#[A-Z]|>Err:')


def restore_errors_and_spans(path: Path, sheet: str, cells: list[list[Any]]) -> list[Span]:
    """Write the sheet's errors into its `cells`, and return its merged ranges."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if not _SIGNS.search(content):
        return []
    spans = []
    try:
        for row, column, cell in _cells(content, sheet, len(cells), len(cells[0]) if cells else 0):
            if (error := _error_in(cell)) is not None:
                cells[row][column] = error
            if (height := _count(cell, "rows-spanned")) > 1:
                spans.append(
                    ((row, column), (row + height - 1, column + _count(cell, "columns-spanned") - 1))
                )
    except (ElementTree.ParseError, ValueError) as fault:
        raise damaged(fault) from fault
    return spans


def _cells(
    content: bytes, sheet: str, height: int, width: int
) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """The sheet's cells within `height` and `width`. Runs of equal rows or cells are stored once."""
    in_sheet = False
    top = 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            in_sheet = element.get(f"{_TABLE}name") == sheet
        if event != "end" or element.tag != f"{_TABLE}table-row":
            continue
        if in_sheet:
            rows = range(top, min(top := top + _count(element, "rows-repeated"), height))
            left = 0
            for cell in element:
                columns = range(left, min(left := left + _count(cell, "columns-repeated"), width))
                yield from ((row, column, cell) for row in rows for column in columns)
        element.clear()


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _error_in(cell: ElementTree.Element) -> str | None:
    is_marked = cell.get(_CALC_TYPE) == "error"
    if not is_marked and cell.get(f"{_TABLE}formula") is None:
        return None
    shown = cell.findtext(f"{_TEXT}p", "").strip()
    if _SHOWN_ERROR.fullmatch(shown):
        return shown
    return "#ERROR!" if is_marked else None
