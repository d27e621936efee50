"""What a reader must be told about an estimate, in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.design.variables import Encoding, Schema
from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.separation import strict
from oddsmith.formula import Term
from oddsmith.model.blocks import Block
from oddsmith.model.likelihood import Likelihood

# Each term that is searched for empty cells takes a pass over the rows, and a table with so many cells at most.
_MOST_TERMS = 8
_MOST_CELLS = 1_000_000


def aliasing_notes(layout: Layout) -> Iterator[Note]:
    names = tuple(name if part.name == "main" else f"{part.name}/{name}" for part, name in layout.aliased())
    if constant := _constant_columns(layout.sections[0]):
        phrase = "it is" if len(constant) == 1 else "each is"
        reason = layout.sections[0].part.remarks.constant
        yield Note("aliased", constant, f"Dropped {listing(constant)}: {phrase} {reason}")
        names = tuple(name for name in names if name not in constant)
    if names:
        reason = "it is constant, an empty cell" if len(names) == 1 else "each is constant, an empty cell"
        yield Note(
            "aliased", names, f"Dropped {listing(names)}: {reason}, or a combination of earlier terms."
        )
    for section in layout.sections:
        if section.part.remarks.centred and len(section.columns.residualised):
            centred = tuple(layout.names[index] for index in section.indices(0)[section.columns.residualised])
            yield Note("centred", centred, f"Centred {listing(centred)}. {section.part.remarks.centred}")


def _constant_columns(section: Section) -> tuple[str, ...]:
    return tuple(section.columns.coding.names[column] for column in section.adjusted_for)


def estimate_notes(likelihood: Likelihood, estimate: Estimate, remedy: str | None = None) -> Iterator[Note]:
    """The estimate's own notes, and those on a failed search, a boundary and separation."""
    yield from estimate.notes
    if not estimate.converged:
        yield Note.advising(
            "convergence",
            (),
            "The fit did not converge, so these are not maximum-likelihood estimates and have no standard errors.",
            f"The data may not identify the model: simplify it, or use {mention.function('sample')}.",
        )
    if estimate.limits is None:
        return
    layout = likelihood.model.layout
    unexplained = estimate.limits != 0
    separated = np.zeros(layout.size, bool)
    if estimate.direction is not None:
        separated = layout.reported_directions(estimate.direction) != 0
    for section in layout.sections:
        infinite = section.start + np.flatnonzero(unexplained[section.start : section.stop])
        if not len(infinite) or separated[infinite].any():
            continue
        if section.part.remarks.boundary and section.part.reaches_boundary(estimate.limits[infinite]):
            names = tuple(layout.names[index] for index in infinite)
            yield Note("boundary", names, section.part.remarks.boundary)
            unexplained[infinite] = False
    if unexplained.any():
        yield _separation_note(likelihood, estimate, np.flatnonzero(unexplained), remedy)


def _separation_note(likelihood: Likelihood, estimate: Estimate, indices: Array, remedy: str | None) -> Note:
    """On the coefficients at `indices`, which have no finite estimate. The usual `remedy` is another method."""
    distribution = likelihood.model.distribution
    names = tuple(likelihood.model.layout.names[index] for index in indices)
    others = "; any others are exact" if estimate.converged else ""
    allows_firth = distribution.traits.firth and not distribution.main.side.groups
    remedy = remedy or (
        f"use {mention.option('method', 'firth')}" if allows_firth else f"use {mention.function('sample')}"
    )
    return Note.advising(
        "separation",
        names,
        f"Separation: {_cause(likelihood, estimate, indices)}. There is no finite estimate of "
        f"{listing(names)}{others}.",
        f"For finite estimates, {remedy}.",
    )


def _cause(likelihood: Likelihood, estimate: Estimate, indices: Array) -> str:
    """Why those coefficients have no finite estimate, as exactly as can be said."""
    model = likelihood.model
    coefficients = model.layout.coefficients
    terms = list(dict.fromkeys(filter(None, (coefficients[index].formula_term for index in indices))))
    cells = [
        phrase
        for term in terms[:_MOST_TERMS]
        for phrase in _empty_cells(likelihood, estimate.direction, term)
    ]
    if cells:
        return listing(cells, 6)
    if estimate.direction is not None:
        labels = listing(term.label for term in terms) or "the model"
        return f"{model.distribution.outcome.name} is predicted perfectly, in some or all rows, by {labels}"
    if estimate.limits is not None and np.isnan(estimate.limits[indices]).all():
        return "the data do not identify the whole model"
    return "the likelihood has no highest point"


def _empty_cells(likelihood: Likelihood, direction: Array | None, term: Term) -> Iterator[str]:
    """Phrases such as "clinic C has no events", for a term made of factors and 0/1 numbers."""
    model = likelihood.model
    encodings = [model.layout.schema.encodings[variable] for variable in term.variables]
    labels = [encoding.levels or ("= 0", "= 1") for encoding in encodings]
    # The last axis is the outcome: its levels, or for a count 0, 1 and more.
    shape = (*map(len, labels), max(len(model.distribution.outcome.levels), 3))
    if np.prod(shape, dtype=float) > _MOST_CELLS or any(encoding.suffixes for encoding in encodings):
        return

    def of_chunk(chunk: Chunk) -> tuple[Array, Array, bool]:
        """Which outcomes occur in each cell, which cells are separated, and whether a number is not 0 or 1."""
        occurs = np.zeros(shape, bool)
        separated = np.zeros(shape[:-1], bool)
        for block in model.blocks(chunk):
            codes = _cell_codes(block, model.layout.schema, encodings)
            if codes is None:
                return occurs, separated, True
            if len(block.y) > 1:
                levels, rows = np.nonzero(block.y)
                occurs[(*codes[:, rows], levels)] = True
            else:
                occurs[(*codes, np.minimum(np.ceil(block.y[0]), shape[-1] - 1).astype(np.intp))] = True
            if direction is not None:
                _, _, is_strict = strict(model, block, [direction])
                separated[tuple(codes[:, is_strict.any(axis=0)])] = True
        return occurs, separated, False

    occurs, separated, is_continuous = likelihood.executor.sum(of_chunk)
    if is_continuous:
        return
    for cell in np.argwhere(occurs.sum(axis=-1) == 1 if direction is None else separated):
        if phrase := model.distribution.wording.describe(np.flatnonzero(occurs[tuple(cell)])):
            settings = (
                f"{encoding.variable.label} {names[code]}"
                for encoding, names, code in zip(encodings, labels, cell, strict=True)
            )
            yield f"{' with '.join(settings)} {phrase}"


def _cell_codes(block: Block, schema: Schema, encodings: Sequence[Encoding]) -> Array | None:
    """Each variable's code in each row, (variables, n), or None if one is a number other than 0 or 1."""
    rows = slice(block.start, block.start + len(block))
    codes = np.empty((len(encodings), len(block)), np.intp)
    for position, encoding in enumerate(encodings):
        stored = block.values.codes if encoding.levels else block.values.numbers
        column = stored[schema.indices[encoding.variable], rows]
        if not encoding.levels and ((column != 0) & (column != 1)).any():
            return None
        codes[position] = column
    return codes
