"""An exposure that enters a model of counts as `offset(time)`, where `offset(log(time))` was meant."""

import re

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.variables import Schema
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.families import Counts, Distribution
from oddsmith.formula import Variable
from oddsmith.model.likelihood import Likelihood

# No exposure has a logarithm above this, which stands for 5e21 units, and no two have logarithms this far apart.
_LARGEST_LOGARITHM = 50.0
# The gain in log-likelihood, over the dispersion, that is taken as evidence. It is that of a χ² of 20.
_CLEAR_GAIN = 10.0
# An offset that takes a logarithm, or whose name says that it is one, as log_time, timelog and lnpop do.
_LOGARITHM = re.compile(r"(?<![a-z])(log|ln|l[_.])|log(?![a-z])|offset", re.IGNORECASE)


def refuse_raw_exposure(distribution: Distribution, schema: Schema, executor: Executor) -> None:
    """Refuse an offset that is far too large to be the logarithm of anything."""
    for offset in distribution.main.side.offsets if isinstance(distribution, Counts) else ():
        if not offset.is_column and _LOGARITHM.search(offset.text):
            continue
        lowest, highest = _range(executor, schema.indices[offset])
        # An expression may be a term with a known coefficient, such as 0.03 * year, which lies far from 0.
        if lowest >= 0 and highest - (0 if offset.is_column else lowest) > _LARGEST_LOGARITHM:
            raise OddsmithError(
                f"offset({offset.text}) reaches {highest:,.6g}, and would multiply the mean by "
                f"exp({highest:.6g}). {_remedy(offset)}"
            )


def raw_exposure_notes(likelihood: Likelihood, parameters: Array | None) -> tuple[Note, ...]:
    """A note if a smaller offset looks like an exposure. `parameters` are None if they do not give the means."""
    distribution = likelihood.model.distribution
    offsets = distribution.main.side.offsets
    if not isinstance(distribution, Counts) or len(offsets) != 1 or _LOGARITHM.search(offsets[0].text):
        return ()
    (offset,) = offsets
    row = likelihood.model.layout.schema.indices[offset]
    lowest, highest = _range(likelihood.executor, row)
    if lowest < 0 or lowest == highest:
        return ()
    if offset.is_column and highest > 1 and _are_whole(likelihood.executor, row):
        evidence = f"{offset.text} holds whole numbers, as a logarithm would not"
    elif parameters is not None and _counts_follow_offset(likelihood, parameters, row):
        evidence = f"the counts follow {offset.text} itself much better"
    else:
        return ()
    message = (
        f"offset({offset.text}) makes the mean proportional to exp({offset.text}), but {evidence}. "
        f"{_remedy(offset)}"
    )
    return (Note("offset", offset.columns, message),)


def _counts_follow_offset(likelihood: Likelihood, parameters: Array, row: int) -> bool:
    """Whether the counts are clearly nearer to being proportional to the offset t than to exp(t).

    The fitted means m are set against m t / exp(t) by Poisson's quasi-likelihood, each scaled to the total count.
    The coefficients stay those that suit the offset as it is, so the comparison favours it.
    """
    model = likelihood.model

    def of_chunk(chunk: Chunk) -> list[Array]:
        sums = np.zeros(6)
        for block in model.blocks(chunk):
            times = block.values.numbers[row, block.start : block.start + len(block)]
            (counts,) = block.y
            with np.errstate(all="ignore"):
                means, _ = model.distribution.response(0, model.linear(block.predictors, parameters))
                log_factors = np.log(times) - times
                others = means * np.exp(log_factors)
                of_events = np.where(counts > 0, [counts * log_factors, counts**2 / others], 0.0)
            terms = np.vstack([np.ones(len(block)), counts, means, others, of_events])
            sums += block.weighted(terms).sum(axis=1)
        return [sums]

    rows, events, means, others, log_factors, squares = likelihood.executor.sum(of_chunk)[0]
    with np.errstate(all="ignore"):
        gain = log_factors - events * np.log(others / means)
        pearson = squares * others / events - events
    return bool(gain > _CLEAR_GAIN * max(pearson / rows, 1.0))


def _are_whole(executor: Executor, row: int) -> bool:
    return not any(list(executor.map(lambda chunk: (chunk.values.numbers[row] % 1).any())))


def _range(executor: Executor, row: int) -> tuple[float, float]:
    """That of one of the rows' numbers."""
    ends = [*executor.map(lambda chunk: (chunk.values.numbers[row].min(), chunk.values.numbers[row].max()))]
    return float(np.min(ends)), float(np.max(ends))


def _remedy(offset: Variable) -> str:
    return (
        "An offset is on the scale of the log link, so for an exposure such as person-time write "
        f"offset(log({offset.text}))."
    )
