"""Table 1 as a journal prints it, and as a frame of unrounded figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Level
from oddsmith.data.dates import date_label
from oddsmith.data.labels import are_answers
from oddsmith.diagnostics import listing
from oddsmith.formula import Variable
from oddsmith.formula.cutting import worded_interval
from oddsmith.formula.syntax import Call
from oddsmith.present.conditions import worded_conditions
from oddsmith.present.rounding import NO_FIGURE
from oddsmith.present.tables.sheet import Row, Sheet
from oddsmith.present.terminal import printable
from oddsmith.standalone.table_one.characteristics import Categories, Measurement
from oddsmith.standalone.table_one.participants import Participants

OVERALL = "Overall"
_FRAME_FIGURES = ("n", "share", "mean", "sd", "median", "q1", "q3", "missing", "imputed", "total", "smd")
_MOST_DECIMALS = 8
# A longer label would make a column's heading wider than its figures. The title has it in any case.
_LONGEST_HEADING = 16


@dataclass(frozen=True, eq=False)
class Layout:
    """`labels` has the reader's names for variables, and for levels as in `race[2]`."""

    participants: Participants
    characteristics: Sequence[Categories | Measurement]
    labels: Mapping[str, str]
    digits: int | None

    def sheet(self, title: str | None, overall: bool, smd: bool, left_out: Sequence[str]) -> Sheet:
        groups = self.participants.groups
        shown = slice(0 if overall or not groups else 1, None)
        has_smd = smd and len(groups) > 1
        names = [OVERALL, *map(self._heading, groups)]
        sizes = [f"(N = {_count(size)})" for size in self.participants.sizes]
        header = [["Characteristic"], *map(list, zip(names[shown], sizes[shown], strict=True))]
        header += [["SMD"]] * has_smd
        rows = []
        for characteristic in self.characteristics:
            (label, cells), *levels = self._lines(characteristic)
            difference = [_difference(characteristic.smd)] * has_smd
            rows.append(Row([label, *cells[shown], *difference]))
            rows += [Row([label, *cells[shown]], "level") for label, cells in levels]
        notes = [*self._notes_on_rows(), *self._notes_on_figures(has_smd)]
        if left_out:
            notes.append(
                f"Not shown, for holding free text or a mix of words and numbers: {listing(left_out)}."
            )
        return Sheet(
            self._title() if title is None else printable(title),
            header,
            [False] + [True] * (len(header) - 1),
            rows,
            list(map(printable, notes)),
        )

    def _name(self, variable: Variable) -> str:
        """A combination of columns goes by their names."""
        expression = variable.expression
        if isinstance(expression, Call) and expression.function == "interaction":
            return " and ".join(self._name(Variable.of(part)) for part in expression.arguments)
        return printable(self.labels.get(variable.label, variable.label))

    def _level(self, variable: Variable, level: Level) -> str:
        return printable(self.labels.get(f"{variable.label}[{level}]", worded_interval(level)))

    def _title(self) -> str:
        by = self.participants.by
        return "Characteristics of the sample" if by is None else f"Characteristics by {self._name(by)}"

    def _heading(self, group: Level) -> str:
        """A label stands alone. A number, a yes or a no needs the variable's name."""
        by = self.participants.by
        assert by is not None
        level = self._level(by, group)
        if level != str(group) or (isinstance(group, str) and not are_answers([group])):
            return level
        names = (name for name in (self._name(by), printable(by.label)) if len(name) <= _LONGEST_HEADING)
        return next((f"{name}: {level}" for name in names), level)

    def _lines(self, characteristic: Categories | Measurement) -> Iterator[tuple[str, list[str]]]:
        """The variable's own line, and those below it. Each has a cell for all the rows and one for each group."""
        name = self._name(characteristic.variable)
        if isinstance(characteristic, Measurement):
            summary = "median (IQR)" if characteristic.shows_median else "mean (SD)"
            yield f"{name}, {summary}", self._number_cells(characteristic)
        else:
            yield from self._category_lines(name, characteristic)
        for label, counts in (("Missing", characteristic.missing), ("Imputed", characteristic.imputed)):
            if counts.any():
                yield label, list(map(_count, counts))

    def _category_lines(self, name: str, categories: Categories) -> Iterator[tuple[str, list[str]]]:
        cells = list(map(_share_cells, categories.counts.T, categories.shares.T))
        if self._is_indicator(categories):
            yield f"{name}, n (%)", cells[1]
            return
        yield f"{name}, n (%)", [""] * len(categories.counts)
        yield from zip(
            (self._level(categories.variable, level) for level in categories.levels), cells, strict=True
        )

    def _is_indicator(self, categories: Categories) -> bool:
        """Whether its levels read as no and yes, so that one line says all."""
        shown = tuple(self._level(categories.variable, level).casefold() for level in categories.levels)
        is_plain = not categories.variable.is_column_as_factor
        return is_plain and shown in (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))

    def _number_cells(self, numbers: Measurement) -> list[str]:
        decimals = _decimals(numbers) if self.digits is None else self.digits

        def spelled(value: float) -> str:
            if math.isnan(value):
                return NO_FIGURE
            return (
                date_label(math.floor(value))
                if numbers.is_date
                else f"{value:z,.{decimals}f}".replace("-", "−")
            )

        if numbers.shows_median:
            cells = [
                f"{spelled(mid)} ({spelled(low)} to {spelled(high)})" for low, mid, high in numbers.quartiles
            ]
        else:
            deviations = np.sqrt(numbers.variances)
            cells = [
                f"{spelled(mean)} ({spelled(sd)})" for mean, sd in zip(numbers.means, deviations, strict=True)
            ]
        return [
            NO_FIGURE if math.isnan(mean) else cell for cell, mean in zip(cells, numbers.means, strict=True)
        ]

    def _notes_on_rows(self) -> Iterator[str]:
        participants = self.participants
        sample = participants.sample
        if sample.conditions:
            conditions = "; ".join(worded_conditions(sample, self.labels))
            left = "" if participants.is_imputed else f": {sample.eligible:,} of {sample.given:,}"
            yield f"Observations where {conditions}{left}."
        yield from (note.message for note in sample.notes)
        if participants.by is not None and (count := participants.without_group):
            rows = "1 observation that lacks" if count == 1 else f"{count:,} observations that lack"
            yield f"Not counted: {rows} {self._name(participants.by)}."

    def _notes_on_figures(self, has_smd: bool) -> Iterator[str]:
        participants = self.participants
        categories = [entry for entry in self.characteristics if isinstance(entry, Categories)]
        numbers = [entry for entry in self.characteristics if isinstance(entry, Measurement)]
        if any(self._is_indicator(entry) and entry.levels == (0, 1) for entry in categories):
            yield "A count with no levels below it is of those with a 1, or for whom it is true."
        if any(entry.missing.any() for entry in categories):
            yield "Percentages are of those who have a value."
        if participants.weighting.sampled:
            yield f"Counts are unweighted; all other figures are weighted by {participants.weighting.column}."
        if participants.is_imputed:
            yield f"Figures are averages over {len(participants.copies):,} imputations."
        abbreviations = {
            "IQR, interquartile range": any(entry.shows_median for entry in numbers),
            "SD, standard deviation": any(not entry.shows_median for entry in numbers),
            "SMD, absolute standardised mean difference": has_smd,
        }
        pairs = ", averaged over all pairs of groups" if has_smd and len(participants.groups) > 2 else ""
        if used := [words for words, is_used in abbreviations.items() if is_used]:
            yield f"{'; '.join(used)}{pairs}."


