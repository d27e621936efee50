"""Functions of the parameters whose uncertainty is wanted, and the scales on which their intervals are taken."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom

# An interval's half width on the logit scale is beyond this only if the estimate is 0 or 1 but for rounding.
_ENDLESS_LOGIT = 1e9


class Gradient(Protocol):
    """The derivatives G (size, P) of some values in the P parameters, which need not be held as an array."""

    def std_error(self, covariance: Array) -> Array:
        """The root of the diagonal of G V G'."""

    def degrees_of_freedom(self, df: DegreesOfFreedom) -> Array:
        """Those of each row of G."""


@dataclass(frozen=True, eq=False)
class DenseGradient:
    rows: Array

    def std_error(self, covariance: Array) -> Array:
        return np.sqrt(np.maximum(((self.rows @ covariance) * self.rows).sum(axis=1), 0))

    def degrees_of_freedom(self, df: DegreesOfFreedom) -> Array:
        return df.each(self.rows)


class Scale(Protocol):
    """A transformation under which an estimate is nearly normal."""

    def interval(self, estimate: Array, half_width: Array) -> tuple[Array, Array]:
        """The Wald interval on this scale, given its half width on the estimate's own."""

    def statistic(self, estimate: Array, std_error: Array) -> Array | None:
        """The t statistic against no effect, or None if no value stands for that."""


@dataclass(frozen=True)
class Difference:
    """The estimate's own scale, tested against 0. An interval stops at ± `widest`, or at an estimate beyond it."""

    widest: float | Array = np.inf

    def interval(self, estimate: Array, half_width: Array) -> tuple[Array, Array]:
        limits = np.fmin(estimate, -self.widest), np.fmax(estimate, self.widest)
        low, high = np.clip([estimate - half_width, estimate + half_width], *limits)
        return low, high

    def statistic(self, estimate: Array, std_error: Array) -> Array:
        return estimate / std_error


@dataclass(frozen=True)
class LogRatio:
    """The logarithm of a ratio, tested against 1."""

    def interval(self, estimate: Array, half_width: Array) -> tuple[Array, Array]:
        factor = np.exp(half_width / np.where(estimate < 0, np.nan, estimate))
        return estimate / factor, estimate * factor

    def statistic(self, estimate: Array, std_error: Array) -> Array:
        return np.log(estimate) * estimate / std_error


@dataclass(frozen=True)
class LogComplement:
    """The logarithm of 1 less a fraction, which is a ratio, as for an attributable fraction. Tested against 0."""

    def interval(self, estimate: Array, half_width: Array) -> tuple[Array, Array]:
        low, high = LogRatio().interval(1 - estimate, half_width)
        return 1 - high, 1 - low

    def statistic(self, estimate: Array, std_error: Array) -> Array:
        return -LogRatio().statistic(1 - estimate, std_error)


@dataclass(frozen=True, eq=False)
class Bounded:
    """The logit of a probability, the logarithm of a positive value, or an unbounded value itself.

    `complement` is 1 - estimate, where that is known more exactly than the difference would give it.
    """

    bounds: tuple[float, float]
    complement: Array | None = None

    def slope(self, estimate: Array) -> Array:
        """The derivative of the value in its logit, its logarithm or itself."""
        if np.isfinite(self.bounds[1]):
            return estimate * self._complement(estimate)
        return estimate if np.isfinite(self.bounds[0]) else np.ones_like(estimate)

    def interval(self, estimate: Array, half_width: Array) -> tuple[Array, Array]:
        if np.isinf(self.bounds[0]):
            return estimate - half_width, estimate + half_width
        with np.errstate(all="ignore"):
            factor = np.exp(half_width / self.slope(estimate))
            if np.isinf(self.bounds[1]):
                return estimate / factor, estimate * factor
            complement = self._complement(estimate)
            by_logit = (
                estimate / (estimate + complement * factor),
                estimate / (estimate + complement / factor),
            )
        # On a bound, or extrapolated past one, a probability has no logit, and keeps its own scale.
        has_no_logit = half_width > _ENDLESS_LOGIT * self.slope(estimate)
        if not has_no_logit.any():
            return by_logit
        plain = np.clip(
            [estimate - half_width, estimate + half_width], np.fmin(estimate, 0), np.fmax(estimate, 1)
        )
        low, high = np.where(has_no_logit, plain, by_logit)
        return low, high

    def statistic(self, estimate: Array, std_error: Array) -> None:
        return None

    def _complement(self, estimate: Array) -> Array:
        return 1 - estimate if self.complement is None else self.complement


@dataclass(frozen=True, eq=False)
class SinglePredictor:
    """The one linear predictor that decides some values: its `gradient`, and the values after a shift of it."""

    gradient: Gradient
    shifted: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Quantity:
    """Some `values` (points, size), at each of the points that an uncertainty asked for.

    Attributes:
        gradient: Their derivatives, if it asked for them.
        undetermined: Which have no standard error, since they lie at a limit.
        is_skewed: Whether draws of them are summarised by the median, as those of a ratio are.
        predictor: Where one linear predictor decides the values, the ends of its interval carry over exactly.
    """

    values: Array
    gradient: Gradient | None = None
    _: KW_ONLY
    scale: Scale = Difference()
    undetermined: Array | bool = False
    is_skewed: bool = False
    predictor: SinglePredictor | None = None
