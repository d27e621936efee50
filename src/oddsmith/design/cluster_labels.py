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
        codes = np.zeros(rows, np.intp)
        span = 1
        for key in keys if rows else ():
            if span > _COUNTABLE_SPAN:
                codes, span = _without_gaps(codes, span)
            key_codes, key_span = _codes(key.codes if isinstance(key, Factor) else key)
            codes = codes * key_span + key_codes if span > 1 else key_codes
            span *= key_span
        codes, count = _without_gaps(codes, span)
        some_row = np.empty(count, np.intp)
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


def _codes(values: Array) -> tuple[Array, int]:
    """Numbers that are equal where the values are, and run from 0 to below a span, with that span."""
    if values.dtype.kind == "i":
        lowest = int(values.min())
        span = int(values.max()) - lowest + 1
        if span <= _COUNTABLE_SPAN:
            return np.subtract(values, lowest, dtype=np.intp), span
    codes, distinct = pd.factorize(values)
    return codes, len(distinct)


def _without_gaps(codes: Array, span: int) -> tuple[Array, int]:
    """The codes numbered afresh so that each occurs, and how many there are."""
    if span > _COUNTABLE_SPAN:
        codes, distinct = pd.factorize(codes)
        return codes, len(distinct)
    occurs = np.bincount(codes, minlength=span) > 0
    return codes if occurs.all() else (np.cumsum(occurs) - 1)[codes], int(occurs.sum())
