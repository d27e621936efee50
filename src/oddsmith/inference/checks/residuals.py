"""Response, Pearson, deviance and randomised quantile residuals."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.families import Categorical, CorrelatedTrials, Counts, Numeric
from oddsmith.inference.checks.tallies import LONGEST_BLOCK, observed_counts, quantile_tallies
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictions import complements, mean_values
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.inference.prediction.simulation import generator
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem

KINDS = ("response", "pearson", "deviance", "quantile")


def _standardised(gaps: Array, variances: Array) -> Array:
    """A prediction that is certain and right, as under separation, has a residual of 0."""
    return np.where(gaps == 0, 0.0, gaps / np.sqrt(variances))


def _of_levels(
    distribution: Categorical, counts: Array, probabilities: Array, block: PredictionBlock, kind: str
) -> Array:
    """For `counts` and `probabilities` (levels, n). A response residual is a share less its probability."""
    trials = counts.sum(axis=0)
    shown = list(distribution.outputs)
    rests = complements(probabilities)
    gaps = (counts * rests - (trials - counts) * probabilities) / trials
    if kind == "response":
        return gaps[shown]
    if kind == "pearson":
        variances = probabilities * rests / trials
        if isinstance(distribution, CorrelatedTrials):
            variances *= _expected(block, lambda eta: distribution.variance_factor(_tiled(trials, eta), eta))
        return _standardised(gaps, variances)[shown]
    if kind == "deviance":
        has_direction = distribution.ordered or len(counts) == 2
        signs = np.where(distribution.ranks @ gaps < 0, -1.0, 1.0) if has_direction else 1.0
        return (signs * np.sqrt(_level_deviances(distribution, counts, probabilities, block)))[None]
    if distribution.outcome.grouped:

        def at_most(events: Array, eta: Array) -> Array:
            return distribution.events_cdf(_tiled(events, eta), _tiled(trials, eta), eta)

        return np.array([_expected(block, partial(at_most, counts[1] - less)) for less in (1, 0)])
    upto = (counts * probabilities.cumsum(axis=0)).sum(axis=0)
    return np.array([upto - (counts * probabilities).sum(axis=0), upto])


def _level_deviances(
    distribution: Categorical, counts: Array, probabilities: Array, block: PredictionBlock
) -> Array:
    """2 sum y log(y / (N p)), unless a row's trials are correlated."""
    from scipy.special import xlogy

    if isinstance(distribution, CorrelatedTrials):
        return _expected(block, lambda eta: distribution.deviance(_tiled(counts, eta), eta))
    terms = xlogy(counts, counts / counts.sum(axis=0)) - xlogy(counts, probabilities)
    return np.maximum(2 * terms.sum(axis=0), 0)


