"""Numbers with two values, such as a sex coded 1 and 2, which a table shows as factors.

A coefficient is its term's effect where the numbers that it interacts with are 0. A table that shows 1 as the
reference must give the effect at 1, which is a linear combination of the coefficients.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.coding import Subterm
from oddsmith.design.layout import Layout, Section
from oddsmith.design.variables import Values
from oddsmith.formula import Variable
from oddsmith.present.fit_view import FitView


def reference_values(view: FitView) -> dict[Variable, float]:
    """The lower value of each column that has two values a unit apart, and can be shown as a factor."""
    layout = view.problem.model.layout
    references = {}
    for variable, encoding in layout.schema.encodings.items():
        if encoding.width and variable.columns == (variable.label,) and variable.label in view.foci:
            values = np.array(view.foci[variable.label].levels, float)
            if (
                len(values) == 2
                and np.ptp(values) == 1
                and (values[0] == 0 or _can_be_moved(layout, variable))
            ):
                references[variable] = float(values[0])
    return references


def _can_be_moved(layout: Layout, variable: Variable) -> bool:
    """Whether each other effect is still one number where this variable is not 0.

    It is not if an expression hides the column, or if just one of an interaction and its margin is parallel.
    """
    if any(other != variable and variable.label in other.columns for other in layout.schema.encodings):
        return False
    for part in (section.part for section in layout.sections):
        for term in (term for term in part.side.terms if variable in term.variables):
            margins = (
                other for other in part.side.terms if term.contains(other) and variable not in other.variables
            )
            if any(part.takes(other) != part.takes(term) for other in margins):
                return False
    return True


def combinations_at(layout: Layout, references: Mapping[Variable, float]) -> dict[int, Array]:
    """For each coefficient that differs at the references, the combination (size,) that gives it there."""
    moved = {variable: value for variable, value in references.items() if value}
    combinations = {}
    for section in layout.sections if moved else ():
        kept = section.columns.kept.tolist()
        for column, addition in _additions(section, moved):
            if column in kept and addition[kept].any():
                for indices in map(section.indices, range(section.part.copies)):
                    index = int(indices[kept.index(column)])
                    combinations[index] = np.eye(1, layout.size, index)[0]
                    combinations[index][indices] += addition[kept]
    return combinations


def _additions(section: Section, moved: Mapping[Variable, float]) -> Iterator[tuple[int, Array]]:
    """For each column that interacts with a moved variable, what the move adds to its contrast of the columns."""
    coding = section.columns.coding
    start = 0
    for subterm in coding.subterms:
        term = subterm.term
        if term is not None and any(
            other.contains(term) and moved.keys() & set(other.variables) - set(term.variables)
            for other in coding.side.terms
        ):
            for column, cell in enumerate(subterm.cells(), start):
                yield column, _contrast(section, subterm, cell, moved) - _contrast(section, subterm, cell, {})
        start += subterm.width


def _contrast(
    section: Section, subterm: Subterm, cell: tuple[int, ...], others: Mapping[Variable, float]
) -> Array:
    """The difference of design rows that a column's coefficient stands for, with `others` at these values.

    An interaction's is a difference of differences: a sum over each operand being on or off, with signs.
    """
    coding = section.columns.coding
    schema = coding.schema
    # A factor that keeps its reference level is compared with nothing, and so is never off.
    states = [
        (1,) if operand.encoding.levels and not operand.first_level else (1, 0)
        for operand in subterm.operands
    ]
    corners = np.array(list(product(*states))).T
    encodings = schema.encodings.values()
    numbers = np.zeros((sum(encoding.width for encoding in encodings), corners.shape[1]))
    codes = np.zeros((sum(bool(encoding.levels) for encoding in encodings), corners.shape[1]), np.int16)
    for variable, value in others.items():
        numbers[schema.indices[variable]] = value
    for operand, index, is_on in zip(subterm.operands, cell, corners, strict=True):
        row = schema.indices[operand.encoding.variable]
        if operand.encoding.levels:
            codes[row] = index * is_on
        else:
            numbers[row + index] += is_on
    design = coding.full_builder.matrix(Values(numbers, codes), 0, corners.shape[1]).dense()
    return (2 * corners - 1).prod(axis=0) @ design / coding.column_scales
