"""The checks that need a maximum of the likelihood."""

from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.prediction.sources import source_of
from oddsmith.present.checks import GoodnessOfFit, Influence
from oddsmith.results.predictions import Predictions
from oddsmith.runtime import serial_blas


class Checks(Predictions):
    """Goodness of fit and influence."""

    _fitted: Fitted

    def goodness_of_fit(self, bins: int = 10) -> GoodnessOfFit:
        """The test against the null model, χ² tests against the data, R² and the residuals' quantiles.

        Args:
            bins: Into how many groups Hosmer and Lemeshow's test cuts the predictions.
        """
        from oddsmith.inference.checks.goodness import assess
        from oddsmith.inference.checks.residuals import residual_quantiles

        predictor = self._predictor("known")
        with serial_blas():
            assessment = assess(self._fitted, predictor, bins)
            rows = source_of(self._problem, predictor, None, outcome=True).executor
            residuals = residual_quantiles(predictor, rows)
        return GoodnessOfFit(
            assessment.tests, assessment.r_squared, assessment.calibration, residuals, assessment.notes
        )

    def influence(self) -> Influence:
        """Each row's leverage and Cook's distance, and each term's variance inflation."""
        from oddsmith.inference.checks.influence import influence

        return Influence(*influence(self._fitted))
