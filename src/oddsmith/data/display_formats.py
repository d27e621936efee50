"""Dates and durations in Stata, SPSS and SAS, which store plain numbers and leave the rest to a display format.

The formats and origins are those of each program's manual: Stata's "Datetime", SPSS's "Date and time
formats" and SAS's "Formats by category".
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from oddsmith.data.columns import Array

_SECOND = 1e6
_DAY = 86_400 * _SECOND
_STATA_AND_SAS_ORIGIN = np.datetime64("1960-01-01", "us")
_SPSS_ORIGIN = np.datetime64("1582-10-14", "us")
# datetime64 in microseconds spans 292,000 years either way. A larger number is no time, and becomes missing.
_MOST_MICROSECONDS = 9e18
# The days before which a leap second was inserted, from Bulletin C of the IERS.
_AFTER_LEAP_SECONDS = np.array(
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 1983-07 "  # noqa: SIM905
    "1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01 2009-01 "
    "2012-07 2015-07 2017-01".split(),
    "datetime64[us]",
)


def _durations(numbers: Array, unit: float) -> Array:
    """`unit` is in microseconds."""
    microseconds = np.rint(numbers * unit)
    return np.where(np.abs(microseconds) < _MOST_MICROSECONDS, microseconds, np.nan).astype("timedelta64[us]")


def _dates(numbers: Array, unit: float, origin: np.datetime64 = _STATA_AND_SAS_ORIGIN) -> Array:
    return origin + _durations(numbers, unit)


def _first_days(periods: Array, months: int) -> Array:
    """The first day of each period of so many months, counted from January 1960."""
    elapsed = (np.floor(periods) * months).astype("timedelta64[M]")
    return (np.datetime64("1960-01") + elapsed).astype("datetime64[us]")


def _first_days_of_weeks(weeks: Array) -> Array:
    """Stata gives every year 52 weeks, of which the first starts on 1 January."""
    years, week_of_year = np.divmod(np.floor(weeks), 52)
    return _first_days(years, 12) + _durations(week_of_year, 7 * _DAY)


def _without_leap_seconds(milliseconds: Array) -> Array:
    """Stata's %tC counts leap seconds, which calendars and every other format leave out."""
    counted = _dates(milliseconds, _SECOND / 1000)
    midnights = _AFTER_LEAP_SECONDS + np.arange(1, len(_AFTER_LEAP_SECONDS) + 1).astype("timedelta64[s]")
    return counted - np.searchsorted(midnights, counted, side="right").astype("timedelta64[s]")


_Reader = Callable[[Array], Array]
# The language prefixes of SAS's international formats, such as DEUDFDE, are matched by [A-Z]{3}DF.
_SAS: dict[str, _Reader] = {
    r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|(B|E|IS|ND)8601(D[NTXZ]|LX)|NLDATM\w*"
    r"|[A-Z]{3}DFDT": partial(_dates, unit=_SECOND),
    r"DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|(WEEK|WORD)DAT[EX]|WEEKDAY"
    r"|(YY)?WEEK[UVW]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|NENGO|MINGUO|H(EB)?DATE|PDJUL[GI]"
    r"|(B|E|IS|ND)8601DA|NLDATE\w*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)": partial(_dates, unit=_DAY),
    r"TIME(AMPM)?|TOD|HHMM|HOUR|MMSS|(B|E|IS|ND)8601(T[MXZ]|LZ)|NLTIM(E|AP)": partial(
        _durations, unit=_SECOND
    ),
}
# WKDAY and MONTH only name the numbers 1 to 7 and 1 to 12.
_SPSS: dict[str, _Reader] = {
    r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS": partial(_dates, unit=_SECOND, origin=_SPSS_ORIGIN),
    r"[DM]?TIME": partial(_durations, unit=_SECOND),
}
# %ty holds the year itself, such as 2024, which is a number in any other file too.
_STATA: dict[str, _Reader] = {
    r"%-?t?d.*": partial(_dates, unit=_DAY),
    r"%-?t[cC]([Hh][Hh]|M[Mm]|mm|SS|ss?|[AaPp]\.?[Mm]\.?|[-:._+ ])+": partial(
        _durations, unit=_SECOND / 1000
    ),
    r"%-?tc.*": partial(_dates, unit=_SECOND / 1000),
    r"%-?tC.*": _without_leap_seconds,
    r"%-?tw.*": _first_days_of_weeks,
    r"%-?tm.*": partial(_first_days, months=1),
    r"%-?tq.*": partial(_first_days, months=3),
    r"%-?th.*": partial(_first_days, months=6),
}
_READERS = {"dta": _STATA, "sav": _SPSS, "por": _SPSS, "sas7bdat": _SAS, "xport": _SAS}


def format_name(display_format: str) -> str:
    """An SPSS or SAS format without its width and decimals: DATE for date9. Names never end in a digit."""
    return display_format.upper().rstrip("0123456789.")


def as_times(numbers: Array, display_format: str, kind: str) -> Array | None:
    """The datetime64 or timedelta64 values that numbers stand for in a `kind` of file, or None if neither."""
    name = display_format if kind == "dta" else format_name(display_format)
    for pattern, read in _READERS[kind].items():
        if re.fullmatch(pattern, name):
            with np.errstate(invalid="ignore", over="ignore"):
                return read(numbers.astype(float))
    return None
