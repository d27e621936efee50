"""The entry points: wiring only."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Never

from oddsmith.data.large.sources import load, load_in_memory, require_memory
from oddsmith.data.missing_codes import Missing
from oddsmith.diagnostics import Note, OddsmithError, warn
from oddsmith.families import Family, named_family
from oddsmith.fitting.fitted import Fitted, fit_problem
from oddsmith.formula import has_absorbed, is_nested
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.model.other_entry_points import refuse_options
from oddsmith.model.penalty import Penalty
from oddsmith.model.problem import prepare
from oddsmith.model.request import Request
from oddsmith.model.survey import Survey
from oddsmith.results.fit import Fit
from oddsmith.results.origin import Origin
from oddsmith.runtime import count_fit, serial_blas

if TYPE_CHECKING:
    from oddsmith.estimators.bayes.posterior import Sampler
    from oddsmith.estimators.bayes.priors import Prior
    from oddsmith.results.sampled import SampledFit


def fit(
    formula: str,
    data: Any,
    family: Family | str | None = None,
    *,
    where: str | Sequence[str] | None = None,
    missing: Missing = None,
    survey: Survey | None = None,
    method: str = "ml",
    penalty: Penalty | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    vcov: str = "auto",
    cluster: str | Sequence[str] | None = None,
    correlation: str | None = None,
    time: str | None = None,
    quadrature: str | int = "auto",
    sheet: str | int | None = None,
    memory_limit: float | str | None = None,
    scheduler: Any = None,
    **refused: Never,
) -> Fit:
    """Fit a regression by maximum likelihood.

    Args:
        formula: Such as `"low ~ smoke + lwt + C(race)"`.
        data: A pandas, Polars, Arrow or Dask table, a dict of columns, or a file, folder or pattern. Or the
            result of `impute` or `imputations`, which gives a `PooledFit`.
        family: An object such as `Ordinal(link="probit")`, or a name such as `"poisson"`. It may be
            left out where the outcome has two values, is an ordered categorical, or is labels.
        where: A condition that rows must meet, such as `"age >= 20"`, or a list of them, which are applied and
            counted in turn. In a survey they choose a domain, and the design stays whole.
        missing: Values that stand for a missing one, by column, as in `{"age": 999, "smoke": [9, "refused"]}`.
            Those under `"*"`, or given with no names, count in every column. New rows are read in the same way.
        survey: The design of a complex survey, as in `Survey(weights="w", strata="stratum", clusters="psu")`.
        method: `"ml"`, or `"firth"` for the penalised likelihood that is finite under separation.
        penalty: `Ridge()` or `Lasso()`, which shrink the estimates for prediction and give a `PenalisedFit`.
        weights: The column that says how many times each row occurs.
        sampling_weights: The column of survey weights. They imply robust errors.
        vcov: `"auto"` chooses errors whose intervals hold their level. Otherwise `"observed"`, `"expected"`,
            `"quasi"`, `"quasi-deviance"`, `"robust"`, `"HC0"` to `"HC3"` or, with clusters, `"CR0"` to `"CR3"`.
        cluster: The column by which errors are clustered, a combination `"a:b"`, or a list for several ways.
        correlation: Fit by GEE, with this working correlation within each `cluster`: `"exchangeable"`,
            `"ar1"`, `"unstructured"` or `"independence"`.
        time: For GEE, the column that says when each row was observed.
        quadrature: With group terms, `"auto"` or the number of points; 1 is Laplace's method.
        sheet: The sheet of an Excel file, by name or position.
        memory_limit: Files whose used columns exceed this, such as `"2GB"`, are streamed. By default it is
            a quarter of the free memory.
        scheduler: A Dask client or a scheduler's address, whose workers read the files and do the work.
        refused: The options of `sample` raise an error that says so.
    """
    refuse_options("fit", refused)
    chosen = None if family is None else named_family(family)
    request = Request(
        formula,
        chosen,
        method,
        weights,
        sampling_weights,
        vcov,
        cluster,
        quadrature,
        correlation,
        time,
        where=where,
        survey=survey,
        penalty=penalty,
    )
    count_fit()
    origin = Origin(data, request, _fit, missing, sheet, memory_limit, scheduler)
    result = origin.attached_to(_fit(request, origin))
    warn_of(result.notes)
    return result


def _fit(request: Request, origin: Origin) -> Fit:
    data = origin.data
    formula = request.formula
    if isinstance(data, ImputedData):
        from oddsmith.results.pooled import fit_imputations

        if request.penalty is not None:
            raise OddsmithError(
                "A penalty cannot be used with imputations: each would choose its own terms and strength, and "
                "Rubin's rules need standard errors. Fit the complete rows, or one completed data set."
            )
        data.refuse_missing_codes(origin.missing)
        with serial_blas():
            return fit_imputations(request, data)
    plan = origin.plan(request.selection())
    if plan.storage != "memory" and not is_nested(formula):
        require_memory(plan, "A model with crossed group terms", "If they are nested, write (1 | a/b).")
    if has_absorbed(formula):
        require_memory(plan, "absorb()", "A factor with few levels can be a term, with C().")
    table = load(plan)
    with serial_blas():
        problem = replace(prepare(request, table), inputs=plan.inputs)
        result = _result_of(fit_problem(problem))
        if plan.storage == "cluster":
            # The summary's sums over the rows are taken now: the client may be closed before it is printed.
            result.document()
    return result


def _result_of(fitted: Fitted) -> Fit:
    if fitted.problem.request.penalty is None:
        return Fit(fitted)
    from oddsmith.results.penalised import PenalisedFit

    return PenalisedFit(fitted)


def sample(
    formula: str,
    data: Any,
    family: Family | str | None = None,
    *,
    where: str | Sequence[str] | None = None,
    missing: Missing = None,
    priors: "Mapping[str, Prior] | None" = None,
    weights: str | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    sheet: str | int | None = None,
    **refused: Never,
) -> "SampledFit":
    """Sample the posterior of a regression, single-level or multilevel. Nothing needs tuning.

    Args:
        formula: Such as `"status ~ treatment + (1 | subject)"`.
        data: A pandas, Polars or Arrow table, a dict of columns, or a path. The rows must fit in memory. With
            imputations, each is sampled, and their draws are mixed.
        family: As for `fit`.
        where: As for `fit`.
        missing: As for `fit`.
        priors: By name, as in `{"age": Normal(0, 0.1), "sd(subject)": HalfNormal(2)}`. Every other
            parameter gets a weak prior that is scaled to the data, which the summary shows.
        weights: The column that says how many times each row occurs.
        draws: How many draws each chain keeps after its warm-up.
        chains: How many independent chains to run.
        seed: Gives the same draws again, on any number of cores.
        sheet: The sheet of an Excel file, by name or position.
        refused: The other options of `fit`, such as `survey`, raise an error that says what to do instead.
    """
    from oddsmith.estimators.bayes.posterior import Sampler

    refuse_options("sample", refused)
    request = Request(formula, None if family is None else named_family(family), weights=weights, where=where)
    sampler = Sampler.of(priors, draws, chains, seed)
    origin = Origin(data, request, partial(_sample, sampler), missing, sheet)
    result = origin.attached_to(_sample(sampler, request, origin))
    warn_of(result.notes)
    return result


def _sample(sampler: "Sampler", request: Request, origin: Origin) -> "SampledFit":
    from oddsmith.estimators.bayes.posterior import compiled_for_sampling
    from oddsmith.results.sampled import SampledFit

    data = origin.data
    with serial_blas(), compiled_for_sampling():
        if isinstance(data, ImputedData):
            from oddsmith.results.mixed import sample_imputations

            data.refuse_missing_codes(origin.missing)
            return sample_imputations(request, data, sampler)
        plan = origin.plan(request.selection())
        problem = replace(prepare(request, load_in_memory(plan, "Sampling")), inputs=plan.inputs)
        return SampledFit(sampler.estimate(problem))


def warn_of(notes: list[Note]) -> None:
    for note in notes:
        if note.kind in (
            "separation",
            "convergence",
            "prior_conflict",
            "incidental_parameters",
            "not_imputed",
            "few_imputations",
            "survey_design",
            "offset",
        ):
            warn(note.message)
