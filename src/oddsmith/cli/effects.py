"""The flags of `oddsmith fit` that ask for effects, predictions and checks."""

import csv
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from cyclopts import Parameter

from oddsmith.cli.output import Sections
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.fit import Fit


def _by_row(frame: pd.DataFrame) -> pd.DataFrame:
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
        simulate: Draw this many new outcomes for each row.
        seed: Makes --simulate and the quantile residuals repeatable.
    """

    margins: bool = False
    risk_ratios: bool = False
    adjusted: bool = False
    term: tuple[str, ...] = ()
    at: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    effective_dose: tuple[float, ...] = ()
    predict: str | None = None
    simulate: int | None = None
    seed: int | None = None

    def sections(self, fit: Fit, level: float) -> Sections:
        at = _settings(self.at)
        kinds = {"margins": "difference", "risk_ratios": "ratio", "adjusted": "mean"}
        found: Sections = {
            name: fit.margins(self.term, at, self.within, kind=kind, level=level)
            for name, kind in kinds.items()
            if getattr(self, name)
        }
        if (self.within and not found) or ((self.term or at) and not (found or self.effective_dose)):
            raise OddsmithError("--term, --at and --within go with --margins, --risk-ratios or --adjusted.")
        if self.effective_dose:
            doses = (
                fit.effective_dose(term, self.effective_dose, at, level=level) for term in self.term or [None]
            )
            found["effective_dose"] = pd.concat(doses, ignore_index=True)
        if self.predict is not None:
            found["predictions"] = _by_row(fit.predict(kind=self.predict, level=level))
        if self.simulate is not None:
            found["simulations"] = _by_row(fit.simulate(self.simulate, seed=self.seed))
        return found


@Parameter(name="*", group="Checks")
@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """
    Args:
        goodness_of_fit: Test the fit against the null model and the data, and give R².
        classification: Give the confusion table, accuracy, sensitivity, specificity, AUC and Brier score.
        threshold: The probability from which on --classification predicts the event.
        holdout: Classify the rows of this file in place of the fitted ones.
        residuals: Give each row's residuals.
        influence: Give the rows that move the estimates most, and the variance inflation.
    """

    goodness_of_fit: bool = False
    classification: bool = False
    threshold: float | None = None
    holdout: Path | None = None
    residuals: bool = False
    influence: bool = False

    def sections(self, fit: Fit, level: float, seed: int | None) -> Sections:
        found: Sections = {}
        if self.goodness_of_fit:
            found["goodness_of_fit"] = fit.goodness_of_fit()
        if self.classification or self.holdout or self.threshold is not None:
            found["classification"] = fit.classification(self.holdout, self.threshold, level=level)
        if self.residuals:
            found["residuals"] = _by_row(fit.residuals(seed=seed))
        if self.influence:
            found["influence"] = fit.influence()
        return found
