"""Moving rows between partitions, so that those that belong together lie together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.data.partitions import Partitions

# The most parts into which one step divides a partition. More would make the parts too many and too small.
_FAN = 16


@dataclass(frozen=True, eq=False)
class Parcel:
    """Arrays with a row of data along their last axis, in the order of the rows' `buckets`."""

    buckets: Array
    arrays: tuple[Array, ...]

    @classmethod
    def of(cls, buckets: Array, arrays: Sequence[Array]) -> "Parcel":
        order = np.argsort(buckets, kind="stable")
        return cls(buckets[order], tuple(array.take(order, axis=-1) for array in arrays))

    def cut(self, wanted: range) -> "Parcel":
        span = slice(*np.searchsorted(self.buckets, [wanted.start, wanted.stop]))
        return Parcel(self.buckets[span].copy(), tuple(array[..., span].copy() for array in self.arrays))

    @staticmethod
    def joined(parcels: Sequence["Parcel"]) -> "Parcel":
        columns = zip(*((parcel.buckets, *parcel.arrays) for parcel in parcels), strict=True)
        buckets, *arrays = (np.concatenate(column, axis=-1) for column in columns)
        return Parcel.of(buckets, arrays)


def buckets_of(labels: Iterable[Level], count: int) -> Array:
    """A bucket below `count` for each label, which is the same in every process."""
    import pandas as pd

    hashes = pd.util.hash_array(np.array(list(map(str, labels)), object), categorize=False)
    return (hashes % np.uint64(count)).astype(np.int32)


def shuffled(parcels: Partitions[Parcel], spans: Sequence[range]) -> Partitions[Parcel]:
    """A parcel for each bucket within `spans`, which bound each parcel's own. Rows keep their order.

    Each step divides a range of buckets into a few, and joins as many parts, so parcels keep their size.
    """
    whole = _hull(spans)
    ranges = [(whole, list(range(len(spans))))]
    while True:
        steps: list[tuple[Sequence[int], range]] = []
        narrower, bounds = [], []
        for wide, indices in ranges:
            count = min(_FAN, len(wide))
            for start, stop in pairwise(wide.start + len(wide) * k // count for k in range(count + 1)):
                # Data that are already sorted have few parcels for each range, and so need few moves.
                sources = [at for at in indices if spans[at].start < stop and start < spans[at].stop]
                size = count if stop - start > 1 else len(indices)
                batches = [sources[k : k + size] for k in range(0, len(sources), size)]
                narrower.append((range(start, stop), list(range(len(steps), len(steps) + len(batches)))))
                steps += [(batch, range(start, stop)) for batch in batches]
                bounds += [_hull([spans[at] for at in batch]) for batch in batches]
        parcels = parcels.recombined(steps, Parcel.cut, Parcel.joined)
        ranges, spans = [(wide, indices) for wide, indices in narrower if indices], bounds
        if all(len(wide) == 1 for wide, _ in ranges):
            return parcels


def _hull(spans: Sequence[range]) -> range:
    return range(min(span.start for span in spans), max(span.stop for span in spans))
