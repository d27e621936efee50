"""What every family provides. A family is the log-likelihood of one row, given K linear predictors.

In shapes, n counts rows. The outcomes `y` are (R, n) floats: R is 1 for a number or the code of a level, and
the number of levels for grouped counts. The predictors `eta` are (K, n), in the order of the parts. Where a
part picks a few of its sets for each row, `full` stands for the predictors of all the sets.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Protocol, TypeAlias, runtime_checkable

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.parts import Part
from oddsmith.diagnostics import Note
from oddsmith.families.outcomes import Outcome
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

# A predictor that moves less than this along a separating direction stays finite.
STILL = 1e-8
# Stands for an infinite predictor. Unlike infinity, it can be multiplied by 0.
ENDLESS = 1e30
# A probability on a bound can miss 0 by this much.
_ROUNDING = 1e-12
# Central differences of the analytic information with this step are exact to about ten digits.
_DIFFERENCE_STEP = 1e-5

# A predicted value (n,), its gradient (k, n), and which k of the full predictors that gradient is in.
Output: TypeAlias = tuple[Array, Array, Array]
# A compiled function (settings, y, eta, order, value, gradient, curvature). It fills in each row's
# log-likelihood (n,), its gradient (K, n) and, if order is 2, minus its Hessian (K, K, n).
# Where the predictors give no distribution, the log-likelihood is -inf and the derivatives are 0.
Kernel: TypeAlias = Callable[[Array, Array, Array, int, Array, Array, Array], None]
# For a function that takes a kernel. It is pasted into its caller, which can then be kept on disk.
template = partial(compiled, inline="always")


class Family(ABC):
    """A user's choice of model, as a frozen dataclass of its options."""

    # Whether the outcome is taken as levels. If not, it is numbers.
    categorical: ClassVar[bool] = True
    # Whether numbers between 0 and 1 are taken as shares of two levels, and not as levels themselves.
    takes_shares: ClassVar[bool] = False

    def sides(self) -> dict[str, str]:
        """The right-hand sides that it has besides the formula's, by option."""
        return {}

    @abstractmethod
    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "Distribution":
        """The distribution of this outcome, or an error that says why the family does not suit it."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Facts about a likelihood by which estimators and tests choose their methods. The defaults are safe."""

    # False where the predictors belong to separate models, whose log-likelihoods are only added up.
    joint: bool = True
    # The observed information does not depend on y, and so equals the expected.
    canonical: bool = False
    # The mean fixes the variance, in data that can show it to be wrong.
    fixed_variance: bool = False
    # Only the mean is modelled (Wedderburn, 1974): errors must be robust, and nothing can be drawn.
    quasi_likelihood: bool = False
    # The variance is known to be wrong, as Poisson's is for a 0/1 outcome (Zou, 2004): errors must be robust.
    working_variance: bool = False
    # Each set of coefficients compares a level with a reference, whose own are 0.
    reference_level: bool = False
    # Jeffreys' penalty keeps the estimates finite.
    firth: bool = False
    # How many further starting points to try, where the likelihood can have local maxima.
    restarts: int = 0
    # The variance of the latent error on the scale of the main predictor, where there is such a scale.
    latent_variance: float | None = None
    # How many parameters of other parts lose their meaning when the main part's coefficients are 0.
    unidentified_at_null: int = 0


@dataclass(frozen=True)
class LinearModel:
    """Marks y = x'b + a normal error, where tests are exact and group effects integrate in closed form.

    `sigma` is the part that holds the logarithm of the error's standard deviation. With group terms,
    `restricted` asks for restricted maximum likelihood.
    """

    sigma: Part
    restricted: bool


@dataclass(frozen=True, eq=False)
class Inequalities:
    """matrix @ full >= bounds, in every row. `matrix` is (C, K) and `bounds` (C,).

    Attributes:
        active: The note of a fit whose maximum meets a bound.
        cause: Why other rows than the fitted ones can break a bound, as a clause.
        extrapolated: The predicted probabilities by the model's formula, even where they break a bound.
    """

    matrix: Array
    bounds: Array
    active: Note
    cause: str
    extrapolated: Callable[[Array], Iterator[Output]]


@runtime_checkable
class Dispersed(Protocol):
    """A family with a part for its dispersion, such as sigma or theta."""

    def variance_slope(self, y: Array, eta: Array) -> Array:
        """The derivative (n,) of a row's log variance in that part's predictor, before any zeros are modified."""


