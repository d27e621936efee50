"""What a formula's expressions have learnt from the data, under the names that statistics gives it."""

from itertools import pairwise
from typing import Any

from oddsmith.design.variables import Encoding
from oddsmith.formula import State, Variable
from oddsmith.formula.evaluation import order_key
from oddsmith.formula.functions import configured, is_basis, is_transform
from oddsmith.formula.limits import MAX_SPLINE_SIZE
from oddsmith.formula.syntax import Call, walk
from oddsmith.formula.transforms import BasisSpline, Center, NaturalSpline, Polynomial, Scale, Transform
from oddsmith.results.saved.entries import Entry, array, labels, number


def _transforms(variable: Variable) -> dict[str, Transform]:
    calls = (node for node in walk(variable.expression) if isinstance(node, Call) and is_transform(node))
    return {call.text: configured(call) for call in calls}


def _order_keys(variable: Variable) -> dict[str, str]:
    return {node.text: order_key(node) for node in walk(variable.expression)}


def record_variable(variable: Variable, state: State) -> dict[str, Any]:
    transforms = [
        {"expression": text, **_record_transform(transform, state[text])}
        for text, transform in _transforms(variable).items()
    ]
    orders = [
        {"expression": text, "levels": labels(state[key])}
        for text, key in _order_keys(variable).items()
        if key in state
    ]
    learnt = {"transforms": transforms, "orders": orders}
    return {"expression": variable.text} | {key: found for key, found in learnt.items() if found}


def restore_state(variable: Variable, entry: Entry) -> State:
    entry["expression"].expect(variable.text)
    state: State = {}
    if transforms := _transforms(variable):
        found = entry["transforms"].items(len(transforms))
        for (text, transform), own in zip(transforms.items(), found, strict=True):
            own["expression"].expect(text)
            state[text] = _restore_transform(transform, own)
    if entry["orders"]:
        keys = _order_keys(variable)
        for own in entry["orders"].items():
            own.require(own["expression"].text() in keys, "about a part of the expression")
            state[keys[own["expression"].text()]] = list(own["levels"].levels())
    return state


def restore_encoding(variable: Variable, entry: Entry) -> Encoding:
    state = restore_state(variable, entry)
    if not is_basis(variable.expression):
        return Encoding(variable, state, entry["levels"].levels() if entry["levels"] else ())
    basis: Any = _transforms(variable)[variable.text]
    width = basis.degree if isinstance(basis, Polynomial) else basis.least_df + len(state[variable.text]) - 2
    return Encoding(variable, state, suffixes=tuple(str(column + 1) for column in range(width)))


def _record_transform(transform: Transform, learnt: list[float]) -> dict[str, Any]:
    match transform:
        case Center():
            return {"center": number(learnt[0])}
        case Scale():
            return {"center": number(learnt[0]), "scale": number(learnt[1])}
        case Polynomial(raw=True):
            return {}
        case Polynomial():
            return {"center": number(learnt[0]), "norms": array(learnt[1::2]), "shifts": array(learnt[2::2])}
    assert isinstance(transform, BasisSpline | NaturalSpline)
    return {"boundary_knots": array([learnt[0], learnt[-1]]), "knots": array(learnt[1:-1])}


def _restore_transform(transform: Transform, entry: Entry) -> list[float]:
    match transform:
        case Center():
            return [entry["center"].number()]
        case Scale():
            return [entry["center"].number(), entry["scale"].positive()]
        case Polynomial(raw=True):
            return []
        case Polynomial(degree):
            firsts = [entry["center"].number(), *entry["shifts"].array(degree).tolist()]
            norms = [norm.positive() for norm in entry["norms"].items(degree + 1)]
            return [value for pair in zip(firsts, norms, strict=True) for value in pair]
    (lower, upper), inner = entry["boundary_knots"].array(2).tolist(), entry["knots"].array(None).tolist()
    rising = all(before <= after for before, after in pairwise(inner))
    inside = lower < upper and all(lower < knot < upper for knot in inner)
    entry["knots"].require(
        rising and inside and len(inner) <= MAX_SPLINE_SIZE, "in order between the boundaries"
    )
    return [lower, *inner, upper]
