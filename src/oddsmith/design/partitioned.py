"""The executor for rows that lie on disk or on other machines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Dataset, Partitions, Result
from oddsmith.data.shuffle import Parcel, buckets_of, shuffled
from oddsmith.design.chunks import Chunk, Executor, Keyed, pooled
from oddsmith.diagnostics import OddsmithError, in_bytes

# The size of a partition of sums by key. Less than one of these is simply brought together.
_KEYED_BYTES = 24_000_000


@dataclass(frozen=True, eq=False)
class Placed:
    """A partition's usable rows, if it has any, which stand at `used` (None for all) among its `labels`."""

    chunk: Chunk | None
    labels: Any
    used: Array | None


class Partitioned(Executor):
    """One chunk for each partition that has usable rows. `sizes` are each partition's given and usable rows."""

    def __init__(
        self, placed: Partitions[Placed], sizes: Sequence[tuple[int, int]], dataset: Dataset
    ) -> None:
        self.placed, self.limit, self.several_files = placed, dataset.limit, dataset.several_files
        self.given, self.rows = map(sum, zip(*sizes, strict=True))
        self.chunks: Partitions[Any] = placed.only([rows > 0 for _, rows in sizes]).through(
            lambda own: own.chunk
        )

    def map(self, function: Callable[[Chunk], Result]) -> Iterator[Result]:
        return self.chunks.map(function)

    def sum(self, function: Callable[[Chunk], Sequence[Any]]) -> list[Any]:
        return self.chunks.sum(function)

    def sum_over_keys(
        self, function: Callable[[Chunk], Keyed], summary: Callable[[Array], Sequence[Any]]
    ) -> list[Any]:
        """Many keys are first dealt into partitions, so that no process holds the sums of them all."""
        keyed, sizes = self.chunks.kept(lambda chunk, _: (own := function(chunk), own[1].nbytes))
        count = -(-sum(sizes) // _KEYED_BYTES)
        if count == 1:
            return list(summary(pooled(keyed.map(lambda own: own))))

        def dealt(own: Keyed, _: None) -> tuple[Parcel, None]:
            return Parcel.of(buckets_of(own[0], count), [own[0], own[1].T]), None

        parcels = shuffled(keyed.replaced(dealt)[0], [range(count)] * len(sizes))
        return parcels.sum(lambda parcel: summary(pooled([(parcel.arrays[0], parcel.arrays[1].T)])))

    def indices(self, width: int) -> tuple[Any, Array | None]:
        """All the labels and the positions of the usable rows, if `width` numbers for each fit in memory."""
        from oddsmith.data.origins import joined_labels

        if (size := 8 * (width + 2) * self.given) > self.limit:
            raise OddsmithError(
                f"A result for each of {self.given:,} rows would take {in_bytes(size)}, and memory_limit is "
                f'{in_bytes(self.limit)}. Raise it, or write predictions to a file: predict(to="out.parquet").'
            )
        labels, own = zip(*self.placed.map(lambda each: (each.labels, each.used)), strict=True)
        starts = np.cumsum([0, *map(len, labels)])
        used = [np.arange(*starts[k : k + 2]) if at is None else starts[k] + at for k, at in enumerate(own)]
        return joined_labels(labels, self.several_files), np.concatenate(used)
