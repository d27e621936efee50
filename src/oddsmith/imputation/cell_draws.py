"""Draws of one column's missing cells, given all the parameters and the other columns.

The target is the column's own regression times the likelihood of every regression that has it as a predictor
(Bartlett, Seaman, White and Carpenter, 2015). With a few levels it is computed for each. Otherwise the current
value competes with several candidates, which leaves the target invariant (Tjelmeland, 2004) and, unlike
rejection sampling, needs no bound on the likelihood.

In shapes, k counts the cells, or the groups of a group-level column, and C the candidates. The first candidate is
always the current value.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.families import Categorical
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.parameter_draws import with_intercepts
from oddsmith.imputation.random_intercepts import Grouping
from oddsmith.imputation.regression import Parameters, Regression
from oddsmith.imputation.scales import Categories, Numbers, Scale

# Up to this many levels, all are tried.
_MOST_ENUMERATED = 12
# Candidates from the column's own regression. Measurements need fewer, since they also get some nearby.
_CANDIDATES = 12
_MEASUREMENT_CANDIDATES = 4
_NEARBY_CANDIDATES = 3
# The distance of those varies between these shares of the column's standard deviation, so that some suit a
# target of any width.
_NEARBY_RANGE = (0.02, 1.0)
# Where this share of the cells take a candidate from their regression, and so many that no one cell matters to the
# count, nearby candidates serve only a few outlying rows. They are then tried in this share of the rounds.
_FREELY_MOVING_SHARE = 0.6
_FREELY_MOVING_CELLS = 200
_NEARBY_ROUNDS = 0.25
# The log weight of a value that is kept only if no candidate is possible.
_LAST_RESORT = -1e300


@dataclass(frozen=True, eq=False)
class IncompleteColumn:
    """The missing `rows` of a column, and the regressions in which it takes part.

    Attributes:
        regression: The one whose outcome it is, on this `scale`.
        dependents: Those that weigh its candidates.
        grouping: For a group-level column, the groups that each get one value.
        units: Which of the k values each of the rows gets, and `first_rows` a row for each value.
    """

    name: str
    scale: Scale
    regression: Regression
    dependents: tuple[Regression, ...]
    grouping: Grouping | None
    rows: Array
    units: Array
    first_rows: Array


class CellSampler:
    """Changes a column's cells in `table` and, for a group-level one, the intercepts in `parameters`."""

    def __init__(
        self,
        column: IncompleteColumn,
        table: Table,
        parameters: dict[Regression, Parameters],
        random: np.random.Generator,
    ) -> None:
        self.column = column
        self.table = table
        self.parameters = parameters
        self.random = random
        self.cells = cells_of(table.columns[column.name])
        self.distribution = column.regression.model.distribution
        self.full = column.regression.full_predictors(table, column.first_rows, parameters[column.regression])

    def draw(self) -> None:
        scale = self.column.scale
        if isinstance(scale, Categories) and len(scale.values) <= _MOST_ENUMERATED:
            self._draw_among_levels(scale)
        elif self.distribution.linear_model is not None and isinstance(scale, Numbers):
            before = self.cells[self.column.first_rows]
            self._draw_from_regression(_MEASUREMENT_CANDIDATES)
            moved = np.count_nonzero(self.cells[self.column.first_rows] != before)
            moves_freely = moved > max(_FREELY_MOVING_SHARE * len(before), _FREELY_MOVING_CELLS)
            if self.column.dependents and (not moves_freely or self.random.random() < _NEARBY_ROUNDS):
                self._draw_nearby(scale)
        else:
            self._draw_from_regression(_CANDIDATES)

    def _probabilities(self) -> Array:
        assert isinstance(self.distribution, Categorical)
        return np.nan_to_num(self.distribution.probabilities(self.full))

    def _with_current(self, candidates: Array) -> Array:
        return np.vstack([self.cells[self.column.first_rows], candidates])

    def _draw_among_levels(self, scale: Categories) -> None:
        count = self.full.shape[1]
        candidates = self._with_current(np.repeat(scale.values[:, None], count, axis=1))
        self._choose(candidates, np.vstack([np.full(count, _LAST_RESORT), np.log(self._probabilities())]))

    def _draw_from_regression(self, count: int) -> None:
        if isinstance(self.distribution, Categorical):
            below = np.cumsum(self._probabilities(), axis=0)[:-1]
            outcomes = np.array(
                [(below < self.random.random(below.shape[1])).sum(axis=0) for _ in range(count)]
            )
        elif self.distribution.linear_model is not None:
            mean, log_sigma = self.full
            outcomes = mean + np.exp(log_sigma) * self.random.standard_normal((count, len(mean)))
        else:
            outcomes = self.distribution.draw(np.tile(self.full, count), self.random).reshape(count, -1)
        candidates = self._with_current(self.column.scale.decode(outcomes, self.random))
        log_weights = np.zeros(candidates.shape)
        if not self.column.dependents:
            log_weights[0] = _LAST_RESORT
        self._choose(candidates, log_weights)

    def _draw_nearby(self, scale: Numbers) -> None:
        """The candidates and the current value are exchangeable, as steps from one random centre."""
        count = self.full.shape[1]
        shortest, longest = np.log(_NEARBY_RANGE)
        widths = scale.spread * np.exp(self.random.uniform(shortest, longest, count))
        steps = scale.rounded(widths * self.random.standard_normal((_NEARBY_CANDIDATES + 1, count)))
        candidates = scale.rounded(self.cells[self.column.first_rows] + (steps - steps[0]))
        outcomes = scale.encode(candidates).reshape(1, -1)
        densities = self.distribution.derivatives(outcomes, np.tile(self.full, len(candidates)), 1)[0]
        self._choose(candidates, densities.reshape(candidates.shape) + scale.log_jacobian(candidates))

    def _choose(self, candidates: Array, log_weights: Array) -> None:
        """Pick one of the candidates (C, k) for each cell, by these weights times the dependents' likelihoods."""
        column = self.column
        is_possible = column.scale.is_possible(candidates)
        if not is_possible.all():
            candidates = np.where(is_possible, candidates, candidates[0])
            log_weights[~is_possible] = -np.inf
        shifts: dict[tuple[Regression, int], Array] = {}
        for regression in column.dependents:
            log_weights += self._log_likelihoods(regression, candidates, shifts)
        log_weights[np.isnan(log_weights)] = -np.inf
        totals = np.exp(log_weights - log_weights.max(axis=0))
        # Several times as fast as a cumulative sum along so short an axis.
        for earlier, later in pairwise(totals):
            later += earlier
        # Where no weight is positive the totals are NaN, and the current value stays.
        count = totals.shape[1]
        chosen = (totals < totals[-1] * self.random.random(count)).sum(axis=0, dtype=np.int32)
        picks = chosen * np.intp(count) + np.arange(count)
        self.cells[column.rows] = candidates.take(picks).take(column.units)
        for (regression, index), shift in shifts.items():
            term = self.parameters[regression].intercepts[index]
            values = term.values.copy()
            values[term.grouping.codes[column.first_rows]] -= shift.take(picks)
            moved = replace(term, values=values)
            self.parameters[regression] = with_intercepts(self.parameters[regression], index, moved)

    def _log_likelihoods(
        self, regression: Regression, candidates: Array, shifts: dict[tuple[Regression, int], Array]
    ) -> Array:
        """A dependent's log-likelihood (C, k) at each candidate.

        A group's intercept has absorbed the current value of a group-level column, and would refuse any other. So
        each candidate shifts the intercept to keep the group's mean predictor, and is weighed by its prior too.
        """
        column = self.column
        parameters = self.parameters[regression]
        cells = candidates if column.grouping is None else candidates[:, column.units]
        eta, defined = regression.predictors_at(
            self.table, column.rows, column.name, cells, parameters.coefficients
        )
        y = np.tile(regression.y(self.table, column.rows), len(candidates))
        if parameters.intercepts:
            parameters.add_intercepts(eta, np.tile(column.rows, len(candidates)))
        log_priors: Array | float = 0.0
        for index, term in enumerate(parameters.intercepts):
            if term.grouping is column.grouping:
                means = self._by_unit(eta[term.predictor]) / np.bincount(column.units)
                shift = shifts[regression, index] = means - means[0]
                eta[term.predictor] -= shift[:, column.units].ravel()
                intercepts = term.values[term.grouping.codes[column.first_rows]] - shift
                log_priors = log_priors - (intercepts / term.sd) ** 2 / 2
        likelihoods = regression.model.distribution.derivatives(y, eta, 1)[0]
        likelihoods.reshape(cells.shape)[:, ~regression.counted[column.rows]] = 0
        likelihoods[~defined] = -np.inf
        return self._by_unit(likelihoods) + log_priors

    def _by_unit(self, values: Array) -> Array:
        """The sums (C, k) over the rows that share a value."""
        by_row = values.reshape(-1, len(self.column.rows))
        if self.column.grouping is None:
            return by_row
        return np.array([np.bincount(self.column.units, candidate) for candidate in by_row])
