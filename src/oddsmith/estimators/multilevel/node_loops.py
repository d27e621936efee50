"""The compiled loops of quadrature, over the rows from `start` to `stop` of the groups from `first` on.

Rows at nodes are laid out node by node, so that the long loops run over rows. `shares` is (nodes, groups), and
`basis` holds 1 and z for each node.
"""

import math

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.elementary import exp
from oddsmith.runtime import compiled, vectorised


@vectorised
def at_nodes(y: Array, eta: Array, slopes: Array, nodes: Array, start: int, stop: int) -> tuple[Array, Array]:
    """The outcomes and predictors of the rows at every node. `slopes` (M, d, n) are the predictors' in z."""
    width, count = nodes.shape
    outcomes, out = np.empty((count, stop - start)), np.empty((len(eta), count, stop - start))
    own = y[start:stop]
    for j in range(count):
        for i in range(len(own)):
            outcomes[j, i] = own[i]
    for k in range(len(eta)):
        base = eta[k, start:stop]
        for j in range(count):
            for i in range(len(base)):
                out[k, j, i] = base[i]
        for d in range(width if k < len(slopes) else 0):
            slope = slopes[k, d, start:stop]
            for j in range(count):
                z = nodes[d, j]
                for i in range(len(slope)):
                    out[k, j, i] += slope[i] * z
    return outcomes.reshape(outcomes.size), out.reshape(len(eta), outcomes.size)


@vectorised
def priors(centres: Array, scales: Array, nodes: Array, log_weights: Array) -> Array:
    """log(weight) + z'z / 2 - u'u / 2 for each node and group."""
    width, count = nodes.shape
    out = np.empty((count, len(centres)))
    for j in range(count):
        for g in range(len(centres)):
            total = log_weights[j]
            for e in range(width):
                effect = centres[g, e]
                for d in range(e, width):
                    effect += scales[g, e, d] * nodes[d, j]
                total -= effect * effect / 2
            out[j, g] = total
    return out


@vectorised
def add_values(values: Array, weights: Array, bounds: Array, start: int, shares: Array) -> None:
    """Add the rows' log-likelihoods to their groups, which are divided at `bounds`."""
    rows = values.reshape(len(shares), len(weights))
    for g in range(shares.shape[1]):
        low, high = np.uint64(max(bounds[g] - start, 0)), np.uint64(min(bounds[g + 1] - start, len(weights)))
        for j in range(len(shares)):
            total = 0.0
            for i in range(low, high):
                total += weights[i] * rows[j, i]
            shares[j, g] += total


@compiled
def normalise(shares: Array, basis: Array, logs: Array, powers: Array) -> None:
    """Turn each group's log terms into posterior weights, and fill in their log sum and the moments of z."""
    count, groups = shares.shape
    for g in range(groups):
        top = -1e300
        for j in range(count):
            top = shares[j, g] if shares[j, g] > top else top
        for j in range(count):
            shares[j, g] -= top
        logs[g] = top
    flat = shares.reshape(shares.size)
    for place in range(len(flat)):
        # This also silences a node so far out that the kernel overflowed.
        flat[place] = exp(flat[place]) if flat[place] > -40 else 0.0
    for g in range(groups):
        total = 0.0
        for j in range(count):
            total += shares[j, g]
        logs[g] += math.log(total)
        inverse = 1 / max(total, 1.0)
        for j in range(count):
            shares[j, g] *= inverse
        for d in range(len(basis)):
            for e in range(d + 1):
                total = 0.0
                for j in range(count):
                    total += shares[j, g] * basis[d, j] * basis[e, j]
                powers[g, d, e] = powers[g, e, d] = total


@vectorised
def average_gradients(
    gradient: Array,
    shares: Array,
    basis: Array,
    owners: Array,
    first: int,
    start: int,
    means: Array,
    moments: Array,
) -> None:
    """Add each row's mean gradient to `means` (K, n), and its mean product with z to `moments` (M, d, n)."""
    n = len(owners)
    rows, share, weighted = gradient.reshape(len(gradient), len(shares), n), np.empty(n), np.empty(n)
    for j in range(len(shares)):
        for i in range(n):
            share[i] = shares[j, np.uint64(owners[i] - first)]
        for k in range(len(rows)):
            mean = means[k, start : start + n]
            for i in range(n):
                own = share[i] * rows[k, j, i]
                weighted[i] = own if share[i] else 0.0
                mean[i] += weighted[i]
            for d in range(moments.shape[1] if k < len(moments) else 0):
                moment, z = moments[k, d, start : start + n], basis[d + 1, j]
                for i in range(n):
                    moment[i] += weighted[i] * z


@vectorised
def add_scores(design: Array, means: Array, moments: Array, bounds: Array, out: Array) -> None:
    """out (groups, E, 1 + d) += each group's means of s = Z'g, times 1 and z."""
    for k in range(len(design)):
        for e in range(design.shape[1]):
            for d in range(out.shape[2]):
                column, own = design[k, e], moments[k, d - 1] if d else means[k]
                for g in range(len(out)):
                    total = 0.0
                    for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                        total += column[i] * own[i]
                    out[g, e, d] += total
