"""Bias and coverage after multiple imputation: `python -m validation.missing [--replicates N] [--rows PATTERN]`.

In each design about a third of one column is missing at random, by the outcome among other things. Bias is the
mean difference from the estimate on the same data before any was lost, as a percentage of the true value.
"""

import argparse
import re
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import oddsmith as om
from validation.studies import holds

ROWS = 500
IMPUTATIONS = 10
GROUPS = 60


@dataclass(frozen=True)
class Trial:
    """Complete `data`, the cells of one `column` that are `lost`, and the `true` coefficient of one `term`."""

    formula: str
    family: str
    data: pd.DataFrame
    column: str
    lost: np.ndarray
    term: str
    true: float
    auxiliary: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


def lost_by(random: Generator, cause: np.ndarray) -> np.ndarray:
    """The odds of being lost rise by a factor of e with each standard deviation of the cause."""
    return random.logistic((cause - cause.mean()) / cause.std()) > 0.8


def outcome(random: Generator, family: str, eta: np.ndarray) -> np.ndarray:
    if family == "gaussian":
        return random.normal(eta)
    if family == "negbin":
        return random.negative_binomial(3, 3 / (3 + np.exp(eta)))
    return np.digitize(random.logistic(eta), [0] if family == "binomial" else [-1, 0, 1.5])


def curved(family: str, term: str, random: Generator, rows: int) -> Trial:
    z = random.normal(size=rows)
    x = random.normal(0.5 * z)
    y = outcome(random, family, 0.5 * x + 0.5 * z + 0.6 * x * z - 0.4 * x**2)
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    lost = lost_by(random, (y > y.mean()) * (2 + z))
    return Trial("y ~ x * z + I(x^2)", family, data, "x", lost, term, {"x:z": 0.6, "I(x^2)": -0.4}[term])


# Each kind of column, given another covariate z.
COLUMNS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "skewed": lambda random, z: random.gamma(2, np.exp(0.3 * z) / 2),
    "bounded": lambda random, z: random.beta(0.8 * np.exp(0.3 * z), 0.8 * np.exp(-0.3 * z)),
    "zeros": lambda random, z: (random.logistic(z) > 0) * random.lognormal(0.2 * z, 0.5),
    "count": lambda random, z: random.negative_binomial(3, 3 / (3 + np.exp(1.3 + 0.4 * z))),
    "binary": lambda random, z: 1 * (random.logistic(z) > 0.5),
    "ordered": lambda random, z: np.digitize(random.logistic(z), [-1.5, 0, 1, 2]),
}


def of_kind(kind: str, family: str, slope: float, random: Generator, rows: int) -> Trial:
    z = random.normal(size=rows)
    x = COLUMNS[kind](random, z)
    y = outcome(random, family, slope * (x - x.mean()) + 0.4 * z)
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    return Trial("y ~ x + z", family, data, "x", lost_by(random, y / y.std() + z), "x", slope)


def unordered(random: Generator, rows: int) -> Trial:
    z = random.normal(size=rows)
    codes = random.gumbel([0 * z, 0.6 * z, -0.6 * z]).argmax(axis=0)
    y = random.normal(np.array([0, 0.5, -0.5])[codes] + np.array([0.2, 0.8, 0.2])[codes] * z)
    data = pd.DataFrame({"x": np.array(list("abc"))[codes], "z": z, "y": y})
    return Trial("y ~ x * z", "gaussian", data, "x", lost_by(random, y), "x[b]:z", 0.6)


def missing_outcome(random: Generator, rows: int) -> Trial:
    """The auxiliary column decides which outcomes are lost, so the complete cases are biased."""
    x = random.normal(size=rows)
    y = random.normal(0.5 * x)
    data = pd.DataFrame({"x": x, "y": y, "a": random.normal(y, 0.7)})
    return Trial("y ~ x", "gaussian", data, "y", lost_by(random, data["a"].to_numpy()), "x", 0.5, "a")


def bounded_outcome(random: Generator, rows: int) -> Trial:
    """A score from 0 to 40 whose mean is linear in x, and which is often at or near 0."""
    x = random.uniform(-1, 1, rows)
    y = random.binomial(40, random.beta(1 + x / 2, 3 - x / 2))
    data = pd.DataFrame({"x": x, "y": y, "a": random.normal(y, 8)})
    return Trial("y ~ x", "gaussian", data, "y", lost_by(random, data["a"].to_numpy()), "x", 5.0, "a")


def skewed_outcome(random: Generator, rows: int) -> Trial:
    """It is lost mostly at one end of a strong predictor, where only the linear model shows its mean."""
    x = random.normal(size=rows)
    y = 2 * x + 1.5 * random.exponential(size=rows)
    data = pd.DataFrame({"x": x, "y": y, "a": random.normal(y, 10)})
    return Trial("y ~ x", "gaussian", data, "y", random.logistic(3 * x) > 2, "x", 2.0, "a")


# Errors that least squares allows and a normal model does not, given the complete covariate z.
ERRORS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "skewed": lambda random, z: random.exponential(size=len(z)),
    "unequal": lambda random, z: random.normal(0, np.exp(0.35 * z)),
}


