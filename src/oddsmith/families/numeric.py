"""What the families of numbers share. Their y is (1, n)."""

from abc import abstractmethod

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.families.base import Distribution, RowLikelihood

# Newton's method gains a factor of e in each step towards a limit, so this many reach rounding error.
_MOST_STEPS = 60
# A longer step of a predictor is cut short, since the likelihood need not be concave.
_LONGEST_STEP = 2.0
# A row is done once a step promises less log-likelihood than this.
_NEGLIGIBLE_GAIN = 1e-13


class Numeric(Distribution):
    """An outcome that is one number. `response` is its mean."""

    @abstractmethod
    def variance(self, eta: Array) -> Array:
        """Each row's variance, (n,)."""

    @abstractmethod
    def cdf(self, y: Array, eta: Array) -> Array:
        """P(Y <= y), for one value (n,) in each row."""

    def encode(self, columns: Array, table: Table, fractions: bool) -> Array:
        return columns

    def saturated(self, y: Array, eta: Array) -> Array:
        return highest_value(self, y, eta)


class Continuous(Numeric):
    """A number with a density, whose log-likelihood cannot be compared with that of a discrete outcome."""


def highest_value(likelihood: RowLikelihood, y: Array, eta: Array) -> Array:
    """The maximum of each row's kernel over its first predictor, (n,), by Newton's method from `eta`."""
    eta = eta.copy()
    rows = np.arange(y.shape[1])
    highest = np.full(len(rows), -np.inf)
    for _ in range(_MOST_STEPS):
        value, gradient, curvature = likelihood.derivatives(y[:, rows], eta[:, rows])
        highest[rows] = np.fmax(highest[rows], value)
        slope = gradient[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            step = slope / np.maximum(curvature[0, 0], np.abs(slope) / _LONGEST_STEP)
        eta[0, rows] += step
        rows = rows[step * slope > _NEGLIGIBLE_GAIN]
        if not len(rows):
            break
    return highest
