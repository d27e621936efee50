"""Group effects in predictions: those of known groups, an average over new ones, and random draws."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.predictors import LinearPredictors
from oddsmith.estimators.multilevel.effects import GroupEffects
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.families import Distribution
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.predictor import Groups, Node, Rows

# About how many nodes an average over several predictors' effects may have.
_NODES = 1_024
_ROUGH_NODES = 64


@dataclass(frozen=True, eq=False)
class Averaged(Groups):
    """The average over normal effects. If groups are `known`, those that the fit has seen keep their modes."""

    groups: GroupEffects
    distribution: Distribution
    known: bool

    @property
    def columns(self) -> tuple[str, ...]:
        groupings = self.groups.structure.groupings if self.known else ()
        return columns_of(variable for grouping in groupings for variable in grouping.variables)

    def found(self, rows: Rows) -> list[Array]:
        """For each grouping, the place of each row's group, or -1 if it is to be treated as new."""
        if not self.known:
            return [np.full(len(rows), -1)] * len(self.groups.effects)
        pairs = zip(self.groups.structure.groupings, self.groups.effects, strict=True)
        return [effects.labels.find(grouping.factors(rows.table)) for grouping, effects in pairs]

    def split(self, rows: Rows) -> tuple[Array, Array]:
        """What the known groups add (sets, n), and the working design (sets, E, n) of the others' effects."""
        structure = self.groups.structure
        design = structure.design(rows.values)
        addition = np.zeros((structure.loaded, len(rows)))
        for span, effects, indices in zip(
            structure.grouping_spans, self.groups.effects, self.found(rows), strict=True
        ):
            addition += np.einsum("ken,ne->kn", design[:, span], effects.modes[indices]) * (indices >= 0)
            design[:, span] *= indices < 0
        return addition, structure.basis.T @ design

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        structure, (addition, design) = self.groups.structure, self.split(rows)

        def nodes(parameters: Array) -> Iterator[Node]:
            loadings = structure.root(parameters).T @ design
            if self.distribution.estimated_scale or not loadings.any():
                yield Node(addition)
                return
            roots, slopes = _row_roots(structure, design, loadings)
            rule = normal_rule(self.distribution, len(design), np.abs(roots).max())
            # With the rows last, a node takes one long product, and not a tiny one for each row.
            both = np.concatenate([roots[None], slopes]).transpose(3, 0, 2, 1).copy()
            for node, weight in zip(*rule, strict=True):
                moves = (node @ both.reshape(len(node), -1)).reshape(both.shape[1:])
                yield Node(addition + moves[0], weight, moves[1:])

        return nodes

    def covariances(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, covariance: Array
    ) -> Array:
        """A known group's modes move with the parameters, and are uncertain even given those."""
        if not self.known:
            return super().covariances(rows, predictors, indices, covariance)
        structure, count = self.groups.structure, len(rows)
        design = np.zeros((len(indices), structure.effects, count))
        design[indices < structure.loaded] = structure.design(rows.values)[
            indices[indices < structure.loaded]
        ]
        jacobian, out = (
            np.zeros((len(indices), count, len(covariance))),
            np.zeros((len(indices), len(indices), count)),
        )
        for own, (matrix, start) in zip(jacobian, predictors.matrices, strict=True):
            matrix.add_by_group(np.ones(count), np.arange(count), start, own)
        found = self.found(rows)
        for span, groups in zip(structure.grouping_spans, found, strict=True):
            design[:, span] *= groups >= 0
        for span, effects, groups in zip(structure.grouping_spans, self.groups.effects, found, strict=True):
            jacobian += np.einsum("ken,nep->knp", design[:, span], effects.slopes[groups])
            # A covariance with an enclosing group's effect is stored only here, so it counts twice.
            counted = design * np.where(np.arange(structure.effects) < span.stop, 0.5, 1.0)[:, None]
            half = np.einsum("ken,nef,mfn->kmn", design[:, span], effects.covariances[groups], counted)
            out += half + half.transpose(1, 0, 2)
        return out + np.einsum("knp,mnp->kmn", jacobian @ covariance, jacobian)

    def drawn(self, parameters: Array, random: np.random.Generator) -> Groups:
        return _Drawn(self, random.integers(2**64, size=self.groups.structure.effects, dtype=np.uint64))


def lower_roots(spread: Array) -> Array:
    """The Cholesky factors of covariances (..., sets, sets). The trace of a ridge lets a singular one through."""
    if spread.shape[-1] == 1:
        return np.sqrt(spread)
    ridge = 1e-10 * spread.max(axis=(-2, -1), keepdims=True) + 1e-100
    return np.linalg.cholesky(spread + np.eye(spread.shape[-1]) * ridge)


