"""How widely Poisson counts or grouped counts of levels scatter, against what their means imply."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import Note
from oddsmith.families import Counts
from oddsmith.model.likelihood import Likelihood
from oddsmith.runtime import vectorised
from oddsmith.uncertainty.wald import one_sided

# Variances that are too small by less than this factor leave a 95% interval with over 94.4%.
HARMLESS_DISPERSION = 1.05
# The levels at which the two score tests show overdispersion. A false alarm costs only a little efficiency.
_LEVEL, _QUADRATIC_LEVEL = OVERDISPERSION_LEVELS = 0.05, 0.01
# Errors that were asked to ignore overdispersion get a note only above this dispersion, and below this p-value.
_GRAVE_DISPERSION = 1.25
_BEYOND_DOUBT = 0.001
# Under separation some cells are certain to be empty. Those with less than this expected say nothing.
EMPTY_CELL = 1e-200
# Cochran's rule calls a cell sparse below this expected count.
_SPARSE_CELL = 5


@dataclass(frozen=True)
class Scatter:
    """Pearson's χ² on `df`, and the share of its cells that are `sparse`, with an expected count below 5.

    Attributes:
        z: The score test against a variance in proportion to the model's. It sums ((y - e)² - y) / e over the
            cells, plus 1 for each row of grouped counts: unlike Pearson's χ², that has a known variance however
            small the cells are (Dean, 1992).
        quadratic_z: The same against a variance that grows with the square of the mean or the trials, by which
            it weighs each row (Dean and Lawless, 1989).
        quadratic_dispersion: The dispersion under those weights.
    """

    pearson: float
    df: float
    sparse: float
    z: float
    quadratic_z: float = np.nan
    quadratic_dispersion: float = np.nan

    @property
    def dispersion(self) -> float:
        return self.pearson / self.df if self.df > 0 else np.nan

    @property
    def p_value(self) -> float:
        return one_sided(self.z)

    @property
    def shows_overdispersion(self) -> bool:
        """Whether either test finds a dispersion that is large enough to matter."""
        proportional = self.dispersion > HARMLESS_DISPERSION and self.p_value < _LEVEL
        quadratic = (
            self.quadratic_dispersion > HARMLESS_DISPERSION and one_sided(self.quadratic_z) < _QUADRATIC_LEVEL
        )
        return proportional or quadratic


def scatter(likelihood: Likelihood, coefficients: Array, df: float) -> Scatter:
    """For a family whose mean fixes its variance, with `df` residual degrees of freedom."""
    model = likelihood.model
    grouped = model.distribution.outcome.grouped

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros(9)
        for block in model.blocks(chunk):
            if model.picks_sets:
                outputs = model.responses(chunk.values, block.start, block.start + len(block), coefficients)
                means = np.array([mean for mean, _, _ in outputs])
            else:
                eta = model.linear(block.predictors, coefficients)
                means = np.array(
                    [model.distribution.response(output, eta)[0] for output in model.distribution.outputs]
                )
            if len(means) < len(block.y):
                means = np.concatenate([1 - means, means])
            weights = np.ones(len(block)) if block.weights is None else block.weights
            totals += _scatter_sums(block.y, means, weights, grouped)
        return [totals]

    sums = likelihood.executor.sum(of_chunk)[0].tolist()
    rows, sparse, pearson, free, excess, variance, sized_free, sized_excess, sized_variance = sums
    if not (variance > 0 and df > 0):
        return Scatter(pearson, df, sparse / rows, np.nan)
    # Each coefficient or absorbed effect has taken 1 from the sum, or less in rows of few trials.
    excess += max(model.layout.size, free - df) * variance / (2 * free)
    quadratic = sized_excess / sized_variance**0.5, 1 + sized_excess / sized_free
    return Scatter(pearson, df, sparse / rows, excess / variance**0.5, *quadratic)


@vectorised
def _scatter_sums(observed: Array, means: Array, weights: Array, grouped: bool) -> tuple[float, ...]:
    """The sums that `scatter` names, over counts (cells, n). Grouped counts have probabilities as `means`."""
    cells = len(observed)
    rows = sparse = pearson = free = excess = variance = sized_free = sized_excess = sized_variance = 0.0
    for i in range(len(weights)):
        trials = 0.0 if grouped else 1.0
        for cell in range(cells if grouped else 0):
            trials += observed[cell, i]
        row_excess, row_free = 1.0 * grouped, -1.0 * grouped
        for cell in range(cells):
            expected = means[cell, i] * trials
            sparse += weights[i] * (expected < _SPARSE_CELL) / cells
            if expected > EMPTY_CELL:
                square = (observed[cell, i] - expected) ** 2
                pearson += weights[i] * square / expected
                row_excess += (square - observed[cell, i]) / expected
                row_free += 1
        row_variance = 2 * row_free * (1 - 1 / trials if grouped else 1.0)
        size = trials if grouped else means[0, i]
        rows += weights[i]
        free += weights[i] * row_free
        excess += weights[i] * row_excess
        variance += weights[i] * row_variance
        sized_free += weights[i] * size * row_free
        sized_excess += weights[i] * size * row_excess
        sized_variance += weights[i] * size**2 * row_variance
    return rows, sparse, pearson, free, excess, variance, sized_free, sized_excess, sized_variance


def scatter_with_modified_zeros(likelihood: Likelihood, coefficients: Array, df: float) -> Scatter:
    """For Poisson counts whose zeros are inflated or cut off. Pearson's χ² is judged by its terms' own spread."""
    model = likelihood.model
    distribution = model.distribution
    assert isinstance(distribution, Counts)

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros(3)
        for block in model.blocks(chunk):
            eta = model.linear(block.predictors, coefficients)
            with np.errstate(all="ignore"):
                squares = (block.y[0] - distribution.response(0, eta)[0]) ** 2 / distribution.variance(eta)
            squares = np.where(np.isfinite(squares), squares, 1.0)
            totals += block.weighted(np.array([np.ones(len(block)), squares, squares**2])).sum(axis=1)
        return [totals]

    rows, pearson, fourth_powers = likelihood.executor.sum(of_chunk)[0].tolist()
    variance = fourth_powers - pearson**2 / rows
    return Scatter(pearson, df, np.nan, (pearson - df) / variance**0.5 if variance > 0 else np.nan)


def overdispersion_advice(likelihood: Likelihood, coefficients: Array, df: float) -> tuple[Note, ...]:
    """For errors that were asked to ignore it, a note if the overdispersion is both large and beyond doubt."""
    measured = scatter(likelihood, coefficients, df)
    if not (measured.dispersion > _GRAVE_DISPERSION and measured.p_value < _BEYOND_DOUBT):
        return ()
    consequence = "so these standard errors and p-values are too small. Leave out vcov, or use"
    return (overdispersion_note(likelihood, measured, consequence),)


def overdispersion_note(likelihood: Likelihood, measured: Scatter, consequence: str) -> Note:
    outcome = likelihood.model.distribution.outcome
    if not outcome.grouped:
        alternative = 'the "negbin" family'
    else:
        alternative = (
            'the "betabinomial" family' if len(outcome.levels) == 2 else "a group term such as (1 | row)"
        )
    message = (
        f"The counts are overdispersed: Pearson's chi-squared over its df is {measured.dispersion:.3g} where the "
        f"model expects 1, {consequence} {alternative}."
    )
    return Note("overdispersion", (), message)
