"""The table of one predictor's effect in subgroups, which is also what their forest plot shows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from oddsmith.present.effects import MAIN, Effect, Line, capitalised
from oddsmith.present.fit_view import FitView
from oddsmith.present.interactions import JointTest
from oddsmith.present.rounding import NO_FIGURE, column_decimals, in_column, short_p_value
from oddsmith.present.subgroups import Division
from oddsmith.present.tables.counts import Count, Counter, Group, whole
from oddsmith.present.tables.footnotes import (
    adjustment_notes,
    caveats,
    interval_note,
    model_notes,
    weighting_notes,
)
from oddsmith.present.tables.ratios import estimate_columns, estimate_header, sheet_of
from oddsmith.present.tables.sheet import Sheet, TextColumn
from oddsmith.present.terminal import printable

OVERALL = "Overall"
# The notes of a subgroup's own model that are passed on. That its variable repeats another term is no news.
CAVEATS = ("separation", "convergence", "not_imputed")


class Entry(NamedTuple):
    """One subgroup's effect, and its counts: in all its rows and, for a factor, at the two levels compared."""

    division: Division
    effect: Effect
    total: Count
    compared: tuple[Count, Count] | None

    @property
    def test(self) -> JointTest:
        return self.division.tests[self.effect.section]

    @property
    def by(self) -> str:
        by = self.division.by
        return OVERALL if by is None else self.division.view.name(by.label)

    @property
    def against_first(self) -> Effect | None:
        is_later = any(condition.code for condition in self.effect.within)
        return self.division.against_first.get(self.effect.key) if is_later else None

    @property
    def subgroup(self) -> str | None:
        return self.effect.within[0].value if self.effect.within else None


@dataclass(frozen=True, eq=False)
class SubgroupTable:
    """`lines` have an `Entry` each, except for the headings of sections. That of a variable has its first one."""

    view: FitView
    entries: list[Entry]
    lines: list[tuple[Line, Entry | None]]
    counter: Counter
    level: float
    digits: int

    @classmethod
    def of(cls, divisions: Sequence[Division], level: float, digits: int | None) -> "SubgroupTable":
        counters = [Counter(division.view) for division in divisions]
        entries = [
            _entry(division, effect, counter)
            for division, counter in zip(divisions, counters, strict=True)
            for effect in division.effects
        ]
        view = divisions[0].view
        digits = column_decimals(entry.effect for entry in entries) if digits is None else digits
        return cls(view, entries, list(_lines(view, entries)), counters[0], level, digits)

    @property
    def effects(self) -> list[Effect]:
        return [entry.effect for entry in self.entries]

    @property
    def _has_one_comparison(self) -> bool:
        return len({effect.level for effect in self.effects}) == 1

    @property
    def subject(self) -> str:
        """What is compared, such as "smoke (yes vs no)"."""
        first = self.effects[0]
        return _comparison(first) if self._has_one_comparison else first.name

    def _column(self, header: list[str], cells: Sequence[str]) -> TextColumn:
        """From a cell for each entry, one for each line."""
        by_entry = {id(entry): cell for entry, cell in zip(self.entries, cells, strict=True)}
        return TextColumn(header, [by_entry[id(entry)] if line.effect else "" for line, entry in self.lines])

    def count_columns(self) -> list[TextColumn]:
        """Events and rows, or events and exposure: at each of a factor's two levels, or else in all the rows."""
        totals = [entry.total for entry in self.entries]
        columns = []
        if (name := self.counter.cluster_name) is not None:
            columns.append(self._column(["No. of", name], whole([count.clusters for count in totals])))
        pairs = [entry.compared for entry in self.entries if entry.compared]
        if not pairs:
            return [*columns, self._counts_column([], totals)]
        first = self.effects[0]
        names = first.level if self._has_one_comparison else "Level compared", first.reference
        if self._has_one_comparison and any(_says_little(str(name)) for name in names):
            names = f"{first.name} = {names[0]}", f"{first.name} = {names[1]}"
        by_level = zip(names, zip(*pairs, strict=True), strict=True)
        return [*columns, *(self._counts_column([str(name)], counts) for name, counts in by_level)]

    def _counts_column(self, heading: list[str], counts: Sequence[Count]) -> TextColumn:
        rows, _, events, exposures, _ = np.array(counts).T
        if np.isnan(events).any():
            return self._column([*heading, "N"], whole(rows))
        below, sizes = "N", whole(rows)
        if self.view.exposure:
            below, sizes = self.view.exposure_name, in_column(exposures.tolist(), 0)
        cells = [f"{count}/{size}" for count, size in zip(whole(events), sizes, strict=True)]
        return self._column([*heading, f"Events/{below}"], cells)

    def estimate_columns(self) -> list[TextColumn]:
        """The estimates and, for each variable, the p for interaction. A posterior compares them instead."""
        header = estimate_header("", self.view, self.effects, self.level)
        estimates, _ = estimate_columns(header, [line.effect for line, _ in self.lines], self.digits)
        if not self.view.has_tests:
            compared = [entry.against_first if entry and line.effect else None for line, entry in self.lines]
            how = "Ratio to" if self.effects[0].is_ratio else "Difference from"
            header = [f"{how} first", f"subgroup ({self.view.interval(self.level)})"]
            return [estimates, estimate_columns(header, compared, self.digits)[0]]
        p_values = [
            short_p_value(entry.test.p_value) or NO_FIGURE if entry and not line.effect else ""
            for line, entry in self.lines
        ]
        return [estimates, TextColumn(["p for", "interaction"], p_values)]

    def sheet(self, title: str | None, ci: str | None) -> Sheet:
        measure = self.effects[0].measure.lower()
        plain = capitalised(f"{measure}s for {self.view.outcome} by {self.subject}, in subgroups")
        title = plain if title is None else printable(title)
        columns = [*self.count_columns(), *self.estimate_columns()]
        return sheet_of(title, "Subgroup", [line for line, _ in self.lines], columns, list(self._notes(ci)))

    def _notes(self, ci: str | None) -> Iterator[str]:
        view = self.view
        overall = [effect for effect in self.effects if not effect.within]
        yield from model_notes(view, overall)
        yield from adjustment_notes(view, overall)
        yield "Each variable's estimates come from the model with that variable and its interaction added."
        yield from self.remarks()
        yield interval_note(view, ci)
        yield from weighting_notes(view)
        yield from caveats(view)
        not_imputed = []
        for entry in self._one_per_division:
            further = [
                caveat for caveat in caveats(entry.division.view, CAVEATS) if caveat not in caveats(view)
            ]
            of_imputation = caveats(entry.division.view, ["not_imputed"])
            yield from (f"{entry.by}: {caveat}" for caveat in further if caveat not in of_imputation)
            if set(further).intersection(of_imputation):
                not_imputed.append(entry.by)
        if not_imputed:
            yield (
                f"The imputation lacked the interactions with {'; '.join(not_imputed)}, so differences between "
                "those subgroups are biased towards none."
            )

    @property
    def _one_per_division(self) -> list[Entry]:
        return list({entry.division: entry for entry in self.entries}.values())

    def remarks(self) -> Iterator[str]:
        """What the figures could be misread without."""
        first = self.effects[0]
        if first.standardised:
            yield f"Each subgroup's {first.standardised.noun.lower()}s are standardised to its own members."
        if self.view.has_tests:
            tested = first.measure.lower() + ("" if self._has_one_comparison else " of every level")
            yield f"The p for interaction is from Wald's test that the {tested} is the same in all subgroups."
        if any(entry.test.is_likelihood_ratio for entry in self.entries):
            yield "Where an estimate is infinite, it is from the likelihood-ratio test."
        fitted = self.view.problem.sample.rows
        for entry in self._one_per_division:
            if (lacking := fitted - entry.division.view.problem.sample.rows) > 0:
                yield f"{entry.by} is missing in {lacking:,} observations, which its subgroups leave out."

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame([*map(_record, self.entries)])


