"""The covariances, given the data, between the effects of groupings that are crossed (Henderson, 1975).

They matter to a prediction, since the data fix the sum of two crossed effects far better than either. New rows
can pair any two groups, so they are kept as factors: Cov(a, b) = F_a F_b', where F is the last columns of L'⁻¹.

With very many groups, F keeps only its leading principal components. Those hold the shifts that one grouping
can trade with another, which are most of the covariance.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.cholesky import Cholesky
from oddsmith.estimators.multilevel.structure import Structure, consecutive_slices

# How many numbers the factors may hold in memory, which take 40 MB.
_MOST_IN_MEMORY = 5_000_000
# The shifts have far larger variances than the other components, so a few power iterations find them.
_ITERATIONS = 3


class CrossedCovariances(ABC):
    @abstractmethod
    def within(self, numbers: int) -> tuple[Array, ...]:
        """Each grouping's factors (groups, width, rank), with about this many numbers in all at most."""

    @cached_property
    def factors(self) -> tuple[Array, ...]:
        """Worked out when a prediction first needs them, since that can take as long as the fit."""
        return self.within(_MOST_IN_MEMORY)


@dataclass(frozen=True, eq=False)
class StoredCovariances(CrossedCovariances):
    """Those of a saved model."""

    stored: tuple[Array, ...]

    def within(self, numbers: int) -> tuple[Array, ...]:
        return self.stored


@dataclass(frozen=True, eq=False)
class ShardFactor:
    """A shard's Cholesky factor L, and for each grouping the codes of its groups and where their effects lie."""

    factor: Cholesky
    group_codes: tuple[Array, ...]
    effect_spans: tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class FactoredCovariances(CrossedCovariances):
    """Those of a fit. `root` takes standard normal effects to those of the columns as written."""

    structure: Structure
    root: Array
    shards: Sequence[ShardFactor]

    def within(self, numbers: int) -> tuple[Array, ...]:
        structure = self.structure
        shapes = [
            (grouping.count, width)
            for grouping, width in zip(structure.groupings, structure.widths, strict=True)
        ]
        crossed = np.array([shard.factor.pattern.dense for shard in self.shards])
        share = min(numbers / sum(count * width for count, width in shapes) / crossed.sum(), 1)
        ranks = np.ceil(share * crossed).astype(int).tolist()
        factors = tuple(np.zeros((*shape, sum(ranks))) for shape in shapes)
        # Shards are independent, so each has columns of its own.
        for shard, rank, columns in zip(self.shards, ranks, consecutive_slices(ranks), strict=True):
            components = _principal_components(shard.factor, rank)
            for index, span in enumerate(structure.grouping_spans):
                codes = shard.group_codes[index]
                standard = components[shard.effect_spans[index]].reshape(len(codes), -1, rank)
                factors[index][codes, :, columns] = self.root[span, span] @ standard
        return factors


def _principal_components(factor: Cholesky, rank: int) -> Array:
    """L'⁻¹ (0, Q), for orthonormal Q that nearly maximise its size (Halko, Martinsson and Tropp, 2011)."""
    pattern = factor.pattern

    def spread(directions: Array) -> Array:
        return factor.backward(np.concatenate([np.zeros((pattern.sparse, rank)), directions]))

    if rank == pattern.dense:
        return spread(np.eye(rank))
    directions = np.random.default_rng(0).normal(size=(pattern.dense, rank))
    for _ in range(_ITERATIONS):
        directions = np.linalg.qr(factor.forward(spread(directions))[pattern.sparse :])[0]
    return spread(directions)
