"""Draws of one column's missing cells, given all the parameters and the other columns.

The target is the column's own regression times the likelihood of every regression that has it as a predictor
(Bartlett, Seaman, White and Carpenter, 2015). With a few levels it is computed for each. Otherwise the current
value competes with several candidates, which leaves the target invariant (Tjelmeland, 2004) and, unlike
rejection sampling, needs no bound on the likelihood.

In shapes, k counts the cells, or the groups of a group-level column, and C the candidates. The first candidate is
always the current value.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.families import Categorical
from oddsmith.families.elementary import exp
from oddsmith.imputation.bounds import is_nearly_normal, matched_draws
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.outcome_shape import OutcomeDensity
from oddsmith.imputation.parameter_draws import with_intercepts
from oddsmith.imputation.random_intercepts import Grouping
from oddsmith.imputation.regression import Parameters, Regression
from oddsmith.imputation.scales import Categories, Numbers, Scale
from oddsmith.runtime import compiled

# Up to this many levels, all are tried.
_MOST_ENUMERATED = 12
# Candidates from the column's own regression. Measurements need fewer, since they also get some nearby.
_CANDIDATES = 12
_MEASUREMENT_CANDIDATES = 4
_NEARBY_CANDIDATES = 3
# The distance of those varies between these shares of the column's standard deviation, so that some suit a
# target of any width.
_NEARBY_RANGE = (0.02, 1.0)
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
        slope_weights: For each dependent in which it is only a main effect, those of `Regression.slope_weights`.
        is_outcome: Whether its regression is the analysis model.
    """

    name: str
    scale: Scale
    regression: Regression
    dependents: tuple[Regression, ...]
    grouping: Grouping | None
    rows: Array
    units: Array
    first_rows: Array
    slope_weights: dict[Regression, Array]
    is_outcome: bool

    @cached_property
    def is_predicted(self) -> bool:
        """Whether a round's predictors of its own regression are all that a cell's distribution needs."""
        return not self.regression.model.picks_sets and bool(self.regression.counted[self.rows].all())


@dataclass(frozen=True, eq=False)
class Round:
    """A chain's state, which the draws change in place.

    `predictors` holds those (K, n) of each regression whose parameters have been drawn in this round, as the cells
    now stand. They mean nothing in rows that the regression does not count.
    """

    table: Table
    parameters: dict[Regression, Parameters]
    random: np.random.Generator
    predictors: dict[Regression, Array] = field(default_factory=dict)