def _entry(division: Division, effect: Effect, counter: Counter) -> Entry:
    subgroup = tuple((condition.variable, condition.code or 0) for condition in effect.within)
    event = effect.section[1]
    total = counter.count(Group(subgroup, event))
    if effect.code is None:
        return Entry(division, effect, total, None)
    (exposure,) = effect.term.variables
    exposed, reference = (
        counter.count(Group((*subgroup, (exposure, code)), event)) for code in (effect.code, 0)
    )
    return Entry(division, effect, total, (exposed, reference))


def _says_little(level: str) -> bool:
    """Whether a level, such as 1 or Yes, needs its variable's name to head a column."""
    return level.casefold() in ("yes", "no", "true", "false") or not any(map(str.isalpha, level))


def _comparison(effect: Effect) -> str:
    return effect.name if effect.level is None else f"{effect.name} ({effect.level} vs {effect.reference})"


def _lines(view: FitView, entries: Sequence[Entry]) -> Iterator[tuple[Line, Entry | None]]:
    """A section for each set of coefficients and each level compared, if there are several."""
    sections: dict[object, list[Entry]] = {}
    for entry in entries:
        sections.setdefault((entry.effect.section, entry.effect.level), []).append(entry)
    has_several_levels = len({entry.effect.level for entry in entries}) > 1
    for in_section in sections.values():
        first = in_section[0].effect
        headings = [first.meaning(view)] * (first.section != MAIN) + [_comparison(first)] * has_several_levels
        if headings:
            yield Line(capitalised(": ".join(headings)), "section"), None
        previous = None
        for entry in in_section:
            if entry.subgroup is None:
                yield Line(OVERALL, "plain", entry.effect), entry
                continue
            if entry.division is not previous:
                yield Line(entry.by, "plain"), entry
            previous = entry.division
            yield Line(entry.subgroup, "level", entry.effect), entry


def _record(entry: Entry) -> dict[str, object]:
    effect = entry.effect
    part, label = effect.section
    record: dict[str, object] = {
        "by": entry.by,
        "subgroup": entry.subgroup,
        "part": label or part,
        "term": effect.name,
        "level": effect.level,
        "measure": str(effect.measure),
        "estimate": effect.estimate,
        "conf_low": effect.low,
        "conf_high": effect.high,
        "p_value": effect.p_value,
        "p_interaction": entry.test.p_value if entry.subgroup is not None else math.nan,
        "df_interaction": entry.test.df if entry.subgroup is not None else math.nan,
    }
    if (compared := entry.against_first) is not None:
        record |= {
            "against_first": compared.estimate,
            "against_low": compared.low,
            "against_high": compared.high,
        }
    counts = zip(("", "level_", "reference_"), (entry.total, *(entry.compared or ())), strict=False)
    for prefix, count in counts:
        applying = {name: getattr(count, name) for name in ("rows", "events", "exposure", "clusters")}
        record |= {prefix + name: value for name, value in applying.items() if not math.isnan(value)}
    return record
