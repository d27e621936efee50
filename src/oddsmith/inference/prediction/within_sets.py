"""Predictions of a conditional model: the probability that a row is a case, given its set's number of cases.

The logit of that probability is η_i plus a term of the other rows alone. So a row can be changed while the others
stay as they were observed, which is how `margins` varies a predictor. A predictor that is constant within the
sets, such as a chooser's income, can only change in the whole set at once.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Table
from oddsmith.data.origins import joined_labels
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.design.clusters import Clusters
from oddsmith.design.matrix import Matrix
from oddsmith.design.partitioned import Partitioned
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.sets import MatchedSets, rebuilt, set_starts, table_of, varies_within
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.conditional.blocks import dense_design
from oddsmith.estimators.conditional.recursion import conditional_logits, draw_cases
from oddsmith.estimators.conditional.sets import cases_and_sizes, require_few_trials, require_tractable
from oddsmith.families.base import STILL
from oddsmith.fitting.fitted import Fitted
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.counterfactuals import with_columns
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Rows

# The columns that arranged rows gain. The first is the set's number of cases in its first row, and -1 elsewhere.
_CASES = "(cases in the set)"
_TRIALS = "(trials)"
_OBSERVED = "(observed) {}"
# A row whose predictor leads another's by this much is ahead of it with certainty, to rounding error.
_CERTAIN_LEAD = 60.0


@dataclass(frozen=True, eq=False)
class SetPredictor(Predictor):
    """It predicts rows that it has `arranged`, a chunk of whole sets at a time."""

    sets: MatchedSets = field(kw_only=True)

    @classmethod
    def within(cls, sets: MatchedSets, fitted: Fitted) -> "SetPredictor":
        # A predictor goes to the partitions, so it must not hold the fitted rows.
        sets = replace(sets, executor=None)
        return cls(fitted.model, fitted.uncertainty, fitted.estimate.null_directions, sets=sets)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.sets.key.term.variables)

    @property
    def needs_outcome(self) -> bool:
        """Where no fitted set had more than one case, each new one is taken to have exactly one."""
        return self.sets.counts.most_cases > 1 or self.model.distribution.outcome.grouped

    def spans(self, rows: int, outputs: int, longest: int | None = None) -> Iterator[slice]:
        if rows:
            yield slice(0, rows)

    def arranged(self, source: Source, has_outcome: bool = False) -> Source:
        if has_outcome and self.model.distribution.outcome.grouped:
            raise OddsmithError(
                "With strata(), residuals and simulated outcomes need a row for each trial, in place of "
                f"grouped counts. For tests, use {mention.method('anova')}."
            )
        if not source.executor.rows:
            return source
        table, *_ = source.executor.map(lambda chunk: table_of(chunk).take(slice(0, 0)))
        grouped = self.sets.key.grouped(source.executor, list(table.columns))
        varying = set().union(*grouped.map(_varying_columns), self._with_main_effects())
        observed = [name for name in self.model.layout.schema.columns if name in varying]
        build = partial(_arranged_chunk, self.sets, table, observed, has_outcome or self.needs_outcome)
        executor = Executor(rebuilt(grouped, build), source.executor.rows)
        return SetSource(executor, None, None, source, frozenset(varying), self._with_coefficients())

    def _with_main_effects(self) -> set[str]:
        """The columns that have a coefficient of their own, and so varied within the fitted sets."""
        terms = filter(None, (entry.formula_term for entry in self.model.layout.coefficients))
        by_term = (columns_of(term.variables) for term in terms)
        return {names[0] for names in by_term if len(names) == 1}

    def _with_coefficients(self) -> frozenset[str]:
        terms = filter(None, (entry.formula_term for entry in self.model.layout.coefficients))
        return frozenset(name for term in terms for name in columns_of(term.variables))

    def linear_predictors(self, rows: Rows) -> LinearPredictors:
        """The rows' logits within their sets, to first order about the estimate."""
        layout = self.model.layout
        (point,) = self.points
        starts, cases = _sets_of(rows)
        changed = layout.predictors(rows.values, 0, len(rows), None)
        observed = layout.predictors(self._as_observed(rows).values, 0, len(rows), None)
        design = dense_design(observed.matrices[0][0])
        (eta,) = observed.linear(point)
        trials = np.asarray(rows.table.columns[_TRIALS])
        logits, gradients = _logits(eta, design, trials, starts, cases, self.model.direction)
        is_certain = np.isinf(logits)
        logits += changed.linear(point)[0] - eta
        gradients += dense_design(changed.matrices[0][0]) - design
        gradients[is_certain] = 0
        matrix = Matrix.of_dense(gradients.T)
        return LinearPredictors([(matrix, 0)], {0: logits - gradients @ point}, layout.size)

    def is_estimable(self, rows: Rows) -> Array:
        """A combination of columns that was constant within each fitted set must be so within the row's."""
        columns = self.model.layout.sections[0].columns
        if not len(columns.aliased):
            return np.ones(len(rows), bool)
        starts, cases = _sets_of(rows)
        sizes = np.diff(starts)
        changed, tolerance = columns.relation_values(rows.values)
        observed, _ = columns.relation_values(self._as_observed(rows).values)
        lowest = np.repeat(np.minimum.reduceat(observed, starts[:-1]), sizes)
        highest = np.repeat(np.maximum.reduceat(observed, starts[:-1]), sizes)
        trials = np.add.reduceat(np.asarray(rows.table.columns[_TRIALS]), starts[:-1])
        is_certain = np.repeat((cases == 0) | (cases == trials), sizes)
        return is_certain | (np.maximum(highest - changed, changed - lowest) <= tolerance)

    def draw(
        self, block: PredictionBlock, parameters: Array, random: np.random.Generator, trials: Array | None
    ) -> Array:
        """Each set keeps its number of cases."""
        rows = block.rows
        starts, cases = _sets_of(rows)
        predictors = self.model.layout.predictors(rows.values, 0, len(rows), None)
        eta = _less_first(predictors.linear(parameters)[0], starts)
        if self.model.direction is not None:
            ranks, _ = _ranks(predictors.product(self.model.direction)[0], starts, cases)
            eta += _certain_lead(eta, starts) * ranks
        return draw_cases(eta, starts, cases, random)[None].astype(float)

    def _as_observed(self, rows: Rows) -> Rows:
        """The rows without any change to a column that varies within the sets."""
        schema = self.model.layout.schema
        copies = {name: rows.table.columns.get(_OBSERVED.format(name)) for name in schema.columns}
        return with_columns(schema, rows, {name: copy for name, copy in copies.items() if copy is not None})


