"""All the coefficients of a model: their order, their names, and the linear predictors that they give.

Solvers see *working* coefficients, of columns that are scaled and, where nearly collinear, replaced by residuals.
Users see *reported* ones, of the columns as written. The two have the same length and order, and
reported = T working for a `Reparameterisation` T.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.centring import avoid_pure_reference, centre_numbers
from oddsmith.design.chunks import Executor
from oddsmith.design.coding import Coding
from oddsmith.design.conditioning import BLOCK_DOUBLES, Columns, condition
from oddsmith.design.matrix import Matrix
from oddsmith.design.parts import Centring, Part
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.reparameterisation import Reparameterisation
from oddsmith.design.variables import Schema, Values
from oddsmith.formula import RightHandSide, Term

# A short block spends its time in Python, once for each pair of predictors. So a block outgrows the cache to
# reach the efficient length, within a bound on its memory, and always has the least length.
_EFFICIENT_BLOCK_ROWS = 1500
_MOST_BLOCK_DOUBLES = 2_000_000
_LEAST_BLOCK_ROWS = 50
# Longer blocks make threads wait less for Python's lock. They grow, up to the multiple, only as far as the data
# still fill this many of them, so that their memory stays slight beside the data's.
_MOST_BLOCK_MULTIPLE = 3.0
_LEAST_LONG_BLOCKS = 40

# A column's typical size is judged from about this many rows of each chunk.
_TYPICAL_SIZE_ROWS = 64
# Typical values may be up to 2⁵ times smaller than the root mean square before the scale is raised, and it is
# raised by at most 2⁶⁰, which keeps the squares of the largest values far from overflow.
_TOLERATED_EXPONENT = 5
_MOST_RAISED_EXPONENT = 60

# A column is far from zero if its mean is so many times its standard deviation.
_FAR_FROM_ZERO = 1000.0


@dataclass(frozen=True, eq=False)
class Section:
    """A part's coefficients, set after set, from `start` on."""

    part: Part
    columns: Columns
    start: int

    @property
    def width(self) -> int:
        """The number of coefficients in each set."""
        return len(self.columns.kept)

    @property
    def stop(self) -> int:
        return self.start + self.width * self.part.copies

    @property
    def adjusted_for(self) -> list[int]:
        """The columns that matched sets or absorbed effects explain: aliased, but with no other term's."""
        if not self.part.remarks.constant:
            return []
        has_term = np.array([term is not None for term in self.columns.coding.terms])
        is_alone = np.count_nonzero(self.columns.relations[:, has_term], axis=1) == 1
        return sorted(self.columns.aliased[is_alone].tolist())

    def indices(self, copy: int) -> Array:
        """Where the coefficients of one set are, among all the model's."""
        return self.start + copy * self.width + np.arange(self.width)

    def repeated(self, by_column: Array) -> Array:
        """From a value for each of the coding's columns, one for each of the section's coefficients."""
        return np.concatenate([by_column[self.columns.kept]] * self.part.copies)

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        matrix = self.columns.matrix(values, start, stop)
        return matrix if self.part.unit == 1 else replace(matrix, values=matrix.values * self.part.unit)


@dataclass(frozen=True, slots=True)
class Coefficient:
    """One reported coefficient. `part` and `term` are the names that a table gives it."""

    part: str
    term: str
    # None for an intercept.
    formula_term: Term | None
    model_part: Part

    @property
    def is_ancillary(self) -> bool:
        """Whether it is a threshold, theta or the like, which has no ratio."""
        is_threshold = self.model_part.threshold and self.formula_term is None
        return is_threshold or self.model_part.parameter is not None


