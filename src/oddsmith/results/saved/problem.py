"""The model that was fitted, without its estimates: formula, family, variables and columns.

The formula and the family are read again as if a user had typed them. Every array that the compiled loops
subscript is then built by the code that builds it for a fit, and the file's own arrays must match it.
"""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.coding import Coding
from oddsmith.design.conditioning import Columns
from oddsmith.design.layout import Layout, Section
from oddsmith.design.parts import Part
from oddsmith.design.variables import Schema
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.families import FAMILIES, Distribution, Family
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Formula
from oddsmith.model.blocks import Model
from oddsmith.model.estimation_sample import EstimationSample
from oddsmith.model.problem import Problem, count_columns, schema_variables
from oddsmith.model.request import Request
from oddsmith.model.response import Response
from oddsmith.results.saved.entries import Entry, array, label, labels, number
from oddsmith.results.saved.variables import record_variable, restore_encoding, restore_state

_FAMILY_OPTIONS: dict[str, Callable[[Entry], object]] = {
    **dict.fromkeys(("link", "model", "nonparallel", "scale", "zero", "hurdle"), Entry.text),
    **dict.fromkeys(("event", "reference"), Entry.label),
    "levels": lambda entry: list(entry.labels()),
    "reml": Entry.flag,
}
_TEXT_OPTIONS = ("method", "weights", "sampling_weights", "vcov", "cluster")


def record_problem(problem: Problem) -> dict[str, Any]:
    request, sample, layout = problem.request, problem.sample, problem.model.layout
    options = {name: getattr(request, name) for name in (*_TEXT_OPTIONS, "quadrature")}
    return {
        "formula": problem.formula.text,
        "family": _record_family(request.family),
        "options": {name: value for name, value in options.items() if value is not None},
        "rows": {
            "given": int(sample.given),
            "used": int(sample.rows),
            "observations": number(sample.nobs),
        },
        "outcome": _record_outcome(problem.response, problem.model.distribution),
        "variables": _record_variables(layout),
        "parts": [_record_section(layout, section) for section in layout.sections],
    }


def restore_problem(entry: Entry) -> Problem:
    family, options = _restore_family(entry["family"]), entry["options"]
    chosen: dict[str, Any] = {name: options[name].text() for name in _TEXT_OPTIONS if options[name]}
    request = Request(entry["formula"].text(), family, quadrature=options["quadrature"].value, **chosen)
    formula, sides = request.parse(())
    response, outcome = _restore_outcome(formula, family, entry["outcome"])
    distribution = family.bind(outcome, formula.right, sides)
    if outcome.levels:
        entry["outcome"]["levels"].expect(labels(distribution.outcome.levels))
    entry["outcome"].require(
        outcome.levels or bool(entry["outcome"]["range"]) == np.isfinite(distribution.bounds[0]),
        "given with a range for counts, and with a unit for other numbers",
    )
    rows, given = entry["rows"], entry["rows"]["given"].whole(1)
    sample = EstimationSample(given, rows["used"].whole(1, given), rows["observations"].positive(), ())
    model = Model(distribution, _restore_layout(distribution, entry))
    return Problem(request, formula, response, model, sample, executor=None)


def record_notes(notes: Iterable[Note]) -> list[dict[str, Any]]:
    return [{"kind": note.kind, "terms": list(note.terms), "message": note.message} for note in notes]


def restore_notes(entry: Entry) -> tuple[Note, ...]:
    return tuple(
        Note(
            note["kind"].text(), tuple(term.text() for term in note["terms"].items()), note["message"].text()
        )
        for note in entry.items()
    )


def _record_family(family: Any) -> dict[str, Any]:
    names = {kind: name for name, kind in FAMILIES.items()}
    if type(family) not in names:
        raise OddsmithError(f"{type(family).__name__} is not a family of oddsmith's, so it cannot be saved.")
    options = {name: value for name, value in vars(family).items() if value is not None}
    written = {name: labels(value) if name == "levels" else label(value) for name, value in options.items()}
    if "reml" in options:
        written["reml"] = bool(options["reml"])
    return {"name": names[type(family)], **written}


def _restore_family(entry: Entry) -> Family:
    entry["name"].require(entry["name"].text() in FAMILIES, f"one of {listing(FAMILIES)}")
    kind: Any = FAMILIES[entry["name"].text()]
    options = [option.name for option in fields(kind)]
    entry.require(entry.value.keys() <= {"name", *options}, f"a name with any of {listing(options)}")
    return kind(**{name: _FAMILY_OPTIONS[name](entry[name]) for name in options if entry[name]})


