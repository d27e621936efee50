"""A shard's marginal log-likelihood and its exact gradient.

Laplace's approximation is h(û) - log det L. Quadrature replaces h(û) by an average over the nodes
û + L'⁻¹z. Either depends on the parameters directly, through û and through H = LL'. The last two are
followed in reverse: one contraction with the rows' third derivatives, and one more solve with H.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import loops
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.quadrature import integrate
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model

# Central differences of the analytic curvature with this step are exact to about nine digits.
_STEP = 1e-4


def log_likelihood(shard: Shard, model: Model, mode: Mode, points: int) -> tuple[float, Array]:
    """The value, and its gradient in the coefficients and then the variance parameters."""
    average = None if points == 1 else integrate(shard, model, mode, points)
    halved = mode.factor.reverse(None if average is None else average.seeds)
    spread, variance = loops.leverages(mode.loadings, halved, shard.indices, shard.cells)
    pull = _third_derivatives(shard, model, mode.eta, variance)
    push = shard.transposed(mode.loadings, pull, (average or mode).score.copy())
    shift = mode.factor.solve(push)
    moves = shard.moved(np.zeros(variance.shape[1:]), mode.loadings, shift)
    for m, move in enumerate(moves):
        pull -= mode.curvature[:, m] * move
    total = pull + (average or mode).gradient
    pulls, effects = (total if average is None else pull, mode.gradient), (mode.effects, shift)
    slopes = loops.root_slopes(shard.design, mode.curvature, spread, pulls, effects, shard.index, shard.cells)
    gradient = np.zeros(model.layout.size + shard.structure.size)
    gradient[model.layout.size :] = (slopes if average is None else slopes + average.slopes)[
        shard.structure.entries
    ]
    shard.predictors(model).add_transposed(total, gradient)
    # The last term takes the value the rest of the way to the exact mode.
    return (average or mode).height - mode.factor.half_log_determinant + mode.score @ shift, gradient


def _third_derivatives(shard: Shard, model: Model, eta: Array, variance: Array) -> Array:
    """The derivative (K, n) of -trace(variance W) / 2 in eta.

    Third derivatives are symmetric, so only the few predictors that have group effects need to move.
    """
    step, out = _STEP * model.distribution.parts[0].unit, np.zeros(eta.shape)
    for m in range(len(variance)):
        moved = eta.copy()
        moved[m] += step
        above = shard.derivatives(model, moved)[2]
        moved[m] -= 2 * step
        loops.add_third(above, shard.derivatives(model, moved)[2], variance[m], -0.25 / step, out)
    return out
