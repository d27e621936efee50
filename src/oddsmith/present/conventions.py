"""What presentation needs to know of a result: the words for its intervals, and which methods it offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pandas as pd


@dataclass(frozen=True)
class Conventions:
    """The words that suit one way of fitting.

    Attributes:
        interval: The short name of an interval, such as "CI".
        default_interval: The kind of interval in a summary, such as "Wald".
        interval_notes: For each value of `ci`, and None for the default, the footnote that explains it.
        failure: What to say of a fit with a note on convergence.
        source: What simulated data come from.
        qualifiers: What follows the model's name in a title.
    """

    interval: str
    default_interval: str
    interval_notes: Mapping[str | None, str]
    failure: str
    source: str
    qualifiers: tuple[str, ...] = ()


@runtime_checkable
class OffersTests(Protocol):
    """A result with p-values, tests of its terms and tests of fit."""

    def anova(self, test: str = ..., part: str | None = ...) -> pd.DataFrame: ...


@runtime_checkable
class OffersDraws(Protocol):
    """A result with chains of draws."""

    def draws(self) -> pd.DataFrame: ...
