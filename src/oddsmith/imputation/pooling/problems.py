"""One model for all the imputations: the same levels, knots, centres and columns in each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from oddsmith import mention
from oddsmith.data.partitions import Dataset, Listed, Partitions, Usable
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.design.rows import missing_values
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.model.conditions import learn_conditions
from oddsmith.model.problem import Problem, ScreenedData, Specification, encode_problem, screen_data, specify
from oddsmith.model.request import Request


@dataclass(frozen=True, eq=False)
class ImputedProblems:
    """A problem for each imputation of `data`, all of one `specification`, as `request` asked for it."""

    request: Request
    data: ImputedData
    specification: Specification
    problems: tuple[Problem, ...]

    @classmethod
    def of(cls, request: Request, data: ImputedData) -> "ImputedProblems":
        if data.m < 2:
            raise OddsmithError("Pooling needs at least two imputations, to measure how much they differ.")
        if request.family is None and data.model is not None:
            request = _with_imputed_family(request, data)
        tables = list(data.completed_tables(request.selection()))
        conditions = learn_conditions(request.conditions, Dataset(Listed(tables), tables[0]))
        copies = [screen_data(request, table, conditions) for table in tables]
        specification = _common_specification(copies)
        problems = []
        for number, copy in enumerate(copies, 1):
            with naming_imputation(number):
                problems.append(replace(encode_problem(copy, specification), inputs=data.inputs))
        return cls(request, data, specification, _with_common_layout(problems))

    def complete_cases(self) -> Problem:
        """The same model for the rows in which nothing that it uses was imputed."""
        if not self.data.knows_missing:
            raise OddsmithError(
                "These imputations came without the original rows, so the complete cases are not known."
            )
        screened = screen_data(self.request, self.data.incomplete_table(self.request.selection()))
        return replace(encode_problem(screened, self.specification), inputs=self.data.inputs)

    def has_same_values(self, other: "ImputedProblems") -> bool:
        """Whether two models have the same imputed values, in the columns that both their data have."""
        mine = self.data.cells
        theirs = other.data.cells
        return self.data.m == other.data.m and all(
            np.array_equal(mine[name].values, theirs[name].values, equal_nan=True)
            for name in mine.keys() & theirs.keys()
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was imputed, what the imputation noted, and any terms of this model that it did not allow for."""
        carried = (note for note in self.data.notes if note not in self.problems[0].sample.notes)
        return (*self._imputed_notes(), *carried, *self._left_out_notes(), *self._design_notes())

    def _imputed_notes(self) -> Iterator[Note]:
        problem = self.problems[0]
        table = self.data.incomplete_table(self.request.selection())
        if problem.sample.used is not None:
            table = table.take(problem.sample.used)
        sides = problem.family_sides.values()
        names = (*problem.formula.columns, *(name for side in sides for name in side.columns))
        gaps = missing_values(table, dict.fromkeys((*names, *self.request.option_columns)))
        if gaps:
            rows = np.logical_or.reduce([*gaps.values()]).sum()
            by_column = listing(f"{name} {mask.sum():,}" for name, mask in gaps.items())
            yield Note(
                "imputed", tuple(gaps), f"{rows:,} of {len(table):,} rows have an imputed value: {by_column}."
            )

    def _left_out_notes(self) -> Iterator[Note]:
        problem = self.problems[0]
        model = self.data.model
        if model is not None and (absent := model.left_out(problem.formula, problem.family_sides.values())):
            yield Note.advising(
                "not_imputed",
                tuple(absent),
                f"The imputation left out {listing(absent)}, so any association with the imputed columns is "
                "biased towards zero.",
                "Impute again with this model's formula.",
            )

    def _design_notes(self) -> Iterator[Note]:
        """Weights, clusters and rows that the fit has, and that the imputation did not."""
        model = self.data.model
        if model is None:
            return
        request = self.request
        first_stages = () if request.survey is None else request.survey.stages[:1]
        units = (name for stage in first_stages for name in (stage.strata, stage.clusters))
        design = dict.fromkeys((request.weight_column, *request.cluster_columns, *units))
        if absent := [name for name in design if name is not None and name not in model.design]:
            yield Note.advising(
                "not_imputed",
                tuple(absent),
                f"The imputation did not respect {listing(absent)}, so estimates and errors may be off.",
                f"Give {mention.function('impute')} the same survey, {mention.option('sampling_weights')} "
                f"or {mention.option('cluster')}. Repeat rows that have frequency weights.",
            )
        dropped = [condition for condition in model.where if condition not in request.conditions]
        if dropped and self.problems[0].sample.rows < len(self.data.original):
            yield Note.advising(
                "not_imputed",
                (),
                f"Only rows where {' and '.join(dropped)} were imputed, and any others enter only if they "
                f"are complete.",
                f"Give the fit the same {mention.option('where')}.",
            )