@dataclass(frozen=True, eq=False)
class SetSource(Source):
    """The rows of the `original` source, set by set. Each chunk's row labels are its rows' positions there.

    Attributes:
        varying: The columns that vary within a set.
        estimated: The columns that enter some coefficient.
    """

    original: Source
    varying: frozenset[str]
    estimated: frozenset[str]

    @property
    def given(self) -> int:
        return self.original.given

    def frame(self, names: Sequence[str], pieces: Iterable[Array]) -> pd.DataFrame:
        """From one piece for each chunk."""

        def in_order() -> Iterator[Array]:
            # As a generator, it allocates nothing until the original source has allowed the memory.
            yield self._scattered(pieces, np.empty((len(names), self.executor.rows)))

        return self.original.frame(names, in_order())

    def frames(self, names: Sequence[str], pieces: Iterable[Array]) -> Iterator[pd.DataFrame]:
        """A frame for each partition. The results return to the data's order by way of a temporary file."""
        partitioned = self.original.executor
        if not isinstance(partitioned, Partitioned):
            yield self.frame(names, pieces)
            return
        with tempfile.TemporaryFile(prefix="oddsmith-") as file:
            values = self._scattered(
                pieces, np.memmap(file, float, "w+", shape=(len(names), self.executor.rows))
            )
            start = 0
            for labels, used in partitioned.placed.map(lambda part: (part.labels, part.used)):
                stop = start + len(labels if used is None else used)
                part = Source(InMemory([]), joined_labels([labels], partitioned.several_files), used)
                yield part.frame(names, [values[:, start:stop]])
                start = stop

    def _scattered(self, pieces: Iterable[Array], values: Array) -> Array:
        """`values` (columns, rows), filled with the pieces at their rows' original positions."""
        positions = self.executor.map(lambda chunk: table_of(chunk).row_labels)
        for rows, piece in zip(positions, pieces, strict=True):
            values[:, rows] = piece
        return values

    def obstacle(self, name: str, columns: Sequence[str], by: Sequence[str]) -> str | None:
        if self.estimated.isdisjoint(columns):
            return f"{name!r} has no coefficient, since it adds nothing within the sets. Leave it out."
        if self.varying.isdisjoint(columns) and self.varying.isdisjoint(by):
            return (
                f"{name!r} is constant within each set, so it only moves probability between a set's rows, "
                f"and its average effect is zero. Give {mention.option('by', in_fit='--within')} a column "
                "that tells those rows apart, such as the alternative."
            )
        return None


