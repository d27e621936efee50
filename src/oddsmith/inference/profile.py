"""Profile-likelihood intervals, and the likelihood-ratio tests that match them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.estimators.objective import Estimate
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.coefficients import wald_table
from oddsmith.inference.likelihood_ratios import Baseline, warn_of_failures
from oddsmith.progress import tracked
from oddsmith.uncertainty.wald import critical_value, two_sided

# Bounds are found to this many standard errors.
_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Profile:
    """The highest likelihood as a function of one linear combination of the parameters."""

    baseline: Baseline

    @classmethod
    def of(cls, fitted: Fitted) -> "Profile":
        return cls(Baseline.of(fitted, "A profile interval", 'Use ci="wald".'))

    @cached_property
    def _inverse(self) -> Array:
        return self.baseline.estimate.space.inverse(self.baseline.estimate.information)

    @cached_property
    def _is_smooth(self) -> bool:
        """Whether the summit is an ordinary one, with no parameter at infinity and no walls near it."""
        estimate, model = self.baseline.estimate, self.baseline.objective.likelihood.model
        return estimate.limits is None and not len(estimate.space.rows) and not model.distribution.constraints

    def interval(self, row: Array, level: float, limit: float = 0.0) -> tuple[float, float]:
        """The bounds of row @ parameters, whose estimate is finite if `limit` is 0. NaN means failure."""
        if np.isnan(limit):
            return -np.inf, np.inf
        row = np.pad(row, (0, len(self.baseline.estimate.parameters) - len(row)))
        reach = float(critical_value(level, self.baseline.df) * np.sqrt(self.baseline.dispersion))
        return -self._upper(-row, reach, -limit), self._upper(row, reach, limit)

    def _upper(self, row: Array, reach: float, limit: float) -> float:
        """The largest row @ parameters at which the objective has fallen by no more than reach² / 2."""
        if limit > 0:
            return np.inf
        found = self._by_gradients(row, reach) if self._is_smooth else None
        return self._by_refits(row, reach, finite=not limit) if found is None else found

    def _by_gradients(self, row: Array, reach: float) -> float | None:
        """Solve for the bound and the other parameters at once (Venzon and Moolgavkar), or give up.

        Each step goes to the bound of the local quadratic model, whose inverse curvature V starts as the
        summit's and learns by BFGS: d = V (g + λ row), with λ² = (2 (f - target) + g'Vg) / row'V row.
        """
        objective, estimate = self.baseline.objective, self.baseline.estimate
        point, value, gradient = estimate.parameters, estimate.value, 0 * row
        target, inverse = value - reach**2 / 2, self._inverse
        for _ in range(30):
            climb, along = inverse @ gradient, inverse @ row
            room, variance = 2 * (value - target) + gradient @ climb, row @ along
            if not (room > 0 and variance > 0):
                return None
            pull = np.sqrt(room / variance)
            step = climb + pull * along
            # The bound's error is of the order of the squared step, in standard errors.
            if step @ (gradient + pull * row) < _TOLERANCE * min(reach, 1.0):
                return float(row @ (point + step))
            trial = objective(point + step, 1)
            change = gradient - trial.gradient
            if not (np.isfinite(trial.value) and (bend := step @ change) > 0):
                return None
            moved = inverse @ change
            half = np.outer(step / bend, (1 + change @ moved / bend) / 2 * step - moved)
            inverse = inverse + half + half.T
            point, value, gradient = point + step, trial.value + self._constant, trial.gradient
        return None

    @cached_property
    def _constant(self) -> float:
        """What an estimate's value has that the objective's evaluations leave out."""
        return (
            self.baseline.estimate.value - self.baseline.objective(self.baseline.estimate.parameters, 1).value
        )

    def _by_refits(self, row: Array, reach: float, finite: bool) -> float:
        """Bracket the bound with refits, and then close in on it."""
        from scipy.optimize import brentq

        objective, top = self.baseline.objective, self.baseline.estimate
        # Working parameters are of order 1, so this is a large change.
        unit = float(np.linalg.norm(row))
        start = float(row @ top.parameters) if finite else 0.0
        step = min(reach * np.sqrt(max(row @ self._inverse @ row, 0.0)), 4 * unit) if finite else unit
        step = step if step > 1e-9 * unit else unit / 100
        known: dict[float, Estimate] = {start: top} if finite else {}

        def excess(place: float) -> float:
            if place not in known:
                sound = (other for other, found in known.items() if found.converged)
                nearest = min(sound, key=lambda other: abs(other - place), default=None)
                near = top if nearest is None else known[nearest]
                known[place] = objective.refit(near, row[None], np.array([place]))
            fall = top.value - known[place].value
            return float(np.sqrt(2 * max(fall, 0.0)) if np.isfinite(fall) else 10 * reach) - reach

        low, high = _bracket(excess, start, step, unit)
        if np.isinf(high - low):
            return high if np.isinf(high) else np.nan
        bound = float(brentq(excess, low, high, xtol=_TOLERANCE * step))
        return bound if abs(excess(bound)) < 1e-3 and known[bound].converged else np.nan


def _bracket(rising: Callable[[float], float], start: float, step: float, unit: float) -> tuple[float, float]:
    """Two places between which a rising function crosses zero. One is infinite if it levels off first."""
    here, sign = start, 1.0 if rising(start) < 0 else -1.0
    for _ in range(50):
        there = here + sign * step
        if sign * rising(there) >= 0:
            break
        if abs(there - start) > 20 * unit and abs(rising(there) - rising(here)) < 1e-6 and sign > 0:
            return there, np.inf
        here, step = there, 2 * step
    else:
        there = sign * np.inf
    return min(here, there), max(here, there)


def profile_table(fitted: Fitted, level: float) -> dict[str, Array]:
    """The columns of `wald_table`, with profile bounds. The statistic is the signed root of the ratio's."""
    columns, profile = wald_table(fitted, level), Profile.of(fitted)
    if fitted.is_least_squares:
        return _with_exact_sigma(columns, fitted.problem.residual_df, level)
    layout, baseline = fitted.model.layout, profile.baseline
    limits = np.zeros(layout.size) if baseline.estimate.limits is None else baseline.estimate.limits
    signs = np.sign(np.where(limits == 0, layout.reported(baseline.estimate.parameters), limits))
    failed = []
    for place, entry in enumerate(tracked(layout.coefficients, len(layout.coefficients), "Profile")):
        row = layout.pulled_back(np.eye(1, layout.size, place))
        low, high = profile.interval(row[0], level, limits[place])
        untested = entry.owner.logged or np.isnan(limits[place])
        root = 0.0 if untested else signs[place] * np.sqrt(baseline.statistic(baseline.restricted(row)))
        columns["conf_low"][place], columns["conf_high"][place], columns["statistic"][place] = low, high, root
        if np.isnan([low, high, root]).any():
            failed.append(layout.names[place])
    warn_of_failures(failed)
    return columns | {"p_value": two_sided(columns["statistic"], baseline.df)}


def _with_exact_sigma(columns: dict[str, Array], df: float, level: float) -> dict[str, Array]:
    """In least squares the t intervals are the profile's, calibrated exactly. Sigma gets its χ² interval."""
    from scipy.special import chdtri

    for name, tail in (("conf_low", (1 - level) / 2), ("conf_high", (1 + level) / 2)):
        columns[name][-1] = columns["estimate"][-1] + np.log(df / chdtri(df, tail)) / 2
    return columns
