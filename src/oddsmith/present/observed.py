"""What was observed in groups of the fitted rows: by the levels of a predictor, or by bins of a number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.rows import as_numbers, missing_values
from oddsmith.formula import Variable, as_factor
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.model.assumptions import Assumption
from oddsmith.present.fit_view import SURVEYED_ROWS, FitView
from oddsmith.uncertainty.wald import critical_value

# An overall rate below 1 is given per the first of these that brings it to 10 or more.
_RATE_UNITS = (100, 1000, 10_000, 100_000, 1_000_000)


@dataclass(frozen=True, eq=False)
class Split:
    """The levels of a predictor, or for a number the bins that end at `edges` and one above them.

    A factor that the model has encoded is found in row `code_row` of a chunk's codes.
    """

    focus: FocalVariable
    code_row: int | None = None
    edges: Array | None = None

    @classmethod
    def of(cls, view: FitView, focus: FocalVariable, bins: int = 10) -> "Split":
        schema = view.problem.model.layout.schema
        if focus.levels:
            coded = (
                variable
                for variable, encoding in schema.encodings.items()
                if variable.label == focus.name and encoding.levels == focus.levels
            )
            return cls(focus, next((schema.indices[variable] for variable in coded), None))
        values = view.unweighted(SURVEYED_ROWS).gathered(cls(focus).known_numbers)
        distinct = np.unique(values)
        if len(distinct) > bins:
            distinct = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1)[1:], method="inverted_cdf"))
        return cls(focus, edges=distinct[:-1])

    @classmethod
    def of_variable(cls, view: FitView, variable: Variable) -> "Split":
        """The levels of a factor of the model, of a number with two values, or of labels within an expression."""
        encoding = view.problem.model.layout.schema.encodings.get(variable)
        if encoding is not None and encoding.levels:
            return cls.of(view, FocalVariable.of_factor(encoding))
        return cls.of(view, view.foci[variable.label])

    @property
    def count(self) -> int:
        return len(self.focus.levels) if self.edges is None else len(self.edges) + 1

    def numbers(self, chunk: Chunk) -> Array:
        return as_numbers(rows_of(chunk).table.columns[self.focus.name], self.focus.name, "its values")

    def known_numbers(self, chunk: Chunk) -> Array:
        return self.numbers(known_rows([self], chunk))

    def codes(self, chunk: Chunk) -> Array:
        if self.edges is not None:
            return np.searchsorted(self.edges, self.numbers(chunk))
        if self.code_row is not None:
            return chunk.values.codes[self.code_row]
        return as_factor(rows_of(chunk).table.columns[self.focus.name]).recoded(self.focus.levels).codes

    def names(self, view: FitView) -> list[str]:
        if self.edges is None:
            return [view.level(self.focus.name, level) for level in self.focus.levels]
        if not len(self.edges):
            return ["all"]
        between = (f"over {low:g} to {high:g}" for low, high in zip(self.edges, self.edges[1:], strict=False))
        return [f"up to {self.edges[0]:g}", *between, f"over {self.edges[-1]:g}"]


@dataclass(frozen=True, eq=False)
class Observed:
    """For each cell: its weighted size, and the `totals` (levels or 1, cells) of the outcome.

    `exposures` is the sum of exp(offset) in a model of rates, and otherwise the size. `counts`, `tallies` and
    `counted_exposures` are those three without sampling weights. `centres` is the mean of a binned number.
    """

    sizes: Array
    totals: Array
    counts: Array
    tallies: Array
    centres: Array
    exposures: Array
    counted_exposures: Array

    @property
    def rates(self) -> Array:
        """A numeric outcome for each unit of exposure. NaN in an empty cell."""
        with np.errstate(invalid="ignore"):
            return self.totals[0] / self.exposures

    @property
    def means(self) -> Array:
        """The share of each level, or the mean outcome. NaN in an empty cell."""
        with np.errstate(invalid="ignore"):
            return self.totals / self.sizes


def wilson(shares: Array, counts: Array, level: float) -> tuple[Array, Array]:
    """Wilson's (1927) interval for a share p of n independent observations.

    It is (np + z²/2 ± z √(np(1 - p) + z²/4)) / (n + z²).
    """
    z_squared = float(critical_value(level)) ** 2
    with np.errstate(all="ignore"):
        centre = (shares * counts + z_squared / 2) / (counts + z_squared)
        variance = np.maximum(shares * (1 - shares), 0) * counts
        half_width = np.sqrt(z_squared * (variance + z_squared / 4)) / (counts + z_squared)
    return np.clip(centre - half_width, 0, shares), np.clip(centre + half_width, shares, 1)


def known_rows(splits: Sequence[Split], chunk: Chunk) -> Chunk:
    """The rows that have a value in each split's column. Only ifelse() and is.na() keep any others in a fit."""
    names = [split.focus.name for split in splits if split.code_row is None]
    gaps = missing_values(rows_of(chunk).table, names) if names else {}
    if not gaps:
        return chunk
    known = np.flatnonzero(~np.logical_or.reduce(list(gaps.values())))
    return replace(chunk.take(known), table=rows_of(chunk).table.take(known))


