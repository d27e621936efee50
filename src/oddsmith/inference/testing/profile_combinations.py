"""Profile intervals and likelihood-ratio tests of linear combinations of the coefficients."""

import numpy as np
import pandas as pd

from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.likelihood_ratios import warn_of_failures
from oddsmith.inference.profile import Profile
from oddsmith.inference.testing.combinations import Hypotheses
from oddsmith.inference.testing.hypotheses import combination_table
from oddsmith.uncertainty.wald import two_sided


def profile_combination_table(
    fitted: Fitted, hypotheses: Hypotheses, level: float, exponentiate: bool
) -> pd.DataFrame:
    """As `combination_table`. The statistic is the signed root of the likelihood ratio's."""
    table = combination_table(fitted, hypotheses, level, exponentiate)
    profile = Profile.of(fitted)
    if fitted.is_least_squares:
        # There the t intervals are the profile's, calibrated exactly.
        return table
    rows = fitted.model.layout.working_combinations(hypotheses.rows)
    estimates = combination_table(fitted, hypotheses, level, False)["estimate"].to_numpy()
    figures = np.empty((len(rows), 3))
    df = np.empty(len(rows))
    for index, (row, value, estimate) in enumerate(zip(rows, hypotheses.values, estimates, strict=True)):
        low, high = profile.interval(row, level, 0.0 if np.isfinite(estimate) else estimate)
        baseline = profile.baseline.for_hypothesis(row[None])
        df[index] = baseline.df
        ratio = baseline.statistic(baseline.restricted(row[None], np.array([value])))
        figures[index] = low, high, 0.0 if np.isnan(estimate) else np.sign(estimate - value) * np.sqrt(ratio)
    warn_of_failures(table["combination"][np.isnan(figures).any(axis=1)].tolist())
    low, high = (np.exp(figures[:, :2]) if exponentiate else figures[:, :2]).T
    roots = figures[:, 2]
    return table.assign(conf_low=low, conf_high=high, statistic=roots, p_value=two_sided(roots, df))
