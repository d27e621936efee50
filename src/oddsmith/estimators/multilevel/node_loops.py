"""The compiled loops of quadrature, over the rows from `start` on of a batch of groups.

Rows at nodes are laid out node by node, so that the long loops run over rows. `shares` is (nodes, groups), and
`basis` holds 1 and z for each node. In subscripts, j is a node, g a group, i a row and k a predictor.
"""

import math

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.elementary import exp
from oddsmith.runtime import compiled, vectorised

# A node whose log term is this far below the largest adds less than rounding error.
_NEGLIGIBLE = -40.0


@vectorised
def at_nodes(y: Array, eta: Array, slopes: Array, nodes: Array, start: int, stop: int) -> tuple[Array, Array]:
    """The outcomes and predictors of the rows at every node. `slopes` (M, d, n) are the predictors' in z."""
    width, count = nodes.shape
    outcomes = np.empty((len(y), count, stop - start))
    out = np.empty((len(eta), count, stop - start))
    for r in range(len(y)):
        observed = y[r, start:stop]
        for j in range(count):
            for i in range(len(observed)):
                outcomes[r, j, i] = observed[i]
    for k in range(len(eta)):
        centre = eta[k, start:stop]
        for j in range(count):
            for i in range(len(centre)):
                out[k, j, i] = centre[i]
        for d in range(width if k < len(slopes) else 0):
            slope = slopes[k, d, start:stop]
            for j in range(count):
                z = nodes[d, j]
                for i in range(len(slope)):
                    out[k, j, i] += slope[i] * z
    size = count * (stop - start)
    return outcomes.reshape(len(y), size), out.reshape(len(eta), size)


@vectorised
def log_priors(centres: Array, scales: Array, nodes: Array, log_weights: Array) -> Array:
    """log(weight) + z'z / 2 - u'u / 2 for each node and group, where u = centre + scale z."""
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
        low = np.uint64(max(bounds[g] - start, 0))
        high = np.uint64(min(bounds[g + 1] - start, len(weights)))
        for j in range(len(shares)):
            total = 0.0
            for i in range(low, high):
                total += weights[i] * rows[j, i]
            shares[j, g] += total


@compiled
def normalise(shares: Array, basis: Array, log_sums: Array, moments: Array) -> None:
    """Turn each group's log terms into posterior weights, and fill in their log sum and the moments of z."""
    count, groups = shares.shape
    for g in range(groups):
        largest = -1e300
        for j in range(count):
            largest = shares[j, g] if shares[j, g] > largest else largest
        for j in range(count):
            shares[j, g] -= largest
        log_sums[g] = largest
    flat = shares.reshape(shares.size)
    for position in range(len(flat)):
        # This also silences a node so far out that the kernel overflowed.
        flat[position] = exp(flat[position]) if flat[position] > _NEGLIGIBLE else 0.0
    for g in range(groups):
        total = 0.0
        for j in range(count):
            total += shares[j, g]
        log_sums[g] += math.log(total)
        reciprocal = 1 / max(total, 1.0)
        for j in range(count):
            shares[j, g] *= reciprocal
        for d in range(len(basis)):
            for e in range(d + 1):
                total = 0.0
                for j in range(count):
                    total += shares[j, g] * basis[d, j] * basis[e, j]
                moments[g, d, e] = moments[g, e, d] = total


@vectorised
def add_means(
    gradient: Array,
    shares: Array,
    basis: Array,
    group_of_row: Array,
    first_group: int,
    start: int,
    means: Array,
    products: Array,
) -> None:
    """Add each row's mean gradient to `means` (K, n), and its mean product with z to `products` (M, d, n)."""
    n = len(group_of_row)
    rows = gradient.reshape(len(gradient), len(shares), n)
    share = np.empty(n)
    weighted = np.empty(n)
    for j in range(len(shares)):
        for i in range(n):
            share[i] = shares[j, np.uint64(group_of_row[i] - first_group)]
        for k in range(len(rows)):
            mean = means[k, start : start + n]
            for i in range(n):
                term = share[i] * rows[k, j, i]
                weighted[i] = term if share[i] else 0.0
                mean[i] += weighted[i]
            for d in range(products.shape[1] if k < len(products) else 0):
                product = products[k, d, start : start + n]
                z = basis[d + 1, j]
                for i in range(n):
                    product[i] += weighted[i] * z


@vectorised
def add_scores(design: Array, means: Array, products: Array, bounds: Array, out: Array) -> None:
    """out (groups, E, 1 + d) += each group's means of the score Z'g, times 1 and z."""
    for k in range(len(design)):
        for e in range(design.shape[1]):
            column = design[k, e]
            for d in range(out.shape[2]):
                moment = products[k, d - 1] if d else means[k]
                for g in range(len(out)):
                    total = 0.0
                    for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                        total += column[i] * moment[i]
                    out[g, e, d] += total
