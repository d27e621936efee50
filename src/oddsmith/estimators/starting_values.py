"""Starting values: constants, then a fit to a sample of the rows, and several starts where maxima are local."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Evaluation, Optimum
from oddsmith.optimize.subspace import Subspace

# A sample can be separated where the data are not, so its fit gets a ridge of this precision.
_SAMPLE_RIDGE = 0.3
# Any other gets only enough to keep its information invertible.
_LEAST_RIDGE = 1e-8
# Tolerances for the Newton decrement: to get the first parameters roughly right before the delayed ones are
# freed, to come within a standard error, and to tell two local maxima apart.
_ROUGH = 10.0
_NEAR = 1.0
_CLOSE = 1e-4
# Local maxima whose log-likelihoods differ by less than this are the same one.
_SAME_MAXIMUM = 1e-3
# A working score beyond this size may be running off.
_LARGE_SCORE = 3
# A constraint that a common shift of the thresholds changes by less than this compares them with each other.
_UNMOVED = 1e-9


def constant_start(likelihood: Likelihood) -> Array:
    """Working coefficients that roughly fit the outcome with no predictor."""
    model = likelihood.model
    offsets = [model.layout.schema.indices[offset] for offset in model.distribution.main.side.offsets]

    def of_chunk(chunk: Chunk) -> Array:
        """The weights, the offsets and then the outcomes."""
        rows = np.zeros((2 + len(chunk.outcomes), len(chunk)))
        rows[0] = 1.0 if chunk.weights is None else chunk.weights
        for offset in offsets:
            rows[1] += chunk.values.numbers[offset]
        rows[2:] = chunk.outcomes
        return rows

    rows = np.concatenate(list(_pilot(likelihood).map(of_chunk)), axis=1)
    return model.layout.with_constants(model.distribution.start(rows[2:], rows[0], rows[1]))


def warm_start(
    likelihood: Likelihood, space: Subspace, ridge: float = _LEAST_RIDGE
) -> tuple[Array, Array | None]:
    """A point near the highest maximum and, if it comes from a sample, a guess at the information there.

    `ridge` is the precision of a pull towards the constants, in units of one row's weight.
    """
    model = likelihood.model
    distribution = model.distribution
    constants = _entered(model, space, constant_start(likelihood))
    pilot = _pilot(likelihood)
    is_sample = pilot is not likelihood.executor
    delayed = model.indices(part.delayed for part in distribution.parts)
    if distribution.constraints or not (is_sample or len(delayed) or distribution.traits.restarts):
        return constants, None
    precision = _SAMPLE_RIDGE if is_sample else ridge
    objective = _RidgePenalised(Likelihood(model, pilot), constants, precision, pilot.weight / pilot.rows)
    start = constants
    if len(delayed):
        start = objective.maximise(start, space.holding(delayed, constants[delayed]), _ROUGH).point
    if distribution.traits.restarts:
        maxima = _local_maxima(objective, start, space, delayed)
        best = max(maxima, key=lambda local: likelihood(local.point, 1).value) if maxima[1:] else maxima[0]
    else:
        best = objective.maximise(start, space, _NEAR)
    if not is_sample or best.evaluation.information is None:
        return best.point, None
    return best.point, best.evaluation.information * likelihood.executor.weight / pilot.weight


def pilot_score(likelihood: Likelihood) -> Callable[[Array], Array] | None:
    """An estimate of the score at any coefficients from the same sample, if the rows are enough to have one."""
    pilot = _pilot(likelihood)
    if pilot is likelihood.executor:
        return None
    sampled = Likelihood(likelihood.model, pilot)
    return lambda point: sampled(point, 1).gradient * (likelihood.executor.weight / pilot.weight)


@dataclass(frozen=True, eq=False)
class _RidgePenalised:
    """l(b) - ½ precision ‖b - centre‖². The precision and tolerances are in units of a row's `mean_weight`."""

    likelihood: Likelihood
    centre: Array
    precision: float
    mean_weight: float

    def __call__(self, point: Array, order: int) -> Evaluation:
        plain = self.likelihood(point, order)
        precision = self.precision * self.mean_weight
        if plain.information is not None:
            plain.information.flat[:: len(point) + 1] += precision
        pull = precision * (point - self.centre)
        value = plain.value - pull @ (point - self.centre) / 2
        return Evaluation(value, plain.gradient - pull, plain.information)

    def maximise(self, start: Array, space: Subspace, tolerance: float) -> Optimum:
        return newton(self, start, space, tolerance * self.mean_weight, iterations=50)


