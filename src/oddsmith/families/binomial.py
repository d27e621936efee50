"""Binary outcomes, and successes out of trials: P(event) = F(eta)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.design.parts import Part
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families.base import Categorical, Family, Output
from oddsmith.families.links import LOGIT, Link, tails
from oddsmith.families.outcomes import Outcome, choose_event
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class Binomial(Family):
    """Two levels, or `cbind(successes, failures)`. `event` is the level whose probability is modelled."""

    link: str = "logit"
    event: Level | None = None

    def __post_init__(self) -> None:
        Link(self.link)

    def bind(self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]) -> "Binary":
        levels = outcome.levels
        if len(levels) != 2:
            raise OddsmithError(
                f"{outcome.name!r} has {len(levels):,} values ({listing(levels, 5)}), but a binomial outcome "
                'has two. Use the "multinomial" or "ordinal" family, or cbind(successes, failures) for shares.'
            )
        by_position = outcome.grouped and self.event is None
        event = levels[0] if by_position else choose_event(outcome.name, levels, self.event)
        link = Link(self.link)
        arranged = replace(outcome, levels=levels if levels[1] == event else levels[::-1])
        return Binary(arranged, (Part("main", right, ratio=link.ratio),), link)


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    signs = np.empty(len(y))
    for i in range(len(y)):
        signs[i] = 1.0 if y[i] > 0 else -1.0
    tails(settings[0], signs, eta[0], value, gradient[0], curvature[0, 0] if order > 1 else np.empty(len(y)))


@dataclass(frozen=True, eq=False)
class Binary(Categorical):
    link: Link

    kernel = _kernel

    def meaning(self, part: Part, copy: int) -> str:
        return f"{self.link.chance} of {self.outcome.at(self.levels[1])}"

    @property
    def title(self) -> str:
        return "Logistic regression" if self.canonical else f"Binomial regression, {self.link.name} link"

    def facts(self) -> list[tuple[str, str]]:
        other, event = self.levels
        return [
            (
                "Event",
                f"{event}, against {other}"
                if self.outcome.grouped
                else f"{self.outcome.name} = {event}, against {other}",
            )
        ]

    @property
    def options(self) -> Sequence[int]:
        return (self.link.code,)

    @property
    def canonical(self) -> bool:
        return self.link.code == LOGIT

    @property
    def restarts(self) -> int:
        return self.link.restarts

    @property
    def has_firth(self) -> bool:
        return True

    @property
    def latent_variance(self) -> float:
        return self.link.variance

    @property
    def outputs(self) -> Sequence[int]:
        return (1,)

    def predicted(self, full: Array) -> Iterator[Output]:
        yield *self.response(1, full), np.arange(1)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        return [self.link.quantile(self.shares(y, weights)[1]) - np.mean(offset)]

    def recession(self, y: Array) -> tuple[Array, Array]:
        return (2 * y - 1)[None, None], np.ones((1, len(y)), bool)

    def describe(self, seen: Array) -> str | None:
        return None if len(seen) > 1 else "has only events" if seen[0] else "has no events"
