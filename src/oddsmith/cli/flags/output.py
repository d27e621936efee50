"""The flags that say how results are given, whichever results are asked for."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from oddsmith.cli.flags import panel
from oddsmith.cli.printing import Sections
from oddsmith.diagnostics import require_choice
from oddsmith.results.base import Result
from oddsmith.uncertainty.wald import require_level


@panel("Output")
@dataclass(frozen=True, kw_only=True)
class IntervalOptions:
    """
    Args:
        json: Print JSON in place of text.
        ci: The intervals: wald or profile.
        level: The coverage of the intervals.
    """

    json: bool = False
    ci: str = "wald"
    level: float = 0.95

    kinds: ClassVar[tuple[str, ...]] = ("wald", "profile")

    def check(self) -> None:
        """Refuse now what would fail only after a long fit."""
        require_choice("ci", self.ci, self.kinds)
        require_level(self.level)


@panel("Output")
@dataclass(frozen=True, kw_only=True)
class OutputOptions(IntervalOptions):
    """
    Args:
        exponentiate: Give the table of odds or rate ratios.
        seed: Makes whatever is random repeatable: sampling, simulation, the bootstrap and quantile residuals.
    """

    exponentiate: bool = False
    seed: int | None = None

    def intervals(self) -> dict[str, Any]:
        """The keywords for hypotheses and groups, where a maximum-likelihood fit has one kind of interval."""
        return {"level": self.level}

    def described(self, fit: Result, figures: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Sections:
        """The model itself. In text, `tables` follow the summary if they are not those that it shows."""
        if self.json:
            family = {"name": type(fit.family).__name__, **vars(fit.family)}
            tables = tables | {"flow": fit.flow()}
            return {"formula": fit.formula, "family": family, **figures, **tables, "notes": fit.notes}
        sections: Sections = {"summary": fit}
        if self.exponentiate or (self.ci, self.level) != (self.kinds[0], 0.95):
            titles = {"table": "ratios" if self.exponentiate else "coefficients"}
            for name, table in tables.items():
                sections[f"{titles.get(name, name)} with {100 * self.level:g}% {self.ci} intervals"] = table
        return sections


@panel("Output")
@dataclass(frozen=True, kw_only=True)
class PosteriorOutput(OutputOptions):
    """
    Args:
        ci: The intervals: quantile (equal tails) or hdi (highest density).
        list_draws: Give every draw of the coefficients and variances.
    """

    ci: str = "quantile"
    list_draws: bool = False

    kinds: ClassVar[tuple[str, ...]] = ("quantile", "hdi")

    def intervals(self) -> dict[str, Any]:
        return {"level": self.level, "ci": self.ci}
