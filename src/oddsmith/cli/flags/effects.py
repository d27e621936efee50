"""The flags that ask for effects and predictions."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.printing import Sections, by_row
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.predictions import Predictions


def _settings(texts: tuple[str, ...]) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not equals:
            raise OddsmithError(f"--at takes a column and its values, as in --at age=20,30, not {text!r}.")
        settings.setdefault(name.strip(), []).extend(
            value.strip() for value in next(csv.reader([values]), [])
        )
    return settings


def counts_in(text: str | None) -> Sequence[int] | None:
    """The value of --counts."""
    if text is None:
        return None
    if span := re.fullmatch(r"\s*(\d{1,15})\s*[-:]\s*(\d{1,15})\s*", text):
        return range(int(span[1]), int(span[2]) + 1)
    if not re.fullmatch(r"\s*\d{1,15}(\s*,\s*\d{1,15})*\s*", text):
        raise OddsmithError(f"--counts takes a range such as 0-5 or a list such as 0,1,10, not {text!r}.")
    return [int(count) for count in text.split(",")]


@panel("Effects and predictions")
@dataclass(frozen=True, kw_only=True)
class EffectOptions:
    """
    Args:
        margins: Give average slopes and differences, on the scale of the probabilities or the mean.
        risk_ratios: Give ratios of average probabilities or means.
        adjusted: Give adjusted probabilities or means.
        term: The predictor for these three, or the dose for --effective-dose. Repeat the flag for several.
        at: Values to give every row first, such as age=20,30. Repeat the flag for more columns.
        within: Average within the groups of this column of the model. Repeat the flag for several.
        effective_dose: The dose at which the event has this probability, such as 0.5. It can be repeated.
        predict: Predict each row: response, class, cumulative, linear or zero.
        counts: Predict each row's probabilities of these counts, such as 0-5 or 0,1,10.
        groups: With group terms: known (each group's own effects), typical or population. By default
            predictions are for the known groups, and effects and simulations for the population.
        simulate: Draw this many new outcomes for each row.
    """

    margins: bool = False
    risk_ratios: bool = False
    adjusted: bool = False
    term: tuple[str, ...] = ()
    at: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    effective_dose: tuple[float, ...] = ()
    predict: str | None = None
    counts: str | None = None
    groups: str | None = None
    simulate: int | None = None

    def sections(self, fit: Predictions, output: OutputOptions, threshold: float | None) -> Sections:
        at, level = _settings(self.at), output.level
        groups: dict[str, Any] = {} if self.groups is None else {"groups": self.groups}
        kinds = {"margins": "difference", "risk_ratios": "ratio", "adjusted": "mean"}
        found: Sections = {
            name: fit.margins(self.term, at, self.within, kind=kind, level=level, **groups)
            for name, kind in kinds.items()
            if getattr(self, name)
        }
        if (self.within and not found) or ((self.term or at) and not (found or self.effective_dose)):
            raise OddsmithError("--term, --at and --within go with --margins, --risk-ratios or --adjusted.")
        if self.effective_dose:
            doses = (
                fit.effective_dose(term, self.effective_dose, at, level=level, **groups)
                for term in self.term or [None]
            )
            found["effective_dose"] = pd.concat(doses, ignore_index=True)
        if self.predict is not None or self.counts is not None:
            kind, counts = self.predict or "count", counts_in(self.counts)
            cut = threshold if kind == "class" else None
            predicted = fit.predict(kind=kind, level=level, threshold=cut, counts=counts, **groups)
            found["predictions"] = by_row(predicted)
        if self.simulate is not None:
            found["simulations"] = by_row(fit.simulate(self.simulate, seed=output.seed, **groups))
        return found
