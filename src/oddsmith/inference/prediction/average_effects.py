"""Average effects by standardisation, with their derivatives in the parameters (Lane and Nelder, 1982).

With m(v) the mean over the rows of the prediction when the focal variable is set to v in them all, a factor has
the adjusted means m(level), and their differences or ratios. A number has the mean of the rows' slopes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.column_types import ColumnTypes
from oddsmith.design.layout import Layout
from oddsmith.design.patterns import by_pattern
from oddsmith.families.base import Output
from oddsmith.formula import Variable
from oddsmith.inference.prediction.averages import Addend, Averages, Probe, Strata, averages, require_room
from oddsmith.inference.prediction.blanks import SplitByBlank, may_be_blank
from oddsmith.inference.prediction.counterfactuals import (
    Setting,
    at_level,
    central_difference,
    increased,
    with_values,
)
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.gridded_rows import GriddedRows
from oddsmith.inference.prediction.large_factors import LevelShifts
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, ResponseFunction, Rows
from oddsmith.inference.prediction.sampled_rows import rows_differ, with_sampled_rows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.uncertainty.base import Uncertainty
from oddsmith.uncertainty.estimates import Estimates

# Shares of the rows that differ by less are equal but for rounding.
SAME_SHARE = 1e-9
# The step of a central difference in a linear predictor, in its natural units. The error is its square.
_PREDICTOR_STEP = 1e-4
# With fewer levels, a pass over the rows for each costs no more than interpolating between them.
_MANY_LEVELS = 40


@dataclass(frozen=True, eq=False)
class AverageEffect:
    """`values` (points, strata, outputs) with their `jacobian` in the parameters of `uncertainty`.

    Those that are `undetermined` have no error.
    """

    term: str
    contrast: str
    values: Array
    jacobian: Array
    undetermined: Array
    uncertainty: Uncertainty
    is_slope: bool = False


@dataclass(frozen=True, eq=False)
class CounterfactualPredictions:
    """What can be averaged at one setting. It holds no rows, so that it can be sent to them."""

    predictor: Predictor
    setting: Setting

    @property
    def _layout(self) -> Layout:
        return self.predictor.model.layout

    def _at_setting(self, rows: Rows) -> Rows:
        return with_values(self._layout.schema, rows, self.setting)

    def _prediction(self, rows: Rows, factor: float | Array = 1.0) -> Addend:
        return PredictionBlock(self.predictor, rows), self.predictor.averaged_response, factor

    def as_set(self, rows: Rows) -> Iterator[Addend]:
        yield self._prediction(self._at_setting(rows))

    def after(self, change: Callable[[Rows], Rows], rows: Rows) -> Iterator[Addend]:
        yield self._prediction(change(self._at_setting(rows)))

    def at_level(self, variable: FocalVariable, index: int, rows: Rows) -> Iterator[Addend]:
        yield self._prediction(at_level(self._layout.schema, self._at_setting(rows), variable, index))

    def one_unit_more(self, variable: FocalVariable, rows: Rows) -> Iterator[Addend]:
        yield self._prediction(increased(self._layout.schema, self._at_setting(rows), variable.name, 1.0))

    def slope(self, variable: FocalVariable, rows: Rows) -> Iterator[Addend]:
        rows = self._at_setting(rows)
        below, above, distance = central_difference(self._layout, rows, variable)
        yield self._prediction(above, 1 / distance)
        yield self._prediction(below, -1 / distance)

    def slope_in_predictor(self, index: int, step: float, rows: Rows) -> Iterator[Addend]:
        """The derivative of the prediction in the linear predictor of this index."""
        block, response, _ = self._prediction(self._at_setting(rows))
        for amount in (step, -step):
            yield block, partial(_shifted, response, index, amount), 1 / (2 * amount)

    def shifted_from_level(self, variable: FocalVariable, index: int, level: int, amount: float) -> Probe:
        """The prediction at a level, with an amount added to the linear predictor of this index."""

        def probe(rows: Rows) -> Iterator[Addend]:
            for block, response, factor in self.at_level(variable, level, rows):
                yield block, partial(_shifted, response, index, amount), factor

        return probe


def _shifted(response: ResponseFunction, index: int, amount: float, eta: Array) -> Iterator[Output]:
    eta[index] += amount
    yield from response(eta)


@dataclass(frozen=True, eq=False)
class Standardisation:
    """The effects of one `kind` over some rows. `reasons` gathers why any of them are NaN, or extrapolated.

    If the rows `are_fitted`, a survey's errors allow for their having been sampled. With `offsets`, which add up
    to the log of a row's person-time, the methods whose names start with `means` give rates.
    """

    predictor: Predictor
    executor: Executor
    strata: Strata
    kind: str
    columns: ColumnTypes
    are_fitted: bool = False
    offsets: Sequence[Variable] = ()
    reasons: set[str] = field(default_factory=set)

    def averages(self, probes: Sequence[Probe]) -> Averages:
        require_room(self.predictor, self.strata, len(probes))
        grid = GriddedRows.of(self.predictor, self.strata)
        rows = self._patterns or self.executor
        gridded = grid.averages(rows, probes) if grid and grid.pays(rows) else None
        means = gridded or averages(self.predictor, rows, self.strata, probes)
        self.reasons.update(means.reasons)
        if self._samples_rows and (
            rows is self.executor or rows_differ(self.predictor, rows, self.strata, probes)
        ):
            return with_sampled_rows(means, self.predictor, self.executor, self.strata, probes)
        return means

    @cached_property
    def _patterns(self) -> Executor | None:
        """The rows merged by their predictors, if those decide a prediction and have few combinations."""
        if not self.predictor.needs_only_predictors:
            return None
        columns = (*self.predictor.model.layout.schema.columns, *self.strata.columns)
        return by_pattern(self.executor, list(dict.fromkeys(columns)), outcomes=False)

    @property
    def _samples_rows(self) -> bool:
        return self.are_fitted and self.predictor.uncertainty.samples_rows

    def _averages_with_value(self, name: str | None, probes: Sequence[Probe]) -> Averages:
        """Over the rows that have a value in the column of this name."""
        if name is None or not may_be_blank(self.predictor.model.layout.schema, name):
            return self.averages(probes)
        halves = replace(self, strata=SplitByBlank.within(self.strata, name))
        return halves.averages(probes).in_strata(slice(None, None, 2))

    def effects(self, variables: Sequence[FocalVariable], setting: Setting) -> Iterator[AverageEffect]:
        """Each variable's effects or, with no variable, the mean prediction."""
        predictions = CounterfactualPredictions(self.predictor, setting)
        if not variables:
            means = self.averages([predictions.as_set])
            yield AverageEffect(
                "", "", means.values[0], means.jacobian[0], _all_at_limit(means)[0], means.uncertainty
            )
        linear_slopes = self._linear_slopes(variables, predictions) if self.kind == "difference" else {}
        for variable in variables:
            name = variable.name
            if variable.levels:
                levels = [str(self.columns.shown(name, level)) for level in variable.levels]
                yield from self._contrasts(name, levels, self.adjusted_means(variable, predictions))
            elif self.kind == "ratio":
                pair: list[Probe] = [predictions.as_set, partial(predictions.one_unit_more, variable)]
                means = self._averages_with_value(name, pair)
                yield from self._contrasts(name, [name, f"({name} + 1)"], means)
            else:
                yield linear_slopes.get(name) or self._slope(variable, predictions)

    def means_at_levels(self, variable: FocalVariable) -> Estimates:
        """The adjusted means, by level, then stratum, then output."""
        means = self.adjusted_means(variable, CounterfactualPredictions(self.predictor, {}))
        return _as_estimates(self._per_person_time(means, None))

    def means_after(self, changes: Sequence[Callable[[Rows], Rows]], number: str | None = None) -> Estimates:
        """The mean predictions once the rows are changed: by change, then stratum, then output.

        If the changes are to one `number`, they are averaged over the rows that have a value of it.
        """
        predictions = CounterfactualPredictions(self.predictor, {})
        probes = [partial(predictions.after, change) for change in changes]
        return _as_estimates(self._per_person_time(self._averages_with_value(number, probes), number))

    def means_after_steps(self, steps: Mapping[str, float]) -> Estimates:
        """`means_after` for the rows as they are, and then with a step added to each number in turn."""
        layout = self.predictor.model.layout
        increases = (
            partial(increased, layout.schema, name=name, amount=step) for name, step in steps.items()
        )
        changes: list[Callable[[Rows], Rows]] = [_unchanged, *increases]
        grid = None if self._samples_rows else GriddedRows.of(self.predictor, self.strata)
        rows = self._patterns or self.executor
        if (
            grid
            and grid.pays(rows, len(changes))
            and len(_linear_coefficients(layout, [*steps])) == len(steps)
        ):
            as_they_are = CounterfactualPredictions(self.predictor, {}).as_set
            if means := grid.shifted_means(rows, as_they_are, changes):
                return _as_estimates(self._per_person_time(means, None))
        return self.means_after(changes, next(iter(steps)) if len(steps) == 1 else None)

    def _per_person_time(self, means: Averages, number: str | None) -> Averages:
        """Over that of the rows which have a value of any `number`."""
        if not self.offsets:
            return means
        offsets = [self.predictor.model.layout.schema.indices[variable] for variable in self.offsets]
        strata = self.strata if number is None else SplitByBlank.within(self.strata, number)

        def of_chunk(chunk: Chunk) -> list[Array]:
            codes = strata.codes(rows_of(chunk).table)
            times = np.exp(chunk.values.numbers[offsets].sum(axis=0))
            return [np.bincount(codes, chunk.frequencies * of_rows, strata.count) for of_rows in (1, times)]

        sizes, totals = (sums[:: 1 if number is None else 2] for sums in self.executor.sum(of_chunk))
        with np.errstate(invalid="ignore"):
            factors = (sizes / totals)[:, None]
        return replace(means, values=means.values * factors, jacobian=means.jacobian * factors[..., None])

    def adjusted_means(self, variable: FocalVariable, predictions: CounterfactualPredictions) -> Averages:
        count = len(variable.levels)
        units = _units(self.predictor.model.layout)
        grid = None if self._samples_rows else GriddedRows.of(self.predictor, self.strata)
        rows = self._patterns or self.executor
        if grid and grid.pays(rows, count):
            at_first_level = partial(predictions.at_level, variable, 0)
            if means := grid.adjusted_means(rows, variable, at_first_level):
                return means
        if count > _MANY_LEVELS and (index := self._shifted_predictor(variable)) is not None:
            shifts = LevelShifts.of(self.predictor, self.executor, variable, index, units[index])
            if means := shifts.adjusted_means(
                partial(predictions.shifted_from_level, variable), self.averages
            ):
                return means
        return self.averages(
            [partial(predictions.at_level, variable, k) for k in range(len(variable.levels))]
        )

    def _shifted_predictor(self, variable: FocalVariable) -> int | None:
        """The index of a linear predictor, if all that the factor does is to shift that one."""
        model = self.predictor.model
        if model.distribution.constraints or any(model.layout.aliased()) or len(self.predictor.points) > 1:
            return None
        indices = _linear_coefficients(model.layout, [variable.name]).get(variable.name, {})
        return next(iter(indices)) if len(indices) == 1 and variable.derived is None else None

    def _contrasts(self, name: str, labels: Sequence[str], means: Averages) -> Iterator[AverageEffect]:
        """The means, or each later one against the first."""
        values = means.values
        jacobian = means.jacobian
        undetermined = undetermined_means(means)
        effect = partial(AverageEffect, name, uncertainty=means.uncertainty)
        for k, label in enumerate(labels):
            either = undetermined[k] | undetermined[0]
            if self.kind == "mean":
                yield effect(label, values[k], jacobian[k], undetermined[k])
            elif k and self.kind == "difference":
                contrast = f"{label} - {labels[0]}"
                yield effect(contrast, values[k] - values[0], jacobian[k] - jacobian[0], either)
            elif k:
                ratios = values[k] / values[0]
                of_logarithm = jacobian[k] / values[k, 0, ..., None] - jacobian[0] / values[0, 0, ..., None]
                contrast = f"{label} / {labels[0]}"
                yield effect(contrast, ratios, ratios[0, ..., None] * of_logarithm, either)

    def _slope(self, variable: FocalVariable, predictions: CounterfactualPredictions) -> AverageEffect:
        means = self._averages_with_value(variable.name, [partial(predictions.slope, variable)])
        values = means.values[0]
        if variable.name in self._columns_with_infinite_coefficients():
            # An infinite coefficient makes a step, which has no slope.
            values = np.where(means.share_at_limit[0] > 0, np.nan, values)
        undetermined = _all_at_limit(means)[0]
        return AverageEffect(
            variable.name, "slope", values, means.jacobian[0], undetermined, means.uncertainty, is_slope=True
        )

    def _columns_with_infinite_coefficients(self) -> set[str]:
        if self.predictor.null_directions is None:
            return set()
        layout = self.predictor.model.layout
        moved = np.flatnonzero(layout.reported_directions(self.predictor.null_directions).any(axis=1))
        terms = filter(None, (layout.coefficients[index].formula_term for index in moved.tolist()))
        return {name for term in terms for variable in term.variables for name in variable.columns}

    def _linear_slopes(
        self, variables: Sequence[FocalVariable], predictions: CounterfactualPredictions
    ) -> dict[str, AverageEffect]:
        """The slopes of numbers that enter only as themselves, by the chain rule: Σ_k β_k mean(dμ / dη_k).

        So one pass for each linear predictor serves all such numbers, however many there are.
        """
        predictor = self.predictor
        layout = predictor.model.layout
        if predictor.null_directions is not None or any(layout.aliased()):
            return {}
        coefficients = _linear_coefficients(
            layout, [variable.name for variable in variables if not variable.levels]
        )
        used = sorted({k for by_predictor in coefficients.values() for k in by_predictor})
        if not 0 < len(used) <= len(coefficients):
            return {}
        units = _units(layout)
        slopes = self.averages(
            [partial(predictions.slope_in_predictor, k, _PREDICTOR_STEP * units[k]) for k in used]
        )
        reported = layout.reported(predictor.points.T)
        effects = {}
        for name, by_predictor in coefficients.items():
            probes = [used.index(k) for k in by_predictor]
            indices = np.array([*by_predictor.values()])
            values = np.einsum("kd,kdso->dso", reported[indices], slopes.values[probes])
            jacobian = np.einsum("k,ksop->sop", reported[indices, 0], slopes.jacobian[probes])
            if jacobian.size:
                of_coefficients = layout.working_combinations(
                    1.0 * (indices[:, None] == np.arange(layout.size))
                )
                jacobian[..., : layout.size] += np.einsum(
                    "kso,kp->sop", slopes.values[probes, 0], of_coefficients
                )
            undetermined = np.zeros(values.shape[1:], bool)
            effects[name] = AverageEffect(
                name, "slope", values, jacobian, undetermined, slopes.uncertainty, is_slope=True
            )
        return effects


