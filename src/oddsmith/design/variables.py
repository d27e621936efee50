"""What is learnt about each variable of a formula, and its values as plain arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, Column, Factor, Level, Table
from oddsmith.data.matching import number_meant
from oddsmith.data.partitions import Partitions, Usable, distinct, joined
from oddsmith.design.levels import Lookup, find_level
from oddsmith.design.rows import as_numbers, refuse_rows
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula import Basis, State, Variable, as_factor, evaluate, first_row, learn
from oddsmith.formula.missingness import calls
from oddsmith.formula.syntax import Call, Name

# Squares and their sums must stay within the range of floating point.
LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a variable becomes arrays: what its expression has learnt, and which of three kinds it is.

    A factor has `levels`, reference first. A basis has the `suffixes` of its columns. A number has neither.
    """

    variable: Variable
    state: State
    levels: tuple[Level, ...] = ()
    suffixes: tuple[str, ...] = ()

    @classmethod
    def of_factor(cls, variable: Variable, state: State, values: Column, template: Table) -> "Encoding":
        """The encoding of a factor that takes these values."""
        factor = as_factor(values)
        levels = factor.without_unused().levels
        if levels == (False,) and calls(variable, "is.na"):
            raise OddsmithError(
                f"{variable.label} is false in every row used. Rows that lack a value are dropped if another term "
                "needs it, so write that term as ifelse(is.na(x), 0, x). Imputed columns lack none."
            )
        if not levels:
            raise OddsmithError(
                f"{variable.label} is undefined in every row. Check {listing(variable.columns)}."
            )
        if (wanted := _wanted_reference(variable, factor, template)) is not None:
            reference = find_level(variable.label, levels, wanted)
            levels = (reference, *(level for level in levels if level != reference))
        return cls(variable, state, levels)

    @property
    def width(self) -> int:
        """How many rows of `Values.numbers` it takes."""
        return 0 if self.levels else len(self.suffixes) or 1

    def numbers(self, table: Table, *, strict: bool = True, rounds: bool = True) -> Array:
        """A number's values (n,), or a basis's (width, n). The options are those of `evaluate`."""
        values = evaluate(self.variable, table, self.state, strict=strict, rounds=rounds)
        if isinstance(values, Basis):
            return values.values
        return as_numbers(values, self.variable.label, "this model's values of it")

    def codes(self, table: Table) -> Array:
        """Each row's position among the levels. A level that the fit has not seen is an error."""
        factor = self._factor(table)
        codes = factor.recoded(self.levels).codes
        if len(codes) and codes.min() < 0:
            codes = np.array([*map(Lookup(self.levels).code, factor.levels), -1])[factor.codes]
            if codes.min() < 0:
                raise self._no_level(factor, table, int(codes.argmin()))
        return codes

    def _factor(self, table: Table) -> Factor:
        # The fit has settled that this is a factor, whatever doubt new rows may raise.
        if is_bare(self.variable, table):
            return as_factor(table.columns[self.variable.text])
        values = evaluate(self.variable, table, self.state)
        assert not isinstance(values, Basis)
        return as_factor(values)

    def _no_level(self, factor: Factor, table: Table, row: int) -> OddsmithError:
        label = self.variable.label
        if factor.codes[row] < 0:
            return OddsmithError(f"{label} is undefined in {table.row(row)}. Correct or drop the row.")
        return OddsmithError(
            f"{label!r} is {factor.levels[factor.codes[row]]!r} in {table.row(row)}, a level that the model "
            f"has not seen. It knows {listing(self.levels)}. Correct or drop the row."
        )


def _wanted_reference(variable: Variable, factor: Factor, template: Table) -> Level | None:
    """The reference level that the formula asks for, by its position, its value or its value label."""
    if (position := variable.reference_position) is not None:
        if position > len(factor.levels):
            raise OddsmithError(
                f"In relevel() a number is the level's position, and {variable.label} has only "
                f'{len(factor.levels)} levels. To name a level, put it in quotes: ref="{position}".'
            )
        return factor.levels[position - 1]
    reference = variable.reference
    if isinstance(reference, str) and not isinstance(factor.levels[0], str):
        number = number_meant(template.description(variable.label), reference)
        return reference if number is None else number
    return reference


def is_bare(variable: Variable, table: Table) -> bool:
    """Whether the variable is one of the table's columns, as it stands and under a plain name."""
    return variable.columns == (variable.text,) and variable.text in table.columns


