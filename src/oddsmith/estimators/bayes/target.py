"""A model's rows and prior, joined with a geometry into the compiled density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numba
import numpy as np
import scipy.sparse as sparse
from numba import float64, int64

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Section
from oddsmith.design.matrix import Matrix
from oddsmith.estimators.bayes import density
from oddsmith.estimators.bayes.geometry import Frozen, Geometry, Quadratic, factorised
from oddsmith.estimators.bayes.indices import Places, TermPlaces
from oddsmith.estimators.bayes.joint import JointPrior
from oddsmith.estimators.bayes.log_priors import fill_factor, prior_slopes
from oddsmith.estimators.bayes.priors import LKJ, Univariate
from oddsmith.estimators.bayes.rows import Batch, batches, ordered_cuts, walls_of
from oddsmith.estimators.bayes.standardise import workspace
from oddsmith.model.blocks import Model

# Every family's kernel has this type, so one compiled density, kept on disk, serves them all.
_KERNEL = numba.types.FunctionType(
    numba.void(
        int64[::1], float64[::1], float64[:, ::1], int64, float64[::1], float64[:, ::1], float64[:, :, ::1]
    )
)


@dataclass(frozen=True, eq=False)
class Target:
    model: Model
    indices: Places
    prior: JointPrior
    batches: tuple[Batch, ...]
    walls: Array

    @classmethod
    def of(
        cls, model: Model, indices: Places, prior: JointPrior, chunk: Chunk, codes: Sequence[Array]
    ) -> "Target":
        walls = walls_of(ordered_cuts(model.layout), chunk)
        return cls(model, indices, prior, tuple(batches(model, indices, chunk, codes)), walls)

    @property
    def cuts(self) -> Section | None:
        return ordered_cuts(self.model.layout)

    def variance_priors(self, own: TermPlaces) -> tuple[Array, Array]:
        """The term's priors as `density.Stage` holds them."""
        priors = self.prior.of_term(self.indices, own)
        forms = np.array([prior.form for prior in priors if isinstance(prior, Univariate)], float)
        return forms, priors[-1].shapes(len(forms)) if isinstance(priors[-1], LKJ) else np.zeros(0)

    def precisions(self, centre: Array) -> list[Array]:
        """Each term's inverse covariance, at a point whose variances are free."""
        found = []
        for own in self.indices.terms:
            factor = np.zeros((own.term.size, own.term.size))
            fill_factor(centre[own.variances], *self.variance_priors(own), factor)
            inverse = np.linalg.inv(factor)
            found.append(inverse.T @ inverse)
        return found

    def geometry(self, points: Array, free: Array, scales: Array) -> Geometry:
        """The geometry that suits these points on average, and these `free` variance parameters."""
        quadratic = self._quadratic(points, free)
        return factorised(self.indices, quadratic, self.precisions(quadratic.centre), scales)

    def _quadratic(self, points: Array, free: Array) -> Quadratic:
        size, linear = self.indices.coefficients, self.indices.linear
        centre = np.concatenate([points[:, :linear].mean(axis=0), free])
        if self.cuts is not None:
            # The curvature grows as 1 / gap², which has no useful average. So the gaps are held at theirs.
            span, points = slice(self.cuts.start, self.cuts.stop), points.copy()
            moves = (points[:, span] - centre[span]).reshape(len(points), -1, self.cuts.width).mean(axis=1)
            points[:, span] = centre[span] + np.tile(moves, self.cuts.part.copies)
        gradient, half, cross = np.zeros(linear), np.zeros((size, size)), np.zeros((linear, size))
        products = []
        for batch in self.batches:
            block, slopes, bends = batch.block, np.zeros(()), np.zeros(())
            for point in points:
                _, slope, bend = self.model.distribution.derivatives(block.y, batch.linear(point))
                slopes, bends = slopes + slope, bends + bend
            slope, bend = (total * batch.weights / len(points) for total in (slopes, bends))
            for k, matrix in enumerate(batch.effects):
                bend[k, k] = np.maximum(bend[k, k], 0)
                matrix.add_transposed(slope[k], gradient)
                for column, indices in zip(matrix.values, matrix.index, strict=True):
                    block.predictors.add_by_group(bend[k] * column, indices.astype(np.intp), cross)
            block.predictors.add_transposed(slope, gradient)
            block.predictors.add_half_gram(bend, half)
            products += [_effect_products(batch.effects, bend, size)] if batch.effects else []
        pull, precision = self._prior_quadratic(points[:, :size] @ self.prior.rows.T)
        gradient[:size] += pull
        effects = sparse.csr_array((linear - size, linear - size))
        if products:
            values, rows, columns = (np.concatenate(each) for each in zip(*products, strict=True))
            effects = sparse.csr_array((values, (rows, columns)), effects.shape)
        return Quadratic(centre, gradient, half + half.T + precision, cross[size:], effects)

    def _prior_quadratic(self, combined: Array) -> tuple[Array, Array]:
        """The mean gradient of the coefficients' log prior, and a precision that is never negative."""
        slopes, weights = np.empty((2, *combined.shape))
        prior_slopes(self._forms, combined, slopes, weights)
        rows = self.prior.rows
        return slopes.mean(axis=0) @ rows, rows.T * weights.mean(axis=0) @ rows

    @cached_property
    def _forms(self) -> Array:
        priors = (prior for prior in self.prior.coefficients if isinstance(prior, Univariate))
        return np.array([(*prior.form, prior.support == "positive") for prior in priors], float).reshape(
            -1, 5
        )

    @cached_property
    def _blocks(self) -> tuple[list[density.Slab], list[density.Rows]]:
        slabs: list[density.Slab] = []
        blocks = []
        for batch in self.batches:
            predictors = batch.block.predictors
            for matrices in (predictors.matrices, [(matrix, 0) for matrix in batch.effects]):
                slabs += [_slab(matrix, start, k) for k, (matrix, start) in enumerate(matrices)]
            offsets = predictors.linear(np.zeros(predictors.size))
            blocks.append(density.Rows(batch.block.y, batch.weights, offsets, len(slabs)))
        return slabs, blocks

    def handle(self, geometry: Geometry, halted: Array | None = None) -> density.Handle:
        """The compiled density, for one chain. It stops doing any work once the flag in `halted` is set."""
        first, cuts = (0, 0) if self.cuts is None else (self.cuts.start, self.cuts.part.copies)
        gaps = -np.diff(geometry.centre[first : first + (0 if len(self.walls) else cuts)])
        core = density.Core(
            self.model.distribution.settings,
            _compressed(sparse.csr_array(self.prior.rows)),
            self._forms,
            first,
            gaps,
            self.walls,
            cuts,
            geometry.linear,
            _compressed(geometry.coupling),
            np.ascontiguousarray(geometry.whitening),
            geometry.scales,
            geometry.early,
            np.zeros(1, bool) if halted is None else halted,
        )
        slabs, blocks = self._blocks
        examples = core, slabs[0], blocks[0], _NO_STAGE
        new = density.new_handle.compile((_KERNEL, *map(numba.typeof, examples)))
        handle = new(type(self.model.distribution).kernel, *examples)
        for slab in slabs:
            density.add_slab(handle, slab)
        for rows in blocks:
            density.add_rows(handle, rows)
        for frozen in geometry.stages:
            density.add_stage(handle, self._stage(frozen))
        return handle

    def _stage(self, frozen: Frozen) -> density.Stage:
        own = frozen.own
        factor, slope = np.zeros((2, own.term.size, own.term.size))
        forms, shapes = self.variance_priors(own)
        space = workspace(frozen.curvature)
        first, linear, effects = own.effects.start, space.linear.ravel(), space.effects.ravel()
        return density.Stage(
            first, own.sds.start, forms, shapes, frozen.rotation, factor, slope, space, linear, effects
        )