def _local_maxima(objective: _RidgePenalised, start: Array, space: Subspace, delayed: Array) -> list[Optimum]:
    """The distinct maxima that are reached from `start`, and from as many others as the family asks for."""
    model = objective.likelihood.model
    restarts = model.distribution.traits.restarts
    maxima = [objective.maximise(start, space, _CLOSE)]
    starts = [
        replace(objective, likelihood=Likelihood(model, rows)).maximise(start, space, 0.1).point
        for rows in _central_subsets(objective.likelihood.executor, restarts // 4)
    ]
    starts += _random_starts(model, objective.centre, maxima[0].point, restarts - len(starts))
    for other in starts:
        optimum = objective.maximise(other, space, _CLOSE)
        gaps = (abs(optimum.evaluation.value - known.evaluation.value) for known in maxima)
        if all(gap > _SAME_MAXIMUM * objective.mean_weight for gap in gaps):
            maxima.append(optimum)
    # A factor of a product that runs off may come back from the other side of infinity.
    factors = model.indices(part.multiplies for part in model.distribution.parts)
    mirrored = max(maxima, key=lambda local: local.evaluation.value).point.copy()
    mirrored[factors] *= -1
    if np.abs(mirrored[np.intersect1d(factors, delayed)]).max(initial=0) > _LARGE_SCORE:
        maxima.append(objective.maximise(mirrored, space, _CLOSE))
    return maxima


def _entered(model: Model, space: Subspace, point: Array) -> Array:
    """A point of the space. Where one threshold is constrained, all move with it and so stay in order."""
    shift = [float(part.threshold) for part in model.distribution.parts]
    if len(space.rows) and any(shift):
        together = model.layout.with_constants(shift)
        effect = space.rows @ together
        if (np.abs(effect) > _UNMOVED).any():
            point = point + together * (effect @ (space.values - space.rows @ point)) / (effect @ effect)
    return space.entered(point)


def _pilot(likelihood: Likelihood) -> Executor:
    layout = likelihood.model.layout
    return likelihood.executor.pilot(max(section.width for section in layout.sections) + layout.size // 4)


def _central_subsets(pilot: Executor, count: int) -> Iterator[Executor]:
    """Ever fewer of the rows nearest the centre, from 97% to 60%. Outlying rows are what makes a local maximum."""
    if not count:
        return
    rows = Chunk.joined(list(pilot.map(lambda chunk: chunk.take(np.arange(len(chunk))))))
    distances = np.abs(rows.values.numbers - np.median(rows.values.numbers, axis=1, keepdims=True))
    spreads = np.quantile(distances, 0.7, axis=1, keepdims=True)
    nearest = np.argsort((distances / np.where(spreads > 0, spreads, np.inf)).max(axis=0, initial=0))
    for share in np.geomspace(0.97, 0.6, count):
        yield InMemory([rows.take(nearest[: int(np.ceil(share * len(rows)))])])


def _random_starts(model: Model, constants: Array, maximum: Array, count: int) -> Iterator[Array]:
    """Starts around the first maximum, then the constants. Cuts must stay in order, so they are only stretched."""
    random = np.random.default_rng(0)
    stretches = (4.0, 1.0, 2.0, 16.0)
    unordered = model.indices(not part.ordered for part in model.distribution.parts)
    for attempt in range(count):
        start = (maximum if attempt < len(stretches) else constants).copy()
        start[unordered] += (
            random.normal(size=len(unordered)) * (attempt > 0) / np.sqrt(1 + len(unordered) / 4)
        )
        yield start * stretches[attempt % len(stretches)]
