"""Whether the data show that growth has a ceiling, as a logistic curve assumes.

Least squares finds some ceiling in almost any rising data. It is reported only if the logistic curve beats the
curves that have none, and does not rest on a few rows.
"""

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import stdtrit

from oddsmith.data.columns import Array
from oddsmith.standalone.curves import CURVES, least_squares

_PARAMETERS = len(CURVES["logistic"].terms)
# The two-sided sizes of the tests against the exponential curve, and of 1 / ceiling against zero.
_CURVE_TEST_SIZE = 0.02
_CEILING_TEST_SIZE = 0.05
# This share of Σ size² is added to the logistic's sum of squares, so rounding never decides between exact fits.
_ROUNDING_SQUARES = 1e-20
# A row that the curve must pass through has a leverage of 1, and its residual is rounding error.
_LEAST_UNEXPLAINED = 1e-6


def beats_unbounded_curves(elapsed: Array, sizes: Array, residuals: Array) -> bool:
    """Whether the logistic curve beats the exponential by an F test, and is n times as likely as a line.

    The exponential is the logistic's limit as the ceiling grows, so if it is not rejected, the
    ceiling's profile interval has no upper end. Scatter often grows with size, and then the last few rows
    can pass that test by chance: so a rival also wins if proportional errors give it the lower AIC.
    """
    n = len(sizes)
    df = n - _PARAMETERS
    parameters, _ = least_squares(CURVES["exponential"], elapsed, sizes)
    exponential = CURVES["exponential"].size(elapsed, parameters)
    line = Polynomial.fit(elapsed, sizes, 1)(elapsed)
    squares = residuals @ residuals + _ROUNDING_SQUARES * (sizes @ sizes)

    critical_f = stdtrit(df, 1 - _CURVE_TEST_SIZE / 2) ** 2
    beats_exponential = ((sizes - exponential) ** 2).sum() > squares * (1 + critical_f / df)
    # The likelihood ratio of two fits is the ratio of their sums of squares to the power n / 2.
    beats_line = ((sizes - line) ** 2).sum() > squares * n ** (2 / n)
    if not (beats_exponential and beats_line):
        return False

    rivals = [exponential, line]
    if sizes.min() > 0:
        rivals.append(np.exp(Polynomial.fit(elapsed, np.log(sizes), 1)(elapsed)))
    best = min(squares, _proportional_squares(sizes, sizes - residuals))
    # AIC is n log(squares) + 2 parameters, and each rival has one parameter fewer.
    return all(_proportional_squares(sizes, rival) > best * np.exp(2 / n) for rival in rivals)


def _proportional_squares(sizes: Array, fitted: Array) -> float:
    """The sum of squared relative errors, scaled to give the likelihood that absolute errors would."""
    if not fitted.min() > 0:
        return np.inf
    with np.errstate(over="ignore"):
        squared_geometric_mean = np.exp(2 * np.log(fitted).mean())
        return float(((sizes / fitted - 1) ** 2).sum() * squared_geometric_mean)


def is_ceiling_significant(ceiling: float, jacobian: Array, pseudoinverse: Array, residuals: Array) -> bool:
    """Whether 1 / ceiling differs from zero under its HC3 standard error (MacKinnon and White, 1985).

    By the delta method its t is that of the ceiling itself. Scatter usually grows with size, and then one low
    last row is enough to pass the F test.
    """
    leverage = (jacobian * pseudoinverse.T).sum(axis=1)
    error = np.linalg.norm(pseudoinverse[0] * residuals / np.maximum(1 - leverage, _LEAST_UNEXPLAINED))
    return bool(ceiling > stdtrit(len(residuals) - _PARAMETERS, 1 - _CEILING_TEST_SIZE / 2) * error)
