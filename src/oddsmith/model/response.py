"""The left-hand side of a formula: what it holds, and its values as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table
from oddsmith.data.partitions import Partitions, Usable, distinct, joined
from oddsmith.design.rows import as_numbers, require_counts
from oddsmith.design.variables import Encoding, require_finite
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families import Distribution, Family, implied_family, named_family
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Basis, State, Variable, as_factor, evaluate, learn

_RUN = 1 << 16


class _Glimpse(NamedTuple):
    """A few rows that show which values some rows of the outcome have, and the moments of numbers."""

    columns: list[Column]
    rows: int
    mean: float = 0.0
    variance: float = 0.0


@dataclass(frozen=True, eq=False)
class Response:
    """One variable, or several of grouped counts, with what their transforms have learnt."""

    variables: tuple[Variable, ...]
    states: tuple[State, ...]

    @classmethod
    def learnt(
        cls, variables: Sequence[Variable], template: Table, rows: Partitions[Usable] | None = None
    ) -> "Response":
        return cls(tuple(variables), tuple(learn(variable, template, rows) for variable in variables))

    @property
    def name(self) -> str:
        labels = [variable.label for variable in self.variables]
        return labels[0] if len(labels) == 1 else f"cbind({', '.join(labels)})"

    def columns(self, table: Table) -> list[Column]:
        columns = [evaluate(v, table, state) for v, state in zip(self.variables, self.states, strict=True)]
        return [column for column in columns if not isinstance(column, Basis)]

    def _numbers(self, columns: Sequence[Column], table: Table) -> Array:
        numbers = np.empty((len(columns), len(table)))
        for row, variable, column in zip(numbers, self.variables, columns, strict=True):
            row[:] = (
                as_numbers(column, variable.label, "this family's outcome")
                if isinstance(column, Factor)
                else column
            )
            with np.errstate(all="ignore"):
                if not row @ row < 1e200:
                    require_finite(row, variable, table)
        return numbers

    def _glimpses(self, part: Usable, family: Family | None) -> list[_Glimpse]:
        """Numbers are converted in short runs, since two copies of them would outweigh a narrow design."""
        names = [name for variable in self.variables for name in variable.columns]
        if family is None or family.categorical or len(part) <= _RUN:
            return [self._glimpse(part.take(names), family)]
        spans = (slice(start, start + _RUN) for start in range(0, len(part), _RUN))
        return [self._glimpse(part.take(names, span), family) for span in spans]

    def _glimpse(self, table: Table, family: Family | None) -> _Glimpse:
        columns = self.columns(table)
        if len(columns) > 1:
            if family and not family.categorical:
                raise OddsmithError(
                    f"{self.name} counts the levels of a category, but this family takes one column."
                )
            return _Glimpse([row.any(keepdims=True) for row in self._numbers(columns, table)], len(table))
        if family and not family.categorical:
            (y,) = self._numbers(columns, table)
            return _Glimpse([np.array([y.min(), y.max()])], len(table), y.mean(), y.var())
        if not isinstance(columns[0], Factor) and columns[0].dtype.kind == "f":
            self._numbers(columns, table)
        values = distinct(columns[0])
        # With no family, numbers must be two values, and a third is enough to show that they are not.
        return _Glimpse([values if family or isinstance(values, Factor) else values[:3]], len(table))

    def outcome(self, rows: Partitions[Usable], family: Family | None, rates: bool) -> tuple[Family, Outcome]:
        """The family, if need be the one implied, and what the rows show of the outcome.

        Equal counts still vary if they are `rates` of an exposure.
        """
        glimpses = [each for own in rows.map(lambda part: self._glimpses(part, family)) for each in own]
        columns = [joined(parts) for parts in zip(*(each.columns for each in glimpses), strict=True)]
        chosen = family or named_family(implied_family(self.name, columns))
        categorical = chosen.categorical
        if len(columns) > 1:
            levels = tuple(v.label for v, seen in zip(self.variables, columns, strict=True) if np.any(seen))  # type: ignore[arg-type]
            outcome = Outcome(self.name, levels, ordered=True, grouped=True)
        elif categorical:
            factor = as_factor(columns[0]).without_unused()
            outcome = Outcome(self.name, factor.levels, factor.ordered or factor.coded)
        else:
            ends = np.asarray(columns[0])
            outcome = Outcome(self.name, lowest=ends.min(), highest=ends.max(), spread=_spread(glimpses))
        constant = len(outcome.levels) < 2 if categorical else outcome.lowest == outcome.highest
        if constant and not (rates and outcome.highest > 0):
            value = listing(outcome.levels) if categorical else f"{outcome.lowest:g}"
            raise OddsmithError(
                f"{self.name!r} is always {value} in the rows used, so there is nothing to explain. "
                "Check the column and the rows that were dropped."
            )
        return chosen, outcome

    def encode(self, table: Table, distribution: Distribution, fractions: bool = False) -> Array:
        """A copy of the outcome in rows with no missing value, as `Chunk.response`."""
        outcome = distribution.outcome
        if outcome.levels and not outcome.grouped:
            return Encoding(self.variables[0], self.states[0], outcome.levels).codes(table).astype(float)
        numbers = self._numbers(self.columns(table), table)
        if not outcome.grouped:
            distribution.check(numbers[0], table, fractions)
            return numbers[0]
        labels = [variable.label for variable in self.variables]
        for label, counts in zip(labels, numbers, strict=True):
            require_counts(counts, table, label, fractions)
        return numbers[[labels.index(str(level)) for level in outcome.levels]]


def _spread(glimpses: Sequence[_Glimpse]) -> float:
    """The standard deviation of all the rows."""
    rows = sum(each.rows for each in glimpses)
    mean = sum(each.rows / rows * each.mean for each in glimpses)
    return sum(each.rows / rows * (each.variance + (each.mean - mean) ** 2) for each in glimpses) ** 0.5


def trials(variables: Sequence[Variable], table: Table) -> Array:
    """The size of each row's grouped counts, which is zero only if they all are."""
    columns = Response.learnt(variables, table).columns(table)
    sizes = (
        np.abs(as_numbers(column, v.label, "counts")) for v, column in zip(variables, columns, strict=True)
    )
    return sum(sizes, np.zeros(len(table)))
