"""From a request and its data, in memory or in partitions, to a model and its encoded rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import Dataset, Usable
from oddsmith.design.chunks import Chunk, Executor, InMemory, chunk_slices
from oddsmith.design.coding import code_terms, require_few_coefficients
from oddsmith.design.layout import lay_out, power_of_two_scales
from oddsmith.design.partitioned import Partitioned, Placed
from oddsmith.design.rows import read_weights
from oddsmith.design.variables import LARGEST, Schema
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Distribution, Family
from oddsmith.formula import Formula, RightHandSide, Variable
from oddsmith.model.assumptions import Assumptions
from oddsmith.model.blocks import Model
from oddsmith.model.estimation_sample import EstimationSample, select_sample
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.request import Request
from oddsmith.model.response import Response
from oddsmith.model.slips import refuse_slips
from oddsmith.runtime import in_threads


@dataclass(frozen=True, eq=False)
class Problem:
    """A model that is ready to fit. The request's family is filled in. A loaded model has no `executor`."""

    request: Request
    formula: Formula
    response: Response
    model: Model
    sample: EstimationSample
    executor: Executor | None
    # The files that were read, which no output may replace.
    inputs: tuple[Path, ...] = ()

    def rows(self, purpose: str = "This", remedy: str = "") -> Executor:
        if self.executor is None:
            remedy = remedy or "Fit it again."
            raise OddsmithError(
                f"{purpose} needs the fitted rows, which a saved model does not hold. {remedy}"
            )
        return self.executor

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.rows())

    @property
    def family(self) -> Family:
        assert self.request.family is not None
        return self.request.family

    @property
    def family_sides(self) -> dict[str, RightHandSide]:
        """The right-hand sides of the family's options, such as `zero`, with any dot written out."""
        return self.request.parse(self.formula.columns)[1]

    @property
    def assumptions(self) -> Assumptions:
        return Assumptions.of(self.request, self.formula)

    @property
    def observed_cells(self) -> float:
        """How many free numbers were observed: one a row, or with grouped counts one fewer than the levels."""
        outcome = self.model.distribution.outcome
        return self.sample.nobs * (len(outcome.levels) - 1 if outcome.grouped else 1)

    @property
    def residual_df(self) -> float:
        """As in R, theta and sigma take no degree of freedom."""
        sections = self.model.layout.sections
        return self.observed_cells - sum(s.stop - s.start for s in sections if not s.part.logged)


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns any run of usable rows into a chunk. `carried` names the raw columns that the chunk keeps."""

    request: Request
    response: Response
    distribution: Distribution
    schema: Schema
    carried: tuple[str, ...]
    weight_scale: float

    def __call__(self, table: Table) -> tuple[Chunk, Array]:
        """The chunk, and the sums of squares of its numbers."""
        values, squares = self.schema.encode(table)
        y = self.response.encode(table, self.distribution, self.request.allows_fractions)
        if len(table) and y.min() >= 0 and y.max() < 2**15 and (y == (short := y.astype(np.int16))).all():
            y = short
        column = self.request.weight_column
        weights = None if column is None else read_weights(table, column) * self.weight_scale
        return Chunk(values, y, weights, self.schema.snapshot(table, values, self.carried)), squares


def prepare(request: Request, data: Table | Dataset) -> Problem:
    """Drop the rows that cannot be used, learn from the others, and encode them where they lie."""
    dataset = Dataset.of(data) if isinstance(data, Table) else data
    template = dataset.template
    formula, sides = request.parse(tuple(template.columns))
    predictors = tuple(
        dict.fromkeys(name for side in (formula.right, *sides.values()) for name in side.columns)
    )
    names = tuple(dict.fromkeys((*formula.columns, *predictors, *request.option_columns)))
    parts, sizes, sample, total = select_sample(dataset.tables, names, formula.responses, request)

    rows = parts.only([usable > 0 for _, usable in sizes])
    response = Response.learnt(formula.responses, template, rows)
    family, outcome = response.outcome(rows, request.family, bool(formula.right.offsets))
    distribution = family.bind(outcome, formula.right, sides)
    schema = Schema.learnt(schema_variables(distribution), template, rows)
    refuse_slips(family, distribution, schema, sample)
    width = count_columns(distribution, schema)
    # The raw partitions can be freed one by one as they are encoded, if nothing else holds them.
    del rows

    request = replace(request, family=family)
    carried = (*predictors, *([] if request.cluster is None else [request.cluster]))
    weight_scale = sample.rows / total if request.sampling_weights else 1.0
    encoder = Encoder(request, response, distribution, schema, carried, weight_scale)
    if parts.in_memory:
        executor, squares = _in_memory(next(parts.map(lambda part: part)), encoder, names, width)
    else:
        placed, each = parts.replaced(lambda part, _: _placed(part, encoder, names))
        executor, squares = Partitioned(placed, sizes, dataset), sum(each, np.zeros(()))
        executor.weight = sample.nobs
    model = build_model(distribution, schema, squares, executor)
    sample = replace(sample, notes=(*template.notes, *sample.notes))
    return Problem(request, formula, response, model, sample, executor)


def _placed(part: Usable, encoder: Encoder, names: tuple[str, ...]) -> tuple[Placed, Array]:
    chunk, squares = encoder(part.take(names)) if len(part) else (None, np.zeros(()))
    return Placed(chunk, part.table.row_labels, part.used), squares


def _in_memory(part: Usable, encoder: Encoder, names: tuple[str, ...], width: int) -> tuple[Executor, Array]:
    """The chunks, and the sums of squares of their numbers."""
    spans = chunk_slices(len(part), width)
    if len(spans) == 1:
        chunk, own = encoder(part.take(names))
        return InMemory([replace(chunk, cache={})]), own
    encoded = list(in_threads(lambda span: encoder(part.take(names, span)), spans))
    return InMemory([chunk for chunk, _ in encoded]), sum((own for _, own in encoded[1:]), encoded[0][1])


def schema_variables(distribution: Distribution) -> list[Variable]:
    """The variables of every part, and those whose effects vary by group."""
    sides = [part.side for part in distribution.parts]
    sides += [group.effects for group in sides[0].groups]
    return list(dict.fromkeys(variable for side in sides for variable in side.variables))


def count_columns(distribution: Distribution, schema: Schema) -> int:
    """How many coefficients there can be. Too many are refused here, before any is allocated."""
    for part in distribution.parts:
        for offset in part.side.offsets:
            if schema.encodings[offset].levels or schema.encodings[offset].suffixes:
                raise OddsmithError(f"offset({offset.text}) must be one column of numbers.")
    count = sum(
        piece.width * part.copies
        for part in distribution.parts
        for piece in code_terms(part.side, schema)
        if part.takes(piece.term)
    )
    require_few_coefficients(count, schema)
    return count


def build_model(distribution: Distribution, schema: Schema, squares: Array, executor: Executor) -> Model:
    """The model for encoded rows whose numbers have these sums of squares."""
    for variable, place in schema.indices.items():
        tiny = not schema.encodings[variable].levels and squares[place] < LARGEST**-2
        if tiny and any(executor.map(lambda chunk, row=place: chunk.values.numbers[row].any())):  # type: ignore[misc]
            raise OddsmithError(f"{variable.text!r} is never above {1 / LARGEST:g} in size. Change its unit.")
    layout = lay_out(distribution.parts, schema, power_of_two_scales(squares, executor.rows), executor)
    return Model(distribution, layout)
