"""How the conditional variance of a known group's effects moves with the variance components.

With C the conditional covariance of a row's effects and Σ their covariance, z'C z changes by k' dΣ k, where
k = Σ⁻¹C z is the part of z that the group's own rows leave unknown. C is homogeneous in Σ and the rows' variance,
which gives its slope in the latter. Shapes: K linear predictors, E effects in a row, n rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.effects import Effects
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.uncertainty.components.group_entries import symmetric
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.matrices import matrix_power


@dataclass(frozen=True, eq=False)
class ConditionalSlopes:
    """For a fit with the adjusted `components`, whose working effects have the `covariance` Σ."""

    structure: Structure
    covariance: Array
    components: VarianceComponents

    def unknown_parts(self, design: Array, conditional: Sequence[Effects], groups: Sequence[Array]) -> Array:
        """k (K, E, n) for the working effects, from the `design` as written. Without a variance it is z itself."""
        structure = self.structure
        products = np.zeros(design.shape)
        for span, effects, indices in zip(structure.grouping_spans, conditional, groups, strict=True):
            blocks = effects.covariances[indices]
            products[:, span] += np.einsum("nef,kfn->ken", blocks, design)
            products[:, span.stop :] += np.einsum("nef,ken->kfn", blocks[:, :, span.stop :], design[:, span])
        working = structure.basis.T @ design
        learnt = self.covariance @ working - np.linalg.inv(structure.basis) @ products
        unknown = working - matrix_power(self.covariance, -1) @ learnt
        for span, indices in zip(structure.grouping_spans, groups, strict=True):
            unknown[:, span] *= indices >= 0
        return unknown

    def change(self, unknown: Array, conditional: Array, move: Array) -> Array:
        """What a `move` (m + 1,) of the components adds to the rows' `conditional` covariances (K, K, n)."""
        of_rows = move[-1]
        of_groups = symmetric(self.structure, move[:-1]) - of_rows * self.covariance
        return np.einsum("ken,men->kmn", unknown, of_groups @ unknown) + of_rows * conditional
