"""Adaptive Gauss-Hermite quadrature over one grouping, or over two that are nested.

The nodes are u = û + δ with δ = L'⁻¹z. Given a node of its outer group, each inner group is an
integral of its own. With E the average under the nodes' posterior weights, the result's derivatives
are E[∇h] in û, and -E[δ (L⁻¹∇h)'] in L.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel import node_loops
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.model.blocks import Model
from oddsmith.runtime import stop_if_abandoned

# How many numbers one call of a row kernel gets, so that its arrays stay in a core's cache.
_BATCH = 40_000


@functools.cache
def rule(points: int, dimensions: int) -> tuple[Array, Array]:
    """The product rule's nodes z (dimensions, nodes), and log(weight) + z'z / 2 for weights that sum to 1."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = np.indices((points,) * dimensions).reshape(dimensions, -1)
    return nodes[grid], (np.log(weights / weights.sum()) + nodes**2 / 2)[grid].sum(axis=0)


@dataclass(frozen=True, eq=False)
class Average:
    """What takes the place of a `Mode`'s height, gradient and score.

    `seeds` is minus the height's derivative in L, on the pattern, and `slopes` (E, E) its direct one in Λ.
    """

    height: float
    gradient: Array
    score: Array
    seeds: Array
    slopes: Array


@dataclass(frozen=True, eq=False)
class _Inner:
    """The rule over the innermost groups, whose rows are divided at `bounds` and belong to `owners`.

    `scales` (groups, d, d) are their blocks of L'⁻¹, which lie at `indices`.
    `slopes` (M, d, n) say how z moves the
    rows' predictors.
    """

    nodes: Array
    log_weights: Array
    indices: Array
    scales: Array
    slopes: Array
    bounds: Array
    owners: Array

    @classmethod
    def of(cls, shard: Shard, mode: Mode, points: int) -> "_Inner":
        indices, width = shard.block_places(0), shard.structure.widths[0]
        lower = np.tril(mode.factor.values[indices])
        scales = 1 / lower if width == 1 else np.ascontiguousarray(np.linalg.inv(lower).mT)
        bounds = np.append(shard.cells[shard.examples[0]], shard.cells[-1]).astype(np.intp)
        owners = np.repeat(np.arange(len(scales)), np.diff(bounds))
        slopes = np.einsum(
            "ken,edn->kdn", mode.loadings[:, :width], scales.transpose(1, 2, 0).take(owners, axis=2)
        )
        return cls(*rule(points, width), indices, scales, np.ascontiguousarray(slopes), bounds, owners)

    def integrals(self, shard: Shard, model: Model, eta: Array, centres: Array) -> tuple[Array, Array, Array]:
        """The groups' log integrals, the rows' mean gradients, and the groups' means of (1, z, s) times (1, z)."""
        y, bounds, (width, count) = shard.chunk.response, self.bounds, self.nodes.shape
        weights = np.ones(len(y)) if shard.chunk.weights is None else shard.chunk.weights
        logs, means, moments = np.empty(len(centres)), np.zeros(eta.shape), np.zeros(self.slopes.shape)
        powers = np.zeros((len(centres), 1 + width + shard.structure.effects, 1 + width))
        basis = np.concatenate([np.ones((1, count)), self.nodes])
        # With many nodes, loops over a few dozen rows matter more than the cache.
        size = max(_BATCH // (count * (1 + len(eta))), min(48, 10 * _BATCH // (count * len(eta))), 1)

        def derivatives(start: int, stop: int) -> tuple[Array, Array, Array]:
            stop_if_abandoned()
            outcomes, moved = node_loops.at_nodes(y, eta, self.slopes, self.nodes, start, stop)
            return model.distribution.derivatives(outcomes, moved, 1)

        for first, last in _batches(bounds, size):
            end = int(bounds[last])
            pieces = [(start, min(start + size, end)) for start in range(bounds[first], end, size)]
            shares = node_loops.priors(
                centres[first:last], self.scales[first:last], self.nodes, self.log_weights
            )
            for start, stop in pieces:
                values, gradient, _ = derivatives(start, stop)
                node_loops.add_values(values, weights[start:stop], bounds[first:], start, shares)
            node_loops.normalise(shares, basis, logs[first:last], powers[first:last])
            for start, stop in pieces:
                # A group too large for one batch takes a second pass.
                gradient = gradient if len(pieces) == 1 else derivatives(start, stop)[1]
                node_loops.average_gradients(
                    gradient, shares, basis, self.owners[start:stop], first, start, means, moments
                )
        if shard.chunk.weights is not None:
            means, moments = means * weights, moments * weights
        node_loops.add_scores(shard.design, means, moments, bounds, powers[:, 1 + width :])
        return logs, means, powers


def integrate(shard: Shard, model: Model, mode: Mode, points: int) -> Average:
    inner = _Inner.of(shard, mode, points)
    if len(shard.groups) == 1:
        logs, (gradient, score, seeds, slopes) = _given_outer(shard, model, mode, inner, np.zeros(shard.size))
        return Average(logs.sum(), gradient, score, seeds, slopes.sum(axis=2))
    # For the last axis of each of `_given_outer`'s arrays, the outer group that each place belongs to.
    of_inner = shard.owners[shard.index[0, shard.examples[0]]].astype(np.intp)
    of_rows = np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds).astype(np.intp))
    owners = of_rows, shard.owners, shard.owners[shard.pattern.columns], of_inner
    total, means = np.full(len(shard.bounds) - 1, -np.inf), list[Any]([0.0] * len(owners))
    nodes, log_weights = rule(points, shard.structure.widths[1])
    for node, log_weight in zip(nodes.T, log_weights, strict=True):
        offset = np.zeros(shard.size)
        shard.by_group(offset, 1)[:] = node
        offset = mode.factor.backward(offset)
        logs, arrays = _given_outer(shard, model, mode, inner, offset)
        own = (
            np.bincount(of_inner, logs)
            - (shard.by_group(mode.effects + offset, 1) ** 2).sum(axis=1) / 2
            + log_weight
        )
        total = np.logaddexp(total, own)
        share = np.exp(own - total, where=own > -np.inf, out=np.zeros(len(own)))
        for place, (new, owner) in enumerate(zip(arrays, owners, strict=True)):
            new -= means[place]
            new *= share.take(owner)
            means[place] += new
    gradient, score, seeds, slopes = map(np.asarray, means)
    return Average(total.sum(), gradient, score, seeds, slopes.sum(axis=2))


