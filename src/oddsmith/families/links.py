"""The links of binary and ordinal models, by their inverses F, with tails that keep all their digits."""

import math
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import require_choice
from oddsmith.families.elementary import exp, log1p
from oddsmith.runtime import compiled, inlined

LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT, LOG, IDENTITY = range(7)
# The links whose inverse is the distribution function of a latent error.
NAMES = ("logit", "probit", "cloglog", "loglog", "cauchit")
# With the last two, only some values of the predictor give a probability.
BINOMIAL_NAMES = (*NAMES, "log", "identity")

LOGISTIC_VARIANCE = math.pi**2 / 3
_GUMBEL_VARIANCE = math.pi**2 / 6
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Below this, the normal tail is taken from its continued fraction, which then needs so many terms.
_FAR_NORMAL_TAIL = -10.0
_FRACTION_TERMS = 24
# Above this, exp(-exp(t)) underflows.
_GUMBEL_CERTAIN = 7.0
# Below this value of exp(t), three terms of a series give the Gumbel tail exactly.
_GUMBEL_SERIES = 1e-5


@dataclass(frozen=True)
class Link:
    name: str

    def __post_init__(self) -> None:
        require_choice("link", self.name, BINOMIAL_NAMES)

    @classmethod
    def latent(cls, name: str) -> "Link":
        """One of the links that give a probability for every value of the predictor."""
        require_choice("link", name, NAMES)
        return cls(name)

    @property
    def code(self) -> int:
        return BINOMIAL_NAMES.index(self.name)

    @property
    def is_bounded(self) -> bool:
        return self.name not in NAMES

    @property
    def variance(self) -> float | None:
        """The variance of the latent error, if there is one."""
        return (LOGISTIC_VARIANCE, 1.0, _GUMBEL_VARIANCE, _GUMBEL_VARIANCE, math.inf, None, None)[self.code]

    @property
    def ratio(self) -> Ratio:
        return {LOGIT: Ratio.ODDS, LOG: Ratio.RISK}.get(self.code, Ratio.NONE)

    @property
    def chance(self) -> str:
        """What a coefficient is best said to raise."""
        return {LOGIT: "odds", LOG: "risk"}.get(self.code, "probability")

    @property
    def restarts(self) -> int:
        """Only the Cauchy density is not log-concave, so only its likelihood has local maxima."""
        return 16 if self.code == CAUCHIT else 0

    def quantile(self, p: Array) -> Array:
        """The link itself: the predictor at which F is p."""
        if self.code == LOGIT:
            return np.log(p) - np.log1p(-p)
        if self.code == PROBIT:
            from scipy.special import ndtri

            return ndtri(p)
        if self.code == CLOGLOG:
            return np.log(-np.log1p(-p))
        if self.code == LOGLOG:
            return -np.log(-np.log(p))
        if self.code == CAUCHIT:
            return np.tan(np.pi * (p - 0.5))
        return np.log(p) if self.code == LOG else p


@compiled
def tails(link: int, signs: Array, t: Array, value: Array, slope: Array, curvature: Array) -> None:
    """Fill in log F(t), or log(1 - F(t)) where the sign is -1, its derivative, and minus the second."""
    if link == LOGIT:
        for i in range(len(t)):
            value[i], rise, curvature[i] = logit_tail(signs[i] * t[i])
            slope[i] = signs[i] * rise
    else:
        for i in range(len(t)):
            value[i], rise, curvature[i] = _other_tail(link, signs[i] < 0, signs[i] * t[i])
            slope[i] = signs[i] * rise


@compiled
def both_tails(link: int, t: Array) -> Array:
    """The three results of `tails` for failures and then for events, (2, 3, n)."""
    results = np.empty((2, 3, len(t)))
    for level in range(2):
        signs = np.full(len(t), 2.0 * level - 1)
        tails(link, signs, t, results[level, 0], results[level, 1], results[level, 2])
    return results


@inlined
def logit_tail(t: float) -> tuple[float, float, float]:
    """log F(t) for the logistic F, its derivative 1 - F, and minus its second derivative, F (1 - F)."""
    small = exp(-abs(t))
    large = 1.0 / (1.0 + small)
    return (0.0 if t > 0 else t) - log1p(small), large * (small if t > 0 else 1.0), small * large * large


@compiled
def _other_tail(link: int, mirrored: bool, t: float) -> tuple[float, float, float]:
    """As `logit_tail`. If `mirrored`, for the distribution function 1 - F(-t)."""
    if t == -math.inf:
        return t, 0.0, 0.0
    if link == PROBIT:
        return _normal_tail(t)
    if link == CAUCHIT:
        return _cauchy_tail(t)
    if link == (LOGLOG if mirrored else CLOGLOG):
        return _gumbel_minimum_tail(t)
    hazard = math.exp(-t)
    return -hazard, hazard, hazard


@inlined
def _normal_tail(t: float) -> tuple[float, float, float]:
    if t < _FAR_NORMAL_TAIL:
        # The continued fraction of Mills' ratio gives slope + t without cancellation.
        excess = 0.0
        for k in range(_FRACTION_TERMS, 0, -1):
            excess = k / (excess - t)
        slope = excess - t
        return -t * t / 2 - _LOG_ROOT_TWO_PI - math.log(slope), slope, slope * excess
    beyond = 0.5 * math.erfc(abs(t) / math.sqrt(2))
    slope = math.exp(-t * t / 2 - _LOG_ROOT_TWO_PI) / (1 - beyond if t > 0 else beyond)
    return math.log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + t)


@inlined
def _cauchy_tail(t: float) -> tuple[float, float, float]:
    beyond = math.atan2(1.0, abs(t)) / math.pi
    slope = 1 / (math.pi * (1 + t * t) * (1 - beyond if t > 0 else beyond))
    return math.log1p(-beyond) if t > 0 else math.log(beyond), slope, slope * (slope + 2 * t / (1 + t * t))


@inlined
def _gumbel_minimum_tail(t: float) -> tuple[float, float, float]:
    """For F(t) = 1 - exp(-u), with u = exp(t)."""
    if t > _GUMBEL_CERTAIN:
        return 0.0, 0.0, 0.0
    u = math.exp(t)
    if u < _GUMBEL_SERIES:
        return t - u / 2 + u * u / 24, 1 - u / 2 + u * u / 12, u / 2 - u * u / 6
    below = -math.expm1(-u)
    above = math.exp(-u)
    slope = u * above / below
    return math.log(below) if below < 0.5 else math.log1p(-above), slope, slope * (slope + u - 1)
