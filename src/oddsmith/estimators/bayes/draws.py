"""The draws of a posterior and how well their chains mixed, as plain arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, import_extra, listing

# The advice of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for four chains.
MOST_RHAT = 1.01
LEAST_ESS = 400
# The tail ESS is the smaller of those of the quantiles at this share from either end.
_TAIL = 0.05


@dataclass(frozen=True, eq=False)
class Draws:
    """`points` (chains, draws, size) as `indices` lays them out, and the sampler's statistics (chains, draws)."""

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


class Edge(Enum):
    """A limit of the valid parameters, which the sampler counts as a divergence, with the remedy for that."""

    THRESHOLDS = "Non-parallel cuts that nearly touch are the usual cause: consider fewer nonparallel terms."
    PROBABILITIES = (
        "Fitted risks near 0 or 1, which this link could pass, are the usual cause: use the logit link, and "
        "standardise for risk ratios and differences."
    )


def bayes_extra(module: str) -> Any:
    """Import a module of the `bayes` extra."""
    # ArviZ, which nutpie imports too, announces its next version.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return import_extra(module, "bayes")


def arviz_statistics() -> Any:
    """ArviZ's functions of arrays."""
    return bayes_extra("arviz_stats.base").array_stats


def mixing_of(values: Array) -> Mixing:
    """The diagnostics of Vehtari and others (2021), from values (chains, draws, parameters)."""
    chains, draws, parameters = values.shape
    arviz = arviz_statistics()
    series = np.ascontiguousarray(values.transpose(2, 0, 1))
    # A single chain is judged by its halves.
    compared = series if chains > 1 else series[:, 0, draws % 2 :].reshape(parameters, 2, -1)
    # A chain that never moved has no variance. Its NaN is reported as a failure.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return Mixing(arviz.rhat(compared), arviz.ess(series), arviz.ess(series, method="tail", prob=_TAIL))


def mixing_notes(names: Sequence[str], mixing: Mixing) -> Iterator[Note]:
    ess = np.minimum(mixing.ess_bulk, mixing.ess_tail)
    # Negated, so that NaN fails.
    high_rhat = ~(mixing.rhat <= MOST_RHAT)
    low_ess = ~(ess >= LEAST_ESS)
    faults = []
    if high_rhat.any():
        faults.append(f"R-hat reaches {mixing.rhat.max():.3f} (it should be at most {MOST_RHAT})")
    if low_ess.any():
        faults.append(
            f"the effective sample size is as low as {ess.min():.0f} (it should be {LEAST_ESS} or more)"
        )
    if faults:
        terms = tuple(names[index] for index in np.flatnonzero(high_rhat | low_ess).tolist())
        yield Note.advising(
            "convergence",
            terms,
            f"The chains have not mixed well enough to trust the results for {listing(terms, 6)}: "
            f"{', and '.join(faults)}.",
            f"Ask for more {mention.option('draws')}. If that fails, simplify the model.",
        )


def divergence_notes(draws: Draws, edge: Edge | None) -> Iterator[Note]:
    if not draws.diverging.any():
        return
    remedy = (
        edge.value if edge else "Simplify the model, or narrow the priors of what the data say little about."
    )
    yield Note.advising(
        "convergence",
        (),
        f"{int(draws.diverging.sum()):,} of {draws.diverging.size:,} draws diverged, so part of the posterior "
        "may have been missed.",
        remedy,
    )
