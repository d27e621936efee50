"""Data in parts, which may lie in memory, on disk or on other machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table

Item = TypeVar("Item")
New = TypeVar("New")
Result = TypeVar("Result")

# A factor is searched for its levels so many rows at a time, since the first rows mostly show them all.
_RUN = 1 << 15


def added(results: Iterable[Sequence[Any]]) -> list[Any]:
    """The elementwise sums, taken in order, of lists of numbers or arrays. The first arrays are overwritten."""
    remaining = iter(results)
    totals = list(next(remaining))
    for result in remaining:
        # A solver may try a point at which the likelihood is not finite.
        with np.errstate(all="ignore"):
            for index, addend in enumerate(result):
                totals[index] += addend
    return totals


class Partitions(ABC, Generic[Item]):
    """Items in a fixed order. Results come in that order, so sums never depend on timing.

    A function given to it may run in another process, and more than once. It must not refer to the partitions.
    """

    in_memory: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        """The result of `function` for each item."""

    @abstractmethod
    def replaced(
        self, function: Callable[[Item, Any], tuple[New, Result]], extras: Sequence[Any] | None = None
    ) -> tuple["Partitions[New]", list[Result]]:
        """New items, built once and kept where the old ones were, and a small result for each.

        `function` gets an item and its entry of `extras`, or None. The old items may be freed.
        """

    @abstractmethod
    def only(self, wanted: Sequence[bool]) -> "Partitions[Item]":
        """The items for which `wanted` is true."""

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
        """For each (indices, extra), the `join` of what `cut` takes from the items with those indices."""
        items = list(self.map(lambda item: item))
        return Listed([join([cut(items[index], extra) for index in indices]) for indices, extra in steps])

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
    """Items that `make` derives from those of `source` whenever they are needed."""

    def __init__(self, source: Partitions[Any], make: Callable[[Any], Item]) -> None:
        self.source = source
        self.make = make

    def __len__(self) -> int:
        return len(self.source)

    def _after(self, function: Callable[..., Result]) -> Callable[..., Result]:
        # The function must not refer to self, which would be sent to other processes with it.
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
    arrays = [column for column in columns if not isinstance(column, Factor)]
    if len(arrays) == len(columns):
        return np.concatenate(arrays)
    factors = [column if isinstance(column, Factor) else _as_factor(column) for column in columns]
    levels: Sequence[Level] = factors[0].levels
    if any(factor.levels != levels for factor in factors):
        levels = sorted({level for factor in factors for level in factor.levels})
    codes = np.concatenate([factor.recoded(levels).codes for factor in factors])
    return replace(factors[0], codes=codes, levels=tuple(levels))


def distinct(column: Column) -> Column:
    """One row for each value that occurs. A factor keeps its unused levels."""
    if isinstance(column, Factor):
        # The last entry takes the missing values, whose code is -1.
        occurs = np.zeros(len(column.levels) + 1, bool)
        for start in range(0, len(column), _RUN):
            if start and occurs[:-1].all():
                break
            occurs[column.codes[start : start + _RUN]] = True
        return column.with_codes(occurs[:-1].nonzero()[0])
    # A column of 0 and 1 needs no hashing.
    if column.dtype.kind in "iu" and len(column):
        lowest, highest = int(column.min()), int(column.max())
        if highest - lowest < 2:
            return np.array(sorted({lowest, highest}), column.dtype)
    import pandas as pd

    return pd.unique(column)


def _as_factor(numbers: Array) -> Factor:
    """Long identifiers are labels in the parts that have a gap, and numbers in the others."""
    import pandas as pd

    codes, levels = pd.factorize(numbers)
    return Factor(codes, tuple(levels.tolist()))
