"""The estimates of a maximum-likelihood fit, and their covariance."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.estimators.objective import Estimate
from oddsmith.inference.covariance import Covariance
from oddsmith.inference.fitted import Deviances, Fitted, Remembered
from oddsmith.model.problem import Problem
from oddsmith.optimize.subspace import Subspace
from oddsmith.results.saved.coefficients import check_coefficients, record_coefficients
from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.results.saved.notes import record_notes, restore_notes

if TYPE_CHECKING:
    from oddsmith.estimators.multilevel.effects import GroupEffects

_DEVIANCES = ("residual", "residual_df", "null", "null_df")


def record_fitted(fitted: Fitted) -> dict[str, Any]:
    estimate, covariance = fitted.estimate, fitted.covariance
    deviance = (
        None if fitted.groups else {name: number(getattr(fitted.deviances, name)) for name in _DEVIANCES}
    )
    limit = {
        "coefficients": array(estimate.limits),
        "direction": array(estimate.direction),
        "undetermined": array(None if estimate.null_directions is None else estimate.null_directions.T),
    }
    return {
        "method": fitted.method,
        "converged": bool(estimate.converged),
        "loglik": number(estimate.loglik),
        "objective": number(estimate.value),
        "deviance": deviance,
        "notes": record_notes(fitted.notes),
        "advice": record_notes(fitted.advice),
        "coefficients": record_coefficients(fitted.model.layout, estimate.parameters[None], estimate.limits),
        "parameters": array(estimate.parameters),
        "limit": limit if any(value is not None for value in limit.values()) else None,
        "covariance": {
            "description": covariance.description,
            "sandwich": bool(covariance.sandwich),
            "dispersion": number(covariance.dispersion),
            "df": array(covariance.df),
            "matrix": array(covariance.matrix),
            "information_derivatives": array(getattr(covariance, "slopes", None)),
        },
    }


def restore_fitted(problem: Problem, entry: Entry, groups: "GroupEffects | None") -> Fitted:
    layout = problem.model.layout
    size = layout.size + (0 if groups is None else groups.structure.size)
    # The covariance goes first, so that a small file cannot make anything of its size be allocated.
    covariance = _restore_covariance(entry["covariance"], layout.size, size)
    estimate = _restore_estimate(entry, layout.size, size)
    check_coefficients(layout, estimate.parameters[None], entry["coefficients"], estimate.limits)
    deviances = [
        entry["deviance"][name].number(finite=False) if groups is None else np.nan for name in _DEVIANCES
    ]
    remembered = Remembered(Deviances(*deviances), restore_notes(entry["advice"]))
    notes = restore_notes(entry["notes"])
    return Fitted(problem, entry["method"].text(), estimate, covariance, notes, None, groups, remembered)


def _restore_estimate(entry: Entry, coefficients: int, size: int) -> Estimate:
    converged = entry["converged"].flag()
    limit = entry["limit"] or Entry({})
    limits = limit["coefficients"].array(coefficients, finite=False) if limit["coefficients"] else None
    limit.require(limits is None or not limits[np.isfinite(limits)].any(), "0, inf, -inf or nan throughout")
    return Estimate(
        entry["parameters"].array(size, finite=converged),
        entry["objective"].number(finite=False),
        entry["loglik"].number(finite=False),
        # The information and the constraints serve only refits, which need the rows.
        np.broadcast_to(np.nan, (size, size)),
        Subspace.whole(size),
        converged,
        direction=limit["direction"].array(coefficients) if limit["direction"] else None,
        null_directions=limit["undetermined"].array(None, size).T.copy() if limit["undetermined"] else None,
        limits=limits,
    )


def _restore_covariance(entry: Entry, coefficients: int, size: int) -> Covariance:
    matrix, description = entry["matrix"].array(size, size, finite=False), entry["description"].text()
    others = entry["dispersion"].number(finite=False), entry["sandwich"].flag()
    if not entry["information_derivatives"]:
        return Covariance(matrix, description, entry["df"].positive(finite=False), *others)
    from oddsmith.inference.satterthwaite import Satterthwaite

    # Sigma is the last coefficient, and the first of the parameters that the information depends on.
    fixed = coefficients - 1
    entry.require(fixed >= 0 and size > coefficients, "that of a linear model with group terms")
    slopes = entry["information_derivatives"].array(size - fixed, fixed, fixed, finite=False)
    df: Any = entry["df"].array(coefficients, finite=False)
    return Satterthwaite(matrix, description, df, *others, slopes=slopes)
