"""The left-hand side of a formula: what it holds, and its values as the kernels take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Code, Column, Factor, Table
from oddsmith.data.labels import number_in
from oddsmith.data.partitions import Partitions, Usable, distinct, joined
from oddsmith.design.rows import as_numbers, read_weights
from oddsmith.design.variables import Encoding, require_finite
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families import Distribution, Family, implied_family, named_family
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Basis, State, Variable, as_factor, evaluate, learn, parse_side

# Numbers are converted so many at a time, since two copies of them would outweigh a narrow design.
_RUN = 1 << 16
# A sum of squares below this shows that every value is finite, and far from overflow.
_SAFE_SQUARES = 1e200


class _Summary(NamedTuple):
    """A few rows that show which values some rows of the outcome have, and the moments of numbers."""

    columns: list[Column]
    rows: int
    mean: float = 0.0
    variance: float = 0.0
    has_shares: bool = False
    value_labels: Mapping[Code, str] | None = None


def _indicator_remedy(variable: Variable, column: Factor) -> str:
    """How two labels become the 0/1 outcome of a Poisson model of risks, or of a linear one."""
    if len(column.levels) != 2:
        return ""
    return f" For the risk of one of them, write the outcome as I({variable.label} == {column.levels[1]!r})."


@dataclass(frozen=True, eq=False)
class Response:
    """One variable, or several of grouped counts, with what their transforms have learnt.

    Shares may have a column of `trials`.
    """

    variables: tuple[Variable, ...]
    states: tuple[State, ...]
    trials: str | None = None

    @classmethod
    def learnt(
        cls, variables: Sequence[Variable], template: Table, rows: Partitions[Usable] | None = None
    ) -> "Response":
        return cls(tuple(variables), tuple(learn(variable, template, rows) for variable in variables))

    @property
    def name(self) -> str:
        labels = [variable.label for variable in self.variables]
        return labels[0] if len(labels) == 1 else f"cbind({', '.join(labels)})"

    @property
    def counts(self) -> tuple[Variable, ...]:
        """The variables that add up to a row's trials, if it has several."""
        if self.trials is not None:
            return tuple(parse_side(f"`{self.trials}`", ()).variables)
        return self.variables if len(self.variables) > 1 else ()

    def columns(self, table: Table) -> list[Column]:
        columns = [evaluate(v, table, state) for v, state in zip(self.variables, self.states, strict=True)]
        return [column for column in columns if not isinstance(column, Basis)]

    def _numbers(self, columns: Sequence[Column], table: Table) -> Array:
        numbers = np.empty((len(columns), len(table)))
        for row, variable, column in zip(numbers, self.variables, columns, strict=True):
            if isinstance(column, Factor):
                remedy = _indicator_remedy(variable, column) if len(columns) == 1 else ""
                row[:] = as_numbers(column, variable.label, "this family's outcome", remedy)
            else:
                row[:] = column
            with np.errstate(all="ignore"):
                if not row @ row < _SAFE_SQUARES:
                    require_finite(row, variable, table)
        return numbers

    def _summaries(self, part: Usable, family: Family | None) -> list[_Summary]:
        """One summary, or for numbers one for each run of rows."""
        names = [name for variable in self.variables for name in variable.columns]
        if family is None or family.categorical or len(part) <= _RUN:
            return [self._summary(part.take(names), family)]
        spans = (slice(start, start + _RUN) for start in range(0, len(part), _RUN))
        return [self._summary(part.take(names, span), family) for span in spans]

    def _summary(self, table: Table, family: Family | None) -> _Summary:
        columns = self.columns(table)
        if len(columns) > 1:
            if family and not family.categorical:
                raise OddsmithError(
                    f"{self.name} counts the levels of a category, but this family takes one column."
                )
            return _Summary([row.any(keepdims=True) for row in self._numbers(columns, table)], len(table))
        if family and not family.categorical:
            (y,) = self._numbers(columns, table)
            return _Summary([np.array([y.min(), y.max()])], len(table), y.mean(), y.var())
        if not isinstance(columns[0], Factor) and columns[0].dtype.kind == "f":
            (y,) = self._numbers(columns, table)
            if family and family.takes_shares and ((y > 0) & (y < 1)).any() and _are_shares(y, family):
                return _Summary([np.array([y.min(), y.max()])], len(table), has_shares=True)
        values = distinct(columns[0])
        # With no family, numbers must be two values, and a third is enough to show that they are not.
        if isinstance(values, Factor):
            return _Summary([values], len(table))
        value_labels = table.description(self.name).value_labels
        return _Summary([values if family else values[:3]], len(table), value_labels=value_labels)

    def outcome(
        self, rows: Partitions[Usable], family: Family | None, rates: bool, weights: str | None = None
    ) -> tuple[Family, Outcome]:
        """The family, if need be the one implied, and what the rows show of the outcome.

        Equal counts still vary if they are `rates` of an exposure. Shares take the `weights` as their trials.
        """
        summaries = list(chain.from_iterable(rows.map(lambda part: self._summaries(part, family))))
        if family and any(summary.has_shares for summary in summaries):
            return family, Outcome.of_shares(self.name, weights)
        columns = [joined(parts) for parts in zip(*(summary.columns for summary in summaries), strict=True)]
        chosen = family or named_family(implied_family(self.name, columns))
        if value_labels := summaries[0].value_labels:
            chosen = _with_codes(chosen, value_labels)
        categorical = chosen.categorical
        if len(columns) > 1:
            levels = tuple(v.label for v, seen in zip(self.variables, columns, strict=True) if np.any(seen))  # type: ignore[arg-type]
            outcome = Outcome(self.name, levels, ordered=True, grouped=True)
        elif categorical:
            factor = as_factor(columns[0]).without_unused()
            outcome = Outcome(self.name, factor.levels, factor.ordered or factor.coded)
        else:
            ends = np.asarray(columns[0])
            outcome = Outcome(self.name, lowest=ends.min(), highest=ends.max(), spread=_spread(summaries))
        constant = len(outcome.levels) < 2 if categorical else outcome.lowest == outcome.highest
        if constant and not (rates and outcome.highest > 0):
            value = listing(outcome.levels) if categorical else f"{outcome.lowest:g}"
            raise OddsmithError(
                f"{self.name!r} is always {value} in the rows used, so there is nothing to explain. "
                "Check the column and the rows that were dropped."
            )
        return chosen, outcome

    def encode(self, table: Table, distribution: Distribution, fractions: bool = False) -> Array:
        """A copy of the outcome in rows with no missing value, as y (R, n)."""
        outcome = distribution.outcome
        if outcome.levels and not outcome.grouped:
            encoding = Encoding(self.variables[0], self.states[0], outcome.levels)
            columns = encoding.codes(table)[None].astype(float)
        else:
            columns = self._numbers(self.columns(table), table)
        if self.trials is not None:
            columns = np.vstack([columns, read_weights(table, self.trials)])
        elif len(columns) > 1:
            labels = [variable.label for variable in self.variables]
            columns = columns[[labels.index(str(level)) for level in outcome.levels]]
        return distribution.encode(columns, table, fractions)


