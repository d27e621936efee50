"""The two C functions that nutpie calls: one for the density, and one that keeps a draw.

They never enter Python, so chains run side by side however small the model is. Each takes a model's `handle`,
which nutpie passes on unread, and returns a status.
"""

import ctypes
import math
from functools import cache, partial
from typing import Any

import numpy as np
from numba import carray, float64, types

from oddsmith.compilation.kernel import Kernel
from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.compiled_model import MODEL_TYPE, CompiledModel
from oddsmith.estimators.bayes.density import log_density, to_points
from oddsmith.runtime import compiled

# nutpie takes a positive status as a divergence, and a negative one as the end of the chain.
_SUCCESS, _NO_DENSITY, _INTERRUPTED = 0, 1, -1

_for_c = partial(compiled, no_cpython_wrapper=True)


@_for_c
def density_callback(size: int, position: Any, gradient: Any, value: Any, handle: Any) -> int:
    model = handle[0]
    if model.chain.interrupted[0]:
        value[0] = -math.inf
        return _INTERRUPTED
    value[0] = log_density(model, carray(position, size), carray(gradient, size))
    return _SUCCESS if value[0] > -math.inf else _NO_DENSITY


@_for_c
def draw_callback(size: int, outputs: int, position: Any, output: Any, handle: Any) -> int:
    """Keep a draw unless it is of the warm-up. nutpie's own trace, which makes several copies, gets a zero."""
    chain = handle[0].chain
    draw = chain.next_draw[0]
    if 0 <= draw < len(chain.positions):
        for j in range(size):
            chain.positions[draw, j] = position[j]
    chain.next_draw[0] += 1
    output[0] = 0.0
    return _SUCCESS


_DOUBLES = types.CPointer(float64)
_HANDLE = types.CPointer(MODEL_TYPE)
# The first two take most of the time of compiling, and are needed in this order.
SIGNATURES = {
    to_points: (MODEL_TYPE, float64[:, ::1]),
    density_callback: (types.intp, _DOUBLES, _DOUBLES, _DOUBLES, _HANDLE),
}
_C_SIGNATURES = SIGNATURES | {draw_callback: (types.intp, types.intp, _DOUBLES, _DOUBLES, _HANDLE)}
_DENSITY_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_ssize_t, *[ctypes.c_void_p] * 4)


@cache
def c_function(callback: Kernel) -> Any:
    """An object with the `address` of the callback's machine code."""
    signature = _C_SIGNATURES[callback]
    callback.dispatcher.compile(signature)
    return types.CompileResultWAP(callback.dispatcher.overloads[signature])


def evaluate(model: CompiledModel, position: Array) -> tuple[float, Array]:
    """The log density and its gradient. Python calls the C function too, so that it is compiled only once."""
    arrays = position, gradient, value = np.array(position, float), np.empty(len(position)), np.empty(1)
    function = _DENSITY_PROTOTYPE(c_function(density_callback).address)
    function(len(position), *(array.ctypes.data for array in (*arrays, model.handle)))
    return float(value[0]), gradient
