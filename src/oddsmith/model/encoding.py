"""Usable rows to chunks, in memory or where their partitions lie. Fitted and new rows take this one route."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import Dataset, Usable
from oddsmith.design.chunks import Chunk, Executor, InMemory, chunk_slices
from oddsmith.design.partitioned import Partitioned, Placed
from oddsmith.design.rows import read_weights
from oddsmith.design.variables import Schema
from oddsmith.families import Distribution
from oddsmith.formula import Variable
from oddsmith.model.estimation_sample import ScreenedRows
from oddsmith.model.ranges import Ranges, extremes, rounded_ranges
from oddsmith.model.response import Response, trials
from oddsmith.runtime import in_threads

_LARGEST_SHORT = np.iinfo(np.int16).max


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns any run of usable rows into a chunk.

    Attributes:
        response: None for rows whose outcome is not known.
        carried: The raw columns that the chunk keeps.
        weights: The column of weights, which are multiplied by `weight_scale`.
        counts: Grouped counts whose sum multiplies the weight of a row that has no outcome to hold it.
        allows_fractions: Whether counts need not be whole.
    """

    schema: Schema
    distribution: Distribution
    response: Response | None
    carried: tuple[str, ...]
    weights: str | None = None
    weight_scale: float = 1.0
    counts: tuple[Variable, ...] = ()
    allows_fractions: bool = True

    def __call__(self, table: Table, storage: Array | None = None) -> tuple[Chunk, Array]:
        """The chunk, and the sums of squares of its numbers."""
        values, squares = self.schema.encode(table, storage)
        raw = self.schema.snapshot(table, values, self.carried)
        return Chunk(values, self._outcome(table), self._weights(table), raw), squares

    def _outcome(self, table: Table) -> Array:
        if self.response is None:
            return np.zeros((1, len(table)))
        return _compact(self.response.encode(table, self.distribution, self.allows_fractions))

    def _weights(self, table: Table) -> Array | None:
        weights = None if self.weights is None else read_weights(table, self.weights) * self.weight_scale
        if not self.counts:
            return weights
        return trials(self.counts, table) * (1.0 if weights is None else weights)


def _compact(y: Array) -> Array:
    """Codes and small counts as int16, in a quarter of the memory."""
    if not y.size or y.min() < 0 or y.max() > _LARGEST_SHORT:
        return y
    short = y.astype(np.int16)
    return short if (y == short).all() else y


class EncodedRows(NamedTuple):
    """`squares` are the sums of squares of the numbers. `ranges` is None for rows that are in memory."""

    executor: Executor
    squares: Array
    ranges: Ranges | None = None


def encode_rows(
    rows: ScreenedRows, encoder: Encoder, dataset: Dataset, width: int, ranged: Sequence[str] = ()
) -> EncodedRows:
    """The rows of a model with `width` coefficients as chunks.

    Partitions also give the ranges of the `ranged` columns, since they may be out of reach when those are needed.
    """
    names = tuple(dict.fromkeys((*rows.screen.required, *encoder.carried)))
    if rows.parts.in_memory:
        return _in_memory(next(rows.parts.map(lambda part: part)), encoder, names, width)

    def place(part: Usable, _: None) -> tuple[Placed, tuple[Array, Ranges]]:
        if not len(part):
            return Placed(None, part.table.row_labels, part.used), (np.zeros(()), {})
        chunk, squares = encoder(part.take(names))
        return Placed(chunk, part.table.row_labels, part.used), (squares, extremes(chunk.table, ranged))

    placed, summaries = rows.parts.replaced(place)
    squares, ranges = zip(*summaries, strict=True)
    executor = Partitioned(placed, [(tally.given, tally.usable) for tally in rows.tallies], dataset)
    return EncodedRows(executor, sum(squares, np.zeros(())), rounded_ranges(ranges))


def _in_memory(part: Usable, encoder: Encoder, names: tuple[str, ...], width: int) -> EncodedRows:
    if not len(part):
        return EncodedRows(InMemory([]), np.zeros(()))
    spans = chunk_slices(len(part), width)
    if len(spans) == 1:
        chunk, squares = encoder(part.take(names))
        return EncodedRows(InMemory([replace(chunk, cache={})]), squares)
    # One large array gets huge pages from the system, which makes the copy a third faster.
    numbers = encoder.schema.width
    storage = np.empty(numbers * len(part))

    def encode(span: slice) -> tuple[Chunk, Array]:
        return encoder(part.take(names, span), storage[numbers * span.start : numbers * span.stop])

    chunks, by_chunk = zip(*in_threads(encode, spans), strict=True)
    return EncodedRows(InMemory(chunks), sum(by_chunk[1:], by_chunk[0]))
