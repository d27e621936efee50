"""From a problem's rows to its group structure, and each row's groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table
from oddsmith.data.partitions import Listed, Usable
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.coding import Coding
from oddsmith.design.levels import Lookup
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.multilevel.structure import Grouping, Structure, Varying, lower_root
from oddsmith.formula import GroupTerm, Term, Variable, learn
from oddsmith.formula.terms import columns_of
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem

MOST_EFFECTS = 40


@dataclass(frozen=True, eq=False)
class Labels:
    """The groups of one grouping, in sorted order: for each of its variables, every group's level."""

    keys: tuple[Factor, ...]

    def __len__(self) -> int:
        return len(self.keys[0])

    def names(self) -> list[Level]:
        """A group's level, or its levels joined by colons."""
        columns = [[key.levels[code] for code in key.codes.tolist()] for key in self.keys]
        return (
            columns[0]
            if len(columns) == 1
            else [":".join(map(str, row)) for row in zip(*columns, strict=True)]
        )

    @cached_property
    def _lookups(self) -> list[tuple[Lookup, Array]]:
        """For each variable, its levels, and the sorted combinations of it and those before it."""
        lookups, indices = [], np.zeros(len(self), np.intp)
        for key in self.keys:
            combinations, indices = np.unique(indices * len(key.levels) + key.codes, return_inverse=True)
            lookups.append((Lookup(key.levels), combinations))
        return lookups

    def find(self, factors: Sequence[Factor]) -> Array:
        """The place of each row's group, or -1 for a new or missing one."""
        indices = np.zeros(len(factors[0]), np.intp)
        for key, factor, (lookup, combinations) in zip(self.keys, factors, self._lookups, strict=True):
            used, rows = np.unique(factor.codes, return_inverse=True)
            levels = (factor.levels[code] if code >= 0 else None for code in used.tolist())
            own = np.array([-1 if level is None else lookup.code(level) for level in levels], np.intp)[rows]
            wanted = np.where((own < 0) | (indices < 0), -1, indices * len(key.levels) + own)
            indices = np.minimum(combinations.searchsorted(wanted), len(combinations) - 1)
            indices[combinations[indices] != wanted] = -1
        return indices


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """All the rows in their own order, with each grouping's `codes` (n,) into its `labels`."""

    structure: Structure
    chunk: Chunk
    codes: tuple[Array, ...]
    labels: tuple[Labels, ...]


def require_joint(model: Model) -> None:
    if not model.distribution.joint:
        raise OddsmithError(
            'One-against-rest models are separate fits, with no shared group effects. Use "multinomial".'
        )


def group_rows(problem: Problem) -> GroupedRows:
    model, executor = problem.model, problem.rows()
    require_joint(model)
    terms = problem.formula.right.groups
    chunks = list(executor.map(lambda chunk: chunk))
    chunk = chunks[0] if len(chunks) == 1 else Chunk.joined(chunks)
    table = _joined_table(chunks, columns_of(variable for term in terms for variable in term.factors))
    found = [
        _coded(by.variables, table, chunk.weights) for by in dict.fromkeys(Term(t.factors) for t in terms)
    ]
    found.sort(key=lambda entry: -entry[0].count)
    chain, crossed = found[:1], found[:0]
    for entry in found[1:]:
        (chain if lies_within(chain[-1][1], entry[1]) else crossed).append(entry)
    groupings, codes, labels = zip(*chain, *crossed, strict=True)
    divisible = all(lies_within(own, chain[-1][1]) for _, own, _ in crossed)
    structure = Structure(groupings, varying_terms(model, terms, groupings, executor), len(chain), divisible)
    return GroupedRows(structure, chunk, codes, labels)


def parents(inner: Array, outer: Array) -> Array:
    """For each inner code, the outer code of one of its rows."""
    found = np.zeros(inner.max() + 1, outer.dtype)
    found[inner] = outer
    return found


def lies_within(inner: Array, outer: Array) -> bool:
    return np.array_equal(parents(inner, outer)[inner], outer)


def _joined_table(chunks: Sequence[Chunk], names: Sequence[str]) -> Table:
    tables = [chunk.table for chunk in chunks if chunk.table is not None]
    if len(tables) == 1:
        return tables[0]
    columns = {name: _joined([table.columns[name] for table in tables]) for name in names}
    return Table(columns, range(sum(map(len, chunks))))


