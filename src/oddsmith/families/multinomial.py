"""Unordered levels: log(P(level j) / P(reference)) = eta_j."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.design.levels import find_level
from oddsmith.design.parts import Part
from oddsmith.diagnostics import listing
from oddsmith.families.base import Categorical, Family, Output
from oddsmith.families.outcomes import Outcome, arrange_levels, refuse_offsets, require_few_levels
from oddsmith.families.softmax import against_others, handicaps, softmax
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class Multinomial(Family):
    """Each level against the `reference`, by default the first of `levels`."""

    levels: Sequence[Level] | None = None
    reference: Level | None = None

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "BaselineLogit":
        require_few_levels(outcome, "multinomial")
        refuse_offsets(right, "multinomial")
        levels = arrange_levels(outcome, self.levels)
        reference = levels[0] if self.reference is None else find_level(outcome.name, levels, self.reference)
        others = tuple(str(level) for level in levels if level != reference)
        part = Part("main", right, others, ratio="Odds ratio")
        return BaselineLogit(replace(outcome, levels=levels), (part,), levels.index(reference))


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    count, n = eta.shape
    reference = settings[0]
    p, q, own = np.zeros((count + 1, n)), np.empty((count + 1, n)), np.empty(n)
    for i in range(n):
        own[i] = count if y[i] == reference else y[i] - (y[i] > reference)
    for k in range(count):
        for i in range(n):
            p[k, i] = eta[k, i]
    softmax(p, own, value, q)
    for k in range(count):
        for i in range(n):
            gradient[k, i] = q[k, i] if own[i] == k else -p[k, i]
        for m in range(count if order > 1 else 0):
            other, sign = (q[k], 1.0) if m == k else (p[m], -1.0)
            for i in range(n):
                curvature[k, m, i] = sign * p[k, i] * other[i]


@dataclass(frozen=True, eq=False)
class BaselineLogit(Categorical):
    reference: int

    kernel = _kernel

    def meaning(self, part: Part, copy: int) -> str:
        return f"odds of {self.outcome.at(part.sets[copy])} rather than {self.levels[self.reference]}"

    @property
    def title(self) -> str:
        return "Multinomial logistic regression"

    def facts(self) -> list[tuple[str, str]]:
        return [("Levels", listing(self.levels)), ("Reference level", str(self.levels[self.reference]))]

    @property
    def options(self) -> Sequence[int]:
        return (self.reference,)

    @property
    def canonical(self) -> bool:
        return True

    @property
    def has_firth(self) -> bool:
        return True

    @property
    def ranks(self) -> Array:
        return 1.0 * (np.arange(len(self.levels)) != self.reference)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        logs = np.log(self.shares(y, weights))
        return [np.delete(logs - logs[self.reference], self.reference)]

    def _at_reference(self, eta: Array) -> tuple[Array, Array, Array]:
        """The reference's log probability, minus the other levels' probabilities p, and W = diag(p) - p p'."""
        return self.derivatives(np.full(eta.shape[1], float(self.reference)), eta)

    def responses(self, full: Array) -> Iterator[Output]:
        """One call of the kernel serves all levels, since W is the gradient of p."""
        value, gradient, curvature = self._at_reference(full)
        every, own = np.arange(len(full)), np.exp(value)
        outputs = [(-minus, slopes, every) for minus, slopes in zip(gradient, curvature, strict=True)]
        outputs.insert(self.reference, (own, own * gradient, every))
        yield from outputs

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """It is W (diag(S) - 2 S p)."""
        _, gradient, curvature = self._at_reference(eta)
        pulled = spread.diagonal().T + 2 * np.einsum("kmn,mn->kn", spread, gradient)
        return np.einsum("kmn,mn->kn", curvature, pulled)

    def recession(self, y: Array) -> tuple[Array, Array]:
        return against_others(y, np.delete(np.eye(len(self.levels)), self.reference, axis=1))

    def limit(self, drift: Array) -> Array:
        added = handicaps(np.insert(drift, self.reference, 0.0, axis=0))
        return np.delete(added - added[self.reference], self.reference, axis=0)
