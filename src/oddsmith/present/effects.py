"""A model's coefficients as the comparisons that they stand for, with reference levels put back in."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.coding import Subterm
from oddsmith.design.layout import Section
from oddsmith.design.parts import Part, Ratio
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.formula import RightHandSide, Term, Variable
from oddsmith.inference.testing.variants import variant
from oddsmith.model.problem import Problem
from oddsmith.present.fit_view import FitView
from oddsmith.present.reference_values import combinations_at, reference_values

COEFFICIENT = "Coefficient"
# The section of the formula's own coefficients, where they are one set.
MAIN = "main", ""
_FIGURES = ["estimate", "conf_low", "conf_high", "p_value"]


@dataclass(frozen=True, eq=False)
class Effect:
    """One line of a table or a forest plot: a `level` under the factor `name`, or a number of that name.

    `code` is the level's place among the factor's, and `reference` the level that it is compared with.
    `place` is the coefficient's row in the table; a reference level and an aliased column have none.
    The figures are ratios where the part has a name for them, and are for `per` units of a number.
    One that `is_basis` belongs to a column of a spline or polynomial, and means nothing alone.
    """

    part: Part
    copy: int
    term: Term
    name: str
    level: str | None = None
    code: int | None = None
    reference: str | None = None
    place: int | None = None
    is_basis: bool = False
    per: float = 1.0
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan

    @property
    def is_reference(self) -> bool:
        return self.code == 0 and self.reference is not None

    @property
    def sharing(self) -> list[Term]:
        """The other terms of its part that move when it does."""
        own = columns_of(self.term)
        return [term for term in self.part.side.terms if term != self.term and own & columns_of(term)]

    @property
    def is_spread(self) -> bool:
        """Whether it is one of several main effects of a column, as in `age + I(age^2)`."""
        return len(self.term.variables) == 1 and any(len(term.variables) == 1 for term in self.sharing)

    @property
    def is_ratio(self) -> bool:
        return self.part.ratio is not Ratio.NONE

    @property
    def measure(self) -> str:
        return self.part.ratio if self.is_ratio else COEFFICIENT

    @property
    def null(self) -> float:
        return float(self.is_ratio)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.estimate) and not (self.is_ratio and self.estimate == 0)

    @property
    def section(self) -> tuple[str, str]:
        """The part and the set. Like `key`, it is the same in all models that have it."""
        return self.part.name, self.part.sets[self.copy] if self.part.sets else ""

    @property
    def key(self) -> tuple[object, ...]:
        return self.section, self.name, self.level

    def meaning(self, view: FitView) -> str:
        """What the effect acts on, such as "odds of low = 1"."""
        sets = tuple(view.level(view.distribution.outcome.name, own) for own in self.part.sets)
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
    lines = [
        line
        for section in layout.sections
        for copy in range(section.part.copies)
        for line in _lines(view, section, copy, references)
    ]
    steps = _steps(lines, per)
    combinations = combinations_at(layout, references)
    tables = {
        ratios: _figures(view, combinations, ratios, ci, level)
        for ratios in {line.is_ratio for line in lines}
    }

    def filled(line: Effect) -> Effect:
        step = math.prod(steps.get(variable.label, 1.0) for variable in line.term.variables)
        line = line if step == 1 else replace(line, name=f"{line.name}, per {step:,g}", per=step)
        if line.place is None:
            return line
        *figures, p_value = tables[line.is_ratio][line.place]
        with np.errstate(over="ignore"):
            estimate, low, high = np.power(figures, step) if line.is_ratio else np.multiply(figures, step)
        return replace(line, estimate=estimate, low=low, high=high, p_value=p_value)

    return [filled(line) for line in lines]


def _figures(
    view: FitView, combinations: Mapping[int, Array], ratios: bool, ci: str | None, level: float
) -> Array:
    """Each coefficient's `_FIGURES`, or those of the combination that takes its place."""
    figures = view.table(ratios, ci, level).reindex(columns=_FIGURES).to_numpy(float, copy=True)
    if combinations and (view.converged or view.has_draws):
        options = {"level": level, "exponentiate": ratios} | ({} if ci is None else {"ci": ci})
        table = view.result.test(np.array([*combinations.values()]), **options).table
        figures[[*combinations]] = table.reindex(columns=_FIGURES).to_numpy(float)
    elif combinations:
        figures[[*combinations]] = np.nan
    return figures


def _steps(lines: list[Effect], per: Mapping[str, float] | None) -> Mapping[str, float]:
    if not isinstance(per, Mapping | None):
        raise OddsmithError('per maps numbers to the step that a ratio is for, as in per={"age": 10}.')
    numbers = {line.term.label for line in lines if line.level is None and len(line.term.variables) == 1}
    for name, step in (per or {}).items():
        if name not in numbers:
            raise unknown("numeric term", name, sorted(numbers) or ["none"])
        if not isinstance(step, Real) or not 0 < float(step) < math.inf:
            raise OddsmithError(f"per takes a step above 0 for {name!r}, such as 10, not {step!r}.")
    return per or {}


def _lines(
    view: FitView, section: Section, copy: int, references: Mapping[Variable, float]
) -> Iterator[Effect]:
    part, column = section.part, 0
    indices = dict(zip(section.columns.kept.tolist(), section.indices(copy).tolist(), strict=True))
    for subterm in section.columns.coding.subterms:
        own = [indices.get(column + k) for k in range(subterm.width)]
        column += subterm.width
        if subterm.term is None or not part.takes(subterm.term):
            continue
        if levels := _levels(view, subterm, references):
            label = subterm.term.label
            names = [view.level(label, level) for level in levels]
            reference = names[0] if len(own) < len(levels) else None
            for code, place in enumerate([None] * (len(levels) - len(own)) + own):
                yield Effect(part, copy, subterm.term, view.name(label), names[code], code, reference, place)
        else:
            basis = any(encoding.suffixes for encoding, _ in subterm.operands)
            for cell, place in zip(subterm.cells(), own, strict=True):
                name = _cell_name(view, subterm, cell)
                yield Effect(part, copy, subterm.term, name, place=place, is_basis=basis)


