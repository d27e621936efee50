"""One predictor's effect within subgroups of the rows, and the test that it is the same in them all.

Each way of dividing the rows has a model of its own, which is the fitted one with the subgroup and its interaction
with the predictor. The other coefficients are common to the subgroups.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.patterns import by_pattern
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.formula import Term, Variable
from oddsmith.inference.prediction.averages import Strata
from oddsmith.inference.prediction.design_rows import Assign, coefficient_sets
from oddsmith.model.assumptions import Assumption
from oddsmith.present.effects import (
    Effect,
    Standardised,
    columns_of,
    combination_figures,
    effects_of,
    require_steps,
    with_figures,
)
from oddsmith.present.fit_view import FitView
from oddsmith.present.interactions import Cell, JointTest, change_of, equality_test, level_cells, terms_with
from oddsmith.present.measures import Column, EffectOptions, standardisation_for
from oddsmith.present.reference_values import reference_values
from oddsmith.present.standardised import RiskComparisons, in_rate_unit, lines_of, risks_by, strata_by

ALL_ROWS = Cell((), {})


@dataclass(frozen=True, eq=False)
class Division:
    """The `effects` in the subgroups `by` one variable, from the model of `view`. With no variable, in all rows.

    Each effect is `within` its subgroup. The `tests` are by the effects' section. A posterior has no
    p-values, and so has each effect `against_first`, by key: over that of the first subgroup, or less it.
    """

    view: FitView
    by: Variable | None
    effects: list[Effect] = field(default_factory=list)
    tests: dict[tuple[str, str], JointTest] = field(default_factory=dict)
    against_first: Column = field(default_factory=dict)


def in_one_unit(divisions: Sequence[Division]) -> list[Division]:
    """Any rate differences are to be shown in the unit of the first model's rates."""
    view = divisions[0].view
    return [
        replace(
            one,
            effects=in_rate_unit(one.effects, view),
            against_first={effect.key: effect for effect in in_rate_unit(one.against_first.values(), view)},
        )
        for one in divisions
    ]


def main_effect_named(view: FitView, name: object) -> Variable:
    """The variable of the main effect that has this label, or that is the only one of this column."""
    terms = [term for term in view.distribution.main.side.terms if len(term.variables) == 1]
    named = [term for term in terms if name in (term.label, term.text) or columns_of(term) == {name}]
    if not named:
        raise unknown("term", name, [term.label for term in terms] or ["none"])
    (variable,) = named[0].variables
    encodings = view.problem.model.layout.schema.encodings
    in_terms = {other for term in view.distribution.main.side.terms for other in term.variables}
    sharing = [other for other in in_terms if set(other.columns) & set(variable.columns)]
    if len(sharing) > 1 or encodings[variable].suffixes:
        plot = mention.either('plot("ratio")', "oddsmith dose-response")
        raise OddsmithError(
            f"{name} enters the model as {listing(sorted(other.text for other in sharing))}, so it has no one "
            f"effect to give in each subgroup. Fit it as a single term, or draw its curves with {plot}."
        )
    return variable


def division(view: FitView, exposure: Variable, by: Variable | None, options: EffectOptions) -> Division:
    """`view` has the interaction of the two variables."""
    cells = [ALL_ROWS]
    if by is not None:
        is_number = not view.problem.model.layout.schema.encodings[by].levels
        cells = level_cells(view, by, {by: 0.0} if is_number else {})
    strata = strata_by(view, [] if by is None else [by])
    if measure := standardisation_for(view, options.measure):
        return _from_risks(view, exposure, by, cells, strata, measure, options)
    return _from_coefficients(view, exposure, by, cells, strata, options)


