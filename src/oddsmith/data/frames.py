"""Columns of pandas, Polars and Arrow tables, and of dicts, as arrays and factors."""

import datetime
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Column, Factor, Table, code_type
from oddsmith.data.labels import boolean_factor, plain, relabelled
from oddsmith.data.names import Selection
from oddsmith.data.text import EXACT, frame_column
from oddsmith.diagnostics import OddsmithError

# The key in a DataFrame's `attrs` under which `read` lists the factors that are `coded`.
CODED = "oddsmith_coded"
_THREADED_ROWS = 200_000


def frame_table(data: Any, selection: Selection) -> Table:
    if isinstance(data, pd.DataFrame):
        return _pandas_table(data, selection)
    if isinstance(data, Mapping):
        return _dict_table(data, selection)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _dict_table({name: data[name] for name in data.dtype.names}, selection)
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        raise OddsmithError(
            "The data must be a pandas, Polars or Arrow table, a dict of columns or a file's path, "
            f"not {type(data).__name__}."
        )
    positions = selection.positions(frame.collect_schema().names())
    names = list(positions)
    if isinstance(frame, narwhals.LazyFrame):
        # By position, since Polars takes a name such as * for a pattern.
        frame = (frame.select(narwhals.nth(list(positions.values()))) if names else frame).collect()
    sources = {name: frame.get_column(name).to_native() for name in names}
    if frame.implementation.is_pyarrow():
        from oddsmith.data.categories import table_factors

        sources.update(table_factors(frame.to_native(), names))
    return typed_table(sources, pd.RangeIndex(len(frame)))


def typed_table(sources: Mapping[str, Any], row_labels: Any, selection: Selection | None = None) -> Table:
    """A table from each library's own columns. Dates are still datetime64."""

    def convert(name: str) -> Column:
        return _column(name, sources[name], row_labels)

    if len(row_labels) < _THREADED_ROWS:
        return Table({name: convert(name) for name in sources}, row_labels)
    with ThreadPoolExecutor(4) as pool:
        return Table(dict(zip(sources, pool.map(convert, sources), strict=True)), row_labels)


def row_numbers(first: int, count: int) -> pd.RangeIndex:
    """Labels for consecutive rows, which take no memory."""
    return pd.RangeIndex(first, first + count)


def _pandas_table(frame: pd.DataFrame, selection: Selection) -> Table:
    keys = frame.columns.tolist()
    for name in selection.wanted:
        if name in frame.index.names and name not in keys:
            raise OddsmithError(f"{name!r} is the frame's index, not a column. Pass frame.reset_index().")
    positions = selection.positions([str(key) for key in keys])
    table = typed_table({name: frame[keys[i]] for name, i in positions.items()}, frame.index)
    coded = {
        name: replace(column, coded=True)
        for name, levels in frame.attrs.get(CODED, {}).items()
        if isinstance(column := table.columns.get(name), Factor)
        and list(column.levels) == [level for level in levels if level in column.levels]
    }
    return replace(table, columns={**table.columns, **coded}) if coded else table


def _dict_table(data: Mapping[Any, Any], selection: Selection) -> Table:
    keys = list(data)
    sources = {name: data[keys[i]] for name, i in selection.positions([str(key) for key in keys]).items()}
    lengths = {}
    for name, values in (sources or data).items():
        sized = hasattr(values, "__len__") and not isinstance(values, str | bytes | set | Mapping)
        if not sized or getattr(values, "ndim", 1) != 1:
            raise OddsmithError(f"Column {name!r} must be a list, a one-dimensional array or a Series.")
        lengths[len(values)] = name
    if len(lengths) > 1:
        sizes = " but ".join(f"{name!r} has {length:,} values" for length, name in list(lengths.items())[:2])
        raise OddsmithError(f"The columns differ in length: {sizes}. Give each one a value for every row.")
    indexes = {name: values.index for name, values in sources.items() if isinstance(values, pd.Series)}
    first = next(iter(indexes), "")
    for name, index in indexes.items():
        # pandas would pair such Series by label and a dict suggests position, so neither is safe.
        if not index.equals(indexes[first]) and index.isin(indexes[first]).any():
            raise OddsmithError(
                f"The Series {first!r} and {name!r} have different indexes. Put them in a DataFrame to "
                "match rows by label, or pass their .to_numpy() to match rows by position."
            )
    return typed_table(sources, pd.RangeIndex(next(iter(lengths), 0)))


