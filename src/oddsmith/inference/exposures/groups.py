"""What the methods on exposures share: the rows that they average over, and tables of labelled estimates."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Level
from oddsmith.design.chunks import Executor
from oddsmith.design.column_types import ColumnTypes
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import OddsmithError
from oddsmith.formula.cutting import worded_interval
from oddsmith.inference.prediction.average_effects import (
    CounterfactualPredictions,
    Standardisation,
    undetermined_means,
)
from oddsmith.inference.prediction.averages import Averages, Probe, Strata, warn_of
from oddsmith.inference.prediction.counterfactuals import Setting, at_level, with_values
from oddsmith.inference.prediction.focal_variables import (
    FocalVariable,
    focal_variables,
    in_bands,
    with_observed_values,
)
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.margins import groups_cut_from, stratified_rows, variable_named
from oddsmith.inference.prediction.predictor import Predictor, Rows
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.estimates import Estimates, pooled

# The names that a table gives its own columns. A column of the data with such a name gains an underscore.
_RESERVED = [
    "term",
    "contrast",
    "part",
    "outcome",
    "measure",
    "reference",
    "among",
    "estimate",
    "std_error",
    "statistic",
    "p_value",
    "conf_low",
    "conf_high",
    "p_direction",
]


class Group(NamedTuple):
    """The estimates at one setting and in one stratum, whose values are its `keys`, for one outcome or part.

    `variables` are the exposures, with the levels that the estimates stand for.
    """

    keys: dict[str, Level]
    output: dict[str, Level]
    variables: tuple[FocalVariable, ...]
    estimates: Estimates


# Works out the groups from one set of rows. Its estimates are on a scale where they are nearly normal.
GroupsOf = Callable[[Problem, Predictor], list[Group]]


def pooled_groups(imputations: Sequence[Sequence[Group]]) -> list[Group]:
    def labels(groups: Sequence[Group]) -> list[Any]:
        return [(group.keys, [variable.levels for variable in group.variables]) for group in groups]

    if any(labels(groups) != labels(imputations[0]) for groups in imputations):
        raise OddsmithError(
            "The imputations do not all have the same groups or levels to average over. Use columns whose values "
            "occur in every imputation."
        )
    return [
        versions[0]._replace(estimates=pooled([group.estimates for group in versions]))
        for versions in zip(*imputations, strict=True)
    ]


def exposure_named(name: str, layout: Layout) -> FocalVariable:
    """As in `margins`, or a column that enters only within an expression, such as `interaction(a, b)`."""
    if not isinstance(name, str):
        raise OddsmithError(f"A predictor is given by its name, not as {name!r}.")
    known = focal_variables(layout)
    is_within = name not in known and any(name in variable.columns for variable in known.values())
    if is_within and groups_cut_from(name, known) is None:
        return FocalVariable(name)
    return variable_named(name, known, layout.schema)


def with_levels(variable: FocalVariable, layout: Layout, executor: Executor) -> FocalVariable:
    """A number has levels if the rows show it to have two values, or if it enters only through steps."""
    (variable,) = with_observed_values([variable], executor)
    return in_bands(variable, layout.schema, executor)


def at_levels(
    layout: Layout, variables: Sequence[FocalVariable], cell: Sequence[int], setting: Setting, rows: Rows
) -> Rows:
    """The rows at the setting, and with each variable at its level of that index in the `cell`."""
    rows = with_values(layout.schema, rows, setting)
    for variable, index in zip(variables, cell, strict=True):
        code = index if variable.derived is None else variable.derived.levels.index(variable.levels[index])
        rows = at_level(layout.schema, rows, variable, code)
    return rows


def require_free(variables: Iterable[FocalVariable], by: Sequence[str], setting: Setting) -> None:
    for variable in variables:
        for option, names in (("by", by), ("at", setting)):
            if fixed := [name for name in variable.columns if name in names]:
                raise OddsmithError(
                    f"{variable.name!r} is compared across its levels, so leave {fixed[0]!r} out of "
                    f"{mention.option(option)}."
                )


@dataclass(frozen=True, eq=False)
class Population:
    """The rows that predictions are averaged over, in their strata. They may be those that `are_fitted`."""

    problem: Problem
    predictor: Predictor
    source: Source
    strata: Strata
    are_fitted: bool

    @classmethod
    def of(
        cls, problem: Problem, predictor: Predictor, data: Any, by: Sequence[str], setting: Setting
    ) -> "Population":
        return cls(problem, predictor, *stratified_rows(problem, predictor, data, by, setting), data is None)

    @property
    def executor(self) -> Executor:
        return self.source.executor

    def with_levels(self, variable: FocalVariable) -> FocalVariable:
        if obstacle := self.source.obstacle(variable.name, variable.columns, list(self.strata.levels)):
            raise OddsmithError(obstacle)
        return with_levels(variable, self.problem.model.layout, self.problem.executor or self.executor)

    def averages(self, probes: Sequence[Probe]) -> Averages:
        standardisation = self._standardisation()
        means = standardisation.averages(probes)
        warn_of(standardisation.reasons, self.predictor)
        return means

    def adjusted_means(self, variable: FocalVariable, setting: Setting) -> Averages:
        """The mean prediction with every row at each of the variable's levels."""
        standardisation = self._standardisation()
        means = standardisation.adjusted_means(variable, CounterfactualPredictions(self.predictor, setting))
        warn_of(standardisation.reasons, self.predictor)
        return means

    def _standardisation(self) -> Standardisation:
        columns = self.problem.columns
        return Standardisation(self.predictor, self.executor, self.strata, "mean", columns, self.are_fitted)

    def occupied_strata(self) -> Iterator[tuple[int, dict[str, Level]]]:
        """The index of each stratum that has rows, and its levels by column."""
        levels = self.strata.levels
        has_rows = self.strata.sizes(self.executor) > 0 if levels else [True]
        for index, values in enumerate(product(*levels.values())):
            if has_rows[index]:
                yield index, dict(zip(levels, values, strict=True))

    def groups(self, means: Averages, variables: Sequence[FocalVariable], setting: Setting) -> list[Group]:
        """For each stratum that has rows, and each outcome, the means of all the probes."""
        distribution = self.predictor.model.distribution
        outcome = distribution.outcome
        names = [outcome.levels[k] for k in distribution.outputs] if outcome.levels else [outcome.name]
        undetermined = undetermined_means(means)
        groups = []
        for (stratum, keys), (output, name) in product(self.occupied_strata(), enumerate(names)):
            estimates = Estimates(
                means.values[:, :, stratum, output].T,
                means.jacobian[:, stratum, output],
                undetermined[:, stratum, output],
                means.uncertainty,
            )
            groups.append(Group({**setting, **keys}, {"outcome": name}, tuple(variables), estimates))
        return groups


