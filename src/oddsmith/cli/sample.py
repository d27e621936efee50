"""`oddsmith sample`."""

import warnings
from pathlib import Path

from oddsmith import api
from oddsmith.cli.flags.checks import PosteriorChecks
from oddsmith.cli.flags.effects import EffectOptions
from oddsmith.cli.flags.groups import GroupOptions
from oddsmith.cli.flags.imputation import ImputationOptions
from oddsmith.cli.flags.model import Formula, SampledFamily
from oddsmith.cli.flags.output import PosteriorOutput
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.sampling import SamplingOptions
from oddsmith.cli.flags.saving import SaveOptions
from oddsmith.cli.flags.testing import HypothesisOptions
from oddsmith.cli.printing import Sections, show
from oddsmith.diagnostics import OddsmithWarning
from oddsmith.results.sampled import SampledFit


def sample(
    file: Path,
    formula: Formula,
    /,
    *,
    family: SampledFamily = SampledFamily(),
    options: SamplingOptions = SamplingOptions(),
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
    output.check()
    missing.check()
    saving.check([file, checks.holdout])
    publishing.check([file, checks.holdout], others=[saving.save])
    with warnings.catch_warnings():
        # The summary gives the same notes.
        warnings.simplefilter("ignore", OddsmithWarning)
        data, keywords = missing.applied(formula, file, family.build(), output.seed, options.keywords())
        fit = api.sample(formula, data, family.build(), seed=output.seed, **keywords)
    saving.write(fit)
    publishing.write(fit, output)
    sections = (
        _described(fit, output)
        | testing.hypotheses(fit, output)
        | effects.sections(fit, output, checks.threshold)
        | checks.sections(fit, output)
        | groups.sections(fit, output)
    )
    show(sections, output.json)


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
