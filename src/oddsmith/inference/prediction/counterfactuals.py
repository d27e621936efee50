"""The same rows with a predictor set to another value, or moved by a small step."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from oddsmith.data import load_table
from oddsmith.data.columns import Array, CodedLabel, Column, Factor, Level, code_of
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.layout import Layout
from oddsmith.design.levels import find_level, match_level
from oddsmith.design.rows import as_numbers
from oddsmith.design.variables import Encoding, Schema, Values
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.inference.prediction.predictor import Rows
from oddsmith.model.problem import Problem

_MOST_SETTINGS = 10_000


@dataclass(frozen=True, eq=False)
class FocalVariable:
    """A predictor whose effect is wanted: a data column, or a `derived` factor such as `age > 30`.

    It is compared across its `levels`, reference first. With none it is a number. `span` is a number's range.
    """

    name: str
    levels: tuple[Level, ...] = ()
    derived: Encoding | None = None
    span: tuple[float, float] = (0.5, 2.0)


def foci_of(layout: Layout) -> dict[str, FocalVariable]:
    """Each predictor of the model, by name. Offsets are not among them."""
    foci: dict[str, FocalVariable] = {}
    for variable in (v for s in layout.sections for term in s.part.side.terms for v in term.variables):
        encoding = layout.schema.encodings[variable]
        if encoding.levels:
            derived = None if variable.columns == (variable.label,) else encoding
            foci[variable.label] = FocalVariable(variable.label, encoding.levels, derived)
        else:
            foci |= {name: foci.get(name, FocalVariable(name)) for name in variable.columns}
    return foci


def surveyed(foci: Sequence[FocalVariable], executor: Executor) -> list[FocalVariable]:
    """The foci with what the rows show of the numbers among them. Two values count as levels."""
    names = [focus.name for focus in foci if not focus.levels]

    def of_chunk(chunk: Chunk) -> list[set[Level]]:
        assert chunk.table is not None
        return [_telling_values(chunk.table.columns[name]) for name in names]

    seen: dict[str, set[Any]] = {name: set() for name in names}
    for found in executor.map(of_chunk) if names else ():
        for name, values in zip(names, found, strict=True):
            seen[name] |= values

    def informed(focus: FocalVariable) -> FocalVariable:
        values = sorted({0, 1} if seen[focus.name] in ({0}, {1}) else seen[focus.name])
        if isinstance(values[0], str):
            return replace(focus, levels=tuple(values))
        span = values[0], values[-1] if len(values) > 1 else values[0] + abs(values[0])
        return replace(focus, levels=tuple(values) if len(values) == 2 else (), span=span)

    return [focus if focus.levels else informed(focus) for focus in foci]


def _telling_values(column: Column) -> set[Level]:
    """All the labels; or of numbers the lowest, the highest and any one between."""
    if isinstance(column, Factor):
        return set(column.without_unused().levels)
    low, high = column.min(), column.max()
    for part in (column[:100], column):
        if len(between := part[(part > low) & (part < high)]):
            break
    return {int(x) if x == int(x) and abs(x) < 2**53 else float(x) for x in (low, high, *between[:1])}


def settings_of(problem: Problem, at: Mapping[str, Any] | None) -> list[dict[str, Level]]:
    """Every combination of the values in `at`, the last column varying fastest."""
    if not isinstance(at, Mapping | None):
        raise OddsmithError('at maps columns to values, as in at={"age": [20, 30], "sex": "male"}.')
    choices = {name: _values_of(problem, name, values) for name, values in (at or {}).items()}
    if math.prod(map(len, choices.values())) > _MOST_SETTINGS:
        raise OddsmithError(f"at has more than {_MOST_SETTINGS:,} combinations of values. Give fewer.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _values_of(problem: Problem, name: str, given: Any) -> list[Level]:
    schema = problem.model.layout.schema
    if name not in schema.columns:
        raise unknown("predictor", name, schema.columns)
    values = list(given) if is_list_like(given) else [given]
    if not values:
        raise OddsmithError(f"at gives no value for {name!r}. Give one, or leave it out.")
    values = problem.columns.typed(name, values)
    for variable, encoding in schema.encodings.items():
        if encoding.levels and variable.label == name:
            return [find_level(name, encoding.levels, value) for value in values]
    if all(isinstance(value, CodedLabel) for value in values):
        return values
    values = [_as_number(value) if isinstance(value, str) else value for value in values]
    if not all(isinstance(value, Real | str) for value in values):
        # Dates become days, as they did for the fit.
        values = as_numbers(load_table({name: values}, [name]).columns[name], name, "its values").tolist()
    if any(isinstance(value, Real) and not math.isfinite(value) for value in values):
        raise OddsmithError(f"at gives {name!r} a value that is not a finite number. Correct it.")
    return values


def _as_number(text: str) -> Level:
    """A command line gives numbers as text."""
    with suppress(ValueError):
        return int(number) if (number := float(text)).is_integer() else number
    return text


def _reencoded(schema: Schema, rows: Rows, changed: Mapping[str, Column], factors: bool = True) -> Rows:
    """The rows with other raw columns. Without `factors`, a step leaves each row's levels as they are."""
    table = replace(rows.table, columns={**rows.table.columns, **changed})
    numbers, codes = rows.values.numbers.copy(), rows.values.codes.copy()
    for encoding, place in zip(schema.encodings.values(), schema.indices.values(), strict=True):
        if changed.keys().isdisjoint(encoding.variable.columns):
            continue
        if not encoding.levels:
            numbers[place : place + encoding.width] = encoding.numbers(table)
            if factors and not np.isfinite(numbers[place : place + encoding.width]).all():
                raise OddsmithError(
                    f"{encoding.variable.text} is not defined at the value given to {listing(changed)}. "
                    "Choose another."
                )
        elif factors:
            codes[place] = encoding.codes(table)
    return Rows(table, Values(numbers, codes))


