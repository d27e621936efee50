"""Shards from rows on disk or on a cluster, which are first dealt into partitions by their outermost group.

Only the groups' labels come to the caller.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, pairwise
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Factor, Level, Table
from oddsmith.data.partitions import Listed, Partitions, Result, Usable, added
from oddsmith.data.shuffle import Parcel, buckets_of, shuffled
from oddsmith.design.chunks import Chunk
from oddsmith.design.partitioned import Partitioned
from oddsmith.design.variables import Values
from oddsmith.estimators.multilevel.grouping import (
    GroupedRows,
    Labels,
    combined,
    defined_factors,
    parents,
    require_joint,
    require_several,
    varying_terms,
)
from oddsmith.estimators.multilevel.shard import Shard, Shards
from oddsmith.estimators.multilevel.structure import Grouping, Structure
from oddsmith.formula import GroupTerm, Term, learn
from oddsmith.model.problem import Problem


def dealt_shards(
    problem: Problem, executor: Partitioned
) -> tuple[Structure, Partitions[Shard], tuple[Labels, ...]]:
    """For group terms that are nested as written: each one's variables are among those of the next inner one."""
    require_joint(problem.model)
    terms = problem.formula.right.groups
    groupings, orders = _learnt(terms, executor)
    parcels = executor.chunks.kept(partial(_parcel, groupings, len(executor.chunks)))[0]
    parcels = shuffled(parcels, [range(len(parcels))] * len(parcels))
    parts, found = parcels.replaced(partial(_coded, [len(grouping.variables) for grouping in groupings]))
    parts, found = parts.only([bool(own) for own in found]), list(filter(None, found))
    labels, indices = zip(*map(_ranked, zip(*found, strict=True), orders), strict=True)
    groupings = [replace(g, count=len(own)) for g, own in zip(groupings, labels, strict=True)]
    for grouping in groupings:
        require_several(grouping.label, grouping.count)
    structure = Structure(
        tuple(groupings), varying_terms(problem.model, terms, groupings, executor), len(groupings), True
    )
    bundles, sizes = parts.replaced(partial(_bundle, structure), list(zip(*indices, strict=True)))
    return structure, _Bundled(bundles, sizes), labels


def _learnt(
    terms: Sequence[GroupTerm], executor: Partitioned
) -> tuple[list[Grouping], list[list[Sequence[Level]]]]:
    """The groupings from the innermost out, and the first partition's levels of each of their variables."""
    rows = executor.chunks.through(lambda chunk: Usable(_table(chunk), None, chunk.weights))
    first = rows.only([not place for place in range(len(rows))])
    (template,) = first.map(lambda part: part.table.take(np.zeros(1, np.intp)))
    groupings = [
        Grouping(by.variables, tuple(learn(variable, template, rows) for variable in by.variables), 0)
        for by in sorted(
            dict.fromkeys(Term(term.factors) for term in terms), key=lambda by: -len(by.variables)
        )
    ]
    return groupings, [[factor.levels for factor in grouping.factors(template)] for grouping in groupings]


def _table(chunk: Chunk) -> Table:
    assert chunk.table is not None
    return chunk.table


def _parcel(groupings: Sequence[Grouping], count: int, chunk: Chunk, _: None) -> tuple[Parcel, None]:
    """The chunk's four arrays, then each grouping's variables as labels, since codes differ between partitions."""
    factors = [defined_factors(grouping, _table(chunk)) for grouping in groupings]
    buckets = sum(buckets_of(factor.levels, count)[factor.codes] for factor in factors[-1]) % count
    weights = np.empty((0, len(chunk))) if chunk.weights is None else chunk.weights[None]
    labels = (np.array(factor.levels, object)[factor.codes] for factor in chain(*factors))
    arrays = [chunk.values.numbers, chunk.values.codes, chunk.outcomes, weights, *labels]
    return Parcel.of(np.asarray(buckets), arrays), None


