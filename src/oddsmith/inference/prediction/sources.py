"""The rows that a result is asked about: the fitted ones, or new data put in the same form."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from pandas.api.types import is_list_like, is_scalar

from oddsmith import mention
from oddsmith.data.columns import Table
from oddsmith.data.large.sources import load, plan_for
from oddsmith.data.partitions import Dataset
from oddsmith.design.chunks import Chunk
from oddsmith.design.column_types import ColumnTypes
from oddsmith.design.partial_schema import PartialSchema
from oddsmith.diagnostics import OddsmithError, UnknownNameError, listing, warn
from oddsmith.formula.missingness import Missingness
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import Predictor, Rows
from oddsmith.model.assumptions import Assumption
from oddsmith.model.conditions import condition_columns, learn_conditions, rows_meeting
from oddsmith.model.encoding import Encoder, encode_rows
from oddsmith.model.estimation_sample import Screen, ScreenedRows
from oddsmith.model.problem import Problem
from oddsmith.model.ranges import extrapolation_notes


def rows_of(chunk: Chunk) -> Rows:
    assert chunk.table is not None
    return Rows(chunk.table, chunk.values)


def names_in(option: str, given: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list without repeats."""
    if given is None:
        return []
    names = [*given] if is_list_like(given) else [given]
    if not all(isinstance(name, str) for name in names):
        raise OddsmithError(f"{option} is a name or a list of names, not {given!r}.")
    return list(dict.fromkeys(map(str, names)))


def source_of(
    problem: Problem,
    predictor: Predictor,
    data: Any,
    *,
    outcome: bool = False,
    weighted: bool = False,
    averaged: bool = False,
    as_they_are: bool = False,
    extra: Sequence[str] = (),
    if_present: Sequence[Sequence[str]] = (),
    memory_limit: object = None,
    scheduler: Any = None,
) -> Source:
    """The fitted rows, or those of `data` that have the predictors, the `extra` columns and any `outcome`.

    If `weighted`, rows count by the model's weights and trials, where the data have those columns. If they are to
    be `averaged`, there is a warning where they stand for another population than the fitted rows did. Each set of
    columns in `if_present` counts as extra if the data have it. Rows that are predicted `as_they_are`, with no
    value changed, need nothing of the predictor's unused variables.
    """
    if data is None:
        if problem.executor is None:
            if problem.imputations:
                remedy = mention.either(
                    "Give data, or use each imputation's own fit in fit.fits, which a saved model does not hold.",
                    "Save the model, and give it a file with oddsmith predict.",
                )
                raise OddsmithError(
                    f"This needs one set of rows, but the fit is pooled over {problem.imputations:,} "
                    f"imputations. {remedy}"
                )
            raise OddsmithError(
                "A saved model does not hold the rows that it was fitted to. Give "
                f"{mention.either('data', 'the data and a formula')}."
            )
        return predictor.arranged(Source.fitted(problem, "This"), outcome)
    model = predictor.model
    response = problem.response
    outcome_columns = columns_of((*response.variables, *response.counts))
    with_outcome = outcome or predictor.needs_outcome
    unused = predictor.unused if as_they_are else frozenset()
    schema = PartialSchema(model.layout.schema.encodings, unused) if unused else model.layout.schema
    required = (*schema.columns, *predictor.columns, *extra, *outcome_columns * with_outcome)
    weights = problem.weight_column if weighted else None
    counts = response.counts if weighted and not with_outcome else ()

    # New data need not have the weights or the trials, and then each row counts once.
    optional = [names for names in ([weights] if weights else [], columns_of(counts), *if_present) if names]
    new_data = _NewData(problem.columns, _as_columns(data), memory_limit, scheduler)
    conditions = [step.criterion for step in problem.sample.conditions] if averaged else []
    tested = [condition_columns([condition]) for condition in conditions]
    dataset, present = new_data.load(required, predictor.groups.columns, [*optional, *tested])
    if averaged:
        _warn_of_other_population(problem, dataset, present)
    weighting = [name for names in optional if set(names) <= set(present) for name in names]
    required = tuple(dict.fromkeys((*required, *weighting)))
    if weights not in required:
        weights = None
    if not set(columns_of(counts)).issubset(required):
        counts = ()

    states = {
        variable: encoding.state for variable, encoding in schema.encodings.items() if variable not in unused
    }
    if with_outcome:
        states |= zip(response.variables, response.states, strict=True)
    screen = Screen(required, weights, counts=counts).allowing_for(
        list(states),
        lambda variable: Missingness(variable, states[variable]),
        (*extra, *weighting, *predictor.columns),
    )
    screened = ScreenedRows.of(dataset.tables, problem.columns.read, screen)
    if weighted and not screened.total.usable:
        gaps = screened.incomplete_columns
        cause = f"have a missing value in {listing(gaps)}" if gaps else "have no weight, or there are none"
        raise OddsmithError(f"No row of the data can be used: all of them {cause}.")
    encoder = Encoder(
        schema,
        model.distribution,
        response if with_outcome else None,
        carried=(*required, *predictor.groups.columns),
        weights=weights,
        counts=counts,
    )
    executor = encode_rows(screened, encoder, dataset, len(required) + len(unused)).executor
    exclusions = screened.sample().notes if weighted else ()
    return predictor.arranged(Source(executor, *screened.positions(), exclusions=exclusions), outcome)


