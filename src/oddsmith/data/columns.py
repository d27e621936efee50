"""The typed columns that every other layer works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oddsmith.diagnostics import Note

Array: TypeAlias = NDArray[Any]
Level: TypeAlias = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Factor:
    """A column of labels, held as signed integer codes into `levels`; -1 is a missing value.

    `doubt` says why the column may not be meant as labels (numbers with a stray word among
    them). It is the error to raise unless the user has asked for a factor in so many words.

    `coded` says that the levels are value labels in the order of their numeric codes. An ordinal
    model may use that order when asked for, but unlike `ordered` it does not imply one.
    """

    codes: Array
    levels: tuple[Level, ...]
    ordered: bool = False
    doubt: str | None = None
    coded: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> "Factor":
        return replace(self, codes=self.codes[rows])

    def recoded(self, levels: Sequence[Level]) -> "Factor":
        """The same labels coded into `levels`. A label that is not among them becomes missing."""
        if tuple(levels) == self.levels:
            return self
        position = {level: code for code, level in enumerate(levels)}
        lookup = np.array([*(position.get(level, -1) for level in self.levels), -1], code_type(len(levels)))
        return replace(self, codes=lookup[self.codes], levels=tuple(levels))

    def without_unused(self) -> "Factor":
        used = np.zeros(len(self.levels) + 1, bool)
        used[self.codes] = True
        return self.recoded([level for level, seen in zip(self.levels, used, strict=False) if seen])


# Numbers are a one-dimensional integer or float array, with NaN for a missing value.
Column: TypeAlias = Array | Factor


def code_type(levels: int) -> np.dtype:
    """The smallest signed integer type that holds the codes of this many levels."""
    return np.min_scalar_type(-levels - 1)


def is_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. They may share memory with the caller's data: never write to them.

    `row_labels` is how the user knows each row: a frame's index, or a file's row numbers.
    `dates` names the columns that were dates when they were loaded, and are now days since 1970-01-01.
    """

    columns: Mapping[str, Column]
    row_labels: Any
    notes: tuple[Note, ...] = ()
    dates: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.row_labels)

    def take(self, rows: slice | Array) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, row_labels=self.row_labels[rows])

    def row(self, position: int) -> str:
        """A row as an error message names it."""
        return f"row {row_name(self.row_labels, position)}"


# The names of the two levels of row labels that also say where each row came from.
ORIGINS = {"file": ("file", "row"), "partition": ("partition", "row")}


def row_name(labels: Any, position: int) -> str:
    """What follows the word "row" in a message."""
    names = tuple(getattr(labels, "names", ()))
    if names not in ORIGINS.values():
        label = labels[position]
        return f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)
    place, row = labels[position]
    return f"{row} of {place!r}" if isinstance(place, str) else f"{row} of {names[0]} {place}"
