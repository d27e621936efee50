"""The flags that ask for effects, predictions and checks."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from cyclopts import Parameter

from oddsmith.cli.output import Sections
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.checks import Curves
from oddsmith.results.fit import Fit


def by_row(frame: pd.DataFrame) -> pd.DataFrame:
    """With the file's row numbers as a column, since printed tables have no index."""
    return frame.reset_index(names="row", allow_duplicates=True)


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


@Parameter(name="*", group="Effects and predictions")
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
        seed: Makes whatever is random repeatable: sampling, simulation and quantile residuals.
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
    seed: int | None = None

    def sections(self, fit: Curves, level: float, threshold: float | None = None) -> Sections:
        at = _settings(self.at)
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
            found["simulations"] = by_row(fit.simulate(self.simulate, seed=self.seed, **groups))
        return found


@Parameter(name="*", group="Checks")
@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """
    Args:
        goodness_of_fit: Test the fit against the null model and the data, and give R².
        bins: Into how many groups --goodness-of-fit cuts the predictions for Hosmer and Lemeshow's test.
        classification: Give the confusion table, accuracy, sensitivity, specificity, AUC and Brier score.
        threshold: The probability from which on --classification and --predict class predict the event.
        holdout: Classify the rows of this file in place of the fitted ones.
        residuals: Give each row's residuals.
        influence: Give the rows that move the estimates most, and the variance inflation.
    """

    goodness_of_fit: bool = False
    bins: int | None = None
    classification: bool = False
    threshold: float | None = None
    holdout: Path | None = None
    residuals: bool = False
    influence: bool = False

    def sections(self, fit: Fit, level: float, seed: int | None) -> Sections:
        found: Sections = {}
        if self.goodness_of_fit or self.bins is not None:
            found["goodness_of_fit"] = fit.goodness_of_fit(10 if self.bins is None else self.bins)
        if self.classification or self.holdout or self.threshold is not None:
            found["classification"] = fit.classification(self.holdout, self.threshold, level=level)
        if self.residuals:
            found["residuals"] = by_row(fit.residuals(seed=seed))
        if self.influence:
            found["influence"] = fit.influence()
        return found
