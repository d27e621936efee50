"""The flags that ask about group terms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.printing import Sections
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.fit import Fit

if TYPE_CHECKING:
    from oddsmith.results.sampled import SampledFit


@panel("Group terms and absorbed effects")
@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """
    Args:
        variances: Give the standard deviations and correlations of the group effects, with intervals as --ci says.
        group_effects: Give each group's own effects.
        absorbed_effects: Give the effect of each level in absorb().
        icc: Give the intraclass correlation of each grouping.
        median_odds_ratio: Give the median odds ratio between two groups.
        r_squared: Give the marginal and conditional R².
    """

    variances: bool = False
    group_effects: bool = False
    absorbed_effects: bool = False
    icc: bool = False
    median_odds_ratio: bool = False
    r_squared: bool = False

    def check_for_posterior(self) -> None:
        if self.absorbed_effects:
            raise OddsmithError("--absorbed-effects is for oddsmith fit. Use --group-effects here.")

    def absorbed_sections(self, fit: Fit) -> Sections:
        return {"absorbed_effects": fit.absorbed_effects()} if self.absorbed_effects else {}

    def sections(self, fit: "Fit | SampledFit", output: OutputOptions) -> Sections:
        sections: Sections = {}
        if self.variances:
            sections["variances"] = fit.variances(output.ci, output.level)
        if self.group_effects:
            sections["group_effects"] = fit.group_effects(**output.intervals())
        if self.icc:
            sections["intraclass_correlation"] = fit.intraclass_correlation(**output.intervals())
        if self.median_odds_ratio:
            sections["median_odds_ratio"] = fit.median_odds_ratio(**output.intervals())
        if self.r_squared:
            sections["r_squared"] = fit.r_squared().rename_axis("kind").reset_index()
            sections["r_squared"].attrs["title"] = "R²"
        return sections
