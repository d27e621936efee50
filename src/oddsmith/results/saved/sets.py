"""The sets of a conditional model: how rows are told to be in one, and how many there were."""

from typing import Any

from oddsmith.design.sets import MatchedSets, SetCounts, SetKey
from oddsmith.formula import Term
from oddsmith.results.saved.entries import Entry, number
from oddsmith.results.saved.variables import record_variable, restore_state

_UNINFORMATIVE = ("without_cases", "without_controls", "concordant")


def record_sets(sets: MatchedSets) -> dict[str, Any]:
    counts = sets.counts
    pairs = zip(sets.key.term.variables, sets.key.states, strict=True)
    return {
        "variables": [record_variable(variable, state) for variable, state in pairs],
        **{name: number(getattr(counts, name)) for name in ("total", *_UNINFORMATIVE)},
        "smallest": counts.smallest,
        "largest": counts.largest,
        "most_cases": counts.most_cases,
    }


def restore_sets(strata: Term, entry: Entry) -> MatchedSets:
    pairs = zip(strata.variables, entry["variables"].items(len(strata.variables)), strict=True)
    key = SetKey(strata, tuple(restore_state(variable, saved) for variable, saved in pairs))
    largest = entry["largest"].whole(2)
    counts = SetCounts(
        total=entry["total"].positive(),
        **{name: entry[name].number() for name in _UNINFORMATIVE},
        smallest=entry["smallest"].whole(1, largest),
        largest=largest,
        most_cases=entry["most_cases"].whole(1, largest),
    )
    return MatchedSets(key, counts)
