"""What the ordinal models share: an index x'b, and for each cut the predictor z'g - threshold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families.base import Categorical, Output
from oddsmith.families.links import Link
from oddsmith.families.outcomes import MOST_LEVELS, Outcome
from oddsmith.formula import RightHandSide, Term


@dataclass(frozen=True, eq=False)
class Ordered(Categorical):
    link: Link

    ordered = True
    # Which of the options link, nonparallel and scale the model takes.
    takes: ClassVar[tuple[str, ...]]
    most_levels: ClassVar[int] = MOST_LEVELS

    @classmethod
    def parts_for(
        cls, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide], link: Link
    ) -> tuple[Part, ...]:
        asked = sides.get("nonparallel", RightHandSide(intercept=True))
        # By label, so that race also names C(race).
        known = {_labels(term): term for term in right.terms}
        strangers = [term.text for term in asked.terms if _labels(term) not in known]
        if strangers or asked.offsets:
            raise OddsmithError(
                f"nonparallel names {listing(strangers) or 'an offset'}, but it takes only terms of the "
                f"formula: {listing(term.text for term in right.terms) or 'there are none'}."
            )
        varying = tuple(known[_labels(term)] for term in asked.terms)
        shared = tuple(term for term in right.terms if term not in varying)
        cuts = tuple(f"{low}|{high}" for low, high in pairwise(outcome.levels))
        plain = replace(right, offsets=(), groups=())
        return (
            Part("main", right, terms=shared, intercept=False, beside="threshold", ratio=link.ratio),
            Part("threshold", plain, cuts, terms=varying, threshold=True, ratio=link.ratio),
        )

    def facts(self) -> list[tuple[str, str]]:
        shown = self.levels if len(self.levels) <= 12 else (*self.levels[:6], "...", *self.levels[-3:])
        return [("Levels", f"{' < '.join(map(str, shown))}; a positive coefficient means higher levels")]

    @property
    def options(self) -> Sequence[int]:
        return self.link.code, len(self.levels)

    @property
    def restarts(self) -> int:
        return self.link.restarts

    @property
    def has_firth(self) -> bool:
        return True

    def cumulatives(self, full: Array) -> Iterator[Output]:
        outputs = list(self.responses(full))
        values, gradients, indices = (np.array(each) for each in zip(*outputs, strict=True))
        below, rising = values.cumsum(axis=0)[:-1], gradients.cumsum(axis=0)[:-1]
        # Near 1 the sum of the gradients cancels, while that of the levels above does not.
        falling = gradients[::-1].cumsum(axis=0)[-2::-1]
        slopes = np.where(below[:, None] < 0.5, rising, -falling)
        return zip(np.minimum(below, 1.0), slopes, indices, strict=False)


def _labels(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term.variables)
