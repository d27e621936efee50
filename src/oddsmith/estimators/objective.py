"""What inference needs from any way of fitting: an estimate, and an objective to maximise again."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Evaluation
from oddsmith.optimize.subspace import Subspace


@dataclass(frozen=True, eq=False)
class Estimate:
    """A maximum. `parameters` are the layout's working coefficients, then any that the objective adds.

    `value` is the objective, which may differ from `loglik` by a penalty. `information` is positive
    definite within `space`.

    Where the maximum lies at infinity, `parameters` is the finite part and the data do not fix the
    moves in the columns of `null_directions`. `limits` then holds each reported coefficient's limit: 0 if it is
    finite, else ±inf, or NaN if even its sign is open. `direction` goes into `Model`.
    """

    parameters: Array
    value: float
    loglik: float
    information: Array
    space: Subspace
    converged: bool
    direction: Array | None = None
    null_directions: Array | None = None
    limits: Array | None = None
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """`likelihood` is that of the same rows taken as independent, with the model and the executor."""

    likelihood: Likelihood

    @property
    @abstractmethod
    def kind(self) -> str:
        """As a summary names it. Values of different kinds cannot be compared."""

    @abstractmethod
    def __call__(self, parameters: Array, order: int) -> Evaluation: ...

    @abstractmethod
    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        """The maximum within `space`. `guess` is roughly the information at `start`."""

    def for_tests(self, estimate: Estimate) -> tuple["Objective", Estimate]:
        """The objective whose ratios test coefficients, and its maximum, given this one's."""
        return self, estimate

    def refit(self, near: Estimate, rows: Array, values: Array, halvings: int = 12) -> Estimate:
        """The maximum subject to rows @ parameters = values, starting from a nearby estimate."""
        whole = Subspace.whole(len(near.parameters))
        space = whole.constrained(rows, values)
        if near.null_directions is not None or not near.converged:
            cold = self.maximise(space)
            if np.isfinite(cold.value) or near.direction is not None:
                return cold
        # The maximum of the quadratic approximation, which moves correlated parameters along.
        start = space.entered(near.parameters)
        moved = start - space.inverse(near.information) @ (near.information @ (start - near.parameters))
        found = self.maximise(space, moved if np.isfinite(moved).all() else start, near.information)
        if np.isfinite(found.value) or not halvings:
            return found
        # That start is outside the model, as when thresholds pass each other: go by way of the midpoint.
        midway = self.refit(near, rows, (values + space.rows @ near.parameters) / 2, halvings // 2)
        return self.refit(midway, rows, values, halvings - 1) if np.isfinite(midway.value) else found
