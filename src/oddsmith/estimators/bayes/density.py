"""The compiled log posterior and its gradient, at a *position*: the coordinates that the sampler moves in.

A position is laid out like a point (see `indices`), and `Geometry` describes the map from one to the other.
The gradient is that in the point, carried back through each step of the map in reverse.
"""

import math
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.loops import product, transposed
from oddsmith.estimators.bayes.compiled_model import CompiledCore, CompiledTerm, CompressedRows
from oddsmith.estimators.bayes.drift import add_drift, drift_backward
from oddsmith.estimators.bayes.effect_transform import backward, forward
from oddsmith.estimators.bayes.log_priors import (
    factor_backward,
    fill_factor,
    log_prior_of_combination,
    sds_and_correlations,
)
from oddsmith.estimators.bayes.uncounted import uncounted
from oddsmith.runtime import compiled, vectorised


@compiled
def log_density(model: Any, position: Array, gradient: Array) -> float:
    """The log posterior up to a constant, or minus infinity where it cannot be computed. Fills in its gradient."""
    core = model.core
    terms = model.terms
    point = np.empty(len(position))
    point_gradient = np.zeros(len(position))
    total = _fill_point(model, position, point)
    total += log_joint(model, point, point_gradient)

    _thresholds_backward(core, point, point_gradient)
    for step in range(len(terms), -1, -1):
        if step < len(terms):
            _effects_backward(core, terms[step], point, point_gradient, gradient)
        if step == core.early:
            _multiply(core.whitening, True, point_gradient, gradient)
            _subtract_transposed(core.coupling, 0, point_gradient[: len(core.whitening)], point_gradient)
    for k in range(len(core.scales)):
        gradient[len(point) - len(core.scales) + k] *= core.scales[k]
    drift_backward(core.drift, position, core.drift_factors, gradient)
    if math.isfinite(total + gradient.sum()):
        return total
    gradient[:] = 0.0
    return -math.inf


@compiled
def to_points(model: Any, positions: Array) -> None:
    """Replace each row of positions by its point."""
    for row in range(len(positions)):
        # Iteration would lose the memory layout, and all of `_fill_point` would be compiled a second time.
        point = positions[row]
        _fill_point(model, point.copy(), point)
        for term in model.terms:
            sds_and_correlations(term.factor, point[term.variances_start :])


@compiled
def log_joint(model: Any, point: Array, gradient: Array) -> float:
    """The log-likelihood plus the coefficients' log prior. Its gradient in the point is added to `gradient`."""
    core = model.core
    matrices = model.matrices
    if len(core.nonparallel_rows) > 0 and not _thresholds_are_ordered(core, point):
        return -math.inf
    total = 0.0
    first = 0
    no_curvature = np.empty((0, 0, 0))
    for block in model.blocks:
        eta = block.offsets.copy()
        logliks = np.empty(len(block.weights))
        scores = np.empty(block.offsets.shape)
        for index in range(first, block.matrices_stop):
            values, columns, subscripts, start, predictor = matrices[index]
            product(values, columns, subscripts, point[start:], eta[predictor])
        model.kernel(core.settings, block.y, eta, 1, logliks, scores, no_curvature)
        total += _apply_weights(block.weights, logliks, scores)
        for index in range(first, block.matrices_stop):
            values, columns, subscripts, start, predictor = matrices[index]
            transposed(values, columns, subscripts, scores[predictor], gradient[start:])
        first = block.matrices_stop

    # Holds minus each prior's combination of the coefficients, and then minus the derivative in it.
    negated = np.zeros(len(core.priors))
    _residual(core.combinations, 0, negated, point, negated)
    for row in range(len(negated)):
        log_prior, derivative = log_prior_of_combination(core.priors, row, -negated[row])
        total += log_prior
        negated[row] = -derivative
    _subtract_transposed(core.combinations, 0, negated, gradient)
    return total


