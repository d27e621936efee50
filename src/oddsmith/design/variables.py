"""What is learnt about each variable of a formula, and its values as plain arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table
from oddsmith.data.partitions import Partitions, Usable, distinct, joined
from oddsmith.design.levels import Lookup, find_level
from oddsmith.design.rows import as_numbers, refuse_rows
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula import Basis, State, Variable, as_factor, evaluate, first_row, learn

# Squares and their sums must stay within the range of floating point.
LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Encoding:
    """A variable with its transforms' state: a factor's `levels`, reference first, or a basis's `suffixes`."""

    variable: Variable
    state: State
    levels: tuple[Level, ...] = ()
    suffixes: tuple[str, ...] = ()

    @classmethod
    def of_factor(cls, variable: Variable, state: State, factor: Column) -> "Encoding":
        levels = as_factor(factor).without_unused().levels
        if not levels:
            raise OddsmithError(
                f"{variable.label} is undefined in every row. Check {listing(variable.columns)}."
            )
        if variable.reference is not None:
            reference = find_level(variable.label, levels, variable.reference)
            levels = (reference, *(level for level in levels if level != reference))
        return cls(variable, state, levels)

    @property
    def width(self) -> int:
        """How many rows of numbers it takes."""
        return 0 if self.levels else len(self.suffixes) or 1

    def numbers(self, table: Table) -> Array:
        values = evaluate(self.variable, table, self.state)
        if isinstance(values, Basis):
            return values.values
        return as_numbers(values, self.variable.label, "this model's values of it")

    def codes(self, table: Table) -> Array:
        """Each row's place among the levels. A level that the fit has not seen is an error."""
        variable = self.variable
        values = table.columns[variable.text] if is_bare(variable, table) else None
        factor = as_factor(evaluate(variable, table, self.state) if values is None else values)  # type: ignore[arg-type]
        codes = factor.recoded(self.levels).codes
        if len(codes) and codes.min() < 0:
            codes = np.array([*map(Lookup(self.levels).code, factor.levels), -1])[factor.codes]
        if len(codes) and codes.min() < 0:
            first = int(codes.argmin())
            if factor.codes[first] < 0:
                raise OddsmithError(
                    f"{variable.label} is undefined in {table.row(first)}. Correct or drop the row."
                )
            raise OddsmithError(
                f"{variable.label!r} is {factor.levels[factor.codes[first]]!r} in {table.row(first)}, a level "
                f"that the model has not seen. It knows {listing(self.levels)}. Correct or drop the row."
            )
        return codes


def is_bare(variable: Variable, table: Table) -> bool:
    return variable.columns == (variable.text,) and variable.text in table.columns


@dataclass(frozen=True, eq=False)
class Values:
    """Rows of variables: `numbers` (v, n) floats and `codes` (f, n) int16, placed by a `Schema`."""

    numbers: Array
    codes: Array

    def __len__(self) -> int:
        return self.numbers.shape[1]

    def take(self, rows: Array) -> "Values":
        return Values(self.numbers.take(rows, axis=1), self.codes.take(rows, axis=1))


@dataclass(frozen=True, eq=False)
class Schema:
    """The variables of all the right-hand sides of a model."""

    encodings: Mapping[Variable, Encoding]

    @classmethod
    def of(cls, encodings: Iterable[Encoding]) -> "Schema":
        return cls({encoding.variable: encoding for encoding in encodings})

    @classmethod
    def learnt(cls, variables: Iterable[Variable], template: Table, rows: Partitions[Usable]) -> "Schema":
        """The state and levels that `rows` give the variables. One pass finds the levels of them all."""
        encodings, factors = {}, []
        for variable in variables:
            state = learn(variable, template, rows)
            shown = template if is_bare(variable, template) else first_row(variable, template)
            values = evaluate(variable, shown, state)
            suffixes = values.suffixes if isinstance(values, Basis) else ()
            encodings[variable] = Encoding(variable, state, suffixes=suffixes)
            if isinstance(values, Factor):
                factors.append((variable, state))

        def present(part: Usable) -> list[Column]:
            return [distinct(evaluate(v, part.take(v.columns), state)) for v, state in factors]  # type: ignore[arg-type]

        if factors:
            for (variable, state), *found in zip(factors, *rows.map(present), strict=True):
                encodings[variable] = Encoding.of_factor(variable, state, joined(found))
        return cls(encodings)

    @cached_property
    def indices(self) -> dict[Variable, int]:
        """Each variable's first row in `Values.numbers`, or a factor's row in `Values.codes`."""
        indices, numbers, codes = {}, 0, 0
        for variable, encoding in self.encodings.items():
            indices[variable] = codes if encoding.levels else numbers
            numbers, codes = numbers + encoding.width, codes + bool(encoding.levels)
        return indices

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the variables need."""
        return tuple(dict.fromkeys(name for variable in self.encodings for name in variable.columns))

    def encode(self, table: Table) -> tuple[Values, Array]:
        """A copy of the variables in rows with no missing value, and each number's sum of squares."""
        encodings = self.encodings.values()
        numbers = np.empty((sum(encoding.width for encoding in encodings), len(table)))
        codes = np.empty((sum(bool(encoding.levels) for encoding in encodings), len(table)), np.int16)
        squares = np.empty(len(numbers))
        with np.errstate(all="ignore"):
            for encoding, place in zip(encodings, self.indices.values(), strict=True):
                if encoding.levels:
                    codes[place] = encoding.codes(table)
                    continue
                numbers[place : place + encoding.width] = encoding.numbers(table)
                for row in range(place, place + encoding.width):
                    squares[row] = numbers[row] @ numbers[row]
                    if not squares[row] < LARGEST**2:
                        require_finite(numbers[row], encoding.variable, table)
        return Values(numbers, codes), squares

    def snapshot(self, table: Table, values: Values, names: Iterable[str]) -> Table:
        """The named columns, safe from later changes to the caller's data. Where it can, it views `values`."""
        held: dict[str, Column] = {}
        for variable, encoding in self.encodings.items():
            if is_bare(variable, table):
                column, place = table.columns[variable.text], self.indices[variable]
                if not encoding.levels:
                    held[variable.text] = values.numbers[place]
                elif isinstance(column, Factor):
                    held[variable.text] = Factor(values.codes[place], encoding.levels, column.ordered)
        columns = {name: held[name] if name in held else _copied(table.columns[name]) for name in names}
        return Table(columns, table.row_labels)


def _copied(column: Column) -> Column:
    return column[np.arange(len(column))] if isinstance(column, Factor) else column.copy()


def require_finite(values: Array, variable: Variable, table: Table) -> None:
    remedy = "Correct or drop the row." if is_bare(variable, table) else "Correct the row, or the transform."
    refuse_rows(~np.isfinite(values), values, table, variable.text, f"It must be a finite number. {remedy}")
    remedy = f"Numbers must stay below {LARGEST:g}: change the unit."
    refuse_rows(np.abs(values) > LARGEST, values, table, variable.text, remedy)
