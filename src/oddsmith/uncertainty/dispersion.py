"""How widely Poisson counts or grouped counts of levels scatter, against what their means imply."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import Note
from oddsmith.model.likelihood import Likelihood
from oddsmith.uncertainty.wald import one_sided


@dataclass(frozen=True)
class Scatter:
    """Pearson's χ² on `df`, and the share of its cells that are `sparse`, with an expected count below 5.

    `z` is the score test of a dispersion of 1. It sums ((y - e)² - y) / e over the cells, plus 1 for
    each row of grouped counts: unlike Pearson's χ², that has a known variance however small the cells are.
    """

    pearson: float
    df: float
    sparse: float
    z: float

    @property
    def dispersion(self) -> float:
        return self.pearson / self.df if self.df > 0 else np.nan

    @property
    def p_value(self) -> float:
        return one_sided(self.z)


def scatter(likelihood: Likelihood, coefficients: Array, df: float) -> Scatter:
    model = likelihood.model
    grouped = model.distribution.outcome.grouped

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = np.zeros(6)
        for start, stop in model.spans(len(chunk)):
            observed = chunk.y[..., start:stop]
            outputs = model.responses(chunk.values, start, stop, coefficients)
            expected = np.array([mean for mean, _, _ in outputs])
            if len(expected) < len(observed):
                expected = np.concatenate([1 - expected, expected])
            trials = observed.sum(axis=0) if grouped else np.inf
            expected *= trials if grouped else 1
            # Under separation some cells are certain to be empty, and say nothing.
            open_ = expected > 1e-200
            inverse = np.divide(1.0, expected, out=0 * expected, where=open_)
            pearson, free = ((observed - expected) ** 2 * inverse).sum(axis=0), open_.sum(axis=0) - grouped
            excess = pearson - (observed * inverse).sum(axis=0) + grouped
            sparse = (expected < 5).mean(axis=0)
            terms = np.array(
                [pearson, excess, 2 * free * (1 - 1 / trials), free, sparse, np.ones(stop - start)]
            )
            totals += terms.sum(axis=1) if chunk.weights is None else terms @ chunk.weights[start:stop]
        return [totals]

    pearson, excess, variance, free, sparse, rows = likelihood.executor.sum(of_chunk)[0].tolist()
    if not (variance > 0 and df > 0):
        return Scatter(pearson, df, sparse / rows, np.nan)
    # Each coefficient that was estimated has taken 1 from the sum, or less in rows of few trials.
    excess += model.layout.size * variance / (2 * free)
    return Scatter(pearson, df, sparse / rows, excess / variance**0.5)


def overdispersion_advice(likelihood: Likelihood, coefficients: Array, df: float) -> tuple[Note, ...]:
    """A note if the scatter is both large enough to matter and beyond doubt."""
    found = scatter(likelihood, coefficients, df)
    if not (found.dispersion > 1.25 and found.p_value < 0.001):
        return ()
    grouped = likelihood.model.distribution.outcome.grouped
    other = "a group term such as (1 | row)" if grouped else 'the "negbin" family'
    message = (
        f"The counts are overdispersed: Pearson χ² / df is {found.dispersion:.3g} where the model expects 1, so "
        f'these standard errors and p-values are too small. Use {other}, vcov="quasi" or vcov="robust".'
    )
    return (Note("overdispersion", (), message),)
