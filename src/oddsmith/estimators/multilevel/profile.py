"""Profile-likelihood intervals of standard deviations and correlations.

Neither is linear in Λ as it stands. But the working effects can be rotated until the first is the
effect in question and the second completes its partner. Then a standard deviation is one entry of Λ,
and a correlation the direction of a pair of them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.modes import Start
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import lower_root
from oddsmith.estimators.multilevel.variances import Component
from oddsmith.estimators.objective import Estimate


def profile_interval(
    objective: Marginal, estimate: Estimate, component: Component, reach: float
) -> tuple[float, float]:
    """Where the likelihood has fallen by reach² / 2, or the end of the range. NaN means that a refit failed."""
    structure = objective.structure
    objective, top, basis = _rotated(objective, estimate, component)
    start = next(span.start for span in structure.spans if component.first < span.stop)
    indices = np.zeros((structure.effects, structure.effects, objective.size))
    indices[structure.entries] = np.eye(objective.size)[-structure.size :]
    # The rows of basis @ Λ for the two effects, entry by entry, as combinations of the parameters.
    own, other = (
        np.tensordot(basis[effect], indices, 1)[start : start + 2]
        for effect in (component.first, component.second)
    )
    value = component.of(basis @ structure.root(top.parameters))[0]
    known = {value: top}

    def fall(found: Estimate) -> float:
        return np.sqrt(2 * max(top.value - found.value, 0.0)) - reach if found.converged else np.nan

    def refit(place: float, rows: Array, values: Array) -> Estimate:
        if place not in known:
            near = known[min(known, key=lambda seen: abs(seen - place) if known[seen].converged else np.inf)]
            known[place] = objective.refit(near, rows, values)
        return known[place]

    if component.kind == "sd":
        sign = np.copysign(1.0, own[0] @ top.parameters)

        def excess(sd: float) -> float:
            return fall(refit(sd, own[:1], np.array([sign * sd])))

        step = np.sqrt(own[0] @ top.space.inverse(top.information) @ own[0]) * reach
        unit = float(np.linalg.norm(own[0]))
        step = min(step, unit) if step > 0 else 0.1 * unit
        return _crossing(excess, value, -step, 0.0), _crossing(excess, value, step, 1e3 * (unit + value))
    # If either standard deviation may be 0, then any correlation may be.
    if np.isnan(value) or any(
        fall(objective.refit(top, rows, np.zeros(len(rows)))) < 0 for rows in (own[:1], other)
    ):
        return -1.0, 1.0
    turn = np.copysign(1.0, (own[0] @ top.parameters) * (other[1] @ top.parameters))

    def excess_of_correlation(rho: float) -> float:
        found = refit(rho, (np.sqrt(1 - rho**2) * other[0] - turn * rho * other[1])[None], np.zeros(1))
        if rho * component.of(basis @ structure.root(found.parameters))[0] >= 0:
            return fall(found)
        # The constraint also holds at -rho, which lies beyond a standard deviation of 0.
        del known[rho]
        return reach

    return _crossing(excess_of_correlation, value, -0.15, -1.0), _crossing(
        excess_of_correlation, value, 0.15, 1.0
    )


def _rotated(
    objective: Marginal, estimate: Estimate, component: Component
) -> tuple[Marginal, Estimate, Array]:
    """The objective and its maximum in the rotated effects, and their `Structure.basis`."""
    structure = objective.structure
    span = next(span for span in structure.spans if component.first < span.stop)
    if span.stop - span.start == 1:
        return objective, estimate, structure.basis
    rotation = np.eye(structure.effects)
    rotation[span, span] = np.linalg.qr(
        structure.basis[[component.first, component.second], span].T, mode="complete"
    )[0]
    root = lower_root(rotation.T @ structure.root(estimate.parameters))
    turned = replace(objective, shards=objective.shards.through(partial(_turned, rotation)))
    start = np.concatenate([estimate.parameters[: -structure.size], root[structure.entries]])
    return (
        turned,
        turned.maximise(start=start if estimate.null_directions is None else None),
        structure.basis @ rotation,
    )


def _turned(rotation: Array, shard: Shard) -> Shard:
    cache = {key: value for key, value in shard.cache.items() if key is not Start}
    return replace(shard, design=rotation.T @ shard.design, cache=cache)


def _crossing(excess: Callable[[float], float], start: float, step: float, end: float) -> float:
    """The first place from `start` towards `end` where `excess` is 0. If there is none, the end of the range."""
    from scipy.optimize import brentq

    here = start
    while here != end:
        there = min(here + step, end) if step > 0 else max(here + step, end)
        if not (rise := excess(there)) < 0:
            try:
                return np.nan if np.isnan(rise) else float(brentq(excess, here, there, xtol=1e-6 * abs(step)))
            except ValueError:
                return np.nan
        here, step = there, 2 * step
    return end if abs(end) in (0, 1) else np.inf