def _levels(view: FitView, subterm: Subterm, references: Mapping[Variable, float]) -> tuple[object, ...]:
    """The levels of a main effect of a factor, or of a number that is shown as one."""
    assert subterm.term is not None
    if len(subterm.term.variables) > 1 or not subterm.operands:
        return ()
    ((encoding, _),) = subterm.operands
    return view.foci[encoding.variable.label].levels if encoding.variable in references else encoding.levels


def _cell_name(view: FitView, subterm: Subterm, cell: tuple[int, ...]) -> str:
    names = []
    for (encoding, _), place in zip(subterm.operands, cell, strict=True):
        label = encoding.variable.label
        name = view.name(label)
        if encoding.levels:
            name += f" = {view.level(label, encoding.levels[place])}"
        names.append(f"{name}[{encoding.suffixes[place]}]" if encoding.suffixes else name)
    return " × ".join(names)


def columns_of(term: Term) -> frozenset[str]:
    return frozenset(name for variable in term.variables for name in variable.columns)


def effects_by_model(
    subjects: Mapping[str, FitView], ci: str | None, level: float, per: Mapping[str, float] | None
) -> dict[str, list[Effect]]:
    """A step is for the models that have its term. One that no model has is refused by the first."""
    terms = {
        name: {term.label for part in view.distribution.parts for term in part.side.terms}
        for name, view in subjects.items()
    }
    found = {}
    for name, view in subjects.items():
        others, steps = set().union(*terms.values()) - terms[name], per
        if isinstance(per, Mapping):
            steps = {term: step for term, step in per.items() if term not in others}
        found[name] = effects_of(view, ci, level, steps)
    return found


@dataclass(frozen=True, eq=False)
class Line:
    """A line of a table or a forest plot. Headings of sections and of factors have no `effect`."""

    label: str
    style: Literal["plain", "section", "level"]
    effect: Effect | None = None


def outline(effects: Iterable[tuple[FitView, Effect]]) -> Iterator[Line]:
    """Each effect once, however many models have it, under the headings of its section and its factor."""
    nested: dict[object, dict[str, dict[object, tuple[FitView, Effect]]]] = {}
    for view, effect in effects:
        named = nested.setdefault(effect.section, {}).setdefault(effect.name, {})
        named.setdefault(effect.key, (view, effect))
    firsts = [next(pair for own in names.values() for pair in own.values()) for names in nested.values()]
    mixed = len({effect.measure for _, effect in firsts}) > 1
    for names, (view, first) in zip(nested.values(), firsts, strict=True):
        if len(nested) > 1 or first.section != MAIN:
            yield Line(capitalised(first.meaning(view)) + f": {first.measure.lower()}s" * mixed, "section")
        for name, own in names.items():
            found = [effect for _, effect in own.values()]
            yield from (Line(name, "plain", effect) for effect in found if effect.level is None)
            if levels := [
                Line(effect.level, "level", effect) for effect in found if effect.level is not None
            ]:
                yield from (Line(name, "plain"), *levels)


def crude_effects(
    view: FitView, ci: str | None, level: float, per: Mapping[str, float] | None
) -> dict[tuple[object, ...], Effect]:
    """By key, each main effect from a model of its columns alone, on the same rows. NaN if that has no fit."""
    view.problem.rows("A crude ratio")
    if view.refit is None:
        raise OddsmithError(
            "Crude ratios are for fits by maximum likelihood, on their own rows. Leave out crude."
        )
    terms = (term for part in view.distribution.parts for term in part.side.terms)
    references = reference_values(view)
    found: dict[tuple[object, ...], Effect] = {}
    for columns in dict.fromkeys(columns_of(term) for term in terms if len(term.variables) == 1):
        try:
            alone = view.refit(_alone(view.problem, columns))
        except OddsmithError:
            continue
        if alone.converged:
            own = {term.label for part in alone.distribution.parts for term in part.side.terms}
            steps = {name: step for name, step in (per or {}).items() if name in own}
            shown = {variable: value for variable, value in references.items() if variable.label in own}
            found |= {effect.key: effect for effect in effects_of(alone, ci, level, steps, shown)}
    return found


def _alone(problem: Problem, columns: frozenset[str]) -> Problem:
    """The model with only the main effects of these columns, in every part. Offsets and groups stay."""

    def narrowed(side: RightHandSide) -> RightHandSide:
        terms = tuple(t for t in side.terms if len(t.variables) == 1 and columns_of(t) == columns)
        # Without an intercept the first factor supplies one, and the others are compared with a reference.
        factors = [t for t in side.terms if len(t.variables) == 1 and encodings[t.variables[0]].levels]
        return replace(
            side, terms=terms, intercept=side.intercept or (bool(factors) and factors[0] not in terms)
        )

    encodings, right, family = (
        problem.model.layout.schema.encodings,
        problem.formula.right,
        problem.family,
    )
    varying = (replace(group, effects=narrowed(group.effects)) for group in right.groups)
    groups = tuple(
        dict.fromkeys(group for group in varying if group.effects.intercept or group.effects.terms)
    )
    sides = problem.family_sides
    family = replace(family, **{option: narrowed(side).text for option, side in sides.items()})  # type: ignore[type-var]
    return variant(problem, family, replace(narrowed(right), groups=groups))
