"""`oddsmith sample`."""

import re
import warnings
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from oddsmith import api
from oddsmith.bayes.priors import PRIORS, Prior
from oddsmith.cli.effects import EffectOptions, by_row
from oddsmith.cli.groups import titled_shares
from oddsmith.cli.options import FamilyOptions, Formula
from oddsmith.cli.output import Sections, print_json, print_text
from oddsmith.cli.publishing import PublishOptions
from oddsmith.cli.saving import SaveOptions
from oddsmith.diagnostics import OddsmithError, OddsmithWarning, listing, require_choice, unknown
from oddsmith.inference.wald import require_level
from oddsmith.results.sampled import SampledFit

_PRIOR = re.compile(r"(.+)[=~]\s*(\w+)\s*\(([^()]*)\)", re.DOTALL)
_LONGEST = 1000


def read_priors(texts: tuple[str, ...]) -> dict[str, Prior]:
    """From texts such as `age = Normal(0, sd=2)`, which are matched and never evaluated."""
    priors = {}
    for text in texts:
        if len(text) > _LONGEST or not (match := _PRIOR.fullmatch(text.strip())):
            raise OddsmithError(
                f'--prior takes a name and a prior, as in "age=Normal(0, 1)", not {text[:80]!r}.'
            )
        if (name := match[1].strip()) in priors:
            raise OddsmithError(f"There are two priors for {name!r}. Remove one.")
        priors[name] = _prior(match[2], match[3])
    return priors


def _prior(name: str, arguments: str) -> Prior:
    kind = {key.casefold(): kind for key, kind in PRIORS.items()}.get(name.casefold())
    if kind is None:
        raise unknown("prior", name, PRIORS)
    names, given = [field.name for field in fields(kind)], {}
    wrong = OddsmithError(f"{kind.__name__} takes the numbers {listing(names)}, not ({arguments}).")
    for place, argument in enumerate(arguments.split(",") if arguments.strip() else ()):
        key, _, value = argument.rpartition("=")
        try:
            given[key.strip() or names[place]] = float(value)
        except (ValueError, IndexError):
            raise wrong from None
        if len(given) <= place:
            raise wrong
    if not {field.name for field in fields(kind) if field.default is MISSING} <= given.keys() <= set(names):
        raise wrong
    return kind(**given)


@Parameter(name="*", group="Sampling")
@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """
    Args:
        prior: Such as "age=Normal(0, 0.1)" or "sd(clinic)=HalfNormal(2)". Repeat the flag for more. The priors
            are Normal, StudentT, HalfNormal, HalfStudentT, Exponential and LKJ.
        draws: How many draws each chain keeps.
        chains: How many independent chains to run.
        weights: The column that says how many times each row occurs.
        sheet: The sheet of an Excel file.
    """

    prior: tuple[str, ...] = ()
    draws: int = 1000
    chains: int = 4
    weights: str | None = None
    sheet: str | None = None


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class PosteriorOptions:
    """
    Args:
        json: Print JSON in place of text.
        exponentiate: Give the table of odds or rate ratios.
        ci: The intervals: quantile (equal tails) or hdi (highest density).
        level: The probability that an interval holds.
        list_draws: Give every draw of the coefficients and variances.
    """

    json: bool = False
    exponentiate: bool = False
    ci: str = "quantile"
    level: float = 0.95
    list_draws: bool = False

    def sections(self, fit: SampledFit) -> Sections:
        tables = {"table": fit.table(self.exponentiate, self.ci, self.level)}
        if fit.has_groups:
            tables["variances"] = fit.variances(self.ci, self.level)
        found: Sections = {"summary": fit}
        if self.json:
            family = {"name": type(fit.family).__name__, **vars(fit.family)}
            found = {"formula": fit.formula, "family": family}
            found |= {name: getattr(fit, name) for name in ("nobs", "seed", "divergences")} | tables
            found |= {"priors": fit.priors().astype({"prior": str}), "notes": fit.notes}
        elif self.exponentiate or (self.ci, self.level) != ("quantile", 0.95):
            kinds = "ratios" if self.exponentiate else "coefficients", "variances"
            for kind, table in zip(kinds, tables.values(), strict=False):
                found[f"{kind} with {100 * self.level:g}% {self.ci} intervals"] = table
        return found | ({"draws": fit.draws()} if self.list_draws else {})