def with_errors(kind: str, random: Generator, rows: int) -> Trial:
    z = random.normal(size=rows)
    x = random.normal(0.5 * z)
    y = 0.5 * x + 0.3 * z + ERRORS[kind](random, z)
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    return Trial("y ~ x + z", "gaussian", data, "x", lost_by(random, y), "x", 0.5)


def grouped(family: str, column: str, random: Generator, rows: int) -> Trial:
    """`x` varies within and between groups, and `w` only between them."""
    groups = rows * GROUPS // ROWS
    g = np.arange(rows) % groups
    w = random.normal(size=groups)[g]
    x = random.normal(0.4 * w + random.normal(0, 0.7, groups)[g])
    y = outcome(random, family, 0.6 * x + 0.6 * w + random.normal(0, 0.8, groups)[g])
    lost = lost_by(random, y) if column == "x" else lost_by(random, np.bincount(g, y) / np.bincount(g))[g]
    data = pd.DataFrame({"x": x, "w": w, "g": g, "y": y})
    return Trial("y ~ x + w + (1 | g)", family, data, column, lost, column, 0.6)


def surveyed(random: Generator, rows: int) -> Trial:
    """The slope is 1 in a fifth of the population that is half of the sample, and 0.25 in the rest."""
    stratum = np.arange(rows) % 2
    x = random.normal(size=rows)
    y = random.normal(np.where(stratum, 1, 0.25) * x)
    data = pd.DataFrame({"x": x, "y": y, "stratum": stratum, "weight": np.where(stratum, 1, 4)})
    options = {"survey": om.Survey("weight", "stratum")}
    return Trial("y ~ x", "gaussian", data, "x", lost_by(random, y - stratum), "x", 0.4, options=options)


DESIGNS: dict[str, Callable[[Generator, int], Trial]] = {
    "Normal, in an interaction; logit": partial(curved, "binomial", "x:z"),
    "Normal, squared; linear": partial(curved, "gaussian", "I(x^2)"),
    "Skewed; linear": partial(of_kind, "skewed", "gaussian", 0.6),
    "Bounded, U-shaped; logit": partial(of_kind, "bounded", "binomial", 2.0),
    "Half zeros; linear": partial(of_kind, "zeros", "gaussian", 0.6),
    "Count; logit": partial(of_kind, "count", "binomial", 0.2),
    "Binary; negative binomial": partial(of_kind, "binary", "negbin", 0.6),
    "Ordered; ordinal": partial(of_kind, "ordered", "ordinal", 0.5),
    "Unordered, in an interaction; linear": unordered,
    "The outcome, with an auxiliary column": missing_outcome,
    "An outcome with a floor, likewise; linear": bounded_outcome,
    "A skewed outcome, lost at high x; linear": skewed_outcome,
    "Normal; linear, with skewed errors": partial(with_errors, "skewed"),
    "Normal; linear, with unequal variances": partial(with_errors, "unequal"),
    "Within groups; logit": partial(grouped, "binomial", "x"),
    "Group-level; linear": partial(grouped, "gaussian", "w"),
    "A survey with informative weights": surveyed,
}


def replicate(trial: Trial, seed: int) -> dict[str, float]:
    def estimate(data: Any) -> pd.Series:
        table = om.fit(trial.formula, data, trial.family, **trial.options).table()
        return table.set_index("term").loc[trial.term]

    incomplete = trial.data.assign(**{trial.column: trial.data[trial.column].mask(trial.lost)})
    options = {"m": IMPUTATIONS, "auxiliary": trial.auxiliary, "seed": seed, **trial.options}
    imputed = om.impute(trial.formula, incomplete, trial.family, **options)
    before = estimate(trial.data)["estimate"]
    pooled = estimate(imputed)
    return {
        "complete cases": 100 * (estimate(incomplete)["estimate"] - before) / trial.true,
        "imputed": 100 * (pooled["estimate"] - before) / trial.true,
        "covered": 100 * holds(pooled, trial.true),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m validation.missing", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="of each design (default: 200)")
    parser.add_argument("--rows", default="", help="a regular expression that picks designs by name")
    parser.add_argument("--size", type=int, default=ROWS, help=f"rows of each data set (default: {ROWS})")
    options = parser.parse_args()
    warnings.simplefilter("ignore", om.OddsmithWarning)
    error = 100 * np.sqrt(0.05 * 0.95 / options.replicates)
    print(f"{options.replicates} replicates. The Monte Carlo error of a coverage is {error:.1f} points.\n")
    print("| Missing column; model | Bias of complete cases | Bias, imputed | Coverage |\n|---|--:|--:|--:|")
    for name in filter(re.compile(options.rows).search, DESIGNS):
        generators = (
            np.random.default_rng([zlib.crc32(name.encode()), k]) for k in range(options.replicates)
        )
        trials = (DESIGNS[name](random, options.size) for random in generators)
        results = pd.DataFrame(replicate(trial, seed) for seed, trial in enumerate(trials))
        biases = (
            f"{results[way].mean():.1f} ± {results[way].sem():.1f}" for way in ("complete cases", "imputed")
        )
        print(f"| {name} | {' | '.join(biases)} | {results['covered'].mean():.1f} |", flush=True)


if __name__ == "__main__":
    main()