@dataclass(frozen=True, eq=False)
class Layout:
    """The sections of the vector of coefficients. A fit's blocks have `block_multiple` times `block_rows` rows."""

    schema: Schema
    sections: tuple[Section, ...]
    block_multiple: float = 1.0

    @property
    def size(self) -> int:
        return self.sections[-1].stop

    @cached_property
    def block_rows(self) -> int:
        """How many rows' matrices, predictors and second derivatives fit a core's cache."""
        predictors = sum(section.part.predictors for section in self.sections)
        slots = sum(section.columns.slot_count for section in self.sections)
        in_cache = BLOCK_DOUBLES // (slots + predictors * (predictors + 1))
        in_memory = _MOST_BLOCK_DOUBLES // (slots + predictors**2)
        return max(in_cache, min(_EFFICIENT_BLOCK_ROWS, in_memory), _LEAST_BLOCK_ROWS)

    def predictors(self, values: Values, start: int, stop: int, levels: Array | None) -> LinearPredictors:
        """The rows' predictors, given their outcome `levels`. With None, every set has its own."""
        matrices: list[tuple[Matrix, int]] = []
        offsets = {}
        for section in self.sections:
            part = section.part
            matrix = section.matrix(values, start, stop)
            if part.side.offsets:
                rows = [self.schema.indices[variable] for variable in part.side.offsets]
                offsets[len(matrices)] = values.numbers[rows, start:stop].sum(axis=0)
            if part.picks is None or levels is None:
                matrices += [(matrix, section.start + k * section.width) for k in range(part.copies)]
            else:
                chosen = part.picks.take(levels.astype(np.intp), axis=1)
                matrices += [(matrix.picked(sets, part.copies), section.start) for sets in chosen]
        return LinearPredictors(matrices, offsets, self.size)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        return [coefficient for section in self.sections for coefficient in _coefficients_of(section)]

    @cached_property
    def names(self) -> list[str]:
        """Each coefficient's term, with its part in front where the term alone is not unique."""
        counts = Counter(coefficient.term for coefficient in self.coefficients)
        return [
            f"{coefficient.part}/{coefficient.term}" if counts[coefficient.term] > 1 else coefficient.term
            for coefficient in self.coefficients
        ]

    @cached_property
    def _reparameterisation(self) -> Reparameterisation:
        scales = np.concatenate([_scales_of(section) for section in self.sections])
        residualised = [np.zeros(0, np.intp)]
        weights = [np.zeros((0, self.size))]
        for section in self.sections:
            if len(section.columns.residualised):
                for copy in range(section.part.copies):
                    residualised.append(section.indices(copy)[section.columns.residualised])
                    weights.append(self._residual_weights(section, copy))
        return Reparameterisation(scales, np.concatenate(residualised), np.concatenate(weights))

    def _residual_weights(self, section: Section, copy: int) -> Array:
        """One set's residuals, as combinations of all the model's columns.

        A residual can use columns that another part holds, as a centred slope uses the thresholds' intercept.
        It then has that weight in every one of the other part's sets.
        """
        by_column = section.columns.residual_weights
        weights = np.zeros((len(by_column), self.size))
        weights[:, section.indices(copy)] = by_column[:, section.columns.kept]
        for other in self.sections:
            if other.part.name == section.part.beside:
                weights[:, other.start : other.stop] = np.tile(
                    by_column[:, other.columns.kept], other.part.copies
                )
        return weights

    @property
    def scales(self) -> Array:
        """A reported coefficient over its scale is that of a column of size near 1."""
        return self._reparameterisation.scales

    def reported(self, working: Array) -> Array:
        """T working, along the first axis. Anything past the layout's own coefficients is left out."""
        return self._reparameterisation.reported(working)

    def working(self, reported: Array) -> Array:
        """The inverse of `reported`, for one vector."""
        return self._reparameterisation.working(reported)

    def variances(self, covariance: Array) -> Array:
        """The variances of the reported coefficients, from the covariance of the working ones."""
        return self._reparameterisation.variances(covariance)

    def reported_directions(self, directions: Array) -> Array:
        """As `reported`, with an exact zero wherever a coefficient moves only by rounding error."""
        return self._reparameterisation.reported_directions(directions)

    def reported_combinations(self, combinations: Array) -> Array:
        """Rows that combine working coefficients, as rows that combine reported ones."""
        return self._reparameterisation.reported_combinations(combinations)

    def working_combinations(self, combinations: Array) -> Array:
        """Linear combinations of reported coefficients, one to a row, as combinations of working ones."""
        return self._reparameterisation.working_combinations(combinations)

    def with_constants(self, constants: Sequence[Array | float]) -> Array:
        """Working coefficients that make each part's predictors equal its constants, where its columns can."""
        reported = np.zeros(self.size)
        for section, constant in zip(self.sections, constants, strict=True):
            sign = -1 if section.part.threshold else 1
            giving_one = sign * section.columns.coding.constant[section.columns.kept]
            by_set = reported[section.start : section.stop].reshape(section.part.copies, section.width)
            by_set[:] = np.multiply.outer(constant, giving_one)
        return self.working(reported)

    @cached_property
    def is_indicator(self) -> Array:
        """Whether each working column holds only 0 and 1. The others have a mean square near 1."""
        flags = np.concatenate(
            [section.repeated(section.columns.coding.is_indicator) for section in self.sections]
        )
        flags[self._reparameterisation.residualised] = False
        return flags

    def aliased(self) -> Iterator[tuple[Part, str]]:
        """The name of each column that was dropped, and of each term that got no column, with its part."""
        for section in self.sections:
            coding = section.columns.coding
            for column in sorted(section.columns.aliased.tolist()):
                yield section.part, coding.names[column]
            coded = {subterm.term for subterm in coding.subterms}
            for term in coding.side.terms:
                if term not in coded and section.part.takes(term):
                    yield section.part, term.label

    def is_estimable(self, values: Values) -> Array:
        """Whether each row obeys the relations that made columns aliased. If not, no fit can predict it."""
        estimable = np.ones(len(values), bool)
        for section in self.sections:
            if len(section.columns.aliased):
                estimable &= section.columns.obeys_relations(values)
        return estimable


