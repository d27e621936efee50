"""How people write numbers, dates, durations and missing values. Every function here takes distinct texts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from oddsmith.data.columns import Array, Spelling

# A decimal mark, or "?" where there are signs of both or of neither.
Mark: TypeAlias = Literal[".", ",", "?"]

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "#NULL!", "<NA>", "NaT", "\\N", ".")
DASHES = frozenset({"-", "--", "–", "—"})
# Missing among numbers and dates, in lower case. Among labels "Na" is sodium, and "-" a negative test.
GAPS = frozenset(
    {*(text.lower() for text in MISSING), *DASHES, "?", "..", "n.a.", "-nan"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}
)
# What a spreadsheet shows for a formula that failed. #N/A and #NULL! are also written for a missing value.
_FORMULA_ERROR = re.compile(
    r"#(DIV/0|VALUE|REF|NUM|SPILL|CALC|ERROR|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT)!"
    r"|#NAME\?|#GETTING_DATA|Err:\d{3}"
)


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
    grouped = rf"(?:{thousands}|{lakhs})(?:[{mark}]\d+)?"
    ungrouped = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    return re.compile(rf"[+\-−]?(?:{ungrouped}|{grouped}|inf|infinity)", re.IGNORECASE)


_SPACERS = " '\u2019\u00a0\u202f\u2009"
_WITH_POINT = _number_pattern(".", "," + _SPACERS)
_WITH_COMMA = _number_pattern(",", "." + _SPACERS)
_TO_PLAIN = {
    ".": str.maketrans("−", "-", "," + _SPACERS),
    ",": str.maketrans("−,", "-.", "." + _SPACERS),
}
_WITH_UNIT = re.compile(r"-?(?P<currency>[$€£¥]?) ?-?\d[\d.,]*\s?(?P<unit>[^\d]{0,8})")

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?(?:[-/.]\d\d?[-/.]|[- ]?[a-z]{3,9}[- ]?)(?:\d\d){1,2}"
_MONTH_NAME_FIRST = r"[a-z]{3,9} \d\d?, \d{4}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[AP]M)?"
_ZONE = r"Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?"
# SAS has a colon before the clock: 01JAN2020:10:00:00.
_DATE = re.compile(
    rf"(?P<day>{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAME_FIRST})(?:[T :](?P<clock>{_CLOCK})(?:{_ZONE})?)?",
    re.IGNORECASE,
)
# The seconds must be there: 1:16 may be hours, minutes or a titre. pandas puts whole days first.
_DURATION = re.compile(
    r"(?:(?P<days>-?\d{1,6}) days?,? \+?)?(?P<minus>-)?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)(?: ?(?P<half_day>[AP]M))?"
)
_SECTION_NUMBER = re.compile(r"\d\d?\.\d\.\d\d|\d\.\d\d\.\d\d")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"^(?P<first>\d\d?)(?P<divider>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4})")
_WRITE_ISO_DATES = "Write the dates as year-month-day, such as 2024-03-01"


class Parsed(NamedTuple):
    """The numbers or dates that some texts spell, and the spelling that was used, if there was a choice."""

    values: Array
    spelling: Spelling | None = None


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
    return text.lower() in GAPS


def is_formula_error(text: str) -> bool:
    return text[:1] in "#E" and bool(_FORMULA_ERROR.fullmatch(text))


def is_number(text: str) -> bool:
    return bool(_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text))


def is_date(text: str) -> bool:
    """Whether the text has the shape of a date. Codes such as 1.2.10 or 12AB34 do not."""
    match = _DATE.fullmatch(text)
    if match is None or _SECTION_NUMBER.fullmatch(text):
        return False
    return bool(_MONTH_NAME.search(text)) or not any(map(str.isalpha, match["day"]))


def is_duration(text: str) -> bool:
    """Whether the text is a length of time, or a time of day, such as 36:00:00 or 9:30:00 PM."""
    return bool(_DURATION.fullmatch(text))


def unit(text: str) -> str | None:
    """The currency sign or unit written with a number, as in $12 or 70 kg."""
    match = _WITH_UNIT.fullmatch(text)
    return (match["currency"] + match["unit"] or None) if match else None


def decimal_mark(texts: Iterable[str], otherwise: Mark) -> Mark:
    """The mark that the texts settle on: 1,25 needs a comma and 0.250 a point, 1,250 neither."""
    needs_point = needs_comma = False
    for text in texts:
        points = text.count(".")
        commas = text.count(",")
        # A lone mark can only speak for itself, so it has nothing to add once it is needed.
        if (points, commas) in ((0, 0), (needs_point, 0), (0, needs_comma)):
            continue
        fits_point = bool(_WITH_POINT.fullmatch(text))
        fits_comma = bool(_WITH_COMMA.fullmatch(text))
        needs_point |= fits_point and not fits_comma
        needs_comma |= fits_comma and not fits_point
    if needs_point and needs_comma:
        return "?"
    return "." if needs_point else "," if needs_comma else otherwise


def read_numbers(texts: Sequence[str], file_mark: Mark, fitted: Spelling | None = None) -> Parsed | Unclear:
    """The values of texts that all pass `is_number`: int64 if all are whole, else float64.

    Where the texts leave the decimal mark open, the file's mark or that of a `fitted` model's data may settle it.
    """
    marked = [text for text in texts if "." in text or "," in text]
    mark = decimal_mark(marked, "?") if marked else "."
    if mark == "?":
        assumed = _assumed_mark(texts, marked, file_mark, fitted.decimal_mark if fitted else None)
        if isinstance(assumed, Unclear):
            return assumed
        mark = assumed
    plain = [text.translate(_TO_PLAIN[mark]) for text in texts]
    spelt = Spelling(decimal_mark=mark) if marked else None
    try:
        return Parsed(np.array(list(map(int, plain)), np.int64), spelt)
    except (ValueError, OverflowError):
        return Parsed(np.array(list(map(float, plain))), spelt)


def _assumed_mark(
    texts: Sequence[str], marked: Sequence[str], file_mark: Mark, fitted_mark: Mark | None
) -> Literal[".", ","] | Unclear:
    """The decimal mark of a column in which 1,250 or 1.250 could be read in two ways."""
    with_comma = next((text for text in marked if "," in text), None)
    with_point = next((text for text in marked if "." in text), None)
    if with_comma and with_point:
        problem = f"has a comma where {with_point!r} has a point"
        return Unclear(with_comma, problem, "Write the whole column with one decimal mark")
    written: Literal[".", ","] = "," if with_comma else "."
    if fitted_mark == written:
        return written
    if fitted_mark == file_mark:
        return "." if with_comma else ","
    if fitted_mark is None and file_mark == written and not _look_grouped(texts, marked):
        return written
    whole = int(re.sub(r"\D", "", marked[0]))
    problem = f"could be {whole} or {whole / 1000:g}"
    return Unclear(marked[0], problem, "Save the numbers with a decimal point and no thousands separators")


def _look_grouped(texts: Sequence[str], marked: Sequence[str]) -> bool:
    """No program writes 709 beside 2.500, or 7 beside 2,500, unless the mark separates thousands."""
    shortest = 1 if "," in marked[0] else 3
    has_bare_number = any(shortest <= len(text) <= 3 and text.isdigit() for text in texts)
    return has_bare_number and any(text.endswith("0") for text in marked)


def read_dates(texts: Sequence[str], fitted: Spelling | None = None) -> Array | Unclear:
    """The datetime64 values of texts that all pass `is_date`. A zoned time keeps its local clock."""
    import pandas as pd

    for text in texts:
        if not re.search(r"\d{4}", text.partition(":")[0]):
            return Unclear(text, "has a two-digit year, which leaves the century open", _WRITE_ISO_DATES)
    day_first = is_day_first(texts, fitted)
    if isinstance(day_first, Unclear):
        return day_first
    order = r"\g<year>-\g<second>-\g<first>" if day_first else r"\g<year>-\g<first>-\g<second>"
    local = (_DATE.sub(r"\g<day> \g<clock>", text, count=1) for text in texts)
    dates = pd.to_datetime(
        [_DAY_AND_MONTH.sub(order, text).rstrip() for text in local], format="mixed", errors="coerce"
    )
    if dates.hasnans:
        return Unclear(texts[dates.isna().argmax()], "is not a valid date", "Correct it")
    return dates.to_numpy()


def read_durations(texts: Sequence[str]) -> Array:
    """The timedelta64 values of texts that all pass `is_duration`. A time of day counts from midnight."""
    microseconds = [round(1e6 * _seconds_in(match)) for match in map(_DURATION.fullmatch, texts) if match]
    return np.array(microseconds, "timedelta64[us]")


def _seconds_in(duration: re.Match[str]) -> float:
    hours = int(duration["hours"])
    if duration["half_day"]:
        hours = hours % 12 + (12 if duration["half_day"] == "PM" else 0)
    clock = 3600 * hours + 60 * int(duration["minutes"]) + float(duration["seconds"])
    return 86400 * int(duration["days"] or 0) + (-clock if duration["minus"] else clock)


def is_day_first(texts: Sequence[str], fitted: Spelling | None) -> bool | Unclear | None:
    """The order of dates such as 13/03/2024; None if it does not matter. With full stops the day comes first."""
    dates = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    day_first = next(
        (date.string for date in dates if int(date["first"]) > 12 or date["divider"] == "."), None
    )
    month_first = next((date.string for date in dates if int(date["second"]) > 12), None)
    if day_first and month_first:
        return Unclear(month_first, f"has the month first where {day_first!r} has the day", _WRITE_ISO_DATES)
    if day_first or month_first:
        return bool(day_first)
    either = next((date.string for date in dates if int(date["first"]) != int(date["second"])), None)
    fitted_day_first = fitted.day_first if fitted else None
    if either and fitted_day_first is None:
        return Unclear(either, "could be day/month or month/day", _WRITE_ISO_DATES)
    return fitted_day_first
