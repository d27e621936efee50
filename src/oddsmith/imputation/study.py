"""What is to be imputed: the rows, the role of each column, and the groups."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table, is_missing
from oddsmith.data.partitions import Dataset, Listed, Usable
from oddsmith.design.rows import read_weights
from oddsmith.design.variables import require_finite
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.formula import Formula, RightHandSide, Variable, as_factor, evaluate, evaluate_factor, learn
from oddsmith.formula.constants import is_not_available
from oddsmith.formula.functions import configured
from oddsmith.formula.missingness import Missingness, calls
from oddsmith.formula.syntax import Name, walk
from oddsmith.formula.terms import columns_of
from oddsmith.imputation.bounds import Bounds, checked_bounds
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.random_intercepts import Grouping
from oddsmith.model.conditions import (
    Step,
    condition_columns,
    learn_conditions,
    require_rows_left,
    rows_meeting,
)
from oddsmith.model.estimation_sample import Screen
from oddsmith.model.request import Request
from oddsmith.model.stacked import refuse_stack

# A column is group-level if so many observed values repeat that of their group, and none departs from it.
_FEWEST_REPEATS = 5


@dataclass(frozen=True, eq=False)
class Study:
    """The `rows` of the data that are imputed, as a `table` of the columns that take part.

    Attributes:
        covariates: The columns of the analysis model's terms and offsets.
        design: The columns of the groups and the weights, which are never imputed.
        groupings: Those of the group terms, then of the clusters, then of a survey's strata.
        weights: The sampling weights, if they vary.
        bounds: Those that the user gave, by column.
    """

    request: Request
    formula: Formula
    sides: tuple[RightHandSide, ...]
    table: Table
    rows: Array
    covariates: tuple[str, ...]
    auxiliary: tuple[str, ...]
    design: tuple[str, ...]
    groupings: tuple[Grouping, ...]
    weights: Array | None
    bounds: dict[str, Bounds]
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, request: Request, data: Table, auxiliary: Sequence[str], bounds: object) -> "Study":
        if not len(data):
            raise OddsmithError("The data have no rows.")
        request = request.with_replicates(tuple(data.columns))
        formula, named_sides = request.parse(tuple(data.columns))
        _refuse_other_terms(formula.right)
        sides = tuple(named_sides.values())
        _refuse_tests_of_missing(variable for side in (formula.right, *sides) for variable in side.variables)
        outcome = columns_of(formula.responses)
        predictors = columns_of(variable for side in (formula.right, *sides) for variable in side.variables)
        units = _units(request, formula)
        weights = () if request.weight_column is None else (request.weight_column,)
        design = tuple(dict.fromkeys((*columns_of(v for unit in units for v in unit), *weights)))
        covariates = tuple(name for name in predictors if name not in outcome)
        auxiliary = tuple(
            name for name in dict.fromkeys(auxiliary) if name not in (*outcome, *predictors, *design)
        )
        names = tuple(dict.fromkeys((*outcome, *covariates, *auxiliary, *design)))
        _require_observed(data, names, "")

        rows, steps = rows_meeting(learn_conditions(request.conditions, Dataset.of(data)), data)
        require_rows_left(len(data), steps)
        refuse_stack(Listed([Usable(data, rows)]), data.columns, request.model_columns)
        # An expression or grouped counts cannot be turned back into their columns.
        can_impute_outcome = _is_plain(formula.responses) and outcome[0] not in predictors
        table = Table({name: data.columns[name] for name in names}, data.row_labels, codebook=data.codebook)
        eligible = Listed([Usable(table, rows)])
        screen = Screen(design if can_impute_outcome else (*design, *outcome)).allowing_for(
            formula.responses, lambda variable: Missingness.learnt(variable, table, eligible), design
        )
        rows, notes = _rows_with(screen, table, np.arange(len(data)) if rows is None else rows)
        if weights:
            rows = rows[read_weights(table.take(rows), weights[0]) > 0]
        table = table.take(rows)
        _require_observed(table, names, " in the rows to be imputed")
        for name in (*covariates, *auxiliary, *outcome):
            _require_usable(table, name, must_be_sure=name in auxiliary)
        return cls(
            request,
            formula,
            sides,
            table,
            rows,
            covariates,
            auxiliary,
            design,
            _groupings(units, table),
            _varying(read_weights(table, weights[0])) if weights else None,
            {} if bounds is None else checked_bounds(bounds, table),
            (*_undecided_notes(steps, (*outcome, *covariates, *auxiliary), data), *notes),
        )

    @property
    def outcome(self) -> tuple[str, ...]:
        return columns_of(self.formula.responses)

    @property
    def incomplete(self) -> list[str]:
        """The columns to impute. An outcome's expression has a value in every row, whatever its columns lack."""
        computed = () if _is_plain(self.formula.responses) else self.outcome
        return [
            name
            for name, column in self.table.columns.items()
            if name not in computed and is_missing(column).any()
        ]

    def is_code(self, name: str) -> bool:
        """Whether the model takes the column only as `C(name)`."""
        sides = (self.formula.right, *self.sides)
        return name in self.covariates and not any(name in side.measured_columns for side in sides)

    def level_of(self, name: str) -> Grouping | None:
        """The coarsest groups within which a column's observed values never vary, if there are any."""
        column = self.table.columns[name]
        observed = ~is_missing(column)
        for grouping in sorted(self.groupings, key=lambda grouping: grouping.count):
            seen = Grouping(grouping.label, _renumbered(grouping.codes[observed]))
            if observed.sum() - seen.count >= _FEWEST_REPEATS and seen.holds_constant(
                cells_of(column)[observed]
            ):
                return grouping
        return None


