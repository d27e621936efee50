"""Where to start climbing: from constants, by way of a sample of the rows, and from several places if need be."""

from collections.abc import Iterator

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor, InMemory
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.newton import Evaluation, Optimum, newton
from oddsmith.optimize.subspace import Subspace


def constant_start(likelihood: Likelihood) -> Array:
    """Working coefficients that roughly fit the outcome with no predictor."""
    model = likelihood.model
    offsets = [model.layout.schema.indices[offset] for offset in model.distribution.parts[0].side.offsets]

    def of_chunk(chunk: Chunk) -> Array:
        chunk = chunk if chunk.response.ndim == 1 else chunk.cells(0, len(chunk))[0]
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        return np.array([chunk.response, weights, chunk.values.numbers[offsets].sum(axis=0)])

    y, weights, offset = np.concatenate(list(_pilot(likelihood).map(of_chunk)), axis=1)
    return model.layout.with_constants(model.distribution.start(y, weights, offset))


def _entered(model: Model, space: Subspace, point: Array) -> Array:
    """A point of the space. Where one threshold is constrained, all move with it and so stay in order."""
    shift = [float(part.threshold) for part in model.distribution.parts]
    if len(space.rows) and any(shift):
        along = model.layout.with_constants(shift)
        effect = space.rows @ along
        if (np.abs(effect) > 1e-9).any():
            point = point + along * (effect @ (space.values - space.rows @ point)) / (effect @ effect)
    return space.entered(point)


def warm_start(likelihood: Likelihood, space: Subspace, ridge: float = 1e-8) -> tuple[Array, Array | None]:
    """A point near the highest maximum and, if it comes from a sample, a guess at the information there.

    `ridge` is the precision of a pull towards the constants, in units of one row's weight.
    """
    model, distribution = likelihood.model, likelihood.model.distribution
    anchor, pilot = _entered(model, space, constant_start(likelihood)), _pilot(likelihood)
    sampled = pilot is not likelihood.executor
    delayed = model.indices(part.delayed for part in distribution.parts)
    if distribution.ordered_sets or not (sampled or len(delayed) or distribution.restarts):
        return anchor, None
    unit = pilot.weight / pilot.rows
    # A sample can be separated where the data are not, so it needs a firmer pull.
    precision = unit * (0.3 if sampled else ridge)

    def climb(start: Array, tolerance: float, rows: Executor = pilot, within: Subspace = space) -> Optimum:
        def pulled(point: Array, order: int) -> Evaluation:
            own, away = Likelihood(model, rows)(point, order), point - anchor
            if own.information is not None:
                own.information.flat[:: len(point) + 1] += precision
            pull = precision * away
            return Evaluation(own.value - pull @ away / 2, own.gradient - pull, own.information)

        return newton(pulled, start, within, tolerance * unit, iterations=50)

    start = (
        climb(anchor, 10, within=space.holding(delayed, anchor[delayed])).point if len(delayed) else anchor
    )
    summits = [climb(start, 1e-4 if distribution.restarts else 1.0)]
    if distribution.restarts:
        others = [climb(start, 0.1, rows).point for rows in _subsets(pilot, distribution.restarts // 4)]
        others += _shaken(likelihood, anchor, summits[0].point, distribution.restarts - len(others))
        for found in (climb(other, 1e-4) for other in others):
            if all(abs(found.evaluation.value - known.evaluation.value) > 1e-3 * unit for known in summits):
                summits.append(found)
        # A factor of a product that runs off may come back from the other side of infinity.
        factors = model.indices(part.multiplies for part in distribution.parts)
        mirrored = max(summits, key=lambda one: one.evaluation.value).point.copy()
        mirrored[factors] *= -1
        if np.abs(mirrored[np.intersect1d(factors, delayed)]).max(initial=0) > 3:
            summits.append(climb(mirrored, 1e-4))
    best = summits[0] if len(summits) == 1 else max(summits, key=lambda one: likelihood(one.point, 1).value)
    if not sampled or best.evaluation.information is None:
        return best.point, None
    return best.point, best.evaluation.information * likelihood.executor.weight / pilot.weight


def _pilot(likelihood: Likelihood) -> Executor:
    layout = likelihood.model.layout
    return likelihood.executor.pilot(max(section.width for section in layout.sections) + layout.size // 4)


def _subsets(pilot: Executor, count: int) -> Iterator[Executor]:
    """Ever fewer of the rows nearest the centre. Far-out rows are what makes a false summit."""
    if not count:
        return
    rows = Chunk.joined(list(pilot.map(lambda chunk: chunk.take(np.arange(len(chunk))))))
    distances = np.abs(rows.values.numbers - np.median(rows.values.numbers, axis=1, keepdims=True))
    spreads = np.quantile(distances, 0.7, axis=1, keepdims=True)
    nearest = np.argsort((distances / np.where(spreads > 0, spreads, np.inf)).max(axis=0, initial=0))
    for share in np.geomspace(0.97, 0.6, count):
        yield InMemory([rows.take(nearest[: int(np.ceil(share * len(rows)))])])


def _shaken(likelihood: Likelihood, anchor: Array, baseline: Array, count: int) -> Iterator[Array]:
    """Starts around the first summit and the constants. Cuts must stay in order, so they are only stretched."""
    random = np.random.default_rng(0)
    null_directions = likelihood.model.indices(
        part.picks is None for part in likelihood.model.distribution.parts
    )
    for attempt in range(count):
        start = (baseline if attempt < 4 else anchor).copy()
        start[null_directions] += (
            random.normal(size=len(null_directions)) * (attempt > 0) / np.sqrt(1 + len(null_directions) / 4)
        )
        yield start * (4.0, 1.0, 2.0, 16.0)[attempt % 4]
