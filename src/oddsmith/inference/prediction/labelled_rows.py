"""Rows to predict, with the labels that put the results back among the caller's own rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Executor
from oddsmith.design.partitioned import Partitioned
from oddsmith.diagnostics import Note
from oddsmith.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Source:
    """Complete rows, which stand at the positions `used` (None for all) among those that `labels` names.

    A `Partitioned` executor keeps the labels and positions itself, and then `labels` is None.
    `exclusions` say why any new rows were left out, where they are to be counted together.
    """

    executor: Executor
    labels: Any
    used: Array | None
    exclusions: tuple[Note, ...] = field(default=(), kw_only=True)

    @classmethod
    def fitted(cls, problem: Problem, purpose: str) -> "Source":
        return cls(problem.rows(purpose), problem.sample.labels, problem.sample.used)

    @property
    def given(self) -> int:
        return self.executor.given if isinstance(self.executor, Partitioned) else len(self.labels)

    def obstacle(self, name: str, columns: Sequence[str], by: Sequence[str]) -> str | None:
        """Why a predictor, made of these `columns`, has no average effect in the rows, if it has none."""
        return None

    def frame(self, names: Sequence[str], pieces: Iterable[Array]) -> pd.DataFrame:
        """Runs (columns, n) of the complete rows as a frame with the caller's index, and NaN in the others."""
        labels, used = self.labels, self.used
        if isinstance(self.executor, Partitioned):
            labels, used = self.executor.indices(len(names))
        values = np.full((len(names), len(labels)), np.nan)
        start = 0
        for piece in pieces:
            span = slice(start, start + piece.shape[1])
            values[:, span if used is None else used[span]] = piece
            start = span.stop
        return pd.DataFrame(values.T, labels, list(names), copy=False)

    def frames(self, names: Sequence[str], pieces: Iterable[Array]) -> Iterator[pd.DataFrame]:
        """The same in consecutive parts, where the whole may not fit in memory."""
        yield self.frame(names, pieces)
