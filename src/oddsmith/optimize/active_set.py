"""Maximising under linear inequalities by the primal active-set method (Nocedal and Wright, 2006, 16.5).

A constraint that blocks a step becomes an equality. At the maximum under those equalities, one whose
Lagrange multiplier is negative is let go again.
"""

from typing import NamedTuple, Protocol

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.optimize.optimum import InequalityConstraints, Optimum
from oddsmith.optimize.subspace import Subspace

# A multiplier above this is zero but for rounding error.
_LEAST_MULTIPLIER = -1e-6


class Solver(Protocol):
    """Maximises within a subspace, and stops at the first of the constraints that it meets."""

    def __call__(
        self, start: Array, space: Subspace, *, constraints: InequalityConstraints | None
    ) -> Optimum: ...


class ActiveSet(NamedTuple):
    """The inequalities that a maximum meets, by their `indices` among the rows of its subspace."""

    indices: Array
    multipliers: Array

    @classmethod
    def at(cls, gradient: Array, asked: Subspace, active: Subspace) -> "ActiveSet | None":
        """Those that `active` adds to `asked`. Within `asked`, gradient + Σ multiplier × normal = 0."""
        indices = np.arange(len(asked.rows), len(active.rows))
        if not (len(indices) and np.isfinite(gradient).all()):
            return None
        normals = active.rows[indices]
        return cls(indices, np.linalg.lstsq(asked.pulled(normals.T), -asked.pulled(gradient))[0])


def maximise_subject_to(
    constraints: InequalityConstraints | None, solver: Solver, start: Array, space: Subspace
) -> tuple[Optimum, Subspace]:
    """The optimum from a feasible start, and `space` with the constraints that are active there."""
    if constraints is None:
        return solver(start, space, constraints=None), space
    normals = np.zeros((0, len(start)))
    bounds = np.zeros(0)
    # Each round changes one constraint, and no more can be active than there are parameters.
    for _ in range(100 + 20 * len(start)):
        active = space.constrained(normals, bounds) if len(bounds) else space
        optimum = solver(start, active, constraints=constraints)
        start = optimum.point
        if optimum.blocking is not None:
            normals = np.vstack([normals, optimum.blocking.normal])
            bounds = np.append(bounds, optimum.blocking.bound)
            continue
        met = ActiveSet.at(optimum.evaluation.gradient, space, active) if optimum.converged else None
        if met is None or met.multipliers.min() > _LEAST_MULTIPLIER:
            break
        normals = np.delete(normals, met.multipliers.argmin(), axis=0)
        bounds = np.delete(bounds, met.multipliers.argmin())
    return optimum, active
