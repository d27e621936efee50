"""The lines of a table or a forest plot: the terms that were asked for, in the measure that was asked for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from oddsmith import mention
from oddsmith.design.parts import Ratio
from oddsmith.design.patterns import by_pattern
from oddsmith.diagnostics import OddsmithError, require_choice, unknown
from oddsmith.formula import RightHandSide, Term
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.model.variants import variant
from oddsmith.present.effects import Effect, Standardised, columns_of, effects_of
from oddsmith.present.fit_view import FitView, as_list
from oddsmith.present.interactions import readable
from oddsmith.present.reference_values import reference_values
from oddsmith.present.standardised import in_rate_unit, standardised_effects

# Some effects of one model, by key.
Column = dict[tuple[object, ...], Effect]
MEASURES = ("odds ratio", "rate ratio", "risk ratio", "risk difference", "rate difference")


@dataclass(frozen=True)
class EffectOptions:
    """The user's options of these names. By default the measure is the link's own, and all terms are shown."""

    ci: str | None = None
    level: float = 0.95
    per: Mapping[str, float] | None = None
    measure: str | None = None
    terms: str | Sequence[str] | None = None


def standardisation_for(view: FitView, measure: str | None, ci: str | None = None) -> Standardised | None:
    """How the measure is got from the model's risks, or None if its coefficients give it."""
    if measure is None:
        return None
    require_choice("measure", measure, MEASURES)
    ratio = view.distribution.main.ratio
    if measure == ratio.lower():
        return None
    asked = mention.option("measure", measure)
    has_risks = bool(view.outcome_levels) or view.has_binary_counts
    has_rates = bool(view.exposure) and not has_risks
    if has_rates and measure == "risk difference":
        measure = "rate difference"
    is_rate = measure == "rate difference"
    if measure.capitalize() not in set(Standardised) or not (has_rates if is_rate else has_risks):
        given = "coefficients" if ratio is Ratio.NONE else f"{ratio.lower()}s"
        raise OddsmithError(
            f"This model of {view.outcome} gives {given}, and no {measure}s. Leave out {asked}. For differences "
            f"and ratios of its predictions, see {mention.method('margins')}."
        )
    if is_rate and (both := sorted(columns_of(Term(view.exposure)) & _step_names(terms_of(view)))):
        raise OddsmithError(
            f"{both[0]} is both the person-time and a predictor, so the model has no one rate. Leave out {asked}."
        )
    remedy = f"Leave out {asked}, for odds ratios."
    view.problem.assumptions.require(f"A {measure}", Assumption.UNCONDITIONAL, remedy=remedy)
    if not view.has_rows:
        raise OddsmithError(
            f"A {measure} is averaged over the fitted rows, which a saved model does not hold. Fit it again."
        )
    if ci not in (None, "wald", "quantile"):
        raise OddsmithError(
            f"A standardised {measure} has the {view.conventions.default_interval} interval. Leave out "
            f"{mention.option('ci', ci)}."
        )
    return Standardised(measure.capitalize())


def terms_of(view: FitView) -> list[Term]:
    return list(dict.fromkeys(term for part in view.distribution.parts for term in part.side.terms))


def _names_of(term: Term) -> set[str]:
    return {term.label, term.text, *columns_of(term)}


def _chosen(terms: Sequence[Term], names: Sequence[str]) -> frozenset[Term]:
    """A column's name stands for every term that uses it, and a term brings the interactions that contain it."""
    for name in names:
        if not any(name in _names_of(term) for term in terms if isinstance(name, str)):
            raise unknown("term", name, dict.fromkeys(term.label for term in terms))
    named = [term for term in terms if not names or _names_of(term).intersection(names)]
    return frozenset(term for term in terms if any(map(term.contains, named)))


def _effects(view: FitView, options: EffectOptions, terms: frozenset[Term], whole: FitView) -> list[Effect]:
    """`whole` is the view itself, or that of which it is a crude model. It decides what is shown as a factor."""
    labels = {term.label for term in terms_of(view)}
    references = {
        variable: value for variable, value in reference_values(whole).items() if variable.label in labels
    }
    if measure := standardisation_for(view, options.measure, options.ci):
        # An interaction that comes with a predictor does not bring the others in it.
        lowest = [term for term in terms if not any(term.contains(other) for other in terms - {term})]
        named = frozenset(terms if terms == set(terms_of(view)) else lowest)
        return standardised_effects(view, measure, named, references, options.level, options.per)
    effects = effects_of(view, options.ci, options.level, options.per, references)
    return list(readable(view, effects, terms, references, options.ci, options.level))


