"""A number's effect as a curve: the ratio at each value against a reference value, and the tests of its shape.

With d(x) the change in the linear predictor from the reference r to x, the curve is flat if d(x) = 0 for every x,
and straight if d(x) is proportional to x - r. Both are linear hypotheses about the coefficients, whatever the
spline or polynomial (Desquilbet and Mariotti, 2010).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, code_of
from oddsmith.design.variables import Schema
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.formula import Term
from oddsmith.inference.prediction.averages import Strata
from oddsmith.inference.prediction.blanks import SplitByBlank, may_be_blank
from oddsmith.inference.prediction.counterfactuals import Setting, at_level, settings_of, with_values
from oddsmith.inference.prediction.design_rows import coefficient_sets, independent, is_estimable
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.predictor import Rows
from oddsmith.present.effects import Effect, Standardised, columns_of, combination_figures
from oddsmith.present.fit_view import SURVEYED_ROWS, FitView
from oddsmith.present.interactions import JointTest, joint_p_value
from oddsmith.present.measures import standardisation_for
from oddsmith.present.observed import Split
from oddsmith.present.rounding import p_equals
from oddsmith.present.standardised import (
    RiskComparisons,
    how_standardised,
    in_rate_unit,
    outcomes_of,
    variable_of,
)

# The hypotheses are imposed at this many quantiles, and as many even steps: more than any spline has columns.
_TESTED_POINTS = 25
# A plot has this many colours.
_MOST_SERIES = 8
_CONTOUR_MEANS = (
    "A contour p is the share of the posterior that is farther from its mean than a flat or straight line"
)


@dataclass(frozen=True, eq=False)
class Series:
    """One curve's values of the other predictors: those of a `setting`, and the level `code` of any factor."""

    label: str
    schema: Schema
    setting: Setting
    factor: FocalVariable | None = None
    code: int = 0

    def with_value(self, name: str, value: float) -> "Series":
        return replace(self, setting={**self.setting, name: value})

    def __call__(self, rows: Rows) -> Rows:
        rows = with_values(self.schema, rows, self.setting)
        return rows if self.factor is None else at_level(self.schema, rows, self.factor, self.code)


class Curves(NamedTuple):
    """The `figures` (series, values, 4) of one outcome or set of coefficients. `effect` names their measure."""

    effect: Effect
    figures: Array


class Shape(NamedTuple):
    """The tests that the curves are `flat`, and that they are `straight`, if the model could be either.

    Those of a posterior have contour probabilities in place of p-values.
    """

    flat: JointTest
    straight: JointTest | None
    is_posterior: bool = False

    def lines(self) -> list[str]:
        tests = {"Overall": self.flat, "Non-linearity": self.straight}
        return [
            f"{name}: {'contour ' * self.is_posterior}{p_equals(test.p_value)}"
            for name, test in tests.items()
            if test and not np.isnan(test.p_value)
        ]


