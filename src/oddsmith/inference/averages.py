"""Predictions averaged over rows, with their derivatives in the parameters."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array, Factor, Level, Table
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import as_factor
from oddsmith.inference.forecast import Forecast, Quantity, Rows, Scene, room
from oddsmith.inference.predictions import CROSSING, NOT_ESTIMABLE, unanswerable
from oddsmith.inference.sources import frequencies, rows_of

# What to average for a block of rows: a sum of predictions, each of some scene and times some factor.
Probe = Callable[[Rows], Iterable[tuple[Scene, Quantity, float | Array]]]

NO_SLOPE = "a value at which a transform has no slope"
REASONS = (NOT_ESTIMABLE, CROSSING, NO_SLOPE)
_MOST_STRATA = 10_000
_MOST_VALUES = 50_000_000


@dataclass(frozen=True, eq=False)
class Strata:
    """The combinations of the levels of some columns, the last varying fastest."""

    levels: dict[str, tuple[Level, ...]]

    @classmethod
    def of(cls, names: Sequence[str], executor: Executor) -> "Strata":
        def of_chunk(chunk: Chunk) -> list[tuple[tuple[Level, ...], bool]]:
            columns = [rows_of(chunk).table.columns[name] for name in names]
            return [(as_factor(c).levels[: _MOST_STRATA + 1], isinstance(c, Factor)) for c in columns]

        found: dict[str, dict[Level, None]] = {name: {} for name in names}
        for result in executor.map(of_chunk) if names else ():
            for name, (levels, labelled) in zip(names, result, strict=True):
                joined = found[name] | dict.fromkeys(levels)
                found[name] = joined if labelled else dict.fromkeys(sorted(joined))
            if math.prod(map(len, found.values())) > _MOST_STRATA:
                raise OddsmithError(f"by makes more than {_MOST_STRATA:,} groups. Use at for chosen values.")
        return cls({name: tuple(levels) for name, levels in found.items()})

    @property
    def count(self) -> int:
        return math.prod(map(len, self.levels.values()))

    def codes(self, table: Table) -> Array:
        codes = np.zeros(len(table), np.intp)
        for name, levels in self.levels.items():
            codes = codes * len(levels) + as_factor(table.columns[name]).recoded(levels).codes
        return codes

    def sizes(self, executor: Executor) -> Array:
        """How many observations each has."""
        return executor.sum(
            lambda chunk: [np.bincount(self.codes(rows_of(chunk).table), frequencies(chunk), self.count)]
        )[0]

    def sums(self, codes: Array, values: Array, weights: Array) -> Array | float:
        return np.bincount(codes, values * weights, self.count) if self.levels else values @ weights


@dataclass(frozen=True, eq=False)
class Averages:
    """`values` (probes, draws, strata, outputs), and for one estimate `jacobian` (probes, strata, outputs, P).

    `loose` (probes, strata, outputs) is the share of the rows whose prediction lies at a limit, and
    `reasons` says why any value is NaN.
    """

    values: Array
    jacobian: Array
    loose: Array
    reasons: frozenset[str]


def averages(forecast: Forecast, executor: Executor, strata: Strata, probes: Sequence[Probe]) -> Averages:
    distribution, points = forecast.model.distribution, forecast.points
    shown, width = distribution.outputs, 0 if forecast.covariance is None else points.shape[1]
    shape = len(probes), len(shown), strata.count
    if math.prod(shape) * (width + len(points)) > _MOST_VALUES:
        raise OddsmithError(
            f"That would take {math.prod(shape):,} averages at once. Choose fewer terms, or fewer groups in by."
        )

    def of_chunk(chunk: Chunk) -> list[Array]:
        values, jacobian = np.zeros((len(points), *shape)), np.zeros((*shape, width))
        loose, sizes, faults = np.zeros(shape), np.zeros(strata.count), np.zeros(len(REASONS))
        whole, counts = rows_of(chunk), frequencies(chunk)
        for span in forecast.spans(len(whole), len(shown)):
            rows, count = whole.span(span), counts[span]
            codes = strata.codes(rows.table)
            sizes += np.bincount(codes, count, strata.count)
            for p, probe in enumerate(probes):
                parts = list(probe(rows))
                for scene, quantity, factor in parts:
                    weights = count * factor
                    masks = unanswerable(scene) | {NO_SLOPE: np.isnan(factor)}
                    for reason, mask in masks.items():
                        if mask.any():
                            faults[REASONS.index(reason)], weights = 1, np.where(mask, np.nan, weights)
                    for d, point in enumerate(points):
                        outputs = scene.outputs(quantity, point)
                        for o, (value, gradient, places) in enumerate(outputs[j] for j in shown):
                            values[d, p, o] += strata.sums(codes, value, weights)
                            if width and strata.levels:
                                scene.chosen(places).add_by_group(gradient * weights, codes, jacobian[p, o])
                            elif width:
                                scene.chosen(places).add_transposed(gradient * weights, jacobian[p, o, 0])
                            if forecast.loose is not None:
                                mask = scene.is_loose(
                                    (value, gradient, places), room(value, distribution.bounds)
                                )
                                loose[p, o] += strata.sums(codes, mask, count) / len(parts)
        return [values, jacobian, loose, sizes, faults]

    def quietly(chunk: Chunk) -> list[Array]:
        with np.errstate(all="ignore"):
            return of_chunk(chunk)

    values, jacobian, loose, sizes, faults = executor.sum(quietly)
    with np.errstate(all="ignore"):
        return Averages(
            (values / sizes).transpose(1, 0, 3, 2),
            (jacobian / sizes[:, None]).transpose(0, 2, 1, 3),
            (loose / sizes).transpose(0, 2, 1),
            frozenset(reason for reason, fault in zip(REASONS, faults, strict=True) if fault),
        )
