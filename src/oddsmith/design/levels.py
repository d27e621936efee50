"""Matching a level that the user names to the levels in the data."""

from collections.abc import Sequence

from oddsmith.data.columns import Level
from oddsmith.diagnostics import unknown


def match_level(levels: Sequence[Level], wanted: object) -> Level | None:
    """The level equal to `wanted`, or else spelled like it: a command line gives "2" for 2."""
    for level in levels:
        if level == wanted:
            return level
    return next((level for level in levels if str(level) == str(wanted)), None)


def find_level(name: str, levels: Sequence[Level], wanted: object) -> Level:
    level = match_level(levels, wanted)
    if level is None:
        raise unknown(f"{name} level", wanted, levels)
    return level
