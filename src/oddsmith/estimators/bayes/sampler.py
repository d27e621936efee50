"""The adapter to nutpie's No-U-Turn sampler (Hoffman and Gelman, 2014)."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.bayes.callbacks import c_function, density_callback, draw_callback, evaluate
from oddsmith.estimators.bayes.compiled_model import Chain, CompiledModel
from oddsmith.estimators.bayes.draws import Draws, bayes_extra
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.log_posterior import LogPosterior
from oddsmith.progress import tracked
from oddsmith.runtime import thread_count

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
    return bayes_extra("nutpie")


def sample_positions(log_posterior: LogPosterior, geometry: Geometry, run: SamplerRun, seed: int) -> Draws:
    """Draws of positions. Each chain has its own random numbers, so the cores change nothing.

    Each also has its own sampler, because nutpie would give all the chains of one sampler the same model.
    """
    nutpie = load_nutpie()
    size = log_posterior.indices.size
    positions = np.empty((run.chains, run.draws, size))
    interrupted = np.zeros(1, bool)
    chains = [Chain(kept, np.array([-run.warmup], np.int64), interrupted) for kept in positions]
    models = [_for_nutpie(nutpie, log_posterior.compiled(geometry, chain), size) for chain in chains]
    seeds = np.random.SeedSequence(seed).generate_state(run.chains).tolist()
    with ThreadPoolExecutor(thread_count()) as pool:
        try:
            running = [
                pool.submit(_run_chain, nutpie, run, *pair) for pair in zip(models, seeds, strict=True)
            ]
            list(tracked(_ticks(running, chains, run), _TICKS, run.label))
        except BaseException:
            interrupted[0] = True
            pool.shutdown(cancel_futures=True)
            raise
    # nutpie does not promise to call back once for each draw, and any other count would misplace the positions.
    assert all(chain.next_draw[0] == run.draws for chain in chains)
    diverging, steps, energy = map(np.array, zip(*(chain.result() for chain in running), strict=True))
    return Draws(positions, diverging, steps, energy)


def _for_nutpie(nutpie: Any, model: CompiledModel, size: int) -> Any:
    """nutpie takes C functions only in the class that it has for PyMC's models, which needs no PyMC.

    That class is not documented, so pyproject.toml allows only one series of nutpie's versions. Even within it
    the other fields differ. `replace` fails if the class loses any that are set here.
    """
    model_class = nutpie.compile_pymc.CompiledPyMCModel
    unused = dict.fromkeys(field.name for field in dataclasses.fields(model_class))
    return dataclasses.replace(
        model_class(**unused),
        compiled_logp_func=c_function(density_callback),
        compiled_expand_func=c_function(draw_callback),
        # This also keeps the model alive, which its handle does not.
        initial_point_func=partial(_initial_position, model, size),
        user_data=model.handle,
        _n_dim=size,
        n_expanded=1,
        shape_info=(["zero"], None, [(1,)]),
    )


def _run_chain(nutpie: Any, run: SamplerRun, model: Any, seed: int) -> list[Array]:
    """For each draw after the warm-up: whether it diverged, its number of steps, and its energy."""
    try:
        trace = nutpie.sample(
            model,
            draws=run.draws,
            tune=run.warmup,
            chains=1,
            seed=seed,
            target_accept=run.acceptance,
            maxdepth=run.depth,
            progress_bar=False,
            return_raw_trace=True,
        )
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise OddsmithError(
            f"The sampler stopped ({cause}). Check that the priors allow the data."
        ) from error
    _, (statistics,) = trace.get_arrow_trace()
    table = pa.record_batch(statistics)[run.warmup :]
    return [table[name].to_numpy(zero_copy_only=False) for name in ("diverging", "n_steps", "energy")]


def _initial_position(model: CompiledModel, size: int, seed: int) -> Array:
    """A random position, halved until its density is not far too low."""
    position = np.random.default_rng(seed).uniform(-_START_HALF_WIDTH, _START_HALF_WIDTH, size)
    # Twice the greatest fall of a standard normal within those bounds, and more in a very small model.
    allowed_fall = _START_HALF_WIDTH**2 * size + 20
    floor = evaluate(model, np.zeros(size))[0] - allowed_fall
    trials = (position / 2**halvings for halvings in range(_MOST_HALVINGS))
    return next((trial for trial in trials if evaluate(model, trial)[0] > floor), np.zeros(size))


def _ticks(running: Sequence[Future[Any]], chains: Sequence[Chain], run: SamplerRun) -> Iterator[None]:
    """The steps of a progress bar, until the chains end or one fails."""
    shown = 0
    while True:
        finished, unfinished = wait(running, _WAIT_SECONDS)
        for chain in finished:
            chain.result()
        if not unfinished:
            return
        mean_draws = run.warmup + np.mean([chain.next_draw for chain in chains])
        reached = int(_TICKS * mean_draws / (run.warmup + run.draws))
        yield from [None] * (reached - shown)
        shown = reached
