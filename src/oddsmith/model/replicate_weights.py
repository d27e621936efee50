"""Checks on a survey's replicate weights, before anything is fitted with them."""

from functools import partial

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions, Usable
from oddsmith.design.rows import as_numbers, refuse_rows
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.model.sample_design import require_complete
from oddsmith.model.survey import Survey

# Every replicate estimates the size of the same population. One that is off by this factor is something else.
_MOST_TOTAL_RATIO = 5.0
# Weights that differ by less than this share are the same but for rounding.
_SAME_WEIGHT = 1e-4
# The variance of a total of independent rows may be this many times what it should be before there is a note.
# Calibration raises it and large sampling fractions lower it, but Fay's factor of 0.3, left out, makes it 0.49.
_LEAST_SPREAD = 0.55
_MOST_SPREAD = 2.5


def check_replicates(survey: Survey, parts: Partitions[Usable]) -> tuple[Note, ...]:
    """Refuse columns that cannot be replicate weights, and remark on those that do not suit their scale.

    If replicates and their factors c belong together, Σ c (replicate's weight - weight)² is on average the square
    of the weight, whatever the method. That is what makes the variance of a total of independent rows unbiased.
    """
    sums = parts.sum(partial(_checked_sums, survey))
    totals, squared_deviations, population, squared_weights, unchanged, weighted_rows = sums
    for name, total in zip(survey.replicate_columns, totals, strict=True):
        if not population / _MOST_TOTAL_RATIO <= total <= population * _MOST_TOTAL_RATIO:
            raise OddsmithError(
                f"The replicate {name!r} adds up to {total:,.6g}, but {survey.weights!r} to {population:,.6g}. "
                "Replicates hold whole weights: multiply factors by the weight, and leave out any other column."
            )
    if survey.method == "jackknife" and survey.scale is None and 2 * unchanged >= weighted_rows:
        return (_stratified_jackknife_note(survey),)
    spread = float(np.dot(survey.scales, squared_deviations) / squared_weights)
    return () if _LEAST_SPREAD <= spread <= _MOST_SPREAD else (_spread_note(survey, spread),)


def _stratified_jackknife_note(survey: Survey) -> Note:
    message = (
        f"Most weights are unchanged in {survey.replicate_columns[0]}, as in a jackknife within strata, but "
        "the errors use the factor (R - 1) / R of one without strata."
    )
    advice = (
        f"Give {mention.option('scale', flag='--replicate-scale')} as the survey's guide states it: 1 for a "
        "paired jackknife (JK2), or (n - 1) / n for each replicate of a stratum with n clusters."
    )
    return Note.advising("approximation", survey.replicate_columns[:1], message, advice)


def _spread_note(survey: Survey, spread: float) -> Note:
    described = mention.option(
        "method", survey.method, flag="--replicate-method"
    ) + f" with {mention.option('fay', survey.fay)}" * bool(survey.fay)
    is_narrow = spread < 1
    message = (
        f"The replicate weights vary {'less' if is_narrow else 'more'} than "
        f"{described if survey.scale is None else 'their scale'} implies, so the standard errors may be "
        f"about {np.sqrt(spread):.2g} times what they should be."
    )
    advice = (
        f"Check {mention.option('method', flag='--replicate-method')}, {mention.option('fay')} and "
        f"{mention.option('scale', flag='--replicate-scale')} against the survey's guide, and that every "
        "replicate is named."
    )
    if is_narrow:
        advice += " They are right as they are if much of the population was sampled."
    return Note.advising("survey_design", survey.replicate_columns[:1], message, advice)


def _checked_sums(survey: Survey, part: Usable) -> tuple[Array, Array, float, float, int, int]:
    """Sums over the rows that have a weight.

    They are each replicate's total and squared deviations from the weights, the total and squares of the weights,
    how many rows the first replicate leaves unchanged, and of how many.
    """
    table = part.table
    full = as_numbers(table.columns[survey.weights], survey.weights, "weights")
    has_weight = full > 0
    totals: list[float] = []
    squared_deviations: list[float] = []
    unchanged = 0
    for name in survey.replicate_columns:
        weights = as_numbers(table.columns[name], name, "replicate weights")
        deviations = weights - full
        if not totals:
            unchanged = int((has_weight & (np.abs(deviations) <= _SAME_WEIGHT * full)).sum())
        total = weights.sum()
        if not np.isfinite(total) or weights.min(initial=0) < 0:
            _require_valid(survey, part, name)
            total = weights[has_weight & np.isfinite(weights)].sum()
        squares = deviations @ deviations
        if not np.isfinite(squares):
            squares = np.square(deviations[np.isfinite(deviations)]).sum()
        totals.append(total)
        squared_deviations.append(squares)
    positive = full[has_weight]
    return (
        np.array(totals),
        np.array(squared_deviations),
        float(positive.sum()),
        float(positive @ positive),
        unchanged,
        len(positive),
    )


def _require_valid(survey: Survey, part: Usable, name: str) -> None:
    """Successive differences can make a weight negative, as they do in the American Community Survey."""
    table = part.take([name])
    require_complete(table, name, "Every row that is used needs all its replicate weights: fill it in.")
    weights = as_numbers(table.columns[name], name, "replicate weights")
    is_invalid = np.isinf(weights) | ((weights < 0) & (survey.method != "sdr"))
    refuse_rows(is_invalid, weights, table, name, "Weights must be finite and not negative: correct it.")
