"""Every family, each with its textbook probabilities written in SciPy, apart from the library's free code.

The model is always `y ~ x + g`, and any further part depends on x. A beta-binomial y counts the events
in `TRIALS` trials. `p` holds the coefficients as
{(part, term): value}.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import oddsmith as om

FORMULA = "y ~ x + g"
GROUPS = list("abcdef")
LEVELS = 4
TRIALS = 6
CUTS = ["0|1", "1|2", "2|3"]
LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda t: -np.expm1(-np.exp(t)),
    "loglog": lambda t: np.exp(-np.exp(-t)),
    "cauchit": lambda t: 0.5 + np.arctan(t) / np.pi,
}

BOUNDED_LINKS = {"log": np.exp, "identity": lambda t: t}


def linear(p, part, data):
    effects = np.array([p.get((part, f"g[{level}]"), 0.0) for level in GROUPS])
    return p.get((part, "Intercept"), 0.0) + p.get((part, "x"), 0.0) * data["x"] + effects[data["code"]]


def cuts(p, data):
    """threshold - x'b for each cut."""
    free = [p["threshold", cut] - linear(p, cut, data) for cut in CUTS if ("threshold", cut) in p]
    # With three cuts, equidistant and symmetric thresholds are the same.
    thresholds = free if len(free) == len(CUTS) else [*free, 2 * free[1] - free[0]]
    return np.array(thresholds) - linear(p, "main", data)


def theta_of(p, data):
    return p.get(("dispersion", "theta")) or np.exp(linear(p, "dispersion", data))


def binomial(family, p, data):
    event = (LINKS | BOUNDED_LINKS)[family.link](linear(p, "main", data))
    return np.array([1 - event, event])


def beta_binomial(family, p, data):
    failure, event = binomial(family, p, data) * theta_of(p, data)
    return stats.betabinom.pmf(np.arange(TRIALS + 1)[:, None], TRIALS, event, failure)


def multinomial(family, p, data):
    return special.softmax([linear(p, str(level), data) for level in range(LEVELS)], axis=0)


def ordinal(family, p, data):
    if family.model == "stereotype":
        scores = [0, p["1", "score"], p["2", "score"], 1]
        index = linear(p, "main", data)
        return special.softmax([linear(p, str(j), data) + scores[j] * index for j in range(LEVELS)], axis=0)
    zeros, ones = np.zeros((1, len(data["x"]))), np.ones((1, len(data["x"])))
    if family.model == "adjacent":
        return special.softmax(np.vstack([zeros, -np.cumsum(cuts(p, data), axis=0)]), axis=0)
    below = LINKS[family.link](cuts(p, data) / np.exp(linear(p, "scale", data)))
    if family.model == "continuation":
        return np.vstack([below, ones]) * np.vstack([ones, np.cumprod(1 - below, axis=0)])
    return np.diff(np.vstack([zeros, below, ones]), axis=0)


def counts(family, p, data):
    mean, y = np.exp(linear(p, "main", data)), np.arange(240)[:, None]
    if isinstance(family, om.Poisson):
        plain = stats.poisson.pmf(y, mean)
    else:
        shape = theta_of(p, data) * (mean if family.variance == "linear" else 1)
        plain = stats.nbinom.pmf(y, shape, shape / (shape + mean))
    if family.truncated:
        return (y > 0) * plain / (1 - plain[0])
    zero = special.expit(linear(p, "zero", data))
    if family.zero:
        return zero * (y == 0) + (1 - zero) * plain
    return np.where(y == 0, zero, (1 - zero) * plain / (1 - plain[0])) if family.hurdle else plain


PROBABILITIES = {
    om.Binomial: binomial,
    om.BetaBinomial: beta_binomial,
    om.Multinomial: multinomial,
    om.OneVsRest: multinomial,
    om.Ordinal: ordinal,
    om.Poisson: counts,
    om.NegativeBinomial: counts,
}


def normal(family, p, data):
    return stats.norm(linear(p, "main", data), p["dispersion", "sigma"])


# A continuous family gives its rows' distribution, in place of the probability of each value.
DENSITIES = {om.Gaussian: normal}
# So many quantiles stand for a density in an expectation, by Gauss-Hermite quadrature of its normal scores.
QUANTILES = 16


def arrays(frame):
    return {"x": frame["x"].to_numpy(), "code": pd.Categorical(frame["g"], GROUPS).codes}


