"""The regressions of the imputation model.

For covariates x, outcome y and auxiliary columns a, the joint density is f(x) f(y | x) f(a | y, x). The middle
factor is the analysis model, so imputations are compatible with it whatever the auxiliary columns predict. Each
incomplete covariate has a regression on the others, and each auxiliary column one on all that come before it.

Clusters and strata add random intercepts to every regression (Reiter, Raghunathan and Kinney, 2006). Sampling
weights are a predictor in all of them, and interact with the analysis model's terms (Seaman, White, Copas and Li,
2012).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Column, Description, Factor, Table, is_missing
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Counts, Family, Gaussian
from oddsmith.formula import RightHandSide, Term, parse_side
from oddsmith.formula.syntax import Name
from oddsmith.imputation.bounds import Bounds
from oddsmith.imputation.cell_draws import IncompleteColumn
from oddsmith.imputation.column_models import choose_model, outcome_numbers, residuals_of
from oddsmith.imputation.imputed_data import cells_of, filled
from oddsmith.imputation.outcome_model import linear_outcome_shape, outcome_regression
from oddsmith.imputation.random_intercepts import Grouping
from oddsmith.imputation.regression import ColumnOutcome, Regression
from oddsmith.imputation.scales import Categories, Numbers
from oddsmith.imputation.study import Study, column_variable
from oddsmith.model.problem import prepare
from oddsmith.model.request import Request

# Groups' means, and interactions with the weight, enter only where each term has so many groups or rows.
_GROUPS_PER_TERM = 5
_ROWS_PER_TERM = 30
# A factor with more levels gives no means to groups, and is not used to judge another column's shape.
_MOST_INDICATORS = 12
# A column is computed from others if they leave this share of its spread, in so many complete rows for each.
_EXACT = 1e-6
_ROWS_PER_PREDICTOR = 2


@dataclass(frozen=True, eq=False)
class GroupMean:
    """The derived column `name`: each group's mean of a column, or its share of one `level`."""

    name: str
    column: str
    level: float | None
    grouping: Grouping

    def of(self, table: Table) -> Array:
        cells = cells_of(table.columns[self.column])
        return self.grouping.means(cells if self.level is None else cells == self.level)


@dataclass(frozen=True, eq=False)
class JointModel:
    """All that the chains share.

    Attributes:
        table: The study's, with a first guess in each missing cell and with the derived columns.
        likelihood: The analysis model, and then the regressions of the auxiliary columns.
        columns: Those whose cells are drawn, in that order.
        family: The analysis model's, as the user would fit it.
    """

    table: Table
    likelihood: tuple[Regression, ...]
    columns: tuple[IncompleteColumn, ...]
    means: tuple[GroupMean, ...]
    methods: dict[str, str]
    family: Family

    @classmethod
    def of(cls, study: Study, random: np.random.Generator) -> "JointModel":
        return _Builder(study, random).built()

    @property
    def regressions(self) -> list[Regression]:
        return list(dict.fromkeys((*self.likelihood, *(column.regression for column in self.columns))))