def _coded(
    widths: Sequence[int], parcel: Parcel, _: None
) -> tuple[tuple[Chunk, list[Array]], list[list[Array]]]:
    """The rows with each grouping's codes, counted within this partition, and the labels of those groups."""
    numbers, levels, outcomes, weights, *labels = parcel.arrays
    chunk = Chunk(Values(numbers, levels), outcomes, weights[0] if len(weights) else None)
    codes, found = [], []
    for start, stop in pairwise(np.cumsum([0, *widths])) if len(chunk) else ():
        codes.append(combined([_factor(column, ()) for column in labels[start:stop]])[0])
        examples = parents(codes[-1], np.arange(len(chunk)))
        found.append([column[examples] for column in labels[start:stop]])
    return (chunk, codes), found


def _factor(labels: Array, order: Sequence[Level]) -> Factor:
    """Levels keep the given `order` if that has them all, and are otherwise sorted."""
    codes, levels = pd.factorize(labels)
    factor = Factor(codes, tuple(levels.tolist()))
    if set(order).issuperset(factor.levels):
        return factor.recoded(order)
    return factor.recoded(sorted(factor.levels, key=lambda level: (isinstance(level, str), level)))


def _ranked(found: Sequence[list[Array]], orders: Sequence[Sequence[Level]]) -> tuple[Labels, list[Array]]:
    """One grouping's labels in sorted order, and the places among them of each partition's groups."""
    keys = list(map(_factor, map(np.concatenate, zip(*found, strict=True)), orders))
    indices = combined(keys)[0]
    order, ends = np.argsort(indices), np.cumsum([len(own[0]) for own in found])
    return Labels(tuple(key[order] for key in keys)), np.split(indices, ends[:-1])


def _bundle(
    structure: Structure, part: tuple[Chunk, list[Array]], indices: Sequence[Array]
) -> tuple[list[Shard], int]:
    shards = Shards.of(GroupedRows(structure, part[0], tuple(part[1]), ())).items
    return [
        replace(shard, groups=tuple(own[codes] for own, codes in zip(indices, shard.groups, strict=True)))
        for shard in shards
    ], len(shards)


def _visits(function: Callable[[Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    for shard in shards:
        yield function(shard)
        # A model arrives as a new object in each round, so what is cached under one would only pile up.
        for key in [key for key in shard.cache if not isinstance(key, type)]:
            del shard.cache[key]


class _Bundled(Partitions[Shard]):
    """Shards fit a core's cache, and so are too small for a task each. They lie in bundles of these `sizes`."""

    def __init__(self, bundles: Partitions[list[Any]], sizes: Sequence[int]) -> None:
        self.bundles, self.sizes = bundles, sizes

    def __len__(self) -> int:
        return sum(self.sizes)

    def _split(self, each: Sequence[Any]) -> list[Sequence[Any]]:
        return [each[start:stop] for start, stop in pairwise(np.cumsum([0, *self.sizes]))]

    def map(self, function: Callable[[Shard], Result]) -> Iterator[Result]:
        return chain.from_iterable(self.bundles.map(lambda shards: list(_visits(function, shards))))

    def sum(self, function: Callable[[Shard], Sequence[Any]]) -> list[Any]:
        return self.bundles.sum(lambda shards: added(_visits(function, shards)))

    def replaced(
        self, function: Callable[[Shard, Any], tuple[Any, Result]], extras: Sequence[Any] | None = None
    ) -> tuple[Partitions[Any], list[Result]]:
        def of_bundle(shards: list[Shard], own: Sequence[Any]) -> tuple[list[Any], list[Result]]:
            new, results = Listed(shards).replaced(function, own)
            return list(new.items), results

        bundles, results = self.bundles.replaced(of_bundle, self._split(extras or [None] * len(self)))
        return _Bundled(bundles, self.sizes), list(chain(*results))

    def only(self, wanted: Sequence[bool]) -> "_Bundled":
        marks = self._split(wanted)
        bundles = self.bundles.kept(lambda shards, own: (list(compress(shards, own)), None), marks)[0]
        return _Bundled(bundles.only(list(map(any, marks))), list(filter(None, map(sum, marks))))

    def through(self, function: Callable[[Shard], Any]) -> Partitions[Any]:
        """Built once, so that the new shards keep their caches."""
        return _Bundled(
            self.bundles.kept(lambda shards, _: (list(map(function, shards)), None))[0], self.sizes
        )
