"""A model's rows and prior: their quadratic approximation, and their compiled density in a given geometry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy.sparse as sparse

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Section
from oddsmith.design.matrix import Matrix
from oddsmith.estimators.bayes.callbacks import evaluate
from oddsmith.estimators.bayes.compiled_model import (
    NO_CHAIN,
    Chain,
    CompiledBlock,
    CompiledCore,
    CompiledMatrix,
    CompiledModel,
    CompiledTerm,
    CompressedRows,
    assembled,
)
from oddsmith.estimators.bayes.draws import Edge
from oddsmith.estimators.bayes.effect_transform import workspace
from oddsmith.estimators.bayes.geometry import Geometry, Quadratic, TermCurvature, geometry_of
from oddsmith.estimators.bayes.indices import ParameterIndices, TermIndices
from oddsmith.estimators.bayes.joint_prior import JointPrior
from oddsmith.estimators.bayes.log_priors import fill_factor, prior_derivatives
from oddsmith.estimators.bayes.priors import LKJ, Univariate
from oddsmith.estimators.bayes.rows import (
    MixedBlock,
    interleaved,
    mixed_blocks,
    nonparallel_rows,
    ordered_thresholds,
)
from oddsmith.model.blocks import Model

# From a position to the log density and its gradient.
LogDensity = Callable[[Array], tuple[float, Array]]


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """What the sampler is to draw from. `nonparallel_rows` is empty unless thresholds vary from row to row."""

    model: Model
    indices: ParameterIndices
    prior: JointPrior
    blocks: tuple[MixedBlock, ...]
    nonparallel_rows: Array

    @classmethod
    def of(
        cls, model: Model, indices: ParameterIndices, prior: JointPrior, chunk: Chunk, codes: Sequence[Array]
    ) -> Self:
        order = interleaved(len(chunk))
        blocks = tuple(mixed_blocks(model, indices, chunk.take(order), [groups[order] for groups in codes]))
        return cls(model, indices, prior, blocks, nonparallel_rows(ordered_thresholds(model.layout), chunk))

    @property
    def thresholds(self) -> Section | None:
        return ordered_thresholds(self.model.layout)

    @property
    def thresholds_can_cross(self) -> bool:
        return len(self.nonparallel_rows) > 0

    @property
    def edge(self) -> Edge | None:
        """Where the density drops to zero, if anywhere. Constant thresholds are kept in order by a transform."""
        if self.thresholds is not None:
            return Edge.THRESHOLDS if self.thresholds_can_cross else None
        return None if self.model.distribution.constraints is None else Edge.PROBABILITIES

    def variance_priors(self, term: TermIndices) -> tuple[Array, Array]:
        """The table of the priors of a term's standard deviations, and the LKJ shapes of its correlations."""
        priors = self.prior.of_term(self.indices, term)
        table = np.array([prior.form for prior in priors if isinstance(prior, Univariate)], float)
        return table, priors[-1].shapes(len(table)) if isinstance(priors[-1], LKJ) else np.zeros(0)

    @cached_property
    def _coefficient_priors(self) -> Array:
        """Their table, as `log_priors` takes it."""
        priors = (prior for prior in self.prior.coefficients if isinstance(prior, Univariate))
        return np.array([(*prior.form, prior.support == "positive") for prior in priors], float)

    def precisions(self, point: Array) -> list[Array]:
        """Each term's inverse covariance, at a point whose variances are unconstrained."""
        precisions = []
        for term in self.indices.terms:
            factor = np.zeros((term.term.size, term.term.size))
            fill_factor(point[term.variances], *self.variance_priors(term), factor)
            inverse = np.linalg.inv(factor)
            precisions.append(inverse.T @ inverse)
        return precisions

    def geometry(self, points: Array, variances: Array, scales: Array) -> Geometry:
        """The geometry that suits these points on average, and unconstrained `variances` with these SDs."""
        quadratic = self._quadratic(points, variances)
        return geometry_of(self.indices, quadratic, self.precisions(quadratic.centre), scales)

    def _quadratic(self, points: Array, variances: Array) -> Quadratic:
        """The mean over the points of the gradient, and of X'WX, Z'WX and Z'WZ."""
        size = self.indices.coefficients
        linear = self.indices.linear
        centre = np.concatenate([points[:, :linear].mean(axis=0), variances])
        points = self._with_mean_gaps(points, centre)
        gradient = np.zeros(linear)
        half_gram = np.zeros((size, size))
        cross = np.zeros((linear, size))
        effect_entries = []
        for mixed in self.blocks:
            predictors = mixed.block.predictors
            scores, curvature = self._mean_derivatives(mixed, points)
            for k, matrix in enumerate(mixed.effects):
                curvature[k, k] = np.maximum(curvature[k, k], 0)
                matrix.add_transposed(scores[k], gradient)
                for column, effects in zip(matrix.values, matrix.index, strict=True):
                    predictors.add_by_group(curvature[k] * column, effects.astype(np.intp), cross)
            predictors.add_transposed(scores, gradient)
            predictors.add_half_gram(curvature, half_gram)
            if mixed.effects:
                effect_entries.append(_effect_gram(mixed.effects, curvature, size))
        prior_gradient, prior_precision = self._prior_quadratic(points[:, :size])
        gradient[:size] += prior_gradient
        fixed = half_gram + half_gram.T + prior_precision
        return Quadratic(centre, gradient, fixed, cross[size:], _summed(effect_entries, linear - size))

    def _with_mean_gaps(self, points: Array, centre: Array) -> Array:
        """The curvature grows as 1 / gap² of two thresholds, which has no useful mean. So the gaps are held."""
        thresholds = self.thresholds
        if thresholds is None:
            return points
        span = slice(thresholds.start, thresholds.stop)
        shifts = (points[:, span] - centre[span]).reshape(len(points), -1, thresholds.width).mean(axis=1)
        points = points.copy()
        points[:, span] = centre[span] + np.tile(shifts, thresholds.part.copies)
        return points

    def _mean_derivatives(self, mixed: MixedBlock, points: Array) -> tuple[Array, Array]:
        """The rows' weighted scores (K, n) and curvatures (K, K, n), averaged over the points."""
        scores = curvature = np.zeros(())
        for point in points:
            _, first, second = self.model.distribution.derivatives(mixed.block.y, mixed.linear(point))
            scores = scores + first
            curvature = curvature + second
        return scores * mixed.weights / len(points), curvature * mixed.weights / len(points)

    def _prior_quadratic(self, coefficients: Array) -> tuple[Array, Array]:
        """The mean gradient of the coefficients' log prior, and a precision that is never negative."""
        combinations = self.prior.combinations
        gradients, precisions = np.empty((2, *coefficients.shape))
        prior_derivatives(self._coefficient_priors, coefficients @ combinations.T, gradients, precisions)
        return gradients.mean(axis=0) @ combinations, combinations.T * precisions.mean(axis=0) @ combinations

    def compiled(self, geometry: Geometry, chain: Chain = NO_CHAIN) -> CompiledModel:
        """A model for one thread, since it holds the arrays that an evaluation works in."""
        core = self._compiled_core(geometry)
        matrices, blocks = self._compiled_rows
        terms = [_compiled_term(term, *self.variance_priors(term.indices)) for term in geometry.terms]
        return assembled(self.model.distribution.kernel, core, chain, matrices, blocks, terms)

    def density(self, geometry: Geometry) -> LogDensity:
        return partial(evaluate, self.compiled(geometry))

    def _compiled_core(self, geometry: Geometry) -> CompiledCore:
        start = 0 if self.thresholds is None else self.thresholds.start
        count = 0 if self.thresholds is None else self.thresholds.part.copies
        constant_thresholds = geometry.centre[start : start + (0 if self.thresholds_can_cross else count)]
        return CompiledCore(
            settings=self.model.distribution.settings,
            combinations=_compressed(sparse.csr_array(self.prior.combinations)),
            priors=self._coefficient_priors,
            thresholds_start=start,
            threshold_count=count,
            typical_gaps=-np.diff(constant_thresholds),
            nonparallel_rows=self.nonparallel_rows,
            drift_factors=np.zeros(self.indices.linear),
            drifted=np.zeros(self.indices.linear),
            linear=geometry.linear,
            coupling=_compressed(geometry.coupling),
            whitening=np.ascontiguousarray(geometry.whitening),
            scales=geometry.scales,
            early=geometry.early,
            drift=geometry.drift,
        )

    @cached_property
    def _compiled_rows(self) -> tuple[list[CompiledMatrix], list[CompiledBlock]]:
        matrices: list[CompiledMatrix] = []
        blocks = []
        for mixed in self.blocks:
            predictors = mixed.block.predictors
            matrices += [_compiled_matrix(*pair, k) for k, pair in enumerate(predictors.matrices)]
            matrices += [_compiled_matrix(matrix, 0, k) for k, matrix in enumerate(mixed.effects)]
            offsets = predictors.linear(np.zeros(predictors.size))
            blocks.append(CompiledBlock(mixed.block.y, mixed.weights, offsets, len(matrices)))
        return matrices, blocks


