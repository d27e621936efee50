"""Numbers as a paper prints them."""

import math
from collections.abc import Sequence

from oddsmith.diagnostics import require_whole
from oddsmith.present.effects import Effect

NO_FIGURE = "–"
# Decimals are added up to this many. A number that would still show as zero gets an exponent, as does a huge one.
_MOST_DECIMALS = 6
_LARGEST_FIXED = 1e6
# A figure under this many units of its last decimal has only one significant digit.
_TWO_DIGITS = 9.5


def require_digits(digits: object) -> int:
    return require_whole("digits, the number of decimals,", digits, 0, 12)


def rounded(values: Sequence[float], null: float, digits: int = 2) -> list[str]:
    """An estimate and its limits. Decimals are added until they differ, and show their side of `null`."""
    finite = [value for value in values if math.isfinite(value)]
    decimals = digits
    while decimals < _MOST_DECIMALS and not _are_told_apart(finite, null, decimals):
        decimals += 1
    return [_spelt(value, decimals, null) for value in values]


def rate(value: float) -> str:
    """A rate or a mean. One below 0.1, as events per person are, keeps three significant digits."""
    is_small = 0 < abs(value) < 0.1
    return _spelt(value, 2 - math.floor(math.log10(abs(value))) if is_small else 2, 0)


def _are_told_apart(values: Sequence[float], null: float, decimals: int) -> bool:
    """Whether the rounded estimate and limits stay distinct, keep off `null`, and show two digits."""
    shown = [round(value, decimals) for value in values]
    if len(set(shown)) < len(set(values)):
        return False
    if len(shown) < 2:
        return True
    if any(limit == null != exact for limit, exact in zip(shown[1:], values[1:], strict=True)):
        return False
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


def with_interval(effect: Effect, digits: int = 2) -> str:
    """Such as "2.89 (1.37 to 6.08)"."""
    if effect.is_adjusted_for:
        return "adjusted by design"
    if effect.is_reference:
        return f"{effect.null:g} (reference)"
    if effect.row is None:
        return "aliased"
    estimate, low, high = rounded([effect.estimate, effect.low, effect.high], effect.null, digits)
    if not effect.is_finite and low == high == NO_FIGURE:
        return f"{estimate} (separated)"
    return estimate if low == high == NO_FIGURE else f"{estimate} ({low} to {high})"


def short_p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < 0.001:
        return "<0.001"
    return ">0.999" if value > 0.999 else f"{value:.3f}"


def percent(share: float) -> str:
    """With the decimals that keep it from passing for 0% or 100%."""
    if math.isnan(share):
        return NO_FIGURE
    from_the_end = 100 * min(share, 1 - share)
    if not from_the_end > 0:
        return f"{100 * share:.0f}%"
    for_two_digits = 1 - math.floor(math.log10(from_the_end))
    return f"{100 * share:.{min(max(for_two_digits, 1), _MOST_DECIMALS)}f}%"