@dataclass(frozen=True, eq=False)
class Values:
    """Rows of variables: `numbers` (v, n) floats and `codes` (f, n) int16, in the order of a `Schema`."""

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
    def learnt(
        cls,
        variables: Iterable[Variable],
        template: Table,
        rows: Partitions[Usable],
        states: Mapping[Variable, State],
    ) -> "Schema":
        """The levels that `rows` give the variables, in one pass, and any state that is not among the `states`."""
        encodings = {}
        factors = []
        for variable in variables:
            state = states[variable] if variable in states else learn(variable, template, rows)
            example = template if is_bare(variable, template) else first_row(variable, template)
            values = evaluate(variable, example, state, strict=False)
            suffixes = values.suffixes if isinstance(values, Basis) else ()
            encodings[variable] = Encoding(variable, state, suffixes=suffixes)
            if isinstance(values, Factor):
                factors.append((variable, state))

        def occurring(part: Usable) -> list[Column]:
            columns = (evaluate(variable, part.take(variable.columns), state) for variable, state in factors)
            return [distinct(column) for column in columns if not isinstance(column, Basis)]

        if factors:
            for (variable, state), *by_partition in zip(factors, *rows.map(occurring), strict=True):
                encodings[variable] = Encoding.of_factor(variable, state, joined(by_partition), template)
        return cls(encodings)

    @cached_property
    def indices(self) -> dict[Variable, int]:
        """Each variable's first row in `Values.numbers`, or a factor's row in `Values.codes`."""
        indices = {}
        numbers = codes = 0
        for variable, encoding in self.encodings.items():
            indices[variable] = codes if encoding.levels else numbers
            numbers += encoding.width
            codes += bool(encoding.levels)
        return indices

    @cached_property
    def encodings_by_column(self) -> dict[str, list[Encoding]]:
        """Those that use each data column."""
        users: dict[str, list[Encoding]] = {}
        for variable, encoding in self.encodings.items():
            for name in variable.columns:
                users.setdefault(name, []).append(encoding)
        return users

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the variables need."""
        return tuple(dict.fromkeys(name for variable in self.encodings for name in variable.columns))

    @cached_property
    def width(self) -> int:
        """How many rows `Values.numbers` has."""
        return sum(encoding.width for encoding in self.encodings.values())

    def encode(self, table: Table, storage: Array | None = None) -> tuple[Values, Array]:
        """A copy of the variables in rows with no missing value, and each number's sum of squares.

        The numbers go into the flat `storage`, if there is one.
        """
        encodings = self.encodings.values()
        shape = self.width, len(table)
        numbers = np.empty(shape) if storage is None else storage.reshape(shape)
        codes = np.empty((sum(bool(encoding.levels) for encoding in encodings), len(table)), np.int16)
        squares = np.empty(len(numbers))
        with np.errstate(all="ignore"):
            for encoding, index in zip(encodings, self.indices.values(), strict=True):
                if encoding.levels:
                    codes[index] = encoding.codes(table)
                    continue
                rows = numbers[index : index + encoding.width]
                rows[:] = encoding.numbers(table)
                for position, row in enumerate(rows, index):
                    squares[position] = total = row.dot(row)
                    # A value that is NaN, infinite or too large shows in the sum, so most columns need no scan.
                    if not total < LARGEST**2:
                        require_finite(row, encoding.variable, table)
        return Values(numbers, codes), squares

    def snapshot(self, table: Table, values: Values, names: Iterable[str]) -> Table:
        """The named columns, safe from later changes to the caller's data. Where it can, it views `values`."""
        views: dict[str, Column] = {}
        for variable, encoding in self.encodings.items():
            if not is_bare(variable, table):
                continue
            index = self.indices[variable]
            if not encoding.levels:
                views[variable.text] = values.numbers[index]
            elif isinstance(column := table.columns[variable.text], Factor):
                views[variable.text] = Factor(values.codes[index], encoding.levels, column.ordered)
        columns = {name: views[name] if name in views else _copied(table.columns[name]) for name in names}
        return Table(columns, table.row_labels, codebook=table.codebook)


def _copied(column: Column) -> Column:
    return column.with_codes(column.codes.copy()) if isinstance(column, Factor) else column.copy()


def require_finite(values: Array, variable: Variable, table: Table) -> None:
    """Refuse a value that is NaN or infinite, or beyond `LARGEST`."""
    remedy = "Correct or drop the row." if is_bare(variable, table) else "Correct the row, or the transform."
    match variable.expression:
        case Call("log", (Name() as name,)):
            positive = mention.option("where", f"{name.text} > 0")
            remedy += f" To leave out rows that have no logarithm, give {positive}."
    refuse_rows(~np.isfinite(values), values, table, variable.text, f"It must be a finite number. {remedy}")
    remedy = f"Numbers must stay below {LARGEST:g}: change the unit."
    refuse_rows(np.abs(values) > LARGEST, values, table, variable.text, remedy)
