"""A first geometry, from Newton's method on the coefficients and effects and Laplace's on the variances."""

import numpy as np

from oddsmith.bayes import density
from oddsmith.bayes.geometry import Geometry
from oddsmith.bayes.target import Target, bound_density
from oddsmith.data.columns import Array
from oddsmith.estimation.newton import Evaluation, quasi_newton
from oddsmith.estimation.subspace import Subspace


def settled(target: Target, coefficients: Array) -> Geometry:
    """A geometry near the posterior's mode, climbing from these working coefficients."""
    places = target.places
    point, scales = np.zeros(places.size), np.zeros(places.size - places.linear)
    point[: places.coefficients] = coefficients
    for own in places.terms:
        # Half of the predictor's natural size, or of the prior's scale if that is less.
        sizes = np.resize(np.linalg.norm(own.term.whitening, axis=1), own.term.size)
        shares = np.minimum(sizes / target.variance_priors(own)[0][:, 2], 1.0) / 2
        point[own.sds] = np.log(np.expm1(shares))
        scales[own.sds.start - places.linear : own.correlations.stop - places.linear] = own.groups**-0.5
    geometry = _climbed(target, point, scales)
    for _ in range(6 if places.terms else 0):
        moves = _variance_moves(target, geometry)
        point = geometry.centre.copy()
        point[places.linear :] += scales * moves
        geometry = _climbed(target, point, scales)
        if np.abs(moves).max() < 1:
            break
    return geometry


def _climbed(target: Target, point: Array, scales: Array) -> Geometry:
    """Newton's method at fixed variances. The point at position zero is the end of a full step."""
    linear, precisions = target.places.linear, target.precisions(point)

    def height(handle: density.Handle, trial: Array) -> float:
        effects = (own.effects_of(trial) for own in target.places.terms)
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
    log_density, linear = bound_density(target.handle(geometry)), target.places.linear

    def marginal(moves: Array, order: int) -> Evaluation:
        value, gradient = log_density(np.concatenate([np.zeros(linear), moves]))
        return Evaluation(value, gradient[linear:])

    count = len(geometry.scales)
    return quasi_newton(marginal, np.zeros(count), Subspace.whole(count), 0.01, np.eye(count), 50).point
