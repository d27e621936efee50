"""The expected information (K, K, n) of counts, without a sum over the counts for every row.

p is the zero part's probability, and f is the count's own distribution.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from oddsmith.data.columns import Array

# The information varies no faster than mu², so cubics at this spacing of log mu are right to five digits.
_SPACING = 0.05
# The nodes of each cubic, counted from the one just below the row.
_NEIGHBOURS = np.arange(-1, 3)[:, None]


def hurdle_information(truncated: Array, logit: Array) -> Array:
    """The likelihood factorises: a share 1 - p has the `truncated` count's, and the zero part has p (1 - p)."""
    information = np.pad(expit(-logit) * truncated, ((0, 1), (0, 1), (0, 0)))
    information[-1, -1] = expit(logit) * expit(-logit)
    return information


def inflated_information(plain: Array, logit: Array, log_zero: Array, zero_gradient: Array) -> Array:
    """From the `plain` count's information I, and log f(0) with its gradient g (Lambert, 1992).

    With w = p / P(0), the chance that a zero is an extra one, the blocks are

        count, count    (1 - p) (I - w f(0) g g')
        count, zero     (1 - p) w f(0) g
        zero, zero      p (w - p), which is p w (1 - p) (1 - f(0))
    """
    ordinary = expit(-logit)
    extra = expit(logit - log_zero)
    cross = ordinary * extra * np.exp(log_zero) * zero_gradient
    information = np.pad(ordinary * plain - cross * zero_gradient[:, None], ((0, 1), (0, 1), (0, 0)))
    information[-1, :-1] = information[:-1, -1] = cross
    information[-1, -1] = expit(logit) * extra * ordinary * -np.expm1(log_zero)
    return information


def interpolated_in_mean(information: Callable[[Array], Array], eta: Array) -> Array:
    """`information(eta)`, by Lagrange's cubics in log mu if that alone varies and the rows outnumber the nodes."""
    if not (np.isfinite(eta).all() and (eta[1:] == eta[1:, :1]).all()):
        return information(eta)
    below, t = np.divmod(eta[0] / _SPACING, 1)
    cells, cell_of_row = np.unique(below, return_inverse=True)
    nodes = np.unique(cells + _NEIGHBOURS)
    if len(nodes) >= len(t):
        return information(eta)
    at_nodes = information(np.vstack([nodes * _SPACING, eta[1:, :1].repeat(len(nodes), axis=1)]))
    weights = [
        -t * (t - 1) * (t - 2) / 6,
        (t + 1) * (t - 1) * (t - 2) / 2,
        -(t + 1) * t * (t - 2) / 2,
        (t + 1) * t * (t - 1) / 6,
    ]
    return (at_nodes[:, :, np.searchsorted(nodes, cells)[cell_of_row] + _NEIGHBOURS] * weights).sum(axis=2)
