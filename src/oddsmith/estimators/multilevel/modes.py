"""The effects u that maximise h(u) = log p(y | u) - u'u / 2, and h's curvature H there."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import loops
from oddsmith.estimators.multilevel.cholesky import Cholesky
from oddsmith.estimators.multilevel.dense import COSTLY, Dense
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model
from oddsmith.runtime import stop_if_abandoned

# In conditional standard deviations. The gradient corrects for the main effect of what is left.
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Start:
    """Where to look for a mode: that of nearby parameters, with its factor.

    If they are very near, a costly factor is updated and not redone. `slack` limits the error of its log det.
    """

    effects: Array
    factor: Cholesky | None = None
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class Mode:
    """With A = ZΛ the `loadings`: eta = fixed + A u, `score` = ∇h, and `factor` is that of H = I + A' W A.

    `gradient` (K, n) and `curvature` W (K, K, n) are the rows' own, with their weights.
    """

    root: Array
    loadings: Array
    effects: Array
    eta: Array
    height: float
    gradient: Array
    curvature: Array
    score: Array
    factor: Cholesky


def warm_mode(shard: Shard, model: Model, parameters: Array, slack: float = 0.0) -> Mode | None:
    """The mode, found from the last one that this shard had. With `slack`, it is not kept for the next."""
    last = shard.cache.get(Start)
    mode = find_mode(shard, model, parameters, last and Start(last.effects, last.factor, slack))
    if mode is not None and not slack:
        shard.cache[Start] = Start(mode.effects, mode.factor)
    return mode


def settled_mode(shard: Shard, model: Model, parameters: Array, slack: float) -> Mode | None:
    """As `warm_mode`. A shard on disk keeps no mode, and a search from nothing only just meets the tolerance."""
    if Start not in shard.cache:
        warm_mode(shard, model, parameters)
    return warm_mode(shard, model, parameters, slack)


def find_mode(shard: Shard, model: Model, parameters: Array, start: Start | None) -> Mode | None:
    """Newton's method, with a step length for each independent set of rows. None means outside the model."""
    root = shard.structure.root(parameters)
    loadings = shard.design * root[0, 0] if len(root) == 1 else root.T @ shard.design
    fixed = model.linear(shard.predictors(model), parameters)
    mode = _climb(shard, model, root, loadings, fixed, start or Start(np.zeros(shard.size)))
    return mode if mode or not start else find_mode(shard, model, parameters, None)


def _climb(
    shard: Shard, model: Model, root: Array, loadings: Array, fixed: Array, start: Start
) -> Mode | None:
    def at(effects: Array) -> tuple[Array, Array, Array, Array]:
        eta = shard.moved(fixed, loadings, effects)
        value, gradient, curvature = shard.derivatives(model, eta)
        return eta, loops.heights(value, effects, shard.bounds, shard.owners), gradient, curvature

    effects, factor, last = start.effects, start.factor, np.inf
    costly = shard.pattern.dense > COSTLY
    near = factor.dense if factor and costly and start.slack else None
    eta, heights, gradient, curvature = at(effects)
    if not np.isfinite(heights.sum()):
        return None
    for iteration in range(200):
        stop_if_abandoned()
        score = shard.transposed(loadings, gradient, -effects)
        # An earlier factor serves for a first small step, and a costly one as long as it gains a digit.
        serves = factor is not None and (not iteration or costly)
        if factor is not None and serves:
            whitened = factor.forward(score.copy())
            size = np.abs(whitened).max()
            serves = _TOLERANCE / 10 < size < last / 3 if iteration else size < (3 if costly else 0.01)
        if not serves:
            factor, definite = _factorised(shard, loadings, curvature, near, start.slack)
            if factor is None:
                return None
            whitened = factor.forward(score.copy())
            size = np.abs(whitened).max()
            # What is small and has stopped shrinking is rounding error.
            if iteration and definite and (size < _TOLERANCE or last / 2 < size < 1e-4):
                return Mode(root, loadings, effects, eta, heights.sum(), gradient, curvature, score, factor)
        assert factor is not None
        step, last, floor = factor.backward(whitened), size, heights
        for attempt in range(60):
            eta, heights, gradient, curvature = at(effects + step)
            if size < 1e-3 and np.isfinite(heights.sum()):
                break
            fallen = ~(heights >= floor - 1e-9 * (1 + np.abs(floor)))
            if not fallen.any():
                break
            step[fallen[shard.owners]] *= 0.4 if attempt < 3 else 0.1
        else:
            return None
        effects = effects + step
    return None


def _factorised(
    shard: Shard, loadings: Array, curvature: Array, near: Dense | None, slack: float
) -> tuple[Cholesky | None, bool]:
    """H's factor, or where h is not concave that of H without the rows that make it so. Also, which it is."""
    factor = shard.pattern.factorised(shard.gram(loadings, curvature), near, slack)
    if factor is not None:
        return factor, True
    return shard.pattern.factorised(shard.gram(loadings, curvature * (curvature[0, 0] > 0))), False
