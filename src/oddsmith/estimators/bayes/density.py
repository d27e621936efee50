"""The compiled log posterior and its gradient, at a *position*: the coordinates that the sampler moves in.

A position is laid out like a point (see `Places`). Its variances give each term's F. Then stage by stage,
each given those before, come the effects of terms with few groups, the coefficients, and the other effects.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref
from numba.typed import List

from oddsmith.data.columns import Array
from oddsmith.design.loops import product, transposed
from oddsmith.estimators.bayes.log_priors import (
    combination_prior,
    describe_factor,
    fill_factor,
    log_prior,
    softplus,
)
from oddsmith.estimators.bayes.standardise import Workspace, backward, forward, uncounted
from oddsmith.runtime import compiled, vectorised


class Sparse(NamedTuple):
    """A matrix in compressed rows."""

    starts: Array
    columns: Array
    values: Array


class Slab(NamedTuple):
    """A `Matrix` that adds to one predictor, with the place in a point where its coefficients start."""

    values: Array
    columns: Array
    subscripts: Array
    start: int
    predictor: int


class Rows(NamedTuple):
    """A block of rows, whose slabs end before `last`. `offsets` is (K, n)."""

    y: Array
    weights: Array
    offsets: Array
    last: int


class Stage(NamedTuple):
    """A group term. Its standardised effects are `rotation` times those of its groups, unless that is empty."""

    start: int
    variances: int
    priors: Array  # (q, 4), as `Univariate.form`
    shapes: Array  # as `LKJ.shapes`
    rotation: Array
    factor: Array
    factor_slope: Array
    space: Workspace
    linear: Array  # flat views of those in `space`
    effects: Array


class Core(NamedTuple):
    """All that is not a slab, a block or a stage.

    A stage's h, or the coefficients' mean, is its run of `linear - coupling @ point`. The first `early`
    stages precede the coefficients, which add `whitening @ z` to their mean. The free variance parameters
    are their run of `linear + scales * z`.
    """

    settings: Array
    combinations: Sparse  # `JointPrior.rows`
    priors: Array  # (coefficients, 5): `Univariate.form`, and whether it is on the exponential
    first_cut: int
    gaps: Array  # where the cuts are constants: their typical gaps
    walls: Array  # where they vary: the distinct rows of their columns, (width, rows)
    cuts: int
    linear: Array
    coupling: Sparse
    whitening: Array
    scales: Array
    early: int
    halted: Array  # one flag, set by Ctrl-C


@structref.register
class _HandleType(types.StructRef):
    pass


class Handle(structref.StructRefProxy):
    """One chain's density. It stays on the compiled side: passing its arrays would cost more than using them."""


structref.define_proxy(Handle, _HandleType, ["kernel", "core", "slabs", "blocks", "stages"])


@compiled
def new_handle(kernel: Any, core: Core, slab: Slab, rows: Rows, stage: Stage) -> Handle:
    """A handle with empty lists. The last three arguments give only their types."""
    handle: Any = Handle(kernel, core, List([slab]), List([rows]), List([stage]))
    handle.slabs.pop(), handle.blocks.pop(), handle.stages.pop()
    return handle


@compiled
def add_slab(handle: Any, slab: Slab) -> None:
    handle.slabs.append(slab)


@compiled
def add_rows(handle: Any, rows: Rows) -> None:
    handle.blocks.append(rows)


@compiled
def add_stage(handle: Any, stage: Stage) -> None:
    handle.stages.append(stage)


@uncounted
def _less_product(matrix: Sparse, first: int, base: Array, vector: Array, out: Array) -> None:
    """out = base - matrix @ vector, for the rows from `first` on."""
    starts, columns, values = matrix
    for row in range(len(out)):
        total = base[first + row]
        for entry in range(starts[first + row], starts[first + row + 1]):
            total -= values[entry] * vector[columns[entry]]
        out[row] = total


@uncounted
def _less_transposed(matrix: Sparse, first: int, vector: Array, out: Array) -> None:
    """out -= matrix' vector, for the rows from `first` on."""
    starts, columns, values = matrix
    for row in range(len(vector)):
        weight = vector[row]
        for entry in range(starts[first + row], starts[first + row + 1]):
            out[columns[entry]] -= values[entry] * weight


