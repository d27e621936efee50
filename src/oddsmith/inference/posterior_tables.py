"""Tables that summarise a posterior's draws."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.diagnostics import require_choice
from oddsmith.estimators.bayes.draws import statistics
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.inference.group_measures import (
    Measure,
    explained_shares,
    intraclass,
    measure_labels,
    median_ratio,
    needs_groups,
)
from oddsmith.inference.prediction.predictor import equal_tails
from oddsmith.inference.testing.combinations import Hypotheses
from oddsmith.inference.wald import require_level

# R² takes a pass over the rows for each draw, and its median needs no more than these.
_DRAWS_FOR_SHARES = 1000


def highest_density(draws: Array, level: float) -> tuple[Array, Array]:
    """The shortest interval that holds this share of the draws, which lie along the first axis."""
    ends = statistics().hdi(draws, level, axis=0)
    return ends[..., 0], ends[..., 1]


def interval_named(ci: str) -> Callable[[Array, float], tuple[Array, Array]]:
    require_choice("ci", ci, ("quantile", "hdi"))
    return equal_tails if ci == "quantile" else highest_density


def summarised(draws: Array, ci: str, level: float, ratios: Array | bool = False) -> dict[str, Array]:
    """The usual columns, from draws (count, columns). Those marked as `ratios` are exponentiated first."""
    interval, level = interval_named(ci), require_level(level)
    with np.errstate(over="ignore", invalid="ignore"):
        estimate = draws.mean(axis=0)
        if np.any(ratios):
            draws = np.where(ratios, np.exp(draws), draws)
            # A ratio's mean is pulled far up by its long tail, and changes its sense with the reference.
            estimate = np.where(ratios, np.median(draws, axis=0), estimate)
        low, high = interval(draws, level)
        return {
            "estimate": estimate,
            "std_error": draws.std(axis=0, ddof=1),
            "conf_low": low,
            "conf_high": high,
        }


def direction(draws: Array) -> Array:
    """The probability of each column's likelier sign."""
    return np.maximum((draws > 0).mean(axis=0), (draws < 0).mean(axis=0))


def _pooled(posterior: Posterior, span: slice) -> tuple[Array, dict[str, Array]]:
    draws = posterior.reported.reshape(-1, len(posterior.names))[:, span]
    return draws, {name: column[span] for name, column in vars(posterior.mixing).items()}


def coefficient_table(posterior: Posterior, exponentiate: bool, ci: str, level: float) -> pd.DataFrame:
    entries = posterior.problem.model.layout.coefficients
    draws, mixing = _pooled(posterior, slice(len(entries)))
    ratios = np.array([exponentiate and not entry.is_ancillary for entry in entries], bool)
    signed = np.where([entry.owner.logged for entry in entries], np.nan, direction(draws))
    labels = {"part": [entry.part for entry in entries], "term": [entry.term for entry in entries]}
    return pd.DataFrame(labels | summarised(draws, ci, level, ratios) | {"p_direction": signed} | mixing)


def combination_table(
    posterior: Posterior, hypotheses: Hypotheses, exponentiate: bool, ci: str, level: float
) -> pd.DataFrame:
    """Each combination's posterior, and the probabilities that it is below and above its `value`."""
    layout = posterior.model.layout
    draws = posterior.draws.pooled[:, : layout.size] @ layout.pulled_back(hypotheses.rows).T
    values = hypotheses.values
    labels = {
        "combination": hypotheses.labels(layout.names),
        "value": np.exp(values) if exponentiate else values,
    }
    sides = {"p_below": (draws < values).mean(axis=0), "p_above": (draws > values).mean(axis=0)}
    return pd.DataFrame(labels | summarised(draws, ci, level, exponentiate) | sides)


def _structure(posterior: Posterior, purpose: str) -> Structure:
    if posterior.structure is None:
        raise needs_groups(purpose)
    return posterior.structure


def variance_table(posterior: Posterior, ci: str, level: float) -> pd.DataFrame:
    _structure(posterior, "variances()")
    labels = []
    for own in posterior.indices.terms:
        labels += [(own.label, name, "sd") for name in own.term.names]
        labels += [(own.label, ", ".join(pair), "corr") for pair in own.pairs]
    draws, mixing = _pooled(posterior, slice(posterior.indices.coefficients, None))
    return pd.DataFrame(labels, columns=["group", "term", "kind"]).assign(
        **summarised(draws, ci, level), **mixing
    )


def effects_table(posterior: Posterior, ci: str, level: float) -> pd.DataFrame:
    _structure(posterior, "group_effects()")
    frames = []
    for own in posterior.indices.terms:
        levels = pd.Series(posterior.labels[own.term.grouping].names(), dtype=object)
        effects = own.effects_of(posterior.draws.pooled)
        for place, name in enumerate(own.term.names):
            # A run of groups at a time, since the intervals sort a copy of their draws.
            for start in range(0, own.groups, 500):
                span = slice(start, start + 500)
                labels = {"group": own.label, "level": levels[span].to_numpy(), "term": name}
                frames.append(pd.DataFrame(labels | summarised(effects[:, place, span], ci, level)))
    return pd.concat(frames, ignore_index=True)


def _as_parameters(posterior: Posterior, structure: Structure) -> Array:
    """The draws in the form of a maximum-likelihood fit's parameters: the coefficients, then Λ's entries."""
    points = posterior.draws.pooled
    roots = np.zeros((len(points), structure.effects, structure.effects))
    for own, span in zip(posterior.indices.terms, structure.spans, strict=True):
        working = np.linalg.solve(structure.basis[span, span], own.root(points))
        roots[:, span, span] = np.linalg.qr(working.mT).R.mT
    return np.column_stack([points[:, : posterior.indices.coefficients], roots[:, *structure.entries]])


def _measure_table(
    posterior: Posterior, structure: Structure, measure: Measure, ci: str, level: float
) -> pd.DataFrame:
    """Such a measure is skewed, so its estimate is the median."""
    with np.errstate(all="ignore"):
        logs = [measure.log_of(parameters).ravel() for parameters in _as_parameters(posterior, structure)]
        draws = measure.back(np.array(logs))
    columns = summarised(draws, ci, level) | {"estimate": np.median(draws, axis=0)}
    return pd.DataFrame(measure_labels(structure) | columns).drop(columns="std_error")


def intraclass_table(posterior: Posterior, ci: str, level: float) -> pd.DataFrame:
    structure = _structure(posterior, "The intraclass correlation")
    return _measure_table(posterior, structure, intraclass(posterior, structure), ci, level)


def median_ratio_table(posterior: Posterior, ci: str, level: float) -> pd.DataFrame:
    structure = _structure(posterior, "The median odds ratio")
    return _measure_table(posterior, structure, median_ratio(posterior, structure), ci, level)


def r_squared(posterior: Posterior) -> pd.Series:
    structure = _structure(posterior, "r_squared()")
    points = _as_parameters(posterior, structure)
    return explained_shares(posterior, structure, points[:: -(-len(points) // _DRAWS_FOR_SHARES)])
