"""Tests and measures of association in an (r, c) table of counts, or in (strata, r, c)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kl_div

from oddsmith.data.columns import Array
from oddsmith.standalone.fisher import fisher_test
from oddsmith.standalone.ratios import ODDS_RATIO

# Breslow and Day's statistic is χ² only as each stratum grows, and so not for matched sets.
_LEAST_MEAN_STRATUM = 10
# The strata's covariances are added this many at a time, to bound the memory.
_STRATA_AT_ONCE = 500
# An eigenvalue of a correlation matrix below this is one of those that the fixed margins make zero.
_NULL_EIGENVALUE = 1e-7


class _Test(NamedTuple):
    """A row of the table of tests. Where there is no p-value, `method` says why."""

    test: str
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    method: str = "chi-square"


def expected_counts(counts: Array) -> Array:
    """Under independence: row total × column total / n."""
    return np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())


def pearson(counts: Array) -> float:
    """χ² = Σ (observed - expected)² / expected."""
    expected = expected_counts(counts)
    return float(((counts - expected) ** 2 / expected).sum())


def _likelihood_ratio(counts: Array) -> float:
    """G² = 2 Σ observed log(observed / expected)."""
    return max(0, 2 * kl_div(counts, expected_counts(counts)).sum())


def measures(counts: Array) -> pd.DataFrame:
    """Cramér's V = √(φ² / (k - 1)) and Sakoda's √(k φ² / (k - 1)(1 + φ²)), where φ² = χ² / n and k = min(r, c)."""
    phi_squared = pearson(counts) / counts.sum()
    k = min(counts.shape)
    estimates = np.sqrt([phi_squared / (k - 1), k / (k - 1) * phi_squared / (1 + phi_squared)])
    return pd.DataFrame({"measure": ["cramers_v", "sakoda"], "estimate": estimates})


def tests(counts: Array, strata: Array | None, pairs: Array) -> pd.DataFrame:
    """The tests of independence. `pairs` is (4, strata, m): the two-by-two tables behind the odds ratios."""
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    fisher = fisher_test(counts)
    rows = [
        _chi_square("pearson", pearson(counts), df),
        _chi_square("likelihood_ratio", _likelihood_ratio(counts), df),
        _Test("fisher", p_value=fisher.p_value, method=fisher.method),
    ]
    if strata is not None:
        rows.append(_mantel_haenszel(strata))
        if pairs.shape[2] == 1:
            rows.append(_breslow_day(pairs[:, :, 0]))
    return pd.DataFrame(rows)


def _chi_square(name: str, statistic: float, df: float) -> _Test:
    return _Test(name, statistic, df, chdtrc(df, statistic))


def _mantel_haenszel(strata: Array) -> _Test:
    """The test of general association d'V⁻d (Landis, Heyman and Koch, 1978), on the rank of V.

    d = Σ (observed - expected) over the strata has the covariance V. A stratum of n with row shares p and column
    shares q adds n²/(n - 1) (diag p - pp') ⊗ (diag q - qq') to it.
    """
    strata = strata[strata.sum(axis=(1, 2)) > 1]
    n = strata.sum(axis=(1, 2))
    p = strata.sum(axis=2) / n[:, None]
    q = strata.sum(axis=1) / n[:, None]
    excess = (strata.sum(axis=0) - (p.T * n) @ q).ravel()
    covariance = np.zeros((len(excess), len(excess)))
    for start in range(0, len(n), _STRATA_AT_ONCE):
        batch = slice(start, start + _STRATA_AT_ONCE)
        weights = n[batch] ** 2 / (n[batch] - 1)
        of_rows = _multinomial_covariances(p[batch])
        of_columns = _multinomial_covariances(q[batch])
        kronecker = np.einsum("s,sij,skl->ikjl", weights, of_rows, of_columns, optimize=True)
        covariance += kronecker.reshape(covariance.shape)
    # On the scale of correlations a rare level is not mistaken for a direction with no variance.
    sds = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sds, sds))
    varies = eigenvalues > _NULL_EIGENVALUE
    if not varies.any():
        return _Test("mantel_haenszel", method="no stratum varies in both columns")
    components = excess / sds @ eigenvectors[:, varies]
    return _chi_square("mantel_haenszel", (components**2 / eigenvalues[varies]).sum(), varies.sum())


def _multinomial_covariances(shares: Array) -> Array:
    """diag p - pp' for each row p."""
    return shares[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None, :])


@np.errstate(all="ignore")
def _breslow_day(cells: Array) -> _Test:
    """Whether the (4, strata) tables share one odds ratio (Breslow and Day, 1980).

    With e the first cell's excess over its fit at the pooled ratio, and v its variance, the statistic is
    Σ e²/v - (Σ e)² / Σ v. The second term is Tarone's (1985) correction.
    """
    a, b, c, d = cells
    cells = cells[:, np.minimum.reduce([a + b, c + d, a + c, b + d]) > 0]
    strata = cells.shape[1]
    if strata < 2:
        return _Test("breslow_day", method="needs two strata that vary")
    if cells.sum() < _LEAST_MEAN_STRATUM * strata:
        return _Test("breslow_day", method="strata too small")
    pooled, _ = ODDS_RATIO.pooled(cells)
    if not 0 < pooled < np.inf:
        return _Test("breslow_day", method="needs a finite pooled odds ratio")
    fitted = ODDS_RATIO.fitted(cells, pooled)
    excess = cells[0] - fitted[0]
    variance = 1 / (1 / fitted).sum(axis=0)
    statistic = (excess**2 / variance).sum() - excess.sum() ** 2 / variance.sum()
    return _chi_square("breslow_day", max(0, statistic), strata - 1)
