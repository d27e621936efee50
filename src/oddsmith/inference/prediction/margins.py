"""Average effects on the response scale: slopes, differences, ratios and adjusted means."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Level
from oddsmith.design.chunks import Executor
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import OddsmithError, OddsmithWarning, require_choice, unknown
from oddsmith.families.base import Output
from oddsmith.inference.prediction.averages import Addend, Averages, Probe, Strata, averages
from oddsmith.inference.prediction.counterfactuals import (
    FocalVariable,
    at_level,
    foci_of,
    raised,
    settings_of,
    straddling,
    surveyed,
    with_values,
)
from oddsmith.inference.prediction.predictions import CROSSING, unanswerable
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Rows
from oddsmith.inference.prediction.sources import names_in, source_of
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.quantity import Bounded, DenseGradient, Difference, LogRatio, Quantity, Scale

Setting = Mapping[str, Level]
_OWN_COLUMNS = (
    "term",
    "contrast",
    "outcome",
    "estimate",
    "std_error",
    "statistic",
    "p_value",
    "conf_low",
    "conf_high",
)


@dataclass(frozen=True, eq=False)
class Effect:
    """`values` (draws, strata, outputs) with their `jacobian`, and where that says nothing of their error."""

    term: str
    contrast: str
    values: Array
    jacobian: Array
    undetermined: Array


@dataclass(frozen=True, eq=False)
class Probes:
    """What can be averaged at one setting. It holds no rows, so that it can be sent to them."""

    predictor: Predictor
    setting: Setting

    @property
    def _layout(self) -> Layout:
        return self.predictor.model.layout

    def _set(self, rows: Rows) -> Rows:
        return with_values(self._layout.schema, rows, self.setting)

    def _addend(self, rows: Rows, factor: float | Array = 1.0) -> Addend:
        return PredictionBlock(self.predictor, rows), self.predictor.model.distribution.predicted, factor

    def mean(self, rows: Rows) -> Iterator[Addend]:
        yield self._addend(self._set(rows))

    def level(self, focus: FocalVariable, place: int, rows: Rows) -> Iterator[Addend]:
        yield self._addend(at_level(self._layout.schema, self._set(rows), focus, place))

    def one_more(self, focus: FocalVariable, rows: Rows) -> Iterator[Addend]:
        yield self._addend(raised(self._layout.schema, self._set(rows), focus.name, 1.0))

    def slope(self, focus: FocalVariable, rows: Rows) -> Iterator[Addend]:
        rows = self._set(rows)
        low, high, distance = straddling(self._layout, rows, focus)
        if self.predictor.model.distribution.ordered_sets:
            (low, stayed_low), (high, stayed_high) = (self._uncrossed(rows, end) for end in (low, high))
            distance = distance * (2 - stayed_low - stayed_high) / 2
        yield from (self._addend(high, 1 / distance), self._addend(low, -1 / distance))

    def _uncrossed(self, rows: Rows, stepped: Rows) -> tuple[Rows, Array]:
        """A row at which two cuts touch has a slope on one side only, so it takes no step across them."""
        crossed = unanswerable(PredictionBlock(self.predictor, stepped))[CROSSING]
        numbers = np.where(crossed, rows.values.numbers, stepped.values.numbers)
        return Rows(stepped.table, replace(stepped.values, numbers=numbers)), crossed

    def predictor_slope(self, place: int, step: float, rows: Rows) -> Iterator[Addend]:
        block, responses, _ = self._addend(self._set(rows))

        def moved(amount: float, full: Array) -> Iterator[Output]:
            full[place] += amount
            yield from responses(full)

        yield from ((block, partial(moved, amount), 1 / (2 * amount)) for amount in (step, -step))


@dataclass(frozen=True, eq=False)
class _Study:
    """The effects of one `kind` over some rows. `reasons` gathers why any of them are NaN."""

    predictor: Predictor
    executor: Executor
    strata: Strata
    kind: str
    reasons: set[str] = field(default_factory=set)

    def _averages(self, probes: Sequence[Probe]) -> Averages:
        found = averages(self.predictor, self.executor, self.strata, probes)
        self.reasons.update(found.reasons)
        return found

    def effects(self, foci: Sequence[FocalVariable], setting: Setting) -> Iterator[Effect]:
        probes = Probes(self.predictor, setting)
        if not foci:
            found = self._averages([probes.mean])
            yield Effect("", "", found.values[0], found.jacobian[0], found.share_at_limit[0] > 1 - 1e-9)
        shortcuts = self._linear_slopes(foci, probes) if self.kind == "difference" else {}
        for focus in foci:
            if focus.levels:
                each = [partial(probes.level, focus, place) for place in range(len(focus.levels))]
                yield from self._compared(focus, [str(level) for level in focus.levels], each)
            elif self.kind == "ratio":
                names = [focus.name, f"({focus.name} + 1)"]
                yield from self._compared(focus, names, [probes.mean, partial(probes.one_more, focus)])
            else:
                yield shortcuts.get(focus.name) or self._slope(focus, probes)

    def _compared(
        self, focus: FocalVariable, labels: Sequence[str], probes: Sequence[Probe]
    ) -> Iterator[Effect]:
        found = self._averages(probes)
        values, jacobian, at_limit = found.values, found.jacobian, found.share_at_limit
        # Rows that lie at a limit whatever the level add nothing; a level that puts rows there has no error.
        unknowable = (at_limit > at_limit.min(axis=0) + 1e-9) | (at_limit > 1 - 1e-9)
        for k, label in enumerate(labels):
            either = unknowable[k] | unknowable[0]
            if self.kind == "mean":
                yield Effect(focus.name, label, values[k], jacobian[k], unknowable[k])
            elif k and self.kind == "difference":
                contrast = f"{label} - {labels[0]}"
                yield Effect(focus.name, contrast, values[k] - values[0], jacobian[k] - jacobian[0], either)
            elif k:
                logs = jacobian[k] / values[k, 0, ..., None] - jacobian[0] / values[0, 0, ..., None]
                ratios = values[k] / values[0]
                yield Effect(
                    focus.name, f"{label} / {labels[0]}", ratios, ratios[0, ..., None] * logs, either
                )

    def _slope(self, focus: FocalVariable, probes: Probes) -> Effect:
        found, layout = self._averages([partial(probes.slope, focus)]), self.predictor.model.layout
        values, at_limit = found.values[0], found.share_at_limit[0]
        if self.predictor.null_directions is not None:
            free = np.abs(layout.moved(self.predictor.null_directions)).sum(axis=1)
            terms = (
                c.source for c, moves in zip(layout.coefficients, free, strict=True) if moves and c.source
            )
            if any(focus.name in variable.columns for term in terms for variable in term.variables):
                # An infinite coefficient makes a step, which has no slope.
                values = np.where(at_limit > 0, np.nan, values)
        return Effect(focus.name, "slope", values, found.jacobian[0], at_limit > 1 - 1e-9)

    def _linear_slopes(self, foci: Sequence[FocalVariable], probes: Probes) -> dict[str, Effect]:
        """Where a number enters only as itself, its slope is the sum of coefficient × slope in the predictor.

        So one pass for each predictor serves all such numbers, however many there are.
        """
        predictor, layout = self.predictor, self.predictor.model.layout
        if (
            predictor.null_directions is not None
            or predictor.model.distribution.ordered_sets
            or any(layout.aliased())
        ):
            return {}
        entries = _linear_entries(layout, [focus.name for focus in foci if not focus.levels])
        units = [section.part.unit for section in layout.sections for _ in range(section.part.copies)]
        used = sorted({position for own in entries.values() for position in own})
        if not 0 < len(used) <= len(entries):
            return {}
        found = self._averages([partial(probes.predictor_slope, k, 1e-4 * units[k]) for k in used])
        reported, effects = layout.reported(predictor.points.T), {}
        for name, own in entries.items():
            which, indices = [used.index(k) for k in own], np.array([*own.values()])
            values = np.einsum("kd,kdso->dso", reported[indices], found.values[which])
            jacobian = np.einsum("k,ksop->sop", reported[indices, 0], found.jacobian[which])
            if jacobian.size:
                rows = layout.pulled_back(1.0 * (indices[:, None] == np.arange(layout.size)))
                jacobian[..., : layout.size] += np.einsum("kso,kp->sop", found.values[which, 0], rows)
            effects[name] = Effect(name, "slope", values, jacobian, np.zeros(values.shape[1:], bool))
        return effects


def _linear_entries(layout: Layout, names: Sequence[str]) -> dict[str, dict[int, int]]:
    """For each of the columns that enters only as a main effect, its coefficient in each predictor."""
    sides = [section.part.side for section in layout.sections]
    tangled = [v for side in sides for term in side.terms if len(term.variables) > 1 for v in term.variables]
    tangled += [v for side in sides for v in side.offsets]
    tangled += [v for group in sides[0].groups for v in (*group.effects.variables, *group.factors)]
    tangled += [v for v in layout.schema.encodings if v.columns != (v.label,)]
    excluded = {name for variable in tangled for name in variable.columns}
    entries: dict[str, dict[int, int]] = {name: {} for name in names if name not in excluded}
    sets = (section.indices(copy) for section in layout.sections for copy in range(section.part.copies))
    for position, indices in enumerate(sets):
        for place in indices.tolist():
            if (term := layout.coefficients[place].source) and term.label in entries:
                entries[term.label][position] = place
    return entries


def _columns(predictor: Predictor, effect: Effect, kind: str, level: float) -> dict[str, Array]:
    """The figures of an effect's rows: by stratum, then by output."""
    values = effect.values.reshape(len(effect.values), -1)
    bounds = predictor.model.distribution.bounds
    scale: Scale
    if kind == "difference":
        scale = Difference(np.inf if effect.contrast == "slope" else bounds[1] - bounds[0])
    else:
        scale = LogRatio() if kind == "ratio" else Bounded(bounds)
    gradient = DenseGradient(effect.jacobian.reshape(values.shape[1], effect.jacobian.shape[-1]))
    undetermined = effect.undetermined.ravel()
    quantity = Quantity(values, gradient, scale=scale, undetermined=undetermined, is_skewed=kind == "ratio")
    return predictor.uncertainty.summarise(quantity, level).columns()


