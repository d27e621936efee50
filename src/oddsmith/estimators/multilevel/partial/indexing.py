"""Where the integrated groups, their rows and their neighbours lie. None of it depends on the parameters.

A shard is worked through in batches of whole groups. Within a batch each integrated grouping is a `Level`, and
has a *local* vector: all its groups' own effects, and then each group's own copy of its neighbours.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.cholesky import Pattern
from oddsmith.estimators.multilevel.partial import loops
from oddsmith.estimators.multilevel.partial.loops import Sparse
from oddsmith.estimators.multilevel.quadrature import batches
from oddsmith.estimators.multilevel.shard import Shard


@dataclass(frozen=True, eq=False)
class Level:
    """A batch's G groups of one grouping, with d effects each and S neighbours in all.

    Attributes:
        effects: Where their own effects lie among the shard's.
        neighbours: The later effects that share a row with each group, (S,), which divide at `bounds`.
        block_index: Where the groups' diagonal blocks lie on the pattern, (G, d, d).
        cross_index: Where the pairs of a neighbour and an own effect lie, (S, d).
        by_group: The sum over each group's neighbours.
    """

    pattern: Pattern
    effects: slice
    neighbours: Array
    bounds: Array
    block_index: Array
    cross_index: Array
    by_group: Sparse

    @classmethod
    def of(cls, shard: Shard, grouping: int, groups: slice, block_index: Array) -> "Level":
        """A group's neighbours are the rows of the pattern below its diagonal block."""
        pattern = shard.pattern
        width = shard.structure.widths[grouping]
        first = shard.effect_span(grouping).start
        effects = slice(first + groups.start * width, first + groups.stop * width)
        columns = np.arange(effects.start, effects.stop).reshape(-1, width)
        below_block = pattern.starts[columns] + width - np.arange(width)
        counts = pattern.starts[columns[:, 0] + 1] - below_block[:, 0]
        bounds = np.concatenate([[0], np.cumsum(counts)])
        group = np.repeat(np.arange(len(counts)), counts)
        cross_index = below_block[group] + (np.arange(len(group)) - bounds[group])[:, None]
        neighbours = pattern.rows[cross_index[:, 0]].astype(np.intp)
        by_group = Sparse.summing(group, len(counts))
        return cls(pattern, effects, neighbours, bounds, block_index[groups], cross_index, by_group)

    @property
    def groups(self) -> int:
        return len(self.block_index)

    @property
    def width(self) -> int:
        return self.block_index.shape[1]

    @property
    def own_size(self) -> int:
        """G d: where the neighbours begin in the local vector."""
        return self.groups * self.width

    @property
    def local_size(self) -> int:
        return self.own_size + len(self.neighbours)

    @property
    def group_of_neighbour(self) -> Array:
        return self.by_group.rows

    def locate(self, groups: Array, effects: Array) -> Array:
        """Where these of the shard's effects lie in the local vector, as these groups see them."""
        size = self.pattern.sparse + self.pattern.dense
        among_neighbours = np.searchsorted(
            self.group_of_neighbour * size + self.neighbours, groups * size + effects
        )
        is_own = effects < self.effects.stop
        return np.where(is_own, effects - self.effects.start, self.own_size + among_neighbours)

    def subtract_products(self, left: Array, right: Array, matrix: Array) -> None:
        """Take left right', for each group's rows of these (S, any), from its neighbours' block of a matrix."""
        pattern = self.pattern
        loops.subtract_products(
            pattern.starts, pattern.rows, pattern.dense, self.neighbours, self.bounds, left, right, matrix
        )

    def block_products(self, matrix: Array, right: Array) -> Array:
        """Each group's neighbours' block of a symmetric matrix, times its rows of `right` (S, any)."""
        pattern = self.pattern
        return loops.block_products(
            pattern.starts, pattern.rows, pattern.dense, self.neighbours, self.bounds, matrix, right
        )

    def summed_outer_products(self, left: Array, right: Array) -> Array:
        """Σ left right' over each group's neighbours, (G, d, d) from two arrays (S, d)."""
        return self.by_group.times(left[:, :, None] * right[:, None]).reshape(self.block_index.shape)


@dataclass(frozen=True, eq=False)
class Link:
    """The sums that lead from a level to the next: of its groups, and of their neighbours into the local vector.

    After the last level comes a single group, whose vector is the outer effects.
    """

    groups: Sparse
    neighbours: Sparse


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows with their `levels`, from the innermost out, and the link from each of those to the next.

    `by_group` sums the rows of each innermost group. `slots` (E, n) are their effects in its local vector.
    """

    rows: slice
    levels: tuple[Level, ...]
    links: tuple[Link, ...]
    by_group: Sparse
    slots: Array


@dataclass(frozen=True, eq=False)
class Division:
    """A shard in `batches` of about `batch_rows`, for quadrature over its first `depth` groupings.

    `inner` is the number of their effects, and `outer_pattern` that of the remaining ones.
    """

    depth: int
    batch_rows: int
    inner: int
    outer_pattern: Pattern
    batches: tuple[Batch, ...]

    @classmethod
    def of(cls, shard: Shard, depth: int, batch_rows: int) -> "Division":
        known = shard.cache.get(cls)
        if known is None or (known.depth, known.batch_rows) != (depth, batch_rows):
            inner = shard.effect_span(depth).start
            divided = _batches(shard, depth, batch_rows)
            known = shard.cache[cls] = cls(depth, batch_rows, inner, shard.pattern.trailing(inner), divided)
        return known

    @property
    def outer_entries(self) -> slice:
        """Where the outer effects' block lies on the shard's pattern."""
        return slice(-self.outer_pattern.entries, None)


def _batches(shard: Shard, depth: int, batch_rows: int) -> tuple[Batch, ...]:
    row_bounds = [shard.row_bounds(grouping) for grouping in range(depth)]
    block_indices = [shard.block_index(grouping) for grouping in range(depth)]
    row_effects = shard.by_row(shard.effect_index)
    inner = shard.effect_span(depth).start

    def batch(rows: slice) -> Batch:
        levels = []
        starts = []
        for grouping, bounds in enumerate(row_bounds):
            groups = slice(*bounds.searchsorted([rows.start, rows.stop]))
            levels.append(Level.of(shard, grouping, groups, block_indices[grouping]))
            starts.append(bounds[groups])
        links = [
            _link(levels[k], levels[k + 1], starts[k + 1].searchsorted(starts[k], "right") - 1)
            for k in range(depth - 1)
        ]
        into_one = Sparse.summing(np.zeros(levels[-1].groups, np.intp), 1)
        links.append(Link(into_one, Sparse.summing(levels[-1].neighbours - inner, shard.size - inner)))
        group_of_row = np.repeat(np.arange(levels[0].groups), np.diff(starts[0], append=rows.stop))
        slots = levels[0].locate(group_of_row, row_effects[:, rows])
        return Batch(rows, tuple(levels), tuple(links), Sparse.summing(group_of_row, levels[0].groups), slots)

    last = row_bounds[-1]
    return tuple(batch(slice(last[run.start], last[run.stop])) for run in batches(last, batch_rows))


def _link(level: Level, enclosing: Level, parents: Array) -> Link:
    slots = enclosing.locate(parents[level.group_of_neighbour], level.neighbours)
    return Link(Sparse.summing(parents, enclosing.groups), Sparse.summing(slots, enclosing.local_size))