def _given_outer(
    shard: Shard, model: Model, mode: Mode, inner: _Inner, offset: Array
) -> tuple[Array, tuple[Array, ...]]:
    """Each inner group's log integral about û + offset, and the arrays of an `Average` with slopes by group."""
    scales, width, index = inner.scales, len(inner.nodes), shard.index[:, shard.examples[0]]
    centre = mode.effects + offset
    eta = shard.moved(mode.eta, mode.loadings, offset)
    logs, gradient, powers = inner.integrals(shard, model, eta, shard.by_group(centre, 0))
    # Moments in each inner group, of 1, z and s = Z'g against 1 and z.
    mean, sums = powers[:, 1 : width + 1, 0], powers[:, width + 1 :, 0]
    cross = _product(powers[:, 1:, 1:] - powers[:, 1:, :1] * mean[:, None], scales.mT)
    with_offset, with_sums = _product(scales, cross[:, :width]), cross[:, width:]
    offset = offset.copy()
    shard.by_group(offset, 0)[:] += (scales * mean[:, None]).sum(axis=2)
    effects = mode.effects + offset
    score = shard.transposed(mode.loadings, gradient, -effects)
    seeds = offset[shard.pattern.rows] * mode.factor.forward(score.copy())[shard.pattern.columns]
    later, earlier = np.nonzero(np.tri(width, dtype=bool))
    with_score = np.tensordot(with_sums, mode.root[:, :width], (1, 0)) - with_offset
    seeds[inner.indices[:, later, earlier]] += _product(with_score, scales)[:, later, earlier]
    slopes = sums.T[:, None] * effects[index]
    slopes[:, :width] += with_sums.transpose(1, 2, 0)
    return logs, (gradient, score, seeds, slopes)


def _batches(bounds: Array, size: int) -> Iterator[tuple[int, int]]:
    """Runs of groups with at most `size` rows, or else single groups."""
    first = 0
    while first < len(bounds) - 1:
        last = max(int(bounds.searchsorted(bounds[first] + size, "right")) - 1, first + 1)
        yield first, last
        first = last


def _product(left: Array, right: Array) -> Array:
    """left @ right for stacks of tiny matrices, on which that is slow."""
    return sum(left[:, :, k, None] * right[:, None, k] for k in range(right.shape[1]))  # type: ignore[return-value]
