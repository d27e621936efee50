"""The rows of a fit as independent units, and the same model set up afresh for a resample of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Table
from oddsmith.data.partitions import Listed, Usable, joined
from oddsmith.design.chunks import Chunk, InMemory
from oddsmith.design.cluster_labels import ClusterCodes
from oddsmith.design.sets import table_of
from oddsmith.design.variables import Encoding, Schema, Values
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import evaluate, learn
from oddsmith.formula.functions import is_transform
from oddsmith.formula.syntax import Call, walk
from oddsmith.formula.terms import columns_of
from oddsmith.model.assumptions import Assumption
from oddsmith.model.penalty import FEWEST_FOLDS
from oddsmith.model.problem import Originals, Problem, build_model
from oddsmith.model.request import Request

# A design with more entries is assembled anew in each pass.
_MOST_CACHED = 2_000_000


def clusterings(problem: Problem) -> list[tuple[str, ...]]:
    """For each way of clustering and each group term, the columns whose combinations are its clusters."""
    groups = problem.formula.right.groups
    for variable in (variable for group in groups for variable in group.factors):
        if not (variable.is_column or variable.is_column_as_factor):
            raise OddsmithError(
                f"Validation needs the groups as a column, not as {variable.text}. Add that column to the data."
            )
    return list(dict.fromkeys((*problem.clusterings, *(columns_of(group.factors) for group in groups))))


def outermost(ways: Sequence[tuple[str, ...]], table: Table) -> tuple[tuple[str, ...], Array] | None:
    """The way of clustering that holds all the others whole, with each row's cluster. None if they are crossed."""
    coded = {way: ClusterCodes.of([table.columns[name] for name in way], len(table)) for way in ways}
    way = min(coded, key=lambda way: coded[way].size)
    codes = coded[way].codes
    is_nested = all((codes[inner.some_row][inner.codes] == codes).all() for inner in coded.values())
    return (way, codes) if is_nested else None


def has_survey(problem: Problem) -> bool:
    return problem.request.survey is not None


def with_sampling_weights(problem: Problem, column: str) -> Problem:
    """The problem as it reads new rows, whose sampling weights are in this column whatever the fit had."""
    request = problem.request
    return replace(problem, request=Request(request.formula, request.family, sampling_weights=column))


def joined_tables(tables: Sequence[Table]) -> Table:
    columns = {name: joined([table.columns[name] for table in tables]) for name in tables[0].columns}
    return Table(columns, np.arange(sum(map(len, tables))), codebook=tables[0].codebook)


