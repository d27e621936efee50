"""What a fit knows about the absorbed effects: enough to predict, with or without the fitted rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.diagnostics import listing
from oddsmith.estimators.absorbed.dummies import EXACT, Dummies, WeightedDummies
from oddsmith.estimators.absorbed.rows import AbsorbedFactor
from oddsmith.estimators.supplement import Supplement
from oddsmith.families.wording import Fact
from oddsmith.formula import Term
from oddsmith.model.problem import Problem


@dataclass(frozen=True, eq=False)
class AbsorbedEffects(Supplement):
    """The effects of all the levels of `factors`, in turn, as they go with the working coefficients.

    Attributes:
        values: (L,) One of the many solutions, where some effects are redundant.
        slopes: (P, L) By how much each effect falls as a parameter rises.
        is_informative: (L,) Whether a level has any row that is not separated.
        infinite_levels: (L,) The direction in which levels that have only one outcome run off.
        directions: (d, P + L) Further separating directions of the parameters and the effects. The first of all
            these that moves a row decides its limit.
        null_parameters: (P,) A random mix of the moves that separation leaves undetermined.
        relation_effects: (L,) With these effects, the dummies equal the layout's mix of its aliased relations.
        information: (p, p) That of the main coefficients.
        dummies: The rows' dummies and curvatures. A saved model has them only for a single factor, by level.
    """

    factors: tuple[AbsorbedFactor, ...]
    values: Array
    slopes: Array
    is_informative: Array
    infinite_levels: Array
    directions: Array
    null_parameters: Array
    relation_effects: Array
    information: Array
    dummies: WeightedDummies | None
    # None until `null_effects` is asked for, if the rows are at hand: most fits never need them.
    known_null_effects: Array | None = None

    @property
    def spans(self) -> list[slice]:
        """Each factor's levels among all of them."""
        ends = np.cumsum([len(factor.labels) for factor in self.factors]).tolist()
        return [slice(end - len(factor.labels), end) for factor, end in zip(self.factors, ends, strict=True)]

    @property
    def level_counts(self) -> dict[Term, int]:
        return {Term(grouping.variables): len(labels) for grouping, labels in self.factors}

    def sample_facts(self, problem: Problem) -> list[Fact]:
        assert problem.nuisance is not None
        counts = self.level_counts
        factors = problem.formula.right.nuisance_factors
        text = listing(f"{factor.label} ({counts[factor]:,} levels)" for factor in factors)
        redundant = sum(counts.values()) - problem.nuisance.count
        return [("Absorbed", text + f"; {redundant:,} of these effects redundant" * bool(redundant))]

    @property
    def has_limits(self) -> bool:
        return bool(len(self.directions) or self.infinite_levels.any())

    @cached_property
    def null_effects(self) -> Array:
        """With `null_parameters`, a random move that changes no informative row.

        It almost surely changes any other row whose prediction the data do not determine, such as one that joins
        levels which no chain of rows links.
        """
        if self.known_null_effects is not None:
            return self.known_null_effects
        assert self.dummies is not None
        return null_effects(self.dummies.dummies, 0.0)

    def levels_of(self, table: Table) -> Array:
        """Each row's level of each factor among all the levels, (F, n), or -1 where it is new."""
        levels = np.array([labels.find(grouping.factors(table)) for grouping, labels in self.factors])
        firsts = np.array([span.start for span in self.spans])
        return np.where(levels < 0, -1, levels + firsts[:, None])


def null_effects(dummies: Dummies, predictors: Array | float) -> Array:
    """Random effects that undo a move of the rows' `predictors` which lies in the dummies' span."""
    effects = np.random.default_rng(0).uniform(-1, 1, dummies.width)
    return effects - dummies.unweighted().demean(dummies.product(effects) + predictors, EXACT)
