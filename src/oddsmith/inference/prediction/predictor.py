"""From rows and parameters to predicted values: what predictions, margins and simulations share.

A `Predictor` has two seams. Its `groups` add effects to the first part's predictors, or average over such
additions. Its `points` are one estimate, whose errors follow by the delta method, or posterior draws.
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
from oddsmith.inference.fitted import Fitted
from oddsmith.model.blocks import Model
from oddsmith.runtime import in_threads, stop_if_abandoned

# What is predicted from the predictors of every set, (K, n).
Quantity = Callable[[Array], Iterable[Output]]

# How many predicted values a block of rows may hold, over all outputs and draws.
_BLOCK_VALUES = 2_000_000
# How many predictors are worked on at once, over a batch of draws. They then stay in a core's cache.
_BATCH_VALUES = 32_768


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows, both as raw columns and encoded."""

    table: Table
    values: Values

    def __len__(self) -> int:
        return len(self.values)

    def span(self, rows: slice) -> "Rows":
        numbers, codes = self.values.numbers[:, rows], self.values.codes[:, rows]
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

    def on(self, rows: Rows) -> Callable[[Array], Iterable[Node]]:
        """These rows' nodes, as a function of the parameters. Their weights sum to 1, if there are any."""
        return lambda parameters: ()

    def covariances(
        self, rows: Rows, predictors: LinearPredictors, indices: Array, covariance: Array
    ) -> Array:
        """Each row's covariance (k, k, n) of the predictors at `indices`, given that of the parameters."""
        return predictors.covariances(covariance)

    def drawn(self, parameters: Array, random: np.random.Generator) -> "Groups":
        """The effects for one simulated data set, with at most one node."""
        return self


def equal_tails(draws: Array, level: float) -> tuple[Array, Array]:
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return low, high