class RowLikelihood(ABC):
    """The log-likelihood of a row and its derivatives, which is all that estimation needs."""

    @property
    @abstractmethod
    def kernel(self) -> Kernel:
        """Set it as `kernel = staticmethod(function)`, unless it depends on the options."""

    @property
    def options(self) -> Sequence[int]:
        """What the kernel gets as its `settings`."""
        return ()

    @cached_property
    def settings(self) -> Array:
        return np.array(self.options, np.int64)

    def derivatives(self, y: Array, eta: Array, order: int = 2) -> tuple[Array, Array, Array]:
        """The kernel's three results, unweighted."""
        predictors, rows = eta.shape
        value = np.empty(rows)
        gradient = np.empty((predictors, rows))
        curvature = np.empty((predictors, predictors, rows if order > 1 else 0))
        y = np.ascontiguousarray(y)
        self.kernel(self.settings, y, np.ascontiguousarray(eta), order, value, gradient, curvature)
        return value, gradient, curvature

    def relative_curvature_slopes(self, eta: Array) -> tuple[Array | float, Array | float] | None:
        """W' / W and W'' / W, for one predictor whose curvature W has such closed forms. It saves differences."""
        return None

    def constant(self, y: Array) -> Array:
        """For grouped counts, the terms (n,) that the kernel leaves out since they hold no parameter."""
        return np.zeros(y.shape[1])

    @abstractmethod
    def saturated(self, y: Array, eta: Array) -> Array:
        """The kernel's value (n,) where each row is predicted as well as it can be, at the dispersion in eta."""

    def deviance(self, y: Array, eta: Array) -> Array:
        """Twice each row's loss of log-likelihood against the saturated model, (n,)."""
        return np.maximum(2 * (self.saturated(y, eta) - self.derivatives(y, eta, 1)[0]), 0.0)

    @abstractmethod
    def expected_information(self, y: Array, full: Array) -> Array:
        """The covariance of each row's gradient under the model, (K, K, n). Of y, only the trials matter."""

    def information(self, y: Array, eta: Array) -> Array:
        """What a row adds to the information of `vcov="expected"` and of Jeffreys' penalty, (K, K, n).

        Where a part picks its sets, this is the term of the one level y, and the caller sums over the levels.
        """
        return self.expected_information(y, eta)

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        """The gradient in eta (K, n) of trace(spread @ information), for a symmetric `spread` (K, K, n)."""
        shifts = _DIFFERENCE_STEP * np.eye(len(eta))[:, :, None]
        changes = (self.information(y, eta + shift) - self.information(y, eta - shift) for shift in shifts)
        slopes = [np.einsum("kmn,kmn->n", change, spread) for change in changes]
        return np.array(slopes) / (2 * _DIFFERENCE_STEP)


class ParameterSpace(ABC):
    """Where the search for a maximum starts, and how it can end at an edge: at infinity, or on a bound."""

    parts: tuple[Part, ...]

    @abstractmethod
    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        """For each part, a constant predictor (or one for each set) that roughly fits these rows."""

    def check_estimate(self, reported: Array) -> None:
        """Refuse a fit whose likelihood has no upper bound."""
        return

    def recession(self, y: Array) -> tuple[Array, Array]:
        """The directions of recession: the moves d of eta that never lower a row's likelihood.

        For `normals` (C, K, n) and `free` (C, n), they have normal . d >= 0 where free, and = 0 elsewhere.
        Separation is detected from them (Albert and Anderson, 1984). The default allows none.
        """
        predictors = sum(part.predictors for part in self.parts)
        normals = np.repeat(np.eye(predictors)[:, :, None], y.shape[1], axis=2)
        return normals, np.zeros((predictors, y.shape[1]), bool)

    def limit(self, drift: Array) -> Array:
        """What to add to eta to stand for an endless move by `drift`."""
        return endless(drift)

    @property
    def constraints(self) -> Inequalities | None:
        """What the predictors of every row must satisfy for its probabilities to be valid, if anything."""
        return None


class Predictive(ABC):
    """What the predictors say about a new outcome."""

    # The range of `response`: (0, 1), (0, inf) or (-inf, inf).
    bounds: ClassVar[tuple[float, float]]

    @property
    def outputs(self) -> Sequence[int]:
        """The levels whose probability is predicted; for numbers just 0, the mean."""
        return (0,)

    @abstractmethod
    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        """A level's probability or the mean (n,), and its gradient (K, n), from that level's predictors."""

    def responses(self, full: Array) -> Iterator[Output]:
        """The mean, or the probability of every level."""
        yield *self.response(0, full), np.arange(len(full))

    def predicted(self, full: Array) -> Iterator[Output]:
        """Those of `responses` that `outputs` names."""
        return self.responses(full)

    @abstractmethod
    def draw(self, full: Array, random: np.random.Generator, trials: Array | None = None) -> Array:
        """A random y, (R, n), with NaN where a row has no distribution. With `trials`, grouped counts."""


@dataclass(frozen=True, eq=False)
class Distribution(RowLikelihood, ParameterSpace, Predictive):
    """A family bound to an outcome: the three interfaces above, with what it is a model of.

    Subclass `Continuous`, `Counts` or `Categorical`, not this.
    """

    outcome: Outcome
    parts: tuple[Part, ...]

    # Whether the outcome is levels whose order the model uses.
    ordered: ClassVar[bool] = False

    @property
    def main(self) -> Part:
        """The part of the formula's own right-hand side. Its predictors come first."""
        return self.parts[0]

    @property
    @abstractmethod
    def wording(self) -> Wording: ...

    @property
    def traits(self) -> Traits:
        return Traits()

    @property
    def linear_model(self) -> LinearModel | None:
        return None

    @abstractmethod
    def encode(self, columns: Array, table: Table, fractions: bool) -> Array:
        """y from the outcome's `columns` (columns, n), or an error that names a row of `table`.

        `fractions` allows counts that are not whole.
        """

    def trials(self, y: Array) -> Array:
        """How many trials each row holds, (n,). It is 1 except in grouped counts."""
        return y.sum(axis=0) if len(y) > 1 else np.ones(y.shape[1])


def endless(drift: Array, size: float = ENDLESS) -> Array:
    """Plus or minus `size` where a predictor drifts, and 0 where it stays."""
    return np.where(np.abs(drift) > STILL, np.copysign(size, drift), 0.0)


def without_rounding(probabilities: Array) -> Array:
    """With exactly 0 for those that miss it only by rounding error, as on a bound."""
    return np.where(np.abs(probabilities) < _ROUNDING, 0.0, probabilities)


def scaled_gradient(gradient: Array, factor: Array) -> Array:
    """gradient × factor, where a probability of 0 wins against the infinite slope of its logarithm."""
    if factor.all():
        return gradient * factor
    return np.multiply(gradient, factor, out=np.zeros(gradient.shape), where=factor != 0)
