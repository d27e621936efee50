"""One column of NumPy, pandas, Polars or Arrow, or a list, as an array of numbers or times, or a factor.

A value means the same whichever library holds it. A time with a zone is its local clock time, a time of
day is the time since midnight, and whole numbers that a float would round are kept exactly.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Column, Factor, code_type
from oddsmith.data.dates import since_midnight
from oddsmith.data.labels import PLAIN_TYPES, boolean_factor, plain, relabelled, verbatim_factor
from oddsmith.data.text import EXACT, frame_column
from oddsmith.diagnostics import OddsmithError

# A double tells apart any two decimals of up to this many digits.
_FLOAT_DIGITS = 15
_INT64_END = 2**63


def unsupported(name: str, kind: object) -> OddsmithError:
    return OddsmithError(
        f"Column {name!r} holds values of type {kind}, which cannot be modelled. "
        "Give each row one real number, label or date."
    )


@dataclass(frozen=True)
class Converter:
    """Converts the column `name`, whose rows a message calls by their `row_labels`.

    Attributes:
        is_code: The column only tells rows apart, so values that differ must not be rounded together.
        is_labels: A fit has read the column as labels, so its text is taken as it stands.
    """

    name: str
    row_labels: Any
    is_code: bool = False
    is_labels: bool = False

    def column(self, values: Any) -> Column:
        if type(values) is np.ndarray:
            return self._numpy(values)
        if isinstance(values, Factor):
            return values
        if isinstance(values, pd.Series | pd.Index):
            return self.column(values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array)
        if isinstance(values, pd.arrays.ArrowExtensionArray) and isinstance(values.dtype, pd.ArrowDtype):
            return self._arrow(values.__arrow_array__())
        if isinstance(values, pd.api.extensions.ExtensionArray):
            return self._pandas(values)
        library = type(values).__module__.partition(".")[0]
        if library == "polars":
            return self._polars(values)
        if library == "pyarrow":
            return self._arrow(values)
        if isinstance(values, np.ma.MaskedArray):
            return self._masked(values.data, np.ma.getmaskarray(values))
        return self._objects(np.fromiter(values, object, len(values)))

    def _text(self, codes: Array, texts: Sequence[str]) -> Factor:
        if self.is_labels:
            return verbatim_factor(codes, [text if text.strip() else None for text in texts])
        return frame_column(self.name, codes, texts, self.row_labels)

    def _numpy(self, values: Array) -> Column:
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
            return self._objects(values.astype(object, copy=False))
        raise unsupported(self.name, values.dtype)

    def _masked(self, values: Array, missing: Array) -> Column:
        if not missing.any():
            return self._numpy(values)
        kind = values.dtype.kind
        if kind == "b":
            return boolean_factor(values, missing)
        if kind in "iu" and np.abs(values[~missing]).max(initial=0) >= EXACT:
            codes, distinct = pd.factorize(values)
            return _integer_factor(np.where(missing, -1, codes), distinct.tolist())
        gap: Any = None
        if kind in "iuf":
            gap = np.nan
        elif kind in "mM":
            gap = np.array("NaT", values.dtype)
        return self._numpy(np.where(missing, gap, values))

    def _objects(self, values: Array) -> Column:
        """Python objects: truth values, times or numbers if all are, and otherwise labels."""
        codes, distinct = self._factorized(values)
        types = set(map(type, distinct))

        def all_are(*kinds: type) -> bool:
            return all(issubclass(kind, kinds) for kind in types)

        if not types:
            return np.full(len(codes), np.nan)
        if all_are(bool, np.bool_):
            return relabelled(codes, [bool(value) for value in distinct], (False, True))
        if all_are(datetime.timedelta, np.timedelta64, datetime.time):
            return pd.to_timedelta([*map(since_midnight, distinct), None]).to_numpy()[codes]
        if all_are(datetime.date, np.datetime64):
            # Equal instants in two zones were factorized as one, but their local days can differ.
            zoned = any(getattr(value, "tzinfo", None) for value in distinct)
            return pd.to_datetime(list(map(_local_time, values)) if zoned else values).to_numpy()
        if all_are(int, np.integer):
            return self._integers(codes, list(map(int, distinct)))
        if all_are(Decimal):
            return self._decimals(codes, distinct.tolist())
        if all_are(Real, Decimal, np.bool_):
            return np.append(distinct.astype(float), np.nan)[codes]
        return self._text(codes, [str(plain(value)) for value in distinct])

    def _factorized(self, values: Array) -> tuple[Array, Array]:
        try:
            codes, distinct = pd.factorize(values)
        except TypeError:
            containers = (value for value in values if not pd.api.types.is_scalar(value))
            raise unsupported(self.name, type(next(containers, values[0])).__name__) from None
        for kind in set(map(type, distinct)):
            if issubclass(kind, complex | np.complexfloating | tuple | frozenset):
                raise unsupported(self.name, kind.__name__)
        return codes, distinct

    def _integers(self, codes: Array, distinct: Sequence[int]) -> Column:
        if max(map(abs, distinct), default=0) >= _INT64_END:
            return _integer_factor(codes, distinct)
        return self._masked(np.array([*distinct, 0], np.int64)[codes], codes < 0)

    def _decimals(self, codes: Array, distinct: Sequence[Decimal]) -> Column:
        if all(value.is_finite() and value == value.to_integral_value() for value in distinct):
            return self._integers(codes, list(map(int, distinct)))
        numbers = np.array([*map(float, distinct), np.nan])
        if self.is_code and len(np.unique(numbers)) < len(numbers):
            return _decimal_factor(codes, distinct)
        return numbers[codes]

    def _pandas(self, values: Any) -> Column:
        dtype = values.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return _declared_factor(values.codes, dtype.categories.tolist(), bool(dtype.ordered))
        if isinstance(dtype, pd.StringDtype):
            codes, distinct = values.factorize()
            return self._text(codes, distinct.tolist())
        if dtype.kind in "iufb" and hasattr(dtype, "numpy_dtype"):
            filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
            return self._masked(filled, values.isna())
        if isinstance(dtype, pd.DatetimeTZDtype):
            return values.tz_localize(None).to_numpy()
        return self._numpy(np.asarray(values))

    def _polars(self, series: Any) -> Column:
        import polars as pl

        def codes(enum: Any) -> Array:
            signed = {1: pl.Int8, 2: pl.Int16}.get(code_type(len(enum.dtype.categories)).itemsize, pl.Int32)
            return enum.to_physical().cast(signed).fill_null(-1).to_numpy()

        dtype = series.dtype
        if dtype == pl.Enum:
            return _declared_factor(codes(series), dtype.categories.to_list(), ordered=True)
        if dtype in (pl.String, pl.Categorical):
            distinct = series.unique().drop_nulls().cast(pl.String)
            return self._text(codes(series.cast(pl.Enum(distinct))), distinct.to_list())
        if dtype == pl.Boolean:
            return Factor(series.cast(pl.Int8).fill_null(-1).to_numpy(), (False, True))
        if dtype.is_nested():
            raise unsupported(self.name, dtype)
        if dtype == pl.Int128:
            return self.column(series.to_list())
        if dtype in (pl.Decimal, pl.Datetime, pl.Time, pl.Null):
            return self._arrow(series.to_arrow())
        if dtype.is_integer() and series.has_nulls():
            return self._masked(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
        return self._numpy(series.to_numpy())

    def _arrow(self, array: Any) -> Column:
        import pyarrow as pa
        import pyarrow.compute as pc

        kind = array.type
        if pa.types.is_dictionary(kind):
            return self._arrow_dictionary(array)
        if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
            return self._arrow_dictionary(array.dictionary_encode())
        if pa.types.is_nested(kind):
            raise unsupported(self.name, kind)
        if pa.types.is_decimal(kind):
            return self._arrow_decimals(array)
        if pa.types.is_integer(kind) and array.null_count:
            return self._masked(array.fill_null(0).to_numpy(), array.is_null().to_numpy(zero_copy_only=False))
        if pa.types.is_boolean(kind):
            return Factor(array.cast(pa.int8()).fill_null(-1).to_numpy(), (False, True))
        if pa.types.is_timestamp(kind) and kind.tz:
            array = pc.local_timestamp(array)
        elif pa.types.is_time(kind):
            array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return self._numpy(array.to_numpy(zero_copy_only=False))

    def _arrow_decimals(self, array: Any) -> Column:
        """The type decides, where it can, so that the parts of a large file are converted alike."""
        import pyarrow as pa

        if array.type.scale <= 0:
            try:
                return self._arrow(array.cast(pa.int64()))
            except pa.ArrowInvalid:
                codes, distinct = dictionary_parts(array.dictionary_encode())
                return _integer_factor(codes, list(map(int, distinct)))
        if self.is_code and array.type.precision > _FLOAT_DIGITS:
            return _decimal_factor(*dictionary_parts(array.dictionary_encode()))
        # By way of text, since Arrow's direct cast can miss the nearest double, and 1.15 would not equal 1.15.
        return self._arrow(array.cast(pa.string()).cast(pa.float64()))

    def _arrow_dictionary(self, array: Any) -> Factor:
        codes, values = dictionary_parts(array)
        ordered = array.type.ordered
        if not ordered and all(isinstance(value, str | None) for value in values):
            return self._text(codes, [value or "" for value in values])
        present = [value for value in dict.fromkeys(values) if value is not None]
        levels = [plain(value) for value in (present if ordered else sorted(present))]
        labels = [None if value is None else plain(value) for value in values]
        return replace(relabelled(codes, labels, levels), ordered=ordered)


def dictionary_parts(array: Any) -> tuple[Array, list[Any]]:
    """An Arrow dictionary array's codes, with -1 for null, and the values that they stand for."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    values = array.dictionary.to_pylist()
    return array.indices.cast(pa.from_numpy_dtype(code_type(len(values)))).fill_null(-1).to_numpy(), values


def _local_time(value: Any) -> Any:
    return value.replace(tzinfo=None) if getattr(value, "tzinfo", None) else value


def _integer_factor(codes: Array, distinct: Sequence[int]) -> Factor:
    """Whole numbers that no array of numbers can hold exactly. They are identifiers, and so become levels."""
    return relabelled(codes, distinct, sorted(distinct)).without_unused()


def _decimal_factor(codes: Array, distinct: Sequence[Decimal]) -> Factor:
    texts = [format(value, "f") for value in distinct]
    return verbatim_factor(codes, [text.rstrip("0").rstrip(".") if "." in text else text for text in texts])


def _declared_factor(codes: Array, categories: Sequence[Any], ordered: bool) -> Factor:
    is_plain = PLAIN_TYPES.issuperset(map(type, categories))
    labels = categories if is_plain else [plain(_local_time(category)) for category in categories]
    levels = tuple(dict.fromkeys(labels))
    if len(levels) < len(labels):
        return replace(relabelled(codes, labels, levels), ordered=ordered)
    return Factor(codes.astype(code_type(len(levels)), copy=False), levels, ordered)
