"""The rows or clusters of a likelihood of independent rows, as the units of a sandwich."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Column
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.cluster_labels import ClusterCodes, ClusterLabel
from oddsmith.estimators.units import IndependentUnits, UnitBlock
from oddsmith.model.blocks import Block, Model

# With more sets of coefficients than this, a row's expected information (K, K) is too costly, and the
# observed one serves. It needs only the few predictors that the row's own level picks.
_MOST_EXPECTED_SETS = 30


@dataclass(frozen=True, eq=False)
class EstimatingFunction:
    """A model's score at the estimate. It holds no rows, so that it can be sent to them.

    `on_boundary` says that some row has a probability of exactly 0, and so an infinite expected information.
    """

    model: Model
    parameters: Array
    has_sampling_weights: bool
    with_information: bool
    on_boundary: bool = False

    @property
    def has_expected_information(self) -> bool:
        sets = sum(part.copies for part in self.model.distribution.parts)
        return not self.on_boundary and (not self.model.picks_sets or sets <= _MOST_EXPECTED_SETS)

    def of_rows(self, block: Block) -> UnitBlock:
        """Each row is a unit, or as many units as its frequency weight says."""
        starts = np.arange(len(block) + 1)
        if block.weights is None or self.has_sampling_weights:
            return self.of_clusters(block, starts)
        return replace(self.of_clusters(replace(block, weights=None), starts), repeats=block.weights)

    def of_clusters(self, block: Block, starts: Array) -> UnitBlock:
        model = self.model
        information: Array | None
        with np.errstate(all="ignore"):
            if (
                self.with_information
                and self.has_expected_information
                and not model.distribution.traits.canonical
            ):
                predictors, gradients = model.score(block, self.parameters)
                information = model.expected_information(block, self.parameters)[1]
            else:
                predictors = block.predictors
                eta = model.linear(predictors, self.parameters)
                _, gradients, information = model.distribution.derivatives(
                    block.y, eta, 1 + self.with_information
                )
        information = block.weighted(information) if self.with_information else None
        return UnitBlock(predictors, block.weighted(gradients), information, starts, np.ones(len(starts) - 1))


@dataclass(frozen=True, eq=False)
class Units(IndependentUnits):
    """The rows of an executor, or its clusters: the rows that agree in all of `columns`."""

    function: EstimatingFunction
    executor: Executor
    columns: tuple[str, ...] = ()

    @property
    def parameter_count(self) -> int:
        return len(self.function.parameters)

    @property
    def are_totalled_in_parts(self) -> bool:
        return bool(self.columns)

    def sum(self, of_blocks: Callable[[Iterator[UnitBlock]], Sequence[Any]]) -> list[Any]:
        function = self.function
        if not self.columns:
            return self.executor.sum(
                lambda chunk: of_blocks(map(function.of_rows, function.model.blocks(chunk)))
            )
        from oddsmith.design.clusters import by_cluster

        clusters = by_cluster(self.executor, partial(_key_columns, self.columns))
        return clusters.sum(lambda part: of_blocks(_whole_clusters(function, part.chunk, part.starts)))

    def count_if_few(self, most: int) -> int | None:
        labels = self._labels(most) if self.columns else range(self.executor.rows)
        return None if labels is None or len(labels) > most else len(labels)

    def totals(self, of_block: Callable[[UnitBlock], Array]) -> Array:
        """A cluster may lie in many chunks. Its parts' results are added, and its rows stay where they are."""
        function = self.function
        if not self.columns:

            def of_rows(chunk: Chunk) -> Array:
                return np.concatenate(
                    [of_block(function.of_rows(block)) for block in function.model.blocks(chunk)]
                )

            return np.concatenate(list(self.executor.map(of_rows)))
        columns = self.columns
        numbering = {label: number for number, label in enumerate(self._known_labels)}

        def of_clusters(chunk: Chunk) -> list[Array]:
            codes, labels = _cluster_codes(chunk, columns, len(numbering))
            assert labels is not None
            numbers = np.array([numbering[label] for label in labels], np.uint16)[codes]
            order = np.argsort(numbers, kind="stable")
            totals = None
            for block in function.model.blocks(chunk.take(order)):
                present, starts = np.unique(numbers[order[block.rows]], return_index=True)
                part = of_block(function.of_clusters(block, np.append(starts, len(block))))
                totals = np.zeros((len(numbering), part.shape[1])) if totals is None else totals
                totals[present] += part
            assert totals is not None
            return [totals]

        return self.executor.sum(of_clusters)[0]

    @cached_property
    def _known_labels(self) -> dict[ClusterLabel, None]:
        """The clusters' labels, once `count_if_few` has found them few."""
        return {}

    def _labels(self, most: int) -> dict[ClusterLabel, None] | None:
        columns = self.columns
        for labels in self.executor.map(lambda chunk: _cluster_codes(chunk, columns, most)[1]):
            self._known_labels.update(dict.fromkeys(labels or ()))
            if labels is None or len(self._known_labels) > most:
                return None
        return self._known_labels


def _key_columns(columns: Sequence[str], chunk: Chunk) -> list[Column]:
    assert chunk.table is not None
    return [chunk.table.columns[name] for name in columns]


def _cluster_codes(
    chunk: Chunk, columns: Sequence[str], most: int
) -> tuple[Array, list[ClusterLabel] | None]:
    """Each row's cluster among those of the chunk, and their labels unless there are more than `most`."""
    clusters = ClusterCodes.of(_key_columns(columns, chunk), len(chunk))
    return clusters.codes, clusters.labels() if clusters.size <= most else None


def _whole_clusters(function: EstimatingFunction, chunk: Chunk, starts: Array) -> Iterator[UnitBlock]:
    """Blocks of about the usual length, each of which ends where a cluster does."""
    usual_starts = [start for start, _ in function.model.spans(len(chunk))]
    for first, last in pairwise(np.unique(np.searchsorted(starts, [*usual_starts, len(chunk)]))):
        block = function.model.block(chunk, int(starts[first]), int(starts[last]))
        yield function.of_clusters(block, starts[first : last + 1] - starts[first])
