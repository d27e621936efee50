"""Another model of the rows that a fit used, without reading or encoding them again."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import lay_out
from oddsmith.design.variables import Schema, Values
from oddsmith.families import Distribution, Family
from oddsmith.formula import RightHandSide
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem, count_columns, schema_variables


def variant(problem: Problem, family: Family, right: RightHandSide | None = None) -> Problem:
    """The problem with another family of the same outcome, or fewer terms. It can use no new variable."""
    text = replace(problem.formula, right=right or problem.formula.right).text
    request = replace(problem.request, formula=text, family=family)
    formula, sides = request.parse(problem.formula.columns)
    distribution = family.bind(problem.model.distribution.outcome, formula.right, sides)
    return with_distribution(replace(problem, request=request, formula=formula), distribution)


def with_distribution(problem: Problem, distribution: Distribution) -> Problem:
    """The problem with this distribution. Variables that it does not use are dropped from the rows."""
    layout = problem.model.layout
    executor = problem.rows()
    schema = layout.schema
    scales = layout.sections[0].columns.coding.scales
    needed = set(schema_variables(distribution))
    if len(needed) < len(schema.encodings):
        kept = [encoding for variable, encoding in schema.encodings.items() if variable in needed]
        numbers = [schema.indices[encoding.variable] + k for encoding in kept for k in range(encoding.width)]
        codes = [schema.indices[encoding.variable] for encoding in kept if encoding.levels]
        executor = executor.through(_Narrow(np.array(numbers, np.intp), np.array(codes, np.intp)))
        schema = Schema.of(kept)
        scales = scales[numbers]
    count_columns(distribution, schema)
    model = Model(distribution, lay_out(distribution.parts, schema, scales, executor))
    return replace(problem, model=model, executor=executor)


@dataclass(frozen=True, eq=False)
class _Narrow:
    """Keeps these rows of a chunk's numbers and codes."""

    numbers: Array
    codes: Array

    def __call__(self, chunk: Chunk) -> Chunk:
        values = Values(chunk.values.numbers[self.numbers], chunk.values.codes[self.codes])
        return replace(chunk, values=values, cache=None if chunk.cache is None else {})
