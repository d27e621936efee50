"""Group effects in predictions from a posterior: those drawn for known groups, and an average over new ones."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.indices import TermPlaces
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.estimators.multilevel.grouping import Labels
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.families import Distribution
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.group_forecast import hashed_normals, identities, lower_roots, normal_rule
from oddsmith.inference.prediction.predictor import Groups, Node, Predictor, Rows


def forecast_of(posterior: Posterior, groups: str) -> Predictor:
    effects = Groups()
    if posterior.structure is not None and groups != "typical":
        indices, typical = posterior.indices, np.zeros(posterior.indices.size)
        typical[indices.linear :] = posterior.draws.pooled[:, indices.linear :].mean(axis=0)
        labels = posterior.labels if groups == "known" else ()
        effects = Sampled(posterior.model.distribution, posterior.structure, indices.terms, labels, typical)
    return Predictor(posterior.model, posterior.draws.pooled, groups=effects)


@dataclass(frozen=True, eq=False)
class _Loading:
    """A term's `columns` (columns, n) in some rows, and the place of each row's group, or -1 for a new one."""

    own: TermPlaces
    columns: Array
    groups: Array

    def added(self, effects: Array) -> Array:
        """What each row's effects (..., q, n) add to the predictors, (sets, ..., n)."""
        by_set = effects.reshape(*effects.shape[:-2], -1, *self.columns.shape)
        return np.moveaxis((by_set * self.columns).sum(axis=-2), -2, 0)

    def known(self, points: Array) -> Array:
        return self.added(self.own.effects_of(points)[..., self.groups]) * (self.groups >= 0)

    def spread(self, points: Array) -> Array:
        """The covariance (..., n, sets, sets) of what the effects of new groups add."""
        root = self.own.root(points)
        by_set = root.reshape(*root.shape[:-2], -1, len(self.columns), root.shape[-1])
        loadings = (self.columns * (self.groups < 0)).T @ by_set
        return np.einsum("...kne,...mne->...nkm", loadings, loadings)


@dataclass(frozen=True, eq=False)
class Sampled(Groups):
    """Takes one point, or a batch (draws, size). It holds no rows, so that it can be sent to them.

    The groups in `labels`, if there are any, have their own draws. `typical` is a point with mean variances.
    """

    distribution: Distribution
    structure: Structure
    terms: tuple[TermPlaces, ...]
    labels: tuple[Labels, ...]
    typical: Array

    @property
    def columns(self) -> tuple[str, ...]:
        groupings = self.structure.groupings if self.labels else ()
        return columns_of(variable for grouping in groupings for variable in grouping.variables)

    def loadings(self, rows: Rows) -> list[_Loading]:
        found = [
            self.labels[place].find(grouping.factors(rows.table)) if self.labels else np.full(len(rows), -1)
            for place, grouping in enumerate(self.structure.groupings)
        ]
        return [_Loading(own, own.term.columns(rows.values), found[own.term.grouping]) for own in self.terms]

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        loadings, distribution = self.loadings(rows), self.distribution
        new = [each for each in loadings if (each.groups < 0).any()]
        if distribution.estimated_scale or not new:
            return lambda points: [Node(_known(loadings, points))]

        def roots(points: Array) -> Array:
            return lower_roots(np.sum([each.spread(points) for each in new], axis=0))

        # Rounded, so that the two sides of a slope get the same rule.
        widest = 2 ** (np.ceil(4 * np.log2(np.abs(roots(self.typical)).max() + 1e-9)) / 4)
        rule = normal_rule(distribution, self.structure.loaded, widest, rough=True)

        def nodes(points: Array) -> Iterator[Node]:
            addition, root = _known(loadings, points), np.moveaxis(roots(points), (-1, -2), (0, 1)).copy()
            for node, weight in zip(*rule, strict=True):
                yield Node(sum(map(np.multiply, node, root), addition), weight)

        return nodes

    def drawn(self, parameters: Array, random: np.random.Generator) -> Groups:
        return _Drawn(self, random.integers(2**64, size=self.structure.effects, dtype=np.uint64))


def _known(loadings: Sequence[_Loading], points: Array) -> Array:
    return np.sum([each.known(points) for each in loadings], axis=0)


@dataclass(frozen=True, eq=False)
class _Drawn(Groups):
    """New effects for the groups that `base` averages over, from a hash of their labels and `keys`."""

    base: Sampled
    keys: Array

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        structure, (loadings, found) = self.base.structure, _identified(self.base, rows)
        normals = hashed_normals(structure, found, self.keys)

        def nodes(point: Array) -> list[Node]:
            new = [
                each.added(each.own.root(point) @ normals[span]) * (each.groups < 0)
                for each, span in zip(loadings, structure.spans, strict=True)
            ]
            return [Node(_known(loadings, point) + np.sum(new, axis=0))]

        return nodes


@functools.lru_cache(maxsize=1)
def _identified(base: Sampled, rows: Rows) -> tuple[list[_Loading], list[tuple[Array, Array]]]:
    return base.loadings(rows), identities(base.structure, rows)
