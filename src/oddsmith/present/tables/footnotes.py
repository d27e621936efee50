"""The notes below a table of estimates."""

import math
from collections.abc import Collection, Iterator, Sequence

from oddsmith.diagnostics import listing
from oddsmith.inference.prediction.blanks import may_be_blank
from oddsmith.model.assumptions import Assumption
from oddsmith.present.conditions import worded_conditions
from oddsmith.present.document import amount
from oddsmith.present.effects import MAIN, Effect, Standardised, columns_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.interactions import is_at_origin
from oddsmith.present.standardised import how_standardised
from oddsmith.present.terminal import printable

# A note names at most this many predictors.
_MOST_NAMED = 40
# What a reader of the estimates alone must still be told.
_FOOTNOTED = (
    "separation",
    "convergence",
    "overdispersion",
    "aliased",
    "boundary",
    "approximation",
    "incidental_parameters",
    "survey_design",
    "not_imputed",
)


def sample_note(view: FitView) -> str:
    sample = view.problem.sample
    conditions = ", and ".join(worded_conditions(sample, view.labels))
    subgroup = printable(f" where {conditions}") if conditions else ""
    note = f"{view.distribution.wording.title}, {amount(sample.nobs)} observations{subgroup}."
    if count := sample.incomplete:
        note += f" Missing values excluded {count:,} more."
    return note


def model_notes(view: FitView, effects: Sequence[Effect]) -> Iterator[str]:
    yield sample_note(view)
    if {effect.section for effect in effects} == {MAIN}:
        first = effects[0]
        is_named = first.is_ratio or first.standardised
        what = f"{first.measure}s are for the" if is_named else "A positive coefficient means a higher"
        yield f"{what} {first.meaning(view)}."
    standardised = next((effect.standardised for effect in effects if effect.standardised), None)
    if standardised:
        yield from _standardisation_notes(view, standardised, effects)
    yield from design_notes(view, averaged=standardised is not None)


def design_notes(view: FitView, averaged: bool) -> Iterator[str]:
    """Offsets, sets, and absorbed and group effects. Estimates may be `averaged` over the last."""
    if offsets := view.problem.formula.right.offsets:
        yield f"The offset is {' + '.join(view.name(offset.label) for offset in offsets)}."
    if (sets := view.problem.sets) is not None:
        yield (
            f"Comparisons are within {amount(sets.counts.total)} sets (by {view.name(sets.key.term.label)}), of "
            f"which {amount(sets.counts.discordant)} are discordant in some predictor."
        )
    if view.absorbed:
        yield f"All estimates allow for fixed effects of {listing(view.absorbed)}."
    if view.is_multilevel:
        groups = listing(dict.fromkeys(view.name(group.label) for group in view.problem.formula.right.groups))
        yield f"Estimates are {'averaged over' if averaged else 'conditional on'} the effects of {groups}."


def _standardisation_notes(view: FitView, measure: Standardised, effects: Sequence[Effect]) -> Iterator[str]:
    yield how_standardised(view, measure)
    if any(effect.within for effect in effects):
        yield "Within a level of another predictor, they are standardised to that level."
    schema = view.problem.model.layout.schema
    numbers = [effect.term.label for effect in effects if effect.level is None and effect.has_estimate]
    if incomplete := dict.fromkeys(view.name(name) for name in numbers if may_be_blank(schema, name)):
        yield f"For {listing(incomplete)}, they are standardised to those who have a value."
    if any(
        effect.is_derived and math.isnan(effect.estimate) for effect in effects if not effect.is_reference
    ):
        yield "An estimate is absent where the model has no prediction for some observation at that value."
    if measure is Standardised.DIFFERENCE:
        yield "Differences are in percentage points."
    if measure is Standardised.RATE_DIFFERENCE:
        yield f"Differences are {view.per_exposure(effects[0].rate_unit)}."


def reading_notes(views: Sequence[FitView], effects: Sequence[Effect]) -> Iterator[str]:
    has_tests = any(view.has_tests and view.assumes(Assumption.NO_SHRINKAGE) for view in views)
    numbers = [
        effect for effect in effects if effect.level is None and not effect.is_product and effect.has_estimate
    ]
    if any(effect.per == 1 for effect in numbers):
        unless = " unless stated" if any(effect.per != 1 for effect in numbers) else ""
        yield f"For a number, the estimate is per unit{unless}."
    if any(effect.standardised for effect in numbers):
        yield "A number's estimate compares the sample with the same sample one step higher."
    if any(effect.tested_df and not effect.is_product for effect in effects):
        tested = ": its p is from Wald's test that it is flat" * has_tests
        yield f"A curve is a spline or polynomial, and has no single estimate{tested}."
    coefficients = [effect for effect in effects if not effect.standardised and effect.tested_df is None]
    if spread := dict.fromkeys(effect.name for effect in coefficients if effect.is_spread):
        yield f"The rows for {listing(spread)} share a predictor, so none of them is its effect alone."
    if any(condition.code is None for effect in effects for condition in effect.within):
        yield "An effect that depends on a number is given at the number's quartiles."
    if products := [effect for effect in coefficients if effect.is_product]:
        kind = (
            "ratio of ratios" if all(effect.is_ratio for effect in products) else "difference between effects"
        )
        yield f"The estimate of an interaction (×) is a {kind}."
    if any(effect.tested_df and effect.is_product for effect in effects) and has_tests:
        yield "The p of an interaction (×) is from Wald's test that the effect, in this measure, does not vary."
    if any(map(is_at_origin, effects)):
        yield "A term in an interaction (×) is given where the others in it are 0 or at their reference."
    if baselines := dict.fromkeys(
        effect.name for effect in effects if effect.level is not None and effect.reference is None
    ):
        names = listing(baselines)
        yield f"With no intercept, each level of {names} has its own baseline and is not a comparison."
    if coefficients and len({view.distribution.traits.latent_variance for view in views} - {None}) > 1:
        yield "Estimates under different links are on different scales."


def other_predictors(view: FitView, effects: Sequence[Effect]) -> str:
    """The names of the predictors that have no line among these, or nothing if there are none."""
    shown = {name for effect in effects if not effect.is_product for name in columns_of(effect.term)}
    return predictors_besides(view, shown)


def adjustment_notes(view: FitView, effects: Sequence[Effect]) -> list[str]:
    others = other_predictors(view, effects)
    return [f"Adjusted for {others}."] if others else []


def predictors_besides(view: FitView, shown: Collection[str]) -> str:
    """The names of the model's other columns, or nothing if there are none."""
    terms = (term for part in view.distribution.parts for term in part.side.terms)
    columns = (name for term in terms for variable in term.variables for name in variable.columns)
    names = [view.name(name) for name in dict.fromkeys(columns) if name not in shown]
    if len(names) <= _MOST_NAMED and any("," in name for name in names):
        return "; ".join(names)
    return listing(names, _MOST_NAMED)


def weighting_notes(view: FitView) -> Iterator[str]:
    if view.has_rows and not view.assumes(Assumption.EQUAL_SAMPLING):
        yield f"Counts are unweighted; {'rates' if view.exposure else 'shares, means'} and estimates are weighted."


def interval_note(view: FitView, ci: str | None) -> str:
    return printable(view.conventions.interval_notes[ci])


def caveats(view: FitView, kinds: Sequence[str] = _FOOTNOTED) -> list[str]:
    return [printable(note.finding) for note in view.result.notes if note.kind in kinds]
