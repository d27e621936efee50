"""How well a model fits: against the null model, and against the data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from oddsmith.diagnostics import Note, require_whole
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.null_model import null_likelihood
from oddsmith.families import CorrelatedTrials, Counts
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.checks.calibration import Discrepancy, over_bins, over_patterns, over_rows
from oddsmith.inference.likelihood_ratios import Baseline, ChiSquared
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import frequencies
from oddsmith.inference.testing.hypotheses import prefers_wald, wald_test
from oddsmith.inference.testing.submodels import Submodels
from oddsmith.model.assumptions import Assumption

# Cochran's rule: at most a fifth of the cells may be sparse.
_SPARSE_SHARE = 0.2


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
    baseline = Baseline.of(fitted, "goodness_of_fit")
    df = len(rows) + (fitted.model.distribution.traits.unidentified_at_null if len(rows) else 0)
    statistic = baseline.statistic(baseline.restricted(rows))
    return {"test": "Null model, likelihood ratio", **ChiSquared(statistic, df, baseline.df).columns()}


def _r_squared(fitted: Fitted) -> dict[str, float]:
    """Grouped counts count as their single trials, so that grouping changes nothing."""
    if fitted.is_least_squares:
        deviances = fitted.deviances
        left = deviances.residual / deviances.null
        return {"r_squared": 1 - left, "adjusted": 1 - left * deviances.null_df / deviances.residual_df}
    likelihood = fitted.problem.likelihood
    null = LogLikelihood(null_likelihood(likelihood)).maximise()
    own, bare = (loglik - likelihood.constant for loglik in (fitted.estimate.loglik, null.loglik))
    (size,) = likelihood.executor.sum(lambda chunk: [frequencies(chunk).sum()])
    cox_snell = -np.expm1(2 * (bare - own) / size) if null.converged else np.nan
    return {
        "mcfadden": 1 - own / bare if null.converged else np.nan,
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / -np.expm1(2 * bare / size),
    }


def _why_no_reference(fitted: Fitted) -> str | None:
    """Why counts cannot be referred to a χ² distribution, however many there are."""
    needed = Assumption.INDEPENDENCE, Assumption.EQUAL_SAMPLING, Assumption.DISTRIBUTION
    if waiver := fitted.problem.assumptions.waiver(*needed):
        return waiver.reason
    if isinstance(fitted.model.distribution, CorrelatedTrials):
        return "the trials of a row are not independent"
    return None if fitted.model.distribution.traits.joint else "the levels have separate models"


def assess(fitted: Fitted, predictor: Predictor, bins: int) -> Assessment:
    require_whole("bins", bins, 3, 1000)
    problem, distribution = fitted.problem, fitted.model.distribution
    executor, grouped = problem.rows("goodness_of_fit"), bool(problem.formula.right.groups)
    fitted.require_converged("goodness_of_fit")
    rows, notes, calibration = [_against_null(fitted)], [], None

    def add(found: Discrepancy, df: float, sparse: str) -> None:
        names, reason = tuple(found.statistics), _why_no_reference(fitted)
        if df <= 0:
            reason = "no degree of freedom is left"
        elif found.sparse > _SPARSE_SHARE:
            reason = reason or f"{found.sparse:.0%} of the expected counts are below {sparse}"
        for name, statistic in found.statistics.items():
            row = ChiSquared(statistic, max(df, 0)).columns() | {"statistic": statistic}
            rows.append({"test": name, **row, **({"p_value": np.nan} if reason else {})})
        if reason:
            notes.append(Note("withheld", names, f"No p-value for {' and '.join(names)}: {reason}."))

    parameters = problem.observed_cells - problem.residual_df
    if distribution.outcome.levels:
        patterns = None if grouped else over_patterns(predictor, executor)
        if patterns is not None:
            add(patterns, patterns.cells - parameters, "5")
        elif not grouped:
            message = "No Pearson and Deviance tests: the predictors form millions of cells."
            notes.append(Note("withheld", ("Pearson", "Deviance"), message))
        binned, calibration = over_bins(predictor, executor, bins)
        # A model with a coefficient for each cell fits every bin exactly, which is no evidence for it.
        saturated = patterns is not None and patterns.cells <= parameters
        add(binned, 0 if saturated else binned.cells, "1")
    elif isinstance(distribution, Counts) and not grouped:
        counts = over_rows(predictor, executor)
        if distribution.traits.fixed_variance:
            add(counts, counts.cells - parameters, "5")
        else:
            rows.append(
                {
                    "test": "Pearson",
                    "statistic": counts.statistics["Pearson"],
                    "df": counts.cells - parameters,
                }
            )
            message = "No p-value for Pearson: the model estimates the variance from the same rows."
            notes.append(Note("withheld", ("Pearson",), message))
    r_squared = pd.Series({} if grouped else _r_squared(fitted), dtype=float, name="estimate")
    return Assessment(pd.DataFrame(rows), r_squared, calibration, tuple(notes))
