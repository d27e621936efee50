"""Tests and measures of association in an (r, c) table of counts, or in (strata, r, c)."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kl_div

from oddsmith.data.columns import Array
from oddsmith.standalone.fisher import fisher_test
from oddsmith.standalone.ratios import ODDS_RATIO

# Breslow and Day's statistic is χ² only as each stratum grows, and so not for matched sets.
_LEAST_MEAN_STRATUM = 10

_Test = tuple[str, float, float, float, str]


def expected_counts(counts: Array) -> Array:
    return np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())


def pearson(counts: Array) -> float:
    expected = expected_counts(counts)
    return float(((counts - expected) ** 2 / expected).sum())


def measures(counts: Array) -> pd.DataFrame:
    """Cramér's V = √(χ² / n(k - 1)) and Sakoda's √(k χ² / (k - 1)(χ² + n)), where k = min(r, c)."""
    ratio, k = pearson(counts) / counts.sum(), min(counts.shape)
    estimates = np.sqrt([ratio / (k - 1), k / (k - 1) * ratio / (1 + ratio)])
    return pd.DataFrame({"measure": ["cramers_v", "sakoda"], "estimate": estimates})


def tests(counts: Array, strata: Array | None, pairs: Array) -> pd.DataFrame:
    """The tests of independence. `pairs` is (4, strata, m): the two-by-two tables behind the odds ratios."""
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    fisher = fisher_test(counts)
    rows = [
        _chi_square("pearson", pearson(counts), df),
        _chi_square("likelihood_ratio", max(0, 2 * kl_div(counts, expected_counts(counts)).sum()), df),
        ("fisher", np.nan, np.nan, fisher.p_value, fisher.method),
    ]
    if strata is not None:
        rows.append(_mantel_haenszel(strata))
        if pairs.shape[2] == 1:
            rows.append(_breslow_day(pairs[:, :, 0]))
    return pd.DataFrame(rows, columns=["test", "statistic", "df", "p_value", "method"])


def _chi_square(name: str, statistic: float, df: float) -> _Test:
    return name, statistic, df, chdtrc(df, statistic), "chi-square"


def _untestable(name: str, reason: str) -> _Test:
    return name, np.nan, np.nan, np.nan, reason


def _mantel_haenszel(strata: Array) -> _Test:
    """Cochran, Mantel and Haenszel's d'V⁻d, where d = Σ(observed - expected) has covariance V.

    A stratum of n with row shares p and column shares q adds n²/(n - 1) (diag p - pp') ⊗ (diag q - qq').
    """
    strata = strata[strata.sum(axis=(1, 2)) > 1]
    n = strata.sum(axis=(1, 2))
    p, q = strata.sum(axis=2) / n[:, None], strata.sum(axis=1) / n[:, None]
    excess = (strata.sum(axis=0) - (p.T * n) @ q).ravel()
    covariance = np.zeros((len(excess), len(excess)))
    for start in range(0, len(n), 500):
        block = slice(start, start + 500)
        weight = n[block] ** 2 / (n[block] - 1)
        product = np.einsum("s,sij,skl->ikjl", weight, _spread(p[block]), _spread(q[block]), optimize=True)
        covariance += product.reshape(covariance.shape)
    # On the scale of correlations a rare level is not mistaken for a direction with no variance.
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    if not (kept := values > 1e-7).any():
        return _untestable("mantel_haenszel", "no stratum varies in both columns")
    statistic = ((excess / scale @ vectors[:, kept]) ** 2 / values[kept]).sum()
    return _chi_square("mantel_haenszel", statistic, kept.sum())


def _spread(shares: Array) -> Array:
    return shares[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None, :])


@np.errstate(all="ignore")
def _breslow_day(cells: Array) -> _Test:
    """Whether the (4, strata) tables share one odds ratio, with Tarone's correction."""
    a, b, c, d = cells
    cells = cells[:, np.minimum.reduce([a + b, c + d, a + c, b + d]) > 0]
    if cells.shape[1] < 2:
        return _untestable("breslow_day", "needs two strata that vary")
    if cells.sum() < _LEAST_MEAN_STRATUM * cells.shape[1]:
        return _untestable("breslow_day", "strata too small")
    common, _ = ODDS_RATIO.pooled(cells)
    if not 0 < common < np.inf:
        return _untestable("breslow_day", "needs a finite pooled odds ratio")
    fitted = ODDS_RATIO.fitted(cells, common)
    excess, variance = cells[0] - fitted[0], 1 / (1 / fitted).sum(axis=0)
    statistic = (excess**2 / variance).sum() - excess.sum() ** 2 / variance.sum()
    return _chi_square("breslow_day", max(0, statistic), len(excess) - 1)
