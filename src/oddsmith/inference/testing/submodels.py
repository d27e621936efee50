"""The model without some of its terms, as linear constraints on the whole model. No rows are needed.

Setting a term's coefficients to zero is not always that model. Without `a`, `0 + a + b` codes `b` anew,
and a column that was aliased may come back. So the constraints are worked out on *atoms*: products of
numbers and of indicators of levels other than the reference, which every coding can be expanded into.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.coding import Coding
from oddsmith.design.layout import Layout, Section
from oddsmith.formula import Term, Variable
from oddsmith.optimize.subspace import orthonormalised, sole_indices

# A term is known by its variables' labels, so that race and C(race) in two parts are one term.
Key: TypeAlias = frozenset[str]
# For each set of variables, the atoms over it; an atom is {column of the coding: its coefficient there}.
Atoms: TypeAlias = dict[frozenset[Variable], list[dict[int, float]]]

# Rows here have entries near 1, so a singular value or a pivot below this is rounding error.
_RANK_TOLERANCE = 1e-7


def key_of(term: Term) -> Key:
    return frozenset(variable.label for variable in term.variables)


@dataclass(frozen=True, eq=False)
class Submodels:
    """The submodels that drop terms from some `sections` of a layout: from all their sets, or from `copy`."""

    layout: Layout
    sections: tuple[Section, ...]
    copy: int | None = None

    @classmethod
    def of_part(cls, layout: Layout, name: str) -> "Submodels":
        """Those that drop terms from one part, and from the part that holds its other columns."""
        (part,) = (section.part for section in layout.sections if section.part.name == name)
        return cls(layout, tuple(s for s in layout.sections if s.part.name in (name, part.beside)))

    @cached_property
    def terms(self) -> dict[Key, str]:
        """Each term's label, in the order of the formulas."""
        labels: dict[Key, str] = {}
        for term in (term for section in self.sections for term in section.part.side.terms):
            labels.setdefault(key_of(term), term.label)
        return labels

    def rows(self, dropped: Collection[Key]) -> Array:
        """Independent rows R on the scaled coefficients, such that R b = 0 is the model without `dropped`."""
        blocks = [self._rows(host, dropped) for host in self.sections if not host.part.beside]
        return np.concatenate([np.zeros((0, self.layout.size)), *blocks])

    def working(self, rows: Array) -> Array:
        """Orthonormal rows on the working coefficients, whose first k span the first k of `rows`."""
        return orthonormalised(self.layout.working_combinations(rows / self.layout.scales))[0].T

    @cached_property
    def _atoms(self) -> dict[str, Atoms]:
        return {section.part.name: _expand(section.columns.coding) for section in self.sections}

    def _vanishing(self, section: Section, kept: list[Term]) -> Array:
        """A row over the coding's columns for each atom that the `kept` terms do not span."""
        coding = section.columns.coding
        spanned = _spanned(coding, kept)
        atoms = self._atoms[section.part.name]
        outside = [atom for over in atoms if over not in spanned for atom in atoms[over]]
        rows = np.zeros((len(outside), len(coding.names)))
        for row, atom in zip(rows, outside, strict=True):
            row[list(atom)] = list(atom.values())
        return rows

    def _rows(self, host: Section, dropped: Collection[Key]) -> Array:
        """The constraints on a section, the `host`, and on any `guests` whose columns add to all its predictors.

        In a partial proportional-odds model, the thresholds and nonparallel terms are the host, and the
        parallel terms its guest.
        """
        kept = [term for term in host.part.side.terms if key_of(term) not in dropped]
        guests = [section for section in self.sections if section.part.beside == host.part.name]
        vanishing = self._vanishing(host, kept)
        copies = host.part.copies
        # Pairs of combinations of the sets, and what must vanish in each.
        if guests:
            # One predictor lies within all the kept terms, and the others differ from it by the host's alone.
            shared = self._vanishing(host, [term for term in kept if host.part.takes(term)])
            shared = shared[shared[:, [*host.columns.kept, *host.columns.aliased]].any(axis=1)]
            conditions = [
                (np.eye(1, copies), vanishing),
                (np.diff(np.eye(copies if len(shared) else 1, copies), axis=0), shared),
            ]
        else:
            conditions = [(np.eye(copies) if self.copy is None else np.eye(1, copies, self.copy), vanishing)]
        on_host = np.concatenate([np.kron(sets, atoms[:, host.columns.kept]) for sets, atoms in conditions])
        rows = np.zeros((len(on_host), self.layout.size))
        rows[:, host.start : host.stop] = on_host
        aliasing = [np.concatenate([np.kron(sets, atoms @ _relations(host)) for sets, atoms in conditions])]
        for guest in guests:
            rows[: len(vanishing), guest.start : guest.stop] = vanishing[:, guest.columns.kept]
            aliasing.append(np.pad(vanishing @ _relations(guest), [(0, len(rows) - len(vanishing)), (0, 0)]))
        # Aliased columns are free to help, so only what they cannot change is constrained.
        if (relations := np.concatenate(aliasing, axis=1)).size:
            left, sizes, _ = np.linalg.svd(relations)
            rows = left[:, (sizes > _RANK_TOLERANCE).sum() :].T @ rows
        return beyond(rows[:0], rows) if guests or relations.size else rows


