"""Wald tests of linear hypotheses."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.fitted import Fitted
from oddsmith.inference.testing.combinations import Hypotheses
from oddsmith.inference.wald import two_sided, wald_columns
from oddsmith.optimize.subspace import orthonormalised, sole_indices


def _padded(fitted: Fitted, rows: Array) -> Array:
    """Rows on the working coefficients, with zeros for any further parameters."""
    return np.pad(rows, [(0, 0), (0, len(fitted.estimate.parameters) - rows.shape[1])])


def _is_finite(fitted: Fitted, rows: Array) -> Array:
    """Whether each combination of working coefficients stays put while separated ones run off."""
    null_directions = fitted.estimate.null_directions
    if null_directions is None:
        return np.ones(len(rows), bool)
    null_directions = null_directions[: rows.shape[1]]
    sizes = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(null_directions, axis=0))
    return (np.abs(rows @ null_directions) <= 1e-8 * sizes).all(axis=1)


def wald_statistic(
    fitted: Fitted, rows: Array, values: Array | None = None, given: int = 0
) -> tuple[float, float]:
    """The χ² for rows @ working coefficients = values, and the denominator's degrees of freedom.

    The rows are independent, and the first `given` are assumed rather than tested. The χ² is NaN where
    a combination is infinite or has no variance, as with fewer clusters than rows.
    """
    covariance = fitted.covariance
    if len(rows) > given:
        # Reported coefficients can be almost collinear where the working ones are not.
        basis, triangle = orthonormalised(_padded(fitted, rows))
        gaps = basis.T @ fitted.estimate.parameters
        if values is not None:
            gaps -= scipy.linalg.solve_triangular(triangle, values, trans="T")
        if (indices := sole_indices(basis.T)) is None:
            spread = basis.T @ covariance.matrix @ basis
        else:
            signs = basis.sum(axis=0)
            spread = covariance.matrix[np.ix_(indices, indices)] * signs * signs[:, None]
        factor, failed = scipy.linalg.lapack.dpotrf(spread, lower=1)
        has_variance = not failed and (factor.diagonal() ** 2 > 1e-11 * spread.diagonal()).all()
        if has_variance and _is_finite(fitted, basis.T[:, : rows.shape[1]]).all():
            whitened = partial(scipy.linalg.solve_triangular, factor, lower=True)
            tested = whitened(basis.T)[given:] if given else _padded(fitted, rows)
            return float(np.sum(whitened(gaps)[given:] ** 2)), covariance.df_of(tested)
    return np.nan, float(np.min(covariance.df))


def joint_test(fitted: Fitted, hypotheses: Hypotheses) -> tuple[float, int, float]:
    """The χ², its degrees of freedom and the denominator's. Hypotheses that follow from others do not count."""
    layout = fitted.model.layout
    scaled = hypotheses.rows * layout.scales
    lengths = np.linalg.norm(scaled, axis=1)
    scaled, values = scaled / lengths[:, None], hypotheses.values / lengths
    triangle, order = scipy.linalg.qr(scaled.T, mode="r", pivoting=True)
    kept = order[: (np.abs(triangle.diagonal()) > 1e-10).sum()]
    implied = scaled @ np.linalg.lstsq(scaled[kept], values[kept])[0]
    if np.abs(implied - values).max() > 1e-6 * np.abs(values).max():
        raise OddsmithError("The hypotheses contradict each other. Remove or correct one.")
    statistic, den_df = wald_statistic(
        fitted, layout.pulled_back(hypotheses.rows[kept]), hypotheses.values[kept]
    )
    return statistic, len(kept), den_df


def combination_table(
    fitted: Fitted, hypotheses: Hypotheses, level: float, exponentiate: bool
) -> pd.DataFrame:
    """Each combination's estimate and interval, and its test against its own `value`."""
    layout, covariance = fitted.model.layout, fitted.covariance
    working = layout.pulled_back(hypotheses.rows)
    finite, rows = _is_finite(fitted, working), _padded(fitted, working)
    df = np.array([covariance.df_of(row[None]) for row in rows])
    with np.errstate(all="ignore"):
        limits = np.where(hypotheses.rows != 0, hypotheses.rows * fitted.reported, 0.0).sum(axis=1)
        estimate = np.where(finite, rows @ fitted.estimate.parameters, limits)
        std_error = np.where(finite, np.sqrt(np.sum(rows @ covariance.matrix * rows, axis=1)), np.nan)
        columns = {"value": hypotheses.values} | wald_columns(estimate, std_error, level, df)
        columns["statistic"] = (estimate - hypotheses.values) / std_error
        columns["p_value"] = two_sided(columns["statistic"], df)
        if exponentiate:
            columns |= {
                name: np.exp(columns[name]) for name in ("value", "estimate", "conf_low", "conf_high")
            }
            columns["std_error"] = std_error * columns["estimate"]
    labels = [f"exp({label})" if exponentiate else label for label in hypotheses.labels(layout.names)]
    return pd.DataFrame({"combination": labels} | columns)
