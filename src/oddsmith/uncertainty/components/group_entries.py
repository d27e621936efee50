"""From the parameters Λ, in which a multilevel model is fitted, to the entries of Σ = ΛΛ'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate
from oddsmith.uncertainty.matrices import matrix_power, whitening


def symmetric(structure: Structure, entries: Array) -> Array:
    """The matrices (..., E, E) that have these `entries` (..., m) on and below their diagonal."""
    rows, columns = structure.entries
    matrices = np.zeros((*entries.shape[:-1], structure.effects, structure.effects))
    matrices[..., rows, columns] = matrices[..., columns, rows] = entries
    return matrices


@dataclass(frozen=True, eq=False)
class GroupEntries:
    """The m entries of Σ at an `estimate`, which come in the order of those of Λ."""

    structure: Structure
    estimate: Estimate

    @cached_property
    def _root(self) -> Array:
        return self.structure.root(self.estimate.parameters)

    @cached_property
    def _indices(self) -> Array:
        """Which entry each element (E, E) of Σ is."""
        return symmetric(self.structure, np.arange(self.structure.size)).astype(np.intp)

    @property
    def matrices(self) -> list[Array]:
        """The same for each term's block."""
        return [self._indices[span, span] for span in self.structure.spans]

    @property
    def diagonal_parameters(self) -> Array:
        """Where the diagonal of Λ lies among all the parameters."""
        return len(self.estimate.parameters) - self.structure.size + self._indices.diagonal()

    @property
    def values(self) -> Array:
        return (self._root @ self._root.T)[self.structure.entries]

    @cached_property
    def jacobian(self) -> Array:
        """The derivatives (m, m) of the entries of Σ in those of Λ."""
        rows, columns = self.structure.entries
        first = (rows[:, None] == rows) * self._root[columns[:, None], columns]
        second = (columns[:, None] == rows) * self._root[rows[:, None], columns]
        return first + second

    @property
    def score(self) -> Array:
        """The log-likelihood's gradient U in Σ, which is 0 but in the directions that have no variance.

        In a column of Λ that is 0, the Hessian is 2 U. That and U Λ = 0 give the whole of U.
        """
        root = self._root
        is_zero = root.diagonal() == 0
        if not is_zero.any():
            return np.zeros(self.structure.size)
        zeros = np.flatnonzero(is_zero)
        diagonal = self.diagonal_parameters[zeros]
        entries = len(self.estimate.parameters) - self.structure.size + self._indices[np.ix_(zeros, zeros)]
        same_term = symmetric(self.structure, np.ones(self.structure.size))[np.ix_(zeros, zeros)]
        lower = np.tril(-self.estimate.information[entries, diagonal] / 2 * same_term)
        null = np.linalg.inv(root + np.diag(1.0 * is_zero))[zeros]
        gradient = null.T @ (lower + np.tril(lower, -1).T) @ null
        rows, columns = self.structure.entries
        return gradient[rows, columns] * np.where(rows == columns, 1, 2)

    def totals_with_covariance(
        self, information: Array, *, traces: Array, gain: Array, covariance: Array, observed: Array
    ) -> tuple[Array, Array]:
        """`VarianceComponents.totals` and `.covariance`, term by term.

        A term's total S solves information S = `traces`, which are trace(P V_i) / 2 and rise by `gain` in the
        adjustment. The working model's `covariance` of its entries grows with S². It gives way to the
        `observed` one of Λ wherever that is larger, as it is in small groups of binary rows.
        """
        totals = np.zeros(len(traces))
        adjusted = np.zeros(covariance.shape)
        observed = self.jacobian @ observed @ self.jacobian.T
        for span in self.structure.spans:
            indices = self.structure.parameters_of(span)
            block = np.ix_(indices, indices)
            inverse = matrix_power(information[block], -1)
            totals[indices] = inverse @ (traces + gain)[indices]
            size = traces[indices] @ inverse @ traces[indices]
            growth = traces[indices] @ totals[indices] / size if size > 0 else 1.0
            adjusted[block] = growth**2 * _larger(covariance[block], observed[block])
        return totals, adjusted


def _larger(first: Array, second: Array) -> Array:
    """In the directions that are uncorrelated under both covariances, the larger of their two variances."""
    if len(first) == 1:
        return np.maximum(first, second)
    whitened = whitening(first)
    ratios, directions = np.linalg.eigh(whitened @ second @ whitened.T)
    root = first @ whitened.T @ directions
    return (root * np.maximum(ratios, 1)) @ root.T
