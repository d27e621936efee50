"""Every family's probabilities from its textbook definition, in NumPy and SciPy alone.

Nothing here calls oddsmith. A law takes its predictors as a dict of arrays, one value a row: `main`, a cut
or level from `1` on, `score1` on, `scale`, `zero`, and `dispersion` for log theta or log sigma.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import special, stats

Array: TypeAlias = np.ndarray
Predictors: TypeAlias = Mapping[str, Array]


def _log_cloglog(t: Array) -> Array:
    return np.where(t < -30, t, np.log(-np.expm1(-np.exp(np.clip(t, -30, 30)))))


# log F(t) for each link. The upper tail of a link is the lower tail of its mirror image.
LOG_CDF: dict[str, Callable[[Array], Array]] = {
    "logit": special.log_expit,
    "probit": special.log_ndtr,
    "cloglog": _log_cloglog,
    "loglog": lambda t: -np.exp(-np.maximum(t, -700)),
    "cauchit": lambda t: np.where(
        t < 0, np.log(np.arctan2(1, -t) / np.pi), np.log1p(-np.arctan2(1, np.abs(t)) / np.pi)
    ),
}
_MIRRORS = {"cloglog": "loglog", "loglog": "cloglog"}


@dataclass(frozen=True)
class Law:
    """`kind` is a family's name or an ordinal model's. `zeros` is `"zero"` or `"hurdle"`, or empty."""

    kind: str
    link: str = "logit"
    levels: int = 0
    zeros: str = ""

    @property
    def is_ordinal(self) -> bool:
        return self.kind in ("cumulative", "adjacent", "continuation", "stereotype")

    def tails(self, t: Array) -> tuple[Array, Array]:
        """log F(t) and log(1 - F(t))."""
        return LOG_CDF[self.link](t), LOG_CDF[_MIRRORS.get(self.link, self.link)](-t)

    def cuts(self, eta: Predictors) -> Array:
        """Each threshold less the index, (levels - 1, rows)."""
        return np.array([eta[str(j)] - eta["main"] for j in range(1, self.levels)])

    def utilities(self, eta: Predictors) -> Array:
        """The log odds of each level against the first, (levels, rows)."""
        if self.kind == "adjacent":
            others = -np.cumsum(self.cuts(eta), axis=0)
        else:
            others = np.array([eta[str(j)] for j in range(1, self.levels)])
        if self.kind == "stereotype":
            scores = [eta[f"score{j}"] for j in range(1, self.levels - 1)]
            others = others + np.array([*scores, np.ones_like(eta["main"])]) * eta["main"]
        return np.vstack([np.zeros_like(others[0]), others])

    def log_chances(self, eta: Predictors) -> Array:
        """The log-probability of each level, (levels, rows). It is NaN where two cuts have crossed."""
        if self.kind == "binomial":
            return np.array(self.tails(eta["main"])[::-1])
        if self.kind not in ("cumulative", "continuation"):
            return special.log_softmax(self.utilities(eta), axis=0)
        cuts = self.cuts(eta) * np.exp(np.minimum(-eta.get("scale", 0), 600))
        below, above = self.tails(cuts)
        certain = np.zeros_like(cuts[0])
        if self.kind == "continuation":
            return np.vstack([below, certain]) + np.vstack([certain, np.cumsum(above, axis=0)])
        # A difference of two probabilities is taken in the tail where they are small.
        high = np.where(cuts[:-1] > 0, above[:-1], below[1:])
        low = np.where(cuts[:-1] > 0, above[1:], below[:-1])
        return np.vstack([below[0], high + np.log(-np.expm1(np.nan_to_num(low - high))), above[-1]])

    def _log_count(self, y: Array, eta: Predictors) -> Array:
        index = np.minimum(eta["main"], 600)
        mean = np.exp(index)
        shared = y * index - special.gammaln(y + 1)
        if self.kind == "poisson":
            return shared - mean
        # Γ(y + θ) / (Γ(θ) θ^y) is a product of y factors, which stays exact as theta grows.
        theta = np.exp(np.clip(eta["dispersion"][0], -300, 300))
        rising = np.append(0, np.cumsum(np.log1p(np.arange(y.max()) / theta)))
        return shared + rising[y.astype(int)] - (y + theta) * np.log1p(mean / theta)

    def loglik(self, y: Array, eta: Predictors) -> Array:
        """Each row's log-likelihood. For levels, `y` holds their counts, (levels, rows)."""
        if self.levels:
            orders = special.gammaln(y.sum(axis=0) + 1) - special.gammaln(y + 1).sum(axis=0)
            return orders + (y * np.where(y > 0, self.log_chances(eta), 0)).sum(axis=0)
        if self.kind == "gaussian":
            standard = (y - eta["main"]) * np.exp(-eta["dispersion"])
            return -(standard**2 + np.log(2 * np.pi)) / 2 - eta["dispersion"]
        plain = self._log_count(y, eta)
        if not self.zeros:
            return plain
        extra, ordinary = self.tails(eta["zero"])
        if self.zeros == "zero":
            return np.where(y == 0, np.logaddexp(extra, ordinary + plain), ordinary + plain)
        # A mean of exp(-200) is as good as none, and keeps the ratio from being 0 / 0.
        floored = {**eta, "main": np.maximum(eta["main"], -200)}
        positive = np.log(-np.expm1(self._log_count(0 * y, floored)))
        return np.where(y == 0, extra, ordinary + self._log_count(y, floored) - positive)

    def mean(self, eta: Predictors) -> Array:
        """The probability of the last level, or the mean of a number."""
        if self.levels:
            return np.exp(self.log_chances(eta)[-1])
        if self.kind == "gaussian":
            return eta["main"]
        mean = np.exp(eta["main"]) * (special.expit(-eta["zero"]) if self.zeros else 1)
        return mean / -np.expm1(self._log_count(0 * mean, eta)) if self.zeros == "hurdle" else mean

    def quantile(self, u: Array, eta: Predictors) -> Array:
        """The outcome at each uniform `u`. Dependent uniforms give dependent rows with the same law."""
        if self.levels:
            return (u > np.cumsum(np.exp(self.log_chances(eta)), axis=0)[:-1]).sum(axis=0)
        if self.kind == "gaussian":
            return eta["main"] + np.exp(eta["dispersion"]) * special.ndtri(u)
        mean, theta = np.exp(eta["main"]), np.exp(eta.get("dispersion", 0))
        counts, shape = (
            (stats.poisson, (mean,))
            if self.kind == "poisson"
            else (stats.nbinom, (theta, theta / (theta + mean)))
        )
        extra = special.expit(eta["zero"]) if self.zeros else 0
        skipped = counts.pmf(0, *shape) if self.zeros == "hurdle" else 0
        rest = skipped + (1 - skipped) * np.maximum(u - extra, 1e-12) / (1 - extra)
        return np.where(u < extra, 0, counts.ppf(rest, *shape)).astype(int)

    def draw(self, random: np.random.Generator, eta: Predictors) -> Array:
        return self.quantile(random.random(len(next(iter(eta.values())))), eta)
