"""How well a variance is itself estimated: the degrees of freedom of t and F tests.

Shapes: q linear combinations of P working parameters are the rows of `contrasts` (q, P).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array


class FReference(NamedTuple):
    """Wald's χ² for q hypotheses, times `scale` and over q, has the F distribution on q and `df`."""

    df: float
    scale: float = 1.0


class DegreesOfFreedom(ABC):
    @property
    def constant(self) -> float | None:
        """The one figure that serves every combination, if there is one. Their gradients are then not needed."""
        return None

    @abstractmethod
    def each(self, contrasts: Array) -> Array:
        """Those of each combination's t statistic, (q,)."""

    @abstractmethod
    def joint(self, contrasts: Array) -> FReference:
        """The reference distribution for testing all the combinations at once."""


@dataclass(frozen=True)
class Constant(DegreesOfFreedom):
    """The same for every combination, as the residual degrees of freedom are in least squares."""

    df: float

    @property
    def constant(self) -> float:
        return self.df

    def each(self, contrasts: Array) -> Array:
        return np.full(len(contrasts), float(self.df))

    def joint(self, contrasts: Array) -> FReference:
        return FReference(self.df)


# The normal and χ² distributions.
LARGE_SAMPLE = Constant(np.inf)
