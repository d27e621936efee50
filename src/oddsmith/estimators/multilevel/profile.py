"""Profile-likelihood intervals of standard deviations and correlations.

Neither is linear in Λ as it stands. But the working effects can be rotated until the first is the
effect in question and the second completes its partner. Then a standard deviation is one entry of Λ,
and a correlation the direction of a pair of them.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure, lower_root
from oddsmith.estimators.multilevel.variances import Component
from oddsmith.estimators.objective import Estimate
from oddsmith.optimize.roots import find_root

# Bounds are found to this share of the first step towards them.
_TOLERANCE = 1e-6
# A standard deviation this many times its estimate and its working unit counts as infinite.
_UNBOUNDED = 1e3
_CORRELATION_STEP = 0.15


def profile_interval(
    objective: Marginal, estimate: Estimate, component: Component, critical: float
) -> tuple[float, float]:
    """Where the likelihood has fallen by critical² / 2, or the end of the range. NaN means that a refit failed."""
    profile = _Profile(*_rotated(objective, estimate, component), component, critical)
    return profile.sd_interval() if component.kind == "sd" else profile.correlation_interval()


class _Profile:
    """A component's profile, in rotated effects whose `Structure.basis` is `basis`."""

    def __init__(
        self, objective: Marginal, maximum: Estimate, basis: Array, component: Component, critical: float
    ) -> None:
        self.objective = objective
        self.maximum = maximum
        self.basis = basis
        self.component = component
        self.critical = critical
        self.estimate = self._value_in(maximum)
        self.refits = {self.estimate: maximum}

    def sd_interval(self) -> tuple[float, float]:
        row = self._root_entries(self.component.first)[0]
        sign = np.copysign(1.0, row @ self.maximum.parameters)
        unit = float(np.linalg.norm(row))
        half_width = self.critical * np.sqrt(row @ self.maximum.inverse_information() @ row)
        step = min(half_width, unit) if half_width > 0 else unit / 10

        def excess(sd: float) -> float:
            return self._excess(self._refit(sd, row, sign * sd))

        largest = _UNBOUNDED * (unit + self.estimate)
        low = find_root(excess, self.estimate, -step, tolerance=_TOLERANCE, end=0.0)
        high = find_root(excess, self.estimate, step, tolerance=_TOLERANCE, end=largest)
        return low, np.inf if high == largest else high

    def correlation_interval(self) -> tuple[float, float]:
        first = self._root_entries(self.component.first)[:1]
        second = self._root_entries(self.component.second)
        # If either standard deviation may be 0, then any correlation may be.
        if np.isnan(self.estimate) or self._may_vanish(first) or self._may_vanish(second):
            return -1.0, 1.0
        sign = np.copysign(1.0, (first[0] @ self.maximum.parameters) * (second[1] @ self.maximum.parameters))

        def excess(rho: float) -> float:
            refit = self._refit(rho, np.sqrt(1 - rho**2) * second[0] - sign * rho * second[1], 0.0)
            if rho * self._value_in(refit) >= 0:
                return self._excess(refit)
            # The constraint also holds at -rho, which lies beyond a standard deviation of 0.
            del self.refits[rho]
            return self.critical

        low = find_root(excess, self.estimate, -_CORRELATION_STEP, tolerance=_TOLERANCE, end=-1.0)
        high = find_root(excess, self.estimate, _CORRELATION_STEP, tolerance=_TOLERANCE, end=1.0)
        return low, high

    def _root_entries(self, effect: int) -> Array:
        """The first two entries in its term of an effect's row of basis @ Λ, as combinations of the parameters."""
        structure = self.objective.structure
        selectors = np.zeros((structure.effects, structure.effects, self.objective.size))
        selectors[structure.entries] = np.eye(self.objective.size)[-structure.size :]
        start = _span_of(structure, self.component).start
        return np.tensordot(self.basis[effect], selectors, 1)[start : start + 2]

    def _value_in(self, estimate: Estimate) -> float:
        return self.component.of(self.basis @ self.objective.structure.root(estimate.parameters))[0]

    def _refit(self, at: float, row: Array, value: float) -> Estimate:
        """The maximum with the component held `at` a value, which is where row @ parameters = value."""
        if at not in self.refits:
            nearest = min(
                self.refits, key=lambda seen: abs(seen - at) if self.refits[seen].converged else np.inf
            )
            self.refits[at] = self.objective.refit(self.refits[nearest], row[None], np.array([value]))
        return self.refits[at]

    def _excess(self, refit: Estimate) -> float:
        """How far the root of the likelihood-ratio statistic lies beyond its critical value."""
        if not refit.converged:
            return np.nan
        return np.sqrt(2 * max(self.maximum.value - refit.value, 0.0)) - self.critical

    def _may_vanish(self, rows: Array) -> bool:
        return self._excess(self.objective.refit(self.maximum, rows, np.zeros(len(rows)))) < 0


def _span_of(structure: Structure, component: Component) -> slice:
    return next(span for span in structure.spans if component.first < span.stop)


def _rotated(
    objective: Marginal, estimate: Estimate, component: Component
) -> tuple[Marginal, Estimate, Array]:
    """The objective and its maximum in the rotated effects, and their `Structure.basis`."""
    structure = objective.structure
    span = _span_of(structure, component)
    if span.stop - span.start == 1:
        return objective, estimate, structure.basis
    rotation = np.eye(structure.effects)
    leading = structure.basis[[component.first, component.second], span].T
    rotation[span, span] = np.linalg.qr(leading, mode="complete")[0]
    rotated = replace(objective, shards=objective.shards.through(partial(_with_rotated_design, rotation)))
    root = lower_root(rotation.T @ structure.root(estimate.parameters))
    start = structure.with_root(estimate.parameters, root) if estimate.null_directions is None else None
    return rotated, rotated.maximise(start=start), structure.basis @ rotation


def _with_rotated_design(rotation: Array, shard: Shard) -> Shard:
    return replace(shard, design=rotation.T @ shard.design, cache={})
