"""`oddsmith fit`."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from oddsmith import api
from oddsmith.cli.flags import PANELS
from oddsmith.cli.flags.checks import CheckOptions
from oddsmith.cli.flags.effects import EffectOptions
from oddsmith.cli.flags.groups import GroupOptions
from oddsmith.cli.flags.imputation import ImputationOptions
from oddsmith.cli.flags.model import FamilyOptions, FitOptions, Formula
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.saving import SaveOptions
from oddsmith.cli.flags.testing import TestingOptions
from oddsmith.cli.printing import Sections, print_json, print_text, show
from oddsmith.data import to_frame
from oddsmith.data.columns import Level
from oddsmith.diagnostics import OddsmithError, OddsmithWarning
from oddsmith.formula import factor_of
from oddsmith.formula.syntax import Literal, Name
from oddsmith.model.request import Request
from oddsmith.present.terminal import printable
from oddsmith.results.fit import Fit

# With more levels, --by has been given an identifier or a measurement.
MOST_STRATA = 1000


def fit(
    file: Path,
    formula: Formula,
    /,
    *,
    by: Annotated[str | None, Parameter(group=PANELS["Estimation"])] = None,
    family: FamilyOptions = FamilyOptions(),
    options: FitOptions = FitOptions(),
    missing: ImputationOptions = ImputationOptions(),
    output: OutputOptions = OutputOptions(),
    saving: SaveOptions = SaveOptions(),
    publishing: PublishOptions = PublishOptions(),
    testing: TestingOptions = TestingOptions(),
    effects: EffectOptions = EffectOptions(),
    checks: CheckOptions = CheckOptions(),
    groups: GroupOptions = GroupOptions(),
) -> None:
    """Fit a regression by maximum likelihood.

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        formula: Such as "outcome ~ age + C(region) + (1 | clinic)". C() marks numbers as categories.
        by: Fit each level of this column separately.
    """

    def results(data: Any, keywords: dict[str, Any]) -> Sections:
        with warnings.catch_warnings():
            # The summary gives the same notes.
            warnings.simplefilter("ignore", OddsmithWarning)
            data, keywords = missing.applied(formula, data, family.build(), output.seed, keywords)
            fitted = api.fit(formula, data, family.build(), **keywords)
        saving.write(fitted)
        publishing.write(fitted, output)
        return (
            _described(fitted, output)
            | testing.sections(fitted, output)
            | effects.sections(fitted, output, checks.threshold)
            | checks.sections(fitted, output)
            | groups.sections(fitted, output)
        )

    output.check()
    missing.check(by)
    saving.check([file, checks.holdout], by)
    publishing.check([file, checks.holdout], by, [saving.save])
    if by is None:
        show(results(file, options.keywords()), output.json)
        return
    strata = {}
    for level, frame, conditions in _strata(file, Request(formula, family.build()), by, options):
        try:
            strata[level] = results(frame, options.keywords(*conditions) | {"sheet": None})
        except OddsmithError as error:
            raise OddsmithError(f"Where {by} is {level}: {error}") from None
    if output.json:
        print_json([{"by": {by: level}} | sections for level, sections in strata.items()])
        return
    for level, sections in strata.items():
        print_text({"by": printable(f"==== {by} = {level} ===="), **sections, "end": ""})


def _described(fitted: Fit, output: OutputOptions) -> Sections:
    figures = {name: getattr(fitted, name) for name in ("nobs", "loglik", "aic", "bic", "deviance")}
    tables = {"table": fitted.table(output.exponentiate, output.ci, output.level)}
    if output.json and fitted.has_groups:
        # Profiles of variances are slow, and wait for --variances.
        tables["variances"] = fitted.variances(level=output.level)
    if output.json and hasattr(fitted, "working_correlation"):
        figures["qic"] = fitted.qic
        tables["working_correlation"] = fitted.working_correlation.reset_index(allow_duplicates=True)
    if output.json and hasattr(fitted, "design_effects"):
        figures["population"] = fitted.population
        tables["design_effects"] = fitted.design_effects.rename_axis("term").reset_index()
    return output.described(fitted, figures, tables)


def _strata(
    file: Path, request: Request, by: str, options: FitOptions
) -> Iterator[tuple[Level, Any, list[str]]]:
    """Each level of the column, with a frame and any condition that give its rows.

    In a survey each level is a domain of the whole frame. Otherwise the frame has only its rows and, unless
    something names the column, not that, so that a dot skips it.
    """
    table = options.table(file, [request], "--by", by)
    names, _ = replace(request, where=options.where).wanted()
    strata = factor_of(table, by).without_unused()
    if len(strata.levels) > MOST_STRATA:
        raise OddsmithError(
            f"--by takes at most {MOST_STRATA:,} levels, and {by!r} has {len(strata.levels):,}."
        )
    if missing := int((strata.codes < 0).sum()):
        warnings.warn(f"Left out {missing:,} rows where {by} is missing.", OddsmithWarning, stacklevel=1)
    if options.survey.build() is not None:
        whole = to_frame(table)
        for level in strata.levels:
            yield level, whole, [f"{Name(by).text} == {Literal(level).text}"]
        return
    for code, level in enumerate(strata.levels):
        frame = to_frame(table.take(np.flatnonzero(strata.codes == code)))
        yield level, frame if by in names else frame.drop(columns=by), []
