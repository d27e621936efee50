"""A unit's leverage, and the adjustment of its score that undoes the fit's pull towards it.

Let the whole information be I = Σ I_g, with I⁻¹ = L L'. Unit g's leverage is M_g = L' I_g L, whose eigenvalues
lie between 0 and 1. At the estimate its score u_g has the variance M_g - M_g² in place of M_g, so that the
plain sandwich is too small. Multiplying by (1 - M_g)^-½ removes that bias (Bell and McCaffrey, 2002), and
(1 - M_g)⁻¹ gives the jackknife. For a single row of a GLM, M_g's one eigenvalue is the usual hat value.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom
from oddsmith.uncertainty.sandwich.bell_mccaffrey import BellMcCaffrey

# A leverage this close to 1 belongs to a direction that only its unit informs, where no residual is left.
_FULL_LEVERAGE = 1 - 1e-8
# Below this norm, a few terms of the binomial series are cheaper than an eigendecomposition.
_SMALL_LEVERAGE = 0.05
_SERIES_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class ScoreScatter:
    """A sandwich over one kind of unit.

    Attributes:
        matrix: The covariance of the parameters.
        count: The number of units.
        unseen: The part of the model-based covariance that lies where single units have full leverage. No
            residual shows it, so `matrix` lacks it. None if there is no such part, or it was not looked for.
        df: Bell and McCaffrey's degrees of freedom, if they were asked for.
    """

    matrix: Array
    count: float
    unseen: Array | None = None
    df: DegreesOfFreedom | None = None

    def of_first(self, size: int) -> "ScoreScatter":
        """That of the first `size` parameters."""
        unseen = None if self.unseen is None else self.unseen[:size, :size]
        df = replace(self.df, root=self.df.root[:size]) if isinstance(self.df, BellMcCaffrey) else self.df
        return ScoreScatter(self.matrix[:size, :size], self.count, unseen, df)


class Adjustment(NamedTuple):
    """(1 - M)^power on the eigenvalues below 1, and the projection onto the others. Both are (G, P, P)."""

    factors: Array
    unseen: Array


def adjustment(leverages: Array, power: float) -> Adjustment:
    """That of each of the `leverages` (G, P, P), with the generalised inverse (Pustejovsky and Tipton, 2018)."""
    norms = np.sqrt(np.einsum("gij,gij->g", leverages, leverages))
    small = norms < _SMALL_LEVERAGE
    factors = np.empty(leverages.shape)
    factors[small] = _binomial_series(leverages[small], power, norms[small].max(initial=0.0))
    eigenvalues, eigenvectors = np.linalg.eigh(leverages[~small])
    is_full = eigenvalues > _FULL_LEVERAGE
    scales = np.where(is_full, 0.0, np.where(is_full, 1.0, 1 - eigenvalues) ** power)
    factors[~small] = eigenvectors * scales[:, None] @ eigenvectors.mT
    unseen = np.zeros(leverages.shape)
    if is_full.any():
        unseen[~small] = eigenvectors * is_full[:, None] @ eigenvectors.mT
    return Adjustment(factors, unseen)


def _binomial_series(leverages: Array, power: float, norm: float) -> Array:
    """(1 - M)^power = 1 - power M (1 + (1 - power) M / 2 (1 + ...)), by Horner's rule."""
    identity = np.eye(leverages.shape[1])
    terms = int(np.log(_SERIES_ERROR) / np.log(max(norm, _SERIES_ERROR)))
    total = np.broadcast_to(identity, leverages.shape)
    for k in range(terms, 0, -1):
        total = identity + (k - 1 - power) / k * (leverages @ total)
    return total
