"""The table of average effects on the response scale: slopes, differences, ratios and adjusted means."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, product
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Executor
from oddsmith.design.layout import Layout
from oddsmith.design.variables import Schema
from oddsmith.diagnostics import OddsmithError, listing, require_choice, unknown, warn
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.average_effects import AverageEffect, Standardisation
from oddsmith.inference.prediction.averages import Strata, warn_of
from oddsmith.inference.prediction.blanks import needed_blank
from oddsmith.inference.prediction.counterfactuals import Setting, settings_of
from oddsmith.inference.prediction.focal_variables import (
    FocalVariable,
    focal_variables,
    in_bands,
    steps_in,
    with_observed_values,
)
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import names_in, source_of
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.quantity import Bounded, DenseGradient, Difference, LogRatio, Quantity, Scale

_LABELS = "term", "contrast", "outcome"
_FIGURES = "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_above"
# No column of the data, which may label the rows too, is likely to have this name.
DF_COLUMN = "(degrees of freedom)"


def margins(
    problem: Problem,
    predictor: Predictor,
    terms: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    by: str | Sequence[str] | None,
    kind: str,
    data: Any,
    level: float,
    with_df: bool = False,
    exceeds: float | None = None,
) -> pd.DataFrame:
    """`with_df` adds the column `DF_COLUMN`, which pooling over imputations needs."""
    require_choice("kind", kind, ("difference", "ratio", "mean"))
    if exceeds is not None and not (isinstance(exceeds, Real) and math.isfinite(exceeds)):
        raise OddsmithError(
            f"{mention.option('exceeds')} is one number, such as 0.05 for a risk difference, not {exceeds!r}."
        )
    if kind == "ratio" and predictor.model.distribution.bounds[0] < 0:
        raise OddsmithError(f"Ratios are for probabilities and counts. Use {_kind('difference')}.")
    if kind == "ratio":
        remedy = f"Use the odds ratios, or {_kind('mean')} for the probabilities within sets."
        problem.assumptions.require("A risk ratio", Assumption.UNCONDITIONAL, remedy=remedy)
    layout = predictor.model.layout
    settings = settings_of(problem, at)
    terms = names_in("terms", terms)
    by = names_in("by", by)
    source, strata = stratified_rows(problem, predictor, data, by, settings[0])
    executor = source.executor

    def obstacle(variable: FocalVariable) -> str | None:
        return source.obstacle(variable.name, variable.columns, by) or _obstacle(variable, kind, settings[0])

    variables = _chosen(layout, terms, kind, settings[0], problem.executor or executor, obstacle)
    variables = _with_predictions(layout.schema, executor, variables, settings, kind, were_named=bool(terms))
    standardisation = Standardisation(
        predictor, executor, strata, kind, problem.columns, are_fitted=data is None
    )
    table = _table(standardisation, variables, settings, level, exceeds)
    warn_of(standardisation.reasons, predictor)
    for message in _omitted_jumps(layout.schema, variables) if kind == "difference" else ():
        warn(message)
    return table if with_df else table.drop(columns=DF_COLUMN)


def stratified_rows(
    problem: Problem, predictor: Predictor, data: Any, by: Sequence[str], setting: Setting
) -> tuple[Source, Strata]:
    """The rows to average, and their groups. A factor that an expression makes is named as it is in `terms`."""
    layout = problem.model.layout
    known = focal_variables(layout) if by else {}
    of_text = {variable.text: variable.label for variable in layout.schema.encodings} if by else {}
    named = {name: known.get(of_text.get(name, name)) or groups_cut_from(name, known) for name in by}
    factors = {name: focal.derived for name, focal in named.items() if focal and focal.derived}
    columns = [name for name in by if name not in factors]
    within_factors = columns_of(factor.variable for factor in factors.values())
    _require_strata(problem, [*columns, *within_factors], setting, has_data=data is not None)
    source = source_of(problem, predictor, data, weighted=True, averaged=True, extra=columns)
    return source, Strata.of(by, source.executor, factors)


def _require_strata(problem: Problem, by: Sequence[str], setting: Setting, has_data: bool) -> None:
    held = (*problem.formula.right.columns, *problem.model.layout.schema.columns, *problem.cluster_columns)
    for name in by:
        if name in setting:
            raise OddsmithError(
                f"{name!r} is in both {mention.option('at')} and {mention.option('by', in_fit='--within')}. "
                f"{mention.option('at')} sets it in all rows, {mention.option('by', in_fit='--within')} "
                "selects rows: keep one."
            )
        if not has_data and name not in held:
            raise OddsmithError(
                f"{name!r} is not in the model, so the fit does not hold it. "
                f"{mention.either('Give data as well', 'Add it to the formula, or choose its rows with --where')}."
            )


def _chosen(
    layout: Layout,
    terms: Sequence[str],
    kind: str,
    setting: Setting,
    executor: Executor,
    obstacle_to: Callable[[FocalVariable], str | None],
) -> list[FocalVariable]:
    """The variables that the user named or, if none, all that have an effect of this kind."""
    if not terms and kind == "mean" and setting:
        return []
    known = focal_variables(layout)
    wanted = [variable_named(term, known, layout.schema) for term in terms] or [*known.values()]
    chosen = []
    for variable in with_observed_values(wanted, executor):
        variable = in_bands(variable, layout.schema, executor)
        if obstacle := obstacle_to(variable):
            if terms:
                raise OddsmithError(obstacle)
        elif kind == "mean" or len(variable.levels) != 1:
            chosen.append(variable)
    if not chosen and kind != "mean":
        raise OddsmithError(
            f"There is no predictor left to vary. {_kind('mean')} gives the average prediction."
        )
    return chosen


def _with_predictions(
    schema: Schema,
    executor: Executor,
    variables: Sequence[FocalVariable],
    settings: Sequence[Setting],
    kind: str,
    were_named: bool,
) -> list[FocalVariable]:
    """The variables whose change leaves every row a prediction. Any other that was named is refused."""
    step = 1.0 if kind == "ratio" else 0.0
    reasons = {variable: needed_blank(schema, executor, variable, settings, step) for variable in variables}
    kept = [variable for variable, reason in reasons.items() if reason is None]
    for variable, reason in reasons.items():
        if reason and (were_named or not kept):
            raise OddsmithError(reason)
        if reason:
            warn(f"{variable.name} is left out. {reason}")
    return kept


def groups_cut_from(name: str, known: Mapping[str, FocalVariable]) -> FocalVariable | None:
    """The factor that cut() makes of this column, if the column enters in no other way."""
    derived = (
        focal for focal in known.values() if focal.derived and focal.derived.variable.cut_column == name
    )
    return next(derived, None)


def variable_named(name: str, known: Mapping[str, FocalVariable], schema: Schema) -> FocalVariable:
    """A predictor, by its name or by its text in the formula, such as `C(race)`. Groups go by the column cut."""
    if name in known:
        return known[name]
    if groups := groups_cut_from(name, known):
        return groups
    for variable, encoding in schema.encodings.items():
        if name == variable.text and variable.label in known:
            return known[variable.label]
        if name in (variable.text, variable.label) and encoding.levels and variable.columns[0] in known:
            raise OddsmithError(
                f"{name} cannot change alone, since other terms use the same data. Name "
                f"{listing(map(repr, variable.columns))} instead, which then changes in all of them."
            )
    if ":" in str(name):
        raise OddsmithError(
            f"{name!r} is an interaction, not a predictor. To read an interaction, name one of its "
            f"predictors and give the other in {mention.option('by', in_fit='--within')} or "
            f"{mention.option('at')}."
        )
    raise unknown("predictor", name, known)


def _obstacle(variable: FocalVariable, kind: str, setting: Setting) -> str | None:
    """Why the variable has no effect of this kind at this setting, if it has none."""
    if variable.levels and (fixed := [name for name in variable.columns if name in setting]):
        what = "it" if variable.derived is None else repr(fixed[0])
        return (
            f"{variable.name!r} is compared across its levels, so leave {what} out of {mention.option('at')}."
        )
    if not variable.levels and kind == "mean":
        return (
            f"{variable.name!r} is a number. For adjusted means, give its values in {mention.option('at')} "
            "instead."
        )
    return None


def _omitted_jumps(schema: Schema, variables: Sequence[FocalVariable]) -> Iterator[str]:
    for variable in variables:
        if not variable.levels and (steps := steps_in(schema, variable.name)):
            yield (
                f"The slope of {variable.name} leaves out any jump at "
                f"{listing(s.variable.text for s in steps)}. For its whole effect, give its values in "
                f"{mention.option('at')}, with {_kind('mean')}."
            )


def _table(
    standardisation: Standardisation,
    variables: Sequence[FocalVariable],
    settings: Sequence[Setting],
    level: float,
    exceeds: float | None,
) -> pd.DataFrame:
    """A row for each setting, effect, stratum that has rows, and outcome."""
    predictor = standardisation.predictor
    strata = standardisation.strata
    distribution = predictor.model.distribution
    outcome = distribution.outcome
    outcomes = (
        [outcome.levels[output] for output in distribution.outputs] if outcome.levels else [outcome.name]
    )
    cells = list(product(*strata.levels.values(), outcomes))
    has_rows = np.repeat(strata.sizes(standardisation.executor) > 0, len(outcomes))
    labels = []
    figures = []
    with np.errstate(all="ignore"):
        for setting in settings:
            for _, of_term in groupby(standardisation.effects(variables, setting), attrgetter("term")):
                effects = list(of_term)
                for effect, (*stratum, output) in product(effects, cells):
                    labels.append((*setting.values(), *stratum, effect.term, effect.contrast, output))
                figures.append(_figures(predictor, effects, standardisation.kind, level, exceeds))
    keys = [f"{name}_" if name in _LABELS + _FIGURES else name for name in (*settings[0], *strata.levels)]
    columns = {name: np.concatenate([of_term[name] for of_term in figures]) for name in figures[0]}
    table = pd.DataFrame(labels, columns=[*keys, *_LABELS]).assign(**columns)
    return table[np.resize(has_rows, len(table))].reset_index(drop=True)


def _figures(
    predictor: Predictor, effects: Sequence[AverageEffect], kind: str, level: float, exceeds: float | None
) -> dict[str, Array]:
    """The columns of one term's rows: by effect, then by stratum, then by output."""
    first = effects[0]
    values = np.hstack([effect.values.reshape(len(effect.values), -1) for effect in effects])
    lowest, highest = predictor.model.distribution.bounds
    scale: Scale
    if kind == "difference":
        scale = Difference(np.inf if first.is_slope else highest - lowest)
    else:
        scale = LogRatio() if kind == "ratio" else Bounded((lowest, highest))
    jacobian = np.array([effect.jacobian for effect in effects])
    gradient = DenseGradient(jacobian.reshape(values.shape[1], jacobian.shape[-1]))
    undetermined = np.ravel([effect.undetermined for effect in effects])
    quantity = Quantity(values, gradient, scale=scale, undetermined=undetermined, is_skewed=kind == "ratio")
    inference = first.uncertainty.summarise(quantity, level)
    df = np.inf if inference.df is None else inference.df
    columns = inference.columns()
    if exceeds is not None:
        columns["p_above"] = first.uncertainty.probability_above(quantity, exceeds)
    return columns | {DF_COLUMN: np.broadcast_to(df, inference.estimate.shape)}


def _kind(kind: str) -> str:
    """As a message names it. On the command line each kind has a flag of its own."""
    return mention.either(f'kind="{kind}"', "--adjusted" if kind == "mean" else "--margins")
