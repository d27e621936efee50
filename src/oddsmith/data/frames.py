"""pandas, Polars and Arrow tables, and dicts of columns, as tables; and a table as a DataFrame again."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import CodedLabel, Column, Description, Factor, Table, code_of
from oddsmith.data.conversion import Converter
from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError

# The key in a DataFrame's `attrs` under which `read` leaves a file's variable and value labels. They are
# one JSON text, because pandas copies `attrs` deeply for every column that is taken.
CODEBOOK = "oddsmith_codebook"
# Below this many rows, columns are converted in less time than threads take to start.
_THREADED_ROWS = 200_000
_THREADS = 4


def frame_table(data: Any, selection: Selection) -> Table:
    if isinstance(data, pd.DataFrame):
        return _pandas_table(data, selection)
    if isinstance(data, Mapping):
        return _dict_table(data, selection)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _dict_table({name: data[name] for name in data.dtype.names}, selection)
    return _narwhals_table(data, selection)


def typed_table(sources: Mapping[str, Any], row_labels: Any, selection: Selection | None = None) -> Table:
    """A table from each library's own columns. Dates and durations are still datetime64 and timedelta64."""
    codes = set(selection.codes if selection else ())
    labels = set(selection.labels if selection else ())

    def convert(name: str) -> Column:
        return Converter(name, row_labels, name in codes, name in labels).column(sources[name])

    if len(row_labels) < _THREADED_ROWS or all(map(_needs_no_pass, sources.values())):
        return Table({name: convert(name) for name in sources}, row_labels)
    with ThreadPoolExecutor(_THREADS) as pool:
        return Table(dict(zip(sources, pool.map(convert, sources), strict=True)), row_labels)


def _needs_no_pass(values: Any) -> bool:
    """Whether a column's memory can be used as it is."""
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, pd.CategoricalDtype) or (isinstance(dtype, np.dtype) and dtype.kind in "iuf")


def row_numbers(first: int, count: int) -> pd.RangeIndex:
    """Labels for consecutive rows, which take no memory."""
    return pd.RangeIndex(first, first + count)


def to_frame(table: Table) -> pd.DataFrame:
    """A copy of the table as a DataFrame, which loads again as the same columns."""
    frame = pd.DataFrame({name: _pandas_values(table, name) for name in table.columns}, table.row_labels)
    labels = {
        name: {"label": description.label, "value_labels": list(description.value_labels.items())}
        for name, description in table.codebook.items()
        if description.label or description.value_labels
    }
    if labels:
        frame.attrs[CODEBOOK] = json.dumps(labels)
    return frame


def _pandas_values(table: Table, name: str) -> Any:
    column = table.columns[name]
    if not isinstance(column, Factor):
        if table.description(name).is_date and column.dtype.kind != "M":
            return pd.to_datetime(column, unit="D").round("ms").to_numpy()
        return column
    if column.doubt:
        # A categorical would declare the values to be categories, and so settle the doubt.
        return np.array([*column.levels, None], object)[column.codes]
    if column.levels == (False, True) and isinstance(column.levels[0], bool) and not column.ordered:
        truths = column.codes == 1
        missing = column.codes < 0
        return pd.arrays.BooleanArray(truths, missing) if missing.any() else truths
    return pd.Categorical.from_codes(column.codes, list(column.levels), ordered=column.ordered)


def _pandas_table(frame: pd.DataFrame, selection: Selection) -> Table:
    keys = frame.columns.tolist()
    for name in frame.index.names:
        if name in selection.wanted and name not in keys:
            raise OddsmithError(
                mention.python_only(f"{name!r} is the frame's index, not a column. Pass frame.reset_index().")
            )
    positions = selection.positions([str(key) for key in keys])
    sources = {name: _stored_column(frame, position) for name, position in positions.items()}
    table = typed_table(sources, frame.index, selection)
    return _with_labels(table, json.loads(frame.attrs[CODEBOOK])) if CODEBOOK in frame.attrs else table