def _column(name: str, values: Any, row_labels: Any) -> Column:
    if type(values) is np.ndarray:
        return _numpy_column(name, values, row_labels)
    if isinstance(values, Factor):
        return values
    if isinstance(values, pd.Series | pd.Index):
        own = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
        return _column(name, own, row_labels)
    if isinstance(values, pd.arrays.ArrowExtensionArray) and isinstance(values.dtype, pd.ArrowDtype):
        return _arrow_column(name, values.__arrow_array__(), row_labels)
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return _pandas_column(name, values, row_labels)
    library = type(values).__module__.partition(".")[0]
    if library == "polars":
        return _polars_column(name, values, row_labels)
    if library == "pyarrow":
        return _arrow_column(name, values, row_labels)
    if isinstance(values, np.ma.MaskedArray):
        return _masked_column(name, values, row_labels)
    return _object_column(name, np.fromiter(values, object, len(values)), row_labels)


def unsupported(name: str, kind: object) -> OddsmithError:
    return OddsmithError(
        f"Column {name!r} holds values of type {kind}, which cannot be modelled. "
        "Give each row one real number, label or date."
    )


def _numpy_column(name: str, values: Array, row_labels: Any) -> Column:
    kind = values.dtype.kind
    if kind in "iuf":
        # Compiled kernels take neither half nor extended precision, nor a foreign byte order.
        usual = values.dtype.isnative and values.dtype.char not in "eg"
        return values if usual else values.astype(np.float64)
    if kind in "mM":
        return values
    if kind == "b":
        return boolean_factor(values)
    if kind in "OUST":
        return _object_column(name, values.astype(object, copy=False), row_labels)
    raise unsupported(name, values.dtype)


def _masked_column(name: str, values: Any, row_labels: Any) -> Column:
    missing = np.ma.getmaskarray(values)
    if not missing.any():
        return _numpy_column(name, values.data, row_labels)
    if values.dtype.kind == "b":
        return boolean_factor(values.data, missing)
    if values.dtype.kind in "iu" and np.abs(values.compressed()).max(initial=0) >= EXACT:
        # Identifiers too long for a float would merge, so they become labels.
        codes, distinct = pd.factorize(values.data, sort=True)
        return relabelled(np.where(missing, -1, codes), distinct.tolist(), distinct.tolist()).without_unused()
    kind = values.dtype.kind
    gap: Any = np.nan if kind in "iuf" else np.array("NaT", values.dtype) if kind in "mM" else None
    return _numpy_column(name, np.where(missing, gap, values.data), row_labels)


