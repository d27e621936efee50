"""From the terms of a right-hand side to named columns, and the plan that assembles them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design import loops
from oddsmith.design.matrix import Matrix
from oddsmith.design.variables import Encoding, Schema, Values
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import RightHandSide, Term, Variable

MOST_COEFFICIENTS = 12_000
INTERCEPT = "Intercept"
# Indicators of up to this many cells are faster as dense columns.
_DENSE_CELLS = 4


@dataclass(frozen=True)
class Piece:
    """A run of columns: the products of its operands' columns, the first operand varying fastest.

    Each operand has the first level that gets a column: 1 leaves out a factor's reference.
    """

    term: Term | None
    operands: tuple[tuple[Encoding, int], ...]

    @property
    def sizes(self) -> list[int]:
        return [encoding.width or len(encoding.levels) - first for encoding, first in self.operands]

    @property
    def width(self) -> int:
        return math.prod(self.sizes)

    def cells(self) -> Iterator[tuple[int, ...]]:
        """For each column, each operand's level or basis column."""
        spans = (
            range(first, first + size) for (_, first), size in zip(self.operands, self.sizes, strict=True)
        )
        return (cell[::-1] for cell in itertools.product(*reversed(list(spans))))

    def names(self) -> Iterator[str]:
        labels = [
            [f"{encoding.variable.label}[{suffix}]" for suffix in encoding.levels or encoding.suffixes]
            or [encoding.variable.label]
            for encoding, _ in self.operands
        ]
        for cell in self.cells():
            yield ":".join([label[place] for label, place in zip(labels, cell, strict=True)]) or INTERCEPT


@dataclass(frozen=True, eq=False)
class Plan:
    """How to build a `Matrix` from `Values`, slot by slot. Unused places hold -1.

    A slot's value is its `scales` entry times the rows of numbers in `multipliers`. `factors` holds
    (row of codes, stride, first level), which lead from the first column in `slots[:, 0]` to each
    row's own. A dense slot keeps the rows in column `slots[:, 1]`. `position` renumbers the columns.
    """

    multipliers: Array
    factors: Array
    slots: Array
    scales: Array
    position: Array
    columns: Array
    width: int

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        entries = np.empty((len(self.slots), stop - start))
        index = np.empty((len(self.slots) - len(self.columns), stop - start), np.uint32)
        recipe = self.multipliers, self.factors, self.slots, self.scales, self.position
        loops.assemble(values.numbers, values.codes, start, *recipe, entries, index)
        return Matrix(entries, self.columns, index, self.width)


