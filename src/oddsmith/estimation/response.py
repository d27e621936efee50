"""The left-hand side of a formula: what it holds, and its values as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table
from oddsmith.design.rows import as_numbers, require_counts
from oddsmith.design.variables import Encoding, require_finite
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families import Distribution
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Basis, State, Variable, as_factor, evaluate, learn


@dataclass(frozen=True, eq=False)
class Response:
    """One variable, or several of grouped counts, with what their transforms have learnt."""

    variables: tuple[Variable, ...]
    states: tuple[State, ...]

    @classmethod
    def learnt(cls, variables: Sequence[Variable], table: Table, weights: Array | None) -> "Response":
        return cls(tuple(variables), tuple(learn(variable, table, weights) for variable in variables))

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
            row[:] = as_numbers(column, variable.label, "this family's outcome")
            with np.errstate(all="ignore"):
                if not row @ row < 1e200:
                    require_finite(row, variable, table)
        return numbers

    def outcome(self, columns: Sequence[Column], table: Table, categorical: bool, rates: bool) -> Outcome:
        """What these rows show of the outcome. Equal counts still vary if they are `rates` of an exposure."""
        if len(columns) > 1:
            if not categorical:
                raise OddsmithError(
                    f"{self.name} counts the levels of a category, but this family takes one column."
                )
            present = self._numbers(columns, table).any(axis=1)
            levels = tuple(v.label for v, seen in zip(self.variables, present, strict=True) if seen)
            outcome = Outcome(self.name, levels, ordered=True, grouped=True)
        elif categorical:
            if not isinstance(columns[0], Factor) and columns[0].dtype.kind == "f":
                self._numbers(columns, table)
            factor = as_factor(columns[0]).without_unused()
            outcome = Outcome(self.name, factor.levels, factor.ordered or factor.coded)
        else:
            (y,) = self._numbers(columns, table)
            outcome = Outcome(self.name, lowest=y.min(), highest=y.max(), spread=y.std())
        constant = len(outcome.levels) < 2 if categorical else outcome.lowest == outcome.highest
        if constant and not (rates and outcome.highest > 0):
            value = listing(outcome.levels) if categorical else f"{outcome.lowest:g}"
            raise OddsmithError(
                f"{self.name!r} is always {value} in the rows used, so there is nothing to explain. "
                "Check the column and the rows that were dropped."
            )
        return outcome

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


def trials(variables: Sequence[Variable], table: Table) -> Array:
    """The size of each row's grouped counts, which is zero only if they all are."""
    columns = Response.learnt(variables, table, None).columns(table)
    sizes = (
        np.abs(as_numbers(column, v.label, "counts")) for v, column in zip(variables, columns, strict=True)
    )
    return sum(sizes, np.zeros(len(table)))
