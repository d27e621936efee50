"""Rows sorted by group, in self-contained shards whose marginal log-likelihoods add up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Listed
from oddsmith.design.chunks import Chunk
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.estimators.multilevel import loops
from oddsmith.estimators.multilevel.cholesky import Pattern
from oddsmith.estimators.multilevel.grouping import GroupedRows, parents
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Model
from oddsmith.runtime import in_threads

Result = TypeVar("Result")

MOST_CROSSED = 6_000
# Enough rows to hide the interpreter's overhead, and few enough to stay in a core's cache.
_ROWS = 12_000


@dataclass(frozen=True, eq=False)
class Shard:
    """Observations that share no group with any others. See `loops` for `cells`, `index` and `indices`.

    The shard's effects come grouping by grouping, group by group. `groups` has each grouping's codes of
    the groups that are here, and `examples` a cell of each. The likelihood is a product over the sets of
    rows divided at `bounds`, and `owners` says which set each effect belongs to. `cache` only saves time.
    """

    structure: Structure
    chunk: Chunk
    design: Array
    cells: Array
    index: Array
    indices: Array
    pattern: Pattern
    groups: tuple[Array, ...]
    examples: tuple[Array, ...]
    bounds: Array
    owners: Array
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, structure: Structure, chunk: Chunk, codes: Sequence[Array]) -> "Shard":
        """From rows that are in `sorted_rows` order, and each grouping's codes of them."""
        if chunk.response.ndim > 1:
            chunk, rows = chunk.cells(0, len(chunk))
            codes = [own[rows] for own in codes]
        changes = np.logical_or.reduce(
            [own[1:] != own[:-1] for own in (codes[0], *codes[structure.nested :])]
        )
        # Loops over cells of under four rows mispredict their ends, so each row then gets a cell of its own.
        cells = np.flatnonzero(np.concatenate([[True], changes | (changes.mean() > 0.25), [True]]))
        local, examples = zip(
            *(_numbered(own[cells[:-1]], g < structure.nested) for g, own in enumerate(codes)), strict=True
        )
        sizes = [len(own) * width for own, width in zip(examples, structure.widths, strict=True)]
        sparse, dense = sum(sizes[: structure.nested]), sum(sizes[structure.nested :])
        _require_few_crossed(structure, dense)
        index = np.concatenate(
            [
                sum(sizes[:g]) + local[g] * width + np.arange(width)[:, None]
                for g, width in enumerate(structure.widths)
            ]
        )
        later, earlier = np.nonzero(np.tri(len(index), dtype=bool))
        indices = np.zeros((len(index), *index.shape), np.uint32)
        pattern, indices[later, earlier] = Pattern.of(index[later], index[earlier], sparse, dense)
        indices[earlier, later] = indices[later, earlier]
        outermost, owners = structure.nested - 1, np.zeros(sparse + dense, np.uint32)
        owners[index] = local[outermost] * structure.divisible
        starts = cells[examples[outermost]] if structure.divisible else [0]
        return cls(
            structure,
            chunk,
            structure.design(chunk.values, working=True),
            cells.astype(np.uint64),
            index.astype(np.uint32),
            indices,
            pattern,
            tuple(own[cells[first]] for own, first in zip(codes, examples, strict=True)),
            examples,
            np.append(starts, len(chunk)).astype(np.uint64),
            owners,
        )

    @property
    def size(self) -> int:
        """The number of effects."""
        return len(self.owners)

    def predictors(self, model: Model) -> LinearPredictors:
        if model.layout not in self.cache:
            self.cache[model.layout] = model.predictors(self.chunk.values, 0, self.chunk.response)
        return self.cache[model.layout]

    def derivatives(self, model: Model, eta: Array) -> tuple[Array, Array, Array]:
        """The kernel's three results, times the rows' weights."""
        results = model.distribution.derivatives(self.chunk.response, eta)
        for array in () if self.chunk.weights is None else results:
            array *= self.chunk.weights
        return results

    def moved(self, eta: Array, loadings: Array, effects: Array) -> Array:
        """eta + A u."""
        out = eta.copy()
        loops.product(loadings, effects, self.index, self.cells, out)
        return out

    def transposed(self, loadings: Array, vectors: Array, out: Array) -> Array:
        """`out`, with A' v added to it."""
        loops.transposed(loadings, vectors, self.index, self.cells, out)
        return out

    def gram(self, loadings: Array, curvature: Array) -> Array:
        """A' W A on the pattern."""
        out = np.zeros(self.pattern.entries)
        loops.gram(loadings, curvature, self.indices, self.cells, out)
        return out

    def of_rows(self, effect: int) -> Array:
        """One row of `index`, for each row and not each cell."""
        return np.repeat(self.index[effect].astype(np.intp), np.diff(self.cells).astype(np.intp))

    def by_group(self, effects: Array, grouping: int) -> Array:
        """A view (groups, width, ...) of one grouping's part of an array over the effects."""
        count, width = len(self.groups[grouping]), self.structure.widths[grouping]
        first = int(self.index[self.structure.grouping_spans[grouping].start, self.examples[grouping][0]])
        return effects[first : first + count * width].reshape(count, width, *effects.shape[1:])

    def block_places(self, grouping: int) -> Array:
        """Where each group's own block lies on the pattern, (groups, width, width)."""
        span = self.structure.grouping_spans[grouping]
        return self.indices[span, span].take(self.examples[grouping], axis=2).T


