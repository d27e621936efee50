"""The links of binary and ordinal models, as distribution functions F with exact tails."""

import math
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import require_choice
from oddsmith.runtime import compiled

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


@compiled
def mirror(link: int) -> int:
    """The link G with G(t) = 1 - F(-t)."""
    return LOGLOG if link == CLOGLOG else CLOGLOG if link == LOGLOG else link


@compiled
def log1p(x: float) -> float:
    """The plain logarithm is faster, and loses nothing that matters unless x is tiny."""
    return math.log(1.0 + x) if abs(x) > 1e-3 else x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))


@compiled
def logit_tail(t: float) -> tuple[float, float, float]:
    small = math.exp(-abs(t))
    large = 1.0 / (1.0 + small)
    return min(t, 0.0) - log1p(small), large * (small if t > 0 else 1.0), small * large * large


@compiled
def tail(link: int, t: float) -> tuple[float, float, float]:
    """log F(t), its derivative, and minus its second derivative."""
    return logit_tail(t) if link == LOGIT else _other_tail(link, t)


@compiled
def _other_tail(link: int, t: float) -> tuple[float, float, float]:
    if link == PROBIT:
        if t < -10:
            # The continued fraction of Mills' ratio gives slope + t without cancellation.
            excess = 0.0
            for k in range(24, 0, -1):
                excess = k / (excess - t)
            return -t * t / 2 - _LOG_ROOT_TWO_PI - math.log(excess - t), excess - t, (excess - t) * excess
        beyond = 0.5 * math.erfc(abs(t) / math.sqrt(2))
        slope = math.exp(-t * t / 2 - _LOG_ROOT_TWO_PI) / (1 - beyond if t > 0 else beyond)
        return log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + t)
    if link == CLOGLOG:
        if t > 7:
            return 0.0, 0.0, 0.0
        u = math.exp(t)
        if u < 1e-5:
            return t - u / 2 + u * u / 24, 1 - u / 2 + u * u / 12, u / 2 - u * u / 6
        below, above = -math.expm1(-u), math.exp(-u)
        slope = u * above / below
        return math.log(below) if u < 0.7 else log1p(-above), slope, slope * (slope + u - 1)
    if link == LOGLOG:
        u = math.exp(-t)
        return -u, u, u
    beyond = math.atan2(1.0, abs(t)) / math.pi
    slope = 1 / (math.pi * (1 + t * t) * (1 - beyond if t > 0 else beyond))
    return log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + 2 * t / (1 + t * t))
