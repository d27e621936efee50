"""A run of rows as it was read, before the other runs have a say in what its columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.categories import Categorical
from oddsmith.data.columns import Column, Factor, Table, code_type
from oddsmith.data.loading import in_days, load_table
from oddsmith.data.origins import located
from oddsmith.data.spelling import Mark
from oddsmith.data.text import file_column, narrowed

# This many different cells in one piece show by themselves whether they are numbers or dates.
_TELLING = 2_000


@dataclass(frozen=True, eq=False)
class Piece:
    """`origin` names the file or partition.

    Each column in `texts` is a factor of raw cells. It comes with its file's decimal mark, or with None
    if it was stored as text, and so cannot be numbers.
    """

    origin: str
    table: Table
    texts: Mapping[str, Mark | None]


def cells_factor(codes: Any, cells: list[str]) -> Factor:
    """Raw text, in which a missing value (-1) becomes an empty cell."""
    if len(codes) and codes.min() < 0:
        cells = cells if "" in cells else [*cells, ""]
        codes = np.where(codes < 0, cells.index(""), codes)
    return Factor(codes.astype(code_type(len(cells))), tuple(cells))


def frame_piece(frame: pd.DataFrame, number: int) -> Piece:
    """A partition of a Dask DataFrame."""
    labels = located("partition", number, frame.index)
    frame = frame.set_axis(labels).rename(columns=str)
    texts = {}
    for name, values in frame.items():
        if not isinstance(values.dtype, pd.CategoricalDtype) and pd.api.types.infer_dtype(values) == "string":
            codes, cells = values.factorize()
            texts[name] = cells_factor(codes, cells.tolist())
    others = load_table(frame, [name for name in frame if name not in texts]).columns
    columns = {name: texts[name] if name in texts else _aligned(others[name]) for name in frame}
    return Piece(f"partition {number}", Table(columns, labels), dict.fromkeys(texts))


def _aligned(column: Column) -> Column:
    """A partition that has travelled may lie at any address in the message that brought it."""
    if isinstance(column, Factor):
        return replace(column, codes=np.require(column.codes, requirements="A"))
    return np.require(column, requirements="A")


def batch_piece(
    batch: Any,
    names: list[str],
    labels: pd.MultiIndex,
    mark: Mark | None,
    categoricals: Mapping[str, Categorical],
) -> Piece:
    """An Arrow batch or table from a Parquet file or, with its decimal `mark`, from a delimited one."""
    import pyarrow as pa

    from oddsmith.data.frames import typed_table

    columns: dict[str, Column] = {}
    texts, notes = {}, []
    for name, array in zip(names, batch.columns, strict=False):
        if name in categoricals:
            columns[name] = categoricals[name].factor(array)
            continue
        if not (pa.types.is_string(array.type) or pa.types.is_large_string(array.type)):
            column = typed_table({name: array}, ()).columns[name]
            columns[name] = in_days(column if mark is None else narrowed(column))  # type: ignore[arg-type]
            continue
        encoded = array.dictionary_encode()
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        codes, cells = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
        if mark is not None and len(cells) > _TELLING:
            column, found = file_column(name, codes, cells, range(len(codes)), mark)
            # Whole numbers may be identifiers, like labels that are in other pieces.
            if not isinstance(column, Factor) and (column.dtype.kind == "M" or (column % 1 > 0).any()):
                columns[name] = in_days(column)
                notes += found
                continue
        columns[name], texts[name] = cells_factor(codes, cells), mark
    return Piece(repr(labels.levels[0][0]), Table(columns, labels, tuple(notes)), texts)