class CellSampler:
    """Changes a column's cells, its dependents' predictors and, for a group-level column, their intercepts."""

    def __init__(self, column: IncompleteColumn, state: Round) -> None:
        self.column = column
        self.table = state.table
        self.parameters = state.parameters
        self.predictors = state.predictors
        self.random = state.random
        self.cells = cells_of(state.table.columns[column.name])
        self.distribution = column.regression.model.distribution
        regression = column.regression
        if column.is_predicted:
            self.full = self.predictors[regression].take(column.first_rows, axis=1)
        else:
            self.full = regression.full_predictors(self.table, column.first_rows, self.parameters[regression])

    def draw(self, nearby_chance: float) -> None:
        """With the given chance, a measurement also gets candidates near its current value."""
        scale = self.column.scale
        density = self.parameters[self.column.regression].density
        if isinstance(scale, Categories) and len(scale.values) <= _MOST_ENUMERATED:
            self._draw_among_levels(scale)
        elif density is not None and self.column.dependents and isinstance(scale, Numbers):
            # With no dependents only the mean matters, and normal draws are quicker.
            self._draw_from_density(scale, density)
        elif self.distribution.linear_model is not None and isinstance(scale, Numbers):
            self._draw_measurements(scale, nearby_chance)
        else:
            self._draw_from_regression()

    def _draw_from_density(self, scale: Numbers, density: OutcomeDensity) -> None:
        probabilities, shifts = density.probabilities(self.full[0], self.column.rows)
        draws = density.shape.intervals.decode(self._drawn_levels(probabilities), self.random)
        if scale.values is None:
            shifted = np.clip(scale.rounded(draws + shifts), scale.lowest, scale.highest)
            draws = np.where(shifts == 0, draws, shifted)
        self._choose_among_draws(draws)

    def _draw_measurements(self, scale: Numbers, nearby_chance: float) -> None:
        """A covariate's normal model was chosen to suit its bounds, but the analysis model may pass them."""
        means = self.full[0]
        sigma = np.exp(self.full[1])
        if self.column.is_outcome and not is_nearly_normal(scale, means, sigma):
            self._choose_among_draws(matched_draws(scale, means, sigma, _CANDIDATES, self.random))
            return
        outcomes = means + sigma * self.random.standard_normal((_MEASUREMENT_CANDIDATES, len(means)))
        self._choose_among_draws(scale.decode(outcomes, self.random))
        if self.column.dependents and self.random.random() < nearby_chance:
            self._draw_nearby(scale)

    def _probabilities(self) -> Array:
        assert isinstance(self.distribution, Categorical)
        return np.nan_to_num(self.distribution.probabilities(self.full))

    def _with_current(self, candidates: Array) -> Array:
        return np.concatenate([self.cells[self.column.first_rows][None], candidates])

    def _draw_among_levels(self, scale: Categories) -> None:
        count = self.full.shape[1]
        candidates = self._with_current(np.repeat(scale.values[:, None], count, axis=1))
        self._choose(candidates, np.vstack([np.full(count, _LAST_RESORT), np.log(self._probabilities())]))

    def _draw_from_regression(self) -> None:
        if isinstance(self.distribution, Categorical):
            outcomes = self._drawn_levels(self._probabilities())
        else:
            outcomes = self.distribution.draw(np.tile(self.full, _CANDIDATES), self.random)
        self._choose_among_draws(self.column.scale.decode(outcomes.reshape(_CANDIDATES, -1), self.random))

    def _drawn_levels(self, probabilities: Array) -> Array:
        """Candidates (C, k) among levels with these probabilities (L, k)."""
        below = np.cumsum(probabilities, axis=0)[:-1]
        return np.array(
            [(below < self.random.random(below.shape[1])).sum(axis=0) for _ in range(_CANDIDATES)]
        )

    def _choose_among_draws(self, draws: Array) -> None:
        """Draws from the column's own regression need no weight for it."""
        candidates = self._with_current(draws)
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
        predictors = {}
        for regression in column.dependents:
            predictors[regression], likelihoods = self._weighed(regression, candidates, shifts)
            log_weights += likelihoods
        count = candidates.shape[1]
        chosen = np.zeros(count, np.intp)
        _pick(log_weights, self.random.random(count), chosen)
        picks = chosen * count + np.arange(count)
        self.cells[column.rows] = candidates.take(picks).take(column.units)
        row_picks = picks
        if column.grouping is not None:
            row_picks = chosen[column.units] * len(column.rows) + np.arange(len(column.rows))
        for regression, eta in predictors.items():
            for current, by_candidate in zip(self.predictors[regression], eta, strict=True):
                current[column.rows] = by_candidate.take(row_picks)
        for (regression, index), shift in shifts.items():
            term = self.parameters[regression].intercepts[index]
            values = term.values.copy()
            values[term.grouping.codes[column.first_rows]] -= shift.take(picks)
            moved = replace(term, values=values)
            self.parameters[regression] = with_intercepts(self.parameters[regression], index, moved)

    def _weighed(
        self, regression: Regression, candidates: Array, shifts: dict[tuple[Regression, int], Array]
    ) -> tuple[Array, Array]:
        """A dependent's predictors (K, C rows) and its log-likelihood (C, k) at each candidate.

        A group's intercept has absorbed the current value of a group-level column, and would refuse any other. So
        each candidate shifts the intercept to keep the group's mean predictor, and is weighed by its prior too.
        """
        column = self.column
        cells = candidates if column.grouping is None else candidates[:, column.units]
        y = regression.y(self.table, column.rows)
        eta, defined = self._predictors_at(regression, cells, y)
        log_priors: Array | float = 0.0
        for index, term in enumerate(self.parameters[regression].intercepts):
            if term.grouping is column.grouping:
                means = self._by_unit(eta[term.predictor]) / np.bincount(column.units)
                shift = shifts[regression, index] = means - means[0]
                eta[term.predictor] -= shift[:, column.units].ravel()
                intercepts = term.values[term.grouping.codes[column.first_rows]] - shift
                log_priors = log_priors - (intercepts / term.sd) ** 2 / 2
        likelihoods = regression.log_likelihoods(y, eta, column.rows, self.parameters[regression])
        if len(regression.rows) < len(self.cells):
            likelihoods.reshape(cells.shape)[:, ~regression.counted[column.rows]] = 0
        if defined is not None:
            likelihoods[~defined] = -np.inf
        return eta, self._by_unit(likelihoods) + log_priors

    def _predictors_at(self, regression: Regression, cells: Array, y: Array) -> tuple[Array, Array | None]:
        """A dependent's predictors (K, C rows) at the cells (C, rows), and where they are defined, or None."""
        column = self.column
        parameters = self.parameters[regression]
        if (weights := column.slope_weights.get(regression)) is None:
            eta, defined = regression.predictors_at(
                self.table, column.rows, column.name, cells, parameters.coefficients
            )
            if parameters.intercepts:
                parameters.add_intercepts(eta, np.tile(column.rows, len(cells)))
            return eta, defined
        slopes = weights @ parameters.coefficients
        if regression.model.picks_sets:
            slopes = slopes.take(y[0].astype(np.intp), axis=1)
        eta = slopes[:, None] * (cells - cells[0])
        eta += self.predictors[regression].take(column.rows, axis=1)[:, None]
        return eta.reshape(len(eta), -1), None

    def _by_unit(self, values: Array) -> Array:
        """The sums (C, k) over the rows that share a value."""
        by_row = values.reshape(-1, len(self.column.rows))
        if self.column.grouping is None:
            return by_row
        return np.array([np.bincount(self.column.units, candidate) for candidate in by_row])


@compiled
def _pick(log_weights: Array, uniforms: Array, chosen: Array) -> None:
    """Add to `chosen` (k,) a candidate for each cell, by its weight. `log_weights` (C, k) are overwritten.

    NaN counts as a weight of 0. Where no weight is positive, the current value stays.
    """
    candidates, count = log_weights.shape
    largest = np.empty(count)
    totals = np.empty(count)
    for i in range(count):
        largest[i] = _LAST_RESORT
        totals[i] = 0.0
    for c in range(candidates):
        for i in range(count):
            largest[i] = log_weights[c, i] if log_weights[c, i] > largest[i] else largest[i]
    for c in range(candidates):
        for i in range(count):
            weight = exp(log_weights[c, i] - largest[i])
            totals[i] += weight if weight > 0 else 0.0
            log_weights[c, i] = totals[i]
    for c in range(candidates):
        for i in range(count):
            chosen[i] += log_weights[c, i] < totals[i] * uniforms[i]
