"""The choice of a model that suits a column, from its observed values."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Column, Factor
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Binomial, Family, Gaussian, Multinomial, Ordinal
from oddsmith.imputation.bounds import Bounds, bounded, tail_probabilities
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.scales import FEWEST_DONORS, MOST_DECIMALS, Categories, Intervals, Numbers, Scale

# The work of a multinomial model grows with the square of its levels.
MOST_LEVELS = 50
# Numbers with at most so many values, each seen so often on average, are ordered levels.
_FEW_VALUES = 12
_ROWS_PER_VALUE = 3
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
# So many different values are hardly all multiples of 2 or 5 by chance.
_FEWEST_FOR_UNIT = 10
# Beyond this, floats do not hold every whole number.
_LARGEST_MULTIPLE = 2.0**53
# Rounding to a unit below this share of the standard deviation adds under 0.4% to the variance.
_FINE_UNIT = 0.2


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """The `family` of a regression for a column on its `scale`, and the name of that `method`."""

    scale: Scale
    family: Family
    method: str


def choose_model(
    name: str, observed: Column, predictors: Array, is_code: bool, bounds: Bounds
) -> ColumnModel:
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
    if _are_few(values, cells) or isinstance(observed, Factor):
        return ColumnModel(Categories(values), Ordinal(), "ordinal logistic")
    return _model_of_numbers(cells.astype(float), predictors, bounds)


def _are_few(values: Array, cells: Array) -> bool:
    return len(values) <= min(_FEW_VALUES, len(cells) / _ROWS_PER_VALUE)


def _recorded_numbers(cells: Array) -> Numbers:
    """The scale of unbounded numbers that are recorded as finely as these: in tenths, say, or halves or fives."""
    spread = float(cells.std())
    for decimals in range(MOST_DECIMALS + 1):
        if (np.round(cells, decimals) == cells).all():
            multiples = np.unique(np.rint(cells * 10**decimals))
            is_telling = len(multiples) >= _FEWEST_FOR_UNIT and np.abs(multiples).max() < _LARGEST_MULTIPLE
            step = int(np.gcd.reduce(multiples.astype(np.int64))) if is_telling else 1
            return Numbers(spread, unit=step / 10**decimals)
    return Numbers(spread)


def outcome_numbers(cells: Array, predictors: Array, bounds: Bounds) -> Numbers:
    """The scale of a linear model's outcome, from its observed `cells` and those rows' `predictors` (n, p)."""
    scale = _recorded_numbers(cells)
    values = np.unique(cells)
    if not _are_few(values, cells):
        shows_shape = len(cells) >= _FEWEST_FOR_SHAPE + predictors.shape[1]
        scale = bounded(scale, cells, bounds, residuals_of(cells, predictors) if shows_shape else None)
        if scale.unit is None or scale.unit < _FINE_UNIT * scale.spread:
            return scale
        values = scale.rounded(np.arange(scale.lowest, scale.highest + scale.unit / 2, scale.unit))
    return replace(scale, lowest=values[0], highest=values[-1], values=values)


def residuals_of(outcomes: Array, predictors: Array) -> Array:
    """What least squares on a constant and the predictors (n, p) leaves of the outcomes (n,) or (n, k)."""
    outcomes = outcomes - outcomes.mean(axis=0)
    predictors = predictors - predictors.mean(axis=0)
    return outcomes - predictors @ np.linalg.lstsq(predictors, outcomes, rcond=None)[0]


def _model_of_numbers(cells: Array, predictors: Array, bounds: Bounds) -> ColumnModel:
    """A normal model after the best power (Box and Cox, 1964) if it fits, and otherwise a semiparametric one."""
    scale = bounded(_recorded_numbers(cells), cells, bounds)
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
    scale = bounded(scales[best], cells, bounds, residuals[:, best])
    intervals = Intervals.of(cells)
    if len(intervals.starts) < 2 or _is_normal(scale, cells, residuals[:, best]):
        return ColumnModel(scale, Gaussian(), _POWERS[scale.power])
    return ColumnModel(intervals, Ordinal(link="probit"), "semiparametric, among the observed values")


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
    is_piled = piled > max(_MOST_PILED * count, FEWEST_DONORS)
    below, above = tail_probabilities(scale, scale.encode(cells) - residuals, sigma)
    outside = np.mean(below + above)
    return not (is_skewed or has_other_tails or is_piled or outside > _MOST_OUTSIDE)
