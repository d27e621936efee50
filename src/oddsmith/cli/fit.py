"""`oddsmith fit`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from oddsmith import api
from oddsmith.cli.effects import CheckOptions, EffectOptions
from oddsmith.cli.groups import GroupOptions
from oddsmith.cli.options import FamilyOptions, FitOptions, Formula
from oddsmith.cli.output import Sections, print_json, print_text
from oddsmith.cli.publishing import PublishOptions
from oddsmith.cli.saving import SaveOptions
from oddsmith.cli.testing import TestingOptions
from oddsmith.data import to_frame
from oddsmith.data.columns import Level
from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError, OddsmithWarning
from oddsmith.estimation.request import Request
from oddsmith.formula import as_factor
from oddsmith.present.document import printable
from oddsmith.results.fit import Fit

MOST_STRATA = 1000


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """
    Args:
        json: Print JSON in place of text.
        exponentiate: Give the table of odds or rate ratios.
        ci: The intervals: wald or profile.
        level: The confidence level.
    """

    json: bool = False
    exponentiate: bool = False
    ci: str = "wald"
    level: float = 0.95


def fit(
    file: Path,
    formula: Formula,
    /,
    *,
    by: Annotated[str | None, Parameter(group="Estimation")] = None,
    family: FamilyOptions = FamilyOptions(),
    options: FitOptions = FitOptions(),
    table: TableOptions = TableOptions(),
    saving: SaveOptions = SaveOptions(),
    publishing: PublishOptions = PublishOptions(),
    testing: TestingOptions = TestingOptions(),
    effects: EffectOptions = EffectOptions(),
    checks: CheckOptions = CheckOptions(),
    grouped: GroupOptions = GroupOptions(),
) -> None:
    """Fit a regression by maximum likelihood.

    For example: oddsmith fit birthwt.csv "low ~ smoke + lwt + C(race)"

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        formula: Such as "outcome ~ age + C(region) + (1 | clinic)". C() marks numbers as categories.
        by: Fit each level of this column separately.
    """

    def results(data: Any, keywords: dict[str, Any]) -> Sections:
        with warnings.catch_warnings():
            # The summary gives the same notes.
            warnings.simplefilter("ignore", OddsmithWarning)
            fitted = api.fit(formula, data, family.build(), **keywords)
        saving.write(fitted)
        publishing.write(fitted, table.level, table.ci)
        found = _described(fitted, table) | testing.sections(fitted, table.level, table.exponentiate)
        found |= effects.sections(fitted, table.level, checks.threshold)
        found |= checks.sections(fitted, table.level, effects.seed)
        return found | grouped.sections(fitted, table.ci, table.level, effects.seed)

    saving.check([file, checks.holdout], by)
    publishing.check([file, checks.holdout], by, [saving.save])
    if by is None:
        found = results(file, options.keywords())
        (print_json if table.json else print_text)(found)
        return
    strata = {}
    for level, frame in _strata(file, Request(formula, family.build()), by, options):
        try:
            strata[level] = results(frame, options.keywords() | {"sheet": None})
        except OddsmithError as error:
            raise OddsmithError(f"Where {by} is {level}: {error}") from None
    if table.json:
        print_json([{"by": {by: level}} | found for level, found in strata.items()])
        return
    for level, found in strata.items():
        print_text({"by": printable(f"==== {by} = {level} ===="), **found, "end": ""})


def _described(fitted: Fit, options: TableOptions) -> Sections:
    table = fitted.table(options.exponentiate, options.ci, options.level)
    if options.json:
        measures = {name: getattr(fitted, name) for name in ("nobs", "loglik", "aic", "bic", "deviance")}
        family = {"name": type(fitted.family).__name__, **vars(fitted.family)}
        return {
            "formula": fitted.formula,
            "family": family,
            **measures,
            "table": table,
            **({"variances": fitted.variances(level=options.level)} if fitted.has_groups else {}),
            "notes": fitted.notes,
        }
    if options == TableOptions():
        return {"summary": fitted}
    kind = "ratios" if options.exponentiate else "coefficients"
    return {"summary": fitted, f"{kind} with {100 * options.level:g}% {options.ci} intervals": table}


def _strata(file: Path, request: Request, by: str, options: FitOptions) -> Iterator[tuple[Level, Any]]:
    names, everything = request.wanted()
    others = (name for name in (by, options.weights, options.sampling_weights, options.cluster) if name)
    table = options.table(file, Selection(list(dict.fromkeys((*names, *others))), everything), "--by")
    strata = as_factor(table.columns[by]).without_unused()
    if len(strata.levels) > MOST_STRATA:
        raise OddsmithError(
            f"--by takes at most {MOST_STRATA:,} levels, and {by!r} has {len(strata.levels):,}."
        )
    if missing := int((strata.codes < 0).sum()):
        warnings.warn(f"Left out {missing:,} rows where {by} is missing.", OddsmithWarning, stacklevel=1)
    for code, level in enumerate(strata.levels):
        frame = to_frame(table.take(np.flatnonzero(strata.codes == code)))
        yield level, frame if by in names else frame.drop(columns=by)
