"""Wald tests of linear hypotheses."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from oddsmith.data.columns import Array
from oddsmith.inference.fitted import Fitted


def padded(fitted: Fitted, rows: Array) -> Array:
    """Rows on the working coefficients, with zeros for any further parameters."""
    return np.pad(rows, [(0, 0), (0, len(fitted.estimate.parameters) - rows.shape[1])])


def is_finite(fitted: Fitted, rows: Array) -> Array:
    """Whether each combination of working coefficients stays put while separated ones run off."""
    loose = fitted.estimate.loose
    if loose is None:
        return np.ones(len(rows), bool)
    loose = loose[: rows.shape[1]]
    sizes = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(loose, axis=0))
    return (np.abs(rows @ loose) <= 1e-8 * sizes).all(axis=1)


def wald_statistic(fitted: Fitted, rows: Array, values: Array, given: int = 0) -> tuple[float, float]:
    """The χ² for rows @ parameters = values, and the denominator's degrees of freedom.

    The first `given` of the orthonormal rows are assumed rather than tested. The χ² is NaN where a combination is
    infinite or has no variance, as with fewer clusters than rows.
    """
    covariance, finite, rows = fitted.covariance, is_finite(fitted, rows).all(), padded(fitted, rows)
    spread = rows @ covariance.matrix @ rows.T
    if finite and len(rows) > given:
        factor, failed = lapack.dpotrf(spread, lower=1)
        if not failed and (factor.diagonal() ** 2 > 1e-11 * spread.diagonal()).all():
            whitened = solve_triangular(factor, np.column_stack([rows, values]), lower=True)[given:]
            gaps = whitened[:, :-1] @ fitted.estimate.parameters - whitened[:, -1]
            return float(gaps @ gaps), covariance.df_of(whitened[:, :-1])
    return np.nan, float(np.min(covariance.df))