_FLAT, _SQUARE = np.zeros(0), np.zeros((0, 0))
_NO_STAGE = density.Stage(
    0, 0, _SQUARE, _FLAT, _SQUARE, _SQUARE, _SQUARE, workspace(np.zeros((0, 0, 0))), _FLAT, _FLAT
)


def bound_density(handle: density.Handle) -> Callable[[Array], tuple[float, Array]]:
    """`log_density` of a position, without Numba's search for the right version at every call."""
    signature: Any = numba.typeof(handle), float64[::1]
    return partial(density.log_density.compile(signature), handle)


def _slab(matrix: Matrix, start: int, predictor: int) -> density.Slab:
    arrays = map(np.ascontiguousarray, (matrix.values, matrix.columns, matrix.index))
    return density.Slab(*arrays, int(start), predictor)  # type: ignore[call-arg, arg-type]


def _compressed(matrix: sparse.csr_array) -> density.Sparse:
    return density.Sparse(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)


def _effect_products(effects: Sequence[Matrix], bend: Array, first: int) -> tuple[Array, Array, Array]:
    """The entries of Z'WZ for a block, with their rows and columns counted from the place `first`."""
    values = np.concatenate([matrix.values for matrix in effects])
    indices = np.concatenate([matrix.index for matrix in effects]).astype(np.intp) - first
    predictor = np.repeat(np.arange(len(effects)), len(effects[0].values))
    products = values[:, None] * values * bend[np.ix_(predictor, predictor)]
    rows, columns = np.broadcast_arrays(indices[:, None], indices)
    summed = sparse.coo_array((products.ravel(), (rows.ravel(), columns.ravel())))
    summed.sum_duplicates()
    return summed.data, summed.row, summed.col
