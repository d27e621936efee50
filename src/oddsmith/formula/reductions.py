"""The few summaries through which a transform sees the data that it learns from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions

_SIGN = np.uint64(1 << 63)


class Weighted(NamedTuple):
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
            return Weighted(values, weights.astype(float, copy=False)).where(
                np.isfinite(values) & (weights > 0)
            )

        parts = parts.through(usable)
        rows, total = parts.sum(lambda part: (len(part.values), part.total()))
        if total >= rows:
            return cls(parts, total)
        # Shares are not counts of rows: n - 1 could be negative. They get a mean of one.
        return cls(parts.through(lambda part: Weighted(part[0], part[1] / (total / rows))), float(rows))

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
        ends = self._parts.map(lambda part: (part[0].min(initial=np.inf), part[0].max(initial=-np.inf)))
        lowest, highest = zip(*ends, strict=True)
        return float(min(lowest)), float(max(highest))

    def has_distinct(self, wanted: int) -> bool:
        """Whether there are at least this many different values. The first rows usually settle it."""

        def some(part: Weighted) -> Array:
            found = np.unique(part.values[:1000])
            return (found if len(found) >= wanted else np.unique(part.values))[:wanted]

        return len(np.unique(np.concatenate(list(self._parts.map(some))))) >= wanted

    def between(self, lower: float, upper: float) -> "Sample":
        parts = self._parts.through(lambda part: part.where((part.values >= lower) & (part.values <= upper)))
        return Sample(parts, parts.sum(lambda part: [part.total()])[0])

    def quantiles(self, probabilities: Array) -> Array:
        """R's default quantiles: the value of rank (n - 1) p, interpolated linearly."""
        rank = (self.count() - 1) * probabilities
        ranks = np.concatenate([np.floor(rank), np.ceil(rank)])

        def ranked(part: Weighted) -> Array:
            values, before = part.sorted()
            return values.take(np.searchsorted(before, ranks, side="right") - 1, mode="clip")

        found = next(self._parts.map(ranked)) if len(self._parts) == 1 else self._searched(ranks)
        below, above = found.reshape(2, -1)
        return below + (rank - np.floor(rank)) * (above - below)

    def _searched(self, ranks: Array) -> Array:
        """The exact value at each rank, found a byte at a time from the weight below 256 candidates."""
        keys = np.zeros(len(ranks), np.uint64)
        for shift in range(56, -1, -8):
            edges = keys[:, None] + (np.arange(256, dtype=np.uint64) << np.uint64(shift))

            def below(part: Weighted, edges: Array = edges) -> list[Array]:
                own, before = Weighted(_sortable(part.values), part.weights).sorted()
                return [before[np.searchsorted(own, edges)]]

            passed = (self._parts.sum(below)[0] <= ranks[:, None]).sum(axis=1)
            keys = edges[np.arange(len(ranks)), passed - 1]
        return np.fmin(np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(float), self.range()[1])


def _sortable(values: Array) -> Array:
    """The bits of each float, as an unsigned integer that sorts as the float does."""
    bits = values.view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits ^ _SIGN)
