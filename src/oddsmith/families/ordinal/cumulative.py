"""McCullagh's (1980) cumulative model: P(y <= j) = F((threshold_j - x'b) / exp(z'g)).

A row touches only the cuts above and below its level, so the predictors are (index, upper cut,
lower cut) and perhaps the log scale, however many levels there are. Grouped counts and tied thresholds
need a predictor for every free cut, and hand each level its own two.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Centring, Part, Ratio, Remarks, Role
from oddsmith.diagnostics import Note
from oddsmith.families.base import Inequalities, Output, Traits, scaled_gradient, without_rounding
from oddsmith.families.categorical import binary_recession, information_term, information_term_slope
from oddsmith.families.elementary import exp, expm1, log1p
from oddsmith.families.level_sums import EVERY_LEVEL, packed_map, sum_over_levels
from oddsmith.families.links import LOGIT, Link, tails
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.outcomes import Outcome
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

# Cuts that touch may pass each other by this much through rounding. Beyond it they have crossed.
_CROSSED = 1e-7
# Or they may stay this far apart. The level between them would then have an information of 1 / gap.
_ROUNDING_GAP = 1e-12
_TOUCHING = Note.advising(
    "boundary",
    (),
    "The lines of two cuts would cross at fitted rows, giving a negative probability. The fit is the best "
    "one where they only touch.",
    "Consider fewer nonparallel terms.",
)
_CENTRED = "The thresholds and locations are in units of the scale at the mean of those columns, not at zero."


@compiled
def _between(link: int, a: Array, b: Array, value: Array, out: Array) -> None:
    """log(F(a) - F(b)) and, in `out`, its derivatives in a and b, and minus the second ones in aa, ab and bb.

    Differences of small probabilities are exact where those near 1 are not. So where a and b are high, the
    larger term is 1 - F(b), and the smaller 1 - F(a).
    """
    n = len(a)
    work = np.empty((9, n))
    signs, near, far, high, rise, high_curvature = work[0], work[1], work[2], work[3], work[4], work[5]
    low, fall, low_curvature, odds = work[6], work[7], work[8], near
    for i in range(n):
        above, below = a[i], b[i]
        signs[i], near[i], far[i] = (-1.0, below, above) if above + below > 0 else (1.0, above, below)
    tails(link, signs, near, high, rise, high_curvature)
    tails(link, signs, far, low, fall, low_curvature)
    for i in range(n):
        gap = high[i] - low[i]
        odds[i] = 1 / expm1(gap if gap > 0 else math.inf)
    for i in range(n):
        larger = high[i] - log1p(odds[i])
        empty = math.nan if b[i] - a[i] > _CROSSED else -math.inf
        value[i] = larger if high[i] > low[i] else empty
    for i in range(n):
        # A term that has vanished may have infinite derivatives.
        up, up_curvature, down, down_curvature = rise[i], high_curvature[i], fall[i], low_curvature[i]
        rise[i], high_curvature[i] = (up, up_curvature) if high[i] > low[i] else (0.0, 0.0)
        fall[i], low_curvature[i] = (down, down_curvature) if odds[i] > 0 else (0.0, 0.0)
    for i in range(n):
        up, down = rise[i] * (1 + odds[i]), -fall[i] * odds[i]
        larger = high_curvature[i] * (1 + odds[i]) + up * (rise[i] * odds[i])
        smaller = -down * fall[i] * (1 + odds[i]) - low_curvature[i] * odds[i]
        out[0, i], out[1, i] = (up, down) if signs[i] > 0 else (down, up)
        out[2, i], out[4, i] = (larger, smaller) if signs[i] > 0 else (smaller, larger)
        out[3, i] = up * down


@compiled
def _logistic_between(a: Array, b: Array, value: Array, out: Array) -> None:
    """As `_between`, in half the time: the logistic F has F(a) - F(b) = F(a) (1 - F(b)) (1 - exp(b - a))."""
    n = len(a)
    work = np.empty((3, n))
    upper_odds, lower_odds, gap_odds = work[0], work[1], work[2]
    for i in range(n):
        upper_odds[i] = exp(-abs(a[i]))
        lower_odds[i] = exp(-abs(b[i]))
        gap_odds[i] = 1 / expm1(a[i] - b[i])
    for i in range(n):
        u, v, w = upper_odds[i], lower_odds[i], gap_odds[i]
        # The probability's inverse is (1 + u) (1 + v) (1 + w), but for the exponentials taken out here.
        inside = min(a[i], 0.0) - max(b[i], 0.0) - log1p((u + v + u * v) * (1 + w) + w)
        empty = math.nan if b[i] - a[i] > _CROSSED else -math.inf
        value[i] = inside if a[i] > b[i] else empty
    for i in range(n):
        u, v, w = upper_odds[i], lower_odds[i], gap_odds[i]
        is_possible = value[i] > -math.inf
        per_upper, per_lower = (1 / (1 + u), 1 / (1 + v)) if is_possible else (0.0, 0.0)
        w = w if is_possible else 0.0
        out[0, i] = (u if a[i] > 0 else 1.0) * per_upper + w
        out[1, i] = -(1.0 if b[i] > 0 else v) * per_lower - w
        upper_odds[i], lower_odds[i], gap_odds[i] = u * per_upper**2, v * per_lower**2, w * (1 + w)
    for i in range(n):
        out[2, i], out[3, i], out[4, i] = (
            upper_odds[i] + gap_odds[i],
            -gap_odds[i],
            lower_odds[i] + gap_odds[i],
        )


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    """In several loops, since one that writes to many arrays is not compiled to vector instructions."""
    top = settings[1] - 1
    scaled = len(eta) > 3
    n = len(value)
    work = np.empty((8, n))
    ga, gb, aa, ab, bb, a, b, inverse_scale = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6],
        work[7],
    )
    for i in range(n):
        inverse_scale[i] = exp(-eta[3, i]) if scaled else 1.0
    for i in range(n):
        upper, lower = (
            -(eta[0, i] + eta[1, i]) * inverse_scale[i],
            -(eta[0, i] + eta[2, i]) * inverse_scale[i],
        )
        is_touching = (y[0, i] != top) & (abs(upper - lower) < _ROUNDING_GAP * inverse_scale[i])
        a[i] = math.inf if y[0, i] == top else upper
        b[i] = -math.inf if y[0, i] == 0 else upper if is_touching else lower
    if settings[0] == LOGIT:
        _logistic_between(a, b, value, work)
    else:
        _between(settings[0], a, b, value, work)
    for i in range(n):
        gradient[1, i], gradient[2, i] = -ga[i] * inverse_scale[i], -gb[i] * inverse_scale[i]
        gradient[0, i] = gradient[1, i] + gradient[2, i]
    for i in range(n if order > 1 else 0):
        square = inverse_scale[i] * inverse_scale[i]
        curvature[1, 1, i], curvature[2, 2, i] = aa[i] * square, bb[i] * square
        curvature[1, 2, i] = curvature[2, 1, i] = ab[i] * square
    for k in range(1, 3 if order > 1 else 0):
        for i in range(n):
            curvature[0, k, i] = curvature[k, 0, i] = curvature[1, k, i] + curvature[2, k, i]
    for i in range(n if order > 1 else 0):
        curvature[0, 0, i] = curvature[0, 1, i] + curvature[0, 2, i]
    for i in range(n if scaled else 0):
        high, low = 0.0 if y[0, i] == top else a[i], 0.0 if y[0, i] == 0 else b[i]
        gradient[3, i] = -(ga[i] * high + gb[i] * low)
        if order > 1:
            upper, lower = aa[i] * high + ab[i] * low - ga[i], ab[i] * high + bb[i] * low - gb[i]
            curvature[0, 3, i] = curvature[3, 0, i] = (upper + lower) * inverse_scale[i]
            curvature[1, 3, i] = curvature[3, 1, i] = upper * inverse_scale[i]
            curvature[2, 3, i] = curvature[3, 2, i] = lower * inverse_scale[i]
            curvature[3, 3, i] = upper * high + lower * low


@compiled
def _summed_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


class Cumulative(Ordered):
    single_kernel = _single_kernel
    summed_kernel = _summed_kernel
    takes = ("link", "nonparallel", "scale", "thresholds")
    most_levels = 10_000

    @classmethod
    def parts_for(
        cls,
        outcome: Outcome,
        right: RightHandSide,
        sides: Mapping[str, RightHandSide],
        link: Link,
        thresholds: str = "flexible",
    ) -> tuple[Part, ...]:
        index, cuts = super().parts_for(outcome, right, sides, link, thresholds)
        cuts = replace(cuts, role=Role.ORDERED_THRESHOLD)
        if not outcome.grouped and cuts.copies == len(outcome.levels) - 1:
            below = np.arange(len(outcome.levels)) - 1
            cuts = replace(cuts, picks=np.array([[*below[1:], -1], below]))
        if "scale" not in sides:
            return index, cuts
        scale = Part(
            "scale",
            replace(sides["scale"], intercept=True),
            role=Role.SCALE,
            intercept=False,
            centring=Centring.NUMBERS,
            ratio=Ratio.SCALE,
            remarks=Remarks(centred=_CENTRED),
        )
        # Where the scale varies, no one odds ratio holds for all rows.
        return replace(index, ratio=Ratio.NONE), replace(cuts, ratio=Ratio.NONE), scale

    @property
    def has_scale(self) -> bool:
        return len(self.parts) > 2

    @property
    def _is_parallel(self) -> bool:
        return not self.parts[1].terms

    def _level_map(self) -> list[int]:
        """Each level gets the index, the cut above it, the cut below it, and any scale."""
        entries = [(EVERY_LEVEL, 0, 0, 1), *[(EVERY_LEVEL, 3, 1 + self.parts[1].copies, 1)] * self.has_scale]
        for cut, free in np.argwhere(self._ties):
            weight = self._ties[cut, free]
            entries += [(cut, 1, 1 + free, weight), (cut + 1, 2, 1 + free, weight)]
        return packed_map(entries, 3 + self.has_scale, len(self.levels))

    @cached_property
    def traits(self) -> Traits:
        latent_variance = None if self.has_scale else self.link.variance
        firth = self._is_parallel and not self.has_scale
        return replace(super().traits, firth=firth, latent_variance=latent_variance)

    @cached_property
    def constraints(self) -> Inequalities | None:
        """Cuts with slopes of their own must still be in order in every row."""
        free = self.parts[1].copies
        if self._is_parallel or free < 2:
            return None
        gaps = -np.diff(np.eye(1 + free + self.has_scale)[1 : 1 + free], axis=0)
        return Inequalities(
            gaps, np.zeros(free - 1), _TOUCHING, "non-parallel cuts cross", self._extrapolated
        )

    def _extrapolated(self, full: Array) -> Iterator[Output]:
        """Each level's F(upper cut) - F(lower cut), which is negative where the two have crossed."""
        indices = np.arange(len(full))
        inverse_scale = np.exp(-full[-1]) if self.has_scale else 1.0
        below, below_gradient = np.zeros(full.shape[1]), np.zeros(full.shape)
        for loadings in self._cut_loadings:
            used = loadings != 0
            t = -(loadings[used] @ full[used]) * inverse_scale
            log_share, log_slope, curvature = np.empty((3, len(t)))
            tails(self.link.code, np.ones(len(t)), t, log_share, log_slope, curvature)
            share = np.exp(log_share)
            density = scaled_gradient(log_slope, share)
            gradient = -loadings[:, None] * (density * inverse_scale)
            if self.has_scale:
                gradient[-1] = -scaled_gradient(t, density)
            yield without_rounding(share - below), gradient - below_gradient, indices
            below, below_gradient = share, gradient
        yield 1 - below, -below_gradient, indices

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        return self._start_at(-self.link.quantile(np.cumsum(self.shares(y, weights))[:-1]), offset)

    def information(self, y: Array, eta: Array) -> Array:
        if self._is_summed:
            return super().information(y, eta)
        return information_term(*self.derivatives(y, eta, 1)[:2])

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        if self._is_summed:
            return super().information_slope(y, eta, spread)
        return information_term_slope(*self.derivatives(y, eta), spread)

    def cumulatives(self, full: Array) -> Iterator[Output]:
        if self._is_summed:
            yield from super().cumulatives(full)
            return
        for level in range(len(self.levels) - 1):
            # The lowest level's probability is that of lying below whichever upper cut it is given.
            indices = self.picked(np.arange(len(full)), level)
            yield *self.response(0, full[indices]), indices

    def recession(self, y: Array) -> tuple[Array, Array]:
        """A row's level may widen: its upper cut may move up, and its lower cut down. The scale stays."""
        if self._is_summed:
            loadings = self._cut_loadings
            present = self.counts(y) > 0
            rises, falls = present[1:], present[:-1]
        else:
            loadings = np.array([[1.0, 1, 0, 0], [1, 0, 1, 0]])[:, : 3 + self.has_scale]
            never = np.zeros(y.shape[1], bool)
            rises = np.array([never, y[0] > 0])
            falls = np.array([y[0] < len(self.levels) - 1, never])
        if self.has_scale:
            loadings = np.vstack([loadings, np.eye(loadings.shape[1])[-1]])
            rises, falls = (np.pad(mask, [(0, 1), (0, 0)], constant_values=True) for mask in (rises, falls))
        return binary_recession(loadings, rises, falls)

    def limit(self, drift: Array) -> Array:
        if self._is_tied:
            return self._tied_limit(drift)
        cuts = slice(1, len(drift) - self.has_scale)
        added = np.zeros(drift.shape)
        added[cuts] = super().limit(drift[0] + drift[cuts])
        return added

    @property
    def wording(self) -> Wording:
        def meaning(part: Part, copy: int) -> str:
            if self.has_scale and not part.sets:
                return f"latent {'spread' if part.divides else 'location'} of {self.outcome.name}"
            cut = self.levels[copy] if part.sets else "any given level"
            return f"{self.link.chance} of {self.outcome.name} being above {cut}"

        if self.link.code == LOGIT and self._is_parallel and not self.has_scale:
            return self._wording("Ordinal logistic regression (proportional odds)", meaning)
        return self._wording(f"Cumulative ordinal regression, {self.link.name} link", meaning)