def _unchanged(rows: Rows) -> Rows:
    return rows


def _units(layout: Layout) -> list[float]:
    """The natural unit of each linear predictor."""
    return [section.part.unit for section in layout.sections for _ in range(section.part.copies)]


def _all_at_limit(means: Averages) -> Array:
    return means.share_at_limit > 1 - SAME_SHARE


def undetermined_means(means: Averages) -> Array:
    """Rows that lie at a limit whatever the level add nothing; a level that puts rows there has no error."""
    adds_limits = means.share_at_limit > means.share_at_limit.min(axis=0) + SAME_SHARE
    return adds_limits | _all_at_limit(means)


def _as_estimates(means: Averages) -> Estimates:
    undetermined = undetermined_means(means).ravel()
    values = means.values.swapaxes(0, 1).reshape(-1, len(undetermined))
    jacobian = means.jacobian.reshape(len(undetermined), means.jacobian.shape[-1])
    return Estimates(values, jacobian, undetermined, means.uncertainty)


def _linear_coefficients(layout: Layout, names: Sequence[str]) -> dict[str, dict[int, int]]:
    """For each of these columns that enters only as a main effect, its coefficient in each linear predictor."""
    sides = [section.part.side for section in layout.sections]
    interactions = [term for side in sides for term in side.terms if len(term.variables) > 1]
    other_uses = [
        *(variable for term in interactions for variable in term.variables),
        *(variable for side in sides for variable in side.offsets),
        *(variable for group in sides[0].groups for variable in (*group.effects.variables, *group.factors)),
        *(variable for variable in layout.schema.encodings if variable.columns != (variable.label,)),
    ]
    excluded = {name for variable in other_uses for name in variable.columns}
    coefficients: dict[str, dict[int, int]] = {name: {} for name in names if name not in excluded}
    sets = (section.indices(copy) for section in layout.sections for copy in range(section.part.copies))
    for predictor, indices in enumerate(sets):
        for index in indices.tolist():
            term = layout.coefficients[index].formula_term
            if term is not None and term.label in coefficients:
                coefficients[term.label][predictor] = index
    return coefficients
