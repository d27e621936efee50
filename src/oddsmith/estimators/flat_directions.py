"""Parameters that run to infinity where no linear program can tell: theta, zero inflation, scales, scores.

Once the likelihood has stopped rising, such parameters lie in the directions with no information.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.model.blocks import Block
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Optimum
from oddsmith.optimize.subspace import Subspace

# Information per row, in a direction that moves a predictor by 1, below which there is none.
_FLAT = 1e-10


@dataclass(frozen=True, eq=False)
class Divergence:
    """Holding the parameters at `pivots` removes the moves in `null_directions`. `limits` is as in `Estimate`."""

    null_directions: Array
    pivots: Array
    limits: Array


def unit_information(likelihood: Likelihood) -> Array:
    """The information if each row told one unit about each of its predictors."""
    parts = likelihood.model.distribution.parts
    units = np.diag([part.unit**-2.0 for part in parts for _ in range(part.predictors)])[:, :, None]

    def weights(block: Block) -> Array:
        return block.weighted(units * np.ones(len(block)))

    return likelihood.gram(weights)


def find_divergence(
    value: Callable[[Array], float],
    layout: Layout,
    space: Subspace,
    origin: Array,
    point: Array,
    information: Array,
    unit: Array,
) -> Divergence | None:
    """The flat directions at `point`, which the solver reached from `origin`. `unit` is `unit_information`."""
    sizes, vectors = scipy.linalg.eigh(space.reduced(information), space.reduced(unit))
    flat = np.abs(sizes) < _FLAT
    if not flat.any():
        return None
    null_directions = space.expanded(vectors[:, flat])
    pivots = space.free[scipy.linalg.qr(vectors[:, flat].T, mode="r", pivoting=True)[1][: flat.sum()]]
    travelled = null_directions.T @ unit @ (point - origin)
    cleaned = np.where(
        np.abs(null_directions) > 1e-6 * np.abs(null_directions).max(axis=0), null_directions, 0.0
    )
    reach, limits, top = layout.moved(cleaned), np.zeros(layout.size), value(point)
    for place in np.flatnonzero(reach.any(axis=1)):
        # The sign is open if the summit can also be reached with this coefficient going the other way.
        own = reach[place] @ travelled
        against = travelled - 1.05 * own * reach[place] / (reach[place] @ reach[place])
        is_open = value(point + null_directions @ (4 * against - travelled)) > top - 1e-7
        limits[place] = np.nan if is_open else np.copysign(np.inf, own)
    return Divergence(cleaned, pivots, limits)


def find_ridge(layout: Layout, ascent: Optimum) -> Divergence | None:
    """The parameters that still grow along a curved ridge, where almost nothing is left to gain.

    A product of parameters makes one: a stereotype slope grows without end as two scores merge.
    Holding the largest of them fixes a place on the ridge.
    """
    point, step = ascent.point, ascent.step
    growing = (np.abs(point) > 5) & (step * point > 1e-4 * point**2)
    if not (growing.any() and np.abs(point).max() > 500 and abs(step @ ascent.evaluation.gradient) < 1e-3):
        return None
    null_directions = np.eye(len(point))[:, growing]
    limits = np.where(
        layout.moved(null_directions).any(axis=1), np.copysign(np.inf, layout.reported(point * growing)), 0.0
    )
    return Divergence(null_directions, np.abs(point * growing).argmax(keepdims=True), limits)
