"""Row labels that also say which file or partition each row came from."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from oddsmith.data.columns import ORIGINS, code_type


def located(kind: Literal["file", "partition"], origin: str | int, rows: Any) -> pd.MultiIndex:
    """Labels (origin, row) for the `rows` of one file or partition."""
    rows = rows.to_flat_index() if isinstance(rows, pd.MultiIndex) else pd.Index(rows)
    if rows.is_unique:
        row_codes = np.arange(len(rows), dtype=np.int32)
    else:
        row_codes, rows = rows.factorize()
    origin_codes = np.zeros(len(row_codes), np.int8)
    return pd.MultiIndex(
        [[origin], rows], [origin_codes, row_codes], names=ORIGINS[kind], verify_integrity=False
    )


def joined_labels(parts: Sequence[pd.MultiIndex], several_files: bool) -> pd.Index:
    """The labels of runs of rows end to end, as the user knows them. Only several files need their names."""
    first, *others = (part.get_level_values(1) for part in parts)
    rows = first.append(others).rename(None)
    if not several_files:
        return rows
    file_of_part, files = pd.factorize(np.array([part.levels[0][0] for part in parts], object))
    file_of_row = np.repeat(file_of_part.astype(code_type(len(files))), list(map(len, parts)))
    # Each row number is its own code.
    levels = [files, pd.RangeIndex(rows.max() + 1)]
    return pd.MultiIndex(levels, [file_of_row, rows], names=ORIGINS["file"], verify_integrity=False)
