"""Sums over many rows as sums over the points of a grid.

Lagrange's interpolation gives a smooth function as f(x) = Σ_g L_g(x) f(g), over the few points g nearest to x.
So Σ_i w_i f(x_i) = Σ_g W_g f(g), where W_g = Σ_i w_i L_g(x_i) is the same for every function. With several
coordinates, a row's weight at a point is the product of those along each axis.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array

# Through six points a step h apart, the error is at most h⁶ / 200 times the sixth derivative.
_OFFSETS = np.arange(-2, 4)
# From the powers of a row's position within its step to its weights at those points.
_TO_WEIGHTS = np.linalg.inv(np.vander(_OFFSETS, increasing=True)).T
# A coordinate with more values is a measurement.
_MOST_VALUES = 30
# A measurement nearly always shows itself within so many rows, which spares a search of the rest.
_FIRST_ROWS = 200


class Extent(NamedTuple):
    """The range of a coordinate in some rows, and its distinct `values` unless they are many."""

    low: float
    high: float
    values: Array | None = None

    @classmethod
    def of(cls, coordinate: Array) -> "Extent":
        for rows in (coordinate[:_FIRST_ROWS], coordinate):
            if len(values := pd.unique(rows)) > _MOST_VALUES:
                return cls(coordinate.min(), coordinate.max())
        return cls(values.min(), values.max(), values)

    @classmethod
    def joined(cls, extents: Iterable["Extent"]) -> "Extent":
        lows, highs, values = zip(*extents, strict=True)
        if any(of_part is None for of_part in values):
            return cls(np.min(lows), np.max(highs))
        return cls.of(np.concatenate(values))


@dataclass(frozen=True, eq=False)
class ExactAxis:
    """Its ascending `values` are all that a coordinate has, so each row lies at one of them."""

    values: Array

    @property
    def size(self) -> float:
        return len(self.values)

    def at(self, indices: Array) -> Array:
        return self.values[indices]

    def spread(self, coordinate: Array) -> tuple[Array, Array]:
        """The index (n,) of each row's first point, and its weights (points, n) there and at the next ones."""
        return np.searchsorted(self.values, coordinate), np.ones((1, 1))


@dataclass(frozen=True, eq=False)
class EvenAxis:
    """Points a `step` apart, which reach just beyond the `extent`."""

    extent: Extent
    step: float

    @property
    def size(self) -> float:
        """It is not finite if the extent is not."""
        return np.floor((self.extent.high - self.extent.low) / self.step) + len(_OFFSETS)

    def at(self, indices: Array) -> Array:
        return self.extent.low + self.step * (indices + _OFFSETS[0])

    def spread(self, coordinate: Array) -> tuple[Array, Array]:
        positions = (coordinate - self.extent.low) / self.step
        firsts = positions.astype(np.intp)
        fractions = positions - firsts
        powers = np.ones((len(_OFFSETS), len(coordinate)))
        for power in range(1, len(powers)):
            np.multiply(powers[power - 1], fractions, out=powers[power])
        return firsts, _TO_WEIGHTS @ powers


Axis = ExactAxis | EvenAxis


@dataclass(frozen=True, eq=False)
class Grid:
    """For each of the `strata`, every combination of the axes' points. The last axis varies fastest."""

    strata: int
    axes: Sequence[Axis]

    @property
    def size(self) -> float:
        return self.strata * math.prod(axis.size for axis in self.axes)

    def spread(
        self, strata: Array, coordinates: Sequence[Array], weights: Array
    ) -> Iterator[tuple[Array, Array]]:
        """For each of the points around a row in turn: every row's index of that point, and its weight there."""
        if not self.axes:
            yield strata, weights
            return
        *others, last = self.axes
        firsts, shares = last.spread(coordinates[-1])
        for points, outer_weights in Grid(self.strata, others).spread(strata, coordinates[:-1], weights):
            starts = points * int(last.size) + firsts
            for offset, share in enumerate(shares):
                yield starts + offset, outer_weights * share

    def at(self, points: Array) -> tuple[Array, list[Array]]:
        """The strata and the coordinates of the points with these indices."""
        strata, *indices = np.unravel_index(points, (self.strata, *(int(axis.size) for axis in self.axes)))
        return strata, [axis.at(index) for axis, index in zip(self.axes, indices, strict=True)]
