"""`oddsmith fit`."""

from pathlib import Path

from oddsmith.cli.by_level import Fitting
from oddsmith.cli.flags import By
from oddsmith.cli.flags.checks import CheckOptions
from oddsmith.cli.flags.effects import EffectOptions
from oddsmith.cli.flags.groups import GroupOptions
from oddsmith.cli.flags.imputation import ImputationOptions
from oddsmith.cli.flags.model import FamilyOptions, FitOptions, Formula
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.flags.penalty import PathOptions
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.saving import SaveOptions
from oddsmith.cli.flags.testing import TestingOptions
from oddsmith.cli.models import ModelOptions
from oddsmith.cli.printing import Sections
from oddsmith.results.fit import Fit


def fit(
    file: Path,
    formula: Formula,
    /,
    *,
    by: By = None,
    family: FamilyOptions = FamilyOptions(),
    options: FitOptions = FitOptions(),
    path: PathOptions = PathOptions(),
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
    """

    def results(fitted: Fit) -> Sections:
        return (
            _described(fitted, output)
            | path.sections(fitted, output.json)
            | testing.sections(fitted, output)
            | effects.sections(fitted, output, checks.threshold)
            | checks.sections(fitted, output)
            | groups.absorbed_sections(fitted)
            | groups.sections(fitted, output)
        )

    path.check(options.penalty)
    model = ModelOptions(family=family, options=options, imputation=missing)
    Fitting(file, formula, model, output, saving, publishing, results, checks.holdout).run(by)


def _described(fitted: Fit, output: OutputOptions) -> Sections:
    figures = {name: getattr(fitted, name) for name in ("nobs", "loglik", "aic", "bic", "deviance")}
    tables = {"table": fitted.table(output.exponentiate, output.ci, output.level)}
    if output.json:
        figures |= fitted._particulars(output.level)
    return output.described(fitted, figures, tables)
