"""Predictions averaged over rows, with their derivatives in the parameters."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array, Factor, Level, Table
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula import as_factor
from oddsmith.inference.prediction.predictions import CROSSING, NOT_ESTIMABLE, unanswerable
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Quantity, Rows, room
from oddsmith.inference.prediction.sources import frequencies, rows_of

# What to average for a block of rows: a sum of predictions, each of some scene and times some factor.
Addend = tuple[PredictionBlock, Quantity, float | Array]
Probe = Callable[[Rows], Iterable[Addend]]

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

    def summing(self, codes: Array, weights: Array) -> Callable[[Array], Array]:
        """`sums` for many values at once: from (..., n) to (..., strata)."""
        if not self.levels:
            return lambda values: values @ weights[:, None]
        from scipy.sparse import csr_array

        members = csr_array((weights, (np.arange(len(codes)), codes)), (len(codes), self.count))
        return lambda values: (values.reshape(-1, len(codes)) @ members).reshape(*values.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Averages:
    """`values` (probes, draws, strata, outputs), and for one estimate `jacobian` (probes, strata, outputs, P).

    `null_directions` (probes, strata, outputs) is the share of the rows whose prediction lies at a limit, and
    `reasons` says why any value is NaN.
    """

    values: Array
    jacobian: Array
    null_directions: Array
    reasons: frozenset[str]


class _Totals:
    """Weighted sums over one chunk's rows, each by (probes, outputs, strata) after any draws."""

    def __init__(self, predictor: Predictor, strata: Strata, shape: tuple[int, int, int], width: int) -> None:
        self.predictor, self.strata = predictor, strata
        self.values, self.jacobian = np.zeros((len(predictor.points), *shape)), np.zeros((*shape, width))
        self.null_directions, self.faults = np.zeros(shape), np.zeros(len(REASONS))

    def add(self, probe: int, parts: Sequence[Addend], codes: Array, counts: Array) -> None:
        predictor, strata = self.predictor, self.strata
        for block, quantity, factor in parts:
            weights = counts * factor
            for reason, mask in (unanswerable(block) | {NO_SLOPE: np.isnan(factor)}).items():
                if mask.any():
                    self.faults[REASONS.index(reason)], weights = 1, np.where(mask, np.nan, weights)
            if predictor.covariance is None:
                sums = block.over_draws(quantity, strata.summing(codes, weights))
                self.values[:, probe] += np.concatenate(list(sums))
                continue
            for place, output in enumerate(block.outputs(quantity, predictor.points[0])):
                value, gradient, indices = output
                self.values[0, probe, place] += strata.sums(codes, value, weights)
                if strata.levels:
                    block.chosen(indices).add_by_group(gradient * weights, codes, self.jacobian[probe, place])
                else:
                    block.chosen(indices).add_transposed(gradient * weights, self.jacobian[probe, place, 0])
                if predictor.null_directions is not None:
                    mask = block.is_loose(output, room(value, predictor.model.distribution.bounds))
                    self.null_directions[probe, place] += strata.sums(codes, mask, counts) / len(parts)


def averages(predictor: Predictor, executor: Executor, strata: Strata, probes: Sequence[Probe]) -> Averages:
    width = 0 if predictor.covariance is None else predictor.points.shape[1]
    shape = len(probes), len(predictor.model.distribution.outputs), strata.count
    if math.prod(shape) * (width + len(predictor.points)) > _MOST_VALUES:
        raise OddsmithError(
            f"That would take {math.prod(shape):,} averages at once. Choose fewer terms, or fewer groups in by."
        )

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals, sizes = _Totals(predictor, strata, shape, width), np.zeros(strata.count)
        whole, counts = rows_of(chunk), frequencies(chunk)
        with np.errstate(all="ignore"):
            for span in predictor.spans(len(whole), shape[1]):
                rows = whole.span(span)
                codes = strata.codes(rows.table)
                sizes += np.bincount(codes, counts[span], strata.count)
                for place, probe in enumerate(probes):
                    totals.add(place, list(probe(rows)), codes, counts[span])
        return [totals.values, totals.jacobian, totals.null_directions, sizes, totals.faults]

    values, jacobian, null_directions, sizes, faults = executor.sum(of_chunk)
    with np.errstate(all="ignore"):
        return Averages(
            (values / sizes).transpose(1, 0, 3, 2),
            (jacobian / sizes[:, None]).transpose(0, 2, 1, 3),
            (null_directions / sizes).transpose(0, 2, 1),
            frozenset(reason for reason, fault in zip(REASONS, faults, strict=True) if fault),
        )
