"""Writing imputations as one stack, in the form that the program of each format expects."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from oddsmith.data.columns import Code, Factor, Table, code_of
from oddsmith.data.loading import to_frame
from oddsmith.data.names import STACK_COLUMNS
from oddsmith.data.writing import require_writable, write_atomically
from oddsmith.diagnostics import OddsmithError, import_extra, listing
from oddsmith.imputation.imputed_data import ImputedData

# The column that numbers the imputations in each format. Stata reads its own with `mi import ice`.
_NUMBERING = {
    **dict.fromkeys((".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet"), ".imp"),
    ".sav": "Imputation_",
    ".dta": "_mj",
}
_LONGEST_STATA_LABEL = 80


def stack_ending(path: object) -> str:
    """The ending of a file to which a stack can be written."""
    name = os.fspath(path).lower() if isinstance(path, str | os.PathLike) else ""
    ending = next((ending for ending in _NUMBERING if name.endswith(ending)), None)
    if ending is None:
        raise OddsmithError(
            f"Cannot write {str(path)!r}. Give a name that ends in one of: {listing(_NUMBERING)}."
        )
    return ending


def numbered_tables(data: ImputedData, by: str = ".imp") -> Iterator[Table]:
    """The original, if it is known, and each completed table, after the columns that number them."""
    rows = len(data.original)
    identifier = STACK_COLUMNS[by]
    if taken := data.original.columns.keys() & {by, identifier}:
        raise OddsmithError(f"The data have a column {taken.pop()!r}, which a stack needs. Rename it.")
    identifiers = {} if identifier is None else {identifier: np.arange(1, rows + 1)}
    for number in range(0 if data.knows_missing else 1, data.m + 1):
        table = data.completed_table(number - 1) if number else data.original
        yield replace(table, columns={by: np.full(rows, number), **identifiers, **table.columns})


def stack_frame(data: ImputedData) -> pd.DataFrame:
    return pd.concat(map(to_frame, numbered_tables(data)), ignore_index=True)


def write_stack(data: ImputedData, path: str | os.PathLike[str]) -> None:
    ending = stack_ending(path)
    require_writable(path, data.inputs)
    tables = numbered_tables(data, _NUMBERING[ending])
    if ending in (".sav", ".dta"):
        write_atomically(path, lambda draft: _write_labelled(list(tables), draft, ending), inputs=data.inputs)
    elif ending == ".parquet":
        # pandas keeps the order of the levels, on which references and ordinal outcomes depend.
        write_atomically(path, stack_frame(data).to_parquet, inputs=data.inputs)
    else:
        from oddsmith.data.large.output import write_frames

        write_frames(map(to_frame, tables), path, data.inputs, index=False)


def _write_labelled(tables: list[Table], path: Path, ending: str) -> None:
    """Factors become codes with value labels."""
    pyreadstat = import_extra("pyreadstat", "formats")
    first = tables[0]
    codes = {name: _codes(column) for name, column in first.columns.items() if isinstance(column, Factor)}
    value_labels: dict[str, Mapping[Code, str]] = {}
    for name, column in first.columns.items():
        if not isinstance(column, Factor):
            value_labels[name] = first.description(name).value_labels
        elif any(isinstance(level, str) for level in column.levels):
            value_labels[name] = dict(zip(codes[name], map(str, column.levels), strict=True))

    def coded(table: Table) -> pd.DataFrame:
        numbers = {
            name: np.array([*codes[name], np.nan])[column.codes] if isinstance(column, Factor) else column
            for name, column in table.columns.items()
        }
        return to_frame(replace(table, columns=numbers))

    write = pyreadstat.write_sav if ending == ".sav" else pyreadstat.write_dta
    longest = _LONGEST_STATA_LABEL if ending == ".dta" else None
    try:
        write(
            pd.concat(map(coded, tables), ignore_index=True),
            str(path),
            column_labels={
                name: entry.label[:longest] for name, entry in first.codebook.items() if entry.label
            },
            variable_value_labels={name: dict(labels) for name, labels in value_labels.items() if labels},
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise OddsmithError(
            f"These columns do not suit a {ending} file: {error}. Rename them, or use .csv."
        ) from error


def _codes(factor: Factor) -> list[Code]:
    """The levels' own numbers if they all have one, and otherwise their positions from 1."""
    codes = [code_of(level) for level in factor.levels]
    if any(isinstance(code, str) for code in codes):
        return list(range(1, len(codes) + 1))
    return [int(code) if float(code).is_integer() else code for code in codes]
