"""The choice of a model that suits a column, from its observed values."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from oddsmith.data.columns import Array, Column, Factor
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Binomial, Family, Gaussian, Multinomial, Ordinal
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.scales import Categories, Intervals, Numbers, Scale

# The work of a multinomial model grows with the square of its levels.
MOST_LEVELS = 50
# Numbers with at most so many values, each seen so often on average, are ordered levels.
_FEW_VALUES = 12
_ROWS_PER_VALUE = 3
# Intervals a quarter of a latent standard deviation wide lose 0.5% of its variance (Sheppard's correction).
_CUT_SHARES = ndtr(np.linspace(-3, 3, 25))
_FEWEST_DONORS = 4
# With fewer observed values, the shape of a distribution cannot be told.
_FEWEST_FOR_SHAPE = 30
_POWERS = {
    1.0: "linear",
    0.5: "linear, of its square root",
    1 / 3: "linear, of its cube root",
    0.0: "log-linear",
}
# The gain in log-likelihood that a transformation must bring: twice this is the 0.5% point of chi-squared.
_LEAST_GAIN = 4.0
# Residuals are not normal if their skewness or excess kurtosis is outside these, by so many standard errors too.
_MOST_SKEWNESS = 0.4
_KURTOSIS_RANGE = (-0.5, 1.5)
_STANDARD_ERRORS = 3.0
# A normal model may put this share of the cells beyond a bound, or have this share piled at one end.
_MOST_OUTSIDE = 0.01
_MOST_PILED = 0.03
# Values that never pass one of these are taken for shares or percentages.
_CEILINGS = (1.0, 100.0)
# No cell lies further from the observed values than so many times their range.
_REACH = 2.0
_MOST_DECIMALS = 4
# Rounding to a unit below this share of the standard deviation adds under 0.4% to the variance.
_FINE_UNIT = 0.2


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """The `family` of a regression for a column on its `scale`, and the name of that `method`."""

    scale: Scale
    family: Family
    method: str


def choose_model(name: str, observed: Column, predictors: Array, is_code: bool) -> ColumnModel:
    """The model for a column with at least two `observed` values, given `predictors` (n, p) of those rows.

    Numbers that are codes, as in `C(x)`, have no order.
    """
    cells = cells_of(observed)
    values = np.unique(cells)
    if len(values) == 2:
        return ColumnModel(Categories(values), Binomial(), "logistic")
    is_unordered = not observed.ordered if isinstance(observed, Factor) else is_code
    if is_unordered:
        if len(values) > MOST_LEVELS:
            raise OddsmithError(
                f"{name!r} has {len(values):,} levels, and a column that is imputed or auxiliary may have at most "
                f"{MOST_LEVELS}. Merge levels, or leave it out."
            )
        return ColumnModel(Categories(values), Multinomial(), "multinomial logistic")
    if len(values) <= min(_FEW_VALUES, len(cells) / _ROWS_PER_VALUE) or isinstance(observed, Factor):
        return ColumnModel(Categories(values), Ordinal(), "ordinal logistic")
    return _model_of_numbers(cells.astype(float), predictors)


def recorded_numbers(cells: Array) -> Numbers:
    """The scale of unbounded numbers that are recorded as finely as these."""
    spread = float(cells.std())
    for decimals in range(_MOST_DECIMALS + 1):
        if (np.round(cells, decimals) == cells).all():
            return Numbers(spread, decimals=decimals)
    return Numbers(spread)


def outcome_numbers(cells: Array) -> Numbers:
    """The scale of a linear model's outcome. Bounds or coarse rounding would make it depart from that model."""
    scale = recorded_numbers(cells)
    return scale if 10.0 ** -(scale.decimals or 0) < _FINE_UNIT * scale.spread else Numbers(scale.spread)


def residuals_of(outcomes: Array, predictors: Array) -> Array:
    """What least squares on a constant and the predictors (n, p) leaves of the outcomes (n,) or (n, k)."""
    outcomes = outcomes - outcomes.mean(axis=0)
    predictors = predictors - predictors.mean(axis=0)
    return outcomes - predictors @ np.linalg.lstsq(predictors, outcomes, rcond=None)[0]


