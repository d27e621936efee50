"""A model's coefficients as the comparisons that they stand for, with reference levels put back in."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.coding import Subterm
from oddsmith.design.layout import Section
from oddsmith.design.parts import Part, Ratio
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.formula import Term, Variable
from oddsmith.formula.missingness import calls
from oddsmith.inference.prediction.design_rows import is_estimable
from oddsmith.model.assumptions import Assumption
from oddsmith.present.fit_view import FitView
from oddsmith.present.reference_values import combinations_at, reference_values

COEFFICIENT = "Coefficient"
# The section of the formula's own coefficients, where they are one set.
MAIN = "main", ""
_FIGURES = ["estimate", "conf_low", "conf_high", "p_value"]


class Standardised(StrEnum):
    """What is compared between the risks or rates that a model gives the same rows at two values of a term."""

    RATIO = Ratio.RISK.value
    DIFFERENCE = "Risk difference"
    RATE_DIFFERENCE = "Rate difference"

    @property
    def noun(self) -> str:
        """What is predicted: "Risk" or "Rate"."""
        return self.split()[0]


class Condition(NamedTuple):
    """One value of a predictor, within which another's effect is given. Only a level has a `code`."""

    variable: Variable
    code: int | None
    name: str
    value: str


@dataclass(frozen=True, eq=False)
class Effect:
    """One line of a table or a forest plot: a `level` under the factor `name`, or a number of that name.

    `code` is the level's index among the factor's, and `reference` the level that it is compared with.
    `row` is the coefficient's row in the table; a reference level and an aliased column have none.
    The figures are ratios where the part has a name for them, and are for `per` units of a number.
    One that `is_basis` belongs to a column of a spline or polynomial, and means nothing alone.
    One that `is_adjusted_for` has no row because matched sets or absorbed effects explain its whole term.
    One that `is_derived` has figures but no row, since it is a function of several coefficients. It may hold only
    `within` some values of other predictors, or be `standardised`, for the `outcome` level if there are several.
    One with `tested_df` is a joint test of that many coefficients, and has a p-value but no estimate.
    A rate difference is for one unit of person-time, and is shown per `rate_unit`.
    """

    part: Part
    copy: int
    term: Term
    name: str
    level: str | None = None
    code: int | None = None
    reference: str | None = None
    row: int | None = None
    is_basis: bool = False
    is_adjusted_for: bool = False
    is_derived: bool = False
    within: tuple[Condition, ...] = ()
    standardised: Standardised | None = None
    outcome: str | None = None
    tested_df: int | None = None
    per: float = 1.0
    rate_unit: int = 1
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan

    @property
    def is_reference(self) -> bool:
        return self.code == 0 and self.reference is not None

    @property
    def has_estimate(self) -> bool:
        return self.row is not None or self.is_derived

    @property
    def is_product(self) -> bool:
        return len(self.term.variables) > 1

    @property
    def conditions(self) -> str:
        return ", ".join(f"{condition.name} = {condition.value}" for condition in self.within)

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.conditions})" if self.within else self.name

    @property
    def sharing(self) -> list[Term]:
        """The other terms of its part that move when it does."""
        columns = columns_of(self.term)
        return [term for term in self.part.side.terms if term != self.term and columns & columns_of(term)]

    @property
    def is_spread(self) -> bool:
        """Whether it is one of several main effects of a column, as in `age + I(age^2)`."""
        return len(self.term.variables) == 1 and any(len(term.variables) == 1 for term in self.sharing)

    @property
    def is_ratio(self) -> bool:
        if self.standardised:
            return self.standardised is Standardised.RATIO
        return self.part.ratio is not Ratio.NONE

    @property
    def measure(self) -> str:
        return self.standardised or (self.part.ratio if self.is_ratio else COEFFICIENT)

    @property
    def unit(self) -> int:
        """What its figures are multiplied by for a reader, who gets a risk difference in percentage points."""
        return 100 if self.standardised is Standardised.DIFFERENCE else self.rate_unit

    @property
    def shown_measure(self) -> str:
        if self.standardised is Standardised.DIFFERENCE:
            return f"{self.measure}, %"
        return f"{self.measure} per {self.rate_unit:,}" if self.rate_unit > 1 else self.measure

    @property
    def shown_figures(self) -> list[float]:
        return [self.unit * figure for figure in (self.estimate, self.low, self.high)]

    @property
    def null(self) -> float:
        return float(self.is_ratio)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.estimate) and not (self.is_ratio and self.estimate == 0)

    @property
    def section(self) -> tuple[str, str]:
        """The part and the set. Like `key`, it is the same in all models that have it."""
        if self.standardised:
            return "main", self.outcome or ""
        return self.part.name, self.part.sets[self.copy] if self.part.sets else ""

    @property
    def key(self) -> tuple[object, ...]:
        return self.section, self.heading, self.level

    def meaning(self, view: FitView) -> str:
        """What the effect acts on, such as "odds of low = 1"."""
        if self.standardised is Standardised.RATE_DIFFERENCE:
            return f"rate of {view.outcome}"
        if self.standardised:
            return f"risk of {view.event(self.outcome)}"
        sets = tuple(view.level(view.distribution.outcome.name, label) for label in self.part.sets)
        return view.worded.wording.meaning(replace(self.part, sets=sets) if sets else self.part, self.copy)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def effects_of(
    view: FitView,
    ci: str | None = None,
    level: float = 0.95,
    per: Mapping[str, float] | None = None,
    references: Mapping[Variable, float] | None = None,
) -> list[Effect]:
    """Every coefficient of a term, in the order of the table. Intercepts and thresholds are not among them.

    The numbers in `references` are shown as factors, and the other effects are given at their reference values.
    """
    layout = view.problem.model.layout
    references = reference_values(view) if references is None else references
    effects = [
        effect
        for section in layout.sections
        for copy in range(section.part.copies)
        for effect in _effects_of_set(view, section, copy, references)
    ]
    numbers = {effect.term.label for effect in effects if effect.level is None and not effect.is_product}
    steps = require_steps(per, numbers)
    combinations = combinations_at(layout, references)
    tables = {
        ratios: _figures(view, combinations, ratios, ci, level)
        for ratios in {effect.is_ratio for effect in effects}
    }

    def filled(effect: Effect) -> Effect:
        step = math.prod(steps.get(variable.label, 1.0) for variable in effect.term.variables)
        effect = effect if step == 1 else replace(effect, name=with_step(effect.name, step), per=step)
        if effect.row is None:
            return effect
        *figures, p_value = tables[effect.is_ratio][effect.row]
        with np.errstate(over="ignore"):
            estimate, low, high = np.power(figures, step) if effect.is_ratio else np.multiply(figures, step)
        return replace(effect, estimate=estimate, low=low, high=high, p_value=p_value)

    return [filled(effect) for effect in effects]


