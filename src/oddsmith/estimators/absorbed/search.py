"""Newton's method on the coefficients and the absorbed effects together.

With g and W the rows' gradients and curvatures in their predictors, a step is the weighted least-squares fit of
z = g / W on the columns and the dummies. Early steps need that fit only roughly, since the gradient is exact and
any rough fit goes uphill. The last is exact, and gives the information of the profile likelihood.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.absorbed.dummies import WeightedDummies
from oddsmith.estimators.absorbed.rows import SortedRows, over_blocks
from oddsmith.estimators.absorbed.separation import SUSPICIOUS_MOVE, Move, separating_move
from oddsmith.estimators.absorbed.within import Dependence, WithinColumns
from oddsmith.optimize.convergence import record_evaluation, record_step
from oddsmith.optimize.curvature import Curvature
from oddsmith.optimize.optimum import Termination
from oddsmith.optimize.subspace import Subspace

_MOST_ITERATIONS = 500
_MOST_HALVINGS = 40
# The search ends at a Newton decrement of this for each level: each effect is within 1e-6 standard errors.
_DECREMENT_PER_LEVEL = 1e-12
# The share of a sum of log-likelihoods that can be rounding error.
_ROUNDING = 1e-13
# A row's curvature is kept above this, so that it can be divided by.
_LEAST_CURVATURE = 1e-100
# The tolerances of least squares on the dummies: far from the maximum, and for the final information.
ROUGH = 3e-2
FINAL = 1e-8
_CLOSEST_STEP = 1e-5
# The columns are demeaned again once the predictors have moved this far, in root mean square.
_STALE_MOVE = 0.3
# Near a finite maximum each step cuts the decrement to less than this share. On the way to infinity none does.
_LINEAR_RATE = 0.1
_LINEAR_STEPS = 3
# A decrement that keeps more than this share has stopped falling.
_FLAT_RATE = 0.9
# The longest step in log theta or log sigma.
_LONGEST_LOG_STEP = 2.0
# A theta this many times the largest count, and still rising, is infinite. It is then held at the second value.
_VAST_THETA = 1e3
_INFINITE_LOG_THETA = 50.0
# On the way to infinity, each Newton step raises log theta by about 1.
_RISING_LOG_THETA = 0.5


class Point(NamedTuple):
    """The `parameters` (P,), the `effects` (L,), and the main `predictors` (n,) that they give."""

    parameters: Array
    effects: Array
    predictors: Array

    def moved(self, move: Move, length: float = 1.0) -> "Point":
        return Point(
            *(
                start + (change if length == 1 else length * change)
                for start, change in zip(self, move, strict=True)
            )
        )


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The log-likelihood, and each row's weighted `gradients` g and `curvatures` W in its main predictor.

    With a second predictor, log theta or log sigma, the rows' information is split as Gaussian elimination does:

    Attributes:
        cross: (n,) The curvature between the two predictors, over W. It is demeaned like any column.
        ancillary_gradients: (n,) The gradient in the second, less `cross` times g.
        ancillary_information: The sum of the curvature in the second, less `cross`² W.
    """

    value: float
    gradients: Array
    curvatures: Array
    cross: Array | None = None
    ancillary_gradients: Array | None = None
    ancillary_information: float = 0.0

    @classmethod
    def at(
        cls, rows: SortedRows, ancillary: Array, predictors: Array, expected: bool = False
    ) -> "Derivatives":
        """`ancillary` holds any second predictor. A linear model's curvature is always `expected`."""
        record_evaluation()
        distribution = rows.distribution
        expected = expected or distribution.linear_model is not None
        gradients = np.empty((1 + len(ancillary), len(rows)))
        curvatures = np.empty(gradients.shape)

        def of_block(block: slice) -> tuple[float, float]:
            y = rows.y[:, block]
            eta = predictors[None, block]
            if len(ancillary):
                eta = np.concatenate([eta, np.full(eta.shape, ancillary[0])])
            with np.errstate(all="ignore"):
                value, gradient, curvature = distribution.derivatives(y, eta, 1 if expected else 2)
                if expected:
                    curvature = distribution.expected_information(y, eta)
                if rows.weights is not None:
                    value, gradient, curvature = (
                        a * rows.weights[block] for a in (value, gradient, curvature)
                    )
                gradients[0, block] = gradient[0]
                np.maximum(curvature[0, 0], _LEAST_CURVATURE, out=curvatures[0, block])
                if not len(ancillary):
                    return value.sum(), 0.0
                curvatures[1, block] = cross = curvature[0, 1] / curvatures[0, block]
                gradients[1, block] = gradient[1] - cross * gradient[0]
                return value.sum(), curvature[1, 1].sum() - cross @ curvature[0, 1]

        value, information = np.sum(list(over_blocks(of_block, len(rows))), axis=0)
        if not len(ancillary):
            return cls(float(value), gradients[0], curvatures[0])
        return cls(float(value), gradients[0], curvatures[0], curvatures[1], gradients[1], float(information))

    def demean_cross(self, within: WithinColumns, dummies: WeightedDummies, tolerance: float) -> None:
        """Fill the columns' last row, which belongs to the second predictor."""
        if self.cross is not None:
            within.columns[-1] = self.cross
            within.slopes[-1] = dummies.demean(within.columns[-1], tolerance) if self.cross.any() else 0

    def profiled(self, within: WithinColumns, residuals: Array | None = None) -> tuple[Array, Array]:
        """The profile likelihood's information and, given the demeaned g / W as `residuals`, its gradient."""
        information, gradient = within.products(self.curvatures, residuals)
        if self.ancillary_gradients is not None:
            information[-1, -1] += self.ancillary_information
            gradient[-1] += self.ancillary_gradients.sum()
        return information, gradient


