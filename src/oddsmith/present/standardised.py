"""Risk ratios and risk differences by standardisation, where the link does not give them (Greenland, 2004).

The risk at a value of a predictor is the mean of the predictions when all the rows are given that value. The rate
is the sum of the predicted counts over the sum of the person-time, which is taken as fixed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from operator import methodcaller

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Executor
from oddsmith.formula import Term, Variable
from oddsmith.formula.syntax import Name
from oddsmith.inference.prediction.average_effects import Standardisation
from oddsmith.inference.prediction.averages import Strata, warn_of
from oddsmith.inference.prediction.blanks import may_be_blank, needed_blank
from oddsmith.inference.prediction.focal_variables import FocalVariable, in_bands
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import source_of
from oddsmith.inference.testing.hypotheses import wald_test_of
from oddsmith.model.assumptions import Assumption
from oddsmith.present.effects import (
    Effect,
    Standardised,
    columns_of,
    effects_of,
    require_steps,
    with_figures,
    with_step,
    written_out_curve,
)
from oddsmith.present.fit_view import FitView
from oddsmith.present.interactions import MOST_CELLS, Cell, JointTest, crossed, joint_test, level_cells
from oddsmith.present.observed import rate_unit
from oddsmith.uncertainty.estimates import Estimates, pooled
from oddsmith.uncertainty.quantity import Difference, LogRatio

# The risks at some values of a predictor, the first of which the others are compared with.
RisksOf = Callable[[Standardisation], Estimates]


def strata_by(view: FitView, variables: Sequence[Variable]) -> Strata:
    """Each variable is a factor of the model, or a number with two values."""
    encodings = [view.problem.model.layout.schema.encodings[variable] for variable in variables]
    factors = {encoding.variable.label: encoding for encoding in encodings if encoding.levels}
    labels = [variable.label for variable in variables]
    return Strata(
        {label: (factors.get(label) or view.foci[label]).levels for label in labels}, factors=factors
    )


@dataclass(frozen=True, eq=False)
class RiskComparisons:
    """Differences of risks, or of their logarithms, as `estimates` of the `shape` (values, strata, outputs)."""

    measure: Standardised
    estimates: Estimates
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, view: FitView, measure: Standardised, strata: Strata, risks_of: RisksOf) -> "RiskComparisons":
        """Over the fitted rows. With imputations they are found in each, and pooled."""

        def in_one(fit: FitView) -> "RiskComparisons":
            predictor = fit.predictor("population", draws=None)
            rows = source_of(fit.problem, predictor, None).executor
            standardisation = _standardisation(fit, measure, predictor, rows, strata, True)
            risks = risks_of(standardisation)
            warn_of(standardisation.reasons, predictor)
            return cls.between(risks, measure, strata.count, len(view.distribution.outputs))

        by_fit = [in_one(fit) for fit in view.imputations() or [view]]
        if len(by_fit) == 1:
            return by_fit[0]
        return replace(by_fit[0], estimates=pooled([comparisons.estimates for comparisons in by_fit]))

    @classmethod
    def for_plot(
        cls, view: FitView, measure: Standardised, strata: Strata, risks_of: RisksOf
    ) -> "RiskComparisons":
        """At many values: over a sample of the rows and of the draws, and from pooled coefficients."""
        sample = view.averaged
        predictor = view.predictor("population")
        standardisation = _standardisation(view, measure, predictor, sample.rows, strata, sample is view)
        risks = risks_of(standardisation)
        warn_of(standardisation.reasons, predictor)
        return cls.between(risks, measure, strata.count, len(view.distribution.outputs))

    @classmethod
    def between(cls, risks: Estimates, measure: Standardised, strata: int, outputs: int) -> "RiskComparisons":
        """The risks at each later value against those at the first."""
        risks = risks.log() if measure is Standardised.RATIO else risks
        indices = np.arange(len(risks)).reshape(-1, strata * outputs)
        return cls(measure, _less(risks, indices[1:], indices[:1]), (len(indices) - 1, strata, outputs))

    def figures(self, level: float) -> Array:
        """The estimate, its limits and its p-value, along a last axis after the `shape`."""
        if self.measure is Standardised.RATIO:
            inference = self.estimates.exp().summarise(level, LogRatio(), is_skewed=True)
        else:
            widest = 1 if self.measure is Standardised.DIFFERENCE else np.inf
            inference = self.estimates.summarise(level, Difference(widest))
        p_value = np.full(len(self.estimates), np.nan) if inference.p_value is None else inference.p_value
        columns = [inference.estimate, inference.conf_low, inference.conf_high, p_value]
        return np.stack(columns, axis=-1).reshape(*self.shape, len(columns))

    def _indices(self) -> Array:
        return np.arange(len(self.estimates)).reshape(self.shape)

    def against_first_stratum(self) -> "RiskComparisons":
        """Each comparison less the same one in the first stratum."""
        indices = self._indices()
        return replace(self, estimates=_less(self.estimates, indices, indices[:, :1]))

    def equality_test(self, output: int) -> JointTest:
        """That one output's comparisons are the same in all the strata that have them."""
        indices = self._indices()[:, :, output]
        indices = indices[:, ~np.isnan(self.estimates.values[0, indices]).all(axis=0)]
        if indices.shape[1] < 2:
            return JointTest(0, math.nan)
        differences = _less(self.estimates, indices[:, 1:], indices[:, :1])
        return JointTest(len(differences), wald_test_of(differences).p_value)


