"""The sampling variance of the covariates, which a survey adds to that of an average prediction.

An average m = Σ w h(x, b) / Σ w estimates the population's, so it varies with the rows that were drawn as well
as with b. Its linearised error is J (b - β) + Σ w (h - m) / Σ w (Graubard and Korn, 1999). Each such total is
taken as one more parameter, in which its own average has the derivative 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.prediction.averages import Averages, Probe, Strata
from oddsmith.inference.prediction.predictor import Predictor, Rows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.uncertainty.survey.totals import Contributions

# The averages' covariance is held whole, and this many take 70 MB.
_MOST_AVERAGES = 3000


def with_sampled_rows(
    means: Averages, predictor: Predictor, executor: Executor, strata: Strata, probes: Sequence[Probe]
) -> Averages:
    """The `means` over the fitted rows with a longer Jacobian, and the uncertainty that goes with it."""
    # (strata, probes × outputs)
    centres = means.values[:, 0].transpose(1, 0, 2).reshape(strata.count, -1)
    if centres.size > _MOST_AVERAGES:
        raise OddsmithError(
            f"That would take {centres.size:,} averages at once, and a survey allows {_MOST_AVERAGES:,}. "
            f"Choose fewer groups in {mention.option('by', in_fit='--within')}."
        )
    sizes = strata.sizes(executor)

    def departures(chunk: Chunk) -> Iterator[Contributions]:
        all_rows = rows_of(chunk)
        trials = chunk.trials
        for span in predictor.spans(len(chunk), centres.shape[1]):
            rows = all_rows.span(span)
            codes = strata.codes(rows.table)
            with np.errstate(all="ignore"):
                values = np.vstack([_row_values(predictor, probe, rows) for probe in probes])
                values -= centres.T[:, codes] if strata.levels else centres.T
                # An average that is undefined must not spoil the errors of the others.
                if not np.isfinite(values.sum()):
                    values[~np.isfinite(values)] = 0.0
            no_sparse = np.zeros((0, len(rows)), np.uint32)
            matrix = Matrix(values, np.arange(len(values), dtype=np.uint32), no_sparse, len(values))
            matrix = matrix.picked(codes, strata.count) if strata.levels else matrix
            predictors = LinearPredictors([(matrix, 0)], {}, centres.size)
            yield Contributions(span, predictors, (trials[span] / sizes[codes])[None])

    uncertainty = predictor.uncertainty.with_totals(executor, departures, centres.size)
    identity = np.eye(centres.size).reshape(strata.count, len(probes), -1, centres.size).swapaxes(0, 1)
    return replace(
        means, jacobian=np.concatenate([means.jacobian, identity], axis=-1), uncertainty=uncertainty
    )


def rows_differ(predictor: Predictor, patterns: Executor, strata: Strata, probes: Sequence[Probe]) -> bool:
    """Whether any probe varies within a stratum. If none does, as in a crude model, the rows add no variance."""
    (rows,) = patterns.map(rows_of)
    _, firsts, codes = np.unique(strata.codes(rows.table), return_index=True, return_inverse=True)
    with np.errstate(all="ignore"):
        by_probe = (_row_values(predictor, probe, rows) for probe in probes)
        return any((values != values[:, firsts[codes]]).any() for values in by_probe)


def _row_values(predictor: Predictor, probe: Probe, rows: Rows) -> Array:
    """What the probe averages, (outputs, n), at the estimate."""
    addends = (
        factor * np.array([value for value, _, _ in block.outputs(response, predictor.points[0])])
        for block, response, factor in probe(rows)
    )
    return reduce(np.add, addends)
