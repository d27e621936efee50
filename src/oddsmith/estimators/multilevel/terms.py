"""A formula's group terms as blocks of correlated effects, with their columns coded and whitened."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.coding import Coding
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.multilevel.structure import Grouping, Varying, lower_root
from oddsmith.formula import GroupTerm, Term
from oddsmith.model.blocks import Model

# Work grows with the square of a row's effects, and 40 correlated ones have 820 variance parameters already.
MOST_EFFECTS = 40
# A column is a combination of those before it if less than this share of its length is left.
_ALIASED = 1e-11


def whitened_terms(
    model: Model, terms: Sequence[GroupTerm], groupings: Sequence[Grouping], executor: Executor
) -> tuple[Varying, ...]:
    """The blocks, grouping by grouping, with their columns whitened over the rows."""
    unit = model.distribution.main.unit
    blocks = coded_terms(model, terms, groupings)
    return tuple(replace(block, whitening=_whitening(block, executor) * unit) for block in blocks)


def coded_terms(model: Model, terms: Sequence[GroupTerm], groupings: Sequence[Grouping]) -> list[Varying]:
    """The blocks, grouping by grouping, with no whitening yet. After a double bar, each column is a block."""
    sets = model.distribution.main.sets
    unscaled = np.ones(len(model.layout.sections[0].columns.coding.scales))
    blocks = []
    for index, grouping in enumerate(groupings):
        siblings = [term for term in terms if Term(term.factors) == Term(grouping.variables)]
        # Beside an intercept, as in (1 + f || g), all of a factor's levels would be one too many.
        intercept = any(term.effects.intercept for term in siblings)
        for term in siblings:
            coding = Coding(replace(term.effects, intercept=intercept), model.layout.schema, unscaled)
            first = int(intercept and not term.effects.intercept)
            single_columns = [slice(column, column + 1) for column in range(first, len(coding.names))]
            for chosen in single_columns if single_columns and not term.correlated else [slice(first, None)]:
                blocks.append(Varying(term, index, coding, chosen, sets, np.zeros((0, 0))))
    if (count := sum(block.size for block in blocks)) > MOST_EFFECTS:
        raise OddsmithError(
            f"Each row would have {count:,} group effects, and the limit is {MOST_EFFECTS}. For a factor f "
            "with many levels, write (1 | g) + (1 | g:f) in place of (f | g)."
        )
    return blocks


def _whitening(block: Varying, executor: Executor) -> Array:
    """R⁻¹, where QR is the columns and Q has a mean square of 1."""
    if not block.coding.side.terms:
        return np.ones((1, 1))

    def triangle_of(chunk: Chunk) -> Array:
        scales = 1.0 if chunk.weights is None else np.sqrt(chunk.weights)
        return lower_root(block.columns(chunk.values) * scales).T

    # The zeros keep R square when there are fewer rows than columns.
    stacked = np.concatenate([*executor.map(triangle_of), np.zeros((block.size, len(block.column_names)))])
    triangle = np.linalg.qr(stacked, mode="r") / np.sqrt(executor.weight)
    aliased = np.abs(triangle.diagonal()) <= _ALIASED * np.linalg.norm(triangle, axis=0)
    if aliased.any() or not len(aliased):
        name = block.column_names[aliased.argmax()] if len(aliased) else block.term.effects.terms[0].label
        raise OddsmithError(
            f"In {block.term.text}, {name} is constant, an empty cell, or a combination of the effects "
            "before it. Remove it."
        )
    return np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
