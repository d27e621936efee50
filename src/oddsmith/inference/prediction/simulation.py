"""New outcomes drawn from a fitted model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.families import Distribution
from oddsmith.inference.prediction.predictions import CROSSING, NOT_ESTIMABLE, warn_unanswered
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.inference.prediction.sources import Source, rows_of

_MOST_VALUES = 500_000_000
_TOO_LARGE = "a mean too large to draw a count from"


def generator(seed: int | None, purpose: str = "simulate") -> np.random.Generator:
    """A stream for this purpose alone: residuals would not be normal on the numbers that drew the data."""
    seed = None if seed is None else require_whole("seed", seed, 0)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())))


def drawn_outcomes(
    distribution: Distribution, eta: Array, trials: Array | None, random: np.random.Generator
) -> Array:
    """One outcome for each row, (1, n), or with `trials` a count of each level. NaN where there is none."""
    return distribution.draw(eta, random, trials)


def simulate(predictor: Predictor, source: Source, count: int, seed: int | None) -> pd.DataFrame:
    """`count` outcomes for each row. Each data set has one posterior draw, and one set of group effects."""
    distribution, random = predictor.model.distribution, generator(seed)
    outcome = distribution.outcome
    width = len(outcome.levels) if outcome.grouped else 1
    require_whole("n, the number of data sets to draw,", count, 1)
    if count * width * max(source.given, 1000) > _MOST_VALUES:
        raise OddsmithError(
            f"{count:,} data sets of this size would not fit in memory. Draw fewer at a time."
        )
    points = predictor.points[np.resize(random.permutation(len(predictor.points)), count)]
    worlds = [predictor.groups.drawn(point, random) for point in points]
    unanswered = Counter[str]()

    def pieces() -> Iterator[Array]:
        # One generator serves the chunks in turn, so that the draws do not depend on the threads.
        for whole, response in source.executor.map(lambda chunk: (rows_of(chunk), chunk.response)):
            for span in predictor.spans(len(whole), count * width):
                rows, out = whole.span(span), []
                block = PredictionBlock(replace(predictor, groups=worlds[0]), rows)
                trials = response[:, span].sum(axis=0) if outcome.grouped else None
                for point, world in zip(points, worlds, strict=True):
                    block.nodes = block.nodes if world is worlds[0] else world.on(rows)
                    out.append(drawn_outcomes(distribution, block.linear(point), trials, random))
                piece, estimable = np.concatenate(out), predictor.model.layout.is_estimable(rows.values)
                unanswered[CROSSING if outcome.levels else _TOO_LARGE] += int(
                    np.isnan(piece).any(axis=0).sum()
                )
                unanswered[NOT_ESTIMABLE] += int((~estimable).sum())
                yield np.where(estimable, piece, np.nan)

    names = [f"sim_{k + 1}" for k in range(count)]
    if outcome.grouped:
        names = [f"{name}[{level}]" for name in names for level in outcome.levels]
    with np.errstate(all="ignore"):
        frame = source.frame(names, pieces())
    warn_unanswered(unanswered, "Nothing is drawn there.")
    if outcome.levels and not outcome.grouped:
        codes = np.nan_to_num(frame.to_numpy().T, nan=-1).astype(np.int16)
        kind = pd.CategoricalDtype(list(outcome.levels), ordered=distribution.ordered)
        columns = (pd.Categorical.from_codes(own, dtype=kind, validate=False) for own in codes)
        return pd.DataFrame(dict(zip(names, columns, strict=True)), frame.index)
    whole_numbers = np.isfinite(distribution.bounds[0]) and not frame.isna().any(axis=None)
    return frame.astype(np.int64) if whole_numbers else frame