def _tiled(values: Array, eta: Array) -> Array:
    """The rows' values, once for each posterior draw that `eta` holds."""
    return np.tile(values, eta.shape[1] // values.shape[-1])


def _expected(block: PredictionBlock, function: Callable[[Array], Array]) -> Array:
    """A function of the predictors at the estimate, or its posterior mean."""
    return block.predictor.uncertainty.evaluate(
        linearised=lambda point: function(block.linear(point)),
        at_each=lambda points: mean_values(block, lambda eta: [(function(eta), eta, eta)])[0],
    )


def _of_numbers(distribution: Numeric, y: Array, block: PredictionBlock, kind: str) -> Array:
    """For the outcomes y (n,)."""
    mean = _expected(block, lambda eta: distribution.response(0, eta)[0])
    gaps = y - mean
    if kind == "response":
        return gaps[None]
    if kind == "pearson":

        def mean_square(eta: Array) -> Array:
            """Over posterior draws, the spread of the means adds to the variance."""
            return distribution.variance(eta) + (distribution.response(0, eta)[0] - _tiled(mean, eta)) ** 2

        return _standardised(gaps, _expected(block, mean_square))[None]
    if kind == "deviance":
        squares = _expected(block, lambda eta: distribution.deviance(_tiled(y, eta)[None], eta))
        return np.copysign(np.sqrt(squares), gaps)[None]

    def at_most(values: Array, eta: Array) -> Array:
        return distribution.cdf(_tiled(values, eta), eta)

    below = y - 1 if isinstance(distribution, Counts) else y
    return np.array([_expected(block, partial(at_most, values)) for values in (below, y)])


def of_chunk(predictor: Predictor, kinds: Sequence[str], chunk: Chunk) -> Array:
    """The residuals of each kind in turn, (columns, n). A quantile is still P(Y < y) and P(Y <= y)."""
    distribution = predictor.model.distribution
    levels = len(distribution.outcome.levels)
    rows = rows_of(chunk)
    pieces = []
    with np.errstate(all="ignore"):
        for span in predictor.spans(len(rows), levels, LONGEST_BLOCK):
            block = PredictionBlock(predictor, rows.span(span))
            if isinstance(distribution, Categorical):
                counts = observed_counts(chunk, span, levels)
                probabilities = mean_values(block, distribution.responses)
                of_kind = partial(_of_levels, distribution, counts, probabilities, block)
            else:
                of_kind = partial(_of_numbers, cast(Numeric, distribution), chunk.y[0, span], block)
            pieces.append(np.concatenate([of_kind(kind) for kind in kinds]))
    return np.concatenate(pieces, axis=1)


def why_no_quantiles(problem: Problem) -> str | None:
    outcome = problem.model.distribution.outcome
    if not problem.assumptions.include(Assumption.DISTRIBUTION):
        return "A quasi-likelihood fit has no distribution, and so no quantile residuals."
    if outcome.grouped and len(outcome.levels) > 2:
        return "Grouped counts of more than two levels have no quantile residuals."
    return None


def randomised(below: Array, upto: Array, random: np.random.Generator) -> Array:
    """Quantile residuals, from each row's P(Y < y) and P(Y <= y)."""
    from scipy.special import ndtri

    chance = below + random.random(len(below)) * (upto - below)
    # A distribution function cannot show a tail beyond about 8 standard deviations.
    return ndtri(np.clip(chance, 2.0**-53, 1 - 2.0**-53))


def residuals(
    problem: Problem,
    predictor: Predictor,
    with_drawn_effects: Callable[[np.random.Generator], Predictor],
    kind: str | None,
    seed: int | None,
) -> pd.DataFrame:
    """Quantile residuals take one draw of any group effects. Their estimates would lie too close to the rows."""
    require_choice("kind", kind or KINDS[0], KINDS)
    source = predictor.arranged(Source.fitted(problem, "residuals"), has_outcome=True)
    random = generator(seed, "residuals")
    obstacle = why_no_quantiles(problem)
    if obstacle and kind == "quantile":
        raise OddsmithError(mention.python_only(f'{obstacle} Use kind="pearson".'))
    kinds = [kind] if kind else KINDS[: 3 if obstacle else 4]
    distribution = predictor.model.distribution
    levels = distribution.outcome.levels if len(distribution.outputs) > 1 else ()
    names = [
        name
        for shown in kinds
        for name in ([f"{shown}[{level}]" for level in levels] if levels and shown in KINDS[:2] else [shown])
    ]
    has_quantiles = kinds[-1] == "quantile"
    parts = [(predictor, kinds)]
    if has_quantiles and problem.formula.right.groups:
        parts = [(predictor, kinds[:-1]), (with_drawn_effects(random), kinds[-1:])]

    def of_parts(chunk: Chunk) -> Array:
        return np.concatenate([of_chunk(*part, chunk) for part in parts if part[1]])

    def pieces() -> Iterator[Array]:
        for piece in source.executor.map(of_parts):
            if has_quantiles:
                piece[-2] = randomised(piece[-2], piece[-1], random)
            yield piece[: len(names)]

    return source.frame(names, pieces())


def residual_quantiles(predictor: Predictor, executor: Executor) -> pd.DataFrame:
    """The five-number summary of each kind of residual that is one number for a row, and is not random."""
    distribution = predictor.model.distribution
    kinds = KINDS[:3] if len(distribution.outputs) == 1 else KINDS[2:3]
    units = distribution.main.unit
    scales = np.array([1.0 if kind == "pearson" else units for kind in kinds])

    def keyed(chunk: Chunk) -> tuple[Array, Array]:
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        # Rounded as arcsinh, so that outliers keep their leading digits.
        return np.arcsinh(of_chunk(predictor, kinds, chunk) / scales[:, None]), weights

    shares = np.linspace(0, 1, 5)
    tallies = quantile_tallies(executor, keyed, len(kinds), shares)
    rows = []
    for kind, scale, tally in zip(kinds, scales, tallies, strict=True):
        low, high, between = tally.neighbours(shares)
        rows.append([kind, *scale * (np.sinh(low) * (1 - between) + np.sinh(high) * between)])
    return pd.DataFrame(
        rows, columns=["kind", "minimum", "lower_quartile", "median", "upper_quartile", "maximum"]
    )
