"""A model fitted to each of several imputations, and pooled by Rubin's rules."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from oddsmith.diagnostics import require_choice
from oddsmith.fitting.fitted import Fitted, fit_problem
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.imputation.pooling.combining import fit_each, pool
from oddsmith.imputation.pooling.problems import ImputedProblems
from oddsmith.model.assumptions import Assumption
from oddsmith.model.request import Request
from oddsmith.results.base import AbsentError
from oddsmith.results.fit import Fit
from oddsmith.runtime import serial_blas
from oddsmith.uncertainty.rubin import missing_information


def fit_imputations(request: Request, data: ImputedData) -> "PooledFit":
    problems = ImputedProblems.of(request, data)
    fits = fit_each(problems.problems)
    return PooledFit(pool(fits, problems.notes), fits, problems)


class PooledFit(Fit):
    """What `om.fit` returns for imputations. It has no single likelihood, so `loglik`, `aic` and `bic` are NaN."""

    def __init__(
        self, pooled: Fitted, fits: Sequence[Fitted] = (), source: ImputedProblems | None = None
    ) -> None:
        """A saved model has neither the imputations' own `fits` nor their `source`."""
        super().__init__(pooled)
        self._fits = fits
        self._source = source

    @property
    def m(self) -> int:
        """The number of imputations."""
        return self._problem.imputations

    @cached_property
    def fits(self) -> tuple[Fit, ...]:
        """The fit to each imputation, for checks that need one set of data, such as residuals."""
        if not self._fits:
            raise AbsentError("A saved model holds only the pooled estimates. Fit it again.")
        return tuple(map(Fit, self._fits))

    @cached_property
    def complete_cases(self) -> Fit:
        """The same model, with the same knots and centres, fitted to the rows that needed no imputing."""
        if self._source is None:
            raise AbsentError("A saved model holds only the pooled estimates. Fit it again.")
        with serial_blas():
            return Fit(fit_problem(self._source.complete_cases()))

    def table(self, exponentiate: bool = False, ci: str = "wald", level: float = 0.95) -> pd.DataFrame:
        """The usual columns, then Barnard and Rubin's `df` and the fraction of missing information, `fmi`."""
        require_choice("ci", ci, ("wald", "profile"))
        if ci == "profile":
            self._problem.assumptions.require(
                "A profile interval", Assumption.ONE_DATA_SET, remedy="Leave out ci."
            )
        table = super().table(exponentiate, ci, level)
        covariance = self._fitted.covariance
        assert covariance.pooling is not None
        df = np.where(table["std_error"].isna(), np.nan, covariance.coefficient_df)
        return table.assign(
            df=df, fmi=missing_information(covariance.pooling.shares(self._fitted.model.layout), df)
        )
