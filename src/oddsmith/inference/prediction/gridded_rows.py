"""Average predictions from a grid, where the rows differ in only one linear predictor.

The mean of μ(η_i) over the rows is then Σ_g W_g μ(g) over a fine grid of η, and its gradient Σ μ'(η_i) x_i follows
from the same sums of the design rows. So the rows are passed over just twice, for their range and for those sums,
however many outcomes μ has and however many nodes average it over group effects.

The same sums serve every level of a factor, since level l has the mean of μ(η_i + s_l). Where the factor interacts
with other variables, s_l depends on those modifiers, and the grid has an axis for each of them too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.matrix import Matrix
from oddsmith.design.variables import Schema
from oddsmith.formula import Variable
from oddsmith.inference.prediction.averages import Addend, Averages, Probe, Strata, jacobian_width
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.grid_axes import Axis, EvenAxis, ExactAxis, Extent, Grid
from oddsmith.inference.prediction.large_factors import gradients_by_level
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, ResponseFunction, Rows
from oddsmith.inference.prediction.sources import rows_of

# The steps of a line and of a plane, in the predictor's natural unit. Their errors are about 1e-13 and 1e-9.
_LINE_STEP = 1 / 64
_PLANE_STEP = 1 / 16
# Grid points × columns, which every chunk of rows adds up. A wider range is left to other methods.
_MOST_SUMS = 4_000_000
# Points or means × parameters, which are held just once.
_MOST_VALUES = 30_000_000
# Putting rows on a grid costs about as much as this many predictions of each.
_COST_IN_PREDICTIONS = 5
# A grid of one predictor has about this many points, so fewer rows gain nothing by it.
_USUAL_POINTS = 2000


class _Modifier(NamedTuple):
    """A row of the encoded `"numbers"` or `"codes"`."""

    kind: str
    row: int

    @classmethod
    def all_of(cls, schema: Schema, variable: Variable) -> list["_Modifier"]:
        start = schema.indices[variable]
        numbers = [cls("numbers", start + k) for k in range(schema.encodings[variable].width)]
        return numbers or [cls("codes", start)]

    def in_rows(self, rows: Rows) -> Array:
        return getattr(rows.values, self.kind)[self.row]


class _Points(NamedTuple):
    """The G points of a grid that have any weight, in the order of their `strata`.

    Attributes:
        rows: A row for each, which has the point's values of the modifiers.
        offsets: (G,) What takes that row's linear predictor to the point's.
        weights: (G,) W.
        departures: (G, columns) The weighted sum of the design rows there, less W times that of the point's row.
    """

    strata: Array
    rows: Rows
    offsets: Array
    weights: Array
    columns: Array
    departures: Array


@dataclass(frozen=True, eq=False)
class GriddedRows:
    """For a model whose rows differ only in the linear predictor of this `index`, which has this natural `unit`.

    Its methods give None where the grid would be too large. It holds no rows, so that it can be sent to them.
    """

    predictor: Predictor
    strata: Strata
    index: int
    unit: float

    @classmethod
    def of(cls, predictor: Predictor, strata: Strata) -> "GriddedRows | None":
        """None unless the predictions depend on the rows through one linear predictor, and none is at a limit."""
        model = predictor.model
        parts = [section.part for section in model.layout.sections for _ in range(section.part.copies)]
        varying = [
            index
            for index, part in enumerate(parts)
            if part.side.offsets or any(map(part.takes, part.side.terms))
        ]
        is_one_point = len(predictor.points) == 1 and predictor.null_directions is None
        is_restricted = model.distribution.constraints or any(model.layout.aliased())
        if len(varying) != 1 or not predictor.needs_only_predictors or not is_one_point or is_restricted:
            return None
        return cls(predictor, strata, varying[0], parts[varying[0]].unit)

    def pays(self, executor: Executor, levels: int = 1) -> bool:
        """Whether it is quicker than predicting each row at so many levels."""
        has_nodes = self.predictor.points.shape[1] > self.predictor.model.layout.size
        is_dear = has_nodes or levels * len(self.predictor.model.distribution.outputs) > _COST_IN_PREDICTIONS
        return is_dear and (executor.rows > _USUAL_POINTS or levels > _COST_IN_PREDICTIONS)

    def averages(self, executor: Executor, probes: Sequence[Probe]) -> Averages | None:
        """The mean of each probe over the rows of each stratum."""
        row = _some_row(executor)
        by_probe = []
        for probe in probes:
            sums = []
            for position, (block, response, _) in enumerate(probe(row)):
                points = self._points(executor, partial(_addend, probe, position), block)
                if points is None:
                    return None
                sums.append(self._sums(points, response))
            by_probe.append([sum(arrays) for arrays in zip(*sums, strict=True)])
        return self._means(executor, *map(np.concatenate, zip(*by_probe, strict=True)))

    def shifted_means(
        self, executor: Executor, as_they_are: Probe, shifts: Sequence[Callable[[Rows], Rows]]
    ) -> Averages | None:
        """The means after each change, which must add the same to every design row. One grid then serves all."""
        ((block, response, _),) = as_they_are(_some_row(executor))
        points = self._points(executor, partial(_addend, as_they_are, 0), block)
        if points is None:
            return None
        sums = [self._sums(points._replace(rows=shift(points.rows)), response) for shift in shifts]
        return self._means(executor, *map(np.concatenate, zip(*sums, strict=True)))

    def adjusted_means(
        self, executor: Executor, variable: FocalVariable, at_first_level: Probe
    ) -> Averages | None:
        """Those of every level of a factor, unless its columns enter the model in another way too."""
        layout = self.predictor.model.layout
        encodings = layout.schema.encodings
        factor, *others = (user for user in encodings if not {*user.columns}.isdisjoint(variable.columns))
        if others or factor.label != variable.name or encodings[factor].levels != variable.levels:
            return None
        means = len(variable.levels) * self.strata.count * len(self.predictor.model.distribution.outputs)
        if means * layout.size > _MOST_VALUES:
            return None
        ((block, response, _),) = at_first_level(_some_row(executor))
        points = self._points(executor, partial(_addend, at_first_level, 0), block, factor)
        return None if points is None else self._means(executor, *self._sums(points, response, factor))

    def squared_differences(
        self, executor: Executor, probes: Sequence[Probe], scales: Array, weights_of: Callable[[Chunk], Array]
    ) -> Array | None:
        """Σ w (a p - b q)² by (strata, outputs), for two probes p and q with the `scales` (2, outputs, strata).

        Each probe is one prediction, and both have the same factor.
        """
        firsts = [_addend(probe, 0, _some_row(executor)) for probe in probes]
        if any(type(block) is not PredictionBlock for block, _, _ in firsts):
            return None

        def located(chunk: Chunk) -> tuple[list[Array], float | Array]:
            addends = [_addend(probe, 0, rows_of(chunk)) for probe in probes]
            return [self._linear(block) for block, _, _ in addends], addends[0][2]

        by_chunk = executor.map(lambda chunk: [*map(Extent.of, located(chunk)[0])] if len(chunk) else [])
        extents = map(Extent.joined, zip(*filter(None, by_chunk), strict=True))
        grid = Grid(self.strata.count, [EvenAxis(extent, _PLANE_STEP * self.unit) for extent in extents])
        if not grid.size < min(executor.rows, _MOST_SUMS):
            return None

        def of_chunk(chunk: Chunk) -> list[Array]:
            coordinates, factor = located(chunk)
            codes = self.strata.codes(rows_of(chunk).table)
            totals = np.zeros(int(grid.size))
            for points, weights in grid.spread(codes, coordinates, weights_of(chunk) * factor**2):
                totals += np.bincount(points, weights, len(totals))
            return [totals]

        (weights,) = executor.sum(of_chunk)
        occupied = np.flatnonzero(weights)
        strata, coordinates = grid.at(occupied)
        first, second = (
            self._predicted(block, response, eta) * scale[:, strata]
            for (block, response, _), eta, scale in zip(firsts, coordinates, scales, strict=True)
        )
        squares = (first - second) ** 2 * weights[occupied]
        # Some weights are negative, and so a sum that is all but 0 can be.
        return np.maximum([np.bincount(strata, row, self.strata.count) for row in squares], 0).T

    def _linear(self, block: PredictionBlock) -> Array:
        (point,) = self.predictor.points
        eta = block.chosen(np.array([self.index])).product(point)[0]
        return eta + block.predictors.offsets.get(self.index, 0.0)

    def _moved(self, rows: Rows, offsets: Array) -> PredictionBlock:
        """The rows with an addition to their linear predictor."""
        block = PredictionBlock(self.predictor, rows)
        block.predictors.offsets[self.index] = block.predictors.offsets.get(self.index, 0.0) + offsets
        return block

    def _predicted(self, row: PredictionBlock, response: ResponseFunction, eta: Array) -> Array:
        """The outputs (outputs, n) at these values of the linear predictor, which may repeat."""
        distinct, positions = np.unique(eta, return_inverse=True)
        block = self._moved(_taken(row.rows, np.zeros(len(distinct), np.intp)), distinct - self._linear(row))
        return np.array([value for value, _, _ in block.outputs(response, self.predictor.points[0])])[
            :, positions
        ]

    def _modifiers(self, factor: Variable | None) -> list[_Modifier]:
        layout = self.predictor.model.layout
        terms = (term for section in layout.sections for term in section.part.side.terms)
        others = (other for term in terms if factor in term.variables for other in term.variables)
        variables = dict.fromkeys(other for other in others if other != factor)
        return [modifier for variable in variables for modifier in _Modifier.all_of(layout.schema, variable)]

    def _grid(self, extents: Sequence[Extent], row: Rows, factor: Variable | None) -> Grid | None:
        """From the extents of the modifiers and then the predictor. A measurement must be the only modifier."""
        *of_modifiers, of_predictor = extents
        axes: list[Axis] = [
            ExactAxis(np.sort(extent.values)) for extent in of_modifiers if extent.values is not None
        ]
        if len(axes) == len(of_modifiers):
            return Grid(self.strata.count, [*axes, EvenAxis(of_predictor, _LINE_STEP * self.unit)])
        modifier, *others = self._modifiers(factor)
        if others or modifier.kind == "codes":
            return None
        assert factor is not None
        (extent,) = of_modifiers
        shifts = []
        for end in (extent.low, extent.high):
            at_end = _taken(row, np.zeros(1, np.intp))
            modifier.in_rows(at_end)[:] = end
            eta = gradients_by_level(self.predictor, at_end, factor, self.index) @ self.predictor.points[0]
            shifts.append(eta - eta[0])
        # A step along the measurement moves no level's shift by more than a step of the predictor.
        step = _PLANE_STEP * self.unit
        steps = max(np.abs(shifts[1] - shifts[0]).max() / step, 1)
        axes = [EvenAxis(extent, (extent.high - extent.low) / steps), EvenAxis(of_predictor, step)]
        return Grid(self.strata.count, axes)

    def _points(
        self,
        executor: Executor,
        addend_of: Callable[[Rows], Addend],
        row: PredictionBlock,
        factor: Variable | None = None,
    ) -> _Points | None:
        """Put an addend's rows on a grid. `row` is the addend's block of any one row."""
        if type(row) is not PredictionBlock:
            return None
        modifiers = self._modifiers(factor)
        width = self.predictor.points.shape[1]

        def located(chunk: Chunk) -> tuple[list[Array], Matrix, Array]:
            block, _, multiplier = addend_of(rows_of(chunk))
            coordinates = [*(modifier.in_rows(block.rows) for modifier in modifiers), self._linear(block)]
            return coordinates, block.predictors.matrices[self.index][0], chunk.frequencies * multiplier

        def surveyed(chunk: Chunk) -> tuple[list[Extent], Array]:
            coordinates, matrix, _ = located(chunk)
            return [*map(Extent.of, coordinates)], _columns_in_use(matrix)

        surveys = filter(None, executor.map(lambda chunk: surveyed(chunk) if len(chunk) else None))
        extents, in_use = zip(*surveys, strict=True)
        columns = np.flatnonzero(np.any(in_use, axis=0))
        grid = self._grid([*map(Extent.joined, zip(*extents, strict=True))], row.rows, factor)
        if grid is None or not grid.size * (len(columns) + 1) < _MOST_SUMS:
            return None

        def of_chunk(chunk: Chunk) -> list[Array]:
            coordinates, matrix, weights = located(chunk)
            matrix = _narrowed(matrix, columns).with_dense(np.ones((1, len(chunk))), np.array([len(columns)]))
            totals = np.zeros((int(grid.size), len(columns) + 1))
            for points, shares in grid.spread(self.strata.codes(rows_of(chunk).table), coordinates, weights):
                matrix.add_by_group(shares, points, 0, totals)
            return [totals]

        (totals,) = executor.sum(of_chunk)
        occupied = np.flatnonzero(totals.any(axis=1))
        is_smaller = 0 < len(occupied) <= min(max(executor.rows, _USUAL_POINTS), _MOST_VALUES // width)
        if not (is_smaller and np.isfinite(totals).all()):
            return None
        strata, (*of_modifiers, eta) = grid.at(occupied)
        rows = _taken(row.rows, np.zeros(len(occupied), np.intp))
        for modifier, values in zip(modifiers, of_modifiers, strict=True):
            modifier.in_rows(rows)[:] = values
        block = PredictionBlock(self.predictor, rows)
        weights = totals[occupied, -1]
        departures = block.chosen(np.array([self.index])).rows(-weights[None], np.arange(len(rows)))
        departures[:, row.predictors.matrices[self.index][1] + columns] += totals[occupied, :-1]
        departing = np.flatnonzero(departures.any(axis=0))
        return _Points(strata, rows, eta - self._linear(block), weights, departing, departures[:, departing])

    def _sums(
        self, points: _Points, response: ResponseFunction, factor: Variable | None = None
    ) -> tuple[Array, Array]:
        """The sums (levels, strata, outputs) of the response, and their Jacobian. No factor means one level."""
        model = self.predictor.model
        schema = model.layout.schema
        (point,) = self.predictor.points
        levels = 1 if factor is None else len(schema.encodings[factor].levels)
        strata = self.strata.count
        outputs = len(model.distribution.outputs)
        values = np.zeros((outputs, levels, strata))
        jacobian = np.zeros((outputs, levels, strata, len(point)))
        count = len(points.weights)
        by_stratum = [slice(*ends) for ends in pairwise(np.searchsorted(points.strata, range(strata + 1)))]
        for batch in self._batches(levels, count, outputs):
            level, at = np.divmod(np.arange(batch.start * count, batch.stop * count), count)
            rows = _taken(points.rows, at)
            if factor is not None:
                rows.values.codes[schema.indices[factor]] = level
            block = self._moved(rows, points.offsets[at])
            cells = level * strata + points.strata[at]
            weights = points.weights[at]
            for output, (value, gradient, indices) in enumerate(block.outputs(response, point)):
                values[output] += np.bincount(cells, value * weights, levels * strata).reshape(levels, -1)
                of_cells = jacobian[output].reshape(levels * strata, -1)
                block.chosen(indices).add_by_group(gradient * weights, cells, of_cells)
                slopes = gradient[indices == self.index].sum(axis=0).reshape(-1, count)
                for stratum, span in enumerate(by_stratum):
                    of_stratum = jacobian[output, batch, stratum]
                    of_stratum[:, points.columns] += slopes[:, span] @ points.departures[span]
        return np.moveaxis(values, 0, 2), np.moveaxis(jacobian, 0, 2)

    def _batches(self, levels: int, points: int, outputs: int) -> Iterator[slice]:
        """As many whole levels at a time as make up a block of rows."""
        size = max(next(self.predictor.spans(levels * points, outputs)).stop // points, 1)
        return (slice(start, min(start + size, levels)) for start in range(0, levels, size))

    def _means(self, executor: Executor, values: Array, jacobian: Array) -> Averages:
        uncertainty = self.predictor.uncertainty
        sizes = self.strata.sizes(executor)
        with np.errstate(all="ignore"):
            values = values / sizes[:, None]
            jacobian = jacobian[..., : jacobian_width(self.predictor)] / sizes[:, None, None]
        return Averages(values[:, None], jacobian, np.zeros(values.shape), frozenset(), uncertainty)


def _addend(probe: Probe, position: int, rows: Rows) -> Addend:
    with np.errstate(all="ignore"):
        return next(islice(probe(rows), position, None))


def _some_row(executor: Executor) -> Rows:
    return next(filter(len, executor.map(lambda chunk: rows_of(chunk).span(slice(1)))))


def _taken(rows: Rows, indices: Array) -> Rows:
    return Rows(rows.table.take(indices), rows.values.take(indices))


def _columns_in_use(matrix: Matrix) -> Array:
    """Whether each column has any entry. Those of a factor have none when it is at its reference level."""
    totals = np.zeros(matrix.width)
    replace(matrix, values=np.abs(matrix.values)).add_transposed(np.ones(len(matrix)), totals)
    return totals > 0


def _narrowed(matrix: Matrix, columns: Array) -> Matrix:
    """Just these columns, beside which all the others are empty."""
    positions = np.zeros(matrix.width, np.uint32)
    positions[columns] = np.arange(len(columns))
    is_used = matrix.values.any(axis=1)
    dense, sparse = np.split(is_used, [len(matrix.columns)])
    return Matrix(
        matrix.values[is_used],
        positions[matrix.columns[dense]],
        positions[matrix.index[sparse]],
        len(columns),
    )
