"""The columns that say what was observed in groups of the rows: sizes, events, person-time and rates."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Column
from oddsmith.data.partitions import Partitions
from oddsmith.design.chunks import Chunk
from oddsmith.design.clusters import Clusters, by_cluster
from oddsmith.formula import Variable
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Observed, Split, cell_codes, observe, rate_unit
from oddsmith.present.rounding import in_column, percents
from oddsmith.present.tables.sheet import TextColumn


class Group(NamedTuple):
    """The rows in which each of some variables has the level of this code. With none, all the rows.

    `event` is the outcome's level whose rows are counted, where that is not the model's one event.
    """

    levels: tuple[tuple[Variable, int], ...] = ()
    event: str | None = None


class Count(NamedTuple):
    """What a group holds. `mean` is the share with the event, the rate per unit of exposure, or the mean outcome.

    It alone allows for sampling weights. What does not apply is NaN.
    """

    rows: float
    clusters: float
    events: float
    exposure: float
    mean: float


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts the groups of one fit. Each set of variables takes one pass over the rows."""

    view: FitView
    _tallied: dict[tuple[Variable, ...], tuple[Observed, Array]] = field(default_factory=dict)

    def count(self, group: Group) -> Count:
        view = self.view
        variables = tuple(variable for variable, _ in group.levels)
        splits = [Split.of_variable(view, variable) for variable in variables]
        if variables not in self._tallied:
            self._tallied[variables] = observe(view, splits), self._cluster_counts(splits)
        observed, clusters = self._tallied[variables]
        cell = 0
        for split, (_, code) in zip(splits, group.levels, strict=True):
            cell = cell * split.count + code
        events = exposure = mean = math.nan
        if not view.outcome_levels:
            mean = observed.rates[cell]
            events = observed.tallies[0, cell] if view.is_count else math.nan
            exposure = observed.counted_exposures[cell] if view.exposure else math.nan
        elif (event := self._event_index(group.event)) is not None:
            events = observed.tallies[event, cell]
            mean = observed.means[event, cell]
        return Count(observed.counts[cell], clusters[cell], events, exposure, mean)

    def _event_index(self, event: str | None) -> int | None:
        distribution = self.view.distribution
        levels = [str(level) for level in distribution.outcome.levels]
        if event in levels:
            return levels.index(event)
        return distribution.outputs[0] if len(distribution.outputs) == 1 else None

    @cached_property
    def _clusters(self) -> tuple[tuple[str, ...], list[Partitions[Clusters]]] | None:
        """The columns of the finest clusters or groups, and the rows by them: once, or for each imputation.

        A survey's clusters are part of its design and no unit of the study, and neither are single rows.
        """
        problem = self.view.problem
        groups = (group.factors for group in problem.formula.right.groups)
        keys = dict.fromkeys(
            [
                *problem.clusterings,
                *(
                    tuple(factor.columns[0] for factor in factors)
                    for factors in groups
                    if all(factor.is_column or factor.is_column_as_factor for factor in factors)
                ),
            ]
        )
        rows = self.view.rows
        columns = problem.model.layout.schema.columns
        finest = None
        most = 0
        for key in keys:
            parts = [by_cluster(version, partial(_key_columns, key), columns) for version in rows.versions]
            if most < (count := sum(parts[0].map(len))) < problem.sample.nobs:
                finest = key, parts
                most = count
        return finest

    @property
    def cluster_name(self) -> str | None:
        return None if self._clusters is None else ":".join(map(self.view.name, self._clusters[0]))

    def _cluster_counts(self, splits: Sequence[Split]) -> Array:
        """How many clusters have a row in each cell."""
        cells = math.prod(split.count for split in splits)
        if self._clusters is None:
            return np.full(cells, np.nan)

        def of_part(clusters: Clusters) -> list[Array]:
            owners = np.repeat(np.arange(len(clusters)), clusters.sizes)
            codes = cell_codes(splits, clusters.chunk)
            pairs = np.sort((owners * cells + codes)[codes >= 0])
            is_first = np.diff(pairs, prepend=-1) > 0
            return [np.bincount(pairs[is_first] % cells, minlength=cells)]

        return np.mean([parts.sum(of_part)[0] for parts in self._clusters[1]], axis=0)

    @cached_property
    def rate_unit(self) -> int:
        return rate_unit(self.view)

    def notes(self) -> Iterator[str]:
        if (name := self.cluster_name) is not None:
            yield f"N counts observations. No. of {name} counts those with any at that level."
        if self.view.exposure:
            yield f"Rates are {self.view.per_exposure(self.rate_unit)}."


def _key_columns(names: Sequence[str], chunk: Chunk) -> list[Column]:
    return [rows_of(chunk).table.columns[name] for name in names]


def count_columns(
    counter: Counter, groups: Sequence[Group | None], outcomes: bool = True
) -> list[TextColumn]:
    """N and, with `outcomes`, whichever of events, exposure and mean apply. A group of None has empty cells."""
    view = counter.view
    counted = [group for group in groups if group is not None]
    if not counted:
        return []
    rows, clusters, events, exposures, means = np.array([*map(counter.count, counted)]).T
    columns = [TextColumn(["N"], whole(rows))]
    if counter.cluster_name is not None:
        columns.append(TextColumn(["No. of", counter.cluster_name], whole(clusters)))
    if view.exposure:
        columns += [
            TextColumn(["Events"], whole(events)),
            TextColumn([view.exposure_name], in_column(exposures.tolist(), 0)),
            TextColumn(
                ["Rate per", f"{counter.rate_unit:,}"], in_column((means * counter.rate_unit).tolist(), 1)
            ),
        ]
    elif outcomes and not (view.outcome_levels or view.has_binary_counts):
        columns.append(TextColumn(["Mean of", view.outcome], in_column(means.tolist(), 2)))
    elif outcomes and not np.isnan(events).any():
        is_binary = len(view.distribution.outputs) == 1
        cells = [
            f"{count} ({share})" for count, share in zip(whole(events), percents(means.tolist()), strict=True)
        ]
        columns.append(TextColumn(["Events" if is_binary else "In that level", "n (%)"], cells))
    return [TextColumn(header, _spread(cells, groups)) for header, cells in columns]


def whole(counts: Iterable[float]) -> list[str]:
    """Weights and imputations can give a count a fraction, which a table does without."""
    return [f"{count:,.0f}" for count in counts]


def _spread(cells: Sequence[str], groups: Sequence[Group | None]) -> list[str]:
    remaining = iter(cells)
    return ["" if group is None else next(remaining) for group in groups]
