"""The design of a few thousand rows of whole sets, as the recursion takes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.conditioning import BLOCK_DOUBLES, Columns
from oddsmith.design.matrix import Matrix
from oddsmith.design.sets import SetChunk, set_starts, within_set_positions
from oddsmith.estimators.conditional.recursion import Moments, moments
from oddsmith.families.base import STILL
from oddsmith.model.blocks import Model
from oddsmith.runtime import compiled, stop_if_abandoned

# However wide the design, a shorter block would spend its time in Python.
_LEAST_BLOCK_ROWS = 500
# The dense design is kept unless large factors make it this much wider than twice the rows' own numbers.
_SPARE_COLUMNS = 16


@dataclass(frozen=True, eq=False)
class SetBlock:
    """Sets in a form with the same likelihood, and at least as many controls as cases.

    Each row is taken less the first of its set, so that a column which is constant there is exactly zero.
    A set with more cases than controls has their roles swapped, and the signs of its rows changed.

    Attributes:
        design: (n, P)
        offset: (n,)
        y: (n,) 1 for a case, and 0 for a control.
        starts: (G + 1,)
        weights: (G,)
        units: (G,) The independent unit, a set or a cluster, to which each set belongs. They never fall.
    """

    design: Array
    offset: Array
    y: Array
    starts: Array
    weights: Array | None
    units: Array

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def cases(self) -> Array:
        return np.add.reduceat(self.y, self.starts[:-1]).astype(np.intp)

    @cached_property
    def row_weights(self) -> Array | None:
        return None if self.weights is None else np.repeat(self.weights, self.sizes)

    def weighted(self, by_row: Array) -> Array:
        """An array (n,) or (n, P), times its rows' weights."""
        return by_row if self.row_weights is None else (by_row.T * self.row_weights).T

    def linear(self, coefficients: Array) -> Array:
        return self.design @ coefficients + self.offset

    def moments(self, eta: Array, design: Array | None = None) -> Moments:
        """With the covariances of the columns of `design`, if there is one."""
        return moments(eta, np.empty((len(eta), 0)) if design is None else design, self.starts, self.cases)

    def is_concordant(self) -> Array:
        """(G,) Whether all the rows of each set agree in every column."""
        return _is_zero_throughout(self.design, self.starts)

    def in_limit(self, direction: Array) -> "SetBlock":
        """The rows whose outcome is still in doubt after an endless move in a separating direction.

        No case then lies below a control of its set, so those are the rows that tie with one of the other kind.
        """
        drift = self.design @ direction
        is_case = self.y > 0
        lowest_case = np.minimum.reduceat(np.where(is_case, drift, np.inf), self.starts[:-1])
        highest_control = np.maximum.reduceat(np.where(is_case, -np.inf, drift), self.starts[:-1])
        lead = np.where(
            is_case,
            drift - np.repeat(highest_control, self.sizes),
            np.repeat(lowest_case, self.sizes) - drift,
        )
        is_tied = lead <= STILL
        sizes = np.add.reduceat(is_tied, self.starts[:-1], dtype=np.intp)
        remains = sizes > 0
        return SetBlock(
            self.design[is_tied],
            self.offset[is_tied],
            self.y[is_tied],
            set_starts(sizes[remains]),
            None if self.weights is None else self.weights[remains],
            self.units[remains],
        )

    def differences(self) -> Iterator[Array]:
        """The design of each case less that of each control of its set, in batches (pairs, P)."""
        case_rows = np.flatnonzero(self.y)
        control_rows = np.flatnonzero(self.y == 0)
        controls = self.sizes - self.cases
        first_controls = np.repeat(set_starts(controls)[:-1], self.cases)
        pair_counts = np.repeat(controls, self.cases)
        for first, last in pairwise(_batch_edges(set_starts(pair_counts), self.design.shape[1])):
            stop_if_abandoned()
            counts = pair_counts[first:last]
            partners = np.repeat(first_controls[first:last], counts) + within_set_positions(
                set_starts(counts)
            )
            yield self.design[np.repeat(case_rows[first:last], counts)] - self.design[control_rows[partners]]


