"""The priors that users can name."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError

# The forms of log density that the compiled code knows. A half distribution has that of the whole one.
GAUSSIAN, STUDENT, EXPONENTIAL = range(3)


@dataclass(frozen=True)
class Prior:
    """Every argument is a finite number, and all but a mean are above zero."""

    # What it is a distribution of.
    support: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name == "mean"
            number = isinstance(value, Real) and not isinstance(value, bool)
            if not (number and (-1e150 if signed else 1e-150) < value < 1e150):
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
    def form(self) -> tuple[int, float, float, float]:
        """The form of its log density, its location, its scale and its degrees of freedom."""

    def draw(self, random: np.random.Generator, count: int) -> Array:
        """`count` independent values."""
        form, location, scale, df = self.form
        if form == EXPONENTIAL:
            return random.exponential(scale, count)
        standard = random.standard_t(df, count) if form == STUDENT else random.standard_normal(count)
        return location + scale * (np.abs(standard) if self.support == "positive" else standard)


@dataclass(frozen=True)
class Normal(Univariate):
    """For a coefficient or a threshold."""

    mean: float = 0.0
    sd: float = 1.0

    support = "real"

    @property
    def form(self) -> tuple[int, float, float, float]:
        return GAUSSIAN, self.mean, self.sd, math.inf


@dataclass(frozen=True)
class StudentT(Univariate):
    """For a coefficient or a threshold, with heavier tails than `Normal`. With `df=1` it is Cauchy's."""

    df: float
    mean: float = 0.0
    scale: float = 1.0

    support = "real"

    @property
    def form(self) -> tuple[int, float, float, float]:
        return STUDENT, self.mean, self.scale, self.df


@dataclass(frozen=True)
class HalfNormal(Univariate):
    """For a standard deviation or theta: the size of a draw from Normal(0, scale)."""

    scale: float = 1.0

    support = "positive"

    @property
    def form(self) -> tuple[int, float, float, float]:
        return GAUSSIAN, 0.0, self.scale, math.inf


@dataclass(frozen=True)
class HalfStudentT(Univariate):
    """For a standard deviation or theta: the size of a draw from StudentT(df, 0, scale)."""

    df: float
    scale: float = 1.0

    support = "positive"

    @property
    def form(self) -> tuple[int, float, float, float]:
        return STUDENT, 0.0, self.scale, self.df


@dataclass(frozen=True)
class Exponential(Univariate):
    """For a standard deviation or theta, with mean 1 / rate."""

    rate: float = 1.0

    support = "positive"

    @property
    def form(self) -> tuple[int, float, float, float]:
        return EXPONENTIAL, 0.0, 1 / self.rate, math.inf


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
