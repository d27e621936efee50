"""What a reader must be told about an estimate, in plain words."""

from collections.abc import Iterator

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.separation import strict
from oddsmith.formula import Term
from oddsmith.model.likelihood import Likelihood

_NOT_CONVERGED = Note(
    "convergence",
    (),
    "The fit did not converge, so these are not maximum-likelihood estimates and have no standard errors. "
    "The data may not identify the model: simplify it, or use om.sample.",
)


def aliasing_notes(layout: Layout) -> Iterator[Note]:
    names = tuple(name if part.name == "main" else f"{part.name}/{name}" for part, name in layout.aliased())
    if constant := _constant_columns(layout.sections[0]):
        subject = "it is" if len(constant) == 1 else "each is"
        reason = layout.sections[0].part.remarks.constant
        yield Note("aliased", constant, f"Dropped {listing(constant)}: {subject} {reason}")
        names = tuple(name for name in names if name not in constant)
    if names:
        reason = "it is constant, an empty cell" if len(names) == 1 else "each is constant, an empty cell"
        yield Note(
            "aliased", names, f"Dropped {listing(names)}: {reason}, or a combination of earlier terms."
        )
    for section in (section for section in layout.sections if section.part.remarks.centred):
        if far := tuple(layout.names[place] for place in section.indices(0)[section.columns.residualised]):
            message = f"Centred {listing(far)}. {section.part.remarks.centred}"
            yield Note("centred", far, message)


def _constant_columns(section: Section) -> tuple[str, ...]:
    """The aliased columns whose relations hold no other term's, if the part has a remark on those."""
    if not section.part.remarks.constant:
        return ()
    columns = section.columns
    has_term = np.array([term is not None for term in columns.coding.terms])
    is_alone = np.count_nonzero(columns.relations[:, has_term], axis=1) == 1
    return tuple(columns.coding.names[column] for column in np.sort(columns.aliased[is_alone]))


def estimate_notes(likelihood: Likelihood, estimate: Estimate) -> Iterator[Note]:
    yield from estimate.notes
    if not estimate.converged:
        yield _NOT_CONVERGED
    if estimate.limits is None:
        return
    layout, diverged = likelihood.model.layout, estimate.limits != 0
    separated = (
        np.zeros(layout.size, bool)
        if estimate.direction is None
        else layout.reported_directions(estimate.direction) != 0
    )
    for section in layout.sections:
        own = np.arange(section.start, section.stop)[diverged[section.start : section.stop]]
        at_boundary = (
            len(own) and not separated[own].any() and section.part.reaches_boundary(estimate.limits[own])
        )
        if at_boundary and section.part.remarks.boundary:
            yield Note("boundary", tuple(layout.names[place] for place in own), section.part.remarks.boundary)
            diverged[own] = False
    if diverged.any():
        yield _separation_note(likelihood, estimate, np.flatnonzero(diverged))


def _separation_note(likelihood: Likelihood, estimate: Estimate, indices: Array) -> Note:
    layout, distribution = likelihood.model.layout, likelihood.model.distribution
    direction, others = estimate.direction, "; any others are exact" if estimate.converged else ""
    names = tuple(layout.names[place] for place in indices)
    terms = list(dict.fromkeys(filter(None, (layout.coefficients[place].formula_term for place in indices))))
    causes = [phrase for term in terms[:8] for phrase in _empty_cells(likelihood, direction, term)]
    if causes:
        cause = listing(causes, 6)
    elif direction is None and estimate.limits is not None and np.isnan(estimate.limits[indices]).all():
        cause = "the data do not identify the whole model"
    elif direction is None:
        cause = "the likelihood has no highest point"
    else:
        labels = listing(term.label for term in terms) or "the model"
        cause = f"{distribution.outcome.name} is predicted perfectly, in some or all rows, by {labels}"
    remedy = (
        'method="firth"' if distribution.traits.firth and not distribution.main.side.groups else "om.sample"
    )
    return Note(
        "separation",
        names,
        f"Separation: {cause}. There is no finite estimate of {listing(names)}{others}. "
        f"For finite estimates, use {remedy}.",
    )


def _empty_cells(likelihood: Likelihood, direction: Array | None, term: Term) -> Iterator[str]:
    """Phrases such as "clinic C has no events", for a term made of factors and 0/1 numbers."""
    model = likelihood.model
    schema = model.layout.schema
    encodings = [schema.encodings[variable] for variable in term.variables]
    labels = [encoding.levels or ("= 0", "= 1") for encoding in encodings]
    shape = (*map(len, labels), max(len(model.distribution.outcome.levels), 3))
    if np.prod(shape, dtype=float) > 1e6 or any(encoding.suffixes for encoding in encodings):
        return

    def of_chunk(chunk: Chunk) -> tuple[Array, Array, int]:
        seen, separated = np.zeros(shape, bool), np.zeros(shape[:-1], bool)
        for block in model.blocks(chunk):
            own = slice(block.start, block.start + len(block))
            cell = [
                (block.values.codes if e.levels else block.values.numbers)[schema.indices[e.variable], own]
                for e in encodings
            ]
            if any(x.dtype.kind == "f" and ((x != 0) & (x != 1)).any() for x in cell):
                return seen, separated, 1
            cell = [x.astype(np.intp) for x in cell]
            if len(block.y) > 1:
                levels, rows = np.nonzero(block.y)
                seen[(*(x[rows] for x in cell), levels)] = True
            else:
                seen[(*cell, np.minimum(np.ceil(block.y[0]), shape[-1] - 1).astype(np.intp))] = True
            if direction is not None:
                moved = strict(model, block, [direction])[2].any(axis=0)
                separated[tuple(x[moved] for x in cell)] = True
        return seen, separated, 0

    seen, separated, continuous = likelihood.executor.sum(of_chunk)
    suspects = seen.sum(axis=-1) == 1 if direction is None else separated
    for cell in () if continuous else np.argwhere(suspects):
        if phrase := model.distribution.wording.describe(np.flatnonzero(seen[tuple(cell)])):
            indices = (
                f"{e.variable.label} {own[k]}" for e, own, k in zip(encodings, labels, cell, strict=True)
            )
            yield f"{' with '.join(indices)} {phrase}"
