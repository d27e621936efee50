"""Intervals for the standard deviations and correlations of group effects that hold with few groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.multilevel.variances import Component
from oddsmith.uncertainty.components.group_entries import symmetric
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.wald import critical_value, require_level

# Stands for an infinite variance, where a ratio of two would be undefined.
_LARGEST_VARIANCE = 1e100


@dataclass(frozen=True, eq=False)
class VarianceIntervals:
    """They rest on the adjusted `components`, and are stretched where need be to hold the estimate itself."""

    structure: Structure
    parameters: Array
    components: VarianceComponents

    def bounds(self, component: Component, estimate: float, level: float) -> Array:
        if component.kind == "sd":
            low, high = np.sqrt(self._variance_bounds(self._weights[component.first, component.first], level))
        else:
            low, high = self._correlation_bounds(component.first, component.second, level)
        return np.array([np.fmin(low, estimate), np.fmax(high, estimate)])

    def extremes(self, level: float) -> Iterator[list[Array]]:
        """For each grouping and predictor, the parameters with the variance that it adds at each of its bounds."""
        structure = self.structure
        root = structure.root(self.parameters)
        rows, columns = structure.entries
        groupings = np.concatenate([np.full(term.size, term.grouping) for term in structure.terms])
        predictors = np.concatenate(
            [np.arange(term.size) * structure.loaded // term.size for term in structure.terms]
        )
        for grouping, predictor in product(range(len(structure.groupings)), range(structure.loaded)):
            chosen = (groupings == grouping) & (predictors == predictor)
            variance = np.sum(root[chosen] ** 2)
            low, high = self._variance_bounds(1.0 * (chosen[rows] & (rows == columns)), level)
            # The working columns are orthonormal, so only the sum of the squares in these rows matters.
            unit = np.diag(chosen / np.sqrt(chosen.sum()))
            bounds = min(low, variance), np.clip(high, variance, _LARGEST_VARIANCE)
            yield [
                structure.with_root(self.parameters, root * ~chosen[:, None] + np.sqrt(bound) * unit)
                for bound in bounds
            ]

    @cached_property
    def _adjusted(self) -> Array:
        root = self.structure.root(self.parameters)
        return (root @ root.T)[self.structure.entries] + self.components.change[:-1]

    @cached_property
    def _weights(self) -> Array:
        """The covariances of the effects as written, as combinations (E, E, m) of the working ones' entries."""
        basis = self.structure.basis
        return np.moveaxis(basis @ symmetric(self.structure, np.eye(self.structure.size)) @ basis.T, 0, -1)

    def _df(self, weights: Array) -> float:
        """Those of a total variance with these `weights` on the entries, by Satterthwaite's formula."""
        variance = weights @ self.components.covariance @ weights
        return float(2 * (weights @ self.components.totals) ** 2 / variance) if variance > 0 else 0.0

    def _variance_bounds(self, weights: Array, level: float) -> Array:
        """The χ² interval of the total variance, less the part of it that is error.

        In a balanced one-way design this is the interval of the mean square between groups.
        """
        from scipy.special import chdtri

        df = self._df(weights)
        if not df > 0:
            return np.array([0.0, np.inf])
        total = weights @ self.components.totals
        error = total - weights @ self._adjusted
        tail = (1 - require_level(level)) / 2
        with np.errstate(divide="ignore"):
            return np.maximum(total * df / chdtri(df, np.array([tail, 1 - tail])) - error, 0)

    def _correlation_bounds(self, first: int, second: int, level: float) -> tuple[float, float]:
        """The rho at which Σ12 - rho √(Σ11 Σ22) is within t standard errors of 0 (Fieller, 1954).

        If either variance may be 0, then any correlation may be.
        """
        of_variances = self._weights[[first, second], [first, second]]
        if not all(self._variance_bounds(weights, level)[0] > 0 for weights in of_variances):
            return -1.0, 1.0
        variances = of_variances @ self._adjusted
        scale = np.sqrt(variances.prod())
        gradients = np.array([self._weights[first, second], scale / 2 / variances @ of_variances])
        estimates = gradients @ self._adjusted
        critical = critical_value(level, min(map(self._df, of_variances)))
        form = (
            np.outer(estimates, estimates)
            - critical**2 * gradients @ self.components.covariance @ gradients.T
        )
        if not form[1, 1] > 0:
            return -1.0, 1.0
        half_width = np.sqrt(max(form[0, 1] ** 2 - form[0, 0] * form[1, 1], 0.0))
        low, high = np.clip((form[0, 1] + np.array([-half_width, half_width])) / form[1, 1], -1, 1)
        return low, high
