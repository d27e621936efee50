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
from oddsmith.families.elementary import exp, expm1, log1p
from oddsmith.families.links import LOGIT, Link, tails
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@compiled
def _between(link: int, a: Array, b: Array, value: Array, out: Array) -> None:
    """log(F(a) - F(b)) and, in `out`, its derivatives in a and b, and minus the second ones in aa, ab and bb.

    Differences of small probabilities are exact where those near 1 are not. So where a and b are high, the
    larger term is 1 - F(b), and the smaller 1 - F(a).
    """
    n = len(a)
    work = np.empty((9, n))
    signs, near, far, high, rise, high_bend = work[0], work[1], work[2], work[3], work[4], work[5]
    low, fall, low_bend, odds = work[6], work[7], work[8], near
    for i in range(n):
        above, below = a[i], b[i]
        signs[i], near[i], far[i] = (-1.0, below, above) if above + below > 0 else (1.0, above, below)
    tails(link, signs, near, high, rise, high_bend)
    tails(link, signs, far, low, fall, low_bend)
    for i in range(n):
        gap = high[i] - low[i]
        odds[i] = 1 / expm1(gap if gap > 0 else math.inf)
    for i in range(n):
        larger, empty = high[i] - log1p(odds[i]), math.nan if b[i] - a[i] > 1e-7 else -math.inf
        value[i] = larger if high[i] > low[i] else empty
    for i in range(n):
        # A term that has vanished may have infinite derivatives.
        up, up_bend, down, down_bend = rise[i], high_bend[i], fall[i], low_bend[i]
        rise[i], high_bend[i] = (up, up_bend) if high[i] > low[i] else (0.0, 0.0)
        fall[i], low_bend[i] = (down, down_bend) if odds[i] > 0 else (0.0, 0.0)
    for i in range(n):
        up, down = rise[i] * (1 + odds[i]), -fall[i] * odds[i]
        larger = high_bend[i] * (1 + odds[i]) + up * (rise[i] * odds[i])
        smaller = -down * fall[i] * (1 + odds[i]) - low_bend[i] * odds[i]
        out[0, i], out[1, i] = (up, down) if signs[i] > 0 else (down, up)
        out[2, i], out[4, i] = (larger, smaller) if signs[i] > 0 else (smaller, larger)
        out[3, i] = up * down


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    """In several loops, since one that writes to many arrays is not compiled to vector instructions."""
    top, scaled, n = settings[1] - 1, len(eta) > 3, len(y)
    work = np.empty((8, n))
    ga, gb, aa, ab, bb, a, b, shrink = work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7]
    for i in range(n):
        shrink[i] = exp(-eta[3, i]) if scaled else 1.0
    for i in range(n):
        upper, lower = -(eta[0, i] + eta[1, i]) * shrink[i], -(eta[0, i] + eta[2, i]) * shrink[i]
        a[i], b[i] = math.inf if y[i] == top else upper, -math.inf if y[i] == 0 else lower
    _between(settings[0], a, b, value, work)
    for i in range(n):
        gradient[1, i], gradient[2, i] = -ga[i] * shrink[i], -gb[i] * shrink[i]
        gradient[0, i] = gradient[1, i] + gradient[2, i]
    for i in range(n if order > 1 else 0):
        square = shrink[i] * shrink[i]
        curvature[1, 1, i], curvature[2, 2, i] = aa[i] * square, bb[i] * square
        curvature[1, 2, i] = curvature[2, 1, i] = ab[i] * square
    for k in range(1, 3 if order > 1 else 0):
        for i in range(n):
            curvature[0, k, i] = curvature[k, 0, i] = curvature[1, k, i] + curvature[2, k, i]
    for i in range(n if order > 1 else 0):
        curvature[0, 0, i] = curvature[0, 1, i] + curvature[0, 2, i]
    for i in range(n if scaled else 0):
        high, low = 0.0 if y[i] == top else a[i], 0.0 if y[i] == 0 else b[i]
        gradient[3, i] = -(ga[i] * high + gb[i] * low)
        if order > 1:
            upper, lower = aa[i] * high + ab[i] * low - ga[i], ab[i] * high + bb[i] * low - gb[i]
            curvature[0, 3, i] = curvature[3, 0, i] = (upper + lower) * shrink[i]
            curvature[1, 3, i] = curvature[3, 1, i] = upper * shrink[i]
            curvature[2, 3, i] = curvature[3, 2, i] = lower * shrink[i]
            curvature[3, 3, i] = upper * high + lower * low


class Cumulative(Ordered):
    kernel = _kernel
    takes = ("link", "nonparallel", "scale")
    most_levels = 10_000

    @classmethod
    def parts_for(
        cls, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide], link: Link
    ) -> tuple[Part, ...]:
        index, cuts = super().parts_for(outcome, right, sides, link)
        below = np.arange(len(outcome.levels)) - 1
        parts = index, replace(cuts, picks=np.array([[*below[1:], -1], below]))
        if "scale" not in sides:
            return parts
        spread = replace(sides["scale"], intercept=True)
        # Where the scale varies, no one odds ratio holds for all rows.
        unnamed = (replace(part, ratio=Part.ratio) for part in parts)
        scale = Part("scale", spread, intercept=False, delayed=True, divides=True, ratio="Scale ratio")
        recentred = "The thresholds and locations are in units of the scale at a typical value, not at zero."
        return (*unnamed, replace(scale, farthest=20, recentred=recentred))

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
            indices = self.picked(every, level)
            yield *self.response(0, full[indices]), indices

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
