"""Whether Poisson or grouped counts scatter more than their means and their groups' effects allow."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model
from oddsmith.uncertainty.components.group_traces import leverages
from oddsmith.uncertainty.components.residual import Overdispersion
from oddsmith.uncertainty.dispersion import HARMLESS_DISPERSION, OVERDISPERSION_LEVELS
from oddsmith.uncertainty.wald import one_sided


@dataclass(frozen=True, eq=False)
class Excess:
    """The `score` of each of the `components` where there is no overdispersion, and whether some `is_shown`.

    `efficiency` is the share of their information that is left, given how unevenly the rows scatter.
    """

    components: Overdispersion
    score: Array
    is_shown: bool
    efficiency: float


def excess_scatter(objective: Marginal, parameters: Array, components: Overdispersion) -> Excess | None:
    """Dean's (1992) score tests, about the conditional modes. None if those cannot be found.

    The group effects absorb as much of a row's excess as its leverage, so that is added back.
    """
    sums = objective.summed(partial(_shard_sums, components), parameters)
    if sums is None:
        return None
    excess, variance, residuals, totals, moments = sums
    coefficients = objective.likelihood.model.layout.size
    with np.errstate(all="ignore"):
        # Each coefficient has taken about one residual's worth from the sum.
        corrected = excess + coefficients * totals / residuals
        statistics = corrected / np.sqrt(variance)
        dispersions = 1 + corrected / totals
        # Grouped counts have one component, and so only the first test.
        tests = zip(statistics, dispersions, OVERDISPERSION_LEVELS, strict=False)
        is_shown = residuals > coefficients + 1 and any(
            one_sided(z) < level and dispersion > HARMLESS_DISPERSION for z, dispersion, level in tests
        )
        return Excess(components, excess / 2, is_shown, _efficiency(*moments))


def _efficiency(weight: float, first: float, second: float, dimensions: float) -> float:
    """A χ² variable's squared coefficient of variation, over that of the rows' Pearson statistics.

    The arguments are weighted sums over the rows: of 1, of the statistic, of its square, and of its df.
    """
    mean = first / weight
    return float(np.fmin(2 * weight / dimensions / (second / weight / mean**2 - 1), 1.0))


def _shard_sums(
    components: Overdispersion, shard: Shard, model: Model, mode: Mode
) -> tuple[Array, Array, float, Array, Array]:
    """Twice the score, its variance, the residual df in all and by component, and `_efficiency`'s sums."""
    y = shard.chunk.y
    weights = np.ones(y.shape[1]) if shard.chunk.weights is None else shard.chunk.weights
    pearson, excess, free, visible = components.scatter(y, mode.eta)
    leverage = leverages(shard, mode, mode.loadings, mode.factor.reverse()) * (free > 0)
    residuals = (weights * free - leverage) * visible
    multipliers = components.multipliers(y, mode.eta, shard.predictors(model))
    influence = weights * (free > 0) * multipliers[-1] ** 2
    return (
        multipliers @ (weights * excess + leverage * visible),
        2 * multipliers**2 @ residuals,
        float((weights * free - leverage).sum()),
        multipliers @ residuals,
        np.array([np.ones(len(free)), pearson, pearson**2, free]) @ influence,
    )
