"""The parametric bootstrap: draw outcomes from the fit, with new group effects, and fit them again.

Errors are the replicates' standard deviations, and intervals their percentiles (Efron and Tibshirani, 1993).
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, InMemory
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import natural
from oddsmith.inference.prediction.predictor import Groups, PredictionBlock, Predictor
from oddsmith.inference.prediction.simulation import generator
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.model.assumptions import Assumption
from oddsmith.progress import tracked
from oddsmith.runtime import compile_from_now

# Far more than any interval needs.
_MOST_REPLICATES = 100_000
# Every replicate's rows are held in memory, each repeat of a weighted row apart.
_MOST_ROWS = 20_000_000


def estimates(fitted: Fitted) -> pd.Series:
    """The coefficients, and then any standard deviations and correlations."""
    names = list(fitted.model.layout.names)
    values = list(natural(fitted)[0])
    for supplement in fitted.supplements:
        for name, value in supplement.further_estimates(fitted.estimate.parameters):
            names.append(name)
            values.append(value)
    return pd.Series(values, names)


def replicates(fitted: Fitted, predictor: Predictor, count: int, seed: int | None) -> pd.DataFrame:
    """The `estimates` of each replicate whose fit converged."""
    problem = fitted.problem
    distribution = fitted.model.distribution
    require_whole(mention.either("n, the number of replicates,", "--bootstrap"), count, 2, _MOST_REPLICATES)
    needed = (
        Assumption.DISTRIBUTION,
        Assumption.LIKELIHOOD,
        Assumption.FEW_PARAMETERS,
        Assumption.UNCONDITIONAL,
    )
    problem.assumptions.require(
        "A parametric bootstrap",
        *needed,
        remedy=f"Use {mention.either('table()', 'the intervals of the summary')}.",
    )
    if not distribution.traits.joint:
        raise OddsmithError(
            "One-against-rest models have no joint distribution to draw from. Use "
            f"{mention.either('table()', 'the intervals of the summary')}."
        )
    fitted.require_converged("A bootstrap")
    executor = problem.rows("A bootstrap")
    if executor.weight > _MOST_ROWS:
        raise OddsmithError(
            f"A bootstrap takes at most {_MOST_ROWS:,} observations. Use "
            f"{mention.either('table()', 'the intervals of the summary')}."
        )
    compile_from_now()
    chunks = list(executor.map(_repeated))
    blocks = [PredictionBlock(predictor, rows_of(chunk)) for chunk in chunks]
    random = generator(seed)
    rows = []
    for _ in tracked(range(count), count, "Bootstrap"):
        effects = predictor.groups.drawn(predictor.points[0], random)
        drawn = [_redrawn(chunk, block, effects, random) for chunk, block in zip(chunks, blocks, strict=True)]
        if (replicate := _refitted(fitted, drawn)) is not None:
            rows.append(replicate)
    if len(rows) < 2:
        raise OddsmithError("The data sets drawn from this fit cannot be fitted. Simplify the model.")
    return pd.DataFrame(rows, columns=estimates(fitted).index)


def _redrawn(chunk: Chunk, block: PredictionBlock, effects: Groups, random: np.random.Generator) -> Chunk:
    """The chunk with new outcomes, drawn at the estimate and these group effects. `block` holds its rows."""
    distribution = block.predictor.model.distribution
    block.nodes = effects.on(block.rows)
    trials = chunk.trials if distribution.outcome.grouped else None
    with np.errstate(all="ignore"):
        y = np.ascontiguousarray(distribution.draw(block.linear(block.predictor.points[0]), random, trials))
    return replace(chunk, outcomes=y, cache=None if chunk.cache is None else {})


def _repeated(chunk: Chunk) -> Chunk:
    """Each repeat of a row gets an outcome of its own."""
    if chunk.weights is None:
        return chunk
    if (chunk.weights != np.rint(chunk.weights)).any():
        raise OddsmithError(
            "A bootstrap repeats each row by its weight, so the weights must be whole numbers."
        )
    rows = np.repeat(np.arange(len(chunk)), chunk.weights.astype(np.intp))
    return replace(chunk.take(rows), weights=None, table=rows_of(chunk).table.take(rows))


def _refitted(fitted: Fitted, chunks: list[Chunk]) -> Array | None:
    if any(np.isnan(chunk.y).any() for chunk in chunks):
        return None
    try:
        refitted = fitted.refit(replace(fitted.problem, executor=InMemory(chunks)))
    except OddsmithError:
        return None
    return estimates(refitted).to_numpy() if refitted.estimate.converged else None


def percentile_table(fitted: Fitted, draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """Each estimate, with the replicates' standard deviation and percentiles. Infinite replicates count."""
    rows = []
    for name, estimate in estimates(fitted).items():
        values = draws[name].dropna().to_numpy()
        with np.errstate(invalid="ignore"):
            error = values.std(ddof=1) if len(values) > 1 else np.nan
        # Order statistics, since nothing lies between a number and infinity.
        bounds = np.quantile(
            values if len(values) else [np.nan], [(1 - level) / 2, (1 + level) / 2], method="nearest"
        )
        rows.append((name, estimate, np.inf if np.isinf(values).any() else error, *bounds))
    return pd.DataFrame(rows, columns=["term", "estimate", "std_error", "conf_low", "conf_high"])
