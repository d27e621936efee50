"""From the terms of a right-hand side to named columns, by treatment contrasts, and how to build them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design import loops
from oddsmith.design.matrix import Matrix
from oddsmith.design.variables import Encoding, Schema, Values
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import RightHandSide, Term, Variable

# The information matrix of this many takes over 1 GB, and a fit holds a few of its size.
MOST_COEFFICIENTS = 12_000
# A penalised fit forms nothing of the size of their square.
MOST_PENALISED_COEFFICIENTS = 500_000
INTERCEPT = "Intercept"
# Indicators of up to this many cells are faster as dense columns.
_DENSE_CELLS = 4
# Where there are too many coefficients, a factor with more levels than this is named as the likely cause.
_SUSPICIOUS_LEVELS = 100

# A subspace of the design is known by its numbers and its factors.
_Subspace: TypeAlias = tuple[frozenset[Variable], frozenset[Variable]]
_NONE: frozenset[Variable] = frozenset()
_CONSTANT: _Subspace = (_NONE, _NONE)


class Operand(NamedTuple):
    """A variable in a product. For a factor, a `first_level` of 1 leaves out the reference, and 0 keeps it."""

    encoding: Encoding
    first_level: int

    @property
    def width(self) -> int:
        return self.encoding.width or len(self.encoding.levels) - self.first_level


class Subterm(NamedTuple):
    """`width` adjacent columns of a term: the products of its operands' columns, the first varying fastest.

    Most terms have one subterm. `a:b` without its main effects has two: b's contrasts, and a's within each b.
    The intercept has no term and no operands.
    """

    term: Term | None
    operands: tuple[Operand, ...]
    width: int

    def cells(self) -> Iterator[tuple[int, ...]]:
        """For each column, each operand's level or basis column."""
        ranges = [
            range(operand.first_level, operand.first_level + operand.width) for operand in self.operands
        ]
        return (cell[::-1] for cell in itertools.product(*reversed(ranges)))

    def names(self) -> list[str]:
        names = [INTERCEPT]
        for position, (encoding, first_level) in enumerate(self.operands):
            labels = _column_labels(encoding)[first_level:]
            names = [f"{name}:{label}" for label in labels for name in names] if position else labels
        return names


def _column_labels(encoding: Encoding) -> list[str]:
    label = encoding.variable.label
    return [f"{label}[{suffix}]" for suffix in encoding.levels or encoding.suffixes] or [label]


@dataclass(frozen=True, eq=False)
class MatrixBuilder:
    """The arrays from which `loops.assemble` builds a `Matrix` of `width` columns, slot by slot.

    A slot's value in a row is its scale times the product of its numbers. Its column is its first one plus, for
    each of its factors, stride × (code − first level). Lists shorter than the longest end in -1.
    """

    # (slots, depth): the rows of `Values.numbers` to multiply.
    numbers: Array
    # (slots, depth, 3): the row of `Values.codes`, the stride and the first level.
    factors: Array
    # (slots, 2): the first column and, for a dense slot, the one column whose rows it keeps.
    slots: Array
    scales: Array
    # The matrix's column for each of the coding's, or -1 for one that is left out.
    renumbering: Array
    dense_columns: Array
    width: int

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        entries = loops.aligned_empty(len(self.slots), stop - start)
        index = np.empty((len(self.slots) - len(self.dense_columns), stop - start), np.uint32)
        recipe = self.numbers, self.factors, self.slots, self.scales, self.renumbering
        loops.assemble(values.numbers, values.codes, start, *recipe, entries, index)
        return Matrix(entries, self.dense_columns, index, self.width)


