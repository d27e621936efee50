"""The rows or clusters of a fit with absorbed effects, as the units of a sandwich.

A unit's score is that of the demeaned columns, which is exact for the types that need no leverages. The others
must allow for what the effects have taken out of the residuals too:

- A row has a leverage h on the dummies. It counts as 1 - h units with 1 / (1 - h) times its information, which
  gives the whole model's HC2 and HC3, and leaves a level of T rows with T - 1 units for the degrees of freedom.
- A factor whose levels each lie within one cluster changes nothing (Pustejovsky and Tipton, 2018).
- The dummies of other factors become columns, where that is affordable, which is exact again.
- Otherwise each cluster gets one leverage on them, which is the average over the directions of its columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.chunks import InThreads
from oddsmith.design.conditioning import skipping_cholesky
from oddsmith.estimators.absorbed import loops
from oddsmith.estimators.absorbed.dummies import MOST_APPROXIMATE_LEVERAGE, Dummies, WeightedDummies
from oddsmith.estimators.absorbed.objective import ProfileLikelihood
from oddsmith.estimators.absorbed.rows import AbsorbedFactor, chunks_of, raw_column
from oddsmith.estimators.absorbed.search import Derivatives
from oddsmith.estimators.absorbed.within import WithinColumns
from oddsmith.estimators.multilevel.labels import Labels, lies_within
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.units import IndependentUnits, UnitBlock, WholeUnits
from oddsmith.formula import as_factor
from oddsmith.model.assumptions import Assumption
from oddsmith.runtime import in_threads

# A block's design holds about this many numbers, and a thread takes this many blocks at a time.
_BLOCK_NUMBERS = 100_000
_BLOCKS_PER_TASK = 8
# A row with a leverage this close to 1 has no residual.
_LEAST_RESIDUAL_SHARE = 1e-8
# Dummies become columns if rows × levels² is below the first bound, or below the second where some cluster
# holds more than a share of a column's information, so that its leverage matters.
_CHEAP_PRODUCTS = 1e7
_MOST_PRODUCTS = 5e9
_INFLUENTIAL_SHARE = 0.02
_MOST_DUMMY_NUMBERS = 5e7
_MOST_DUMMIES = 350
# The dummies are demeaned this closely, so that one with less than this share of its squares left is redundant.
_DUMMY_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class _Contributions:
    """What the rows add to the units' scores and information, and which rows each unit has.

    Attributes:
        design: (P, n) The demeaned columns.
        starts: (G + 1,) Unit g has the rows order[starts[g]:starts[g + 1]].
        order: None where the rows are in that order already.
        ancillary: Theta's or sigma's index, and each row's gradient and information in it alone.
        repeats: (G,) How many identical units each stands for, if not 1.
        scales: (2, G) Multipliers of each unit's score and of its information, if not 1.
    """

    design: Array
    gradients: Array
    curvatures: Array
    starts: Array
    order: Array | None
    ancillary: tuple[int, Array, Array] | None
    repeats: Array | None = None
    scales: Array | None = None

    def blocks(self, edges: Sequence[int]) -> Iterator[UnitBlock]:
        """One for the units from each edge up to the next."""
        for first, last in pairwise(edges):
            starts = self.starts[first : last + 1] - self.starts[first]
            rows: slice | Array = slice(self.starts[first], self.starts[last])
            rows = rows if self.order is None else self.order[rows]
            design = self.design[:, rows]
            derivatives = np.array([self.gradients[rows], self.curvatures[rows]])
            if self.ancillary is not None:
                # Each unit gets one more row, whose design is 1 for that parameter alone.
                index, *by_row = self.ancillary
                sums = np.add.reduceat([values[rows] for values in by_row], starts[:-1], axis=1)
                design = np.insert(design, starts[1:], np.eye(len(design))[:, [index]], axis=1)
                derivatives = np.insert(derivatives, starts[1:], sums, axis=1)
                starts = starts + np.arange(len(starts))
            if self.scales is not None:
                derivatives *= np.repeat(self.scales[:, first:last], np.diff(starts), axis=1)
            repeats = None if self.repeats is None else self.repeats[first:last]
            yield UnitBlock.of_design(design, derivatives[0], derivatives[1], starts, repeats)

    def units(self) -> IndependentUnits:
        width, rows = self.design.shape
        usual_starts = np.arange(0, rows, max(_BLOCK_NUMBERS // width, 1))
        edges = np.unique(np.searchsorted(self.starts, [*usual_starts, rows])).tolist()
        tasks = [edges[k : k + _BLOCKS_PER_TASK + 1] for k in range(0, len(edges) - 1, _BLOCKS_PER_TASK)]
        return WholeUnits(InThreads(tasks), self.blocks, len(self.starts) - 1, width)


@dataclass(frozen=True, eq=False)
class AbsorbedUnits(IndependentUnits):
    """The informative rows, or the clusters of them that agree in all of `columns`."""

    objective: ProfileLikelihood
    estimate: Estimate
    factors: tuple[AbsorbedFactor, ...]
    columns: tuple[str, ...]

    @property
    def parameter_count(self) -> int:
        return len(self.estimate.parameters)

    def sum(self, of_blocks: Callable[[Iterator[UnitBlock]], Sequence[Any]]) -> list[Any]:
        return self._plain.sum(of_blocks)

    def count_if_few(self, most: int) -> int | None:
        return self._plain.count_if_few(most)

    def totals(self, of_block: Callable[[UnitBlock], Array]) -> Array:
        return self._plain.totals(of_block)

    @cached_property
    def _plain(self) -> IndependentUnits:
        return self._contributions(*self.objective.linearised(self.estimate, expected=False)).units()

    def for_leverages(self, inverse: Array, power: float) -> tuple[IndependentUnits, Array]:
        """As in a GLM, leverages are shares of the expected information."""
        derivatives, within = self.objective.linearised(self.estimate, expected=True)
        if within is not self.objective.best.within:
            inverse = self.estimate.space.inverse(derivatives.profiled(within)[0])
        contributions = self._contributions(derivatives, within)
        dummies = self._dummies.weighted(derivatives.curvatures)
        if not self.columns:
            return _with_row_leverages(contributions, dummies, power).units(), inverse
        crossing = [k for k in self._dummies.finest if not self._is_nested(k)]
        if not (crossing and within.count):
            return contributions.units(), inverse
        squares = _by_column(partial(loops.cluster_squares, *self._sorted, contributions.curvatures), within)
        if not self._affords_columns(crossing, squares):
            shares = self._residual_shares(crossing, dummies, within, squares)
            return replace(contributions, scales=np.array([shares**power, 1 / shares])).units(), inverse
        columns = _orthonormal_dummies(dummies, crossing)
        contributions = replace(contributions, design=np.concatenate([contributions.design, columns]))
        return contributions.units(), scipy.linalg.block_diag(inverse, np.eye(len(columns)))

    @property
    def _dummies(self) -> Dummies:
        return self.objective.best.rows.dummies

    def _contributions(self, derivatives: Derivatives, within: WithinColumns) -> _Contributions:
        rows = self.objective.best.rows
        ancillary = None
        if derivatives.ancillary_gradients is not None:
            shares = (np.ones(len(rows)) if rows.weights is None else rows.weights) / rows.total_weight
            gradients = derivatives.ancillary_gradients
            if rows.distribution.linear_model is not None:
                # Those in sigma sum to zero only before its bias is removed.
                gradients = gradients - shares * gradients.sum()
            ancillary = within.count, gradients, shares * derivatives.ancillary_information
        by_row = within.columns, derivatives.gradients, derivatives.curvatures
        if self.columns:
            starts, order = self._sorted
            return _Contributions(*by_row, starts, None if self._cluster_factor == 0 else order, ancillary)
        contributions = _Contributions(*by_row, np.arange(len(rows) + 1), None, ancillary)
        if rows.weights is None or not self.objective.problem.assumptions.include(Assumption.EQUAL_SAMPLING):
            return contributions
        return replace(contributions, repeats=rows.weights, scales=np.array([1 / rows.weights] * 2))

    @cached_property
    def _cluster_factor(self) -> int | None:
        """The absorbed factor whose levels are the clusters, if there is one."""
        for index, (grouping, _) in enumerate(self.factors):
            names = {variable.columns[0] if variable.is_column else None for variable in grouping.variables}
            if names == set(self.columns):
                return index
        return None

    @cached_property
    def _clusters(self) -> Array:
        """Each row's cluster, as a code."""
        if self._cluster_factor is not None:
            return self._dummies.levels[self._cluster_factor]
        chunks = chunks_of(self.objective.problem)
        _, codes = Labels.of([as_factor(raw_column(chunks, name)) for name in self.columns])
        return codes.astype(np.uint32)[self.objective.best.rows.positions]

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """Where each cluster starts, with the end last, in the order that sorts the rows by cluster."""
        order, starts = loops.counting_sort(self._clusters, int(self._clusters.max()) + 1)
        return starts[np.diff(starts, prepend=-1) > 0], order

    def _is_nested(self, factor: int) -> bool:
        return factor == self._cluster_factor or lies_within(self._dummies.levels[factor], self._clusters)

    def _affords_columns(self, crossing: list[int], squares: Array) -> bool:
        rows = len(self._dummies)
        levels = sum(self._dummies.sizes[factor] for factor in crossing)
        has_influential = (squares > _INFLUENTIAL_SHARE * squares.sum(axis=1, keepdims=True)).any()
        most_products = _MOST_PRODUCTS if has_influential else _CHEAP_PRODUCTS
        fits_memory = levels <= _MOST_DUMMIES and rows * levels <= _MOST_DUMMY_NUMBERS
        return fits_memory and rows * levels**2 <= most_products

    def _residual_shares(
        self, crossing: list[int], dummies: WeightedDummies, within: WithinColumns, squares: Array
    ) -> Array:
        """Each cluster's 1 - x̃'W H x̃ / x̃'W x̃ over its own rows, where H projects on one factor's dummies.

        The columns are pooled in proportion to the cluster's share of each, and the factors are multiplied.
        """
        pooling = 1 / np.maximum(squares.sum(axis=1), np.finfo(float).tiny)
        whole = np.maximum(pooling @ squares, np.finfo(float).tiny)
        shares = np.ones(len(whole))
        nested = next((factor for factor in self._dummies.finest if factor not in crossing), None)
        for factor in crossing:
            reciprocals = dummies.reciprocals if nested is None else self._within(nested, factor, dummies)
            given = *self._sorted, self._dummies.levels[factor], dummies.weights, reciprocals
            leverages = pooling @ _by_column(partial(loops.cluster_projections, *given), within) / whole
            shares *= np.maximum(1 - leverages, 0)
        return np.maximum(shares, 1 - MOST_APPROXIMATE_LEVERAGE)

    def _within(self, nested: int, factor: int, dummies: WeightedDummies) -> Array:
        """The reciprocals of a factor's weights, once its dummies are demeaned by a `nested` factor's levels."""
        levels = self._dummies.levels
        if nested == self._cluster_factor:
            starts, order = self._sorted
        else:
            order, starts = loops.counting_sort(levels[nested], self._dummies.width)
        weights = loops.within_weights(starts, order, levels[factor], dummies.weights, self._dummies.width)
        is_informative = weights * dummies.reciprocals > _LEAST_RESIDUAL_SHARE
        return np.divide(1, weights, out=np.zeros(len(weights)), where=is_informative)


