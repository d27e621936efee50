"""Where each parameter stands in a draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.structure import Structure, Varying


@dataclass(frozen=True, eq=False)
class TermPlaces:
    """A group term's q `effects` (q, groups), its q `sds`, and the `correlations` of its pairs (i, j < i)."""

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
        return slice(self.sds.start, self.correlations.stop)

    @property
    def pairs(self) -> list[tuple[str, str]]:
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
        sizes, vectors = np.linalg.eigh(correlation)
        return sds[..., None] * vectors * np.sqrt(np.maximum(sizes, 0))[..., None, :]


@dataclass(frozen=True, eq=False)
class Places:
    """A *point* holds the layout's working `coefficients`, every term's effects, then every term's variances.

    All but the coefficients are those of the columns as written.
    """

    coefficients: int
    structure: Structure | None

    @cached_property
    def terms(self) -> tuple[TermPlaces, ...]:
        if self.structure is None:
            return ()
        pairs = [(term, self.structure.groupings[term.grouping]) for term in self.structure.terms]
        found, first = [], self.coefficients
        start = first + sum(term.size * grouping.count for term, grouping in pairs)
        for term, grouping in pairs:
            effects = slice(first, first := first + term.size * grouping.count)
            sds = slice(start, start := start + term.size)
            correlations = slice(start, start := start + term.size * (term.size - 1) // 2)
            found.append(TermPlaces(term, grouping.label, grouping.count, effects, sds, correlations))
        return tuple(found)

    @property
    def linear(self) -> int:
        """How many parameters enter the predictors: the coefficients and the effects."""
        return self.terms[-1].effects.stop if self.terms else self.coefficients

    @property
    def size(self) -> int:
        return self.terms[-1].correlations.stop if self.terms else self.coefficients

    @cached_property
    def variance_names(self) -> list[str]:
        """`sd(g)` where a grouping has one effect, else `sd(x | g)`; `corr(Intercept, x | g)`."""
        names = []
        for own in self.terms:
            alone = sum(other.term.size for other in self.terms if other.label == own.label) == 1
            names += [f"sd({own.label})" if alone else f"sd({name} | {own.label})" for name in own.term.names]
            names += [f"corr({first}, {second} | {own.label})" for first, second in own.pairs]
        return names
