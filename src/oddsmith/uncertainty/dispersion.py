"""How widely Poisson counts or grouped counts of levels scatter, against what their means imply."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import Note
from oddsmith.estimators.objective import Estimate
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
        informative_df: The df without the cells that are certain to be empty, and their infinite coefficients.
    """

    pearson: float
    df: float
    sparse: float
    z: float
    quadratic_z: float = np.nan
    quadratic_dispersion: float = np.nan
    informative_df: float = np.nan

    @property
    def dispersion(self) -> float:
        return self.pearson / self.df if self.df > 0 else np.nan

    @property
    def p_value(self) -> float:
        return one_sided(self.z)

    @property
    def overdispersion(self) -> float | None:
        """The dispersion of the first test that finds one large enough to matter, if either does."""
        dispersion = self.pearson / self.informative_df
        if dispersion > HARMLESS_DISPERSION and self.p_value < _LEVEL:
            return dispersion
        if self.quadratic_dispersion > HARMLESS_DISPERSION and one_sided(self.quadratic_z) < _QUADRATIC_LEVEL:
            return self.quadratic_dispersion
        return None


class RowScatter(NamedTuple):
    """Each row's `pearson` χ² on `free` degrees of freedom, (n,).

    `excess` is that less its mean and its regression on y. It then has the variance 2 × free × `visible`,
    however small the counts are (Dean, 1992).
    """

    pearson: Array
    excess: Array
    free: Array
    visible: Array | float


class _Sums(NamedTuple):
    """Sums of `RowScatter` over rows. The `sized_` ones weigh each row by its mean or its trials."""

    rows: float
    sparse_rows: float
    pearson: float
    free: float
    excess: float
    variance: float
    sized_free: float
    sized_excess: float
    sized_variance: float

    def tested(self, df: float, coefficients: float) -> Scatter:
        """Given how many finite `coefficients` or absorbed effects were fitted to these rows."""
        sparse = self.sparse_rows / self.rows
        informative_df = self.free - coefficients
        if not (self.variance > 0 and informative_df > 0):
            return Scatter(self.pearson, df, sparse, np.nan)
        # Each coefficient has taken 1 from the sum, or less in rows of few trials.
        excess = self.excess + coefficients * self.variance / (2 * self.free)
        return Scatter(
            self.pearson,
            df,
            sparse,
            z=excess / self.variance**0.5,
            quadratic_z=self.sized_excess / self.sized_variance**0.5,
            quadratic_dispersion=1 + self.sized_excess / self.sized_free,
            informative_df=informative_df,
        )


def scatter(likelihood: Likelihood, estimate: Estimate, df: float) -> Scatter:
    """For a family whose mean fixes its variance, with `df` residual degrees of freedom."""
    coefficients = estimate.parameters
    model = likelihood.model
    grouped = model.distribution.outcome.grouped

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros(len(_Sums._fields))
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

    sums = _Sums(*likelihood.executor.sum(of_chunk)[0].tolist())
    finite = len(estimate.space.free)
    if not model.distribution.traits.joint:
        # With a separate model for each level, one of them all but follows from the others.
        return sums.tested(df, finite * (1 - 1 / len(model.distribution.outcome.levels)))
    # Absorbed effects are not among the parameters, but `df` allows for them.
    return sums.tested(df, max(finite, sums.free - df))


@vectorised
def _scatter_sums(observed: Array, means: Array, weights: Array, grouped: bool) -> tuple[float, ...]:
    """`_Sums` of counts (cells, n). Grouped counts have probabilities as `means`."""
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


def poisson_scatter(counts: Array, rate: Array, only_positive: bool) -> RowScatter:
    """That of Poisson counts (n,), or of `only_positive` ones about the mean of the truncated distribution."""
    mean = variance = rate
    if only_positive:
        mean = rate / -np.expm1(-rate)
        variance = np.where(counts > 0, mean * (1 + rate - mean), 0.0)
    is_free = variance > EMPTY_CELL
    error = counts - mean
    pearson = np.where(is_free, error**2 / variance, 0.0)
    excess = np.where(is_free, pearson - error / variance - 1, 0.0)
    return RowScatter(pearson, excess, 1.0 * is_free, 1.0)


def scatter_of_positive_counts(likelihood: Likelihood, estimate: Estimate) -> Scatter:
    """For Poisson counts whose zeros are inflated or cut off.

    In all such models a positive count is a truncated Poisson one. The zeros are left out, since their distance
    from the other counts makes up most of the variance, and would hide any excess.
    """
    model = likelihood.model
    coefficients = estimate.parameters

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros(len(_Sums._fields))
        for block in model.blocks(chunk):
            with np.errstate(all="ignore"):
                rate = np.exp(model.linear(block.predictors, coefficients)[0])
                pearson, excess, free, _ = poisson_scatter(block.y[0], rate, only_positive=True)
            size = np.where(free > 0, rate, 0.0)
            plain = [np.ones(len(block)), rate < _SPARSE_CELL, pearson, free, excess, 2 * free]
            sized = [size, size * excess, 2 * size**2]
            totals += block.weighted(np.array([*plain, *sized])).sum(axis=1)
        return [totals]

    sums = _Sums(*likelihood.executor.sum(of_chunk)[0].tolist())
    count_coefficients = int((estimate.space.free < model.layout.sections[0].stop).sum())
    return sums.tested(sums.free - count_coefficients, count_coefficients)


def overdispersion_advice(likelihood: Likelihood, estimate: Estimate, df: float) -> tuple[Note, ...]:
    """For errors that were asked to ignore it, a note if the overdispersion is both large and beyond doubt."""
    measured = scatter(likelihood, estimate, df)
    dispersion = measured.overdispersion
    if not (dispersion and dispersion > _GRAVE_DISPERSION and measured.p_value < _BEYOND_DOUBT):
        return ()
    consequence = "so these standard errors and p-values are too small"
    remedy = f"Leave out {mention.option('vcov')}, or use"
    return (overdispersion_note(likelihood, dispersion, consequence, remedy),)


def overdispersion_note(likelihood: Likelihood, dispersion: float, consequence: str, remedy: str) -> Note:
    """The `remedy` is the start of a sentence that ends with a better model."""
    distribution = likelihood.model.distribution
    if not distribution.outcome.grouped:
        alternative = 'the "negbin" family'
    elif len(distribution.outcome.levels) == 2:
        alternative = 'the "betabinomial" family'
    elif distribution.traits.joint:
        alternative = "a group term such as (1 | row)"
    else:
        alternative = 'the "multinomial" family with a group term such as (1 | row)'
    message = (
        f"The counts are overdispersed: they vary {dispersion:.3g} times as much as the model expects, "
        f"{consequence}."
    )
    return Note.advising("overdispersion", (), message, f"{remedy} {alternative}.")
