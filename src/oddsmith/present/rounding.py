"""Numbers as a paper prints them."""

import math
from collections.abc import Sequence

from oddsmith.diagnostics import require_whole
from oddsmith.present.effects import Effect

NO_FIGURE = "–"
_MOST_DECIMALS = 6


def require_digits(digits: object) -> int:
    return require_whole("digits, the number of decimals,", digits, 0, 12)


def rounded(values: Sequence[float], null: float, digits: int = 2) -> list[str]:
    """An estimate and its limits. Decimals are added until they differ, and show their side of `null`."""
    finite = [value for value in values if math.isfinite(value)]
    decimals = digits
    while decimals < _MOST_DECIMALS:
        shown = [round(value, decimals) for value in finite]
        hidden = any(a == null != b for a, b in zip(shown[1:], finite[1:], strict=True))
        coarse = len(shown) > 1 and 0 < (shown[0] if null else max(map(abs, shown))) * 10**decimals < 9.5
        if len(set(shown)) == len(set(finite)) and not (hidden or coarse):
            break
        decimals += 1
    return [_spelt(value, decimals, null) for value in values]


def _spelt(value: float, decimals: int, null: float) -> str:
    if math.isnan(value):
        return NO_FIGURE
    if math.isinf(value) or (value == 0 and null):
        return "0" if value == 0 else "∞" if value > 0 else "−∞"
    vanishing = value != 0 and round(value, decimals) == 0 and (null or decimals >= _MOST_DECIMALS)
    text = f"{value:.2g}" if vanishing else f"{value:.2e}" if abs(value) >= 1e6 else f"{value:z.{decimals}f}"
    return text.replace("-", "−")


def with_interval(effect: Effect, digits: int = 2) -> str:
    """Such as "2.89 (1.37 to 6.08)"."""
    if effect.is_reference:
        return f"{effect.null:g} (reference)"
    if effect.place is None:
        return "aliased"
    estimate, low, high = rounded([effect.estimate, effect.low, effect.high], effect.null, digits)
    if not effect.is_finite and low == high == NO_FIGURE:
        return f"{estimate} (separated)"
    return estimate if low == high == NO_FIGURE else f"{estimate} ({low} to {high})"


def short_p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}"


def percent(share: float) -> str:
    """With the decimals that keep it from passing for 0% or 100%."""
    if math.isnan(share):
        return NO_FIGURE
    rest = 100 * min(share, 1 - share)
    return (
        f"{100 * share:.{min(max(1, 1 - math.floor(math.log10(rest))), _MOST_DECIMALS) if rest > 0 else 0}f}%"
    )
