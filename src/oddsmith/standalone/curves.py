"""The shapes of growth, and their least-squares fit.

Each is size = parameters[0] × shape(time), where time counts from the first observation.
"""

from abc import ABC, abstractmethod
from itertools import product
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_expit

from oddsmith.data.columns import Array

# Enough evenly spaced rows to show the shape, at which every candidate is tried.
_ROWS_FOR_STARTING = 500
# Near rounding error, since the rival curves' sums of squares are compared.
_TOLERANCE = 1e-14


class Curve(ABC):
    terms: ClassVar[tuple[str, ...]]
    has_ceiling: ClassVar[bool]
    # The power of the unit of time in each parameter after the first.
    time_powers: ClassVar[tuple[int, ...]]

    @abstractmethod
    def log_shape(self, time: Array, *parameters: Array) -> Array: ...

    @abstractmethod
    def log_shape_derivatives(self, time: Array, *parameters: Array) -> list[Array]:
        """The derivatives of `log_shape` by its parameters."""

    @abstractmethod
    def candidates(self, time: Array) -> Array:
        """Rows of shape parameters to start from, for times that run from 0 to 1."""

    def size(self, time: Array, parameters: Array) -> Array:
        return parameters[0] * np.exp(self.log_shape(time, *parameters[1:]))

    def log_gradient(self, time: Array, parameters: Array) -> Array:
        """(n, p): the derivatives of log size."""
        return np.column_stack(
            [np.full(len(time), 1 / parameters[0]), *self.log_shape_derivatives(time, *parameters[1:])]
        )

    def gradient(self, time: Array, parameters: Array) -> Array:
        return self.size(time, parameters)[:, None] * self.log_gradient(time, parameters)


class Logistic(Curve):
    """Verhulst's (1838) ceiling / (1 + exp(-(time - midpoint) / scale))."""

    terms = ("ceiling", "midpoint", "scale")
    has_ceiling = True
    time_powers = (1, 1)

    def log_shape(self, time: Array, *parameters: Array) -> Array:
        midpoint, scale = parameters
        return log_expit((time - midpoint) / scale)

    def log_shape_derivatives(self, time: Array, *parameters: Array) -> list[Array]:
        midpoint, scale = parameters
        z = (time - midpoint) / scale
        by_midpoint = -expit(-z) / scale
        return [by_midpoint, z * by_midpoint]

    def candidates(self, time: Array) -> Array:
        # Midpoints within and beyond the times, by scales from a sudden jump to nearly a line, rising or falling.
        midpoints = [-0.25, *np.quantile(time, np.linspace(0, 1, 15)), 0.5, 1.25]
        scales = np.geomspace(1e-3, 2, 12)
        return np.array(list(product(midpoints, [*scales, *-scales])))


class Exponential(Curve):
    """initial × exp(rate × time)."""

    terms = ("initial", "rate")
    has_ceiling = False
    time_powers = (-1,)

    def log_shape(self, time: Array, *parameters: Array) -> Array:
        return parameters[0] * time

    def log_shape_derivatives(self, time: Array, *parameters: Array) -> list[Array]:
        return [time]

    def candidates(self, time: Array) -> Array:
        rates = np.geomspace(0.05, 100, 40)
        return np.concatenate([rates, -rates])[:, None]


CURVES: dict[str, Curve] = {"logistic": Logistic(), "exponential": Exponential()}


@np.errstate(all="ignore")
def least_squares(curve: Curve, time: Array, size: Array) -> tuple[Array, bool]:
    """The parameters that minimise the sum of squares, and whether Levenberg and Marquardt's search converged.

    It runs with time and size scaled to at most 1, so that their units do not matter, and with the
    log of the first parameter, so that the curve stays positive.
    """
    from scipy import optimize

    span = time.max()
    height = size.max()
    x = time / span
    y = size / height

    def natural(free: Array) -> Array:
        return np.array([np.exp(free[0]), *free[1:]])

    def jacobian(free: Array) -> Array:
        return curve.gradient(x, natural(free)) * [np.exp(free[0]), *np.ones(len(free) - 1)]

    solution = optimize.least_squares(
        lambda free: curve.size(x, natural(free)) - y,
        _start(curve, x, y),
        jacobian,
        method="lm",
        x_scale="jac",
        ftol=_TOLERANCE,
        xtol=_TOLERANCE,
        gtol=_TOLERANCE,
    )
    return natural(solution.x) * [height, *span ** np.array(curve.time_powers)], solution.success


def _start(curve: Curve, x: Array, y: Array) -> Array:
    """The best of the candidates. Given its shape, a curve's height is a linear regression."""
    ranks = np.linspace(0, len(x) - 1, min(len(x), _ROWS_FOR_STARTING)).round().astype(int)
    rows = np.argsort(x)[ranks]
    candidates = curve.candidates(x[rows])
    shapes = np.exp(curve.log_shape(x[rows], *candidates.T[:, :, None]))
    products = shapes @ y[rows]
    heights = np.maximum(products / (shapes**2).sum(axis=1), np.finfo(float).tiny)
    explained_squares = np.nan_to_num(heights * products, posinf=0)
    best = np.argmax(explained_squares)
    return np.array([np.log(heights[best]), *candidates[best]])
