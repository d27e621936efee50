"""The interpreter: an expression's value on the rows of a table, given what it has learnt."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table, code_of, is_missing
from oddsmith.data.labels import decoded, has_numeric_codes
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.formula.functions import ELEMENTWISE, AsFactor, Identity, configured, constants, days_of
from oddsmith.formula.syntax import COMPARISONS, Call, Chain, Name, Node, Prefix, constant, shortened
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

# What an expression has learnt from the fitted rows. It survives JSON unchanged. The keys are:
#   a transform's text   its numbers, such as a mean or knots
#   `order_key`          the order of an operand's levels, on which < and > rely
#   `meanings_key`       [constant, meaning] for each constant that stood for another value of an operand
State: TypeAlias = dict[str, list[Any]]


def order_key(node: Node) -> str:
    return f"order of {node.text}"


def meanings_key(node: Node) -> str:
    return f"constants compared with {node.text}"


def name_of(node: Node) -> str:
    """An expression as a message names it."""
    return shortened(node.text)


def column_of(table: Table, name: str) -> Column:
    try:
        return table.columns[name]
    except KeyError:
        raise unknown("column", name, table.columns) from None


def undoubted(column: Column) -> Column:
    """The column, unless it is labels that may have been meant as numbers or dates."""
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


def _logic(symbol: str, x: Array, y: Array) -> Value:
    """& or |, by Kleene's logic as in R: true | missing is true, and false & missing is false."""
    if_missing_is_true = _LOGIC[symbol](x != 0, y != 0)
    if_missing_is_false = _LOGIC[symbol](np.abs(x) > 0, np.abs(y) > 0)
    return truths(if_missing_is_true, np.where(if_missing_is_true == if_missing_is_false, 0.0, np.nan))


class Interpreter:
    """Evaluates expressions that have passed the allow-list. Only its last three methods read the state."""

    def __init__(self, table: Table, state: State) -> None:
        self.table = table
        self.state = state

    def column(self, node: Node) -> Column:
        """The node's value, with a constant repeated for each row."""
        value = self.value(node)
        if isinstance(value, Factor) or np.ndim(value):
            return value  # type: ignore[return-value]
        return np.full(len(self.table), floats(value, name_of(node)))

    def floats(self, node: Node) -> Array:
        return floats(self.value(node), name_of(node))

    def value(self, node: Node) -> Value:
        if (literal := constant(node)) is not None:
            return literal
        match node:
            case Name(name):
                return undoubted(column_of(self.table, name))
            case Prefix("!", operand):
                x = self.floats(operand)
                return truths(x == 0, x)
            case Prefix("-", operand):
                return -self.floats(operand)
            case Prefix(_, operand):
                return self.floats(operand)
            case Chain((symbol,), (left, right)) if symbol in COMPARISONS:
                return self.comparison(symbol, left, right)
            case Chain():
                return self.chain(node)
        assert isinstance(node, Call)
        return self.call(node)

    def chain(self, chain: Chain) -> Value:
        first = chain.operands[0]
        result = self.value(first)
        for symbol, operand in chain.steps():
            if symbol == "%in%":
                result = self.membership(result, first, constants(operand))
                continue
            x = floats(result, name_of(first))
            y = self.floats(operand)
            result = _logic(symbol, x, y) if symbol in _LOGIC else _ARITHMETIC[symbol](x, y)
        return result

    def call(self, call: Call) -> Value:
        if call.function == "as.Date":
            return days_of(call)
        argument = call.arguments[0]
        if call.function == "as.numeric":
            return floats(decoded(self.value(argument)), name_of(argument))
        if call.function == "is.na":
            return truths(is_missing(self.column(argument)))
        if call.function in ELEMENTWISE:
            return ELEMENTWISE[call.function](*map(self.floats, call.arguments))
        match function := configured(call):
            case Identity():
                return self.value(argument)
            case AsFactor() if isinstance(argument, Name):
                # To ask for a factor settles any doubt about the column.
                return as_factor(column_of(self.table, argument.name))
            case AsFactor():
                return as_factor(self.column(argument))
            case Transform():
                x = floats(self.column(argument), name_of(argument))
                return function.apply(x, self.learnt(call, function))
        return function(self.floats(argument))

    def comparison(self, symbol: str, left: Node, right: Node) -> Value:
        by_order = symbol not in ("==", "!=")
        x, y = (self.in_order(node) if by_order else self.value(node) for node in (left, right))
        if (literal := constant(right)) is not None:
            y = self.meaning(literal, x, left, by_order)
        elif (literal := constant(left)) is not None:
            x = self.meaning(literal, y, right, by_order)
        if _compares_codes(x, y, by_order):
            x, y = _as_codes(x, y), _as_codes(y, x)
        if (isinstance(x, Factor) or isinstance(y, Factor)) and (is_labels(x) or is_labels(y)):
            x, y = _ranks([(x, left), (y, right)], by_order)
        else:
            # Numbers keep their own type, so that long integers and single precision compare exactly.
            x = numbers(x, name_of(left))
            y = numbers(y, name_of(right))
        return truths(_COMPARE[symbol](x, y), x, y)

    def membership(self, value: Value, node: Node, choices: Sequence[Level]) -> Value:
        choices = [self.meaning(choice, value, node, by_order=False) for choice in choices]
        if isinstance(value, Factor):
            chosen = set(find_labels(choices, value.levels))
            x = per_level(value, [position in chosen for position in range(len(value.levels))])
            return truths(x == 1, x)
        x = np.asarray(numbers(value, name_of(node)))
        wanted = [numbers(choice, repr(choice)) for choice in choices]
        precision = x.dtype if x.dtype.kind == "f" else None
        return truths(np.isin(x, np.array(wanted, precision)), x)

    def meaning(self, literal: Level, operand: Value, node: Node, by_order: bool) -> Level:
        """What a constant stands for beside the operand `node`: a code may mean a label, and text a date."""
        meanings = self.state.get(meanings_key(node), ())
        known = (meant for written, meant in meanings if written == literal)
        # By order, a number beside value labels is a code, and is compared as it stands.
        return literal if is_threshold(literal, operand, by_order) else next(known, literal)

    def in_order(self, node: Node) -> Value:
        """An operand of < or >, in the order that was learnt: new data may have lost or changed it."""
        if order_key(node) not in self.state:
            return self.value(node)
        levels = self.state[order_key(node)]
        factor = as_factor(self.column(node)).without_unused()
        positions = find_labels(factor.levels, levels)
        if -1 in positions:
            raise unknown(f"level of {name_of(node)}", factor.levels[positions.index(-1)], levels)
        return Factor(np.array([*positions, -1])[factor.codes], tuple(levels), ordered=True)

    def learnt(self, call: Call, transform: Transform) -> list[float]:
        return self.state[call.text]


