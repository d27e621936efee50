"""Everyday designs on which the textbook's intervals fail, fitted by default and in the textbook's way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import oddsmith as om
from validation.studies import Results, Study, holds, rejects
from validation.truths import GAUSSIAN, Data, Truth, binomial, count, covariates, ordinal

TRUTHS = {
    "Logit": binomial(intercept=0.0),
    "Ordinal": ordinal(),
    "Poisson": count(),
    "Negative binomial": count("negbin"),
    "Linear": GAUSSIAN,
}
MODEL_BASED = {"vcov": "observed"}


@dataclass(frozen=True)
class Analysis:
    """One data set with its model, and `textbook` options. `judge` says whether a fit's interval held."""

    formula: str
    data: Data
    family: Any
    judge: Callable[[om.Fit], float]
    textbook: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)


def both_ways(design: Callable[[Generator], Analysis], random: Generator) -> Results:
    analysis = design(random)
    fit = partial(om.fit, analysis.formula, analysis.data, analysis.family, **analysis.options)
    return {"Default": analysis.judge(fit()), "Textbook": analysis.judge(fit(**analysis.textbook))}


def covering(term: str, value: float) -> Callable[[om.Fit], float]:
    return lambda fit: holds(fit.table().set_index("term").loc[term], value)


def accepting(term: str) -> Callable[[om.Fit], float]:
    return lambda fit: 1 - rejects(fit.anova().set_index("term")["p_value"][term])


def counts(rows: int, family: str, random: Generator, **options: Any) -> Analysis:
    """Negative binomial counts with a theta of 2."""
    truth = TRUTHS["Negative binomial"]
    textbook = {"vcov": "HC0"} if options else MODEL_BASED
    judge = covering("x", truth.slope[2])
    return Analysis("y ~ x + f", truth.draw(random, rows), family, judge, textbook, options)


def shares(rows: int, random: Generator) -> Analysis:
    """Beta-binomial counts out of 30, with about four times the binomial variance."""
    truth, data = binomial(), covariates(random, rows)
    chance = truth.mean(data["x"])
    yes = random.binomial(30, random.beta(8 * chance, 8 * (1 - chance)))
    data |= {"yes": yes, "no": 30 - yes}
    return Analysis("cbind(yes, no) ~ x", data, "binomial", covering("x", truth.slope[2]), MODEL_BASED)


def common_outcome(random: Generator) -> Analysis:
    exposed = np.arange(400) % 2
    data = {"x": exposed, "y": random.binomial(1, np.where(exposed, 0.72, 0.6))}
    return Analysis("y ~ x", data, "poisson", covering("x", np.log(1.2)), MODEL_BASED)


def unequal_variances(rows: int, skew: float, random: Generator) -> Analysis:
    """A lognormal predictor, to which the variance is proportional."""
    x = np.exp(skew * random.normal(size=rows))
    data = {"x": x, "y": random.normal(x, np.sqrt(x))}
    return Analysis("y ~ x", data, "gaussian", covering("x", 1), {"vcov": "HC0"}, {"vcov": "robust"})


def uneven_weights(random: Generator) -> Analysis:
    truth = binomial()
    data = truth.draw(random, 150) | {"w": np.exp(1.5 * random.normal(size=150))}
    judge = covering("x", truth.slope[2])
    return Analysis("y ~ x", data, "binomial", judge, {"vcov": "HC0"}, {"sampling_weights": "w"})


