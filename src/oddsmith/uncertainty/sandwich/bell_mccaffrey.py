"""The degrees of freedom of the bias-reduced sandwich, under the working model.

The sandwich is the sum of ũ_g ũ_g' over the adjusted scores. With B_g = M_g (1 - M_g)^-½ (see `leverage`),
Cov(ũ_g, ũ_h) is Γ_gg = M_g within a unit and Γ_gh = -B_g B_h between two. If the scores are normal, the
estimated variance of a combination a then has the mean a'a and the variance 2 ΣΣ (a'Γ_gh a)², to which a
scaled χ² is matched (Bell and McCaffrey, 2002). For several combinations a Wishart distribution is matched,
which gives Hotelling's T² (Tipton and Pustejovsky, 2015).

Shapes: G units, P parameters, r of them free, q combinations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.uncertainty.degrees_of_freedom import (
    ByCoefficient,
    DegreesOfFreedom,
    FReference,
    LeverageBound,
    VarianceMoments,
    capped,
    hotelling,
)
from oddsmith.uncertainty.matrices import whitening

# The moments of a covariance take r⁴ / 4 numbers, which for this many parameters is two megabytes of JSON.
_MOST_FOR_MOMENTS = 24
# How many numbers the arrays for one batch of combinations may hold.
_BATCH_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class BellMcCaffrey(DegreesOfFreedom):
    """From each unit's matrices, in the coordinates a = `root`' c in which the information is the identity.

    Attributes:
        within: (G, r, r) Γ_gg.
        between: (G, r, r) B_g.
        repeats: (G,) How many identical units each stands for.
        most: The df of a combination whose variance is known as well as any can be.
    """

    root: Array
    within: Array
    between: Array
    repeats: Array
    layout: Layout
    most: float

    def each(self, contrasts: Array) -> Array:
        batch = max(_BATCH_VALUES // max(self.within[:, 0].size, 1), 1)
        whitened = contrasts @ self.root
        return np.concatenate(
            [self._each(whitened[k : k + batch]) for k in range(0, max(len(whitened), 1), batch)]
        )

    def _each(self, whitened: Array) -> Array:
        diagonal = np.einsum("gqi,qi->qg", whitened @ self.within, whitened)
        factors = (whitened @ self.between).transpose(1, 0, 2)
        squared_lengths = np.einsum("qgi,qgi->qg", factors, factors)
        factors = factors * np.sqrt(self.repeats)[:, None]
        # Both products have the same sum of squares, so the smaller is taken.
        products = factors.mT @ factors if factors.shape[2] < factors.shape[1] else factors @ factors.mT
        half_variance = (diagonal**2 - squared_lengths**2) @ self.repeats + (products**2).sum(axis=(1, 2))
        mean = (whitened**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return capped(mean**2 / np.maximum(half_variance, 0), self.most)

    def joint(self, contrasts: Array) -> FReference:
        if len(contrasts) == 1:
            return FReference(float(self.each(contrasts)[0]))
        if isinstance(self.portable, VarianceMoments):
            return self.portable.joint(contrasts)
        whitened = contrasts @ self.root
        whitened = whitening(whitened @ whitened.T) @ whitened
        factors = whitened @ self.between
        total = self.repeats @ (
            _entry_variances(whitened @ self.within @ whitened.T) - _entry_variances(factors @ factors.mT)
        )
        for repeats, factor in zip(self.repeats, factors, strict=True):
            total += repeats * self.repeats @ _entry_variances(factors @ factor.T)
        return hotelling(len(whitened), total, self.most)

    @cached_property
    def portable(self) -> DegreesOfFreedom:
        rank = self.root.shape[1]
        if rank > _MOST_FOR_MOMENTS:
            return self._by_coefficient()
        # Σ_gh Γ_gh[i, k] Γ_gh[j, l], with the terms of -B_g B_h for g = h taken out again.
        squares = self.between @ self.between
        pairs = self._kronecker_sum(self.between)
        products = self._kronecker_sum(self.within) - self._kronecker_sum(squares) + pairs @ pairs
        products = products.reshape(rank, rank, rank, rank)
        rows, columns = np.tril_indices(rank)
        covariance = (products + products.transpose(0, 1, 3, 2))[rows, columns][:, rows, columns]
        return VarianceMoments(np.ascontiguousarray(self.root), np.ascontiguousarray(covariance), self.most)

    def _by_coefficient(self) -> ByCoefficient:
        """Its bound is ΣΣ (a'Γ_gh a)² ≤ a'(ΣΣ Γ_gh Γ_hg) a, for a of length 1."""
        covariance = self.root @ self.root.T
        df = self.each(self.layout.working_combinations(np.eye(self.layout.size)))
        squares = self.between @ self.between
        of_others = np.tensordot(self.repeats, squares, 1) - squares
        products = self.within @ self.within + self.between @ of_others @ self.between
        weighted = self.root @ np.tensordot(self.repeats, products, 1) @ self.root.T
        bound = LeverageBound(covariance, weighted)
        return ByCoefficient(self.layout, self.layout.variances(covariance), df, self.most, bound)

    def _kronecker_sum(self, matrices: Array) -> Array:
        """Σ_g A_g ⊗ A_g, whose entry [(i, j), (k, l)] is Σ_g A_g[i, k] A_g[j, l]."""
        count, rank, _ = matrices.shape
        flat = matrices.reshape(count, rank * rank)
        products = (flat.T * self.repeats @ flat).reshape(rank, rank, rank, rank)
        return products.transpose(0, 2, 1, 3).reshape(rank * rank, rank * rank)


def _entry_variances(covariances: Array) -> Array:
    """(tr Γ)² + tr Γ² for each Γ (G, q, q): what a pair of units adds to the variances of all the entries."""
    return np.einsum("gii->g", covariances) ** 2 + np.einsum("gij,gji->g", covariances, covariances)
