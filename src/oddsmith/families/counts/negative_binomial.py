"""The negative binomial, in the two forms of Cameron and Trivedi (1986). The predictors are log mu and log theta.

The quadratic form, NB2, has the shape theta and the variance mu + mu² / theta. The linear form, NB1, has the
shape mu theta and the variance mu + mu / theta.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import require_choice
from oddsmith.families.base import Kernel, Traits
from oddsmith.families.counts.base import MIXTURE_RESTARTS, CountFamily, CountLaw, Counts, count_wording
from oddsmith.families.counts.zeros import INFLATED, PLAIN, floored, modify_zeros
from oddsmith.families.dispersion import theta_facts, theta_part
from oddsmith.families.elementary import exp
from oddsmith.families.outcomes import Outcome
from oddsmith.families.special import LARGEST_LOG_THETA, log_excess, stirling
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

# The terms that lack mu are computed once for each count below this, while theta stays the same.
_REMEMBERED = 256
# Where mu / shape is below this, SciPy's parameter shape / (shape + mu) loses more than the Poisson law does.
_POISSON_LIMIT = 1e-9


@dataclass(frozen=True)
class NegativeBinomial(CountFamily):
    """Overdispersed counts. Theta is estimated with the coefficients.

    The `variance` is "quadratic", mu + mu² / theta, or "linear", mu + mu / theta. `dispersion` is a right-hand
    side for log theta. `zero`, `hurdle` and `truncated` are as for `Poisson`.
    """

    variance: str = field(default="quadratic", kw_only=True)
    dispersion: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("variance", self.variance, ("quadratic", "linear"))

    def sides(self) -> dict[str, str]:
        return super().sides() | ({} if self.dispersion is None else {"dispersion": self.dispersion})

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "NegativeBinomialCounts":
        parts = self.parts(outcome, right, sides, theta_part(sides, "Poisson"))
        return NegativeBinomialCounts(outcome, parts, self.form, self.variance == "linear")


@compiled
def _free_of_mean(y: float, theta: float) -> tuple[float, float, float]:
    """The terms of the log-probability that lack mu, and their derivatives in log theta."""
    if y == 0:
        return 0.0, 0.0, 0.0
    both = stirling(theta + y)
    alone = stirling(theta)
    share = y / (theta + y)
    value = both[0] - alone[0] - stirling(y)[0] - (math.log(2 * math.pi * y) + math.log1p(y / theta)) / 2
    slope = theta * (both[1] - alone[1])
    return value, slope + share / 2, slope + theta * theta * (both[2] - alone[2]) - share * (1 - share) / 2


@compiled
def _quadratic_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    """Stirling's form of the gamma functions, in which nothing cancels as theta or y grows."""
    counts = y[0]
    remembered = np.empty((_REMEMBERED, 3))
    known = np.zeros(_REMEMBERED, np.bool_)
    log_theta = theta = math.nan
    work = np.empty((4, len(counts)))
    thetas, second_derivatives, shares, ratios = work[0], work[1], work[2], work[3]
    for i in range(len(counts)):
        if eta[1, i] != log_theta:
            log_theta = eta[1, i]
            theta = math.exp(min(log_theta, LARGEST_LOG_THETA))
            known.fill(False)
        count = counts[i]
        thetas[i] = theta
        entry = int(min(count, _REMEMBERED - 1.0))
        if entry != count:
            value[i], gradient[1, i], second_derivatives[i] = _free_of_mean(count, theta)
            continue
        if not known[entry]:
            remembered[entry, 0], remembered[entry, 1], remembered[entry, 2] = _free_of_mean(count, theta)
            known[entry] = True
        value[i], gradient[1, i], second_derivatives[i] = (
            remembered[entry, 0],
            remembered[entry, 1],
            remembered[entry, 2],
        )
    for i in range(len(counts)):
        count = counts[i]
        mean = exp(eta[0, i])
        theta = thetas[i]
        inverse = 1 / (theta + mean)
        error = (count - mean) * inverse
        ratio = (theta + count) * inverse
        excess = theta * log_excess(error, ratio)
        per_count = 1 / count
        counted = count * log_excess(-theta * error * per_count, mean * ratio * per_count)
        value[i] += excess + (counted if count > 0 else theta * error)
        gradient[0, i] = theta * error
        gradient[1, i] += excess
        second_derivatives[i] += excess + theta * error * error * (theta / (theta + count))
        shares[i] = mean * inverse
        ratios[i] = ratio
    for i in range(len(counts) if order > 1 else 0):
        curvature[0, 0, i] = ratios[i] * shares[i] * thetas[i]
        curvature[1, 1, i] = -second_derivatives[i]
        curvature[0, 1, i] = curvature[1, 0, i] = -shares[i] * gradient[0, i]


