"""A result as plots, tables and reports see it, and the bounded views of its rows that they draw on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import joined
from oddsmith.design.chunks import Chunk, InMemory
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.estimation.problem import Problem
from oddsmith.families import Distribution
from oddsmith.inference.counterfactuals import Focus, foci_of, surveyed
from oddsmith.inference.forecast import Forecast
from oddsmith.inference.margins import margins
from oddsmith.inference.sources import rows_of
from oddsmith.present.document import printable

# Enough for a band on a plot. Every draw costs a pass over the rows.
_PLOTTED_DRAWS = 400
_AVERAGED_ROWS = 4000
_AVERAGED_ROWS_WITH_DRAWS = 500


@dataclass(frozen=True, eq=False)
class Subject:
    """`result` offers the public methods. `refit` fits another problem in the same way, if that can be done.

    `labels` has the user's names for columns, and for levels as in `race[2]`.
    """

    result: Any
    problem: Problem
    forecaster: Callable[[str], Forecast]
    refit: Callable[[Problem], "Subject"] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def distribution(self) -> Distribution:
        return self.problem.model.distribution

    @property
    def is_sampled(self) -> bool:
        return hasattr(self.result, "draws")

    @property
    def is_multilevel(self) -> bool:
        return bool(self.problem.formula.right.groups)

    @property
    def has_rows(self) -> bool:
        return self.problem.executor is not None

    @property
    def is_count(self) -> bool:
        return self.distribution.bounds == (0, np.inf)

    def interval(self, level: float) -> str:
        """The short name of an interval."""
        return f"{100 * level:g}% {'CrI' if self.is_sampled else 'CI'}"

    def name(self, label: str) -> str:
        return printable(self.labels.get(label, label))

    def level(self, label: str, level: object) -> str:
        return printable(self.labels.get(f"{label}[{level}]", level))

    @property
    def outcome(self) -> str:
        return self.name(self.distribution.outcome.name)

    @property
    def outcome_levels(self) -> list[str]:
        return [self.level(self.distribution.outcome.name, own) for own in self.distribution.outcome.levels]

    @cached_property
    def worded(self) -> Distribution:
        """The distribution with the user's labels in its outcome, for its phrases alone."""
        outcome = replace(self.distribution.outcome, name=self.outcome, levels=tuple(self.outcome_levels))
        return replace(self.distribution, outcome=outcome)

    @cached_property
    def foci(self) -> dict[str, Focus]:
        """The predictors. Where there are rows to show it, a number with two values has them as levels."""
        foci = [*foci_of(self.problem.model.layout).values()]
        return {f.name: f for f in (surveyed(foci, self.problem.rows()) if self.has_rows else foci)}

    def focus(self, name: str) -> Focus:
        spelt = {variable.text: variable.label for variable in self.problem.model.layout.schema.encodings}
        if (found := self.foci.get(name) or self.foci.get(spelt.get(name, ""))) is None:
            raise unknown("predictor", name, self.foci)
        return found

    def forecast(self, groups: str) -> Forecast:
        """With only as many posterior draws as a picture needs."""
        whole = self.forecaster(groups)
        return replace(whole, points=np.ascontiguousarray(whole.points[:: _stride(whole.points)]))

    def excerpt(self, size: int) -> "Subject":
        """The subject with about `size` of its rows at most, in memory, and the same ones every time."""
        executor = self.problem.rows("This plot")
        if executor.rows <= size and isinstance(executor, InMemory):
            return self
        share = min(size / executor.rows, 1.0)
        return self._of(executor.map(lambda chunk: _taken(chunk, _spaced(np.full(len(chunk), share)), True)))

    def unweighted(self, size: int) -> "Subject":
        """An excerpt in which each row is repeated as often as its weight says, or in proportion to it."""
        executor = self.problem.rows("This plot")
        if self.problem.request.weight_column is None:
            return self.excerpt(size)
        share = min(max(executor.weight, executor.rows), size) / executor.weight

        def repeated(chunk: Chunk) -> Chunk:
            assert chunk.weights is not None
            return _taken(chunk, _spaced(chunk.weights * share), False)

        return self._of(executor.map(repeated))

    def _of(self, chunks: Iterable[Chunk]) -> "Subject":
        pieces = list(chunks)
        tables, whole = [rows_of(piece).table for piece in pieces], Chunk.joined(pieces)
        columns = {name: joined([table.columns[name] for table in tables]) for name in tables[0].columns}
        executor = InMemory([replace(whole, table=Table(columns, np.arange(len(whole))))])
        census = replace(self.problem.census, labels=None, used=None)
        return replace(self, problem=replace(self.problem, executor=executor, census=census))

    @cached_property
    def averaged(self) -> "Subject":
        """The rows over which curves are averaged."""
        return self.excerpt(_AVERAGED_ROWS_WITH_DRAWS if self.is_sampled else _AVERAGED_ROWS)

    def means(self, term: str | None, at: Mapping[str, Any], level: float) -> pd.DataFrame:
        """Adjusted probabilities or means, as `margins` gives them."""
        forecast = self.forecast("population")
        return margins(self.averaged.problem, forecast, term, at, None, "mean", None, level)

    def gathered(self, function: Callable[[Chunk], Array]) -> Array:
        """A value for each row, along the last axis. It is for excerpts."""
        return np.concatenate(list(self.problem.rows().map(function)), axis=-1)


def require_labels(labels: object) -> Mapping[str, str]:
    if not isinstance(labels, Mapping | None):
        raise OddsmithError('labels maps names to text, as in labels={"lwt": "Weight", "race[2]": "Black"}.')
    return labels or {}


def as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _stride(points: Array) -> int:
    return -(-len(points) // _PLOTTED_DRAWS)


def _spaced(expected: Array) -> Array:
    """Row numbers, each `expected` times on average and exactly so where that is whole.

    One comes from each unit stretch: unlike a fixed stride, this cannot fall in step with the data.
    """
    ends = np.cumsum(expected)
    marks = np.arange(np.ceil(ends[-1])) + np.random.default_rng(len(ends)).random(int(np.ceil(ends[-1])))
    return np.searchsorted(ends, marks[marks < ends[-1]], side="right")


def _taken(chunk: Chunk, rows: Array, weighted: bool) -> Chunk:
    table = Table({name: column[rows] for name, column in rows_of(chunk).table.columns.items()}, rows)
    taken = replace(chunk.take(rows), table=table)
    return taken if weighted else replace(taken, weights=None)
