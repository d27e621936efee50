"""A maximum-likelihood fit's tables of variances, each group's effects, and how much the groups explain."""

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.effects import GroupEffects
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.profile import profile_interval
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.multilevel.variances import components
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.group_measures import (
    Measure,
    explained_shares,
    intraclass,
    measure_labels,
    median_ratio,
    needs_groups,
)
from oddsmith.inference.likelihood_ratios import warn_of_failures
from oddsmith.progress import tracked
from oddsmith.uncertainty.wald import critical_value


def require_groups(fitted: Fitted, purpose: str) -> GroupEffects:
    if fitted.groups is None:
        raise needs_groups(purpose)
    return fitted.groups


def variance_table(fitted: Fitted, level: float) -> pd.DataFrame:
    """Wald intervals, of a standard deviation's logarithm and of Fisher's z of a correlation."""
    structure, reach = require_groups(fitted, "variances()").structure, critical_value(level)
    root = structure.basis @ structure.root(fitted.estimate.parameters)
    covariance, rows = fitted.covariance.matrix[-structure.size :, -structure.size :], []
    for component in components(structure):
        value, gradient = component.of(root)
        slopes = (structure.basis.T @ gradient)[structure.entries]
        with np.errstate(all="ignore"):
            error = reach * np.sqrt(slopes @ covariance @ slopes) * np.array([-1.0, 1.0])
            if component.kind == "sd":
                bounds = value * np.exp(error / value) if value else (0.0, np.nan)
            else:
                bounds = np.tanh(np.arctanh(value) + error / (1 - value**2))
        rows.append((component.group, component.term, component.kind, value, *bounds))
    return pd.DataFrame(rows, columns=["group", "term", "kind", "estimate", "conf_low", "conf_high"])


def profile_bounds(fitted: Fitted, level: float) -> Array:
    """The profile intervals (rows of `variance_table`, 2). A REML fit profiles its own likelihood."""
    objective = fitted.require_objective("A profile interval")
    reach = float(critical_value(level))
    assert isinstance(objective, Marginal)
    each = list(components(objective.structure))
    steps = tracked(each, len(each), "Profile")
    bounds = np.array([profile_interval(objective, fitted.estimate, component, reach) for component in steps])
    warn_of_failures([own.name for own, pair in zip(each, bounds, strict=True) if np.isnan(pair).any()])
    return bounds


def effects_table(fitted: Fitted, level: float) -> pd.DataFrame:
    groups, reach, frames = require_groups(fitted, "group_effects()"), critical_value(level), []
    structure = groups.structure
    for grouping, span, effects in zip(
        structure.groupings, structure.grouping_spans, groups.effects, strict=True
    ):
        estimate = effects.modes.T.ravel()
        error = np.sqrt(np.maximum(effects.covariances[:, :, span].diagonal(axis1=1, axis2=2), 0)).T.ravel()
        columns = {
            "group": grouping.label,
            "level": effects.labels.names() * (span.stop - span.start),
            "term": np.repeat(structure.names[span], grouping.count),
            "estimate": estimate,
            "std_error": error,
            "conf_low": estimate - reach * error,
            "conf_high": estimate + reach * error,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def _by_group(fitted: Fitted, structure: Structure, measure: Measure, level: float) -> pd.DataFrame:
    """The measure with Wald intervals."""
    log_of, back = measure.log_of, measure.back
    parameters, steps = fitted.estimate.parameters, 1e-4 * np.sqrt(fitted.covariance.matrix.diagonal())
    with np.errstate(all="ignore"):
        centre = log_of(parameters).ravel()
        slopes = np.array(
            [
                (log_of(parameters + move) - log_of(parameters - move)).ravel() / (2 * step)
                if step > 0
                else 0 * centre
                for move, step in zip(np.diag(np.nan_to_num(steps)), steps, strict=True)
            ]
        )
        reach = critical_value(level) * np.sqrt((slopes * (fitted.covariance.matrix @ slopes)).sum(axis=0))
        columns = {
            "estimate": back(centre),
            "conf_low": back(centre - reach),
            "conf_high": back(centre + reach),
        }
    return pd.DataFrame(measure_labels(structure) | columns)


def intraclass_table(fitted: Fitted, level: float) -> pd.DataFrame:
    structure = require_groups(fitted, "The intraclass correlation").structure
    return _by_group(fitted, structure, intraclass(fitted, structure), level)


def median_ratio_table(fitted: Fitted, level: float) -> pd.DataFrame:
    structure = require_groups(fitted, "The median odds ratio").structure
    return _by_group(fitted, structure, median_ratio(fitted, structure), level)


def r_squared(fitted: Fitted) -> pd.Series:
    structure = require_groups(fitted, "r_squared()").structure
    shares = explained_shares(fitted, structure, fitted.estimate.parameters[None])
    # Under separation the fixed part's variance has no finite value.
    return shares if fitted.estimate.direction is None else shares * np.nan
