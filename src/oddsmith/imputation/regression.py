"""One regression of the imputation model, in any family: its predictors in any rows, and its weak prior."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.layout import Section
from oddsmith.design.variables import LARGEST, Encoding, Values
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.starting_values import constant_start
from oddsmith.formula import Basis, as_factor, evaluate
from oddsmith.formula.terms import columns_of
from oddsmith.imputation.imputed_data import cells_of, with_cells
from oddsmith.imputation.outcome_shape import OutcomeDensity, OutcomeShape
from oddsmith.imputation.random_intercepts import Grouping, RandomIntercepts
from oddsmith.imputation.scales import Scale
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem

# The prior standard deviation of a level's effect, or of a number's over one standard deviation (as in Gelman,
# Jakulin, Pittau and Su, 2008). It keeps the draws finite under separation.
_PRIOR_SD = 2.5
# What an intercept gets, and what keeps a matrix of correlations invertible.
_LEAST_PRECISION = 1e-8


@dataclass(frozen=True, eq=False)
class Parameters:
    """A draw of the working `coefficients` and the `intercepts`, and the `mode` around which it was made.

    A regression with a `shape` also has a draw of its outcome's `density`.
    """

    coefficients: Array
    mode: Array
    intercepts: tuple[RandomIntercepts, ...] = ()
    density: OutcomeDensity | None = None

    def add_intercepts(self, eta: Array, rows: Array) -> Array:
        for intercepts in self.intercepts:
            eta[intercepts.predictor] += intercepts.values[intercepts.grouping.codes[rows]]
        return eta


@dataclass(frozen=True, eq=False)
class ColumnOutcome:
    """An outcome that is one column, on a scale."""

    name: str
    scale: Scale


@dataclass(frozen=True, eq=False)
class Regression:
    """A model with a random intercept for each of the `groupings`, and a normal prior on its coefficients.

    Attributes:
        outcome: A column, or y (R, n) itself where that never changes.
        counted: Which rows are in its likelihood: all, those whose outcome was observed, or one of each group.
        centre: The prior's mean, and `precision` its diagonal precision.
        shape: For a linear analysis model whose errors are not normal, what stands in for their density.
    """

    model: Model
    outcome: ColumnOutcome | Array
    counted: Array
    groupings: tuple[Grouping, ...]
    centre: Array
    precision: Array
    shape: OutcomeShape | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        table: Table,
        outcome: ColumnOutcome | Array,
        counted: Array,
        groupings: Sequence[Grouping],
    ) -> "Regression":
        """The regression of a problem that was prepared on all the rows of a completed table."""
        model = problem.model
        values, _ = model.layout.schema.encode(table)
        precision = np.concatenate([_prior_precision(section, values) for section in model.layout.sections])
        return cls(model, outcome, counted, tuple(groupings), constant_start(problem.likelihood), precision)

    @cached_property
    def rows(self) -> Array:
        return np.flatnonzero(self.counted)

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the predictors."""
        return self.model.layout.schema.columns

    def start(self) -> Parameters:
        main = self.model.distribution.main
        intercepts = tuple(
            RandomIntercepts.zero(grouping, predictor, main.unit)
            for grouping in self.groupings
            for predictor in range(main.predictors)
        )
        return Parameters(self.centre, self.centre, intercepts)

    def y(self, table: Table, rows: Array | None) -> Array:
        """The outcomes (R, n) of some rows, or of all."""
        if isinstance(self.outcome, ColumnOutcome):
            cells = cells_of(table.columns[self.outcome.name])
            return self.outcome.scale.encode(cells if rows is None else cells.take(rows))[None]
        return self.outcome if rows is None else self.outcome.take(rows, axis=1)

    def log_likelihoods(self, y: Array, eta: Array, rows: Array, parameters: Parameters) -> Array:
        """Those (C k,) of k rows' outcomes (R, k), at C sets of predictors (K, C k)."""
        copies = eta.shape[1] // len(rows)
        y = np.concatenate([y] * copies, axis=1)
        if parameters.density is not None:
            return parameters.density.log_likelihoods(y[0], eta[0], np.tile(rows, copies))
        return self.model.distribution.derivatives(y, eta, 1)[0]

    @cached_property
    def _plain_numbers(self) -> dict[str, int]:
        """The columns that enter as they stand, with their rows in `Values.numbers`."""
        schema = self.model.layout.schema
        return {
            variable.columns[0]: schema.indices[variable]
            for variable, encoding in schema.encodings.items()
            if variable.is_column and not encoding.levels
        }

    @cached_property
    def _other_encodings(self) -> list[Encoding]:
        encodings = self.model.layout.schema.encodings
        return [
            encoding for variable, encoding in encodings.items() if encoding.levels or not variable.is_column
        ]

    def values(self, table: Table, rows: Array | None) -> Values:
        """The variables in some rows, or in all."""
        count = len(table if rows is None else rows)
        others = self._other_encodings
        values = Values(
            np.empty((len(self._plain_numbers) + sum(encoding.width for encoding in others), count)),
            np.empty((sum(bool(encoding.levels) for encoding in others), count), np.int16),
        )
        for name, index in self._plain_numbers.items():
            cells = cells_of(table.columns[name])
            values.numbers[index] = cells if rows is None else cells.take(rows)
        if others:
            self._encode(others, table if rows is None else _taken(table, others, rows), values)
        return values

    @cached_property
    def is_plain_linear(self) -> bool:
        """Whether it is a linear model with no groups and no offset."""
        distribution = self.model.distribution
        return not (distribution.linear_model is None or self.groupings or distribution.main.side.offsets)

    @cached_property
    def main_effects(self) -> frozenset[str]:
        """The columns of numbers that enter only as their main effects, and so have one slope in all rows."""
        sides = [part.side for part in self.model.distribution.parts]
        variables = [encoding.variable for encoding in self._other_encodings]
        for side in sides:
            variables += side.offsets
            variables += [
                variable for term in side.terms if len(term.variables) > 1 for variable in term.variables
            ]
        return frozenset(self._plain_numbers) - set(columns_of(variables))

    def slope_weights(self, table: Table, name: str) -> Array:
        """For one of the `main_effects`, W (K, L, p) such that W b are the predictors' slopes in it.

        L is 1 unless a row's predictors depend on its level, as in a cumulative model.
        """
        count = len(self.model.distribution.outcome.levels) if self.model.picks_sets else 1
        values = self.values(table, np.zeros(2 * count, np.intp))
        step = float(np.ptp(cells_of(table.columns[name]))) or 1.0
        values.numbers[self._plain_numbers[name], count:] += step
        predictors = self.model.predictors(values, 0, np.tile(np.arange(count), 2)[None])
        jacobian = np.array([predictors.product(unit) for unit in np.eye(predictors.size)]).transpose(1, 2, 0)
        return (jacobian[:, count:] - jacobian[:, :count]) / step

    def predictors_at(
        self, table: Table, rows: Array, name: str, candidates: Array, coefficients: Array
    ) -> tuple[Array, Array]:
        """For k rows at each of a column's candidates (C, k): the predictors (K, C k), and where they are defined.

        If the column enters only as it stands, the predictors are linear in it, and two points give them all.
        """
        changed = [encoding for encoding in self._other_encodings if name in encoding.variable.columns]
        step = 0.0 if changed else float(np.ptp(candidates)) or 1.0
        points = candidates if changed else candidates[0] + np.array([[0.0], [step]])
        repeated = np.concatenate([rows] * len(points))
        values = self.values(table, repeated)
        if name in self._plain_numbers:
            values.numbers[self._plain_numbers[name]] = points.ravel()
        defined = np.ones(candidates.size, bool)
        if changed:
            taken = _taken(table, changed, repeated)
            columns = {**taken.columns, name: with_cells(table.columns[name], points.ravel())}
            defined = self._encode(changed, replace(taken, columns=columns), values)
        eta = self.model.predictors(values, 0, self.y(table, repeated)).linear(coefficients)
        if changed:
            return eta, defined
        current = eta[:, None, : len(rows)]
        moved = eta[:, None, len(rows) :]
        eta = current + (moved - current) / step * (candidates - candidates[0])
        return eta.reshape(len(eta), -1), defined

    def _encode(self, encodings: Iterable[Encoding], table: Table, values: Values) -> Array:
        """Write these variables into `values`, and return in which rows they are all defined.

        A candidate may leave one undefined, as a negative number does a logarithm. It is then 0.
        """
        defined = np.ones(len(table), bool)
        for encoding in encodings:
            index = self.model.layout.schema.indices[encoding.variable]
            if encoding.levels:
                codes = _codes(encoding, table)
                defined &= codes >= 0
                values.codes[index] = np.maximum(codes, 0)
                continue
            block = values.numbers[index : index + encoding.width]
            block[:] = encoding.numbers(table, strict=False)
            if not encoding.variable.is_column:
                is_finite = (np.abs(block) < LARGEST).all(axis=0)
                block[:, ~is_finite] = 0
                defined &= is_finite
        return defined

    def full_predictors(self, table: Table, rows: Array, parameters: Parameters) -> Array:
        """The predictors (K, n) of these rows, whatever their outcomes."""
        predictors = self.model.layout.predictors(self.values(table, rows), 0, len(rows), None)
        return parameters.add_intercepts(predictors.linear(parameters.coefficients), rows)


