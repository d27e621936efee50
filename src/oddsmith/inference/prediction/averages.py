"""Predictions averaged over rows, with their derivatives in the parameters."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, Factor, Level, Table, is_missing
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.variables import Encoding
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.formula import factor_of
from oddsmith.inference.prediction.predictions import CROSSING, NOT_ESTIMABLE, unanswerable
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, ResponseFunction, Rows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.uncertainty.base import Uncertainty
from oddsmith.uncertainty.quantity import Bounded

# What to average for a block of rows: a sum of predictions, each of some block and times some factor.
Addend = tuple[PredictionBlock, ResponseFunction, float | Array]
Probe = Callable[[Rows], Iterable[Addend]]

NO_SLOPE = "a value at which a transform has no slope"
REASONS = (NOT_ESTIMABLE, CROSSING, NO_SLOPE)
# The stratum of the rows that ifelse() or is.na() has kept without a value.
_BLANK = "(missing)"
_MOST_STRATA = 10_000
_MOST_VALUES = 50_000_000


@dataclass(frozen=True, eq=False)
class Strata:
    """The combinations of the levels of some columns, the last varying fastest.

    A name that is among the `factors` stands for that factor of the model, such as `cut(age, 3)`.
    """

    levels: dict[str, tuple[Level, ...]]
    factors: Mapping[str, Encoding] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, by: Sequence[str], executor: Executor, factors: Mapping[str, Encoding]) -> "Strata":
        names = [name for name in by if name not in factors]

        def of_chunk(chunk: Chunk) -> list[tuple[tuple[Level, ...], bool, bool]]:
            table = rows_of(chunk).table
            return [
                (
                    factor_of(table, name).levels[: _MOST_STRATA + 1],
                    isinstance(table.columns[name], Factor),
                    bool(is_missing(table.columns[name]).any()),
                )
                for name in names
            ]

        seen: dict[str, dict[Level, None]] = {name: {} for name in names}
        blanks: dict[str, list[Level]] = {name: [] for name in names}
        for result in executor.map(of_chunk) if names else ():
            for name, (levels, labelled, has_blanks) in zip(names, result, strict=True):
                if has_blanks:
                    blanks[name] = [_BLANK]
                joined = seen[name] | dict.fromkeys(levels)
                seen[name] = joined if labelled else dict.fromkeys(sorted(joined))
            if math.prod(map(len, seen.values())) > _MOST_STRATA:
                raise OddsmithError(
                    f"{mention.option('by', in_fit='--within')} makes more than {_MOST_STRATA:,} groups. "
                    f"Use {mention.option('at')} for chosen values."
                )
        by_name = {
            name: factors[name].levels if name in factors else (*seen[name], *blanks[name]) for name in by
        }
        return cls(by_name, factors=factors)

    @property
    def count(self) -> int:
        return math.prod(map(len, self.levels.values()))

    @property
    def columns(self) -> list[str]:
        """Those that decide a row's stratum, beside the model's own."""
        return [name for name in self.levels if name not in self.factors]

    def codes(self, table: Table) -> Array:
        codes = np.zeros(len(table), np.intp)
        for name, levels in self.levels.items():
            codes = codes * len(levels) + self._positions(table, name)
        return codes

    def _positions(self, table: Table, name: str) -> Array:
        """Among the levels of one column. A blank has the last."""
        if name in self.factors:
            return self.factors[name].codes(table)
        levels = self.levels[name]
        positions = factor_of(table, name).recoded(levels).codes
        return np.where(positions < 0, len(levels) - 1, positions) if levels[-1] == _BLANK else positions

    def sizes(self, executor: Executor) -> Array:
        """How many observations each has."""
        return executor.sum(
            lambda chunk: [np.bincount(self.codes(rows_of(chunk).table), chunk.frequencies, self.count)]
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
    """Averages by (probes, strata, outputs).

    Attributes:
        values: At each of the uncertainty's points, (probes, points, strata, outputs).
        jacobian: Their derivatives, (probes, strata, outputs, P). P is 0 if the uncertainty needs none.
        share_at_limit: The share of the rows whose prediction lies at a limit.
        reasons: Why any value is NaN or, for `CROSSING`, rests on probabilities outside 0 to 1.
        uncertainty: That of the P parameters.
    """

    values: Array
    jacobian: Array
    share_at_limit: Array
    reasons: frozenset[str]
    uncertainty: Uncertainty

    def in_strata(self, strata: slice) -> "Averages":
        return replace(
            self,
            values=self.values[:, :, strata],
            jacobian=self.jacobian[:, strata],
            share_at_limit=self.share_at_limit[:, strata],
        )


def warn_of(reasons: Iterable[str], predictor: Predictor) -> None:
    """A warning for each of the `reasons` of some averages."""
    constraints = predictor.model.distribution.constraints
    for reason in sorted(reasons):
        if reason == CROSSING and constraints:
            problem = (
                f"a predicted probability outside 0 to 1, since {constraints.cause}. They count as they stand, "
                "so the results rest on extrapolation. Check them against those of a plain logit model."
            )
        else:
            problem = f"{reason}. Those results are NaN."
        message = f"Some of the rows that are averaged have {problem}"
        warn(message)


class _Totals:
    """Weighted sums over one chunk's rows, each by (probes, outputs, strata) after any points."""

    def __init__(self, predictor: Predictor, strata: Strata, shape: tuple[int, int, int], width: int) -> None:
        self.predictor = predictor
        self.strata = strata
        self.values = np.zeros((len(predictor.points), *shape))
        self.jacobian = np.zeros((*shape, width))
        self.at_limit = np.zeros(shape)
        self.faults = np.zeros(len(REASONS))

    def add(self, probe: int, addends: Sequence[Addend], codes: Array, counts: Array) -> None:
        """Add a block's rows, which lie in the strata `codes` and stand for `counts` observations."""
        masks = [unanswerable(block) | {NO_SLOPE: np.isnan(factor)} for block, _, factor in addends]
        # A row on a bound passes it on one side of a central difference, which is no extrapolation.
        if np.array([of_addend.pop(CROSSING, False) for of_addend in masks]).all(axis=0).any():
            self.faults[REASONS.index(CROSSING)] = 1
        for (block, response, factor), of_addend in zip(addends, masks, strict=True):
            weights = counts * factor
            for reason, mask in of_addend.items():
                if mask.any():
                    self.faults[REASONS.index(reason)] = 1
                    weights = np.where(mask, np.nan, weights)
            given = probe, block, response, codes, weights
            self.predictor.uncertainty.evaluate(
                linearised=partial(self._add_linearised, *given, counts / len(addends)),
                at_each=partial(self._add_at_each, *given),
            )

    def _add_at_each(
        self,
        probe: int,
        block: PredictionBlock,
        response: ResponseFunction,
        codes: Array,
        weights: Array,
        _: Array,
    ) -> None:
        sums = block.over_draws(response, self.strata.summing(codes, weights))
        self.values[:, probe] += np.concatenate(list(sums))

    def _add_linearised(
        self,
        probe: int,
        block: PredictionBlock,
        response: ResponseFunction,
        codes: Array,
        weights: Array,
        counts: Array,
        point: Array,
    ) -> None:
        strata = self.strata
        for index, output in enumerate(block.outputs(response, point)):
            value, gradient, indices = output
            self.values[0, probe, index] += strata.sums(codes, value, weights)
            if strata.levels:
                block.chosen(indices).add_by_group(gradient * weights, codes, self.jacobian[probe, index])
            else:
                block.chosen(indices).add_transposed(gradient * weights, self.jacobian[probe, index, 0])
            if self.predictor.null_directions is not None:
                slope = Bounded(self.predictor.model.distribution.bounds).slope(value)
                self.at_limit[probe, index] += strata.sums(
                    codes, block.is_undetermined(output, slope), counts
                )


