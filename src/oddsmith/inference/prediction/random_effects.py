"""Group effects in predictions: a known group's own, the average over new groups, and simulated ones.

Row i adds Z_i b to its linear predictors. A known group's b is its conditional mode in a fit by maximum
likelihood, and is part of each draw in a posterior. A new group has b ~ N(0, Σ), so its prediction is the
integral of the response over Z_i b (Skrondal and Rabe-Hesketh, 2009). That integral has one dimension for
each linear predictor, however many effects there are.

Shapes: n rows, K linear predictors with group effects, E effects in a row, P parameters.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.predictors import LinearPredictors
from oddsmith.estimators.bayes.indices import TermIndices
from oddsmith.estimators.multilevel.crossed import CrossedCovariances
from oddsmith.estimators.multilevel.draws import keyed_uniforms
from oddsmith.estimators.multilevel.effects import Effects
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Grouping, Structure
from oddsmith.families import Distribution
from oddsmith.fitting.fitted import Fitted
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.known_groups import ConditionalSlopes
from oddsmith.inference.prediction.normal_quadrature import FINE, ROUGH, normal_rule
from oddsmith.inference.prediction.predictor import Groups, Node, Rows
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom
from oddsmith.uncertainty.satterthwaite import InvariantSatterthwaite

if TYPE_CHECKING:
    from oddsmith.estimators.bayes.posterior import Posterior

# Z b (K, n), from the parameters and the standard normal effects (E, n) of each row's new groups.
Addition = Callable[[Array, Array], Array]

# The index of a group that the fit has not seen, as `Labels.find` gives it.
_NEW = -1
# Relative to a covariance's largest entry: enough to factor a singular one, too little to show in a prediction.
_RIDGE = 1e-10
# How many numbers of the crossed groups' factors are worked on at once. They then stay in a core's cache.
_BATCH_VALUES = 32_768


@dataclass(frozen=True, eq=False)
class RandomEffects(Groups, ABC):
    """Normal effects. The groups in `labels` keep their own; without labels, every group is new."""

    distribution: Distribution
    structure: Structure
    labels: tuple[Labels, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        groupings = self.structure.groupings if self.labels else ()
        return columns_of(variable for grouping in groupings for variable in grouping.variables)

    def group_indices(self, rows: Rows) -> list[Array]:
        """For each grouping, the index (n,) of each row's group, which is negative for a new one."""
        if not self.labels:
            return [np.full(len(rows), _NEW)] * len(self.structure.groupings)
        return [
            labels.find(grouping.factors(rows.table))
            for labels, grouping in zip(self.labels, self.structure.groupings, strict=True)
        ]

    @abstractmethod
    def addition(self, rows: Rows) -> Addition:
        """What the effects add to these rows, once those of new groups are given."""

    def drawn(self, parameters: Array, random: np.random.Generator) -> Groups:
        return _SimulatedEffects(self, random.integers(2**64, size=self.structure.effects, dtype=np.uint64))