@dataclass(frozen=True, eq=False)
class Predictor:
    """`points` (draws, parameters) are working parameters: with a `covariance` one estimate, else draws.

    `null_directions` spans the moves that the data do not fix. `interval` summarises draws along their first axis.
    """

    model: Model
    points: Array
    covariance: Array | None = None
    df: float = np.inf
    null_directions: Array | None = None
    groups: Groups = field(default_factory=Groups)
    interval: Callable[[Array, float], tuple[Array, Array]] = equal_tails

    @classmethod
    def of(cls, fitted: Fitted, groups: Groups | None = None) -> "Predictor":
        estimate, covariance = fitted.estimate, fitted.covariance
        df = float(np.min(covariance.df))
        points = estimate.parameters[None]
        return cls(fitted.model, points, covariance.matrix, df, estimate.null_directions, groups or Groups())

    @cached_property
    def blend(self) -> Array | None:
        """One random mix of the loose moves, which almost surely shifts whatever any of them does."""
        if self.null_directions is None:
            return None
        weights = np.random.default_rng(0).uniform(1, 2, self.null_directions.shape[1])
        return self.null_directions @ (weights / np.maximum(np.abs(self.null_directions).max(axis=0), 1e-300))

    def spans(self, rows: int, outputs: int) -> Iterator[slice]:
        """Blocks small enough to hold this many outputs for each row."""
        layout = self.model.layout
        predictors = sum(section.part.predictors for section in layout.sections)
        sets = sum(section.part.copies for section in layout.sections)
        size = max(min(2 * layout.block_rows, _BLOCK_VALUES // max(outputs, sets, predictors**2)), 1)
        for start in range(0, rows, size):
            stop_if_abandoned()
            yield slice(start, min(start + size, rows))

    def summary(self, draws: Array, level: float) -> dict[str, Array]:
        """The columns of a table, from draws along the first axis."""
        low, high = self.interval(draws, level)
        spread = draws.std(axis=0, ddof=1)
        return {"estimate": draws.mean(axis=0), "std_error": spread, "conf_low": low, "conf_high": high}


class PredictionBlock:
    """A block of rows, ready to be predicted at any parameters."""

    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self.predictor, self.rows = predictor, rows
        self.predictors = predictor.model.layout.predictors(rows.values, 0, len(rows), None)
        self.nodes = predictor.groups.on(rows)
        self._covariances: tuple[bytes, Array] = b"", np.zeros(0)

    def mixture(self, parameters: Array) -> Iterator[tuple[Array, Node | None]]:
        """The predictors of every set, (K, n), with each node's addition in turn."""
        eta, node = self.predictor.model.linear(self.predictors, parameters), None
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

    def outputs(self, quantity: Quantity, parameters: Array) -> list[Output]:
        """The quantity, averaged over the nodes. Each extra parameter counts as one more predictor."""
        total: list[Output] = []
        with np.errstate(all="ignore"):
            for eta, node in self.mixture(parameters):
                if node is None:
                    return list(quantity(eta))
                own = [_weighted(output, node, len(eta)) for output in quantity(eta)]
                pairs = zip(total, own, strict=True)
                total = [(a + b, f + g, indices) for (a, f, indices), (b, g, _) in pairs] if total else own
        return total

    def over_draws(
        self, quantity: Quantity, reduced: Callable[[Array], Array] = lambda values: values
    ) -> Iterator[Array]:
        """`reduced` of the quantity's values (draws, outputs, n), for one batch of draws after another.

        The quantity sees a batch as one long run of rows, draw after draw.
        """
        points, count = self.predictor.points, len(self.rows)

        def of_batch(batch: Array) -> Array:
            eta, total = self.predictors.stacked(batch), None
            with np.errstate(all="ignore"):
                for node in self.nodes(batch) or [Node(eta[:0])]:
                    stop_if_abandoned()
                    moved = eta.copy()
                    moved[: len(node.addition)] += node.addition
                    values = np.array([value for value, _, _ in quantity(moved.reshape(len(eta), -1))])
                    values *= node.weight
                    total = values if total is None else np.add(total, values, out=total)
                assert total is not None
                return reduced(total.reshape(-1, len(batch), count).transpose(1, 0, 2))

        size = max(_BATCH_VALUES // (count * len(self.predictors.matrices)), 1)
        return in_threads(of_batch, [points[start : start + size] for start in range(0, len(points), size)])

    def chosen(self, indices: Array) -> LinearPredictors:
        """The predictors at an output's places, as a map of all the parameters."""
        matrices, size = self.predictors.matrices, self.predictors.size
        picked = [
            matrices[k] if k < len(matrices) else (self._ones, size + k - len(matrices))
            for k in indices.tolist()
        ]
        return LinearPredictors(picked, {}, self.predictor.points.shape[1])

    @cached_property
    def _ones(self) -> Matrix:
        count = len(self.rows)
        return Matrix(np.ones((1, count)), np.zeros(1, np.uint32), np.zeros((0, count), np.uint32), 1)

    def covariances(self, indices: Array) -> Array:
        """Each row's covariance of these predictors, (k, k, n). Outputs in a run often share them."""
        if self._covariances[0] != indices.tobytes():
            assert self.predictor.covariance is not None
            given = self.rows, self.chosen(indices), indices, self.predictor.covariance
            self._covariances = indices.tobytes(), self.predictor.groups.covariances(*given)
        return self._covariances[1]

    def std_error(self, output: Output) -> Array:
        _, gradient, indices = output
        # Scaled first, since the square of a small probability's gradient would underflow.
        size = np.maximum(np.abs(gradient).max(axis=0), 1e-300)
        unit = gradient / size
        pulled = np.einsum("kmn,mn->kn", self.covariances(indices), unit)
        return size * np.sqrt(np.maximum(np.einsum("kn,kn->n", unit, pulled), 0))

    def is_loose(self, output: Output, room: Array) -> Array:
        """Whether each value lies at a limit, or depends on a move that the data do not fix."""
        if self.predictor.blend is None:
            return np.zeros(len(self.rows), bool)
        value, gradient, indices = output
        moves = self.chosen(indices).product(self.predictor.blend)
        fixed = np.abs((gradient * moves).sum(axis=0)) < 1e-5 * room
        # An average of ones over nodes misses 1 by rounding, which would pass for room.
        certain = np.isfinite(self.predictor.model.distribution.bounds[1]) & (np.abs(value - 1) < 1e-13)
        return (np.abs(moves) > STILL).any(axis=0) & (certain | ~fixed)


def _weighted(output: Output, node: Node, predictors: int) -> Output:
    value, gradient, indices = output
    if node.slopes is not None:
        own = indices < node.slopes.shape[1]
        extra = (node.slopes[:, indices[own]] * gradient[own]).sum(axis=1)
        gradient = np.concatenate([gradient, extra])
        indices = np.concatenate([indices, predictors + np.arange(len(extra))])
    return node.weight * value, node.weight * gradient, indices


def room(value: Array, bounds: tuple[float, float], rest: Array | None = None) -> Array:
    """The slope of a value against its logit, its logarithm or itself: whichever the bounds call for."""
    if np.isfinite(bounds[1]):
        return value * (1 - value if rest is None else rest)
    return value if np.isfinite(bounds[0]) else np.ones_like(value)


def bounded_interval(
    value: Array, reach: Array | float, bounds: tuple[float, float], rest: Array | None = None
) -> tuple[Array, Array]:
    """value ± reach, taken on the scale of `room` so that it stays in range. `rest` is an exact 1 - value."""
    if np.isinf(bounds[0]):
        return value - reach, value + reach
    with np.errstate(all="ignore"):
        factor = np.exp(reach / room(value, bounds, rest))
        if np.isinf(bounds[1]):
            return value / factor, value * factor
        rest = 1 - value if rest is None else rest
        return value / (value + rest * factor), value / (value + rest / factor)
