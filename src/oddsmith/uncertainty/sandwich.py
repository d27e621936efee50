"""Sandwich covariances: the inverse information on both sides of the scores' scatter (White, 1982)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Keyed
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.estimator import Solution
from oddsmith.formula import as_factor
from oddsmith.model.blocks import Block, Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Basis, Covariance, VarianceEstimator
from oddsmith.uncertainty.degrees_of_freedom import Constant


@dataclass(frozen=True)
class Sandwich(VarianceEstimator):
    """Over the rows, or over the clusters that a column names."""

    cluster: str | None
    sampling_weights: bool

    @property
    def label(self) -> str:
        errors = "robust errors" if self.cluster is None else f"errors clustered by {self.cluster}"
        return errors + " and sampling weights" * self.sampling_weights

    def check(self, problem: Problem) -> None:
        if self.sampling_weights and problem.formula.right.groups:
            raise OddsmithError(
                "sampling_weights cannot be used with group terms, which would need a weight for each level. "
                "Remove the group terms, and give cluster instead."
            )
        require_single_level(problem, 'vcov="robust"' if self.cluster is None else "cluster")

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        parameters = solution.estimate.parameters
        inverse = solution.estimate.inverse_information()
        if self.cluster is None:
            meat = score_squares(solution.likelihood, parameters, frequencies=not self.sampling_weights)
            matrix = inverse @ meat @ inverse
            description = "robust (HC0)"
            df = problem.residual_df if problem.model.distribution.estimated_scale else np.inf
        else:
            squares, count = cluster_squares(solution.likelihood, parameters, self.cluster, inverse)
            if count < 2:
                raise OddsmithError(
                    f"{self.cluster!r} has only one value, and clustered errors need at least two."
                )
            matrix = squares * count / (count - 1)
            description = f"clustered by {self.cluster} ({count:,} clusters)"
            df = count - 1
        return Covariance(matrix, description, basis=Basis.SANDWICH, df=Constant(df), coefficient_df=df)


def require_single_level(problem: Problem, option: str) -> None:
    if problem.formula.right.groups:
        raise OddsmithError(f"{option} is for models without group terms. Leave out one or the other.")


def _gradients(model: Model, chunk: Chunk, coefficients: Array) -> Iterator[tuple[Block, Array]]:
    for block in model.blocks(chunk):
        yield (
            block,
            model.distribution.derivatives(block.y, model.linear(block.predictors, coefficients), 1)[1],
        )


def score_squares(likelihood: Likelihood, coefficients: Array, frequencies: bool) -> Array:
    """The sum of each row's score times itself. Weights repeat a row if `frequencies`, else they scale it."""
    model, size = likelihood.model, likelihood.model.layout.size

    def of_chunk(chunk: Chunk) -> list[Array]:
        half = np.zeros((size, size))
        for block, gradient in _gradients(model, chunk, coefficients):
            scores = block.weighted(gradient)
            if frequencies and chunk.weights is not None:
                scores = scores / np.sqrt(chunk.weights[block.rows])
            if isinstance(block.rows, slice):
                block.predictors.add_half_gram(scores[:, None] * scores, half)
            else:
                rows = np.zeros((block.rows[-1] - block.rows[0] + 1, size))
                block.predictors.add_by_group(scores, block.rows - block.rows[0], rows)
                half += rows.T @ rows / 2
        return [half]

    (half,) = likelihood.executor.sum(of_chunk)
    return half + half.T


def cluster_squares(likelihood: Likelihood, coefficients: Array, cluster: str, inverse: Array) -> list[Any]:
    """The sum of u u' over the clusters, where u is `inverse` times a cluster's score, and their number."""
    model = likelihood.model

    def of_chunk(chunk: Chunk) -> Keyed:
        assert chunk.table is not None
        clusters = as_factor(chunk.table.columns[cluster]).without_unused()
        codes, scores = clusters.codes.astype(np.intp), np.zeros((len(clusters.levels), model.layout.size))
        for block, gradient in _gradients(model, chunk, coefficients):
            block.predictors.add_by_group(block.weighted(gradient), codes[block.rows], scores)
        return np.array(clusters.levels, object), scores

    def summary(scores: Array) -> tuple[Array, int]:
        halves = scores @ inverse
        return halves.T @ halves, len(scores)

    return likelihood.executor.sum_over_keys(of_chunk, summary)
