"""Any text gives a result or an OddsmithError, and whatever is read can be written back."""

import json
import random
from contextlib import suppress

import numpy as np

from oddsmith import OddsmithError
from oddsmith.data.columns import Factor, Table
from oddsmith.formula import Basis, evaluate, learn, mentions, parse_formula, parse_variable

TABLE = Table(
    {
        "y": np.array([0, 1, 1, 0, 1, 0], np.uint8),
        "x": np.array([0.5, -2, 3, np.nan, 8, 1e300]),
        "a b": np.array([1, 2, 3, 4, 5, 6], np.float32),
        "g": Factor(np.array([0, 1, 0, 1, -1, 0]), ("u", "v")),
        "o": Factor(np.array([0, 1, 2, 2, 1, 0]), ("v", "u", "w"), ordered=True),
        "t": Factor(np.array([0, 1, 0, 1, -1, 0]), (False, True)),
    },
    range(6),
)
NAMES = ["x", "`a b`", "g", "o", "t"]
ATOMS = [*NAMES * 3, "y", ".", "0", "1", "2", "0.5", "1e-300", "1e300", "'u'", "TRUE", "c(1, 2)", "c('u')"]
OPERATORS = [*"++++-*/:^|&<>", "||", "==", "!=", "%in%", "%%", "%/%"]
FUNCTIONS = ["I", "I", "I", "C", "log", "sqrt", "center", "scale", "poly", "bs", "ns", "offset", "pmin", ""]
OPTIONS = [*[""] * 12, ", 2", ", df=4", ", ref='u'", ", knots=2", ", x", ", boundary_knots=c(0, 3)"]


def expression(rng, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.15:
        return rng.choice(ATOMS)
    if roll < 0.55:
        return f"{expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)}"
    if roll < 0.62:
        return rng.choice("-+!") + expression(rng, depth - 1)
    return f"{rng.choice(FUNCTIONS)}({expression(rng, depth - 1)}{rng.choice(OPTIONS)})"


def damaged(rng, text):
    place = rng.randrange(len(text))
    character = rng.choice([*"()[]`'\"\\~,=.\n\0", chr(rng.randrange(0x3000))])
    return text[:place] + character + text[place + rng.randrange(2) :]


def exercise(text):
    """The number of variables that could be computed."""
    try:
        mentioned, has_dot = mentions(text)
        formula = parse_formula(text, tuple(TABLE.columns))
    except OddsmithError:
        return 0
    assert has_dot or set(formula.columns) <= set(mentioned), text
    assert parse_formula(formula.text) == formula, text
    computed = 0
    for variable in (*formula.responses, *formula.right.variables):
        assert parse_variable(variable.text).expression == variable.expression, text
        with suppress(OddsmithError):
            state = json.loads(json.dumps(learn(variable, TABLE), allow_nan=False))
            for rows in (6, 1, 0):
                result = evaluate(variable, TABLE.take(slice(rows)), state)
                assert len(result.values.T if isinstance(result, Basis) else result) == rows, text
            computed += 1
    return computed


def test_random_formulas():
    rng = random.Random(0)
    computed = 0
    for _ in range(3000):
        body = expression(rng, rng.randrange(1, 5))
        for text in (f"y ~ {body}", f"{body} ~ 1", damaged(rng, f"y ~ {body}")):
            computed += exercise(text)
    assert computed > 1000
