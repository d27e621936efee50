"""The entry points: wiring only."""

import warnings
from dataclasses import replace
from typing import Any

from oddsmith.data.names import Selection
from oddsmith.diagnostics import Note, OddsmithError, OddsmithWarning
from oddsmith.estimation.problem import prepare
from oddsmith.estimation.request import Request
from oddsmith.families import Family, named_family
from oddsmith.inference.fitted import fit_single_level
from oddsmith.large.sources import load, plan_for
from oddsmith.results.fit import Fit
from oddsmith.runtime import serial_blas


def fit(
    formula: str,
    data: Any,
    family: Family | str | None = None,
    *,
    method: str = "ml",
    weights: str | None = None,
    sampling_weights: str | None = None,
    vcov: str = "observed",
    cluster: str | None = None,
    quadrature: str | int = "auto",
    sheet: str | int | None = None,
    memory_limit: float | str | None = None,
    scheduler: Any = None,
) -> Fit:
    """Fit a regression by maximum likelihood.

    Args:
        formula: Such as `"low ~ smoke + lwt + C(race)"`.
        data: A pandas, Polars, Arrow or Dask table, a dict of columns, or a file, folder or pattern.
        family: An object such as `Ordinal(link="probit")`, or a name such as `"poisson"`. It may be
            left out where the outcome has two values, is an ordered categorical, or is labels.
        method: `"ml"`, or `"firth"` for the penalised likelihood that is finite under separation.
        weights: The column that says how many times each row occurs.
        sampling_weights: The column of survey weights. They imply robust errors.
        vcov: `"observed"`, `"expected"`, `"robust"`, `"quasi"` or `"quasi-deviance"`.
        cluster: The column by which errors are clustered.
        quadrature: With group terms, `"auto"` or the number of points; 1 is Laplace's method.
        sheet: The sheet of an Excel file, by name or position.
        memory_limit: Files whose used columns exceed this, such as `"2GB"`, are streamed. By default it is
            a quarter of the free memory.
        scheduler: A Dask client or a scheduler's address, whose workers read the files and do the work.
    """
    chosen = None if family is None else named_family(family)
    request = Request(formula, chosen, method, weights, sampling_weights, vcov, cluster, quadrature)
    plan = plan_for(data, Selection(*request.wanted()), sheet, memory_limit, scheduler)
    table = load(plan)
    with serial_blas():
        problem = replace(prepare(request, table), inputs=plan.inputs)
        if problem.formula.right.groups:
            raise OddsmithError("Group terms cannot be fitted. Use cluster for standard errors by group.")
        result = Fit(fit_single_level(problem))
    _warn(result.notes)
    return result


def _warn(notes: list[Note]) -> None:
    for note in notes:
        if note.kind in ("separation", "convergence"):
            warnings.warn(note.message, OddsmithWarning, stacklevel=3)
