"""The encoded rows of a fit, and who runs a function over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import Item, Listed, Partitions, Result
from oddsmith.design.variables import Values
from oddsmith.runtime import in_threads, thread_count

# A pilot has at least this many rows, this many for each column, and this share of all the rows.
_FEWEST_PILOT_ROWS = 1 << 14
_PILOT_ROWS_PER_COLUMN = 60
_ROWS_PER_PILOT_ROW = 1000
# A pilot pays for itself only if the data are this many times as large.
_LEAST_PILOT_SAVING = 4
# A chunk with fewer rows costs more in overhead than in work.
_FEWEST_SAMPLED_ROWS = 4000


@dataclass(frozen=True, eq=False)
class Chunk:
    """A run of usable rows.

    `outcomes` is the family's y, (R, n), in the smallest type that holds it: one row of numbers or of levels'
    codes, or a row of counts for each level. `table` has the raw columns of the terms, groups and clusters.
    Small data has a `cache`, so that its blocks are built only once.
    """

    values: Values
    outcomes: Array
    weights: Array | None = None
    table: Table | None = None
    cache: dict[Any, Any] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def y(self) -> Array:
        """The outcomes as the kernels take them, (R, n) floats. A fit converts only a block at a time."""
        return np.ascontiguousarray(self.outcomes, float)

    @property
    def trials(self) -> Array:
        """How many trials each row holds. It is 1 except in grouped counts."""
        return self.outcomes.sum(axis=0, dtype=float) if len(self.outcomes) > 1 else np.ones(len(self))

    @property
    def frequencies(self) -> Array:
        """How many single observations each row stands for: its weight times its trials."""
        return self.trials if self.weights is None else self.trials * self.weights

    def take(self, rows: Array) -> "Chunk":
        """A copy of some rows, without the table."""
        weights = None if self.weights is None else self.weights[rows]
        return Chunk(self.values.take(rows), self.outcomes.take(rows, axis=-1), weights)

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        """One copy of all the rows, without the table."""
        numbers = np.concatenate([chunk.values.numbers for chunk in chunks], axis=1)
        codes = np.concatenate([chunk.values.codes for chunk in chunks], axis=1)
        weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
        outcomes = np.concatenate([chunk.outcomes for chunk in chunks], axis=-1)
        return Chunk(Values(numbers, codes), outcomes, np.concatenate(weights) if weights else None)


class InThreads(Listed[Item]):
    """Items in memory, worked on by a pool of threads."""

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        return in_threads(function, self.items)

    def sum(self, function: Callable[[Item], Sequence[Any]]) -> list[Any]:
        return list(function(self.items[0])) if len(self.items) == 1 else super().sum(function)


class Executor:
    """The `rows` usable rows of a fit. Its `chunks` decide where they lie, and who runs a function over them.

    Such a function may be sent to another process, so it must not refer to the executor.
    """

    def __init__(self, chunks: Partitions[Chunk], rows: int) -> None:
        self.chunks = chunks
        self.rows = rows
        self._pilot: Executor | None = None

    @property
    def versions(self) -> "Sequence[Executor]":
        """Its rows once for each version of the data that it holds. A stack of imputations holds several."""
        return (self,)

    def map(self, function: Callable[[Chunk], Result]) -> Iterator[Result]:
        return self.chunks.map(function)

    def sum(self, function: Callable[[Chunk], Sequence[Any]]) -> list[Any]:
        """The sums of the numbers or new arrays that `function` returns for each chunk."""
        return self.chunks.sum(function)

    def through(self, change: Callable[[Chunk], Chunk]) -> "Executor":
        """The same rows with other columns or weights. Outside memory, the change is made anew in each pass."""
        if self.chunks.in_memory:
            return InMemory(list(self.map(change)))
        return Executor(self.chunks.through(change), self.rows)

    def sample(self, size: int) -> "InMemory":
        """A stratified sample of about `size` rows, drawn evenly from all chunks and the same every time."""
        share = size / self.rows

        def draw(chunk: Chunk) -> Chunk:
            # One row from each stretch: unlike a fixed stride, this cannot fall in step with the data.
            count = int(np.ceil(share * len(chunk)))
            fractions = (np.arange(count) + np.random.default_rng(len(chunk)).random(count)) / max(count, 1)
            return chunk.take(np.minimum((fractions * len(chunk)).astype(np.intp), len(chunk) - 1))

        drawn = list(self.map(draw))
        if size < _FEWEST_SAMPLED_ROWS * len(drawn):
            half = len(drawn) // 2
            drawn = [Chunk.joined(chunks) for chunks in (drawn[:half], drawn[half:]) if chunks]
        return InMemory(drawn)

    def pilot(self, width: int) -> "Executor":
        """A sample that is large enough to stand in for a model with `width` columns, or else all the rows."""
        needed = max(_PILOT_ROWS_PER_COLUMN * width, self.rows // _ROWS_PER_PILOT_ROW)
        # A power of two, so that models of about the same width share one pilot.
        size = max(_FEWEST_PILOT_ROWS, 1 << needed.bit_length())
        if self.rows < _LEAST_PILOT_SAVING * size:
            return self
        if self._pilot is None or 2 * self._pilot.rows < size:
            self._pilot = self.sample(size)
        return self._pilot

    def release_pilot(self) -> None:
        """Free the pilot's memory, if it is cheap to draw again."""
        if self.chunks.in_memory:
            self._pilot = None

    @cached_property
    def weight(self) -> float:
        """The sum of the rows' weights."""
        (total,) = self.sum(lambda chunk: [len(chunk) if chunk.weights is None else chunk.weights.sum()])
        return float(total)


class InMemory(Executor):
    """The executor for chunks that are at hand."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        super().__init__(InThreads(tuple(chunks)), sum(map(len, chunks)))


def chunk_slices(rows: int, width: int) -> list[slice]:
    """How to divide rows among threads. Each chunk's result holds width² numbers, so wide models get few."""
    # Short chunks spend their time waiting for Python's lock, so past eight they are longer.
    by_length = max(min(rows // 8_000, 8), rows // 30_000)
    most = min(max(by_length, 2 if rows * width > 100_000 else 1), 32)
    if most == 1:
        return [slice(0, rows)]
    count = min(1 << (most.bit_length() - 1), max(rows // (8 * width * width + 1), thread_count()))
    edges = [rows * k // count for k in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
