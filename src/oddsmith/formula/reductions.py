"""The few summaries through which a transform sees the data that it learns from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions

_SIGN = np.uint64(1 << 63)
# Enough rows to show, in nearly all data, that a column has as many different values as a transform needs.
_FIRST_ROWS = 1000


class Weighted(NamedTuple):
    """One partition's values and their frequencies, which are None if all are 1."""

    values: Array
    weights: Array | None

    def where(self, wanted: Array) -> "Weighted":
        if wanted.all():
            return self
        return Weighted(self.values[wanted], None if self.weights is None else self.weights[wanted])

    def total(self) -> float:
        return float(len(self.values) if self.weights is None else self.weights.sum())

    def sorted(self) -> tuple[Array, Array]:
        """The values in order, and the weight that lies before each one and after the last."""
        if self.weights is None:
            return np.sort(self.values), np.arange(len(self.values) + 1.0)
        order = np.argsort(self.values)
        return self.values[order], np.append(0.0, np.cumsum(self.weights[order]))


@dataclass(frozen=True, eq=False)
class Sample:
    """Finite values with positive frequencies. Every summary equals that of the repeated values."""

    _parts: Partitions[Weighted]
    _count: float

    @classmethod
    def of(cls, parts: Partitions[Weighted]) -> "Sample":
        """Values that are not finite stay out, so that one bad row does not spoil all the others."""

        def usable(part: Weighted) -> Weighted:
            values, weights = part
            if weights is None:
                return part.where(np.isfinite(values))
            counted = np.isfinite(values) & (weights > 0)
            return Weighted(values, weights.astype(float, copy=False)).where(counted)

        parts = parts.through(usable)
        rows, total = parts.sum(lambda part: (len(part.values), part.total()))
        if total >= rows:
            return cls(parts, total)
        # Shares are not counts of rows: n - 1 could be negative. They get a mean of one.
        mean_weight = total / rows
        rescaled = parts.through(lambda part: Weighted(part.values, np.asarray(part.weights) / mean_weight))
        return cls(rescaled, float(rows))

    def count(self) -> float:
        return self._count

    def sum(self, function: Callable[[Array], Array]) -> float:
        """The sum of `function(x)`, which must treat each value by itself."""

        def of_part(part: Weighted) -> list[float]:
            with np.errstate(all="ignore"):
                values = function(part.values)
                return [np.sum(values if part.weights is None else values * part.weights)]

        return float(self._parts.sum(of_part)[0])

    def mean(self) -> float:
        return self.sum(lambda x: x) / self.count()

    def range(self) -> tuple[float, float]:
        def extremes(part: Weighted) -> tuple[float, float]:
            return part.values.min(initial=np.inf), part.values.max(initial=-np.inf)

        lowest, highest = zip(*self._parts.map(extremes), strict=True)
        return float(min(lowest)), float(max(highest))

    def has_distinct(self, wanted: int) -> bool:
        """Whether there are at least this many different values. The first rows usually settle it."""

        def some(part: Weighted) -> Array:
            distinct = np.unique(part.values[:_FIRST_ROWS])
            if len(distinct) < wanted:
                distinct = np.unique(part.values)
            return distinct[:wanted]

        return len(np.unique(np.concatenate(list(self._parts.map(some))))) >= wanted

    def between(self, lower: float, upper: float) -> "Sample":
        parts = self._parts.through(lambda part: part.where((part.values >= lower) & (part.values <= upper)))
        return Sample(parts, parts.sum(lambda part: [part.total()])[0])

    def quantiles(self, probabilities: Array) -> Array:
        """The value of rank (n - 1) p, interpolated linearly: type 7 of Hyndman and Fan (1996), R's default."""
        rank = (self.count() - 1) * probabilities
        ranks = np.concatenate([np.floor(rank), np.ceil(rank)])

        def ranked(part: Weighted) -> Array:
            values, before = part.sorted()
            return values.take(np.searchsorted(before, ranks, side="right") - 1, mode="clip")

        order_statistics = next(self._parts.map(ranked)) if len(self._parts) == 1 else self._selected(ranks)
        below, above = order_statistics.reshape(2, -1)
        return below + (rank - np.floor(rank)) * (above - below)

    def _selected(self, ranks: Array) -> Array:
        """The exact value at each rank, by radix selection: no partition's values leave it.

        Each of eight passes fixes one more byte of each value, from the weight below 256 candidates.
        """
        keys = np.zeros(len(ranks), np.uint64)
        for shift in range(56, -1, -8):
            edges = keys[:, None] + (np.arange(256, dtype=np.uint64) << np.uint64(shift))

            def below(part: Weighted, edges: Array = edges) -> list[Array]:
                sorted_keys, before = Weighted(_sortable(part.values), part.weights).sorted()
                return [before[np.searchsorted(sorted_keys, edges)]]

            passed = (self._parts.sum(below)[0] <= ranks[:, None]).sum(axis=1)
            keys = edges[np.arange(len(ranks)), passed - 1]
        return np.fmin(_from_sortable(keys), self.range()[1])


def _sortable(values: Array) -> Array:
    """The bits of each float, as an unsigned integer that sorts as the float does."""
    bits = values.view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits ^ _SIGN)


def _from_sortable(keys: Array) -> Array:
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(float)
