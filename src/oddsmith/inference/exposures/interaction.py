"""Interaction on the additive scale, from the ratios R10, R01 and R11 to the risk with neither exposure.

RERI = R11 - R10 - R01 + 1, the attributable proportion is RERI / R11, and the synergy index is
(R11 - 1) / (R10 + R01 - 2) (Rothman, 1986).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Level
from oddsmith.design.layout import Layout
from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.formula.terms import columns_of
from oddsmith.inference.exposures.groups import (
    Group,
    GroupsOf,
    Naming,
    Population,
    at_levels,
    direction,
    exposure_named,
    in_logarithms,
    ratio_columns,
    require_free,
)
from oddsmith.inference.exposures.linear_effects import Coefficients, linear_effects
from oddsmith.inference.exposures.study_design import require_ratios, uses_odds_ratios
from oddsmith.inference.prediction.averages import Addend
from oddsmith.inference.prediction.counterfactuals import Setting, settings_of
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Rows
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.estimates import Estimates
from oddsmith.uncertainty.mover import sum_of_ratios
from oddsmith.uncertainty.quantity import LogRatio

# Each combination takes a pass over the rows.
_MOST_COMBINATIONS = 400
# The logarithms of the ratios within each measure, from those of R10, R01 and R11. The measure is 1 plus the
# first ratio, less the other two.
_RERI = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])
_PROPORTION = np.array([[0.0, 0, -1], [1, 0, -1], [0, 1, -1]])
_SIGNS = np.array([1.0, -1, -1])


@dataclass(frozen=True, eq=False)
class AdditiveInteraction:
    """What the user asked of `fit.additive_interaction`."""

    names: tuple[str, str]
    by: Sequence[str]
    at: Mapping[str, Any] | None
    case_control: bool
    recode: bool
    data: Any
    level: float
    naming: Naming

    def table(
        self,
        problem: Problem,
        coefficients: Callable[[], Coefficients],
        averaged: Callable[[GroupsOf], list[Group]],
    ) -> pd.DataFrame:
        """`averaged` works out the standardised risks, from the fit's rows or from each imputation's."""
        require_ratios(problem, "Additive interaction")
        variables, settings = self._exposures(problem)
        if uses_odds_ratios(problem, self.case_control):
            ratio = Ratio.ODDS
            groups = linear_effects(
                problem, coefficients(), variables, self.by, settings, self.data, _with_levels
            )
        else:
            distribution = problem.model.distribution
            is_risk = distribution.bounds[1] == 1 or distribution.parts[0].ratio is Ratio.RISK
            ratio = Ratio.RISK if is_risk else Ratio.RATE
            groups = averaged(self._log_risks)
        frames = [frame for group in groups for frame in self._frames(group, ratio.lower())]
        return pd.concat(frames, ignore_index=True)

    def _exposures(self, problem: Problem) -> tuple[list[FocalVariable], list[dict[str, Level]]]:
        """The two exposures, with any levels that `at` gives them, and the settings of the other columns."""
        layout = problem.model.layout
        variables = [exposure_named(name, layout) for name in self.names]
        _require_product(layout, *variables)
        settings_of(problem, self.at)
        others = dict(self.at or {})
        for index, variable in enumerate(variables):
            if variable.name in others:
                values = settings_of(problem, {variable.name: others.pop(variable.name)})
                levels = tuple(dict.fromkeys(value[variable.name] for value in values))
                variables[index] = replace(variable, levels=levels)
        settings = settings_of(problem, others)
        require_free(variables, self.by, settings[0])
        return variables, settings

    def _log_risks(self, problem: Problem, predictor: Predictor) -> list[Group]:
        """The mean prediction with all the rows at each combination of the exposures."""
        variables, settings = self._exposures(problem)
        population = Population.of(problem, predictor, self.data, self.by, settings[0])
        variables = [_with_levels(population, variable) for variable in variables]
        cells = list(product(*(range(len(variable.levels)) for variable in variables)))
        if len(cells) > _MOST_COMBINATIONS:
            raise OddsmithError(
                f"The exposures have {len(cells):,} combinations, and the limit is {_MOST_COMBINATIONS}. "
                f"Choose some levels in {mention.option('at')}."
            )
        groups = []
        for setting in settings:
            probes = [partial(_prediction, predictor, variables, cell, setting) for cell in cells]
            groups += population.groups(population.averages(probes), variables, setting)
        return in_logarithms(groups)

    def _frames(self, group: Group, ratio: str) -> Iterator[pd.DataFrame]:
        """Six rows for each pair of levels beyond the references."""
        first, second = group.variables
        of_first, of_second = map(self.naming.levels, group.variables)
        identity = np.eye(len(group.estimates)).reshape(len(first.levels), len(second.levels), -1)
        for i, j in product(range(1, len(first.levels)), range(1, len(second.levels))):
            # Neither exposure, the first alone, the second alone, and both.
            cells = np.array([(0, 0), (i, 0), (0, j), (i, j)])
            if self.recode:
                risks = np.median(
                    group.estimates.combined(identity[*cells.T] - identity[0, 0]).values, axis=0
                )
                cells = cells[np.arange(4) ^ np.nanargmin(risks)]
            log_ratios = group.estimates.combined(identity[*cells[1:].T] - identity[*cells[0]])
            ratios = ratio_columns(
                log_ratios, log_ratios.summarise(self.level).columns() | direction(log_ratios)
            )
            shown = cells[[1, 2, 3, 3, 3, 3]]
            labels = {
                self.naming.heading(first.name): [of_first[k] for k in shown[:, 0]],
                self.naming.heading(second.name): [of_second[k] for k in shown[:, 1]],
                "reference": f"{of_first[cells[0, 0]]}, {of_second[cells[0, 1]]}",
                "measure": [ratio, ratio, ratio, "RERI", "attributable proportion", "synergy index"],
            }
            for variable, highest in zip((first, second), ratios["conf_high"], strict=False):
                if highest < 1:
                    _warn_of_protection(variable.name)
            parts = [ratios, *(_measure(log_ratios, terms, self.level) for terms in (_RERI, _PROPORTION))]
            parts.append(_synergy_index(log_ratios, self.level))
            yield self.naming.rows(
                group, labels, {name: np.hstack([x[name] for x in parts]) for name in ratios}
            )


def _require_product(layout: Layout, first: FocalVariable, second: FocalVariable) -> None:
    if not set(first.columns).isdisjoint(second.columns):
        raise OddsmithError("Additive interaction is between two different exposures. Name another.")
    terms = (term for section in layout.sections for term in section.part.side.terms)
    if not any({*first.columns, *second.columns} <= set(columns_of(term.variables)) for term in terms):
        raise OddsmithError(
            f"The model has no interaction of {first.name} and {second.name}, so their joint effect would follow "
            f"from its link, and not from the data. Fit it with {first.name} * {second.name}."
        )


def _with_levels(population: Population | None, variable: FocalVariable) -> FocalVariable:
    variable = variable if population is None else population.with_levels(variable)
    if len(variable.levels) < 2:
        example = mention.either(f'at={{"{variable.name}": [40, 60]}}', f"--at {variable.name}=40,60")
        raise OddsmithError(
            f"Say which values of {variable.name!r} to compare, the unexposed one first, as in {example}."
        )
    return variable


def _prediction(
    predictor: Predictor,
    variables: Sequence[FocalVariable],
    cell: Sequence[int],
    setting: Setting,
    rows: Rows,
) -> Iterator[Addend]:
    rows = at_levels(predictor.model.layout, variables, cell, setting, rows)
    yield PredictionBlock(predictor, rows), predictor.averaged_response, 1.0


def _warn_of_protection(name: str) -> None:
    message = (
        f"{name} alone is protective, and the measures of additive interaction are meant for harmful exposures. "
        f"{mention.option('recode', True)} takes the combination with the lowest risk as the reference."
    )
    warn(message)


def _measure(log_ratios: Estimates, terms: Array, level: float) -> dict[str, Array]:
    """RERI or the attributable proportion."""
    logarithms = log_ratios.combined(terms)
    total = logarithms.exp().combined(_SIGNS[None]).transformed(lambda x: 1 + x, np.ones_like)
    inference = total.summarise(level, is_skewed=True)
    if inference.statistic is not None and np.isfinite(inference.statistic).all():
        inference = sum_of_ratios(inference, logarithms, _SIGNS, level)
    return inference.columns() | direction(total)


@np.errstate(all="ignore")
def _synergy_index(log_ratios: Estimates, level: float) -> dict[str, Array]:
    """Its interval is that of its logarithm (Hosmer and Lemeshow, 1992).

    It is a ratio of excess risks, and is withheld unless both are positive and neither exposure is clearly
    protective. A draw that has no joint excess counts as 0, and one that has only that as infinite.
    """
    sums = log_ratios.exp().combined(np.array([[0.0, 0, 1], [1, 1, 0]]))
    joint, separate = (sums.values - [1, 2]).T
    values = np.where(separate > 0, np.maximum(joint, 0) / separate, np.where(joint > separate, np.inf, 0))
    is_protective = (log_ratios.summarise(level).conf_high[:2] < 0).any()
    if is_protective or not (np.median(joint) > 0 and np.median(separate) > 0):
        values = np.full(len(values), np.nan)
    jacobian = values[0] * (sums.jacobian[0] / joint[0] - sums.jacobian[1] / separate[0])
    index = Estimates(values[:, None], jacobian[None], np.array([sums.undetermined.any()]), sums.uncertainty)
    columns = index.summarise(level, LogRatio(), is_skewed=True).columns() | direction(index, null=1)
    if np.mean(np.isinf(values)) > (1 - level) / 2 and not sums.undetermined.any():
        columns["conf_high"] = np.array([np.inf])
    return columns
