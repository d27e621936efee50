"""The studies of coverage. A trial draws one data set, and says which intervals held and which tests rejected.

A result is NaN where oddsmith gives no interval or p-value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.random import Generator

import oddsmith as om
from validation.truths import FAMILIES, GAUSSIAN, MULTINOMIAL, Truth, binomial, count, covariates, ordinal

Results: TypeAlias = dict[str, float]
FORMULA = "y ~ x + f"


@dataclass(frozen=True)
class Study:
    """One table, with a row for each trial. A column whose name ends in "test" is a size."""

    trials: Mapping[str, Callable[[Generator], Results]]
    replicates: int = 1000


def holds(row: pd.Series, value: float, suffix: str = "") -> float:
    low, high = row[f"conf_low{suffix}"], row[f"conf_high{suffix}"]
    return np.nan if np.isnan(low) or np.isnan(high) else float(low <= value <= high)


def covers(table: pd.DataFrame, parameter: tuple[str, str, float]) -> float:
    part, term, value = parameter
    (place,) = np.flatnonzero((table["part"].to_numpy() == part) & (table["term"].to_numpy() == term))
    return holds(table.iloc[place], value)


def rejects(p_value: float) -> float:
    return np.nan if np.isnan(p_value) else float(p_value < 0.05)


def last_rejects(table: pd.DataFrame) -> float:
    return rejects(table["p_value"].iloc[-1])


def each_rejects(table: pd.DataFrame) -> Results:
    return {f"{name} test": rejects(p) for name, p in zip(table["test"], table["p_value"], strict=True)}


def families(truth: Truth, random: Generator) -> Results:
    data = truth.draw(random, 200)
    fit = om.fit(FORMULA, data, truth.family)
    wald, profile = fit.table(), fit.table(ci="profile")
    last = f"[{truth.law.levels - 1}]" if truth.law.levels > 2 else ""
    return {
        "Wald": covers(wald, truth.slope),
        "Profile": covers(profile, truth.slope),
        "Other, Wald": covers(wald, truth.other),
        "Other, profile": covers(profile, truth.other),
        "Prediction": holds(fit.predict({"x": 1.0, "f": "b"}).iloc[0], truth.mean(np.ones(1))[0], last),
        "Margin": holds(fit.margins("x").iloc[-1], truth.average_slope(data["x"])),
        "Wald test": last_rejects(fit.anova("wald")),
        "LR test": last_rejects(fit.anova("lr")),
    }


def sandwiches(truth: Truth, random: Generator) -> Results:
    robust = om.fit(FORMULA, truth.draw(random, 200), truth.family, vcov="robust")
    clustered = om.fit(FORMULA, truth.draw_clustered(random, 50, 6), truth.family, cluster="g")
    return {
        "Robust": covers(robust.table(), truth.slope),
        "Robust test": last_rejects(robust.anova()),
        "Clustered": covers(clustered.table(), truth.slope),
        "Clustered test": last_rejects(clustered.anova()),
    }


def small(truth: Truth, rows: int, random: Generator) -> Results:
    data = truth.draw(random, rows)
    while len(np.unique(data["y"])) < truth.law.levels:
        data = truth.draw(random, rows)
    plain, firth = (om.fit(FORMULA, data, truth.family, method=method) for method in ("ml", "firth"))
    return {
        "Wald": covers(plain.table(), truth.slope),
        "Profile": covers(plain.table(ci="profile"), truth.slope),
        "Firth, Wald": covers(firth.table(), truth.slope),
        "Firth, profile": covers(firth.table(ci="profile"), truth.slope),
        "LR test": last_rejects(plain.anova()),
        "Firth test": last_rejects(firth.anova()),
    }


def hosmer_lemeshow(truth: Truth, random: Generator) -> Results:
    tests = om.fit(FORMULA, truth.draw(random, 400), truth.family).goodness_of_fit().tests
    return each_rejects(tests.tail(1))


def grouped_fit(random: Generator) -> Results:
    data = covariates(random, 30)
    yes = random.binomial(40, binomial().mean(data["x"]))
    fit = om.fit("cbind(yes, no) ~ x + f", data | {"yes": yes, "no": 40 - yes}, "binomial")
    return each_rejects(fit.goodness_of_fit().tests.iloc[1:3]) | each_rejects(fit.overdispersion().tail(1))


def proportional_odds(truth: Truth, random: Generator) -> Results:
    tests = om.fit(FORMULA, truth.draw(random, 400), truth.family).proportional_odds().tests
    return each_rejects(tests[tests["term"] == "(all terms)"])


def count_check(method: str, truth: Truth, random: Generator) -> Results:
    return each_rejects(getattr(om.fit(FORMULA, truth.draw(random, 200), truth.family), method)())


@dataclass(frozen=True)
class Groups:
    """`count` groups of `size` rows. The group effects have these standard deviations, and are independent.

    `inner` is for three subgroups in each group, and `crossed` for 20 groups that cut across the others.
    """

    count: int
    size: int
    intercept: float = 0.8
    slope: float = 0.0
    inner: float = 0.0
    crossed: float = 0.0

    def draw(self, truth: Truth, random: Generator) -> tuple[str, dict[str, np.ndarray]]:
        """The group terms, and data with a two-valued `t` that is constant in each group and has no effect."""
        g = np.repeat(np.arange(self.count), self.size)
        x, h, k = random.normal(size=len(g)), np.arange(len(g)) % 3, random.permutation(len(g)) % 20
        shift = (
            random.normal(0, self.intercept, self.count)[g]
            + random.normal(0, self.slope, self.count)[g] * x
            + random.normal(0, self.inner, (self.count, 3))[g, h]
            + random.normal(0, self.crossed, 20)[k]
        )
        terms = "(1 + x | g)" if self.slope else "(1 | g/h)" if self.inner else "(1 | g)"
        data = {"x": x, "t": g % 2, "g": g, "h": h, "k": k}
        data["y"] = truth.law.draw(random, truth.predictors(x, shift))
        return terms + " + (1 | k)" * bool(self.crossed), data

    def population_mean(self, truth: Truth) -> float:
        """The mean at x = 1, over all the groups that there could be."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        spread = np.linalg.norm([self.intercept, self.slope, self.inner, self.crossed])
        return truth.law.mean(truth.predictors(np.ones(60), spread * nodes)) @ weights / weights.sum()


