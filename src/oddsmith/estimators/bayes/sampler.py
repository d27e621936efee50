"""The adapter to nutpie's No-U-Turn sampler."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.bayes.draws import Draws, bayes_extra
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.target import Target, bound_density
from oddsmith.progress import tracked
from oddsmith.runtime import thread_count

# Each call of the density takes the GIL for a moment. Below this many seconds, threads would only queue for it.
_WORTH_THREADS = 25e-6
# A bar first shows at a tick, so a long run needs many.
_TICKS = 10_000


@dataclass(frozen=True)
class Plan:
    """`acceptance` is the rate that the step size is tuned for, and 2^`depth` the most steps in a draw."""

    label: str
    chains: int
    warmup: int
    draws: int
    acceptance: float
    depth: int = 10


def load_nutpie() -> Any:
    nutpie = bayes_extra("nutpie")
    bayes_extra("nutpie.compiled_pyfunc")
    return nutpie


def run(target: Target, geometry: Geometry, plan: Plan, seed: int) -> Draws:
    """Draws of positions. Each chain has its own random numbers, so the cores change nothing."""
    nutpie, size = load_nutpie(), target.indices.size
    positions, finished = np.empty((plan.chains, plan.draws, size)), [0] * plan.chains
    berths = iter(range(plan.chains))
    probe, probing, halted = bound_density(target.handle(geometry)), threading.Lock(), np.zeros(1, bool)

    def new_density() -> Callable[[Array], tuple[float, Array]]:
        return bound_density(target.handle(geometry, halted))

    def new_recorder(*_: int) -> Callable[[Array], dict[str, Array]]:
        """Draws go straight to a berth of ours: nutpie's trace would hold several copies, and the warm-up."""
        claim, held = functools.cache(lambda: next(berths)), ExitStack()

        def record(position: Array) -> dict[str, Array]:
            berth = claim()
            if not finished[berth]:
                held.enter_context(_thread_state_kept())
            if finished[berth] >= plan.warmup:
                positions[berth, finished[berth] - plan.warmup] = position
            finished[berth] += 1
            if finished[berth] == plan.warmup + plan.draws or halted[0]:
                held.close()
            return {"berth": np.array([float(berth)])}

        return record

    def start(seed: int) -> Array:
        """Spread wider than the posterior, and pulled in until the density is not far too low."""
        position = np.random.default_rng(seed).uniform(-2, 2, size)
        with probing:
            floor = probe(np.zeros(size))[0] - 4 * size - 20
            nearer = (position / 2**halvings for halvings in range(60))
            return next((trial for trial in nearer if probe(trial)[0] > floor), 0 * position)

    model = nutpie.compiled_pyfunc.from_pyfunc(
        size, new_density, new_recorder, [np.dtype(float)], [(1,)], ["berth"], make_initial_point_fn=start
    )
    sampler = nutpie.sample(
        model,
        draws=plan.draws,
        tune=plan.warmup,
        chains=plan.chains,
        cores=_cores(probe, size, plan.chains),
        seed=seed,
        target_accept=plan.acceptance,
        maxdepth=plan.depth,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    total = plan.chains * (plan.warmup + plan.draws)
    traces = []

    def ticks() -> Iterator[None]:
        shown = 0
        while (trace := _awaited(sampler)) is None:
            reached = _TICKS * sum(finished) // total
            yield from [None] * (reached - shown)
            shown = reached
        traces.append(trace)

    try:
        list(tracked(ticks(), _TICKS, plan.label))
    except BaseException:
        halted[0] = True
        sampler.cancel()
        raise
    (trace,) = traces
    assert sum(finished) == total
    # Threads claim berths in any order, and the trace says which each chain had.
    order = trace.posterior["berth"].to_numpy()[:, 0, 0].astype(np.intp)
    for draw in range(plan.draws):
        positions[:, draw] = positions[order, draw]
    return Draws(
        positions, *(trace.sample_stats[name].to_numpy() for name in ("diverging", "n_steps", "energy"))
    )


@contextmanager
def _thread_state_kept() -> Iterator[None]:
    """Keep this thread's Python state between its calls of the density.

    nutpie's threads are not Python's, so each call would otherwise make a state, map its stack and unmap it
    again, which costs as much as a small model's density. Only the owning thread may give it up, so a chain
    that is cut short leaves its few kilobytes behind.
    """
    token, owner = ctypes.pythonapi.PyGILState_Ensure(), threading.get_ident()
    yield
    if threading.get_ident() == owner:
        ctypes.pythonapi.PyGILState_Release(token)


def _awaited(sampler: Any) -> Any:
    try:
        return sampler.wait(timeout=0.1)
    except TimeoutError:
        return None
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise OddsmithError(
            f"The sampler stopped ({cause}). Check that the priors allow the data."
        ) from error


def _cores(log_density: Callable[[Array], object], size: int, chains: int) -> int:
    times = []
    for _ in range(5):
        begun = time.perf_counter()
        log_density(np.zeros(size))
        times.append(time.perf_counter() - begun)
    return min(chains, thread_count()) if min(times) > _WORTH_THREADS else 1
