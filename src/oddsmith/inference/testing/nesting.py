"""Whether two models describe the same rows, and whether one lies within the other.

Names cannot tell: `age` lies within `ns(age, 3)`, and a column of groups within a finer one. So the
columns of one model are regressed on those of the other, over the fitted rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.alternatives import are_kin, is_special_case
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import GroupTerm, Term
from oddsmith.inference.testing.submodels import Key, key_of
from oddsmith.model.problem import Problem

# The share of a column's sum of squares that rounding error can leave unexplained.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Nesting:
    """How the smaller model lies in the larger: at a `boundary`, or where rows @ working coefficients = values.

    There are no `rows` at a boundary, nor where the constraints are not linear.
    """

    boundary: bool
    rows: Array | None = None
    values: Array | None = None


@dataclass(frozen=True, eq=False)
class _Run:
    chunk: Chunk
    start: int
    stop: int


def _in_step(one: Problem, other: Problem) -> Iterator[tuple[_Run, _Run]]:
    """Blocks of the same rows of both problems, however each divides them into chunks."""
    size = min(one.model.layout.block_rows, other.model.layout.block_rows)
    others = other.rows().map(lambda chunk: chunk)
    theirs, done = next(others), 0
    for own in one.rows().map(lambda chunk: chunk):
        start = 0
        while start < len(own):
            while done == len(theirs):
                theirs, done = next(others), 0
            count = min(size, len(own) - start, len(theirs) - done)
            yield _Run(own, start, start + count), _Run(theirs, done, done + count)
            start, done = start + count, done + count


def require_same_rows(one: Problem, other: Problem) -> None:
    """Refuse two fits unless their outcomes and weights agree row by row."""
    for problem in (one, other):
        problem.rows("A comparison")
    mine, theirs = one.sample, other.sample
    remedy = "Drop the rows with a missing value in any of the models' columns, and fit them all to the rest."
    if mine.rows != theirs.rows:
        raise OddsmithError(f"The fits use different rows: {mine.rows:,} and {theirs.rows:,}. {remedy}")
    comparable = mine.given == theirs.given and mine.used is not None and theirs.used is not None
    if comparable and not np.array_equal(mine.used, theirs.used):  # type: ignore[arg-type]
        raise OddsmithError(f"The fits use as many rows, but not the same ones. {remedy}")
    first, second = one.model.distribution.outcome, other.model.distribution.outcome
    for left, right in _in_step(one, other):
        if not np.array_equal(_outcomes(left, first, first), _outcomes(right, second, first)):
            raise OddsmithError(
                f"The fits' outcomes, {first.name} and {second.name}, differ. Fit the same outcome, to the "
                "same rows in the same order."
            )
        if not np.allclose(_weights(left), _weights(right), rtol=1e-12, atol=0):
            raise OddsmithError("The fits weight the rows differently. Give them the same weights.")


def _outcomes(run: _Run, own: Outcome, standard: Outcome) -> Array:
    """The outcomes, coded as `standard` codes them."""
    y = run.chunk.y[:, run.start : run.stop]
    y = y if len(y) > 1 else y[0]
    if own.levels and set(own.levels) == set(standard.levels):
        indices = np.array([standard.levels.index(level) for level in own.levels])
        return y[np.argsort(indices)] if own.grouped else indices[y.astype(np.intp)]
    if own.grouped or bool(own.levels) == bool(standard.levels):
        return y
    levels = [np.nan if isinstance(level, str) else level for level in own.levels or standard.levels]
    matches = y[:, None] == np.array(levels)
    return (
        np.array(levels)[y.astype(np.intp)] if own.levels else np.where(matches.any(1), matches.argmax(1), -1)
    )


def _weights(run: _Run) -> Array | float:
    return 1.0 if run.chunk.weights is None else run.chunk.weights[run.start : run.stop]


def nesting(small: Problem, large: Problem) -> Nesting | None:
    """How `small` lies within `large`, or None if it does not. They have the same rows."""
    inner, outer = small.model.layout, large.model.layout
    special = is_special_case(small.model.distribution, large.model.distribution)
    groups, larger_groups = small.formula.right.groups, large.formula.right.groups
    varying = all(any(_effects(own) <= _effects(other) for other in larger_groups) for own in groups)
    if not (varying and (special or are_kin(small.model.distribution, large.model.distribution))):
        return None
    hosts = {section.part.name: section for section in outer.sections}
    # The larger model's coefficients as a function of the smaller's, and last their origin.
    embedding = np.zeros((outer.size, inner.size + 1))
    for section in inner.sections:
        if special and section.part.parameter:
            continue
        host = outer.sections[0] if special else hosts.get(section.part.name)
        targets = [] if host is None else [host, *([hosts[host.part.beside]] if host.part.beside else [])]
        loadings = _regressed(small, section, large, targets) if targets else None
        if loadings is None:
            return None
        for target, loading in () if special else zip(targets, loadings, strict=True):
            for copy in range(target.part.copies):
                own = section.indices(copy if target is host else 0)
                embedding[np.ix_(target.indices(copy), np.append(own, inner.size))] += loading
    names = {part.name for part in small.model.distribution.parts}
    new_part = any(part.remarks.boundary for part in large.model.distribution.parts if part.name not in names)
    new_variance = set().union(*map(_effects, larger_groups)) > set().union(*map(_effects, groups))
    if special or new_part or new_variance or set(groups) != set(larger_groups):
        return Nesting(new_part or new_variance)
    rows = np.linalg.qr(embedding[:, :-1], mode="complete")[0][:, inner.size :].T
    return Nesting(False, rows, rows @ embedding[:, -1])


def _effects(group: GroupTerm) -> set[tuple[Key, Key]]:
    """Each effect that varies, with what it varies by."""
    effects = [*map(key_of, group.effects.terms), *([frozenset[str]()] * group.effects.intercept)]
    return {(key_of(Term(group.factors)), effect) for effect in effects}


def _regressed(
    small: Problem, section: Section, large: Problem, targets: list[Section]
) -> list[Array] | None:
    """The loadings on each target's columns of the section's, and last of the difference of the offsets.

    None means that the targets do not span them.
    """
    part = targets[0].part
    # A part without an intercept can have a constant added to it, which other parameters then absorb.
    spare = int(not (part.intercept or part.beside))
    starts = [0, *accumulate([*(target.width for target in targets), spare, section.width, 1])]
    half = np.zeros((starts[-1], starts[-1]))
    for own, theirs in _in_step(small, large):
        count = own.stop - own.start
        matrices = [
            *(target.matrix(theirs.chunk.values, theirs.start, theirs.stop) for target in targets),
            _dense(np.ones((spare, count))),
            section.matrix(own.chunk.values, own.start, own.stop),
            _dense(
                _offset(small.model.layout, section, own) - _offset(large.model.layout, targets[0], theirs)
            ),
        ]
        joined = LinearPredictors(list(zip(matrices, starts, strict=False)), {}, len(half))
        joined.add_half_gram(np.ones((len(matrices), len(matrices), count)), half)
    gram, known = half + half.T, starts[-3]
    scales = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    gram /= np.outer(scales, scales)
    loadings = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram[:known, :known]), gram[:known, known:])
    if (gram.diagonal()[known:] - np.sum(loadings * gram[:known, known:], axis=0) > _ROUNDING).any():
        return None
    return np.split(loadings * scales[known:] / scales[:known, None], starts[1 : len(targets) + 1])[:-1]


def _offset(layout: Layout, section: Section, run: _Run) -> Array:
    rows = [layout.schema.indices[variable] for variable in section.part.side.offsets]
    return run.chunk.values.numbers[rows, run.start : run.stop].sum(axis=0, keepdims=True)


def _dense(values: Array) -> Matrix:
    columns = np.arange(len(values), dtype=np.uint32)
    return Matrix(values, columns, np.zeros((0, values.shape[1]), np.uint32), len(values))