def in_logarithms(groups: Iterable[Group]) -> list[Group]:
    return [group._replace(estimates=group.estimates.log()) for group in groups]


@dataclass(frozen=True, eq=False)
class Naming:
    """How a table shows columns and levels: under the user's `labels`, and with dates in place of days.

    `versus` stands between two levels that are compared, in place of the sign of their ratio or difference.
    A table `for_paper` has the intervals of `cut` in words.
    """

    columns: ColumnTypes
    labels: Mapping[str, str]
    versus: str | None = None
    for_paper: bool = False

    def name(self, name: str) -> str:
        return self.labels.get(name, name)

    def heading(self, name: str) -> str:
        return f"{self.name(name)}_" if self.name(name) in _RESERVED else self.name(name)

    def level(self, name: str, level: Level) -> Level:
        shown = self.columns.shown(name, level)
        return self.labels.get(f"{name}[{shown}]", worded_interval(shown) if self.for_paper else shown)

    def levels(self, variable: FocalVariable) -> list[Level]:
        return [self.level(variable.name, level) for level in variable.levels]

    def rows(self, group: Group, labels: Mapping[str, Any], figures: Mapping[str, Array]) -> pd.DataFrame:
        """A group's rows of a table."""
        keys = {self.heading(name): self.level(name, value) for name, value in group.keys.items()}
        return pd.DataFrame({**keys, **labels, **group.output, **figures})


def direction(estimates: Estimates, null: float = 0.0) -> dict[str, Array]:
    """For a posterior, the column with the probability of each estimate's likelier side of `null`."""

    def at_each(_: Array) -> dict[str, Array]:
        draws = estimates.values
        if len(draws) == 1:
            # A penalised estimate is one point, and no posterior.
            return {}
        likelier = np.maximum((draws > null).mean(axis=0), (draws < null).mean(axis=0))
        return {"p_direction": np.where(np.isnan(draws).any(axis=0), np.nan, likelier)}

    return estimates.uncertainty.evaluate(linearised=lambda point: {}, at_each=at_each)


def ratio_columns(logarithms: Estimates, columns: Mapping[str, Array]) -> dict[str, Array]:
    """The columns of some logarithms, as those of the ratios. Their draws are skewed, and so give the median."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(logarithms.values)
        estimate = np.median(ratios, axis=0)
        std_error = ratios.std(axis=0, ddof=1) if len(ratios) > 1 else estimate * columns["std_error"]
        ends = {name: np.exp(columns[name]) for name in ("conf_low", "conf_high")}
    return {**columns, "estimate": estimate, "std_error": std_error, **ends}
