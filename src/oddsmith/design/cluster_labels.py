"""Clusters as the combinations of some columns' values, known by labels that are the same in every partition."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Column, Factor, Level

ClusterLabel: TypeAlias = tuple[Level, ...]

# Whole numbers within this span are told apart by counting, which is several times as fast as hashing.
_COUNTABLE_SPAN = 1 << 14


class ClusterCodes(NamedTuple):
    """The clusters of some rows, numbered from 0: each row's in `codes`, and `some_row` of each."""

    keys: Sequence[Column]
    codes: Array
    some_row: Array

    @classmethod
    def of(cls, keys: Sequence[Column], rows: int) -> "ClusterCodes":
        """The `keys` have no missing value. With no key, all the rows are one cluster."""
        codes = np.zeros(rows, np.int64)
        for key in keys:
            key_codes = _dense_codes(key.codes if isinstance(key, Factor) else key)
            codes = _dense_codes(codes * (key_codes.max() + 1) + key_codes) if codes.any() else key_codes
        some_row = np.empty(codes.max(initial=-1) + 1, np.intp)
        some_row[codes] = np.arange(rows)
        return cls(keys, codes, some_row)

    @property
    def size(self) -> int:
        return len(self.some_row)

    def labels(self) -> list[ClusterLabel]:
        by_key = [
            [key.levels[code] for code in key.codes[self.some_row].tolist()]
            if isinstance(key, Factor)
            else key[self.some_row].tolist()
            for key in self.keys
        ]
        return list(zip(*by_key, strict=True)) if by_key else [()] * self.size


def _dense_codes(values: Array) -> Array:
    """Numbers from 0 with no gap, which are equal where the values are."""
    if values.dtype.kind != "i" or not len(values) or int(values.max()) - int(values.min()) > _COUNTABLE_SPAN:
        return pd.factorize(values)[0]
    offsets = np.subtract(values, values.min(), dtype=np.intp)
    return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
