"""The flags that ask for tests."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.printing import Sections
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.fit import Fit

if TYPE_CHECKING:
    from oddsmith.results.sampled import SampledFit


@panel("Tests")
@dataclass(frozen=True, kw_only=True)
class HypothesisOptions:
    """
    Args:
        test: A linear hypothesis such as "race[2] = race[3]". Repeat the flag for several, which fit also tests
            jointly.
    """

    test: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()

    def hypotheses(self, fit: "Fit | SampledFit", output: OutputOptions) -> Sections:
        if not self.test:
            return {}
        result = fit.test(*self.test, exponentiate=output.exponentiate, ci=output.ci, level=output.level)
        return {"test": result}


@panel("Tests")
@dataclass(frozen=True, kw_only=True)
class TestingOptions(HypothesisOptions):
    """
    Args:
        anova: Test each term (type II).
        anova_test: The test for --anova: auto, lr or wald.
        anova_part: Test the terms in this part alone: main, zero or scale.
        select: Choose the best terms by aic or bic.
        search: How --select searches: auto, all or stepwise.
        keep: Terms that --select must keep, such as "treatment + age".
        proportional_odds: Test whether an ordinal model's effects are the same at every cut.
        overdispersion: Test whether counts vary more than the model allows.
        excess_zeros: Test whether counts have more zeros than the model expects.
        bootstrap: Give errors and intervals from this many data sets drawn from the fit. It follows --seed.
    """

    anova: bool = False
    anova_test: str | None = None
    anova_part: str | None = None
    select: str | None = None
    search: str | None = None
    keep: str | None = None
    proportional_odds: bool = False
    overdispersion: bool = False
    excess_zeros: bool = False
    bootstrap: int | None = None

    def sections(self, fit: Fit, output: OutputOptions) -> Sections:
        if (self.keep or self.search) and not self.select:
            raise OddsmithError("--keep and --search go with --select aic or --select bic.")
        sections: Sections = {}
        if self.anova or self.anova_test or self.anova_part:
            sections["anova"] = fit.anova(self.anova_test or "auto", self.anova_part)
        sections |= self.hypotheses(fit, output)
        if self.select:
            sections["select"] = fit.select(self.select, search=self.search or "auto", keep=self.keep or ())
        if self.proportional_odds:
            sections["proportional_odds"] = fit.proportional_odds()
        if self.overdispersion:
            sections["overdispersion"] = fit.overdispersion()
        if self.excess_zeros:
            sections["excess_zeros"] = fit.excess_zeros()
        if self.bootstrap is not None:
            sections["bootstrap"] = fit.bootstrap(self.bootstrap, seed=output.seed, level=output.level)
        return sections
