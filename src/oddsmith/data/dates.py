"""Dates as a model holds them, in days since 1970-01-01, and as a user types and reads them."""

import datetime
import re
from contextlib import suppress
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, CodedLabel, Spelling
from oddsmith.data.spelling import is_date, is_duration, read_dates, read_durations

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_EPOCH = np.datetime64(0, "D")
_ONE_DAY = np.timedelta64(1, "D")
# A double holds today's number of days to a third of a microsecond, so milliseconds come back exactly.
_MILLISECONDS_A_DAY = 86_400_000
# This reaches past the year 9999. A larger number was not meant as a date, and is shown as it is.
_MOST_DAYS = 3e6


def days_in(times: Array) -> Array:
    """datetime64 values as days since 1970-01-01, or timedelta64 values as days. NaT becomes NaN."""
    return (times - _EPOCH if times.dtype.kind == "M" else times) / _ONE_DAY


def typed_days(value: object, fitted: Spelling | None = None) -> float | None:
    """The days of a date, or of text that spells one; None for anything else.

    Text such as 01/02/2024 is a date only if a `fitted` file has settled the order of day and month.
    """
    if isinstance(value, datetime.datetime):
        return float(days_in(np.array(value.replace(tzinfo=None), "datetime64[us]")))
    if isinstance(value, datetime.date | np.datetime64):
        return float(days_in(np.array(value, "datetime64[us]")))
    if not isinstance(value, str):
        return None
    if _ISO_DAY.match(value):
        with suppress(ValueError):
            return typed_days(datetime.datetime.fromisoformat(value))
    dates = read_dates([value.strip()], fitted) if is_date(value.strip()) else None
    return float(days_in(dates)[0]) if isinstance(dates, np.ndarray) else None


def typed_duration(text: str) -> float | None:
    """The days in text such as 36:00:00; None for any other."""
    return days_in(read_durations([text])).item() if is_duration(text) else None


def date_label(days: float) -> CodedLabel:
    """Such as 2024-03-13, or 2024-03-13 09:30:00. As text, these sort in the order of time."""
    if not abs(days) < _MOST_DAYS:
        return CodedLabel(f"{days:.10g}", days)
    moment = np.datetime64(round(days * _MILLISECONDS_A_DAY), "ms")
    text = str(moment).replace("T", " ").removesuffix(".000").removesuffix(" 00:00:00")
    return CodedLabel(text, days)


def since_midnight(value: Any) -> Any:
    """A time of day as a duration, which is how spreadsheets, SPSS and SAS hold it. Other values are unchanged."""
    if not isinstance(value, datetime.time):
        return value
    return datetime.datetime.combine(datetime.date.min, value, tzinfo=None) - datetime.datetime.min