def _row_roots(structure: Structure, design: Array, loadings: Array) -> tuple[Array, Array]:
    """The Cholesky factor (n, sets, sets) of each row's additions, and its slope in each variance parameter."""
    roots = lower_roots(np.einsum("ken,men->nkm", loadings, loadings))
    identity, (rows, columns) = np.eye(len(design)), structure.entries
    half = np.einsum("kpn,mpn->pnkm", design[:, rows], loadings[:, columns])
    if len(design) == 1:
        return roots, np.divide(half, roots, out=np.zeros(half.shape), where=roots > 0)
    inverse = np.linalg.inv(roots)
    return roots, roots @ (inverse @ (half + half.mT) @ inverse.mT * (np.tri(len(design)) - identity / 2))


def normal_rule(
    distribution: Distribution, dimensions: int, spread: float, rough: bool = False
) -> tuple[Array, Array]:
    """Standard normal nodes (nodes, dimensions) and their weights, for effects of this size.

    Probabilities turn from 0 to 1 within a few units of a predictor, however wide the effects are. Evenly
    spaced nodes resolve that with far fewer points than Gauss and Hermite's, whose gaps shrink slowly.
    A `rough` rule is for posterior draws, each of which needs one: its error need only be below theirs.
    """
    most = _ROUGH_NODES if rough else _NODES
    if dimensions > (4 if rough else 5):
        from scipy.special import ndtri
        from scipy.stats import qmc

        half = ndtri(qmc.Sobol(dimensions, seed=0).random(most))
        return np.concatenate([half, -half]), np.full(2 * most, 0.5 / most)
    if dimensions > (1 if rough else 2):
        line, weights = np.polynomial.hermite_e.hermegauss(round((2 * most) ** (1 / dimensions)))
    else:
        counts = not distribution.outcome.levels
        # The chance of one large count is a narrow peak, and a mean count draws on the upper tail.
        width = (
            np.clip(1.2 / np.sqrt(distribution.outcome.highest), 0.12, 0.6) if counts else 0.6 * dimensions
        )
        step, reach = (
            np.clip(width * (2.5 if rough else 1) / spread, 0.01 if dimensions == 1 else 0.15, 0.8),
            (4 if rough else 7) + counts * min(2 * spread, 20),
        )
        line = step * np.arange(-np.ceil(reach / step), np.ceil(reach / step) + 1)
        weights = np.exp(-(line**2) / 2)
    grid = np.indices((len(line),) * dimensions).reshape(dimensions, -1)
    products = weights[grid].prod(axis=0) / weights.sum() ** dimensions
    kept = products > ((1e-6 if rough else 1e-10) if dimensions > 1 else 0)
    return line[grid].T[kept], products[kept] / products[kept].sum()


@dataclass(frozen=True, eq=False)
class _Drawn(Groups):
    """New effects for the groups that `base` averages over.

    Each is a hash of its group's label and a `keys` entry, so a group has the same effect in every block of rows.
    """

    base: Averaged
    keys: Array

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        structure, (addition, design, found) = self.base.groups.structure, _identified(self.base, rows)
        effects = hashed_normals(structure, found, self.keys)
        return lambda parameters: [
            Node(addition + (design * (structure.root(parameters) @ effects)).sum(axis=1))
        ]


@functools.lru_cache(maxsize=1)
def _identified(base: Averaged, rows: Rows) -> tuple[Array, Array, list[tuple[Array, Array]]]:
    return *base.split(rows), identities(base.groups.structure, rows)


def identities(structure: Structure, rows: Rows) -> list[tuple[Array, Array]]:
    """For each grouping, the hashes of its labels and each row's place among them."""
    found = []
    for grouping in structure.groupings:
        hashes = np.zeros(len(rows), np.uint64)
        for factor in grouping.factors(rows.table):
            used, indices = np.unique(factor.codes, return_inverse=True)
            labels = np.array(
                [str(factor.levels[code]) if code >= 0 else "" for code in used.tolist()], object
            )
            hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(labels)[indices]
        found.append(np.unique(hashes, return_inverse=True))
    return found


def hashed_normals(structure: Structure, found: list[tuple[Array, Array]], keys: Array) -> Array:
    """A standard normal number (E, n) for each effect's key and each row's group, given their `identities`."""
    from scipy.special import ndtri

    normals = []
    for span, (hashes, indices) in zip(structure.grouping_spans, found, strict=True):
        bits = pd.util.hash_array((hashes ^ keys[span, None]).ravel()) >> 12
        normals.append(ndtri((bits + 0.5) / 2**52).reshape(-1, len(hashes))[:, indices])
    return np.concatenate(normals)
