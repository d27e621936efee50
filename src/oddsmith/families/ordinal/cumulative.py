"""P(y <= j) = F((threshold_j - x'b) / exp(z'g)).

A row touches only the cuts above and below its level, so the predictors are (index, upper cut,
lower cut) and perhaps the log scale, however many levels there are.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.base import Output
from oddsmith.families.links import LOGIT, Link, log1p, mirror, tail
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Side
from oddsmith.runtime import compiled


@compiled
def _between(link: int, a: float, b: float) -> tuple[float, float, float, float, float, float]:
    """log(F(a) - F(b)), its derivatives in a and b, and minus the second ones in aa, ab and bb."""
    high, slope_a, bend_a = tail(link, a)
    low, slope_b, bend_b = tail(link, b)
    gap = high - low
    if not gap > 0:
        return math.nan if b - a > 1e-7 else -math.inf, 0.0, 0.0, 0.0, 0.0, 0.0
    odds = 1 / (math.exp(gap) - 1 if gap > 0.05 else math.expm1(gap))
    if odds == 0:
        return high, slope_a, 0.0, bend_a, 0.0, 0.0
    both = odds * (1 + odds)
    aa, bb = bend_a * (1 + odds) + slope_a**2 * both, slope_b**2 * both - bend_b * odds
    return high - log1p(odds), slope_a * (1 + odds), -slope_b * odds, aa, -slope_a * slope_b * both, bb


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    link, top, scaled = settings[0], settings[1] - 1, len(eta) > 3
    for i in range(len(y)):
        shrink = math.exp(-eta[3, i]) if scaled else 1.0
        a, b = -(eta[0, i] + eta[1, i]) * shrink, -(eta[0, i] + eta[2, i]) * shrink
        ga = gb = aa = ab = bb = 0.0
        if y[i] == 0:
            value[i], ga, aa = tail(link, a)
        elif y[i] == top:
            value[i], gb, bb = tail(mirror(link), -b)
            gb = -gb
        elif a + b <= 0:
            value[i], ga, gb, aa, ab, bb = _between(link, a, b)
        else:
            # Differences of small probabilities are exact where those near 1 are not.
            value[i], gb, ga, bb, ab, aa = _between(mirror(link), -b, -a)
            ga, gb = -ga, -gb
        gradient[0, i], gradient[1, i], gradient[2, i] = -(ga + gb) * shrink, -ga * shrink, -gb * shrink
        if scaled:
            gradient[3, i] = -(ga * a + gb * b)
        if order < 2:
            continue
        square = shrink * shrink
        curvature[0, 0, i] = (aa + 2 * ab + bb) * square
        curvature[0, 1, i] = curvature[1, 0, i] = (aa + ab) * square
        curvature[0, 2, i] = curvature[2, 0, i] = (ab + bb) * square
        curvature[1, 2, i] = curvature[2, 1, i] = ab * square
        curvature[1, 1, i], curvature[2, 2, i] = aa * square, bb * square
        if scaled:
            upper, lower = aa * a + ab * b - ga, ab * a + bb * b - gb
            curvature[0, 3, i] = curvature[3, 0, i] = (upper + lower) * shrink
            curvature[1, 3, i] = curvature[3, 1, i] = upper * shrink
            curvature[2, 3, i] = curvature[3, 2, i] = lower * shrink
            curvature[3, 3, i] = upper * a + lower * b


class Cumulative(Ordered):
    kernel = _kernel
    takes = ("link", "nonparallel", "scale")
    most_levels = 10_000

    @classmethod
    def parts_for(
        cls, outcome: Outcome, right: Side, sides: Mapping[str, Side], link: Link
    ) -> tuple[Part, ...]:
        index, cuts = super().parts_for(outcome, right, sides, link)
        below = np.arange(len(outcome.levels)) - 1
        parts = index, replace(cuts, picks=np.array([[*below[1:], -1], below]))
        if "scale" not in sides:
            return parts
        spread = replace(sides["scale"], intercept=True)
        # Where the scale varies, no one odds ratio holds for all rows.
        unnamed = (replace(part, ratio=Part.ratio) for part in parts)
        return (*unnamed, Part("scale", spread, intercept=False, delayed=True, ratio="Scale ratio"))

    @property
    def _is_parallel(self) -> bool:
        return not self.parts[1].terms

    def meaning(self, part: Part, copy: int) -> str:
        if len(self.parts) > 2 and not part.sets:
            return f"latent {'location' if part is self.parts[0] else 'spread'} of {self.outcome.name}"
        cut = self.levels[copy] if part.sets else "any given level"
        return f"{self.link.chance} of {self.outcome.name} being above {cut}"

    @property
    def title(self) -> str:
        if self.link.code == LOGIT and self.has_firth:
            return "Ordinal logistic regression (proportional odds)"
        return f"Cumulative ordinal regression, {self.link.name} link"

    @property
    def has_firth(self) -> bool:
        return self._is_parallel and len(self.parts) == 2

    @property
    def latent_variance(self) -> float | None:
        return self.link.variance if len(self.parts) == 2 else None

    @property
    def ordered_sets(self) -> str | None:
        return None if self._is_parallel or len(self.levels) < 3 else "threshold"

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        thresholds = self.link.quantile(np.cumsum(self.shares(y, weights))[:-1])
        return [0.0, -thresholds - np.mean(offset), 0.0][: len(self.parts)]

    def cumulatives(self, full: Array) -> Iterator[Output]:
        every = np.arange(len(full))
        for level in range(len(self.levels) - 1):
            # The lowest level's probability is that of lying below whichever upper cut it is given.
            places = self.picked(every, level)
            yield *self.response(0, full[places]), places

    def recession(self, y: Array) -> tuple[Array, Array]:
        count = len(self.parts) + 1
        normals, free = np.zeros((count - 1, count, len(y))), np.zeros((count - 1, len(y)), bool)
        free[0], free[1] = y < len(self.levels) - 1, y > 0
        normals[0, 0] = normals[0, 1] = -1.0 * free[0]
        normals[1, 0] = normals[1, 2] = free[1]
        normals[2:, 3:] = 1
        return normals, free

    def limit(self, drift: Array) -> Array:
        added, cuts = np.zeros(drift.shape), slice(1, len(drift) - (len(self.parts) > 2))
        added[cuts] = super().limit(drift[0] + drift[cuts])
        return added