@dataclass(frozen=True)
class _Slot:
    numbers: list[int]
    factors: list[tuple[int, int, int]]
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns of one right-hand side. `scales` multiplies each row of the schema's numbers."""

    side: RightHandSide
    schema: Schema
    scales: Array

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        return tuple(code_terms(self.side, self.schema))

    @cached_property
    def names(self) -> list[str]:
        names = [name for piece in self.pieces for name in piece.names()]
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise OddsmithError(
                f"Two coefficients would both be called {twice!r}. Rename a column or a label."
            )
        return names

    @cached_property
    def terms(self) -> list[Term | None]:
        """Each column's term; None for the intercept."""
        return [piece.term for piece in self.pieces for _ in range(piece.width)]

    @cached_property
    def column_scales(self) -> Array:
        scales = np.empty(len(self.names))
        for slot in self._slots:
            scales[slot.columns] = math.prod([self.scales[row] for row in slot.numbers])
        return scales

    @cached_property
    def is_indicator(self) -> Array:
        """Whether each column holds only 0 and 1 by construction."""
        flags = np.zeros(len(self.names), bool)
        flags[[column for slot in self._slots if not slot.numbers for column in slot.columns]] = True
        return flags

    @cached_property
    def constant(self) -> Array:
        """Coefficients that give 1 in every row, or zeros where the columns have no such set."""
        coefficients, start = np.zeros(len(self.names)), 0
        for piece in self.pieces:
            stop = start + piece.width
            if all(encoding.levels and not first for encoding, first in piece.operands):
                coefficients[start:stop] = 1
                break
            start = stop
        return coefficients

    @cached_property
    def _slots(self) -> list[_Slot]:
        slots, start = [], 0
        for piece in self.pieces:
            factors, cells, bases, stride = [], [0], [(start, [])], 1  # type: ignore[var-annotated]
            for (encoding, first), size in zip(piece.operands, piece.sizes, strict=True):
                row = self.schema.indices[encoding.variable]
                if encoding.levels:
                    factors.append((row, stride, first))
                    cells = [cell + stride * k for k in range(size) for cell in cells]
                else:
                    bases = [(at + stride * k, [*rows, row + k]) for k in range(size) for at, rows in bases]
                stride *= size
            slots += [_Slot(rows, factors, [at + cell for cell in cells]) for at, rows in bases]
            start += stride
        return slots

    @cached_property
    def whole(self) -> Plan:
        return self.plan(np.arange(len(self.names)), len(self.names))

    def plan(self, position: Array, width: int) -> Plan:
        """The plan that puts column j at `position[j]`, or leaves it out for -1."""
        kept = (position >= 0).tolist()
        small = [slot for slot in self._slots if len(slot.columns) <= _DENSE_CELLS]
        dense = [(slot, column) for slot in small for column in slot.columns if kept[column]]
        large = [slot for slot in self._slots if len(slot.columns) > _DENSE_CELLS]
        chosen = dense + [(slot, -1) for slot in large if any(kept[column] for column in slot.columns)]
        depth = max((len(piece.operands) for piece in self.pieces), default=0) or 1
        multipliers = [slot.numbers + [-1] * (depth - len(slot.numbers)) for slot, _ in chosen]
        factors = [slot.factors + [(-1, 0, 0)] * (depth - len(slot.factors)) for slot, _ in chosen]
        slots = np.array([(slot.columns[0], column) for slot, column in chosen], np.int64).reshape(-1, 2)
        return Plan(
            np.array(multipliers, np.int64).reshape(-1, depth),
            np.array(factors, np.int64).reshape(-1, depth, 3),
            slots,
            self.column_scales[slots[:, 0]],
            position,
            position[slots[: len(dense), 1]].astype(np.uint32),
            width,
        )


def code_terms(side: RightHandSide, schema: Schema) -> Iterator[Piece]:
    """Columns that span each term once, with no redundancy that the formula alone would cause.

    A term spans one subspace for each subset of its factors. Those that no earlier term has covered
    are merged, where possible, by giving a factor all of its levels.
    """
    covered: set[tuple[frozenset[Variable], frozenset[Variable]]] = set()
    count = int(side.intercept)
    if side.intercept:
        covered.add((frozenset(), frozenset()))
        yield Piece(None, ())
    for term in side.terms:
        encodings = [schema.encodings[variable] for variable in term.variables]
        numbers = frozenset(encoding.variable for encoding in encodings if not encoding.levels)
        factors = [encoding.variable for encoding in encodings if len(encoding.levels) > 1]
        require_few_coefficients(math.prod(len(e.levels) or e.width for e in encodings), schema)
        subsets = (itertools.combinations(factors, size) for size in range(len(factors) + 1))
        fresh = [frozenset(subset) for subset in itertools.chain(*subsets)]
        # Pairs of the factors that lack their reference level, and those that have all levels.
        runs = {(subset, frozenset[Variable]()): None for subset in fresh if (numbers, subset) not in covered}
        covered.update((numbers, subset) for subset in fresh)
        for factor in factors:
            for reduced, full in [run for run in runs if factor in run[0]]:
                if (reduced - {factor}, full) in runs:
                    del runs[reduced, full], runs[reduced - {factor}, full]
                    runs[reduced - {factor}, full | {factor}] = None
        for reduced, full in sorted(runs, key=lambda run: len(run[0]) + len(run[1])):
            used = numbers | reduced | full
            piece = Piece(
                term, tuple((e, int(e.variable in reduced)) for e in encodings if e.variable in used)
            )
            require_few_coefficients(count := count + piece.width, schema)
            yield piece


def require_few_coefficients(count: int, schema: Schema) -> None:
    if count <= MOST_COEFFICIENTS:
        return
    largest = max(schema.encodings.values(), key=lambda encoding: len(encoding.levels), default=None)
    cause = "Use fewer terms or interactions."
    if largest is not None and len(largest.levels) > 100:
        name = largest.variable.label
        cause = (
            f"{name!r} has {len(largest.levels):,} levels. An id column used as a factor is the usual "
            f"cause: leave it out, or write (1 | {name})."
        )
    raise OddsmithError(f"The model would have more than {MOST_COEFFICIENTS:,} coefficients. {cause}")
