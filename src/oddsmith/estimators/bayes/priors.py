"""The priors that users can name."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar, NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError

# The forms of log density that the compiled code knows. A half distribution has that of the whole one.
GAUSSIAN, STUDENT, EXPONENTIAL = range(3)
# Arguments and their reciprocals stay below this, so that their squares are finite.
_LARGEST = 1e150


class DensityForm(NamedTuple):
    """A univariate prior as the compiled density takes it. `kind` is one of the forms above."""

    kind: int
    location: float
    scale: float
    df: float = math.inf


@dataclass(frozen=True)
class Prior:
    """Every argument is a finite number, and all but a mean are above zero."""

    # What it is a distribution of: "real", "positive" or "correlation".
    support: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            signed = field.name == "mean"
            least = -_LARGEST if signed else 1 / _LARGEST
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and least < value < _LARGEST):
                raise OddsmithError(
                    f"The {field.name} of {type(self).__name__} must be a finite number"
                    f"{'' if signed else ' above 0'}, not {value!r}."
                )
            object.__setattr__(self, field.name, float(value))

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.6g}' for value in vars(self).values())})"


class Univariate(Prior, ABC):
    """A prior of one number, in one of the forms that the compiled density knows."""

    @property
    @abstractmethod
    def form(self) -> DensityForm:
        """The form of its log density, its location, its scale and its degrees of freedom."""

    def cdf(self, values: Array) -> Array:
        """The probability of a value below each of these."""
        from scipy.special import ndtr, stdtr

        kind, location, scale, df = self.form
        standard = (values - location) / scale
        if kind == EXPONENTIAL:
            return -np.expm1(-np.maximum(standard, 0))
        whole = stdtr(df, standard) if kind == STUDENT else ndtr(standard)
        return np.maximum(2 * whole - 1, 0) if self.support == "positive" else whole

    def draw(self, random: np.random.Generator, count: int) -> Array:
        """`count` independent values."""
        kind, location, scale, df = self.form
        if kind == EXPONENTIAL:
            return random.exponential(scale, count)
        standard = random.standard_t(df, count) if kind == STUDENT else random.standard_normal(count)
        return location + scale * (np.abs(standard) if self.support == "positive" else standard)


@dataclass(frozen=True)
class Normal(Univariate):
    """For a coefficient or a threshold."""

    mean: float = 0.0
    sd: float = 1.0

    support = "real"

    @property
    def form(self) -> DensityForm:
        return DensityForm(GAUSSIAN, self.mean, self.sd)


@dataclass(frozen=True)
class StudentT(Univariate):
    """For a coefficient or a threshold, with heavier tails than `Normal`. With `df=1` it is Cauchy's."""

    df: float
    mean: float = 0.0
    scale: float = 1.0

    support = "real"

    @property
    def form(self) -> DensityForm:
        return DensityForm(STUDENT, self.mean, self.scale, self.df)


@dataclass(frozen=True)
class HalfNormal(Univariate):
    """For a standard deviation or theta: the size of a draw from Normal(0, scale)."""

    scale: float = 1.0

    support = "positive"

    @property
    def form(self) -> DensityForm:
        return DensityForm(GAUSSIAN, 0.0, self.scale)


@dataclass(frozen=True)
class HalfStudentT(Univariate):
    """For a standard deviation or theta: the size of a draw from StudentT(df, 0, scale)."""

    df: float
    scale: float = 1.0

    support = "positive"

    @property
    def form(self) -> DensityForm:
        return DensityForm(STUDENT, 0.0, self.scale, self.df)


@dataclass(frozen=True)
class Exponential(Univariate):
    """For a standard deviation or theta, with mean 1 / rate."""

    rate: float = 1.0

    support = "positive"

    @property
    def form(self) -> DensityForm:
        return DensityForm(EXPONENTIAL, 0.0, 1 / self.rate)


@dataclass(frozen=True)
class LKJ(Prior):
    """For a correlation matrix R, with density det(R)^(eta - 1). It is uniform at 1; more favours zeros."""

    eta: float = 1.0

    support = "correlation"

    def shapes(self, size: int) -> Array:
        """For each pair (i, j < i), the b of its partial correlation, which is Beta(b, b) on (-1, 1).

        These are independent (Lewandowski, Kurowicka and Joe, 2009).
        """
        return self.eta + (size - 2 - np.tril_indices(size, -1)[1]) / 2


PRIORS: dict[str, type[Prior]] = {
    kind.__name__: kind for kind in (Normal, StudentT, HalfNormal, HalfStudentT, Exponential, LKJ)
}
