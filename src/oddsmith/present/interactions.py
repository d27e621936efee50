"""What a table shows in place of coefficients that mean nothing alone.

Under an interaction that is a predictor's effect within each level of the others, as Knol and VanderWeele (2012)
advise. For a spline, and for an interaction of several coefficients, it is one joint test.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, groupby, product
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.parts import Part
from oddsmith.formula import Term, Variable
from oddsmith.inference.prediction.design_rows import (
    Assignment,
    CoefficientSet,
    assigned,
    independent,
    is_estimable,
    reference_row,
)
from oddsmith.model.assumptions import Assumption
from oddsmith.present.effects import (
    Condition,
    Effect,
    columns_of,
    combination_figures,
    term_name,
    with_figures,
    written_out_curve,
)
from oddsmith.present.fit_view import FitView

# With more combinations of the other predictors than this, a table of the effect within each is too long to read.
MOST_CELLS = 24


class Cell(NamedTuple):
    """Some values of the predictors that modify an effect: as a reader sees them, and as the model does."""

    conditions: tuple[Condition, ...]
    assignment: Assignment


class JointTest(NamedTuple):
    """A test of `df` hypotheses at once, which as a rule is Wald's. A posterior has no p-value."""

    df: int
    p_value: float
    is_likelihood_ratio: bool = False


def terms_with(part: Part, term: Term) -> list[Term]:
    """The term, and the interactions that contain it."""
    return [other for other in part.side.terms if other.contains(term)]


def modifiers_of(part: Part, variable: Variable) -> list[Variable]:
    """The variables that it interacts with."""
    others = (other for term in terms_with(part, Term((variable,))) for other in term.variables)
    return [other for other in dict.fromkeys(others) if other != variable]


def is_at_origin(effect: Effect) -> bool:
    """Whether it is a coefficient that holds only where the others in its interactions are 0 or the reference."""
    is_coefficient = not (effect.within or effect.standardised) and effect.tested_df is None
    return is_coefficient and len(terms_with(effect.part, effect.term)) > 1


def level_cells(view: FitView, variable: Variable, references: Mapping[Variable, float]) -> list[Cell]:
    """One for each level of a factor, or of a number that is shown as one. Any other variable has none."""
    label = variable.label
    levels = view.problem.model.layout.schema.encodings[variable].levels
    if variable in references:
        levels = view.foci[label].levels
    return [
        Cell(
            (Condition(variable, code, view.name(label), view.level(label, level)),),
            {variable: references.get(variable, 0) + code},
        )
        for code, level in enumerate(levels)
    ]


def crossed(choices: Iterable[Sequence[Cell]]) -> list[Cell]:
    """Every combination of one cell from each list, the last varying fastest."""
    return [
        Cell(
            tuple(condition for cell in cells for condition in cell.conditions),
            {variable: value for cell in cells for variable, value in cell.assignment.items()},
        )
        for cells in product(*choices)
    ]


def _quartile_cells(view: FitView, variables: Sequence[Variable]) -> list[Cell]:
    """The quartiles of the one column that these variables are made of. There are none without rows."""
    encodings = view.problem.model.layout.schema.encodings
    column, *others = columns_of(Term(tuple(variables)))
    if others or not view.has_rows or column not in view.foci or view.foci[column].levels:
        return []
    cells = []
    for value in view.quartiles(column):
        table = Table({column: np.array([value])}, np.arange(1), codebook=view.problem.columns.codebook)
        assignment = {
            variable: encoding.codes(table)[0] if encoding.levels else encoding.numbers(table)
            for variable, encoding in encodings.items()
            if variable in variables
        }
        condition = Condition(variables[0], None, view.name(column), view.number(column, value))
        cells.append(Cell((condition,), assignment))
    return cells


def _is_hierarchical(part: Part, term: Term) -> bool:
    """Whether the part has the term and every term within it, so that its coefficients are all differences."""
    sizes = range(1, len(term.variables) + 1)
    within = (Term(variables) for size in sizes for variables in combinations(term.variables, size))
    return part.side.intercept and all(other in part.side.terms and part.takes(other) for other in within)


def _cells_for(view: FitView, effect: Effect, references: Mapping[Variable, float]) -> list[Cell]:
    """Where a main effect is to be given. There are none if it has no interaction, or must stay a coefficient."""
    part = effect.part
    if effect.is_product or effect.is_basis or effect.is_spread:
        return []
    modifiers = modifiers_of(part, effect.term.variables[0])
    if not modifiers or not all(_is_hierarchical(part, term) for term in terms_with(part, effect.term)):
        return []
    by_columns: dict[tuple[str, ...], list[Variable]] = {}
    for modifier in modifiers:
        by_columns.setdefault(modifier.columns, []).append(modifier)
    choices = [
        (len(variables) == 1 and level_cells(view, variables[0], references))
        or _quartile_cells(view, variables)
        for variables in by_columns.values()
    ]
    return crossed(choices) if math.prod(map(len, choices)) <= MOST_CELLS else []