def _count(count: float) -> str:
    """A mean over imputations is rounded."""
    return f"{count:,.0f}"


def _share_cells(counts: Array, shares: Array) -> list[str]:
    return [
        NO_FIGURE if math.isnan(share) else f"{_count(count)} ({_percent(share)}%)"
        for count, share in zip(counts, shares, strict=True)
    ]


def _percent(share: float) -> str:
    """A few do not pass for none, nor nearly all for all."""
    text = f"{100 * share:.1f}"
    if text == "0.0" and share > 0:
        return "<0.1"
    return ">99.9" if text == "100.0" and not math.isclose(share, 1) else text


def _difference(smd: float) -> str:
    return NO_FIGURE if math.isnan(smd) else "∞" if math.isinf(smd) else f"{smd:.3f}"


def _decimals(numbers: Measurement) -> int:
    """One, or as many as show two digits of the spread. Whole quartiles and a spread of hundreds need none."""
    lower, _, upper = numbers.quartiles[0]
    spread = (numbers.shows_median and upper - lower) or math.sqrt(numbers.variances[0])
    quartiles = numbers.quartiles[~np.isnan(numbers.quartiles)]
    if spread >= 100 or (numbers.shows_median and (quartiles == np.round(quartiles)).all()):
        return 0
    return min(max(1 - math.floor(math.log10(spread)), 1), _MOST_DECIMALS) if spread > 0 else 1


def figures_frame(
    participants: Participants, characteristics: Sequence[Categories | Measurement]
) -> pd.DataFrame:
    """A row for each variable, level and group. `n` counts the level, or those who have the number."""
    groups = [OVERALL, *participants.groups]
    records = []
    for characteristic in characteristics:
        shared = {
            "missing": characteristic.missing,
            "imputed": characteristic.imputed,
            "total": participants.sizes,
        }
        smd = characteristic.smd
        for level, figures in _figures_by_level(characteristic, participants.sizes):
            records += [
                {"term": characteristic.variable.label, "level": level, "group": group, "smd": smd}
                | {name: values[index] for name, values in (figures | shared).items()}
                for index, group in enumerate(groups)
            ]
    frame = pd.DataFrame(records, columns=["term", "level", "group", *_FRAME_FIGURES])
    # As objects, so that the level 1 does not become 1.0 beside the rows that have none.
    return frame.assign(level=pd.Series([record["level"] for record in records], dtype=object))


def _figures_by_level(
    characteristic: Categories | Measurement, sizes: Array
) -> Iterator[tuple[Level | None, dict[str, Any]]]:
    if isinstance(characteristic, Measurement):
        lower, median, upper = characteristic.quartiles.T
        moments = {"mean": characteristic.means, "sd": np.sqrt(characteristic.variances)}
        yield (
            None,
            {"n": sizes - characteristic.missing, **moments, "median": median, "q1": lower, "q3": upper},
        )
        return
    for index, level in enumerate(characteristic.levels):
        yield level, {"n": characteristic.counts[:, index], "share": characteristic.shares[:, index]}
    if not characteristic.levels:
        yield None, {"n": sizes - characteristic.missing}