@dataclass(frozen=True, eq=False)
class Resampler:
    """All the rows of a `problem` in one `chunk`.

    Attributes:
        units: Each row's cluster, or its own number if its weight is no frequency. With None, a row stands for
            as many independent units as its weight says.
        cluster_columns: Those of the clusters, if there are any.
        grouped: The rows of grouped counts, if `chunk` has them split into their levels.
    """

    problem: Problem
    chunk: Chunk
    units: Array | None
    cluster_columns: tuple[str, ...]
    grouped: Chunk | None = None

    @classmethod
    def of(cls, problem: Problem, single_trials: bool) -> "Resampler":
        """With `single_trials`, those of grouped counts are resampled, and not their rows."""
        _require_resampling(problem)
        chunks = list(problem.rows().map(lambda chunk: chunk))
        chunk = replace(Chunk.joined(chunks), table=joined_tables([table_of(chunk) for chunk in chunks]))
        if ways := clusterings(problem):
            if (clusters := outermost(ways, table_of(chunk))) is None:
                raise OddsmithError(
                    "Resampling needs clusters that are independent, but these groups or clusters are crossed. "
                    "Validate on new data, or keep one way of grouping."
                )
            return cls(problem, chunk, clusters[1], clusters[0])
        is_whole = chunk.weights is None or bool((chunk.weights == np.rint(chunk.weights)).all())
        if not (is_whole and problem.assumptions.include(Assumption.EQUAL_SAMPLING)):
            return cls(problem, chunk, np.arange(len(chunk)), ())
        if single_trials and len(chunk.outcomes) > 1:
            return cls(problem, _by_level(chunk), None, (), grouped=chunk)
        return cls(problem, chunk, None, ())

    @cached_property
    def weights(self) -> Array:
        return np.ones(len(self.chunk)) if self.chunk.weights is None else self.chunk.weights

    @cached_property
    def has_frequencies(self) -> bool:
        """Whether any weights count observations, as sampling weights do not."""
        return self.problem.assumptions.include(Assumption.EQUAL_SAMPLING)

    def bootstrap_sample(self, random: np.random.Generator) -> Array:
        """How many copies of each row (n,) there are among as many units, drawn with replacement."""
        if self.units is None and self.chunk.weights is not None:
            total = self.weights.sum()
            return random.multinomial(round(total), self.weights / total)
        count = len(self.chunk) if self.units is None else self.units.max() + 1
        copies = np.bincount(random.integers(count, size=count), minlength=count)
        return copies if self.units is None else copies[self.units]

    def weights_of(self, copies: Array) -> Array:
        """The rows' weights in a resample."""
        return copies.astype(float) if self.units is None else copies * self.weights

    def rows_of(self, copies: Array, values: Values) -> Chunk:
        """Those of a resample, given the `values` of all the rows."""
        whole = replace(self.chunk, values=values)
        if self._needs_distinct_clusters:
            chunk = self._with_distinct_clusters(whole, copies)
        else:
            rows = np.flatnonzero(copies)
            table = Usable(table_of(whole), rows).take(self.problem.cluster_columns)
            chunk = replace(whole.take(rows), weights=self.weights_of(copies)[rows], table=table)
        return replace(chunk, cache={}) if self.is_small else chunk

    @property
    def entries(self) -> int:
        """Those of the design: rows times coefficients."""
        return len(self.chunk) * self.problem.model.layout.size

    @property
    def is_small(self) -> bool:
        """Whether the design may be kept between passes over the rows."""
        return self.entries <= _MOST_CACHED

    def resampled(self, copies: Array, seed: int, with_replacement: bool) -> tuple[Problem, Values]:
        """The problem of a resample, and all the rows as its model codes them.

        Knots, centres and aliased columns are learnt anew. The levels stay those of all the rows. Any
        cross-validation within the fit keeps the copies of an observation together, and its folds follow `seed`.
        """
        rows = np.flatnonzero(copies)
        frequencies = (self.weights_of(copies) if self.has_frequencies else copies)[rows]
        schema, values = self._relearnt(self._teaching(rows, frequencies))
        chunk = self.rows_of(copies, values)
        executor = InMemory([chunk])
        squares = np.einsum("vn,vn->v", chunk.values.numbers, chunk.values.numbers)
        request = self.problem.request
        if request.penalty is not None:
            request = replace(request, penalty=replace(request.penalty, seed=seed))
        penalised = request.penalty is not None
        model = build_model(self.problem.model.distribution, schema, squares, executor, penalised)
        sample = replace(
            self.problem.sample,
            rows=len(chunk),
            nobs=float(frequencies.sum()),
            trials=None if self.problem.sample.trials is None else float(chunk.frequencies.sum()),
            labels=None,
            used=None,
        )
        problem = replace(self.problem, request=request, model=model, executor=executor, sample=sample)
        return replace(problem, originals=self._originals(copies, with_replacement)), values

    def undrawn(self, copies: Array) -> Array:
        """How many of each row's w observations a bootstrap sample lacks: c draws miss about w (1 - 1 / w)^c."""
        if self.units is not None:
            return copies == 0
        return self.weights * (1 - 1 / self.weights) ** copies

    def _originals(self, copies: Array, with_replacement: bool) -> Originals:
        distinct = copies
        if self.units is not None:
            distinct = np.ones(len(copies))
        elif with_replacement:
            distinct = np.rint(self.weights - self.undrawn(copies))
        rows = np.flatnonzero(copies)
        return Originals(np.asarray(table_of(self.chunk).row_labels)[rows], distinct[rows])

    @property
    def chooses_penalty(self) -> bool:
        penalty = self.problem.request.penalty
        return penalty is not None and penalty.strength is None

    def with_possible_folds(self, resample: Problem, copies: Array, rows: Array, levels: Array) -> Problem:
        """A resample may lack an event for each fold that chooses its penalty, and then has fewer folds.

        The fitted observations lie in these `rows`, and have these `levels` of the outcome.
        """
        penalty = resample.request.penalty
        if penalty is None or resample.originals is None:
            return resample
        distinct = np.zeros(len(copies))
        distinct[copies > 0] = resample.originals.distinct
        is_event = levels != np.bincount(levels, distinct[rows]).argmax()
        with_events = np.unique(rows[is_event & (copies[rows] > 0)])
        units = self.units
        available = distinct[with_events].sum() if units is None else len(np.unique(units[with_events]))
        folds = int(np.clip(available, FEWEST_FOLDS, penalty.folds))
        return replace(resample, request=replace(resample.request, penalty=replace(penalty, folds=folds)))

    @cached_property
    def learners(self) -> list[Encoding]:
        """Those of the variables that take knots, breaks, a centre or a scale from the rows."""
        return [
            encoding
            for variable, encoding in self.problem.model.layout.schema.encodings.items()
            if any(isinstance(node, Call) and is_transform(node) for node in walk(variable.expression))
        ]

    def _teaching(self, rows: Array, frequencies: Array) -> Usable:
        """The rows that knots and centres come from. As in a fit, their trials give them no more weight."""
        table = table_of(self.chunk)
        if self.grouped is None:
            return Usable(table, rows, frequencies)
        originals, first = np.unique(np.asarray(table.row_labels)[rows], return_index=True)
        weights = self.grouped.weights
        return Usable(table, rows[first], None if weights is None else weights[originals])

    def _relearnt(self, resample: Usable) -> tuple[Schema, Values]:
        schema = self.problem.model.layout.schema
        if not self.learners:
            return schema, self.chunk.values
        encodings = dict(schema.encodings)
        for encoding in self.learners:
            variable = encoding.variable
            state = learn(variable, resample.table, Listed([resample]))
            encodings[variable] = replace(encoding, state=state)
            if encoding.levels:
                # Groups at quantiles are named after their breaks.
                factor = cast(Column, evaluate(variable, resample.table, state))
                encodings[variable] = Encoding.of_factor(variable, state, factor, resample.table)
        relearnt = Schema(encodings)
        return relearnt, relearnt.encode(resample.table)[0]

    @property
    def _needs_distinct_clusters(self) -> bool:
        """Whether a cluster's rows are fitted jointly, so that two copies are not one of twice the weight."""
        return bool(self.problem.formula.right.groups) or self.problem.request.correlation is not None

    def _with_distinct_clusters(self, whole: Chunk, copies: Array) -> Chunk:
        """Each copy of a cluster under a name of its own, as are the groups within it."""
        rows = np.repeat(np.arange(len(whole)), copies)
        copy_numbers = np.arange(len(rows)) - (copies.cumsum() - copies)[rows]
        columns = dict(table_of(whole).take(rows).columns)
        for name in {name for way in clusterings(self.problem) for name in way}:
            renamed = ClusterCodes.of([columns[name], copy_numbers], len(rows))
            columns[name] = Factor(renamed.codes, tuple(range(renamed.size)))
        return replace(whole.take(rows), table=Table(columns, np.arange(len(rows))))


