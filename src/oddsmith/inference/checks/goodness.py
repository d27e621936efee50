"""How well a model fits: against the null model, and against the data."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from oddsmith.design.chunks import Executor
from oddsmith.diagnostics import Note, require_whole
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.null_model import null_likelihood
from oddsmith.families import Continuous, CorrelatedTrials, Counts
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.checks.calibration import (
    SPARSE_SHARE,
    Discrepancy,
    over_bins,
    over_patterns,
    over_rows,
)
from oddsmith.inference.likelihood_ratios import Baseline, ChiSquared
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.testing.hypotheses import prefers_wald, wald_test
from oddsmith.inference.testing.submodels import Submodels
from oddsmith.model.assumptions import Assumption


@dataclass(frozen=True, eq=False)
class Assessment:
    tests: pd.DataFrame
    r_squared: pd.Series
    calibration: pd.DataFrame | None
    notes: tuple[Note, ...]


def _against_null(fitted: Fitted) -> dict[str, object]:
    """The joint test of all terms. It follows the covariance, as `anova` does."""
    layout = fitted.model.layout
    submodels = Submodels(layout, layout.sections)
    rows = submodels.working(submodels.rows(submodels.terms))
    if prefers_wald(fitted) or fitted.model.distribution.linear_model is not None:
        return {"test": "Null model, Wald", **wald_test(fitted, rows).columns()}
    baseline = Baseline.of(fitted, "goodness_of_fit").for_hypothesis(rows)
    df = len(rows) + (fitted.model.distribution.traits.unidentified_at_null if len(rows) else 0)
    statistic = baseline.statistic(baseline.restricted(rows))
    return {"test": "Null model, likelihood ratio", **ChiSquared(statistic, df, baseline.df).columns()}


def _r_squared(fitted: Fitted) -> dict[str, float]:
    """McFadden's 1 - l / l0, Cox and Snell's 1 - exp(2 (l0 - l) / n), and Nagelkerke's share of its maximum.

    Grouped counts count as their single trials, so that grouping changes nothing. A density has no such maximum.
    """
    if fitted.is_least_squares:
        deviances = fitted.deviances
        unexplained = deviances.residual / deviances.null
        return {
            "r_squared": 1 - unexplained,
            "adjusted": 1 - unexplained * deviances.null_df / deviances.residual_df,
        }
    likelihood = fitted.problem.likelihood
    null = LogLikelihood(null_likelihood(likelihood)).maximise()
    loglik = fitted.estimate.loglik - likelihood.constant
    null_loglik = null.loglik - likelihood.constant
    (size,) = likelihood.executor.sum(lambda chunk: [chunk.frequencies.sum()])
    cox_snell = -np.expm1(2 * (null_loglik - loglik) / size) if null.converged else np.nan
    if isinstance(fitted.model.distribution, Continuous):
        return {"cox_snell": cox_snell}
    return {
        "mcfadden": 1 - loglik / null_loglik if null.converged else np.nan,
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / -np.expm1(2 * null_loglik / size),
    }


def _why_no_reference(fitted: Fitted) -> str | None:
    """Why counts cannot be referred to a χ² distribution, however many there are."""
    needed = (
        Assumption.INDEPENDENCE,
        Assumption.EQUAL_SAMPLING,
        Assumption.DISTRIBUTION,
        Assumption.FEW_PARAMETERS,
    )
    if waiver := fitted.problem.assumptions.waiver(*needed):
        return waiver.reason
    if isinstance(fitted.model.distribution, CorrelatedTrials):
        return "the trials of a row are not independent"
    return None if fitted.model.distribution.traits.joint else "the levels have separate models"


@dataclass(frozen=True, eq=False)
class _Tests:
    """The rows of the table of tests as they are added, with a note for each p-value that is withheld."""

    fitted: Fitted
    rows: list[dict[str, object]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def parameters(self) -> float:
        return self.fitted.problem.observed_cells - self.fitted.problem.residual_df

    def add(self, discrepancy: Discrepancy, df: float, reason: str | None = None) -> None:
        reason = "no degree of freedom is left" if df <= 0 else reason or _why_no_reference(self.fitted)
        if not reason and discrepancy.sparse > SPARSE_SHARE:
            reason = f"{discrepancy.sparse:.0%} of the expected counts are below {discrepancy.least_expected}"
        for name, statistic in discrepancy.statistics.items():
            row = ChiSquared(statistic, max(df, 0)).columns() | {"statistic": statistic}
            self.rows.append({"test": name, **row, **({"p_value": np.nan} if reason else {})})
        if reason:
            names = tuple(discrepancy.statistics)
            self.notes.append(Note("withheld", names, f"No p-value for {' and '.join(names)}: {reason}."))

    def add_for_levels(self, predictor: Predictor, executor: Executor, bins: int) -> pd.DataFrame:
        """Pearson's, the deviance and Hosmer and Lemeshow's tests. The result is the last one's table."""
        has_groups = bool(self.fitted.problem.formula.right.groups)
        patterns = None if has_groups else over_patterns(predictor, executor)
        if patterns is not None:
            self.add(patterns, patterns.cells - self.parameters)
        elif not has_groups:
            message = "No Pearson and Deviance tests: the predictors form millions of cells."
            self.notes.append(Note("withheld", ("Pearson", "Deviance"), message))
        binned, calibration = over_bins(predictor, executor, bins)
        # A model with a coefficient for each cell fits every bin exactly, which is no evidence for it.
        is_saturated = patterns is not None and patterns.cells <= self.parameters
        self.add(binned, 0 if is_saturated else binned.cells)
        return calibration

    def add_for_counts(self, predictor: Predictor, executor: Executor) -> None:
        discrepancy = over_rows(predictor, executor)
        is_fixed = self.fitted.model.distribution.traits.fixed_variance
        reason = None if is_fixed else "the model estimates the variance from the same rows"
        self.add(discrepancy, discrepancy.cells - self.parameters, reason)


def assess(fitted: Fitted, predictor: Predictor, bins: int) -> Assessment:
    require_whole("bins", bins, 3, 1000)
    executor = fitted.problem.rows("goodness_of_fit")
    fitted.require_converged("goodness_of_fit")
    distribution = fitted.model.distribution
    has_groups = bool(fitted.problem.formula.right.groups)
    tests = _Tests(fitted, [_against_null(fitted)])
    calibration = None
    if not fitted.problem.assumptions.include(Assumption.UNCONDITIONAL):
        # The deviances are -2 log-likelihoods. The other measures would depend on the sizes of the sets.
        mcfadden = 1 - fitted.deviances.residual / fitted.deviances.null
        return Assessment(
            pd.DataFrame(tests.rows), pd.Series({"mcfadden": mcfadden}, name="estimate"), None, ()
        )
    if distribution.outcome.levels:
        calibration = tests.add_for_levels(predictor, executor, bins)
    elif isinstance(distribution, Counts) and not has_groups:
        tests.add_for_counts(predictor, executor)
    has_r_squared = not has_groups and fitted.problem.assumptions.include(Assumption.MAXIMUM)
    r_squared = pd.Series(_r_squared(fitted) if has_r_squared else {}, dtype=float, name="estimate")
    return Assessment(pd.DataFrame(tests.rows), r_squared, calibration, tuple(tests.notes))
