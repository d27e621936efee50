"""Observed and predicted outcomes side by side, and sums of them by key, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.inference.prediction.predictions import mean_values
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.inference.prediction.sources import rows_of

# Beyond this many values, keys are rounded coarsely, so that a tally stays small however many rows there are.
_EXACT_VALUES = 4_000_000
# Keeps a position that is whole but for rounding from falling to the one before.
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Tally:
    """Distinct `keys` in rising order, and `sums` (columns, keys) over the rows that have each."""

    keys: Array
    sums: Array

    @classmethod
    def of(cls, keys: Array, columns: Iterable[Array]) -> "Tally":
        distinct, indices = np.unique(keys, return_inverse=True)
        return cls(distinct, np.array([np.bincount(indices, column, len(distinct)) for column in columns]))

    @classmethod
    def joined(cls, tallies: Iterable["Tally"]) -> "Tally":
        return joined_columns([tally] for tally in tallies)[0]

    def neighbours(self, shares: Array) -> tuple[Array, Array, Array]:
        """The keys below and above each quantile, and how far between it lies, by R's default rule.

        The first sums say how often each key occurs.
        """
        ends = np.cumsum(self.sums[0])
        indices = np.maximum(ends[-1] - 1, 0) * shares
        whole = np.floor(indices + _NUDGE)
        low, high = (
            np.minimum(np.searchsorted(ends, at + _NUDGE), len(ends) - 1) for at in (whole, whole + 1)
        )
        return self.keys[low], self.keys[high], np.maximum(indices - whole, 0)


def joined_columns(rows: Iterable[Sequence[Tally]]) -> list[Tally]:
    """Each column of tallies as one. They are merged whenever enough are waiting."""

    def merged(column: Sequence[Tally]) -> Tally:
        keys = np.concatenate([tally.keys for tally in column])
        sums = np.concatenate([tally.sums for tally in column], axis=1)
        return Tally.of(keys, sums) if len(column) > 1 else column[0]

    waiting: list[Sequence[Tally]] = []
    room = _EXACT_VALUES
    for row in rows:
        waiting.append(row)
        if (room := room - sum(tally.sums.size for tally in row)) < 0:
            waiting = [[merged(column) for column in zip(*waiting, strict=True)]]
            room = _EXACT_VALUES + sum(tally.sums.size for tally in waiting[0])
    return [merged(column) for column in zip(*waiting, strict=True)]


def decimals_for(values: int) -> int:
    """How finely to round keys. Even the finest rounding matters: it keeps equal predictions tied."""
    return 11 if values <= _EXACT_VALUES else 4


def log_odds(probabilities: Array, decimals: int) -> Array:
    """A key that sorts as the probabilities do, and tells small ones apart after rounding."""
    with np.errstate(divide="ignore"):
        inside = np.minimum(probabilities, 1.0)
        return np.round(np.log(inside) - np.log1p(-inside), decimals)


def observed_counts(chunk: Chunk, span: slice, levels: int) -> Array:
    """How often each row has each level, (levels, n), without its weight."""
    y = chunk.y[:, span]
    return y if len(y) > 1 else 1.0 * (np.arange(levels)[:, None] == y)


def compared(predictor: Predictor, chunk: Chunk) -> Iterator[tuple[PredictionBlock, Array, Array]]:
    """Block by block, the weighted counts (levels, n) and the probabilities of the levels."""
    distribution = predictor.model.distribution
    rows = rows_of(chunk)
    levels = len(distribution.outcome.levels)
    for span in predictor.spans(len(rows), levels):
        block = PredictionBlock(predictor, rows.span(span))
        counts = observed_counts(chunk, span, levels)
        weighted = counts if chunk.weights is None else counts * chunk.weights[span]
        yield block, weighted, mean_values(block, distribution.responses)