def _from_coefficients(
    view: FitView,
    exposure: Variable,
    by: Variable | None,
    cells: Sequence[Cell],
    strata: Strata,
    options: EffectOptions,
) -> Division:
    """The change in each linear predictor, averaged over a subgroup's rows where other interactions vary it."""
    layout = view.problem.model.layout
    main = view.distribution.main
    term = Term((exposure,))
    references = reference_values(view)
    comparisons = _comparisons(view, term, references, options.per)
    before = change_of(comparisons[0], references)[0]
    after = [change_of(effect, references)[1] for effect in comparisons]
    sets = [
        coefficients
        for coefficients in coefficient_sets(layout, terms_with(main, term))
        if coefficients.section.part.name in (main.name, main.beside)
    ]
    changes = [Assign(layout.schema, values) for values in (before, *after)]
    moved = (other for part in view.distribution.parts for other in terms_with(part, term))
    columns = frozenset().union(*map(columns_of, moved))
    rows = by_pattern(view.rows, sorted(columns), outcomes=False) or view.rows
    means = sets[0].mean_design_rows(rows, strata, changes)
    differences = (means[1:] - means[0]).swapaxes(0, 1)
    result = Division(view, by)

    def filled(lines: Sequence[Effect], weights: Array) -> Iterator[Effect]:
        rows = weights.reshape(-1, layout.size)
        return map(
            with_figures, lines, combination_figures(view, rows, lines[0].is_ratio, options.ci, options.level)
        )

    for coefficients in sets:
        weights = np.array([coefficients.combinations(layout, of_cell) for of_cell in differences])
        lines = [
            replace(effect, part=coefficients.section.part, copy=coefficients.copy, within=cell.conditions)
            for cell in cells
            for effect in comparisons
        ]
        result.effects.extend(filled(lines, weights))
        test = equality_test(view, weights)
        if by is not None and len(sets) == 1 and test.df and math.isnan(test.p_value):
            test = _ratio_test(view, Term((exposure, by))) or test
        result.tests[lines[0].section] = test
        if not view.has_tests:
            result.against_first.update((line.key, line) for line in filled(lines, weights - weights[0]))
    return result


def _ratio_test(view: FitView, interaction: Term) -> JointTest | None:
    """The likelihood-ratio test, if that is valid. Unlike Wald's, it can take an infinite estimate."""
    is_separated = any(note.kind == "separation" for note in view.result.notes)
    if not (is_separated and view.has_tests and view.converged and view.assumes(Assumption.LIKELIHOOD)):
        return None
    (label,) = (term.label for term in view.distribution.main.side.terms if term == interaction)
    tests = view.result.anova("lr", "main").set_index("term")
    return JointTest(int(tests["df"][label]), float(tests["p_value"][label]), is_likelihood_ratio=True)


def _comparisons(
    view: FitView, term: Term, references: Mapping[Variable, float], per: Mapping[str, float] | None
) -> list[Effect]:
    """A number's one effect, or each later level of a factor against the first. The figures are yet to come."""
    effects = [effect for effect in effects_of(view, per=per, references=references) if effect.term == term]
    first = effects[0]
    of_one_set = [effect for effect in effects if effect.section == first.section]
    # Without an intercept the first level has a coefficient too, but the others are still compared with it.
    return [
        replace(effect, reference=first.level, row=None, is_derived=True, is_adjusted_for=False)
        for effect in (of_one_set if first.level is None else of_one_set[1:])
    ]


def _from_risks(
    view: FitView,
    exposure: Variable,
    by: Variable | None,
    cells: Sequence[Cell],
    strata: Strata,
    measure: Standardised,
    options: EffectOptions,
) -> Division:
    """Each subgroup's risks are standardised to its own rows."""
    focus = view.focus(exposure.label if exposure.label in view.foci else exposure.columns[0])
    numbers = [name for name, other in view.foci.items() if not other.levels]
    step = require_steps(options.per, numbers).get(focus.name, 1.0)

    def filled(comparisons: RiskComparisons) -> Iterator[Effect]:
        for cell, figures in zip(cells, comparisons.figures(options.level).swapaxes(0, 1), strict=True):
            lines = lines_of(view, focus, step, measure, figures, cell)
            yield from (line for line in lines if not line.is_reference)

    comparisons = RiskComparisons.of(view, measure, strata, risks_by(focus, step))
    result = Division(view, by, list(filled(comparisons)))
    for output, section in enumerate(dict.fromkeys(effect.section for effect in result.effects)):
        result.tests[section] = comparisons.equality_test(output)
    if not view.has_tests:
        result.against_first.update((line.key, line) for line in filled(comparisons.against_first_stratum()))
    return result
