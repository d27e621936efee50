"""What the count families share. The predictors are the log mean, any of the family's own, and the zero part."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, Table
from oddsmith.design.parts import Part, Ratio, Remarks, Role
from oddsmith.design.rows import refuse_rows, require_counts
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families.base import Family, Output, endless
from oddsmith.families.counts.information import (
    hurdle_information,
    inflated_information,
    interpolated_in_mean,
)
from oddsmith.families.counts.zeros import HURDLE, INFLATED, PLAIN, TRUNCATED, floored
from oddsmith.families.dispersion import theta_meaning
from oddsmith.families.numeric import Numeric, highest_value
from oddsmith.families.outcomes import Outcome
from oddsmith.families.support import Support, summed_information
from oddsmith.families.wording import Fact, Wording
from oddsmith.formula import RightHandSide

# Above this mean a count is no longer exact as a float, and none is drawn.
_LARGEST_DRAWN_MEAN = 1e15
# A predictor beyond this stands for infinity, where a zero part's factor has long been constant.
_LARGEST_PREDICTOR = 300.0
# An endless move of a log mean: enough for its exponential to be 0, unless a truncation divides by it.
_VANISHING = 2000.0
_NEARLY_VANISHING = 200.0
# SciPy inverts a tail through 1 - p, so a smaller one would give an infinite count.
_LEAST_TAIL = 1e-15
# The likelihood of a mixture can have local maxima.
MIXTURE_RESTARTS = 3
_NO_INFLATION = (
    "The data show no extra zeros, in all rows or in some, so there the fit is that of the plain model."
)


class CountLaw(Protocol):
    """What is used of a frozen SciPy distribution."""

    def sf(self, k: Array | float) -> Array: ...
    def isf(self, q: Array) -> Array: ...
    def rvs(self, *, random_state: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class CountFamily(Family):
    """`zero` or `hurdle` is a right-hand side, such as "age" or "1", for the logit of a probability of zero.

    `truncated` is for counts that cannot be zero, such as days in hospital.
    """

    zero: str | None = None
    hurdle: str | None = None
    truncated: bool = field(default=False, kw_only=True)

    categorical = False

    def __post_init__(self) -> None:
        if not isinstance(self.truncated, bool | np.bool_):
            raise OddsmithError(mention.python_only(f"truncated is True or False, not {self.truncated!r}."))
        given = [*CountFamily.sides(self), *["truncated"] * bool(self.truncated)]
        if len(given) > 1:
            raise OddsmithError(
                f"{listing(map(mention.option, given))} are different models of the zeros. Give only one."
            )

    def sides(self) -> dict[str, str]:
        return {name: text for name in ("zero", "hurdle") if (text := getattr(self, name)) is not None}

    def parts(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide], *dispersion: Part
    ) -> tuple[Part, ...]:
        parts = (Part("main", right, ratio=Ratio.RATE), *dispersion)
        if self.form in (PLAIN, TRUNCATED):
            return parts
        option = "zero" if self.form == INFLATED else "hurdle"
        if outcome.lowest > 0:
            raise OddsmithError(
                f"{outcome.name!r} has no zeros, so they cannot be modelled. Leave out "
                f"{mention.option(option)}, and if zeros cannot occur use {mention.option('truncated')}."
            )
        if outcome.highest <= 1:
            raise OddsmithError(f'{outcome.name!r} has no count above 1. Use the "binomial" family.')
        zero = Part("zero", sides[option], ratio=Ratio.ODDS)
        if self.form == INFLATED:
            zero = replace(zero, role=Role.MIXTURE, remarks=Remarks(_NO_INFLATION))
        return (*parts, zero)

    @property
    def form(self) -> int:
        if self.truncated:
            return TRUNCATED
        return INFLATED if self.zero is not None else PLAIN if self.hurdle is None else HURDLE


@dataclass(frozen=True, eq=False)
class Counts(Numeric):
    """Whole numbers from 0 up. The plain count is the one before its zeros are modified by `form`."""

    form: int

    bounds = (0.0, np.inf)

    @abstractmethod
    def law(self, eta: Array) -> CountLaw:
        """The distribution of each row's plain count."""

    @abstractmethod
    def plain_variance(self, eta: Array) -> Array: ...

    @property
    def has_zero_part(self) -> bool:
        return self.form in (INFLATED, HURDLE)

    @property
    def truncates(self) -> bool:
        """Whether the plain count's own zeros are cut off."""
        return self.form in (HURDLE, TRUNCATED)

    @property
    def _count(self) -> "Counts":
        """The distribution without its zero part."""
        return replace(self, form=TRUNCATED if self.truncates else PLAIN)

    @property
    def options(self) -> Sequence[int]:
        return (self.form,)

    def encode(self, columns: Array, table: Table, fractions: bool) -> Array:
        (counts,) = columns
        require_counts(counts, table, self.outcome.name, fractions and self.form == PLAIN)
        if self.form == TRUNCATED:
            remedy = (
                f"A truncated count cannot be zero: drop the row, or use {mention.option('hurdle')} in "
                f"place of {mention.option('truncated')}."
            )
            refuse_rows(counts == 0, counts, table, self.outcome.name, remedy)
        return columns

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        counts = y.ravel()
        peak = np.max(offset)
        exposure = (weights * np.exp(offset - peak)).sum()
        log_rate = np.log(max(weights @ counts, weights.min() / 2) / exposure) - peak
        dispersion = [0.0] * (len(self.parts) - 1 - self.has_zero_part)
        if not self.has_zero_part:
            return [log_rate, *dispersion]
        zeros = np.average(counts == 0, weights=weights)
        share = np.clip(zeros / 2 if self.form == INFLATED else zeros, 0.01, 0.99)
        return [log_rate - np.log1p(-share), *dispersion, np.log(share / (1 - share))]

    def saturated(self, y: Array, eta: Array) -> Array:
        """The highest value over the mean, with a zero part that is certain of each row."""
        best = eta[: len(eta) - self.has_zero_part].copy()
        best[0] = np.log(np.maximum(y.ravel(), 1e-300))
        return highest_value(self._count, y, best)

    def expected_information(self, y: Array, full: Array) -> Array:
        if not self.has_zero_part:
            return self.count_information(full)
        if self.form == HURDLE:
            return hurdle_information(self._count.count_information(full[:-1]), full[-1])
        at_zero = self._count._log_mass(np.zeros(full.shape[1]), full[:-1])
        return inflated_information(self._count.count_information(full[:-1]), full[-1], *at_zero)

    def count_information(self, eta: Array) -> Array:
        """The expected information of a plain or truncated count, by default from a sum over the counts."""

        def summed(at: Array) -> Array:
            def log_mass(rows: Array, counts: Array) -> tuple[Array, Array]:
                return self._log_mass(counts, at if len(rows) == at.shape[1] else at[:, rows])

            top = np.full(at.shape[1], np.inf)
            return summed_information(Support(log_mass, np.exp(at[0]), self.plain_variance(at), top))

        with np.errstate(all="ignore"):
            return interpolated_in_mean(summed, eta)

    def _log_mass(self, counts: Array, eta: Array) -> tuple[Array, Array]:
        value, gradient, _ = self.derivatives(counts[None], eta, 1)
        return np.where(counts == 0, -np.inf, value) if self.form == TRUNCATED else value, gradient

    def _floored(self, eta: Array) -> Array:
        return floored(eta) if self.truncates else eta

    def _positive_factor(self, eta: Array) -> tuple[Array, Array]:
        """The factor by which the form multiplies P(y) for y > 0, and the gradient of its logarithm."""
        factor = np.ones(eta.shape[1])
        slopes = np.zeros(eta.shape)
        if self.form == PLAIN:
            return factor, slopes
        eta = np.minimum(self._floored(eta), _LARGEST_PREDICTOR)
        if self.has_zero_part:
            with np.errstate(over="ignore"):
                factor = 1 / (1 + np.exp(eta[-1]))
                slopes[-1] = -1 / (1 + np.exp(-eta[-1]))
        if self.truncates:
            plain = slice(len(eta) - self.has_zero_part)
            log_zero, gradient = replace(self, form=PLAIN)._log_mass(np.zeros(len(factor)), eta[plain])
            factor /= -np.expm1(log_zero)
            slopes[plain] = gradient * np.exp(log_zero) / -np.expm1(log_zero)
        return factor, slopes

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        factor, slopes = self._positive_factor(eta)
        slopes[0] += 1
        with np.errstate(over="ignore", invalid="ignore"):
            mean = factor * np.exp(self._floored(eta)[0])
            return mean, mean * slopes

    def masses(self, counts: Sequence[int], full: Array) -> Iterator[Output]:
        """P(y = count), for each of the counts."""
        for count in counts:
            value, gradient = self._log_mass(np.full(full.shape[1], float(count)), full)
            yield np.exp(value), np.exp(value) * gradient, np.arange(len(full))

    def variance(self, eta: Array) -> Array:
        eta = self._floored(eta)
        factor, _ = self._positive_factor(eta)
        mean = np.exp(eta[0])
        return factor * (self.plain_variance(eta) + (1 - factor) * mean**2)

    def cdf(self, y: Array, eta: Array) -> Array:
        """P(count <= y)."""
        return np.where(y < 0, 0.0, 1 - self._positive_factor(eta)[0] * self.law(self._floored(eta)).sf(y))

    def draw(self, full: Array, random: np.random.Generator, trials: Array | None = None) -> Array:
        valid = self.response(0, full)[0] < _LARGEST_DRAWN_MEAN
        eta = self._floored(np.where(valid, full, 0.0))
        counts = np.asarray(self.law(eta).rvs(random_state=random), float).reshape(valid.shape)
        is_counted = random.logistic(size=len(valid)) > eta[-1] if self.has_zero_part else np.ones_like(valid)
        if self.truncates and (cut_off := is_counted & (counts == 0)).any():
            # These are drawn again above zero by inverting the upper tail, which is too slow to use for all.
            law = self.law(eta[:, cut_off])
            tail = (1 - random.random(cut_off.sum())) * law.sf(0)
            counts[cut_off] = np.fmax(law.isf(np.maximum(tail, _LEAST_TAIL)), 1.0)
        return np.where(valid, counts * is_counted, np.nan)[None]

    def recession(self, y: Array) -> tuple[Array, Array]:
        """The mean may fall in rows with the least possible count, and a zero part may grow more certain."""
        normals, free = super().recession(y)
        (counts,) = y
        normals[0, 0] = -1.0
        free[0] = counts <= self.truncates
        if self.has_zero_part:
            normals[-1, -1] = np.where(counts == 0, 1.0, -1.0)
            free[-1] = True
        if self.form == HURDLE:
            normals[:-1] *= counts > 0
            free[0] &= counts > 0
        return normals, free

    def limit(self, drift: Array) -> Array:
        return endless(drift, _NEARLY_VANISHING if self.truncates else _VANISHING)


