"""Information in closed form: exact for a linear model's coefficients, and otherwise a guide for the solver."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.modes import Mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Model


def coupling(shard: Shard, model: Model, loadings: Array, curvature: Array) -> Array:
    """A' W J, (effects, coefficients)."""
    out = np.zeros((shard.size, model.layout.size))
    for e in range(len(shard.index)):
        weighted = np.einsum("kmn,mn->kn", curvature[:, : len(loadings)], loadings[:, e])
        shard.predictors(model).add_by_group(weighted, shard.of_rows(e), out)
    return out


def profiled_information(shard: Shard, model: Model, mode: Mode, curvature: Array) -> tuple[Array, Array]:
    """S = J'WJ - B'B, the coefficients' information with the effects at their mode, and B = L⁻¹A'WJ."""
    half = np.zeros((model.layout.size, model.layout.size))
    shard.predictors(model).add_half_gram(curvature, half)
    explained = mode.factor.forward(coupling(shard, model, mode.loadings, curvature))
    return half + half.T - explained.T @ explained, explained


def rough_information(shard: Shard, model: Model, mode: Mode) -> Array:
    """S, beside the information that the variances would have in linear models of each grouping alone.

    With T = Z'WZ in a group, N = (I + TΛΛ')⁻¹T and R = Λ'NΛ, that of Λ[e, f] and Λ[g, h] is the sum over
    groups of N[e, g] R[f, h] + (NΛ)[e, h] (NΛ)[g, f].
    """
    structure, size = shard.structure, model.layout.size
    out = np.zeros((size + structure.size, size + structure.size))
    out[:size, :size] = profiled_information(shard, model, mode, mode.curvature)[0]
    totals = shard.gram(shard.design, mode.curvature * (mode.curvature[0, 0] > 0))
    for grouping, span in enumerate(structure.grouping_spans):
        own, root = totals[shard.block_places(grouping)], mode.root[span, span]
        identity = np.eye(len(root))
        left = identity + own @ (root @ root.T)
        net = own / left if len(root) == 1 else np.linalg.solve(left, own)
        mixed = net @ root
        # At a variance of 0 the expected curvature vanishes, and what is left is of the size of its noise.
        shares = root.T @ mixed + identity * 0.3 / np.sqrt(structure.groupings[grouping].count)
        add_traces(structure, span, net, shares, mixed, out[size:, size:])
    return out


def add_traces(
    structure: Structure, span: slice, net: Array, shares: Array, mixed: Array, out: Array
) -> None:
    """Add Σ net[e, g] shares[f, h] + mixed[e, h] mixed[g, f] over groups, for the parameters in `span`."""
    rows, columns = structure.entries
    (indices,) = np.nonzero((span.start <= rows) & (rows < span.stop))
    e, f = rows[indices, None] - span.start, columns[indices, None] - span.start
    width = span.stop - span.start
    net, shares, mixed = (array.reshape(len(net), -1) for array in (net, shares, mixed))
    out[indices[:, None], indices] += (net.T @ shares)[e * width + e.T, f * width + f.T]
    out[indices[:, None], indices] += (mixed.T @ mixed)[e * width + f.T, e.T * width + f]


def linear_information(shard: Shard, model: Model, mode: Mode) -> tuple[Array, Array]:
    """For a linear model, X'V⁻¹X and its derivatives (1 + variance parameters, p, p) in log sigma and Λ.

    With a = H⁻¹A'WX, and s = Z'W(X - Aa), the derivative in Λ[e, f] is minus the sum over groups of
    s[e] a[f]' and its transpose. That in log sigma follows since V is homogeneous in sigma and Λ.
    """
    structure, count = shard.structure, model.layout.size - 1
    information, explained = profiled_information(shard, model, mode, mode.curvature)
    information, solved = information[:count, :count], mode.factor.backward(explained)[:, :count]
    sums = coupling(shard, model, shard.design, mode.curvature)[:, :count]
    for column in range(count):
        fitted = shard.moved(np.zeros((1, len(shard.chunk))), mode.loadings, solved[:, column].copy())
        sums[:, column] -= shard.transposed(shard.design, mode.curvature[0, 0] * fitted, np.zeros(shard.size))
    left, right = (
        [own for g in range(len(shard.groups)) for own in shard.by_group(array, g).transpose(1, 0, 2)]
        for array in (sums, solved)
    )
    slopes = -np.array([left[e].T @ right[f] for e, f in zip(*structure.entries, strict=True)])
    slopes += slopes.mT
    in_sigma = -2 * information - np.tensordot(mode.root[structure.entries], slopes, 1)
    return information, np.concatenate([in_sigma[None], slopes])
