"""A separate binary model for each level against all the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.design.parts import Part
from oddsmith.diagnostics import listing
from oddsmith.families.base import Categorical, Family
from oddsmith.families.binomial import Binary
from oddsmith.families.links import Link, tails
from oddsmith.families.outcomes import Outcome, arrange_levels, refuse_offsets, require_few_levels
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class OneVsRest(Family):
    """One binary model per level. Predicted probabilities are scaled to sum to one."""

    link: str = "logit"
    levels: Sequence[Level] | None = None

    def __post_init__(self) -> None:
        Link(self.link)

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "SeparateBinaries":
        require_few_levels(outcome, "one-vs-rest")
        refuse_offsets(right, "one-vs-rest")
        levels, link = arrange_levels(outcome, self.levels), Link(self.link)
        part = Part("main", right, tuple(map(str, levels)), ratio=link.ratio)
        return SeparateBinaries(replace(outcome, levels=levels), (part,), link)


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    value.fill(0.0)
    curvature.fill(0.0)
    signs, own, bend = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    for k in range(len(eta)):
        for i in range(len(y)):
            signs[i] = 1.0 if y[i] == k else -1.0
        tails(settings[0], signs, eta[k], own, gradient[k], curvature[k, k] if order > 1 else bend)
        for i in range(len(y)):
            value[i] += own[i]


@dataclass(frozen=True, eq=False)
class SeparateBinaries(Categorical):
    link: Link

    kernel = _kernel
    joint = False

    def meaning(self, part: Part, copy: int) -> str:
        return f"{self.link.chance} of {self.outcome.at(part.sets[copy])} rather than any other level"

    @property
    def title(self) -> str:
        return f"One-vs-rest binomial regressions, {self.link.name} link"

    def facts(self) -> list[tuple[str, str]]:
        return [("Levels", f"{listing(self.levels)}; each against all the others")]

    @property
    def options(self) -> Sequence[int]:
        return (self.link.code,)

    @property
    def restarts(self) -> int:
        return self.link.restarts

    @property
    def has_firth(self) -> bool:
        return True

    @property
    def _binary(self) -> Binary:
        return Binary(replace(self.outcome, levels=(False, True)), (Part("main"),), self.link)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        return [self.link.quantile(self.shares(y, weights))]

    def scenarios(self, y: Array) -> list[Array]:
        return [y]

    def information(self, y: Array, eta: Array) -> Array:
        binary, flat = self._binary, eta.reshape(1, -1)
        each = sum(binary.information(event, flat) for event in binary.scenarios(np.zeros(eta.size)))
        return np.eye(len(eta))[:, :, None] * np.reshape(each, eta.shape)

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        binary, flat, own = self._binary, eta.reshape(1, -1), spread.diagonal().T.reshape(1, 1, -1)
        events = binary.scenarios(np.zeros(eta.size))
        return np.reshape(sum(binary.information_slope(event, flat, own) for event in events), eta.shape)

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        logs, slopes, _ = self._binary.derivatives(np.ones(eta.size), eta.reshape(1, -1), 1)
        logs, slopes = logs.reshape(eta.shape), slopes.reshape(eta.shape)
        with np.errstate(invalid="ignore"):
            shares = np.exp(logs - logs.max(axis=0))
            shares /= shares.sum(axis=0)
            own = (np.arange(len(eta)) == output)[:, None]
            return shares[output], shares[output] * (own - shares) * np.where(shares > 0, slopes, 0.0)

    def recession(self, y: Array) -> tuple[Array, Array]:
        signs = np.where(np.arange(len(self.levels))[:, None] == y, 1.0, -1.0)
        return np.eye(len(signs))[:, :, None] * signs, np.ones(signs.shape, bool)