def _standardisation(
    view: FitView,
    measure: Standardised,
    predictor: Predictor,
    rows: Executor,
    strata: Strata,
    are_fitted: bool,
) -> Standardisation:
    of_risks = Standardisation(predictor, rows, strata, "mean", view.problem.columns)
    if measure is Standardised.RATE_DIFFERENCE:
        return replace(of_risks, offsets=view.exposure)
    return replace(of_risks, are_fitted=are_fitted)


def in_rate_unit(effects: Iterable[Effect], view: FitView) -> list[Effect]:
    """Any rate differences are to be shown in the unit of this model's rates."""
    unit = cache(partial(rate_unit, view))
    return [
        replace(effect, rate_unit=unit()) if effect.standardised is Standardised.RATE_DIFFERENCE else effect
        for effect in effects
    ]


def standard_population(view: FitView) -> str:
    return "the sample" if view.assumes(Assumption.EQUAL_SAMPLING) else "the weighted population"


def how_standardised(view: FitView, measure: Standardised) -> str:
    whose = "the person-time of " * (measure is Standardised.RATE_DIFFERENCE)
    return f"{measure.noun}s are the model's predictions, standardised to {whose}{standard_population(view)}."


def _less(estimates: Estimates, later: Array, first: Array) -> Estimates:
    """The estimates at the indices `later`, less those at `first`, which is broadcast against them."""
    minuends = estimates[later.ravel()]
    subtrahends = estimates[np.broadcast_to(first, later.shape).ravel()]
    with np.errstate(invalid="ignore"):
        return Estimates(
            minuends.values - subtrahends.values,
            minuends.jacobian - subtrahends.jacobian,
            minuends.undetermined | subtrahends.undetermined,
            estimates.uncertainty,
        )


def risks_by(focus: FocalVariable, step: float) -> RisksOf:
    """At each level of a factor. For a number, as the rows are and with a step more."""
    if focus.levels:
        return lambda standardisation: standardisation.means_at_levels(focus)
    return methodcaller("means_after_steps", {focus.name: step})


def outcomes_of(view: FitView) -> list[str | None]:
    """The level of each output, or None for the only one."""
    distribution = view.distribution
    if len(distribution.outputs) == 1:
        return [None]
    return [str(distribution.outcome.levels[output]) for output in distribution.outputs]


def variable_of(view: FitView, focus: FocalVariable) -> Variable:
    """The model's variable that the predictor is, or else its plain column."""
    variables = view.problem.model.layout.schema.encodings
    same = (variable for variable in variables if variable.label == focus.name)
    return next(same, None) or Variable.of(Name(focus.name))


def lines_of(
    view: FitView, focus: FocalVariable, step: float, measure: Standardised, figures: Array, cell: Cell
) -> Iterator[Effect]:
    """A predictor's effects in one stratum, from their `figures` (values, outputs, 4)."""
    names = [view.level(focus.name, level) for level in focus.levels]
    for outcome, of_outcome in zip(outcomes_of(view), figures.swapaxes(0, 1), strict=True):
        effect = Effect(
            view.distribution.main,
            0,
            Term((variable_of(view, focus),)),
            with_step(view.name(focus.name), step),
            within=cell.conditions,
            standardised=measure,
            outcome=outcome,
            per=step,
        )
        if names:
            effect = replace(effect, level=names[0], code=0, reference=names[0])
            yield effect
        for code, its_figures in enumerate(of_outcome, 1):
            compared = replace(effect, level=names[code], code=code) if names else effect
            yield with_figures(replace(compared, is_derived=True), its_figures)


def _modifiers(view: FitView, focus: FocalVariable, references: Mapping[Variable, float]) -> list[Variable]:
    """The predictors with levels that it interacts with, in any part."""
    terms = (term for part in view.distribution.parts for term in part.side.terms)
    variables = (
        variable for term in terms if columns_of(term) & {*focus.columns} for variable in term.variables
    )
    others = {
        variable.label: variable for variable in variables if not {*variable.columns} & {*focus.columns}
    }
    return [variable for variable in others.values() if level_cells(view, variable, references)]