@uncounted
def _apply(matrix: Array, transpose: bool, vector: Array, out: Array) -> None:
    """out = matrix @ vector, or matrix' vector, on as many entries as the matrix has columns."""
    size = len(matrix)
    for i in range(size):
        out[i] = 0.0
    for i in range(size):
        if transpose:
            weight = vector[i]
            for j in range(size):
                out[j] += matrix[i, j] * weight
        else:
            total = 0.0
            for j in range(size):
                total += matrix[i, j] * vector[j]
            out[i] = total


@uncounted
def _rotate(rotation: Array, transpose: bool, source: Array, out: Array, count: int) -> None:
    """Apply the rotation to each effect's run of groups, or copy them if there is none."""
    if not len(rotation):
        for i in range(count):
            out[i] = source[i]
        return
    for start in range(0, count, len(rotation)):
        _apply(rotation, transpose, source[start:], out[start:])


@compiled
def log_joint(handle: Any, point: Array, slope: Array) -> float:
    """The log-likelihood plus the coefficients' log prior. Its gradient in the point is added to `slope`."""
    core, slabs = handle.core, handle.slabs
    if len(core.walls) > 0 and not _in_order(core, point):
        return -math.inf
    total, first, unused = 0.0, 0, np.empty((0, 0, 0))
    for rows in handle.blocks:
        eta, value, gradient = rows.offsets.copy(), np.empty(len(rows.y)), np.empty(rows.offsets.shape)
        for place in range(first, rows.last):
            slab = slabs[place]
            product(slab.values, slab.columns, slab.subscripts, point[slab.start :], eta[slab.predictor])
        handle.kernel(core.settings, rows.y, eta, 1, value, gradient, unused)
        total += _weigh(rows.weights, value, gradient)
        for place in range(first, rows.last):
            slab = slabs[place]
            transposed(
                slab.values, slab.columns, slab.subscripts, gradient[slab.predictor], slope[slab.start :]
            )
        first = rows.last
    values = np.zeros(len(core.priors))
    _less_product(core.combinations, 0, values, point, values)
    for row in range(len(values)):
        own, own_slope = combination_prior(core.priors, row, -values[row])
        total, values[row] = total + own, -own_slope
    _less_transposed(core.combinations, 0, values, slope)
    return total


@uncounted
def _weigh(weights: Array, value: Array, gradient: Array) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * value[i]
    for k in range(len(gradient)):
        for i in range(len(weights)):
            gradient[k, i] *= weights[i]
    return total


@vectorised
def _in_order(core: Core, point: Array) -> bool:
    width, count = core.walls.shape
    for cut in range(core.cuts - 1):
        gaps, start = np.zeros(count), core.first_cut + cut * width
        for j in range(width):
            step = point[start + j] - point[start + width + j]
            for i in range(count):
                gaps[i] += step * core.walls[j, i]
        for i in range(count):
            if gaps[i] < 0:
                return False
    return True


@uncounted
def _bend(core: Core, point: Array) -> float:
    """Keep constant cuts in order, by a map of each gap that is the identity near its typical size.

    Returns the log Jacobian.
    """
    total, before = 0.0, point[core.first_cut]
    for k in range(len(core.gaps)):
        place = core.first_cut + k + 1
        stretch = (before - point[place]) / core.gaps[k] - 1
        before, point[place] = point[place], point[place - 1] - core.gaps[k] * math.exp(stretch)
        total += stretch
    return total


@uncounted
def _unbend(core: Core, point: Array, slope: Array) -> None:
    above = later = 0.0
    for k in range(len(core.gaps) - 1, -1, -1):
        place = core.first_cut + k + 1
        above += slope[place]
        own = (1 - above * (point[place - 1] - point[place])) / core.gaps[k]
        slope[place], later = later - own, own
    slope[core.first_cut] += above + later