def _joined(columns: Sequence[Column]) -> Column:
    factors = [column for column in columns if isinstance(column, Factor)]
    if not factors:
        return np.concatenate(columns)  # type: ignore[arg-type]
    if any(factor.levels is not factors[0].levels for factor in factors):
        levels = tuple(dict.fromkeys(level for factor in factors for level in factor.levels))
        factors = [factor.recoded(levels) for factor in factors]
    return replace(factors[0], codes=np.concatenate([factor.codes for factor in factors]))


def combined(factors: Sequence[Factor]) -> tuple[Array, int]:
    """Each row's place among the sorted combinations that occur, and their number."""
    codes, count = np.zeros(len(factors[0]), np.intp), 1
    for factor in factors:
        codes, count = codes * len(factor.levels) + factor.codes, count * len(factor.levels)
        if count > 4 * len(codes):
            distinct, codes = np.unique(codes, return_inverse=True)
            count = len(distinct)
    indices = np.cumsum(np.bincount(codes, minlength=count) > 0)
    return codes if indices[-1] == count else (indices - 1)[codes], int(indices[-1])


def _coded(
    variables: tuple[Variable, ...], table: Table, weights: Array | None
) -> tuple[Grouping, Array, Labels]:
    rows = Listed([Usable(table, None, weights)])
    grouping = Grouping(variables, tuple(learn(variable, table, rows) for variable in variables), 0)
    factors = defined_factors(grouping, table)
    codes, count = combined(factors)
    require_several(grouping.label, count)
    examples = parents(codes, np.arange(len(codes)))
    return replace(grouping, count=count), codes, Labels(tuple(factor[examples] for factor in factors))


def defined_factors(grouping: Grouping, table: Table) -> list[Factor]:
    factors = grouping.factors(table)
    if any(factor.codes.min() < 0 for factor in factors):
        raise OddsmithError(f"The group {grouping.label} is undefined in some rows. Correct or drop them.")
    return factors


def require_several(label: str, count: int) -> None:
    if count < 2:
        raise OddsmithError(
            f"{label!r} has only one level in the rows used, so nothing can vary over it. Remove its group term."
        )


def varying_terms(
    model: Model, terms: Sequence[GroupTerm], groupings: Sequence[Grouping], executor: Executor
) -> tuple[Varying, ...]:
    """The terms, grouping by grouping, with their columns whitened over the rows."""
    unit, coded = model.distribution.parts[0].unit, coded_terms(model, terms, groupings)
    return tuple(replace(term, whitening=_whitening(term, executor) * unit) for term in coded)


def coded_terms(model: Model, terms: Sequence[GroupTerm], groupings: Sequence[Grouping]) -> list[Varying]:
    """The terms, grouping by grouping, with no whitening yet."""
    schema, part = model.layout.schema, model.distribution.parts[0]
    ones = np.ones(len(model.layout.sections[0].columns.coding.scales))
    found = []
    for place, grouping in enumerate(groupings):
        own = [term for term in terms if Term(term.factors) == Term(grouping.variables)]
        # Beside an intercept, as in (1 + f || g), all of a factor's levels would be one too many.
        intercept = any(term.effects.intercept for term in own)
        for term in own:
            coding = Coding(replace(term.effects, intercept=intercept), schema, ones)
            skipped = int(intercept and not term.effects.intercept)
            found.append(Varying(term, place, coding, skipped, part.sets, np.zeros((0, 0))))
    if (count := sum(term.size for term in found)) > MOST_EFFECTS:
        raise OddsmithError(
            f"Each row would have {count:,} group effects, and the limit is {MOST_EFFECTS}. For a factor f "
            "with many levels, write (1 | g) + (1 | g:f) in place of (f | g)."
        )
    return found


def _whitening(term: Varying, executor: Executor) -> Array:
    """R⁻¹, where QR is the columns and Q has a mean square of 1."""
    if not term.coding.side.terms:
        return np.ones((1, 1))

    def of_chunk(chunk: Chunk) -> Array:
        weights = 1.0 if chunk.weights is None else np.sqrt(chunk.weights)
        return lower_root(term.columns(chunk.values) * weights).T

    stacked = np.concatenate([*executor.map(of_chunk), np.zeros((term.size, len(term.column_names)))])
    triangle = np.linalg.qr(stacked, mode="r") / np.sqrt(executor.weight)
    aliased = np.abs(triangle.diagonal()) <= 1e-11 * np.linalg.norm(triangle, axis=0)
    if aliased.any() or not len(aliased):
        name = term.column_names[aliased.argmax()] if len(aliased) else term.term.effects.terms[0].label
        raise OddsmithError(
            f"In {term.term.text}, {name} is constant, an empty cell, or a combination of the effects "
            "before it. Remove it."
        )
    return np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
