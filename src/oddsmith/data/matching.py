"""Which level a user means by a label, a code or a date, in a formula or an option."""

from collections.abc import Sequence
from numbers import Real

from oddsmith.data.columns import CodedLabel, Description, Level
from oddsmith.data.dates import date_label, typed_days, typed_duration
from oddsmith.data.labels import number_in
from oddsmith.diagnostics import OddsmithError, unknown


def match_level(levels: Sequence[Level], wanted: object) -> Level | None:
    """The level that equals `wanted`, is spelled like it, has it as its code, or shows it as a date.

    Spelling counts because a command line gives "2" for 2.
    """
    for level in levels:
        if level == wanted:
            return level
    spelled = next((level for level in levels if str(level) == str(wanted)), None)
    coded = _with_code(levels, wanted)
    if spelled is not None and coded is not None and spelled != coded:
        raise OddsmithError(
            f"{wanted} is the code of the label {coded!r}, and is also a label itself. "
            "Write the label that you mean, in quotes."
        )
    if spelled is not None:
        return spelled
    if coded is None and (days := typed_days(wanted)) is not None:
        shown = date_label(days)
        return next((level for level in levels if level == shown), None)
    return coded


def _with_code(levels: Sequence[Level], wanted: object) -> Level | None:
    if not isinstance(wanted, str | Real):
        return None
    codes = (wanted, number_in(wanted)) if isinstance(wanted, str) else (wanted,)
    return next((level for level in levels if isinstance(level, CodedLabel) and level.code in codes), None)


def find_level(name: str, levels: Sequence[Level], wanted: object) -> Level:
    """As `match_level`, with an error that lists the levels of `name` if none is meant."""
    level = match_level(levels, wanted)
    if level is None:
        raise unknown(f"{name} level", wanted, levels)
    return level


def number_meant(description: Description, text: str) -> int | float | None:
    """The number that text stands for in a column of numbers: a value label's code, or a time's days."""
    for code, label in description.value_labels.items():
        if label == text and not isinstance(code, str):
            return code
    return typed_days(text, description.spelling) if description.is_date else typed_duration(text)
