"""The dense block M of the crossed effects: its factor, its inverse, and both after a tiny change.

Matrices are in column order, and only their lower triangles count.
"""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import blas, lapack

from oddsmith.data.columns import Array
from oddsmith.runtime import in_threads

# From this many crossed effects on, a factorisation costs more than several passes over the rows.
COSTLY = 300
_PROBES = 16


@functools.cache
def _routine(name: str) -> Any:
    library = "lapack" if hasattr(lapack, name) else "blas"
    return ctypes.CFUNCTYPE(None)(get_cython_function_address(f"scipy.linalg.cython_{library}", name))


def _call(name: str, letters: str, *arguments: float | Array) -> int:
    """A routine of SciPy's BLAS or LAPACK, and its status. Its Python wrappers would copy blocks and hold the GIL.

    A matrix stands for its address and its leading dimension.
    """
    status, passed = ctypes.c_int(0), list[Any](letter.encode() for letter in letters)
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            leading = max(argument.strides[1] // argument.itemsize, len(argument))
            passed += [ctypes.c_void_p(argument.ctypes.data), ctypes.byref(ctypes.c_int(leading))]
        elif isinstance(argument, int):
            passed.append(ctypes.byref(ctypes.c_int(argument)))
        else:
            passed.append(ctypes.byref(ctypes.c_double(argument)))
    _routine(name)(*passed, *[ctypes.byref(status)] * hasattr(lapack, name))
    return status.value


def _side_by_side(function: Callable[[Any], object], first: Any, second: Any) -> None:
    list(in_threads(function, [first, second]))


def _factor(lower: Array) -> bool:
    """Cholesky's method in place, by halves so that two threads can share it. False means that it failed."""
    if len(lower) <= COSTLY:
        return not _call("dpotrf", "L", len(lower), lower)
    half = len(lower) // 2
    a, b, c, split = lower[:half, :half], lower[half:, :half], lower[half:, half:], half // 2
    if not _factor(a):
        return False
    _side_by_side(lambda own: _call("dtrsm", "RLTN", *own.shape, 1.0, a, own), b[:split], b[split:])

    def corners() -> None:
        for own in (slice(split), slice(split, None)):
            _call("dsyrk", "LN", *b[own].shape, -1.0, b[own], 1.0, c[own, own])

    def between() -> None:
        _call("dgemm", "NT", len(b) - split, split, half, -1.0, b[split:], b[:split], 1.0, c[split:, :split])

    _side_by_side(lambda task: task(), corners, between)
    return _factor(c)


def _invert_triangle(lower: Array) -> None:
    """[A 0; B C] becomes [A⁻¹ 0; -C⁻¹BA⁻¹ C⁻¹]. Halving leaves nearly all the work to matrix products."""
    if len(lower) <= COSTLY:
        _call("dtrtri", "LN", len(lower), lower)
        return
    half = len(lower) // 2
    a, b, c = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    _side_by_side(_invert_triangle, a, c)
    _side_by_side(
        lambda own: _call("dtrmm", "RLNN", *own.shape, -1.0, a, own), b[: half // 2], b[half // 2 :]
    )
    _side_by_side(
        lambda own: _call("dtrmm", "LLNN", *own.shape, 1.0, c, own), b[:, : half // 2], b[:, half // 2 :]
    )


def _square_triangle(lower: Array) -> None:
    """T becomes T'T. Of [A 0; B C], that is A'A + B'B above, and C'B beside C'C below."""
    if len(lower) <= COSTLY:
        _call("dlauum", "L", len(lower), lower)
        return
    half = len(lower) // 2
    a, b, c, original = (
        lower[:half, :half],
        lower[half:, :half],
        lower[half:, half:],
        lower[half:, :half].copy("F"),
    )

    def above() -> None:
        _call("dlauum", "L", len(a), a)
        _call("dsyrk", "LT", len(a), len(b), 1.0, original, 1.0, a)

    def below() -> None:
        _call("dtrmm", "LLTN", *b.shape, 1.0, c, b)
        _call("dlauum", "L", len(c), c)

    _side_by_side(lambda task: task(), above, below)


def _times(symmetric: Array, right: Array) -> Array:
    if right.ndim == 1:
        return blas.dsymv(1.0, symmetric, right, lower=1)
    out = np.empty(right.shape, order="F")
    _call("dsymm", "LL", *right.shape, 1.0, symmetric, np.asfortranarray(right), 0.0, out)
    return out


@dataclass(frozen=True, eq=False)
class Dense:
    """M = `matrix` = LL', where L is `lower`."""

    matrix: Array
    lower: Array

    @classmethod
    def of(cls, matrix: Array) -> "Dense | None":
        """None means that it is not positive definite."""
        lower = matrix.copy("F")
        return Dense(matrix, lower) if _factor(lower) else None

    def triangular(self, right: Array, transposed: bool) -> Array:
        """L⁻¹ right, or L'⁻¹ right."""
        return lapack.dtrtrs(self.lower, right, lower=1, trans=transposed)[0]

    def solve(self, right: Array) -> Array:
        return self.triangular(self.triangular(right, False), True)

    @property
    def half_log_determinant(self) -> float:
        return float(np.log(self.lower.diagonal()).sum())

    @cached_property
    def inverse(self) -> Array:
        out = self.lower.copy("F")
        _invert_triangle(out)
        _square_triangle(out)
        return out

    def write_inverse(self, out: Array) -> None:
        out[:] = self.inverse

    @cached_property
    def probes(self) -> Array:
        """Y = L'⁻¹Z for fixed random signs Z, so that YY' is an unbiased estimate of M⁻¹."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.lower), _PROBES))
        return np.asfortranarray(self.triangular(signs / _PROBES**0.5, True))

    def moved_to(self, matrix: Array, slack: float) -> "Dense | None":
        """A nearby matrix, which is used up, with no new factorisation; None if log det blurs beyond `slack`."""
        change = np.subtract(matrix, self.matrix, out=matrix)
        pulled = _times(self.inverse, pushed := _times(change, self.probes))
        squares = (pushed * pulled).sum(axis=0)
        if squares.sum() < 1e3 * slack and squares.std(ddof=1) * _PROBES**0.5 / 2 < slack:
            return _Moved(self.matrix, self.lower, self, change, pulled, float((pushed * self.probes).sum()))
        matrix += self.matrix
        return None


@dataclass(frozen=True, eq=False)
class _Moved(Dense):
    """The `matrix` of `base` plus a tiny `change` D. `lower` is the base's too.

    To first order the inverse is M⁻¹ - M⁻¹DM⁻¹. Solves use that in full. In the inverse itself, where it would
    cost more than a factorisation, the last M⁻¹ gives way to YY'. `pulled` is M⁻¹DY, and `trace` that of Y'DY.
    """

    base: Dense
    change: Array
    pulled: Array
    trace: float

    def solve(self, right: Array) -> Array:
        first = self.base.solve(right)
        return first - self.base.solve(_times(self.change, first))

    @property
    def half_log_determinant(self) -> float:
        return self.base.half_log_determinant + self.trace / 2

    def moved_to(self, matrix: Array, slack: float) -> Dense | None:
        return self.base.moved_to(matrix, slack)

    def write_inverse(self, out: Array) -> None:
        self.base.write_inverse(out)
        _call("dsyr2k", "LN", *self.pulled.shape, -0.5, self.pulled, self.base.probes, 1.0, out)