class Shards(Listed[Shard]):
    """Shards in memory, worked on by a pool of threads."""

    @classmethod
    def of(cls, rows: GroupedRows) -> "Shards":
        structure, order = rows.structure, sorted_rows(rows.structure, rows.codes)
        edges = np.array([0, len(order)])
        if structure.divisible and len(order) > _ROWS // 2:
            outermost = rows.codes[structure.nested - 1]
            starts = np.concatenate([[0], np.cumsum(np.bincount(outermost))])
            count = 2 * -(-len(order) // (2 * _ROWS))
            edges = np.unique(starts[np.searchsorted(starts, np.linspace(0, len(order), count + 1))])

        def build(span: tuple[int, int]) -> Shard:
            own = order[span[0] : span[1]]
            return Shard.of(structure, rows.chunk.take(own), [codes[own] for codes in rows.codes])

        return cls(list(in_threads(build, list(pairwise(edges)))))

    def map(self, function: Callable[[Shard], Result]) -> Iterator[Result]:
        return in_threads(function, self.items)

    def through(self, function: Callable[[Shard], Result]) -> Listed[Result]:
        return Shards(list(self.map(function)))  # type: ignore[arg-type, return-value]


def sorted_rows(structure: Structure, codes: Sequence[Array]) -> Array:
    """The order that makes each nested group a run of rows, with the outermost groups in their codes' order."""
    keys = [parents(codes[0], outer) for outer in codes[: structure.nested]]
    ranks = np.argsort(np.lexsort(keys)).astype(np.min_scalar_type(len(keys[0])))
    return np.argsort(ranks[codes[0]], kind="stable")


def _numbered(codes: Array, in_runs: bool) -> tuple[Array, Array]:
    """The codes renumbered from 0, and the first place of each."""
    if not in_runs:
        return np.unique(codes, return_index=True, return_inverse=True)[:0:-1]
    starts = np.concatenate([[True], codes[1:] != codes[:-1]])
    return np.cumsum(starts) - 1, np.flatnonzero(starts)


def _require_few_crossed(structure: Structure, count: int) -> None:
    if count > MOST_CROSSED:
        crossed = listing(grouping.label for grouping in structure.groupings[structure.nested :])
        raise OddsmithError(
            f"{crossed} would add {count:,} effects that are crossed with {structure.groupings[0].label}, and "
            f"the limit is {MOST_CROSSED:,}. Drop a group term or merge groups. If the groups are nested, "
            "write (1 | a/b)."
        )