def _require_resampling(problem: Problem) -> None:
    purpose = "Validation by resampling"
    instead = "Validate on new data instead."
    each_imputation = f"Each resample would have to be imputed anew. {instead}"
    problem.assumptions.require(purpose, Assumption.ONE_DATA_SET, remedy=each_imputation)
    problem.assumptions.require(purpose, Assumption.FEW_PARAMETERS)
    if has_survey(problem):
        raise OddsmithError(
            f"{purpose} does not follow a survey's strata or replicates. Fit with sampling weights and clusters "
            "in place of the survey, or validate on new data."
        )
    if not problem.rows(purpose, "Fit it again, or validate it on new data.").chunks.in_memory:
        raise OddsmithError(
            f"{purpose} needs the rows in memory, but these are streamed. Raise the memory limit, or validate on "
            "rows that were held back, of which so large a file has plenty."
        )


def _by_level(chunk: Chunk) -> Chunk:
    """Grouped counts with a row for one trial at each level that occurs, and the count as its weight."""
    rows, levels = np.nonzero(chunk.outcomes.T)
    weights = chunk.y[levels, rows] * (1 if chunk.weights is None else chunk.weights[rows])
    outcomes = (np.arange(len(chunk.outcomes))[:, None] == levels).astype(np.int16)
    return Chunk(chunk.values.take(rows), outcomes, weights, table_of(chunk).take(rows))
