"""What a distribution says in summaries, notes and reports. No estimate depends on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.families.outcomes import Outcome

# A label and its text, as one line at the head of a summary.
Fact: TypeAlias = tuple[str, str]

# A note names at most so many of the levels that a cell lacks.
_MOST_NAMED = 5


@dataclass(frozen=True)
class Wording:
    """
    Attributes:
        title: The model's name.
        meaning: For a part and one of its sets, what a positive coefficient raises: "odds of low = 1".
            Where the part has a ratio, this is what the ratio multiplies.
        facts: What a summary must say about the outcome and the signs.
        describe: Why rows with only these values of y have no finite fit, if so: "has no events".
    """

    title: str
    meaning: Callable[[Part, int], str]
    facts: Sequence[Fact] = ()
    describe: Callable[[Array], str | None] = lambda seen: None


def describe_levels(outcome: Outcome, seen: Array) -> str | None:
    """`Wording.describe` for several levels, of which `seen` holds the codes."""
    present = [outcome.levels[int(code)] for code in seen]
    absent = [level for level in outcome.levels if level not in present]
    if len(present) == 1:
        return f"has only {outcome.at(present[0])}"
    return f"never has {outcome.at(' or '.join(map(str, absent[:_MOST_NAMED])))}" if absent else None


def describe_events(seen: Array) -> str | None:
    """`Wording.describe` for two levels, of which the second is the event."""
    if len(seen) > 1:
        return None
    return "has only events" if seen[0] else "has no events"
