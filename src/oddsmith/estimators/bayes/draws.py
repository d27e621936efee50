"""The draws of a posterior and how well their chains mixed, as plain arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, import_extra, listing

# The advice of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for four chains.
MOST_RHAT = 1.01
LEAST_ESS = 400


@dataclass(frozen=True, eq=False)
class Draws:
    """`points` (chains, draws, size) as `Places` lays them out, and the sampler's statistics (chains, draws)."""

    points: Array
    diverging: Array
    steps: Array
    energy: Array

    @property
    def pooled(self) -> Array:
        """The points of all chains, (chains * draws, size)."""
        return self.points.reshape(-1, self.points.shape[-1])


@dataclass(frozen=True, eq=False)
class Mixing:
    """Rank-normalised split R-hat and effective sample sizes, for the coefficients and then the variances."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array


def bayes_extra(module: str) -> Any:
    with warnings.catch_warnings():
        # ArviZ, which nutpie imports too, announces its next version.
        warnings.simplefilter("ignore", FutureWarning)
        return import_extra(module, "bayes")


def statistics() -> Any:
    """ArviZ's functions of arrays."""
    return bayes_extra("arviz_stats.base").array_stats


def mixing_of(values: Array) -> Mixing:
    """From values (chains, draws, parameters)."""
    chains, count, size = values.shape
    arviz, series = statistics(), np.ascontiguousarray(values.transpose(2, 0, 1))
    # A single chain is judged by its halves.
    several = series if chains > 1 else series[:, 0, count % 2 :].reshape(size, 2, -1)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        # A chain that never moved has no variance. Its NaN is reported as a failure.
        warnings.simplefilter("ignore", RuntimeWarning)
        return Mixing(arviz.rhat(several), arviz.ess(series), arviz.ess(series, method="tail", prob=0.05))


def convergence_notes(names: Sequence[str], mixing: Mixing, draws: Draws, fenced: bool) -> Iterator[Note]:
    """`fenced` says that non-parallel cuts can touch, which the sampler counts as a divergence."""
    apart = ~(mixing.rhat <= MOST_RHAT)
    fewest = np.minimum(mixing.ess_bulk, mixing.ess_tail)
    scarce = ~(fewest >= LEAST_ESS)
    if apart.any() or scarce.any():
        terms = tuple(name for name, bad in zip(names, apart | scarce, strict=True) if bad)
        faults = [
            *[f"R-hat reaches {mixing.rhat.max():.3f} (it should be at most {MOST_RHAT})"] * int(apart.any()),
            *[f"the effective sample size is as low as {fewest.min():.0f} (it should be {LEAST_ESS} or more)"]
            * int(scarce.any()),
        ]
        yield Note(
            "convergence",
            terms,
            f"The chains have not mixed well enough to trust the results for {listing(terms, 6)}: "
            f"{', and '.join(faults)}. Ask for more draws. If that fails, simplify the model.",
        )
    if count := int(draws.diverging.sum()):
        remedy = (
            "Non-parallel cuts that nearly touch are the usual cause: consider fewer nonparallel terms."
            if fenced
            else "Simplify the model, or narrow the priors of what the data say little about."
        )
        yield Note(
            "convergence",
            (),
            f"{count:,} of {draws.diverging.size:,} draws diverged, so part of the posterior may have been "
            f"missed. {remedy}",
        )
