"""Solving the equations: steps of Fisher scoring, each at the correlation that the current residuals give."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.factorisation import factorised
from oddsmith.estimators.gee.equations import Equations
from oddsmith.estimators.gee.panel import Panel
from oddsmith.estimators.gee.structures import Residuals
from oddsmith.optimize.convergence import record_evaluation, record_step
from oddsmith.optimize.optimum import Termination

# The squared distance to the solution, in model-based standard errors, at which the search ends.
_TOLERANCE = 1e-13
# Below this distance, a step that gets no nearer has met rounding error.
_ROUNDING = 1e-9
# The convergence is linear. Many clusters take about five steps, and a handful can take dozens.
_MOST_ITERATIONS = 200
# How often a step may be halved to keep every mean possible.
_MOST_HALVINGS = 20
# The range of a step's length, as a multiple of Fisher scoring's own.
_SHORTEST = 1 / 16
_LONGEST = 1.5


@dataclass(frozen=True, eq=False)
class Iterate:
    """The equations at some parameters, with their `score` and `information`, and the `step` that those give."""

    equations: Equations
    dispersion: float
    score: Array
    information: Array
    step: Array

    @property
    def decrement(self) -> float:
        return float(self.step @ self.score / self.dispersion)

    def moved(self, length: float) -> Equations:
        parameters = self.equations.parameters.copy()
        parameters[: len(self.step)] += length * self.step
        return replace(self.equations, parameters=parameters)


def with_estimated_correlation(equations: Equations, panel: Panel) -> tuple[Equations, float]:
    """The equations at the correlation of their own residuals, and the mean square of those if it is of use."""
    residuals = panel.parts.through(equations.residuals)
    squares, count = residuals.sum(_sum_of_squares)
    dispersion = squares / count
    if not 0 < dispersion < np.inf:
        return equations, np.nan
    return replace(equations, structure=equations.structure.estimated(residuals, dispersion)), dispersion


def evaluate(equations: Equations, panel: Panel) -> Iterate | None:
    """With the correlation estimated anew. None if some mean is impossible, or the information is singular."""
    record_evaluation()
    equations, dispersion = with_estimated_correlation(equations, panel)
    if np.isnan(dispersion):
        return None
    (products,) = panel.parts.sum(equations.cross_products)
    if not np.isfinite(products).all():
        fallback = equations.structure.fallback()
        return None if fallback is None else evaluate(replace(equations, structure=fallback), panel)
    information = np.ascontiguousarray(products[:-1, :-1])
    score = np.ascontiguousarray(products[:-1, -1])
    factor = factorised(information)
    return None if factor is None else Iterate(equations, dispersion, score, information, factor.solve(score))


def solve(current: Iterate, panel: Panel) -> tuple[Iterate, Termination]:
    """The last point reached, and why the search ended there.

    There is no objective to search along. Instead each step takes the length that would have been best for the one
    before (Barzilai and Borwein, 1988), which ends the overshooting that few clusters can cause.
    """
    best_length = 1.0
    for iteration in range(1, _MOST_ITERATIONS + 1):
        if current.decrement < _TOLERANCE:
            return current, Termination.CONVERGED
        for length in best_length * 0.5 ** np.arange(_MOST_HALVINGS):
            if following := evaluate(current.moved(length), panel):
                break
        else:
            return current, Termination.NOT_FINITE
        record_step("Fisher scoring", iteration, np.nan, current.decrement, length)
        if current.decrement <= following.decrement < _ROUNDING:
            return current, Termination.ROUNDING
        share_left = (following.step @ current.score) / (current.step @ current.score)
        if share_left < 1:
            best_length = float(np.clip(length / (1 - share_left), _SHORTEST, _LONGEST))
        current = following
    return current, Termination.ITERATION_LIMIT


def _sum_of_squares(residuals: Residuals) -> tuple[float, float]:
    values, membership = residuals
    weights = membership.cluster_weights
    return float(weights @ membership.sums(values**2)), float(weights @ membership.sizes)
