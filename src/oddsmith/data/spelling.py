"""How people write numbers, dates and missing values. Every function here takes distinct texts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from oddsmith.data.columns import Array

# The decimal mark that a file uses, or "?" where it may well be a comma but nothing settles it.
Mark: TypeAlias = Literal[".", ",", "?"]

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "#NULL!", "<NA>", "NaT", "\\N", ".")
# What a spreadsheet shows for a formula that failed. #N/A and #NULL! are also written for a missing value.
FAILED = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!", "#ERROR!"})
DASHES = frozenset({"-", "--", "–", "—"})
# Among labels these may be meant: "Na" is sodium, and "-" a negative test.
_MISSING_AMONG_NUMBERS = frozenset(
    {*(text.lower() for text in MISSING), *DASHES, "?", "..", "n.a.", "-nan"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}
)


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+|[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
    digits = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|(?:{grouped})(?:[{mark}]\d+)?"
    return re.compile(rf"[+\-−]?(?:{digits}|inf|infinity)", re.IGNORECASE)


_SPACERS = " '\u2019\u00a0\u202f\u2009"
_WITH_POINT = _number_pattern(".", "," + _SPACERS)
_WITH_COMMA = _number_pattern(",", "." + _SPACERS)
_TO_PLAIN = {
    ".": str.maketrans("−", "-", "," + _SPACERS),
    ",": str.maketrans("−,", "-.", "." + _SPACERS),
}
_WITH_UNIT = re.compile(r"-?([$€£¥]?) ?-?\d[\d.,]*\s?([^\d]{0,8})")

_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?(?:[-/.]\d\d?[-/.]|[- ]?[a-z]{3,9}[- ]?)(?:\d\d){1,2}"
_CLOCK = r"[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[AP]M|Z|[+-]\d\d:?(?:\d\d)?)?"
_DATE = re.compile(rf"({_DAY}|[a-z]{{3,9}} \d\d?, \d{{4}})(?:{_CLOCK})?", re.IGNORECASE)
_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")


@dataclass(frozen=True)
class Unclear:
    """A text that stops its column from being read: what is wrong with it, and what to do."""

    text: str
    problem: str
    remedy: str


def tidy(text: str) -> str:
    """A cell without its padding, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", text).strip().strip("\0\ufeff\u200b")


def is_gap(text: str) -> bool:
    """Whether the text stands for a missing value in a column of numbers or dates."""
    return text.lower() in _MISSING_AMONG_NUMBERS


def is_number(text: str) -> bool:
    return bool(_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text))


def is_date(text: str) -> bool:
    """Whether the text has the shape of a date. Codes such as 1.2.10 or 12AB34 do not."""
    match = _DATE.fullmatch(text)
    if match is None or re.fullmatch(r"\d\d?\.\d\.\d\d|\d\.\d\d\.\d\d", text):
        return False
    return bool(_MONTH.search(text)) or not any(map(str.isalpha, match[1]))


def unit(text: str) -> str | None:
    """The currency sign or unit written with a number, as in $12 or 70 kg."""
    match = _WITH_UNIT.fullmatch(text)
    return (match[1] + match[2] or None) if match else None


def decimal_mark(texts: Iterable[str], otherwise: Mark) -> Mark:
    """The mark that the texts settle on: 1,25 needs a comma and 0.250 a point, 1,250 neither."""
    marked = [text for text in texts if "." in text or "," in text]
    fits = {(bool(_WITH_POINT.fullmatch(text)), bool(_WITH_COMMA.fullmatch(text))) for text in marked}
    point, comma = (True, False) in fits, (False, True) in fits
    return "?" if point and comma else "." if point else "," if comma else otherwise


def read_numbers(texts: Sequence[str], file_mark: Mark) -> Array | Unclear:
    """The values of texts that all pass `is_number`: int64 if all are whole, else float64."""
    mark = decimal_mark(texts, "?")
    if mark == "?":
        if unclear := _unclear_mark(texts, file_mark):
            return unclear
        mark = "," if file_mark == "," else "."
    plain = [text.translate(_TO_PLAIN[mark]) for text in texts]
    try:
        return np.array(list(map(int, plain)), np.int64)
    except (ValueError, OverflowError):
        return np.array(list(map(float, plain)))


def _unclear_mark(texts: Sequence[str], file_mark: Mark) -> Unclear | None:
    """Why a column that does not settle its own decimal mark cannot take the file's."""
    commas = [text for text in texts if "," in text]
    points = [text for text in texts if "." in text]
    if commas and points:
        problem = f"has a comma where {points[0]!r} has a point"
        return Unclear(commas[0], problem, "Write the whole column with one decimal mark")
    # No program writes 709 beside 2.500 unless the point separates thousands.
    grouped = any(text.endswith("0") for text in points) and any(
        len(text) == 3 and text.isdigit() for text in texts
    )
    if (commas and file_mark != ",") or (points and (file_mark != "." or grouped)):
        text = (commas or points)[0]
        problem = f"could be {re.sub('[.,]', '', text)} or {float(re.sub('[^0-9]', '', text)) / 1000:g}"
        return Unclear(text, problem, "Save the numbers with a decimal point and no thousands separators")
    return None


def read_dates(texts: Sequence[str]) -> Array | Unclear:
    """The datetime64 values, in UTC where a zone is given, of texts that all pass `is_date`."""
    import pandas as pd

    remedy = "Write the dates as year-month-day, such as 2024-03-01"
    for text in texts:
        if not re.search(r"\d{4}", text.partition(":")[0]):
            return Unclear(text, "has a two-digit year, which leaves the century open", remedy)
    parts = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    day_first = [part.string for part in parts if int(part[1]) > 12 or part[2] == "."]
    month_first = [part.string for part in parts if int(part[3]) > 12]
    if day_first and month_first:
        return Unclear(month_first[0], f"has the month first where {day_first[0]!r} has the day", remedy)
    either = [part.string for part in parts if int(part[1]) != int(part[3])]
    if either and not day_first and not month_first:
        return Unclear(either[0], "could be day/month or month/day", remedy)
    order = r"\4-\3-\1" if day_first else r"\4-\1-\3"
    year_first = [re.sub(rf"^{_DAY_AND_MONTH.pattern}(\d{{4}})", order, text) for text in texts]
    dates = pd.to_datetime(year_first, format="mixed", utc=True, errors="coerce")
    if dates.hasnans:
        return Unclear(texts[dates.isna().argmax()], "is not a valid date", "Correct it")
    return dates.tz_localize(None).to_numpy()
