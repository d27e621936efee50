"""Matching the labels of new data, or one that the user names, to the levels of the fitted data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from oddsmith.data.columns import CodedLabel, Level, code_of
from oddsmith.data.dates import typed_duration
from oddsmith.data.labels import number_in
from oddsmith.data.matching import find_level, match_level
from oddsmith.diagnostics import OddsmithError, listing

__all__ = ["Lookup", "find_level", "match_level"]


@dataclass(frozen=True, eq=False)
class Lookup:
    """Finds labels among `levels`. One table can hold as text, such as "007", what another has as a number."""

    levels: Sequence[Level]

    @cached_property
    def _positions(self) -> dict[Level | None, int]:
        """By each level, its spelling and its code. Where those clash, the level itself counts."""
        positions: dict[Level | None, int] = {}
        for key in (code_of, str, lambda level: level):
            positions |= {key(level): position for position, level in enumerate(self.levels)}
        return positions

    @cached_property
    def _numerals(self) -> dict[Level, list[str]]:
        """The levels that are text, by the number that they spell. A time spells its days."""
        numerals = defaultdict(list)
        for level in self.levels:
            if not isinstance(level, str):
                continue
            number = typed_duration(level) if ":" in level else number_in(level)
            if number is not None:
                numerals[number].append(level)
        return dict(numerals.items())

    def code(self, label: Level) -> int:
        """The position of the label's level, or -1 if there is none."""
        if label in self._positions:
            return self._positions[label]
        if isinstance(label, str):
            number = label.code if isinstance(label, CodedLabel) else number_in(label)
            return self._positions.get(number, -1)
        numeral, *others = self._numerals.get(label, [str(label)])
        if others:
            raise OddsmithError(
                f"The number {label} could be any of the levels {listing([numeral, *others])}. Give the "
                "column as text."
            )
        return self._positions.get(numeral, -1)
