"""Thresholds that are equidistant, or symmetric about their centre (Christensen, 2018).

The free parameters are the first few thresholds themselves. So all are in order whenever those are, and adding
a constant to those adds it to all, just as with flexible thresholds.
"""

from collections.abc import Sequence

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.wording import Fact

STRUCTURES = ("flexible", "equidistant", "symmetric")


def free_thresholds(structure: str, cuts: int) -> int:
    return {"flexible": cuts, "equidistant": min(cuts, 2), "symmetric": cuts // 2 + 1}[structure]


def threshold_matrix(structure: str, cuts: int) -> Array:
    """Every threshold in terms of the free ones, (cuts, free). The entries are whole, and each row sums to 1."""
    free = free_thresholds(structure, cuts)
    matrix = np.eye(cuts, free)
    for cut in range(free, cuts):
        # Each further gap equals the first one, or its own mirror image.
        gap = 0 if structure == "equidistant" else cuts - 1 - cut
        matrix[cut] = matrix[cut - 1] + matrix[gap + 1] - matrix[gap]
    return matrix


def threshold_fact(structure: str, free: Sequence[str]) -> Fact:
    rule = "at the same spacing" if structure == "equidistant" else "with the lower gaps mirrored"
    return "Thresholds", f"{structure}; those above {free[-1]} follow {rule}"
