"""A model fitted again with each set of replicate weights, starting from the full fit.

A replicate's maximum lies within a few standard errors of the full one, so the full fit's information is a good
guess at its own. All the replicates therefore take quasi-Newton steps together, which need only their scores, in
one pass over the rows for each step. Any that this does not settle is fitted alone, by Newton's method.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.factorisation import factorised
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.objective import Estimate
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.subspace import Subspace
from oddsmith.uncertainty.matrices import positive_eigenpairs
from oddsmith.uncertainty.survey.totals import replicate_weights

# A replicate has converged when its Newton decrement is this share of the first. With the last step, which is
# then taken too, its deviation from the full estimate is exact to about six digits.
_RELATIVE_DECREMENT = 1e-10
# A replicate that needs more steps than this may be on its way to infinity.
_MOST_STEPS = 15
# A replicate that holds less than this share of the information in some direction has none there.
_LEAST_INFORMATION = 1e-8
# A standardised score or a weight's factor with a variance below this has none, but for a file's rounding.
_NO_VARIANCE = 1e-6


class ReplicateFit(NamedTuple):
    """`parameters` is None if the fit failed. They are arbitrary along the `open_directions` (P, any)."""

    parameters: Array | None
    open_directions: Array


@dataclass(frozen=True, eq=False)
class Replicates:
    """The replicates of a `full` estimate. `weight_scale` brings their weights to the likelihood's scale."""

    likelihood: Likelihood
    full: Estimate
    names: tuple[str, ...]
    weight_scale: float

    def fits(self) -> list[ReplicateFit]:
        open_directions = self._unidentified()
        is_regular = np.array([not directions.size for directions in open_directions])
        points = np.full((len(self.names), len(self.full.parameters)), np.nan)
        if not self.likelihood.model.distribution.constraints:
            points[is_regular] = self._together(np.flatnonzero(is_regular))
        return [
            ReplicateFit(point, directions) if np.isfinite(point).all() else self._alone(name, directions)
            for name, point, directions in zip(self.names, points, open_directions, strict=True)
        ]

    def directions_in_one_cluster(self, scales: Array) -> Array:
        """The directions d (P, any), with d' I d = 1, about which only the rows of one cluster inform.

        A replicate multiplies the weights of a cluster's rows by one factor f. Its score along d is then zero, as
        the full sample's is. With few replicates that holds in other directions too, so f must also have no
        variance over the rows that inform about d: d' I₂ d - (d' I₁ d)² = 0, where I_k is the information with
        the weights w f^k. One random mixture of the replicates stands for them all.
        """
        scores = self._first_scores @ self._root
        score_variances, directions = np.linalg.eigh(scores.T * scales @ scores)
        unvaried = directions[:, score_variances < _NO_VARIANCE]
        if not unvaried.size:
            return self._root @ unvaried
        mixture = dict(zip(self.names, np.random.default_rng(0).normal(size=len(self.names)), strict=True))
        first_moment, second_moment = (
            unvaried.T
            @ self._whitened_information(partial(_mixed, mixture, self.weight_scale, power))
            @ unvaried
            for power in (1, 2)
        )
        factors, rotation = np.linalg.eigh(first_moment)
        factor_variances = (rotation.T @ second_moment @ rotation).diagonal() - factors**2
        return self._root @ unvaried @ rotation[:, np.abs(factor_variances) < _NO_VARIANCE]

    @cached_property
    def _inverse(self) -> Array:
        return self.full.inverse_information()

    @cached_property
    def _root(self) -> Array:
        """L (P, rank), such that L L' is the inverse information."""
        eigenvalues, eigenvectors = positive_eigenpairs(self._inverse)
        return eigenvectors * np.sqrt(eigenvalues)

    @cached_property
    def _first_scores(self) -> Array:
        """Each replicate's score at the full estimate, (replicates, P)."""
        return self._scores(self.names, self.full.parameters[None])

    def _together(self, replicates: Array) -> Array:
        """The maxima (replicates, P) by BFGS with unit steps, or NaN where that does not converge quickly."""
        names = [self.names[replicate] for replicate in replicates]
        maxima = np.full((len(names), len(self.full.parameters)), np.nan)
        active = np.arange(len(names))
        points = np.tile(self.full.parameters, (len(names), 1))
        scores = self._first_scores[replicates]
        history: list[tuple[Array, Array]] = []
        tolerance = None
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                steps = _bfgs_steps(self._inverse, history, scores)
                decrements = np.vecdot(steps, scores)
                if tolerance is None:
                    tolerance = _RELATIVE_DECREMENT * decrements + self.likelihood.tolerance
                points = points + steps
                has_converged = np.abs(decrements) <= tolerance[active]
                maxima[active[has_converged]] = points[has_converged]
                going = decrements > tolerance[active]
                if not going.any():
                    break
                active = active[going]
                points = points[going]
                new_scores = self._scores([names[r] for r in active], points)
                history = [(step[going], fall[going]) for step, fall in history]
                history.append((steps[going], scores[going] - new_scores))
                scores = new_scores
        return maxima

    def _scores(self, names: Sequence[str], points: Array) -> Array:
        """Each named replicate's score (replicates, P) at its own point, or at one point for all."""
        model = self.likelihood.model

        def of_chunk(chunk: Chunk) -> list[Array]:
            scores = np.zeros((len(names), points.shape[1]))
            columns = [replicate_weights(chunk, name) for name in names]
            with np.errstate(all="ignore"):
                for block in model.blocks(chunk):
                    for replicate, weights in enumerate(columns):
                        if replicate < len(points):
                            eta = model.linear(block.predictors, points[replicate])
                            gradient = model.distribution.derivatives(block.y, eta, 1)[1]
                        block.predictors.add_transposed(gradient * weights[block.rows], scores[replicate])
            return [scores]

        return self.weight_scale * self.likelihood.executor.sum(of_chunk)[0]

    def _unidentified(self) -> list[Array]:
        """For each replicate, the directions (P, any) about which only the rows that it leaves out inform."""
        names = self.names
        (zeros,) = self.likelihood.executor.sum(
            lambda chunk: [np.array([(replicate_weights(chunk, name) == 0).sum() for name in names])]
        )
        root = self._root
        open_directions = [root[:, :0]] * len(names)
        for replicate in np.flatnonzero(zeros):
            shares = self._whitened_information(partial(_reweighted, names[replicate], self.weight_scale))
            if factorised(shares - _LEAST_INFORMATION * np.eye(len(shares))) is None:
                eigenvalues, eigenvectors = np.linalg.eigh(shares)
                open_directions[replicate] = root @ eigenvectors[:, np.abs(eigenvalues) < _LEAST_INFORMATION]
        return open_directions

    def _whitened_information(self, reweighted: Callable[[Chunk], Chunk]) -> Array:
        """L' J L, for the information J that the `reweighted` rows have at the full estimate."""
        executor = self.likelihood.executor.through(reweighted)
        information = replace(self.likelihood, executor=executor)(self.full.parameters, 2).information
        assert information is not None
        return self._root.T @ information @ self._root

    def _alone(self, name: str, open_directions: Array) -> ReplicateFit:
        """By the estimator's own search, which also finds separation. The open directions are held."""
        full = self.full
        executor = self._rows_with_weight(name)
        if not executor.rows:
            return ReplicateFit(None, open_directions)
        # A bound that the full estimate lies on need not hold a replicate back.
        space = Subspace.whole(len(full.parameters)) if full.null_directions is None else full.space
        held = open_directions.T @ full.information
        space = space.constrained(held, held @ full.parameters)
        estimate = LogLikelihood(replace(self.likelihood, executor=executor)).maximise(space, full.parameters)
        if estimate.null_directions is not None:
            open_directions = np.hstack([open_directions, estimate.null_directions])
        return ReplicateFit(estimate.parameters if estimate.converged else None, open_directions)

    def _rows_with_weight(self, name: str) -> Executor:
        scale = self.weight_scale

        def kept(chunk: Chunk) -> Chunk:
            return _reweighted(name, scale, chunk).take(np.flatnonzero(replicate_weights(chunk, name)))

        chunks = self.likelihood.executor.through(kept).chunks
        sizes = list(chunks.map(len))
        return Executor(chunks.only([size > 0 for size in sizes]), sum(sizes))


