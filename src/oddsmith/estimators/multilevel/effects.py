"""What a fit knows about each group, as plain arrays with no rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.estimators.multilevel.curvature import coupling
from oddsmith.estimators.multilevel.grouping import Labels
from oddsmith.estimators.multilevel.modes import Mode, warm_mode
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.blocks import Model


@dataclass(frozen=True, eq=False)
class Effects:
    """One grouping's effects of the columns as written, given the data and the parameters.

    `modes` is (groups, width), and `slopes` (groups, width, parameters) its derivative. `covariances`
    (groups, width, E) are with the group's own effects and those of the groups that it is nested in.
    `information` (width,) is what an average group's rows tell about each working effect.
    """

    labels: Labels
    modes: Array
    slopes: Array
    covariances: Array
    information: Array


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """The `effects` of each of the structure's groupings, and the fit's number of quadrature `points`."""

    structure: Structure
    effects: tuple[Effects, ...]
    points: int


def conditional_effects(
    shards: Partitions[Shard], labels: tuple[Labels, ...], model: Model, parameters: Array
) -> tuple[Effects, ...]:
    by_shard = list(shards.map(partial(_of_shard, model, parameters)))
    found = []
    for place, own in enumerate(labels):
        codes, *arrays, information = (
            np.concatenate(parts) for parts in zip(*(x[place] for x in by_shard), strict=True)
        )
        order = np.argsort(codes)
        modes, slopes, covariances = (array[order] for array in arrays)
        found.append(Effects(own, modes, slopes, covariances, information.mean(axis=0)))
    return tuple(found)


def _of_shard(model: Model, parameters: Array, shard: Shard) -> list[tuple[Array, ...]]:
    structure = shard.structure
    with np.errstate(all="ignore"):
        if not shard.pattern.dense:
            # After two searches the modes do not depend on where they began, and so on where the rows lie.
            warm_mode(shard, model, parameters)
        mode = warm_mode(shard, model, parameters, slack=1e-9)
    assert mode is not None
    inverse = mode.factor.reverse()
    inverse[shard.pattern.diagonal] *= 2
    moves, root = _mode_slopes(shard, model, mode), structure.basis @ mode.root
    information = shard.gram(shard.design, mode.curvature)[shard.pattern.diagonal]
    rows, columns = structure.entries
    found: list[tuple[Array, ...]] = []
    for place, span in enumerate(structure.grouping_spans):
        effects, own = shard.by_group(mode.effects, place), root[span, span]
        slopes = np.einsum("ef,gfp->gep", own, shard.by_group(moves, place))
        (entries,) = np.nonzero((span.start <= rows) & (rows < span.stop))
        slopes[:, :, model.layout.size + entries] += (
            structure.basis[span, rows[entries]] * effects[:, None, columns[entries] - span.start]
        )
        shared = slice(span.start, structure.grouping_spans[max(place, structure.nested - 1)].stop)
        block = inverse[shard.indices[span, shared].take(shard.examples[place], axis=2)]
        covariances = np.einsum("ae,efg->gaf", own, block) @ root[:, shared].T
        found.append(
            (shard.groups[place], effects @ own.T, slopes, covariances, shard.by_group(information, place))
        )
    return found


def _mode_slopes(shard: Shard, model: Model, mode: Mode) -> Array:
    """dû / d parameters, which is H⁻¹ times the derivative of the score A'g - u."""
    structure, loaded = shard.structure, len(mode.loadings)
    changes = np.zeros((structure.size, shard.size))
    for change, row, column in zip(changes, *structure.entries, strict=True):
        loadings = np.zeros(shard.design.shape)
        loadings[:, column] = shard.design[:, row]
        moved = shard.moved(np.zeros((loaded, len(shard.chunk))), loadings, mode.effects)
        shard.transposed(loadings, mode.gradient, change)
        shard.transposed(
            mode.loadings, -np.einsum("kmn,mn->kn", mode.curvature[:loaded, :loaded], moved), change
        )
    both = np.concatenate([-coupling(shard, model, mode.loadings, mode.curvature), changes.T], axis=1)
    return mode.factor.solve(both)
