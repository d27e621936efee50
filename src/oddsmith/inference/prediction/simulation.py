"""New outcomes drawn from a fitted model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.families import Counts, Distribution
from oddsmith.families.outcomes import Outcome
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictions import CROSSING, NOT_ESTIMABLE, warn_unanswered
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.inference.prediction.sources import rows_of

_MOST_VALUES = 500_000_000
# A column of a data frame costs about as much as this many values.
_LEAST_ROWS = 1000
_TOO_LARGE = "a mean too large to draw a count from"


def generator(seed: int | None, purpose: str = "simulate") -> np.random.Generator:
    """A stream for this purpose alone: residuals would not be normal on the numbers that drew the data."""
    seed = None if seed is None else require_whole("seed", seed, 0)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())))


def simulate(predictor: Predictor, source: Source, count: int, seed: int | None) -> pd.DataFrame:
    """`count` outcomes for each row. Each data set has one posterior draw, and one set of group effects."""
    distribution = predictor.model.distribution
    outcome = distribution.outcome
    names = [f"sim_{k + 1}" for k in range(_checked_count(count, outcome, source))]
    if outcome.grouped and not outcome.shares:
        names = [f"{name}[{level}]" for name in names for level in outcome.levels]
    unanswered = Counter[str]()
    with np.errstate(all="ignore"):
        frame = source.frame(names, _draws(predictor, source, count, generator(seed), unanswered))
    warn_unanswered(unanswered, "Nothing is drawn there.")
    if outcome.levels and not outcome.grouped:
        return _as_levels(frame, distribution)
    is_whole = isinstance(distribution, Counts) or (outcome.grouped and not outcome.shares)
    return frame.astype(np.int64) if is_whole and not frame.isna().any(axis=None) else frame


def _checked_count(count: int, outcome: Outcome, source: Source) -> int:
    require_whole(
        mention.either("n, the number of data sets to draw,", "The number of data sets to draw"), count, 1
    )
    width = len(outcome.levels) if outcome.grouped else 1
    if count * width * max(source.given, _LEAST_ROWS) > _MOST_VALUES:
        raise OddsmithError(
            f"{count:,} data sets of this size would not fit in memory. Draw fewer at a time."
        )
    return count


def _draws(
    predictor: Predictor, source: Source, count: int, random: np.random.Generator, unanswered: Counter[str]
) -> Iterator[Array]:
    """Block by block, the outcomes of all the data sets, (columns, n). Rows with none add to `unanswered`."""
    distribution = predictor.model.distribution
    outcome = distribution.outcome
    points = predictor.points[np.resize(random.permutation(len(predictor.points)), count)]
    group_effects = [predictor.groups.drawn(point, random) for point in points]
    reason = CROSSING if distribution.constraints else _TOO_LARGE
    # One generator serves the chunks in turn, so that the draws do not depend on the threads.
    for chunk_rows, y in source.executor.map(lambda chunk: (rows_of(chunk), chunk.y)):
        for span in predictor.spans(len(chunk_rows), count * len(y)):
            rows = chunk_rows.span(span)
            block = PredictionBlock(replace(predictor, groups=group_effects[0]), rows)
            trials = y[:, span].sum(axis=0) if outcome.grouped else None
            data_sets = []
            for point, effects in zip(points, group_effects, strict=True):
                if effects is not group_effects[0]:
                    block.nodes = effects.on(rows)
                drawn = predictor.draw(block, point, random, trials)
                data_sets.append(drawn[1:] / trials if outcome.shares else drawn)
            outcomes = np.concatenate(data_sets)
            estimable = predictor.is_estimable(rows)
            unanswered[reason] += int(np.isnan(outcomes).any(axis=0).sum())
            unanswered[NOT_ESTIMABLE] += int((~estimable).sum())
            yield np.where(estimable, outcomes, np.nan)


def _as_levels(codes: pd.DataFrame, distribution: Distribution) -> pd.DataFrame:
    kind = pd.CategoricalDtype(list(distribution.outcome.levels), ordered=distribution.ordered)
    whole = np.nan_to_num(codes.to_numpy().T, nan=-1).astype(np.int16)
    columns = (pd.Categorical.from_codes(column, dtype=kind, validate=False) for column in whole)
    return pd.DataFrame(dict(zip(codes.columns, columns, strict=True)), codes.index)