def _batch_edges(starts: Array, width: int) -> Array:
    """The indices of `starts` at which to cut, so that the rows of a batch about fill a core's cache."""
    length = max(BLOCK_DOUBLES // (2 * width + 4), _LEAST_BLOCK_ROWS)
    return np.unique(np.searchsorted(starts, [*range(0, starts[-1], length), starts[-1]]))


def set_blocks(model: Model, chunk: Chunk) -> Iterator[SetBlock]:
    """The model's blocks for a `SetChunk`. Under separation they are those of the limit, and none is empty."""
    for block in design_blocks(model, model.layout.sections[0].columns, chunk):
        stop_if_abandoned()
        limit = block if model.direction is None else block.in_limit(model.direction)
        if len(limit.y):
            yield limit


def design_blocks(model: Model, columns: Columns, chunk: Chunk) -> Iterable[SetBlock]:
    """The blocks of these columns, with the model's offsets. No block cuts a cluster."""
    assert isinstance(chunk, SetChunk)
    offsets = [model.layout.schema.indices[variable] for variable in model.distribution.main.side.offsets]
    is_narrow = len(columns.kept) <= 2 * columns.slot_count + _SPARE_COLUMNS
    if chunk.designs is None or not is_narrow:
        return _built(columns, offsets, chunk)
    if columns not in chunk.designs:
        chunk.designs.clear()
        chunk.designs[columns] = list(_built(columns, offsets, chunk))
    return chunk.designs[columns]


def _built(columns: Columns, offsets: list[int], chunk: SetChunk) -> Iterator[SetBlock]:
    count = len(chunk.starts) - 1
    units = np.arange(count) if chunk.clusters is None else chunk.clusters
    first_sets = np.append(np.flatnonzero(np.diff(units, prepend=-1)), count)
    for first, last in pairwise(first_sets[_batch_edges(chunk.starts[first_sets], len(columns.kept))]):
        rows = slice(chunk.starts[first], chunk.starts[last])
        starts = chunk.starts[first : last + 1] - rows.start
        design = dense_design(columns.matrix(chunk.values, rows.start, rows.stop))
        offset = chunk.values.numbers[offsets, rows].sum(axis=0)
        y = chunk.outcomes[0, rows].astype(float)
        _standardise(design, offset, y, starts)
        weights = None if chunk.weights is None else chunk.weights[rows][starts[:-1]]
        yield SetBlock(design, offset, y, starts, weights, units[first:last])


def dense_design(matrix: Matrix) -> Array:
    """(n, P). A matrix of dense columns in their order needs only to be transposed."""
    if len(matrix.index) or not np.array_equal(matrix.columns, np.arange(matrix.width)):
        return matrix.dense()
    return matrix.values.T.copy()


@compiled
def _is_zero_throughout(design: Array, starts: Array) -> Array:
    is_zero = np.ones(len(starts) - 1, np.bool_)
    for g in range(len(is_zero)):
        for entry in design[starts[g] + 1 : starts[g + 1]].ravel():
            if entry != 0:
                is_zero[g] = False
                break
    return is_zero


@compiled
def _standardise(design: Array, offset: Array, y: Array, starts: Array) -> None:
    """Bring each set to the form that `SetBlock` describes."""
    for g in range(len(starts) - 1):
        first, stop = starts[g], starts[g + 1]
        is_swapped = 2 * y[first:stop].sum() > stop - first
        sign = -1.0 if is_swapped else 1.0
        for i in range(stop - 1, first - 1, -1):
            y[i] = 1 - y[i] if is_swapped else y[i]
            offset[i] = sign * (offset[i] - offset[first])
            for p in range(design.shape[1]):
                design[i, p] = sign * (design[i, p] - design[first, p])
