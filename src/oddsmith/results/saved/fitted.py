"""The estimates of a maximum-likelihood fit, and their covariance."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimation.objective import Estimate
from oddsmith.estimation.problem import Problem
from oddsmith.estimation.subspace import Subspace
from oddsmith.inference.covariance import Covariance
from oddsmith.inference.fitted import Deviances, Fitted, Remembered
from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.results.saved.problem import record_notes, restore_notes


def record_fitted(fitted: Fitted) -> dict[str, Any]:
    estimate, covariance = fitted.estimate, fitted.covariance
    limit = {
        "coefficients": array(estimate.limits),
        "direction": array(estimate.direction),
        "undetermined": array(None if estimate.loose is None else estimate.loose.T),
    }
    return {
        "method": fitted.method,
        "converged": bool(estimate.converged),
        "loglik": number(estimate.loglik),
        "objective": number(estimate.value),
        "deviance": {name: number(value) for name, value in asdict(fitted.deviances).items()},
        "notes": record_notes(fitted.notes),
        "advice": record_notes(fitted.advice),
        "coefficients": record_coefficients(fitted.model.layout, fitted.reported),
        "parameters": array(estimate.parameters),
        "limit": limit if any(value is not None for value in limit.values()) else None,
        "covariance": {
            "description": covariance.description,
            "sandwich": bool(covariance.sandwich),
            "dispersion": number(covariance.dispersion),
            "df": number(covariance.df),
            "matrix": array(covariance.matrix),
        },
    }


def restore_fitted(problem: Problem, entry: Entry) -> Fitted:
    layout = problem.model.layout
    entry.require(not problem.formula.right.groups, "a model with no group terms")
    estimate = _restore_estimate(entry, layout.size, layout.size)
    check_coefficients(layout, estimate.parameters, entry["coefficients"], estimate.limits)
    covariance = _restore_covariance(entry["covariance"], layout.size)
    deviances = Deviances(
        *(entry["deviance"][field.name].number(finite=False) for field in fields(Deviances))
    )
    remembered = Remembered(deviances, restore_notes(entry["advice"]))
    notes = restore_notes(entry["notes"])
    return Fitted(problem, entry["method"].text(), estimate, covariance, notes, None, remembered=remembered)


def record_coefficients(layout: Layout, reported: Array) -> list[dict[str, Any]]:
    pairs = zip(layout.coefficients, reported.tolist(), strict=True)
    return [{"part": own.part, "term": own.term, "estimate": number(value)} for own, value in pairs]


def check_coefficients(layout: Layout, parameters: Array, entry: Entry, limits: Array | None = None) -> None:
    """Refuse a file whose parameters, as they are understood here, do not give its own coefficients."""
    found = entry.items(layout.size)
    for own, coefficient in zip(found, layout.coefficients, strict=True):
        own["part"].expect(coefficient.part)
        own["term"].expect(coefficient.term)
    stated = np.array([own["estimate"].number(finite=False) for own in found])
    with np.errstate(all="ignore"):
        # Another machine may round otherwise, by a share of the terms that are added up.
        sizes = np.abs(layout.reported(np.diag(parameters[: layout.size]))).sum(axis=1)
        implied = layout.reported(parameters) if limits is None else layout.reported(parameters) + limits
        agree = (np.abs(stated - implied) <= 1e-9 * sizes) | (stated == implied)
    entry.require((agree | (np.isnan(stated) & np.isnan(implied))).all(), "what the parameters give")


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
        loose=limit["undetermined"].array(None, size).T.copy() if limit["undetermined"] else None,
        limits=limits,
    )


def _restore_covariance(entry: Entry, size: int) -> Covariance:
    return Covariance(
        entry["matrix"].array(size, size, finite=False),
        entry["description"].text(),
        entry["df"].positive(finite=False),
        entry["dispersion"].number(finite=False),
        entry["sandwich"].flag(),
    )
