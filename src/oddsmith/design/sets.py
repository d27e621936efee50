"""Matched sets: the rows that agree in the variables of `strata()`, each with its cases and controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table
from oddsmith.data.partitions import Item, Partitions, Usable
from oddsmith.design.chunks import Chunk, Executor, InThreads
from oddsmith.design.clusters import Clusters, by_cluster
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import State, Term, Variable, evaluate_factor, first_row, learn


@dataclass(frozen=True, eq=False)
class SetKey:
    """The argument of `strata()`, with what each of its variables learnt from the fitted rows."""

    term: Term
    states: tuple[State, ...]

    @classmethod
    def learnt(cls, term: Term, executor: Executor) -> "SetKey":
        return cls(term, tuple(_state(variable, executor) for variable in term.variables))

    def __call__(self, chunk: Chunk) -> list[Column]:
        """The columns in which the rows of one set agree."""
        pairs = zip(self.term.variables, self.states, strict=True)
        return [_key_column(variable, table_of(chunk), state) for variable, state in pairs]

    def grouped(self, executor: Executor, columns: Sequence[str] = ()) -> Partitions[Clusters]:
        """The rows set by set, with these raw columns."""
        return by_cluster(executor, self, columns)

    def name_of(self, sets: Clusters, index: int) -> str:
        """One of the sets, as in "pair = 17"."""
        values = (
            key.levels[key.codes[index]] if isinstance(key, Factor) else key[index] for key in sets.keys
        )
        return f"{self.term.label} = {':'.join(str(value).removesuffix('.0') for value in values)}"


def table_of(chunk: Chunk) -> Table:
    assert chunk.table is not None
    return chunk.table


def _state(variable: Variable, executor: Executor) -> State:
    if variable.is_column:
        return {}
    template, *_ = executor.map(lambda chunk: first_row(variable, table_of(chunk)))
    return learn(variable, template, executor.chunks.through(lambda chunk: Usable(table_of(chunk))))


def _key_column(variable: Variable, table: Table, state: State) -> Column:
    if variable.is_column:
        return table.columns[variable.columns[0]]
    factor = evaluate_factor(variable, table, state)
    if (factor.codes < 0).any():
        raise OddsmithError(
            f"{variable.text} has no value in some rows, which are then in no set. Correct it."
        )
    return factor


@dataclass(frozen=True, eq=False, kw_only=True)
class SetChunk(Chunk):
    """Whole sets of single trials, each with a case and a control. A set's rows have one weight.

    Attributes:
        starts: (G + 1,) Set g has the rows from starts[g] up to starts[g + 1].
        clusters: (G,) The cluster of each set, in rising order. None where each set stands alone.
        designs: The blocks of the design that was last built, if they are worth keeping.
    """

    starts: Array
    clusters: Array | None = None
    designs: dict[Any, Any] | None = None

    @property
    def set_weights(self) -> Array:
        return np.ones(len(self.starts) - 1) if self.weights is None else self.weights[self.starts[:-1]]


@dataclass(frozen=True)
class SetCounts:
    """How many sets there are of each kind. A set counts as often as its frequency weight says.

    Attributes:
        concordant: Those with cases and controls that agree in every predictor.
        smallest, largest: The fewest and the most rows, or trials, in a set.
        most_cases: The most cases in any one set.
    """

    total: float
    without_cases: float
    without_controls: float
    concordant: float
    smallest: int
    largest: int
    most_cases: int

    @property
    def discordant(self) -> float:
        """The sets that inform the estimates."""
        return self.total - self.without_cases - self.without_controls - self.concordant


@dataclass(frozen=True, eq=False)
class MatchedSets:
    """The sets of a fit. The chunks of its `executor` are `SetChunk`s. A loaded model has none."""

    key: SetKey
    counts: SetCounts
    executor: Executor | None = field(default=None, repr=False)


def rebuilt(parts: Partitions[Any], build: Callable[[Any], Item]) -> Partitions[Item]:
    """What `build` makes of each part, made once and kept where the parts were. They may be freed."""
    if parts.in_memory:
        return InThreads(list(parts.map(build)))
    return parts.replaced(lambda part, _: (build(part), None))[0]


def varies_within(column: Column, starts: Array) -> Array:
    """(G,) Whether the column has more than one value in each set."""
    values = column.codes if isinstance(column, Factor) else column
    return np.minimum.reduceat(values, starts[:-1]) < np.maximum.reduceat(values, starts[:-1])


def set_starts(sizes: Array) -> Array:
    """Where each set starts, with the end last."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)


def within_set_positions(starts: Array) -> Array:
    """(n,) How many rows of its set come before each row."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
