"""The few summaries through which a transform sees the data that it learns from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array


@dataclass(frozen=True, eq=False)
class Sample:
    """Finite values with positive frequencies. Every summary equals that of the repeated values."""

    _values: Array
    _weights: Array | None

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Sample":
        """Values that are not finite stay out, so that one bad row does not spoil all the others."""
        usable = np.isfinite(values) if weights is None else np.isfinite(values) & (weights > 0)
        if not usable.all():
            values, weights = values[usable], None if weights is None else weights[usable]
        if weights is not None:
            weights = weights.astype(np.float64, copy=False)
            if weights.sum() < len(weights):
                # Shares are not counts of rows: n - 1 could be negative. They get a mean of one.
                weights = weights / weights.mean()
        return cls(values, weights)

    def count(self) -> float:
        return float(len(self._values) if self._weights is None else self._weights.sum())

    def sum(self, function: Callable[[Array], Array]) -> float:
        """The sum of `function(x)`, which must treat each value by itself."""
        values = function(self._values)
        return float(np.sum(values if self._weights is None else values * self._weights))

    def mean(self) -> float:
        return self.sum(lambda x: x) / self.count()

    def range(self) -> tuple[float, float]:
        return float(self._values.min()), float(self._values.max())

    def has_distinct(self, wanted: int) -> bool:
        """Whether there are at least this many different values. The first rows usually settle it."""
        return any(len(np.unique(values)) >= wanted for values in (self._values[:1000], self._values))

    def between(self, lower: float, upper: float) -> "Sample":
        inside = (self._values >= lower) & (self._values <= upper)
        return Sample(self._values[inside], None if self._weights is None else self._weights[inside])

    def quantiles(self, probabilities: Array) -> Array:
        """R's default quantiles: the value of rank (n - 1) p, interpolated linearly."""
        rank = (self.count() - 1) * probabilities
        neighbours = np.stack([np.floor(rank), np.ceil(rank)])
        if self._weights is None:
            below, above = np.sort(self._values)[neighbours.astype(np.intp)]
        else:
            order = np.argsort(self._values)
            places = np.searchsorted(np.cumsum(self._weights[order]), neighbours, side="right")
            below, above = self._values[order.take(places, mode="clip")]
        return below + (rank - neighbours[0]) * (above - below)
