"""A survey's design as its data show it: the strata and sampling units of all the rows, in a domain or not.

A cell is a combination of the strata and clusters of every stage, and so lies in one unit of each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Table, is_missing
from oddsmith.data.partitions import Partitions, Usable
from oddsmith.design.cluster_labels import ClusterCodes, ClusterLabel
from oddsmith.design.rows import as_numbers, refuse_rows
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.model.survey import StageColumns, Survey

# Within a stratum, an fpc may differ by this share through rounding.
_FPC_ROUNDING = 1e-6
# No real survey has so few clusters in all. Public files that number them within strata have two to four codes.
_MOST_REUSED_CODES = 4


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of sampling, with H strata. At a later stage each stratum lies within a unit of the one before.

    Attributes:
        stratum_of_cell, unit_of_cell: (cells,) The latter is None where the units are single rows.
        parent: (H,) The unit of the stage before that holds each stratum, or 0 at the first stage.
        sampled: (H,) How many units were drawn, n.
        fraction: (H,) The sampling fraction f, which is 0 with no fpc.
        reach: (H,) The product of the sampling fractions of the stages before.
    """

    stratum_of_cell: Array
    unit_of_cell: Array | None
    parent: Array
    sampled: Array
    fraction: Array
    reach: Array

    @property
    def multipliers(self) -> Array:
        """Those of the strata's sums of squares: reach × (1 - f) n / (n - 1), where a lone unit divides by 1."""
        return self.reach * (1 - self.fraction) * self.sampled / np.maximum(self.sampled - 1, 1)


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """The stages of a sample.

    Attributes:
        columns: Those whose values label a cell, and `cells` the number of each label.
        used_rows: (cells,) How many rows of each cell are in the domain.
    """

    columns: tuple[str, ...]
    cells: dict[ClusterLabel, int]
    used_rows: Array
    stages: tuple[Stage, ...]
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, survey: Survey, parts: Partitions[Usable]) -> "SampleDesign":
        """From every row of the `parts`. Their usable rows are the domain."""
        named = (name for stage in survey.stages for name in (stage.strata, stage.clusters) if name)
        columns = tuple(dict.fromkeys(named))
        fpc = [stage.fpc for stage in survey.stages if stage.fpc]
        cells, counts = _merged(list(parts.map(partial(_count_cells, columns, fpc))))
        labels = pd.DataFrame(list(cells), columns=list(columns), index=range(len(cells)), dtype=object)
        stages = []
        notes: list[Note] = []
        for stage, stratum_name in _stages(survey.stages, labels, counts):
            stages.append(stage)
            notes += _lonely_notes(stage, stratum_name)
        if stages[0].sampled.sum() < 2 and stages[0].fraction.max() < 1:
            raise OddsmithError("The survey has only one cluster, and standard errors need at least two.")
        first = survey.stages[0]
        if first.clusters and not first.strata and not first.fpc:
            notes += reused_code_notes(first.clusters, int(stages[0].sampled.sum()))
        return cls(columns, cells, counts.used, tuple(stages), tuple(notes))

    def cells_of(self, table: Table) -> tuple[Array, Array]:
        """The cells that some rows lie in, and each row's position among those."""
        clusters = ClusterCodes.of([table.columns[name] for name in self.columns], len(table))
        return np.array([self.cells[label] for label in clusters.labels()], np.intp), clusters.codes

    @property
    def strata(self) -> int:
        return len(self.stages[0].sampled)

    @property
    def clusters(self) -> int:
        """The number of primary sampling units."""
        return int(self.stages[0].sampled.sum())

    @property
    def clusters_in_domain(self) -> int:
        units = self.stages[0].unit_of_cell
        return int(self.used_rows.sum()) if units is None else len(np.unique(units[self.used_rows > 0]))

    def ultimate_clusters(self) -> "SampleDesign":
        """Without the variance within sampled clusters. One that was sure to be drawn keeps its later stages.

        What is left is the variance between the first units that were left to chance. It is zero
        for an estimate that rests on one of them, where the whole design would show a part of the variance.
        """
        stages = tuple(replace(stage, reach=np.floor(stage.reach)) for stage in self.stages)
        return replace(self, stages=stages)

    @property
    def df(self) -> int:
        """Clusters less strata, counting those that hold rows of the domain (Korn and Graubard, 1999).

        Where no stratum has two, the clusters are compared across the strata, as if there were one.
        """
        strata = len(np.unique(self.stages[0].stratum_of_cell[self.used_rows > 0]))
        return self.clusters_in_domain - strata or max(self.clusters_in_domain - 1, 1)


