"""Models with known coefficients, and data drawn from them, for the study of coverage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

import oddsmith as om
from validation.laws import Array, Law, Predictors

Data = dict[str, Array]


@dataclass(frozen=True)
class Truth:
    """Each of the law's predictors is `intercept + slope * x`, as given in `lines`.

    `slope` is the table's (part, term) for a slope of x, with its true value. `other` is the same for the
    parameter that is most the family's own.
    """

    law: Law
    family: Any
    lines: Mapping[str, tuple[float, float]]
    slope: tuple[str, str, float]
    other: tuple[str, str, float]

    def predictors(self, x: Array, shift: Array | float = 0.0) -> Predictors:
        """`shift` is added to the main predictor."""
        return {
            name: intercept + slope * x + (shift if name == "main" else 0)
            for name, (intercept, slope) in self.lines.items()
        }

    def mean(self, x: Array) -> Array:
        return self.law.mean(self.predictors(x))

    def average_slope(self, x: Array) -> float:
        return float(np.mean(self.mean(x + 1e-5) - self.mean(x - 1e-5)) / 2e-5)

    def draw(self, random: np.random.Generator, rows: int) -> Data:
        data = covariates(random, rows)
        return data | {"y": self.law.draw(random, self.predictors(data["x"]))}

    def draw_clustered(self, random: np.random.Generator, clusters: int, size: int) -> Data:
        """Within a cluster, both x and the outcomes' normal scores have a correlation of 0.5."""
        g = np.repeat(np.arange(clusters), size)
        x, score = (random.normal(size=(2, clusters))[:, g] + random.normal(size=(2, len(g)))) / np.sqrt(2)
        y = self.law.quantile(special.ndtr(score), self.predictors(x))
        return covariates(random, len(g)) | {"x": x, "g": g, "y": y}


def covariates(random: np.random.Generator, rows: int) -> Data:
    """A standard normal `x`, and a factor `f` with three levels of equal size and no effect."""
    return {"x": random.normal(size=rows), "f": np.array(["a", "b", "c"])[random.permutation(rows) % 3]}


def binomial(link: str = "logit", intercept: float = -0.5, slope: float = 0.7) -> Truth:
    law, lines = Law("binomial", link, 2), {"main": (intercept, slope)}
    return Truth(law, om.Binomial(link), lines, ("main", "x", slope), ("main", "Intercept", intercept))


def ordinal(model: str = "cumulative", link: str = "logit", **sides: str) -> Truth:
    cuts = (-1.0, 0.0, 1.0) if model == "cumulative" else (-0.4, 0.0, 0.4)
    lines = {"main": (0.0, 0.6)} | {str(j + 1): (cut, 0.0) for j, cut in enumerate(cuts)}
    family = om.Ordinal(link=link, model=model, **sides)
    return Truth(Law(model, link, 4), family, lines, ("main", "x", 0.6), ("threshold", "0|1", cuts[0]))


def count(kind: str = "poisson", zeros: str = "", intercept: float = 0.8) -> Truth:
    lines, other = {"main": (intercept, 0.4)}, ("main", "Intercept", intercept)
    if zeros:
        lines["zero"], other = (-0.8, 0.5), ("zero", "x", 0.5)
    if kind == "negbin":
        lines["dispersion"], other = (np.log(2), 0.0), ("dispersion", "theta", 2.0)
    family = (om.Poisson if kind == "poisson" else om.NegativeBinomial)(**({zeros: "x"} if zeros else {}))
    return Truth(Law(kind, zeros=zeros), family, lines, ("main", "x", 0.4), other)


def _changed(truth: Truth, lines: Mapping[str, tuple[float, float]], **changes: Any) -> Truth:
    return replace(truth, lines={**truth.lines, **lines}, **changes)


MULTINOMIAL = Truth(
    Law("multinomial", levels=3),
    om.Multinomial(),
    {"1": (0.2, -0.4), "2": (-0.2, 0.7)},
    ("2", "x", 0.7),
    ("1", "Intercept", 0.2),
)
GAUSSIAN = Truth(
    Law("gaussian"),
    om.Gaussian(),
    {"main": (1.0, 0.5), "dispersion": (0.0, 0.0)},
    ("main", "x", 0.5),
    ("dispersion", "sigma", 1.0),
)
FAMILIES = {
    **{f"Binomial, {link}": binomial(link) for link in ("logit", "probit", "cloglog", "loglog", "cauchit")},
    "Multinomial": MULTINOMIAL,
    "Cumulative": ordinal(),
    "Cumulative, non-parallel": _changed(
        ordinal(nonparallel="x"),
        {"1": (-1.0, -0.1), "3": (1.0, 0.1)},
        slope=("0|1", "x", 0.7),
        other=("2|3", "x", 0.5),
    ),
    "Cumulative probit, scale": _changed(
        ordinal(link="probit", scale="x"), {"scale": (0.0, 0.3)}, other=("scale", "x", 0.3)
    ),
    "Adjacent": ordinal("adjacent"),
    "Continuation": ordinal("continuation"),
    "Stereotype": _changed(
        ordinal("stereotype"),
        {"main": (0.0, 1.5), "score1": (0.3, 0.0), "score2": (0.6, 0.0)},
        slope=("main", "x", 1.5),
        other=("1", "score", 0.3),
    ),
    "Poisson": count(),
    "Negative binomial": count("negbin"),
    "Zero-inflated Poisson": count(zeros="zero"),
    "Zero-inflated negative binomial": count("negbin", "zero", intercept=1.5),
    "Hurdle Poisson": count(zeros="hurdle"),
    "Hurdle negative binomial": count("negbin", "hurdle", intercept=1.5),
    "Gaussian": GAUSSIAN,
}