def _taken(table: Table, encodings: Iterable[Encoding], rows: Array) -> Table:
    """Some rows of the columns that these variables use."""
    names = {name for encoding in encodings for name in encoding.variable.columns}
    return Table(
        {name: table.columns[name][rows] for name in names}, range(len(rows)), codebook=table.codebook
    )


def _codes(encoding: Encoding, table: Table) -> Array:
    """Each row's level, or -1 where it has none that the model knows."""
    try:
        return encoding.codes(table)
    except OddsmithError:
        values = evaluate(encoding.variable, table, encoding.state, strict=False)
        assert not isinstance(values, Basis)
        return as_factor(values).recoded(encoding.levels).codes


def _prior_precision(section: Section, values: Values) -> Array:
    """The precision of a section's coefficients, which is the same in any unit and from any origin.

    Each is judged by the part of its column that the others do not explain, so that the large coefficients of
    collinear terms, such as a square, are not shrunk. Of the constants, only a dispersion or the like is held.
    """
    if not section.width:
        return np.zeros(0)
    rows = len(values)
    matrix = section.columns.matrix(values, 0, rows)
    means = np.zeros(section.width)
    half = np.zeros((section.width, section.width))
    matrix.add_transposed(np.full(rows, 1 / rows), means)
    matrix.add_square(np.full(rows, 1 / rows), 0, half)
    covariance = half + half.T - np.outer(means, means)
    unexplained = 1 / np.linalg.inv(covariance + _LEAST_PRECISION * np.eye(section.width)).diagonal()
    coding = section.columns.coding
    is_constant = np.array([coding.terms[column] is None for column in section.columns.kept])
    is_level = coding.is_indicator[section.columns.kept] & ~is_constant
    unexplained[is_level] /= np.maximum(covariance.diagonal()[is_level], _LEAST_PRECISION)
    unexplained[is_constant] = section.part.delayed
    return np.tile(np.maximum(unexplained / _PRIOR_SD**2, _LEAST_PRECISION), section.part.copies)
