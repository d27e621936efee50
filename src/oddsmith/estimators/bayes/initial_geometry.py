"""A first geometry, from Newton's method on the coefficients and effects and Laplace's on the variances."""

from collections.abc import Sequence

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes import density
from oddsmith.estimators.bayes.compiled_model import CompiledModel
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.indices import ParameterIndices
from oddsmith.estimators.bayes.log_posterior import LogPosterior
from oddsmith.estimators.bayes.log_priors import SCALE
from oddsmith.optimize.bfgs import bfgs
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace

# The pilot runs refine the geometry, so a rough mode is enough. The tolerances are in log density.
_NEWTON_TOLERANCE = 0.1
_VARIANCE_TOLERANCE = 0.01
_MOST_NEWTON_STEPS = 60
_MOST_HALVINGS = 40
_MOST_VARIANCE_STEPS = 50
_MOST_ALTERNATIONS = 6


def initial_geometry(log_posterior: LogPosterior, coefficients: Array) -> Geometry:
    """A geometry near the posterior's mode, which is sought from these working coefficients."""
    indices = log_posterior.indices
    point, scales = _starting_point(log_posterior, coefficients)
    geometry = _at_conditional_mode(log_posterior, point, scales)
    for _ in range(_MOST_ALTERNATIONS if indices.terms else 0):
        shifts = _variance_mode(log_posterior, geometry)
        point = geometry.centre.copy()
        point[indices.linear :] += scales * shifts
        geometry = _at_conditional_mode(log_posterior, point, scales)
        if np.abs(shifts).max() < 1:
            break
    return geometry


def _starting_point(log_posterior: LogPosterior, coefficients: Array) -> tuple[Array, Array]:
    """A point with no group effects, and a guess of the unconstrained variances' posterior SDs."""
    indices = log_posterior.indices
    point = np.zeros(indices.size)
    point[: indices.coefficients] = coefficients
    scales = np.zeros(indices.size)
    for term in indices.terms:
        # Half of the linear predictor's natural size, or of the prior's scale if that is less.
        natural_sizes = np.resize(np.linalg.norm(term.term.whitening, axis=1), term.term.size)
        prior_scales = log_posterior.variance_priors(term)[0][:, SCALE]
        relative_sds = np.minimum(natural_sizes / prior_scales, 1.0) / 2
        point[term.sds] = np.log(np.expm1(relative_sds))  # the inverse of the softplus
        scales[term.variances] = term.groups**-0.5
    return point, scales[indices.linear :].copy()


def _at_conditional_mode(log_posterior: LogPosterior, point: Array, scales: Array) -> Geometry:
    """Newton's method with step halving, at fixed variances."""
    indices = log_posterior.indices
    precisions = log_posterior.precisions(point)
    for _ in range(_MOST_NEWTON_STEPS):
        geometry = log_posterior.geometry(point[None], point[indices.linear :], scales)
        model = log_posterior.compiled(geometry)
        step = _newton_step(model, indices, point)
        current = _log_conditional(model, indices, precisions, point)
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            gain = _log_conditional(model, indices, precisions, point + length * step) - current
            if gain > 0:
                break
        if not gain >= _NEWTON_TOLERANCE * length:
            break
        point = point + length * step
    return geometry


def _newton_step(model: CompiledModel, indices: ParameterIndices, point: Array) -> Array:
    """The point at position zero is the mode of the quadratic approximation, and so the end of a full step."""
    end = np.zeros((1, indices.size))
    density.to_points(model, end)
    step = end[0] - point
    step[indices.linear :] = 0
    return step


def _log_conditional(
    model: CompiledModel, indices: ParameterIndices, precisions: Sequence[Array], point: Array
) -> float:
    """The log density of the coefficients and effects, given each term's inverse covariance."""
    penalty = 0.0
    for term, precision in zip(indices.terms, precisions, strict=True):
        effects = term.effects_of(point)
        penalty += np.sum(effects * (precision @ effects))
    return density.log_joint(model, point, np.zeros(len(point))) - penalty / 2


def _variance_mode(log_posterior: LogPosterior, geometry: Geometry) -> Array:
    """The variances' position at their mode.

    With the other coordinates at zero, the density is Laplace's approximation to their marginal one.
    """
    log_density = log_posterior.density(geometry)
    linear = log_posterior.indices.linear

    def marginal(variances: Array, order: int) -> Evaluation:
        value, gradient = log_density(np.concatenate([np.zeros(linear), variances]))
        return Evaluation(value, gradient[linear:])

    count = len(geometry.scales)
    whole = Subspace.whole(count)
    return bfgs(
        marginal, np.zeros(count), whole, _VARIANCE_TOLERANCE, np.eye(count), _MOST_VARIANCE_STEPS
    ).point
