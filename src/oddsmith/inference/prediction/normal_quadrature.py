"""Nodes and weights for averaging a prediction over normally distributed group effects."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families import Distribution


@dataclass(frozen=True)
class Accuracy:
    """How much work a rule may take."""

    nodes: int  # half the number of nodes of a Gauss-Hermite or Sobol rule
    trapezoid_dimensions: int  # the most dimensions for evenly spaced nodes
    hermite_dimensions: int  # and for Gauss-Hermite nodes; beyond them come Sobol's
    step_factor: float  # multiplies the gap between evenly spaced nodes
    half_width: float  # how many standard deviations those cover on either side
    least_weight: float  # the corners of a grid that weigh less are dropped


FINE = Accuracy(1_024, 2, 5, step_factor=1, half_width=7, least_weight=1e-10)
# Every posterior draw needs an average of its own, whose error need only be below the Monte Carlo error.
ROUGH = Accuracy(64, 1, 4, step_factor=2.5, half_width=4, least_weight=1e-6)

# The gap between nodes, in units of the linear predictor, that resolves a probability's rise from 0 to 1.
_PREDICTOR_STEP = 0.6
# The same for the probability of a very large count, which is a narrow peak.
_LEAST_COUNT_STEP = 0.12
# The gap in standard deviations: small enough to resolve the normal density, and large enough to bound the work.
_LONGEST_STEP = 0.8
_SHORTEST_STEP_ON_A_LINE = 0.01
_SHORTEST_STEP_ON_A_GRID = 0.15
# The integrand of a mean count peaks `spread` standard deviations out. The rule follows it this far at most.
_FARTHEST_TAIL = 20


def normal_rule(
    distribution: Distribution, dimensions: int, spread: float, accuracy: Accuracy
) -> tuple[Array, Array]:
    """Standard normal nodes (nodes, dimensions) and weights, for effects of standard deviation `spread`.

    Probabilities turn from 0 to 1 within a few units of a predictor, however wide the effects are. The
    trapezoidal rule resolves that with far fewer nodes than Gauss-Hermite's, whose gaps shrink slowly.
    """
    if dimensions > accuracy.hermite_dimensions:
        return _sobol_rule(dimensions, accuracy.nodes)
    if dimensions > accuracy.trapezoid_dimensions:
        line, weights = np.polynomial.hermite_e.hermegauss(round((2 * accuracy.nodes) ** (1 / dimensions)))
    else:
        line = _even_nodes(distribution, dimensions, spread, accuracy)
        weights = np.exp(-(line**2) / 2)
    grid = np.indices((len(line),) * dimensions).reshape(dimensions, -1)
    products = weights[grid].prod(axis=0) / weights.sum() ** dimensions
    kept = products > (accuracy.least_weight if dimensions > 1 else 0)
    return line[grid].T[kept], products[kept] / products[kept].sum()


def _even_nodes(distribution: Distribution, dimensions: int, spread: float, accuracy: Accuracy) -> Array:
    outcome = distribution.outcome
    half_width = accuracy.half_width
    if outcome.levels:
        predictor_step = _PREDICTOR_STEP * dimensions
    else:
        # As a function of the log mean, the probability of a count y has the width 1 / sqrt(y).
        peak_step = 2 * _PREDICTOR_STEP / np.sqrt(outcome.highest)
        predictor_step = np.clip(peak_step, _LEAST_COUNT_STEP, _PREDICTOR_STEP)
        half_width += min(2 * spread, _FARTHEST_TAIL)
    shortest = _SHORTEST_STEP_ON_A_LINE if dimensions == 1 else _SHORTEST_STEP_ON_A_GRID
    step = np.clip(predictor_step * accuracy.step_factor / spread, shortest, _LONGEST_STEP)
    count = np.ceil(half_width / step)
    return step * np.arange(-count, count + 1)


def _sobol_rule(dimensions: int, count: int) -> tuple[Array, Array]:
    """Quasi-Monte Carlo: `count` scrambled Sobol points and their mirror images, with equal weights."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, seed=0).random(count))
    return np.concatenate([half, -half]), np.full(2 * count, 0.5 / count)
