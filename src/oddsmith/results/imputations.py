"""Multiply imputed data as the user holds them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oddsmith.data.columns import Table
from oddsmith.data.large.sources import load_in_memory, plan_for
from oddsmith.data.loading import to_frame
from oddsmith.data.names import Selection
from oddsmith.diagnostics import require_whole
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.imputation.stacks import from_stack, from_tables

if TYPE_CHECKING:
    import pandas as pd


class Imputations(ImputedData):
    """Several completed copies of incomplete data. Pass them as the `data` of `fit` or `sample`."""

    @classmethod
    def of(cls, data: ImputedData) -> Self:
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    def complete(self, number: int) -> "pd.DataFrame":
        """One completed copy of the data, counted from 1. Number 0 is the original."""
        number = require_whole("The imputation's number", number, 0, self.m)
        return to_frame(self.completed_table(number - 1) if number else self.original)

    def stack(self) -> "pd.DataFrame":
        """All the copies in one long table, as mice has it: `.imp` is 0 for the original, and `.id` the row."""
        import pandas as pd

        return pd.concat(self._numbered_frames(), ignore_index=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stack as .csv, .tsv, .csv.gz or .parquet. `imputations` reads it again."""
        from oddsmith.data.large.output import write_frames

        write_frames(self._numbered_frames(), path, self.inputs, index=False)

    def _numbered_frames(self) -> Iterator["pd.DataFrame"]:
        rows = len(self.original)
        for number in range(0 if self.knows_missing else 1, self.m + 1):
            table = self.completed_table(number - 1) if number else self.original
            numbering = {".imp": np.full(rows, number), ".id": np.arange(1, rows + 1)}
            yield to_frame(replace(table, columns={**numbering, **table.columns, **numbering}))


def imputations(data: Any, by: str = ".imp", *, sheet: str | int | None = None) -> Imputations:
    """Take imputations that were made elsewhere.

    Args:
        data: A stack of completed copies, as a table or a file; or a list of tables or files, one for each.
        by: The column that numbers the imputations, where 0 marks the original rows. If there is no `.imp`,
            as mice calls it, then Stata's `_mi_m` and SPSS's `Imputation_` are looked for.
        sheet: The sheet of an Excel file, by name or position.
    """
    is_list = isinstance(data, list | tuple)
    sources: Sequence[Any] = data if is_list else [data]
    plans = [plan_for(source, Selection((), everything=True), sheet) for source in sources]
    tables: list[Table] = [load_in_memory(plan, "Pooling") for plan in plans]
    imputed = from_tables(tables) if is_list else from_stack(tables[0], by)
    return Imputations.of(replace(imputed, inputs=tuple(path for plan in plans for path in plan.inputs)))
