"""Average effects in a model whose ifelse() or is.na() keeps rows that have a blank in some column.

Such a row has no slope in that column, so a number's effect is averaged over the rows that have a value. And it
has no prediction where a change of another predictor makes the model read the blank.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from oddsmith.data.columns import Array, Table, is_missing
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.variables import Schema
from oddsmith.formula.missingness import handles_missing
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.averages import Strata
from oddsmith.inference.prediction.counterfactuals import (
    NeededBlankError,
    Setting,
    at_level,
    increased,
    with_values,
)
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.predictor import Rows
from oddsmith.inference.prediction.sources import rows_of


class _Uses(NamedTuple):
    """The columns that a row may lack, and those that share an ifelse() or is.na() with others."""

    optional: frozenset[str]
    beside_blanks: frozenset[str]

    @staticmethod
    @lru_cache(maxsize=1)
    def of(schema: Schema) -> "_Uses":
        """It is kept, since margins ask about each of what may be tens of thousands of columns."""
        plain = [variable for variable in schema.encodings if not handles_missing(variable)]
        joint = [
            variable for variable in schema.encodings if variable.columns[1:] and handles_missing(variable)
        ]
        return _Uses(frozenset(schema.columns).difference(columns_of(plain)), frozenset(columns_of(joint)))


def may_be_blank(schema: Schema, name: str) -> bool:
    """Whether rows without a value in this column can be among those used."""
    return name in _Uses.of(schema).optional


@dataclass(frozen=True, eq=False)
class SplitByBlank(Strata):
    """Each stratum of the `whole` in two: its rows with a value in the column `name`, and then the others."""

    whole: Strata
    name: str

    @classmethod
    def within(cls, whole: Strata, name: str) -> "SplitByBlank":
        return cls({**whole.levels, f"is.na({name})": (False, True)}, whole, name)

    @property
    def columns(self) -> list[str]:
        return self.whole.columns

    def codes(self, table: Table) -> Array:
        return 2 * self.whole.codes(table) + is_missing(table.columns[self.name])


def needed_blank(
    schema: Schema, executor: Executor, variable: FocalVariable, settings: Sequence[Setting], step: float
) -> str | None:
    """Why some row has no prediction at one of the variable's levels, or for a number a `step` higher, if so."""
    if variable.name not in _Uses.of(schema).beside_blanks:
        return None
    changes: list[Callable[[Rows], Rows]] = [
        partial(at_level, schema, variable=variable, index=index) for index in range(len(variable.levels))
    ] or [partial(increased, schema, name=variable.name, amount=step)]

    def of_chunk(chunk: Chunk) -> str | None:
        for setting in settings:
            rows = with_values(schema, rows_of(chunk), setting)
            try:
                for change in changes:
                    change(rows)
            except NeededBlankError as error:
                return str(error)
        return None

    return next(filter(None, list(executor.map(of_chunk))), None)
