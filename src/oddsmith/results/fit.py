"""A model fitted by maximum likelihood."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.diagnostics import require_choice
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import as_frame, natural, wald_table
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.optimize.convergence import Convergence
from oddsmith.present.conventions import Conventions
from oddsmith.present.document import Document
from oddsmith.present.summary import summary
from oddsmith.results.base import AbsentError, Result
from oddsmith.results.checks import Checks
from oddsmith.results.exposure_tables import ExposureTables
from oddsmith.results.multilevel import Multilevel
from oddsmith.results.testing import Testing
from oddsmith.results.validating import Validating
from oddsmith.uncertainty.covariance import Basis

if TYPE_CHECKING:
    from oddsmith.inference.validation.refitting import Refitter
    from oddsmith.uncertainty.survey.summary import DesignSummary


class Fit(Testing, Multilevel, Checks, Validating, ExposureTables, Result):
    """What `om.fit` returns. Print it for the summary."""

    _why_absent = "for a fit by om.sample, and this one is by maximum likelihood"
    _absent: ClassVar = {
        "draws divergences seed to_arviz priors prior_draws prior_predictive": "Sample the model.",
        "posterior_predictive": "Use simulate().",
        "loo": "Use aic, or om.compare.",
    }

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted.problem, fitted.notes)
        self._fitted = fitted

    def _refit(self, problem: Problem) -> "Fit":
        return Fit(self._fitted.refit(problem))

    def _refitter(self) -> "Refitter":
        from oddsmith.inference.validation.refitting import Refitter

        return Refitter(
            self._fitted, lambda fitted: Fit(fitted)._predictor("population"), self._has_single_trials
        )

    @property
    def _trusts_variance(self) -> bool:
        return self._fitted.covariance.basis is Basis.INFORMATION

    @property
    def _coefficient_predictor(self) -> Predictor:
        return Predictor.of(self._fitted)

    def _conventions(self) -> Conventions:
        procedure = self._fitted.procedure
        is_model_based = self._problem.assumptions.include(Assumption.LIKELIHOOD, Assumption.DISTRIBUTION)
        ending = "." if is_model_based else f", with {procedure.variance.label}."
        if procedure.estimator.penalty:
            ending += f" Estimates use {procedure.estimator.penalty}."
        if (correlation := self._fitted.correlation) is not None:
            ending += f" Estimates are by GEE, with an {correlation.name} working correlation."
        kinds = {None: "Wald", "wald": "Wald", "profile": "profile-likelihood"}
        notes = {ci: f"CI is the {kind} confidence interval{ending}" for ci, kind in kinds.items()}
        return Conventions("CI", "Wald", notes, failure="did not converge", source="fitted model")

    def _particulars(self, level: float) -> dict[str, Any]:
        """The figures and tables that only this kind of fit has, as the command line's JSON names them."""
        particulars: dict[str, Any] = {}
        if self.has_groups:
            # Profiles of variances are slow, and wait for --variances.
            particulars["variances"] = self.variances(level=level)
        if self._fitted.correlation is not None:
            particulars["qic"] = self.qic
            particulars["working_correlation"] = self.working_correlation.reset_index(allow_duplicates=True)
        if self._fitted.design is not None:
            particulars["population"] = self.population
            particulars["design_effects"] = self.design_effects.rename_axis("term").reset_index()
        return particulars

    def _encoded(self) -> bytes:
        from oddsmith.results.saved.contents import encode_fitted

        return encode_fitted(self._fitted)

    def document(self, level: float = 0.95) -> Document:
        return summary(self._fitted, self.aic, self.bic, self._fitted.advice, level)

    @property
    def loglik(self) -> float:
        """The log-likelihood with all its constants, and without Firth's penalty. GEE has none: NaN."""
        return float(self._fitted.estimate.loglik)

    @property
    def _criteria(self) -> tuple[float, float]:
        """A quasi-likelihood's criteria have a meaning only within a comparison, which shares one dispersion."""
        if not self._problem.assumptions.include(Assumption.DISTRIBUTION):
            return math.nan, math.nan
        return self._fitted.information_criteria(self.loglik, self._fitted.parameter_count)

    @property
    def aic(self) -> float:
        """-2 loglik + 2 parameters. NaN for a quasi-likelihood, or with sampling weights."""
        return self._criteria[0]

    @property
    def bic(self) -> float:
        """-2 loglik + log(nobs) parameters. NaN where `aic` is."""
        return self._criteria[1]

    @property
    def qic(self) -> float:
        """Pan's criterion for a GEE fit, where lower is better. NaN for any other fit."""
        return self._fitted.qic

    @property
    def working_correlation(self) -> pd.DataFrame:
        """That of a GEE fit: at all the times if it is unstructured, else among a cluster's first few rows."""
        if self._fitted.correlation is None:
            raise AbsentError(
                f"Only a GEE fit has a working correlation. Give {mention.option('cluster')} and "
                f"{mention.option('correlation')}."
            )
        return self._fitted.correlation.frame

    @property
    def convergence(self) -> Convergence:
        """How the search ended: `converged`, `iterations`, `evaluations`, `decrement` and `reason`."""
        if self._fitted.convergence is None:
            raise AbsentError("This model was saved by version 0.1, which kept no such record. Fit it again.")
        return self._fitted.convergence

    @property
    def _design(self) -> "DesignSummary":
        if self._fitted.design is None:
            raise AbsentError(
                f"That is for a fit with {mention.either('survey=', '--survey-weights')} that has "
                "converged, and this is none."
            )
        return self._fitted.design

    @property
    def population(self) -> float:
        """Under a survey, the size of the population that the rows used stand for: the sum of their weights."""
        return self._design.population

    @property
    def design_effects(self) -> pd.Series:
        """Under a survey, each estimate's variance over that from a simple random sample of as many rows."""
        return pd.Series(self._design.effects, self._fitted.model.layout.names, name="design_effect")

    @property
    def deviance(self) -> float:
        """With group terms there is no saturated model to measure from, and this is -2 loglik."""
        return self._fitted.deviances.residual if self._fitted.groups is None else -2 * self.loglik

    @property
    def coef(self) -> pd.Series:
        """The estimates by name, with theta and sigma as themselves. A separated one is infinite."""
        return pd.Series(natural(self._fitted)[0], self._fitted.model.layout.names, name="estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of `coef`, of the kind that `om.fit` was asked for."""
        names = self._fitted.model.layout.names
        slopes = natural(self._fitted)[1]
        return pd.DataFrame(self._fitted.reported_covariance * np.outer(slopes, slopes), names, names)

    def table(self, exponentiate: bool = False, ci: str = "wald", level: float = 0.95) -> pd.DataFrame:
        """Each parameter's estimate, standard error, test and interval. `exponentiate` gives ratios.

        With `ci="profile"` the intervals come from the profile likelihood, and the tests are likelihood ratios.
        """
        require_choice("ci", ci, ("wald", "profile"))
        columns = wald_table(self._fitted, level) if ci == "wald" else self._profile_columns(level)
        return as_frame(self._fitted.model.layout, columns, exponentiate)
