"""The shapes of growth, and their least-squares fit.

Each is size = parameters[0] × shape(time), where time counts from the first observation.
"""

from abc import ABC, abstractmethod
from itertools import product
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_expit

from oddsmith.data.columns import Array

_ROWS_FOR_STARTING = 500


class Curve(ABC):
    terms: ClassVar[tuple[str, ...]]
    # The power of the unit of time in each parameter after the first.
    time_powers: ClassVar[tuple[int, ...]]

    @abstractmethod
    def log_shape(self, time: Array, *parameters: Array) -> Array: ...

    @abstractmethod
    def slopes(self, time: Array, *parameters: Array) -> list[Array]:
        """The derivatives of `log_shape` by its parameters."""

    @abstractmethod
    def candidates(self, time: Array) -> Array:
        """Rows of shape parameters to start from, for times that run from 0 to 1."""

    def size(self, time: Array, parameters: Array) -> Array:
        return parameters[0] * np.exp(self.log_shape(time, *parameters[1:]))

    def log_gradient(self, time: Array, parameters: Array) -> Array:
        """(n, p): the derivatives of log size."""
        return np.column_stack([np.full(len(time), 1 / parameters[0]), *self.slopes(time, *parameters[1:])])

    def gradient(self, time: Array, parameters: Array) -> Array:
        return self.size(time, parameters)[:, None] * self.log_gradient(time, parameters)


class Logistic(Curve):
    """ceiling / (1 + exp(-(time - midpoint) / scale))."""

    terms = ("ceiling", "midpoint", "scale")
    time_powers = (1, 1)

    def log_shape(self, time: Array, *parameters: Array) -> Array:
        midpoint, scale = parameters
        return log_expit((time - midpoint) / scale)

    def slopes(self, time: Array, *parameters: Array) -> list[Array]:
        midpoint, scale = parameters
        z = (time - midpoint) / scale
        by_midpoint = -expit(-z) / scale
        return [by_midpoint, z * by_midpoint]

    def candidates(self, time: Array) -> Array:
        midpoints = [-0.25, *np.quantile(time, np.linspace(0, 1, 15)), 0.5, 1.25]
        scales = np.geomspace(1e-3, 2, 12)
        return np.array(list(product(midpoints, [*scales, *-scales])))


class Exponential(Curve):
    """initial × exp(rate × time)."""

    terms = ("initial", "rate")
    time_powers = (-1,)

    def log_shape(self, time: Array, *parameters: Array) -> Array:
        return parameters[0] * time

    def slopes(self, time: Array, *parameters: Array) -> list[Array]:
        return [time]

    def candidates(self, time: Array) -> Array:
        rates = np.geomspace(0.05, 100, 40)
        return np.concatenate([rates, -rates])[:, None]


CURVES: dict[str, Curve] = {"logistic": Logistic(), "exponential": Exponential()}


@np.errstate(all="ignore")
def least_squares(curve: Curve, time: Array, size: Array) -> tuple[Array, bool]:
    """The parameters that minimise the sum of squares, and whether the search converged.

    It runs with time and size scaled to at most 1, so that their units do not matter, and with the
    log of the first parameter, so that the curve stays positive.
    """
    from scipy import optimize

    span, height = time.max(), size.max()
    x, y = time / span, size / height

    def natural(free: Array) -> Array:
        return np.array([np.exp(free[0]), *free[1:]])

    def jacobian(free: Array) -> Array:
        return curve.gradient(x, natural(free)) * [np.exp(free[0]), *np.ones(len(free) - 1)]

    found = optimize.least_squares(
        lambda free: curve.size(x, natural(free)) - y,
        _start(curve, x, y),
        jacobian,
        method="lm",
        x_scale="jac",
        ftol=1e-14,
        xtol=1e-14,
        gtol=1e-14,
    )
    return natural(found.x) * [height, *span ** np.array(curve.time_powers)], found.success


def _start(curve: Curve, x: Array, y: Array) -> Array:
    """The best of the candidates. Given its shape, a curve's height is a linear regression."""
    rows = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), _ROWS_FOR_STARTING)).round().astype(int)]
    candidates = curve.candidates(x[rows])
    shapes = np.exp(curve.log_shape(x[rows], *candidates.T[:, :, None]))
    products = shapes @ y[rows]
    heights = np.maximum(products / (shapes**2).sum(axis=1), np.finfo(float).tiny)
    best = np.argmax(np.nan_to_num(heights * products, posinf=0))
    return np.array([np.log(heights[best]), *candidates[best]])
