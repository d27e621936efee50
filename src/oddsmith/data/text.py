"""What a column of text holds: numbers, dates, labels, or something in doubt.

A column arrives as its distinct texts and a code for each row (-1 for none), so the work is
per distinct text, whoever did the parsing: the csv module, a spreadsheet reader or DuckDB.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data import spelling
from oddsmith.data.columns import Array, Column, Factor, row_name
from oddsmith.data.labels import relabelled, text_factor
from oddsmith.data.spelling import MISSING, Mark, Unclear
from oddsmith.diagnostics import Note

# More distinct values than this look like measurements rather than categories.
_MANY = 20
# A count, or a band of counts as a questionnaire offers it: 2, 3+, 1-2, >5, 4 or more.
_BAND = re.compile(r"(?:[>≥]=? ?)?\d+(?: ?\+| ?(?:[-–]|to) ?\d+| or more)?", re.IGNORECASE)
_MOST_BANDS = 12
_PADDED = re.compile(r"0\d")
_CORRECT = "Correct it, or leave it empty if the value is missing"
# Beyond this a float64 cannot tell neighbouring whole numbers apart.
EXACT = 2**53


def file_column(
    name: str, codes: Array, cells: Sequence[str], row_labels: Any, mark: Mark, identifier: bool = False
) -> tuple[Column, list[Note]]:
    """The column that a file's cells spell: numbers, datetime64 values or a factor."""
    texts = [spelling.tidy(cell) for cell in cells]
    present = [None if spelling.is_gap(text) else text for text in texts]
    distinct = _distinct(present)
    if identifier and any(map(_PADDED.match, distinct)):
        return text_factor(codes, present), []
    values = _values(codes, present, distinct, mark) if distinct else np.empty(0)
    if isinstance(values, np.ndarray):
        column = _spread(values, relabelled(codes, present, distinct).codes)
        # Identifiers too long for a float would merge, so they stay labels.
        if column.dtype.kind != "f" or not (
            all(map(str.isdigit, distinct)) and values.max(initial=0) >= EXACT
        ):
            return narrowed(column), dash_notes(name, texts)
    labels = [None if text in MISSING else text for text in texts]
    factor = _sorted_factor(codes, labels)
    if isinstance(values, Unclear):
        return _doubted(name, factor, values, row_labels), []
    if factor.levels and {str(level).lower() for level in factor.levels} <= {"false", "true"}:
        truths = [str(level).lower() == "true" for level in factor.levels]
        return relabelled(factor.codes, truths, (False, True)), []
    if "NA" in texts and all(len(text) == 2 and text.isupper() for text in distinct):
        return factor, [_gap_note(name, "NA", "If it is a code like the others, rename it")]
    return factor, []


def cells_column(
    name: str, cells: Iterable[str], row_labels: Any, mark: Mark, identifier: bool = False
) -> tuple[Column, list[Note]]:
    """As `file_column`, from one cell for each row."""
    code_of: dict[str, int] = {}
    codes = np.array([code_of.setdefault(cell, len(code_of)) for cell in cells], np.intp)
    return file_column(name, codes, list(code_of), row_labels, mark, identifier)


def narrowed(values: Array) -> Array:
    """Floats as integers if all are whole, so that a code reads 2 whether it was saved as 2 or 2.0."""
    if values.dtype.kind != "f":
        return values
    whole = all(np.all((np.trunc(part) == part) & (np.abs(part) < EXACT)) for part in (values[:100], values))
    return values.astype(np.int64) if whole else values


def dash_notes(name: str, texts: Iterable[str]) -> list[Note]:
    """A dash among numbers is read as a gap, but accountants write it for zero."""
    dashes = sorted(spelling.DASHES.intersection(texts))
    return [_gap_note(name, dash, "If it means zero, write 0") for dash in dashes]


def frame_column(name: str, codes: Array, texts: Sequence[str], row_labels: Any) -> Factor:
    """The factor for a frame's text column, whose labels are taken as they are unless blank."""
    factor = _sorted_factor(codes, [text if text.strip() else None for text in texts])
    levels = [str(level) for level in factor.levels]
    stripped = [level.strip() for level in levels]
    distinct = _distinct(stripped)
    values = _values(factor.codes, stripped, distinct, "?")
    if isinstance(values, np.ndarray) and len(values) > _MANY and values.dtype.kind != "i":
        kind = "datetime" if values.dtype.kind == "M" else "numeric"
        if not all(map(str.isdigit, distinct)):
            remedy = f"Convert the column, for example with pandas.to_{kind}"
            values = Unclear(
                distinct[0], f"is text, like the column's other {len(values) - 1:,} values", remedy
            )
    if isinstance(values, Unclear):
        values = replace(values, text=levels[stripped.index(values.text)])
        return _doubted(name, factor, values, row_labels)
    return factor


