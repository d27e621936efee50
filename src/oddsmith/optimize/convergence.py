"""The record of how a fit converged, and the trace of its iterations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from oddsmith.data.columns import Array
from oddsmith.optimize.optimum import Evaluation, Function

logger = logging.getLogger("oddsmith.optimize")


@dataclass(frozen=True)
class Convergence:
    """How the search for the estimates ended.

    Attributes:
        converged: Whether the estimates are a maximum.
        iterations: The steps taken in all stages of the search, the one for starting values included.
        evaluations: How often the solvers computed the objective and its gradient.
        decrement: The last Newton decrement, which is the squared distance to the maximum in standard errors.
        reason: Why the last stage stopped.
    """

    converged: bool
    iterations: int
    evaluations: int
    decrement: float
    reason: str


@dataclass
class Effort:
    """The work of all the solver runs that one fit makes."""

    iterations: int = 0
    evaluations: int = 0


_effort: ContextVar[Effort | None] = ContextVar("effort", default=None)


@contextmanager
def measuring_effort() -> Iterator[Effort]:
    """Count the work of the solvers that this thread runs meanwhile."""
    effort = Effort()
    token = _effort.set(effort)
    try:
        yield effort
    finally:
        _effort.reset(token)


def counted(function: Function) -> Function:
    """The same objective, whose evaluations are counted."""
    effort = _effort.get()
    if effort is None:
        return function

    def evaluate(point: Array, order: int) -> Evaluation:
        effort.evaluations += 1
        return function(point, order)

    return evaluate


def record_evaluation() -> None:
    """Count an evaluation of something other than an objective."""
    if effort := _effort.get():
        effort.evaluations += 1


def record_step(solver: str, iteration: int, value: float, decrement: float, length: float) -> None:
    """Count a step and log it, with the value that it reached and the decrement that it started from."""
    if effort := _effort.get():
        effort.iterations += 1
    logger.debug(
        "%s iteration %d: objective %.10g, decrement %.3g, step length %.3g",
        *(solver, iteration, value, decrement, length),
    )
