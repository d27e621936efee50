"""Clusters as the combinations of some columns' values, known by labels that are the same in every partition."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Column, Factor, Level

ClusterLabel: TypeAlias = tuple[Level, ...]


class ClusterCodes(NamedTuple):
    """The clusters of some rows, numbered as they appear: each row's in `codes`, and `some_row` of each."""

    keys: Sequence[Column]
    codes: Array
    some_row: Array

    @classmethod
    def of(cls, keys: Sequence[Column], rows: int) -> "ClusterCodes":
        """The `keys` have no missing value. With no key, all the rows are one cluster."""
        codes = np.zeros(rows, np.int64)
        for position, key in enumerate(keys):
            key_codes, values = pd.factorize(key.codes if isinstance(key, Factor) else key)
            codes = pd.factorize(codes * len(values) + key_codes)[0] if position else key_codes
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
