"""Formulas: text to terms, and terms to values. A formula is data, and never runs as code."""

from oddsmith.formula.evaluation import Basis, evaluate, evaluate_factor, first_row, learn
from oddsmith.formula.interpreter import State
from oddsmith.formula.reading import (
    has_absorbed,
    is_nested,
    measured_columns,
    mentions,
    parse_formula,
    parse_side,
    parse_variable,
)
from oddsmith.formula.terms import Formula, GroupTerm, RightHandSide, Term, Variable
from oddsmith.formula.values import as_factor, factor_of

__all__ = [
    "Basis",
    "Formula",
    "GroupTerm",
    "RightHandSide",
    "State",
    "Term",
    "Variable",
    "as_factor",
    "evaluate",
    "evaluate_factor",
    "factor_of",
    "first_row",
    "has_absorbed",
    "is_nested",
    "learn",
    "measured_columns",
    "mentions",
    "parse_formula",
    "parse_side",
    "parse_variable",
]
