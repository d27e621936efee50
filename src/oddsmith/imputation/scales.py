"""How a column's cells become the outcome of a regression, and that regression's draws possible cells again."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from oddsmith.data.columns import Array

# Numbers with more decimals count as not rounded.
MOST_DECIMALS = 4
# Intervals a quarter of a latent standard deviation wide lose 0.5% of its variance (Sheppard's correction).
_CUT_SHARES = ndtr(np.linspace(-3, 3, 25))
FEWEST_DONORS = 4


class Scale(ABC):
    """Cells are numbers, or a factor's codes. They may have any shape."""

    @abstractmethod
    def encode(self, cells: Array) -> Array:
        """The outcomes as the family's kernel takes them."""

    @abstractmethod
    def decode(self, outcomes: Array, random: np.random.Generator) -> Array:
        """Cells with these outcomes."""

    def is_possible(self, cells: Array) -> Array:
        return np.isfinite(cells)


@dataclass(frozen=True, eq=False)
class Categories(Scale):
    """Each of the `values` is one level of the outcome."""

    values: Array

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.values)

    def encode(self, cells: Array) -> Array:
        return self._order[np.searchsorted(self.values, cells, sorter=self._order)].astype(float)

    def decode(self, outcomes: Array, random: np.random.Generator) -> Array:
        return self.values[outcomes.astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Intervals(Scale):
    """The sorted observed values, the `donors`, cut at the positions `starts` into the levels of an outcome.

    A cumulative model of these levels is a linear model after an unknown monotone transformation (Liu, Shepherd,
    Li and Harrell, 2017). Within its interval, a cell takes a donor's value.
    """

    donors: Array
    starts: Array

    @classmethod
    def of(cls, cells: Array) -> "Intervals":
        """Cuts near normal quantiles, which never part equal values and leave each interval a few donors."""
        donors = np.sort(cells)
        at_quantiles = donors[(_CUT_SHARES * len(donors)).astype(np.intp)]
        is_tied = np.searchsorted(donors, at_quantiles, "right") - np.searchsorted(donors, at_quantiles) > 1
        cuts = np.union1d(
            np.searchsorted(donors, at_quantiles), np.searchsorted(donors, at_quantiles[is_tied], "right")
        )
        starts = [0]
        for cut in cuts.tolist():
            if min(cut - starts[-1], len(donors) - cut) >= FEWEST_DONORS:
                starts.append(cut)
        return cls(donors, np.array(starts))

    @cached_property
    def means(self) -> Array:
        """The mean of each interval's donors."""
        return np.add.reduceat(self.donors, self.starts) / np.diff(self.starts, append=len(self.donors))

    def encode(self, cells: Array) -> Array:
        return np.searchsorted(self.donors[self.starts[1:]], cells, side="right").astype(float)

    def decode(self, outcomes: Array, random: np.random.Generator) -> Array:
        levels = outcomes.astype(np.intp)
        stops = np.append(self.starts[1:], len(self.donors))
        return self.donors[random.integers(self.starts[levels], stops[levels])]


@dataclass(frozen=True, eq=False)
class Numbers(Scale):
    """Numbers from `lowest` to `highest`, whose `power` is the outcome; 0 stands for the logarithm.

    They are multiples of a `unit`, if that is not None. `spread` is their standard deviation. A linear model's
    outcome has a list of its possible `values` too, if these are so far apart that rounding would distort it.
    """

    spread: float
    power: float = 1.0
    unit: float | None = None
    lowest: float = -np.inf
    highest: float = np.inf
    values: Array | None = None

    def encode(self, cells: Array) -> Array:
        if self.power == 1:
            return cells.astype(float, copy=False)
        return np.power(cells, self.power, dtype=float) if self.power else np.log(cells, dtype=float)

    def decode(self, outcomes: Array, random: np.random.Generator) -> Array:
        if self.power == 1:
            return self.rounded(outcomes)
        if not self.power:
            return self.rounded(np.exp(outcomes))
        return self.rounded(np.where(outcomes > 0, outcomes, np.nan) ** (1 / self.power))

    def is_possible(self, cells: Array) -> Array:
        return np.isfinite(cells) & (cells >= self.lowest) & (cells <= self.highest)

    def rounded(self, cells: Array) -> Array:
        # The second rounding gives the very number that a file's 0.3 is read as.
        return cells if self.unit is None else (np.rint(cells / self.unit) * self.unit).round(MOST_DECIMALS)

    def log_jacobian(self, cells: Array) -> Array | float:
        """What turns the outcome's log density into the cell's, up to a constant."""
        return 0.0 if self.power == 1 else (self.power - 1) * np.log(cells)
