"""The fraction of cases that would not occur without an exposure (Greenland and Drescher, 1993).

With p a row's prediction as it is, and p0 that at the reference level, the fraction is 1 - Σ p0 / Σ p. In a
case-control study p0 is p over the row's odds ratio, which gives the formula of Bruzzi and others (1985) with
fitted cases in place of the observed. Intervals are those of log(1 - fraction).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Level
from oddsmith.design.levels import find_level
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError, listing, require_choice
from oddsmith.families.base import Output
from oddsmith.inference.exposures.exposure_sampling import sampling_variances
from oddsmith.inference.exposures.groups import (
    Group,
    GroupsOf,
    Naming,
    Population,
    at_levels,
    direction,
    exposure_named,
    require_free,
)
from oddsmith.inference.exposures.study_design import require_ratios, uses_odds_ratios
from oddsmith.inference.prediction.averages import Addend, Probe
from oddsmith.inference.prediction.counterfactuals import settings_of
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, ResponseFunction, Rows
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.estimates import Estimates
from oddsmith.uncertainty.quantity import LogComplement

# From the logarithms of the means of p and of p0 to that of their ratio.
_LOG_RATIO = np.array([[-1.0, 1.0]])
# A transform that is worked out again may differ from its first value by this share.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class AttributableFraction:
    """What the user asked of `fit.attributable_fraction`."""

    terms: Sequence[str]
    reference: Level | Mapping[str, Level] | None
    by: Sequence[str]
    among: str
    case_control: bool
    rows: str
    data: Any
    level: float
    naming: Naming

    def __post_init__(self) -> None:
        require_choice("among", self.among, ("all", "exposed"))
        require_choice("rows", self.rows, ("auto", "sampled", "fixed"))
        if not self.terms:
            raise OddsmithError("Name the exposure whose attributable fraction is wanted.")

    def table(self, problem: Problem, averaged: Callable[[GroupsOf], list[Group]]) -> pd.DataFrame:
        """`averaged` works out log(1 - fraction), from the fit's rows or from each imputation's."""
        require_ratios(problem, "An attributable fraction")
        frames = []
        for group in averaged(self._log_ratios):
            variables = group.variables
            labels = {
                "term": ", ".join(self.naming.name(variable.name) for variable in variables),
                "reference": ", ".join(str(self.naming.levels(variable)[0]) for variable in variables),
                "among": self.among,
            }
            measures = {"attributable fraction": group.estimates}
            if np.median(group.estimates.values) > 0:
                measures["prevented fraction"] = group.estimates.combined(-np.eye(1))
            for measure, log_ratio in measures.items():
                frames.append(
                    self.naming.rows(group, labels | {"measure": measure}, self._figures(log_ratio))
                )
        return pd.concat(frames, ignore_index=True)

    def _figures(self, log_ratio: Estimates) -> dict[str, Array]:
        fraction = log_ratio.transformed(lambda x: -np.expm1(x), lambda x: -np.exp(x))
        return fraction.summarise(self.level, LogComplement(), is_skewed=True).columns() | direction(fraction)

    def _log_ratios(self, problem: Problem, predictor: Predictor) -> list[Group]:
        from_odds = uses_odds_ratios(problem, self.case_control)
        if from_odds:
            _require_odds_ratios(predictor)
        variables = [exposure_named(term, problem.model.layout) for term in self.terms]
        require_free(variables, self.by, {})
        population = Population.of(problem, predictor, self.data, self.by, {})
        references = self._references(variables)
        variables = [
            _at_reference(population, variable, references.get(variable.name)) for variable in variables
        ]
        removal = _Removal(predictor, variables, from_odds, only_exposed=self.among == "exposed")
        probes: list[Probe] = [removal.as_observed, removal.without_exposure]
        means = population.averages(probes)
        groups = [
            group._replace(estimates=group.estimates.log().combined(_LOG_RATIO))
            for group in population.groups(means, variables, {})
        ]
        if not self._adds_sampling_variance(population):
            return groups
        variances, df = sampling_variances(population, probes, means)
        by_group = variances[[index for index, _ in population.occupied_strata()]].ravel()
        return [
            group._replace(estimates=group.estimates.with_added_variance(variance, df))
            for group, variance in zip(groups, by_group, strict=True)
        ]

    def _references(self, variables: Sequence[FocalVariable]) -> Mapping[str, Level]:
        names = [variable.name for variable in variables]
        if self.reference is None:
            return {}
        if not isinstance(self.reference, Mapping):
            return dict.fromkeys(names, self.reference)
        by_term = dict(zip(self.terms, names, strict=True))
        references = {by_term.get(name, name): value for name, value in self.reference.items()}
        if others := [name for name in references if name not in names]:
            raise OddsmithError(
                f"A reference is given for {listing(others)}, which is not among the exposures."
            )
        return references

    def _adds_sampling_variance(self, population: Population) -> bool:
        """Rows with an offset are person-time, and often the cells of a table, which are no sample of anything."""
        if not population.are_fitted:
            if self.rows == "sampled":
                raise OddsmithError(
                    mention.python_only("The rows of data are a standard population. Leave out rows.")
                )
            return False
        if population.predictor.uncertainty.samples_rows:
            if self.rows == "fixed":
                raise OddsmithError(f"A survey's rows are a sample. Leave out {mention.option('rows')}.")
            # The design's errors have it already.
            return False
        problem = population.problem
        is_person_time = problem.formula.right.offsets and np.isinf(problem.model.distribution.bounds[1])
        return self.rows == "sampled" or (self.rows == "auto" and not is_person_time)


def _require_odds_ratios(predictor: Predictor) -> None:
    if len(predictor.model.distribution.outputs) > 1:
        raise OddsmithError(
            "In a case-control study, an attributable fraction is for one kind of case. Fit a binary model of "
            "those cases and the controls."
        )
    if predictor.model.direction is not None:
        raise OddsmithError(
            "In a case-control study, an attributable fraction needs finite odds ratios. Merge the levels that "
            f"have only cases or only controls, or use {mention.option('method', 'firth')}."
        )


def _at_reference(population: Population, variable: FocalVariable, reference: Level | None) -> FocalVariable:
    """The variable with its reference level first. A number that has no levels gets that one."""
    variable = population.with_levels(variable)
    if reference is None:
        if not variable.levels:
            option = mention.option("reference", 0, flag="--versus")
            raise OddsmithError(
                f"{variable.name!r} is a number. Say which value stands for no exposure, as in {option}."
            )
        return variable
    if variable.derived is None and not variable.bands:
        (setting, *more) = settings_of(population.problem, {variable.name: reference})
        if more:
            raise OddsmithError(f"{variable.name!r} takes one reference, not {reference!r}.")
        return replace(variable, levels=(setting[variable.name],))
    index = variable.levels.index(find_level(variable.name, variable.levels, reference))
    return replace(variable, levels=(variable.levels[index],), bands=variable.bands[index : index + 1])


@dataclass(frozen=True, eq=False)
class _Removal:
    """The predictions with and without the exposures, each at its first level. It holds no rows."""

    predictor: Predictor
    variables: Sequence[FocalVariable]
    from_odds: bool
    only_exposed: bool

    def as_observed(self, rows: Rows) -> Iterator[Addend]:
        yield PredictionBlock(self.predictor, rows), self._response, self._is_counted(rows)

    def without_exposure(self, rows: Rows) -> Iterator[Addend]:
        unexposed = self._unexposed(rows)
        if self.from_odds:
            block = _WithOddsRatios(self.predictor, rows, unexposed)
            yield block, partial(_over_odds_ratio, self._response), self._is_counted(rows)
        else:
            yield PredictionBlock(self.predictor, unexposed), self._response, self._is_counted(rows)

    @property
    def _response(self) -> ResponseFunction:
        return self.predictor.averaged_response

    def _unexposed(self, rows: Rows) -> Rows:
        return at_levels(self.predictor.model.layout, self.variables, [0] * len(self.variables), {}, rows)

    def _is_counted(self, rows: Rows) -> float | Array:
        """A row is exposed if taking the exposure away changes any of its variables."""
        if not self.only_exposed:
            return 1.0
        unexposed = self._unexposed(rows).values
        has_other_level = (unexposed.codes != rows.values.codes).any(axis=0)
        has_other_number = ~np.isclose(unexposed.numbers, rows.values.numbers, _ROUNDING, 0).all(axis=0)
        return 1.0 * (has_other_level | has_other_number)


class _WithOddsRatios(PredictionBlock):
    """The rows' own predictor, then x'b with and without the exposure, which differ by a log odds ratio."""

    def __init__(self, predictor: Predictor, rows: Rows, unexposed: Rows) -> None:
        super().__init__(predictor, rows)
        layout = predictor.model.layout
        plain = [layout.predictors(version.values, 0, len(rows), None) for version in (rows, unexposed)]
        matrices = [*self.predictors.matrices, *(version.matrices[0] for version in plain)]
        self.predictors = LinearPredictors(matrices, self.predictors.offsets, self.predictors.size)
        # It is these that may not be estimable.
        self.rows = unexposed


def _over_odds_ratio(response: ResponseFunction, eta: Array) -> Iterator[Output]:
    ((probability, gradient, _),) = response(eta[:1])
    inverse = np.exp(eta[2] - eta[1])
    value = probability * inverse
    yield value, np.array([gradient[0] * inverse, -value, value]), np.arange(3)