def _model_of_numbers(cells: Array, predictors: Array) -> ColumnModel:
    """A normal model after the best power (Box and Cox, 1964) if it fits, and otherwise a semiparametric one."""
    scale = _bounded(recorded_numbers(cells), cells)
    if len(cells) < _FEWEST_FOR_SHAPE + predictors.shape[1]:
        return ColumnModel(scale, Gaussian(), _POWERS[1])
    scales = [replace(scale, power=power) for power in _POWERS] if cells.min() > 0 else [scale]
    outcomes = np.column_stack([candidate.encode(cells) for candidate in scales])
    residuals = residuals_of(outcomes, predictors)
    if not residuals.std(axis=0).all():
        return ColumnModel(scale, Gaussian(), _POWERS[1])
    likelihoods = [
        np.sum(candidate.log_jacobian(cells)) - len(cells) * np.log(column.std() / (candidate.power or 1))
        for candidate, column in zip(scales, residuals.T, strict=True)
    ]
    best = int(np.argmax(likelihoods)) if max(likelihoods) > likelihoods[0] + _LEAST_GAIN else 0
    scale = scales[best]
    intervals = _intervals(cells)
    if len(intervals.starts) < 2 or _is_normal(scale, cells, residuals[:, best]):
        return ColumnModel(scale, Gaussian(), _POWERS[scale.power])
    return ColumnModel(intervals, Ordinal(link="probit"), "semiparametric, among the observed values")


def _bounded(scale: Numbers, cells: Array) -> Numbers:
    reach = _REACH * np.ptp(cells)
    lowest = cells.min() - reach
    highest = cells.max() + reach
    if cells.min() >= 0:
        lowest = max(lowest, np.finfo(float).tiny if cells.min() > 0 else 0.0)
        highest = min(highest, next((ceiling for ceiling in _CEILINGS if cells.max() <= ceiling), np.inf))
    return replace(scale, lowest=lowest, highest=highest)


def _is_normal(scale: Numbers, cells: Array, residuals: Array) -> bool:
    """Whether the residuals look normal, and the model keeps within the column's bounds."""
    count = len(cells)
    sigma = residuals.std()
    skewness = np.mean((residuals / sigma) ** 3)
    kurtosis = np.mean((residuals / sigma) ** 4) - 3
    is_skewed = abs(skewness) > max(_MOST_SKEWNESS, _STANDARD_ERRORS * np.sqrt(6 / count))
    has_other_tails = abs(kurtosis) > _STANDARD_ERRORS * np.sqrt(24 / count) and not (
        _KURTOSIS_RANGE[0] < kurtosis < _KURTOSIS_RANGE[1]
    )
    piled = max((cells == cells.min()).sum(), (cells == cells.max()).sum())
    is_piled = piled > max(_MOST_PILED * count, _FEWEST_DONORS)
    fitted = scale.encode(cells) - residuals
    lowest, highest = scale.encode(np.array([scale.lowest, scale.highest]))
    outside = np.mean(ndtr((lowest - fitted) / sigma) + ndtr((fitted - highest) / sigma))
    return not (is_skewed or has_other_tails or is_piled or outside > _MOST_OUTSIDE)


def _intervals(cells: Array) -> Intervals:
    """Cuts near normal quantiles, which never part equal values and leave each interval a few donors."""
    donors = np.sort(cells)
    at_quantiles = donors[(_CUT_SHARES * len(donors)).astype(np.intp)]
    is_tied = np.searchsorted(donors, at_quantiles, "right") - np.searchsorted(donors, at_quantiles) > 1
    cuts = np.union1d(
        np.searchsorted(donors, at_quantiles), np.searchsorted(donors, at_quantiles[is_tied], "right")
    )
    starts = [0]
    for cut in cuts.tolist():
        if min(cut - starts[-1], len(donors) - cut) >= _FEWEST_DONORS:
            starts.append(cut)
    return Intervals(donors, np.array(starts))
