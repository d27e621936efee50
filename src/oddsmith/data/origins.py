"""Row labels that also say which file or partition each row came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import ORIGINS, code_type


def located(kind: str, place: str | int, rows: Any) -> pd.MultiIndex:
    """Labels for the `rows` of one file or partition."""
    rows = rows.to_flat_index() if isinstance(rows, pd.MultiIndex) else pd.Index(rows)
    codes, distinct = (np.arange(len(rows), dtype=np.int32), rows) if rows.is_unique else rows.factorize()
    indices = np.zeros(len(rows), np.int8)
    return pd.MultiIndex([[place], distinct], [indices, codes], names=ORIGINS[kind], verify_integrity=False)


def joined_labels(parts: Sequence[pd.MultiIndex], several_files: bool) -> pd.Index:
    """The labels of runs of rows end to end, as the user knows them. Only several files need their names."""
    first, *others = (part.get_level_values(1) for part in parts)
    rows = first.append(others).rename(None)
    if not several_files:
        return rows
    codes, files = pd.factorize(np.array([part.levels[0][0] for part in parts], object))
    indices = np.repeat(codes.astype(code_type(len(files))), list(map(len, parts)))
    numbers = pd.RangeIndex(rows.max() + 1)
    return pd.MultiIndex([files, numbers], [indices, rows], names=ORIGINS["file"], verify_integrity=False)
