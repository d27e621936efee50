"""Functions of symmetric matrices that may be singular."""

import numpy as np

from oddsmith.data.columns import Array

# An eigenvalue below this share of the largest is rounding error.
_NEGLIGIBLE_EIGENVALUE = 1e-13


def positive_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues that are clearly positive, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    positive = eigenvalues > _NEGLIGIBLE_EIGENVALUE * eigenvalues.max(initial=0.0)
    return eigenvalues[positive], eigenvectors[:, positive]


def matrix_power(matrix: Array, exponent: float) -> Array:
    """A power, within the span of the positive eigenvalues."""
    eigenvalues, eigenvectors = positive_eigenpairs(matrix)
    return eigenvectors * eigenvalues**exponent @ eigenvectors.T


def whitening(covariance: Array) -> Array:
    """W (rank, size), such that W covariance W' is the identity."""
    eigenvalues, eigenvectors = positive_eigenpairs(covariance)
    return (eigenvectors / np.sqrt(eigenvalues)).T


def positive_part(matrix: Array, covariance: Array) -> Array:
    """The matrix without its negative eigenvalues relative to `covariance`, so that no coding matters."""
    eigenvalues, eigenvectors = positive_eigenpairs(covariance)
    whitened = eigenvectors / np.sqrt(eigenvalues)
    ratios, directions = np.linalg.eigh(whitened.T @ matrix @ whitened)
    negative = eigenvectors * np.sqrt(eigenvalues) @ directions[:, ratios < 0]
    return matrix - negative * ratios[ratios < 0] @ negative.T
