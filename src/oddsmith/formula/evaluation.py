"""The interpreter: a variable's values on a table, and what its transforms learn from one."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table
from oddsmith.data.partitions import Listed, Partitions, Usable, distinct, joined
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.formula.functions import (
    ELEMENTWISE,
    Categorical,
    Identity,
    configured,
    constants,
    days_of,
    is_transform,
)
from oddsmith.formula.reductions import Sample, Weighted
from oddsmith.formula.syntax import COMPARISONS, Call, Chain, Name, Node, Prefix, constant, shortened
from oddsmith.formula.terms import Variable
from oddsmith.formula.transforms import Transform
from oddsmith.formula.values import (
    Value,
    as_factor,
    find_labels,
    floats,
    is_labels,
    numbers,
    per_level,
    truths,
)

# By the text of a subexpression: the numbers that a transform has learnt, or the order of the levels
# on which < and > rely. It survives JSON unchanged.
State: TypeAlias = dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Basis:
    """The k columns of a polynomial or spline: `values` is (k, n), with a suffix to name each."""

    values: Array
    suffixes: tuple[str, ...]


def learn(variable: Variable, template: Table, rows: Partitions[Usable] | None = None) -> State:
    """What the variable takes from `rows`, which have the template's columns; by default, from its own.

    This is also where comparisons are checked: a label that the data lack is an error here, and
    only here, because new data need not have every label.
    """
    state: State = {}
    if not isinstance(variable.expression, Name):
        rows = Listed([Usable(template)]) if rows is None else rows
        with np.errstate(all="ignore"):
            _Learner(first_row(variable, template), state, rows).visit(variable.expression)
    return state


def first_row(variable: Variable, table: Table) -> Table:
    """Enough of a table to show what kind of values the variable has."""
    return Table({name: _column(table, name)[:1] for name in variable.columns}, range(min(len(table), 1)))


def evaluate(variable: Variable, table: Table, state: State) -> Array | Factor | Basis:
    """The variable on each row. NaN and infinity pass through; a bare column is the table's own."""
    expression = variable.expression
    if isinstance(expression, Name):
        return _trusted(_column(table, expression.name))
    interpreter = _Interpreter(table, state)
    with np.errstate(all="ignore"):
        result = interpreter.column(expression)
    if isinstance(result, np.ndarray) and result.ndim == 2:
        return Basis(result, tuple(str(number + 1) for number in range(len(result))))
    return result


def _column(table: Table, name: str) -> Column:
    try:
        return table.columns[name]
    except KeyError:
        raise unknown("column", name, table.columns) from None


def _trusted(column: Column) -> Column:
    if isinstance(column, Factor) and column.doubt:
        raise OddsmithError(column.doubt)
    return column


def _power(base: Array, exponent: Array) -> Array:
    if exponent.ndim == 0 and exponent != 0:
        return base ** float(exponent)
    # NaN^0 and 1^NaN are 1 in floating point, which would hide a missing value.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, base**exponent)


_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": _power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_LOGIC = {"&": np.logical_and, "|": np.logical_or}
_COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class _Interpreter:
    def __init__(self, table: Table, state: State) -> None:
        self.table = table
        self.state = state

    def column(self, node: Node) -> Column:
        """The node's value, with a constant repeated for each row."""
        value = self.value(node)
        if isinstance(value, Factor) or np.ndim(value):
            return value  # type: ignore[return-value]
        return np.full(len(self.table), floats(value, _name(node)))

    def floats(self, node: Node) -> Array:
        return floats(self.value(node), _name(node))

    def value(self, node: Node) -> Value:
        if (literal := constant(node)) is not None:
            return literal
        match node:
            case Name(name):
                return _trusted(_column(self.table, name))
            case Prefix("!", operand):
                x = self.floats(operand)
                return truths(x == 0, x)
            case Prefix(sign, operand):
                return -self.floats(operand) if sign == "-" else self.floats(operand)
            case Chain((symbol,), (left, right)) if symbol in COMPARISONS:
                return self.compared(symbol, left, right)
            case Chain():
                return self.chained(node)
        assert isinstance(node, Call)
        return self.called(node)

    def chained(self, chain: Chain) -> Value:
        result, name = self.value(chain.operands[0]), _name(chain.operands[0])
        for symbol, operand in chain.steps():
            if symbol == "%in%":
                result = self.among(result, name, constants(operand))
                continue
            x, y = floats(result, name), self.floats(operand)
            result = truths(_LOGIC[symbol](x, y), x, y) if symbol in _LOGIC else _ARITHMETIC[symbol](x, y)
        return result

    def called(self, call: Call) -> Value:
        if call.function == "as.Date":
            return days_of(call)
        if call.function in ELEMENTWISE:
            return ELEMENTWISE[call.function](*map(self.floats, call.arguments))
        function, argument = configured(call), call.arguments[0]
        match function:
            case Identity():
                return self.value(argument)
            case Categorical():
                if isinstance(argument, Name):
                    return as_factor(_column(self.table, argument.name))
                return as_factor(self.column(argument))
            case Transform():
                x = floats(self.column(argument), _name(argument))
                return function.apply(x, self.learnt(call, function, x))
        return function(self.floats(argument))

    def compared(self, symbol: str, left: Node, right: Node) -> Value:
        by_order = symbol not in ("==", "!=")
        operands = [(self.ordered(node) if by_order else self.value(node), node) for node in (left, right)]
        factors = [(value, node) for value, node in operands if isinstance(value, Factor)]
        if factors and any(is_labels(value) for value, _ in operands):
            first, holder = factors[0]
            if by_order:
                _require_one_order(factors)
            levels = tuple(dict.fromkeys((*first.levels, *factors[-1][0].levels)))
            x, y = (self.ranks(value, node, levels, _name(holder)) for value, node in operands)
        else:
            # Numbers keep their own type, so that long integers and single precision compare exactly.
            x, y = (numbers(value, _name(node)) for value, node in operands)
        return truths(_COMPARE[symbol](x, y), x, y)

    def ranks(self, value: Value, node: Node, levels: Sequence[Level], holder: str) -> Any:
        """The place of each label among `levels`: -1 if it is not there, NaN if it is missing."""
        if isinstance(value, Factor):
            return per_level(value, find_labels(value.levels, levels))
        if np.ndim(value):
            raise OddsmithError(
                f"{holder} holds labels and {_name(node)} holds numbers, so they cannot be compared."
            )
        return self.indices([np.asarray(value).item()], levels, holder)[0]

    def among(self, value: Value, name: str, choices: tuple[Level, ...]) -> Value:
        if isinstance(value, Factor):
            chosen = set(self.indices(choices, value.levels, name))
            x = per_level(value, [place in chosen for place in range(len(value.levels))])
            return truths(x == 1, x)
        x = np.asarray(numbers(value, name))
        wanted = [numbers(choice, repr(choice)) for choice in choices]
        return truths(np.isin(x, np.array(wanted, x.dtype if x.dtype.kind == "f" else None)), x)

    def indices(self, labels: Sequence[Level], levels: Sequence[Level], holder: str) -> list[int]:
        return find_labels(labels, levels)

    def ordered(self, node: Node) -> Value:
        """An operand of < or >, in the order that was learnt: new data may have lost or changed it."""
        if order_key(node) not in self.state:
            return self.value(node)
        levels = self.state[order_key(node)]
        factor = as_factor(self.column(node)).without_unused()
        indices = find_labels(factor.levels, levels)
        if -1 in indices:
            raise unknown(f"level of {_name(node)}", factor.levels[indices.index(-1)], levels)
        return Factor(np.array([*indices, -1])[factor.codes], tuple(levels), ordered=True)

    def learnt(self, call: Call, transform: Transform, x: Array) -> list[float]:
        return self.state[call.text]


