"""Matching a label that the user names, or that new data hold, to the levels in the fitted data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from oddsmith.data.columns import Level
from oddsmith.diagnostics import OddsmithError, listing, unknown

_NUMERAL = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]*)?")


def _number_in(text: str) -> float | None:
    if not (found := _NUMERAL.fullmatch(text.strip())):
        return None
    return float(text) if found[1] else int(text)


@dataclass(frozen=True, eq=False)
class Lookup:
    """Finds labels among `levels`. One table can hold as text, such as "007", what another holds as a number."""

    levels: Sequence[Level]

    @cached_property
    def _exact(self) -> dict[Level | None, int]:
        spelled: dict[Level | None, int] = {str(level): code for code, level in enumerate(self.levels)}
        return spelled | {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _numerals(self) -> dict[Level, list[str]]:
        found: dict[Level, list[str]] = {}
        for level in self.levels:
            if isinstance(level, str) and (number := _number_in(level)) is not None:
                found.setdefault(number, []).append(level)
        return found

    def code(self, label: Level) -> int:
        """The place of the label's level, or -1 if there is none."""
        if label in self._exact:
            return self._exact[label]
        if isinstance(label, str):
            return self._exact.get(_number_in(label), -1)
        text, *others = self._numerals.get(label, [str(label)])
        if others:
            raise OddsmithError(
                f"The number {label} could be any of the levels {listing([text, *others])}. Give the column "
                "as text, in a frame or a Parquet file."
            )
        return self._exact.get(text, -1)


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