def _chosen(
    layout: Layout, terms: Sequence[str], kind: str, setting: Setting, executor: Executor
) -> list[FocalVariable]:
    known = foci_of(layout)
    spelt = {v.text: v.label for v in layout.schema.encodings if v.label in known} | {
        name: name for name in known
    }
    if strangers := [term for term in terms if term not in spelt]:
        if ":" in str(strangers[0]):
            raise OddsmithError(
                f"margins takes predictors, not {strangers[0]!r}. To read an interaction, name one of its "
                "predictors and give the other in by or at."
            )
        raise unknown("predictor", strangers[0], known)
    if not terms and kind == "mean" and setting:
        return []
    foci = surveyed([known[spelt[term]] for term in terms] or [*known.values()], executor)
    usable = [f for f in foci if (f.name not in setting if f.levels else kind != "mean")]
    for focus in (focus for focus in foci if terms and focus not in usable):
        if focus.levels:
            raise OddsmithError(f"{focus.name!r} is compared across its levels, so leave it out of at.")
        raise OddsmithError(f"{focus.name!r} is a number. For adjusted means, give its values in at instead.")
    usable = [focus for focus in usable if kind == "mean" or len(focus.levels) != 1]
    if not usable and kind != "mean":
        raise OddsmithError('There is no predictor left to vary. kind="mean" gives the average prediction.')
    return usable


