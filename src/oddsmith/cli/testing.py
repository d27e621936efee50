"""The flags of `oddsmith fit` that ask for tests, and `oddsmith compare`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

import oddsmith
from oddsmith.cli.options import FamilyOptions, FitOptions
from oddsmith.cli.output import Sections, print_json, print_text
from oddsmith.cli.publishing import PublishOptions
from oddsmith.data import to_frame
from oddsmith.data.names import Selection
from oddsmith.design.rows import missing_values
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.estimation.request import Request
from oddsmith.present.document import printable
from oddsmith.results.fit import Fit


@Parameter(name="*", group="Tests")
@dataclass(frozen=True, kw_only=True)
class TestingOptions:
    """
    Args:
        anova: Test each term (type II).
        anova_test: The test for --anova: auto, lr or wald.
        anova_part: Test the terms in this part alone: main, zero or scale.
        test: A linear hypothesis such as "race[2] = race[3]". Repeat the flag to test several jointly.
        select: Choose the best terms by aic or bic.
        search: How --select searches: auto, all or stepwise.
        keep: Terms that --select must keep, such as "treatment + age".
        proportional_odds: Test whether an ordinal model's effects are the same at every cut.
        overdispersion: Test whether counts vary more than the model allows.
        excess_zeros: Test whether counts have more zeros than the model expects.
    """

    anova: bool = False
    anova_test: str | None = None
    anova_part: str | None = None
    test: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    select: str | None = None
    search: str | None = None
    keep: str | None = None
    proportional_odds: bool = False
    overdispersion: bool = False
    excess_zeros: bool = False

    def sections(self, fit: Fit, level: float, exponentiate: bool) -> Sections:
        if (self.keep or self.search) and not self.select:
            raise OddsmithError("--keep and --search go with --select aic or --select bic.")
        found: Sections = {}
        if self.anova or self.anova_test or self.anova_part:
            found["anova"] = fit.anova(self.anova_test or "auto", self.anova_part)
        if self.test:
            found["test"] = fit.test(*self.test, level=level, exponentiate=exponentiate)
        if self.select:
            found["select"] = fit.select(self.select, search=self.search or "auto", keep=self.keep or ())
        checks = ("proportional_odds", "overdispersion", "excess_zeros")
        return found | {name: getattr(fit, name)() for name in checks if getattr(self, name)}


def compare(
    file: Path,
    /,
    *models: str,
    family: FamilyOptions = FamilyOptions(),
    options: FitOptions = FitOptions(),
    json: bool = False,
    publishing: PublishOptions = PublishOptions(),
) -> None:
    """Fit several models to the rows that are complete for all, and test each against the one before it.

    For example: oddsmith compare birthwt.csv "low ~ smoke" "low ~ smoke + C(race)"

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        models: Two or more formulas. Family options for one model alone follow it after semicolons, as in
            "visits ~ age; family=negbin; zero=1".
        json: Print JSON in place of text.
    """
    if len(models) < 2:
        raise OddsmithError("Give the file and then two or more formulas, each in quotes.")
    publishing.check([file])
    requests = [_request(model, family) for model in models]
    wanted = [request.wanted() for request in requests]
    others = [name for name in (options.weights, options.sampling_weights, options.cluster) if name]
    names = list(dict.fromkeys([*(name for own, _ in wanted for name in own), *others]))
    table = options.table(file, Selection(names, any(dot for _, dot in wanted)), "This command")
    missing = np.any(
        [np.zeros(len(table), bool), *missing_values(table, list(table.columns)).values()], axis=0
    )
    frame = to_frame(table.take(np.flatnonzero(~missing)))
    keywords: dict[str, Any] = options.keywords() | {"sheet": None}
    fits = [oddsmith.fit(request.formula, frame, request.family, **keywords) for request in requests]
    comparison = oddsmith.compare(*fits)
    publishing.write(oddsmith.side_by_side(*fits))
    if json:
        print_json({"nobs": fits[0].nobs, "dropped": int(missing.sum()), "comparison": comparison})
        return
    legend = [f"{number}: {label}" for number, label in enumerate(comparison["model"], 1)]
    rows = f"Observations: {fits[0].nobs:,}"
    if missing.any():
        rows += f" ({missing.sum():,} of {len(missing):,} rows dropped for lacking a value in some model)"
    numbered = comparison.assign(model=range(1, len(fits) + 1))
    print_text({"models": "\n".join(map(printable, [*legend, rows])), "comparison": numbered})


def _request(model: str, shared: FamilyOptions) -> Request:
    formula, *settings = re.split(r";\s*(?=\w+\s*=)", model)
    own = {name.strip(): value.strip() for name, _, value in (setting.partition("=") for setting in settings)}
    for name in own:
        require_choice("family option", name, [option for option in vars(shared) if option != "reml"])
    return Request(formula, replace(shared, **own).build())  # type: ignore[arg-type]
