"""The contenders that several workloads share. Each goes from a data frame to a fit.

Libraries are imported inside the calls, so that a missing one fails only its own row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.python_call import Call

# Peers keep their default stopping rules, which can leave this much log-likelihood on large data.
EARLY_STOP = 0.1


def oddsmith_fit(
    formula: str, family: str, family_options: dict[str, Any] | None = None, **options: Any
) -> Call:
    """`om.fit` and its table of estimates and standard errors. `family` is the name of the class."""

    def run(frame: pd.DataFrame) -> Any:
        import oddsmith as om

        fit = om.fit(formula, frame, getattr(om, family)(**family_options or {}), **options)
        fit.table()
        return fit

    def loglik(fit: Any, frame: pd.DataFrame) -> float:
        require_convergence(all(note.kind != "convergence" for note in fit.notes))
        return fit.loglik

    return Call(name="oddsmith", run=run, figure=loglik)


def scikit_learn() -> Call:
    def run(frame: pd.DataFrame) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=np.inf, solver="newton-cholesky").fit(frame.drop(columns="y"), frame["y"])

    def loglik(model: Any, frame: pd.DataFrame) -> float:
        from sklearn.metrics import log_loss

        return -log_loss(frame["y"], model.predict_proba(frame.drop(columns="y")), normalize=False)

    return Call(name="scikit-learn (no errors)", run=run, figure=loglik, tolerance=EARLY_STOP)


def glum(family: str, loglik: Callable[[np.ndarray, np.ndarray], np.ndarray], slow: bool = False) -> Call:
    """`loglik(y, mean)` gives each row's log-likelihood."""

    def run(frame: pd.DataFrame) -> Any:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True, robust=False)
        return model.fit(frame.drop(columns="y"), frame["y"], store_covariance_matrix=True)

    def total(model: Any, frame: pd.DataFrame) -> float:
        return loglik(frame["y"].to_numpy(), model.predict(frame.drop(columns="y"))).sum()

    return Call(name="glum", run=run, figure=total, slow=slow, tolerance=EARLY_STOP)


def statsmodels(model: Callable[[Any, pd.DataFrame], Any], slow: bool = True, **options: Any) -> Call:
    """`model(sm, frame)` builds the model from `statsmodels.api`, and `options` go to its `fit`."""

    def run(frame: pd.DataFrame) -> Any:
        import statsmodels.api as sm

        result = model(sm, frame).fit(disp=False, **options)
        return result, result.bse

    def loglik(fitted: Any, frame: pd.DataFrame) -> float:
        require_convergence(fitted[0].mle_retvals["converged"])
        return fitted[0].llf

    return Call(name="statsmodels", run=run, figure=loglik, slow=slow, tolerance=EARLY_STOP)


def glmm(formula: str, family: str, slow: bool = False) -> Call:
    def run(frame: pd.DataFrame) -> Any:
        import glmm

        return glmm.fit(frame, formula, family)

    def loglik(fit: Any, frame: pd.DataFrame) -> float:
        require_convergence(fit.converged)
        return fit.loglik

    return Call(name="glmm", run=run, figure=loglik, slow=slow)


def edi_kernels(
    run: Callable[[Any, pd.DataFrame], dict[str, Any]],
    loglik: Callable[[dict[str, Any], pd.DataFrame], float] = lambda result, frame: -result["neg_loglik"],
    name: str = "edi-kernels",
    tolerance: float = EARLY_STOP,
) -> Call:
    """`run(edi_kernels, frame)` calls one of the package's kernels.

    The log-likelihood alone judges convergence: the package's own flag is often false at the maximum.
    """

    def call(frame: pd.DataFrame) -> dict[str, Any]:
        import edi_kernels

        return run(edi_kernels, frame)

    return Call(name=name, run=call, figure=loglik, tolerance=tolerance)


def matrix(frame: pd.DataFrame, intercept: bool = False) -> np.ndarray:
    """The columns `x1`, `x2`, ... as a column-major matrix, copied only to add an intercept."""
    columns = frame.filter(regex=r"^x\d+$").to_numpy().T
    return np.asfortranarray((np.vstack([np.ones(len(frame)), columns]) if intercept else columns).T)


def from_one(column: pd.Series) -> np.ndarray:
    """A categorical's codes, counted from 1."""
    return column.cat.codes.to_numpy(np.int32) + 1


def require_convergence(converged: bool) -> None:
    if not converged:
        raise RuntimeError("the fit did not converge")
