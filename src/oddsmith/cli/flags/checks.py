"""The flags that ask how well a model fits."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.printing import Sections, by_row
from oddsmith.results.fit import Fit
from oddsmith.results.predictions import Predictions

if TYPE_CHECKING:
    from oddsmith.results.sampled import SampledFit


@dataclass(frozen=True, kw_only=True)
class _RowChecks:
    """
    Args:
        classification: Give the confusion table, accuracy, sensitivity, specificity, AUC and Brier score.
        threshold: The probability from which on --classification and --predict class predict the event.
        holdout: Classify the rows of this file in place of the fitted ones.
        residuals: Give each row's residuals.
    """

    classification: bool = False
    threshold: float | None = None
    holdout: Path | None = None
    residuals: bool = False

    def _of_rows(self, fit: Predictions, output: OutputOptions) -> Sections:
        sections: Sections = {}
        if self.classification or self.holdout or self.threshold is not None:
            sections["classification"] = fit.classification(self.holdout, self.threshold, level=output.level)
        if self.residuals:
            sections["residuals"] = by_row(fit.residuals(seed=output.seed))
        return sections


@panel("Checks")
@dataclass(frozen=True, kw_only=True)
class CheckOptions(_RowChecks):
    """
    Args:
        goodness_of_fit: Test the fit against the null model and the data, and give R².
        bins: Into how many groups --goodness-of-fit cuts the predictions for Hosmer and Lemeshow's test.
        influence: Give the rows that move the estimates most, and the variance inflation.
    """

    goodness_of_fit: bool = False
    bins: int | None = None
    influence: bool = False

    def sections(self, fit: Fit, output: OutputOptions) -> Sections:
        sections: Sections = {}
        if self.goodness_of_fit or self.bins is not None:
            bins = () if self.bins is None else (self.bins,)
            sections["goodness_of_fit"] = fit.goodness_of_fit(*bins)
        sections |= self._of_rows(fit, output)
        if self.influence:
            sections["influence"] = fit.influence()
        return sections


@panel("Checks")
@dataclass(frozen=True, kw_only=True)
class PosteriorChecks(_RowChecks):
    """
    Args:
        loo: Cross-validate, leaving out one row at a time.
        prior_predictive: Draw this many outcomes for each row from the prior.
        posterior_predictive: Draw this many outcomes for each row from the posterior, with its group's effects.
    """

    loo: bool = False
    prior_predictive: int | None = None
    posterior_predictive: int | None = None

    def sections(self, fit: "SampledFit", output: OutputOptions) -> Sections:
        sections: Sections = {"loo": fit.loo()} if self.loo else {}
        sections |= self._of_rows(fit, output)
        if self.prior_predictive is not None:
            sections["prior_predictive"] = by_row(
                fit.prior_predictive(self.prior_predictive, seed=output.seed)
            )
        if self.posterior_predictive is not None:
            drawn = fit.posterior_predictive(self.posterior_predictive, seed=output.seed)
            sections["posterior_predictive"] = by_row(drawn)
        return sections