class _Learner(_Interpreter):
    """An interpreter that fills the state as it goes. It works on one row, and asks `rows` for summaries."""

    def __init__(self, table: Table, state: State, rows: Partitions[Usable]) -> None:
        super().__init__(table, state)
        self.rows = rows

    def everywhere(self, node: Node) -> Partitions[tuple[Column, Array | None]]:
        """The node's value in all the rows, and their frequencies."""
        state, names = dict(self.state), Variable.of(node).columns

        def of_part(part: Usable) -> tuple[Column, Array | None]:
            with np.errstate(all="ignore"):
                return _Interpreter(part.take(names), state).column(node), part.frequencies

        return self.rows.through(of_part)

    def called(self, call: Call) -> Value:
        value = super().called(call)
        if call.function != "C":
            return value
        # Numbers have only the levels that occur, and one row cannot show those.
        found = joined(list(self.everywhere(call).map(lambda pair: distinct(pair[0]))))
        assert isinstance(value, Factor) and isinstance(found, Factor)
        return value.recoded(found.levels)

    def visit(self, node: Node) -> None:
        """Compute only as much of the expression as learning needs."""
        if isinstance(node, Call) and is_transform(node):
            argument = node.arguments[0]
            self.learnt(node, configured(node), floats(self.column(argument), _name(argument)))
        elif isinstance(node, Chain) and {*COMPARISONS, "%in%"}.intersection(node.operators):
            self.value(node)
        else:
            for child in node.children:
                self.visit(child)

    def indices(self, labels: Sequence[Level], levels: Sequence[Level], holder: str) -> list[int]:
        indices = super().indices(labels, levels, holder)
        if -1 in indices:
            raise unknown(f"level of {holder}", labels[indices.index(-1)], levels)
        return indices

    def ordered(self, node: Node) -> Value:
        value = self.value(node)
        if isinstance(value, Factor) and value.ordered:
            self.state[order_key(node)] = list(value.levels)
        return value

    def learnt(self, call: Call, transform: Transform, x: Array) -> list[float]:
        if call.text not in self.state:
            name, values = _name(call.arguments[0]), self.everywhere(call.arguments[0])
            sample = Sample.of(values.through(lambda pair: Weighted(floats(pair[0], name), pair[1])))
            try:
                if not sample.count():
                    raise OddsmithError(f"{name} has no finite value.")
                learnt = transform.learn(sample)
                if not np.isfinite(learnt).all():
                    raise OddsmithError("The values are too large or too small. Change their unit.")
            except OddsmithError as error:
                raise OddsmithError(f"Cannot compute {_name(call)}. {error}") from None
            self.state[call.text] = learnt
        return self.state[call.text]


def _require_one_order(factors: list[tuple[Factor, Node]]) -> None:
    first, holder = factors[0]
    for factor, node in factors:
        if not factor.ordered:
            raise OddsmithError(
                f"{_name(node)} holds labels with no order, so < and > do not apply. "
                "Use == or %in% c(...), or make the column an ordered categorical."
            )
        if factor.levels != first.levels:
            raise OddsmithError(f"To compare {_name(holder)} and {_name(node)}, give them the same levels.")


def order_key(node: Node) -> str:
    return f"order of {node.text}"


def _name(node: Node) -> str:
    return shortened(node.text)
