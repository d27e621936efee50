"""cut(): numbers into ordered groups, at given breaks, at quantiles, or into equal widths."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array, CodedLabel, Factor, Level, code_of
from oddsmith.data.labels import relabelled
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula.limits import MAX_GROUPS
from oddsmith.formula.reductions import Sample
from oddsmith.formula.transforms import Transform

# A learnt break is shown with at least these significant digits, and with more if two would look alike.
_LABEL_DIGITS = 4
_ALL_DIGITS = 17
# An interval's label, whose ends are numbers or dates.
_INTERVAL = re.compile(r"([(\[])(-Inf|-?\d[\d.: T-]*),(Inf|-?\d[\d.: T-]*)([)\]])")


@dataclass(frozen=True)
class Cut(Transform):
    """The intervals (a, b] between the breaks, or [a, b) if not `right`. The outermost breaks are both included.

    A single number as `breaks` asks for so many intervals of equal width, and as `quantiles` for so many of equal
    size. Either learns its inner breaks. The outer intervals are then open, so that every new row has one.
    """

    breaks: tuple[Level, ...] | None = None
    labels: tuple[Level, ...] | None = None
    include_lowest: bool = True
    right: bool = True
    quantiles: tuple[float, ...] | None = None
    ordered: bool = True

    def __post_init__(self) -> None:
        if (self.breaks is None) == (self.quantiles is None):
            raise OddsmithError("Give breaks, as in cut(age, c(0, 40, 60, Inf)), or else quantiles=4.")
        if self.quantiles is not None and not all(0 <= share <= 1 for share in self._shares):
            raise OddsmithError("quantiles is a number of groups, or shares such as c(0.1, 0.9).")
        if not 2 <= self.count <= MAX_GROUPS:
            raise OddsmithError(
                f"cut() makes from 2 to {MAX_GROUPS:,} groups. The breaks include both ends, so two groups that "
                "meet at 50 are c(-Inf, 50, Inf)."
            )
        if not all(lower < upper for lower, upper in pairwise(self._given or self._shares)):
            raise OddsmithError("List the breaks in rising order, each once.")
        if self.labels is not None and len(self.labels) != self.count:
            raise OddsmithError(
                f"There are {self.count} groups and {len(self.labels)} labels. Give a label to each group. "
                "The breaks include both ends, which may be -Inf and Inf."
            )

    @property
    def _given(self) -> list[float]:
        """The breaks, if the formula lists them."""
        listed = self.breaks if self.breaks and len(self.breaks) > 1 else ()
        return [float(code_of(value)) for value in listed]

    @property
    def _shares(self) -> list[float]:
        """Where the breaks to be learnt lie, as shares of the rows or of their range."""
        asked = self.quantiles or [float(code_of(value)) for value in self.breaks or ()]
        if len(asked) == 1 and float(asked[0]).is_integer():
            count = int(min(asked[0], MAX_GROUPS + 1))
            return [index / count for index in range(1, count)]
        return [share for share in self.quantiles or () if share not in (0, 1)]

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self._given) - 1 if self._given else len(self._shares) + 1

    @property
    def learns(self) -> bool:
        return not self._given

    def learn(self, sample: Sample) -> list[float]:
        lowest, highest = sample.range()
        shares = np.array(self._shares)
        inner = sample.quantiles(shares) if self.quantiles else lowest + shares * (highest - lowest)
        # A break at this end would leave the group beyond it empty.
        has_empty_end = inner[-1] >= highest if self.right else inner[0] <= lowest
        if has_empty_end or not (np.diff(inner) > 0).all():
            raise OddsmithError(
                f"So many values are equal that the breaks would be {listing(f'{x:g}' for x in inner)}, which "
                "leaves a group empty. Ask for fewer groups, or list the breaks."
            )
        return inner.tolist()

    def edges(self, learnt: Sequence[float]) -> list[float]:
        return self._given or [-math.inf, *learnt, math.inf]

    def apply(self, x: Array, learnt: list[float]) -> Array:
        """Each value's interval, counted from 0, or -1 where it is missing or outside them all."""
        # A single-precision 24.9 must meet the break 24.9.
        edges = np.array(self.edges(learnt), x.dtype if x.dtype.kind == "f" and self._given else float)
        intervals = np.searchsorted(edges[1:-1], x, side="left" if self.right else "right")
        above_lowest = x >= edges[0] if self.include_lowest or not self.right else x > edges[0]
        below_highest = x <= edges[-1] if self.include_lowest or self.right else x < edges[-1]
        return np.where(above_lowest & below_highest, intervals, -1)

    def factor(self, x: Array, learnt: list[float]) -> Factor:
        """Groups that share a label merge."""
        labels = self.labels or self._interval_labels(learnt)
        factor = relabelled(self.apply(x, learnt), labels, list(dict.fromkeys(labels)))
        return Factor(factor.codes, factor.levels, self.ordered)

    def shown_breaks(self, learnt: Sequence[float]) -> list[str]:
        if self._given:
            return [_spelled(value, _ALL_DIGITS) for value in self.breaks or ()]
        for digits in range(_LABEL_DIGITS, _ALL_DIGITS + 1):
            shown = [_spelled(edge, digits) for edge in self.edges(learnt)]
            if len(set(shown)) == len(shown):
                break
        return shown

    def _interval_labels(self, learnt: Sequence[float]) -> list[str]:
        edges = self.edges(learnt)
        openings = ["(" if self.right else "["] * self.count
        closings = ["]" if self.right else ")"] * self.count
        if self.include_lowest and math.isfinite(edges[0]):
            openings[0] = "["
        if self.include_lowest and math.isfinite(edges[-1]):
            closings[-1] = "]"
        intervals = zip(openings, pairwise(self.shown_breaks(learnt)), closings, strict=True)
        return [f"{opening}{lower},{upper}{closing}" for opening, (lower, upper), closing in intervals]


def _spelled(edge: Level, digits: int) -> str:
    """A break with no exponent, and with all the digits before its point. A date is its own label."""
    if isinstance(edge, CodedLabel):
        return str(edge)
    number = float(edge)
    if math.isinf(number):
        return "Inf" if number > 0 else "-Inf"
    digits = max(digits, len(f"{abs(number):.0f}"))
    return np.format_float_positional(number, digits, fractional=False, trim="-")


def worded_interval(label: Level) -> Level:
    """A level such as (30,50] as a paper prints it: ">30 to 50". Any other level stays as it is."""
    if not (match := _INTERVAL.fullmatch(str(label))):
        return label
    opening, lower, upper, closing = match.groups()
    lower, upper = (re.sub("^-", "−", end) for end in (lower, upper))
    if lower == "−Inf":
        return "All" if upper == "Inf" else f"{'≤' if closing == ']' else '<'}{upper}"
    if upper == "Inf":
        return f"{'≥' if opening == '[' else '>'}{lower}"
    return f"{'>' * (opening == '(')}{lower} to {'<' * (closing == ')')}{upper}"