def beyond(known: Array, rows: Array) -> Array:
    """A basis of what `rows` span beyond the span of the independent rows `known`."""
    if len(known):
        basis = np.linalg.qr(known.T)[0]
        rows = rows - rows @ basis @ basis.T
    if not rows.size:
        return rows
    if sole_indices(rows) is not None:
        return np.sign(rows[np.abs(rows.sum(axis=1)) > _RANK_TOLERANCE])
    basis, triangle, _ = scipy.linalg.qr(rows.T, mode="economic", pivoting=True)
    return basis.T[np.abs(triangle.diagonal()) > _RANK_TOLERANCE]


def _relations(section: Section) -> Array:
    """The combinations of the coding's columns that are 0 in every row, as columns of length 1."""
    return section.columns.relations.T / np.linalg.norm(section.columns.relations, axis=1)


def _expand(coding: Coding) -> Atoms:
    """Write each column in atoms. The indicator of a reference level is 1 minus those of the others."""
    coefficients: dict[frozenset[tuple[Variable, int]], dict[int, float]] = defaultdict(dict)
    cells = ((subterm, cell) for subterm in coding.subterms for cell in subterm.cells())
    for column, (subterm, cell) in enumerate(cells):
        choices = [
            [(None, 1.0), *(((encoding.variable, other), -1.0) for other in range(1, len(encoding.levels)))]
            if encoding.levels and not level
            else [((encoding.variable, level), 1.0)]
            for (encoding, _), level in zip(subterm.operands, cell, strict=True)
        ]
        for chosen in itertools.product(*choices):
            atom = frozenset(operand for operand, _ in chosen if operand)
            coefficients[atom][column] = float(np.prod([sign for _, sign in chosen]))
    atoms: Atoms = defaultdict(list)
    for atom, columns in coefficients.items():
        atoms[frozenset(variable for variable, _ in atom)].append(columns)
    return atoms


def _spanned(coding: Coding, kept: list[Term]) -> set[frozenset[Variable]]:
    """The sets of variables whose atoms these terms span: their numbers, with any of their factors."""

    def spans(term: Term) -> Iterator[frozenset[Variable]]:
        factors = [variable for variable in term.variables if coding.schema.encodings[variable].levels]
        for size in range(len(factors) + 1):
            for absent in itertools.combinations(factors, size):
                yield frozenset(term.variables).difference(absent)

    return {over for term in kept for over in spans(term)} | (
        {frozenset()} if coding.side.intercept else set()
    )