def _record_outcome(response: Response, distribution: Distribution) -> dict[str, Any]:
    outcome, pairs = distribution.outcome, zip(response.variables, response.states, strict=True)
    variables = {"variables": [record_variable(variable, state) for variable, state in pairs]}
    if outcome.levels:
        return variables | {"levels": labels(outcome.levels), "ordered": bool(outcome.ordered)}
    # The ends are values of single rows, so they are kept only for counts, whose predictions need them.
    is_count = np.isfinite(distribution.bounds[0])
    return variables | (
        {"range": array([outcome.lowest, outcome.highest])} if is_count else {"unit": number(outcome.spread)}
    )


def _restore_outcome(formula: Formula, family: Family, entry: Entry) -> tuple[Response, Outcome]:
    variables = formula.responses
    pairs = zip(variables, entry["variables"].items(len(variables)), strict=True)
    response = Response(variables, tuple(restore_state(variable, own) for variable, own in pairs))
    grouped = len(variables) > 1
    if not family.categorical:
        entry.require(not grouped, "one column for this family")
        if not entry["range"]:
            return response, Outcome(response.name, spread=entry["unit"].positive())
        lowest, highest = entry["range"].array(2).tolist()
        entry["range"].require(0 <= lowest <= highest and highest > 0, "the lowest and the highest count")
        return response, Outcome(response.name, lowest=lowest, highest=highest)
    levels = entry["levels"].levels()
    if grouped:
        # The family arranges them again, and takes the event from the order in cbind().
        seen = set(levels)
        levels = tuple(dict.fromkeys(variable.label for variable in variables if variable.label in seen))
    entry["levels"].require(len(levels) > 1, "two or more of the outcome's levels")
    return response, Outcome(response.name, levels, entry["ordered"].flag(), grouped)


def _record_variables(layout: Layout) -> list[dict[str, Any]]:
    schema, scales = layout.schema, layout.sections[0].columns.coding.scales
    return [
        record_variable(variable, encoding.state)
        | (
            {"levels": labels(encoding.levels)}
            if encoding.levels
            else {"multipliers": array(scales[schema.indices[variable] :][: encoding.width])}
        )
        for variable, encoding in schema.encodings.items()
    ]


def _restore_layout(distribution: Distribution, entry: Entry) -> Layout:
    variables = schema_variables(distribution)
    found = entry["variables"].items(len(variables))
    encodings = [restore_encoding(variable, own) for variable, own in zip(variables, found, strict=True)]
    schema = Schema.of(encodings)
    count_columns(distribution, schema)
    scales = [
        multiplier.positive()
        for encoding, own in zip(encodings, found, strict=True)
        if not encoding.levels
        for multiplier in own["multipliers"].items(encoding.width)
    ]
    sections: list[Section] = []
    for part, own in zip(distribution.parts, entry["parts"].items(len(distribution.parts)), strict=True):
        coding = Coding(replace(part.side, offsets=(), groups=()), schema, np.array(scales))
        sections.append(
            Section(part, _restore_columns(part, coding, own), sections[-1].stop if sections else 0)
        )
    return Layout(schema, tuple(sections))


def _record_section(layout: Layout, section: Section) -> dict[str, Any]:
    columns = section.columns
    return {
        "name": section.part.name,
        "sets": list(section.part.sets),
        "beside": section.part.beside,
        "columns": columns.coding.names,
        "kept": columns.kept.tolist(),
        "scales": array(layout.scales[section.start :][: section.width]),
        "replaced": _record_combinations(columns.kept[columns.residualised], columns.mix),
        "aliased": _record_combinations(columns.aliased, columns.relations),
    }


def _restore_columns(part: Part, coding: Coding, entry: Entry) -> Columns:
    entry["name"].expect(part.name)
    entry["sets"].expect(list(part.sets))
    entry["beside"].expect(part.beside)
    entry["columns"].expect(coding.names)
    width = len(coding.names)
    kept = entry["kept"].indices(width)
    replaced, mix = _restore_combinations(entry["replaced"], width)
    aliased, relations = _restore_combinations(entry["aliased"], width)
    taken = [column for column, term in enumerate(coding.terms) if part.takes(term)]
    complete = sorted([*kept.tolist(), *aliased.tolist()]) == taken and (np.diff(kept) > 0).all()
    entry["kept"].require(complete, "the part's columns that are not aliased, in order")
    entry["replaced"].require(len(np.intersect1d(kept, replaced)) == len(replaced), "distinct kept columns")
    return Columns(coding, kept, np.searchsorted(kept, replaced), mix, aliased, relations)


def _record_combinations(columns: Array, weights: Array) -> dict[str, Any] | None:
    return {"columns": columns.tolist(), "weights": array(weights)} if len(columns) else None


def _restore_combinations(entry: Entry, width: int) -> tuple[Array, Array]:
    if not entry:
        return np.zeros(0, np.intp), np.zeros((0, width))
    columns = entry["columns"].indices(width)
    weights = entry["weights"].array(len(columns), width)
    entry.require(weights[np.arange(len(columns)), columns].all(), "combinations that hold their own columns")
    return columns, weights
