"""The estimates in plain words.

A coefficient is read only where it is the whole effect of its predictor. One that shares a column with
another term, as in an interaction or a polynomial, is not, and the text says so in its place.
"""

import math
from collections.abc import Iterator, Sequence

from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import listing
from oddsmith.model.assumptions import Assumption
from oddsmith.present.effects import Effect, columns_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.report.page import Block, Points, Text
from oddsmith.present.rounding import rounded
from oddsmith.present.terminal import printable

# Past these, the table is easier to read than the sentences.
_MOST_SENTENCES = 20
_MOST_LEVELS = 8


def _is_offset_too(effect: Effect) -> bool:
    return any(columns_of(effect.term) & set(offset.columns) for offset in effect.part.side.offsets)


def _is_comparison(effect: Effect) -> bool:
    """Whether it is a number's slope, or a level against a reference other than itself."""
    return effect.level is None or (effect.reference is not None and not effect.is_reference)


def is_whole(effect: Effect) -> bool:
    """Whether the coefficient is the whole effect of its predictor."""
    tangled = effect.is_basis or len(effect.term.variables) > 1 or effect.sharing or _is_offset_too(effect)
    return not tangled


def _change(view: FitView, effect: Effect) -> str:
    name = view.name(effect.term.label)
    if effect.level is None:
        return f"An increase of {effect.per:,g} in {name}"
    return f"{name} = {effect.level}, compared with {effect.reference},"


def _sentence(view: FitView, effect: Effect, level: float) -> str:
    change = _change(view, effect)
    meaning = effect.meaning(view)
    if effect.is_adjusted_for:
        return f"{change} has no estimate: the design adjusts for it already."
    if effect.row is None:
        return f"{change} cannot be told apart from the other terms, and has no estimate."
    if not effect.is_finite:
        return f"{change} has no finite estimate of its effect on the {meaning}. See the note on separation."
    estimate, low, high = rounded([effect.estimate, effect.low, effect.high], effect.null)
    limits = "no interval" if math.isnan(effect.low) else f"{view.interval(level)} {low} to {high}"
    higher = "higher" if effect.estimate > effect.null else "lower"
    if effect.is_ratio:
        finding = f"{estimate} times the {meaning} ({limits})"
    elif view.distribution.linear_model is not None:
        finding = f"a difference of {estimate} in the {meaning} ({limits})"
    else:
        finding = f"a {higher} {meaning} (coefficient {estimate}, {limits})"
    sentence = f"{change} is associated with {finding}."
    if effect.low <= effect.null <= effect.high:
        sentence += f" The interval includes {effect.null:g}, so the direction is uncertain."
    return sentence


def _unread(view: FitView, effects: Sequence[Effect]) -> Iterator[str]:
    """Why some predictors have no sentence."""
    curve = "curves" if view.has_rows and view.assumes(Assumption.UNCONDITIONAL) else "predictions"
    for effect in effects:
        term = effect.term
        names = [view.name(name) for variable in term.variables for name in variable.columns]
        if len(term.variables) > 1:
            yield (
                f"The model has an interaction of {' and '.join(dict.fromkeys(names))}: the effect of one "
                f"depends on another, so none of their rows in the table is an overall effect. See the {curve}."
            )
        elif effect.is_basis or effect.is_spread:
            for name in names:
                how = "is a curve" if effect.is_basis else "is spread over several terms"
                yield f"The effect of {name} {how}, so no single row of the table describes it. See the {curve}."
        elif _is_offset_too(effect):
            yield f"{listing(names)} is also in the offset, so its row gives only its effect beyond that."
        elif effect.level is not None and effect.reference is None:
            yield f"With no intercept, each level of {listing(names)} has its own baseline, and is no comparison."


def _caveats(view: FitView, effects: Sequence[Effect]) -> Iterator[str]:
    if len({columns_of(effect.term) for effect in effects}) > 1:
        yield "Each comparison holds the model's other predictors fixed."
    if (sets := view.problem.sets) is not None:
        yield (
            f"The estimates compare rows with the same {view.name(sets.key.term.label)}, and so are adjusted "
            "for whatever those rows share."
        )
    if view.absorbed:
        yield (
            f"Each level of {' and of '.join(view.absorbed)} has an effect of its own, so the estimates rest on "
            "differences within the levels, and are adjusted for whatever the rows of a level share."
        )
    if view.is_multilevel:
        groups = view.problem.formula.right.groups
        names = " and ".join(dict.fromkeys(view.name(group.label) for group in groups))
        yield f"The estimates are conditional on {names}: they compare rows with the same group effects."
        if view.outcome_levels:
            yield "Averaged over the groups, the effects tend to be weaker."
        if varying := dict.fromkeys(
            view.name(term.label) for group in groups for term in group.effects.terms
        ):
            yield f"The effect of {listing(varying)} varies by group, and is given for a typical one."
    if any(effect.part.ratio is Ratio.ODDS for effect in effects):
        yield "An odds ratio is not a ratio of probabilities: for a common outcome the two can differ widely."
    if view.distribution.linear_model is None and not all(effect.is_ratio for effect in effects):
        yield "A coefficient here is on the scale of the link: its sign can be read, but it is not a ratio."
    if {effect.part.name for effect in effects} - {"main", "threshold"}:
        yield "Each statement concerns one part of the model. The parts act on the outcome together."
    if any(effect.row is None and not (effect.is_reference or effect.is_adjusted_for) for effect in effects):
        yield "The terms that an aliased column depends on carry its effect as well as their own."
    yield "These are associations. Whether they are causal depends on the design of the study."


def reading(view: FitView, effects: Sequence[Effect], level: float) -> list[Block]:
    if not effects:
        return []
    if not view.converged:
        return [
            Text(f"The fit {view.conventions.failure}, so its estimates are not put in words. See the notes.")
        ]
    if any(note.kind == "incidental_parameters" for note in view.result.notes):
        return [Text("The estimates are biased, so they are not put in words. See the notes.")]
    wide = {effect.term for effect in effects if (effect.code or 0) >= _MOST_LEVELS}
    read = [
        effect
        for effect in effects
        if is_whole(effect) and _is_comparison(effect) and effect.term not in wide
    ]
    points = [_sentence(view, effect, level) for effect in read[:_MOST_SENTENCES]]
    if len(read) > _MOST_SENTENCES:
        points.append(
            f"The other {len(read) - _MOST_SENTENCES:,} estimates in the table are read in the same way."
        )
    if wide:
        names = listing(
            dict.fromkeys(view.name(effect.term.label) for effect in effects if effect.term in wide)
        )
        points.append(f"The many levels of {names} are in the table.")
    points += list(dict.fromkeys(_unread(view, effects)))[:_MOST_SENTENCES]
    return [Points([printable(point) for point in points]), Text(" ".join(_caveats(view, effects)))]