class _Builder:
    def __init__(self, study: Study, random: np.random.Generator) -> None:
        self.study = study
        self.columns: dict[str, Column] = dict(study.table.columns)
        self.table = replace(study.table, columns=self.columns)
        self.levels = {name: study.level_of(name) for name in (*study.covariates, *study.auxiliary)}
        self.means: list[GroupMean] = []
        self.methods: dict[str, str] = {}
        # The cells that are drawn. A constant column has none, nor has a group with an observed value.
        self.unknown = {name: self._guess(name, random) for name in study.incomplete}
        varying = [name for name in study.auxiliary if np.ptp(cells_of(self.columns[name]))]
        # What does not vary within groups cannot be the outcome of a regression of rows, and so is a covariate.
        group_level = [name for name in varying if self.levels[name]]
        self.auxiliary = [name for name in varying if not self.levels[name]]
        self.covariates = [*study.covariates, *group_level]
        self.weight = self._weight_terms()
        self.added_terms = [*map(_main_effect, group_level), *self.weight]

    def built(self) -> JointModel:
        study = self.study
        right = study.formula.right
        terms = [*right.terms, *self.added_terms]
        if len(self.table) >= _ROWS_PER_TERM * 2 * len(right.terms):
            terms += [
                Term((*term.variables, *weight.variables)) for weight in self.weight for term in right.terms
            ]
        outcome = study.outcome[0]
        counted = self._counted(outcome, is_last=not self.auxiliary)
        analysis, family = outcome_regression(study, self.table, replace(right, terms=tuple(terms)), counted)
        analysis = self._with_shape(self._with_possible_outcomes(analysis))
        self.methods[outcome] = "the analysis model"

        regressions = {outcome: analysis}
        earlier = [*self._terms_without(None), *self._outcome_terms(analysis)]
        for name in self.auxiliary:
            counted = self._counted(name, is_last=name == self.auxiliary[-1])
            regressions[name] = self._regression(name, earlier, counted, study.groupings)
            earlier.append(_main_effect(name))
        likelihood = tuple(regressions.values())
        drawn = [name for name in (*self.covariates, *regressions) if len(self.unknown.get(name, ()))]
        columns = tuple(
            self._incomplete(name, regressions.get(name) or self._covariate_regression(name), likelihood)
            for name in drawn
        )
        methods = {name: self.methods[name] for name in study.incomplete}
        return JointModel(self.table, likelihood, columns, tuple(self.means), methods, family)

    def _with_possible_outcomes(self, analysis: Regression) -> Regression:
        """A linear model's outcome is bounded and rounded like a covariate. Other families know their values."""
        outcome = analysis.outcome
        if not (isinstance(outcome, ColumnOutcome) and isinstance(outcome.scale, Numbers)):
            return analysis
        name = outcome.name
        bounds = self.study.bounds.get(name, Bounds())
        if analysis.model.distribution.linear_model is None:
            lowest = -np.inf if bounds.lowest is None else bounds.lowest
            highest = np.inf if bounds.highest is None else bounds.highest
            scale = replace(outcome.scale, lowest=lowest, highest=highest)
        else:
            rows = np.flatnonzero(~is_missing(self.study.table.columns[name]))
            scale = outcome_numbers(cells_of(self.columns[name])[rows], self._others(name, rows), bounds)
        return replace(analysis, outcome=ColumnOutcome(name, scale))

    def _with_shape(self, analysis: Regression) -> Regression:
        if analysis.model.distribution.linear_model is None:
            return analysis
        complete = [name for name in analysis.columns if name not in self.study.incomplete]
        covariates = self._numbers(complete, np.arange(len(self.table)))
        return replace(analysis, shape=linear_outcome_shape(analysis, self.study, self.table, covariates))

    def _guess(self, name: str, random: np.random.Generator) -> Array:
        """Fill the column with random observed values, and return the rows whose values remain unknown."""
        column = self.columns[name]
        column = column if isinstance(column, Factor) else column.astype(float)
        missing = is_missing(column)
        observed = cells_of(column)[~missing]
        rows = np.flatnonzero(missing)
        guesses = random.choice(observed, len(rows))
        unknown = rows
        if (grouping := self.levels.get(name)) is not None:
            by_group = random.choice(observed, grouping.count)
            by_group[grouping.codes[~missing]] = observed
            guesses = by_group[grouping.codes[rows]]
            unknown = rows[~np.isin(grouping.codes[rows], grouping.codes[~missing])]
            self.methods[name] = f"copied within {grouping.label}"
        if not np.ptp(observed):
            unknown = rows[:0]
            self.methods[name] = "its only observed value"
        self.columns[name] = filled(column, rows, guesses)
        return unknown

    def _derived(self, name: str, values: Column) -> str:
        """Add a column under this name, or one like it that is free."""
        while name in self.columns:
            name += "'"
        self.columns[name] = values
        return name

    def _weight_terms(self) -> list[Term]:
        if self.study.weights is None:
            return []
        logs = np.log(self.study.weights)
        return [_main_effect(self._derived("log weight", (logs - logs.mean()) / logs.std()))]

    def _counted(self, name: str, is_last: bool) -> Array:
        """Nothing depends on the last column, so its missing cells are integrated out, for faster mixing."""
        return ~is_missing(self.study.table.columns[name]) if is_last else np.ones(len(self.table), bool)

    def _terms_without(self, name: str | None) -> list[Term]:
        """The terms that do not use a column, and main effects for the other covariates in those that do."""
        sides = (self.study.formula.right, *self.study.sides)
        terms = [term for side in sides for term in side.terms] + self.added_terms
        variables = [variable for side in sides for variable in side.variables]
        terms += [Term((variable,)) for variable in variables]
        excluded = {name, *self.study.outcome}
        terms = [term for term in dict.fromkeys(terms) if excluded.isdisjoint(_columns(term))]
        present = {column for term in terms for column in _columns(term)}
        return terms + [_main_effect(other) for other in self.covariates if other not in {*present, name}]

    def _outcome_terms(self, analysis: Regression) -> Sequence[Term]:
        distribution = analysis.model.distribution
        texts = [response.text for response in self.study.formula.responses]
        if isinstance(distribution, Counts) or distribution.outcome.grouped:
            texts = [f"log1p({text})" for text in texts]
        elif (
            2 < len(distribution.outcome.levels) <= _MOST_INDICATORS
            and self.study.formula.responses[0].is_column
        ):
            texts = [f"C({text})" for text in texts]
        return parse_side(" + ".join(texts), ()).terms

    def _covariate_regression(self, name: str) -> Regression:
        """Rows share their group's means of the other covariates. A group-level column has one row for each."""
        terms = self._terms_without(name)
        groupings = self.study.groupings
        counted = np.ones(len(self.table), bool)
        if (level := self.levels[name]) is None:
            means = self._mean_terms(name, groupings[0], 0) if groupings else []
            return self._regression(name, terms + means, counted, groupings)
        terms = [term for term in terms if all(self._is_constant(other, level) for other in _columns(term))]
        coarser = [other for other in groupings if other is not level and level.holds_constant(other.codes)]
        counted[:] = False
        counted[level.first_rows] = True
        regression = self._regression(
            name, terms + self._mean_terms(name, level, len(terms)), counted, coarser
        )
        self.methods[name] += f", once for each {level.label}"
        return regression

    def _is_constant(self, name: str, grouping: Grouping) -> bool:
        return grouping.holds_constant(cells_of(self.columns[name]))

    def _mean_terms(self, name: str, grouping: Grouping, other_terms: int) -> list[Term]:
        wanted = [
            (other, level)
            for other in self.covariates
            if other != name and not self._is_constant(other, grouping)
            for level in self._indicated_levels(other)
        ]
        if grouping.count < _GROUPS_PER_TERM * (len(wanted) + other_terms):
            return []
        known = {(mean.column, mean.level): mean for mean in self.means if mean.grouping is grouping}
        for key in wanted:
            if key not in known:
                mean = GroupMean("", *key, grouping)
                known[key] = replace(mean, name=self._derived(f"mean {len(self.means)}", mean.of(self.table)))
                self.means.append(known[key])
        return [_main_effect(known[key].name) for key in wanted]

    def _indicated_levels(self, name: str) -> list[float | None]:
        """A factor's levels but the first, or None alone for numbers."""
        column = self.columns[name]
        if not (isinstance(column, Factor) or self.study.is_code(name)):
            return [None]
        levels = np.unique(cells_of(column))
        return levels[1:].tolist() if len(levels) <= _MOST_INDICATORS else []

    def _others(self, name: str, rows: Array) -> Array:
        """The other columns in these rows, given which a shape is judged."""
        names = (*self.study.outcome, *self.covariates, *self.auxiliary)
        return self._numbers([other for other in names if other != name], rows)

    def _numbers(self, names: Sequence[str], rows: Array) -> Array:
        """Columns in these rows as numbers (n, p) with a standard deviation of 1, after a column of zeros."""
        numbers = [np.zeros(len(rows))]
        for name in names:
            # Only a column within the outcome's ifelse() or is.na() can still lack a value.
            cells = np.nan_to_num(cells_of(self.columns[name])[rows].astype(float))
            for level in self._indicated_levels(name):
                values = cells if level is None else 1.0 * (cells == level)
                numbers.append(values / (values.std() or 1))
        return np.column_stack(numbers)

    def _regression(
        self, name: str, terms: Iterable[Term], counted: Array, groupings: Sequence[Grouping]
    ) -> Regression:
        is_observed = counted.copy()
        is_observed[self.unknown.get(name, [])] = False
        rows = np.flatnonzero(is_observed)
        column = self.columns[name]
        bounds = self.study.bounds.get(name, Bounds())
        choice = choose_model(name, column[rows], self._others(name, rows), self.study.is_code(name), bounds)
        if not isinstance(choice.scale, Categories):
            self._refuse_computed(name)
        self.methods[name] = choice.method
        y = choice.scale.encode(cells_of(column))
        levels = tuple(range(int(y.max()) + 1)) if not isinstance(choice.family, Gaussian) else ()
        outcome = Factor(y.astype(np.int16), levels, ordered=True) if levels else y
        table = replace(
            self.table, columns={**self.columns, name: outcome}, codebook=self._codebook_without(name)
        )
        formula = f"{Name(name).text} ~ {RightHandSide(True, tuple(terms)).text}"
        problem = prepare(Request(formula, choice.family), table)
        return Regression.of(problem, table, ColumnOutcome(name, choice.scale), counted, groupings)

    def _refuse_computed(self, name: str) -> None:
        """A measurement that the others reproduce in the complete rows has no distribution given them."""
        blanks = [is_missing(column) for column in self.study.table.columns.values()]
        rows = np.flatnonzero(~np.logical_or.reduce(blanks))
        others = self._others(name, rows) if len(rows) else np.zeros((0, 1))
        if len(rows) < _ROWS_PER_PREDICTOR * (others.shape[1] + 1):
            return
        values = cells_of(self.columns[name])[rows].astype(float)
        residuals = residuals_of(values, others)
        if residuals.std() < _EXACT * values.std():
            raise OddsmithError(
                f"{name!r} is a linear function of the other columns, such as a total or a copy, so it cannot be "
                "imputed beside them. Leave it or one of them out, or compute it in the formula, as in I(a + b)."
            )

    def _codebook_without(self, name: str) -> dict[str, Description]:
        return {other: entry for other, entry in self.table.codebook.items() if other != name}

    def _incomplete(
        self, name: str, regression: Regression, likelihood: Sequence[Regression]
    ) -> IncompleteColumn:
        assert isinstance(regression.outcome, ColumnOutcome)
        rows = self.unknown[name]
        grouping = self.levels.get(name)
        keys = rows if grouping is None else grouping.codes[rows]
        _, first, units = np.unique(keys, return_index=True, return_inverse=True)
        dependents = tuple(other for other in likelihood if name in other.columns)
        scale = regression.outcome.scale
        slope_weights = {
            other: other.slope_weights(self.table, name) for other in dependents if name in other.main_effects
        }
        is_outcome = regression is likelihood[0]
        return IncompleteColumn(
            name, scale, regression, dependents, grouping, rows, units, rows[first], slope_weights, is_outcome
        )


def _main_effect(name: str) -> Term:
    return Term((column_variable(name),))


def _columns(term: Term) -> list[str]:
    return [name for variable in term.variables for name in variable.columns]
