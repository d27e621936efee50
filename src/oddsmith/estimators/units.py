"""The independent units of an estimating equation, with the scores and information that a sandwich needs.

Shapes: n rows, K linear predictors in each, P parameters, G units.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Item, Partitions
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors


@dataclass(frozen=True, eq=False)
class UnitBlock:
    """Rows in which unit g runs from starts[g] up to starts[g + 1].

    With J a row's design, a unit's score is the sum of J' `gradients` (K, n) over its rows, and its
    information the sum of J' `information` J, which is (K, K, n), or None if it was not asked for.

    `repeats` (G,) says how many identical units each stands for. Sampling weights multiply the gradients and
    the information.
    """

    predictors: LinearPredictors
    gradients: Array
    information: Array | None
    starts: Array
    repeats: Array

    @classmethod
    def of_design(
        cls,
        design: Array,
        gradients: Array,
        information: Array,
        starts: Array,
        repeats: Array | None = None,
    ) -> "UnitBlock":
        """From a dense `design` (P, n), and one gradient and one information (n,) for each of its rows.

        The rows need not be the data's. Any that add up to each unit's score and information will do: those
        of a cluster after whitening, those of a matched set after centring, or a root of its information.
        """
        return cls(
            LinearPredictors([(Matrix.of_dense(design), 0)], {}, len(design)),
            gradients[None],
            information[None, None],
            starts,
            np.ones(len(starts) - 1) if repeats is None else repeats,
        )

    def __len__(self) -> int:
        return len(self.repeats)

    @property
    def unit_of_row(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))


class IndependentUnits(ABC):
    """Units whose scores sum to zero at the estimate, and whose informations sum to the estimate's."""

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @property
    def are_totalled_in_parts(self) -> bool:
        """Whether `totals` may add up several parts of one unit. Such units have no repeats."""
        return False

    def for_leverages(self, inverse: Array, power: float) -> tuple["IndependentUnits", Array]:
        """The units whose scores are to be multiplied by (1 - leverage)^power, with their inverse information.

        They may have further parameters after the estimate's, which were eliminated but still have leverage.
        """
        return self, inverse

    @abstractmethod
    def sum(self, of_blocks: Callable[[Iterator[UnitBlock]], Sequence[Any]]) -> list[Any]:
        """The sums of what `of_blocks` returns for each partition's blocks, which never cut a unit."""

    @abstractmethod
    def count_if_few(self, most: int) -> int | None:
        """How many units there are, unless that is more than `most`. Repeats count once."""

    @abstractmethod
    def totals(self, of_block: Callable[[UnitBlock], Array]) -> Array:
        """For each of a few units, its row of `of_block`, which is (units in the block, width)."""


# The units for one way of clustering, given its columns. With none, they are the estimator's smallest.
UnitsOf: TypeAlias = Callable[[tuple[str, ...]], IndependentUnits]


@dataclass(frozen=True, eq=False)
class WholeUnits(IndependentUnits, Generic[Item]):
    """`count` units in `parts` that never cut one. `blocks_of` goes to the parts, so it must not hold them."""

    parts: Partitions[Item]
    blocks_of: Callable[[Item], Iterator[UnitBlock]]
    count: int
    width: int

    @property
    def parameter_count(self) -> int:
        return self.width

    def sum(self, of_blocks: Callable[[Iterator[UnitBlock]], Sequence[Any]]) -> list[Any]:
        blocks_of = self.blocks_of
        return self.parts.sum(lambda part: of_blocks(blocks_of(part)))

    def count_if_few(self, most: int) -> int | None:
        return self.count if self.count <= most else None

    def totals(self, of_block: Callable[[UnitBlock], Array]) -> Array:
        blocks_of = self.blocks_of
        by_part = self.parts.map(lambda part: [of_block(block) for block in blocks_of(part)])
        return np.concatenate([rows for by_block in by_part for rows in by_block])