def _reweighted(name: str, scale: float, chunk: Chunk) -> Chunk:
    return replace(chunk, weights=scale * replicate_weights(chunk, name), cache=None)


def _mixed(mixture: Mapping[str, float], scale: float, power: int, chunk: Chunk) -> Chunk:
    """With the weights w f^power, where w f is the sum of the named replicates times their multipliers."""
    assert chunk.weights is not None
    mixed = sum(multiplier * replicate_weights(chunk, name) for name, multiplier in mixture.items())
    return replace(chunk, weights=chunk.weights * (scale * mixed / chunk.weights) ** power, cache=None)


def _bfgs_steps(inverse: Array, history: Sequence[tuple[Array, Array]], scores: Array) -> Array:
    """Each row's step by the two-loop recursion (Nocedal and Wright, 2006, algorithm 7.4).

    `history` has each earlier step with the fall in the score that followed. All are (replicates, P).
    """
    shares = []
    for step, fall in reversed(history):
        shares.append(np.vecdot(step, scores) / np.vecdot(step, fall))
        scores = scores - shares[-1][:, None] * fall
    steps = scores @ inverse
    for (step, fall), share in zip(history, reversed(shares), strict=True):
        steps += (share - np.vecdot(fall, steps) / np.vecdot(step, fall))[:, None] * step
    return steps