def _object_column(name: str, values: Array, row_labels: Any) -> Column:
    """Python objects: numbers, truth values or dates if all are, and otherwise labels."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        containers = (value for value in values if not pd.api.types.is_scalar(value))
        raise unsupported(name, type(next(containers, values[0])).__name__) from None
    types = set(map(type, distinct))

    def all_are(*kinds: type) -> bool:
        return all(issubclass(found, kinds) for found in types)

    for found in types:
        if issubclass(found, complex | np.complexfloating | tuple | frozenset):
            raise unsupported(name, found.__name__)
    if types and all_are(bool, np.bool_):
        return relabelled(codes, [bool(value) for value in distinct], (False, True))
    if types and all_are(datetime.timedelta, np.timedelta64):
        return pd.to_timedelta(values).to_numpy()
    if types and all_are(datetime.date, np.datetime64):
        return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    if types and all_are(int, np.integer) and abs(distinct).max() < 2**63:
        return _masked_column(
            name, np.ma.MaskedArray(distinct.astype(np.int64)[codes], codes < 0), row_labels
        )
    if all_are(Real, Decimal, np.bool_) and not (types and all_are(int)):
        return np.append(distinct.astype(float), np.nan)[codes]
    return frame_column(name, codes, [str(plain(value)) for value in distinct], row_labels)


def _pandas_column(name: str, values: Any, row_labels: Any) -> Column:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _declared_factor(values.codes, dtype.categories.tolist(), bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = values.factorize()
        return frame_column(name, codes, distinct.tolist(), row_labels)
    if dtype.kind in "iufb" and hasattr(dtype, "numpy_dtype"):
        filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _masked_column(name, np.ma.MaskedArray(filled, values.isna()), row_labels)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return values.tz_convert(None).to_numpy()
    return _numpy_column(name, np.asarray(values), row_labels)


def _declared_factor(codes: Array, categories: Sequence[Any], ordered: bool) -> Factor:
    labels = [plain(category) for category in categories]
    levels = tuple(dict.fromkeys(labels))
    if len(levels) < len(labels):
        return replace(relabelled(codes, labels, levels), ordered=ordered)
    return Factor(codes.astype(code_type(len(levels)), copy=False), levels, ordered)


def _polars_column(name: str, series: Any, row_labels: Any) -> Column:
    import polars as pl

    def codes(labels: Any) -> Array:
        signed = {1: pl.Int8, 2: pl.Int16}.get(code_type(len(labels.dtype.categories)).itemsize, pl.Int32)
        return labels.to_physical().cast(signed).fill_null(-1).to_numpy()

    dtype = series.dtype
    if dtype == pl.Enum:
        return _declared_factor(codes(series), dtype.categories.to_list(), ordered=True)
    if dtype in (pl.String, pl.Categorical):
        distinct = series.unique().drop_nulls().cast(pl.String)
        return frame_column(name, codes(series.cast(pl.Enum(distinct))), distinct.to_list(), row_labels)
    if dtype == pl.Boolean:
        return Factor(series.cast(pl.Int8).fill_null(-1).to_numpy(), (False, True))
    if dtype.is_nested():
        raise unsupported(name, dtype)
    if dtype in (pl.Decimal, pl.Int128, pl.Null):
        series = series.cast(pl.Float64)
    elif dtype.is_integer() and series.has_nulls():
        masked = np.ma.MaskedArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
        return _masked_column(name, masked, row_labels)
    return _numpy_column(name, series.to_numpy(), row_labels)


def _arrow_column(name: str, array: Any, row_labels: Any) -> Column:
    import pyarrow as pa

    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        array = array.dictionary_encode()
    elif pa.types.is_decimal(kind):
        array = array.cast(pa.float64())
    elif pa.types.is_integer(kind) and array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return _masked_column(name, np.ma.MaskedArray(array.fill_null(0).to_numpy(), missing), row_labels)
    elif pa.types.is_nested(kind):
        raise unsupported(name, kind)
    if not pa.types.is_dictionary(array.type):
        return _numpy_column(name, array.to_numpy(zero_copy_only=False), row_labels)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    labels = array.dictionary.to_pylist()
    codes = array.indices.cast(pa.from_numpy_dtype(code_type(len(labels)))).fill_null(-1).to_numpy()
    if not array.type.ordered and all(isinstance(label, str | None) for label in labels):
        return frame_column(name, codes, [label or "" for label in labels], row_labels)
    present = [label for label in dict.fromkeys(labels) if label is not None]
    levels = [plain(label) for label in (present if array.type.ordered else sorted(present))]
    factor = relabelled(codes, [None if label is None else plain(label) for label in labels], levels)
    return replace(factor, ordered=array.type.ordered)
