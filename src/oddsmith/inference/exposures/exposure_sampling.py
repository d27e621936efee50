"""The variance that a ratio of average predictions has because its rows are a sample.

An attributable fraction depends on how common the exposure is, which the rows only estimate. Given the
coefficients, log(Σ w p0 / Σ w p) has the linearised error Σ w h, with h = p0 / Σ w p0 - p / Σ w p. That depends on
the predictors alone, so it is uncorrelated with the coefficients' error, and its variance is added to theirs.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Factor
from oddsmith.design.chunks import Chunk
from oddsmith.design.cluster_labels import ClusterCodes
from oddsmith.design.sets import table_of
from oddsmith.formula.terms import columns_of
from oddsmith.inference.exposures.groups import Population
from oddsmith.inference.prediction.averages import Averages, Probe
from oddsmith.inference.prediction.gridded_rows import GriddedRows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem


def sampling_variances(
    population: Population, probes: Sequence[Probe], means: Averages
) -> tuple[Array, float]:
    """For the ratio of the two probes' `means`, the variances (strata, outputs) and their degrees of freedom.

    The rows are sampled singly, or in the model's clusters, groups or matched sets. Of several such groupings,
    the one that gives most variance counts.
    """
    strata = population.strata
    predictor = population.predictor
    point = predictor.points.mean(axis=0)
    # (probes, outputs, strata)
    totals = means.values.mean(axis=1).transpose(0, 2, 1) * strata.sizes(population.executor)
    outputs = totals.shape[1]
    groupings = _groupings(population.problem)
    are_frequencies = population.problem.assumptions.include(Assumption.EQUAL_SAMPLING)

    def square_weights(chunk: Chunk) -> Array:
        counts = chunk.frequencies
        return counts if are_frequencies or chunk.weights is None else counts * chunk.weights

    grid = None if groupings else GriddedRows.of(predictor, strata)
    if grid and grid.pays(population.executor):
        scales = np.divide(1, totals, out=np.zeros(totals.shape), where=totals > 0)
        variances = grid.squared_differences(population.executor, probes, scales, square_weights)
        if variances is not None:
            return variances, np.inf

    @np.errstate(all="ignore")
    def of_chunk(chunk: Chunk) -> tuple[Array, list[pd.DataFrame]]:
        all_rows = rows_of(chunk)
        codes = strata.codes(all_rows.table)
        errors = np.zeros((outputs, len(chunk)))
        for span in predictor.spans(len(chunk), outputs):
            rows = all_rows.span(span)
            for probe, sign, total in zip(probes, (-1, 1), totals, strict=True):
                for block, response, factor in probe(rows):
                    values = np.array([value for value, _, _ in block.outputs(response, point)])
                    errors[:, span] += sign * factor * values / total[:, codes[span]]
        errors = np.nan_to_num(errors, posinf=0, neginf=0)
        counts = chunk.frequencies
        squares = errors**2 * square_weights(chunk)
        of_rows = np.array([np.bincount(codes, by_row, strata.count) for by_row in squares]).T
        return of_rows, [_by_cluster(chunk, names, codes, errors * counts) for names in groupings]

    of_rows, of_clusters = zip(*population.executor.map(of_chunk), strict=True)
    if not groupings:
        return np.sum(of_rows, axis=0), np.inf
    candidates = []
    for pieces in zip(*of_clusters, strict=True):
        sums = pd.concat(pieces)
        sums = sums.groupby(level=list(range(sums.index.nlevels)), sort=False).sum()
        df = max(sums.index.droplevel(0).nunique() - 1, 1)
        squares = (sums**2).groupby(level=0).sum().reindex(range(strata.count), fill_value=0.0)
        candidates.append((squares.to_numpy() * (df + 1) / df, float(df)))
    return max(candidates, key=lambda candidate: candidate[0].sum())


def _groupings(problem: Problem) -> list[tuple[str, ...]]:
    """The columns of each way in which the rows hang together."""
    groupings = [columns_of(group.factors) for group in problem.formula.right.groups]
    if problem.sets is not None:
        groupings.append(columns_of(problem.sets.key.term.variables))
    return list(dict.fromkeys([*groupings, *problem.clusterings]))


def _by_cluster(chunk: Chunk, names: Sequence[str], strata: Array, errors: Array) -> pd.DataFrame:
    """The sums of the `errors` (outputs, n), indexed by the stratum and then the cluster's labels."""
    columns = table_of(chunk).columns
    clusters = ClusterCodes.of([strata, *(columns[name] for name in names)], len(chunk))
    sums = np.array([np.bincount(clusters.codes, by_row, clusters.size) for by_row in errors]).T
    labels = [
        np.array(key.levels, object)[key.codes[clusters.some_row]]
        if isinstance(key, Factor)
        else key[clusters.some_row]
        for key in clusters.keys
    ]
    return pd.DataFrame(sums, pd.MultiIndex.from_arrays(labels))
