"""Special functions in the forms that stay exact for huge counts and a huge theta."""

import math

from oddsmith.families.elementary import log
from oddsmith.runtime import compiled, inlined


@compiled
def stirling(x: float) -> tuple[float, float, float]:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, and its first two derivatives."""
    z, product, first, second = x, 1.0, 0.0, 0.0
    while z < 15:
        product, first, second = product * z, first + 1 / z, second + 1 / (z * z)
        z += 1
    u = 1 / z
    v = u * u
    error = u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680 - v / 1188))))
    slope = -v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240 - v / 132))))
    bend = u * v * (1 / 6 - v * (1 / 30 - v * (1 / 42 - v * (1 / 30 - v * 5 / 66))))
    if z > x:
        log_z, log_x = math.log(z), math.log(x)
        error += (z - 0.5) * log_z - (x - 0.5) * log_x - (z - x) - math.log(product)
        slope += log_z - log_x - u / 2 + 1 / (2 * x) - first
        bend += u + v / 2 - 1 / x - 1 / (2 * x * x) + second
    return error, slope, bend


@inlined
def log_excess(x: float, ratio: float) -> float:
    """log(1 + x) - x, given also ratio = 1 + x, which is the exact one of the two near zero."""
    tail = 1 / 5 - x * (1 / 6 - x * (1 / 7 - x * (1 / 8 - x * (1 / 9))))
    return log(ratio) - x if abs(x) > 0.01 else -x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * tail)))


@compiled
def log_sum(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
