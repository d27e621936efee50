"""What every family provides. A family is the log-likelihood of one row, given K linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from oddsmith.data.columns import Array, Level, Table
from oddsmith.design.parts import Part
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import RightHandSide

# A predictor that moves less than this along a separating direction stays finite.
STILL = 1e-8
# Central differences of the analytic information with this step are exact to about ten digits.
_STEP = 1e-5

# A predicted value (n,), its gradient (k, n), and the k predictors, among those of every set, that it is in.
Output = tuple[Array, Array, Array]


class Family(ABC):
    """A user's choice of model, as a frozen dataclass of its options."""

    # Whether the outcome is taken as levels. If not, it is numbers.
    categorical: ClassVar[bool] = True

    def sides(self) -> dict[str, str]:
        """The right-hand sides that it has besides the formula's, by option."""
        return {}

    @abstractmethod
    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "Distribution":
        """The distribution of this outcome, or an error that says why the family does not suit it."""


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    """A family bound to an outcome. In shapes, `y` is (n,) floats and `eta` is (K, n).

    The predictors are those of `parts`, in order; the first part is the formula's. For levels,
    y is a place in `outcome.levels`.
    """

    outcome: Outcome
    parts: tuple[Part, ...]

    # A compiled function (settings, y, eta, order, value, gradient, curvature) that fills in each row's
    # log-likelihood (n,), its gradient (K, n) and, if order is 2, minus its Hessian (K, K, n).
    kernel: ClassVar[Callable[..., None]]
    # False where the predictors belong to separate models, whose log-likelihoods are only added up.
    joint: ClassVar[bool] = True
    # Whether the residual variance is estimated, so that tests use t and F.
    estimated_scale: ClassVar[bool] = False
    # Whether the outcome is levels whose order the model uses.
    ordered: ClassVar[bool] = False
    # The range of `response`.
    bounds: ClassVar[tuple[float, float]]

    @property
    @abstractmethod
    def title(self) -> str: ...

    def facts(self) -> list[tuple[str, str]]:
        """What a summary must say about the outcome and the signs."""
        return []

    def meaning(self, part: Part, copy: int) -> str:
        """What a positive coefficient in this set raises. Where the part has a ratio, what that multiplies."""
        return f"mean of {self.outcome.name}"

    @property
    def options(self) -> Sequence[int]:
        """The kernel's settings."""
        return ()

    @cached_property
    def settings(self) -> Array:
        return np.array(self.options, np.int64)

    @property
    def canonical(self) -> bool:
        """Whether the observed information does not depend on y, and so equals the expected."""
        return False

    @property
    def restricted(self) -> bool:
        """Whether variances are to be estimated by restricted maximum likelihood, where there are groups."""
        return False

    @property
    def restarts(self) -> int:
        """How many further starting points to try, where the likelihood can have local maxima."""
        return 0

    @property
    def idle(self) -> int:
        """How many parameters of other parts lose their meaning when the first part's coefficients are 0."""
        return 0

    @property
    def has_firth(self) -> bool:
        """Whether Jeffreys' penalty is available and keeps the estimates finite."""
        return False

    @property
    def has_fixed_variance(self) -> bool:
        """Whether the mean fixes the variance, in data that can show it to be wrong."""
        return False

    @property
    def latent_variance(self) -> float | None:
        """The variance of the error on the scale of the first predictor, where there is such a scale."""
        return None

    def derivatives(self, y: Array, eta: Array, order: int = 2) -> tuple[Array, Array, Array]:
        """The kernel's three results, unweighted."""
        count, n = eta.shape
        value, gradient = np.empty(n), np.empty((count, n))
        curvature = np.empty((count, count, n if order > 1 else 0))
        type(self).kernel(self.settings, y, eta, order, value, gradient, curvature)
        return value, gradient, curvature

    @abstractmethod
    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        """For each part, a constant predictor (or one for each set) that roughly fits these rows."""

    def check(self, y: Array, table: Table, fractions: bool) -> None:
        """Refuse outcomes that the family cannot have. `fractions` allows counts that are not whole."""
        return

    def check_estimate(self, reported: Array) -> None:
        """Refuse a fit whose likelihood has no upper bound."""
        return

    def scenarios(self, y: Array) -> list[Array]:
        """The outcomes over which `information` is to be summed."""
        return [y]

    def information(self, y: Array, eta: Array) -> Array:
        """This scenario's share of each row's expected information, (K, K, n)."""
        if not self.canonical:
            raise OddsmithError('This model has no closed form of expected information. Use vcov="observed".')
        return self.derivatives(y, eta)[2]

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """The gradient in eta (K, n) of trace(spread @ information), for a symmetric `spread` (K, K, n)."""
        shifts = _STEP * np.eye(len(eta))[:, :, None]
        changes = (self.information(y, eta + shift) - self.information(y, eta - shift) for shift in shifts)
        return np.array([np.einsum("kmn,kmn->n", change, spread) for change in changes]) / (2 * _STEP)

    def deviance(self, y: Array, eta: Array) -> Array:
        """Twice each row's loss of log-likelihood against a perfect prediction of it."""
        return -2 * self.derivatives(y, eta, 1)[0]

    @property
    def outputs(self) -> Sequence[int]:
        """The levels whose probability is predicted; for numbers just 0, the mean."""
        return (0,)

    @abstractmethod
    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        """A level's probability or the mean (n,), and its gradient (K, n), from that level's predictors."""

    def variance(self, eta: Array) -> Array:
        """Each row's variance. This and `cdf` are for families of numbers."""
        raise NotImplementedError

    def cdf(self, y: Array, eta: Array) -> Array:
        raise NotImplementedError

    def responses(self, full: Array) -> Iterator[Output]:
        """The mean, or the probability of every level, from predictors with nothing picked."""
        yield *self.response(0, full), np.arange(len(full))

    def predicted(self, full: Array) -> Iterator[Output]:
        """Those of `responses` that `outputs` names."""
        return self.responses(full)

    def cumulatives(self, full: Array) -> Iterator[Output]:
        """P(y <= level), for every level but the last."""
        raise OddsmithError("Cumulative probabilities are for ordinal models. Leave out kind.")

    def masses(self, counts: Sequence[int], full: Array) -> Iterator[Output]:
        """P(y = count), for each of the counts."""
        raise OddsmithError("The probability of a count is for count models. Leave out kind.")

    @abstractmethod
    def draw(self, full: Array, random: np.random.Generator) -> Array:
        """A random y for each row, from predictors with one row for every set (nothing picked)."""

    def recession(self, y: Array) -> tuple[Array, Array]:
        """The moves d of eta that never lower a row's likelihood, as `normals` (C, K, n) and `free` (C, n).

        They have normal . d >= 0 where free, and = 0 elsewhere. The default allows none.
        """
        count = sum(part.predictors for part in self.parts)
        return np.repeat(np.eye(count)[:, :, None], len(y), axis=2), np.zeros((count, len(y)), bool)

    def limit(self, drift: Array) -> Array:
        """What to add to eta to stand for an endless move by `drift`."""
        return np.where(np.abs(drift) > STILL, np.copysign(1e30, drift), 0.0)

    @property
    def ordered_sets(self) -> str | None:
        """The part, if any, whose predictors must not rise from set to set in any row."""
        return None

    def describe(self, seen: Array) -> str | None:
        """In words, why rows with only these values of y have no finite fit: "has no events"."""
        return None


