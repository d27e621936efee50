"""The typed columns that every other layer works on, and the codebook that describes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import compress
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oddsmith.diagnostics import Note

Array: TypeAlias = NDArray[Any]
Level: TypeAlias = str | int | float | bool
Code: TypeAlias = str | int | float


class CodedLabel(str):
    """A level that is shown and compared as text, and remembers the `code` that it stands for.

    It is a value label of SPSS, Stata or SAS, such as "Female" for 2, or a date for its number of days.
    """

    code: Code

    def __new__(cls, text: str, code: Code) -> Self:
        label = super().__new__(cls, text)
        label.code = code
        return label

    def __reduce__(self) -> tuple[type, tuple[str, Code]]:
        return type(self), (str(self), self.code)


def code_of(level: Level) -> Level:
    """The code behind a value label. Any other level is its own code."""
    return level.code if isinstance(level, CodedLabel) else level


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
        return self.with_codes(self.codes[rows])

    def with_codes(self, codes: Array) -> "Factor":
        """Other rows with the same levels."""
        return Factor(codes, self.levels, self.ordered, self.doubt, self.coded)

    def recoded(self, levels: Sequence[Level]) -> "Factor":
        """The same labels coded into `levels`. A label that is not among them becomes missing."""
        if tuple(levels) == self.levels:
            return self
        position = {level: code for code, level in enumerate(levels)}
        new_codes = [position.get(level, -1) for level in self.levels]
        lookup = np.array([*new_codes, -1], code_type(len(levels)))
        return Factor(lookup[self.codes], tuple(levels), self.ordered, self.doubt, self.coded)

    def without_unused(self) -> "Factor":
        # The last entry takes the missing values, whose code is -1.
        occurs = np.zeros(len(self.levels) + 1, bool)
        occurs[self.codes] = True
        return self.recoded(list(compress(self.levels, occurs.tolist())))


# Numbers are a one-dimensional integer or float array, with NaN for a missing value.
Column: TypeAlias = Array | Factor


def code_type(levels: int) -> np.dtype:
    """The smallest signed integer type that holds the codes of this many levels."""
    return np.min_scalar_type(-levels - 1)


def is_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


@dataclass(frozen=True)
class Spelling:
    """How a column of text wrote its numbers or dates. None is what its cells did not settle."""

    decimal_mark: Literal[".", ","] | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class Description:
    """What is known of a column beyond its values.

    Attributes:
        label: Its variable label, such as "Sex at birth".
        value_labels: The label that its file gives to each code, whether or not the code occurs.
        missing_codes: The ranges of numbers, ends included, that its file declares to be missing.
        declared_missing: The values that the user has declared to be missing.
        is_date: Whether its numbers are days since 1970-01-01.
        spelling: How a text file wrote it.
    """

    label: str | None = None
    value_labels: Mapping[Code, str] = field(default_factory=dict)
    missing_codes: tuple[tuple[float, float], ...] = ()
    is_date: bool = False
    spelling: Spelling | None = None
    declared_missing: tuple[Code, ...] = ()


Codebook: TypeAlias = Mapping[str, Description]


def merged_codebooks(codebooks: Iterable[Codebook]) -> dict[str, Description]:
    """The codebook of data that come in parts. Each fact is taken from the first part that states it."""
    merged: dict[str, Description] = {}
    for codebook in codebooks:
        for name, description in codebook.items():
            earlier = merged.setdefault(name, description)
            if earlier != description:
                facts = {
                    fact.name: getattr(earlier, fact.name) or getattr(description, fact.name)
                    for fact in fields(Description)
                }
                facts["value_labels"] = {**description.value_labels, **earlier.value_labels}
                merged[name] = Description(**facts)
    return merged


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. They may share memory with the caller's data: never write to them.

    `row_labels` is how the user knows each row: a frame's index, or a file's row numbers.
    The `codebook` has an entry for each column of which there is something to say.
    """

    columns: Mapping[str, Column]
    row_labels: Any
    notes: tuple[Note, ...] = ()
    codebook: Codebook = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_labels)

    def take(self, rows: slice | Array) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, self.row_labels[rows], self.notes, self.codebook)

    def description(self, name: str) -> Description:
        return self.codebook.get(name, _NOTHING_KNOWN)

    @property
    def dates(self) -> tuple[str, ...]:
        """The columns that hold dates."""
        return tuple(name for name, description in self.codebook.items() if description.is_date)

    @property
    def labels(self) -> dict[str, str]:
        """The variable label of each column that has one."""
        return {name: description.label for name, description in self.codebook.items() if description.label}

    def row(self, position: int) -> str:
        """A row as an error message names it."""
        return f"row {row_name(self.row_labels, position)}"


_NOTHING_KNOWN = Description()

# The names of the two levels of row labels that also say where each row came from.
ORIGINS = {"file": ("file", "row"), "partition": ("partition", "row")}


def row_name(labels: Any, position: int) -> str:
    """What follows the word "row" in a message."""
    label = labels[position]
    index_names = tuple(getattr(labels, "names", ()))
    if index_names in ORIGINS.values():
        origin, row = label
        return f"{row} of {origin!r}" if isinstance(origin, str) else f"{row} of {index_names[0]} {origin}"
    return f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)
