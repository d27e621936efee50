"""The adapter to nutpie's No-U-Turn sampler (Hoffman and Gelman, 2014)."""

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
from oddsmith.estimators.bayes.log_posterior import LogDensity, LogPosterior
from oddsmith.progress import tracked
from oddsmith.runtime import thread_count

# Each call of the density takes the GIL for a moment. Below this many seconds, threads would only queue for it.
_WORTH_THREADS = 25e-6
# A bar first shows at a tick, so a long run needs many.
_TICKS = 10_000
# How long the main thread waits at a time, and so how soon it sees Ctrl-C.
_WAIT_SECONDS = 0.1
# Chains start within this many standard deviations of the centre: wider than the posterior, as R-hat needs.
_START_HALF_WIDTH = 2
# After this many halvings a start is the centre, to rounding error.
_MOST_HALVINGS = 60


@dataclass(frozen=True)
class SamplerRun:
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


def sample_positions(log_posterior: LogPosterior, geometry: Geometry, run: SamplerRun, seed: int) -> Draws:
    """Draws of positions. Each chain has its own random numbers, so the cores change nothing."""
    nutpie = load_nutpie()
    size = log_posterior.indices.size
    recorder = _Recorder(run, size)
    probe = log_posterior.density(geometry)
    model = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        make_logp_fn=lambda: log_posterior.density(geometry, recorder.interrupted),
        make_expand_fn=recorder.for_chain,
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(1,)],
        expanded_names=["slot"],
        make_initial_point_fn=functools.partial(_initial_position, probe, threading.Lock(), size),
    )
    sampler = nutpie.sample(
        model,
        draws=run.draws,
        tune=run.warmup,
        chains=run.chains,
        cores=_cores(probe, size, run.chains),
        seed=seed,
        target_accept=run.acceptance,
        maxdepth=run.depth,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    trace = _await_trace(sampler, recorder, run.label)
    positions = recorder.by_chain(trace.posterior["slot"].to_numpy()[:, 0, 0].astype(np.intp))
    diverging, steps, energy = (
        trace.sample_stats[name].to_numpy() for name in ("diverging", "n_steps", "energy")
    )
    return Draws(positions, diverging, steps, energy)


class _Recorder:
    """Keeps the chains' draws, since nutpie's trace would hold several copies of them, and the warm-up.

    Chains take a slot in whatever order their threads start, and nutpie's trace records only that slot.
    """

    def __init__(self, run: SamplerRun, size: int) -> None:
        self.interrupted = np.zeros(1, bool)
        self._run = run
        self._positions = np.empty((run.chains, run.draws, size))
        self._counts = [0] * run.chains
        self._free_slots = iter(range(run.chains))

    @property
    def share_done(self) -> float:
        return sum(self._counts) / (self._run.chains * (self._run.warmup + self._run.draws))

    def for_chain(self, *_: int) -> Callable[[Array], dict[str, Array]]:
        """The function that nutpie calls with each of a chain's draws, on that chain's thread."""
        run = self._run
        take_slot = functools.cache(lambda: next(self._free_slots))
        while_running = ExitStack()

        def record(position: Array) -> dict[str, Array]:
            slot = take_slot()
            count = self._counts[slot]
            if not count:
                while_running.enter_context(thread_state_kept())
            if count >= run.warmup:
                self._positions[slot, count - run.warmup] = position
            self._counts[slot] += 1
            if count + 1 == run.warmup + run.draws or self.interrupted[0]:
                while_running.close()
            return {"slot": np.array([float(slot)])}

        return record

    def by_chain(self, slots: Array) -> Array:
        """The positions (chains, draws, size), given each chain's slot. They are reordered without a copy."""
        assert self.share_done == 1
        for draw in range(self._run.draws):
            self._positions[:, draw] = self._positions[slots, draw]
        return self._positions


@contextmanager
def thread_state_kept() -> Iterator[None]:
    """Keep this thread's Python state between its calls of the density, through Python's C API.

    nutpie's threads are not Python's, so each call would otherwise make a state, map its stack and unmap it.
    Keeping it takes the respiratory trial from 1.8 to 1.0 s of CPU time (nutpie 0.16, CPython 3.11).
    tests/bayes/test_libraries.py fails if this stops working, or stops being needed.

    Only the owning thread may give its state up, so a chain that is cut short leaves a few kilobytes behind.
    """
    owner = threading.get_ident()
    token = ctypes.pythonapi.PyGILState_Ensure()
    yield
    if threading.get_ident() == owner:
        ctypes.pythonapi.PyGILState_Release(token)


def _initial_position(log_density: LogDensity, lock: threading.Lock, size: int, seed: int) -> Array:
    """A random position, halved until its density is not far too low. The chains share `log_density`."""
    position = np.random.default_rng(seed).uniform(-_START_HALF_WIDTH, _START_HALF_WIDTH, size)
    # Twice the greatest fall of a standard normal within those bounds, and more in a very small model.
    allowed_fall = _START_HALF_WIDTH**2 * size + 20
    with lock:
        floor = log_density(np.zeros(size))[0] - allowed_fall
        trials = (position / 2**halvings for halvings in range(_MOST_HALVINGS))
        return next((trial for trial in trials if log_density(trial)[0] > floor), np.zeros(size))


def _await_trace(sampler: Any, recorder: _Recorder, label: str) -> Any:
    """Show progress until the chains end. Ctrl-C stops them."""
    trace = None

    def ticks() -> Iterator[None]:
        nonlocal trace
        shown = 0
        while (trace := _trace_if_finished(sampler)) is None:
            reached = int(_TICKS * recorder.share_done)
            yield from [None] * (reached - shown)
            shown = reached

    try:
        list(tracked(ticks(), _TICKS, label))
    except BaseException:
        recorder.interrupted[0] = True
        sampler.cancel()
        raise
    return trace


def _trace_if_finished(sampler: Any) -> Any:
    try:
        return sampler.wait(timeout=_WAIT_SECONDS)
    except TimeoutError:
        return None
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise OddsmithError(
            f"The sampler stopped ({cause}). Check that the priors allow the data."
        ) from error


def _cores(log_density: LogDensity, size: int, chains: int) -> int:
    """One core, unless the quickest of a few evaluations takes long enough for threads to pay."""
    seconds = []
    for _ in range(5):
        begun = time.perf_counter()
        log_density(np.zeros(size))
        seconds.append(time.perf_counter() - begun)
    return min(chains, thread_count()) if min(seconds) > _WORTH_THREADS else 1