def jacobian_width(predictor: Predictor) -> int:
    return predictor.uncertainty.evaluate(linearised=len, at_each=lambda points: 0)


def require_room(predictor: Predictor, strata: Strata, probes: int) -> None:
    count = probes * len(predictor.model.distribution.outputs) * strata.count
    if count * (jacobian_width(predictor) + len(predictor.points)) > _MOST_VALUES:
        raise OddsmithError(
            f"That would take {count:,} averages at once. Choose fewer terms, or fewer groups in "
            f"{mention.option('by', in_fit='--within')}."
        )


def averages(predictor: Predictor, executor: Executor, strata: Strata, probes: Sequence[Probe]) -> Averages:
    """The mean of each probe over the rows of each stratum, in one pass."""
    width = jacobian_width(predictor)
    shape = len(probes), len(predictor.model.distribution.outputs), strata.count

    def of_chunk(chunk: Chunk) -> list[Array]:
        totals = _Totals(predictor, strata, shape, width)
        sizes = np.zeros(strata.count)
        all_rows = rows_of(chunk)
        counts = chunk.frequencies
        with np.errstate(all="ignore"):
            for span in predictor.spans(len(all_rows), shape[1]):
                rows = all_rows.span(span)
                codes = strata.codes(rows.table)
                sizes += np.bincount(codes, counts[span], strata.count)
                for index, probe in enumerate(probes):
                    totals.add(index, list(probe(rows)), codes, counts[span])
        return [totals.values, totals.jacobian, totals.at_limit, sizes, totals.faults]

    values, jacobian, at_limit, sizes, faults = executor.sum(of_chunk)
    with np.errstate(all="ignore"):
        return Averages(
            (values / sizes).transpose(1, 0, 3, 2),
            (jacobian / sizes[:, None]).transpose(0, 2, 1, 3),
            (at_limit / sizes).transpose(0, 2, 1),
            frozenset(reason for reason, fault in zip(REASONS, faults, strict=True) if fault),
            predictor.uncertainty,
        )
