"""The summary of a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.design.layout import Coefficient, Layout
from oddsmith.design.parts import Part, Ratio
from oddsmith.diagnostics import Note, listing
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import as_frame, wald_table
from oddsmith.model.assumptions import Assumption
from oddsmith.model.conditions import condition_facts
from oddsmith.model.problem import Problem
from oddsmith.present.document import Aside, Document, Facts, Grid, Paragraph, amount, note_paragraphs, number
from oddsmith.present.sets import sets_fact

_TITLES = {
    "main": "",
    "threshold": "Thresholds",
    "scale": "Scale (log of the latent standard deviation)",
    "zero": "Zero part",
    "dispersion": "Dispersion",
    "intercept": "Intercepts",
    "score": "Scores",
}
# Past this share of incomplete rows, readers commonly expect more than an analysis of the complete ones.
_MANY_INCOMPLETE = 0.1
# A term that imputation or the group variances hardly touch has billions of df.
# Past this many, t is normal to every printed digit.
_MOST_SHOWN_DF = 1e6


def imputation_advice(problem: Problem) -> Iterator[Note]:
    sample = problem.sample
    share = sample.incomplete / sample.eligible
    if share > _MANY_INCOMPLETE and not problem.imputations:
        yield Note(
            "imputation",
            (),
            f"Leaving out the {share:.0%} of rows with a missing value costs precision, and can bias the "
            f"estimates. {mention.either('om.impute', '--impute')} keeps them.",
        )


def model_facts(problem: Problem) -> list[tuple[str, str]]:
    """What was modelled, and on which rows."""
    sample = problem.sample
    sides = problem.family.sides()
    facts = [
        ("Formula", problem.formula.text),
        *((option.capitalize(), text) for option, text in sides.items()),
    ]
    facts += problem.model.distribution.wording.facts
    if references := _reference_levels(problem.model.layout):
        facts.append(("References", listing(references)))
    rows = amount(sample.nobs)
    if weights := problem.weight_column:
        are_frequencies = problem.assumptions.include(Assumption.EQUAL_SAMPLING)
        rows += f", from {sample.rows:,} rows weighted by " if are_frequencies else ", with sampling weights "
        rows += weights
    if sample.rows < sample.eligible:
        rows += f" ({sample.eligible - sample.rows:,} of {sample.eligible:,} rows dropped; see the notes)"
    facts += condition_facts(sample.given, sample.conditions)
    facts.append(("Observations", rows))
    if problem.imputations:
        facts.append(("Imputations", f"{problem.imputations:,}"))
    return facts if problem.sets is None else [*facts, sets_fact(problem.sets)]


def _reference_levels(layout: Layout) -> list[str]:
    """Such as "race = white", for each factor whose other levels are compared with its first."""
    compared = {
        operand.encoding
        for section in layout.sections
        for subterm in section.columns.coding.subterms
        for operand in subterm.operands
        if operand.first_level
    }
    factors = (encoding for encoding in layout.schema.encodings.values() if encoding in compared)
    return [f"{factor.variable.label} = {factor.levels[0]}" for factor in factors]


def interval_headings(level: float) -> dict[str, str]:
    return {"conf_low": f"{100 * level:g}% low", "conf_high": f"{100 * level:g}% high"}


def _shares_grid_across_sets(coefficient: Coefficient) -> bool:
    """Whether it is one number for each set, as a threshold is, so that a grid for each set would have one row."""
    part = coefficient.model_part
    return coefficient.is_ancillary or (not part.side.terms and part.name != "main")


class CoefficientGroup(NamedTuple):
    """The `rows` of one grid, and their names there. `ratio` says what they are when exponentiated."""

    title: str
    rows: list[int]
    terms: list[str]
    ratio: Ratio


def coefficient_groups(layout: Layout) -> Iterator[CoefficientGroup]:
    """One for each part or set."""
    coefficients = layout.coefficients
    rows_of: dict[tuple[Part, str | None], list[int]] = {}
    for row, coefficient in enumerate(coefficients):
        one_set = None if _shares_grid_across_sets(coefficient) else coefficient.part
        rows_of.setdefault((coefficient.model_part, one_set), []).append(row)
    for (part, one_set), rows in rows_of.items():
        title = _TITLES.get(part.name, "")
        terms = [coefficients[row].term for row in rows]
        if part.sets and one_set is not None:
            title = f"{'Cut' if part.threshold else 'Level'} {one_set}"
        elif part.sets and not part.threshold:
            terms = [coefficients[row].part for row in rows]
        yield CoefficientGroup(
            title, rows, terms, Ratio.NONE if coefficients[rows[0]].is_ancillary else part.ratio
        )


def coefficient_grids(
    layout: Layout, table: pd.DataFrame, ratios: pd.DataFrame, level: float
) -> Iterator[Grid]:
    """A grid for each part or set. Where the exponentiated `ratios` have a name, they take the interval."""
    for title, rows, terms, ratio in coefficient_groups(layout):
        frame = table.iloc[rows].drop(columns="part").assign(term=terms)
        interval_of = ""
        if layout.coefficients[rows[0]].is_ancillary:
            frame = frame.drop(columns=["df", "statistic", "p_value"], errors="ignore")
        elif ratio is not Ratio.NONE:
            interval_of = str(ratio)
            frame.insert(list(frame.columns).index("conf_low"), interval_of, ratios["estimate"].iloc[rows])
            frame[["conf_low", "conf_high"]] = ratios[["conf_low", "conf_high"]].iloc[rows]
        yield Grid(frame.rename(columns=interval_headings(level)), title, interval_of)


def _likelihood_facts(fitted: Fitted, aic: float, bic: float) -> list[tuple[str, str]]:
    """The log-likelihood and what follows from it."""
    name = "Log-likelihood" if fitted.problem.model.distribution.traits.joint else "Sum of log-likelihoods"
    if not fitted.problem.assumptions.include(Assumption.DISTRIBUTION):
        return [("Log-likelihood, unscaled", number(fitted.estimate.loglik))]
    if not fitted.problem.assumptions.include(Assumption.EQUAL_SAMPLING):
        return [("Log pseudo-likelihood", number(fitted.estimate.loglik))]
    return [(name, number(fitted.estimate.loglik)), ("AIC", number(aic, 2)), ("BIC", number(bic, 2))]


def _measures(fitted: Fitted, aic: float, bic: float) -> list[tuple[str, str]]:
    """The figures for the fit as a whole. Imputations each have their own, which cannot be pooled."""
    assumptions = fitted.problem.assumptions
    if not assumptions.include(Assumption.ONE_DATA_SET):
        return []
    traits = fitted.model.distribution.traits
    further = [
        (label, number(value))
        for supplement in fitted.supplements
        for label, value in supplement.measures(traits).items()
    ]
    if not assumptions.include(Assumption.MAXIMUM):
        return [("QIC", number(fitted.qic, 2)), *further]
    return [*_likelihood_facts(fitted, aic, bic), *further]


def _deviance_facts(fitted: Fitted) -> list[tuple[str, str]]:
    if not fitted.problem.assumptions.include(Assumption.MAXIMUM):
        return []
    deviances = fitted.deviances
    return [
        ("Null deviance", f"{number(deviances.null, 2)} on {amount(deviances.null_df)} df"),
        ("Residual deviance", f"{number(deviances.residual, 2)} on {amount(deviances.residual_df)} df"),
    ]


def _method_facts(fitted: Fitted) -> list[tuple[str, str]]:
    """How the estimates and their errors were made."""
    supplements = fitted.supplements
    return [
        *(fact for supplement in supplements for fact in supplement.sample_facts(fitted.problem)),
        ("Method", fitted.method),
        *(fact for supplement in supplements for fact in supplement.method_facts()),
        ("Standard errors", fitted.covariance.description),
        *(fact for supplement in supplements for fact in supplement.error_facts()),
    ]


def _estimate_grids(fitted: Fitted, level: float) -> list[Grid]:
    """The coefficients' tables, with any df and further columns before the statistic, and any further tables."""
    layout = fitted.model.layout
    columns = wald_table(fitted, level)
    table = as_frame(layout, columns, exponentiate=False)
    df = np.where(table["std_error"].isna(), np.nan, fitted.covariance.coefficient_df)
    further = (
        {"df": np.where(df > _MOST_SHOWN_DF, np.inf, df)} if np.ndim(fitted.covariance.coefficient_df) else {}
    )
    tables = []
    for supplement in fitted.supplements:
        further |= supplement.columns(layout, df)
        tables += [Grid(frame, title) for title, frame in supplement.tables().items()]
    for name, column in further.items():
        table.insert(table.columns.get_loc("statistic"), name, column)
    return [*coefficient_grids(layout, table, as_frame(layout, columns, exponentiate=True), level), *tables]


