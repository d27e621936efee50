"""A result as plots, tables and reports see it, and the bounded views of its rows that they draw on."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Table
from oddsmith.data.large.paths import files_of
from oddsmith.data.partitions import joined
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.design.parts import Ratio
from oddsmith.design.rows import as_numbers
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.families import Counts, Distribution
from oddsmith.formula import Variable
from oddsmith.formula.cutting import worded_interval
from oddsmith.formula.syntax import Call, Name
from oddsmith.inference.checks.classification import Scores, reason_for_no_intervals, score
from oddsmith.inference.prediction.focal_variables import FocalVariable, focal_variables, with_observed_values
from oddsmith.inference.prediction.margins import margins, variable_named
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import rows_of, source_of
from oddsmith.model.assumptions import Assumption, absorbed_factors
from oddsmith.model.problem import Problem
from oddsmith.present.conventions import Conventions, OffersDraws, OffersTests
from oddsmith.present.document import printable

if TYPE_CHECKING:
    from oddsmith.estimators.penalised.path import PenaltyPath

Made = TypeVar("Made")

# Enough for a band on a plot. Every draw costs a pass over the rows.
_PLOTTED_DRAWS = 400
# A curve is averaged over this many rows. Every point on it costs a pass over them.
_AVERAGED_ROWS = 4000
# Enough rows to place the quantiles of a number.
SURVEYED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class FitView:
    """`result` offers the public methods. `refit` fits another problem in the same way, if that can be done.

    `with_drawn_effects` predicts at one draw of the groups' effects, as quantile residuals need.
    `labels` has the user's names for columns, and for levels as in `race[2]`.
    A pooled result's `imputations` are the views of the fits that it pools.
    """

    result: Any
    problem: Problem
    conventions: Conventions
    forecaster: Callable[[str], Predictor]
    with_drawn_effects: Callable[[np.random.Generator], Predictor]
    refit: Callable[[Problem], "FitView"] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    imputations: Callable[[], Sequence["FitView"]] = tuple
    has_new_rows: bool = False

    @property
    def distribution(self) -> Distribution:
        return self.problem.model.distribution

    @property
    def has_tests(self) -> bool:
        return isinstance(self.result, OffersTests)

    @property
    def has_draws(self) -> bool:
        return isinstance(self.result, OffersDraws)

    def assumes(self, *needed: Assumption) -> bool:
        return self.problem.assumptions.include(*needed)

    def affordable(self, rows: int, saving: float) -> int:
        """`rows`, or `saving` times fewer where each prediction takes many values of the parameters."""
        return (
            int(rows / saving)
            if len(self.forecaster("population" if self.absorbed else "typical").points) > 1
            else rows
        )

    @property
    def converged(self) -> bool:
        return all(note.kind != "convergence" for note in self.result.notes)

    @property
    def is_multilevel(self) -> bool:
        return bool(self.problem.formula.right.groups)

    @property
    def absorbed(self) -> list[str]:
        """The names of the factors whose effects are absorbed."""
        return [
            self.name(factor.label) for factor in absorbed_factors(self.problem.formula, self.distribution)
        ]

    @property
    def has_rows(self) -> bool:
        return self.problem.executor is not None

    @property
    def is_count(self) -> bool:
        return isinstance(self.distribution, Counts)

    @property
    def exposure(self) -> tuple[Variable, ...]:
        """The offsets that make a count's model one of its rate. They add up to the log of a row's exposure."""
        return self.problem.formula.right.offsets if self.is_count else ()

    def path_to_plot(self, kind: str) -> "PenaltyPath":
        """The fits at each strength of a penalty, for a plot of this kind."""
        raise OddsmithError(f"The {kind} plot is for a fit with a {mention.option('penalty')}.")

    @property
    def exposure_name(self) -> str:
        """That of the column in `offset(log(column))`, and otherwise what the offset is as a rule."""
        match [offset.expression for offset in self.exposure]:
            case [Call("log", (Name(name),))]:
                return self.name(name)
        return "Person-time"

    def per_exposure(self, unit: int) -> str:
        """Such as "per 1,000 person-years"."""
        name = self.exposure_name
        return f"per {unit:,} {name.lower() if name[1:].islower() else name}"

    def interval(self, level: float) -> str:
        """The short name of an interval."""
        return f"{100 * level:g}% {self.conventions.interval}"

    def name(self, label: str) -> str:
        return printable(self.labels.get(label, label))

    def level(self, label: str, level: object) -> str:
        level = self.problem.columns.shown(label, level)
        return printable(self.labels.get(f"{label}[{level}]", worded_interval(level)))

    def number(self, label: str, value: float) -> str:
        """A value of a numeric column, which may be a date."""
        columns = self.problem.columns
        return columns.shown(label, value) if columns.is_date(label) else f"{value:.10g}".replace("-", "−")

    @property
    def outcome(self) -> str:
        return self.name(self.distribution.outcome.name)

    @property
    def outcome_levels(self) -> list[str]:
        return [
            self.level(self.distribution.outcome.name, level) for level in self.distribution.outcome.levels
        ]

    @property
    def has_binary_counts(self) -> bool:
        """Whether the outcome of a count model is 0 or 1, so that its mean is a risk."""
        return self.is_count and self.distribution.main.ratio is Ratio.RISK

    def event(self, level: str | None = None) -> str:
        """Such as "low = 1": the outcome at this one of its levels, or by default at that of a binary event."""
        if not self.outcome_levels:
            return f"{self.outcome} = {self.level(self.distribution.outcome.name, 1)}"
        if level is None:
            return self.worded.outcome.at(self.outcome_levels[self.distribution.outputs[0]])
        return self.worded.outcome.at(self.level(self.distribution.outcome.name, level))

    @cached_property
    def worded(self) -> Distribution:
        """The distribution with the user's labels in its outcome, for its phrases alone."""
        outcome = replace(self.distribution.outcome, name=self.outcome, levels=tuple(self.outcome_levels))
        return replace(self.distribution, outcome=outcome)

    @cached_property
    def foci(self) -> dict[str, FocalVariable]:
        """The predictors. Where there are rows to show it, a number with two values has them as levels."""
        foci = [*focal_variables(self.problem.model.layout).values()]
        observed = with_observed_values(foci, self.problem.rows()) if self.has_rows else foci
        return {focus.name: focus for focus in observed}

    def focus(self, name: str) -> FocalVariable:
        return variable_named(name, self.foci, self.problem.model.layout.schema)

    @property
    def rows(self) -> Executor:
        if self.problem.executor is None:
            raise OddsmithError(
                "This plot needs rows, which a saved model does not hold. Give "
                f"{mention.either('data', 'the data and a formula')}."
            )
        return self.problem.executor

    @property
    def is_independent(self) -> bool:
        """Whether a count of rows has a binomial error."""
        return self.assumes(Assumption.INDEPENDENCE, Assumption.EQUAL_SAMPLING, Assumption.DISTRIBUTION)

    @property
    def has_accuracy_intervals(self) -> bool:
        are_fitted = not self.has_new_rows
        return self.is_independent and not reason_for_no_intervals(self.problem.assumptions, are_fitted)

    def on(self, data: Any) -> "FitView":
        """The same estimates with other rows, which have their outcomes."""
        source = source_of(self.problem, self.forecaster("known"), data, outcome=True, weighted=True)
        inputs = (*self.problem.inputs, *files_of(data))
        return replace(
            self,
            problem=replace(self.problem, executor=source.executor, inputs=inputs),
            refit=None,
            imputations=tuple,
            has_new_rows=True,
        )

    def predictor(self, groups: str, draws: int | None = _PLOTTED_DRAWS) -> Predictor:
        """With only as many posterior draws as a picture needs, or for None with them all."""
        require_choice("groups", groups, ("known", "typical", "population"))
        whole = self.forecaster(groups)
        return whole if draws is None else replace(whole, uncertainty=whole.uncertainty.thinned(draws))

    def table(self, ratios: bool, ci: str | None, level: float) -> pd.DataFrame:
        """The result's own table. It is kept, since profile intervals are dear and a report needs them often."""
        options = {"level": level} | ({} if ci is None else {"ci": ci})
        return self._once((ratios, str(ci), level), lambda: self.result.table(ratios, **options))

    def scores(self, groups: str) -> Scores:
        """Observed against predicted levels. One pass over the rows serves every plot and table of them."""
        return self._once(groups, lambda: score(self.predictor(groups, draws=None), self.rows, 0.5))

    def excerpt(self, size: int) -> "FitView":
        """The view with about `size` of its rows at most, in memory, and the same ones every time."""
        if self.rows.rows <= size and isinstance(self.rows, InMemory):
            return self
        share = min(size / self.rows.rows, 1.0)

        def drawn(chunk: Chunk) -> Chunk:
            return _taken(chunk, _stratified_sample(np.full(len(chunk), share)), weighted=True)

        return self._once(("excerpt", size), lambda: self._with_chunks(self.rows.map(drawn)))

    def unweighted(self, size: int) -> "FitView":
        """An excerpt in which each row is repeated as often as its weight says, or in proportion to it."""
        if not self._has_weights:
            return self.excerpt(size)
        total = self.rows.weight
        # Frequencies can stand for more rows than there are. Sampling weights cannot.
        available = max(total, self.rows.rows) if self.assumes(Assumption.EQUAL_SAMPLING) else self.rows.rows
        share = min(available, size) / total

        def repeated(chunk: Chunk) -> Chunk:
            assert chunk.weights is not None
            return _taken(chunk, _stratified_sample(chunk.weights * share), weighted=False)

        return self._once(("unweighted", size), lambda: self._with_chunks(self.rows.map(repeated)))

    @cached_property
    def _has_weights(self) -> bool:
        return any(list(self.rows.map(lambda chunk: chunk.weights is not None)))

    def _once(self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` gives, made only the first time that the key is asked for."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @cached_property
    def _made(self) -> dict[object, Any]:
        return {}

    def merged(self) -> "FitView":
        """An excerpt with its rows in one chunk."""
        return self._with_chunks(self.rows.map(lambda chunk: chunk))

    def _with_chunks(self, chunks: Iterable[Chunk]) -> "FitView":
        pieces = list(chunks)
        tables = [rows_of(piece).table for piece in pieces]
        whole = Chunk.joined(pieces)
        columns = {name: joined([table.columns[name] for table in tables]) for name in tables[0].columns}
        executor = InMemory([replace(whole, table=Table(columns, np.arange(len(whole))))])
        sample = replace(self.problem.sample, labels=None, used=None)
        return replace(self, problem=replace(self.problem, executor=executor, sample=sample))

    @property
    def averaged(self) -> "FitView":
        """The rows over which curves are averaged."""
        return self.excerpt(self.affordable(_AVERAGED_ROWS, 4))

    def margins(
        self, terms: Sequence[str], at: Mapping[str, Any], kind: str, level: float, groups: str = "population"
    ) -> pd.DataFrame:
        """For a curve: over a sample of the rows and the draws."""
        return margins(self.averaged.problem, self.predictor(groups), terms, at, None, kind, None, level)

    def quartiles(self, name: str) -> list[float]:
        return self.rounded_quantiles(name, [0.25, 0.5, 0.75])

    def rounded_quantiles(self, name: str, shares: Sequence[float]) -> list[float]:
        """Those of a numeric column that differ, rounded to about a tenth of its interquartile range."""
        values = self.unweighted(SURVEYED_ROWS).gathered(
            lambda chunk: as_numbers(rows_of(chunk).table.columns[name], name, "its values")
        )
        values = values[np.isfinite(values)]
        lower, upper, *quantiles = np.quantile(values, [0.25, 0.75, *shares], method="inverted_cdf")
        spread = (upper - lower) or np.ptp(values) or 1.0
        rounded = np.round(quantiles, 1 - math.floor(math.log10(spread)))
        return np.unique(np.clip(rounded, values.min(), values.max())).tolist()

    def gathered(self, function: Callable[[Chunk], Array]) -> Array:
        """A value for each row, along the last axis. It is for excerpts."""
        return np.concatenate(list(self.rows.map(function)), axis=-1)


def require_labels(labels: object) -> Mapping[str, str]:
    if not isinstance(labels, Mapping | None):
        raise OddsmithError(
            mention.python_only(
                'labels maps names to text, as in labels={"lwt": "Weight", "race[2]": "Black"}.'
            )
        )
    return labels or {}


def as_list(given: Any) -> list[Any]:
    """An option that takes one name or several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def _stratified_sample(expected: Array) -> Array:
    """Row numbers, each `expected` times on average and exactly so where that is whole.

    This is stratified resampling (Kitagawa, 1996): one comes from each unit of the cumulative sum. Unlike a
    fixed stride, it cannot fall in step with the data.
    """
    ends = np.cumsum(expected)
    strata = int(np.ceil(ends[-1]))
    marks = np.arange(strata) + np.random.default_rng(len(ends)).random(strata)
    return np.searchsorted(ends, marks[marks < ends[-1]], side="right")


def _taken(chunk: Chunk, rows: Array, weighted: bool) -> Chunk:
    table = Table({name: column[rows] for name, column in rows_of(chunk).table.columns.items()}, rows)
    taken = replace(chunk.take(rows), table=table)
    return taken if weighted else replace(taken, weights=None)
