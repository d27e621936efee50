"""A first geometry, from Newton's method on the coefficients and effects and Laplace's on the variances."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes import density
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.target import Target, bound_density
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace


def settled(target: Target, coefficients: Array) -> Geometry:
    """A geometry near the posterior's mode, climbing from these working coefficients."""
    indices = target.indices
    point, scales = np.zeros(indices.size), np.zeros(indices.size - indices.linear)
    point[: indices.coefficients] = coefficients
    for own in indices.terms:
        # Half of the predictor's natural size, or of the prior's scale if that is less.
        sizes = np.resize(np.linalg.norm(own.term.whitening, axis=1), own.term.size)
        shares = np.minimum(sizes / target.variance_priors(own)[0][:, 2], 1.0) / 2
        point[own.sds] = np.log(np.expm1(shares))
        scales[own.sds.start - indices.linear : own.correlations.stop - indices.linear] = own.groups**-0.5
    geometry = _climbed(target, point, scales)
    for _ in range(6 if indices.terms else 0):
        moves = _variance_moves(target, geometry)
        point = geometry.centre.copy()
        point[indices.linear :] += scales * moves
        geometry = _climbed(target, point, scales)
        if np.abs(moves).max() < 1:
            break
    return geometry


def _climbed(target: Target, point: Array, scales: Array) -> Geometry:
    """Newton's method at fixed variances. The point at position zero is the end of a full step."""
    linear, precisions = target.indices.linear, target.precisions(point)

    def height(handle: density.Handle, trial: Array) -> float:
        effects = (own.effects_of(trial) for own in target.indices.terms)
        penalty = sum(np.sum(b * (precision @ b)) for b, precision in zip(effects, precisions, strict=True))
        return density.log_joint(handle, trial, np.zeros(len(trial))) - penalty / 2

    for _ in range(60):
        geometry = target.geometry(point[None], point[linear:], scales)
        handle, step = target.handle(geometry), np.zeros((1, len(point)))
        density.to_points(handle, step)
        step = np.where(np.arange(len(point)) < linear, step[0] - point, 0.0)
        here = height(handle, point)
        trials = ((length, height(handle, point + length * step) - here) for length in 0.5 ** np.arange(40))
        length, gain = next((trial for trial in trials if trial[1] > 0), (0.0, 0.0))
        if gain < 0.1 * length or not length:
            break
        point = point + length * step
    return geometry


def _variance_moves(target: Target, geometry: Geometry) -> Array:
    """With the other coordinates at zero, the density is Laplace's approximation to that of the variances."""
    log_density, linear = bound_density(target.handle(geometry)), target.indices.linear

    def marginal(moves: Array, order: int) -> Evaluation:
        value, gradient = log_density(np.concatenate([np.zeros(linear), moves]))
        return Evaluation(value, gradient[linear:])

    count = len(geometry.scales)
    return bfgs(marginal, np.zeros(count), Subspace.whole(count), 0.01, np.eye(count), 50).point
