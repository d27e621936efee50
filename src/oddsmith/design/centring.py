"""Centring the numbers of a part that has no intercept, so that no result depends on their origin."""

from dataclasses import replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.conditioning import Columns, in_coded_columns
from oddsmith.design.loops import symmetrised

_BLOCK_ROWS = 4096
# The mean of x and the mean of x² agree this closely only for a column of zeros and ones.
_INDICATOR_TOLERANCE = 1e-10


def centre_numbers(columns: Columns, executor: Executor) -> Columns:
    """Each column that is not an indicator, replaced by its least-squares residual from those that are.

    The first column is the intercept. With no other indicator, this subtracts each column's mean. With factors
    it subtracts the fitted mean of the row's cell, so that a shift of x changes nothing in `x * group` either.
    Rows count by their frequencies.
    """
    moments = _mean_products(columns, executor)
    scales = columns.coding.column_scales[columns.kept]
    is_indicator = np.isclose(moments[0] * scales, moments.diagonal(), rtol=_INDICATOR_TOLERANCE, atol=0)
    is_indicator[columns.residualised] = False
    numbers = np.flatnonzero(~is_indicator)
    if not len(numbers):
        return columns
    residuals = np.eye(len(moments))[numbers]
    fitted = np.linalg.lstsq(
        moments[np.ix_(is_indicator, is_indicator)], moments[np.ix_(is_indicator, numbers)]
    )
    residuals[:, is_indicator] = -fitted[0].T
    residuals /= np.sqrt(np.einsum("kj,jm,km->k", residuals, moments, residuals))[:, None]
    return replace(columns, residualised=numbers, residual_weights=in_coded_columns(columns, residuals))


def _mean_products(columns: Columns, executor: Executor) -> Array:
    """X'WX / sum(W) of the working columns."""

    def of_chunk(chunk: Chunk) -> tuple[Array, float]:
        half = np.zeros((len(columns.kept), len(columns.kept)))
        frequencies = chunk.frequencies
        for start in range(0, len(chunk), _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, len(chunk))
            columns.matrix(chunk.values, start, stop).add_square(frequencies[start:stop], 0, half)
        return half, frequencies.sum()

    half, total = executor.sum(of_chunk)
    return symmetrised(half) / total
