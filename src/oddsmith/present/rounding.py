"""Numbers as a paper prints them."""

import math
from collections.abc import Iterable, Sequence

from oddsmith.diagnostics import require_whole
from oddsmith.present.effects import Effect

NO_FIGURE = "–"
# Decimals are added up to this many. A number that would still show as zero gets an exponent, as does a huge one.
_MOST_DECIMALS = 6
_LARGEST_FIXED = 1e6
# A figure under this many units of its last decimal has only one significant digit.
_TWO_DIGITS = 9.5
# The least share that one decimal of a percentage shows.
_LEAST_PLAIN_SHARE = 0.001


def require_digits(digits: object) -> int | None:
    return None if digits is None else require_whole("digits, the number of decimals,", digits, 0, 12)


def rounded(values: Sequence[float], null: float, digits: int = 2) -> list[str]:
    """An estimate and its limits. Decimals are added until they differ, and show their side of `null`."""
    finite = [value for value in values if math.isfinite(value)]
    decimals = digits
    while decimals < _MOST_DECIMALS and not _are_told_apart(finite, null, decimals):
        decimals += 1
    return [_spelt(value, decimals, null) for value in values]


def column_decimals(effects: Iterable[Effect]) -> int:
    """The one number of decimals that suits all the estimates of a column.

    It is two, or one for percentage points and rates, unless some estimate needs more to differ from its
    limits and to show two digits.
    """
    needs = [0]
    for effect in (effect for effect in effects if effect.has_estimate):
        fewest = 1 if effect.unit > 1 else 2
        needs.append(legible_decimals(effect.shown_figures, effect.null, fewest))
    return max(needs)


def legible_decimals(figures: Sequence[float], null: float, fewest: int) -> int:
    """Enough for an estimate to differ from its limits, and to show two digits."""
    finite = [figure for figure in figures if math.isfinite(figure)]
    decimals = fewest
    while decimals < _MOST_DECIMALS and not _are_legible(finite, null, decimals):
        decimals += 1
    return decimals


def in_column(values: Sequence[float], fewest: int) -> list[str]:
    """Figures with one number of decimals: the `fewest`, or enough to give the smallest two digits."""
    smallest = min((abs(value) for value in values if value and math.isfinite(value)), default=math.inf)
    decimals = fewest
    while decimals < _MOST_DECIMALS and smallest * 10**decimals < _TWO_DIGITS:
        decimals += 1
    return [
        NO_FIGURE if math.isnan(value) else f"{value:z,.{decimals}f}".replace("-", "−") for value in values
    ]


def _are_told_apart(values: Sequence[float], null: float, decimals: int) -> bool:
    """Whether the rounded estimate and limits stay distinct, keep off `null`, and show two digits."""
    has_limit_on_null = any(round(limit, decimals) == null != limit for limit in values[1:])
    return _are_legible(values, null, decimals) and not has_limit_on_null


def _are_legible(values: Sequence[float], null: float, decimals: int) -> bool:
    shown = [round(value, decimals) for value in values]
    if len(set(shown)) < len(set(values)):
        return False
    if len(shown) < 2:
        return True
    # A ratio needs the digits itself. A difference near zero needs them only in its interval.
    size = shown[0] if null else max(map(abs, shown))
    return not 0 < size * 10**decimals < _TWO_DIGITS


def _spelt(value: float, decimals: int, null: float) -> str:
    if math.isnan(value):
        return NO_FIGURE
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if value == 0 and null:
        return "0"
    would_vanish = value != 0 and round(value, decimals) == 0
    if would_vanish and (null or decimals >= _MOST_DECIMALS):
        text = f"{value:.2g}"
    elif abs(value) >= _LARGEST_FIXED:
        text = f"{value:.2e}"
    else:
        text = f"{value:z.{decimals}f}"
    return text.replace("-", "−")


def with_interval(effect: Effect, decimals: int) -> str:
    """Such as "2.89 (1.37 to 6.08)"."""
    if effect.is_adjusted_for:
        return "adjusted by design"
    if effect.is_reference:
        return f"{effect.null:g} (reference)"
    if effect.tested_df is not None:
        return f"{'interaction' if effect.is_product else 'curve'}, {effect.tested_df:,} df"
    if not effect.has_estimate:
        return "aliased"
    text = spelt_interval(effect.shown_figures, decimals, effect.null)
    is_separated = not (effect.is_finite or math.isnan(effect.estimate))
    return (
        f"{text} (separated)" if is_separated and math.isnan(effect.low) and math.isnan(effect.high) else text
    )


def spelt_interval(figures: Sequence[float], decimals: int, null: float) -> str:
    """An estimate, and its limits if it has any."""
    if math.isnan(figures[0]):
        return NO_FIGURE
    estimate, low, high = (_spelt(figure, decimals, null) for figure in figures)
    return estimate if low == high == NO_FIGURE else f"{estimate} ({low} to {high})"


def with_p_value(effect: Effect) -> str:
    """What follows a joint test where p-values have no column, such as ", p = 0.031". Other lines get nothing."""
    if effect.tested_df is None or math.isnan(effect.p_value):
        return ""
    return f", {p_equals(effect.p_value)}"


def p_equals(value: float) -> str:
    text = short_p_value(value)
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def short_p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < 0.001:
        return "<0.001"
    return ">0.999" if value > 0.999 else f"{value:.3f}"


def percent(share: float) -> str:
    """With the decimals that keep it from passing for 0% or 100%."""
    return _as_percent(share, _percent_decimals(share))


def percents(shares: Sequence[float]) -> list[str]:
    """A column of shares. All have one decimal, or as many more as the most extreme needs to show at all."""
    extreme = (share for share in shares if min(share, 1 - share) < _LEAST_PLAIN_SHARE)
    decimals = max([1, *map(_percent_decimals, extreme)])
    return [_as_percent(share, decimals) for share in shares]


def _percent_decimals(share: float) -> int:
    from_the_end = 100 * min(share, 1 - share)
    if not from_the_end > 0:
        return 0
    for_two_digits = 1 - math.floor(math.log10(from_the_end))
    return min(max(for_two_digits, 1), _MOST_DECIMALS)


def _as_percent(share: float, decimals: int) -> str:
    return NO_FIGURE if math.isnan(share) else f"{100 * share:.{decimals}f}%"