def _figures(
    view: FitView, combinations: Mapping[int, Array], ratios: bool, ci: str | None, level: float
) -> Array:
    """Each coefficient's `_FIGURES`, or those of the combination that takes its place."""
    figures = view.table(ratios, ci, level).reindex(columns=_FIGURES).to_numpy(float, copy=True)
    if combinations:
        figures[[*combinations]] = combination_figures(
            view, np.array([*combinations.values()]), ratios, ci, level
        )
    return figures


def combination_figures(
    view: FitView, combinations: Array, ratios: bool, ci: str | None, level: float
) -> Array:
    """The `_FIGURES` of each combination of the coefficients. One that is NaN or empty has none.

    Under a penalty they have only their estimates.
    """
    figures = np.full((len(combinations), len(_FIGURES)), np.nan)
    usable = is_estimable(combinations)
    if not view.assumes(Assumption.NO_SHRINKAGE):
        estimates = combinations[usable] @ view.table(False, None, level)["estimate"].to_numpy()
        figures[usable, 0] = np.exp(estimates) if ratios else estimates
    elif usable.any() and (view.converged or view.has_draws):
        options = {"level": level, "exponentiate": ratios} | ({} if ci is None else {"ci": ci})
        table = view.result.test(combinations[usable], **options).table
        figures[usable] = table.reindex(columns=_FIGURES).to_numpy(float)
    return figures


def with_figures(effect: Effect, figures: Iterable[float]) -> Effect:
    estimate, low, high, p_value = map(float, figures)
    return replace(effect, estimate=estimate, low=low, high=high, p_value=p_value)


def with_step(name: str, step: float) -> str:
    return name if step == 1 else f"{name}, per {step:,g}"


def require_steps(per: Mapping[str, float] | None, numbers: Collection[str]) -> Mapping[str, float]:
    if not isinstance(per, Mapping | None):
        raise OddsmithError(
            mention.python_only('per maps numbers to the step that a ratio is for, as in per={"age": 10}.')
        )
    for name, step in (per or {}).items():
        if name not in numbers:
            raise unknown("numeric term", name, sorted(numbers) or ["none"])
        if not isinstance(step, Real) or not 0 < float(step) < math.inf:
            raise OddsmithError(
                f"{mention.option('per')} takes a step above 0 for {name!r}, such as 10, not {step!r}."
            )
    return per or {}