def with_values(schema: Schema, rows: Rows, setting: Mapping[str, Level]) -> Rows:
    """The rows with each named column set to one value."""

    def constant(name: str, value: Level) -> Column:
        column = rows.table.columns[name]
        if isinstance(column, Factor):
            known = match_level(column.levels, value)
            return Factor(np.zeros(len(rows), np.int8), (value if known is None else known,))
        if not isinstance(number := code_of(value), str):
            return np.full(len(rows), float(number))
        if not any(value in encoding.levels for encoding in schema.encodings.values()):
            raise OddsmithError(f"{name!r} holds numbers, so it cannot be set to {value!r}.")
        return Factor(np.zeros(len(rows), np.int8), (value,))

    changed = {name: constant(name, value) for name, value in setting.items()}
    return _reencoded(schema, rows, changed) if changed else rows


def at_level(schema: Schema, rows: Rows, focus: FocalVariable, place: int) -> Rows:
    if focus.derived is None:
        return with_values(schema, rows, {focus.name: focus.levels[place]})
    codes = rows.values.codes.copy()
    codes[schema.indices[focus.derived.variable]] = place
    return Rows(rows.table, Values(rows.values.numbers, codes))


def raised(schema: Schema, rows: Rows, name: str, amount: float) -> Rows:
    return _reencoded(schema, rows, {name: as_numbers(rows.table.columns[name], name, "its values") + amount})


def straddling(layout: Layout, rows: Rows, focus: FocalVariable) -> tuple[Rows, Rows, Array]:
    """The rows a small step below and above, and the distance between. It is NaN where there is no slope.

    A row's step shrinks until no variable moves by much of its size, as log(x) would near 0.
    """
    x = as_numbers(rows.table.columns[focus.name], focus.name, "its values")
    scales = layout.sections[0].columns.coding.scales[:, None]
    step = np.maximum(1e-6 * (focus.span[1] - focus.span[0]), 4 * np.spacing(np.abs(x)))
    for _ in range(14):
        low, high = (_reencoded(layout.schema, rows, {focus.name: x + s}, False) for s in (-step, step))
        sizes = np.maximum(np.abs(rows.values.numbers), 1 / scales)
        abrupt = ~(np.abs(high.values.numbers - low.values.numbers) < 1e-4 * sizes).all(axis=0)
        if not abrupt.any():
            break
        step = np.where(abrupt, step / 10, step)
    distance = (x + step) - (x - step)
    return low, high, np.where(abrupt | (distance == 0), np.nan, distance)
