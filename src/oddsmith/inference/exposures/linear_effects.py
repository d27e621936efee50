"""What the levels of an exposure add to the linear predictors, as combinations of the coefficients.

Where the exposure interacts with other predictors, those are averaged over the rows. Otherwise no row is needed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.design.coding import Coding
from oddsmith.design.layout import Layout
from oddsmith.design.variables import Encoding
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.formula import Term
from oddsmith.inference.coefficients import at_limits, stays_finite
from oddsmith.inference.exposures.groups import Group, Population, at_levels
from oddsmith.inference.prediction.counterfactuals import Setting
from oddsmith.inference.prediction.design_rows import CoefficientSet, coefficient_sets, reference_row
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.estimates import Estimates

# Levels × strata × columns. This many take 400 MB.
_MOST_VALUES = 50_000_000


class Coefficients(NamedTuple):
    """A `predictor` without group effects, and the `reported` coefficients, which separation makes infinite."""

    predictor: Predictor
    reported: Array

    def combined(self, weights: Array) -> Estimates:
        """The combinations (q, size) of the reported coefficients. One that separation moves is at its limit."""
        predictor = self.predictor
        layout = predictor.model.layout
        working = layout.working_combinations(weights)
        values = predictor.points[:, : layout.size] @ working.T
        jacobian = predictor.uncertainty.evaluate(
            linearised=lambda point: np.pad(working, [(0, 0), (0, len(point) - layout.size)]),
            at_each=lambda points: working[:, :0],
        )
        undetermined = ~stays_finite(working, predictor.null_directions)
        if undetermined.any():
            limits = at_limits(weights, self.reported)
            values[:, undetermined] = np.where(np.isinf(limits), limits, np.nan)[undetermined]
        return Estimates(values, jacobian, undetermined, predictor.uncertainty)


@dataclass(frozen=True, eq=False)
class LinearEffects(Estimates):
    """The effects of some `design_rows` (K, p), up to a constant. Only their contrasts may be estimable."""

    design_rows: Array
    coefficient_set: CoefficientSet
    coefficients: Coefficients

    @classmethod
    def of(
        cls, coefficients: Coefficients, coefficient_set: CoefficientSet, design_rows: Array
    ) -> "LinearEffects":
        design_rows = design_rows - design_rows[0]
        effects = coefficients.combined(
            coefficient_set.weights(coefficients.predictor.model.layout, design_rows)
        )
        return cls(
            **vars(effects),
            design_rows=design_rows,
            coefficient_set=coefficient_set,
            coefficients=coefficients,
        )

    def combined(self, weights: Array) -> Estimates:
        layout = self.coefficients.predictor.model.layout
        rows = self.coefficient_set.combinations(layout, weights @ self.design_rows)
        is_aliased = np.isnan(rows).any(axis=1)
        contrasts = self.coefficients.combined(np.nan_to_num(rows))
        if is_aliased.any():
            message = (
                "Some comparisons need a coefficient that was dropped as aliased. Those results are NaN."
            )
            warn(message)
            contrasts.values[:, is_aliased] = np.nan
        return contrasts


def linear_effects(
    problem: Problem,
    coefficients: Coefficients,
    variables: Sequence[FocalVariable],
    by: Sequence[str],
    settings: Sequence[Setting],
    data: Any,
    prepared: Callable[[Population | None, FocalVariable], FocalVariable],
) -> list[Group]:
    """The effect of each combination of the variables' levels, the last varying fastest, in each linear predictor.

    A variable gets its levels from `prepared`, which is given the rows if they are needed.
    """
    layout = problem.model.layout
    terms = list(_terms_with(layout, variables))
    sets = list(coefficient_sets(layout, terms))
    # The sets of one section have the same columns.
    first_sets = [of_section for of_section in sets if not of_section.copy]
    names = (*by, *(variable.name for variable in variables))
    factors = [factor for name in names if (factor := _factor_named(layout, name))]
    modifiers = {variable for term in terms for variable in term.variables}
    needs_rows = len(factors) < len(names) or not modifiers <= {factor.variable for factor in factors}
    population = None
    if needs_rows or settings[0] or data is not None:
        population = Population.of(problem, coefficients.predictor, data, by, settings[0])
        strata = list(population.occupied_strata())
    else:
        combinations = product(*(factor.levels for factor in factors[: len(by)]))
        strata = list(enumerate(dict(zip(by, levels, strict=True)) for levels in combinations))
    variables = tuple(prepared(population, variable) for variable in variables)
    count = (strata[-1][0] + 1) * math.prod(len(variable.levels) for variable in variables)
    if count * layout.size > _MOST_VALUES:
        raise OddsmithError(f"That would take {count:,} effects at once. Choose fewer levels or groups.")
    groups = []
    for setting in settings:
        design_rows = {
            first.section: _without_rows(first, factors, variables)
            if population is None
            else _over_rows(first, population, variables, setting)
            for first in first_sets
        }
        for (stratum, keys), of_section in product(strata, sets):
            part = of_section.section.part
            effects = LinearEffects.of(coefficients, of_section, design_rows[of_section.section][:, stratum])
            label = part.sets[of_section.copy] if part.sets else part.name
            groups.append(Group({**setting, **keys}, {"part": label}, variables, effects))
    return groups


def _terms_with(layout: Layout, variables: Sequence[FocalVariable]) -> Iterator[Term]:
    names = {name for variable in variables for name in variable.columns}
    for section in layout.sections:
        for term in section.part.side.terms:
            if any(names.intersection(variable.columns) for variable in term.variables):
                yield term


def _factor_named(layout: Layout, name: str) -> Encoding | None:
    """The factor of this name, if there is one and nothing else in the model uses its columns."""
    encodings = layout.schema.encodings
    for variable, encoding in encodings.items():
        if encoding.levels and variable.label == name:
            others = (other.columns for other in encodings if other != variable)
            return encoding if all(set(variable.columns).isdisjoint(names) for names in others) else None
    return None


def _without_rows(
    coefficient_set: CoefficientSet, factors: Sequence[Encoding], variables: Sequence[FocalVariable]
) -> Array:
    """The design rows (levels, strata, p). The `factors` are those of the strata, and then the variables."""
    schema = coefficient_set.section.columns.coding.schema
    of_strata = [range(len(factor.levels)) for factor in factors[: -len(variables)]]
    of_variables = list(map(_codes, factors[-len(variables) :], variables))
    cells = np.array(list(product(*of_strata, *of_variables)))
    values = reference_row(schema).take(np.zeros(len(cells), np.intp))
    values.codes[[schema.indices[factor.variable] for factor in factors]] = cells.T
    shape = math.prod(map(len, of_strata)), math.prod(map(len, of_variables)), -1
    return coefficient_set.design_rows(values).reshape(shape).swapaxes(0, 1)


def _codes(factor: Encoding, variable: FocalVariable) -> list[int]:
    positions: dict[Level, int] = {level: code for code, level in enumerate(factor.levels)}
    return [positions[level] for level in variable.levels]


def _over_rows(
    coefficient_set: CoefficientSet,
    population: Population,
    variables: Sequence[FocalVariable],
    setting: Setting,
) -> Array:
    """The mean design rows (levels, strata, p). A lone factor takes one pass, however many its levels."""
    layout = population.problem.model.layout
    factor = _factor_named(layout, variables[0].name) if len(variables) == 1 else None
    if factor is None:
        cells = product(*(range(len(variable.levels)) for variable in variables))
        changes = [partial(at_levels, layout, variables, cell, setting) for cell in cells]
        return coefficient_set.mean_design_rows(population.executor, population.strata, changes)
    change = partial(at_levels, layout, [FocalVariable.of_factor(factor)], [len(factor.levels) - 1], setting)
    (at_last,) = coefficient_set.mean_design_rows(population.executor, population.strata, [change])
    return _at_every_level(coefficient_set.section.columns.coding, factor, at_last)[
        _codes(factor, variables[0])
    ]


def _at_every_level(coding: Coding, factor: Encoding, at_last: Array) -> Array:
    """From the mean columns (strata, p) at the factor's last level. Each level has those in its own columns."""
    count = len(factor.levels)
    columns = np.zeros((count, *at_last.shape))
    start = 0
    for subterm in coding.subterms:
        stride = 1
        for operand in subterm.operands:
            if operand.encoding is factor:
                offsets = np.arange(subterm.width)
                levels = offsets // stride % operand.width + operand.first_level
                sources = start + offsets + stride * (count - 1 - levels)
                columns[levels, :, start + offsets] = at_last[:, sources].T
            stride *= operand.width
        start += subterm.width
    return columns
