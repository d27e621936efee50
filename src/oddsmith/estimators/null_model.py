"""The model with no predictors, against which a fit is measured."""

from dataclasses import replace

import numpy as np

from oddsmith.design.chunks import Chunk, InMemory
from oddsmith.design.layout import lay_out
from oddsmith.design.partitioned import Partitioned
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.objective import Estimate
from oddsmith.formula import RightHandSide
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.subspace import Subspace


def null_likelihood(likelihood: Likelihood) -> Likelihood:
    """The same family, rows and offsets, with a constant for each predictor that can have one."""
    layout = likelihood.model.layout
    parts = []
    for section in layout.sections:
        side = RightHandSide(bool(section.columns.coding.constant.any()), offsets=section.part.side.offsets)
        has_intercept = section.part.intercept or bool(section.part.side.nuisance_factors)
        parts.append(replace(section.part, side=side, terms=(), intercept=has_intercept))
    null_layout = lay_out(parts, layout.schema, layout.sections[0].columns.coding.scales, likelihood.executor)
    return Likelihood(
        Model(replace(likelihood.model.distribution, parts=tuple(parts)), null_layout), likelihood.executor
    )


def _tallied(likelihood: Likelihood) -> Likelihood:
    """With no offsets the null model needs only each outcome's weight, which saves passes over partitions."""
    model = likelihood.model
    has_offsets = any(part.side.offsets for part in model.distribution.parts)
    if has_offsets or model.distribution.outcome.grouped or not isinstance(likelihood.executor, Partitioned):
        return likelihood

    def of_chunk(chunk: Chunk) -> Chunk | None:
        if chunk.outcomes.dtype.kind == "f":
            return None
        totals = np.bincount(chunk.outcomes[0], chunk.weights).astype(float)
        (occurring,) = np.nonzero(totals)
        return Chunk(chunk.values.take(np.zeros(len(occurring), np.intp)), occurring[None], totals[occurring])

    tallies = list(filter(None, likelihood.executor.map(of_chunk)))
    if len(tallies) < len(likelihood.executor.chunks):
        return likelihood
    return Likelihood(model, InMemory([Chunk.joined(tallies)]))


def null_deviance(likelihood: Likelihood, estimate: Estimate) -> tuple[float, int]:
    """The null model's deviance and number of coefficients. As in R, theta and the like keep their estimates."""
    null = null_likelihood(_tallied(likelihood))
    held = [part.parameter is not None for part in null.model.distribution.parts]
    indices = null.model.indices(held)
    size = null.model.layout.size
    space = Subspace.whole(size).holding(indices, estimate.parameters[likelihood.model.indices(held)])
    maximum = LogLikelihood(null).maximise(space)
    limit = replace(null, model=replace(null.model, direction=maximum.direction))
    return limit.deviance(maximum.parameters) if maximum.converged else np.nan, size - len(indices)