class Stack(InMemory):
    """The rows of all the `imputations`, each with 1/m of its weight, so that sums are means over imputations."""

    def __init__(self, imputations: Sequence[Executor]) -> None:
        self._imputations = imputations

        def shared(chunk: Chunk) -> Chunk:
            weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
            return replace(chunk, weights=weights / len(imputations), cache=None)

        super().__init__([chunk for rows in imputations for chunk in rows.map(shared)])

    @property
    def versions(self) -> Sequence[Executor]:
        return self._imputations

    def through(self, change: Callable[[Chunk], Chunk]) -> "Stack":
        return Stack([rows.through(change) for rows in self.versions])


def without_rows(problem: Problem, problems: Sequence[Problem]) -> Problem:
    """One of the imputations' `problems`, to stand for them all, with the predictors' ranges over all."""
    ranges = {
        name: (
            min(other.ranges[name][0] for other in problems),
            max(other.ranges[name][1] for other in problems),
        )
        for name in problem.ranges
    }
    return replace(problem, executor=None, known_ranges=ranges, imputations=len(problems))


def stacked(problem: Problem, problems: Sequence[Problem]) -> Problem:
    """A pooled problem with the rows of all the imputations' `problems`, if they are at hand."""
    return replace(problem, executor=Stack([other.rows() for other in problems])) if problems else problem


def unstacked(variant: Problem, problems: Sequence[Problem]) -> list[Problem]:
    """A variant of a stacked problem, as a problem for each imputation."""
    return [
        replace(variant, executor=rows, sample=problem.sample, imputations=0)
        for rows, problem in zip(variant.rows().versions, problems, strict=True)
    ]


def _with_imputed_family(request: Request, data: ImputedData) -> Request:
    """A fit of the outcome that the imputations were made for has their family, unless it names its own."""
    assert data.model is not None
    formula, _ = request.parse(tuple(data.incomplete_table(request.selection()).columns))
    is_same_outcome = formula.responses == data.model.formula.responses
    return replace(request, family=data.model.family) if is_same_outcome else request


def _common_specification(copies: Sequence[ScreenedData]) -> Specification:
    """What differs between the imputations learns from them all, and the rest learns as in an ordinary fit."""
    parts = [part for copy in copies for part in copy.rows.parts.map(lambda part: part)]
    first = parts[0]
    one: Partitions[Usable] = Listed([first])
    every: Partitions[Usable] = Listed(parts)
    has_same_rows = all(np.array_equal(np.asarray(part.used), np.asarray(first.used)) for part in parts)

    def rows_for(columns: Sequence[str]) -> Partitions[Usable]:
        # Columns with nothing imputed are shared, not copied.
        raw = [copy.dataset.template.columns for copy in copies]
        is_complete = all(raw[0][name] is raw[-1][name] for name in columns)
        return one if has_same_rows and is_complete else every

    return specify(copies[0], rows_for)


def _with_common_layout(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    """The problems with the first one's columns and centres."""
    require_same_coefficients(problems)
    return tuple(replace(problem, model=problems[0].model) for problem in problems)


def require_same_coefficients(problems: Sequence[Problem]) -> None:
    """A column that is aliased in only some imputations has no estimate to pool, and alters the others."""
    names = [problem.model.layout.names for problem in problems]
    if all(listed == names[0] for listed in names):
        return
    shared = set(names[0]).intersection(*names)
    unstable = dict.fromkeys(name for listed in names for name in listed if name not in shared)
    lacking = [number for number, listed in enumerate(names, 1) if not unstable.keys() <= set(listed)]
    raise OddsmithError(
        f"{listing(unstable)} can be estimated in some imputations, but not in number {listing(lacking)}: "
        "there it has no rows, or follows from the other terms. Merge the rare levels, or leave out the term."
    )


@contextmanager
def naming_imputation(number: int) -> Iterator[None]:
    """An error that the first imputation did not meet is due to the imputed values, and says so."""
    try:
        yield
    except OddsmithError as error:
        if number == 1:
            raise
        raise OddsmithError(f"In imputation {number}: {error}") from None