@dataclass(frozen=True, eq=False)
class DoseResponse:
    """`observed` is a sample of the `focus`'s values. `by` is the predictor whose values make the `series`."""

    view: FitView
    focus: FocalVariable
    observed: Array
    reference: float
    by: FocalVariable | None
    series: Sequence[Series]
    measure: Standardised | None

    @classmethod
    def of(
        cls,
        view: FitView,
        x: str | None,
        reference: Any,
        by: str | None,
        at: Mapping[str, Any] | None,
        measure: str | None,
    ) -> "DoseResponse":
        """By default the first number that enters as a curve, against its median."""
        view.problem.rows(
            "A dose-response curve", mention.either("Give data to plot().", "Give the data and a formula.")
        )
        focus = _number_named(view, x)
        observed = view.unweighted(SURVEYED_ROWS).gathered(Split(focus).numbers)
        observed = observed[np.isfinite(observed)]
        if reference is None:
            reference = view.rounded_quantiles(focus.name, [0.5])[0]
        else:
            (reference,) = values_within(view, focus, [reference], "The reference")
        modifier = None if by is None else view.focus(str(by))
        series = _series(view, focus, modifier, at)
        return cls(view, focus, observed, reference, modifier, series, standardisation_for(view, measure))

    @property
    def name(self) -> str:
        return self.view.name(self.focus.name)

    @property
    def _terms(self) -> list[Term]:
        terms = self.view.distribution.main.side.terms
        return [term for term in terms if self.focus.name in columns_of(term)]

    def _changes(self, series: Series, values: Array) -> list[Series]:
        """At the reference, and then at each value."""
        return [series.with_value(self.focus.name, value) for value in (self.reference, *values.tolist())]

    def _weights(self, values: Array) -> Iterator[tuple[Effect, Array]]:
        """For each set of the main coefficients, the combinations (series, values, size) that give d(x)."""
        view = self.view
        layout = view.problem.model.layout
        main = view.distribution.main
        sets = coefficient_sets(layout, self._terms)
        in_main = [chosen for chosen in sets if chosen.section.part.name in (main.name, main.beside)]
        differences = []
        # The first stratum has the rows with a value, which as a rule are all.
        strata = SplitByBlank.within(Strata({}), self.focus.name)
        for series in self.series:
            means = in_main[0].mean_design_rows(view.averaged.rows, strata, self._changes(series, values))
            differences.append(means[1:, 0] - means[0, 0])
        term = Term((variable_of(view, self.focus),))
        for coefficients in in_main:
            effect = Effect(coefficients.section.part, coefficients.copy, term, self.name, is_derived=True)
            yield effect, np.array([coefficients.combinations(layout, rows) for rows in differences])

    def curves(self, values: Array, level: float, exact: bool) -> list[Curves]:
        """Unless they are to be `exact`, risks are standardised to a sample of many rows, and of the draws."""
        curves = (
            self._from_risks(values, level, exact) if self.measure else self._from_coefficients(values, level)
        )
        for effect, figures in curves:
            figures[:, values == self.reference] = effect.null, effect.null, effect.null, np.nan
        return curves

    def _from_coefficients(self, values: Array, level: float) -> list[Curves]:
        curves = []
        for effect, weights in self._weights(values):
            rows = weights.reshape(-1, weights.shape[-1])
            figures = combination_figures(self.view, rows, effect.is_ratio, None, level)
            # Where the curve is flat, as below a threshold, no coefficient has any weight.
            figures[~rows.any(axis=1), :3] = effect.null
            curves.append(Curves(effect, figures.reshape(*weights.shape[:2], -1)))
        return curves

    def _from_risks(self, values: Array, level: float, exact: bool) -> list[Curves]:
        view = self.view
        assert self.measure is not None
        compare = RiskComparisons.of if exact else RiskComparisons.for_plot
        by_series = []
        for series in self.series:
            changes = self._changes(series, values)
            risks_of = methodcaller("means_after", changes, self.focus.name)
            comparisons = compare(view, self.measure, Strata({}), risks_of)
            by_series.append(comparisons.figures(level)[:, 0])
        figures = np.array(by_series)
        term = Term((variable_of(view, self.focus),))
        effect = Effect(
            view.distribution.main, 0, term, self.name, is_derived=True, standardised=self.measure
        )
        (effect,) = in_rate_unit([effect], view)
        return [
            Curves(replace(effect, outcome=outcome), figures[:, :, output])
            for output, outcome in enumerate(outcomes_of(view))
        ]

    @cached_property
    def shape(self) -> Shape:
        """Wald's tests on the scale of the link, of all the curves together."""
        layout = self.view.problem.model.layout
        steps = np.linspace(0, 1, _TESTED_POINTS)
        values = np.unique(
            [*np.quantile(self.observed, steps), *np.linspace(*self.focus.span, _TESTED_POINTS)]
        )
        flat = []
        straight = []
        for _, by_series in self._weights(values):
            for weights in by_series:
                usable = np.isfinite(weights).all(axis=1)
                distances = values[usable] - self.reference
                slopes = distances @ weights[usable] / (distances @ distances)
                flat.append(weights[usable])
                straight.append(weights[usable] - np.outer(distances, slopes))
        everything = np.vstack(flat)
        if not is_estimable(everything).any():
            return Shape(JointTest(0, np.nan), None)
        hypotheses = [independent(layout, rows, everything) for rows in (everything, np.vstack(straight))]
        p_value = _contour_probability if self.view.has_draws else joint_p_value
        overall, bend = (JointTest(len(rows), p_value(self.view, rows)) for rows in hypotheses)
        # A curve such as log(x) is straight only where it is flat, and a straight line has no bend to test.
        return Shape(overall, bend if 0 < bend.df < overall.df else None, self.view.has_draws)

    def remarks(self) -> Iterator[str]:
        """What the figures could be misread without."""
        view = self.view
        fixed = {*self.series[0].setting, *(self.by.columns if self.by else ()), self.focus.name}
        averaged = dict.fromkeys(
            view.name(name) for term in self._terms for name in sorted(columns_of(term) - fixed)
        )
        at = [
            f"{view.name(name)} = {view.level(name, value)}"
            for name, value in self.series[0].setting.items()
            if self.by is None or name != self.by.name
        ]
        if at:
            yield f"At {listing(at)}."
        if self.measure:
            yield how_standardised(view, self.measure)
        elif averaged:
            yield f"The effect depends on {listing(averaged)}, and is averaged on the link's scale."
        if (self.measure or averaged) and may_be_blank(view.problem.model.layout.schema, self.focus.name):
            yield f"Only observations with a value of {self.name} are averaged."
        if view.is_multilevel:
            yield f"Estimates are {'averaged over' if self.measure else 'conditional on'} the group effects."
        if self.shape.lines():
            together = ", of all the curves together" * (len(self.series) > 1)
            method = _CONTOUR_MEANS if view.has_draws else "Tests are Wald's"
            yield f"{method}, on the scale of the link{together}."


