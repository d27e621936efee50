"""The table of coefficients."""

import functools

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.fitting.fitted import Fitted
from oddsmith.uncertainty.wald import wald_columns

# A combination is finite if the cosine of its angle with every null direction is below this.
_ORTHOGONAL = 1e-8


def wald_table(fitted: Fitted, level: float) -> dict[str, Array]:
    """The columns for the reported coefficients, with theta and sigma still logarithms."""
    variances = fitted.model.layout.variances(fitted.covariance.matrix)
    has_error = (fitted.limits == 0) & ~fitted.covariance.lacks_error(fitted.model.layout)
    std_error = np.where(has_error, np.sqrt(np.maximum(variances, 0)), np.nan)
    return wald_columns(fitted.reported.copy(), std_error, level, fitted.covariance.coefficient_df)


def as_frame(layout: Layout, columns: dict[str, Array], exponentiate: bool) -> pd.DataFrame:
    """The table as users see it. Where an estimate is exponentiated, its error follows by the delta method."""
    entries = layout.coefficients
    logged = [entry.model_part.logged for entry in entries]
    columns = dict(columns)
    if exponentiate or any(logged):
        is_exponentiated = np.logical_or(
            logged, [exponentiate and not entry.is_ancillary for entry in entries]
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for name in ("estimate", "conf_low", "conf_high"):
                columns[name] = np.where(is_exponentiated, np.exp(columns[name]), columns[name])
            columns["std_error"] = columns["std_error"] * np.where(is_exponentiated, columns["estimate"], 1.0)
        # That theta or sigma equals 1 is no hypothesis of interest.
        for name in ("statistic", "p_value"):
            columns[name] = np.where(logged, np.nan, columns[name])
    labels = {"part": [entry.part for entry in entries], "term": [entry.term for entry in entries]}
    return _frame(labels, columns)


def _frame(texts: dict[str, list[str]], numbers: dict[str, Array]) -> pd.DataFrame:
    """`pd.DataFrame(texts | numbers)`, which pandas 3 builds from blocks in a quarter of the time."""
    header = _header((*texts, *numbers))
    if not (hasattr(pd.api, "internals") and isinstance(header.dtype, pd.StringDtype)):
        return pd.DataFrame(texts | numbers)
    positions = np.arange(len(header))
    values = np.array(list(numbers.values()), float)
    blocks = [(pd.array(text, header.dtype), positions[k : k + 1]) for k, text in enumerate(texts.values())]
    blocks.append((values, positions[len(texts) :]))
    return pd.api.internals.create_dataframe_from_blocks(
        blocks, pd.RangeIndex.from_range(range(values.shape[1])), header.copy()
    )


@functools.cache
def _header(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def stays_finite(rows: Array, null_directions: Array | None) -> Array:
    """Whether each combination (q, size) of working coefficients stays put while separated ones run off."""
    if null_directions is None:
        return np.ones(len(rows), bool)
    null_directions = null_directions[: rows.shape[1]]
    sizes = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(null_directions, axis=0))
    return (np.abs(rows @ null_directions) <= _ORTHOGONAL * sizes).all(axis=1)


@np.errstate(invalid="ignore")
def at_limits(weights: Array, reported: Array) -> Array:
    """The combinations (q, size) of reported coefficients, where a weight of 0 wins against an infinite one."""
    return np.where(weights != 0, weights * reported, 0.0).sum(axis=1)


def natural(fitted: Fitted) -> tuple[Array, Array]:
    """The coefficients with theta and sigma as themselves, and the derivative of each in its reported form."""
    logged = np.array([entry.model_part.logged for entry in fitted.model.layout.coefficients], bool)
    values = fitted.reported.copy()
    values[logged] = np.exp(values[logged])
    return values, np.where(logged, values, 1.0)