def effects_by_model(views: Mapping[str, FitView], options: EffectOptions) -> dict[str, list[Effect]]:
    """A step is for the models that have its term. One that no model has is refused by the first."""
    all_terms = list(dict.fromkeys(term for view in views.values() for term in terms_of(view)))
    chosen = _chosen(all_terms, as_list(options.terms))
    by_model = {}
    for name, view in views.items():
        terms = terms_of(view)
        others = _step_names(all_terms) - _step_names(terms)
        effects = _effects(view, _without_steps(options, others), chosen.intersection(terms), view)
        by_model[name] = in_rate_unit(
            effects, next((other for other in views.values() if other.exposure), view)
        )
    return by_model


def _step_names(terms: Collection[Term]) -> set[str]:
    return set().union(*map(_names_of, terms))


def _without_steps(options: EffectOptions, names: Collection[str]) -> EffectOptions:
    if not isinstance(options.per, Mapping):
        return options
    return replace(options, per={name: step for name, step in options.per.items() if name not in names})


def crude_effects(view: FitView, options: EffectOptions, effects: Sequence[Effect]) -> Column:
    """Each of the effects from a model of its own columns alone, on the same rows, if that model has a fit.

    One that is given within the levels of other predictors keeps those, and its interactions with them.
    """
    view.problem.rows("A crude ratio")
    if view.refit is None:
        raise OddsmithError(
            "Crude ratios are for fits by maximum likelihood, on their own rows. Leave out "
            f"{mention.either('crude', 'crude=yes')}."
        )
    by_columns: dict[frozenset[str], list[Effect]] = {}
    conditioned = {effect.term.variables[0] for effect in effects if effect.within}
    for effect in effects:
        if not effect.is_product or conditioned.intersection(effect.term.variables):
            by_columns.setdefault(_crude_columns(effect), []).append(effect)
    crude: Column = {}
    for columns, wanted in by_columns.items():
        interacts = any(effect.within or effect.is_product for effect in wanted)
        try:
            alone = _fitted_by_pattern(view.refit, _crude_problem(view.problem, columns, interacts))
        except OddsmithError:
            continue
        terms = terms_of(alone)
        if alone.converged and terms:
            absent = _step_names(terms_of(view)) - _step_names(terms)
            shown = _effects(alone, _without_steps(options, absent), frozenset(terms), view)
            keys = {effect.key for effect in wanted}
            crude |= {effect.key: effect for effect in in_rate_unit(shown, view) if effect.key in keys}
    return crude


def _fitted_by_pattern(refit: Callable[[Problem], FitView], problem: Problem) -> FitView:
    """A crude model has few distinct rows as a rule. If rows are independent, their frequencies give its fit."""
    needs = Assumption.INDEPENDENCE, Assumption.LIKELIHOOD, Assumption.FEW_PARAMETERS
    columns = problem.model.layout.schema.columns
    patterns = by_pattern(problem.rows(), columns, True) if problem.assumptions.include(*needs) else None
    if patterns is None:
        return refit(problem)
    view = refit(replace(problem, executor=patterns))
    # An effect may be given at a number's quartiles, which must come from the same rows as the whole model's.
    return replace(view, problem=problem) if problem.model.layout.schema.width and columns[1:] else view


def _crude_columns(effect: Effect) -> frozenset[str]:
    """Its own columns, and those of the predictors that it is given within."""
    return columns_of(Term((*effect.term.variables, *(condition.variable for condition in effect.within))))


def _crude_problem(problem: Problem, columns: frozenset[str], interacts: bool) -> Problem:
    """The model with only the terms of these columns, in every part. Offsets and groups stay.

    Unless it `interacts`, they are the main effects that use just these columns.
    """
    encodings = problem.model.layout.schema.encodings
    right = problem.formula.right

    def narrowed(side: RightHandSide) -> RightHandSide:
        main_effects = [term for term in side.terms if len(term.variables) == 1]
        if interacts:
            terms = tuple(term for term in side.terms if columns_of(term) <= columns)
        else:
            terms = tuple(term for term in main_effects if columns_of(term) == columns)
        # Without an intercept the first factor supplies one, and the others are compared with a reference.
        factors = [term for term in main_effects if encodings[term.variables[0]].levels]
        loses_first_factor = bool(factors) and factors[0] not in terms
        return replace(side, terms=terms, intercept=side.intercept or loses_first_factor)

    varying = (replace(group, effects=narrowed(group.effects)) for group in right.groups)
    groups = tuple(
        dict.fromkeys(group for group in varying if group.effects.intercept or group.effects.terms)
    )
    sides = problem.family_sides
    family = replace(problem.family, **{option: narrowed(side).text for option, side in sides.items()})  # type: ignore[type-var]
    return variant(problem, family, replace(narrowed(right), groups=groups))
