"""From rows and parameters to predicted values: what predictions, margins and simulations share.

A `Predictor`'s `groups` add effects to the first part's linear predictors, or average over such additions.
Its `uncertainty` says at which values of the parameters to predict, and turns the results into intervals.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Values
from oddsmith.families.base import STILL, Output
from oddsmith.fitting.fitted import Fitted
from oddsmith.formula import Variable
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.model.blocks import Model
from oddsmith.runtime import in_threads, stop_if_abandoned
from oddsmith.uncertainty.base import Uncertainty
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom

# What is predicted from the predictors of every set, (K, n).
ResponseFunction = Callable[[Array], Iterable[Output]]

# How many predicted values a block of rows may hold, over all outputs and draws.
_BLOCK_VALUES = 2_000_000
# A narrow model's block has this many values in its matrices. With fewer, threads mostly wait for each other.
_NARROW_BLOCK_VALUES = 500_000
# How many predictors are worked on at once, over a batch of draws. They then stay in a core's cache.
_BATCH_VALUES = 32_768
# A logit or logarithm that moves less than this along a null direction is determined by the data.
_LEAST_MOVE = 1e-5
# An average of ones over nodes can miss 1 by this much, which would pass for a slope.
_ROUNDING = 1e-13
# Stands for a divisor of 0, where the numerator is 0 too.
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows, both as raw columns and encoded."""

    table: Table
    values: Values

    def __len__(self) -> int:
        return len(self.values)

    def span(self, rows: slice) -> "Rows":
        numbers = self.values.numbers[:, rows]
        codes = self.values.codes[:, rows]
        return Rows(self.table.take(rows), Values(np.ascontiguousarray(numbers), np.ascontiguousarray(codes)))


@dataclass(frozen=True, eq=False)
class Node:
    """An `addition` (sets, n) to the first part's predictors, with its `weight` in an average.

    For a batch of draws it is (sets, draws, n).
    `slopes` (extra, sets, n) are its derivatives in the parameters that follow the layout's coefficients.
    """

    addition: Array
    weight: float | Array = 1.0
    slopes: Array | None = None


class Groups:
    """What group effects add to the predictors. This base adds nothing."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The raw columns that new data must have for it."""
        return ()

    @property
    def are_alike(self) -> bool:
        """Whether every row is known to have the same nodes."""
        return type(self) is Groups

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        """These rows' nodes, as a function of the parameters. Their weights sum to 1, if there are any."""
        return lambda parameters: ()

    def covariances(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, covariance: Array
    ) -> Array:
        """Each row's covariance (k, k, n) of the predictors at `indices`, given that of the parameters."""
        return predictors.covariances(covariance)

    def degrees_of_freedom(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, direction: Array, df: DegreesOfFreedom
    ) -> Array:
        """Those of each row's combination `direction` (k, n) of the same predictors."""
        return df.each(predictors.rows(direction, np.arange(len(rows))))

    def drawn(self, parameters: Array, random: np.random.Generator) -> "Groups":
        """The effects for one simulated data set, with at most one node."""
        return self