def reused_code_notes(column: str, clusters: int) -> tuple[Note, ...]:
    """For weighted rows whose clusters were named without strata, and are too few to be a survey's own."""
    if clusters > _MOST_REUSED_CODES:
        return ()
    remedy = mention.either(
        f'survey=om.Survey(weights, strata, "{column}")',
        f"--survey-weights, --survey-strata and --survey-clusters {column}",
    )
    advice = (
        "If it numbers the clusters within strata, as in most survey "
        f"files, the errors are wrong until the strata are named too: {remedy}."
    )
    return (Note.advising("survey_design", (column,), f"{column} has only {clusters} values.", advice),)


class _CellCounts(NamedTuple):
    """For each cell its `rows` and how many are `used`, and the least and greatest of each fpc, (fpcs, cells)."""

    rows: Array
    used: Array
    least: Array
    greatest: Array


def _extremes(values: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """The least and the greatest of each row of `values` within each group."""
    least = np.full((len(values), count), np.inf)
    greatest = np.full((len(values), count), -np.inf)
    for row, numbers in enumerate(values):
        np.minimum.at(least[row], groups, numbers)
        np.maximum.at(greatest[row], groups, numbers)
    return least, greatest


def _count_cells(
    columns: Sequence[str], fpc: Sequence[str], part: Usable
) -> tuple[list[ClusterLabel], _CellCounts]:
    table = part.table
    remedy = (
        f"Every row counts in a survey's design, even outside {mention.option('where')}. Fill it in, or "
        "remove the row from the data if it is no part of the sample."
    )
    for name in (*columns, *fpc):
        require_complete(table, name, remedy)
    clusters = ClusterCodes.of([table.columns[name] for name in columns], len(table))
    rows = np.bincount(clusters.codes, minlength=clusters.size)
    used = rows if part.used is None else np.bincount(clusters.codes[part.used], minlength=clusters.size)
    corrections = np.array([_read_fpc(table, name) for name in fpc]).reshape(len(fpc), len(table))
    return clusters.labels(), _CellCounts(rows, used, *_extremes(corrections, clusters.codes, clusters.size))


def require_complete(table: Table, name: str, remedy: str) -> None:
    """Refuse a missing value in a column of the design."""
    missing = is_missing(table.columns[name])
    if missing.any():
        others = f" (and {missing.sum() - 1:,} more)" if missing.sum() > 1 else ""
        raise OddsmithError(f"{name!r} is missing in {table.row(int(missing.argmax()))}{others}. {remedy}")


def require_weights(table: Table, name: str) -> None:
    """Refuse a missing weight, since to drop its row would shrink the population."""
    require_complete(
        table,
        name,
        "Give it a weight, or 0 if it is outside the sample, or leave it out with "
        f"{mention.option('where')}.",
    )


def _read_fpc(table: Table, name: str) -> Array:
    values = as_numbers(table.columns[name], name, "an fpc")
    remedy = "An fpc is the size of a stratum's population, or the fraction of it that was sampled."
    refuse_rows(values < 0, values, table, name, remedy)
    return values


def _merged(
    by_partition: Sequence[tuple[list[ClusterLabel], _CellCounts]],
) -> tuple[dict[ClusterLabel, int], _CellCounts]:
    """The cells of all the partitions, numbered as they appear."""
    cells: dict[ClusterLabel, int] = {}
    numbers = np.array(
        [cells.setdefault(label, len(cells)) for labels, _ in by_partition for label in labels]
    )
    rows, used, least, greatest = (
        np.concatenate(field, axis=-1) for field in zip(*(counts for _, counts in by_partition), strict=True)
    )
    return cells, _CellCounts(
        np.bincount(numbers, rows),
        np.bincount(numbers, used),
        _extremes(least, numbers, len(cells))[0],
        _extremes(greatest, numbers, len(cells))[1],
    )


@dataclass(frozen=True, eq=False)
class _StratumNames:
    """Names the strata of a stage by the `labels` (H, columns) that lead to them."""

    labels: pd.DataFrame

    def __call__(self, stratum: int) -> str:
        parts = [f"{name} = {value}" for name, value in self.labels.iloc[stratum].items()]
        return " and ".join(parts) or "the sample"


def _stages(
    described: Sequence[StageColumns], labels: pd.DataFrame, counts: _CellCounts
) -> Iterator[tuple[Stage, _StratumNames]]:
    """Each stage, from the cells' `labels`."""

    def grouped(names: list[str]) -> ClusterCodes:
        return ClusterCodes.of([labels[name].to_numpy() for name in names], len(labels))

    leading: list[str] = []
    parent_of_cell = np.zeros(len(labels), np.intp)
    reach_of_cell = np.ones(len(labels))
    for number, columns in enumerate(described):
        leading += [columns.strata] if columns.strata else []
        strata = grouped(leading)
        names = _StratumNames(labels[list(dict.fromkeys(leading))].iloc[strata.some_row])
        if columns.clusters:
            leading.append(columns.clusters)
            units = grouped(leading)
            unit_of_cell = units.codes
            sampled = np.bincount(strata.codes[units.some_row]).astype(float)
        else:
            unit_of_cell = None
            sampled = np.bincount(strata.codes, counts.rows)
        fraction = np.zeros(strata.size)
        if columns.fpc:
            least = _extremes(counts.least[number][None], strata.codes, strata.size)[0][0]
            greatest = _extremes(counts.greatest[number][None], strata.codes, strata.size)[1][0]
            fraction = _sampling_fractions(columns.fpc, least, greatest, sampled, names)
        parent = parent_of_cell[strata.some_row]
        yield (
            Stage(strata.codes, unit_of_cell, parent, sampled, fraction, reach_of_cell[strata.some_row]),
            names,
        )
        if unit_of_cell is not None:
            parent_of_cell = unit_of_cell
            reach_of_cell = reach_of_cell * fraction[strata.codes]


def _sampling_fractions(
    column: str, least: Array, greatest: Array, sampled: Array, name: _StratumNames
) -> Array:
    """An fpc that is never above 1 is the fraction itself. Otherwise it is the size of the population."""
    if (varies := least < greatest * (1 - _FPC_ROUNDING)).any():
        stratum = int(varies.argmax())
        raise OddsmithError(
            f"The fpc {column!r} runs from {least[stratum]:g} to {greatest[stratum]:g} within {name(stratum)}. "
            "It must be the same throughout a stratum: correct it, or give the strata."
        )
    if greatest.max() <= 1:
        return greatest
    if (too_small := greatest < sampled * (1 - _FPC_ROUNDING)).any():
        stratum = int(too_small.argmax())
        raise OddsmithError(
            f"The fpc {column!r} gives a population of {greatest[stratum]:g} for {name(stratum)}, which is "
            f"smaller than its sample of {sampled[stratum]:,.0f}. Give the number of units that could be drawn."
        )
    return np.minimum(sampled / greatest, 1.0)


def _lonely_notes(stage: Stage, name: _StratumNames) -> list[Note]:
    """A stratum that was taken whole has no variance, and needs no second unit."""
    lonely = np.flatnonzero((stage.sampled == 1) & (stage.multipliers > 0))
    if not len(lonely):
        return []
    shown = 5
    names = listing([*map(name, lonely[:shown]), *[""] * (len(lonely) - shown)], shown)
    unit = "row" if stage.unit_of_cell is None else "cluster"
    message = (
        f"Only one {unit} was drawn from {names}, so it cannot show the variance there. It is centred at the "
        "grand mean instead. To avoid this, merge similar strata."
    )
    return [Note("lonely_cluster", tuple(name.labels.columns), message)]
