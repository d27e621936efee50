"""Panels with absorbed effects: few rows in each level, few clusters, and effects nested in clusters."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

import oddsmith as om
from validation.studies import Results, Study, holds
from validation.truths import Data

SLOPE = 0.3
THETA = 2.0


def outcome(law: str, predictors: np.ndarray, random: Generator) -> np.ndarray:
    if law == "normal":
        return random.normal(predictors)
    if law == "binary":
        return (random.logistic(predictors) > 0).astype(int)
    frailty = random.gamma(THETA, 1 / THETA, len(predictors)) if law == "overdispersed" else 1.0
    return random.poisson(np.exp(predictors) * frailty)


def short_panel(law: str, family: str, levels: int, rows: int, random: Generator) -> Results:
    """The predictor is correlated with the effects. The margin is the mean slope of the outcome's mean."""
    g = np.repeat(np.arange(levels), rows)
    effects = random.normal(size=levels)[g]
    x = 0.5 * effects + random.normal(size=len(g))
    predictors = 0.5 + SLOPE * x + 0.6 * effects
    data = {"g": g, "x": x, "y": outcome(law, predictors, random)}
    chances = 1 / (1 + np.exp(-predictors))
    slopes = {"normal": 1.0, "binary": chances * (1 - chances)}.get(law, np.exp(predictors))
    fit = partial(om.fit, "y ~ x + absorb(g)", data, family)
    return judged(fit, "observed", SLOPE * np.mean(slopes))


def staggered(law: str, states: int, treated: int, size: int, nested: bool, random: Generator) -> Results:
    """A policy starts in some states within eight years. Each state has shocks that persist from year to year.

    `size` people are seen in each state. If `nested`, it is their effects that are absorbed, and not the states'.
    """
    state, person, year = np.indices((states, size, 8)).reshape(3, -1)
    person += state * size
    starts = np.where(np.arange(states) < treated, random.integers(2, 7, states), 8)
    shocks = np.cumsum(random.normal(0, 0.15, (states, 8)), axis=1)
    x = 1.0 * (year >= starts[state])
    effects = random.normal(0, 0.5, states)[state] + random.normal(0, 0.5, states * size)[person] + year / 10
    y = outcome(law, 0.5 + SLOPE * x + effects + shocks[state, year], random)
    data: Data = {"state": state, "person": person, "year": year, "x": x, "y": y}
    formula = f"y ~ x + absorb({'person' if nested else 'state'}) + absorb(year)"
    family = "gaussian" if law == "normal" else "poisson"
    return judged(partial(om.fit, formula, data, family, cluster="state"), "CR1")


def crossed(cluster: str | None, random: Generator) -> Results:
    """Two factors of 1,500 levels, with 4 rows in each: too many for exact leverages."""
    worker = np.repeat(np.arange(1500), 4)
    firm = random.permutation(worker)
    x = random.normal(size=len(worker))
    effects = random.normal(size=1500)[worker] + random.normal(size=1500)[firm]
    data = {"worker": worker, "firm": firm, "x": x, "y": random.normal(SLOPE * x + effects, np.exp(x / 4))}
    formula = "y ~ x + absorb(worker) + absorb(firm)"
    fit = partial(om.fit, formula, data, "gaussian", cluster=cluster, vcov="robust")
    return judged(fit, "CR1" if cluster else "HC0")


def judged(fit: Callable[..., om.Fit], textbook: str, margin: float | None = None) -> Results:
    default = fit()
    results = {
        "Default": holds(default.table().iloc[0], SLOPE),
        "Textbook": holds(fit(vcov=textbook).table().iloc[0], SLOPE),
    }
    return results if margin is None else results | {"Margin": holds(default.margins("x").iloc[0], margin)}


STUDIES = {
    "absorbed": Study(
        {
            "Linear, 15 pairs": partial(short_panel, "normal", "gaussian", 15, 2),
            "Poisson, 50 pairs": partial(short_panel, "poisson", "poisson", 50, 2),
            "Poisson on overdispersed counts, 100 pairs": partial(
                short_panel, "overdispersed", "poisson", 100, 2
            ),
            "The same, 15 levels of 4": partial(short_panel, "overdispersed", "poisson", 15, 4),
            "Negative binomial, 100 pairs": partial(short_panel, "overdispersed", "negbin", 100, 2),
            "Negative binomial, 30 levels of 5": partial(short_panel, "overdispersed", "negbin", 30, 5),
            "Logit, 20 levels of 25": partial(short_panel, "binary", "binomial", 20, 25),
            "Linear, two crossed factors, robust": partial(crossed, None),
            "The same, clustered by one": partial(crossed, "worker"),
            "Linear, 8 states, 4 treated": partial(staggered, "normal", 8, 4, 10, False),
            "Linear, 30 states, 3 treated": partial(staggered, "normal", 30, 3, 5, False),
            "Linear, 30 states, 1 treated": partial(staggered, "normal", 30, 1, 5, False),
            "Poisson, people within 12 states, 6 treated": partial(staggered, "poisson", 12, 6, 10, True),
        }
    )
}
