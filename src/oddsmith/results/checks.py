"""The checks that a fit offers."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from oddsmith.inference.fitted import Fitted
from oddsmith.inference.wald import require_level
from oddsmith.present.checks import GoodnessOfFit, Influence
from oddsmith.results.predictions import Predictions
from oddsmith.runtime import serial_blas


class Curves(Predictions):
    """What follows from the predictions alone, however the model was fitted."""

    def residuals(self, kind: str | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """Each row's residuals, with the data's index and NaN in the rows that were dropped.

        Args:
            kind: Only `"response"`, `"pearson"`, `"deviance"` or `"quantile"`. With more than two levels,
                the first two have a column for each, such as `pearson[level]`.
            seed: Fixes the random part of the quantile residuals, which are standard normal if the model holds.
        """
        from oddsmith.inference.checks.residuals import residuals

        return residuals(self._problem, self._forecast("known"), kind, seed)

    def effective_dose(
        self,
        term: str | None = None,
        p: float | Sequence[float] = 0.5,
        at: Mapping[str, Any] | None = None,
        *,
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
    ) -> pd.DataFrame:
        """The value of a predictor at which the event has probability `p`, in the column's own unit.

        Args:
            term: The dose's column. It may be left out if there is only one that it could be.
            p: A probability, or several.
            at: Values for the other predictors, as in `margins`. The rest are averaged over.
            data: The rows to average over. By default the fitted ones.
            level: The coverage of the intervals.
            groups: With group terms, `"population"`, `"typical"` or `"known"`.
        """
        from oddsmith.inference.prediction.doses import effective_dose

        return effective_dose(
            self._problem, self._forecast_for(groups), term, p, at, data, require_level(level)
        )


class Checks(Curves):
    """What needs a maximum of the likelihood."""

    _fitted: Fitted

    def goodness_of_fit(self, bins: int = 10) -> GoodnessOfFit:
        """The test against the null model, χ² tests against the data, R² and the residuals' quantiles.

        Args:
            bins: Into how many groups Hosmer and Lemeshow's test cuts the predictions.
        """
        from oddsmith.inference.checks.goodness import assess
        from oddsmith.inference.checks.residuals import residual_quantiles

        forecast = self._forecast("known")
        with serial_blas():
            found = assess(self._fitted, forecast, bins)
            residuals = residual_quantiles(forecast, self._problem.rows())
        return GoodnessOfFit(found.tests, found.r_squared, found.calibration, residuals, found.notes)

    def influence(self) -> Influence:
        """Each row's leverage and Cook's distance, and each term's variance inflation."""
        from oddsmith.inference.checks.influence import influence

        return Influence(*influence(self._fitted))