def _varying_columns(sets: Clusters) -> set[str]:
    columns = table_of(sets.chunk).columns
    return {name for name, column in columns.items() if varies_within(column, sets.starts).any()}


def _arranged_chunk(
    matched: MatchedSets, template: Table, observed: Sequence[str], has_outcome: bool, sets: Clusters
) -> Chunk:
    cases, sizes = cases_and_sizes(sets) if has_outcome else (np.ones(len(sets), np.intp), sets.sizes)
    require_tractable(matched.key, sets, cases, sizes)
    if len(sets.chunk.outcomes) > 1:
        require_few_trials(int(sizes.sum()), matched.key)
    marks = np.full(len(sets.chunk), -1)
    marks[sets.starts[:-1]] = cases
    columns = table_of(sets.chunk).columns
    added = {_OBSERVED.format(name): columns[name] for name in observed}
    added |= {_CASES: marks, _TRIALS: sets.chunk.trials.astype(np.intp)}
    return replace(sets.chunk, table=Table({**columns, **added}, sets.positions, codebook=template.codebook))


def _sets_of(rows: Rows) -> tuple[Array, Array]:
    """Where the sets start, with the end last, and their numbers of cases."""
    marks = np.asarray(rows.table.columns[_CASES])
    firsts = np.flatnonzero(marks >= 0)
    return np.append(firsts, len(rows)), marks[firsts]


def _logits(
    eta: Array, design: Array, trials: Array, starts: Array, cases: Array, direction: Array | None
) -> tuple[Array, Array]:
    """For one trial of each row, its logit within its set (n,) and the gradient of that (n, P).

    Under separation the logit is the finite part, and the gradient times the `direction` says whether it drifts.
    """
    first_trials = set_starts(trials)
    rows = np.repeat(np.arange(len(eta)), trials)
    starts = first_trials[starts]
    eta = _less_first(eta[rows], starts)
    design = _less_first(design[rows], starts)
    if direction is None:
        logits, gradients = conditional_logits(eta, design, starts, cases)
    else:
        lead = _certain_lead(eta, starts)
        ranks, rival_ranks = _ranks(design @ direction, starts, cases)
        logits, gradients = conditional_logits(eta + lead * ranks, design, starts, cases)
        logits -= lead * (ranks - rival_ranks)
    return logits[first_trials[:-1]], gradients[first_trials[:-1]]


def _less_first(values: Array, starts: Array) -> Array:
    """Each row less the first of its set, which changes no probability and loses fewer digits."""
    return values - np.repeat(values[starts[:-1]], np.diff(starts), axis=0)


def _certain_lead(eta: Array, starts: Array) -> Array:
    """(n,) What puts a row ahead of any other in its set with certainty, when it is added to its predictor."""
    return _CERTAIN_LEAD + 2 * np.repeat(np.maximum.reduceat(np.abs(eta), starts[:-1]), np.diff(starts))


def _ranks(drift: Array, starts: Array, cases: Array) -> tuple[Array, Array]:
    """Each row's rank by `drift` in its set, with ties, and that of the rival that it must pass to be a case.

    The limit depends only on this order. With m cases, the rival is the m-th highest of the other rows.
    """
    sizes = np.diff(starts)
    order = np.lexsort((-drift, np.repeat(np.arange(len(sizes)), sizes)))
    sorted_ranks = -np.cumsum(np.diff(drift[order], prepend=0) < -STILL, dtype=np.intp)
    last_case = np.repeat(sorted_ranks[starts[:-1] + np.maximum(cases - 1, 0)], sizes)
    first_control = np.repeat(sorted_ranks[starts[:-1] + np.minimum(cases, sizes - 1)], sizes)
    ranks = np.empty(len(drift))
    ranks[order] = sorted_ranks - last_case
    return np.clip(ranks, -2, 1), np.where(ranks >= 0, first_control - last_case, 0)