def count_wording(counts: Counts, name: str, facts: Sequence[Fact] = ()) -> Wording:
    """The wording of the model called `name`, in its form."""
    form = counts.form
    outcome = counts.outcome.name

    def meaning(part: Part, copy: int) -> str:
        if part.role is Role.DISPERSION:
            return theta_meaning(outcome)
        if part.name != counts.main.name:
            return f"odds of an extra zero in {outcome}" if form == INFLATED else f"odds of {outcome} = 0"
        if part.ratio is Ratio.RISK:
            return f"risk of {outcome} = 1"
        whose = " before its zeros are cut off" if counts.truncates else " apart from the extra zeros"
        return f"{'rate' if part.side.offsets else 'mean'} of {outcome}{'' if form == PLAIN else whose}"

    def describe(seen: Array) -> str | None:
        if seen.max() == 0:
            return "has no events"
        if counts.truncates and seen.max() == 1:
            return "has no count above 1"
        return "has no zeros" if counts.has_zero_part and seen.min() > 0 else None

    title = f"{('', 'zero-inflated ', 'hurdle ', 'zero-truncated ')[form]}{name} regression"
    if counts.has_zero_part:
        facts = [
            *facts,
            ("Zero part", f"the log odds of {'an extra zero' if form == INFLATED else 'a zero'}"),
        ]
    return Wording(title[0].upper() + title[1:], meaning, facts, describe)
