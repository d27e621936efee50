"""Shards on disk or on a cluster. One fits a core's cache, and so is too small for a task of its own."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

from oddsmith.data.partitions import Listed, Partitions, Result, added
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import consecutive_slices


class Bundles(Partitions[Shard]):
    """Shards that lie in lists of these `sizes`, one list to a partition."""

    def __init__(self, bundles: Partitions[list[Any]], sizes: Sequence[int]) -> None:
        self.bundles = bundles
        self.sizes = sizes

    def __len__(self) -> int:
        return sum(self.sizes)

    def map(self, function: Callable[[Shard], Result]) -> Iterator[Result]:
        return chain.from_iterable(self.bundles.map(lambda shards: list(_visit(function, shards))))

    def sum(self, function: Callable[[Shard], Sequence[Any]]) -> list[Any]:
        return self.bundles.sum(lambda shards: added(_visit(function, shards)))

    def replaced(
        self, function: Callable[[Shard, Any], tuple[Any, Result]], extras: Sequence[Any] | None = None
    ) -> tuple[Partitions[Any], list[Result]]:
        def of_bundle(shards: list[Shard], their_extras: Sequence[Any]) -> tuple[list[Any], list[Result]]:
            new, results = Listed(shards).replaced(function, their_extras)
            return list(new.items), results

        bundles, results = self.bundles.replaced(of_bundle, self._by_bundle(extras or [None] * len(self)))
        return Bundles(bundles, self.sizes), list(chain(*results))

    def only(self, wanted: Sequence[bool]) -> "Bundles":
        marks = self._by_bundle(wanted)
        bundles = self.bundles.kept(lambda shards, keep: (list(compress(shards, keep)), None), marks)[0]
        sizes = [sum(keep) for keep in marks]
        return Bundles(bundles.only([size > 0 for size in sizes]), [size for size in sizes if size])

    def through(self, function: Callable[[Shard], Any]) -> Partitions[Any]:
        """Built once, so that the new shards keep their caches."""
        bundles = self.bundles.kept(lambda shards, _: (list(map(function, shards)), None))[0]
        return Bundles(bundles, self.sizes)

    def _by_bundle(self, by_shard: Sequence[Any]) -> list[Sequence[Any]]:
        return [by_shard[span] for span in consecutive_slices(self.sizes)]


def _visit(function: Callable[[Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    for shard in shards:
        yield function(shard)
        # A layout arrives as a new object in each round, so its predictors would only pile up.
        shard.predictor_cache.clear()