def summary(
    fitted: Fitted, aic: float, bic: float, advice: Sequence[Note] = (), level: float = 0.95
) -> Document:
    grids = _estimate_grids(fitted, level)
    measures = _measures(fitted, aic, bic)
    remarks: list[Paragraph] = [
        Aside(text) for supplement in fitted.supplements for text in supplement.legend
    ]
    if fitted.problem.formula.right.groups:
        from oddsmith.present import multilevel

        grids.append(multilevel.variance_grid(fitted, level))
        measures += multilevel.group_measures(fitted, level)
        remarks += multilevel.conditional_remarks(fitted)
    else:
        measures += _deviance_facts(fitted)
    statistic = "z" if pd.Series(fitted.covariance.coefficient_df).eq(float("inf")).all() else "t"
    title = fitted.model.distribution.wording.title + (
        "" if fitted.estimate.converged else ": DID NOT CONVERGE"
    )
    return Document(
        title,
        [
            Facts([*model_facts(fitted.problem), *_method_facts(fitted)]),
            *(replace(grid, frame=grid.frame.rename(columns={"statistic": statistic})) for grid in grids),
            *([Facts(measures, run_on=("AIC", "BIC"))] if measures else []),
            *remarks,
            *note_paragraphs([*fitted.notes, *imputation_advice(fitted.problem), *advice]),
        ],
    )
