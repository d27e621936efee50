"""The likelihood ratio for a group term, where the counts are overdispersed within the groups."""

import math

from oddsmith.fitting.fitted import Fitted
from oddsmith.uncertainty.components.residual import Overdispersion

# Newton's method on a convex function, from above, needs far fewer.
_ITERATIONS = 50


def allowing_for_overdispersion(ratio: float, small: Fitted, large: Fitted) -> float:
    """The `ratio` for the group terms that `large` adds, without the part that overdispersion explains.

    For G groups of one size, the ratio is G (w - 1 - log w), where w is the variance between groups over
    that which the model expects by chance. Rows that vary phi times too much multiply the latter by phi.
    """
    components = large.covariance.components
    if components is None or large.groups is None or Overdispersion.of(large.model.distribution) is None:
        return ratio
    structure = large.groups.structure
    shared = {term.text for term in small.problem.formula.right.groups}
    counts = [
        structure.groupings[term.grouping].count for term in structure.terms if term.term.text not in shared
    ]
    phi = 1 + float(components.change[-1])
    if not (counts and ratio > 0 and phi > 1):
        return ratio
    groups = min(counts)
    spread = max(_variance_ratio(ratio / groups) / phi, 1.0)
    return groups * (spread - 1 - math.log(spread))


def _variance_ratio(gain: float) -> float:
    """The w above 1 at which w - 1 - log w is the `gain`."""
    spread = 2 + 2 * gain
    for _ in range(_ITERATIONS):
        spread -= (spread - 1 - math.log(spread) - gain) / max(1 - 1 / spread, 1e-8)
    return spread