@dataclass
class _Progress:
    """How fast the Newton decrement falls, which tells how exact the next step must be.

    Attributes:
        moved: How far the predictors have moved since the columns were demeaned.
        rate: The last decrement over the one before, or 0 at the first step.
        linear_steps: How many steps in a row have converged no faster than linearly.
        expected_decrement: That of the next step.
    """

    moved: float = 0.0
    decrement: float = np.inf
    rate: float = 0.0
    linear_steps: int = 0
    expected_decrement: float = np.inf

    def column_tolerance(self, may_be_last: bool) -> float | None:
        """How closely to demean the columns for the next step. None if they can stay as they are."""
        if may_be_last:
            return FINAL
        return ROUGH if self.moved > _STALE_MOVE or self.linear_steps > 1 else None

    def record(self, decrement: float, may_be_last: bool) -> None:
        """Take note of a step that was found with the `column_tolerance`."""
        if self.column_tolerance(may_be_last) is not None:
            self.moved = 0.0
        self.rate = decrement / self.decrement if self.decrement > 0 else 0.0
        self.decrement = decrement
        self.linear_steps = self.linear_steps + 1 if self.rate > _LINEAR_RATE else 0
        # Newton's method squares the rate at which the decrement falls.
        self.expected_decrement = decrement * (min(self.rate, 1.0) ** 2 or 1.0)

    @property
    def is_stalled(self) -> bool:
        """Whether the likelihood is near its bound but converges only linearly, as on the way to infinity."""
        return self.linear_steps >= _LINEAR_STEPS and self.decrement < 1

    def is_rounding(self, log_likelihood: float) -> bool:
        """Whether the decrement has stopped falling, at the size of the log-likelihood's rounding error."""
        return self.is_stalled and self.rate > _FLAT_RATE and self.decrement < _ROUNDING * abs(log_likelihood)


