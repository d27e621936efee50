"""Checks on a survey's replicate weights, before anything is fitted with them."""

from functools import partial

import numpy as np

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


def check_replicates(survey: Survey, parts: Partitions[Usable]) -> tuple[Note, ...]:
    """Refuse columns that cannot be replicate weights, and remark on a jackknife that needs its own scale."""
    totals, population, unchanged, weighted_rows = parts.sum(partial(_checked_sums, survey))
    for name, total in zip(survey.replicate_columns, totals, strict=True):
        if not population / _MOST_TOTAL_RATIO <= total <= population * _MOST_TOTAL_RATIO:
            raise OddsmithError(
                f"The replicate {name!r} adds up to {total:,.6g}, but {survey.weights!r} to {population:,.6g}. "
                "Replicates hold whole weights: multiply factors by the weight, and leave out any other column."
            )
    if survey.method != "jackknife" or survey.scale is not None or 2 * unchanged < weighted_rows:
        return ()
    message = (
        f"Most weights are unchanged in {survey.replicate_columns[0]}, as in a jackknife within strata, but "
        "the errors use the factor (R - 1) / R of one without strata. Give scale as the survey's guide states "
        "it: 1 for a paired jackknife (JK2), or (n - 1) / n for each replicate of a stratum with n clusters."
    )
    return (Note("approximation", survey.replicate_columns[:1], message),)


def _checked_sums(survey: Survey, part: Usable) -> tuple[Array, float, int, int]:
    """The sums of each replicate and of the weights; how many rows the first leaves unchanged, and of how many."""
    table = part.table
    full = as_numbers(table.columns[survey.weights], survey.weights, "weights")
    has_weight = full > 0
    totals: list[float] = []
    unchanged = 0
    for name in survey.replicate_columns:
        weights = as_numbers(table.columns[name], name, "replicate weights")
        if not totals:
            unchanged = int((has_weight & (np.abs(weights - full) <= _SAME_WEIGHT * full)).sum())
        total = weights.sum()
        if not np.isfinite(total) or weights.min(initial=0) < 0:
            _require_valid(survey, part, name)
            total = weights[has_weight & np.isfinite(weights)].sum()
        totals.append(total)
    return np.array(totals), float(full[has_weight].sum()), unchanged, int(has_weight.sum())


def _require_valid(survey: Survey, part: Usable, name: str) -> None:
    """Successive differences can make a weight negative, as they do in the American Community Survey."""
    table = part.take([name])
    require_complete(table, name, "Every row that is used needs all its replicate weights: fill it in.")
    weights = as_numbers(table.columns[name], name, "replicate weights")
    is_invalid = np.isinf(weights) | ((weights < 0) & (survey.method != "sdr"))
    refuse_rows(is_invalid, weights, table, name, "Weights must be finite and not negative: correct it.")