@dataclass(frozen=True)
class Entry:
    family: Any

    def __str__(self):
        usual = vars(type(self.family)())
        options = [f"{name}={value}" for name, value in vars(self.family).items() if value != usual[name]]
        return "-".join([type(self.family).__name__, *options])

    @property
    def left(self):
        """The left-hand side of the formula."""
        return f"cbind(y, {TRIALS} - y)" if isinstance(self.family, om.BetaBinomial) else "y"

    @property
    def formula(self):
        return f"{self.left} ~ x + g"

    def probabilities(self, p, frame):
        """(values of y, rows)."""
        return PROBABILITIES[type(self.family)](self.family, p, arrays(frame))

    @property
    def is_continuous(self):
        return type(self.family) in DENSITIES

    def density(self, p, frame):
        return DENSITIES[type(self.family)](self.family, p, arrays(frame))

    def outcomes(self, p, frame):
        """Each value of y with its probability in every row, or for a density each quantile with its weight."""
        if not self.is_continuous:
            return enumerate(self.probabilities(p, frame))
        scores, weights = special.roots_hermitenorm(QUANTILES)
        quantiles = self.density(p, frame).ppf(special.ndtr(scores)[:, None])
        return zip(quantiles, weights / weights.sum(), strict=True)

    def loglik(self, p, frame):
        return self.pointwise(p, frame).sum()

    def pointwise(self, p, frame):
        """Each row's log-likelihood."""
        y, data = frame["y"].to_numpy(), arrays(frame)
        if self.is_continuous:
            return self.density(p, frame).logpdf(y)
        if isinstance(self.family, om.OneVsRest):
            events = [LINKS[self.family.link](linear(p, str(level), data)) for level in range(LEVELS)]
            return sum(np.log(np.where(y == level, event, 1 - event)) for level, event in enumerate(events))
        return np.log(self.probabilities(p, frame)[y, np.arange(len(y))])

    @property
    def truth(self):
        family = self.family
        effects = {"x": 0.8, "g[b]": 0.4, "g[c]": -0.5, "g[d]": 0.2, "g[e]": -0.2, "g[f]": 0.6}
        if isinstance(family, om.Multinomial | om.OneVsRest):
            slopes = {"1": 0.5, "2": -0.6, "3": 1.0}
            return {
                (j, term): s * b
                for j, s in slopes.items()
                for term, b in {"Intercept": 0.2, **effects}.items()
            }
        p = {("main", term): value for term, value in effects.items()}
        if not isinstance(family, om.Ordinal):
            p["main", "Intercept"] = 0.3
        elif family.model == "stereotype":
            p = {key: 2 * value for key, value in p.items()} | {("1", "score"): 0.3, ("2", "score"): 0.8}
            p |= {(j, "Intercept"): 0.1 for j in "123"}
        else:
            thresholds = (-1.0, 0.0, 1.0) if family.model == "cumulative" else (-0.6, -0.2, 0.1)
            p |= {("threshold", cut): value for cut, value in zip(CUTS, thresholds, strict=True)}
        if getattr(family, "thresholds", "flexible") != "flexible":
            del p["threshold", CUTS[2]]
        if getattr(family, "link", None) in BOUNDED_LINKS:
            shrink, intercept = (0.3, -1.1) if family.link == "log" else (0.12, 0.45)
            p = {key: shrink * value for key, value in p.items()} | {("main", "Intercept"): intercept}
        if getattr(family, "nonparallel", None):
            del p["main", "x"]
            p |= {(cut, "x"): value for cut, value in zip(CUTS, (0.7, 0.8, 0.9), strict=True)}
        if getattr(family, "scale", None):
            p["scale", "x"] = 0.3
        if getattr(family, "zero", None) or getattr(family, "hurdle", None):
            p |= {("zero", "Intercept"): -0.7, ("zero", "x"): 0.5, ("main", "Intercept"): 1.2}
        if getattr(family, "truncated", False):
            p["main", "Intercept"] = 1.0
        if getattr(family, "dispersion", None):
            p |= {("dispersion", "Intercept"): 0.7, ("dispersion", "x"): 0.4}
        elif getattr(family, "variance", None) == "linear":
            p["dispersion", "theta"] = 0.8
        elif isinstance(family, om.NegativeBinomial | om.BetaBinomial):
            p["dispersion", "theta"] = 3.0
        if isinstance(family, om.Gaussian):
            p["dispersion", "sigma"] = 1.5
        return p

    def data(self, rows=500, seed=0):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": random.uniform(-1.5, 1.5, rows), "g": random.choice(GROUPS, rows)})
        if getattr(self.family, "scale", None):
            # The fitted scale is 1 at the mean of x, and the textbook's at 0.
            frame["x"] -= frame["x"].mean()
        if self.is_continuous:
            return frame.assign(y=self.density(self.truth, frame).rvs(random_state=random))
        below = np.cumsum(self.probabilities(self.truth, frame), axis=0)
        return frame.assign(y=(below[:-1] < random.random(rows)).sum(axis=0))


def estimates(fit):
    return fit.table().set_index(["part", "term"])["estimate"].to_dict()


ENTRIES = [
    Entry(family)
    for family in (
        *(om.Binomial(link) for link in LINKS),
        om.Multinomial(),
        om.OneVsRest(),
        om.OneVsRest("probit"),
        *(om.Ordinal(link) for link in LINKS),
        om.Ordinal(nonparallel="x"),
        om.Ordinal("probit", scale="x"),
        om.Ordinal(model="adjacent"),
        om.Ordinal(model="adjacent", nonparallel="x"),
        om.Ordinal(model="continuation"),
        om.Ordinal("cloglog", model="continuation", nonparallel="x"),
        om.Ordinal(model="stereotype"),
        *(
            kind(**zeros)
            for kind in (om.Poisson, om.NegativeBinomial)
            for zeros in ({}, {"zero": "x"}, {"hurdle": "x"})
        ),
        om.Gaussian(),
    )
]

# These need `Entry.formula`, an outcome with no zeros, or a model with no group terms, or only vary one above.
EVERY_ENTRY = ENTRIES + [
    Entry(family)
    for family in (
        om.Binomial("log"),
        om.Binomial("identity"),
        om.BetaBinomial(),
        om.BetaBinomial("probit", dispersion="x"),
        om.Poisson(truncated=True),
        om.NegativeBinomial(variance="linear"),
        om.NegativeBinomial(variance="linear", truncated=True),
        om.NegativeBinomial(dispersion="x"),
        om.Ordinal(thresholds="equidistant"),
        om.Ordinal(model="adjacent", thresholds="symmetric"),
    )
]
