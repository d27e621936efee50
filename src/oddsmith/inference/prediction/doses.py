"""The effective dose: the value x of a predictor at which an event's average probability P(x) is a given p.

By the implicit function theorem its gradient in the parameters θ is -(∂P / ∂θ) / (∂P / ∂x), which for a straight
line on the link scale gives the usual delta-method error (Finney, 1971). A posterior has each draw's own dose.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.data.dates import date_label
from oddsmith.design.chunks import Executor
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.inference.prediction.average_effects import SAME_SHARE, CounterfactualPredictions
from oddsmith.inference.prediction.averages import Averages, Strata, averages, warn_of
from oddsmith.inference.prediction.counterfactuals import Setting, settings_of
from oddsmith.inference.prediction.focal_variables import FocalVariable, focal_variables, with_observed_values
from oddsmith.inference.prediction.predictions import NOT_ESTIMABLE
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import source_of
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.quantity import Bounded, DenseGradient, Quantity

# The search for a root starts with this many points across the doses' range, and doubles its reach this often.
_GRID_POINTS = 17
_MOST_DOUBLINGS = 40
# Within this share of min(p, 1 - p), the curve has reached p and is nearly straight.
_NEAR = 1e-4
# Draws' curves cost more, so their first grid is coarser. It is widened by these multiples of the range in turn.
_GRID_POINTS_FOR_DRAWS = 9
_WIDENINGS = 3.0 ** np.arange(-1, 4)
# The quantiles of the draws' doses at which their curves are traced again.
_REFINED_QUANTILES = (0, 0.002, 0.025, 0.15, 0.5, 0.85, 0.975, 0.998, 1)
# Draws without one dose may be this share of those outside the interval, whose ends they then move but little.
_TOLERATED_SHARE_OF_TAILS = 0.1


def effective_dose(
    problem: Problem,
    predictor: Predictor,
    term: str | None,
    p: float | Sequence[float],
    at: Mapping[str, Any] | None,
    data: Any,
    level: float,
) -> pd.DataFrame:
    distribution = predictor.model.distribution
    if len(distribution.outcome.levels) != 2 or len(distribution.outputs) != 1:
        raise OddsmithError(
            f"An effective dose is for a binomial model. Use {mention.method('margins', flag='--adjusted')} "
            f"with {mention.option('at')} for this one."
        )
    if distribution.constraints and len(predictor.points) > 1:
        raise OddsmithError(
            "With a log or identity link, a draw has no risk where its curve leaves 0 to 1, so a posterior "
            f"gives no effective dose. Use a logit link, or {mention.method('margins', flag='--adjusted')} "
            f"with {mention.option('at')}."
        )
    probabilities = _require_probabilities(p)
    settings = settings_of(problem, at)
    observed = problem.executor
    if observed is None and data is not None:
        observed = source_of(problem, predictor, data, weighted=True).executor
    dose = _dose_variable(problem, term, settings[0], observed)
    fixes_every_column = {*settings[0], dose.name} >= {*predictor.model.layout.schema.columns}
    if data is None and fixes_every_column and not (predictor.columns or predictor.groups.columns):
        # Nothing differs between the rows, so one stands for them all.
        data = {name: [value] for name, value in (settings[0] | {dose.name: dose.span[1]}).items()}
    executor = source_of(problem, predictor, data, weighted=True).executor
    rows = []
    with np.errstate(all="ignore"):
        for setting in settings:
            curve = _DoseResponse(predictor, executor, dose, setting)
            for probability in probabilities:
                quantity = predictor.uncertainty.evaluate(
                    linearised=partial(_linearised_dose, curve, probability),
                    at_each=partial(_doses_of_draws, curve, probability, level),
                )
                inference = predictor.uncertainty.summarise(quantity, level)
                figures = inference.estimate, inference.std_error, inference.conf_low, inference.conf_high
                rows.append(
                    [*setting.values(), dose.name, probability, *(figure.item() for figure in figures)]
                )
    doses = pd.DataFrame(
        rows, columns=[*settings[0], "term", "p", "estimate", "std_error", "conf_low", "conf_high"]
    )
    if problem.columns.is_date(dose.name):
        for name in ("estimate", "conf_low", "conf_high"):
            doses[f"{name}_date"] = [str(date_label(days)) for days in np.floor(doses[name])]
    return doses


def _require_probabilities(p: object) -> list[float]:
    probabilities = list(np.atleast_1d(np.asarray(p, object)))
    if not probabilities or not all(
        isinstance(value, Real) and 0 < float(value) < 1 for value in probabilities
    ):
        raise OddsmithError(
            f"{mention.option('p', flag='--effective-dose')} is a probability between 0 and 1, such as 0.5, "
            f"or a list of them, not {p!r}."
        )
    return probabilities


def _dose_variable(
    problem: Problem, term: str | None, fixed: Setting, rows: Executor | None
) -> FocalVariable:
    """The predictor that is the dose, with the range that it has in the `rows`."""
    layout = problem.model.layout
    numbers = [v for v in focal_variables(layout).values() if not v.levels and v.name not in fixed]
    if rows is not None:
        numbers = [
            v for v in with_observed_values(numbers, rows) if not any(isinstance(x, str) for x in v.levels)
        ]
    if not numbers:
        raise OddsmithError(
            f"An effective dose needs a predictor that is a number, and is not in {mention.option('at')}."
        )
    by_name = {variable.name: variable for variable in numbers}
    if term is not None and term not in by_name:
        raise unknown("numeric predictor", term, by_name)
    many_valued = [variable for variable in numbers if not variable.levels]
    candidates = [by_name[term]] if term else many_valued or numbers
    if len(candidates) > 1:
        raise OddsmithError(
            f"Say which predictor is the dose, with {mention.option('term')}: "
            f"{listing(v.name for v in candidates)}."
        )
    name = candidates[0].name
    forms = [variable.text for variable in layout.schema.encodings if name in variable.columns]
    if rows is None and forms not in ([name], [f"log({name})"], [f"log10({name})"]):
        raise OddsmithError(
            f"The curve in {name!r} may turn, and a saved model has no rows to set the range to search. "
            f"Give {mention.either('data', 'the data and a formula')}."
        )
    return candidates[0]


class _DoseResponse:
    """The average probability at a *position*: the dose, or its logarithm if only positive doses are defined."""

    def __init__(
        self, predictor: Predictor, executor: Executor, dose: FocalVariable, setting: Setting
    ) -> None:
        self.predictor = predictor
        self._executor = executor
        self._name = dose.name
        self._setting = setting
        self._known: dict[float, Averages] = {}
        lowest, highest = dose.span
        if np.isnan(self._at_dose(highest).values).any():
            raise OddsmithError(f"There is no curve to solve: the rows have {NOT_ESTIMABLE}.")
        self.is_logarithmic = lowest > 0 and not self._is_defined_at_zero()
        self.span = np.log(dose.span) if self.is_logarithmic else np.array(dose.span, float)

    def _at_dose(self, dose: float) -> Averages:
        if dose not in self._known:
            predictions = CounterfactualPredictions(self.predictor, {**self._setting, self._name: dose})
            self._known[dose] = averages(self.predictor, self._executor, Strata({}), [predictions.as_set])
        return self._known[dose]

    def _is_defined_at_zero(self) -> bool:
        try:
            return not np.isnan(self._at_dose(0.0).values).any()
        except OddsmithError:
            return False

    def dose(self, position: Any) -> Any:
        return np.exp(position) if self.is_logarithmic else position

    def at(self, position: float) -> Averages:
        return self._at_dose(float(self.dose(position)))

    def probability(self, position: float) -> float:
        """At the estimate. It is NaN where a transform of the dose is not defined."""
        try:
            return self.at(position).values.item()
        except OddsmithError:
            return np.nan


def _linearised_dose(curve: _DoseResponse, probability: float, _: Array) -> Quantity:
    from scipy.optimize import brentq

    def excess(position: float) -> float:
        return curve.probability(position) - probability

    low, high = _bracket(excess, curve.span, probability)
    root = brentq(excess, low, high, xtol=1e-300, maxiter=200, disp=False)
    tolerance = _NEAR * min(probability, 1 - probability)
    at_root = curve.at(root)
    if not abs(excess(root)) < tolerance or at_root.share_at_limit.item() > 1 - SAME_SHARE:
        raise OddsmithError(
            f"The curve jumps past {probability:g}, as under separation, so the dose is not determined. Try "
            f"{mention.option('method', 'firth')}."
        )
    warn_of(at_root.reasons, curve.predictor)
    # The longest step that stays on a nearly straight piece of the curve.
    steps = (high - low) * 0.1 ** np.arange(1, 30)
    step = next((step for step in steps if abs(excess(root + step)) < tolerance), np.nan)
    rise = curve.probability(root + step) - curve.probability(root - step)
    slope = rise / (curve.dose(root + step) - curve.dose(root - step))
    gradient = DenseGradient(-at_root.jacobian.reshape(1, -1) / slope)
    scale = Bounded((0 if curve.is_logarithmic else -np.inf, np.inf))
    return Quantity(np.array([[curve.dose(root)]]), gradient, scale=scale)


def _bracket(excess: Callable[[float], float], span: Array, probability: float) -> tuple[float, float]:
    """Two positions on either side of the one root of `excess`: within the span if they can be, else beyond."""
    grid = list(np.linspace(span[0], span[1], _GRID_POINTS))
    width = span[1] - span[0]
    for _ in range(_MOST_DOUBLINGS):
        values = np.array([excess(position) for position in grid])
        leaves_zero = (values[:-1] == 0) & (np.abs(values[1:]) > 0)
        crossings = np.flatnonzero((values[:-1] * values[1:] < 0) | leaves_zero)
        if len(crossings) == 1:
            return grid[crossings[0]], grid[crossings[0] + 1]
        if len(crossings) > 1:
            raise OddsmithError(
                f"The curve passes a probability of {probability:g} more than once, so there is no one such dose."
            )
        # The root may lie just before the curve ends, as a risk under the log or identity link does at 0 or 1.
        ends = np.flatnonzero(np.isnan(values[:-1]) != np.isnan(values[1:]))
        halfway = [(grid[end] + grid[end + 1]) / 2 for end in ends]
        grid = sorted([grid[0] - width, *grid, *halfway, grid[-1] + width])
        width *= 2
    raise OddsmithError(
        f"The curve never reaches a probability of {probability:g}. Choose another "
        f"{mention.either('p', 'one')}."
    )


def _doses_of_draws(curve: _DoseResponse, probability: float, level: float, _: Array) -> Quantity:
    """Each draw's dose. Those are like ratios, so the estimate is their median.

    Every draw's curve is traced on one grid, which is then made finer where the doses lie.
    """
    low, high = curve.span
    grid = np.linspace(low, high, _GRID_POINTS_FOR_DRAWS)
    for width in (high - low) * _WIDENINGS:
        if not _crossings(curve, grid, probability)[0].all():
            grid = np.concatenate([[grid[0] - width], grid, [grid[-1] + width]])
    counts, positions = _crossings(curve, grid, probability)
    has_one = counts == 1
    if (share := np.mean(~has_one)) > _TOLERATED_SHARE_OF_TAILS * (1 - level):
        raise OddsmithError(
            f"In {share:.1%} of the draws the curve passes a probability of {probability:g} more than once, "
            "or nowhere near the data, so the dose is not determined. Use "
            f"{mention.method('margins', flag='--adjusted')} with {mention.option('at')}."
        )
    grid = np.union1d(grid, np.quantile(positions[has_one], _REFINED_QUANTILES))
    positions = _crossings(curve, grid, probability)[1][has_one]
    return Quantity(curve.dose(positions)[:, None], is_skewed=True)


def _crossings(curve: _DoseResponse, grid: Array, probability: float) -> tuple[Array, Array]:
    """For each draw, how often its curve passes the probability, and where first, by interpolating logits."""
    excess = _logit(np.array([curve.at(position).values.ravel() for position in grid])) - _logit(probability)
    passes = (excess[:-1] < 0) != (excess[1:] < 0)
    first = passes.argmax(axis=0)
    draws = np.arange(excess.shape[1])
    before = excess[first, draws]
    after = excess[first + 1, draws]
    return passes.sum(axis=0), grid[first] + np.diff(grid)[first] * before / (before - after)


def _logit(probabilities: Array | float) -> Array:
    """Finite even where a probability has rounded to 0 or 1."""
    clipped = np.clip(probabilities, 1e-300, 1 - 1e-16)
    return np.log(clipped / (1 - clipped))
