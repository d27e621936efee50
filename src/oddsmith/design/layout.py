"""All the coefficients of a model: their order, their names, and the predictors that they give.

Solvers see *working* coefficients, of scaled and mended columns. Users see *reported* ones, of the
columns as written. The two have the same length and order, and a linear map leads from one to the other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Executor
from oddsmith.design.coding import Coding
from oddsmith.design.conditioning import BLOCK_DOUBLES, Columns, condition
from oddsmith.design.matrix import Matrix
from oddsmith.design.parts import Part
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Schema, Values
from oddsmith.formula import RightHandSide, Term


@dataclass(frozen=True, eq=False)
class Section:
    """A part's coefficients, set after set, from `start` on."""

    part: Part
    columns: Columns
    start: int

    @property
    def width(self) -> int:
        return len(self.columns.kept)

    @property
    def stop(self) -> int:
        return self.start + self.width * self.part.copies

    def indices(self, copy: int) -> Array:
        return self.start + copy * self.width + np.arange(self.width)

    def matrix(self, values: Values, start: int, stop: int) -> Matrix:
        matrix = self.columns.matrix(values, start, stop)
        return matrix if self.part.unit == 1 else replace(matrix, values=matrix.values * self.part.unit)


@dataclass(frozen=True, slots=True)
class Coefficient:
    """One reported coefficient: `part` and `term` as in a table, its formula term, and its `Part`."""

    part: str
    term: str
    source: Term | None
    owner: Part

    @property
    def is_ancillary(self) -> bool:
        """Whether it is a threshold, theta or the like, which has no ratio."""
        return self.owner.parameter is not None or (self.owner.threshold and self.source is None)


@dataclass(frozen=True, eq=False)
class Layout:
    """A fit's blocks have `stretch` times `block_rows` rows.

    Longer blocks make threads wait less for Python's lock, but their memory is slight only beside large data.
    """

    schema: Schema
    sections: tuple[Section, ...]
    stretch: float = 1.0

    @property
    def size(self) -> int:
        return self.sections[-1].stop

    @cached_property
    def block_rows(self) -> int:
        count = sum(section.part.predictors for section in self.sections)
        slots = sum(
            len(section.columns.plan.slots) + len(section.columns.residualised) for section in self.sections
        )
        # A block should fit a core's cache, but short ones spend their time in Python, once for each pair.
        return max(
            BLOCK_DOUBLES // (slots + count * (count + 1)), min(1500, 2_000_000 // (slots + count**2)), 50
        )

    def predictors(self, values: Values, start: int, stop: int, levels: Array | None) -> LinearPredictors:
        """The rows' predictors, given their outcome `levels`. With None, every set has its own."""
        matrices: list[tuple[Matrix, int]] = []
        offsets = {}
        for section in self.sections:
            part, matrix = section.part, section.matrix(values, start, stop)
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
        return [entry for section in self.sections for entry in _described(section, section.columns.kept)]

    @cached_property
    def names(self) -> list[str]:
        """Each coefficient's term, with its part in front where the term alone is not unique."""
        counts = Counter(entry.term for entry in self.coefficients)
        return [f"{c.part}/{c.term}" if counts[c.term] > 1 else c.term for c in self.coefficients]

    @cached_property
    def _map(self) -> tuple[Array, Array, Array]:
        """reported = scales * (working, with those at `residualised` spread out by the rows of `mix`)."""
        scales, residualised, mixes = np.empty(self.size), [], []
        hosts = {section.part.name: section for section in self.sections}
        for section in self.sections:
            part, columns = section.part, section.columns
            own = columns.coding.column_scales[columns.kept] * part.unit
            own[0:1] *= -1 if part.threshold else 1
            scales[section.start : section.stop] = np.tile(own, part.copies)
            for copy in range(part.copies if len(columns.residualised) else 0):
                mix = np.zeros((len(columns.residualised), self.size))
                mix[:, section.indices(copy)] = columns.mix[:, columns.kept]
                if part.beside:
                    host = hosts[part.beside]
                    mix[:, host.start : host.stop] = np.tile(
                        columns.mix[:, host.columns.kept], host.part.copies
                    )
                residualised.append(section.indices(copy)[columns.residualised])
                mixes.append(mix)
        if not mixes:
            return scales, np.zeros(0, np.intp), np.zeros((0, self.size))
        return scales, np.concatenate(residualised), np.concatenate(mixes)

    @property
    def scales(self) -> Array:
        """A reported coefficient over its scale is that of a column of size near 1."""
        return self._map[0]

    def reported(self, working: Array) -> Array:
        """T working, along the first axis. Anything past the layout's own coefficients is left out."""
        scales, residualised, mix = self._map
        spread = np.array(working[: self.size])
        if len(residualised):
            spread[residualised] = 0
            spread += mix.T @ working[residualised]
        return (spread.T * scales).T

    def variances(self, covariance: Array) -> Array:
        """The diagonal of T covariance T'."""
        scales, residualised, _ = self._map
        if len(residualised):
            return self.reported(self.reported(covariance).T).diagonal()
        return covariance.diagonal()[: self.size] * scales**2

    def moved(self, directions: Array) -> Array:
        """T directions, with an exact zero wherever a reported coefficient moves only by rounding error."""
        scales, residualised, mix = self._map
        sizes = np.abs(directions[: self.size])
        sizes += np.abs(mix.T) @ sizes[residualised]
        moves = self.reported(directions)
        return np.where(np.abs(moves.T) > 1e-8 * sizes.T * np.abs(scales), moves.T, 0.0).T

    def working(self, reported: Array) -> Array:
        """The inverse of `reported`, for one vector."""
        scales, residualised, mix = self._map
        working = reported / scales
        if len(residualised):
            own = np.linalg.solve(mix[:, residualised].T, working[residualised])
            working -= mix.T @ own
            working[residualised] = own
        return working

    def pulled_back(self, rows: Array) -> Array:
        """rows T: linear combinations of reported coefficients, as combinations of working ones."""
        scales, residualised, mix = self._map
        out = rows * scales
        out[:, residualised] = out @ mix.T
        return out

    def with_constants(self, constants: Sequence[Array | float]) -> Array:
        """Working coefficients that make each part's predictors equal its constants, where its columns can."""
        reported = np.zeros(self.size)
        for section, constant in zip(self.sections, constants, strict=True):
            ones = section.columns.coding.constant[section.columns.kept] * (
                -1 if section.part.threshold else 1
            )
            each = np.broadcast_to(constant, section.part.copies)
            reported[section.start : section.stop] = (each[:, None] * ones).ravel()
        return self.working(reported)

    @cached_property
    def is_indicator(self) -> Array:
        """Whether each working column holds only 0 and 1. The others have a mean square near 1."""
        flags = [np.tile(s.columns.coding.is_indicator[s.columns.kept], s.part.copies) for s in self.sections]
        joined = np.concatenate(flags)
        joined[self._map[1]] = False
        return joined

    def aliased(self) -> Iterator[tuple[Part, str]]:
        """The name of each column that was dropped, with its part."""
        for section in self.sections:
            coding = section.columns.coding
            yield from ((section.part, coding.names[column]) for column in np.sort(section.columns.aliased))
            coded = {piece.term for piece in coding.pieces}
            idle = (term for term in coding.side.terms if term not in coded and section.part.takes(term))
            yield from ((section.part, term.label) for term in idle)

    def is_estimable(self, values: Values) -> Array:
        """Whether each row obeys the relations that made columns aliased. If not, no fit can predict it."""
        estimable = np.ones(len(values), bool)
        for columns in (section.columns for section in self.sections if len(section.columns.aliased)):
            # One random blend of the relations is broken, almost surely, when any of them is.
            blend = np.random.default_rng(0).uniform(1, 2, len(columns.aliased)) @ columns.relations
            magnitudes = Values(np.abs(values.numbers), values.codes)
            (residual,) = columns.combined(blend[None], values, 0, len(values))
            (size,) = columns.combined(np.abs(blend)[None], magnitudes, 0, len(values))
            estimable &= np.abs(residual) <= 1e-9 * (size + 1)
        return estimable


