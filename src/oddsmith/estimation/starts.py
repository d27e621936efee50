"""Where to start climbing: from constants, by way of a sample of the rows, and from several places if need be."""

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.estimation.likelihood import Likelihood
from oddsmith.estimation.model import Model
from oddsmith.estimation.newton import Evaluation, newton
from oddsmith.estimation.subspace import Subspace


def constant_start(likelihood: Likelihood) -> Array:
    """Working coefficients that roughly fit the outcome with no predictor."""
    model = likelihood.model
    offsets = [model.layout.schema.places[offset] for offset in model.distribution.parts[0].side.offsets]

    def of_chunk(chunk: Chunk) -> Array:
        chunk = chunk if chunk.response.ndim == 1 else chunk.cells(0, len(chunk))[0]
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        return np.array([chunk.response, weights, chunk.values.numbers[offsets].sum(axis=0)])

    y, weights, offset = np.concatenate(list(_pilot(model, likelihood.executor).map(of_chunk)), axis=1)
    return model.layout.with_constants(model.distribution.start(y, weights, offset))


def _pilot(model: Model, executor: Executor) -> Executor:
    return executor.pilot(max(section.width for section in model.layout.sections) + model.layout.size // 4)


def warm_start(likelihood: Likelihood, space: Subspace, ridge: float = 1e-6) -> tuple[Array, Array | None]:
    """A point near the highest maximum and, if it comes from a sample, a guess at the information there.

    `ridge` is the precision of a pull towards the constants, in units of one row's weight.
    """
    model, distribution = likelihood.model, likelihood.model.distribution
    anchor = space.entered(constant_start(likelihood))
    pilot = Likelihood(model, _pilot(model, likelihood.executor))
    sampled = pilot.executor is not likelihood.executor
    delayed = model.places(part.delayed for part in distribution.parts)
    if distribution.ordered_sets or not (sampled or len(delayed) or distribution.restarts):
        return anchor, None
    unit = pilot.executor.weight / pilot.executor.rows
    # A sample can be separated where the data are not, so it needs a firmer pull.
    ridge = unit * (0.3 if sampled else ridge)

    def pulled(point: Array, order: int) -> Evaluation:
        own, away = pilot(point, order), point - anchor
        if own.information is not None:
            own.information.flat[:: len(point) + 1] += ridge
        return Evaluation(own.value - ridge * away @ away / 2, own.gradient - ridge * away, own.information)

    start = anchor
    if len(delayed):
        start = newton(pulled, start, space.holding(delayed, anchor[delayed]), 10 * unit, iterations=20).point
    tolerance = unit * (1e-4 if distribution.restarts else 1.0)
    best = first = newton(pulled, start, space, tolerance, iterations=50)
    random = np.random.default_rng(0)
    # Cuts must stay in order, so they are only stretched.
    shaken = model.places(part.picks is None for part in distribution.parts)
    for attempt in range(distribution.restarts):
        stretch = (4.0, 1.0, 16.0, 2.0)[attempt % 4]
        start = first.point.copy() if attempt < 4 else anchor.copy()
        start[shaken] += random.normal(size=len(shaken)) * (attempt > 0) / np.sqrt(1 + len(shaken) / 4)
        found = newton(pulled, start * stretch, space, tolerance, iterations=50)
        best = found if found.evaluation.value > best.evaluation.value + 10 * tolerance else best
    if not sampled or best.evaluation.information is None:
        return best.point, None
    return best.point, best.evaluation.information * likelihood.executor.weight / pilot.executor.weight
