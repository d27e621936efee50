"""The linear model: y is normal with mean x'b. The predictors are the mean and log sigma."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part, Role
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.base import Family, LinearModel
from oddsmith.families.numeric import Continuous
from oddsmith.families.outcomes import Outcome
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

_SIGMA = Part("dispersion", role=Role.DISPERSION, parameter="sigma")
# A sigma this small beside the outcome's values is only rounding error.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Gaussian(Family):
    """Numbers with normal errors. `reml` matters only with group terms."""

    reml: bool = True

    categorical = False

    def bind(self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]) -> "Normal":
        return Normal(outcome, (Part("main", right, unit=outcome.spread), _SIGMA), self.reml)


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    log_sigma = precision = math.nan
    for i in range(len(value)):
        if eta[1, i] != log_sigma:
            log_sigma = eta[1, i]
            precision = math.exp(-2 * log_sigma)
        residual = y[0, i] - eta[0, i]
        slope = residual * precision
        square = residual * slope
        value[i] = -square / 2 - log_sigma - math.log(2 * math.pi) / 2
        gradient[0, i] = slope
        gradient[1, i] = square - 1
        if order > 1:
            curvature[0, 0, i] = precision
            curvature[0, 1, i] = curvature[1, 0, i] = 2 * slope
            curvature[1, 1, i] = 2 * square


@dataclass(frozen=True, eq=False)
class Normal(Continuous):
    reml: bool

    kernel = staticmethod(_kernel)
    bounds = (-np.inf, np.inf)

    @property
    def linear_model(self) -> LinearModel:
        return LinearModel(self.parts[1], self.reml)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        values = y.ravel() - offset
        mean = np.average(values, weights=weights)
        sigma = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        return [mean, np.log(sigma or self.outcome.spread)]

    def check_estimate(self, reported: Array) -> None:
        if np.exp(reported[-1]) < _ROUNDING * max(-self.outcome.lowest, self.outcome.highest):
            raise OddsmithError(
                f"The terms reproduce {self.outcome.name!r} exactly, so there is no error to estimate. "
                "Remove the term that is a copy of it, or use fewer terms."
            )

    def saturated(self, y: Array, eta: Array) -> Array:
        return -eta[1] - math.log(2 * math.pi) / 2

    def deviance(self, y: Array, eta: Array) -> Array:
        """The squared residual, which by custom is not divided by sigma²."""
        return (y.ravel() - eta[0]) ** 2

    def expected_information(self, y: Array, full: Array) -> Array:
        """diag(1 / sigma², 2)."""
        return np.eye(2)[:, :, None] * np.array([np.exp(-2 * full[1]), np.full(full.shape[1], 2.0)])

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        return eta[0], np.array([np.ones(eta.shape[1]), np.zeros(eta.shape[1])])

    def variance(self, eta: Array) -> Array:
        return np.exp(2 * eta[1])

    def variance_slope(self, y: Array, eta: Array) -> Array:
        return np.full(eta.shape[1], 2.0)

    def cdf(self, y: Array, eta: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - eta[0]) / np.exp(eta[1]))

    def draw(self, full: Array, random: np.random.Generator, trials: Array | None = None) -> Array:
        return random.normal(full[0], np.exp(full[1]))[None]

    @property
    def wording(self) -> Wording:
        return Wording("Linear regression", lambda part, copy: f"mean of {self.outcome.name}")
