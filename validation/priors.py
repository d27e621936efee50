"""How often 95% posterior intervals under the default priors cover a true value that they might overrule.

Each design has a parameter that a narrow or badly scaled prior would pull. This prints a Markdown table of its
mean estimate and coverage, and exits with 1 if a coverage is below 90% by more than chance allows.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

import oddsmith as om

Random = np.random.Generator
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Design:
    formula: str
    family: Any
    parameter: str
    truth: float
    simulate: Callable[[Random], Columns]


def events(random: Random, logits: np.ndarray) -> np.ndarray:
    return 1 * (random.logistic(logits) > 0)


def skewed(random: Random) -> Columns:
    x = random.lognormal(0, 2, 500)
    return {"x": x, "y": events(random, x - 1)}


def mostly_zero(random: Random) -> Columns:
    x = random.lognormal(0, 2, 1000) * (random.random(1000) < 0.3)
    return {"x": x, "y": events(random, x - 1)}


def skewed_interaction(random: Random) -> Columns:
    x, arm = random.lognormal(0, 2, 800), np.arange(800) % 2
    return {"x": x, "arm": arm, "y": events(random, (0.3 + 0.7 * arm) * x - 1)}


def rare_exposure(random: Random) -> Columns:
    x = 1 * (np.arange(1000) < 15)
    return {"x": x, "y": events(random, 4 * x - 4)}


def steep(random: Random) -> Columns:
    x = random.normal(size=300)
    return {"x": x, "y": events(random, 8 * x)}


def unusual_reference(random: Random) -> Columns:
    level = np.arange(600) % 20
    return {"f": level, "y": events(random, -2.0 * (level == 0))}


def unusual_reference_outcome(random: Random) -> Columns:
    x = np.arange(800) % 2
    utilities = np.column_stack([-2.0 * x, np.zeros((800, 9))])
    return {"x": x, "y": random.gumbel(utilities).argmax(axis=1)}


def steep_ordinal(random: Random) -> Columns:
    x = random.normal(size=200)
    return {"x": x, "y": np.searchsorted(np.linspace(-7, 7, 8), random.logistic(5 * x))}


def skewed_counts(random: Random) -> Columns:
    x = random.lognormal(0, 2, 300)
    return {"x": x, "y": random.poisson(np.exp(1 - x))}


def very_dispersed(random: Random) -> Columns:
    return {"y": random.negative_binomial(0.03, 0.03 / 20.03, 200)}


def collinear(random: Random) -> Columns:
    x, z = random.normal(size=(2, 60))
    return {"x": x, "z": x + 0.05 * z, "y": z + random.normal(size=60)}


def distinct_groups(random: Random) -> Columns:
    g = np.arange(400) % 40
    return {"g": g, "y": events(random, random.normal(0, 8, 40)[g])}


def similar_groups(random: Random) -> Columns:
    g = np.arange(400) % 8
    return {"g": g, "y": events(random, random.normal(0, 0.5, 8)[g])}


def skewed_slopes(random: Random) -> Columns:
    x, g = random.lognormal(0, 2, 600), np.arange(600) % 20
    return {"x": x, "g": g, "y": events(random, random.normal(0, 1, 20)[g] * x)}


DESIGNS = {
    "Logit, lognormal predictor": Design("y ~ x", "binomial", "x", 1, skewed),
    "The same, 70% zeros": Design("y ~ x", "binomial", "x", 1, mostly_zero),
    "The same, in an interaction": Design("y ~ x * arm", "binomial", "x:arm", 0.7, skewed_interaction),
    "Logit, 15 exposed of 1,000": Design("y ~ x", "binomial", "x", 4, rare_exposure),
    "Logit, steep": Design("y ~ x", "binomial", "x", 8, steep),
    "Logit, 20 levels, unusual reference": Design("y ~ C(f)", "binomial", "f[1]", 2, unusual_reference),
    "Multinomial, 10 levels, unusual reference": Design(
        "y ~ x", "multinomial", "1/x", 2, unusual_reference_outcome
    ),
    "Ordinal, steep, 9 levels": Design("y ~ x", "ordinal", "x", 5, steep_ordinal),
    "Poisson, lognormal predictor": Design("y ~ x", "poisson", "x", -1, skewed_counts),
    "Negative binomial, very dispersed": Design("y ~ 1", "negbin", "theta", 0.03, very_dispersed),
    "Linear, nearly collinear": Design("y ~ x + z", "gaussian", "z", 20, collinear),
    "Logit, 40 distinct groups": Design("y ~ (1 | g)", "binomial", "sd(g)", 8, distinct_groups),
    "Logit, 8 similar groups": Design("y ~ (1 | g)", "binomial", "sd(g)", 0.5, similar_groups),
    "Logit, slopes of a lognormal predictor": Design(
        "y ~ x + (0 + x | g)", "binomial", "sd(g)", 1, skewed_slopes
    ),
}


def replicate(design: Design, random: Random) -> tuple[float, bool]:
    """The posterior mean in one simulated data set, and whether the interval covers the truth."""
    data = design.simulate(random)
    with warnings.catch_warnings(action="ignore", category=om.OddsmithWarning):
        fit = om.sample(
            design.formula, data, design.family, draws=500, chains=1, seed=int(random.integers(2**31))
        )
    draws = fit.draws()[design.parameter]
    return draws.mean(), draws.quantile(0.025) <= design.truth <= draws.quantile(0.975)


def main() -> int:
    parser = argparse.ArgumentParser("python -m validation.priors", description=__doc__)
    parser.add_argument("-k", default="", help="only the designs whose name has this text")
    parser.add_argument("--replicates", type=int, default=100, help="fits of each design (default: 100)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    fewest_covered = binom.ppf(0.01, options.replicates, 0.9)
    print("| Design | Parameter | Truth | Mean estimate | Coverage |\n|---|---|--:|--:|--:|")
    failed = False
    for name, design in DESIGNS.items():
        if options.k in name:
            random = np.random.default_rng([options.seed, *name.encode()])
            means, covered = np.array([replicate(design, random) for _ in range(options.replicates)]).T
            cells = (
                name,
                f"`{design.parameter}`",
                f"{design.truth:g}",
                f"{means.mean():.3g}",
                f"{covered.mean():.0%}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            failed |= covered.sum() < fewest_covered
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