def _by_column(function: Callable[[Array], Array], within: WithinColumns) -> Array:
    return np.array(list(in_threads(function, list(within.columns[: within.count]))))


def _with_row_leverages(
    contributions: _Contributions, dummies: WeightedDummies, power: float
) -> _Contributions:
    frequencies = 1.0 if contributions.repeats is None else contributions.repeats
    shares = 1 - dummies.leverages(contributions.curvatures / frequencies)
    has_residual = shares > _LEAST_RESIDUAL_SHARE
    shares = np.where(has_residual, shares, 1.0)
    scales = np.array([shares ** (power - 0.5), 1 / shares]) * has_residual / frequencies
    return replace(contributions, repeats=frequencies * shares * has_residual, scales=scales)


def _orthonormal_dummies(weighted: WeightedDummies, crossing: list[int]) -> Array:
    """A basis (r, n) of what the `crossing` factors' dummies add to the others', orthonormal under the weights."""
    dummies = weighted.dummies
    spans = dummies.spans
    levels = [(k, level) for k in crossing for level in range(spans[k].start, spans[k].stop)]
    columns = np.array([dummies.levels[k] == level for k, level in levels], float)
    floors = _DUMMY_TOLERANCE * (columns @ weighted.weights)
    if nested := [k for k in dummies.finest if k not in crossing]:
        codes = [dummies.levels[k] - np.uint32(spans[k].start) for k in nested]
        nested_dummies, order = Dummies.sorting(codes, [dummies.sizes[k] for k in nested])
        projection = nested_dummies.weighted(weighted.weights[order])
        for column in columns:
            in_order = column[order]
            projection.demean(in_order, _DUMMY_TOLERANCE)
            column[order] = in_order
    factor, independent = skipping_cholesky(columns * weighted.weights @ columns.T, floors)
    return scipy.linalg.solve_triangular(
        factor[np.ix_(independent, independent)], columns[independent], lower=True
    )
