"""Matched data, and the conditional likelihood worked out by listing every way to choose a set's cases."""

from itertools import combinations

import numpy as np
import pandas as pd
from example_data import EXAMPLES
from scipy.special import logsumexp

INFERT = pd.read_csv(EXAMPLES / "infert.csv")
TRAVEL = pd.read_csv(EXAMPLES / "travel.csv")


def mixed_sets(count=40, seed=3):
    """Sets of 1 to 7 rows with any number of cases, three to a clinic, in no order."""
    random = np.random.default_rng(seed)
    sets = np.repeat(np.arange(count), random.integers(1, 8, count))
    x = random.normal(size=len(sets)) + random.normal(size=count)[sets]
    z = random.integers(2, size=len(sets))
    y = random.logistic(0.8 * x - 0.6 * z + random.normal(size=count)[sets]) > 0
    data = pd.DataFrame({"set": sets, "clinic": sets // 3, "times": 1 + sets % 3, "x": x, "z": z, "y": 1 * y})
    return data.sample(frac=1, random_state=seed)


def pairs(both, case_only, control_only, neither):
    """Matched pairs, by which of their members is exposed."""
    exposures = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [both, case_only, control_only, neither], axis=0)
    rows = np.arange(exposures.size)
    return pd.DataFrame({"pair": rows // 2, "case": 1 - rows % 2, "exposed": exposures.ravel()})


def listed(design, y, coefficients):
    """One set's log-likelihood, score and information, and each row's probability of being a case."""
    choices = [np.isin(np.arange(len(y)), chosen) for chosen in combinations(range(len(y)), y.sum())]
    totals = np.array(choices) @ design
    log_chances = totals @ coefficients - logsumexp(totals @ coefficients)
    chances = np.exp(log_chances)
    deviations = totals - chances @ totals
    (observed,) = np.flatnonzero((np.array(choices) == y).all(axis=1))
    information = deviations.T @ (deviations * chances[:, None])
    return log_chances[observed], deviations[observed], information, chances @ np.array(choices)


def by_listing(data, coefficients, columns=("x", "z")):
    """The first three of `listed` for each set in order, and the probabilities with the data's index."""
    groups = [rows for _, rows in data.groupby("set")]
    results = [
        listed(rows[list(columns)].to_numpy(float), rows.y.to_numpy(), coefficients) for rows in groups
    ]
    logliks, scores, informations, chances = zip(*results, strict=True)
    probabilities = pd.Series(np.concatenate(chances), pd.concat(groups).index)[data.index]
    return np.array(logliks), np.array(scores), np.array(informations), probabilities
