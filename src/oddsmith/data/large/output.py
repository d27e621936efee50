"""Writing a table that arrives in parts to one file."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from oddsmith.data import spelling, write_atomically
from oddsmith.data.columns import ORIGINS
from oddsmith.diagnostics import OddsmithError, listing

_FORMATS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
# What a spreadsheet takes for the start of a formula.
_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)


def write_frames(
    frames: Iterable[pd.DataFrame],
    path: str | os.PathLike[str],
    inputs: Iterable[str | os.PathLike[str]],
    *,
    index: bool = True,
) -> None:
    """Write the frames end to end, after their `index` if it is wanted, in the format that the extension names."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).lower().endswith(_FORMATS):
        raise OddsmithError(
            f"Cannot write {str(path)!r}. Give a name that ends in one of: {listing(_FORMATS)}."
        )
    is_text = not os.fspath(path).lower().endswith(".parquet")

    def write(draft: Path) -> None:
        tables = (_as_arrow(frame, is_text, index) for frame in frames)
        first = next(tables)
        with ExitStack() as stack:
            writer = _writer(draft, first.schema, stack)
            for table in chain([first], tables):
                try:
                    writer.write_table(table.cast(first.schema))
                except pa.ArrowInvalid as error:
                    raise OddsmithError("The partitions' indexes differ in type. Reset the index.") from error

    write_atomically(path, write, inputs=inputs)


def _writer(path: Path, schema: pa.Schema, stack: ExitStack) -> parquet.ParquetWriter | csv.CSVWriter:
    """A writer for the format that the name ends in. The stack closes it, and then its file."""
    name = path.name.lower()
    sink = stack.enter_context(
        pa.output_stream(str(path), compression="gzip" if name.endswith(".gz") else None)
    )
    if name.endswith(".parquet"):
        labels = [field.name for field in schema if field.type == pa.string()]
        return stack.enter_context(parquet.ParquetWriter(sink, schema, use_dictionary=labels))
    options = csv.WriteOptions(delimiter="\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
    return stack.enter_context(csv.CSVWriter(sink, schema, write_options=options))


def _as_arrow(frame: pd.DataFrame, is_text: bool, index: bool) -> pa.Table:
    shown = _inert if is_text else str
    columns = [*(_index_columns(frame.index).items() if index else ()), *frame.items()]
    arrays = [_as_array(values, shown, is_text) for _, values in columns]
    return pa.Table.from_arrays(arrays, [shown(name) for name, _ in columns])


def _index_columns(index: pd.Index) -> dict[str, Any]:
    if tuple(index.names) != ORIGINS["file"]:
        return {"row": index.to_flat_index()}
    files = pd.Categorical.from_codes(index.codes[0], index.levels[0])
    return {"file": files, "row": index.get_level_values(1)}


def _as_array(values: Any, shown: Callable[[str], str], is_text: bool) -> pa.Array:
    """Numbers, truth values and dates as they are, and anything else as the text that is `shown` for it."""
    # In a text file, Arrow would write a duration as a bare count of its unit.
    if values.dtype.kind in ("iufbM" if is_text else "iufbmM"):
        return pa.array(values, from_pandas=True)
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        codes, distinct = categorical.codes, categorical.categories
    else:
        codes, distinct = pd.factorize(values)
    if distinct.dtype.kind not in "iufb":
        distinct = pa.array([shown(str(label)) for label in distinct], pa.string())
    return pa.array(distinct).take(pa.array(codes, mask=codes < 0))


def _inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{text}" if _FORMULA.match(text) and not spelling.is_number(text) else text
