"""Which effects vary over which groups. Nothing here holds rows.

A row has E group effects: those of each term, set after set for a family with several predictors.
Solvers see *working* effects Λu, of whitened columns, where u is standard normal and Λ (E, E) is
lower triangular with a block for each term (Bates, Mächler, Bolker and Walker, 2015). The entries of
those blocks are the variance parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from oddsmith.data.columns import Array, Factor, Table
from oddsmith.design.coding import Coding
from oddsmith.design.variables import Values
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import GroupTerm, State, Term, Variable, evaluate_factor


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: the combinations of `variables` that occur, which number `count`."""

    variables: tuple[Variable, ...]
    states: tuple[State, ...]
    count: int

    @property
    def label(self) -> str:
        return Term(self.variables).label

    def factors(self, table: Table) -> list[Factor]:
        """Each of the variables in the table's rows."""
        pairs = zip(self.variables, self.states, strict=True)
        return [evaluate_factor(variable, table, state) for variable, state in pairs]

    def defined_factors(self, table: Table) -> list[Factor]:
        """The same for fitted rows, each of which must be in a group."""
        factors = self.factors(table)
        if any(factor.codes.min() < 0 for factor in factors):
            raise OddsmithError(f"The group {self.label} is undefined in some rows. Correct or drop them.")
        return factors


@dataclass(frozen=True, eq=False)
class Varying:
    """A block of correlated effects: one for each `chosen` column of `coding`, in each of `sets`.

    `grouping` is an index among the structure's groupings. The columns as written times `whitening` are
    the working ones, which are orthonormal over the rows up to the outcome's unit.
    """

    term: GroupTerm
    grouping: int
    coding: Coding
    chosen: slice
    sets: tuple[str, ...]
    whitening: Array

    @property
    def column_names(self) -> list[str]:
        return self.coding.names[self.chosen]

    @property
    def names(self) -> list[str]:
        return [f"{label}/{name}" for label in self.sets for name in self.column_names] or self.column_names

    @property
    def size(self) -> int:
        return len(self.column_names) * (len(self.sets) or 1)

    def columns(self, values: Values) -> Array:
        """The columns as written, (columns, n)."""
        if not self.coding.side.terms:
            return np.ones((1, len(values)))
        return self.coding.full_builder.matrix(values, 0, len(values)).dense().T[self.chosen]


@dataclass(frozen=True, eq=False)
class Structure:
    """`groupings` and `terms` come in the order in which their effects are eliminated.

    Each of the first `nested` groupings lies within the next. The others are crossed with them. If
    the structure is `divisible`, every group lies within one of the last nested grouping's, the
    outermost, and the likelihood is a product over those.
    """

    groupings: tuple[Grouping, ...]
    terms: tuple[Varying, ...]
    nested: int
    divisible: bool

    @property
    def description(self) -> str:
        """Each grouping with its number of groups."""
        return ", ".join(f"{grouping.label} {grouping.count:,}" for grouping in self.groupings)

    @property
    def loaded(self) -> int:
        """M: how many of the family's predictors, from the first, have group effects."""
        return len(self.terms[0].sets) or 1

    @cached_property
    def effects(self) -> int:
        """E: how many effects a row has."""
        return self.spans[-1].stop

    @cached_property
    def size(self) -> int:
        """The number of variance parameters."""
        return len(self.entries[0])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term lies among a row's effects."""
        return consecutive_slices([term.size for term in self.terms])

    @cached_property
    def widths(self) -> list[int]:
        """How many effects a group of each grouping has."""
        return [sum(term.size for term in self.terms_of(index)) for index in range(len(self.groupings))]

    @cached_property
    def grouping_spans(self) -> list[slice]:
        """Where each grouping lies among a row's effects."""
        return consecutive_slices(self.widths)

    @cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and the column in Λ of each variance parameter."""
        pairs = [
            (row, column)
            for span in self.spans
            for column in range(span.start, span.stop)
            for row in range(column, span.stop)
        ]
        rows, columns = np.array(pairs).T
        return rows, columns

    @cached_property
    def basis(self) -> Array:
        """Effects of the columns as written = basis @ working effects."""
        blocks = [term.whitening for term in self.terms for _ in range(self.loaded)]
        basis = np.zeros((self.effects, self.effects))
        for block, span in zip(blocks, consecutive_slices(list(map(len, blocks))), strict=True):
            basis[span, span] = block
        return basis

    def terms_of(self, grouping: int) -> list[Varying]:
        return [term for term in self.terms if term.grouping == grouping]

    def parameters_of(self, span: slice) -> Array:
        """The indices of the variance parameters that belong to a run of effects."""
        rows = self.entries[0]
        return ((span.start <= rows) & (rows < span.stop)).nonzero()[0]

    def root(self, parameters: Array) -> Array:
        """Λ, from a vector that ends in the variance parameters."""
        root = np.zeros((self.effects, self.effects))
        root[self.entries] = parameters[-self.size :]
        return root

    def with_root(self, parameters: Array, root: Array) -> Array:
        """The same coefficients with another Λ."""
        return np.concatenate([parameters[: -self.size], root[self.entries]])

    def covariance(self, parameters: Array) -> Array:
        """The covariance (E, E) of the effects of the columns as written."""
        root = self.basis @ self.root(parameters)
        return root @ root.T

    def design(self, values: Values, working: bool = False) -> Array:
        """Z (M, E, n): what one unit of each effect adds to each predictor of each row."""
        design = np.zeros((self.loaded, self.effects, len(values)))
        for term, span in zip(self.terms, self.spans, strict=True):
            columns = term.whitening.T @ term.columns(values) if working else term.columns(values)
            for predictor, start in enumerate(range(span.start, span.stop, len(columns))):
                design[predictor, start : start + len(columns)] = columns
        return design


def lower_root(wide: Array) -> Array:
    """The lower triangle T with T T' = wide wide'."""
    return np.asarray(np.linalg.qr(wide.T, mode="r")).T


def consecutive_slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
