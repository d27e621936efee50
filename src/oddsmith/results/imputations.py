"""Multiply imputed data as the user holds them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never, Self

from oddsmith import mention
from oddsmith.data.columns import Table
from oddsmith.data.large.sources import load_in_memory, plan_for
from oddsmith.data.loading import to_frame
from oddsmith.data.missing_codes import Missing
from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError, require_whole, warn
from oddsmith.families import Family, named_family
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.imputation.stack_files import stack_frame, write_stack
from oddsmith.imputation.stacks import from_stack, from_tables
from oddsmith.model.other_entry_points import refuse_options
from oddsmith.model.request import Request
from oddsmith.model.survey import Survey
from oddsmith.present.document import Document, Printable
from oddsmith.present.missing import (
    chains_table,
    imputation_document,
    imputed_table,
    missing_table,
    pattern_table,
)
from oddsmith.runtime import serial_blas

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Imputations(ImputedData, Printable):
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
        return stack_frame(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stack, which `imputations` reads again.

        A .csv, .tsv, .csv.gz or .parquet file has mice's columns, a .sav file SPSS's `Imputation_`, and a .dta
        file the `_mj` and `_mi` of Stata's `mi import ice`.
        """
        write_stack(self, path)

    def missing(self) -> "pd.DataFrame":
        """For each imputed column, how many cells were missing, and the model that imputed them."""
        return missing_table(self)

    def pattern(self) -> "pd.DataFrame":
        """Each pattern of missing values, commonest first, with its `rows`. True marks a missing column."""
        return pattern_table(self)

    def distributions(self) -> "pd.DataFrame":
        """The observed values beside the imputed ones: the share of each level, or summaries of numbers."""
        return imputed_table(self)

    def mixing(self) -> "pd.DataFrame":
        """Whether the chains have mixed, for each column's imputed cells and each of the model's coefficients."""
        return chains_table(self)

    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        seed = None if self.model is None else self.model.seed
        return {
            "summary": pd.DataFrame({"m": [self.m], "rows": [len(self.original)], "seed": [seed]}),
            "missing": self.missing(),
            "pattern": self.pattern(),
            "distributions": self.distributions(),
            **({} if self.chains is None else {"mixing": self.mixing()}),
        }

    def plot(
        self,
        kind: str = "imputed",
        *,
        columns: str | Sequence[str] | None = None,
        ax: Any = None,
        to: str | os.PathLike[str] | None = None,
    ) -> "Figure":
        """Plot the `"pattern"` of missing values, the `"chains"`, or the observed and the `"imputed"` values.

        Args:
            kind: One of those three.
            columns: Some of the imputed columns, in place of all.
            ax: Matplotlib axes to draw on.
            to: A .png, .svg, .pdf or .tiff file to write.
        """
        from oddsmith.present.plots import show
        from oddsmith.present.plots.missing import missing_drawing

        return show(missing_drawing(self, kind, columns), ax, to, self.inputs)

    def document(self) -> Document:
        return imputation_document(self)


def imputations(
    data: Any, by: str = ".imp", *, missing: Missing = None, sheet: str | int | None = None
) -> Imputations:
    """Take imputations that were made elsewhere.

    Args:
        data: A stack of completed copies, as a table or a file; or a list of tables or files, one for each.
        by: The column that numbers the imputations, where 0 marks the original rows. If there is no `.imp`,
            as mice calls it, then Stata's `_mi_m` and SPSS's `Imputation_` are looked for.
        missing: As for `fit`.
        sheet: The sheet of an Excel file, by name or position.
    """
    is_list = isinstance(data, list | tuple)
    sources: Sequence[Any] = data if is_list else [data]
    plans = [
        plan_for(source, Selection((), everything=True).with_missing(missing), sheet) for source in sources
    ]
    tables: list[Table] = [load_in_memory(plan, "Pooling") for plan in plans]
    imputed = from_tables(tables) if is_list else from_stack(tables[0], by)
    return Imputations.of(replace(imputed, inputs=tuple(path for plan in plans for path in plan.inputs)))


