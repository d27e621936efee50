"""The linear model. The predictors are the mean and log sigma."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.base import Distribution, Family
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class Gaussian(Family):
    """Numbers with normal errors. `reml` matters only with group terms."""

    reml: bool = True

    categorical = False

    def bind(self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]) -> "Normal":
        sigma = Part("dispersion", parameter="sigma", logged=True, delayed=True)
        return Normal(outcome, (Part("main", right, unit=outcome.spread), sigma), self.reml)


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    log_sigma = precision = math.nan
    for i in range(len(y)):
        if eta[1, i] != log_sigma:
            log_sigma, precision = eta[1, i], math.exp(-2 * eta[1, i])
        slope = (y[i] - eta[0, i]) * precision
        square = (y[i] - eta[0, i]) * slope
        value[i] = -square / 2 - log_sigma - math.log(2 * math.pi) / 2
        gradient[0, i], gradient[1, i] = slope, square - 1
        if order > 1:
            curvature[0, 0, i], curvature[1, 1, i] = precision, 2 * square
            curvature[0, 1, i] = curvature[1, 0, i] = 2 * slope


@dataclass(frozen=True, eq=False)
class Normal(Distribution):
    reml: bool

    kernel = _kernel
    estimated_scale = True
    bounds = (-np.inf, np.inf)

    @property
    def title(self) -> str:
        return "Linear regression"

    @property
    def restricted(self) -> bool:
        return self.reml

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        mean = np.average(y - offset, weights=weights)
        return [
            mean,
            np.log(np.sqrt(np.average((y - offset - mean) ** 2, weights=weights)) or self.outcome.spread),
        ]

    def check_estimate(self, reported: Array) -> None:
        if np.exp(reported[-1]) < 1e-13 * max(-self.outcome.lowest, self.outcome.highest):
            raise OddsmithError(
                f"The terms reproduce {self.outcome.name!r} exactly, so there is no error to estimate. "
                "Remove the term that is a copy of it, or use fewer terms."
            )

    def information(self, y: Array, eta: Array) -> Array:
        return np.eye(2)[:, :, None] * np.array([np.exp(-2 * eta[1]), np.full(len(y), 2.0)])

    def deviance(self, y: Array, eta: Array) -> Array:
        return (y - eta[0]) ** 2

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        return eta[0], np.array([np.ones(eta.shape[1]), np.zeros(eta.shape[1])])

    def variance(self, eta: Array) -> Array:
        return np.exp(2 * eta[1])

    def cdf(self, y: Array, eta: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - eta[0]) / np.exp(eta[1]))

    def draw(self, full: Array, random: np.random.Generator) -> Array:
        return random.normal(full[0], np.exp(full[1]))
