"""From a problem and priors to a posterior's draws."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oddsmith import mention
from oddsmith.compilation.aside import compiling_aside
from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import Note, OddsmithError, require_whole
from oddsmith.estimators.bayes import density
from oddsmith.estimators.bayes.callbacks import SIGNATURES
from oddsmith.estimators.bayes.draws import (
    Draws,
    Mixing,
    arviz_statistics,
    divergence_notes,
    mixing_notes,
    mixing_of,
)
from oddsmith.estimators.bayes.drift import estimate_drift
from oddsmith.estimators.bayes.geometry import Geometry
from oddsmith.estimators.bayes.indices import ParameterIndices
from oddsmith.estimators.bayes.initial_geometry import initial_geometry
from oddsmith.estimators.bayes.joint_prior import JointPrior, default_prior, require_priors, with_user_priors
from oddsmith.estimators.bayes.log_posterior import LogPosterior
from oddsmith.estimators.bayes.prior_conflict import conflict_notes, user_priors
from oddsmith.estimators.bayes.priors import Prior
from oddsmith.estimators.bayes.rows import AllRows, merge_equal_rows
from oddsmith.estimators.bayes.sampler import SamplerRun, load_nutpie, sample_positions
from oddsmith.estimators.estimator import Estimator
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.notes import aliasing_notes
from oddsmith.estimators.starting_values import constant_start, warm_start
from oddsmith.model.assumptions import Assumption
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem
from oddsmith.optimize.subspace import Subspace
from oddsmith.progress import announcing_compilation
from oddsmith.runtime import compile_from_now, thread_count

MOST_COEFFICIENTS = 2_000
MOST_CHAINS = 64
MOST_VALUES = 500_000_000

# Short runs, each of which improves the geometry for the next.
_PILOT = SamplerRun("Exploring", chains=2, warmup=50, draws=50, acceptance=0.8, depth=7)
_MOST_PILOTS = 4
# A standard normal takes 3 to 15 leapfrog steps for a draw. With more, the geometry is worth another pilot.
_FEW_STEPS = 20
# A geometry comes from the mean curvature at about this many draws.
_CURVATURE_DRAWS = 100
# A pilot whose variances hardly moved must not shrink their scales by more than this factor.
_MOST_SHRINKAGE = 10
_WARMUP = 200
# After a run that diverged, the next takes smaller steps.
_ACCEPTANCES = (0.75, 0.92, 0.99)
# Enough draws under the default priors to place a user's prior against the data.
_CONFLICT_CHECK = SamplerRun(
    "Comparing the priors with the data", chains=2, warmup=75, draws=250, acceptance=0.8
)


@contextmanager
def compiled_for_sampling() -> Iterator[None]:
    """Nothing runs uncompiled, since a difference in the last digit of a chain's start would change its draws."""
    compile_from_now()
    with (
        compiling_aside(SIGNATURES if thread_count() > 1 else {}),
        announcing_compilation("Compiling for first use, which takes 10 to 20 seconds."),
    ):
        yield


@dataclass(frozen=True)
class Sampler(Estimator["Posterior"]):
    """The user's `priors` by name, how many `draws` each of the `chains` keeps, and the `seed`."""

    priors: Mapping[str, Prior]
    draws: int
    chains: int
    seed: int

    @classmethod
    def of(cls, priors: object, draws: int, chains: int, seed: int | None) -> "Sampler":
        """Without a seed, a fresh one is drawn, so that the summary can say how to repeat the run."""
        return cls(
            require_priors(priors),
            require_whole("draws", draws, 10),
            require_whole("chains", chains, 1, MOST_CHAINS),
            secrets.randbelow(2**31) if seed is None else require_whole("seed", seed, 0, 2**128),
        )

    def estimate(self, problem: Problem) -> "Posterior":
        right = problem.formula.right
        if right.strata is not None:
            # A group term is no remedy: matching ties the sets' effects to the predictors, which biases it.
            raise OddsmithError(
                f"{mention.function('sample')} does not take strata(). Use {mention.function('fit')}, with "
                f"{mention.option('method', 'firth')} if the sets are few."
            )
        if right.absorbed:
            raise OddsmithError(
                f"{mention.function('sample')} does not take absorb(), since in a Bayesian model every effect "
                f"has a prior. Write (1 | {right.absorbed[0].text}) in its place, or use "
                f"{mention.function('fit')}."
            )
        return _posterior(problem, self)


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
    def indices(self) -> ParameterIndices:
        return ParameterIndices(self.model.layout.size, self.structure)

    @property
    def names(self) -> list[str]:
        return self.prior.names

    @cached_property
    def reported(self) -> Array:
        """The draws of the parameters that `names` lists, (chains, draws, parameters)."""
        return reported(self.model.layout, self.indices, self.draws.points)


