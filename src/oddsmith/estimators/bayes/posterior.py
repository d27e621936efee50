"""From a problem and priors to a posterior's draws."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import Note, OddsmithError, require_whole
from oddsmith.estimators.bayes import density
from oddsmith.estimators.bayes.draws import Draws, Mixing, convergence_notes, mixing_of, statistics
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.indices import Places
from oddsmith.estimators.bayes.initial_geometry import settled
from oddsmith.estimators.bayes.joint import JointPrior, joint_prior
from oddsmith.estimators.bayes.priors import Prior
from oddsmith.estimators.bayes.rows import merged, whole_rows
from oddsmith.estimators.bayes.sampler import Plan, load_nutpie, run
from oddsmith.estimators.bayes.target import Target
from oddsmith.estimators.multilevel.grouping import Labels
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.notes import aliasing_notes
from oddsmith.estimators.starting_values import constant_start, warm_start
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem
from oddsmith.optimize.subspace import Subspace

MOST_COEFFICIENTS = 2_000
MOST_CHAINS = 64
MOST_VALUES = 500_000_000

_PILOT = Plan("Exploring", chains=2, warmup=50, draws=50, acceptance=0.8, depth=7)
_WARMUP = 200
# After a run that diverged, the next takes smaller steps.
_ACCEPTANCES = (0.75, 0.92, 0.99)


@dataclass(frozen=True)
class Sampling:
    """How many `chains`, how many `draws` each keeps, and the `seed`."""

    draws: int
    chains: int
    seed: int

    @classmethod
    def of(cls, draws: int, chains: int, seed: int | None) -> "Sampling":
        """Without a seed, a fresh one is drawn, so that the summary can say how to repeat the run."""
        return cls(
            require_whole("draws", draws, 10),
            require_whole("chains", chains, 1, MOST_CHAINS),
            secrets.randbelow(2**31) if seed is None else require_whole("seed", seed, 0, 2**128),
        )


@dataclass(frozen=True, eq=False)
class Posterior:
    """A finished sample, as plain data. With group terms, `labels` names each grouping's groups."""

    problem: Problem
    structure: Structure | None
    labels: tuple[Labels, ...]
    prior: JointPrior
    seed: int
    draws: Draws
    mixing: Mixing
    notes: tuple[Note, ...]

    @property
    def model(self) -> Model:
        return self.problem.model

    @cached_property
    def indices(self) -> Places:
        return Places(self.problem.model.layout.size, self.structure)

    @property
    def names(self) -> list[str]:
        return [belief.name for belief in self.prior.beliefs]

    @cached_property
    def reported(self) -> Array:
        """The draws of the parameters that `names` lists, (chains, draws, parameters)."""
        return reported(self.problem.model.layout, self.indices, self.draws.points)


def reported(layout: Layout, indices: Places, points: Array) -> Array:
    """Of points (..., size): the coefficients as written, theta and sigma as themselves, then the variances."""
    flat = points.reshape(-1, indices.size)
    values = np.column_stack([layout.reported(flat.T).T, flat[:, indices.linear :]])
    logged = np.flatnonzero([entry.owner.logged for entry in layout.coefficients])
    with np.errstate(over="ignore"):
        values[:, logged] = np.exp(values[:, logged])
    return values.reshape(*points.shape[:-1], -1)


def sample_posterior(problem: Problem, priors: Mapping[str, Prior], sampling: Sampling) -> Posterior:
    model = problem.model
    if not model.distribution.joint:
        raise OddsmithError(
            'One-against-rest models are separate fits with no joint posterior. Use "multinomial".'
        )
    structure, labels, chunk, codes = whole_rows(problem)
    indices = Places(model.layout.size, structure)
    _require_room(indices, sampling)
    chunk, codes = merged(chunk, codes)
    prior = joint_prior(model, indices, chunk, priors)
    load_nutpie(), statistics()
    target = Target.of(model, indices, prior, chunk, codes)
    seeds = iter(np.random.SeedSequence(sampling.seed).generate_state(8).tolist())
    with np.errstate(all="ignore"):
        geometry: Callable[[], Geometry] = partial(settled, target, _start(problem))
        for _ in range(4):
            draws, geometry = _drawn(target, geometry(), _PILOT, next(seeds))
            # Where the likelihood has no upper bound, no prior need give a posterior.
            model.distribution.check_estimate(model.layout.reported(draws.pooled[-1, : indices.coefficients]))
            if draws.steps.mean() < 20:
                break
        for attempt, acceptance in enumerate(_ACCEPTANCES):
            label = "Sampling again, in smaller steps" if attempt else "Sampling"
            plan = Plan(label, sampling.chains, _WARMUP * (attempt + 1), sampling.draws, acceptance)
            del draws
            draws, geometry = _drawn(target, geometry(), plan, next(seeds))
            # No step is small enough to keep clear of a wall.
            if not draws.diverging.any() or (len(target.walls) and attempt):
                break
    mixing = mixing_of(reported(model.layout, indices, draws.points))
    names = [belief.name for belief in prior.beliefs]
    notes = (
        *problem.sample.notes,
        *aliasing_notes(model.layout),
        *convergence_notes(names, mixing, draws, bool(len(target.walls))),
    )
    return Posterior(problem, structure, labels, prior, sampling.seed, draws, mixing, notes)


def _require_room(indices: Places, sampling: Sampling) -> None:
    if not indices.coefficients:
        raise OddsmithError("The model has no coefficient to sample. Keep the intercept, or add a term.")
    if indices.coefficients > MOST_COEFFICIENTS:
        raise OddsmithError(
            f"The model has {indices.coefficients:,} coefficients, and sampling takes {MOST_COEFFICIENTS:,} "
            "at most. Write a factor f with many levels as (1 | f)."
        )
    if (count := sampling.chains * sampling.draws * indices.size) > MOST_VALUES:
        raise OddsmithError(
            f"{sampling.chains * sampling.draws:,} draws of {indices.size:,} parameters would take "
            f"{8 * count / 1e9:,.1f} GB, and the limit is {8 * MOST_VALUES / 1e9:g}. Ask for fewer draws."
        )


def _start(problem: Problem) -> Array:
    """Where the likelihood may have several summits, the highest."""
    likelihood = problem.likelihood
    if not problem.model.distribution.restarts:
        return constant_start(likelihood)
    return warm_start(likelihood, Subspace.whole(problem.model.layout.size), ridge=0.1)[0]


def _drawn(target: Target, geometry: Geometry, plan: Plan, seed: int) -> tuple[Draws, Callable[[], Geometry]]:
    """A run's draws, and the way to the geometry that they suggest for another."""
    positions, linear = run(target, geometry, plan, seed), target.indices.linear
    free = geometry.centre[linear:] + geometry.scales * positions.pooled[:, linear:]
    scales = np.maximum(free.std(axis=0), geometry.scales / 10)
    density.to_points(target.handle(geometry), positions.pooled)
    some = positions.pooled[:: max(len(free) // 100, 1)].copy()
    return positions, partial(target.geometry, some, free.mean(axis=0), scales)
