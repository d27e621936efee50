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
# Weights that differ by less than this share are the same, read or computed in two ways.
_SAME_WEIGHT = 1e-12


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
    """Consecutive rows of a chunk."""

    chunk: Chunk
    start: int
    stop: int


def _in_step(one: Problem, other: Problem) -> Iterator[tuple[_Run, _Run]]:
    """Blocks of the same rows of both problems, however each divides them into chunks."""
    size = min(one.model.layout.block_rows, other.model.layout.block_rows)
    other_chunks = other.rows().map(lambda chunk: chunk)
    other_chunk = next(other_chunks)
    other_start = 0
    for chunk in one.rows().map(lambda chunk: chunk):
        start = 0
        while start < len(chunk):
            while other_start == len(other_chunk):
                other_chunk = next(other_chunks)
                other_start = 0
            count = min(size, len(chunk) - start, len(other_chunk) - other_start)
            yield _Run(chunk, start, start + count), _Run(other_chunk, other_start, other_start + count)
            start += count
            other_start += count


def require_same_rows(one: Problem, other: Problem) -> None:
    """Refuse two fits unless their outcomes and weights agree row by row."""
    for problem in (one, other):
        problem.rows("A comparison")
    mine = one.sample
    theirs = other.sample
    remedy = "Drop the rows with a missing value in any of the models' columns, and fit them all to the rest."
    if mine.rows != theirs.rows:
        raise OddsmithError(f"The fits use different rows: {mine.rows:,} and {theirs.rows:,}. {remedy}")
    comparable = mine.given == theirs.given and mine.used is not None and theirs.used is not None
    if comparable and not np.array_equal(mine.used, theirs.used):  # type: ignore[arg-type]
        raise OddsmithError(f"The fits use as many rows, but not the same ones. {remedy}")
    first = one.model.distribution.outcome
    second = other.model.distribution.outcome
    for left, right in _in_step(one, other):
        if not np.array_equal(_outcomes(left, first, first), _outcomes(right, second, first)):
            raise OddsmithError(
                f"The fits' outcomes, {first.name} and {second.name}, differ. Fit the same outcome, to the "
                "same rows in the same order."
            )
        if not np.allclose(_weights(left), _weights(right), rtol=_SAME_WEIGHT, atol=0):
            raise OddsmithError("The fits weight the rows differently. Give them the same weights.")


def _outcomes(run: _Run, outcome: Outcome, standard: Outcome) -> Array:
    """The run's values of `outcome`, coded as `standard` codes them."""
    y = run.chunk.y[:, run.start : run.stop]
    y = y if len(y) > 1 else y[0]
    if outcome.levels and set(outcome.levels) == set(standard.levels):
        indices = np.array([standard.levels.index(level) for level in outcome.levels])
        return y[np.argsort(indices)] if outcome.grouped else indices[y.astype(np.intp)]
    if outcome.grouped or bool(outcome.levels) == bool(standard.levels):
        return y
    # One model takes the outcome as levels, and the other as numbers.
    levels = outcome.levels or standard.levels
    numbers = np.array([np.nan if isinstance(level, str) else level for level in levels])
    if outcome.levels:
        return numbers[y.astype(np.intp)]
    matches = y[:, None] == numbers
    return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def _weights(run: _Run) -> Array | float:
    return 1.0 if run.chunk.weights is None else run.chunk.weights[run.start : run.stop]


def nesting(small: Problem, large: Problem) -> Nesting | None:
    """How `small` lies within `large`, or None if it does not. They have the same rows."""
    inner = small.model.distribution
    outer = large.model.distribution
    groups = small.formula.right.groups
    larger_groups = large.formula.right.groups
    is_special = is_special_case(inner, outer)
    if not (is_special or are_kin(inner, outer)):
        return None
    if not all(any(_effects(group) <= _effects(other) for other in larger_groups) for group in groups):
        return None
    embedding = _embedding(small, large, is_special)
    if embedding is None:
        return None
    names = {part.name for part in inner.parts}
    new_part = any(part.remarks.boundary for part in outer.parts if part.name not in names)
    new_variance = set().union(*map(_effects, larger_groups)) > set().union(*map(_effects, groups))
    if is_special or new_part or new_variance or set(groups) != set(larger_groups):
        return Nesting(boundary=new_part or new_variance)
    # The constraints span the orthogonal complement of the smaller model.
    rows = np.linalg.qr(embedding[:, :-1], mode="complete")[0][:, small.model.layout.size :].T
    return Nesting(False, rows, rows @ embedding[:, -1])


def _embedding(small: Problem, large: Problem, is_special: bool) -> Array | None:
    """[A, a] such that the larger model at A b + a is the smaller at b, or None if there is none.

    Where one family is a special case of the other the map is not linear, and the result is left at 0.
    """
    inner = small.model.layout
    outer = large.model.layout
    hosts = {section.part.name: section for section in outer.sections}
    embedding = np.zeros((outer.size, inner.size + 1))
    for section in inner.sections:
        if is_special and section.part.parameter:
            continue
        host = outer.sections[0] if is_special else hosts.get(section.part.name)
        if host is None:
            return None
        targets = [host, hosts[host.part.beside]] if host.part.beside else [host]
        loadings = _regressed(small, section, large, targets)
        if loadings is None:
            return None
        if is_special:
            continue
        for target, loading in zip(targets, loadings, strict=True):
            for copy in range(target.part.copies):
                columns = np.append(section.indices(copy if target is host else 0), inner.size)
                embedding[np.ix_(target.indices(copy), columns)] += loading
    return embedding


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
    for small_run, large_run in _in_step(small, large):
        count = small_run.stop - small_run.start
        matrices = [
            *(target.matrix(large_run.chunk.values, large_run.start, large_run.stop) for target in targets),
            Matrix.of_dense(np.ones((spare, count))),
            section.matrix(small_run.chunk.values, small_run.start, small_run.stop),
            Matrix.of_dense(
                _offset(small.model.layout, section, small_run)
                - _offset(large.model.layout, targets[0], large_run)
            ),
        ]
        joined = LinearPredictors(list(zip(matrices, starts, strict=False)), {}, len(half))
        joined.add_half_gram(np.ones((len(matrices), len(matrices), count)), half)
    gram = half + half.T
    regressors = starts[-3]
    scales = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    gram /= np.outer(scales, scales)
    loadings = scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(gram[:regressors, :regressors]), gram[:regressors, regressors:]
    )
    if (
        gram.diagonal()[regressors:] - np.sum(loadings * gram[:regressors, regressors:], axis=0) > _ROUNDING
    ).any():
        return None
    return np.split(loadings * scales[regressors:] / scales[:regressors, None], starts[1 : len(targets) + 1])[
        :-1
    ]


def _offset(layout: Layout, section: Section, run: _Run) -> Array:
    rows = [layout.schema.indices[variable] for variable in section.part.side.offsets]
    return run.chunk.values.numbers[rows, run.start : run.stop].sum(axis=0, keepdims=True)