def _contour_probability(view: FitView, weights: Array) -> float:
    """The share of the draws of these combinations that lie farther from their mean than 0 does.

    The distance is Mahalanobis's, so a share below 0.05 puts 0 outside the 95% credible ellipsoid.
    """
    if not len(weights):
        return np.nan
    layout = view.problem.model.layout
    draws = weights @ layout.reported(view.predictor("typical", draws=None).points.T[: layout.size])
    centre = draws.mean(axis=1, keepdims=True)
    departures = np.hstack([centre, draws - centre])
    of_zero, *of_draws = (departures * np.linalg.solve(np.atleast_2d(np.cov(draws)), departures)).sum(axis=0)
    return float(np.mean(np.array(of_draws) >= of_zero))


def _number_named(view: FitView, x: str | None) -> FocalVariable:
    terms = view.distribution.main.side.terms
    numbers = [
        focus
        for focus in view.foci.values()
        if not focus.levels and any(focus.name in columns_of(term) for term in terms)
    ]
    if x is not None and (focus := view.focus(str(x))) in numbers:
        return focus
    if x is not None or not numbers:
        which = "The model has no" if x is None else f"{x} is not a"
        raise OddsmithError(
            f"{which} numeric predictor in its formula, which a dose-response curve needs. The forest plot "
            "shows the ratios of a factor."
        )
    variables = view.problem.model.layout.schema.encodings
    curved = {name for variable in variables if not variable.is_column for name in variable.columns}
    return next((focus for focus in numbers if focus.name in curved), numbers[0])


def values_within(view: FitView, focus: FocalVariable, given: Sequence[Any], option: str) -> list[float]:
    """What a user typed for a number or a date, which must lie within its range in the rows."""
    values = [code_of(setting[focus.name]) for setting in settings_of(view.problem, {focus.name: given})]
    low, high = focus.span
    if len(values) != len(given) or not all(
        isinstance(value, Real) and low <= value <= high for value in values
    ):
        ends = " to ".join(view.number(focus.name, end) for end in focus.span)
        raise OddsmithError(f"{option} must lie within the range of {focus.name}, which is {ends}.")
    return [float(value) for value in values]


def _series(
    view: FitView, focus: FocalVariable, by: FocalVariable | None, at: Mapping[str, Any] | None
) -> list[Series]:
    """One for each level of `by`, or for a number each of its quartiles."""
    setting, *others = settings_of(view.problem, at)
    varied = [focus.name, *(by.columns if by else ())]
    if others or len({*varied, *setting}) < len(varied) + len(setting):
        raise OddsmithError(
            f"Name different predictors in {mention.option('x')}, {mention.option('by')} and "
            f"{mention.option('at')}, and give each in the last just one value."
        )
    series = Series("", view.problem.model.layout.schema, setting)
    if by is None:
        return [series]
    if not by.levels:
        return [
            replace(series.with_value(by.name, value), label=view.number(by.name, value))
            for value in view.quartiles(by.name)
        ]
    if len(by.levels) > _MOST_SERIES:
        raise OddsmithError(
            f"{by.name} has {len(by.levels):,} levels, and there is room for {_MOST_SERIES}. Merge some."
        )
    return [
        replace(series, label=view.level(by.name, level), factor=by, code=code)
        for code, level in enumerate(by.levels)
    ]