def _coefficients_of(section: Section) -> Iterator[Coefficient]:
    part = section.part
    coding = section.columns.coding
    for label in part.sets or (part.name,):
        for column in section.columns.kept.tolist():
            term = coding.terms[column]
            if part.threshold and term is None:
                yield Coefficient(part.name, label, None, part)
            else:
                yield Coefficient(label, part.parameter or coding.names[column], term, part)


def _scales_of(section: Section) -> Array:
    scales = section.columns.coding.column_scales[section.columns.kept] * section.part.unit
    if section.part.threshold:
        # A threshold is reported as minus its predictor's intercept.
        scales[:1] *= -1
    return np.concatenate([scales] * section.part.copies)


def power_of_two_scales(squares: Array, rows: int) -> Array:
    """For each number, the multiplier that brings its mean square near 1. A power of two rounds nothing."""
    _, exponents = np.frexp(squares / rows)
    return np.ldexp(1.0, -(exponents // 2))


def _robust_scales(scales: Array, pilot: Executor) -> Array:
    """The scales, raised where a few huge values, such as codes for missing, would shrink the rest to nothing.

    The typical size of a column is the geometric mean of the values that are not zero.
    """
    samples = pilot.map(lambda chunk: chunk.values.numbers[:, :: len(chunk) // _TYPICAL_SIZE_ROWS + 1])
    _, exponents = np.frexp(np.concatenate(list(samples), axis=1) * scales[:, None])
    # Zeros have the exponent 0, and say nothing of a column's size.
    typical = exponents.sum(axis=1) // np.maximum((exponents != 0).sum(axis=1), 1)
    return np.ldexp(scales, np.minimum(np.maximum(-typical - _TOLERATED_EXPONENT, 0), _MOST_RAISED_EXPONENT))


def lay_out(parts: Sequence[Part], schema: Schema, scales: Array, executor: Executor) -> Layout:
    """Code each part's side, drop the columns that are aliased, and residualise those that nearly are."""
    if any(part.side.terms for part in parts):
        width = sum(encoding.width + len(encoding.levels) for encoding in schema.encodings.values())
        scales = _robust_scales(scales, executor.pilot(width))
    by_name = {part.name: part for part in parts}
    # Parts often share a side, and conditioning it takes passes over the rows.
    conditioned: dict[tuple[RightHandSide, bytes, Centring | None], Columns] = {}
    sections: list[Section] = []
    for part in parts:
        coding = Coding(part.side.fixed, schema, scales)
        order = _priority(coding, by_name.get(part.beside or "", part))
        key = coding.side, order.tobytes(), part.centring
        if (columns := conditioned.get(key)) is None:
            columns = conditioned[key] = _conditioned(coding, order, executor, part.centring)
        if part.terms is not None or not part.intercept:
            columns = columns.only(np.array([part.takes(term) for term in coding.terms], bool))
        sections.append(Section(part, columns, sections[-1].stop if sections else 0))
    multiple = executor.rows * len(scales) / (_LEAST_LONG_BLOCKS * BLOCK_DOUBLES)
    return Layout(schema, tuple(sections), min(max(multiple, 1.0), _MOST_BLOCK_MULTIPLE))


def _conditioned(coding: Coding, order: Array, executor: Executor, centring: Centring | None) -> Columns:
    columns = condition(
        coding, order, executor, _FAR_FROM_ZERO if centring is Centring.WHERE_NEEDED else None
    )
    if centring is None or not coding.side.terms:
        return columns
    return (centre_numbers if centring is Centring.NUMBERS else avoid_pure_reference)(columns, executor)


def _priority(coding: Coding, first: Part) -> Array:
    """The columns with the intercept and those of the `first` part in front, where none is dropped for a later.

    That part has a set of coefficients for each cut, so it can absorb a shared column, and not the reverse.
    """
    is_later = [term is not None and not first.takes(term) for term in coding.terms]
    return np.array(sorted(range(len(is_later)), key=is_later.__getitem__), np.intp)