def margins(
    problem: Problem,
    predictor: Predictor,
    terms: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    by: str | Sequence[str] | None,
    kind: str,
    data: Any,
    level: float,
) -> pd.DataFrame:
    require_choice("kind", kind, ("difference", "ratio", "mean"))
    layout, distribution = predictor.model.layout, predictor.model.distribution
    if kind == "ratio" and distribution.bounds[0] < 0:
        raise OddsmithError('Ratios are for probabilities and counts. Use kind="difference".')
    settings, by = settings_of(problem, at), names_in("by", by)
    if both := [name for name in by if name in settings[0]]:
        raise OddsmithError(
            f"{both[0]!r} is in both at and by. at sets it in all rows, by selects rows: keep one."
        )
    held = (*problem.formula.right.columns, *layout.schema.columns, problem.request.cluster)
    if data is None and (absent := [name for name in by if name not in held]):
        raise OddsmithError(
            f"{absent[0]!r} is not in the model, so the fit does not hold it. Give data as well."
        )
    executor = source_of(problem, predictor, data, weighted=True, extra=by).executor
    foci = _chosen(layout, names_in("terms", terms), kind, settings[0], problem.executor or executor)
    study = _Study(predictor, executor, Strata.of(by, executor), kind)
    levels = distribution.outcome.levels
    outcomes = [levels[j] for j in distribution.outputs] if levels else [distribution.outcome.name]
    cells = list(product(*study.strata.levels.values(), outcomes))
    present = np.repeat(study.strata.sizes(executor) > 0, len(outcomes))
    labels, figures = [], []
    with np.errstate(all="ignore"):
        for setting in settings:
            for effect in study.effects(foci, setting):
                labels += [
                    (*setting.values(), *cell[:-1], effect.term, effect.contrast, cell[-1]) for cell in cells
                ]
                figures.append(_columns(predictor, effect, kind, level))
    for reason in sorted(study.reasons):
        message = f"Some of the rows that margins averages have {reason}. Those results are NaN."
        warnings.warn(message, OddsmithWarning, stacklevel=3)
    keys = [f"{name}_" if name in _OWN_COLUMNS else name for name in (*settings[0], *by)]
    table = pd.DataFrame(labels, columns=[*keys, *_OWN_COLUMNS[:3]])
    table = table.assign(**{name: np.concatenate([each[name] for each in figures]) for name in figures[0]})
    return table[np.tile(present, len(figures))].reset_index(drop=True)
