"""The names of groups, and the integer codes that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Factor, Level
from oddsmith.design.levels import Lookup

# With more possible combinations than this for each row, sorting the rows beats counting every combination.
_SPARSE = 4


@dataclass(frozen=True, eq=False)
class Labels:
    """The groups of one grouping, in sorted order: for each of its variables, every group's level."""

    keys: tuple[Factor, ...]

    @classmethod
    def of(cls, factors: Sequence[Factor]) -> tuple["Labels", Array]:
        """The combinations of levels that occur, and each row's code among them."""
        codes = _combination_codes(factors)
        examples = parents(codes, np.arange(len(codes)))
        return cls(tuple(factor[examples] for factor in factors)), codes

    def __len__(self) -> int:
        return len(self.keys[0])

    def names(self) -> list[Level]:
        """A group's level, or its levels joined by colons."""
        columns = [[key.levels[code] for code in key.codes.tolist()] for key in self.keys]
        if len(columns) == 1:
            return columns[0]
        return [":".join(map(str, levels)) for levels in zip(*columns, strict=True)]

    def find(self, factors: Sequence[Factor]) -> Array:
        """The code of each row's group, or -1 for a new or missing one."""
        groups = np.zeros(len(factors[0]), np.intp)
        for key, factor, (lookup, combinations) in zip(self.keys, factors, self._lookups, strict=True):
            levels = _fitted_codes(factor, lookup)
            wanted = np.where((levels < 0) | (groups < 0), -1, groups * len(key.levels) + levels)
            groups = np.minimum(combinations.searchsorted(wanted), len(combinations) - 1)
            groups[combinations[groups] != wanted] = -1
        return groups

    @cached_property
    def _lookups(self) -> list[tuple[Lookup, Array]]:
        """For each variable, its levels, and the sorted combinations of it and those before it."""
        lookups = []
        groups = np.zeros(len(self), np.intp)
        for key in self.keys:
            combinations, groups = np.unique(groups * len(key.levels) + key.codes, return_inverse=True)
            lookups.append((Lookup(key.levels), combinations))
        return lookups


def parents(inner: Array, outer: Array) -> Array:
    """For each inner code, the outer code of one of its rows."""
    result = np.zeros(inner.max() + 1, outer.dtype)
    result[inner] = outer
    return result


def lies_within(inner: Array, outer: Array) -> bool:
    """Whether rows with the same inner code always have the same outer code."""
    return np.array_equal(parents(inner, outer)[inner], outer)


def _fitted_codes(factor: Factor, lookup: Lookup) -> Array:
    """Each row's code among the fit's levels, or -1."""
    used, rows = np.unique(factor.codes, return_inverse=True)
    codes = [lookup.code(factor.levels[code]) if code >= 0 else -1 for code in used.tolist()]
    return np.array(codes, np.intp)[rows]


def _combination_codes(factors: Sequence[Factor]) -> Array:
    """Each row's rank among the combinations that occur."""
    codes = np.zeros(len(factors[0]), np.intp)
    possible = 1
    for factor in factors:
        codes = codes * len(factor.levels) + factor.codes
        possible *= len(factor.levels)
        if possible > _SPARSE * len(codes):
            distinct, codes = np.unique(codes, return_inverse=True)
            possible = len(distinct)
    ranks = np.cumsum(np.bincount(codes, minlength=possible) > 0)
    return codes if ranks[-1] == possible else (ranks - 1)[codes]