def reported(layout: Layout, indices: ParameterIndices, points: Array) -> Array:
    """Of points (..., size): the coefficients as written, theta and sigma as themselves, then the variances."""
    flat = points.reshape(-1, indices.size)
    values = np.column_stack([layout.reported(flat.T).T, flat[:, indices.linear :]])
    logged = np.flatnonzero([coefficient.model_part.logged for coefficient in layout.coefficients])
    with np.errstate(over="ignore"):
        values[:, logged] = np.exp(values[:, logged])
    return values.reshape(*points.shape[:-1], -1)


def _posterior(problem: Problem, sampler: Sampler) -> Posterior:
    model = problem.model
    if not model.distribution.traits.joint:
        raise OddsmithError(
            'One-against-rest models are separate fits with no joint posterior. Use "multinomial".'
        )
    problem.assumptions.require("A posterior", Assumption.DISTRIBUTION)
    rows = AllRows.of(problem)
    indices = ParameterIndices(model.layout.size, rows.structure)
    _require_room(indices, sampler)
    chunk, codes = merge_equal_rows(rows.chunk, rows.codes)
    defaults = default_prior(model, indices, chunk)
    prior = with_user_priors(defaults, sampler.priors, model.layout, indices)
    # A missing extra is reported before any long work.
    load_nutpie()
    arviz_statistics()

    log_posterior = LogPosterior.of(model, indices, prior, chunk, codes)
    start = _starting_coefficients(problem)
    seeds = _seeds(sampler.seed)
    draws = _sample(log_posterior, start, sampler, seeds)
    parameters = reported(model.layout, indices, draws.points)
    mixing = mixing_of(parameters)
    under_defaults = partial(_short_sample, replace(log_posterior, prior=defaults), start, seeds)
    pooled = parameters.reshape(-1, len(prior.names))
    notes = (
        *problem.sample.notes,
        *aliasing_notes(model.layout),
        *mixing_notes(prior.names, mixing),
        *divergence_notes(draws, log_posterior.edge),
        *conflict_notes(user_priors(prior, indices), pooled, mixing.ess_bulk, under_defaults),
    )
    return Posterior(problem, rows.structure, rows.labels, prior, sampler.seed, draws, mixing, notes)


def under_same_prior(posterior: Posterior, problem: Problem, sampler: Sampler) -> Draws:
    """Draws for other rows of the same model and groups, under the prior that `posterior` has."""
    rows = AllRows.of(problem)
    if [labels.names() for labels in rows.labels] != [labels.names() for labels in posterior.labels]:
        raise OddsmithError("The groups are not the same as in the first, so the draws cannot be mixed.")
    indices = ParameterIndices(problem.model.layout.size, rows.structure)
    chunk, codes = merge_equal_rows(rows.chunk, rows.codes)
    log_posterior = LogPosterior.of(problem.model, indices, posterior.prior, chunk, codes)
    return _sample(log_posterior, _starting_coefficients(problem), sampler, _seeds(sampler.seed))


def _require_room(indices: ParameterIndices, sampler: Sampler) -> None:
    if not indices.coefficients:
        raise OddsmithError("The model has no coefficient to sample. Keep the intercept, or add a term.")
    if indices.coefficients > MOST_COEFFICIENTS:
        raise OddsmithError(
            f"The model has {indices.coefficients:,} coefficients, and sampling takes {MOST_COEFFICIENTS:,} "
            "at most. Write a factor f with many levels as (1 | f)."
        )
    if (count := sampler.chains * sampler.draws * indices.size) > MOST_VALUES:
        raise OddsmithError(
            f"{sampler.chains * sampler.draws:,} draws of {indices.size:,} parameters would take "
            f"{8 * count / 1000000000.0:,.1f} GB, and the limit is {8 * MOST_VALUES / 1000000000.0:g}. Ask "
            f"for fewer {mention.option('draws')}."
        )