def _stored_column(frame: pd.DataFrame, position: int) -> Any:
    """A column's own array, in a twentieth of the time of a Series. pandas does not promise to keep the method."""
    if hasattr(pd.DataFrame, "_get_column_array"):
        return frame._get_column_array(position)
    return frame.iloc[:, position]


def _with_labels(table: Table, labels: Mapping[str, Any]) -> Table:
    """The table with the variable and value labels that `to_frame` left on its frame."""
    codebook = {
        name: Description(labels[name]["label"], dict(labels[name]["value_labels"]))
        for name in table.columns
        if name in labels
    }
    columns = dict(table.columns)
    for name, description in codebook.items():
        if isinstance(column := columns[name], Factor):
            columns[name] = _with_codes(column, description)
    return replace(table, columns=columns, codebook=codebook)


def _with_codes(factor: Factor, description: Description) -> Factor:
    """The factor's labels with their codes, unless the user has since given it other labels.

    Levels that the user has ranked in another order than their codes' go by that ranking alone.
    """
    codes = {label: code for code, label in description.value_labels.items()}
    if not codes.keys() >= set(factor.levels):
        return factor
    levels = tuple(CodedLabel(str(level), codes[str(level)]) for level in factor.levels)
    in_code_order = list(levels) == sorted(levels, key=code_of)
    if factor.ordered and not in_code_order:
        return factor
    return replace(factor, levels=levels, coded=in_code_order)


def _narwhals_table(data: Any, selection: Selection) -> Table:
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        raise OddsmithError(
            mention.python_only(
                "The data must be a pandas, Polars or Arrow table, a dict of columns or a file's path, not "
                f"{type(data).__name__}."
            )
        )
    positions = selection.positions(frame.collect_schema().names())
    if isinstance(frame, narwhals.LazyFrame):
        # By position, since Polars takes a name such as * for a pattern.
        frame = (frame.select(narwhals.nth(list(positions.values()))) if positions else frame).collect()
    sources = {name: frame.get_column(name).to_native() for name in positions}
    if frame.implementation.is_pyarrow():
        from oddsmith.data.categories import table_factors

        sources.update(table_factors(frame.to_native(), list(positions)))
    return typed_table(sources, pd.RangeIndex(len(frame)), selection)


def _dict_table(data: Mapping[Any, Any], selection: Selection) -> Table:
    keys = list(data)
    positions = selection.positions([str(key) for key in keys])
    sources = {name: data[keys[position]] for name, position in positions.items()}
    rows = _common_length(sources or data)
    _require_one_index(
        {name: values.index for name, values in sources.items() if isinstance(values, pd.Series)}
    )
    return typed_table(sources, pd.RangeIndex(rows), selection)


def _common_length(columns: Mapping[Any, Any]) -> int:
    name_of_length = {}
    for name, values in columns.items():
        sized = hasattr(values, "__len__") and not isinstance(values, str | bytes | set | Mapping)
        if not sized or getattr(values, "ndim", 1) != 1:
            raise OddsmithError(f"Column {name!r} must be a list, a one-dimensional array or a Series.")
        name_of_length[len(values)] = name
    if len(name_of_length) > 1:
        sizes = [f"{name!r} has {length:,} values" for length, name in name_of_length.items()]
        raise OddsmithError(
            f"The columns differ in length: {sizes[0]} but {sizes[1]}. Give each one a value for every row."
        )
    return next(iter(name_of_length), 0)


def _require_one_index(indexes: Mapping[str, pd.Index]) -> None:
    """pandas would pair Series by label and a dict suggests position, so neither is safe where they differ."""
    first = next(iter(indexes), "")
    for name, index in indexes.items():
        if not index.equals(indexes[first]) and index.isin(indexes[first]).any():
            raise OddsmithError(
                mention.python_only(
                    f"The Series {first!r} and {name!r} have different indexes. Put them in a DataFrame to "
                    "match rows by label, or pass their .to_numpy() to match rows by position."
                )
            )
