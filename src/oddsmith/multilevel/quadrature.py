"""Adaptive Gauss-Hermite quadrature over one grouping, or over two that are nested.

The nodes are u = û + δ with δ = L'⁻¹z. Given a node of its outer group, each inner group is an
integral of its own. With E the average under the nodes' posterior weights, the result's derivatives
are E[∇h] in û, and -E[δ (L⁻¹∇h)'] in L.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimation.model import Model
from oddsmith.multilevel.modes import Mode
from oddsmith.multilevel.shard import Shard
from oddsmith.runtime import stop_if_abandoned, vectorised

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


def integrate(shard: Shard, model: Model, mode: Mode, points: int) -> Average:
    lower = np.tril(mode.factor.values[shard.block_places(0)])
    scales = 1 / lower if lower.shape[1] == 1 else np.ascontiguousarray(np.linalg.inv(lower).mT)
    if len(shard.groups) == 1:
        logs, (gradient, score, seeds, slopes) = _given_outer(
            shard, model, mode, points, scales, np.zeros(shard.size)
        )
        return Average(logs.sum(), gradient, score, seeds, slopes.sum(axis=2))
    # For the last axis of each of `_given_outer`'s arrays, the outer group that each place belongs to.
    of_inner = shard.owners[shard.index[0, shard.examples[0]]].astype(np.intp)
    of_rows = np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds).astype(np.intp))
    owners = of_rows, shard.owners, shard.owners[shard.pattern.columns], of_inner
    total, means = np.full(len(shard.bounds) - 1, -np.inf), [0.0] * len(owners)
    nodes, log_weights = rule(points, shard.structure.widths[1])
    for node, log_weight in zip(nodes.T, log_weights, strict=True):
        offset = np.zeros(shard.size)
        shard.by_group(offset, 1)[:] = node
        offset = mode.factor.backward(offset)
        logs, arrays = _given_outer(shard, model, mode, points, scales, offset)
        own = (
            np.bincount(of_inner, logs)
            - (shard.by_group(mode.effects + offset, 1) ** 2).sum(axis=1) / 2
            + log_weight
        )
        total = np.logaddexp(total, own)
        share = np.exp(own - total, where=own > -np.inf, out=np.zeros(len(own)))
        means = [
            mean + share[owner] * (new - mean) for mean, new, owner in zip(means, arrays, owners, strict=True)
        ]
    gradient, score, seeds, slopes = map(np.asarray, means)
    return Average(total.sum(), gradient, score, seeds, slopes.sum(axis=2))


def _given_outer(
    shard: Shard, model: Model, mode: Mode, points: int, scales: Array, offset: Array
) -> tuple[Array, tuple[Array, ...]]:
    """Each inner group's log integral about û + offset, and the arrays of an `Average` with slopes by group.

    `scales` (groups, d, d) are the inner groups' blocks of L'⁻¹.
    """
    width, index = scales.shape[1], shard.index[:, shard.examples[0]]
    centre = mode.effects + offset
    eta = shard.moved(mode.eta, mode.loadings, offset)
    logs, gradient, powers = _inner(shard, model, mode, points, scales, eta, shard.by_group(centre, 0))
    # Moments in each inner group, of 1, z and s = Z'g against 1 and z.
    mean, sums = powers[:, 1 : width + 1, 0], powers[:, width + 1 :, 0]
    cross = (powers[:, 1:, 1:] - powers[:, 1:, :1] * mean[:, None]) @ scales.mT
    with_offset, with_sums = scales @ cross[:, :width], cross[:, width:]
    offset = offset.copy()
    shard.by_group(offset, 0)[:] += (scales * mean[:, None]).sum(axis=2)
    effects = mode.effects + offset
    score = shard.transposed(mode.loadings, gradient, -effects)
    seeds = offset[shard.pattern.rows] * mode.factor.forward(score.copy())[shard.pattern.columns]
    later, earlier = np.nonzero(np.tri(width, dtype=bool))
    with_score = with_sums.mT @ mode.root[:, :width] - with_offset
    seeds[shard.block_places(0)[:, later, earlier]] += (with_score @ scales)[:, later, earlier]
    slopes = sums.T[:, None] * effects[index]
    slopes[:, :width] += with_sums.transpose(1, 2, 0)
    return logs, (gradient, score, seeds, slopes)


def _inner(
    shard: Shard, model: Model, mode: Mode, points: int, scales: Array, eta: Array, centres: Array
) -> tuple[Array, Array, Array]:
    """The inner groups' log integrals, the rows' mean gradients, and the means of (1, z, s) times (1, z)."""
    y, (count, width) = shard.chunk.response, centres.shape
    weights = np.ones(len(y)) if shard.chunk.weights is None else shard.chunk.weights
    nodes, log_weights = rule(points, width)
    bounds = np.append(shard.cells[shard.examples[0]], shard.cells[-1]).astype(np.intp)
    owners = np.repeat(np.arange(count), np.diff(bounds))
    logs, means = np.empty(count), np.empty(eta.shape)
    powers = np.zeros((count, 1 + width + shard.structure.effects, 1 + width))
    basis = np.concatenate([np.ones((1, len(log_weights))), nodes])
    size = max(_BATCH // (len(log_weights) * (1 + len(eta))), 1)

    def derivatives(start: int, stop: int) -> tuple[Array, Array, Array]:
        stop_if_abandoned()
        outcomes, moved = _at_nodes(y, eta, mode.loadings, scales, nodes, owners, start, stop)
        return model.distribution.derivatives(outcomes, moved, 1)

    for first, last in _batches(bounds, size):
        pieces = [
            (start, min(start + size, bounds[last])) for start in range(bounds[first], bounds[last], size)
        ]
        shares = _priors(centres[first:last], scales[first:last], nodes, log_weights)
        for start, stop in pieces:
            values, gradient, _ = derivatives(start, stop)
            _add_values(values, weights[start:stop], owners[start:stop], first, shares)
        _normalise(shares, basis, logs[first:last], powers[first:last])
        for start, stop in pieces:
            # A group too large for one batch takes a second pass.
            gradient = gradient if len(pieces) == 1 else derivatives(start, stop)[1]
            _add_gradients(
                gradient, shares, basis, shard.design, weights, owners, first, start, means, powers
            )
    return logs, means, powers


def _batches(bounds: Array, size: int) -> Iterator[tuple[int, int]]:
    """Runs of groups with at most `size` rows, or else single groups."""
    first = 0
    while first < len(bounds) - 1:
        last = max(int(bounds.searchsorted(bounds[first] + size, "right")) - 1, first + 1)
        yield first, last
        first = last


@vectorised
def _at_nodes(
    y: Array, eta: Array, loadings: Array, scales: Array, nodes: Array, owners: Array, start: int, stop: int
) -> tuple[Array, Array]:
    """The outcomes and predictors of some rows, each repeated for every node."""
    width, count = nodes.shape
    outcomes, out = np.empty((stop - start, count)), np.empty((len(eta), stop - start, count))
    for i in range(start, stop):
        for j in range(count):
            outcomes[i - start, j] = y[i]
        for k in range(len(eta)):
            base = eta[k, i]
            for j in range(count):
                out[k, i - start, j] = base
            for d in range(width if k < len(loadings) else 0):
                slope = 0.0
                for e in range(d + 1):
                    slope += loadings[k, e, i] * scales[owners[i], e, d]
                for j in range(count):
                    out[k, i - start, j] += slope * nodes[d, j]
    return outcomes.reshape(outcomes.size), out.reshape(len(eta), outcomes.size)


@vectorised
def _priors(centres: Array, scales: Array, nodes: Array, log_weights: Array) -> Array:
    """log(weight) + z'z / 2 - u'u / 2 for each group and node."""
    width, count = nodes.shape
    out = np.empty((len(centres), count))
    for g in range(len(centres)):
        for j in range(count):
            total = log_weights[j]
            for e in range(width):
                effect = centres[g, e]
                for d in range(e, width):
                    effect += scales[g, e, d] * nodes[d, j]
                total -= effect * effect / 2
            out[g, j] = total
    return out


@vectorised
def _add_values(values: Array, weights: Array, owners: Array, first: int, out: Array) -> None:
    count = out.shape[1]
    rows = values.reshape(len(weights), count)
    for i in range(len(weights)):
        g, weight = owners[i] - first, weights[i]
        for j in range(count):
            out[g, j] += weight * rows[i, j]


@vectorised
def _normalise(shares: Array, basis: Array, logs: Array, powers: Array) -> None:
    """Turn each group's log terms into posterior weights, and fill in their log sum and the moments of z."""
    count = shares.shape[1]
    for g in range(len(shares)):
        top, total = -1e300, 0.0
        for j in range(count):
            top = shares[g, j] if shares[g, j] > top else top
        for j in range(count):
            # This also silences a node so far out that the kernel overflowed.
            shares[g, j] = math.exp(shares[g, j] - top) if shares[g, j] > top - 40 else 0.0
            total += shares[g, j]
        logs[g], inverse = top + math.log(total), 1 / max(total, 1.0)
        for j in range(count):
            shares[g, j] *= inverse
        for d in range(len(basis)):
            for e in range(d + 1):
                total = 0.0
                for j in range(count):
                    total += shares[g, j] * basis[d, j] * basis[e, j]
                powers[g, d, e] = powers[g, e, d] = total


@vectorised
def _add_gradients(
    gradient: Array,
    shares: Array,
    basis: Array,
    design: Array,
    weights: Array,
    owners: Array,
    first: int,
    start: int,
    means: Array,
    powers: Array,
) -> None:
    count = shares.shape[1]
    rows = gradient.reshape(len(gradient), gradient.shape[1] // count, count)
    for row in range(rows.shape[1]):
        i = start + row
        g = owners[i] - first
        for k in range(len(rows)):
            for d in range(len(basis) if k < len(design) else 1):
                total = 0.0
                for j in range(count):
                    total += shares[g, j] * basis[d, j] * (rows[k, row, j] if shares[g, j] else 0.0)
                if not d:
                    means[k, i] = weights[i] * total
                for e in range(design.shape[1] if k < len(design) else 0):
                    powers[first + g, len(basis) + e, d] += design[k, e, i] * weights[i] * total
