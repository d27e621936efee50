"""Moving the origin of a part that has no intercept, so that no result depends on where its columns put it."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, compress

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
    is_indicator = _is_indicator(columns, moments)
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


def avoid_pure_reference(columns: Columns, executor: Executor) -> Columns:
    """The indicators measured from another cell, for each term whose reference cell has only one level of y.

    Such a cell may be separated. If the index is 0 there, the other cells must run off instead, and the
    stereotype model's intercepts follow along a curve that no solver can. From another cell the path is straight.
    """
    is_indicator = _is_indicator(columns, _mean_products(columns, executor))
    terms = [columns.coding.terms[column] for column in columns.kept]
    origin = np.zeros(len(terms))
    for term in dict.fromkeys(filter(None, compress(terms, is_indicator))):
        within = [other is not None and set(other.variables) <= set(term.variables) for other in terms]
        chosen = is_indicator & within
        if not origin[chosen].any():
            origin[chosen] = _mixed_cell(columns, chosen, executor)[chosen]
    moved = np.flatnonzero(origin)
    if not len(moved):
        return columns
    shifted = np.eye(len(terms))[moved]
    shifted[:, 0] = -origin[moved]
    return replace(
        columns,
        residualised=np.concatenate([columns.residualised, moved]),
        residual_weights=np.concatenate([columns.residual_weights, in_coded_columns(columns, shifted)]),
    )


def _mixed_cell(columns: Columns, chosen: Array, executor: Executor) -> Array:
    """A row of the columns from the cell of the `chosen` ones that has most levels; zeros if theirs has two."""
    # A random combination of the indicators tells the cells apart, and is 0 in the reference cell.
    combination = np.random.default_rng(0).uniform(1, 2, len(chosen)) * chosen

    def of_chunk(chunk: Chunk) -> list[tuple[float, int, Array]]:
        """Each cell's key with each level that it has, and an example of its rows."""
        keys = np.zeros(len(chunk))
        for start in range(0, len(chunk), _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, len(chunk))
            columns.matrix(chunk.values, start, stop).add_product(combination, keys[start:stop])
        y = chunk.y
        levels, rows = np.nonzero(y) if len(y) > 1 else (y[0], np.arange(len(chunk)))
        _, first = np.unique(keys[rows].round(9) + 1j * levels, return_index=True)
        examples = columns.matrix(chunk.values.take(rows[first]), 0, len(first)).dense()
        return list(zip(keys[rows[first]].round(9), levels[first], examples, strict=True))

    levels_in: dict[float, set[int]] = defaultdict(set)
    example_of = {}
    for key, level, example in chain.from_iterable(executor.map(of_chunk)):
        levels_in[key].add(level)
        example_of[key] = example
    if len(levels_in[0.0]) != 1:
        return np.zeros(len(chosen))
    return example_of[max(sorted(levels_in), key=lambda key: len(levels_in[key]))]


def _is_indicator(columns: Columns, moments: Array) -> Array:
    scales = columns.coding.column_scales[columns.kept]
    is_indicator = np.isclose(moments[0] * scales, moments.diagonal(), rtol=_INDICATOR_TOLERANCE, atol=0)
    is_indicator[columns.residualised] = False
    return is_indicator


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
