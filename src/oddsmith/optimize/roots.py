"""Where a function of one number crosses zero, as a profile likelihood does at the end of an interval."""

import functools
from collections.abc import Callable

import numpy as np

# Fifty doublings take a step beyond any number that an estimate could be.
_DOUBLINGS = 50
# A function that changes by less than this over a doubled step has levelled off.
_LEVEL = 1e-6


def find_root(
    function: Callable[[float], float],
    start: float,
    step: float,
    *,
    tolerance: float,
    end: float | None = None,
    far: float = np.inf,
) -> float:
    """The first root from `start` in the direction of `step`: bracketed by doubling steps, then by Brent's method.

    The result is NaN if the function is NaN on the way. If there is no root, it is `end`, or an infinity.

    Args:
        tolerance: The error allowed, as a share of the first step.
        end: Where the function's domain ends.
        far: The distance beyond which a function that has levelled off is taken never to reach zero.
    """
    from scipy.optimize import brentq

    function = functools.cache(function)
    precision = tolerance * abs(step)
    end = np.copysign(np.inf, step) if end is None else end
    here = start
    for _ in range(_DOUBLINGS):
        if here == end:
            break
        there = min(here + step, end) if step > 0 else max(here + step, end)
        if not function(here) * function(there) > 0:
            try:
                return float(brentq(function, here, there, xtol=precision))
            except ValueError:
                # The solver met a NaN.
                return np.nan
        if abs(there - start) > far and abs(function(there) - function(here)) < _LEVEL:
            break
        here = there
        step *= 2
    return float(end)