def _starting_coefficients(problem: Problem) -> Array:
    """Those of the model with no terms or, where the likelihood may have several maxima, the highest."""
    likelihood = problem.likelihood
    if not problem.model.distribution.traits.restarts:
        return constant_start(likelihood)
    # A weak ridge stands in for the prior, and keeps a separated start finite.
    return warm_start(likelihood, Subspace.whole(problem.model.layout.size), ridge=0.1)[0]


def _seeds(seed: int) -> Iterator[int]:
    """One for each run that a posterior and the check of its priors can take."""
    runs = 2 * _MOST_PILOTS + len(_ACCEPTANCES) + 1
    return iter(np.random.SeedSequence(seed).generate_state(runs).tolist())


@np.errstate(all="ignore")
def _short_sample(log_posterior: LogPosterior, start: Array, seeds: Iterator[int]) -> Array:
    """A few draws of the reported parameters, (draws, parameters)."""
    geometry = _piloted_geometry(log_posterior, start, seeds)
    draws, _ = _sample_points(log_posterior, geometry, _CONFLICT_CHECK, next(seeds))
    return reported(log_posterior.model.layout, log_posterior.indices, draws.pooled)


@np.errstate(all="ignore")
def _sample(log_posterior: LogPosterior, start: Array, sampler: Sampler, seeds: Iterator[int]) -> Draws:
    """Find a geometry by pilot runs, then sample, and sample again in smaller steps while draws diverge."""
    geometry = _piloted_geometry(log_posterior, start, seeds)
    # No step is small enough to keep clear of an edge where the density drops to zero.
    acceptances = _ACCEPTANCES[:2] if log_posterior.edge else _ACCEPTANCES
    for attempt, acceptance in enumerate(acceptances, 1):
        label = "Sampling" if attempt == 1 else "Sampling again, in smaller steps"
        run = SamplerRun(label, sampler.chains, _WARMUP * attempt, sampler.draws, acceptance)
        draws, variances = _sample_points(log_posterior, geometry, run, next(seeds))
        if not draws.diverging.any() or attempt == len(acceptances):
            return draws
        geometry = _adapted(log_posterior, geometry, draws, variances)
        # Two runs' draws need not fit in memory together.
        del draws
    raise AssertionError("the last attempt returns")


def _piloted_geometry(log_posterior: LogPosterior, start: Array, seeds: Iterator[int]) -> Geometry:
    model = log_posterior.model
    geometry = initial_geometry(log_posterior, start)
    for _ in range(_MOST_PILOTS):
        draws, variances = _sample_points(log_posterior, geometry, _PILOT, next(seeds))
        # Where the likelihood has no upper bound, no prior need give a posterior.
        model.distribution.check_estimate(model.layout.reported(draws.pooled[-1]))
        geometry = _adapted(log_posterior, geometry, draws, variances)
        if draws.steps.mean() < _FEW_STEPS:
            break
    return geometry


def _sample_points(
    log_posterior: LogPosterior, geometry: Geometry, run: SamplerRun, seed: int
) -> tuple[Draws, Array]:
    """A run's draws, and those of the variance parameters on their unconstrained scale."""
    draws = sample_positions(log_posterior, geometry, run, seed)
    linear = log_posterior.indices.linear
    variances = geometry.centre[linear:] + geometry.scales * draws.pooled[:, linear:]
    density.to_points(log_posterior.compiled(geometry), draws.pooled)
    return draws, variances


def _adapted(log_posterior: LogPosterior, geometry: Geometry, draws: Draws, variances: Array) -> Geometry:
    """The geometry that a run's draws suggest for the next."""
    scales = np.maximum(variances.std(axis=0), geometry.scales / _MOST_SHRINKAGE)
    thinned = draws.pooled[:: max(len(variances) // _CURVATURE_DRAWS, 1)].copy()
    geometry = log_posterior.geometry(thinned, variances.mean(axis=0), scales)
    drift = estimate_drift(log_posterior.density(geometry), len(scales), log_posterior.indices.linear)
    return replace(geometry, drift=drift)