@dataclass(frozen=True, eq=False)
class EstimatedEffects(RandomEffects):
    """Those of a fit by maximum likelihood, with each grouping's `conditional` modes and covariances."""

    conditional: tuple[Effects, ...]
    crossed: CrossedCovariances | None
    # Where the errors allow for the variances having been estimated.
    conditional_slopes: ConditionalSlopes | None

    @classmethod
    def of(cls, fitted: Fitted, known: bool) -> Self:
        groups = fitted.groups
        assert groups is not None
        labels = tuple(effects.labels for effects in groups.effects) if known else ()
        root = groups.structure.root(fitted.estimate.parameters)
        components = fitted.covariance.components
        slopes = ConditionalSlopes(groups.structure, root @ root.T, components) if components else None
        return cls(
            fitted.model.distribution, groups.structure, labels, groups.effects, groups.crossed, slopes
        )

    @property
    def are_alike(self) -> bool:
        """So they are where every group is new, and has only an intercept of its own."""
        return not self.labels and not any(term.coding.side.terms for term in self.structure.terms)

    def _known_and_new(self, rows: Rows) -> tuple[Array, Array]:
        """What the known groups' modes add (K, n), and the working design (K, E, n) of new groups' effects."""
        structure = self.structure
        design = structure.design(rows.values)
        known = np.zeros((structure.loaded, len(rows)))
        groupings = zip(structure.grouping_spans, self.conditional, self.group_indices(rows), strict=True)
        for span, effects, groups in groupings:
            known += np.einsum("ken,ne->kn", design[:, span], effects.modes[groups]) * (groups != _NEW)
            design[:, span] *= groups == _NEW
        return known, structure.basis.T @ design

    def addition(self, rows: Rows) -> Addition:
        known, design = self._known_and_new(rows)
        return lambda parameters, normals: (
            known + (design * (self.structure.root(parameters) @ normals)).sum(axis=1)
        )

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        known, design = self._known_and_new(rows)

        def nodes(parameters: Array) -> Iterator[Node]:
            loadings = self.structure.root(parameters).T @ design
            if _mean_is_linear(self.distribution) or not loadings.any():
                yield Node(known)
                return
            roots, slopes = _row_roots(self.structure, design, loadings)
            rule = normal_rule(self.distribution, len(design), np.abs(roots).max(), FINE)
            # With the rows last, a node takes one long product, and not a tiny one for each row.
            stacked = np.concatenate([roots[None], slopes]).transpose(3, 0, 2, 1).copy()
            for node, weight in zip(*rule, strict=True):
                shifts = (node @ stacked.reshape(len(node), -1)).reshape(stacked.shape[1:])
                yield Node(known + shifts[0], weight, shifts[1:])

        return nodes

    def covariances(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, covariance: Array
    ) -> Array:
        """Z Var(b | y) Z' + J V J', where J = X + Z db/dθ and V = Var(θ) (Booth and Hobert, 1998).

        A known group's effects are uncertain even given the parameters θ, and their modes move with those.
        """
        if not self.labels:
            return super().covariances(rows, predictors, indices, covariance)
        group_indices = self.group_indices(rows)
        design = self._design_of_known(rows, indices, group_indices)
        jacobian = self._jacobian(predictors, design, group_indices)
        conditional = self._conditional_covariances(design, group_indices)
        if slopes := self.conditional_slopes:
            unknown = slopes.unknown_parts(design, self.conditional, group_indices)
            conditional += slopes.change(unknown, conditional, slopes.components.change)
        return conditional + np.einsum("knp,mnp->kmn", jacobian @ covariance, jacobian)

    def degrees_of_freedom(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, direction: Array, df: DegreesOfFreedom
    ) -> Array:
        """Satterthwaite's, for both terms of `covariances`.

        Near a variance of 0 they would fall towards 0, so they are at least those of the fixed part alone.
        """
        of_fixed_part = super().degrees_of_freedom(rows, predictors, indices, direction, df)
        slopes = self.conditional_slopes
        if not (self.labels and slopes and isinstance(df, InvariantSatterthwaite)):
            return of_fixed_part
        group_indices = self.group_indices(rows)
        design = self._design_of_known(rows, indices, group_indices)
        gradients = np.einsum("kn,knp->np", direction, self._jacobian(predictors, design, group_indices))
        variances, variance_slopes = df.variances_with_slopes(gradients)

        combined = np.einsum("kn,ken->en", direction, design)[None]
        conditional = self._conditional_covariances(combined, group_indices)
        unknown = slopes.unknown_parts(combined, self.conditional, group_indices)
        for slope, move in zip(variance_slopes, slopes.components.loadings.T, strict=True):
            slope += slopes.change(unknown, conditional, move)[0, 0]
        return np.maximum(df.from_slopes(variances + conditional[0, 0], variance_slopes), of_fixed_part)

    def _jacobian(self, predictors: LinearPredictors, design: Array, group_indices: Sequence[Array]) -> Array:
        """J, (K, n, P)."""
        jacobian = _dense_jacobian(predictors, design.shape[2], predictors.size)
        groupings = zip(self.structure.grouping_spans, self.conditional, group_indices, strict=True)
        for span, effects, groups in groupings:
            jacobian += np.einsum("ken,nep->knp", design[:, span], effects.slopes[groups])
        return jacobian

    def _conditional_covariances(self, design: Array, group_indices: Sequence[Array]) -> Array:
        """Z Var(b | y) Z', (K, K, n)."""
        structure = self.structure
        conditional = np.zeros((len(design), len(design), design.shape[2]))
        groupings = zip(structure.grouping_spans, self.conditional, group_indices, strict=True)
        for span, effects, groups in groupings:
            # A covariance with an enclosing group's effect is stored only here, so it counts twice.
            shares = np.where(np.arange(structure.effects) < span.stop, 0.5, 1.0)
            half = np.einsum(
                "ken,nef,mfn->kmn", design[:, span], effects.covariances[groups], design * shares[:, None]
            )
            conditional += half + half.transpose(1, 0, 2)
        if self.crossed is not None:
            conditional += self._crossed_covariances(self.crossed.factors, design, group_indices)
        return conditional

    def _crossed_covariances(
        self, factors: Sequence[Array], design: Array, group_indices: Sequence[Array]
    ) -> Array:
        """What the covariances between each crossed grouping and those before it add to Z Var(b | y) Z'."""
        count, _, n = design.shape
        half = np.zeros((count, count, n))
        size = max(_BATCH_VALUES // (count * factors[0].shape[2]), 1)
        for start in range(0, n, size):
            rows = slice(start, start + size)
            loadings = [
                np.einsum("ken,ner->knr", design[:, span, rows], by_group[groups[rows]])
                for span, by_group, groups in zip(
                    self.structure.grouping_spans, factors, group_indices, strict=True
                )
            ]
            for index in range(self.structure.nested, len(loadings)):
                half[:, :, rows] += np.einsum("knr,mnr->kmn", loadings[index], sum(loadings[:index]))
        return half + half.transpose(1, 0, 2)

    def _design_of_known(self, rows: Rows, indices: Array, group_indices: Sequence[Array]) -> Array:
        """Z (indices, E, n) of the linear predictors at `indices`, with zeros for new groups."""
        structure = self.structure
        has_effects = indices < structure.loaded
        design = np.zeros((len(indices), structure.effects, len(rows)))
        design[has_effects] = structure.design(rows.values)[indices[has_effects]]
        for span, groups in zip(structure.grouping_spans, group_indices, strict=True):
            design[:, span] *= groups != _NEW
        return design


def _dense_jacobian(predictors: LinearPredictors, rows: int, parameters: int) -> Array:
    """X (predictors, n, P): the derivatives of the linear predictors with the effects held still."""
    jacobian = np.zeros((len(predictors.matrices), rows, parameters))
    for derivatives, (matrix, start) in zip(jacobian, predictors.matrices, strict=True):
        matrix.add_by_group(np.ones(rows), np.arange(rows), start, derivatives)
    return jacobian


def _row_roots(structure: Structure, design: Array, loadings: Array) -> tuple[Array, Array]:
    """The Cholesky factor L (n, K, K) of each row's S = Var(Z b), and its slope in each variance parameter.

    dL = L Φ(L⁻¹ dS L⁻ᵀ), where Φ keeps the lower triangle and halves the diagonal (Murray, 2016).
    """
    roots = _cholesky(np.einsum("ken,men->nkm", loadings, loadings))
    rows, columns = structure.entries
    half_slopes = np.einsum("kpn,mpn->pnkm", design[:, rows], loadings[:, columns])
    if len(design) == 1:
        return roots, np.divide(half_slopes, roots, out=np.zeros(half_slopes.shape), where=roots > 0)
    inverse = np.linalg.inv(roots)
    lower_half = np.tri(len(design)) - np.eye(len(design)) / 2
    return roots, roots @ (inverse @ (half_slopes + half_slopes.mT) @ inverse.mT * lower_half)


@dataclass(frozen=True, eq=False)
class _TermDesign:
    """A group term's `columns` (columns, n) in some rows, and the index of each row's group.

    The methods take one draw or a batch of them, whose axis is the dots in the shapes.
    """

    indices: TermIndices
    columns: Array
    groups: Array

    def times(self, effects: Array) -> Array:
        """Z b (K, ..., n), from each row's effects (..., q, n)."""
        by_predictor = effects.reshape(*effects.shape[:-2], -1, *self.columns.shape)
        return np.moveaxis((by_predictor * self.columns).sum(axis=-2), -2, 0)

    def of_known(self, points: Array) -> Array:
        """Z b of the known groups."""
        return self.times(self.indices.effects_of(points)[..., self.groups]) * (self.groups != _NEW)

    def of_new(self, point: Array, normals: Array) -> Array:
        """Z b of the new groups, from their standard normal effects (q, n)."""
        return self.times(self.indices.root(point) @ normals) * (self.groups == _NEW)

    def covariance_of_new(self, points: Array) -> Array:
        """Var(Z b) (..., n, K, K) of the new groups."""
        root = self.indices.root(points)
        by_predictor = root.reshape(*root.shape[:-2], -1, len(self.columns), root.shape[-1])
        loadings = (self.columns * (self.groups == _NEW)).T @ by_predictor
        return np.einsum("...kne,...mne->...nkm", loadings, loadings)


@dataclass(frozen=True, eq=False)
class SampledEffects(RandomEffects):
    """Those of a posterior, whose draws hold each of the `terms`. `mean_point` is the draws' mean."""

    terms: tuple[TermIndices, ...]
    mean_point: Array

    @classmethod
    def of(cls, posterior: "Posterior", known: bool) -> Self:
        assert posterior.structure is not None
        return cls(
            posterior.model.distribution,
            posterior.structure,
            posterior.labels if known else (),
            posterior.indices.terms,
            posterior.draws.pooled.mean(axis=0),
        )

    def _designs(self, rows: Rows) -> list[_TermDesign]:
        groups = self.group_indices(rows)
        return [
            _TermDesign(indices, indices.term.columns(rows.values), groups[indices.term.grouping])
            for indices in self.terms
        ]

    def addition(self, rows: Rows) -> Addition:
        designs = self._designs(rows)

        def added(point: Array, normals: Array) -> Array:
            terms = zip(designs, self.structure.spans, strict=True)
            new = np.sum([design.of_new(point, normals[span]) for design, span in terms], axis=0)
            return _of_known(designs, point) + new

        return added

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        designs = self._designs(rows)
        with_new_groups = [design for design in designs if (design.groups == _NEW).any()]
        if _mean_is_linear(self.distribution) or not with_new_groups:
            return lambda points: [Node(_of_known(designs, points))]

        def roots(points: Array) -> Array:
            return _cholesky(np.sum([design.covariance_of_new(points) for design in with_new_groups], axis=0))

        # Rounded up to a quarter of a doubling, so that the two sides of a slope get the same rule.
        spread = 2 ** (np.ceil(4 * np.log2(np.abs(roots(self.mean_point)).max() + 1e-9)) / 4)
        rule = normal_rule(self.distribution, self.structure.loaded, spread, ROUGH)

        def nodes(points: Array) -> Iterator[Node]:
            known = _of_known(designs, points)
            root_columns = np.moveaxis(roots(points), (-1, -2), (0, 1)).copy()
            for node, weight in zip(*rule, strict=True):
                yield Node(sum(map(np.multiply, node, root_columns), known), weight)

        return nodes


def _of_known(designs: Sequence[_TermDesign], points: Array) -> Array:
    return np.sum([design.of_known(points) for design in designs], axis=0)


def _mean_is_linear(distribution: Distribution) -> bool:
    """Whether effects with a mean of zero average out, as they do in the linear model."""
    return distribution.linear_model is not None


def _cholesky(covariances: Array) -> Array:
    """The lower Cholesky factors of covariances (..., K, K), which may be singular."""
    if covariances.shape[-1] == 1:
        return np.sqrt(covariances)
    ridge = _RIDGE * covariances.max(axis=(-2, -1), keepdims=True) + 1e-100
    return np.linalg.cholesky(covariances + np.eye(covariances.shape[-1]) * ridge)


@dataclass(frozen=True, eq=False)
class _SimulatedEffects(Groups):
    """One draw of the effects of the groups that `population` takes as new.

    An effect is a hash of its group's label and its entry of `keys` (E,), so a group has the same effect
    in every block of rows, and no list of the groups is needed.
    """

    population: RandomEffects
    keys: Array

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        addition, hashed_groups = _prepared(self.population, rows)
        spans = self.population.structure.grouping_spans
        normals = np.concatenate(
            [
                _hashed_normals(hashes, self.keys[span])[:, groups]
                for span, (hashes, groups) in zip(spans, hashed_groups, strict=True)
            ]
        )
        return lambda parameters: [Node(addition(parameters, normals))]


@functools.lru_cache(maxsize=1)
def _prepared(population: RandomEffects, rows: Rows) -> tuple[Addition, list[tuple[Array, Array]]]:
    """What all the simulated data sets share for one block of rows."""
    hashed_groups = [_hashed_labels(grouping, rows) for grouping in population.structure.groupings]
    return population.addition(rows), hashed_groups


def _hashed_labels(grouping: Grouping, rows: Rows) -> tuple[Array, Array]:
    """The distinct hashes of the rows' group labels, and each row's index among them."""
    hashes = np.zeros(len(rows), np.uint64)
    for factor in grouping.factors(rows.table):
        codes, indices = np.unique(factor.codes, return_inverse=True)
        labels = np.array([str(factor.levels[code]) if code >= 0 else "" for code in codes.tolist()], object)
        hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(labels)[indices]
    return np.unique(hashes, return_inverse=True)


def _hashed_normals(hashes: Array, keys: Array) -> Array:
    """A standard normal number (keys, hashes) for each pair."""
    from scipy.special import ndtri

    return ndtri(keyed_uniforms(hashes, keys).T)
