"""Parquet files. Arrow reads them, since its metadata in a file hold time zones, durations and categories."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from oddsmith.data.categories import DeclaredLevels, categorical_columns, order_notes, stored_levels
from oddsmith.data.columns import Table
from oddsmith.data.conversion import unsupported
from oddsmith.data.failures import damaged
from oddsmith.data.frames import row_numbers, typed_table
from oddsmith.data.labels import plain
from oddsmith.data.names import Selection
from oddsmith.diagnostics import Note, OddsmithError

_PANDAS_INDEX = "__index_level_"
# About one page of a column, as most programs write them.
_BUFFER_BYTES = 1 << 20
# What SQL databases count for a month in an interval.
_DAYS_A_MONTH = 30


class ParquetFile:
    """The selected columns of a Parquet file, whole or in batches.

    Attributes:
        names: The selected columns. Nested ones and a pandas index come only if they are asked for by name.
        row_groups: The number of rows in each row group.
    """

    def __init__(self, path: Path, selection: Selection) -> None:
        self._path = path
        with _opened(path) as reader:
            self._metadata = reader.metadata
            schema = reader.schema_arrow
        self._fields = {}
        for name, position in selection.positions_in_file(schema.names).items():
            field = schema.field(position)
            is_nested = pa.types.is_nested(field.type)
            if is_nested and name in selection.wanted:
                raise unsupported(name, field.type)
            if name in selection.wanted or not (is_nested or name.startswith(_PANDAS_INDEX)):
                self._fields[name] = field
        self.names = list(self._fields)
        self.row_groups = [self._metadata.row_group(i).num_rows for i in range(self._metadata.num_row_groups)]
        self._is_ranked = categorical_columns(schema)
        self._intervals = {
            column.path for column in self._metadata.schema if column.converted_type == "INTERVAL"
        }
        self.notes: list[Note] = []

    def is_text(self, name: str) -> bool:
        """Whether the column is held as text or categories, and not as numbers, times or truth values."""
        kind = self._fields[name].type
        return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))

    def batches(self, size: int | None = None, groups: range | None = None) -> Iterator[dict[str, Any]]:
        """Runs of up to `size` rows of these row `groups`, by default all in one. The first fills `notes`.

        A column that was saved as categories is a factor, and any other an Arrow array. With no column
        selected, a batch has one under the name "", so that its rows can be counted.
        """
        chosen = list(range(len(self.row_groups)) if groups is None else groups)
        stored_names = list(dict.fromkeys(field.name for field in self._fields.values()))
        with _opened(self._path, self._metadata) as reader:
            categoricals = {
                name: DeclaredLevels(stored_levels(reader, field.name, chosen), self._is_ranked[field.name])
                for name, field in self._fields.items()
                if field.name in self._is_ranked
            }
            self.notes[:] = order_notes(categoricals)
            if size is None:
                whole = reader.read_row_groups(chosen, stored_names) if chosen else reader.read(stored_names)
                batches = [whole]
            else:
                batches = reader.iter_batches(size, chosen, stored_names, use_threads=False)
            for batch in batches:
                yield self._columns(batch, categoricals) or {"": pa.nulls(batch.num_rows)}

    def _columns(self, batch: Any, categoricals: Mapping[str, DeclaredLevels]) -> dict[str, Any]:
        columns = {}
        for name, field in self._fields.items():
            array = batch.column(batch.schema.names.index(field.name))
            if name in categoricals:
                columns[name] = categoricals[name].factor(array)
            else:
                columns[name] = _durations(array) if field.name in self._intervals else _plain(array)
        return columns


def parquet_table(path: Path, selection: Selection) -> Table:
    file = ParquetFile(path, selection)
    (batch,) = file.batches()
    sources = {name: batch[name] for name in file.names}
    table = typed_table(sources, row_numbers(1, sum(file.row_groups)), selection)
    return replace(table, notes=tuple(file.notes))


@contextmanager
def _opened(path: Path, metadata: Any = None) -> Iterator[parquet.ParquetFile]:
    """A reader that takes a page at a time, since a row group can be larger than memory."""
    with pa.OSFile(str(path)) as file:
        try:
            yield parquet.ParquetFile(file, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except pa.ArrowMemoryError as error:
            raise OddsmithError("The columns do not fit in memory. Use fewer columns or rows.") from error
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error


def _plain(array: Any) -> Any:
    """An array without a dictionary that only saves space, and with bytes and UUIDs as text."""
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind = array.type
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    is_bytes = (
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    )
    if is_bytes or isinstance(kind, pa.BaseExtensionType):
        texts = [None if value is None else str(plain(value)) for value in array.to_pylist()]
        return pa.array(texts, pa.string())
    return array


def _durations(intervals: Any) -> Any:
    """Parquet's INTERVAL, which is three little-endian counts: months, days and milliseconds."""
    stored = b"".join(value or bytes(12) for value in intervals.to_pylist())
    counts = np.frombuffer(stored, "<u4").reshape(-1, 3).astype(np.int64)
    milliseconds = counts @ np.array([_DAYS_A_MONTH * 86_400_000, 86_400_000, 1])
    return pa.array(milliseconds, pa.duration("ms"), mask=intervals.is_null().to_numpy(zero_copy_only=False))
