"""One step of Fisher's scoring for the variance components, which keeps every covariance matrix valid.

The step d maximises score'd - d' information d / 2. From any start, that is Rao's (1971) MINQUE, which in a
balanced design is the restricted maximum likelihood estimate itself.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.uncertainty.matrices import whitening

# With less than this share of maximum likelihood's information, the coefficients have left none.
_NO_INFORMATION = 1e-7
# The constrained step ends when it moves by less than this many standard errors.
_TOLERANCE = 1e-10
_ITERATIONS = 500


@dataclass(frozen=True, eq=False)
class Step:
    """The `change` of the m components.

    The components times `scales` are in standard errors. In those units, the orthonormal columns of `held`
    span the directions in which a variance ends at 0.
    """

    change: Array
    held: Array
    scales: Array

    def covariance_root(self, information: Array, on_boundary: bool = True) -> Array:
        """R (m, k), where RR' is the inverse information. `on_boundary` keeps the held variances at 0."""
        scaled = information / np.outer(self.scales, self.scales)
        if on_boundary and self.held.size:
            projection = np.eye(len(scaled)) - self.held @ self.held.T
            scaled = projection @ scaled @ projection
        eigenvalues, eigenvectors = np.linalg.eigh(scaled)
        known = eigenvalues > _NO_INFORMATION
        return eigenvectors[:, known] / np.sqrt(eigenvalues[known]) / self.scales[:, None]


def undetermined_shares(information: Array, scales: Array) -> Array:
    """How much of each component lies in directions about which the data tell nothing."""
    eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
    return (eigenvectors[:, eigenvalues <= _NO_INFORMATION] ** 2).sum(axis=1)


def partial_information(information: Array, count: int) -> Array:
    """I₂₂ - I₂₁ I₁₁⁻ I₁₂: the information of the last components when the first `count` are unknown too."""
    if not count:
        return information
    sizes = np.sqrt(np.maximum(information.diagonal()[:count], 1e-300))
    inverse_root = whitening(information[:count, :count] / np.outer(sizes, sizes)) / sizes
    explained = inverse_root @ information[:count, count:]
    return information[count:, count:] - explained.T @ explained


def with_efficiency(information: Array, count: int, efficiency: float) -> Array:
    """The information with only this share left of that on the components after the first `count`."""
    reduced = information.copy()
    reduced[count:, count:] -= (1 - efficiency) * partial_information(information, count)
    return reduced


@dataclass(frozen=True, eq=False)
class Cone:
    """The valid components. Each of `matrices` holds the indices of those that make up one covariance matrix."""

    matrices: list[Array]

    def scales(self, information: Array) -> Array:
        """About one over each component's standard error, in a form that keeps the cone's shape.

        An entry off the diagonal counts twice in its matrix's norm, and so has the factor √2.
        """
        scales = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1.0))
        for indices in self._larger:
            diagonal = scales[indices.diagonal()]
            scales[indices] = np.sqrt(np.outer(diagonal, diagonal)) * _norm_weights(len(indices))
        return scales

    @cached_property
    def _single(self) -> Array:
        return np.array([indices.item() for indices in self.matrices if len(indices) == 1], np.intp)

    @cached_property
    def _larger(self) -> list[Array]:
        return [indices for indices in self.matrices if len(indices) > 1]

    def nearest(self, point: Array) -> Array:
        """The nearest valid point, in the units of `scales`. Negative eigenvalues become 0."""
        nearest = point.copy()
        nearest[self._single] = np.maximum(point[self._single], 0)
        for indices in self._larger:
            weights = _norm_weights(len(indices))
            eigenvalues, eigenvectors = np.linalg.eigh(point[indices] / weights)
            if eigenvalues[0] < 0:
                nearest[indices] = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T * weights
        return nearest

    def normals(self, point: Array) -> Array:
        """Orthonormal columns that span the moves which would give a variance to a direction that has none."""
        normals = []
        for indices in self.matrices:
            weights = _norm_weights(len(indices))
            eigenvalues, eigenvectors = np.linalg.eigh(point[indices] / weights)
            null = eigenvectors[:, eigenvalues < _TOLERANCE].T
            for position, first in enumerate(null):
                for second in null[: position + 1]:
                    normal = np.zeros(len(point))
                    normal[indices] = (np.outer(first, second) + np.outer(second, first)) * weights
                    normals.append(normal / np.linalg.norm(normal))
        return np.reshape(normals, (-1, len(point))).T


def _norm_weights(size: int) -> Array:
    return np.where(np.eye(size, dtype=bool), 1.0, np.sqrt(2))


def scoring_step(cone: Cone, start: Array, score: Array, information: Array, scales: Array) -> Step:
    """The step from the components `start`."""
    information = information / np.outer(scales, scales)
    score = score / scales
    start = start * scales
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    known = eigenvalues > _NO_INFORMATION
    basis = eigenvectors[:, known]
    free_end = start + basis @ (score @ basis / eigenvalues[known])
    end = cone.nearest(free_end)
    held = np.zeros((len(end), 0))
    if not np.array_equal(end, free_end):
        end = _nearest_in_metric(cone, free_end, basis, eigenvalues[known]) if known.any() else end
        held = cone.normals(end)
    return Step((end - start) / scales, held, scales)


def _nearest_in_metric(cone: Cone, target: Array, basis: Array, eigenvalues: Array) -> Array:
    """The valid point nearest to `target`, in the metric with these eigenpairs.

    By the alternating direction method of multipliers (Boyd and others, 2011).
    """
    penalty = np.sqrt(eigenvalues[0] * eigenvalues[-1])
    pull = (basis * (eigenvalues / (eigenvalues + penalty))) @ basis.T
    valid = cone.nearest(target)
    multipliers = (basis * (eigenvalues / penalty)) @ basis.T @ (target - valid)
    for _ in range(_ITERATIONS):
        anchor = valid - multipliers
        free = anchor + pull @ (target - anchor)
        previous = valid
        valid = cone.nearest(free + multipliers)
        multipliers += free - valid
        if np.abs(free - valid).max() + np.abs(valid - previous).max() < _TOLERANCE:
            break
    return valid
