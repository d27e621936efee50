"""Special functions in the forms that stay exact for huge counts and a huge theta."""

import math

from oddsmith.families.elementary import log
from oddsmith.runtime import compiled, inlined

# From here on, five terms of Stirling's series are exact. Smaller arguments are shifted up by recurrence.
_SERIES_START = 15
# Below this size, log(1 + x) - x loses digits, and eight terms of its series do not.
_SMALL_EXCESS = 0.01
# exp of this stands for an infinite theta, and its square does not overflow.
LARGEST_LOG_THETA = 200.0


@compiled
def stirling(x: float) -> tuple[float, float, float]:
    """Stirling's error, log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, and its first two derivatives."""
    z = x
    product = 1.0
    inverse_sum = inverse_square_sum = 0.0
    while z < _SERIES_START:
        product *= z
        inverse_sum += 1 / z
        inverse_square_sum += 1 / (z * z)
        z += 1
    u = 1 / z
    v = u * u
    error = u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680 - v / 1188))))
    first = -v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240 - v / 132))))
    second = u * v * (1 / 6 - v * (1 / 30 - v * (1 / 42 - v * (1 / 30 - v * 5 / 66))))
    if z > x:
        log_z = math.log(z)
        log_x = math.log(x)
        error += (z - 0.5) * log_z - (x - 0.5) * log_x - (z - x) - math.log(product)
        first += log_z - log_x - u / 2 + 1 / (2 * x) - inverse_sum
        second += u + v / 2 - 1 / x - 1 / (2 * x * x) + inverse_square_sum
    return error, first, second


@inlined
def log_excess(x: float, ratio: float) -> float:
    """log(1 + x) - x, given also ratio = 1 + x, which is the exact one of the two near zero."""
    tail = 1 / 5 - x * (1 / 6 - x * (1 / 7 - x * (1 / 8 - x * (1 / 9))))
    series = -x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * tail)))
    return log(ratio) - x if abs(x) > _SMALL_EXCESS else series


@compiled
def log_sum(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@compiled
def log_rising_ratio(x: float, k: float) -> tuple[float, float, float]:
    """log(Gamma(x + k) / (Gamma(x) x^k)), and its first two derivatives in log x. All vanish as x grows."""
    if k == 0 or k == 1:
        return 0.0, 0.0, 0.0
    upper = stirling(x + k)
    lower = stirling(x)
    share = k / (x + k)
    excess = x * log_excess(k / x, 1 + k / x)
    slope = excess + x * (upper[1] - lower[1])
    value = excess + (k - 0.5) * math.log1p(k / x) + upper[0] - lower[0]
    second = slope + k * share - share * (1 - share) / 2 + x * x * (upper[2] - lower[2])
    return value, slope + share / 2, second