def impute(
    formula: str,
    data: Any,
    family: Family | str | None = None,
    *,
    m: int | None = None,
    auxiliary: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    where: str | Sequence[str] | None = None,
    missing: Missing = None,
    survey: Survey | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    seed: int | None = None,
    sheet: str | int | None = None,
    **refused: Never,
) -> Imputations:
    """Impute the missing values of a model's columns several times, in a way that is compatible with that model.

    Args:
        formula: The analysis model, with all its interactions, splines and random intercepts. Of several models,
            give the largest.
        data: A pandas, Polars or Arrow table, a dict of columns, or a path. The rows must fit in memory.
        family: As for `fit`.
        m: How many imputations. By default there are enough for the fraction of missing information, at least 20.
        auxiliary: Further columns that predict the missing values, or which values are missing.
        bounds: The lowest and highest possible values of some columns, as in `{"score": (0, 63)}`. Any other
            bound, or one that is None, is judged from the observed values.
        where: As for `fit`. Only the rows that meet the conditions are imputed.
        missing: As for `fit`. The codes are imputed like any missing value.
        survey: As for `fit`. Its weights, strata and clusters enter the imputation model.
        weights: Frequency weights are refused, since each occurrence of a row needs its own imputed values.
        sampling_weights: As for `fit`. They enter the imputation model.
        cluster: As for `fit`. The clusters get random intercepts in the imputation model.
        seed: Gives the same imputations again, on any number of cores.
        sheet: The sheet of an Excel file, by name or position.
        refused: The other options of `fit`, such as `method`, raise an error that says what to do instead.
    """
    from oddsmith.imputation.sampler import MOST_IMPUTATIONS, impute_table

    refuse_options("impute", refused)
    if isinstance(data, ImputedData):
        raise OddsmithError(
            "These data are imputed already. Give the incomplete data, such as "
            f"{mention.either('.complete(0)', 'the original file')}."
        )
    if weights is not None:
        raise OddsmithError(
            "Imputation takes no frequency weights, since each occurrence of a row needs its own imputed "
            "values. Repeat the rows, write shares as cbind(events, failures), or give survey weights as "
            f"{mention.option('sampling_weights')}."
        )
    m = None if m is None else require_whole("m", m, 2, MOST_IMPUTATIONS)
    seed = None if seed is None else require_whole("seed", seed, 0)
    names = _auxiliary_names(auxiliary)
    chosen = None if family is None else named_family(family)
    request = Request(
        formula, chosen, sampling_weights=sampling_weights, cluster=cluster, where=where, survey=survey
    )
    selection = request.selection().with_missing(missing)
    needed = replace(selection, wanted=tuple(dict.fromkeys((*selection.wanted, *names))))
    table, inputs = _all_columns(data, needed, sheet)
    with serial_blas():
        imputed = replace(impute_table(request, table, names, bounds, m, seed), inputs=inputs)
    for note in imputed.notes:
        warn(note.message)
    return Imputations.of(imputed)


def _auxiliary_names(auxiliary: object) -> tuple[str, ...]:
    names = () if auxiliary is None else (auxiliary,) if isinstance(auxiliary, str) else auxiliary
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise OddsmithError(
            'auxiliary is the name of a column, or a list of names such as ["income", "age"].'
        )
    return tuple(names)


def _all_columns(data: Any, needed: Selection, sheet: str | int | None) -> tuple[Table, tuple[Path, ...]]:
    """Every column, since later fits and tables may name any. If some cannot be read or held, the needed ones."""
    try:
        plan = plan_for(data, replace(needed, everything=True), sheet)
        return load_in_memory(plan, "Imputation"), plan.inputs
    except OddsmithError as error:
        plan = plan_for(data, needed, sheet)
        table = load_in_memory(plan, "Imputation")
        message = f"The imputations keep only the columns that they use. {error}"
        warn(message)
        return table, plan.inputs
