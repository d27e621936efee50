"""From a request and a table in memory to a model and its encoded rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Table
from oddsmith.design.chunks import Chunk, Executor, InMemory, chunk_slices
from oddsmith.design.coding import code_terms, require_few_coefficients
from oddsmith.design.layout import lay_out, power_of_two_scales
from oddsmith.design.rows import read_weights
from oddsmith.design.variables import LARGEST, Encoding, Schema
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimation.census import Census, leaving, leaving_notes
from oddsmith.estimation.likelihood import Likelihood
from oddsmith.estimation.model import Model
from oddsmith.estimation.request import Request
from oddsmith.estimation.response import Response
from oddsmith.families import Distribution, implied_family, named_family
from oddsmith.formula import Formula, Variable
from oddsmith.runtime import in_threads


@dataclass(frozen=True, eq=False)
class Problem:
    """A model that is ready to fit. The request's family is filled in. A loaded model has no `executor`."""

    request: Request
    formula: Formula
    response: Response
    model: Model
    census: Census
    executor: Executor | None

    def rows(self, purpose: str = "This") -> Executor:
        if self.executor is None:
            raise OddsmithError(
                f"{purpose} needs the fitted rows, which a saved model does not hold. Fit it again."
            )
        return self.executor

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.rows())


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
        column = self.request.weight_column
        weights = None if column is None else read_weights(table, column) * self.weight_scale
        return Chunk(values, y, weights, self.schema.snapshot(table, values, self.carried)), squares


def prepare(request: Request, table: Table) -> Problem:
    formula, sides = request.parse(tuple(table.columns))
    predictors = tuple(
        dict.fromkeys(name for side in (formula.right, *sides.values()) for name in side.columns)
    )
    names = tuple(dict.fromkeys((*formula.columns, *predictors, *request.option_columns)))
    used, counts = leaving(table, names, formula.responses, request.weight_column)
    rows = len(table) if used is None else len(used)
    notes = (*table.notes, *leaving_notes(counts, len(table), rows))

    def usable(columns: Iterable[str], span: slice = slice(None)) -> Table:
        if used is None and span == slice(None):
            return table
        return Table({name: table.columns[name] for name in columns}, table.row_labels).take(
            span if used is None else used[span]
        )

    column = request.weight_column
    weights = None if column is None else read_weights(usable([column]), column)
    total = rows if weights is None else float(weights.sum())
    frequencies = None if request.weights is None else weights

    left = usable(name for variable in formula.responses for name in variable.columns)
    response = Response.learnt(formula.responses, left, frequencies)
    columns = response.columns(left)
    family = request.family or named_family(implied_family(response.name, columns))
    outcome = response.outcome(columns, left, family.categorical, bool(formula.right.offsets))
    distribution = family.bind(outcome, formula.right, sides)
    del left, columns

    def learnt(variable: Variable) -> Encoding:
        plain = variable.columns == (variable.text,) and isinstance(table.columns[variable.text], np.ndarray)
        return (
            Encoding(variable, {})
            if plain
            else Encoding.learnt(variable, usable(variable.columns), frequencies)
        )

    schema = Schema.of(map(learnt, schema_variables(distribution)))
    width = count_columns(distribution, schema)
    carried = (*predictors, *([] if request.cluster is None else [request.cluster]))
    request = replace(request, family=family)
    encoder = Encoder(
        request, response, distribution, schema, carried, rows / total if request.sampling_weights else 1.0
    )
    spans = chunk_slices(rows, width)
    encoded = list(
        in_threads(lambda span: encoder(usable(names, span)), spans if len(spans) > 1 else [slice(None)])
    )
    executor = InMemory([chunk if len(spans) > 1 else replace(chunk, cache={}) for chunk, _ in encoded])
    model = build_model(distribution, schema, sum(squares for _, squares in encoded), executor)  # type: ignore[arg-type]
    census = Census(len(table), rows, rows if frequencies is None else total, notes, table.row_labels, used)
    return Problem(request, formula, response, model, census, executor)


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
    for variable, place in schema.places.items():
        tiny = not schema.encodings[variable].levels and squares[place] < LARGEST**-2
        if tiny and any(executor.map(lambda chunk, row=place: chunk.values.numbers[row].any())):  # type: ignore[misc]
            raise OddsmithError(f"{variable.text!r} is never above {1 / LARGEST:g} in size. Change its unit.")
    layout = lay_out(distribution.parts, schema, power_of_two_scales(squares, executor.rows), executor)
    return Model(distribution, layout)