def _with_codes(family: Family, value_labels: Mapping[Code, str]) -> Family:
    """The family with codes for the labels that its options name, since a partly labelled column is numbers.

    A numeral is always a code, as it is in a formula.
    """
    codes = {label: code for code, label in value_labels.items() if number_in(label) is None}

    def coded(option: object) -> object:
        if isinstance(option, list | tuple):
            return tuple(map(coded, option))
        return codes.get(option, option) if isinstance(option, str) else option

    naming_levels = (name for name in ("event", "reference", "levels") if hasattr(family, name))
    return replace(family, **{name: coded(getattr(family, name)) for name in naming_levels})  # type: ignore[type-var]


def _are_shares(numbers: Array, family: Family) -> bool:
    """Two values of which one is named as the event are levels, even if they lie between 0 and 1."""
    return getattr(family, "event", None) is None or len(np.unique(numbers)) > 2


def _spread(summaries: Sequence[_Summary]) -> float:
    """The standard deviation of all the rows."""
    rows, means, variances = np.array([(run.rows, run.mean, run.variance) for run in summaries]).T
    mean = np.average(means, weights=rows)
    return float(np.sqrt(np.average(variances + (means - mean) ** 2, weights=rows)))


def trials(variables: Sequence[Variable], table: Table) -> Array:
    """The size of each row's grouped counts, which is zero only if they all are."""
    columns = Response.learnt(variables, table).columns(table)
    sizes = (
        np.abs(as_numbers(column, v.label, "counts")) for v, column in zip(variables, columns, strict=True)
    )
    return sum(sizes, np.zeros(len(table)))