@dataclass(eq=False)
class Search:
    """One search for a maximum within `space`. When it ends, its attributes are those of the last point.

    Attributes:
        rows: Those that no direction found so far separates.
        directions: The separating directions, each of the parameters and then the effects, in the order found.
        dependence: What those leave undetermined among the coefficients. `space` holds its pivots.
    """

    rows: SortedRows
    within: WithinColumns
    point: Point
    space: Subspace
    directions: list[Array] = field(default_factory=list)
    dependence: list[Dependence] = field(default_factory=list)
    has_infinite_theta: bool = False
    termination: Termination = Termination.ITERATION_LIMIT
    decrement: float = np.inf
    derivatives: Derivatives = field(init=False)
    information: Array = field(init=False)
    gradient: Array = field(init=False)

    def run(self, tolerance: float) -> None:
        """`tolerance` is the decrement at which the coefficients alone would be exact."""
        mean_weight = self.rows.total_weight / len(self.rows)
        tolerance += _DECREMENT_PER_LEVEL * self.rows.dummies.width * min(mean_weight, 1)
        self.derivatives = self.derivatives_at(self.point)
        self.information = np.full((len(self.point.parameters),) * 2, np.nan)
        progress = _Progress()
        for iteration in range(1, _MOST_ITERATIONS + 1):
            if not np.isfinite(self.derivatives.value):
                self.termination = Termination.NOT_FINITE
                return
            may_be_last = progress.expected_decrement <= tolerance
            step = self._step(progress.column_tolerance(may_be_last))
            progress.record(self.decrement, may_be_last)
            is_converged = may_be_last and self.decrement <= tolerance
            may_separate = progress.is_stalled or is_converged
            if self._holds_infinite_theta(step) or (may_separate and self._separates(step)):
                self.decrement = np.inf
                progress = _Progress(moved=np.inf)
                continue
            is_rounding = progress.is_rounding(self.derivatives.value)
            if is_converged or (may_be_last and is_rounding):
                self.termination = Termination.CONVERGED if is_converged else Termination.ROUNDING
                self.point = self.point.moved(step)
                return
            if is_rounding:
                progress.expected_decrement = 0.0
            length = self._advance(step)
            record_step("Newton", iteration, self.derivatives.value, self.decrement, length)
            if not length:
                self.termination = Termination.NO_ASCENT
                return
            progress.moved += length * self._root_mean_square(step)

    def derivatives_at(self, point: Point, expected: bool = False) -> Derivatives:
        return Derivatives.at(self.rows, point.parameters[self.within.count :], point.predictors, expected)

    def _root_mean_square(self, step: Move) -> float:
        """How far a step moves the weights, by way of the predictors. Those of a linear model stay equal."""
        if self.rows.distribution.linear_model is not None:
            return 0.0
        return float(np.sqrt(step.predictors @ step.predictors / len(self.rows)))

    def _step(self, column_tolerance: float | None) -> Move:
        """Newton's step, after demeaning the columns to this tolerance, if any."""
        derivatives = self.derivatives
        within = self.within
        dummies = self.rows.dummies.weighted(derivatives.curvatures)
        if column_tolerance is not None:
            within.demean(dummies, column_tolerance)
        tolerance = float(np.clip(np.sqrt(abs(self.decrement) / len(self.rows)), _CLOSEST_STEP, ROUGH))
        derivatives.demean_cross(within, dummies, min(column_tolerance or ROUGH, tolerance))
        residuals = derivatives.gradients / derivatives.curvatures
        effects = dummies.demean(residuals, tolerance, of_fitted=True)
        self.information, self.gradient = derivatives.profiled(within, residuals)
        parameters = self._parameter_step()
        predictors = self.rows.dummies.product(effects)
        predictors += parameters @ within.columns
        self.decrement = float(derivatives.gradients @ predictors)
        if derivatives.cross is not None and derivatives.ancillary_gradients is not None:
            predictors -= parameters[-1] * derivatives.cross
            self.decrement += parameters[-1] * derivatives.ancillary_gradients.sum()
        return Move(parameters, effects - parameters @ within.slopes, predictors)

    def _parameter_step(self) -> Array:
        if not len(self.space.free):
            return np.zeros(len(self.gradient))
        information = self.information.copy()
        if self.derivatives.cross is not None:
            information[-1, -1] = max(information[-1, -1], abs(self.gradient[-1]) / _LONGEST_LOG_STEP)
        curvature = Curvature(self.space.reduced(information))
        return self.space.expanded(curvature.solve(self.space.pulled(self.gradient)))

    def _advance(self, step: Move) -> float:
        """Move by the longest of 1, 1/2, 1/4... times the step that loses nothing. Returns that length, or 0."""
        lowest = self.derivatives.value - _ROUNDING * (abs(self.derivatives.value) + len(self.rows))
        for halvings in range(_MOST_HALVINGS):
            point = self.point.moved(step, 0.5**halvings)
            derivatives = self.derivatives_at(point)
            if derivatives.value >= lowest:
                self.point = point
                self.derivatives = derivatives
                return 0.5**halvings
        return 0.0

    def _holds_infinite_theta(self, step: Move) -> bool:
        """Whether theta is on its way to infinity. If so it is put there, where the model is Poisson's."""
        if self.derivatives.cross is None or self.rows.distribution.linear_model is not None:
            return False
        parameters = self.point.parameters
        if step.parameters[-1] < _RISING_LOG_THETA:
            return False
        if parameters[-1] < np.log(_VAST_THETA * (self.rows.y.max() + 1)):
            return False
        self.has_infinite_theta = True
        self.point = self.point._replace(parameters=np.append(parameters[:-1], _INFINITE_LOG_THETA))
        self._hold(np.array([len(parameters) - 1]))
        return True

    def _separates(self, step: Move) -> bool:
        """Whether the step leads to a separating direction. If so the rows that it separates are left out."""
        if not np.abs(step.predictors).max() > SUSPICIOUS_MOVE:
            return False
        move = separating_move(self.rows, self.within, self.space, step)
        if move is None:
            return False
        kept = move.predictors == 0
        self.directions.append(np.concatenate([move.parameters, move.effects]))
        self.rows = self.rows.only(kept)
        require_informative_rows(self.rows)
        self.within = self.within.copy(kept)
        self.point = self.point._replace(predictors=self.point.predictors[kept])
        dependence = self.within.dependence(self.rows.dummies.unweighted(), self.space)
        self.dependence.append(dependence)
        self._hold(dependence.pivots)
        return True

    def _hold(self, indices: Array) -> None:
        self.space = self.space.holding(indices, self.point.parameters[indices])
        self.derivatives = self.derivatives_at(self.point)

    def resumed(self, space: Subspace, parameters: Array) -> "Search":
        """A new search from other parameters, with the effects moved as the quadratic approximation has it."""
        count = self.within.count
        change = parameters - self.point.parameters
        effects = -change[:count] @ self.within.slopes[:count]
        move = Move(change, effects, change[:count] @ self.within.columns[:count])
        return Search(self.rows, self.within.copy(), self.point.moved(move), space)


def require_informative_rows(rows: SortedRows) -> None:
    if not len(rows):
        raise OddsmithError(
            f"The absorbed effects and the terms predict {rows.distribution.outcome.name!r} perfectly in every "
            "row, so nothing is left to estimate from. Absorb fewer or coarser factors, or use a group term."
        )