class _Slot(NamedTuple):
    """Columns of which each row has at most one: a product of numbers, in each cell of some factors."""

    numbers: list[int]
    factors: list[tuple[int, int, int]]
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns of one right-hand side. `scales` multiplies each row of the schema's numbers."""

    side: RightHandSide
    schema: Schema
    scales: Array
    most_columns: int = MOST_COEFFICIENTS

    @cached_property
    def subterms(self) -> tuple[Subterm, ...]:
        return tuple(code_terms(self.side, self.schema, self.most_columns))

    def _placed_subterms(self) -> Iterator[tuple[int, Subterm]]:
        """Each subterm after its first column."""
        starts = itertools.accumulate([subterm.width for subterm in self.subterms], initial=0)
        return zip(starts, self.subterms, strict=False)

    @cached_property
    def names(self) -> list[str]:
        names = [name for subterm in self.subterms for name in subterm.names()]
        if len(set(names)) < len(names):
            [(repeated, _)] = Counter(names).most_common(1)
            raise OddsmithError(
                f"Two coefficients would both be called {repeated!r}. Rename a column or a label."
            )
        return names

    @cached_property
    def terms(self) -> list[Term | None]:
        """Each column's term; None for the intercept."""
        return [subterm.term for subterm in self.subterms for _ in range(subterm.width)]

    @cached_property
    def column_scales(self) -> Array:
        """What each column is multiplied by: the product of its numbers' scales."""
        of_numbers = self.scales.tolist()
        return self._by_column(
            [math.prod([of_numbers[row] for row in slot.numbers]) for slot in self._slots], float
        )

    @cached_property
    def is_indicator(self) -> Array:
        """Whether each column holds only 0 and 1 by construction."""
        return self._by_column([not slot.numbers for slot in self._slots], bool)

    def _by_column(self, by_slot: Sequence[float], dtype: type) -> Array:
        values = [0.0] * len(self.names)
        for slot, value in zip(self._slots, by_slot, strict=True):
            for column in slot.columns:
                values[column] = value
        return np.array(values, dtype)

    @cached_property
    def constant(self) -> Array:
        """Coefficients that give 1 in every row, or zeros where the columns have no such set.

        They are those of the intercept, or of the first factors that have a column for every cell.
        """
        coefficients = np.zeros(len(self.names))
        for start, subterm in self._placed_subterms():
            if all(encoding.levels and not first_level for encoding, first_level in subterm.operands):
                coefficients[start : start + subterm.width] = 1
                break
        return coefficients

    @cached_property
    def _slots(self) -> list[_Slot]:
        return [slot for start, subterm in self._placed_subterms() for slot in self._slots_of(subterm, start)]

    def _slots_of(self, subterm: Subterm, start: int) -> list[_Slot]:
        """One slot for each product of numbers, as a spline gives several."""
        factors = []
        # Each cell's distance from the first column of its slot.
        cells = [0]
        # Each slot's first column, and its rows of numbers.
        products: list[tuple[int, list[int]]] = [(start, [])]
        stride = 1
        for operand in subterm.operands:
            row = self.schema.indices[operand.encoding.variable]
            width = operand.width
            steps = range(width)
            if operand.encoding.levels:
                factors.append((row, stride, operand.first_level))
                cells = [cell + stride * k for k in steps for cell in cells]
            else:
                products = [(first + stride * k, [*rows, row + k]) for k in steps for first, rows in products]
            stride *= width
        return [_Slot(rows, factors, [first + cell for cell in cells]) for first, rows in products]

    @cached_property
    def full_builder(self) -> MatrixBuilder:
        """The builder of all the columns, in their own order."""
        return self.builder(np.arange(len(self.names)), len(self.names))

    def builder(self, renumbering: Array, width: int) -> MatrixBuilder:
        """The builder that puts column j at `renumbering[j]`, or leaves it out for -1."""
        is_kept = (renumbering >= 0).tolist()
        dense = []
        sparse = []
        for slot in self._slots:
            if len(slot.columns) <= _DENSE_CELLS:
                dense += [(slot, column) for column in slot.columns if is_kept[column]]
            elif any(is_kept[column] for column in slot.columns):
                sparse.append((slot, -1))
        chosen = dense + sparse
        depth = max([1, *(len(subterm.operands) for subterm in self.subterms)])
        # Flat lists, which NumPy reads several times as fast as nested ones.
        numbers: list[int] = []
        factors: list[int] = []
        columns: list[int] = []
        for slot, column in chosen:
            numbers += slot.numbers + [-1] * (depth - len(slot.numbers))
            factors += itertools.chain(*slot.factors, [-1, 0, 0] * (depth - len(slot.factors)))
            columns += slot.columns[0], column
        slots = np.array(columns, np.int64).reshape(-1, 2)
        return MatrixBuilder(
            numbers=np.array(numbers, np.int64).reshape(-1, depth),
            factors=np.array(factors, np.int64).reshape(-1, depth, 3),
            slots=slots,
            scales=self.column_scales[slots[:, 0]],
            renumbering=renumbering,
            dense_columns=renumbering[slots[: len(dense), 1]].astype(np.uint32),
            width=width,
        )


