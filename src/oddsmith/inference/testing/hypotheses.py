"""Wald tests of linear hypotheses."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import at_limits, stays_finite
from oddsmith.inference.likelihood_ratios import ChiSquared
from oddsmith.inference.testing.combinations import Hypotheses
from oddsmith.model.assumptions import Assumption
from oddsmith.optimize.subspace import orthonormalised, sole_indices
from oddsmith.uncertainty.covariance import Basis
from oddsmith.uncertainty.estimates import Estimates
from oddsmith.uncertainty.quantity import DenseGradient, Quantity
from oddsmith.uncertainty.wald import two_sided, wald_columns

# A combination whose variance, given the earlier ones, is below this share of its own has none.
_LEAST_PIVOT = 1e-11
# A hypothesis of length 1 follows from the others if less than this is left of it beyond their span.
_DEPENDENT = 1e-10
# It contradicts them if the value that they imply differs by more than this share of the largest value.
_CONSISTENT = 1e-6


def _padded(fitted: Fitted, rows: Array) -> Array:
    """Rows on the working coefficients, with zeros for any further parameters."""
    return np.pad(rows, [(0, 0), (0, len(fitted.estimate.parameters) - rows.shape[1])])


def prefers_wald(fitted: Fitted) -> bool:
    """Whether Wald's test is the default: where it is exact, or where the errors are not the likelihood's.

    It cannot test an infinite estimate, so under separation a valid likelihood ratio comes first.
    """
    if fitted.is_least_squares or not fitted.problem.assumptions.include(Assumption.LIKELIHOOD):
        return True
    if fitted.covariance.basis is Basis.ADJUSTED:
        return fitted.model.distribution.linear_model is not None
    return fitted.covariance.basis is Basis.SANDWICH and fitted.estimate.direction is None


def wald_test(fitted: Fitted, rows: Array, values: Array | None = None, given: int = 0) -> ChiSquared:
    """(R b - r)' (R V R')⁻¹ (R b - r), for independent `rows` R on the working coefficients and `values` r.

    The first `given` rows are assumed rather than tested. The statistic is NaN where a combination is
    infinite or has no variance, as with fewer clusters than rows.
    """
    covariance = fitted.covariance
    count = len(rows) - given
    untestable = ChiSquared(np.nan, count, float(np.min(covariance.coefficient_df)))
    if count <= 0:
        return untestable
    # Reported coefficients can be almost collinear where the working ones are not.
    basis, triangle = orthonormalised(_padded(fitted, rows))
    departures = basis.T @ fitted.estimate.parameters
    if values is not None:
        departures -= scipy.linalg.solve_triangular(triangle, values, trans="T")
    factor = _cholesky(_quadratic_form(covariance.for_joint_tests, basis))
    if factor is None or not stays_finite(basis.T[:, : rows.shape[1]], fitted.estimate.null_directions).all():
        return untestable
    whitened = partial(scipy.linalg.solve_triangular, factor, lower=True)
    tested = whitened(basis.T)[given:] if given else _padded(fitted, rows)
    if not covariance.can_test(tested):
        return untestable
    reference = covariance.df.joint(tested)
    statistic = float(np.sum(whitened(departures)[given:] ** 2))
    return ChiSquared(reference.scale * statistic, count, reference.df)


def wald_test_of(estimates: Estimates) -> ChiSquared:
    """g' (J V J')⁻¹ g, the test that some estimates g with the Jacobian J are all 0. NaN if any has no error."""
    untestable = ChiSquared(np.nan, len(estimates))
    if np.isnan(estimates.summarise(0.5).std_error).any():
        return untestable
    uncertainty = estimates.uncertainty
    matrix = uncertainty.for_joint_test(Quantity(estimates.values, DenseGradient(estimates.jacobian)))
    if matrix is None or (factor := _cholesky(matrix)) is None:
        return untestable
    df, jacobian = uncertainty.for_degrees_of_freedom(estimates.jacobian)
    reference = df.joint(jacobian)
    statistic = float(np.sum(scipy.linalg.solve_triangular(factor, estimates.values[0], lower=True) ** 2))
    return ChiSquared(reference.scale * statistic, len(estimates), reference.df)


def _cholesky(variance: Array) -> Array | None:
    """The lower factor, or None if some combination has no variance given the others."""
    factor, failed = scipy.linalg.lapack.dpotrf(variance, lower=1)
    has_variance = not failed and (factor.diagonal() ** 2 > _LEAST_PIVOT * variance.diagonal()).all()
    return factor if has_variance else None


def _quadratic_form(matrix: Array, basis: Array) -> Array:
    """B' matrix B. The test of a large factor only picks out its coefficients, and needs no product."""
    indices = sole_indices(basis.T)
    if indices is None:
        return basis.T @ matrix @ basis
    signs = basis.sum(axis=0)
    return matrix[np.ix_(indices, indices)] * signs * signs[:, None]


def joint_test(fitted: Fitted, hypotheses: Hypotheses) -> ChiSquared:
    """Wald's test of them all. Hypotheses that follow from others do not count."""
    layout = fitted.model.layout
    scaled = hypotheses.rows * layout.scales
    lengths = np.linalg.norm(scaled, axis=1)
    scaled = scaled / lengths[:, None]
    values = hypotheses.values / lengths
    triangle, order = scipy.linalg.qr(scaled.T, mode="r", pivoting=True)
    kept = order[: (np.abs(triangle.diagonal()) > _DEPENDENT).sum()]
    implied = scaled @ np.linalg.lstsq(scaled[kept], values[kept])[0]
    if np.abs(implied - values).max() > _CONSISTENT * np.abs(values).max():
        raise OddsmithError("The hypotheses contradict each other. Remove or correct one.")
    return wald_test(fitted, layout.working_combinations(hypotheses.rows[kept]), hypotheses.values[kept])


def combination_table(
    fitted: Fitted, hypotheses: Hypotheses, level: float, exponentiate: bool
) -> pd.DataFrame:
    """Each combination's estimate and interval, and its test against its own `value`."""
    layout = fitted.model.layout
    covariance = fitted.covariance
    working = layout.working_combinations(hypotheses.rows)
    finite = stays_finite(working, fitted.estimate.null_directions)
    rows = _padded(fitted, working)
    df = covariance.df.each(rows)
    with np.errstate(all="ignore"):
        limits = at_limits(hypotheses.rows, fitted.reported)
        estimate = np.where(finite, rows @ fitted.estimate.parameters, limits)
        std_error = np.where(finite, covariance.std_error(DenseGradient(rows)), np.nan)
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
