"""Coverage under complex surveys, of the coefficients and averages that a census would give."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.linalg import hadamard

import oddsmith as om
from validation.studies import Results, Study, holds, last_rejects

FORMULA = "y ~ x + f"
ROWS_PER_CLUSTER = 40
CENSUS_CLUSTERS = 20_000


def clusters_of(random: Generator, strata: int, each: int) -> pd.DataFrame:
    """Clusters whose x, outcome and slope all vary, with rows that have the event sampled at twice the rate.

    The factor f has no effect, and is partly shared within a cluster. A third of the rows are in the domain.
    """
    count = strata * each
    cluster = np.repeat(np.arange(count), random.integers(ROWS_PER_CLUSTER, 3 * ROWS_PER_CLUSTER, count))
    stratum, psu = np.divmod(cluster, each)
    x = random.normal(size=len(cluster)) + random.normal(0, 0.5, count)[cluster]
    shift = stratum % 2 - 1.5 + random.normal(0, 0.5, count)[cluster]
    y = random.logistic(shift + random.normal(0.6, 0.2, count)[cluster] * x) > 0
    f = np.digitize(random.normal(size=len(y)) + random.normal(0, 0.4, count)[cluster], [-0.7, 0, 0.7])
    rate = np.where(y, 0.8, 0.4) * random.uniform(0.5, 1.2, len(y))
    columns = {"y": y, "x": x, "f": pd.Categorical(f), "stratum": stratum, "psu": psu, "w": 1 / rate}
    return pd.DataFrame(columns).assign(domain=random.random(len(y)) < 1 / 3)[random.random(len(y)) < rate]


@dataclass(frozen=True)
class Census:
    slope: float
    mean: float


@cache
def census() -> Census:
    """From a sample so large that its own error does not matter."""
    fit = om.fit(
        "y ~ x", clusters_of(np.random.default_rng(0), CENSUS_CLUSTERS, 2), sampling_weights="w", vcov="HC0"
    )
    return Census(fit.coef["x"], fit.margins(kind="mean")["estimate"].iloc[0])


def with_replicates(data: pd.DataFrame, strata: int) -> pd.DataFrame:
    """Fay's balanced half-samples, for two clusters in each stratum."""
    signs = hadamard(1 << strata.bit_length())[:, 1 + data["stratum"]] * (2 * data["psu"].to_numpy() - 1)
    return data.assign(**{f"rep{r}": data["w"] * (1 + row / 2) for r, row in enumerate(signs)})


def trial(strata: int, each: int, random: Generator, where: str | None = None, fay: bool = False) -> Results:
    data = clusters_of(random, strata, each)
    survey = om.Survey("w", "stratum", "psu")
    if fay:
        data = with_replicates(data, strata)
        survey = om.Survey("w", replicates="rep*", method="brr", fay=0.5)
    fit = om.fit(FORMULA, data, survey=survey, where=where)
    return {
        "Slope": holds(fit.table().iloc[1], census().slope),
        "Adjusted mean": holds(fit.margins("f", kind="mean").iloc[0], census().mean),
        "Wald test": last_rejects(fit.anova()),
        "Rao-Scott test": last_rejects(om.crosstab(data, "f", "y", survey=survey, where=where).tests),
    }


STUDIES = {
    "surveys": Study(
        {
            "14 strata of 2 clusters": partial(trial, 14, 2),
            "The same, in a domain": partial(trial, 14, 2, where="domain"),
            "The same, by Fay's replicates": partial(trial, 14, 2, fay=True),
            "4 strata of 3 clusters": partial(trial, 4, 3),
        },
        replicates=500,
    )
}
