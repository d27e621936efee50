"""What the families of numbers share. Their y is (1, n)."""

from abc import abstractmethod

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.families.base import Distribution, RowLikelihood

# Enough to reach rounding error on the way to a limit, at a factor of e a step, even if most are halvings.
_MOST_STEPS = 200
# The likelihood need not be concave, so a step is cut to this length, or to the predictor's size if that is more.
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
    """The maximum of each row's kernel over its first predictor, (n,), by Newton's method from `eta`.

    A step that lowers the kernel, or leaves the link's domain, is halved.
    """
    eta = eta.copy()
    rows = np.arange(y.shape[1])
    highest = np.full(len(rows), -np.inf)
    step = np.zeros(len(rows))
    gain = np.zeros(len(rows))
    for _ in range(_MOST_STEPS):
        value, gradient, curvature = likelihood.derivatives(y[:, rows], eta[:, rows])
        rose = value >= highest[rows]
        highest[rows[rose]] = value[rose]
        slope = gradient[0]
        longest = np.maximum(np.abs(eta[0, rows]), _LONGEST_STEP)
        with np.errstate(divide="ignore", invalid="ignore"):
            newton = slope / np.maximum(curvature[0, 0], np.abs(slope) / longest)
            step = np.where(rose, newton, step / 2)
            gain = np.where(rose, newton * slope, gain / 2)
        eta[0, rows] += np.where(rose, step, -step)
        is_unfinished = gain > _NEGLIGIBLE_GAIN
        if not is_unfinished.any():
            break
        rows = rows[is_unfinished]
        step = step[is_unfinished]
        gain = gain[is_unfinished]
    return highest
