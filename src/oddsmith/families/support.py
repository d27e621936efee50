"""Sums over the support of a count, for expectations that have no closed form.

The counts next to an end of the range are summed one by one. Beyond them the probabilities change slowly,
and the sum is taken as an integral by Gauss-Legendre quadrature, since the kernels are smooth in y. So the cost
does not grow with the counts, and with Euler and Maclaurin's correction at the joins the relative error is
about 1e-5.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.categorical import information_term

# So many counts at each end are summed exactly, and the rest takes so many nodes.
_EXACT_COUNTS = 32
_NODES = 48
# The integral covers so many standard deviations, and beyond them so many lengths of an exponential tail.
_DEVIATIONS = 8
_TAIL_LENGTHS = 25
# A row is done once it has less than this probability left.
_NEGLIGIBLE = 1e-11


class _Term(NamedTuple):
    """For one count in each of some rows: its weight in the sum, its log P, and the gradient of that."""

    rows: Array
    weights: Array | float
    value: Array
    gradient: Array


@dataclass(frozen=True, eq=False)
class Support:
    """The counts from 0 to `top` (n,), which may be infinite, in each of n rows.

    `log_mass(rows, counts)` gives log P and its gradient (K, rows) for one count in each of some rows.
    `mean` and `variance` say where the probability lies, apart from any at 0.
    """

    log_mass: Callable[[Array, Array], tuple[Array, Array]]
    mean: Array
    variance: Array
    top: Array

    def terms(self, last: Array) -> Iterator[_Term]:
        """The terms of a sum from 0 to `last` (n,)."""
        remaining = np.ones(len(last))

        def term(rows: Array, counts: Array, weights: Array | float = 1.0) -> _Term:
            value, gradient = self.log_mass(rows, counts)
            remaining[rows] -= np.exp(value)
            return _Term(rows, weights, value, gradient)

        for count in range(_EXACT_COUNTS):
            unfinished = remaining > _NEGLIGIBLE
            rows = np.flatnonzero(unfinished & (count <= last))
            yield term(rows, np.full(len(rows), float(count)))
            rows = np.flatnonzero(unfinished & np.isfinite(last) & (last - count >= _EXACT_COUNTS))
            if len(rows):
                yield term(rows, last[rows] - count)
        low, high = self._range()
        start = np.maximum(low, _EXACT_COUNTS - 0.5)
        stop = np.minimum(high, last - _EXACT_COUNTS + 0.5)
        rows = np.flatnonzero((remaining > _NEGLIGIBLE) & (stop > start) & np.isfinite(stop))
        if not len(rows):
            return
        for counts, weights in _quadrature(start[rows], stop[rows], self.top[rows]):
            yield term(rows, counts, weights)
        # Where it joins the exact terms, the integral lacks a 24th of the inward slope.
        for end, is_join, inward in ((start, start > low, 0.5), (stop, stop < high, -0.5)):
            joined = rows[is_join[rows]]
            yield term(joined, end[joined] + inward, 1 / 24)
            yield term(joined, end[joined] - inward, -1 / 24)

    def _range(self) -> tuple[Array, Array]:
        """Between which counts nearly all the probability lies. A long tail points away from the nearer end."""
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = _DEVIATIONS * np.sqrt(self.variance)
            low = self.mean - reach - _TAIL_LENGTHS * self.variance / (self.top - self.mean)
            high = self.mean + reach + _TAIL_LENGTHS * self.variance / self.mean
        return low, high


def summed_information(support: Support) -> Array:
    """The expected information, the sum over y of P(y) g g', (K, K, n), where g is the gradient of log P(y)."""
    terms = support.terms(support.top)
    _, _, value, gradient = next(terms)
    total = information_term(value, gradient)
    for rows, weights, value, gradient in terms:
        where = rows if len(rows) < total.shape[2] else slice(None)
        total[:, :, where] += weights * information_term(value, gradient)
    return total


def summed_probability(support: Support, last: Array) -> Array:
    """P(Y <= last), (n,)."""
    total = np.zeros(len(last))
    for rows, weights, value, _ in support.terms(last):
        total[rows] += weights * np.exp(value)
    return np.where(last >= support.top, 1.0, np.minimum(total, 1.0))


def _quadrature(start: Array, stop: Array, top: Array) -> Iterator[tuple[Array, Array]]:
    """Nodes and weights in t = log(y / (1 - y / top)), where a power law at either end is smooth."""
    first, last = (np.log(end / (1 - end / top)) for end in (start, stop))
    half_width = (last - first) / 2
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        counts = 1 / (np.exp(-first - half_width * (node + 1)) + 1 / top)
        yield counts, weight * half_width * counts * (1 - counts / top)
