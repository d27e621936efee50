"""`oddsmith sample`."""

from pathlib import Path

from oddsmith.cli.by_level import Fitting
from oddsmith.cli.flags import By
from oddsmith.cli.flags.checks import PosteriorChecks
from oddsmith.cli.flags.data import DataOptions
from oddsmith.cli.flags.effects import EffectOptions
from oddsmith.cli.flags.groups import GroupOptions
from oddsmith.cli.flags.imputation import ImputationOptions
from oddsmith.cli.flags.model import FitOptions, Formula, SampledFamily
from oddsmith.cli.flags.output import PosteriorOutput
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.sampling import SamplerOptions
from oddsmith.cli.flags.saving import SaveOptions
from oddsmith.cli.flags.testing import HypothesisOptions
from oddsmith.cli.models import ModelOptions
from oddsmith.cli.printing import Sections
from oddsmith.results.sampled import SampledFit


def sample(
    file: Path,
    formula: Formula,
    /,
    *,
    by: By = None,
    rows: DataOptions = DataOptions(),
    family: SampledFamily = SampledFamily(),
    sampler: SamplerOptions = SamplerOptions(),
    missing: ImputationOptions = ImputationOptions(),
    output: PosteriorOutput = PosteriorOutput(),
    saving: SaveOptions = SaveOptions(),
    publishing: PublishOptions = PublishOptions(),
    testing: HypothesisOptions = HypothesisOptions(),
    effects: EffectOptions = EffectOptions(),
    checks: PosteriorChecks = PosteriorChecks(),
    groups: GroupOptions = GroupOptions(),
) -> None:
    """Sample the posterior of a regression. Nothing needs tuning.

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        formula: Such as "outcome ~ age + C(region) + (1 | clinic)". C() marks numbers as categories.
    """

    def results(fit: SampledFit) -> Sections:
        return (
            _described(fit, output)
            | testing.hypotheses(fit, output)
            | effects.sections(fit, output, checks.threshold)
            | checks.sections(fit, output)
            | groups.sections(fit, output)
        )

    groups.check_for_posterior()
    options = FitOptions(**vars(rows))
    model = ModelOptions(family=family, options=options, imputation=missing, sampler=sampler, sample=True)
    Fitting(file, formula, model, output, saving, publishing, results, checks.holdout).run(by)


def _described(fit: SampledFit, output: PosteriorOutput) -> Sections:
    figures = {name: getattr(fit, name) for name in ("nobs", "seed", "divergences")}
    tables = {"table": fit.table(output.exponentiate, output.ci, output.level)}
    if fit.has_groups:
        tables["variances"] = fit.variances(output.ci, output.level)
    if output.json:
        tables["priors"] = fit.priors().astype({"prior": str})
    sections = output.described(fit, figures, tables)
    if output.list_draws:
        sections["draws"] = fit.draws()
    return sections
