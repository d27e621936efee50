"""The links of binary and ordinal models, as distribution functions F with exact tails."""

import math
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import require_choice
from oddsmith.families.elementary import exp, log1p
from oddsmith.runtime import compiled, inlined

LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT = range(5)
NAMES = ("logit", "probit", "cloglog", "loglog", "cauchit")
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Link:
    name: str

    def __post_init__(self) -> None:
        require_choice("link", self.name, NAMES)

    @property
    def code(self) -> int:
        return NAMES.index(self.name)

    @property
    def variance(self) -> float:
        """The variance of the latent error."""
        return (math.pi**2 / 3, 1.0, math.pi**2 / 6, math.pi**2 / 6, math.inf)[self.code]

    @property
    def ratio(self) -> str:
        return "Odds ratio" if self.code == LOGIT else "exp(estimate)"

    @property
    def chance(self) -> str:
        """What a coefficient is best said to raise."""
        return "odds" if self.code == LOGIT else "probability"

    @property
    def restarts(self) -> int:
        """Only the Cauchy density is not log-concave, so only its likelihood has local maxima."""
        return 16 if self.code == CAUCHIT else 0

    def quantile(self, p: Array) -> Array:
        if self.code == PROBIT:
            from scipy.special import ndtri

            return ndtri(p)
        if self.code == CAUCHIT:
            return np.tan(np.pi * (p - 0.5))
        if self.code == LOGIT:
            return np.log(p) - np.log1p(-p)
        return np.log(-np.log1p(-p)) if self.code == CLOGLOG else -np.log(-np.log(p))


@inlined
def logit_tail(t: float) -> tuple[float, float, float]:
    small = exp(-abs(t))
    large = 1.0 / (1.0 + small)
    return (0.0 if t > 0 else t) - log1p(small), large * (small if t > 0 else 1.0), small * large * large


@compiled
def tails(link: int, signs: Array, t: Array, value: Array, slope: Array, bend: Array) -> None:
    """Fill in log F(t), or log(1 - F(t)) where the sign is -1, its derivative, and minus the second."""
    if link == LOGIT:
        for i in range(len(t)):
            value[i], rise, bend[i] = logit_tail(signs[i] * t[i])
            slope[i] = signs[i] * rise
    else:
        for i in range(len(t)):
            value[i], rise, bend[i] = _other_tail(link, signs[i] < 0, signs[i] * t[i])
            slope[i] = signs[i] * rise


@compiled
def _other_tail(link: int, mirrored: bool, t: float) -> tuple[float, float, float]:
    """If `mirrored`, for the distribution function 1 - F(-t)."""
    if t == -math.inf:
        return t, 0.0, 0.0
    if link == PROBIT:
        if t < -10:
            # The continued fraction of Mills' ratio gives slope + t without cancellation.
            excess = 0.0
            for k in range(24, 0, -1):
                excess = k / (excess - t)
            return -t * t / 2 - _LOG_ROOT_TWO_PI - math.log(excess - t), excess - t, (excess - t) * excess
        beyond = 0.5 * math.erfc(abs(t) / math.sqrt(2))
        slope = math.exp(-t * t / 2 - _LOG_ROOT_TWO_PI) / (1 - beyond if t > 0 else beyond)
        return math.log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + t)
    if link == (LOGLOG if mirrored else CLOGLOG):
        if t > 7:
            return 0.0, 0.0, 0.0
        u = math.exp(t)
        if u < 1e-5:
            return t - u / 2 + u * u / 24, 1 - u / 2 + u * u / 12, u / 2 - u * u / 6
        below, above = -math.expm1(-u), math.exp(-u)
        slope = u * above / below
        return math.log(below) if u < 0.7 else math.log1p(-above), slope, slope * (slope + u - 1)
    if link != CAUCHIT:
        u = math.exp(-t)
        return -u, u, u
    beyond = math.atan2(1.0, abs(t)) / math.pi
    slope = 1 / (math.pi * (1 + t * t) * (1 - beyond if t > 0 else beyond))
    return math.log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + 2 * t / (1 + t * t))