@Parameter(name="*", group="Group terms")
@dataclass(frozen=True, kw_only=True)
class PosteriorGroups:
    """
    Args:
        group_effects: Give each group's own effects.
        icc: Give the intraclass correlation of each grouping.
        median_odds_ratio: Give the median odds ratio between two groups.
        r_squared: Give the marginal and conditional R².
    """

    group_effects: bool = False
    icc: bool = False
    median_odds_ratio: bool = False
    r_squared: bool = False

    def sections(self, fit: SampledFit, table: PosteriorOptions) -> Sections:
        asked = {
            "group_effects": self.group_effects,
            "intraclass_correlation": self.icc,
            "median_odds_ratio": self.median_odds_ratio,
        }
        found = {name: getattr(fit, name)(level=table.level, ci=table.ci) for name in asked if asked[name]}
        return found | ({"r_squared": titled_shares(fit.r_squared())} if self.r_squared else {})


@Parameter(name="*", group="Checks")
@dataclass(frozen=True, kw_only=True)
class PosteriorChecks:
    """
    Args:
        test: The posterior of a combination such as "race[2] = race[3]". Repeat the flag for more.
        loo: Cross-validate, leaving out one row at a time.
        classification: Give the confusion table, accuracy, sensitivity, specificity, AUC and Brier score.
        threshold: The probability from which on --classification and --predict class predict the event.
        holdout: Classify the rows of this file in place of the fitted ones.
        residuals: Give each row's residuals.
        prior_predictive: Draw this many outcomes for each row from the prior.
        posterior_predictive: Draw this many outcomes for each row from the posterior, with its group's effects.
    """

    test: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    loo: bool = False
    classification: bool = False
    threshold: float | None = None
    holdout: Path | None = None
    residuals: bool = False
    prior_predictive: int | None = None
    posterior_predictive: int | None = None

    def sections(self, fit: SampledFit, table: PosteriorOptions, seed: int | None) -> Sections:
        found: Sections = {}
        if self.test:
            found["test"] = fit.test(
                *self.test, level=table.level, exponentiate=table.exponentiate, ci=table.ci
            )
        if self.loo:
            found["loo"] = fit.loo()
        if self.classification or self.holdout or self.threshold is not None:
            found["classification"] = fit.classification(self.holdout, self.threshold, level=table.level)
        if self.residuals:
            found["residuals"] = by_row(fit.residuals(seed=seed))
        for name in ("prior_predictive", "posterior_predictive"):
            if (count := getattr(self, name)) is not None:
                found[name] = by_row(getattr(fit, name)(count, seed=seed))
        return found


def sample(
    file: Path,
    formula: Formula,
    /,
    *,
    family: FamilyOptions = FamilyOptions(),
    options: SamplingOptions = SamplingOptions(),
    table: PosteriorOptions = PosteriorOptions(),
    saving: SaveOptions = SaveOptions(),
    publishing: PublishOptions = PublishOptions(),
    groups: PosteriorGroups = PosteriorGroups(),
    effects: EffectOptions = EffectOptions(),
    checks: PosteriorChecks = PosteriorChecks(),
) -> None:
    """Sample the posterior of a regression. Nothing needs tuning.

    For example: oddsmith sample birthwt.csv "low ~ smoke + lwt" --prior "smoke=Normal(0, 1)" --seed 1

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        formula: Such as "outcome ~ age + C(region) + (1 | clinic)". C() marks numbers as categories.
    """
    # Refused now, and not after a long run.
    require_choice("ci", table.ci, ("quantile", "hdi"))
    require_level(table.level)
    if family.reml is not None:
        raise OddsmithError("--reml and --no-reml are for oddsmith fit. Leave the flag out.")
    saving.check([file, checks.holdout])
    publishing.check([file, checks.holdout], others=[saving.save])
    keywords = {name: value for name, value in vars(options).items() if name != "prior"}
    with warnings.catch_warnings():
        # The summary gives the same notes.
        warnings.simplefilter("ignore", OddsmithWarning)
        fit = api.sample(
            formula, file, family.build(), priors=read_priors(options.prior), seed=effects.seed, **keywords
        )
    saving.write(fit)
    publishing.write(fit, table.level, table.ci)
    found = table.sections(fit) | groups.sections(fit, table)
    found |= effects.sections(fit, table.level, checks.threshold)
    (print_json if table.json else print_text)(found | checks.sections(fit, table, effects.seed))
