"""What the count families share. The predictors are the log mean, any of the family's own, and the zero part."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.parts import Part
from oddsmith.design.rows import require_counts
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.base import Distribution, Family, Output
from oddsmith.families.counts.zeros import HURDLE, INFLATED, PLAIN, floored
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide

_NO_INFLATION = (
    "The data show no extra zeros, in all rows or in some, so there the fit is that of the plain model."
)


@dataclass(frozen=True)
class CountFamily(Family):
    """`zero` or `hurdle` is a right-hand side, such as "age" or "1", for the logit of a probability of zero."""

    zero: str | None = None
    hurdle: str | None = None

    categorical = False

    def __post_init__(self) -> None:
        if self.zero is not None and self.hurdle is not None:
            raise OddsmithError("zero and hurdle are two different models of the zeros. Give only one.")

    def sides(self) -> dict[str, str]:
        return {name: text for name in ("zero", "hurdle") if (text := getattr(self, name)) is not None}

    def parts(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide], *own: Part
    ) -> tuple[Part, ...]:
        parts = (Part("main", right, ratio="Rate ratio"), *own)
        if not sides:
            return parts
        ((option, side),) = sides.items()
        if outcome.lowest > 0:
            raise OddsmithError(
                f"{outcome.name!r} has no zeros, so they cannot be modelled. Leave out {option}."
            )
        if outcome.highest <= 1:
            raise OddsmithError(f'{outcome.name!r} has no count above 1. Use the "binomial" family.')
        inflated = option == "zero"
        boundary = _NO_INFLATION if inflated else None
        return (*parts, Part("zero", side, ratio="Odds ratio", delayed=inflated, boundary=boundary))

    @property
    def form(self) -> int:
        return INFLATED if self.zero is not None else PLAIN if self.hurdle is None else HURDLE


@dataclass(frozen=True, eq=False)
class Counts(Distribution):
    form: int

    bounds = (0.0, np.inf)

    @abstractmethod
    def law(self, eta: Array) -> Any:
        """The SciPy distribution of each row's count before any zero part."""

    @abstractmethod
    def plain_variance(self, eta: Array) -> Array: ...

    def titled(self, name: str) -> str:
        title = f"{('', 'zero-inflated ', 'hurdle ')[self.form]}{name} regression"
        return title[0].upper() + title[1:]

    def facts(self) -> list[tuple[str, str]]:
        kind = "an extra zero" if self.form == INFLATED else "a zero"
        return [] if self.form == PLAIN else [("Zero part", f"the log odds of {kind}")]

    def meaning(self, part: Part, copy: int) -> str:
        name = self.outcome.name
        if part is not self.parts[0]:
            return f"odds of an extra zero in {name}" if self.form == INFLATED else f"odds of {name} = 0"
        whose = ("", " apart from the extra zeros", " before its zeros are cut off")[self.form]
        return f"{'rate' if part.side.offsets else 'mean'} of {name}{whose}"

    @property
    def options(self) -> Sequence[int]:
        return (self.form,)

    @property
    def restarts(self) -> int:
        return 3 if self.form == INFLATED else 0

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        peak, total = np.max(offset), weights.sum()
        rate = np.log(max(weights @ y, weights.min() / 2) / (weights * np.exp(offset - peak)).sum()) - peak
        zeros = np.clip(weights @ (y == 0) / total / (2 if self.form == INFLATED else 1), 0.01, 0.99)
        if self.form == PLAIN:
            return [rate] + [0.0] * (len(self.parts) - 1)
        return [rate - np.log1p(-zeros)] + [0.0] * (len(self.parts) - 2) + [np.log(zeros / (1 - zeros))]

    def check(self, y: Array, table: Table, fractions: bool) -> None:
        require_counts(y, table, self.outcome.name, fractions and self.form == PLAIN)

    def deviance(self, y: Array, eta: Array) -> Array:
        if self.form != PLAIN:
            return super().deviance(y, eta)
        perfect = eta.copy()
        perfect[0] = np.log(np.maximum(y, 1e-300))
        return np.maximum(super().deviance(y, eta) - super().deviance(y, perfect), 0.0)

    def _held(self, eta: Array) -> Array:
        return floored(eta) if self.form == HURDLE else eta

    def _kept(self, eta: Array) -> tuple[Array, Array]:
        """The factor by which the zero part multiplies P(y) for y > 0, and the gradient of its logarithm."""
        ones = np.ones(eta.shape[1])
        if self.form == PLAIN:
            return ones, np.zeros(eta.shape)
        # A mean beyond e^300 stands for infinity, where the factor has long been constant.
        eta = np.minimum(self._held(eta), 300.0)
        with np.errstate(over="ignore"):
            zero = 1 / (1 + np.exp(-eta[-1]))
            factor, slopes = 1 / (1 + np.exp(eta[-1])), np.zeros(eta.shape)
        slopes[-1] = -zero
        if self.form == HURDLE:
            value, gradient, _ = replace(self, form=PLAIN).derivatives(0 * ones, eta[:-1], 1)
            factor /= -np.expm1(value)
            slopes[:-1] = gradient * np.exp(value) / -np.expm1(value)
        return factor, slopes

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        factor, slopes = self._kept(eta)
        slopes[0] += 1
        with np.errstate(over="ignore", invalid="ignore"):
            mean = factor * np.exp(self._held(eta)[0])
            return mean, mean * slopes

    def masses(self, counts: Sequence[int], full: Array) -> Iterator[Output]:
        for count in counts:
            value, gradient, _ = self.derivatives(np.full(full.shape[1], float(count)), full, 1)
            yield np.exp(value), np.exp(value) * gradient, np.arange(len(full))

    def variance(self, eta: Array) -> Array:
        eta = self._held(eta)
        factor, mean = self._kept(eta)[0], np.exp(eta[0])
        return factor * (self.plain_variance(eta) + (1 - factor) * mean**2)

    def cdf(self, y: Array, eta: Array) -> Array:
        """P(count <= y)."""
        return np.where(y < 0, 0.0, 1 - self._kept(eta)[0] * self.law(self._held(eta)).sf(y))

    def draw(self, full: Array, random: np.random.Generator) -> Array:
        law = self.law(self._held(full))
        if self.form == PLAIN:
            return law.rvs(random_state=random).astype(float)
        beyond = (1 - random.random(full.shape[1])) / np.maximum(self._kept(full)[0], 1e-300)
        positive = beyond < law.sf(0)
        return np.where(positive, np.fmax(law.isf(np.clip(beyond, 1e-15, 1.0)), 1.0), 0.0)

    def recession(self, y: Array) -> tuple[Array, Array]:
        normals, free = super().recession(y)
        normals[0, 0], free[0] = -1.0, y <= (self.form == HURDLE)
        if self.form != PLAIN:
            normals[-1, -1], free[-1] = np.where(y == 0, 1.0, -1.0), True
        if self.form == HURDLE:
            normals[:-1] *= y > 0
            free[0] &= y > 0
        return normals, free

    def limit(self, drift: Array) -> Array:
        # A hurdle divides by the mean, which therefore must not underflow.
        return np.sign(super().limit(drift)) * (200.0 if self.form == HURDLE else 2000.0)

    def describe(self, seen: Array) -> str | None:
        if seen.max() == 0:
            return "has no events"
        if self.form == HURDLE and seen.max() == 1:
            return "has no count above 1"
        return "has no zeros" if self.form != PLAIN and seen.min() > 0 else None
