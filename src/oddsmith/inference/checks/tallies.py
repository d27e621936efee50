"""Observed and predicted outcomes side by side, and sums of them by key, in bounded memory."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.partitioned import Partitioned
from oddsmith.inference.prediction.predictions import mean_values
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.inference.prediction.sources import rows_of

# A tally holds as many values as a streamed fit's memory limit allows, and never more than this.
_MOST_VALUES = 4_000_000
# A lower limit than this many bytes would cost many passes, and save little.
_LEAST_LIMIT = 20e6
# What a sum takes while tallies are merged, and what a key on a grid does, of which each thread has its own.
_BYTES_PER_VALUE = 160
_BYTES_PER_KEY = 600
# Where keys must be rounded anyway, a finer grid than this would only take longer.
_ENOUGH_KEYS = 200_000
# Even the finest rounding of keys matters, since it keeps equal predictions tied.
FINE_DECIMALS = 11
# The steps that a grid can have. Each divides the next, so rounding down twice is the same as doing so once.
_STEPS = (0.0, *(2.0**power for power in range(-36, 1024)))
# Longer blocks are hardly faster, and their predictions alone would fill a low memory limit.
LONGEST_BLOCK = 8192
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
    def merged(cls, tallies: Sequence["Tally"], step: float = 0.0) -> "Tally":
        """All as one, with their keys rounded down to multiples of any `step`."""
        if len(tallies) == 1 and not step:
            return tallies[0]
        keys = np.concatenate([_rounded_down(tally.keys, step) for tally in tallies])
        return cls.of(keys, map(np.concatenate, zip(*(tally.sums for tally in tallies), strict=True)))

    @classmethod
    def joined(cls, tallies: Iterable["Tally"], room: int = _MOST_VALUES) -> "Tally":
        """All as one. They are merged whenever their sums outgrow the `room`."""
        waiting = []
        free = room
        for tally in tallies:
            waiting.append(tally)
            if (free := free - tally.sums.size) < 0:
                waiting = [cls.merged(waiting)]
                free = max(room, waiting[0].sums.size)
        return cls.merged(waiting)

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


@dataclass(frozen=True, eq=False)
class Grid:
    """Several tallies, whose keys are rounded down to multiples of `step` unless that is zero."""

    tallies: list[Tally]
    step: float = 0.0

    @classmethod
    def joined(cls, grids: Iterable["Grid"], most_keys: int) -> "Grid":
        """Each column of tallies as one, at the smallest step that leaves them `most_keys` together.

        That step depends on all the keys, and not on how they were divided among the grids.
        """
        waiting = []
        free = most_keys
        for grid in grids:
            waiting.append(grid)
            if (free := free - sum(len(tally.keys) for tally in grid.tallies)) < 0:
                waiting = [cls._merged(waiting, most_keys)]
                free = most_keys
        return cls._merged(waiting, most_keys)

    @classmethod
    def _merged(cls, grids: Sequence["Grid"], most_keys: int) -> "Grid":
        least_step = max(grid.step for grid in grids)
        columns = zip(*(grid.tallies for grid in grids), strict=True)
        tallies = [Tally.merged(column, least_step) for column in columns]
        if sum(len(tally.keys) for tally in tallies) <= most_keys:
            return cls(tallies, least_step)

        def is_enough(step: float) -> bool:
            rounded = (_rounded_down(tally.keys, step) for tally in tallies)
            return sum(1 + int(np.count_nonzero(keys[1:] != keys[:-1])) for keys in rounded) <= most_keys

        step = _STEPS[bisect_left(_STEPS, True, hi=len(_STEPS) - 1, key=is_enough)]
        return cls([Tally.merged([tally], step) for tally in tallies], step)


def _rounded_down(keys: Array, step: float) -> Array:
    return np.floor(keys / step) * step if step else keys


def room_for(executor: Executor, bytes_each: int = _BYTES_PER_VALUE) -> int:
    """How many values a tally of these rows may hold."""
    if not isinstance(executor, Partitioned):
        return _MOST_VALUES
    return int(min(max(executor.limit, _LEAST_LIMIT) / bytes_each, _MOST_VALUES))


def most_keys_for(executor: Executor, columns: int) -> int:
    """How many keys a grid may hold, if each row has one for each of these `columns`."""
    room = room_for(executor, _BYTES_PER_KEY)
    return room if executor.rows * columns <= room else min(room, _ENOUGH_KEYS)


def quantile_tallies(
    executor: Executor, keyed: Callable[[Chunk], tuple[Array, Array]], columns: int, shares: Array
) -> list[Tally]:
    """Tallies whose `neighbours` are exact at these `shares`. `keyed` gives keys (columns, n) and weights.

    Where the keys are too many to hold, a first pass rounds them to a grid. That shows the few cells in which
    the quantiles lie, and a second pass tells apart only the rows within those.
    """
    most_keys = most_keys_for(executor, columns)

    def tallied(changed: Callable[[Array, int], Array], most_keys: int) -> Grid:
        def of_chunk(chunk: Chunk) -> Grid:
            keys, weights = keyed(chunk)
            rows = (changed(row.round(FINE_DECIMALS), column) for column, row in enumerate(keys))
            return Grid.joined([Grid([Tally.of(row, [weights]) for row in rows])], most_keys)

        return Grid.joined(executor.map(of_chunk), most_keys)

    grid = tallied(lambda keys, _: keys, most_keys)
    step = grid.step
    if not step:
        return grid.tallies
    wanted = [np.concatenate(tally.neighbours(shares)[:2]) for tally in grid.tallies]

    def refined(keys: Array, column: int) -> Array:
        """Outside the wanted cells, a key becomes the end of the last such cell below it."""
        ends = np.sort(np.append(wanted[column] + step, -np.inf))
        is_wanted = np.isin(_rounded_down(keys, step), wanted[column])
        return np.where(is_wanted, keys, ends[np.searchsorted(ends, keys, side="right") - 1])

    # There is room for every row, so nothing is rounded.
    return tallied(refined, executor.rows * columns).tallies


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
    for span in predictor.spans(len(rows), levels, LONGEST_BLOCK):
        block = PredictionBlock(predictor, rows.span(span))
        counts = observed_counts(chunk, span, levels)
        weighted = counts if chunk.weights is None else counts * chunk.weights[span]
        yield block, weighted, mean_values(block, distribution.responses)
