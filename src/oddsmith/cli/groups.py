"""The flags of `oddsmith fit` that concern group terms, and the bootstrap."""

from dataclasses import dataclass

import pandas as pd
from cyclopts import Parameter

from oddsmith.cli.output import Sections
from oddsmith.results.fit import Fit


def titled_shares(shares: pd.Series) -> pd.DataFrame:
    table = shares.rename_axis("kind").reset_index()
    table.attrs["title"] = "R²"
    return table


@Parameter(name="*", group="Group terms")
@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """
    Args:
        variances: Give the standard deviations and correlations of the group effects, with intervals as --ci says.
        group_effects: Give each group's own effects.
        icc: Give the intraclass correlation of each grouping.
        median_odds_ratio: Give the median odds ratio between two groups.
        r_squared: Give the marginal and conditional R².
        bootstrap: Give errors and intervals from this many data sets drawn from the fit. It follows --seed.
    """

    variances: bool = False
    group_effects: bool = False
    icc: bool = False
    median_odds_ratio: bool = False
    r_squared: bool = False
    bootstrap: int | None = None

    def sections(self, fit: Fit, ci: str, level: float, seed: int | None) -> Sections:
        found: Sections = {}
        if self.variances:
            found["variances"] = fit.variances(ci, level)
        if self.group_effects:
            found["group_effects"] = fit.group_effects(level)
        if self.icc:
            found["intraclass_correlation"] = fit.intraclass_correlation(level)
        if self.median_odds_ratio:
            found["median_odds_ratio"] = fit.median_odds_ratio(level)
        if self.r_squared:
            found["r_squared"] = titled_shares(fit.r_squared())
        if self.bootstrap is not None:
            found["bootstrap"] = fit.bootstrap(self.bootstrap, seed=seed, level=level)
        return found