def cluster_trial(truth: Truth, groups: int, treated: int, spread: float, random: Generator) -> Data:
    """Groups of 20 rows at the median, with effects of SD 0.6. Neither `arm` nor `region` has any."""
    sizes = np.maximum(np.rint(20 * np.exp(spread * random.normal(size=groups))), 2).astype(int)
    g = np.repeat(np.arange(groups), sizes)
    x = random.normal(size=len(g))
    y = truth.law.draw(random, truth.predictors(x, random.normal(0, 0.6, groups)[g]))
    return {"g": g, "arm": 1 * (g < (treated or groups // 2)), "region": g % 5, "x": x, "y": y}


def clustered(name: str, groups: int, random: Generator, treated: int = 0, spread: float = 0.0) -> Analysis:
    data = cluster_trial(TRUTHS[name], groups, treated, spread, random)
    return Analysis(
        "y ~ arm + x", data, TRUTHS[name].family, covering("arm", 0), {"vcov": "CR1"}, {"cluster": "g"}
    )


def clustered_test(random: Generator) -> Analysis:
    data = cluster_trial(TRUTHS["Logit"], 20, 0, 0, random)
    return Analysis(
        "y ~ C(region) + x", data, "binomial", accepting("region"), {"vcov": "CR1"}, {"cluster": "g"}
    )


def exchangeable(name: str, groups: int, random: Generator) -> Analysis:
    data = cluster_trial(TRUTHS[name], groups, 0, 0.7, random)
    options = {"cluster": "g", "correlation": "exchangeable"}
    return Analysis("y ~ arm + x", data, TRUTHS[name].family, covering("arm", 0), {"vcov": "CR0"}, options)


def repeated_visits(name: str, people: int, correlation: str, random: Generator) -> Analysis:
    """Five visits, of which a tenth are missed. A person's effect has an SD of 0.8, and is AR(1) with 0.6."""
    truth = TRUTHS[name]
    lags = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    effects = random.multivariate_normal(np.zeros(5), 0.8**2 * 0.6**lags, people)
    person, visit = np.nonzero(random.random(effects.shape) > 0.1)
    x = random.normal(size=len(person))
    y = truth.law.draw(random, truth.predictors(x, effects[person, visit]))
    data = {"person": person, "visit": visit, "arm": person % 2, "x": x, "y": y}
    options = {"cluster": "person", "time": "visit", "correlation": correlation}
    return Analysis("y ~ arm + x", data, truth.family, covering("arm", 0), {"vcov": "CR0"}, options)


def few_groups(name: str, groups: int, judge: Callable[[om.Fit], float], random: Generator) -> Analysis:
    data = cluster_trial(TRUTHS[name], groups, 0, 0, random)
    family = om.Gaussian(reml=False) if name == "Linear" else TRUTHS[name].family
    return Analysis("y ~ arm + x + (1 | g)", data, family, judge, MODEL_BASED)


def overdispersed_groups(random: Generator) -> Analysis:
    truth = TRUTHS["Negative binomial"]
    data = cluster_trial(truth, 30, 0, 0, random)
    return Analysis("y ~ arm + x + (1 | g)", data, "poisson", covering("x", truth.slope[2]), MODEL_BASED)


def small_groups(intercept: float, size: int, nested: bool, random: Generator) -> Analysis:
    """500 groups of binary rows with an SD of 2, crossed with 20 others or nested in two more levels."""
    truth = binomial(intercept=intercept, slope=1.0)
    g = np.repeat(np.arange(500), size)
    outer = {"ward": g // 5, "clinic": g // 25} if nested else {"rater": random.integers(20, size=len(g))}
    shift = random.normal(0, 2, 500)[g] + sum(random.normal(0, 0.5, 100)[codes] for codes in outer.values())
    x = random.normal(size=len(g))
    data = {"g": g, "x": x, "y": truth.law.draw(random, truth.predictors(x, shift))} | outer
    formula = "y ~ x + " + " + ".join(f"(1 | {name})" for name in ("g", *outer))

    def judge(fit: om.Fit) -> float:
        return holds(fit.variances().set_index("group").loc["g"], 2)

    return Analysis(formula, data, "binomial", judge, MODEL_BASED | {"quadrature": 1})


def _study(designs: dict[str, Callable[[Generator], Analysis]], replicates: int) -> Study:
    return Study({name: partial(both_ways, design) for name, design in designs.items()}, replicates)


STUDIES = {
    "dispersion": _study(
        {
            "Poisson on overdispersed counts, 200 rows": partial(counts, 200, "poisson"),
            "The same, 25 rows": partial(counts, 25, "poisson"),
            "Overdispersed shares, 60 rows": partial(shares, 60),
            "The same, 12 rows": partial(shares, 12),
            "Poisson on a common 0/1 outcome": common_outcome,
            "Negative binomial, 15 rows": partial(counts, 15, "negbin"),
        },
        replicates=1000,
    ),
    "robust": _study(
        {
            "Unequal variances, 30 rows": partial(unequal_variances, 30, 0.6),
            "Unequal variances, 100 rows, very skewed": partial(unequal_variances, 100, 1.0),
            "Poisson with robust errors, 30 rows": partial(counts, 30, "poisson", vcov="robust"),
            "Very uneven sampling weights, 150 rows": uneven_weights,
            "Logit, 12 unequal clusters": partial(clustered, "Logit", 12, spread=1),
            "Poisson, 20 unequal clusters": partial(clustered, "Poisson", 20, spread=1),
            "Ordinal, 10 unequal clusters": partial(clustered, "Ordinal", 10, spread=0.7),
            "Linear, 5 clusters treated of 50": partial(clustered, "Linear", 50, treated=5),
            "Linear, 1 cluster treated of 30": partial(clustered, "Linear", 30, treated=1),
            "Logit, a test on 4 df, 20 clusters": clustered_test,
        },
        replicates=1000,
    ),
    "gee": _study(
        {
            "Exchangeable, logit, 12 unequal clusters": partial(exchangeable, "Logit", 12),
            "Exchangeable, linear, 8 unequal clusters": partial(exchangeable, "Linear", 8),
            "AR(1), logit, 20 people": partial(repeated_visits, "Logit", 20, "ar1"),
            "AR(1), Poisson, 20 people": partial(repeated_visits, "Poisson", 20, "ar1"),
            "Unstructured, linear, 25 people": partial(repeated_visits, "Linear", 25, "unstructured"),
        },
        replicates=1000,
    ),
    "groups": _study(
        {
            "Logit, 8 groups": partial(few_groups, "Logit", 8, covering("arm", 0)),
            "Poisson, 8 groups": partial(few_groups, "Poisson", 8, covering("arm", 0)),
            "Ordinal, 10 groups": partial(few_groups, "Ordinal", 10, covering("arm", 0)),
            "Logit, 8 groups, by `anova`": partial(few_groups, "Logit", 8, accepting("arm")),
            "Linear by maximum likelihood, 6 groups, by `anova`": partial(
                few_groups, "Linear", 6, accepting("arm")
            ),
            "Poisson on overdispersed counts, 30 groups": overdispersed_groups,
        },
        replicates=500,
    ),
    "small-groups": _study(
        {
            "Crossed, rare events": partial(small_groups, -4.5, 3, False),
            "Crossed pairs": partial(small_groups, 0.0, 2, False),
            "Three nested levels, rare events": partial(small_groups, -4.0, 3, True),
        },
        replicates=100,
    ),
}
