"""A model fitted with a ridge, lasso or elastic-net penalty."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.estimators.penalised.estimator import PenalisedEstimate
from oddsmith.estimators.penalised.path import PenaltyPath
from oddsmith.inference.coefficients import as_frame
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.model.assumptions import Assumption
from oddsmith.model.penalty import Penalty
from oddsmith.model.problem import Problem
from oddsmith.present.conventions import Conventions
from oddsmith.present.document import Document
from oddsmith.present.penalised import path_frame, penalised_summary
from oddsmith.results.base import AbsentError
from oddsmith.results.fit import Fit
from oddsmith.results.output import Labels

if TYPE_CHECKING:
    from oddsmith.present.fit_view import FitView
    from oddsmith.present.penalised_view import PenalisedView
    from oddsmith.present.report.contents import Settings
    from oddsmith.present.report.page import Report


def _refused(purpose: str, remedy: str = "") -> Any:
    """In place of a method that would ignore the penalty."""

    def method(self: "PenalisedFit", *arguments: Any, **options: Any) -> NoReturn:
        """Refused, since it would ignore the penalty."""
        raise self._problem.assumptions.refusal(purpose, Assumption.NO_SHRINKAGE, remedy=remedy)

    return method


class PenalisedFit(Fit):
    """What `om.fit` returns with a `penalty`. Print it for the summary.

    Tables and predictions keep their columns, with NaN for every standard error, test and interval.
    """

    anova = _refused("A test of terms")
    test = _refused("A test")
    select = _refused("Selection by AIC or BIC", "A lasso penalty selects terms by itself.")
    proportional_odds = _refused("A test of proportional odds")
    overdispersion = _refused("A test of overdispersion")
    excess_zeros = _refused("A test of excess zeros")
    goodness_of_fit = _refused("A test of fit", "Validate the fit instead.")
    influence = _refused("Leverage", "Look at the residuals instead.")
    bootstrap = _refused("A bootstrap interval")

    @property
    def _path(self) -> PenaltyPath:
        assert isinstance(self._fitted.estimate, PenalisedEstimate)
        return self._fitted.estimate.path

    def _particulars(self, level: float) -> dict[str, Any]:
        return {"strength": self.strength, "seed": self.penalty.seed, "selected": self.selected}

    def _refit(self, problem: Problem) -> "PenalisedFit":
        return PenalisedFit(self._fitted.refit(problem))

    def _predictor(self, groups: str) -> Predictor:
        model = self._fitted.model
        terms = (
            model.layout.coefficients[index].formula_term for index in np.flatnonzero(self._fitted.reported)
        )
        kept = (variable for term in terms if term is not None for variable in term.variables)
        offsets = (offset for part in model.distribution.parts for offset in part.side.offsets)
        unused = frozenset(model.layout.schema.encodings).difference(kept, offsets)
        return replace(super()._predictor(groups), unused=unused)

    def _conventions(self) -> Conventions:
        note = f"Estimates are shrunk by {self.penalty.phrase}, and have no intervals or p-values."
        return Conventions(
            "CI",
            "Wald",
            {None: note, "wald": note},
            failure="did not converge",
            source="fitted model",
            qualifiers=(self.penalty.name,),
        )

    def _view(self, labels: Labels = None) -> "PenalisedView":
        from oddsmith.present.penalised_view import PenalisedView

        return PenalisedView.of(super()._view(labels), self._path)

    def _report(self, view: "FitView", settings: "Settings") -> "Report":
        from oddsmith.present.report.penalised import of_penalised_fit

        return of_penalised_fit(cast("PenalisedView", view), settings)

    def _encoded(self) -> bytes:
        from oddsmith.results.saved.contents import encode_penalised

        return encode_penalised(self._fitted, self._path)

    @classmethod
    def _compared(cls, fits: Sequence[Self]) -> NoReturn:
        remedy = "Compare penalised fits by their cross-validated deviances with one seed, or validate each."
        raise fits[0]._problem.assumptions.refusal("A comparison", Assumption.NO_SHRINKAGE, remedy=remedy)

    def document(self, level: float = 0.95) -> Document:
        return penalised_summary(self._fitted, self._path)

    @property
    def _criteria(self) -> tuple[float, float]:
        """A count of shrunk coefficients is not one of degrees of freedom."""
        return math.nan, math.nan

    @property
    def vcov(self) -> NoReturn:
        """Refused, since it would ignore the penalty."""
        refusal = self._problem.assumptions.refusal("A covariance", Assumption.NO_SHRINKAGE)
        raise AbsentError(str(refusal))

    @property
    def penalty(self) -> Penalty:
        """The penalty that was asked for, with the seed of the folds, whether that was given or drawn."""
        return self._path.penalty

    @property
    def strength(self) -> float:
        """The penalty's strength, whether it was given or chosen."""
        return self._path.strength

    @property
    def selected(self) -> list[str]:
        """The terms that have a coefficient other than zero, in the formula's order."""
        coefficients = self._fitted.model.layout.coefficients
        terms = (coefficients[index].formula_term for index in np.flatnonzero(self._fitted.reported))
        return list(dict.fromkeys(term.label for term in terms if term is not None))

    def path(self) -> pd.DataFrame:
        """A row for each `strength` that was fitted, from the greatest down, with the one that was `chosen`.

        `terms` counts the penalised terms that are not zero. `deviance` is the mean in the fitted rows, and
        `cv_deviance` that in the held-out ones, with its `cv_std_error`.
        """
        return path_frame(self._path)

    def table(self, exponentiate: bool = False, ci: str = "wald", level: float = 0.95) -> pd.DataFrame:
        """Every coefficient, those at zero too, in the units of the data. `exponentiate` gives ratios."""
        if ci != "wald":
            raise self._problem.assumptions.refusal(mention.option("ci", ci), Assumption.NO_SHRINKAGE)
        estimates = self._fitted.reported
        withheld = ("std_error", "statistic", "p_value", "conf_low", "conf_high")
        columns = {"estimate": estimates.copy()} | {
            name: np.full(len(estimates), np.nan) for name in withheld
        }
        return as_frame(self._fitted.model.layout, columns, exponentiate)
