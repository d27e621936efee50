"""Parameters that run to infinity where no linear program can tell: theta, zero inflation, scales, scores.

Once the likelihood has stopped rising, such parameters lie in the directions that have no information.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.estimators.starting_values import constant_start
from oddsmith.model.blocks import Block
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.optimum import Optimum

# The information per row, in a direction that moves a predictor by 1, below which there is none.
_FLAT = 1e-10
# An entry of a direction below this share of the largest is rounding error.
_NEGLIGIBLE_ENTRY = 1e-6
# Two log-likelihoods within this of each other are the same maximum.
SAME_HEIGHT = 1e-7

# On a ridge, working parameters (which are of order 1) are past the first size and the largest is past the
# second. They still grow by this share at each step, while the decrement is below the last figure.
_LARGE, _HUGE = 5, 500
_LEAST_GROWTH = 1e-4
_RIDGE_DECREMENT = 1e-3


@dataclass(frozen=True, eq=False)
class FlatDirections:
    """The moves, as the columns of `null_directions`, along which the likelihood no longer changes.

    Holding the parameters at `pivots` removes them. `limits` is as in `Estimate`.
    """

    null_directions: Array
    pivots: Array
    limits: Array

    def without_signs(self) -> "FlatDirections":
        """As for a location that can lie anywhere between two thresholds, at a scale of zero."""
        return replace(self, limits=np.where(self.limits == 0, 0.0, np.nan))

    def held_in(self, estimate: Estimate) -> Estimate:
        """The estimate with these directions held where they are, beside any that it holds already."""
        null_directions = self.null_directions
        if estimate.null_directions is not None:
            null_directions = np.column_stack([estimate.null_directions, null_directions])
        limits = self.limits
        if estimate.limits is not None:
            limits = np.where(estimate.limits == 0, limits, estimate.limits)
        space = estimate.space.holding(self.pivots, estimate.parameters[self.pivots])
        return replace(estimate, space=space, null_directions=null_directions, limits=limits)


def confirmed(estimate: Estimate) -> Estimate:
    """The estimate, which counts as converged only if its information is positive definite."""
    is_maximum = estimate.converged and bool(np.isfinite(estimate.inverse_information()).all())
    return replace(estimate, converged=is_maximum)


def find_flat_directions(objective: Objective, estimate: Estimate) -> FlatDirections | None:
    """The directions among the coefficients in which the information has vanished, if there are any.

    They are the generalised eigenvectors of the information against the one that the rows would give if each
    told one unit about each predictor. Parameters that follow the coefficients stay where they are.
    """
    likelihood = objective.likelihood
    layout = likelihood.model.layout
    point = estimate.parameters
    others = np.arange(layout.size, len(point))
    space = estimate.space.holding(others, point[others])
    if not len(space.free):
        return None
    unit = np.pad(_unit_information(likelihood), (0, len(others)))
    eigenvalues, eigenvectors = scipy.linalg.eigh(space.reduced(estimate.information), space.reduced(unit))
    flat = eigenvectors[:, np.abs(eigenvalues) < _FLAT]
    if not flat.size:
        return None
    directions = space.expanded(flat)
    pivots = space.free[scipy.linalg.qr(flat.T, mode="r", pivoting=True)[1][: flat.shape[1]]]
    origin = np.concatenate([constant_start(likelihood), point[others]])
    travelled = directions.T @ unit @ (point - origin)
    cleaned = np.where(np.abs(directions) > _NEGLIGIBLE_ENTRY * np.abs(directions).max(axis=0), directions, 0)
    moves = layout.reported_directions(cleaned)
    height = objective(point, 1).value
    limits = np.zeros(layout.size)
    for index in np.flatnonzero(moves.any(axis=1)):
        # The sign is open if the same height can be reached with this coefficient going the other way.
        distance = moves[index] @ travelled
        reversed_route = travelled - 1.05 * distance * moves[index] / (moves[index] @ moves[index])
        far_end = point + directions @ (4 * reversed_route - travelled)
        is_open = objective(far_end, 1).value > height - SAME_HEIGHT
        limits[index] = np.nan if is_open else np.copysign(np.inf, distance)
    return FlatDirections(cleaned, pivots, limits)


def _unit_information(likelihood: Likelihood) -> Array:
    """The information if each row told one unit about each of its predictors."""
    parts = likelihood.model.distribution.parts
    units = np.diag([part.unit**-2.0 for part in parts for _ in range(part.predictors)])[:, :, None]

    def weights(block: Block) -> Array:
        return block.weighted(units * likelihood.model.distribution.trials(block.y))

    return likelihood.gram(weights)


def find_ridge(layout: Layout, optimum: Optimum) -> FlatDirections | None:
    """The parameters that still grow along a curved ridge, where almost nothing is left to gain.

    A product of parameters makes one: a stereotype slope grows without end as two scores merge.
    Holding the largest of them fixes a point on the ridge.
    """
    point = optimum.point
    growing = (np.abs(point) > _LARGE) & (optimum.step * point > _LEAST_GROWTH * point**2)
    if not (growing.any() and np.abs(point).max() > _HUGE and abs(optimum.decrement) < _RIDGE_DECREMENT):
        return None
    directions = np.eye(len(point))[:, growing]
    infinities = np.copysign(np.inf, layout.reported(point * growing))
    limits = np.where(layout.reported_directions(directions).any(axis=1), infinities, 0.0)
    return FlatDirections(directions, np.abs(point * growing).argmax(keepdims=True), limits)