def _within_levels(
    view: FitView,
    focus: FocalVariable,
    step: float,
    measure: Standardised,
    references: Mapping[Variable, float],
    level: float,
) -> Iterator[Effect]:
    """Its effect among the rows at each level of its modifiers, and the test that those effects are equal."""
    modifiers = _modifiers(view, focus, references)
    choices = [level_cells(view, modifier, references) for modifier in modifiers]
    if not modifiers or math.prod(map(len, choices)) > MOST_CELLS:
        return
    comparisons = RiskComparisons.of(view, measure, strata_by(view, modifiers), risks_by(focus, step))
    for cell, figures in zip(crossed(choices), comparisons.figures(level).swapaxes(0, 1), strict=True):
        if not np.isnan(figures).all():
            yield from lines_of(view, focus, step, measure, figures, cell)
    term = Term((variable_of(view, focus), *modifiers))
    name = f"{view.name(focus.name)} × {', '.join(view.name(modifier.label) for modifier in modifiers)}"
    for output, outcome in enumerate(outcomes_of(view) if view.has_tests else ()):
        if (test := comparisons.equality_test(output)).df:
            line = Effect(view.distribution.main, 0, term, name, standardised=measure, outcome=outcome)
            yield replace(line, tested_df=test.df, p_value=test.p_value)


def curves_of(view: FitView, focus: FocalVariable) -> list[list[Term]]:
    """The terms of each of a predictor's curves: a spline, a polynomial, or one written out as `x + I(x^2)`."""
    for part in view.distribution.parts:
        if written_out := written_out_curve(view, part.side.terms, focus.name):
            return [written_out]
    encodings = view.problem.model.layout.schema.encodings
    bases = (variable for variable, encoding in encodings.items() if encoding.suffixes)
    return [[Term((variable,))] for variable in bases if focus.name in variable.columns]


def _curve_tests(view: FitView, curves: Sequence[list[Term]], measure: Standardised) -> Iterator[Effect]:
    """A curve has no one ratio or difference. That it is flat is the same hypothesis in every measure."""
    coefficients = effects_of(view)
    for terms, outcome in product(curves, outcomes_of(view)):
        test = joint_test(view, terms, coefficients)
        yield replace(test, part=view.distribution.main, copy=0, standardised=measure, outcome=outcome)


def standardised_effects(
    view: FitView,
    measure: Standardised,
    terms: frozenset[Term],
    references: Mapping[Variable, float],
    level: float,
    per: Mapping[str, float] | None,
) -> list[Effect]:
    """The effect of each predictor of the `terms`: over all the rows, and within the levels of its modifiers."""
    schema = view.problem.model.layout.schema
    foci = [in_bands(focus, schema, view.rows) for focus in view.foci.values()]
    numbers = [focus.name for focus in foci if not (focus.levels or curves_of(view, focus))]
    given_steps = require_steps(per, numbers)
    columns = frozenset().union(*map(columns_of, terms))
    foci = [focus for focus in foci if columns.intersection(focus.columns) and len(focus.levels) != 1]
    steps = {focus.name: given_steps.get(focus.name, 1.0) for focus in foci if focus.name in numbers}
    all_rows = Strata({})
    undefined = [
        focus for focus in foci if needed_blank(schema, view.rows, focus, [{}], steps.get(focus.name, 0))
    ]
    # Numbers that every row has share the prediction for the rows as they are, and so are found together.
    alone = {focus.name for focus in undefined} | {name for name in steps if may_be_blank(schema, name)}
    shared = {name: step for name, step in steps.items() if name not in alone}
    of_numbers = {}
    if shared:
        together = RiskComparisons.of(
            view, measure, all_rows, methodcaller("means_after_steps", shared)
        ).figures(level)
        of_numbers = dict(zip(shared, together[:, None], strict=True))
    effects: list[Effect] = []
    for focus in foci:
        if not focus.levels and focus.name not in steps:
            effects += _curve_tests(view, curves_of(view, focus), measure)
            continue
        step = steps.get(focus.name, 1.0)
        if focus in undefined:
            unknown = np.full((max(len(focus.levels) - 1, 1), len(outcomes_of(view)), 4), np.nan)
            effects += lines_of(view, focus, step, measure, unknown, Cell((), {}))
            continue
        figures = of_numbers.get(focus.name)
        if figures is None:
            figures = RiskComparisons.of(view, measure, all_rows, risks_by(focus, step)).figures(level)
        effects += lines_of(view, focus, step, measure, figures[:, 0], Cell((), {}))
        effects += _within_levels(view, focus, step, measure, references, level)
    return effects