def _compiled_term(term: TermCurvature, priors: Array, lkj_shapes: Array) -> CompiledTerm:
    space = workspace(term.curvature)
    q = len(term.curvature)
    return CompiledTerm(
        effects_start=term.indices.effects.start,
        variances_start=term.indices.sds.start,
        priors=priors,
        lkj_shapes=lkj_shapes,
        rotation=term.rotation,
        factor=np.zeros((q, q)),
        factor_gradient=np.zeros((q, q)),
        space=space,
        linear=space.linear.ravel(),
        effects=space.effects.ravel(),
    )


def _compiled_matrix(matrix: Matrix, start: int, predictor: int) -> CompiledMatrix:
    values, columns, subscripts = map(np.ascontiguousarray, (matrix.values, matrix.columns, matrix.index))
    return CompiledMatrix(values, columns, subscripts, int(start), predictor)


def _compressed(matrix: sparse.csr_array) -> CompressedRows:
    return CompressedRows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)


def _effect_gram(effects: Sequence[Matrix], curvature: Array, first_effect: int) -> sparse.coo_array:
    """The entries of Z'WZ for a block, with their rows and columns counted from `first_effect`."""
    values = np.concatenate([matrix.values for matrix in effects])
    indices = np.concatenate([matrix.index for matrix in effects]).astype(np.intp) - first_effect
    predictors = np.repeat(np.arange(len(effects)), len(effects[0].values))
    products = values[:, None] * values * curvature[np.ix_(predictors, predictors)]
    rows, columns = np.broadcast_arrays(indices[:, None], indices)
    gram = sparse.coo_array((products.ravel(), (rows.ravel(), columns.ravel())))
    gram.sum_duplicates()
    return gram


def _summed(pieces: Sequence[sparse.coo_array], size: int) -> sparse.csr_array:
    """The sum (size, size) of the pieces, in one pass over their entries."""
    if not pieces:
        return sparse.csr_array((size, size))
    values = np.concatenate([piece.data for piece in pieces])
    rows = np.concatenate([piece.row for piece in pieces])
    columns = np.concatenate([piece.col for piece in pieces])
    return sparse.csr_array((values, (rows, columns)), (size, size))