def _distinct(texts: Sequence[str | None]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text is not None]


def _sorted_factor(codes: Array, labels: Sequence[str | None]) -> Factor:
    factor = text_factor(codes, labels)
    levels = [str(level).strip() for level in factor.levels]
    if all(map(spelling.is_number, levels)):
        values = spelling.read_numbers(levels, ".")
        if isinstance(values, np.ndarray):
            return factor.recoded([factor.levels[i] for i in np.argsort(values, kind="stable")])
    return factor


def _values(
    codes: Array, texts: Sequence[str | None], distinct: Sequence[str], mark: Mark
) -> Array | Unclear | None:
    """The numbers or dates that `distinct` spells, why they are unclear, or None for labels."""
    if failed := next(filter(spelling.FAILED.__contains__, distinct), None):
        return Unclear(failed, "is a spreadsheet formula's error", _CORRECT)
    # Of what starts with a letter, only infinity and dates such as "May 1, 2020" are values. Ids can be millions.
    if all(text[0].isalpha() and "," not in text and text[:3].lower() != "inf" for text in distinct):
        return None
    written = [
        text for text in distinct if not text[0].isalpha() or text[-1].isdigit() or "inf" in text.lower()
    ]
    if not any(character.isdigit() for text in written for character in text):
        return None
    readers: list[tuple[str, Callable[[str], bool], Callable[[Sequence[str]], Array | Unclear]]] = [
        ("number", spelling.is_number, lambda numbers: spelling.read_numbers(numbers, mark)),
        ("date", spelling.is_date, spelling.read_dates),
    ]
    for kind, fits, read in readers:
        fitting = set(filter(fits, written))
        if len(fitting) == len(distinct):
            return read(distinct)
        if len(distinct) <= _MOST_BANDS and all(map(_BAND.fullmatch, distinct)):
            return None
        if fitting and (stray := _first_stray(codes, texts, fitting)):
            problem = f"is not a {kind}, unlike most of the column"
            return Unclear(stray, problem, _CORRECT)
    if len(written) > _MANY:
        units = [spelling.unit(text) for text in written]
        common, count = Counter(units).most_common(1)[0]
        if common and count > 0.9 * len(distinct):
            problem = f"is a number written with {common!r}"
            return Unclear(written[units.index(common)], problem, "Keep only the numbers in this column")
    return None


def _first_stray(codes: Array, texts: Sequence[str | None], fitting: set[str]) -> str | None:
    """The first text outside `fitting`, if at least half the rows or most distinct texts are inside."""
    kinds = np.array([*(0 if text is None else 1 if text in fitting else 2 for text in texts), 0], np.int8)
    rows = kinds[codes]
    strays = rows == 2
    most_rows = np.count_nonzero(rows == 1) >= np.count_nonzero(strays)
    most_texts = len(fitting) >= max(5, 2 * int(np.count_nonzero(kinds == 2)))
    return texts[codes[strays.argmax()]] if strays.any() and (most_rows or most_texts) else None


def _spread(values: Array, codes: Array) -> Array:
    """`values[codes]`, with NaN or NaT for code -1."""
    if len(codes) and codes.min() >= 0:
        return values[codes]
    return np.append(values, np.array("NaT", values.dtype) if values.dtype.kind == "M" else np.nan)[codes]


def _doubted(name: str, factor: Factor, unclear: Unclear, row_labels: Any) -> Factor:
    row = row_name(row_labels, int(np.argmax(factor.codes == factor.levels.index(unclear.text))))
    term = name if name.replace(".", "_").isidentifier() else f"`{name}`"
    return replace(
        factor,
        doubt=f"Column {name!r}, row {row}: {unclear.text[:60]!r} {unclear.problem}. {unclear.remedy}; "
        f"or write C({term}) if the values are categories.",
    )


def _gap_note(name: str, text: str, remedy: str) -> Note:
    return Note("labels", (name,), f"In column {name!r}, {text!r} was read as a missing value. {remedy}.")