@dataclass(frozen=True, eq=False)
class Predictor:
    """`null_directions` spans the moves of the parameters that the data do not determine.

    No prediction depends on the `unused` variables, such as those that a lasso has left at zero.
    """

    model: Model
    uncertainty: Uncertainty
    null_directions: Array | None = None
    groups: Groups = field(default_factory=Groups)
    unused: frozenset[Variable] = field(default=frozenset(), kw_only=True)

    @classmethod
    def of(cls, fitted: Fitted, groups: Groups | None = None) -> "Predictor":
        return cls(fitted.model, fitted.uncertainty, fitted.estimate.null_directions, groups or Groups())

    @property
    def points(self) -> Array:
        """The working parameters (points, P) to predict at: one estimate, or many draws."""
        return self.uncertainty.points

    @property
    def averaged_response(self) -> ResponseFunction:
        """The prediction as a term of an average, where a probability outside 0 to 1 counts as it stands.

        To cut it off would bias the average: a log link's standardised risk ratio would no longer be exp(b).
        """
        distribution = self.model.distribution
        return distribution.constraints.extrapolated if distribution.constraints else distribution.predicted

    @cached_property
    def null_direction(self) -> Array | None:
        """One random mix of the null directions, which almost surely moves whatever any of them does."""
        if self.null_directions is None:
            return None
        weights = np.random.default_rng(0).uniform(1, 2, self.null_directions.shape[1])
        return self.null_directions @ (weights / np.maximum(np.abs(self.null_directions).max(axis=0), _TINY))

    @property
    def columns(self) -> tuple[str, ...]:
        """The raw columns, beside the predictors, without which a new row has no prediction."""
        return ()

    @property
    def needs_only_predictors(self) -> bool:
        """Whether rows with the same predictors are known to have the same prediction."""
        return type(self) is Predictor and self.groups.are_alike

    @property
    def needs_outcome(self) -> bool:
        """Whether predictions are given something of the outcomes, which new data must then have."""
        return False

    def arranged(self, source: Source, has_outcome: bool = False) -> Source:
        """The rows in the order and the chunks that it needs. With `has_outcome`, they are to be compared."""
        return source

    def linear_predictors(self, rows: Rows) -> LinearPredictors:
        return self.model.layout.predictors(rows.values, 0, len(rows), None)

    def is_estimable(self, rows: Rows) -> Array:
        """Whether each row's prediction is the same whichever aliased columns were dropped."""
        return self.model.layout.is_estimable(rows.values)

    def draw(
        self, block: "PredictionBlock", parameters: Array, random: np.random.Generator, trials: Array | None
    ) -> Array:
        """Random outcomes (R, n) for a block's rows."""
        return self.model.distribution.draw(block.linear(parameters), random, trials)

    def spans(self, rows: int, outputs: int, longest: int | None = None) -> Iterator[slice]:
        """Blocks small enough to hold this many outputs for each row, and of at most `longest` rows."""
        layout = self.model.layout
        predictors = sum(section.part.predictors for section in layout.sections)
        sets = sum(section.part.copies for section in layout.sections)
        slots = sum(section.columns.slot_count for section in layout.sections)
        efficient = max(
            2 * layout.block_rows, _NARROW_BLOCK_VALUES // (slots + predictors * (predictors + 1))
        )
        size = max(
            min(longest or efficient, efficient, _BLOCK_VALUES // max(outputs, sets, predictors**2)), 1
        )
        for start in range(0, rows, size):
            stop_if_abandoned()
            yield slice(start, min(start + size, rows))


class PredictionBlock:
    """A block of rows, ready to be predicted at any parameters."""

    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self.predictor = predictor
        self.rows = rows
        self.predictors = predictor.linear_predictors(rows)
        self.nodes = predictor.groups.on(rows)
        self._covariances_of = b""
        self._covariances: dict[int, Array] = {}

    def mixture(self, parameters: Array) -> Iterator[tuple[Array, Node | None]]:
        """The predictors of every set, (K, n), with each node's addition in turn."""
        eta = self.predictor.model.linear(self.predictors, parameters)
        node = None
        for node in self.nodes(parameters):
            moved = eta.copy()
            moved[: len(node.addition)] += node.addition
            yield moved, node
        if node is None:
            yield eta, None

    def linear(self, parameters: Array) -> Array:
        """The predictors of every set, with the nodes' mean addition."""
        return np.sum(
            [eta * (1 if node is None else node.weight) for eta, node in self.mixture(parameters)], axis=0
        )

    def outputs(self, response: ResponseFunction, parameters: Array) -> list[Output]:
        """The response, averaged over the nodes. Each extra parameter counts as one more predictor."""
        total: list[Output] = []
        with np.errstate(all="ignore"):
            for eta, node in self.mixture(parameters):
                if node is None:
                    return list(response(eta))
                terms = [_weighted(output, node, len(eta)) for output in response(eta)]
                total = [_added(*pair) for pair in zip(total, terms, strict=True)] if total else terms
        return total

    def over_draws(
        self, response: ResponseFunction, reduced: Callable[[Array], Array] = lambda values: values
    ) -> Iterator[Array]:
        """`reduced` of the response's values (draws, outputs, n), for one batch of draws after another.

        The response sees a batch as one long run of rows, draw after draw.
        """
        points = self.predictor.points
        count = len(self.rows)

        def of_batch(batch: Array) -> Array:
            eta = self.predictors.stacked(batch)
            total = None
            with np.errstate(all="ignore"):
                for node in self.nodes(batch) or [Node(eta[:0])]:
                    stop_if_abandoned()
                    moved = eta.copy()
                    moved[: len(node.addition)] += node.addition
                    values = np.array([value for value, _, _ in response(moved.reshape(len(eta), -1))])
                    values *= node.weight
                    total = values if total is None else np.add(total, values, out=total)
                assert total is not None
                return reduced(total.reshape(-1, len(batch), count).transpose(1, 0, 2))

        size = max(_BATCH_VALUES // (count * len(self.predictors.matrices)), 1)
        return in_threads(of_batch, [points[start : start + size] for start in range(0, len(points), size)])

    def chosen(self, indices: Array) -> LinearPredictors:
        """The predictors at an output's indices, as a map of all the parameters."""
        matrices = self.predictors.matrices
        size = self.predictors.size
        picked = [
            matrices[k] if k < len(matrices) else (self._ones, size + k - len(matrices))
            for k in indices.tolist()
        ]
        return LinearPredictors(picked, {}, self.predictor.points.shape[1])

    @cached_property
    def _ones(self) -> Matrix:
        count = len(self.rows)
        return Matrix(np.ones((1, count)), np.zeros(1, np.uint32), np.zeros((0, count), np.uint32), 1)

    def covariances(self, indices: Array, covariance: Array) -> Array:
        """Each row's covariance (k, k, n) of these predictors. Outputs in a run often share them."""
        key = indices.tobytes()
        if key != self._covariances_of:
            self._covariances_of = key
            self._covariances = {}
        if id(covariance) not in self._covariances:
            predictors = self.chosen(indices)
            self._covariances[id(covariance)] = self.predictor.groups.covariances(
                self.rows, predictors, indices, covariance
            )
        return self._covariances[id(covariance)]

    def is_undetermined(self, output: Output, slope: Array) -> Array:
        """Whether each value lies at a limit, or depends on a move that the data do not determine.

        `slope` is the value's derivative in its own logit or logarithm.
        """
        if self.predictor.null_direction is None:
            return np.zeros(len(self.rows), bool)
        value, gradient, indices = output
        moves = self.chosen(indices).product(self.predictor.null_direction)
        stays = np.abs((gradient * moves).sum(axis=0)) < _LEAST_MOVE * slope
        is_certain = np.isfinite(self.predictor.model.distribution.bounds[1]) & (
            np.abs(value - 1) < _ROUNDING
        )
        return (np.abs(moves) > STILL).any(axis=0) & (is_certain | ~stays)


@dataclass(frozen=True, eq=False)
class RowGradient:
    """Each row's gradient in the parameters, as its `slopes` (k, n) in the linear predictors at `indices`."""

    block: PredictionBlock
    slopes: Array
    indices: Array

    def std_error(self, covariance: Array) -> Array:
        size, unit = self._scaled
        products = np.einsum("kmn,mn->kn", self.block.covariances(self.indices, covariance), unit)
        return size * np.sqrt(np.maximum(np.einsum("kn,kn->n", unit, products), 0))

    def degrees_of_freedom(self, df: DegreesOfFreedom) -> Array:
        block = self.block
        direction = np.ascontiguousarray(self._scaled[1])
        return block.predictor.groups.degrees_of_freedom(
            block.rows, block.chosen(self.indices), self.indices, direction, df.portable
        )

    @property
    def _scaled(self) -> tuple[Array, Array]:
        """The slopes as a size and a direction, since the square of a small probability's would underflow."""
        size = np.maximum(np.abs(self.slopes).max(axis=0), _TINY)
        return size, self.slopes / size


def _added(first: Output, second: Output) -> Output:
    return first[0] + second[0], first[1] + second[1], first[2]


def _weighted(output: Output, node: Node, predictors: int) -> Output:
    """A node's term of the average, with its gradient in the extra parameters by the chain rule."""
    value, gradient, indices = output
    if node.slopes is not None:
        has_effects = indices < node.slopes.shape[1]
        extra = (node.slopes[:, indices[has_effects]] * gradient[has_effects]).sum(axis=1)
        gradient = np.concatenate([gradient, extra])
        indices = np.concatenate([indices, predictors + np.arange(len(extra))])
    return node.weight * value, node.weight * gradient, indices