class _Contrasts(NamedTuple):
    """The factors of a subterm: those that are coded without their `reduced` reference level, and in `full`."""

    reduced: frozenset[Variable]
    full: frozenset[Variable] = frozenset()


def code_terms(side: RightHandSide, schema: Schema, most: int) -> Iterator[Subterm]:
    """Columns that span each term once, with no redundancy that the formula alone would cause.

    The span of a term is a direct sum with one subspace for each subset of its factors: the interaction of their
    contrasts, times the term's numbers. A term gets the subspaces that no earlier term has.
    More columns than `most` are refused.
    """
    spanned: set[_Subspace] = set()
    count = int(side.intercept)
    if side.intercept:
        spanned.add(_CONSTANT)
        yield Subterm(None, (), 1)
    for term in side.terms:
        for operands in _new_operands(term, schema, spanned):
            width = math.prod([operand.width for operand in operands])
            count += width
            require_few_coefficients(count, schema, most)
            yield Subterm(term, operands, width)


def _new_operands(term: Term, schema: Schema, spanned: set[_Subspace]) -> list[tuple[Operand, ...]]:
    """The operands of each of a term's subterms. Their subspaces are added to those already `spanned`."""
    encodings = [schema.encodings[variable] for variable in term.variables]
    # Before the subsets are listed, since there can be very many. No fit takes a larger term.
    cells = math.prod([len(encoding.levels) or encoding.width for encoding in encodings])
    require_few_coefficients(cells, schema, MOST_COEFFICIENTS)
    if len(encodings) == 1:
        # A short way for the commonest terms, of which there may be thousands: a number, or a factor's contrasts.
        is_factor = bool(encodings[0].levels)
        own = (_NONE, frozenset(term.variables)) if is_factor else (frozenset(term.variables), _NONE)
        if own not in spanned and (not is_factor or (cells > 1 and _CONSTANT in spanned)):
            spanned.add(own)
            return [(Operand(encodings[0], int(is_factor)),)]
    numbers = frozenset(encoding.variable for encoding in encodings if not encoding.levels)
    factors = [encoding.variable for encoding in encodings if len(encoding.levels) > 1]
    new_subsets = [subset for subset in _subsets(factors) if (numbers, subset) not in spanned]
    spanned.update((numbers, subset) for subset in new_subsets)
    return [
        tuple(
            Operand(encoding, int(encoding.variable in reduced))
            for encoding in encodings
            if encoding.variable in numbers | reduced | full
        )
        for reduced, full in _merged(new_subsets, factors)
    ]


def _subsets(factors: Sequence[Variable]) -> Iterator[frozenset[Variable]]:
    """From the empty one to the whole."""
    for size in range(len(factors) + 1):
        yield from map(frozenset, itertools.combinations(factors, size))


def _merged(subsets: Iterable[frozenset[Variable]], factors: Sequence[Variable]) -> list[_Contrasts]:
    """Fewer subterms with the same span: two that differ by a factor's contrasts become one with all levels."""
    # A dictionary as a set that keeps its order.
    subterms = dict.fromkeys(map(_Contrasts, subsets))
    for factor in factors:
        for larger in [subterm for subterm in subterms if factor in subterm.reduced]:
            smaller = _Contrasts(larger.reduced - {factor}, larger.full)
            if smaller in subterms:
                del subterms[larger], subterms[smaller]
                subterms[_Contrasts(smaller.reduced, smaller.full | {factor})] = None
    return sorted(subterms, key=lambda subterm: len(subterm.reduced) + len(subterm.full))


def most_coefficients(penalised: bool) -> int:
    return MOST_PENALISED_COEFFICIENTS if penalised else MOST_COEFFICIENTS


def require_few_coefficients(count: int, schema: Schema, most: int) -> None:
    if count <= most:
        return
    largest = max(schema.encodings.values(), key=lambda encoding: len(encoding.levels), default=None)
    cause = "Use fewer terms or interactions."
    if largest is not None and len(largest.levels) > _SUSPICIOUS_LEVELS:
        name = largest.variable.label
        cause = (
            f"{name!r} has {len(largest.levels):,} levels. An id column used as a factor is the usual "
            f"cause: leave it out, or write absorb({name}) for a fixed effect of each, or (1 | {name})."
        )
    raise OddsmithError(f"The model would have more than {most:,} coefficients. {cause}")