def is_threshold(literal: Level, operand: Value, by_order: bool) -> bool:
    """Whether the constant is a number that an operand's codes are above or below, as in `education > 2`."""
    return by_order and not isinstance(literal, str) and has_numeric_codes(operand)


def _compares_codes(x: Value, y: Value, by_order: bool) -> bool:
    """Value labels count as their codes when they are put in order, or set beside a column of numbers."""
    if not (has_numeric_codes(x) or has_numeric_codes(y)):
        return False
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
        return True
    return by_order and all(has_numeric_codes(value) for value in (x, y) if isinstance(value, Factor))


def _as_codes(value: Value, other: Value) -> Value:
    """An operand as codes. A label takes its code from the `other` operand if it has none of its own."""
    if not isinstance(value, str):
        return decoded(value)
    levels = other.levels if isinstance(other, Factor) else ()
    return code_of(next((level for level in levels if level == value), value))


def _ranks(operands: list[tuple[Value, Node]], by_order: bool) -> list[Any]:
    """Two operands as positions among their joint levels: -1 for a label that is none, NaN for a missing one."""
    factors = [(value, node) for value, node in operands if isinstance(value, Factor)]
    if by_order:
        _require_one_order(factors)
    levels = tuple(dict.fromkeys(level for factor, _ in factors for level in factor.levels))
    ranks: list[Any] = []
    for value, node in operands:
        if isinstance(value, Factor):
            ranks.append(per_level(value, find_labels(value.levels, levels)))
        elif np.ndim(value):
            raise OddsmithError(
                f"{name_of(factors[0][1])} holds labels and {name_of(node)} holds numbers, so they cannot "
                "be compared."
            )
        else:
            ranks += find_labels([np.asarray(value).item()], levels)
    return ranks


def _require_one_order(factors: list[tuple[Factor, Node]]) -> None:
    first, first_node = factors[0]
    for factor, node in factors:
        if not factor.ordered:
            raise OddsmithError(
                f"{name_of(node)} holds labels with no order, so < and > do not apply. "
                "Use == or %in% c(...), or make the column an ordered categorical."
            )
        if factor.levels != first.levels:
            raise OddsmithError(
                f"To compare {name_of(first_node)} and {name_of(node)}, give them the same levels."
            )
