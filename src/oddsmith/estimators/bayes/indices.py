"""Where each parameter stands in a draw.

A *point* is one draw of all the parameters: the layout's working coefficients, then every group term's
effects, then every term's standard deviations and correlations. All but the coefficients are those of the
columns as written. In shapes, q is the number of effects that a term gives each group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.structure import Structure, Varying


@dataclass(frozen=True, eq=False)
class TermIndices:
    """A group term's `effects` (q, groups), its q `sds`, and the `correlations` of its pairs (i, j < i)."""

    term: Varying
    label: str
    groups: int
    effects: slice
    sds: slice
    correlations: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.term.size, self.groups

    @property
    def variances(self) -> slice:
        """The standard deviations and the correlations together."""
        return slice(self.sds.start, self.correlations.stop)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names of the two effects of each correlation."""
        names = self.term.names
        return [(names[j], names[i]) for i, j in zip(*np.tril_indices(len(names), -1), strict=True)]

    def effects_of(self, points: Array) -> Array:
        """(..., q, groups), from points (..., size)."""
        return points[..., self.effects].reshape(*points.shape[:-1], *self.shape)

    def root(self, points: Array) -> Array:
        """A matrix R for each point, (..., q, q), such that RR' is the effects' covariance."""
        sds = points[..., self.sds]
        if self.term.size == 1:
            return sds[..., None]
        correlation = np.ones((*sds.shape, self.term.size))
        correlation[..., *np.tril_indices(self.term.size, -1)] = points[..., self.correlations]
        # Unlike Cholesky's method, this takes a correlation that has rounded to 1.
        eigenvalues, vectors = np.linalg.eigh(correlation)
        return sds[..., None] * vectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]


@dataclass(frozen=True, eq=False)
class ParameterIndices:
    """The layout of a point, for a model with this many `coefficients` and these group terms."""

    coefficients: int
    structure: Structure | None

    @cached_property
    def terms(self) -> tuple[TermIndices, ...]:
        if self.structure is None:
            return ()
        groupings = self.structure.groupings
        effect_count = sum(term.size * groupings[term.grouping].count for term in self.structure.terms)
        next_effect = self.coefficients
        next_variance = self.coefficients + effect_count
        terms = []
        for term in self.structure.terms:
            grouping = groupings[term.grouping]
            effects = slice(next_effect, next_effect + term.size * grouping.count)
            sds = slice(next_variance, next_variance + term.size)
            correlations = slice(sds.stop, sds.stop + term.size * (term.size - 1) // 2)
            terms.append(TermIndices(term, grouping.label, grouping.count, effects, sds, correlations))
            next_effect = effects.stop
            next_variance = correlations.stop
        return tuple(terms)

    @property
    def linear(self) -> int:
        """How many parameters enter the linear predictors: the coefficients and the effects."""
        return self.terms[-1].effects.stop if self.terms else self.coefficients

    @property
    def size(self) -> int:
        return self.terms[-1].correlations.stop if self.terms else self.coefficients

    def among_reported(self, variances: slice) -> slice:
        """Where these variance parameters stand once the effects are left out, as they are in tables."""
        effect_count = self.linear - self.coefficients
        return slice(variances.start - effect_count, variances.stop - effect_count)

    @cached_property
    def variance_names(self) -> list[str]:
        """`sd(g)` where a grouping has one effect, else `sd(x | g)`; `corr(Intercept, x | g)`."""
        names = []
        for indices in self.terms:
            label = indices.label
            is_alone = sum(other.term.size for other in self.terms if other.label == label) == 1
            names += [f"sd({label})" if is_alone else f"sd({name} | {label})" for name in indices.term.names]
            names += [f"corr({first}, {second} | {label})" for first, second in indices.pairs]
        return names
