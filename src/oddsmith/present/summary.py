"""The summary of a fit."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from oddsmith.design.layout import Layout
from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import Note, listing
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import as_frame, wald_table
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.present.document import Document, Facts, Grid, Paragraph, amount, number

_TITLES = {
    "main": "",
    "threshold": "Thresholds",
    "scale": "Scale (log of the latent standard deviation)",
    "zero": "Zero part",
    "dispersion": "Dispersion",
    "intercept": "Intercepts",
    "score": "Scores",
}


def model_facts(problem: Problem) -> list[tuple[str, str]]:
    """What was modelled, and on which rows."""
    sample = problem.sample
    layout = problem.model.layout
    sides = problem.family.sides()
    facts = [
        ("Formula", problem.formula.text),
        *((option.capitalize(), text) for option, text in sides.items()),
    ]
    facts += problem.model.distribution.wording.facts
    factors = [encoding for encoding in layout.schema.encodings.values() if len(encoding.levels) > 1]
    compared = {
        e
        for s in layout.sections
        for piece in s.columns.coding.pieces
        for e, first in piece.operands
        if first
    }
    if references := [f"{e.variable.label} = {e.levels[0]}" for e in factors if e in compared]:
        facts.append(("References", listing(references)))
    rows = amount(sample.nobs)
    if weights := problem.request.weight_column:
        are_frequencies = problem.assumptions.include(Assumption.EQUAL_SAMPLING)
        rows += f", from {sample.rows:,} rows weighted by " if are_frequencies else ", with sampling weights "
        rows += weights
    if sample.rows < sample.given:
        rows += f" ({sample.given - sample.rows:,} of {sample.given:,} rows dropped; see the notes)"
    return [*facts, ("Observations", rows)]


def coefficient_grids(
    layout: Layout, table: pd.DataFrame, ratios: pd.DataFrame, level: float
) -> Iterator[Grid]:
    """A grid for each part. Where the exponentiated `ratios` have a name, they take the interval."""
    entries = layout.coefficients
    groups: dict[str, list[int]] = {}
    for place, entry in enumerate(entries):
        pooled = entry.owner.side.terms == () and entry.owner.name != "main"
        groups.setdefault(entry.owner.name if pooled or entry.is_ancillary else f"={entry.part}", []).append(
            place
        )
    for key, indices in groups.items():
        first, frame = entries[indices[0]], table.iloc[indices].drop(columns="part")
        title = _TITLES.get(key.removeprefix("="), "")
        if first.owner.sets and key.startswith("="):
            title = f"{'Cut' if first.owner.threshold else 'Level'} {first.part}"
        elif first.owner.sets and not first.owner.threshold:
            frame["term"] = [entries[place].part for place in indices]
        if first.is_ancillary:
            frame = frame.drop(columns=["df", "statistic", "p_value"], errors="ignore")
        elif first.owner.ratio is not Ratio.NONE:
            low = list(frame.columns).index("conf_low")
            frame.insert(low, first.owner.ratio.value, ratios["estimate"].iloc[indices])
            frame[["conf_low", "conf_high"]] = ratios[["conf_low", "conf_high"]].iloc[indices]
        percent = f"{100 * level:g}%"
        yield Grid(
            frame.rename(columns={"conf_low": f"{percent} low", "conf_high": f"{percent} high"}), title
        )


def note_paragraphs(notes: Sequence[Note]) -> list[Paragraph]:
    return [Paragraph(f"Note: {note.message}") for note in notes]


def measure_facts(fitted: Fitted, aic: float, bic: float) -> list[tuple[str, str]]:
    """The log-likelihood and what follows from it."""
    name = "Log-likelihood" if fitted.problem.model.distribution.traits.joint else "Sum of log-likelihoods"
    if not fitted.problem.assumptions.include(Assumption.DISTRIBUTION):
        return [("Log-likelihood, unscaled", number(fitted.estimate.loglik))]
    if not fitted.problem.assumptions.include(Assumption.EQUAL_SAMPLING):
        return [("Log pseudo-likelihood", number(fitted.estimate.loglik))]
    return [(name, f"{number(fitted.estimate.loglik)}   AIC {number(aic, 2)}   BIC {number(bic, 2)}")]


def summary(
    fitted: Fitted, aic: float, bic: float, advice: Sequence[Note] = (), level: float = 0.95
) -> Document:
    layout, columns = fitted.model.layout, wald_table(fitted, level)
    table = as_frame(layout, columns, exponentiate=False)
    if np.ndim(fitted.covariance.coefficient_df):
        table.insert(table.columns.get_loc("statistic"), "df", fitted.covariance.coefficient_df)
    how = [("Method", fitted.method), ("Standard errors", fitted.covariance.description)]
    statistic = "z" if pd.Series(fitted.covariance.coefficient_df).eq(float("inf")).all() else "t"
    grids = list(coefficient_grids(layout, table, as_frame(layout, columns, exponentiate=True), level))
    measures, remarks = measure_facts(fitted, aic, bic), []
    if fitted.groups is None:
        deviances = fitted.deviances
        measures += [
            ("Null deviance", f"{number(deviances.null, 2)} on {amount(deviances.null_df)} df"),
            ("Residual deviance", f"{number(deviances.residual, 2)} on {amount(deviances.residual_df)} df"),
        ]
    else:
        from oddsmith.present import multilevel

        how.insert(0, multilevel.group_sizes(fitted.groups.structure))
        grids.append(multilevel.variance_grid(fitted, level))
        measures += multilevel.group_measures(fitted, level)
        remarks = multilevel.conditional_remarks(fitted)
    title = fitted.model.distribution.wording.title + (
        "" if fitted.estimate.converged else ": DID NOT CONVERGE"
    )
    return Document(
        title,
        [
            Facts([*model_facts(fitted.problem), *how]),
            *(Grid(grid.frame.rename(columns={"statistic": statistic}), grid.title) for grid in grids),
            Facts(measures),
            *remarks,
            *note_paragraphs([*fitted.notes, *advice]),
        ],
    )
