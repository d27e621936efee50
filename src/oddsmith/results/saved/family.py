"""The family with its options, and what it knows of the outcome."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, get_type_hints

from oddsmith.data.columns import Level
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.families import FAMILIES, Counts, Distribution, Family
from oddsmith.families.outcomes import Outcome
from oddsmith.formula import Formula
from oddsmith.model.response import Response
from oddsmith.results.saved.entries import Entry, array, label, labels, number
from oddsmith.results.saved.variables import record_variable, restore_state


def record_family(family: Any) -> dict[str, Any]:
    names = {kind: name for name, kind in FAMILIES.items()}
    if type(family) not in names:
        raise OddsmithError(f"{type(family).__name__} is not a family of oddsmith's, so it cannot be saved.")
    options = {name: value for name, value in vars(family).items() if value is not None}
    declared = get_type_hints(type(family))
    written = {name: _record_option(value, declared[name]) for name, value in options.items()}
    return {"name": names[type(family)], **written}


def restore_family(entry: Entry) -> Family:
    entry["name"].require(entry["name"].text() in FAMILIES, f"one of {listing(FAMILIES)}")
    kind: Any = FAMILIES[entry["name"].text()]
    options = [option.name for option in fields(kind)]
    entry.require(entry.value.keys() <= {"name", *options}, f"a name with any of {listing(options)}")
    declared = get_type_hints(kind)
    return kind(**{name: _restore_option(entry[name], declared[name]) for name in options if entry[name]})


def _record_option(value: Any, declared: object) -> object:
    """An option is saved by the type that its family declares, so a new one needs no code here."""
    if declared is bool:
        return bool(value)
    return labels(value) if declared == Sequence[Level] | None else label(value)


def _restore_option(entry: Entry, declared: object) -> object:
    if declared is bool:
        return entry.flag()
    if declared in (str, str | None):
        return entry.text()
    return list(entry.labels()) if declared == Sequence[Level] | None else entry.label()


def record_outcome(response: Response, distribution: Distribution) -> dict[str, Any]:
    outcome = distribution.outcome
    pairs = zip(response.variables, response.states, strict=True)
    variables = {"variables": [record_variable(variable, state) for variable, state in pairs]}
    if outcome.shares:
        return variables | {"shares": True, "trials": outcome.trials}
    if outcome.levels:
        return variables | {"levels": labels(outcome.levels), "ordered": bool(outcome.ordered)}
    # The ends are values of single rows, so they are kept only for counts, whose predictions need them.
    is_count = isinstance(distribution, Counts)
    return variables | (
        {"range": array([outcome.lowest, outcome.highest])} if is_count else {"unit": number(outcome.spread)}
    )


def restore_outcome(formula: Formula, family: Family, entry: Entry) -> tuple[Response, Outcome]:
    variables = formula.responses
    pairs = zip(variables, entry["variables"].items(len(variables)), strict=True)
    response = Response(variables, tuple(restore_state(variable, saved) for variable, saved in pairs))
    grouped = len(variables) > 1
    if entry["shares"] and entry["shares"].flag():
        entry.require(family.takes_shares and not grouped, "shares only for one column of a binomial family")
        trials = entry["trials"].text() if entry["trials"] else None
        return replace(response, trials=trials), Outcome.of_shares(response.name, trials)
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
