"""The function that an estimator maximises, and its maximum."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.active_set import ActiveSet
from oddsmith.optimize.optimum import Evaluation, Termination
from oddsmith.optimize.subspace import Subspace

# How often a constrained refit may halve the way to its constraint, in search of a valid start.
_MOST_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A maximum of an objective.

    Attributes:
        parameters: The layout's working coefficients, then any that the objective adds. Where the maximum
            lies at infinity, their finite part.
        value: The objective there, which may differ from `loglik` by a penalty.
        information: Minus the Hessian, which is positive definite within `space`.
        space: The constraints that hold at the maximum: those asked for, and those of any boundary.
        active: Which of those are inequalities, such as that a risk is at most 1.
        direction: Under separation, the working coefficients' path to infinity.
        null_directions: As columns, the moves of the parameters that the data do not determine.
        limits: For each reported coefficient, 0 if it is finite, else ±inf, or NaN if even its sign is open.
        termination: Why the solver stopped.
        decrement: The Newton decrement there.
    """

    parameters: Array
    value: float
    loglik: float
    information: Array
    space: Subspace
    converged: bool
    _: KW_ONLY
    active: ActiveSet | None = None
    direction: Array | None = None
    null_directions: Array | None = None
    limits: Array | None = None
    notes: tuple[Note, ...] = ()
    termination: Termination = Termination.CONVERGED
    decrement: float = np.nan

    @property
    def boundary_information(self) -> Array | float:
        """Σ λ² n n', over the normals n and Lagrange multipliers λ of the active inequalities.

        A bound that the estimate meets is not known to hold the true parameters. At a distance d inside it, the
        likelihood has fallen by the factor exp(-λ d), whose variance as a distribution is 1 / λ². With that
        as its information, Wald's interval ends at d = 1.96 / λ, where the profile's ends at 1.92 / λ.
        """
        if self.active is None:
            return 0.0
        slopes = self.active.multipliers[:, None] * self.space.rows[self.active.indices]
        return slopes.T @ slopes

    def inverse_information(self) -> Array:
        """The large-sample covariance within `space`, but free to leave a bound. NaN if this is no maximum."""
        inverse = self.space.inverse(self.information)
        if self.active is not None:
            information = self.information + self.boundary_information
            released = self.space.without(self.active.indices).inverse(information)
            # A likelihood that is not concave may have a maximum only along the bound.
            inverse = released if np.isfinite(released).all() else inverse
        if not self.converged:
            inverse *= np.nan
        return inverse


@dataclass(frozen=True)
class Deviances:
    residual: float
    residual_df: float
    null: float
    null_df: float


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """`likelihood` is that of the same rows taken as independent, with the model and the executor."""

    likelihood: Likelihood

    @property
    @abstractmethod
    def kind(self) -> str:
        """As a summary names it. Values of different kinds cannot be compared."""

    @abstractmethod
    def __call__(self, parameters: Array, order: int) -> Evaluation:
        """The value and the gradient, and for order 2 the information."""

    @abstractmethod
    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        """The maximum within `space`. `guess` is roughly the information at `start`."""

    def deviances(self, estimate: Estimate) -> Deviances | None:
        """Those of its maximum and of its null model, unless they are those of independent rows."""
        return None

    def row_likelihood(self, estimate: Estimate) -> Likelihood:
        """That of the rows taken as independent, near its maximum. Under separation it is the limit's."""
        return replace(self.likelihood, model=replace(self.likelihood.model, direction=estimate.direction))

    def expected_information(self, estimate: Estimate) -> Array:
        """The mean of the information at its maximum, under the model."""
        return self.row_likelihood(estimate).expected_information(estimate.parameters)[1]

    def separated_directions(self) -> Array | None:
        """As columns, the moves of the parameters that the data do not determine, though a penalty does."""
        return None

    def for_tests(self, estimate: Estimate) -> tuple["Objective", Estimate]:
        """The objective whose ratios test coefficients, and its maximum, given this one's."""
        return self, estimate

    def refit(self, near: Estimate, rows: Array, values: Array, halvings: int = _MOST_HALVINGS) -> Estimate:
        """The maximum subject to rows @ parameters = values, starting from a nearby estimate."""
        space = Subspace.whole(len(near.parameters)).constrained(rows, values)
        if near.null_directions is not None or not near.converged:
            afresh = self.maximise(space)
            if np.isfinite(afresh.value) or near.direction is not None:
                return afresh
        # The maximum of the quadratic approximation, which moves correlated parameters along.
        start = space.entered(near.parameters)
        moved = start - space.inverse(near.information) @ (near.information @ (start - near.parameters))
        estimate = self.maximise(space, moved if np.isfinite(moved).all() else start, near.information)
        if np.isfinite(estimate.value) or not halvings:
            return estimate
        # That start is outside the model, as when thresholds pass each other: go by way of the midpoint.
        midway = self.refit(near, rows, (values + space.rows @ near.parameters) / 2, halvings // 2)
        return self.refit(midway, rows, values, halvings - 1) if np.isfinite(midway.value) else estimate
