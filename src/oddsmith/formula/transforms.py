"""Transforms that learn from the data: centring, scaling, polynomials and splines, all as in R.

Each is a dataclass of its options. `learn` gives a list of numbers, and `apply` uses them on any
rows, giving (n,) for one column or (k, n) for a basis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula.limits import MAX_DEGREE, MAX_SPLINE_SIZE
from oddsmith.formula.reductions import Sample


class Transform(ABC):
    """A function of one column that depends on the fitted rows. A basis gives several columns."""

    is_basis: ClassVar[bool] = False

    @abstractmethod
    def learn(self, sample: Sample) -> list[float]: ...

    @abstractmethod
    def apply(self, x: Array, learnt: list[float]) -> Array: ...


def _require_between(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise OddsmithError(f"The {option} must be from {least} to {most}, not {value}.")


def _require_distinct(sample: Sample, wanted: int, remedy: str) -> None:
    if not sample.has_distinct(wanted):
        raise OddsmithError(f"It needs at least {wanted} different values, and the data have fewer. {remedy}")


@dataclass(frozen=True)
class Center(Transform):
    """x - mean. Learns [mean]."""

    def learn(self, sample: Sample) -> list[float]:
        return [sample.mean()]

    def apply(self, x: Array, learnt: list[float]) -> Array:
        return x - learnt[0]


@dataclass(frozen=True)
class Scale(Transform):
    """(x - m) / s, where s² = sum((x - m)²) / (n - 1). Learns [m, s]."""

    center: bool = True
    scale: bool = True

    def learn(self, sample: Sample) -> list[float]:
        middle = sample.mean() if self.center else 0.0
        if not self.scale:
            return [middle, 1.0]
        _require_distinct(sample, 2, "Leave the term out.")
        variance = sample.sum(lambda x: (x - middle) ** 2) / (sample.count() - 1)
        return [middle, variance**0.5]

    def apply(self, x: Array, learnt: list[float]) -> Array:
        middle, spread = learnt
        return (x - middle) / spread


@dataclass(frozen=True)
class Polynomial(Transform):
    """Polynomials of degree 1 to `degree` that are orthonormal over the data, or the raw powers.

    With z = x - mean they follow the three-term recurrence of Forsythe (1957),

        b[k+1] q[k+1] = (z - a[k]) q[k] - b[k] q[k-1],    q[0] = 1 / b[0],

    where a[k] = sum(z q[k]²), and b[k] makes sum(q[k]²) = 1.
    Learns [mean, b[0], a[0], b[1], a[1], ..., b[degree]].
    """

    is_basis = True
    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        _require_between("degree", self.degree, 1, MAX_DEGREE)

    def learn(self, sample: Sample) -> list[float]:
        if self.raw:
            return []
        _require_distinct(sample, self.degree + 1, "Lower the degree.")

        def moment(power: int, learnt: list[float], x: Array) -> Array:
            *_, highest = _recurrence(x, learnt)
            return (x - learnt[0]) ** power * highest**2

        learnt = [sample.mean(), sample.count() ** 0.5]
        for _ in range(self.degree):
            shift = sample.sum(partial(moment, 1, learnt))
            norm = sample.sum(partial(moment, 0, [*learnt, shift, 1.0])) ** 0.5
            learnt += [shift, norm]
        return learnt

    def apply(self, x: Array, learnt: list[float]) -> Array:
        if self.raw:
            return np.cumprod(np.broadcast_to(x, (self.degree, len(x))), axis=0)
        _, *columns = _recurrence(x, learnt)
        return np.stack(columns)


def _recurrence(x: Array, learnt: list[float]) -> Iterator[Array]:
    """The orthonormal polynomials at x, from the constant upwards."""
    z = x - learnt[0]
    norms = learnt[1::2]
    shifts = learnt[2::2]
    previous = np.zeros(1)
    current = 1 / np.array(norms[:1])
    yield current
    for shift, norm, next_norm in zip(shifts, norms, norms[1:], strict=False):
        previous, current = current, ((z - shift) * current - norm * previous) / next_norm
        yield current


class _Spline(Transform):
    """What both kinds of spline share. They learn [lower boundary, *inner knots, upper boundary]."""

    is_basis = True
    df: int | None
    knots: tuple[float, ...] | None
    intercept: bool
    boundary_knots: tuple[float, ...] | None

    @property
    @abstractmethod
    def least_df(self) -> int:
        """The number of columns when there is no inner knot."""

    def __post_init__(self) -> None:
        if self.df is not None and self.knots is not None:
            raise OddsmithError("Give df or knots, not both.")
        if self.df is not None:
            _require_between("df", self.df, self.least_df, MAX_SPLINE_SIZE)
        _require_between("number of knots", len(self.knots or ()), 0, MAX_SPLINE_SIZE)
        ends = self.boundary_knots
        if ends is not None and (len(ends) != 2 or ends[0] == ends[1]):
            raise OddsmithError("The boundary knots are two different numbers, such as c(0, 100).")

    def learn(self, sample: Sample) -> list[float]:
        if self.boundary_knots:
            lower, upper = sorted(self.boundary_knots)
        else:
            _require_distinct(sample, 2, "Leave the term out.")
            lower, upper = sample.range()
        inner = sorted(self.knots or ())
        if self.df is not None and self.df > self.least_df:
            inner = _quantile_knots(sample.between(lower, upper), self.df - self.least_df, lower, upper)
        if inner and not lower < inner[0] <= inner[-1] < upper:
            raise OddsmithError(
                f"The knots must lie between {lower:g} and {upper:g}. Move them, or set boundary_knots."
            )
        return [float(knot) for knot in (lower, *inner, upper)]

    def b_splines(self, learnt: Sequence[float], degree: int) -> Any:
        """All the B-splines on these knots, as one function from (n,) to (n, k)."""
        from scipy.interpolate import BSpline

        knots = np.pad(learnt, degree, mode="edge")
        first = 0 if self.intercept else 1
        return BSpline(knots, np.eye(len(knots) - degree - 1)[:, first:], degree)


def _quantile_knots(sample: Sample, count: int, lower: float, upper: float) -> list[float]:
    """Knots at evenly spaced quantiles.

    As in R, one that falls on a boundary moves an eighth of the way to the next knot.
    """
    _require_distinct(sample, 2, "Widen the boundary knots.")
    knots = sample.quantiles(np.arange(1, count + 1) / (count + 1))
    for boundary in (lower, upper):
        gaps = knots[knots != boundary] - boundary
        if not len(gaps):
            raise OddsmithError(
                f"So many values are {boundary:g} that every knot falls there. Choose them with knots=c(...)."
            )
        knots[knots == boundary] += gaps[np.abs(gaps).argmin()] / 8
    return knots.tolist()


@dataclass(frozen=True)
class BasisSpline(_Spline):
    """B-splines (de Boor, 1978). Past the boundary knots the outermost polynomial pieces go on."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    intercept: bool = False
    boundary_knots: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        _require_between("degree", self.degree, 1, MAX_DEGREE)
        super().__post_init__()

    @property
    def least_df(self) -> int:
        return self.degree + self.intercept

    def apply(self, x: Array, learnt: list[float]) -> Array:
        splines = self.b_splines(learnt, self.degree)
        return np.ascontiguousarray(splines(x).T)


@dataclass(frozen=True)
class NaturalSpline(_Spline):
    """Cubic splines that have no curvature at the boundary knots and are straight past them.

    The columns are B Q, for the cubic B-splines B and an orthonormal basis Q of the null space of their
    second derivatives at the two boundaries (Hastie, Tibshirani and Friedman, 2009, section 5.2.1).
    """

    df: int | None = None
    knots: tuple[float, ...] | None = None
    intercept: bool = False
    boundary_knots: tuple[float, ...] | None = None

    @property
    def least_df(self) -> int:
        return 1 + self.intercept

    def apply(self, x: Array, learnt: list[float]) -> Array:
        splines = self.b_splines(learnt, 3)
        ends = learnt[0], learnt[-1]
        # The last columns of Q are the combinations whose second derivative is zero at both ends.
        natural = np.linalg.qr(splines(ends, nu=2).T, mode="complete").Q[:, 2:]
        inside = np.clip(x, *ends)
        values = splines(inside)
        outside = np.flatnonzero(x != inside)
        values[outside] += splines(inside[outside], nu=1) * (x[outside] - inside[outside])[:, None]
        return natural.T @ values.T
