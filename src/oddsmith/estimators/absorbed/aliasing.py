"""Dropping the columns that the absorbed effects and the other columns determine."""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.coding import Coding
from oddsmith.design.conditioning import Columns, in_coded_columns
from oddsmith.estimators.absorbed.within import Dependence
from oddsmith.model.problem import Problem

# A column with less than this share of a relation's largest weight is no part of that relation.
_LEAST_WEIGHT = 1e-6


def without_aliased(problem: Problem, dependence: Dependence) -> Problem:
    """The problem with one column fewer for each relation of the `dependence`."""
    layout = problem.model.layout
    main, *others = layout.sections
    relations = in_coded_columns(main.columns, dependence.null_directions[: main.width].T)
    dropped, relations = _references_first(main.columns, main.columns.kept[dependence.pivots], relations)
    sections = [replace(main, columns=_without_columns(main.columns, dropped, relations))]
    sections += [replace(section, start=section.start - len(dropped)) for section in others]
    return replace(problem, model=replace(problem.model, layout=replace(layout, sections=tuple(sections))))


def _references_first(columns: Columns, dropped: Array, relations: Array) -> tuple[Array, Array]:
    """Where a term must lose a column, one of a reference level goes in place of its last.

    With units and years absorbed, `treated:post` then compares the treated with the untreated and not the reverse,
    and `treated:C(year)` compares each year with the reference year. Each exchange is a step of Gauss-Jordan
    elimination on the `relations` (a, p), of which row i shows column `dropped[i]` to be aliased.
    """
    terms = columns.coding.terms
    is_reference = _has_reference_level(columns.coding)
    dropped = dropped.copy()
    reduced = np.linalg.solve(relations[:, dropped], relations)
    for column in np.setdiff1d(columns.kept[is_reference[columns.kept]], dropped):
        is_involved = np.abs(reduced[:, column]) > _LEAST_WEIGHT * np.abs(reduced).max(axis=1)
        candidates = np.flatnonzero(is_involved & ~is_reference[dropped])
        row = next((row for row in candidates if terms[dropped[row]] == terms[column]), None)
        if row is None:
            continue
        pivot_row = reduced[row] / reduced[row, column]
        reduced -= np.outer(reduced[:, column] * is_involved, pivot_row)
        reduced[row] = pivot_row
        dropped[row] = column
        relations = reduced
    return dropped, relations


def _has_reference_level(coding: Coding) -> Array:
    """For each of the coding's columns, whether some factor in it is at its reference level."""
    return np.array(
        [
            any(
                operand.encoding.levels and index == 0
                for operand, index in zip(subterm.operands, cell, strict=True)
            )
            for subterm in coding.subterms
            for cell in subterm.cells()
        ],
        bool,
    )


def _without_columns(columns: Columns, dropped: Array, relations: Array) -> Columns:
    """`dropped` and `relations` are in terms of the coding's columns."""
    narrowed = columns.only(~np.isin(np.arange(len(columns.coding.names)), dropped))
    # A column that has no coefficient cannot be part of another's residual.
    residual_weights = narrowed.residual_weights.copy()
    residual_weights[:, dropped] = 0
    return replace(
        narrowed,
        residual_weights=residual_weights,
        aliased=np.concatenate([columns.aliased, dropped]),
        relations=np.concatenate([columns.relations, relations]),
    )
