"""The rows that a result is asked about: the fitted ones, or new data put in the same form."""

from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from oddsmith.data.columns import Array, Table
from oddsmith.data.large.sources import load, plan_for
from oddsmith.data.names import Selection
from oddsmith.data.partitions import Dataset
from oddsmith.design.chunks import Chunk, Executor, InMemory, chunk_slices
from oddsmith.design.partitioned import Partitioned, Placed
from oddsmith.design.rows import missing_values, read_weights
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.inference.prediction.predictor import Predictor, Rows
from oddsmith.model.problem import Problem
from oddsmith.model.response import trials
from oddsmith.runtime import in_threads


@dataclass(frozen=True, eq=False)
class Source:
    """Complete rows, which stand at the positions `used` (None for all) among those that `labels` names.

    A `Partitioned` executor keeps the labels and positions itself, and then `labels` is None.
    """

    executor: Executor
    labels: Any
    used: Array | None

    @classmethod
    def fitted(cls, problem: Problem, purpose: str) -> "Source":
        executor, sample = problem.rows(purpose), problem.sample
        return cls(executor, sample.labels, sample.used)

    @property
    def given(self) -> int:
        return self.executor.given if isinstance(self.executor, Partitioned) else len(self.labels)

    def frame(self, names: Sequence[str], pieces: Iterable[Array]) -> pd.DataFrame:
        """Runs (columns, n) of the complete rows as a frame with the caller's index, and NaN in the others."""
        labels, used = self.labels, self.used
        if isinstance(self.executor, Partitioned):
            labels, used = self.executor.indices(len(names))
        out, start = np.full((len(names), len(labels)), np.nan), 0
        for piece in pieces:
            span = slice(start, start := start + piece.shape[1])
            out[:, span if used is None else used[span]] = piece
        return pd.DataFrame(out.T, labels, list(names), copy=False)


def rows_of(chunk: Chunk) -> Rows:
    assert chunk.table is not None
    return Rows(chunk.table, chunk.values)


def frequencies(chunk: Chunk) -> Array:
    """How many observations each row stands for: its weight, times its trials if it holds grouped counts."""
    sizes = chunk.response.sum(axis=0) if chunk.response.ndim == 2 else np.ones(len(chunk))
    return sizes if chunk.weights is None else sizes * chunk.weights


def names_in(option: str, given: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list without repeats."""
    names = [] if given is None else [*given] if is_list_like(given) else [given]
    if not all(isinstance(name, str) for name in names):
        raise OddsmithError(f"{option} is a name or a list of names, not {given!r}.")
    return list(dict.fromkeys(map(str, names)))


def _ChiSquared(data: Any) -> Any:
    """In a dict, a single value stands for every row, so that one case can be written without lists."""
    if not isinstance(data, dict):
        return data
    columns = [column for column in data.values() if isinstance(column, Sized) and not is_scalar(column)]
    count = len(columns[0]) if columns else 1
    return {name: [value] * count if is_scalar(value) else value for name, value in data.items()}


def source_of(
    problem: Problem,
    predictor: Predictor,
    data: Any,
    *,
    outcome: bool = False,
    weighted: bool = False,
    extra: Sequence[str] = (),
    memory_limit: object = None,
    scheduler: Any = None,
) -> Source:
    """The fitted rows, or those of `data` that have the predictors, the `extra` columns and any `outcome`.

    If `weighted`, rows count by the model's weights and trials, where the data have those columns.
    """
    if data is None:
        if problem.executor is None:
            raise OddsmithError("A saved model does not hold the rows that it was fitted to. Give data.")
        return Source.fitted(problem, "This")
    data = _ChiSquared(data)
    model, response, column = predictor.model, problem.response, problem.request.weight_column
    left = [name for variable in response.variables for name in variable.columns]
    needed = dict.fromkeys([*model.layout.schema.columns, *extra, *(left if outcome else [])])
    counted = weighted and not outcome and model.distribution.outcome.grouped

    def loaded(*others: Sequence[str]) -> Table | Dataset:
        names = [*dict.fromkeys(chain(needed, predictor.groups.columns, *others))]
        try:
            return load(
                plan_for(data, Selection(names, everything=not needed), None, memory_limit, scheduler)
            )
        except OddsmithError as error:
            if any(f"no column {name!r}" in str(error) for name in {*predictor.groups.columns} - {*needed}):
                raise OddsmithError(f'{error} For rows of no known group, use groups="population".') from None
            raise

    # New data need not have these, and then each row counts once.
    optional = [
        names for names in ([column] if weighted and column else [], left if counted else []) if names
    ]
    for chosen in (each for size in range(len(optional), -1, -1) for each in combinations(optional, size)):
        with suppress(*([OddsmithError] if chosen else [])):
            dataset = loaded(*chosen)
            needed |= dict.fromkeys(chain(*chosen))
            break

    def screened(table: Table) -> tuple[Array | None, Array | None, list[str]]:
        """The complete rows, every row's weight, and the columns that have gaps."""
        weights = read_weights(table, column) if weighted and column and column in needed else None
        if counted and needed.keys() >= set(left):
            weights = trials(response.variables, table) * (1.0 if weights is None else weights)
        gaps = missing_values(table, needed)
        lacking = [*gaps.values(), *([] if weights is None else [weights == 0])]
        return np.flatnonzero(~np.logical_or.reduce(lacking)) if lacking else None, weights, list(gaps)

    def encoded(table: Table, used: Array | None, weights: Array | None, span: slice) -> Chunk:
        rows = span if used is None else used[span]
        own = table.take(rows)
        y = response.encode(own, model.distribution, fractions=True) if outcome else np.zeros(len(own))
        return Chunk(model.layout.schema.encode(own)[0], y, None if weights is None else weights[rows], own)

    def placed(table: Table, _: None) -> tuple[Placed, tuple[int, int, list[str]]]:
        used, weights, gaps = screened(table)
        count = len(table) if used is None else len(used)
        chunk = encoded(table, used, weights, slice(None)) if count else None
        return Placed(chunk, table.row_labels, used), (len(table), count, gaps)

    if isinstance(dataset, Table):
        used, weights, gaps = screened(dataset)
        count = len(dataset) if used is None else len(used)
        spans = chunk_slices(count, len(needed)) if count else []
        chunks = list(in_threads(partial(encoded, dataset, used, weights), spans))
        source = Source(InMemory(chunks), dataset.row_labels, used)
    else:
        parts, tallies = dataset.tables.replaced(placed)
        gaps = list(dict.fromkeys(name for tally in tallies for name in tally[2]))
        source = Source(Partitioned(parts, [tally[:2] for tally in tallies], dataset), None, None)
    if weighted and not source.executor.rows:
        cause = f"have a missing value in {listing(gaps)}" if gaps else "have no weight, or there are none"
        raise OddsmithError(f"No row of the data can be used: all of them {cause}.")
    return source