def column_variable(name: str) -> Variable:
    return Variable.of(Name(name))


def _is_plain(responses: Sequence[Variable]) -> bool:
    """Whether the outcome is one column with its own values, in their own order."""
    if len(responses) != 1:
        return False
    (response,) = responses
    is_arranged = any(configured(call).levels or configured(call).labels for call in calls(response, "C"))
    return response.is_column or (response.is_column_as_factor and not is_arranged)


def _refuse_tests_of_missing(variables: Iterable[Variable]) -> None:
    for variable in variables:
        if calls(variable, "is.na"):
            raise OddsmithError(
                f"{variable.text} tests for missing values, and imputation leaves none. Use the plain column."
            )
        if any(map(is_not_available, walk(variable.expression))):
            raise OddsmithError(
                f"{variable.text} makes missing values that no column has, so they cannot be imputed. Declare "
                "those values as missing codes."
            )


def _refuse_other_terms(right: RightHandSide) -> None:
    if right.nuisance_factors:
        factor = right.nuisance_factors[0].text
        raise OddsmithError(
            f"Imputation cannot respect absorb() or strata(). In the formula that you impute with, write "
            f"(1 | {factor}) in its place."
        )
    for group in right.groups:
        if group.effects.terms or not group.effects.intercept:
            raise OddsmithError(
                f"Imputation respects random intercepts, but not the random slopes of {group.text}. Impute with "
                f"(1 | {group.label}), which understates how much the slopes vary, or impute elsewhere."
            )


def _units(request: Request, formula: Formula) -> list[tuple[Variable, ...]]:
    """The variables whose combinations make each set of groups. A survey's clusters count within their strata."""
    ways = list(request.clusterings) if request.cluster else []
    if request.survey is not None and request.survey.stages:
        first = request.survey.stages[0]
        strata = () if first.strata is None else (first.strata,)
        ways += [] if first.clusters is None else [(*strata, first.clusters)]
        ways += [strata] if strata else []
    return [group.factors for group in formula.right.groups] + [
        tuple(map(column_variable, way)) for way in ways
    ]


def _groupings(units: Sequence[Sequence[Variable]], table: Table) -> tuple[Grouping, ...]:
    """Those that differ from each other, and are neither one group nor single rows."""
    groupings: list[Grouping] = []
    for variables in units:
        codes = np.zeros(len(table), np.intp)
        for variable in variables:
            factor = (
                as_factor(table.columns[variable.columns[0]])
                if variable.is_column
                else evaluate_factor(variable, table, learn(variable, table))
            )
            codes = _renumbered(codes * (len(factor.levels) + 1) + factor.codes)
        grouping = Grouping(":".join(variable.label for variable in variables), codes)
        is_known = any(other.count == grouping.count and other.holds_constant(codes) for other in groupings)
        if 1 < grouping.count < len(table) and not is_known:
            groupings.append(grouping)
    return tuple(groupings)


def _renumbered(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1]


def _varying(weights: Array) -> Array | None:
    return None if np.allclose(weights, weights[0], atol=0) else weights


def _require_observed(table: Table, names: Sequence[str], where: str) -> None:
    for name in names:
        if is_missing(table.columns[name]).all():
            raise OddsmithError(
                f"{name!r} has no observed value{where}, so there is nothing to impute it from. Leave it out."
            )


def _require_usable(table: Table, name: str, must_be_sure: bool) -> None:
    """Refuse infinite numbers and, if it `must_be_sure`, labels that may be numbers with a stray word."""
    variable = column_variable(name)
    column: Column = table.columns[name]
    if not isinstance(column, Factor):
        require_finite(np.where(is_missing(column), 0.0, column.astype(float)), variable, table)
    elif must_be_sure:
        evaluate(variable, replace(table, columns={name: column}), {})


def _undecided_notes(steps: Sequence[Step], imputed: Sequence[str], data: Table) -> Iterator[Note]:
    """A condition on a column that is to be imputed excludes the very rows that lack it."""
    for step in steps:
        names = [name for name in condition_columns([step.criterion]) if name in imputed]
        incomplete = tuple(name for name in names if is_missing(data.columns[name]).any())
        if step.unknown and incomplete:
            yield Note.advising(
                "not_imputed",
                incomplete,
                f"Nothing was imputed in {step.unknown:,} rows that lack {listing(incomplete)}, since it is "
                f"unknown whether they meet {step.criterion}.",
                "To keep them, impute without this condition and "
                "give it only to the fit, which applies it in each imputation.",
            )


def _rows_with(screen: Screen, table: Table, rows: Array) -> tuple[Array, tuple[Note, ...]]:
    """Those of the rows that have the values that are never imputed, and a note on the others."""
    blanks = screen.gaps(table.take(rows))
    if not blanks:
        return rows, ()
    dropped = np.logical_or.reduce(list(blanks.values()))
    message = (
        f"Nothing was imputed in {dropped.sum():,} of {len(rows):,} rows, which lack {listing(blanks)}. "
        "Groups and weights are never imputed, and an outcome only if it is one column as it stands."
    )
    return rows[~dropped], (Note("not_imputed", tuple(blanks), message),)