def cell_codes(splits: Sequence[Split], chunk: Chunk) -> Array:
    """Each row's cell, the last split varying fastest. A row that lacks a level has a negative code."""
    codes = np.zeros(len(chunk), np.intp)
    for split in splits:
        of_split = split.codes(chunk)
        codes = codes * split.count + of_split
        codes[of_split < 0] = -1
    return codes


def observe(view: FitView, splits: Sequence[Split]) -> Observed:
    """The outcome in each combination of the splits' cells, from one pass over the rows."""
    cells = math.prod(split.count for split in splits)
    levels = len(view.distribution.outcome.levels)
    has_sampling_weights = not view.assumes(Assumption.EQUAL_SAMPLING)
    copies = len(view.rows.versions)
    binned = next((split for split in splits if split.edges is not None), None)
    offsets = [view.problem.model.layout.schema.indices[variable] for variable in view.exposure]

    def sums(y: Array, codes: Array, weights: Array | None) -> Array:
        """The cells' sizes, above their totals of each level or of the number."""
        if levels and len(y) == 1:
            level_and_cell = y[0].astype(np.intp) * cells + codes
            totals = np.bincount(level_and_cell, weights, levels * cells).reshape(levels, -1)
        else:
            weighted = y if weights is None else y * weights
            totals = np.array([np.bincount(codes, row, cells) for row in weighted])
        sizes = totals.sum(axis=0) if levels else np.bincount(codes, weights, cells)
        return np.vstack([sizes, totals]).astype(float)

    def of_chunk(chunk: Chunk) -> list[Array]:
        chunk = known_rows(splits, chunk)
        codes = cell_codes(splits, chunk)
        weighted = sums(chunk.y, codes, chunk.weights)
        counted = sums(chunk.y, codes, None) / copies if has_sampling_weights else weighted.copy()
        binned_sums: Array = np.zeros(cells)
        if binned is not None:
            binned_sums = np.bincount(codes, binned.numbers(chunk) * chunk.frequencies, cells)
        exposures = np.array([weighted[0], counted[0]])
        if offsets:
            of_rows = np.exp(chunk.values.numbers[offsets].sum(axis=0))
            exposures[:] = np.bincount(codes, of_rows * chunk.frequencies, cells)
            if has_sampling_weights:
                exposures[1] = np.bincount(codes, of_rows, cells) / copies
        return [weighted, counted, binned_sums, exposures]

    weighted, counted, binned_sums, exposures = view.rows.sum(of_chunk)
    with np.errstate(invalid="ignore"):
        centres = binned_sums / weighted[0]
    return Observed(weighted[0], weighted[1:], counted[0], counted[1:], centres, *exposures)


def rate_unit(view: FitView) -> int:
    """The person-time in which a reader gets the model's rates, such as 1,000."""
    (overall,) = observe(view, []).rates
    if overall >= 1:
        return 1
    return next((unit for unit in _RATE_UNITS if overall * unit >= 10), _RATE_UNITS[-1])