@compiled
def _plain_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    """Either form. The linear one is the quadratic one at the log shape log mu + log theta."""
    is_linear = settings[1] == 1
    inner = floored(eta) if is_linear else eta
    for i in range(len(value) if is_linear else 0):
        inner[1, i] += inner[0, i]
    _quadratic_kernel(settings, y, inner, order, value, gradient, curvature)
    for i in range(len(value) if is_linear else 0):
        gradient[0, i] += gradient[1, i]
        if order > 1:
            curvature[0, 0, i] += 2 * curvature[0, 1, i] + curvature[1, 1, i]
            curvature[0, 1, i] = curvature[1, 0, i] = curvature[0, 1, i] + curvature[1, 1, i]


@compiled
def _modified_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    modify_zeros(_plain_kernel, settings, y, eta, order, value, gradient, curvature)


@dataclass(frozen=True, eq=False)
class NegativeBinomialCounts(Counts):
    is_linear: bool

    @property
    def kernel(self) -> Kernel:
        if self.form != PLAIN:
            return _modified_kernel
        return _plain_kernel if self.is_linear else _quadratic_kernel

    @property
    def options(self) -> Sequence[int]:
        return self.form, self.is_linear

    @cached_property
    def traits(self) -> Traits:
        return Traits(restarts=MIXTURE_RESTARTS if self.form == INFLATED else 0)

    @property
    def _is_orthogonal(self) -> bool:
        """Whether the expected information between the mean and theta is zero."""
        return self.form == PLAIN and not self.is_linear

    def count_information(self, eta: Array) -> Array:
        """In the plain quadratic form the mean's is mu² / variance, and only theta's needs a sum."""
        summed = super().count_information(eta)
        if not self._is_orthogonal:
            return summed
        information = self._mean_information(eta)
        information[1, 1] = summed[1, 1]
        return information

    def information(self, y: Array, eta: Array) -> Array:
        """As in R's glm.nb, a theta that is orthogonal to the mean keeps its observed information."""
        if not self._is_orthogonal:
            return self.expected_information(y, eta)
        information = self._mean_information(eta)
        information[1, 1] = self.derivatives(y, eta)[2][1, 1]
        return information

    def _mean_information(self, eta: Array) -> Array:
        information = np.zeros((2, 2, eta.shape[1]))
        mean = np.exp(eta[0])
        information[0, 0] = mean / (1 + mean / self._shape(eta))
        return information

    def _shape(self, eta: Array) -> Array:
        log_shape = eta[1] + floored(eta)[0] if self.is_linear else eta[1]
        return np.exp(np.minimum(log_shape, LARGEST_LOG_THETA))

    def law(self, eta: Array) -> CountLaw:
        from scipy.stats import nbinom, poisson

        mean = np.exp(eta[0])
        shape = self._shape(eta)
        if np.all(mean < _POISSON_LIMIT * shape):
            return poisson(mean)
        shape = np.where(mean > 0, np.minimum(shape, mean / _POISSON_LIMIT), shape)
        return nbinom(shape, shape / (shape + mean))

    def variance_slope(self, y: Array, eta: Array) -> Array:
        log_excess_ratio = -eta[1] if self.is_linear else eta[0] - eta[1]
        return -1 / (1 + np.exp(-log_excess_ratio))

    def plain_variance(self, eta: Array) -> Array:
        return np.exp(eta[0]) + np.exp((1 if self.is_linear else 2) * eta[0] - eta[1])

    @property
    def wording(self) -> Wording:
        variance = "Variance", "mean + mean / theta" if self.is_linear else "mean + mean² / theta"
        return count_wording(self, "negative binomial", [variance, *theta_facts(self.parts[1])])