@uncounted
def _free_slope(stage: Stage, free: Array, out: Array) -> None:
    """The gradient in the free variance parameters, from that in F and their prior."""
    factor, slope = stage.factor, stage.factor_slope
    q, pair = len(factor), 0
    for i in range(q):
        size, rise = softplus(free[i])
        left, beyond = stage.priors[i, 2] * size, 0.0
        for j in range(i + 1):
            beyond += factor[i, j] * slope[i, j]
        out[i] = (beyond / size + log_prior(stage.priors, i, left)[1] * stage.priors[i, 2]) * rise + 1 - rise
        for j in range(i):
            partial, kept = math.tanh(free[q + pair]), 1 / math.cosh(free[q + pair])
            beyond -= factor[i, j] * slope[i, j]
            out[q + pair] = slope[i, j] * left * kept * kept - partial * (beyond + 2 * stage.shapes[pair])
            left, pair = left * kept, pair + 1


@uncounted
def _place_effects(core: Core, stage: Stage, position: Array, point: Array) -> float:
    space = stage.space
    total = fill_factor(point[stage.variances :], stage.priors, stage.shapes, stage.factor)
    _less_product(core.coupling, stage.start, core.linear, point, stage.linear)
    total += forward(space, stage.factor, position[stage.start :])
    _rotate(stage.rotation, True, stage.effects, point[stage.start :], len(stage.effects))
    return total


@uncounted
def _unplace_effects(core: Core, stage: Stage, point: Array, slope: Array, gradient: Array) -> None:
    """From the `slope` in the point, the stage's part of the `gradient` in the position."""
    _rotate(stage.rotation, False, slope[stage.start :], stage.effects, len(stage.effects))
    backward(stage.space, stage.factor, gradient[stage.start :], stage.factor_slope)
    _less_transposed(core.coupling, stage.start, stage.linear, slope)
    _free_slope(stage, point[stage.variances :], gradient[stage.variances :])


@compiled
def _place(handle: Any, position: Array, point: Array) -> float:
    """Fill in the point, with its variances still free. Returns all of the log density but `log_joint`."""
    core, stages = handle.core, handle.stages
    first = len(point) - len(core.scales)
    for k in range(len(core.scales)):
        point[first + k] = core.linear[first + k] + core.scales[k] * position[first + k]
    total = 0.0
    for turn in range(len(stages) + 1):
        if turn == core.early:
            size = len(core.whitening)
            mean = np.empty(size)
            _less_product(core.coupling, 0, core.linear, point, mean)
            _apply(core.whitening, False, position, point)
            for j in range(size):
                point[j] += mean[j]
        if turn < len(stages):
            total += _place_effects(core, stages[turn], position, point)
    return total + _bend(core, point)


@compiled
def log_density(handle: Any, position: Array) -> tuple[float, Array]:
    """The log posterior up to a constant, or minus infinity where it cannot be computed, and its gradient."""
    core, stages = handle.core, handle.stages
    if core.halted[0]:
        # A stand-in that costs nothing ends the trajectory at once. Minus infinity would make nutpie panic.
        return -(position * position).sum() / 2, -position
    point, slope, gradient = np.empty(len(position)), np.zeros(len(position)), np.empty(len(position))
    total = _place(handle, position, point)
    total += log_joint(handle, point, slope)
    _unbend(core, point, slope)
    for turn in range(len(stages), -1, -1):
        if turn < len(stages):
            _unplace_effects(core, stages[turn], point, slope, gradient)
        if turn == core.early:
            _apply(core.whitening, True, slope, gradient)
            _less_transposed(core.coupling, 0, slope[: len(core.whitening)], slope)
    for k in range(len(core.scales)):
        gradient[len(point) - len(core.scales) + k] *= core.scales[k]
    if math.isfinite(total + gradient.sum()):
        return total, gradient
    return -math.inf, np.zeros(len(position))


@compiled
def to_points(handle: Any, positions: Array) -> None:
    """Replace each row of positions by its point."""
    for row in range(len(positions)):
        # Iteration would lose the layout, and all of `_place` would be compiled a second time.
        point = positions[row]
        _place(handle, point.copy(), point)
        for stage in handle.stages:
            describe_factor(stage.factor, point[stage.variances :])
