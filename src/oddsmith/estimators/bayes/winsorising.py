"""The predictors with their outlying values pulled in, from which default priors take their centre and scale.

A skewed predictor's mean and standard deviation are those of its few largest values. A prior that is scaled by
them is far too narrow for the effect that the other rows show.
"""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.variables import Encoding, Schema, Values
from oddsmith.formula.syntax import Call

# Hampel's rule: an outlier lies more than this many robust standard deviations from the median.
_OUTLYING = 3
# A normal variable's standard deviation over its median absolute deviation.
_SD_PER_MAD = 1.4826


def winsorised(schema: Schema, values: Values, weights: Array) -> Values:
    """The values, with each outlier replaced by the nearest value that is not one.

    Variables that are made of the same columns, such as `x` and `I(x^2)`, follow the first of them, so
    that they stay functions of each other.
    """
    by_columns: dict[frozenset[str], list[Encoding]] = {}
    for variable, encoding in schema.encodings.items():
        if encoding.width and gap_if_binary(values.numbers[schema.indices[variable]]) is None:
            by_columns.setdefault(frozenset(variable.columns), []).append(encoding)
    numbers = values.numbers.copy()
    for encodings in by_columns.values():
        if _can_have_outliers(encodings[0]):
            sources = _nearest_inliers(numbers[schema.indices[encodings[0].variable]], weights)
            for encoding in encodings:
                start = schema.indices[encoding.variable]
                numbers[start : start + encoding.width] = numbers[start : start + encoding.width, sources]
    return Values(numbers, values.codes)


def gap_if_binary(column: Array) -> float | None:
    """The distance between a column's values, if it has just two."""
    low, high = column.min(), column.max()
    return float(high - low) if low < high and ((column == low) | (column == high)).all() else None


def _can_have_outliers(encoding: Encoding) -> bool:
    """A polynomial's first column is linear in its variable. A spline's is bounded, and mostly near zero."""
    expression = encoding.variable.expression
    return not encoding.suffixes or (isinstance(expression, Call) and expression.function == "poly")


def _nearest_inliers(column: Array, weights: Array) -> Array:
    """Each row's own index or, for an outlier, that of the most extreme row on its side that is not one."""
    rows = np.arange(len(column))
    deviations = column - _median(column, weights)
    # Without ties at the median, which would leave a column that is mostly zeros with no spread.
    untied = deviations != 0
    if not untied.any():
        return rows
    fence = _OUTLYING * _SD_PER_MAD * _median(np.abs(deviations[untied]), weights[untied])
    inliers = rows[np.abs(deviations) <= fence]
    rows[deviations > fence] = inliers[column[inliers].argmax()]
    rows[deviations < -fence] = inliers[column[inliers].argmin()]
    return rows


def _median(column: Array, weights: Array) -> float:
    """The median of the rows, each repeated as often as its weight says."""
    order = np.argsort(column)
    cumulative = np.cumsum(weights[order])
    lower = np.searchsorted(cumulative, cumulative[-1] / 2, "left")
    upper = np.searchsorted(cumulative, cumulative[-1] / 2, "right")
    return float(column[order[lower]] + column[order[upper]]) / 2
