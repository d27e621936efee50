"""The allow-list: every function that a formula may call, and the check of an expression against it."""

import datetime
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.data.dates import days_in
from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.formula.syntax import (
    Call,
    Chain,
    Dot,
    Literal,
    Mistake,
    Name,
    Node,
    Parentheses,
    Prefix,
    constant,
    shortened,
)
from oddsmith.formula.transforms import BasisSpline, Center, NaturalSpline, Polynomial, Scale, Transform


@dataclass(frozen=True)
class Logarithm:
    """log(x) / log(base)."""

    base: float = math.e

    def __post_init__(self) -> None:
        if self.base <= 0 or self.base == 1:
            raise OddsmithError("The base must be positive and other than 1.")

    def __call__(self, x: Array) -> Array:
        # The special cases are exact at powers of the base, where a quotient of logarithms is not.
        exact = {math.e: np.log, 2: np.log2, 10: np.log10}.get(self.base)
        return exact(x) if exact else np.log(x) / math.log(self.base)


@dataclass(frozen=True)
class AsFactor:
    """C(). The reference level is named, or given by its position among the levels, counted from 1."""

    reference: Level | None = None
    position: int | None = None

    def __post_init__(self) -> None:
        if self.reference is not None and self.position is not None:
            raise OddsmithError("Give the reference level or its position, not both.")
        if self.position is not None and self.position < 1:
            raise OddsmithError(f"Levels are counted from 1, so none has the position {self.position}.")


@dataclass(frozen=True)
class Identity:
    """I(), which only shields its argument from the operators of formulas."""


# Functions of one number or of two, applied row by row.
ELEMENTWISE: dict[str, np.ufunc] = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "abs": np.absolute,
    "sign": np.sign,
    "floor": np.floor,
    "ceiling": np.ceil,
    "sin": np.sin,
    "cos": np.cos,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "as.numeric": np.positive,
    "is.na": np.isnan,
}

# Functions of one column. The fields of each class are its options, in R's order.
_WITH_OPTIONS: dict[str, Any] = {
    "C": AsFactor,
    "I": Identity,
    "log": Logarithm,
    "center": Center,
    "scale": Scale,
    "poly": Polynomial,
    "bs": BasisSpline,
    "ns": NaturalSpline,
}

_SYNONYMS = {
    **dict.fromkeys(("factor", "as.factor", "relevel"), "C"),
    "ln": "log",
    "ceil": "ceiling",
    "minimum": "pmin",
    "maximum": "pmax",
    "centre": "center",
}
_OPTION_SYNONYMS = {"ref": "reference", "Boundary.knots": "boundary_knots"}
_MISPLACED = {
    "offset": "offset() must be a term of its own: y ~ x + offset(log(time)).",
    "absorb": "absorb() must be a term of its own: y ~ x + absorb(firm).",
    "strata": "strata() must be a term of its own: y ~ x + strata(pair).",
    "cluster": 'Clusters are no term of the formula. Give cluster="clinic" (--cluster on the command line).',
    "cbind": "cbind() must be the whole left side: cbind(successes, failures) ~ x.",
    "c": "A list of values belongs after %in% or knots=.",
}


def checked(node: Node, outermost: bool = True) -> Node:
    """The expression in standard form. Whatever the allow-list lacks is a Mistake."""
    match node:
        case Parentheses(inner):
            return checked(inner, outermost)
        case Dot():
            raise Mistake(node.position, "The . for all other columns works only among the terms.")
        case Prefix(_, operand):
            return replace(node, operand=checked(operand, False))
        case Chain():
            return _checked_chain(node)
        case Call("Q", (Literal(str(name)),), ()):
            return Name(name, position=node.position)
        case Call("as.Date"):
            days_of(node)
        case Call():
            return _checked_call(node, outermost)
    return node


def days_of(call: Call) -> int:
    """`as.Date("2024-03-13")` in the days since 1970 that a column of dates holds."""
    match call:
        case Call(_, (Literal(str(text)),), ()):
            with suppress(ValueError):
                return int(days_in(np.array(datetime.date.fromisoformat(text), "datetime64[D]")))
    raise Mistake(call.position, 'as.Date() takes one date in quotes, year first: as.Date("2024-03-13").')


def configured(call: Call) -> Any:
    """The function that a call names, with its options set."""
    function_class = _WITH_OPTIONS[call.function]
    names = [option.name for option in fields(function_class)]
    if not call.arguments or len(call.arguments) > len(names) + 1:
        rest = f", then {', '.join(names)}" if names else ""
        raise Mistake(call.position, f"{call.function}() takes one column{rest}.")
    try:
        return function_class(**_options(call, names))
    except OddsmithError as error:
        raise Mistake(call.position, str(error)) from None


def _options(call: Call, names: Sequence[str]) -> dict[str, Any]:
    """The values of the arguments after the first, which are given in the order of `names` or by name."""
    if call.keywords and not names:
        raise OddsmithError(f"{call.function}() has no options. To compare, write ==.")
    options = {}
    for name, node in (*zip(names, call.arguments[1:], strict=False), *call.keywords):
        if name not in names:
            raise unknown(f"{call.function}() option", shortened(name), names)
        if name in options:
            raise OddsmithError(f"The option {name} is given twice.")
        options[name] = _OPTION_READERS[name](node)
    return options


