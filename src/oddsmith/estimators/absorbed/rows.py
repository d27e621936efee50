"""The rows of a fit in one place, sorted by the absorbed factor that has the most levels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Column, Table
from oddsmith.data.partitions import Listed, Usable, joined
from oddsmith.design.chunks import Chunk
from oddsmith.estimators.absorbed.dummies import Dummies
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Grouping
from oddsmith.families import Categorical, Counts, Distribution
from oddsmith.formula import learn
from oddsmith.formula.terms import columns_of
from oddsmith.model.problem import Problem
from oddsmith.runtime import in_threads

# So many rows' predictors and derivatives stay in a core's cache.
BLOCK_ROWS = 16_384
# A thread takes this many blocks at a time.
_BLOCKS_PER_TASK = 8

Result = TypeVar("Result")


def over_blocks(function: Callable[[slice], Result], count: int) -> Iterator[Result]:
    """The function of each block of `count` rows, on all cores."""
    blocks = [slice(start, min(start + BLOCK_ROWS, count)) for start in range(0, count, BLOCK_ROWS)]
    tasks = [blocks[first : first + _BLOCKS_PER_TASK] for first in range(0, len(blocks), _BLOCKS_PER_TASK)]
    for results in in_threads(lambda task: list(map(function, task)), tasks):
        yield from results


class AbsorbedFactor(NamedTuple):
    """How to tell a row's level, and the names of the levels that the fitted rows have."""

    grouping: Grouping
    labels: Labels


@dataclass(frozen=True, eq=False)
class SortedRows:
    """Rows with their outcomes `y` (R, n), their `weights` if any, and their `positions` among the fit's."""

    distribution: Distribution
    dummies: Dummies
    y: Array
    weights: Array | None
    positions: Array

    def __len__(self) -> int:
        return len(self.positions)

    def only(self, kept: Array) -> "SortedRows":
        """The rows of a mask."""
        weights = None if self.weights is None else self.weights[kept]
        y = self.y.compress(kept, axis=1)
        return SortedRows(self.distribution, self.dummies.only(kept), y, weights, self.positions[kept])

    @property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    @cached_property
    def recession(self) -> Array:
        return recession(self.distribution, self.y)


def recession(distribution: Distribution, y: Array) -> Array:
    """The way in which each row's predictor can run off while its likelihood rises: -1, 1, or 0 for neither."""
    if isinstance(distribution, Counts):
        return -(y[0] == 0).astype(np.int8)
    if isinstance(distribution, Categorical):
        failures, events = distribution.counts(y)
        return (failures == 0).astype(np.int8) - (events == 0)
    return np.zeros(y.shape[1], np.int8)


def chunks_of(problem: Problem) -> list[Chunk]:
    return list(problem.rows().map(lambda chunk: chunk))


def raw_column(chunks: Sequence[Chunk], name: str) -> Column:
    return joined([chunk.table.columns[name] for chunk in chunks if chunk.table is not None])


def sorted_rows(problem: Problem) -> tuple[SortedRows, tuple[AbsorbedFactor, ...]]:
    """All the rows, and the factors in the order of their dummies: the one with the most levels first."""
    chunks = chunks_of(problem)
    terms = problem.formula.right.nuisance_factors
    names = columns_of(variable for term in terms for variable in term.variables)
    columns = {name: raw_column(chunks, name) for name in names}
    table = Table(columns, range(problem.rows().rows), codebook=problem.columns.codebook)
    by_chunk = [chunk.weights for chunk in chunks if chunk.weights is not None]
    weights = np.concatenate(by_chunk) if by_chunk else None
    usable = Listed([Usable(table, None, weights)])

    def coded(index: int) -> tuple[AbsorbedFactor, Array]:
        variables = terms[index].variables
        states = tuple(learn(variable, table, usable) for variable in variables)
        labels, codes = Labels.of(Grouping(variables, states, 0).defined_factors(table))
        return AbsorbedFactor(Grouping(variables, states, len(labels)), labels), codes

    by_size = sorted(in_threads(coded, list(range(len(terms)))), key=lambda pair: -len(pair[0].labels))
    factors, codes = zip(*by_size, strict=True)
    dummies, order = Dummies.sorting(codes, [len(factor.labels) for factor in factors])
    y = np.concatenate([chunk.outcomes for chunk in chunks], axis=1).take(order, axis=1).astype(float)
    weights = None if weights is None else weights[order]
    return SortedRows(problem.model.distribution, dummies, y, weights, order), factors
