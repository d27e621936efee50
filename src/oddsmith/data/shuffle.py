"""Moving rows between partitions, so that those that belong together lie together.

Each row is given a bucket by the hash of its key, and each bucket becomes one partition.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.data.partitions import Partitions

# The most parts into which one round divides a partition. More would make the parts too many and too small.
_FAN = 16


class Bucketed(Protocol):
    """Rows that each have a bucket."""

    def cut(self, wanted: range) -> Self:
        """A copy of the rows in these buckets."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts. Within a bucket they keep their order."""


Rows = TypeVar("Rows", bound=Bucketed)


@dataclass(frozen=True, eq=False)
class Parcel:
    """Arrays with a row of data along their last axis, in the order of the rows' `buckets`."""

    buckets: Array
    arrays: tuple[Array, ...]

    @classmethod
    def of(cls, buckets: Array, arrays: Sequence[Array]) -> Self:
        order = np.argsort(buckets, kind="stable")
        return cls(buckets[order], tuple(array.take(order, axis=-1) for array in arrays))

    def cut(self, wanted: range) -> Self:
        span = slice(*np.searchsorted(self.buckets, [wanted.start, wanted.stop]))
        return type(self)(self.buckets[span].copy(), tuple(array[..., span].copy() for array in self.arrays))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.buckets, *part.arrays) for part in parts), strict=True)
        buckets, *arrays = (np.concatenate(column, axis=-1) for column in columns)
        return cls.of(buckets, arrays)


class _Stage(NamedTuple):
    """A range of `buckets`, and the indices of the partitions that hold its rows so far."""

    buckets: range
    holders: Sequence[int]


def buckets_of(labels: Iterable[Level], count: int) -> Array:
    """A bucket below `count` for each label, which is the same in every process."""
    import pandas as pd

    hashes = pd.util.hash_array(np.array(list(map(str, labels)), object), categorize=False)
    return (hashes % np.uint64(count)).astype(np.int32)


def shuffled(parts: Partitions[Rows], spans: Sequence[range]) -> Partitions[Rows]:
    """A partition for each bucket. `spans` bounds the buckets of each given part. Rows keep their order.

    Each round divides a range of buckets into a few, and joins as many parts, so partitions keep their size.
    """
    stages = [_Stage(_hull(spans), range(len(spans)))]
    while True:
        steps, stages = _next_round(stages, spans)
        spans = [_hull([spans[source] for source in sources]) for sources, _ in steps]
        parts = parts.recombined(
            steps, lambda part, wanted: part.cut(wanted), lambda cuts: cuts[0].joined(cuts)
        )
        if all(len(stage.buckets) == 1 for stage in stages):
            return parts


def _next_round(
    stages: Sequence[_Stage], spans: Sequence[range]
) -> tuple[list[tuple[Sequence[int], range]], list[_Stage]]:
    """The (sources, buckets) of each partition to be made next, and the narrower stages that those form."""
    steps: list[tuple[Sequence[int], range]] = []
    narrower = []
    for wide, holders in stages:
        count = min(_FAN, len(wide))
        for start, stop in pairwise(wide.start + len(wide) * k // count for k in range(count + 1)):
            # Data that are already sorted have few sources for each range, and so need few moves.
            sources = [index for index in holders if spans[index].start < stop and start < spans[index].stop]
            if not sources:
                continue
            # A single bucket is finished now, from all its sources.
            batch_size = count if stop - start > 1 else len(sources)
            batches = [sources[k : k + batch_size] for k in range(0, len(sources), batch_size)]
            narrower.append(_Stage(range(start, stop), range(len(steps), len(steps) + len(batches))))
            steps += [(batch, range(start, stop)) for batch in batches]
    return steps, narrower


def _hull(spans: Sequence[range]) -> range:
    return range(min(span.start for span in spans), max(span.stop for span in spans))