def is_transform(call: Call) -> bool:
    """Whether the function learns from the data."""
    return issubclass(_WITH_OPTIONS.get(call.function, object), Transform)


def is_basis(node: Node) -> bool:
    """Whether the expression gives several columns."""
    return isinstance(node, Call) and is_transform(node) and _WITH_OPTIONS[node.function].is_basis


def constants(node: Node) -> tuple[Level, ...]:
    """The values of `c(...)`, or a single value."""
    listed = isinstance(node, Call) and node.function == "c" and node.arguments and not node.keywords
    return tuple(map(_label, node.children if listed else (node,)))


def _checked_chain(chain: Chain) -> Chain:
    operands = [checked(chain.operands[0], False)]
    for operator, operand in chain.steps():
        if operator == ":":
            raise Mistake(chain.position, "A : joins terms. Here, multiply with * or list values in c(...).")
        if operator == "%in%":
            constants(operand)
        operands.append(operand if operator == "%in%" else checked(operand, False))
    operators = tuple("|" if operator == "||" else operator for operator in chain.operators)
    return replace(chain, operators=operators, operands=tuple(operands))


def _checked_call(call: Call, outermost: bool) -> Call:
    name = _standard_name(call)
    if name in ELEMENTWISE:
        return _checked_elementwise(replace(call, function=name))
    keywords = tuple((_OPTION_SYNONYMS.get(option, option), value) for option, value in call.keywords)
    standard = replace(call, function=name, keywords=keywords)
    function = configured(standard)
    if not outermost and is_basis(standard):
        raise Mistake(call.position, f"{name}() gives several columns, so it must be a term of its own.")
    column = checked(call.arguments[0], False)
    if not isinstance(function, AsFactor):
        return replace(standard, arguments=(column, *call.arguments[1:]))
    if isinstance(column, Call) and column.function == "C":
        column = column.arguments[0]
    reference = _reference_keywords(call, function)
    if reference and not outermost:
        raise Mistake(call.position, "A reference level has no effect here. Set it in the outermost call.")
    return replace(standard, arguments=(column,), keywords=reference)


def _standard_name(call: Call) -> str:
    """The name under which the allow-list has the function."""
    name = call.function.removeprefix("np.").removeprefix("numpy.")
    name = _SYNONYMS.get(name, name)
    if name in _MISPLACED:
        raise Mistake(call.position, _MISPLACED[name])
    if name not in ELEMENTWISE and name not in _WITH_OPTIONS:
        choices = [*_WITH_OPTIONS, "factor", "offset", "strata", "absorb", "cbind", "as.Date", *ELEMENTWISE]
        error = unknown("function", shortened(name), choices)
        raise Mistake(call.position, f"{error} A column's name with brackets needs `back-quotes`.")
    return name


def _checked_elementwise(call: Call) -> Call:
    count = ELEMENTWISE[call.function].nin
    if len(call.arguments) != count or call.keywords:
        expected = "one argument" if count == 1 else "two arguments"
        raise Mistake(call.position, f"{call.function}() takes {expected}.")
    return replace(call, arguments=tuple(checked(argument, False) for argument in call.arguments))


def _reference_keywords(call: Call, factor: AsFactor) -> tuple[tuple[str, Node], ...]:
    """The option of C() that sets the reference level, if any. As in R, relevel() counts when given a number."""
    if call.function == "relevel" and type(factor.reference) in (int, float):
        if not isinstance(factor.reference, int) or factor.reference < 1:
            raise Mistake(
                call.position,
                "In relevel() a number is the level's position, counted from 1. To name the level, put it "
                f'in quotes: ref="{factor.reference}".',
            )
        return (("position", Literal(factor.reference)),)
    return tuple((option, Literal(value)) for option, value in vars(factor).items() if value is not None)


def _label(node: Node) -> Level:
    value = constant(node)
    if value is None:
        example = Literal(shortened(node.name) if isinstance(node, Name) else "label").text
        raise Mistake(node.position, f"Write a number here, or a label in quotes, such as {example}.")
    return value


def _reference(node: Node) -> Level:
    match node:
        case Call("Treatment", (level,), ()) | Call("Treatment", (), (("reference", level),)):
            return _label(level)
    return _label(node)


def _typed(node: Node, types: tuple[type, ...], description: str) -> Any:
    value = constant(node)
    if type(value) not in types:
        raise Mistake(node.position, f"Write {description} here.")
    return value


def _whole(node: Node) -> int:
    return _typed(node, (int,), "a whole number")


def _real(node: Node) -> float:
    return _typed(node, (int, float), "a number")


def _truth(node: Node) -> bool:
    return _typed(node, (bool,), "True or False")


def _reals(node: Node) -> tuple[float, ...]:
    return tuple(float(_real(Literal(value, position=node.position))) for value in constants(node))


_OPTION_READERS: dict[str, Callable[[Node], Any]] = {
    "reference": _reference,
    "base": _real,
    **dict.fromkeys(("degree", "df", "position"), _whole),
    **dict.fromkeys(("center", "scale", "raw", "intercept"), _truth),
    **dict.fromkeys(("knots", "boundary_knots"), _reals),
}
