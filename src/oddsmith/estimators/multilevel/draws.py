"""One random draw of all the group effects from their distribution given the data.

If the model holds, the data and such a draw are distributed as the data and the true effects are. Residuals
from the draw are then independent, and as spread out as true errors, which those from the modes are not
(Waagepetersen, 2006).

The normal approximation at the mode gives a first draw. Metropolis steps then correct it for its skewness.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.estimators.multilevel.effects import GroupEffects
from oddsmith.estimators.multilevel.marginal import Marginal
from oddsmith.estimators.multilevel.modes import Mode, concave_part, final_mode
from oddsmith.estimators.multilevel.quadrature import node_scales
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.model.blocks import Model

# A chain in a few dimensions forgets its start within about five steps, and this start is nearly right.
_STEPS = 20
# The best step, in standard deviations times the root of the dimensions (Gelman, Roberts and Gilks, 1996).
_STEP_LENGTH = 2.38


def with_drawn_effects(
    groups: GroupEffects, objective: Objective, estimate: Estimate, random: np.random.Generator
) -> GroupEffects:
    """The fit's `groups`, with a draw in place of each mode."""
    assert isinstance(objective, Marginal)
    drawn = _draw_effects(objective, estimate, random)
    pairs = zip(groups.effects, drawn, strict=True)
    return replace(groups, effects=tuple(replace(effects, modes=values) for effects, values in pairs))


def _draw_effects(objective: Marginal, estimate: Estimate, random: np.random.Generator) -> list[Array]:
    """For each grouping, effects of the columns as written, (groups, width)."""
    structure = objective.structure
    model = objective.towards(estimate.direction).likelihood.model
    # One key for each random number that a group needs: in each step, its effects and its test of acceptance.
    keys = [
        random.integers(2**64, size=(1 + _STEPS, width + 1), dtype=np.uint64) for width in structure.widths
    ]
    shapes = zip(structure.groupings, structure.widths, strict=True)
    effects = [np.empty((grouping.count, width)) for grouping, width in shapes]
    for of_shard in objective.shards.map(partial(_draw_in_shard, model, estimate.parameters, keys)):
        for out, (codes, drawn) in zip(effects, of_shard, strict=True):
            out[codes] = drawn
    root = structure.basis @ structure.root(estimate.parameters)
    return [drawn @ root[span, span].T for drawn, span in zip(effects, structure.grouping_spans, strict=True)]


def keyed_uniforms(identities: Array, keys: Array) -> Array:
    """A uniform number for each identity and key, (identities, keys), from the top 52 bits of their hash."""
    bits = pd.util.hash_array((identities[:, None] ^ keys).ravel()) >> 12
    return ((bits + 0.5) / 2**52).reshape(len(identities), len(keys))


def _draw_in_shard(
    model: Model, parameters: Array, keys: list[Array], shard: Shard
) -> list[tuple[Array, Array]]:
    """Each grouping's codes and standardised effects. They do not depend on how the rows are divided."""
    with np.errstate(all="ignore"):
        mode = final_mode(shard, model, parameters)
        chain = _Chain(shard, model, mode, [by_step[0] for by_step in keys])
        for step in range(1, 1 + _STEPS):
            for grouping, by_step in enumerate(keys):
                chain.update(grouping, by_step[step])
    return [(codes, shard.by_group(chain.effects, g)) for g, codes in enumerate(shard.group_codes)]


class _Chain:
    """Random-walk Metropolis. Given all other effects, a grouping's groups are independent and move at once."""

    def __init__(self, shard: Shard, model: Model, mode: Mode, keys: list[Array]) -> None:
        self.shard = shard
        self.model = model
        self.mode = mode
        normals = [self._random(grouping, first_keys)[0].ravel() for grouping, first_keys in enumerate(keys)]
        self.effects = mode.effects + mode.factor.backward(np.concatenate(normals))
        self.values = self._row_values(self.effects)
        gram = shard.gram(mode.loadings, concave_part(mode.curvature))
        self.scales = []
        self.group_of_row = []
        for grouping, span in enumerate(shard.structure.grouping_spans):
            width = span.stop - span.start
            lower = np.linalg.cholesky(gram[shard.block_index(grouping)] + np.eye(width))
            self.scales.append(node_scales(lower) * _STEP_LENGTH / np.sqrt(width))
            first_effects = shard.by_row(shard.effect_index[span.start])
            self.group_of_row.append((first_effects - shard.effect_span(grouping).start) // width)

    def update(self, grouping: int, keys: Array) -> None:
        normals, uniforms = self._random(grouping, keys)
        proposal = self.effects.copy()
        current = self.shard.by_group(self.effects, grouping)
        proposed = self.shard.by_group(proposal, grouping)
        proposed += np.einsum("gab,gb->ga", self.scales[grouping], normals)
        values = self._row_values(proposal)
        groups = self.group_of_row[grouping]
        log_ratio = np.bincount(groups, values - self.values) + (current**2 - proposed**2).sum(axis=1) / 2
        accepted = np.log(uniforms) < log_ratio
        current[accepted] = proposed[accepted]
        self.values = np.where(accepted[groups], values, self.values)

    def _random(self, grouping: int, keys: Array) -> tuple[Array, Array]:
        """Standard normal numbers (groups, width), and a uniform one for each group."""
        from scipy.special import ndtri

        uniforms = keyed_uniforms(self.shard.group_codes[grouping].astype(np.uint64), keys)
        return ndtri(uniforms[:, :-1]), uniforms[:, -1]

    def _row_values(self, effects: Array) -> Array:
        eta = self.shard.with_effects(self.mode.eta, self.mode.loadings, effects - self.mode.effects)
        return self.shard.derivatives(self.model, eta)[0]
