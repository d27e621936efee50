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
from oddsmith.standalone.rows import distinct_columns

Columns: TypeAlias = dict[str, Array]

# A score interval's ends are sought between exp(-50) and exp(50), beyond any ratio that counts can give. This
# many halvings of that range leave about eleven digits.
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


def _reciprocal_total(cells: Array) -> Array:
    """1 / n, or 0 for an empty table, which then adds nothing."""
    n = cells.sum(axis=0)
    return np.where(n > 0, 1 / n, 0.0)


def _pooled_odds_ratio(cells: Array) -> tuple[Array, Array]:
    """R / S, where R = Σ ad/n and S = Σ bc/n (Mantel and Haenszel, 1959).

    The variance of its log is Σ (ad/nR + bc/nS) ((a + d)/nR + (b + c)/nS) / 2
    (Robins, Breslow and Greenland, 1986).
    """
    a, b, c, d = cells
    over_n = _reciprocal_total(cells)
    r_terms = a * d * over_n
    s_terms = b * c * over_n
    r = r_terms.sum(axis=0)
    s = s_terms.sum(axis=0)
    variance = (r_terms / r + s_terms / s) * ((a + d) / r + (b + c) / s) * over_n / 2
    return r / s, variance.sum(axis=0)


def _pooled_risk_ratio(cells: Array) -> tuple[Array, Array]:
    """R / S, where R = Σ a(c + d)/n and S = Σ c(a + b)/n.

    The variance of its log is Σ (ad(a + b) + bc(c + d))/n² / RS (Greenland and Robins, 1985).
    """
    a, b, c, d = cells
    over_n = _reciprocal_total(cells)
    r = (a * (c + d) * over_n).sum(axis=0)
    s = (c * (a + b) * over_n).sum(axis=0)
    numerator = (a * d * (a + b) + b * c * (c + d)) * over_n**2
    return r / s, numerator.sum(axis=0) / (r * s)


def _quadratic_root(square: Array, linear: Array, constant: Array) -> Array:
    """The root (B - √(B² - 4AC)) / 2A of Ax² - Bx + C, in the form that does not cancel."""
    radical = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0))
    return np.where(linear > 0, 2 * constant / (linear + radical), (linear - radical) / (2 * square))


def _with_odds_ratio(cells: Array, ratio: Array) -> Array:
    """The table with the same margins whose first cell x has x(d - a + x) = ratio (a + b - x)(a + c - x)."""
    a, b, c, d = cells
    x = _quadratic_root(ratio - 1, ratio * (2 * a + b + c) + d - a, ratio * (a + b) * (a + c))
    return np.stack([x, a + b - x, a + c - x, d - a + x])


def _with_risk_ratio(cells: Array, ratio: Array) -> Array:
    """The table with the same row totals, at the risks that maximise the likelihood (Koopman, 1984)."""
    a, b, c, d = cells
    reference_risk = _quadratic_root(ratio * (a + b + c + d), ratio * (a + b + c) + a + c + d, a + c)
    exposed_risk = ratio * reference_risk
    exposed = [(a + b) * exposed_risk, (a + b) * (1 - exposed_risk)]
    reference = [(c + d) * reference_risk, (c + d) * (1 - reference_risk)]
    return np.stack(exposed + reference)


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

    Those are Cornfield's (1956) for an odds ratio and Koopman's (1984) for a risk ratio: all the ratios that
    Pearson's χ² does not reject. Nothing is added to the counts.
    """
    columns = pooled_ratios(kind, cells[:, None], z)
    defined = ~np.isnan(columns["estimate"])
    empty = defined & (cells == 0).any(axis=0)
    if empty.any():
        # Thousands of small strata hold only a few different tables.
        firsts, which = distinct_columns(cells[:, empty])
        distinct = np.flatnonzero(empty)[firsts]
        scores = _score_columns(kind, cells[:, distinct], np.log(columns["estimate"][distinct]), z)
        for name, values in scores.items():
            columns[name][empty] = values[which]
    return {**columns, "method": np.select([empty, defined], ["score", "wald"], "undefined")}


def _score_columns(kind: Ratio, cells: Array, log_estimate: Array, z: float) -> Columns:
    statistic = np.sign(log_estimate) * np.sqrt(_pearson(cells, kind.fitted(cells, np.ones(1))))
    return {
        "std_error": np.full(len(statistic), np.nan),
        "statistic": statistic,
        "p_value": 2 * ndtr(-np.abs(statistic)),
        "conf_low": _score_bound(kind, cells, log_estimate, -1, z),
        "conf_high": _score_bound(kind, cells, log_estimate, 1, z),
    }


def _pearson(cells: Array, fitted: Array) -> Array:
    """Σ (observed - fitted)² / fitted, in which an empty cell adds its fitted count even if that is 0."""
    fitted = np.maximum(fitted, 0)
    return np.where(cells > 0, (cells - fitted) ** 2 / fitted, fitted).sum(axis=0)


def _score_bound(kind: Ratio, cells: Array, log_estimate: Array, side: int, z: float) -> Array:
    """The ratio below (`side` -1) or above (1) the estimate at which Pearson's χ² reaches z², by bisection."""
    inside = np.clip(log_estimate, -_LOG_RATIO_RANGE, _LOG_RATIO_RANGE)
    outside = np.full_like(inside, side * _LOG_RATIO_RANGE)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        accepted = _pearson(cells, kind.fitted(cells, np.exp(middle))) < z**2
        inside = np.where(accepted, middle, inside)
        outside = np.where(accepted, outside, middle)
    return np.exp(np.where(log_estimate == side * np.inf, log_estimate, inside))


@np.errstate(all="ignore")
def odds(events: Array, others: Array, z: float) -> Columns:
    """events / others with Wilson's (1927) interval: the roots of (events - x others)² = z² x (events + others).

    The roots are q / others² and events² / q, a form in which nothing cancels.
    """
    half_linear = events * others + z**2 * (events + others) / 2
    q = half_linear + np.sqrt((half_linear - events * others) * (half_linear + events * others))
    return {"estimate": events / others, "conf_low": events**2 / q, "conf_high": q / others**2}


@np.errstate(all="ignore")
def shares(events: Array, others: Array, z: float) -> Columns:
    """events / (events + others) with Wilson's interval."""
    bounds = {name: 1 / (1 + 1 / value) for name, value in odds(events, others, z).items()}
    return {**bounds, "estimate": events / (events + others)}
