"""Solving with an information matrix that may not be positive definite."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.factorisation import factorised

# A pivot is the share of a diagonal entry that elimination leaves. Above the first of these it is clearly
# positive. Below the second it is rounding error, and the Cholesky factor is of no use.
_CLEAR_PIVOT = 1e-11
_USABLE_PIVOT = 1e-14
# Eigenvalues of a matrix with a unit diagonal are raised to this, which bounds the length of a step.
_LEAST_EIGENVALUE = 1e-12
# A component of the gradient below this share of the largest is rounding error.
_NEGLIGIBLE_COMPONENT = 1e-13
# A diagonal entry is scaled as if it were at least this share of the largest, so that noise is not blown up.
_LEAST_DIAGONAL = 1e-18


class Curvature:
    """H⁻¹ g, by Cholesky's method where H is positive definite.

    Elsewhere each eigenvalue is replaced by its absolute value, so that the step still goes uphill
    (Nocedal and Wright, 2006, section 3.4).
    """

    def __init__(self, information: Array) -> None:
        factor = factorised(information)
        pivot = 0.0 if factor is None else factor.pivot
        self.definite = bool(pivot > _CLEAR_PIVOT)
        self._factor = factor if pivot > _USABLE_PIVOT else None
        if self._factor is None:
            diagonal = np.abs(information.diagonal())
            self._scales = 1 / np.sqrt(np.maximum(diagonal, _LEAST_DIAGONAL * diagonal.max() + 1e-200))
            scaled = np.nan_to_num(information * self._scales * self._scales[:, None])
            eigenvalues, self._eigenvectors = np.linalg.eigh(scaled)
            self._eigenvalues = np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE)

    def solve(self, gradient: Array) -> Array:
        if self._factor is not None:
            return self._factor.solve(gradient)
        components = self._eigenvectors.T @ (self._scales * gradient)
        # Rounding error must not send the step along a direction in which nothing changes.
        components[np.abs(components) < _NEGLIGIBLE_COMPONENT * np.abs(components).max()] = 0
        return self._scales * (self._eigenvectors @ (components / self._eigenvalues))
