"""The covariance of the estimates: from the information, a sandwich, or scaled by the dispersion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Keyed
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.objective import Estimate
from oddsmith.formula import as_factor
from oddsmith.inference.dispersion import scatter
from oddsmith.model.blocks import Block, Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.request import Request


@dataclass(frozen=True, eq=False)
class Covariance:
    """`matrix` is for the working parameters. Tests use t and F on `df` degrees of freedom, if finite.

    Likelihood ratios are to be divided by `dispersion`. Under a `sandwich` they are not valid at all.
    """

    matrix: Array
    description: str
    df: float = np.inf
    dispersion: float = 1.0
    sandwich: bool = False

    def __post_init__(self) -> None:
        # BLAS adds in another order for column-major arrays, which LAPACK returns and a saved model never has.
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.ndim > 1:
                object.__setattr__(self, name, np.ascontiguousarray(value))

    def df_of(self, rows: Array) -> float:
        """The denominator's degrees of freedom in a joint test of these combinations of the parameters."""
        return self.df


def covariance_of(
    request: Request, likelihood: Likelihood, estimate: Estimate, residual_df: float
) -> Covariance:
    """The covariance that the request asks for. `likelihood` is the limit's under separation."""
    distribution = likelihood.model.distribution
    expected = request.method == "firth" or request.vcov == "expected"
    information = estimate.information
    if request.vcov == "expected" and not distribution.canonical:
        information = likelihood.expected_information(estimate.parameters)[1]
    inverse = estimate.space.inverse(information)
    inverse *= 1.0 if estimate.converged else np.nan
    df = residual_df if distribution.estimated_scale else np.inf
    if request.cluster is not None:
        squares, count = cluster_squares(likelihood, estimate.parameters, request.cluster, inverse)
        if count < 2:
            raise OddsmithError(
                f"{request.cluster!r} has only one value, and clustered errors need at least two."
            )
        description = f"clustered by {request.cluster} ({count:,} clusters)"
        return Covariance(squares * count / (count - 1), description, count - 1, sandwich=True)
    if request.is_sandwich:
        meat = score_squares(likelihood, estimate.parameters, frequencies=request.sampling_weights is None)
        return Covariance(inverse @ meat @ inverse, "robust (HC0)", df, sandwich=True)
    if request.is_quasi:
        return _quasi(request.vcov, likelihood, estimate, inverse, residual_df)
    if not distribution.joint and np.isfinite(inverse).all():
        meat = score_squares(likelihood, estimate.parameters, frequencies=True)
        inverse = _with_correlations(likelihood, inverse, meat)
    return Covariance(inverse, f"{'expected' if expected else 'observed'} information", df)


def _quasi(kind: str, likelihood: Likelihood, estimate: Estimate, inverse: Array, df: float) -> Covariance:
    if not likelihood.model.distribution.has_fixed_variance:
        raise OddsmithError(
            f'vcov="{kind}" is for Poisson counts and for grouped counts of levels, cbind(...), where the '
            'data can show overdispersion. Use vcov="robust" or cluster here.'
        )
    if df <= 0:
        raise OddsmithError(f'vcov="{kind}" needs more rows than coefficients to estimate the dispersion.')
    if kind == "quasi":
        name, statistic = "Pearson χ²", scatter(likelihood, estimate.parameters, df).pearson
    else:
        name, statistic = "deviance", likelihood.deviance(estimate.parameters)
    dispersion = statistic / df
    return Covariance(
        inverse * dispersion, f"quasi-likelihood, dispersion {dispersion:.4g} ({name} / df)", df, dispersion
    )


def _with_correlations(likelihood: Likelihood, inverse: Array, meat: Array) -> Array:
    """Separate models of the same rows keep their own covariances, and take their correlations from the scores.

    With V = L L' for each model, the blocks of L' meat L are scaled on both sides so that those on the
    diagonal become the identity. So the result is a valid covariance, whatever the coding.
    """
    (section,) = likelihood.model.layout.sections
    factors = []
    for indices in map(section.indices, range(section.part.copies)):
        own = np.ix_(indices, indices)
        root = _power(inverse[own], 0.5)
        factors.append(root @ _power(root @ meat[own] @ root, -0.5) @ root)
    scaling = scipy.linalg.block_diag(*factors)
    same = np.kron(np.eye(section.part.copies, dtype=bool), np.ones((section.width, section.width), bool))
    return np.where(same, inverse, scaling @ meat @ scaling)


def _power(matrix: Array, exponent: float) -> Array:
    """A power of a symmetric matrix, within the span of the eigenvalues that are clearly positive."""
    sizes, vectors = np.linalg.eigh(matrix)
    clear = sizes > 1e-13 * sizes.max(initial=0.0)
    return vectors[:, clear] * sizes[clear] ** exponent @ vectors[:, clear].T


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