def _warn_of_other_population(problem: Problem, dataset: Dataset, present: Sequence[str]) -> None:
    """New rows need not meet `where` or have weights, since they may be a standard population."""
    for step in problem.sample.conditions:
        if set(condition_columns([step.criterion])) <= set(present) and _excludes_rows(
            step.criterion, dataset
        ):
            message = (
                f"The model was fitted where {step.criterion}, but the average is over all the rows of data, and "
                "some do not meet that. For the fitted population, leave those out of data."
            )
            warn(message)
    if not problem.assumptions.include(Assumption.EQUAL_SAMPLING) and problem.weight_column not in present:
        message = (
            f"The model has the sampling weights {problem.weight_column!r}, but data has no such column, so each "
            "row counts once in the average. Add the column, with 1 in every row if that is meant."
        )
        warn(message)


def _excludes_rows(condition: str, dataset: Dataset) -> bool:
    try:
        learnt = learn_conditions([condition], dataset)
        return any(list(dataset.tables.map(lambda table: rows_meeting(learnt, table)[0] is not None)))
    except OddsmithError:
        # As with a level that these rows lack. They are then plainly not the fitted ones.
        return False


def _as_columns(data: Any) -> Any:
    """In a dict, a single value stands for every row, so that one case can be written without lists."""
    if not isinstance(data, dict):
        return data
    single = {name for name, value in data.items() if is_scalar(value)}
    lengths = (
        len(column) for name, column in data.items() if name not in single and isinstance(column, Sized)
    )
    count = next(lengths, 1)
    return {name: [value] * count if name in single else value for name, value in data.items()}


@dataclass(frozen=True, eq=False)
class _NewData:
    """Data that are yet to be read, as a fit with these `columns` would read them."""

    columns: ColumnTypes
    data: Any
    memory_limit: object
    scheduler: Any

    def load(
        self, required: Sequence[str], groups: Sequence[str], optional: Sequence[Sequence[str]]
    ) -> tuple[Dataset, list[str]]:
        """The `required` and `groups` columns with any `optional` sets that the data have, and their names."""
        present = [name for names in optional for name in names]
        names = list(dict.fromkeys((*required, *groups, *present)))
        try:
            # A model with no predictor still needs some column, to count the rows.
            selection = self.columns.selection(names, everything=not required)
            loaded = load(plan_for(self.data, selection, None, self.memory_limit, self.scheduler))
        except OddsmithError as error:
            absent = _absent_column(error)
            if absent is None or absent in required:
                raise
            if absent in groups:
                raise OddsmithError(
                    f"{error} For rows of no known group, use {mention.option('groups', 'population')}."
                ) from None
            if absent not in present:
                raise
            return self.load(required, groups, [names for names in optional if absent not in names])
        return Dataset.of(loaded) if isinstance(loaded, Table) else loaded, present


def _absent_column(error: BaseException | None) -> object:
    """The column whose absence caused the error, if any. A reader may have added its file's name on the way."""
    while error is not None:
        if isinstance(error, UnknownNameError) and error.kind == "column":
            return error.name
        error = error.__cause__
    return None


def warn_of_extrapolation(problem: Problem, source: Source) -> None:
    """Warn the caller of a public method of new rows that lie far outside the fitted ones."""
    if source.executor is not problem.executor:
        for note in extrapolation_notes(problem.ranges, problem.columns.codebook, source.executor):
            warn(note.message)