class Categorical(Distribution):
    """What follows from the kernel alone when the outcome has a few levels."""

    bounds = (0.0, 1.0)

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.outcome.levels

    @property
    def has_fixed_variance(self) -> bool:
        return self.outcome.grouped and self.joint

    @property
    def outputs(self) -> Sequence[int]:
        return range(len(self.levels))

    @property
    def ranks(self) -> Array:
        """A score from 0 to 1 for each level, by whose expected value rows are sorted to check the fit."""
        indices = np.arange(len(self.levels))
        return indices / indices[-1] if self.ordered else 1.0 * (indices > 0)

    def shares(self, y: Array, weights: Array) -> Array:
        """Each level's share of the rows, kept above zero since they may be only a sample."""
        totals = np.bincount(y.astype(np.intp), weights, len(self.levels))
        totals[totals == 0] = weights.min() / 2
        return totals / totals.sum()

    def scenarios(self, y: Array) -> list[Array]:
        return [y] if self.canonical else [np.full(len(y), float(j)) for j in range(len(self.levels))]

    def information(self, y: Array, eta: Array) -> Array:
        if self.canonical:
            return super().information(y, eta)
        value, gradient, _ = self.derivatives(y, eta, 1)
        root = _scaled(gradient, np.exp(value / 2))
        return root[:, None] * root

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """The information is p g g', so the slope is p (g g'Sg - 2 W S g), with the kernel's g and W."""
        if self.canonical:
            return super().information_slope(y, eta, spread)
        value, gradient, curvature = self.derivatives(y, eta)
        share = np.exp(value / 2)
        root = _scaled(gradient, share)
        pulled = np.einsum("kmn,mn->kn", spread, root)
        bent = _scaled(np.einsum("kmn,mn->kn", curvature, pulled), 2 * share)
        return _scaled(gradient, np.einsum("kn,kn->n", root, pulled)) - bent

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        value, gradient, _ = self.derivatives(np.full(eta.shape[1], float(output)), eta, 1)
        probability = np.exp(value)
        return probability, _scaled(gradient, probability)

    def picked(self, full: Array, level: int) -> Array:
        """One level's predictors, from those of every set."""
        rows, first = [], 0
        for part in self.parts:
            sets = range(part.copies) if part.picks is None else np.maximum(part.picks[:, level], 0)
            rows += [first + k for k in sets]
            first += part.copies
        return full[rows]

    def responses(self, full: Array) -> Iterator[Output]:
        every = np.arange(len(full))
        for level in range(len(self.levels)):
            indices = self.picked(every, level)
            yield *self.response(level, full[indices]), indices

    def probabilities(self, full: Array) -> Array:
        """The probability of every level, (levels, n), from predictors with nothing picked."""
        return np.array([value for value, _, _ in self.responses(full)])

    def draw(self, full: Array, random: np.random.Generator) -> Array:
        below = np.cumsum(self.probabilities(full), axis=0)
        drawn = (below[:-1] < random.random(full.shape[1])).sum(axis=0)
        return np.where(np.isnan(below[-1]), np.nan, drawn)

    def describe(self, seen: Array) -> str | None:
        present = [self.levels[int(j)] for j in seen]
        absent = [level for level in self.levels if level not in present]
        if len(present) == 1:
            return f"has only {self.outcome.at(present[0])}"
        return f"never has {self.outcome.at(' or '.join(map(str, absent[:5])))}" if absent else None


def _scaled(gradient: Array, factor: Array) -> Array:
    """A probability of 0 wins against the infinite slope of its logarithm."""
    if factor.all():
        return gradient * factor
    return np.multiply(gradient, factor, out=np.zeros(gradient.shape), where=factor != 0)
