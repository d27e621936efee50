"""The rows that a result is asked about: the fitted ones, or new data put in the same form."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data import load_table
from oddsmith.data.columns import Array, Table
from oddsmith.design.chunks import Chunk, Executor, InMemory, chunk_slices
from oddsmith.design.rows import missing_values, read_weights
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.estimation.problem import Problem
from oddsmith.estimation.response import trials
from oddsmith.inference.forecast import Forecast, Rows
from oddsmith.runtime import in_threads


@dataclass(frozen=True, eq=False)
class Source:
    """Complete rows, which stand at the positions `used` (None for all) among those that `labels` names."""

    executor: Executor
    labels: Any
    used: Array | None

    @classmethod
    def fitted(cls, problem: Problem, purpose: str) -> "Source":
        executor, census = problem.rows(purpose), problem.census
        return cls(executor, range(executor.rows) if census.labels is None else census.labels, census.used)

    def frame(self, names: Sequence[str], pieces: Iterable[Array]) -> pd.DataFrame:
        """Runs (columns, n) of the complete rows as a frame with the caller's index, and NaN in the others."""
        out, start = np.full((len(names), len(self.labels)), np.nan), 0
        for piece in pieces:
            span = slice(start, start := start + piece.shape[1])
            out[:, span if self.used is None else self.used[span]] = piece
        return pd.DataFrame(out.T, self.labels, list(names), copy=False)


def rows_of(chunk: Chunk) -> Rows:
    assert chunk.table is not None
    return Rows(chunk.table, chunk.values)


def frequencies(chunk: Chunk) -> Array:
    """How many observations each row stands for: its weight, times its trials if it holds grouped counts."""
    sizes = chunk.response.sum(axis=0) if chunk.response.ndim == 2 else np.ones(len(chunk))
    return sizes if chunk.weights is None else sizes * chunk.weights


def source_of(
    problem: Problem,
    forecast: Forecast,
    data: Any,
    *,
    outcome: bool = False,
    weighted: bool = False,
    extra: Sequence[str] = (),
) -> Source:
    """The fitted rows, or those of `data` that have the predictors, the `extra` columns and any `outcome`.

    If `weighted`, rows count by the model's weights and trials, where the data have those columns.
    """
    if data is None:
        if problem.executor is None:
            raise OddsmithError("A saved model does not hold the rows that it was fitted to. Give data.")
        return Source.fitted(problem, "This")
    model, response, column = forecast.model, problem.response, problem.request.weight_column
    left = [name for variable in response.variables for name in variable.columns]
    needed = dict.fromkeys([*model.layout.schema.columns, *extra, *(left if outcome else [])])
    table = load_table(data, [*dict.fromkeys([*needed, *forecast.groups.columns])], everything=not needed)
    counted = weighted and not outcome and model.distribution.outcome.grouped
    columns = dict(table.columns)
    for names in ([column] if weighted and column else [], left if counted else []):
        # New data need not have these, and then each row counts once.
        with suppress(OddsmithError):
            columns |= load_table(data, names).columns if names else {}
            needed |= dict.fromkeys(names)
    table = Table(columns, table.row_labels)
    weights = read_weights(table, column) if weighted and column and column in needed else None
    if counted and needed.keys() >= set(left):
        weights = trials(response.variables, table) * (1.0 if weights is None else weights)
    gaps = missing_values(table, needed)
    lacking = [*gaps.values(), *([] if weights is None else [weights == 0])]
    used = np.flatnonzero(~np.logical_or.reduce(lacking)) if lacking else None
    count = len(table) if used is None else len(used)
    if weighted and not count:
        cause = f"have a missing value in {listing(gaps)}" if gaps else "have no weight, or there are none"
        raise OddsmithError(f"No row of the data can be used: all of them {cause}.")

    def encoded(span: slice) -> Chunk:
        rows = span if used is None else used[span]
        own = table.take(rows)
        y = response.encode(own, model.distribution, fractions=True) if outcome else np.zeros(len(own))
        return Chunk(model.layout.schema.encode(own)[0], y, None if weights is None else weights[rows], own)

    spans = chunk_slices(count, len(needed)) if count else []
    return Source(InMemory(list(in_threads(encoded, spans))), table.row_labels, used)
