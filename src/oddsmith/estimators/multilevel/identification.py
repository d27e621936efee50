"""Refusing group effects whose variances the data cannot tell apart, from each other or from the error."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.multilevel.curvature import add_traces
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.families import Distribution


def require_identified(structure: Structure, shards: Partitions[Shard], distribution: Distribution) -> None:
    """Each variance parameter adds its own matrix to the rows' covariance. Those must be independent.

    So must the identity, for a linear model's error and the latent error of levels. Counts have none.
    """
    has_error = distribution.estimated_scale or bool(distribution.outcome.levels)
    products, varied = shards.sum(_survey)
    _require_distinct(structure)
    rows = structure.entries[0]
    for place, (grouping, span) in enumerate(zip(structure.groupings, structure.grouping_spans, strict=True)):
        terms = [term for term in structure.terms if term.grouping == place]
        own = np.flatnonzero((span.start <= rows) & (rows < span.stop))
        texts, label, outcome = (
            " + ".join(t.term.text for t in terms),
            grouping.label,
            distribution.outcome.name,
        )
        if _is_singular(products, own):
            raise OddsmithError(
                f"The variances in {texts} cannot be told apart, as when an effect is given twice or a "
                f"predictor never changes within {label!r}. Remove that effect."
            )
        if has_error and _is_singular(products, np.append(own, structure.size)):
            raise OddsmithError(
                f"{label!r} has no more observations in a group than {texts} has effects, so these cannot be "
                "told from chance. Remove the term or an effect, or check the group column."
            )
        if has_error and not varied[place] and any(term.term.effects.intercept for term in terms):
            raise OddsmithError(
                f"{outcome!r} never changes within a level of {label!r}, so the variance of {texts} has no "
                f"finite estimate. Keep one row for each {label}, and remove the term."
            )


def _survey(shard: Shard) -> tuple[Array, Array]:
    """Half the traces of the products of those matrices, the identity last, and where the outcome varies."""
    structure, y = shard.structure, shard.chunk.response
    weights = np.ones(len(y)) if shard.chunk.weights is None else shard.chunk.weights
    totals = shard.gram(shard.design, np.eye(structure.loaded)[:, :, None] * weights)
    products, sums = np.zeros((structure.size + 1, structure.size + 1)), np.zeros((structure.effects,) * 2)
    varied, example = np.zeros(len(shard.groups)), np.empty(shard.size)
    for grouping, span in enumerate(structure.grouping_spans):
        own = totals[shard.block_places(grouping)]
        add_traces(structure, span, own, own, own, products)
        sums[span, span] = own.sum(axis=0)
        index = shard.of_rows(span.start)
        example[index] = y
        varied[grouping] = (example[index] != y).any()
    products[-1] = products[:, -1] = np.append(sums[structure.entries], weights.sum() * structure.loaded / 2)
    return products, varied


def _is_singular(products: Array, indices: Array) -> bool:
    own = products[indices[:, None], indices]
    lengths = np.sqrt(own.diagonal())
    return not lengths.all() or np.abs(np.linalg.eigvalsh(own / lengths / lengths[:, None])).min() < 1e-11


def _require_distinct(structure: Structure) -> None:
    def columns(place: int) -> set[str]:
        return {name for term in structure.terms if term.grouping == place for name in term.column_names}

    for place in range(1, structure.nested):
        inner, outer = structure.groupings[place - 1 : place + 1]
        if inner.count == outer.count and columns(place - 1) & columns(place):
            raise OddsmithError(
                f"{inner.label!r} and {outer.label!r} divide the rows into the same groups, so their variances "
                "cannot be told apart. Keep one of them."
            )