@uncounted
def _apply_weights(weights: Array, logliks: Array, scores: Array) -> float:
    """Weight the scores (K, n), and return the weighted sum of the log-likelihoods."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * logliks[i]
    for k in range(len(scores)):
        for i in range(len(weights)):
            scores[k, i] *= weights[i]
    return total


@compiled
def _fill_point(model: Any, position: Array, point: Array) -> float:
    """Fill in the point, with its variances still unconstrained. Returns all the log density but `log_joint`."""
    core = model.core
    terms = model.terms
    first = len(point) - len(core.scales)
    for k in range(len(core.scales)):
        point[first + k] = core.linear[first + k] + core.scales[k] * position[first + k]
    total = add_drift(core.drift, position, core.drift_factors, core.drifted)
    for step in range(len(terms) + 1):
        if step == core.early:
            mean = np.empty(len(core.whitening))
            _residual(core.coupling, 0, core.linear, point, mean)
            _multiply(core.whitening, False, core.drifted, point)
            for j in range(len(mean)):
                point[j] += mean[j]
        if step < len(terms):
            total += _fill_effects(core, terms[step], core.drifted, point)
    return total + _order_thresholds(core, point)


@uncounted
def _fill_effects(core: CompiledCore, term: CompiledTerm, position: Array, point: Array) -> float:
    """Returns the log prior of the term's effects and variances, with the log Jacobian."""
    start = term.effects_start
    total = fill_factor(point[term.variances_start :], term.priors, term.lkj_shapes, term.factor)
    _residual(core.coupling, start, core.linear, point, term.linear)
    total += forward(term.space, term.factor, position[start:])
    _rotate(term.rotation, True, term.effects, point[start:], len(term.effects))
    return total


@uncounted
def _effects_backward(
    core: CompiledCore, term: CompiledTerm, point: Array, point_gradient: Array, gradient: Array
) -> None:
    """From the gradient in the point, the term's part of the `gradient` in the position."""
    start = term.effects_start
    _rotate(term.rotation, False, point_gradient[start:], term.effects, len(term.effects))
    backward(term.space, term.factor, gradient[start:], term.factor_gradient)
    _subtract_transposed(core.coupling, start, term.linear, point_gradient)
    start = term.variances_start
    factor_backward(
        point[start:], term.priors, term.lkj_shapes, term.factor, term.factor_gradient, gradient[start:]
    )


@uncounted
def _order_thresholds(core: CompiledCore, point: Array) -> float:
    """Make each gap d between thresholds g exp(d / g - 1), where g is its typical size.

    That is positive, and the identity to first order at g. Returns the log Jacobian.
    """
    total = 0.0
    previous = point[core.thresholds_start]
    for k in range(len(core.typical_gaps)):
        index = core.thresholds_start + k + 1
        exponent = (previous - point[index]) / core.typical_gaps[k] - 1
        previous = point[index]
        point[index] = point[index - 1] - core.typical_gaps[k] * math.exp(exponent)
        total += exponent
    return total


@uncounted
def _thresholds_backward(core: CompiledCore, point: Array, gradient: Array) -> None:
    """Carry the gradient back through `_order_thresholds`, with that of its log Jacobian added."""
    of_later_thresholds = 0.0
    of_next_gap = 0.0
    for k in range(len(core.typical_gaps) - 1, -1, -1):
        index = core.thresholds_start + k + 1
        of_later_thresholds += gradient[index]
        of_gap = (1 - of_later_thresholds * (point[index - 1] - point[index])) / core.typical_gaps[k]
        gradient[index] = of_next_gap - of_gap
        of_next_gap = of_gap
    gradient[core.thresholds_start] += of_later_thresholds + of_next_gap


@vectorised
def _thresholds_are_ordered(core: CompiledCore, point: Array) -> bool:
    """Whether thresholds that depend on non-parallel terms are in order in every row."""
    width, rows = core.nonparallel_rows.shape
    for threshold in range(core.threshold_count - 1):
        gaps = np.zeros(rows)
        start = core.thresholds_start + threshold * width
        for j in range(width):
            difference = point[start + j] - point[start + width + j]
            for i in range(rows):
                gaps[i] += difference * core.nonparallel_rows[j, i]
        for i in range(rows):
            if gaps[i] < 0:
                return False
    return True


@uncounted
def _residual(matrix: CompressedRows, first: int, base: Array, vector: Array, out: Array) -> None:
    """out = base - matrix @ vector, for the rows from `first` on."""
    starts, columns, values = matrix
    for row in range(len(out)):
        total = base[first + row]
        for entry in range(starts[first + row], starts[first + row + 1]):
            total -= values[entry] * vector[columns[entry]]
        out[row] = total


@uncounted
def _subtract_transposed(matrix: CompressedRows, first: int, vector: Array, out: Array) -> None:
    """out -= matrix' vector, for the rows from `first` on."""
    starts, columns, values = matrix
    for row in range(len(vector)):
        weight = vector[row]
        for entry in range(starts[first + row], starts[first + row + 1]):
            out[columns[entry]] -= values[entry] * weight


@uncounted
def _multiply(matrix: Array, transpose: bool, vector: Array, out: Array) -> None:
    """out = matrix @ vector, or matrix' vector, on as many entries as the square matrix has columns."""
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
        _multiply(rotation, transpose, source[start:], out[start:])
