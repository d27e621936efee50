"""Data in parts, which may lie in memory, on disk or on other machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table

Item = TypeVar("Item")
New = TypeVar("New")
Result = TypeVar("Result")


def added(results: Iterable[Sequence[Any]]) -> list[Any]:
    """The sums, place by place and in order, of numbers or arrays. The first arrays are overwritten."""
    remaining = iter(results)
    totals = list(next(remaining))
    for result in remaining:
        for place, addend in enumerate(result):
            totals[place] += addend
    return totals


class Partitions(ABC, Generic[Item]):
    """Items in a fixed order. A function given to it may run in another process, and more than once."""

    in_memory: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]: ...

    @abstractmethod
    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["Partitions[New]", list[Result]]:
        """New items, built once and kept where the old ones were, and a small result for each.

        `function` gets an item and that item's own extra, or None. The old items may be freed.
        """

    @abstractmethod
    def only(self, wanted: Sequence[bool]) -> "Partitions[Item]": ...

    def kept(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["Partitions[New]", list[Result]]:
        """As `replaced`, but the old items stay."""
        return self.only([True] * len(self)).replaced(function, extras)

    def recombined(
        self,
        steps: Sequence[tuple[Sequence[int], Any]],
        cut: Callable[[Item, Any], Any],
        join: Callable[[Sequence[Any]], New],
    ) -> "Partitions[New]":
        """For each (places, extra), the `join` of what `cut` takes from the items at those places."""
        items = list(self.map(lambda item: item))
        return Listed([join([cut(items[place], extra) for place in indices]) for indices, extra in steps])

    def sum(self, function: Callable[[Item], Sequence[Any]]) -> list[Any]:
        """The sums of the numbers or new arrays that `function` returns for each item."""
        return added(self.map(function))

    def through(self, function: Callable[[Item], New]) -> "Partitions[New]":
        """What `function` makes of each item. Unless that is in memory, it is made again for each use."""
        return _Through(self, function)


class Listed(Partitions[Item]):
    """Items in memory."""

    in_memory = True

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        return map(function, self.items)

    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["Listed[New]", list[Result]]:
        pairs = list(map(function, self.items, extras or [None] * len(self)))
        return Listed([item for item, _ in pairs]), [result for _, result in pairs]

    def only(self, wanted: Sequence[bool]) -> "Listed[Item]":
        return Listed(list(compress(self.items, wanted)))

    def through(self, function: Callable[[Item], New]) -> "Listed[New]":
        return Listed(list(self.map(function)))


class _Through(Partitions[Item]):
    def __init__(self, source: Partitions[Any], make: Callable[[Any], Item]) -> None:
        self.source, self.make = source, make

    def __len__(self) -> int:
        return len(self.source)

    def _after(self, function: Callable[..., Result]) -> Callable[..., Result]:
        make = self.make
        return lambda item, *extra: function(make(item), *extra)

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        return self.source.map(self._after(function))

    def sum(self, function: Callable[[Item], Sequence[Any]]) -> list[Any]:
        return self.source.sum(self._after(function))

    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple[Partitions[New], list[Result]]:
        return self.source.replaced(self._after(function), extras)

    def only(self, wanted: Sequence[bool]) -> Partitions[Item]:
        return _Through(self.source.only(wanted), self.make)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Tables whose columns agree in kind and in levels. `template` shows those, and has the notes.

    `limit` is how many bytes of results for single rows may be brought into memory.
    """

    tables: Partitions[Table]
    template: Table
    limit: float = np.inf
    several_files: bool = False

    @classmethod
    def of(cls, table: Table) -> "Dataset":
        return cls(Listed([table]), table)


@dataclass(frozen=True, eq=False)
class Usable:
    """The rows of a table at `used`, or all for None, and how many times each of them occurs."""

    table: Table
    used: Array | None = None
    frequencies: Array | None = None

    def __len__(self) -> int:
        return len(self.table if self.used is None else self.used)

    def take(self, names: Iterable[str], span: slice = slice(None)) -> Table:
        """A run of these rows, with at least the named columns."""
        if self.used is None and span == slice(None):
            return self.table
        chosen = Table(
            {name: self.table.columns[name] for name in names},
            self.table.row_labels,
            codebook=self.table.codebook,
        )
        return chosen.take(span if self.used is None else self.used[span])


def joined(columns: Sequence[Column]) -> Column:
    """The parts of a column end to end. Factors whose levels differ get all of them, sorted."""
    if len(columns) == 1:
        return columns[0]
    factors = [column for column in columns if isinstance(column, Factor)]
    if not factors:
        return np.concatenate(columns)  # type: ignore[arg-type]
    first = factors[0]
    levels: Sequence[Level] = first.levels
    if any(factor.levels != levels for factor in factors):
        levels = sorted({level for factor in factors for level in factor.levels})
    codes = np.concatenate([factor.recoded(levels).codes for factor in factors])
    return Factor(codes, tuple(levels), first.ordered, first.doubt, first.coded)


def distinct(column: Column) -> Column:
    """One row for each value that occurs. A factor keeps its unused levels."""
    if not isinstance(column, Factor):
        if column.dtype.kind in "iu" and len(column) and int(column.max()) - int(column.min()) < 2:
            return np.unique([column.min(), column.max()])
        import pandas as pd

        return pd.unique(column)
    used = np.zeros(len(column.levels) + 1, bool)
    used[column.codes] = True
    return Factor(np.flatnonzero(used[:-1]), column.levels, column.ordered, column.doubt, column.coded)
