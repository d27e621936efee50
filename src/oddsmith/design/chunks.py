"""The encoded rows of a fit, and who runs a function over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import added
from oddsmith.design.variables import Values
from oddsmith.runtime import in_threads, thread_count

Result = TypeVar("Result")
# Labels (n,) as objects, and a row of numbers for each, (n, k).
Keyed: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Chunk:
    """A run of usable rows.

    `outcomes` is (n,), either numbers or places among the outcome's levels, or else (levels, n) grouped
    counts, in any type that holds them. `table` has the raw columns of the right-hand sides, groups and clusters.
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
    def response(self) -> Array:
        """The outcomes as floats. A fit converts only a block at a time."""
        return self.outcomes.astype(float, copy=False)

    def take(self, rows: Array) -> "Chunk":
        """A copy of some rows, without the table."""
        weights = None if self.weights is None else self.weights[rows]
        return Chunk(self.values.take(rows), self.outcomes.take(rows, axis=-1), weights)

    def cells(self, start: int, stop: int) -> tuple["Chunk", Array]:
        """Grouped counts as a weighted row for each count above zero, with the row that each came from."""
        rows, levels = np.nonzero(self.outcomes[:, start:stop].T)
        rows += start
        counts = self.outcomes[levels, rows].astype(float)
        weights = counts if self.weights is None else counts * self.weights[rows]
        return Chunk(self.values.take(rows), levels.astype(float), weights), rows

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        """One copy of all the rows, without the table."""
        numbers = np.concatenate([chunk.values.numbers for chunk in chunks], axis=1)
        codes = np.concatenate([chunk.values.codes for chunk in chunks], axis=1)
        weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
        response = np.concatenate([chunk.outcomes for chunk in chunks], axis=-1)
        return Chunk(Values(numbers, codes), response, np.concatenate(weights) if weights else None)


class Executor(ABC):
    """Holds `rows` rows as chunks. Results come in a fixed order, so sums never depend on timing.

    A function given to it may be sent to another process, so it must not hold the executor.
    """

    rows: int
    _pilot: "Executor | None" = None

    @abstractmethod
    def map(self, function: Callable[[Chunk], Result]) -> Iterator[Result]: ...

    def sum(self, function: Callable[[Chunk], Sequence[Any]]) -> list[Any]:
        """The sums of the numbers or new arrays that `function` returns for each chunk."""
        return added(self.map(function))

    def sum_over_keys(
        self, function: Callable[[Chunk], Keyed], summary: Callable[[Array], Sequence[Any]]
    ) -> list[Any]:
        """Add up each key's rows over all chunks, and return their `summary`, which must be a sum over keys."""
        return list(summary(pooled(self.map(function))))

    def sample(self, size: int) -> "InMemory":
        """About `size` rows, drawn evenly from all chunks and the same every time."""
        share = size / self.rows

        def draw(chunk: Chunk) -> Chunk:
            # One row from each stretch: unlike a fixed stride, this cannot fall in step with the data.
            count = int(np.ceil(share * len(chunk)))
            indices = (np.arange(count) + np.random.default_rng(len(chunk)).random(count)) / max(count, 1)
            return chunk.take(np.minimum((indices * len(chunk)).astype(np.intp), len(chunk) - 1))

        drawn = list(self.map(draw))
        if size < 1000 * len(drawn):
            drawn = [Chunk.joined(drawn[: len(drawn) // 2]), Chunk.joined(drawn[len(drawn) // 2 :])]
        return InMemory(drawn)

    def pilot(self, width: int) -> "Executor":
        """A sample that is large enough to stand in for a model with `width` columns, or else all the rows."""
        size = 1 << max(14, (60 * width).bit_length(), (self.rows // 1000).bit_length())
        if self.rows < 4 * size:
            return self
        pilot = self._pilot
        if pilot is None or 2 * pilot.rows < size:
            pilot = self._pilot = self.sample(size)
        return pilot

    def release_pilot(self) -> None:
        """Free the pilot's memory, if it is cheap to draw again."""
        return

    @cached_property
    def weight(self) -> float:
        """The sum of the rows' weights."""
        return float(
            self.sum(lambda chunk: [len(chunk) if chunk.weights is None else chunk.weights.sum()])[0]
        )


class InMemory(Executor):
    """Chunks in memory, worked on by a pool of threads."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.chunks = tuple(chunks)
        self.rows = sum(map(len, chunks))

    def map(self, function: Callable[[Chunk], Result]) -> Iterator[Result]:
        return in_threads(function, self.chunks)

    def release_pilot(self) -> None:
        self._pilot = None


def pooled(parts: Iterable[Keyed]) -> Array:
    """The sum of each key's rows, (keys, k), in the order in which the keys first occur."""
    import pandas as pd

    keys, values = map(np.concatenate, zip(*parts, strict=True))
    codes, distinct = pd.factorize(keys)
    return np.array([np.bincount(codes, column, len(distinct)) for column in values.T], float).T


def chunk_slices(rows: int, width: int) -> list[slice]:
    """How to divide rows among threads. Each chunk's result holds width² numbers, so wide models get few."""
    most = min(max(rows // 8_000, 2 if rows * width > 100_000 else 1), 32)
    count = min(1 << (most.bit_length() - 1), max(rows // (8 * width * width + 1), thread_count()))
    edges = [rows * k // count for k in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
