"""Odds ratios and risk ratios of many two-by-two tables at once.

`cells` is (4, ...) and holds a, b, c, d: the events and the others among the exposed, then the
events and the others in the reference group. Where there are strata, they are axis 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import ndtr

from oddsmith.data.columns import Array
from oddsmith.standalone.rows import groups

Columns: TypeAlias = dict[str, Array]

_LOG_RATIO_RANGE = 50.0
_BISECTIONS = 42


@dataclass(frozen=True)
class Ratio:
    """One kind of ratio.

    `pooled(cells)` is the Mantel-Haenszel estimate over the strata and the variance of its log; for
    one stratum these are the usual ones. `fitted(cells, ratio)` is the likeliest table with that ratio.
    """

    pooled: Callable[[Array], tuple[Array, Array]]
    fitted: Callable[[Array, Array], Array]


def _shares_of(cells: Array) -> Array:
    total = cells.sum(axis=0)
    return np.where(total > 0, 1 / total, 0.0)


def _pooled_odds_ratio(cells: Array) -> tuple[Array, Array]:
    """Σ(ad/n) / Σ(bc/n), with the variance of Robins, Breslow and Greenland."""
    (a, b, c, d), share = cells, _shares_of(cells)
    above, below = a * d * share, b * c * share
    top, bottom = above.sum(axis=0), below.sum(axis=0)
    variance = (above / top + below / bottom) * ((a + d) / top + (b + c) / bottom) * share / 2
    return top / bottom, variance.sum(axis=0)


def _pooled_risk_ratio(cells: Array) -> tuple[Array, Array]:
    """Σ(a(c + d)/n) / Σ(c(a + b)/n), with the variance of Greenland and Robins."""
    (a, b, c, d), share = cells, _shares_of(cells)
    top, bottom = (a * (c + d) * share).sum(axis=0), (c * (a + b) * share).sum(axis=0)
    spread = (a * d * (a + b) + b * c * (c + d)) * share**2
    return top / bottom, spread.sum(axis=0) / (top * bottom)


def _root(square: Array, linear: Array, constant: Array) -> Array:
    """The root (B - √(B² - 4AC)) / 2A of Ax² - Bx + C, in the form that does not cancel."""
    radical = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0))
    return np.where(linear > 0, 2 * constant / (linear + radical), (linear - radical) / (2 * square))


def _with_odds_ratio(cells: Array, ratio: Array) -> Array:
    a, b, c, d = cells
    x = _root(ratio - 1, ratio * (2 * a + b + c) + d - a, ratio * (a + b) * (a + c))
    return np.stack([x, a + b - x, a + c - x, d - a + x])


def _with_risk_ratio(cells: Array, ratio: Array) -> Array:
    a, b, c, d = cells
    risk = _root(ratio * (a + b + c + d), ratio * (a + b + c) + a + c + d, a + c)
    return np.stack(
        [(a + b) * ratio * risk, (a + b) * (1 - ratio * risk), (c + d) * risk, (c + d) * (1 - risk)]
    )


ODDS_RATIO = Ratio(_pooled_odds_ratio, _with_odds_ratio)
RISK_RATIO = Ratio(_pooled_risk_ratio, _with_risk_ratio)


@np.errstate(all="ignore")
def pooled_ratios(kind: Ratio, cells: Array, z: float) -> Columns:
    """The ratios pooled over strata, with Wald tests and intervals on the log scale."""
    estimate, variance = kind.pooled(cells)
    error = np.sqrt(np.where(np.isfinite(variance) & (variance > 0), variance, np.nan))
    statistic = np.log(estimate) / error
    return {
        "estimate": estimate,
        "std_error": estimate * error,
        "statistic": statistic,
        "p_value": 2 * ndtr(-np.abs(statistic)),
        "conf_low": estimate * np.exp(-z * error),
        "conf_high": estimate * np.exp(z * error),
    }


@np.errstate(all="ignore")
def ratios(kind: Ratio, cells: Array, z: float) -> Columns:
    """The ratios of (4, m) tables. One with an empty cell gets the score test and interval.

    Those are Cornfield's for an odds ratio and Koopman's for a risk ratio: all the ratios that
    Pearson's χ² does not reject. Nothing is added to the counts.
    """
    columns = pooled_ratios(kind, cells[:, None], z)
    defined = ~np.isnan(columns["estimate"])
    empty = defined & (cells == 0).any(axis=0)
    if empty.any():
        # Thousands of small strata hold only a few different tables.
        firsts, which = groups(cells[:, empty])
        distinct = np.flatnonzero(empty)[firsts]
        tables, centre = cells[:, distinct], np.log(columns["estimate"][distinct])
        statistic = np.sign(centre) * np.sqrt(_pearson(tables, kind.fitted(tables, np.ones(1))))
        columns["std_error"][empty] = np.nan
        columns["statistic"][empty] = statistic[which]
        columns["p_value"][empty] = 2 * ndtr(-np.abs(statistic))[which]
        columns["conf_low"][empty] = _score_bound(kind, tables, centre, -1, z)[which]
        columns["conf_high"][empty] = _score_bound(kind, tables, centre, 1, z)[which]
    return {**columns, "method": np.select([empty, defined], ["score", "wald"], "undefined")}


def _pearson(cells: Array, fitted: Array) -> Array:
    fitted = np.maximum(fitted, 0)
    return np.where(cells > 0, (cells - fitted) ** 2 / fitted, fitted).sum(axis=0)


def _score_bound(kind: Ratio, cells: Array, log_estimate: Array, side: int, z: float) -> Array:
    inside = np.clip(log_estimate, -_LOG_RATIO_RANGE, _LOG_RATIO_RANGE)
    outside = np.full_like(inside, side * _LOG_RATIO_RANGE)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        accepted = _pearson(cells, kind.fitted(cells, np.exp(middle))) < z**2
        inside, outside = np.where(accepted, middle, inside), np.where(accepted, outside, middle)
    return np.exp(np.where(log_estimate == side * np.inf, log_estimate, inside))


@np.errstate(all="ignore")
def odds(events: Array, others: Array, z: float) -> Columns:
    """events / others with Wilson's interval: the roots of (events - x others)² = z² x (events + others)."""
    half = events * others + z**2 * (events + others) / 2
    larger = half + np.sqrt((half - events * others) * (half + events * others))
    return {"estimate": events / others, "conf_low": events**2 / larger, "conf_high": larger / others**2}


@np.errstate(all="ignore")
def shares(events: Array, others: Array, z: float) -> Columns:
    """events / (events + others) with Wilson's interval."""
    bounds = {name: 1 / (1 + 1 / value) for name, value in odds(events, others, z).items()}
    return {**bounds, "estimate": events / (events + others)}
