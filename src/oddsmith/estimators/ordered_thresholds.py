"""Keeping non-parallel cuts in order in every fitted row, by an active set of the places where they touch."""

from collections.abc import Callable
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Optimum
from oddsmith.optimize.subspace import Subspace


def first_wall(likelihood: Likelihood, point: Array, step: Array) -> tuple[float, Array | None]:
    """How many steps until two cuts meet in some row, and the gradient of their gap there."""
    model = likelihood.model
    parts = model.distribution.parts
    place = [part.name for part in parts].index(model.distribution.ordered_sets or "")
    first, count = sum(part.copies for part in parts[:place]), parts[place].copies

    def of_chunk(chunk: Chunk) -> tuple[float, Array | None]:
        nearest: tuple[float, Array | None] = np.inf, None
        for start, stop in model.spans(len(chunk)):
            predictors = model.layout.predictors(chunk.values, start, stop, None)
            cuts = model.linear(predictors, point)[first : first + count]
            closing = np.diff(predictors.product(step)[first : first + count], axis=0)
            finite = np.maximum(np.abs(cuts[:-1]), np.abs(cuts[1:])) < 1e20
            # The tiny gap makes the wall that closes fastest the first of those already touched.
            gaps = np.maximum(cuts[:-1] - cuts[1:], 0) + 1e-14
            steps = np.divide(gaps, closing, out=np.full(gaps.shape, np.inf), where=finite & (closing > 1e-9))
            cut, row = np.unravel_index(steps.argmin(), steps.shape)
            if steps[cut, row] < nearest[0]:
                gap = np.zeros((len(predictors.matrices), stop - start))
                gap[first + cut], gap[first + cut + 1] = 1, -1
                nearest = steps[cut, row], predictors.rows(gap, np.array([row]))[0]
        return nearest

    return min(likelihood.executor.map(of_chunk), key=lambda found: found[0])


def climb_within_walls(
    likelihood: Likelihood, climb: Callable[..., Optimum], start: Array, space: Subspace
) -> tuple[Optimum, Subspace]:
    """The ascent, and `space` with the walls that hold it back."""
    walls = np.zeros((0, len(start)))
    for _ in range(100 + 20 * len(start)):
        held = space.constrained(walls, np.zeros(len(walls)))
        ascent = climb(start, held, fence=partial(first_wall, likelihood))
        start = ascent.point
        if ascent.wall is not None:
            walls = np.vstack([walls, ascent.wall])
            continue
        pushes = np.linalg.lstsq(space.pulled(walls.T), -space.pulled(ascent.evaluation.gradient))[0]
        if ascent.status != "converged" or not len(walls) or pushes.min() > -1e-6:
            break
        walls = np.delete(walls, pushes.argmin(), axis=0)
    return ascent, held
