"""Writing a table that arrives in parts to one file."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from oddsmith.data import spelling, write_atomically
from oddsmith.data.columns import ORIGINS
from oddsmith.diagnostics import OddsmithError, listing

_FORMATS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)


def write_frames(
    frames: Iterable[pd.DataFrame], path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Write the frames end to end, after their index, in the format that the extension names."""
    import pyarrow as pa

    if not isinstance(path, str | os.PathLike) or not os.fspath(path).lower().endswith(_FORMATS):
        raise OddsmithError(
            f"Cannot write {str(path)!r}. Give a name that ends in one of: {listing(_FORMATS)}."
        )
    is_text = not os.fspath(path).lower().endswith(".parquet")

    def write(draft: Path) -> None:
        with ExitStack() as stack:
            writer = schema = None
            for frame in frames:
                table = _as_arrow(frame, is_text)
                if schema is None or writer is None:
                    schema, writer = table.schema, _writer(draft, table.schema, stack)
                try:
                    writer.write_table(table.cast(schema))
                except pa.ArrowInvalid as error:
                    raise OddsmithError("The partitions' indexes differ in type. Reset the index.") from error

    write_atomically(path, write, inputs=inputs)


def _writer(path: Path, schema: Any, stack: ExitStack) -> Any:
    import pyarrow as pa
    from pyarrow import csv, parquet

    name = path.name.lower()
    sink = stack.enter_context(
        pa.output_stream(str(path), compression="gzip" if name.endswith(".gz") else None)
    )
    if name.endswith(".parquet"):
        labels = [field.name for field in schema if field.type == pa.string()]
        return stack.enter_context(parquet.ParquetWriter(sink, schema, use_dictionary=labels))
    options = csv.WriteOptions(delimiter="\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
    return stack.enter_context(csv.CSVWriter(sink, schema, write_options=options))


def _as_arrow(frame: pd.DataFrame, is_text: bool) -> Any:
    import pyarrow as pa

    index = frame.index
    if tuple(index.names) == ORIGINS["file"]:
        labels = {
            "file": pd.Categorical.from_codes(index.codes[0], index.levels[0]),
            "row": index.get_level_values(1),
        }
    else:
        labels = {"row": index.to_flat_index()}
    pairs = [*labels.items(), *frame.items()]
    shown = _inert if is_text else str

    def array(values: Any) -> Any:
        if values.dtype.kind in "iufbmM":
            return pa.array(values, from_pandas=True)
        factor = pd.Categorical(values) if isinstance(values.dtype, pd.CategoricalDtype) else None
        codes, distinct = pd.factorize(values) if factor is None else (factor.codes, factor.categories)
        if distinct.dtype.kind not in "iufb":
            distinct = pa.array([shown(str(label)) for label in distinct], pa.string())
        return pa.array(distinct).take(pa.array(codes, mask=codes < 0))

    return pa.Table.from_arrays([array(values) for _, values in pairs], [shown(name) for name, _ in pairs])


def _inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{text}" if _FORMULA.match(text) and not spelling.is_number(text) else text
