"""Simulation-based calibration of `om.sample` (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Parameters are drawn from a prior and data from them, by code here that shares nothing with oddsmith. If the
sampler is right, each true value's rank among the posterior's draws is uniform. This prints a Markdown table
of the ranks in ten bins, and exits with 1 if a χ² test rejects that at 1%, allowing for the number of tests.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chisquare

import oddsmith as om

ROWS, GROUPS, BINS = 60, 10, 10
# Every third of the draws is ranked, since neighbours are correlated.
RANKED, THINNING = 99, 3

Truth = dict[str, float]


@dataclass(frozen=True)
class Model:
    """`simulate` gives the true parameters by name and the outcomes, from a generator, x and the groups."""

    formula: str
    family: Any
    priors: dict[str, Any]
    simulate: Callable[[np.random.Generator, np.ndarray, np.ndarray], tuple[Truth, np.ndarray]]
    levels: int = 0


def binomial(random: np.random.Generator, x: np.ndarray, g: np.ndarray) -> tuple[Truth, np.ndarray]:
    a, b, sd = random.normal(), 0.7 * random.standard_t(5), abs(random.normal(0, 1.5))
    effects = random.normal(0, sd, GROUPS)
    truth = {"Intercept": a, "x": b, "sd(g)": sd, "effect of group 0": effects[0]}
    return truth, 1 * (random.logistic(a + b * x + effects[g]) > 0)


def ordinal(random: np.random.Generator, x: np.ndarray, g: np.ndarray) -> tuple[Truth, np.ndarray]:
    cuts, b = np.sort(random.normal(0, 2, 3)), random.normal()
    truth = {"x": b, **dict(zip(("0|1", "1|2", "2|3"), cuts, strict=True))}
    return truth, np.searchsorted(cuts, random.logistic(b * x))


def multinomial(random: np.random.Generator, x: np.ndarray, g: np.ndarray) -> tuple[Truth, np.ndarray]:
    truth = {name: random.normal() for name in ("1/Intercept", "1/x", "2/Intercept", "2/x")}
    utilities = [0 * x, *(truth[f"{j}/Intercept"] + truth[f"{j}/x"] * x for j in "12")]
    return truth, random.gumbel(utilities).argmax(axis=0)


def negbin(random: np.random.Generator, x: np.ndarray, g: np.ndarray) -> tuple[Truth, np.ndarray]:
    a, b, theta = random.normal(1, 0.5), random.normal(0, 0.4), random.exponential(3)
    y = random.negative_binomial(theta, theta / (theta + np.exp(a + b * x)))
    return {"Intercept": a, "x": b, "theta": theta}, y


def slopes(random: np.random.Generator, x: np.ndarray, g: np.ndarray) -> tuple[Truth, np.ndarray]:
    (a, b), (first, second) = random.normal(0, 2, 2), np.abs(random.normal(0, 1, 2))
    sigma, corr, z = abs(random.standard_t(4)), 2 * random.beta(2, 2) - 1, random.normal(size=(2, GROUPS))
    slope = b + second * (corr * z[0] + np.sqrt(1 - corr**2) * z[1])
    truth = {"Intercept": a, "x": b, "sigma": sigma, "sd(Intercept | g)": first, "sd(x | g)": second}
    return truth | {"corr(Intercept, x | g)": corr}, random.normal(a + first * z[0, g] + slope[g] * x, sigma)


MODELS = {
    "binomial": Model(
        "y ~ x + (1 | g)",
        "binomial",
        {"Intercept": om.Normal(0, 1), "x": om.StudentT(5, 0, 0.7), "sd(g)": om.HalfNormal(1.5)},
        binomial,
        levels=2,
    ),
    "ordinal": Model("y ~ x", "ordinal", {"threshold": om.Normal(0, 2), "x": om.Normal()}, ordinal, levels=4),
    "multinomial": Model(
        "y ~ x", "multinomial", {"Intercept": om.Normal(), "x": om.Normal()}, multinomial, levels=3
    ),
    "negbin": Model(
        "y ~ x",
        "negbin",
        {"Intercept": om.Normal(1, 0.5), "x": om.Normal(0, 0.4), "theta": om.Exponential(1 / 3)},
        negbin,
    ),
    "slopes": Model(
        "y ~ x + (1 + x | g)",
        "gaussian",
        {
            "Intercept": om.Normal(0, 2),
            "x": om.Normal(0, 2),
            "sigma": om.HalfStudentT(4, 1),
            "sd(g)": om.HalfNormal(1),
            "corr(g)": om.LKJ(2),
        },
        slopes,
    ),
}


def replicate(model: Model, random: np.random.Generator) -> tuple[dict[str, int], int]:
    """Each parameter's rank in one simulated fit, and the fit's divergences."""
    x, g = random.normal(0.5, 1, ROWS), np.arange(ROWS) % GROUPS
    truth, y = model.simulate(random, x, g)
    # A choice that looks only at the data leaves every posterior, and so the ranks, as they are.
    while len(np.unique(y)) < max(model.levels, 2):
        truth, y = model.simulate(random, x, g)
    options = {"draws": RANKED * THINNING, "chains": 1, "seed": int(random.integers(2**31))}
    with warnings.catch_warnings(action="ignore", category=om.OddsmithWarning):
        fit = om.sample(model.formula, {"y": y, "x": x, "g": g}, model.family, priors=model.priors, **options)
    draws = fit.draws()
    if "effect of group 0" in truth:
        draws["effect of group 0"] = fit.to_arviz().posterior["g_effect"][0, :, 0, 0]
    return {
        name: int((draws[name][::THINNING] < value).sum()) for name, value in truth.items()
    }, fit.divergences


def main() -> int:
    parser = argparse.ArgumentParser("python -m validation.calibration", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(MODELS)} (default: all)")
    parser.add_argument("--replicates", type=int, default=500, help="fits of each model (default: 500)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not set(options.names) <= MODELS.keys() or options.replicates < 5 * BINS:
        parser.error(f"the models are {', '.join(MODELS)}, and the test needs {5 * BINS} replicates or more")
    print("| Model | Fits that diverged | Parameter | Ranks in ten bins | p-value |\n" + "| --- " * 5 + "|")
    p_values = []
    for name in options.names or MODELS:
        random = np.random.default_rng([options.seed, *name.encode()])
        ranks, divergences = zip(
            *(replicate(MODELS[name], random) for _ in range(options.replicates)), strict=True
        )
        head = f"{name} | {np.count_nonzero(divergences)} of {options.replicates}"
        for parameter, column in pd.DataFrame(ranks).items():
            counts = np.bincount(column * BINS // (RANKED + 1), minlength=BINS)
            p_values.append(chisquare(counts).pvalue)
            cells = parameter.replace("|", r"\|"), " ".join(map(str, counts)), f"{p_values[-1]:.3f}"
            print(f"| {head} | {' | '.join(cells)} |", flush=True)
            head = " | "
    uniform = min(p_values) * len(p_values) > 0.01
    verdict = "consistent with uniform ranks" if uniform else "NOT UNIFORM"
    print(f"\nThe smallest of {len(p_values)} p-values is {min(p_values):.4f}: {verdict}.")
    return 0 if uniform else 1


if __name__ == "__main__":
    sys.exit(main())
