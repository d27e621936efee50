"""Rubin's rules for what depends on the completed rows: their predictions, and effects averaged over them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.prediction.margins import DF_COLUMN
from oddsmith.uncertainty.base import Inference
from oddsmith.uncertainty.quantity import Bounded, Difference, LogRatio, Scale
from oddsmith.uncertainty.rubin import pooled_values
from oddsmith.uncertainty.wald import critical_value, two_sided


def pooled_margins(
    tables: Sequence[pd.DataFrame], kind: str, bounds: tuple[float, float], level: float
) -> pd.DataFrame:
    """From each imputation's table of margins with its df. Ratios are pooled as logarithms."""
    labels = tables[0].loc[:, :"outcome"]
    if not all(table.loc[:, :"outcome"].equals(labels) for table in tables):
        raise OddsmithError(
            "The imputations do not all have the same groups or levels to average over. In "
            f"{mention.option('by', in_fit='--within')}, use a column whose values occur in every "
            f"imputation, or give values in {mention.option('at')}."
        )
    estimates, std_errors, df = (
        np.array([table[name] for table in tables]) for name in ("estimate", "std_error", DF_COLUMN)
    )
    widest = np.where(labels["contrast"] == "slope", np.inf, bounds[1] - bounds[0])
    scale: Scale = Difference(widest) if kind == "difference" else Bounded(bounds)
    with np.errstate(all="ignore"):
        if kind == "ratio":
            scale = LogRatio()
            logarithm, relative_error, df = pooled_values(
                np.log(estimates), std_errors / estimates, df.mean(axis=0)
            )
            estimate = np.exp(logarithm)
            std_error = estimate * relative_error
        else:
            estimate, std_error, df = pooled_values(estimates, std_errors, df.mean(axis=0))
        low, high = scale.interval(estimate, critical_value(level, df) * std_error)
        statistic = scale.statistic(estimate, std_error)
    p_value = None if statistic is None else two_sided(statistic, df)
    return labels.assign(**Inference(estimate, std_error, low, high, df, statistic, p_value).columns())


def pooled_predictions(
    frames: Sequence[pd.DataFrame], bounds: tuple[float, float], complete_df: float, level: float | None
) -> pd.DataFrame:
    """From each imputation's predictions for its own rows, which have intervals unless `level` is None."""
    first = frames[0]
    if level is None:
        return pd.DataFrame(
            np.mean([frame.to_numpy() for frame in frames], axis=0), first.index, first.columns
        )
    outputs = first.shape[1] // 4

    def block(position: int) -> Array:
        """The estimates, or the errors that follow them, (m, rows, outputs)."""
        return np.array([frame.iloc[:, position * outputs : (position + 1) * outputs] for frame in frames])

    estimate, std_error, df = pooled_values(block(0), block(1), complete_df)
    low, high = Bounded(bounds).interval(estimate, critical_value(level, df) * std_error)
    return pd.DataFrame(np.hstack([estimate, std_error, low, high]), first.index, first.columns)
