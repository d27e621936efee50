"""Where the bias of imputation in small samples comes from: `python -m validation.missing_reference`.

In two designs of `validation.missing` the missing column is normal given the others, so it can be imputed without
a sampler, and without oddsmith. Each way of imputing gets the same data and the same weighted least squares.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from validation.missing import ROWS, Trial, grouped, surveyed

SEED = 20270105
REFERENCE_IMPUTATIONS = 50


class Reduced(NamedTuple):
    """A trial as independent units, which are its first rows.

    Attributes:
        predictors: (n, p), on which the column has a normal regression within each of the `strata`.
        mean: That regression's true mean, and `sd` its true standard deviation.
        slope: The mean estimate over some completed columns (m, n).
    """

    predictors: np.ndarray
    strata: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    slope: Callable[[np.ndarray], float]


def survey_rows(trial: Trial) -> Reduced:
    y, strata, weights = (trial.data[name].to_numpy(float) for name in ("y", "stratum", "weight"))
    slopes = np.where(strata, 1, 0.25)
    precision = 1 + slopes**2

    def slope(x: np.ndarray) -> float:
        centred = x - np.average(x, axis=1, weights=weights)[:, None]
        return float(np.mean(centred @ (weights * y) / (centred**2 @ weights)))

    return Reduced(y[:, None], strata, slopes * y / precision, precision**-0.5, slope)


def group_means(trial: Trial) -> Reduced:
    """The estimate is that of generalised least squares with the true variances."""
    groups, x, y = (trial.data[name].to_numpy() for name in ("g", "x", "y"))
    sizes = np.bincount(groups)
    x_means = np.bincount(groups, x) / sizes
    y_means = np.bincount(groups, y) / sizes
    x_variances = 0.7**2 + 1 / sizes
    y_variances = 0.8**2 + 1 / sizes
    within = x - x_means[groups]
    precision = 1 + 0.4**2 / x_variances + 0.6**2 / y_variances
    mean = (0.4 * x_means / x_variances + 0.6 * (y_means - 0.6 * x_means) / y_variances) / precision

    def slope(w: np.ndarray) -> float:
        design = np.stack(np.broadcast_arrays(1.0, x_means, w), axis=-1)
        information = design.swapaxes(1, 2) @ (design / y_variances[:, None])
        information[:, 1, 1] += within @ x
        score = y_means / y_variances @ design
        score[:, 1] += within @ y
        return float(np.linalg.solve(information, score[..., None])[:, 2].mean())

    return Reduced(np.column_stack([x_means, y_means]), np.zeros(len(sizes)), mean, precision**-0.5, slope)


def regression_draws(
    reduced: Reduced, column: np.ndarray, lost: np.ndarray, draws_parameters: bool, random: Generator
) -> np.ndarray:
    """Values (m, n) from the posterior under the prior 1 / sigma² (Rubin, 1987), or by maximum likelihood."""
    values = np.empty((REFERENCE_IMPUTATIONS, len(column)))
    design = np.column_stack([np.ones(len(column)), reduced.predictors])
    for stratum in np.unique(reduced.strata):
        rows = reduced.strata == stratum
        observed = design[rows & ~lost]
        coefficients, (squares,), *_ = np.linalg.lstsq(observed, column[rows & ~lost], rcond=None)
        count, width = observed.shape
        sigma = np.sqrt(squares / count)
        if draws_parameters:
            sigma = np.sqrt(squares / random.chisquare(count - width, (len(values), 1)))
            root = np.linalg.cholesky(np.linalg.inv(observed.T @ observed))
            coefficients = coefficients + sigma * random.normal(size=(len(values), width)) @ root.T
        values[:, rows] = random.normal(coefficients @ design[rows].T, sigma, (len(values), rows.sum()))
    return values


def replicate(trial: Trial, reduced: Reduced, random: Generator) -> dict[str, float]:
    """Each way's difference from the estimate before any value was lost, as a percentage of the true value."""
    count = len(reduced.mean)
    column = trial.data[trial.column].to_numpy()[:count]
    lost = trial.lost[:count]
    draws = {
        "True parameters": random.normal(reduced.mean, reduced.sd, (REFERENCE_IMPUTATIONS, count)),
        "Maximum likelihood": regression_draws(reduced, column, lost, False, random),
        "Textbook": regression_draws(reduced, column, lost, True, random),
    }
    before = reduced.slope(column[None])
    return {
        way: 100 * (reduced.slope(np.where(lost, values, column)) - before) / trial.true
        for way, values in draws.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m validation.missing_reference", description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000, help="of each design (default: 2000)")
    parser.add_argument("--size", type=int, default=ROWS, help=f"rows of each data set (default: {ROWS})")
    options = parser.parse_args()
    designs = {
        "Group-level": (partial(grouped, "gaussian", "w"), group_means),
        "Survey": (surveyed, survey_rows),
    }
    for name, (design, reduce) in designs.items():
        rows = []
        for seed in range(options.replicates):
            random = np.random.default_rng([SEED, seed])
            trial = design(random, options.size)
            rows.append(replicate(trial, reduce(trial), random))
        results = pd.DataFrame(rows)
        print(name, results.agg(["mean", "sem"]).T.round(2), sep="\n", flush=True)


if __name__ == "__main__":
    main()
