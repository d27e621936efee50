"""Pooling the variances of group effects, and the effects themselves.

The pooled covariance of the effects is the mean of the imputations' covariances. A variance of zero, which has
no logarithm, then counts like any other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.multilevel.effects import Effects, GroupEffects
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.fitting.fitted import Fitted
from oddsmith.uncertainty.components.group_entries import symmetric
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.rubin import added_covariance


def _groups(fitted: Fitted) -> GroupEffects:
    assert fitted.groups is not None
    return fitted.groups


@dataclass(frozen=True, eq=False)
class GroupTerms:
    """The group terms of all the `fits`, in the working effects of the `reference`."""

    fits: Sequence[Fitted]
    reference: Fitted

    def __post_init__(self) -> None:
        def outline(structure: Structure) -> tuple[object, ...]:
            return [term.term for term in structure.terms], structure.names, structure.nested

        if any(outline(_groups(fitted).structure) != outline(self._structure) for fitted in self.fits):
            raise OddsmithError(
                "The groups are nested or crossed differently in different imputations, so their variances cannot "
                "be pooled. Leave out the rows whose group is missing."
            )

    @property
    def _structure(self) -> Structure:
        return _groups(self.reference).structure

    @cached_property
    def _changes_of_basis(self) -> list[Array]:
        """For each fit, M (E, E) from its working effects to the reference's. An imputed slope has its own."""
        basis = self._structure.basis
        bases = (_groups(fitted).structure.basis for fitted in self.fits)
        return [
            np.eye(len(basis)) if np.array_equal(other, basis) else np.linalg.solve(basis, other)
            for other in bases
        ]

    @cached_property
    def _roots(self) -> list[Array]:
        """Each fit's M Λ, which need not be triangular."""
        pairs = zip(self._changes_of_basis, self.fits, strict=True)
        return [change @ self._structure.root(fitted.estimate.parameters) for change, fitted in pairs]

    def root_maps(self) -> Iterator[Array]:
        """For each fit, the linear map Λ → M Λ Q of its variance parameters, where Q restores the triangle."""
        structure = self._structure
        units = np.array([structure.root(unit) for unit in np.eye(structure.size)])
        rows, columns = structure.entries
        for change, root in zip(self._changes_of_basis, self._roots, strict=True):
            rotation = np.zeros(root.shape)
            for span in structure.spans:
                rotation[span, span] = _triangulating(root[span, span])
            yield (change @ units @ rotation)[:, rows, columns].T

    def pooled_into(self, pooled: Fitted) -> Fitted:
        """The pooled fit with the mean covariance of the effects, and with each group's pooled effects."""
        structure = self._structure
        side_by_side = np.hstack(self._roots) / np.sqrt(len(self.fits))
        root = np.zeros((structure.effects, structure.effects))
        for span in structure.spans:
            root[span, span] = side_by_side[span] @ _triangulating(side_by_side[span])
        effects = tuple(map(self._effects, range(len(structure.groupings))))
        return replace(
            pooled,
            estimate=replace(
                pooled.estimate, parameters=structure.with_root(pooled.estimate.parameters, root)
            ),
            covariance=replace(pooled.covariance, components=self._components()),
            groups=replace(_groups(self.reference), effects=effects),
        )

    def _components(self) -> VarianceComponents | None:
        """Rubin's rules on the adjusted variances. Their wider covariance gives their intervals fewer df."""
        structure = self._structure
        rows, columns = structure.entries
        units = symmetric(structure, np.eye(structure.size))
        changes = []
        totals = []
        covariances = []
        adjusted = []
        for change, root, fitted in zip(self._changes_of_basis, self._roots, self.fits, strict=True):
            components = fitted.covariance.components
            if components is None:
                return None
            to = (change @ units @ change.T)[:, rows, columns].T
            changes.append(np.append(to @ components.change[:-1], components.change[-1]))
            totals.append(to @ components.totals)
            covariances.append(to @ components.covariance @ to.T)
            adjusted.append((root @ root.T)[rows, columns] + changes[-1][:-1])
        assert self.reference.covariance.components is not None
        return replace(
            self.reference.covariance.components,
            change=np.mean(changes, axis=0),
            totals=np.mean(totals, axis=0),
            covariance=np.mean(covariances, axis=0) + added_covariance(np.array(adjusted)),
        )

    def _effects(self, grouping: int) -> Effects:
        """Rubin's rules on each of the reference's groups, over the imputations in which it has rows."""
        reference = _groups(self.reference).effects[grouping]
        modes = np.zeros((len(self.fits), *reference.modes.shape))
        covariances = np.zeros(reference.covariances.shape)
        has_rows = np.zeros((*modes.shape[:2], 1), bool)
        for index, fitted in enumerate(self.fits):
            effects = _groups(fitted).effects[grouping]
            codes = effects.labels.find(reference.labels.keys)
            has_rows[index, :, 0] = codes >= 0
            modes[index] = effects.modes[codes] * has_rows[index]
            covariances += effects.covariances[codes] * has_rows[index, :, :, None]
        counts = has_rows.sum(axis=0)
        means = modes.sum(axis=0) / counts
        deviations = (modes - means) * has_rows
        factors = (1 + 1 / counts) / np.maximum(counts - 1, 1)
        covariances /= counts[:, :, None]
        span = self._structure.grouping_spans[grouping]
        covariances[:, :, span] += np.einsum("ige,igf->gef", deviations * factors, deviations)
        return replace(reference, modes=means, covariances=covariances)


def _triangulating(root: Array) -> Array:
    """Q with orthonormal columns, such that `root` Q is lower triangular with no negative diagonal entry."""
    rotation, triangle = np.linalg.qr(root.T)
    return rotation * np.where(triangle.diagonal() < 0, -1.0, 1.0)
