"""Maximising under linear inequalities by the primal active-set method (Nocedal and Wright, 2006, 16.5).

A constraint that blocks a step becomes an equality. At the maximum under those equalities, one whose
Lagrange multiplier is negative is let go again.
"""

from typing import Protocol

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
        if not (optimum.converged and len(bounds)):
            break
        multipliers = np.linalg.lstsq(space.pulled(normals.T), -space.pulled(optimum.evaluation.gradient))[0]
        if multipliers.min() > _LEAST_MULTIPLIER:
            break
        normals = np.delete(normals, multipliers.argmin(), axis=0)
        bounds = np.delete(bounds, multipliers.argmin())
    return optimum, active
