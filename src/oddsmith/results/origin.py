"""Where a fit came from, so that a model with further columns can be fitted to the same data."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Column, Table
from oddsmith.data.large.sources import ReadingPlan, load, plan_for
from oddsmith.data.missing_codes import Missing
from oddsmith.data.names import Selection
from oddsmith.data.partitions import Dataset, distinct, joined
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.model.problem import Problem, prepare
from oddsmith.model.request import Request

if TYPE_CHECKING:
    from oddsmith.present.fit_view import FitView


class Originating(Protocol):
    """A result that can know its origin."""

    _origin: "Origin | None"

    @property
    def _problem(self) -> Problem: ...

    def _view(self, labels: Mapping[str, str] | None = None) -> "FitView": ...


Estimated = TypeVar("Estimated", bound=Originating)


@dataclass(frozen=True, eq=False)
class Origin:
    """The user's `data`, which are not copied, and the `request` as it was made.

    `estimate` gives the result of any request of them. The other fields are the options of `fit` for reading them.
    """

    data: Any
    request: Request
    estimate: Callable[[Request, "Origin"], Originating]
    missing: Missing = None
    sheet: str | int | None = None
    memory_limit: float | str | None = None
    scheduler: Any = None

    def plan(self, selection: Selection) -> ReadingPlan:
        """How to read some of the columns."""
        selection = selection.with_missing(self.missing)
        return plan_for(self.data, selection, self.sheet, self.memory_limit, self.scheduler)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A pickled fit leaves the data behind, since they may have columns that are not for sharing."""
        return type(None), ()

    def attached_to(self, result: Estimated) -> Estimated:
        """The result, which now knows its origin. A file is known by a name that survives a change of folder."""
        is_path = isinstance(self.data, str | os.PathLike)
        result._origin = replace(self, data=Path(self.data).expanduser().absolute()) if is_path else self
        return result

    def with_terms(self, problem: Problem, terms: str) -> Originating:
        """The model of `problem`, with these terms added to its formula, estimated in the same way."""
        formula = f"{problem.formula.text} + {terms}"
        # Written out, a dot in an option such as `zero` does not take in the new terms.
        sides = {option: side.text for option, side in problem.family_sides.items()}
        family = replace(problem.family, **sides)  # type: ignore[type-var]
        # A new column may be blank in some rows. Learnt again without those, a scale or a break would move.
        encodings = problem.model.layout.schema.encodings
        states = {variable: encoding.state for variable, encoding in encodings.items()}
        return self.estimate(replace(self.request, formula=formula, family=family, states=states), self)

    def values_of(self, name: str) -> Column:
        """One row for each value that a column has."""
        selection = Selection([name])
        if isinstance(self.data, ImputedData):
            return distinct(self.data.incomplete_table(selection).columns[name])
        loaded = load(self.plan(selection))
        tables = (Dataset.of(loaded) if isinstance(loaded, Table) else loaded).tables
        return distinct(joined(list(tables.map(lambda table: distinct(table.columns[name])))))

    def require_unchanged(self, problem: Problem) -> None:
        """Refuse if the columns that the fit used no longer hold what they did."""
        if isinstance(self.data, ImputedData):
            return
        request = replace(self.request, formula=problem.formula.text)
        now = _checksums(prepare(request, load(self.plan(request.selection()))))
        then = _checksums(problem)
        if now.shape != then.shape or not np.allclose(now, then, rtol=1e-9):
            raise OddsmithError("The data have changed since the model was fitted. Fit it again.")


def _checksums(problem: Problem) -> Array:
    """The weighted totals of the outcome and of every variable, and of their products with the outcome."""

    def of_chunk(chunk: Chunk) -> list[Array]:
        weights = np.array([chunk.frequencies, chunk.frequencies * chunk.outcomes[0]]).T
        return [
            np.vstack([weights.sum(axis=0), chunk.values.numbers @ weights, chunk.values.codes @ weights])
        ]

    return problem.rows().sum(of_chunk)[0]
