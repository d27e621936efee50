"""One model for all the imputations: the same levels, knots, centres and columns in each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.partitions import Listed, Partitions, Usable
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.imputation.imputed_data import ImputedData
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
        copies = [screen_data(request, table) for table in data.completed_tables(request.selection())]
        specification = _common_specification(copies)
        problems = []
        for number, copy in enumerate(copies, 1):
            with naming_imputation(number):
                problems.append(replace(encode_problem(copy, specification), inputs=data.inputs))
        return cls(request, data, specification, with_common_layout(problems))

    def complete_cases(self) -> Problem:
        """The same model for the rows in which nothing that it uses was imputed."""
        if not self.data.knows_missing:
            raise OddsmithError(
                "These imputations came without the original rows, so the complete cases are not known."
            )
        screened = screen_data(self.request, self.data.incomplete_table(self.request.selection()))
        return replace(encode_problem(screened, self.specification), inputs=self.data.inputs)

    @property
    def notes(self) -> tuple[Note, ...]:
        """Those of the imputation, and one on any terms of this model that it did not allow for."""
        problem = self.problems[0]
        model = self.data.model
        absent = [] if model is None else model.left_out(problem.formula, problem.family_sides.values())
        if not absent:
            return self.data.notes
        message = (
            f"The imputation left out {listing(absent)}, so any association with the imputed columns is biased "
            "towards zero. Impute again with this model's formula."
        )
        return (*self.data.notes, Note("not_imputed", tuple(absent), message))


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
    stacked: Partitions[Usable] = Listed(parts)
    has_same_rows = all(np.array_equal(np.asarray(part.used), np.asarray(first.used)) for part in parts)

    def rows_for(columns: Sequence[str]) -> Partitions[Usable]:
        # Columns with nothing imputed are shared, not copied.
        raw = [copy.dataset.template.columns for copy in copies]
        is_complete = all(raw[0][name] is raw[-1][name] for name in columns)
        return one if has_same_rows and is_complete else stacked

    return specify(copies[0], rows_for)


def with_common_layout(problems: Sequence[Problem]) -> tuple[Problem, ...]:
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