def _described(section: Section, columns: Array) -> Iterator[Coefficient]:
    part, coding = section.part, section.columns.coding
    for label in part.sets or (part.name,):
        for column in columns.tolist():
            source = coding.terms[column]
            if part.threshold and source is None:
                yield Coefficient(part.name, label, None, part)
            else:
                yield Coefficient(label, part.parameter or coding.names[column], source, part)


def power_of_two_scales(squares: Array, rows: int) -> Array:
    """For each number, the exact multiplier that brings its mean square near 1."""
    return np.ldexp(1.0, -(np.frexp(squares / rows)[1] // 2))


def _tempered(scales: Array, pilot: Executor) -> Array:
    """The scales, raised where a few huge values, such as codes for missing, would shrink the rest to nothing."""
    strided = pilot.map(lambda chunk: chunk.values.numbers[:, :: len(chunk) // 64 + 1])
    exponents = np.frexp(np.concatenate(list(strided), axis=1) * scales[:, None])[1]
    # Zeros have the exponent 0, and say nothing of a column's size.
    typical = exponents.sum(axis=1) // np.maximum((exponents != 0).sum(axis=1), 1)
    return np.ldexp(scales, np.clip(-typical - 5, 0, 60))


def lay_out(parts: Sequence[Part], schema: Schema, scales: Array, executor: Executor) -> Layout:
    """Code each part's side, and drop or mend the columns that the rows call for."""
    sections: list[Section] = []
    done: dict[tuple[RightHandSide, bytes, float | None], Columns] = {}
    if any(part.side.terms for part in parts):
        scales = _tempered(
            scales, executor.pilot(sum(e.width + len(e.levels) for e in schema.encodings.values()))
        )
    by_name = {part.name: part for part in parts}
    for part in parts:
        coding = Coding(replace(part.side, offsets=(), groups=()), schema, scales)
        # What has a set of coefficients for each cut goes first: only it can absorb a shared column.
        host = by_name.get(part.beside or "", part)
        order = np.argsort(
            [term is not None and not host.takes(term) for term in coding.terms], kind="stable"
        )
        key = coding.side, order.tobytes(), part.farthest
        if key not in done:
            done[key] = (
                condition(coding, order, executor, part.farthest)
                if coding.side.terms
                else Columns.plain(coding, order)
            )
        columns = done[key]
        if part.terms is not None or not part.intercept:
            columns = columns.only(np.array([part.takes(term) for term in coding.terms], bool))
        sections.append(Section(part, columns, sections[-1].stop if sections else 0))
    stretch = min(max(executor.rows * len(scales) / (40 * BLOCK_DOUBLES), 1.0), 3.0)
    return Layout(schema, tuple(sections), stretch)