def multilevel(truth: Truth, groups: Groups, random: Generator, **options: int) -> Results:
    terms, data = groups.draw(truth, random)
    fit = om.fit(f"y ~ x + t + {terms}", data, truth.family, **options)
    table, last = fit.table(), f"[{truth.law.levels - 1}]" if truth.law.levels > 2 else ""
    predicted = fit.predict({"x": 1.0, "t": 0}, groups="population").iloc[0]

    def spread(ci: str) -> float:
        rows = fit.variances(ci)
        row = rows[(rows["group"] == "g") & (rows["term"] == "Intercept")].iloc[0]
        return holds(row, groups.intercept)

    return {
        "Slope": covers(table, truth.slope),
        "Group-level": covers(table, ("main", "t", 0.0)),
        "SD, Wald": spread("wald"),
        "SD, profile": spread("profile"),
        "Prediction": holds(predicted, groups.population_mean(truth), last),
        "Group-level test": last_rejects(fit.anova()),
    }


def needless_groups(truth: Truth, groups: Groups, random: Generator) -> Results:
    """Test a random intercept that is not there or, if it is, a random slope that is not."""
    data = groups.draw(truth, random)[1]
    sides = ("x + (1 | g)", "x + (1 + x | g)") if groups.intercept else ("x", "x + (1 | g)")
    return each_rejects(om.compare(*(om.fit(f"y ~ {side}", data, truth.family) for side in sides)).tail(1))


STUDIES = {
    "families": Study({name: partial(families, truth) for name, truth in FAMILIES.items()}, replicates=500),
    "sandwiches": Study(
        {name: partial(sandwiches, truth) for name, truth in FAMILIES.items()}, replicates=500
    ),
    "small": Study(
        {
            "Logit, 25 rows": partial(small, binomial(slope=1.5), 25),
            "Logit, 200 rows, 8 events": partial(small, binomial(intercept=-3.6, slope=1.0), 200),
            "Probit, 25 rows": partial(small, binomial("probit"), 25),
            "Multinomial, 40 rows": partial(small, MULTINOMIAL, 40),
            "Cumulative, 30 rows": partial(small, ordinal(), 30),
            "Poisson, 25 rows": partial(small, count(intercept=-0.3), 25),
        },
        replicates=250,
    ),
    "checks": Study(
        {
            "Fit, binomial": partial(hosmer_lemeshow, binomial()),
            "Fit, multinomial": partial(hosmer_lemeshow, MULTINOMIAL),
            "Fit, cumulative": partial(hosmer_lemeshow, ordinal()),
            "Fit, grouped binomial": grouped_fit,
            "Proportional odds": partial(proportional_odds, ordinal()),
            "Overdispersion, mean 13": partial(count_check, "overdispersion", count(intercept=2.5)),
            "Overdispersion, mean 0.7": partial(count_check, "overdispersion", count(intercept=-0.5)),
            "Excess zeros, Poisson": partial(count_check, "excess_zeros", count()),
            "Excess zeros, negative binomial": partial(count_check, "excess_zeros", count("negbin")),
        }
    ),
    "multilevel": Study(
        {
            "Logit, 50 groups of 10": partial(multilevel, binomial(), Groups(50, 10)),
            "Logit, 10 groups of 30": partial(multilevel, binomial(), Groups(10, 30)),
            "Logit, 200 pairs, SD 2": partial(multilevel, binomial(), Groups(200, 2, 2.0)),
            "The same by Laplace's method": partial(
                multilevel, binomial(), Groups(200, 2, 2.0), quadrature=1
            ),
            "Cumulative, 50 groups of 6": partial(multilevel, ordinal(), Groups(50, 6)),
            "Poisson, 50 groups of 6": partial(multilevel, count(), Groups(50, 6)),
            "Negative binomial, 50 groups of 6": partial(multilevel, count("negbin"), Groups(50, 6)),
            "Gaussian, 10 groups of 6": partial(multilevel, GAUSSIAN, Groups(10, 6)),
        },
        replicates=250,
    ),
    "structures": Study(
        {
            "Poisson, slopes, 40 groups of 8": partial(multilevel, count(), Groups(40, 8, slope=0.4)),
            "Poisson, nested, 40 groups of 3 × 3": partial(multilevel, count(), Groups(40, 9, inner=0.5)),
            "Logit, crossed, 40 by 20 groups": partial(multilevel, binomial(), Groups(40, 12, crossed=0.6)),
        },
        replicates=150,
    ),
    "boundaries": Study(
        {
            "No random intercept, logit": partial(needless_groups, binomial(), Groups(40, 8, 0.0)),
            "No random intercept, Gaussian": partial(needless_groups, GAUSSIAN, Groups(40, 8, 0.0)),
            "No random slope, Gaussian": partial(needless_groups, GAUSSIAN, Groups(40, 8)),
        },
        replicates=500,
    ),
}