def change_of(effect: Effect, references: Mapping[Variable, float]) -> tuple[Assignment, Assignment]:
    """The two values of its variable that a main effect compares."""
    (variable,) = effect.term.variables
    start = references.get(variable, 0)
    return {variable: start}, {variable: start + (effect.per if effect.code is None else effect.code)}


def _within_cells(
    view: FitView,
    effects: Sequence[Effect],
    cells: Sequence[Cell],
    references: Mapping[Variable, float],
    ci: str | None,
    level: float,
) -> Iterator[Effect]:
    """The `effects` of one main effect, in each of the cells."""
    layout = view.problem.model.layout
    first = effects[0]
    (section,) = (section for section in layout.sections if section.part is first.part)
    coefficients = CoefficientSet(section, first.copy)
    origin = reference_row(layout.schema)

    def difference(cell: Cell, effect: Effect) -> Array:
        before, after = (
            coefficients.design_rows(assigned(layout.schema, origin, {**cell.assignment, **value}))[0]
            for value in change_of(effect, references)
        )
        return after - before

    lines = list(product(cells, effects))
    weights = coefficients.combinations(layout, np.array([difference(*line) for line in lines]))
    figures = combination_figures(view, weights, first.is_ratio, ci, level)
    for (cell, effect), has_estimate, its_figures in zip(lines, is_estimable(weights), figures, strict=True):
        is_coefficient = has_estimate and all(condition.code == 0 for condition in cell.conditions)
        yield replace(
            with_figures(effect, its_figures),
            within=cell.conditions,
            row=effect.row if is_coefficient else None,
            is_derived=bool(has_estimate),
            is_adjusted_for=effect.is_adjusted_for and not has_estimate,
        )


def joint_p_value(view: FitView, weights: Array) -> float:
    """Of Wald's test that these combinations of the coefficients are all 0. A posterior has none."""
    if not (view.has_tests and view.assumes(Assumption.NO_SHRINKAGE) and view.converged and len(weights)):
        return math.nan
    return float(view.result.test(weights).p_value)


def equality_test(view: FitView, weights: Array) -> JointTest:
    """The test that combinations (groups, effects, size) are the same in every group."""
    differences = []
    for by_group in weights.swapaxes(0, 1):
        estimable = by_group[is_estimable(by_group)]
        differences += list(estimable[1:] - estimable[:1])
    if not differences:
        return JointTest(0, math.nan)
    tested = independent(view.problem.model.layout, np.array(differences), weights[is_estimable(weights)])
    return JointTest(len(tested), joint_p_value(view, tested))


def joint_test(view: FitView, terms: Sequence[Term], effects: Sequence[Effect]) -> Effect:
    """The line that tests a term, or several of one column, with any interactions that contain them.

    `effects` are the coefficients to choose from.
    """
    tested = [effect for effect in effects if any(map(effect.term.contains, terms))]
    term, *others = terms
    rows = np.array([effect.row for effect in tested if effect.row is not None], np.intp)
    weights = 1.0 * (rows[:, None] == np.arange(view.problem.model.layout.size))
    first = tested[0]
    return Effect(
        first.part,
        first.copy,
        term,
        view.name(*columns_of(term)) if others else term_name(view, term),
        is_adjusted_for=all(effect.is_adjusted_for for effect in tested),
        tested_df=len(rows) or None,
        p_value=joint_p_value(view, weights),
    )


def _curve_of(view: FitView, term: Term, by_term: Mapping[Term, Sequence[Effect]]) -> list[Term]:
    """The written-out curve of which the term is a piece, if any. One with a jump is clearer piece by piece."""
    curve = written_out_curve(view, by_term, min(columns_of(term)))
    return curve if term in curve and all(by_term[piece][0].level is None for piece in curve) else []


def readable(
    view: FitView,
    effects: Sequence[Effect],
    terms: frozenset[Term],
    references: Mapping[Variable, float],
    ci: str | None,
    level: float,
) -> Iterator[Effect]:
    """The lines for some `terms`, from the `effects` of all the coefficients."""
    for _, of_set in groupby(effects, lambda effect: effect.section):
        in_set = list(of_set)
        by_term = {term: list(run) for term, run in groupby(in_set, lambda effect: effect.term)}
        cells = {term: _cells_for(view, run[0], references) for term, run in by_term.items()}
        for term, run in by_term.items():
            if term not in terms:
                continue
            first = run[0]
            if cells[term]:
                yield from _within_cells(view, run, cells[term], references, ci, level)
            elif first.is_spread and (curve := _curve_of(view, term, by_term)):
                if term == next(other for other in curve if other in terms):
                    yield joint_test(view, curve, in_set)
            elif first.is_basis:
                yield joint_test(view, [term], in_set)
            elif not any(cells.get(Term((variable,))) for variable in term.variables):
                yield from run
            elif len(terms_with(first.part, term)) == 1:
                # The effects within levels say the rest. One coefficient is its own test; a posterior has none.
                yield from run if len(run) == 1 or not view.has_tests else [joint_test(view, [term], in_set)]