def _effects_of_set(
    view: FitView, section: Section, copy: int, references: Mapping[Variable, float]
) -> Iterator[Effect]:
    """The effects of one set, with no figures yet."""
    part = section.part
    row_of = dict(zip(section.columns.kept.tolist(), section.indices(copy).tolist(), strict=True))
    adjusted_for = set(section.adjusted_for)
    stop = 0
    for subterm in section.columns.coding.subterms:
        start, stop = stop, stop + subterm.width
        term = subterm.term
        if term is None or not part.takes(term):
            continue
        rows = [row_of.get(column) for column in range(start, stop)]
        effect = partial(
            Effect, part, copy, term, is_adjusted_for=adjusted_for.issuperset(range(start, stop))
        )
        if levels := _levels(view, subterm, references):
            names = [view.level(term.label, level) for level in levels]
            has_reference = len(rows) < len(levels)
            reference = names[0] if has_reference else None
            for code, row in enumerate([None, *rows] if has_reference else rows):
                yield effect(view.name(term.label), names[code], code, reference, row)
        else:
            is_basis = any(operand.encoding.suffixes for operand in subterm.operands)
            for cell, row in zip(subterm.cells(), rows, strict=True):
                yield effect(_cell_name(view, subterm, cell), row=row, is_basis=is_basis)


def _levels(view: FitView, subterm: Subterm, references: Mapping[Variable, float]) -> tuple[object, ...]:
    """The levels of a main effect of a factor, or of a number that is shown as one."""
    assert subterm.term is not None
    if len(subterm.term.variables) > 1 or not subterm.operands:
        return ()
    ((encoding, _),) = subterm.operands
    return view.foci[encoding.variable.label].levels if encoding.variable in references else encoding.levels


def _cell_name(view: FitView, subterm: Subterm, cell: tuple[int, ...]) -> str:
    names = []
    for (encoding, _), index in zip(subterm.operands, cell, strict=True):
        label = encoding.variable.label
        name = view.name(label)
        if encoding.levels:
            name += f" = {view.level(label, encoding.levels[index])}"
        names.append(f"{name}[{encoding.suffixes[index]}]" if encoding.suffixes else name)
    return " × ".join(names)


def written_out_curve(view: FitView, terms: Iterable[Term], column: str) -> list[Term]:
    """Those of the `terms` that together make one curve in a column, as `age + I(age^2)` do, if there are several.

    An indicator of the blanks is no part of a curve.
    """
    encodings = view.problem.model.layout.schema.encodings
    pieces = [
        Term((variable,))
        for variable, *others in (term.variables for term in terms)
        if not others and variable.columns == (column,)
        if not (encodings[variable].levels and calls(variable, "is.na"))
    ]
    return pieces if len(pieces) > 1 else []


def term_name(view: FitView, term: Term) -> str:
    """A whole term's name. A spline or polynomial goes by that of its column, unless it has a label of its own."""
    encodings = view.problem.model.layout.schema.encodings
    names = []
    for variable in term.variables:
        name = view.name(variable.label)
        if encodings[variable].suffixes and len(variable.columns) == 1:
            (column,) = variable.columns
            is_unlabelled = name in (variable.label, variable.spelled_with({column: view.name(column)}))
            name = view.name(column) if is_unlabelled else name
        names.append(name)
    return " × ".join(names)


def columns_of(term: Term) -> frozenset[str]:
    return frozenset(name for variable in term.variables for name in variable.columns)


@dataclass(frozen=True, eq=False)
class Line:
    """A line of a table or a forest plot. Headings of sections and of factors have no `effect`."""

    label: str
    style: Literal["plain", "section", "level", "total"]
    effect: Effect | None = None


def outline(effects: Iterable[tuple[FitView, Effect]]) -> Iterator[Line]:
    """Each effect once, however many models have it, under the headings of its section and its factor."""
    # By section, then by heading, then by key.
    sections: dict[object, dict[str, dict[object, Effect]]] = {}
    first_of: dict[object, tuple[FitView, Effect]] = {}
    for view, effect in effects:
        first_of.setdefault(effect.section, (view, effect))
        by_key = sections.setdefault(effect.section, {}).setdefault(effect.heading, {})
        by_key.setdefault(effect.key, effect)
    has_several_measures = len({effect.measure for _, effect in first_of.values()}) > 1
    for section, by_name in sections.items():
        view, first = first_of[section]
        if len(sections) > 1 or section != MAIN:
            heading = capitalised(first.meaning(view))
            yield Line(f"{heading}: {first.measure.lower()}s" if has_several_measures else heading, "section")
        for name, by_key in by_name.items():
            yield from (Line(name, "plain", effect) for effect in by_key.values() if effect.level is None)
            levels = [
                Line(effect.level, "level", effect) for effect in by_key.values() if effect.level is not None
            ]
            if levels:
                yield Line(name, "plain")
                yield from levels
